import numpy as np

import dss_tf
from dss_tf.cli.main import app
from tests.helpers import assert_close, run_command


def test_a_dataset_is_solved_from_a_models_start(poisson_folder, tmp_path, capsys):
    command = ("solve-dataset", poisson_folder, "--model", "poisson", "--out", tmp_path / "u.npz")
    assert run_command(app, *command) == 0
    assert "converged       4" in capsys.readouterr().out
    data, found = dss_tf.read_dataset(poisson_folder), np.load(tmp_path / "u.npz")
    assert_close(found["value"], data.states, 1e-8)
    assert found["sizes"].tolist() == data.graph.sizes.tolist()
    assert run_command(app, *command) == 1
    assert "--overwrite" in capsys.readouterr().err


def test_a_graph_that_fails_is_named_and_the_others_are_written(tmp_path, capsys):
    matrices = ([[2.0, 1], [1, 3]], [[1.0, 1], [1, 1]])
    graphs = [dss_tf.InteractionGraph.from_scipy(matrix, [3, 4]) for matrix in matrices]
    dss_tf.write_dataset(tmp_path / "data", dss_tf.LinearSystem, {"test": graphs})
    assert run_command(app, "solve-dataset", tmp_path / "data", "--out", tmp_path / "u.npz") == 1
    assert "the first being number 1" in capsys.readouterr().err
    found = np.load(tmp_path / "u.npz")
    assert found["status"].tolist() == ["converged", "singular"]
    assert_close(found["value"][:2, 0], [1, 1], 1e-12)
