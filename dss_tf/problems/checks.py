"""Test a problem's loss before hours of training do."""

from typing import Any

import keras
import numpy as np
from keras import ops

from dss_tf.elements import Elements
from dss_tf.errors import InputError
from dss_tf.graph import InteractionGraph
from dss_tf.problems.base import Problem, problem_named
from dss_tf.problems.tensors import GraphArrays, as_inputs
from dss_tf.tensor import Tensor

STEPS = 3
TOLERANCE = 1e-3  # Of the largest loss, in float32.


def check_problem(
    problem: Problem | type[Problem] | str, graph: InteractionGraph | None = None, seed: int = 0
) -> None:
    """Raise an `InputError` that names the first fault of the problem's loss.

    The loss must have the right shape, be finite, have a finite gradient, and depend neither on
    how nodes and edges are numbered nor on the other graphs and steps of a batch.

    Parameters:
        problem: a `Problem`, its class or its name.
        graph: one to try it on. By default, a small one with random positive features.
        seed: of that graph and of the states.

    Example:
        >>> dss_tf.check_problem(dss_tf.LinearSystem)
    """
    problem, rng = problem_named(problem), np.random.default_rng(seed)
    graph = _random_graph(problem, rng) if graph is None else graph
    problem.check(graph)
    count, shape = len(graph.nodes), (len(graph.nodes), STEPS, problem.state_features)
    start = np.broadcast_to(problem.offset(), shape).astype(np.float32)
    state = start + rng.normal(0, 0.1, shape).astype(np.float32)

    def require(holds: Any, fault: str) -> None:
        if not holds:
            raise InputError(f"The loss of the {problem.name} problem {fault}.")

    def shares(graph: InteractionGraph, state: Tensor) -> Tensor:
        state = ops.convert_to_tensor(state)
        return problem.loss(state, problem.tensors(as_inputs(graph), state))

    def same(graph: InteractionGraph, state: np.ndarray, wanted: np.ndarray) -> bool:
        """For the graphs that `wanted` covers."""
        found = graph.total(np.asarray(shares(graph, state)))[: len(wanted)]
        return np.allclose(found, wanted, rtol=0, atol=TOLERANCE * np.abs(wanted).max())

    values = np.asarray(shares(graph, state))
    require(
        values.shape == (count, STEPS),
        f"must have the shape [nodes, steps], here {[count, STEPS]}, and has {list(values.shape)}",
    )
    require(np.isfinite(values).all(), "is not finite")
    totals = graph.total(values)
    require(
        problem.logarithm == "none" or (totals >= 0).all(),
        'is negative, and training takes its logarithm: for an energy, set logarithm = "none"',
    )
    slope, first_slope = (_gradient(lambda x: ops.sum(shares(graph, x)), x) for x in (state, start))
    require(slope.any(), "has no gradient: write it with keras.ops, as a function of the state")
    require(np.isfinite(slope).all(), "has a gradient that is not finite")
    require(
        np.isfinite(first_slope).all(),
        "has a gradient that is not finite where all nodes have one state, as they do at first",
    )

    order = np.lexsort((rng.random(count), graph.graph_of_node))
    place, edges = np.argsort(order), rng.permutation(len(graph.edges))
    ends = place[graph.senders[edges]], place[graph.receivers[edges]]
    renumbered = {
        name: Elements(place[own.corners], own.features, own.geometry).take(
            rng.permutation(len(own))
        )
        for name, own in graph.elements.items()
    }
    shuffled = InteractionGraph(
        *ends, graph.edges[edges], graph.nodes[order], graph.sizes, renumbered
    )
    require(
        same(shuffled, state[order], totals), "is not invariant to a permutation of nodes and edges"
    )
    twice = InteractionGraph.concatenate([graph, graph])
    require(
        same(twice, np.concatenate([state, start]), totals),
        "changes with the other graphs of a batch: sum over a graph with `graph.total`",
    )
    require(same(graph, state[:, :1], totals[:, :1]), "mixes the steps, which are axis 1")
    if np.shape(problem.constrain(state, GraphArrays(graph))) != shape:
        raise InputError(f"`constrain` of the {problem.name} problem changes the state's shape.")


def _random_graph(problem: Problem, rng: np.random.Generator, size: int = 12) -> InteractionGraph:
    """A ring with chords, each in both directions."""
    first = np.tile(np.arange(size), 2)
    second = (first + np.r_[np.ones(size, int), rng.integers(2, size - 1, size)]) % size
    edges = np.tile(rng.uniform(0.2, 0.8, (len(first), problem.edge_features)), (2, 1))
    nodes = rng.uniform(0.2, 0.8, (size, problem.node_features))
    elements = {}
    for name, kind in problem.elements.items():
        corners = (np.arange(size)[:, None] + np.arange(kind.corners)) % size
        features = rng.uniform(0.2, 0.8, (size, kind.features))
        if kind.dimension:  # Each is a unit simplex, so that a small state has a small gradient.
            unit = Elements.simplices(np.eye(kind.corners, kind.dimension, -1), corners[:1])
            elements[name] = Elements(corners, features, unit.geometry.repeat(size, 0))
        else:
            elements[name] = Elements(corners, features)
    ends = np.r_[first, second], np.r_[second, first]
    return InteractionGraph(*ends, edges, nodes, None, elements)


def _gradient(function: Any, state: np.ndarray) -> np.ndarray:
    if keras.backend.backend() == "jax":
        import jax

        return np.asarray(jax.grad(function)(state))
    import tensorflow as tf

    with tf.GradientTape() as tape:
        tape.watch(point := tf.constant(state))
        value = function(point)
    slope = tape.gradient(value, point, unconnected_gradients="zero")
    return tf.convert_to_tensor(slope).numpy()
