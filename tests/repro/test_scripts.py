import csv
import shutil

import numpy as np
import pytest

import dss_tf
from dss_tf.io.models import shipped_names
from dss_tf.metrics import Agreement
from dss_tf.training.checkpoints import read_plan
from dss_tf.training.evaluation import Scores
from repro import figure4, figure7, figure8, table1, table2
from repro.benchmark import contingencies as speed_contingencies
from repro.benchmark import linear as speed_linear
from repro.benchmark import report as speed_report
from repro.common.models import REFINER, Candidate, Training, card
from repro.common.network_column import add_network, seed_table
from repro.common.results import COLUMNS, Results, published
from repro.common.uncertainty import with_intervals
from repro.paper import report
from repro.paper.claims import Claim, _as_published
from repro.peers import grids as grid_peers
from repro.peers import linear as linear_peers
from tests.helpers import assert_close


def rows(path):
    with path.open() as file:
        header, *body = csv.reader(file)
    assert tuple(header) == COLUMNS
    return {tuple(row[:3]): float(row[3]) for row in body}


def test_table1_has_every_published_cell_and_meets_the_papers_accuracy(tmp_path):
    table1.main(tmp_path, count=20)
    values = rows(tmp_path / "table1.csv")
    assert published("table1").keys() <= values.keys()
    assert values["poisson", "DSS", "correlation u"] > 0.9999
    assert values["poisson", "DSS", "nrmse u"] < 1.6e-3
    assert values["poisson", "DSS", "loss p50"] < 1.2e-3
    assert values["poisson", REFINER, "nrmse u"] < 1e-4
    assert values["poisson", "L-BFGS", "reached"] == 1
    assert "DSS, published" in (tmp_path / "table1.md").read_text()


@pytest.mark.slow
def test_table2_has_every_published_cell(tmp_path):
    table2.main(tmp_path, count=64)
    values = rows(tmp_path / "table2.csv")
    for dataset, method, metric in published("table2"):
        for reading in (" flows", " terms") if metric[-1] in "PQ" else ("",):
            assert np.isfinite(values[dataset, method, metric + reading])
    for case in ("case14", "case118"):
        assert values[case, "DSS", "correlation Q flows"] > 0.9999
        assert values[case, "DSS", "nrmse |V|"] < values[case, "Linear regression", "nrmse |V|"]
    assert values["case118", REFINER, "nrmse |V|"] < 1.4e-3


@pytest.mark.slow
def test_figures(tmp_path):
    figure4.main(tmp_path)
    figure7.main(tmp_path)
    figure8.main(tmp_path, count=4)
    losses, noise = rows(tmp_path / "figure4.csv"), rows(tmp_path / "figure8.csv")
    assert losses["step=30", "DSS", "loss"] < losses["step=1", "DSS", "loss"] / 1000
    assert noise["tau=0.001", "DSS", "1 - correlation"] < noise["tau=1", "DSS", "1 - correlation"]
    page = report.page(
        [Claim("a", "<b>", "c", "d", False)], [], {"Seven": tmp_path / "figure7.png"}
    )
    assert all(
        text in page for text in ("&lt;b&gt;", "Not reproduced", "data:image/png;base64,iVBOR")
    )


def test_noise_spares_the_dirichlet_flag(poisson_folder):
    graph = dss_tf.read_dataset(poisson_folder, "train").graph
    noisy = figure8.with_noise(graph, 0.5, seed=0).graph
    np.testing.assert_array_equal(noisy.nodes[:, 1], graph.nodes[:, 1])
    assert np.log(noisy.edges / graph.edges).std() == pytest.approx(0.5, rel=0.1)


@pytest.mark.parametrize("name", shipped_names())
def test_shipped_models_match_their_cards_and_the_papers_architecture(name):
    model, counts = dss_tf.load(name), {"poisson": 49_830, "case14": 17_220, "case118": 51_660}
    assert model.count_params() == card(name)["weights"]
    assert card(name)["saw_labels"] == (name.endswith("-proxy") or name.startswith("aligner"))
    if isinstance(model, dss_tf.DeepStatisticalSolver) and name != "poisson-fast":
        assert model.count_params() == counts[name.partition("-")[0]]


