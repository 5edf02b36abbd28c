"""Files of format version 2, and the first steps and steering networks, open as they were."""

import shutil

import numpy as np
import pytest

import dss_tf
from tests.helpers import ROOT

DATA, STORED = ROOT / "tests/stored/version1/poisson", ROOT / "tests/stored/version2"


@pytest.mark.slow
def test_a_run_keeps_its_answers_and_its_check_and_resumes(tmp_path):
    expected, graph = np.load(STORED / "outputs.npz"), dss_tf.read_dataset(DATA).graph
    resumed = dss_tf.train(DATA, shutil.copytree(STORED / "run", tmp_path / "run"), resume=True)
    for model in (dss_tf.load(STORED / "run"), resumed):
        np.testing.assert_allclose(model.infer(graph, check=False), expected["run"], 1e-4, 1e-4)
        assert model.residual_bound == pytest.approx(expected["bound"], rel=1e-3)


@pytest.mark.parametrize("name", ["step", "steering"])
def test_the_small_networks_keep_their_weights(name):
    weights = dss_tf.load(STORED / f"{name}.keras").get_weights()
    expected = np.load(STORED / "outputs.npz")[name]
    np.testing.assert_array_equal(np.concatenate([x.ravel() for x in weights]), expected)
