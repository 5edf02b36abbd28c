import numpy as np
import pytest
import tensorflow as tf

import dss_tf
from dss_tf.layers.buckets import pad_to_bucket
from tests.helpers import assert_close, random_graph, random_model, run_python

SLOW = pytest.mark.slow
ARCHITECTURES = [
    ("poisson", dict(width=10, depth=2), True),
    ("poisson", dict(width=10, depth=2, steps=7), False),
    # Each of these compiles kernels that no other test uses.
    pytest.param("power_flow", dict(width=1, depth=1), True, marks=SLOW),
    pytest.param("power_flow", dict(width=18, depth=3, activation="tanh"), True, marks=SLOW),
    pytest.param("poisson", dict(width=5, depth=4, activation="relu", steps=2), True, marks=SLOW),
]
FEATURES = {"poisson": (1, 3), "power_flow": (2, 5)}


def gradients(model, inputs, engine):
    with tf.GradientTape() as tape:
        states = model(inputs, all_steps=True, engine=engine)
        objective = tf.reduce_sum(states * np.random.default_rng(1).normal(size=states.shape))
    return states, tape.gradient(objective, model.trainable_weights)


@pytest.mark.parametrize(("problem", "settings", "loops"), ARCHITECTURES)
def test_states_and_gradients_equal_automatic_differentiation(problem, settings, loops):
    graph = random_graph(np.random.default_rng(0), [1, 17, 400, 30], FEATURES[problem], loops=loops)
    model = random_model(problem, graph, constrain=False, **settings)
    inputs = model.inputs_for(graph)
    expected_states, expected = gradients(model, inputs, "unfactored")
    model.compile(threads=2)
    states, actual = gradients(model, inputs, "fused")
    assert_close(states, expected_states)
    assert_close(model.infer(graph, all_steps=True), expected_states)
    for ours, theirs in zip(actual, expected, strict=True):
        assert_close(ours, theirs)


@pytest.mark.parametrize("engine", ["fused", "keras"])
def test_padding_changes_neither_loss_nor_gradient(engine):
    graph = random_graph(np.random.default_rng(2), [9, 20])
    model, results = random_model(sample=graph), []
    for inputs in (model.inputs_for(graph), pad_to_bucket(model.inputs_for(graph))):
        with tf.GradientTape() as tape:
            loss = model.compute_loss(inputs, y_pred=model(inputs, training=True, engine=engine))
        results.append([loss, *tape.gradient(loss, model.trainable_weights)])
    for padded, plain in zip(*results, strict=True):
        assert_close(padded, plain)


@pytest.mark.parametrize("sizes", [[3000], [2] * 300])
def test_large_graphs_and_many_small_ones(sizes):
    graph, model = random_graph(np.random.default_rng(3), sizes), random_model()
    assert_close(model.infer(graph), model(model.inputs_for(graph)))


def test_a_graph_without_edges():
    graph = dss_tf.InteractionGraph([], [], np.zeros((0, 1)), np.ones((3, 3)))
    model = random_model()
    assert_close(model.infer(graph), model.infer(graph, "keras"))


@pytest.mark.parametrize("seed", range(5))
def test_permuting_the_nodes_permutes_the_state(seed):
    rng, model = np.random.default_rng(seed), random_model()
    graph = random_graph(rng, [40])
    order = rng.permutation(40)
    place = np.argsort(order)
    permuted = dss_tf.InteractionGraph(
        place[graph.senders], place[graph.receivers], graph.edges, graph.nodes[order]
    )
    assert_close(model.infer(permuted), model.infer(graph)[order], 1e-5)
    assert_close(model(model.inputs_for(permuted)), model.infer(graph)[order], 1e-5)


@pytest.mark.parametrize("seed", range(5))
def test_batching_and_threads_change_no_result(seed):
    rng, model = np.random.default_rng(seed), random_model()
    graph = random_graph(rng, rng.integers(1, 300, size=8))
    alone = np.concatenate([model.infer(part) for part in graph.split()])
    assert_close(model.infer(graph, threads=1), alone, 1e-5)
    assert_close(model(model.inputs_for(graph)), alone, 1e-5)
    np.testing.assert_array_equal(model.infer(graph, threads=3), model.infer(graph, threads=1))


def test_repeated_entries_each_send_their_message():
    rng = np.random.default_rng(4)
    graph = dss_tf.InteractionGraph.concatenate([random_graph(rng, [12])] * 16)
    model = random_model()
    assert_close(model.infer(graph), model(model.inputs_for(graph)))


@pytest.mark.slow
def test_a_processor_without_vector_extensions():
    result = run_python("-m", "pytest", "-q", __file__, "-k", "settings0", NUMBA_CPU_NAME="generic")
    assert result.returncode == 0, result.stdout


@pytest.mark.slow
def test_the_layout_of_sixteen_lanes():
    """LLVM splits the vectors if this processor's are shorter."""
    code = (
        "import sys, pytest; from dss_tf._support.simd import vectors;"
        "assert vectors.LANES == 16; sys.exit(pytest.main(sys.argv[1:]))"
    )
    result = run_python(
        "-c",
        code,
        "-q",
        __file__,
        "-k",
        "settings0",
        NUMBA_CPU_NAME="generic",
        NUMBA_CPU_FEATURES="+avx512f,-avx",
    )
    assert result.returncode == 0, result.stdout