@pytest.mark.slow
def test_the_benchmarks_contenders_reach_the_same_tolerance(poisson_folder, tmp_path):
    results = Results("speed")
    system = linear_peers.System.of(dss_tf.read_dataset(poisson_folder, "train").graph)
    speed_linear.tolerance(results, 1, 700, system.block, system.block_right)
    speed_contingencies.contingencies(results, 1, ["case14"], count=4, feeders=[20])
    for metric, count, limit in (("residual", 5, 1e-8), ("largest difference", 8, 1e-6)):
        figures = [x for key, x in results.values.items() if key[2] == metric]
        assert len(figures) == count and max(figures) <= limit
    assert speed_report.markdown(results).count("###") == 4
    speed_report.plot(results, tmp_path / "speed.png")
    assert (tmp_path / "speed.png").stat().st_size > 10_000


def test_the_peers_solve_the_same_problems(poisson_folder):
    instance = dss_tf.read_dataset(poisson_folder).take([0])
    system = linear_peers.System.of(instance.graph)
    for solve, error in (
        ("lu", 1e-12),
        ("banded_cholesky", 1e-12),
        ("bicgstab", 0.02),
        ("multigrid", 0.02),
    ):
        assert_close(getattr(linear_peers, solve)(system), instance.states[:, 0], error)
    study = grid_peers.Study.draw("case118", 20, seed=0)
    assert_close(
        grid_peers.as_states(grid_peers.lightsim_solver(study)(), study.grid), study.states, 1e-7
    )


def test_a_bootstrap_interval_has_the_textbook_width():
    figures = with_intervals(Scores(np.random.default_rng(0).normal(size=2000), {}))
    assert figures["loss p50 low"] < figures["loss p50"] < figures["loss p50 high"]
    width = 2 * 1.96 * np.sqrt(np.pi / 2 / 2000)
    assert figures["loss p50 high"] - figures["loss p50 low"] == pytest.approx(width, rel=0.35)


def test_the_worst_seed_is_reported_and_judged():
    reference, results = np.arange(10.0), Results("table1")

    def score(error):
        return Scores(
            np.ones(5), {"u": Agreement.between(reference + error, reference, np.arange(10) // 2)}
        )

    assert (
        add_network(results, "poisson", "DSS", [Candidate(x, 1) for x in (0.001, 0.9, 0.01)], score)
        == 0.9
    )
    assert _as_published(results, [("poisson", "DSS", "nrmse u")]) == (
        "nrmse u 1.0e-1 against 1.6e-3",
        False,
    )
    assert _as_published(results, [("poisson", "DSS", "correlation u")])[1]
    table = seed_table(results, "poisson", {"nrmse u": "NRMSE", "time ms": "Time"})
    header, _, row = ([x.strip() for x in line.split("|")[1:-1]] for line in table.split("\n")[:-2])
    assert header == ["", "DSS seed 0", "DSS seed 1", "DSS seed 2"]
    assert row == ["NRMSE", "1.1e-4", "1.0e-1", "1.1e-3"]
    assert seed_table(Results("table1"), "poisson", {"nrmse u": "NRMSE"}) == ""


@pytest.mark.slow
def test_each_seed_trains_anew_as_the_shipped_model_did(grid_folder, tmp_path):
    first, second = Training(2, 0.001, tmp_path).candidates(
        {"Proxy": "case14-proxy"}, lambda data: shutil.copytree(grid_folder, data)
    )["Proxy"]
    assert first.model.settings.start == "dc"
    assert not np.array_equal(first.model.get_weights()[0], second.model.get_weights()[0])
    recipe = read_plan(tmp_path / "runs" / "case14-proxy-seed1")["recipe"]
    assert (recipe["proxy"], recipe["seed"], recipe["cpu_minutes"]) == (True, 1, 0.001)
