"""Files that an earlier version wrote. Never make them again: a new format gets a new folder."""

import shutil

import numpy as np
import pytest

import dss_tf
from dss_tf.io.graph_pairs import PairSplit
from dss_tf.power.encoding.grid import read_grid
from dss_tf.problems import problem_named
from tests.helpers import ENGINES, ROOT, assert_close

STORED = ROOT / "tests" / "stored" / "version1"


@pytest.mark.parametrize(
    ("problem", "extras"), [("poisson", {"coord", "triangles"}), ("power_flow", {"outages"})]
)
def test_a_datasets_references_solve_its_graphs(problem, extras):
    data = dss_tf.read_dataset(STORED / problem)
    assert (data.problem, set(data.extras)) == (problem, extras)
    assert problem_named(problem).losses(data.states, data.graph).max() < 1e-9


def test_the_records_and_the_grid(tmp_path):
    shutil.copy(STORED / "power_flow" / "test.tfrecords", tmp_path)
    assert_close(*(dss_tf.read_dataset(x).states for x in (tmp_path, STORED / "power_flow")))
    assert read_grid(STORED / "power_flow").shunts[8] == pytest.approx(19j)  # MVAr.


def test_a_users_dataset_and_graph_pairs():
    graph = dss_tf.read_dataset(STORED / "own").graph
    assert (graph.sizes.tolist(), graph.senders.tolist()) == ([3, 2], [1, 0, 3])
    first, second = PairSplit(STORED / "alignment", "test")
    for pair in (first, second):
        assert pair.first.sum() == 24
        np.testing.assert_array_equal(pair.second[np.ix_(pair.truth, pair.truth)], pair.first)


@pytest.mark.parametrize("engine", ENGINES)
def test_each_kind_of_model_gives_its_stored_output(engine):
    graph, outputs = dss_tf.read_dataset(STORED / "poisson").graph, np.load(STORED / "outputs.npz")
    for name, own in (("run", {}), ("refiner.keras", {"cycles": 3})):
        state = dss_tf.load(STORED / name).infer(graph, engine, check=False, **own)
        assert_close(state, outputs[name])
    for name in ("aligner.keras", "feedback.keras"):
        scores = dss_tf.load(STORED / name).scores(outputs["first"], outputs["second"])
        assert_close(scores, outputs[name], 1e-3)


@pytest.mark.slow
def test_a_stopped_run_resumes(tmp_path, capsys):
    run = shutil.copytree(STORED / "run", tmp_path / "run")
    dss_tf.train(STORED / "poisson", run, resume=True, threads=1)
    assert "from update 10," in capsys.readouterr().err
    assert np.loadtxt(run / "history.csv", delimiter=",", skiprows=1)[:, 0].tolist() == [0, 10, 20]
