import os
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest

import dss_tf

ROOT = Path(__file__).parents[1]
#: For a model of its own shape, whose kernels take half a minute to compile.
ENGINES = ["keras", pytest.param("fused", marks=pytest.mark.slow)]


def random_graph(rng, sizes, features=(1, 3), degree=3, loops=True):
    """With isolated nodes, repeated entries and, unless told not to, self-loops; edges shuffled."""
    ends, first = [], 0
    for size in sizes:
        ends.append(first + rng.integers(max(1, size - 1), size=(degree * size, 2)))
        first += size
    ends = np.concatenate(ends)
    ends = np.concatenate([ends, ends[:3], ends[:2, [0, 0]]])
    ends = rng.permutation(ends if loops else ends[ends[:, 0] != ends[:, 1]])
    edges, nodes = rng.normal(size=(len(ends), features[0])), rng.normal(size=(first, features[1]))
    if features == (1, 3):  # As Poisson's, whose rows are divided by their sums.
        edges, nodes[:, 1] = -0.1 - np.abs(edges), nodes[:, 1] > 0.5
    return dss_tf.InteractionGraph(*ends.T, edges, nodes, sizes)


def random_model(problem="poisson", sample=None, **settings):
    """Every weight matters: the biases are not zero, and the steps differ."""
    from dss_tf.problems import problem_named

    settings = dss_tf.Settings(**{"steps": 3} | settings)
    if sample is not None:
        settings = settings.scaled_for(problem_named(problem), sample)
    model, rng = dss_tf.DeepStatisticalSolver(problem, settings), np.random.default_rng(0)
    for block in model.blocks:
        block.initialise(rng, last_gain=0.5, biases=True)
    return model


def assert_close(actual, expected, relative=1e-4):
    actual, expected = np.asarray(actual), np.asarray(expected)
    assert actual.shape == expected.shape
    assert np.abs(actual - expected).max() <= relative * np.abs(expected).max()


def run_python(*arguments, cwd=ROOT, **environment):
    return subprocess.run(
        [sys.executable, *map(str, arguments)],
        cwd=cwd,
        env=os.environ | environment,
        capture_output=True,
        text=True,
    )


def run_command(app, *arguments):
    """A Typer app in this process, through the same error handling as the real command."""
    from dss_tf.console import run_app

    before, sys.argv = sys.argv, ["command", *map(str, arguments)]
    try:
        run_app(app)
    except SystemExit as stop:
        return stop.code
    finally:
        sys.argv = before


def served(model, inputs, folder, output="state"):
    """What the model's export gives."""
    import tensorflow as tf

    dss_tf.export(model, folder / "exported")
    loaded = tf.saved_model.load(str(folder / "exported"))
    arrays = {name: inputs[name].astype(kind) for name, (_, kind) in model.serving_inputs().items()}
    return loaded.signatures["serving_default"](**arrays)[output]
