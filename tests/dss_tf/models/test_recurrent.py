"""The Refiner's cycle, repeated to a tolerance. scikit-fem and SciPy give the references."""

import numpy as np
import pytest
import scipy.sparse as sp
import tensorflow as tf
from scipy.sparse.linalg import spsolve

import dss_tf
from dss_tf import InputError, InteractionGraph
from tests.dss_tf.models.test_checked_answers import error, l_shape

CASES = [
    dict(spacing=0.16),
    dict(rows=1e7, load=1e-4, values=1e-4),
    dict(spacing=0.02, jump=1000, insulated=True),
    dict(jump=1e-3),
]


@pytest.fixture(scope="module")
def model():
    return dss_tf.load("linear")


@pytest.mark.parametrize("change", CASES, ids=str)
@pytest.mark.parametrize("rtol", [1e-3, 1e-7])
def test_it_reaches_its_tolerance_at_any_size_and_in_any_units(model, change, rtol):
    graph, exact = l_shape(**change)
    assert error(model.infer(graph, rtol=rtol), exact) < 2 * rtol


@pytest.mark.slow
def test_the_export_solves_each_graph_of_a_batch(model, tmp_path):
    graphs, exact = zip(*(l_shape(**change) for change in CASES), strict=True)
    dss_tf.export(model, tmp_path / "linear")
    solve = tf.saved_model.load(str(tmp_path / "linear")).signatures["solve"]
    inputs = model.inputs_for(batch := InteractionGraph.concatenate(graphs))
    kinds = solve.structured_input_signature[1]
    found = solve(
        **{x: tf.constant((inputs | {"rtol": 1e-3})[x], own.dtype) for x, own in kinds.items()}
    )
    assert found["converged"].numpy().all()
    assert found["cycles"][0] < found["cycles"][2]
    for state, own in zip(
        np.split(found["state"].numpy(), batch.offsets[1:-1]), exact, strict=True
    ):
        assert error(state, own) < 2e-3


def test_a_matrix_that_is_not_symmetric_is_solved_and_a_singular_one_refused(model):
    matrix = sp.diags_array([-1.1, 2.0, -0.9], offsets=[-1, 0, 1], shape=(200, 200), format="csc")
    state = model.infer(InteractionGraph.from_scipy(matrix, right := np.cos(np.arange(200))))
    assert error(state, spsolve(matrix, right)) < 2e-4
    with pytest.raises(InputError, match="Graph 0 did not converge"):
        model.infer(InteractionGraph.from_scipy([[1.0, -1], [-1, 1]], [1, 1]))
