"""Test a problem's loss before hours of training do."""

from collections.abc import Callable, Mapping

import keras
import numpy as np
from keras import ops

from dss_tf.elements import ElementKind, Elements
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
    if graph is None:
        graph = random_graph(problem.edge_features, problem.node_features, problem.elements, rng)
    problem.check(graph)
    count, shape = len(graph.nodes), (len(graph.nodes), STEPS, problem.state_features)

    def require(holds: bool | np.bool_, fault: str) -> None:
        if not holds:
            raise InputError(f"The loss of the {problem.name} problem {fault}.")

    def shares(graph: InteractionGraph, state: Tensor) -> Tensor:
        state = ops.convert_to_tensor(state)
        return problem.loss(state, problem.tensors(as_inputs(graph), state))

    def same(graph: InteractionGraph, state: np.ndarray, wanted: np.ndarray) -> bool:
        """For the graphs that `wanted` covers."""
        found = graph.total(np.asarray(shares(graph, state)))[: len(wanted)]
        return np.allclose(found, wanted, rtol=0, atol=TOLERANCE * np.abs(wanted).max())

    def constrained(state: np.ndarray) -> np.ndarray:
        """As a network's output is, before the loss sees it."""
        with np.errstate(all="ignore"):
            found = np.asarray(problem.constrain(state, GraphArrays(graph)))
        if found.shape != shape:
            raise InputError(
                f"`constrain` of the {problem.name} problem changes the state's shape."
            )
        return np.where(np.isfinite(found), found, state).astype(np.float32)

    offset, guess = np.broadcast_to(problem.offset(), shape), next(iter(problem.starts), None)
    if guess and not np.isfinite(shares(graph, constrained(offset))).all():
        offset = np.broadcast_to(problem.starts[guess](graph).reshape(count, 1, -1), shape)
    noise = rng.normal(0, 0.1, shape) * problem.output_scale(graph, None)
    start, state = constrained(offset), constrained(offset + noise)
    values = np.asarray(shares(graph, state))
    require(
        values.shape == (count, STEPS),
        f"must have the shape [nodes, steps], here {[count, STEPS]}, and has {list(values.shape)}",
    )
    require(
        np.isfinite(values).all(),
        "is not finite near its start: give the state's `offset` and `output_scale`",
    )
    totals = graph.total(values)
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


def random_graph(
    edge_features: int,
    node_features: int,
    kinds: Mapping[str, ElementKind],
    rng: np.random.Generator,
    size: int = 12,
) -> InteractionGraph:
    """A ring with chords, each in both directions."""
    first = np.tile(np.arange(size), 2)
    second = (first + np.r_[np.ones(size, int), rng.integers(2, size - 1, size)]) % size
    edges = np.tile(rng.uniform(0.2, 0.8, (len(first), edge_features)), (2, 1))
    nodes = rng.uniform(0.2, 0.8, (size, node_features))
    elements = {}
    for name, kind in kinds.items():
        corners = (np.arange(size)[:, None] + np.arange(kind.corners)) % size
        features = rng.uniform(0.2, 0.8, (size, kind.features))
        if kind.dimension:  # Each is a unit simplex, so that a small state has a small gradient.
            unit = Elements.simplices(np.eye(kind.corners, kind.dimension, -1), corners[:1])
            elements[name] = Elements(corners, features, unit.geometry.repeat(size, 0))
        else:
            elements[name] = Elements(corners, features)
    ends = np.r_[first, second], np.r_[second, first]
    return InteractionGraph(*ends, edges, nodes, None, elements)


def _gradient(function: Callable[[Tensor], Tensor], state: np.ndarray) -> np.ndarray:
    if keras.backend.backend() == "jax":
        import jax

        return np.asarray(jax.grad(function)(state))
    import tensorflow as tf

    with tf.GradientTape() as tape:
        tape.watch(point := tf.constant(state))
        value = function(point)
    slope = tape.gradient(value, point, unconnected_gradients="zero")
    return tf.convert_to_tensor(slope).numpy()
