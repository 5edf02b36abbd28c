from dataclasses import replace

import numpy as np
import pytest

import dss_tf
from data_gen import acpf, generation, poisson
from data_gen.meshing import missing_library
from data_gen.poisson_instances import smallest_eigenvalue
from dss_tf import InputError
from dss_tf.linear.graphs import poisson_system
from dss_tf.power.encoding.grid import read_grid
from tests.helpers import run_python


@pytest.mark.slow
def test_poisson_data_resembles_the_authors():
    with poisson.generate(500, {"test": 100}, seed=0) as instances:
        graphs = [instance.graph for instance in instances]
    assert np.median([len(graph.nodes) for graph in graphs]) == pytest.approx(555, rel=0.1)
    assert max(len(graph.nodes) for graph in graphs) <= 599
    assert np.median(list(map(smallest_eigenvalue, graphs))) == pytest.approx(0.046, rel=0.1)
    assert np.median([graph.edges.std() for graph in graphs]) == pytest.approx(0.35, rel=0.1)
    free = graphs[0].nodes[:, 1] == 0
    block = poisson_system(graphs[0])[0].toarray()[free][:, free]
    assert smallest_eigenvalue(graphs[0]) == pytest.approx(np.linalg.eigvalsh(block)[0], rel=1e-3)


@pytest.mark.slow
def test_the_same_seed_gives_the_same_files_whatever_the_jobs(
    poisson_folder, grid_folder, tmp_path
):
    result = run_python(
        "-m", "data_gen.poisson", "--n", 60, "--count", 20, "--seed", 1, "--jobs", 3, cwd=tmp_path
    )
    assert result.stdout == "Wrote data/poisson60: 12 train, 4 val, 4 test\n"
    acpf.write(tmp_path / "grid", "case14", {"train": 64, "val": 16, "test": 40}, seed=1, jobs=2)
    for first, second in (
        (poisson_folder, tmp_path / "data/poisson60"),
        (grid_folder, tmp_path / "grid"),
    ):
        for path in [*first.glob("*.npy"), first / "manifest.json"]:
            assert path.read_bytes() == (second / path.name).read_bytes()


def test_the_default_splits_are_the_papers():
    assert list(generation.split_counts(acpf.PAPER_COUNTS["case14"], 0.1).values()) == [
        16064,
        2008,
        2008,
    ]
    assert list(generation.split_counts(acpf.PAPER_COUNTS["case118"], 0.1).values()) == [
        18432,
        2304,
        2304,
    ]


def test_a_grid_dataset_holds_its_grid_and_outages(grid_folder):
    data, grid = dss_tf.read_dataset(grid_folder), read_grid(grid_folder)
    outages = data.take(range(len(data))).extras["outages"][..., 0]
    edges = [len(graph.edges) for graph in data.graph.split()]
    assert edges == (14 + 2 * grid.in_service(outages).sum(axis=1)).tolist()
    assert dss_tf.PowerFlow().losses(data.states, data.graph).max() < 1e-18
    assert data.states[:, 0].min() >= 0.95
    assert set(data.manifest["dropped"]) <= {
        "islanded",
        "did not converge",
        "had a voltage under 0.95",
    }


def test_a_grid_that_never_converges_stops(grid_folder):
    grid = read_grid(grid_folder)
    overloaded = replace(grid, load_power=grid.load_power * 30)
    with pytest.raises(InputError, match=r"Almost no scenario.*did not converge"):
        acpf.solved_scenarios(overloaded, 10, np.random.default_rng(0), 0.95)


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ("poisson --n 0", "--n must be from 10"),
        ("poisson --count 2", "at least 3"),
        ("acpf --case 14", "case14, case118"),
    ],
)
def test_bad_flags_get_one_line(arguments, message, tmp_path):
    result = run_python("-m", *f"data_gen.{arguments}".split(), cwd=tmp_path)
    assert result.returncode == 1
    assert message in result.stderr and result.stderr.count("\n") == 1
    assert not list(tmp_path.iterdir())


def test_a_missing_system_library_is_named_with_its_package():
    message = str(missing_library(OSError("libGLU.so.1: cannot open shared object file")))
    assert "libGLU.so.1, from the package libglu1-mesa" in message
