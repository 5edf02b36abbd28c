"""Solve a batch of graphs, and differentiate the answers, a few thousand nodes at a time."""

from collections import OrderedDict
from collections.abc import Iterator

import numpy as np

from dss_tf.elements import real_inputs
from dss_tf.graph import InteractionGraph
from dss_tf.newton.derivatives import Derivatives
from dss_tf.newton.inverse import Inverse
from dss_tf.newton.lockstep import Solving, run_in_lockstep
from dss_tf.newton.method import Newton, Outcome
from dss_tf.newton.system import System
from dss_tf.problems import Problem
from dss_tf.problems.tensors import as_inputs

PART_NODES = 3000
KEPT_TRACES = 16
NEARBY_STATES = 3

_traces: OrderedDict[object, Derivatives] = OrderedDict()


def solve_graphs(
    problem: Problem,
    graphs: list[InteractionGraph],
    starts: list[np.ndarray],
    tol: float,
    most: int,
) -> list[Outcome]:
    outcomes: list[Outcome] = []
    for part in _parts(graphs):
        derivatives = _derivatives(problem, graphs[part], starts[part])
        solves = [
            Newton(System(derivatives, graph), tol, most).solve(start)
            for graph, start in zip(graphs[part], starts[part], strict=True)
        ]
        outcomes += run_in_lockstep(derivatives, graphs[part], solves)
    return outcomes


def feature_gradients(
    problem: Problem, graph: InteractionGraph, state: np.ndarray, upstream: np.ndarray
) -> dict[str, np.ndarray]:
    """The gradient of `upstream` · state with respect to the features, for a solved state.

    By the implicit function theorem it takes one solve with the transposed Jacobian.
    """
    graphs, cuts = graph.split(), graph.offsets[1:-1]
    states, slopes, adjoints = np.split(state, cuts), np.split(upstream, cuts), []
    for part in _parts(graphs):
        derivatives = _derivatives(problem, graphs[part], states[part])
        solves = [
            _adjoint(System(derivatives, own), *arrays)
            for own, *arrays in zip(graphs[part], states[part], slopes[part], strict=True)
        ]
        adjoints += run_in_lockstep(derivatives, graphs[part], solves)
    z, multipliers = (np.concatenate(x)[:, None] for x in zip(*adjoints, strict=True))
    inputs = as_inputs(graph)
    gradients = derivatives.run("pulled_back", inputs, z, upstream[:, None], -multipliers)
    return dict(zip(sorted(real_inputs(inputs)), gradients, strict=True))


def _adjoint(
    system: System, state: np.ndarray, upstream: np.ndarray
) -> Solving[tuple[np.ndarray, np.ndarray]]:
    point = yield from system.begin(state)
    if not system.free.any():
        return point.z, np.zeros_like(state)
    if (jacobian := (yield from system.jacobian(point))) is None:
        return point.z, state * np.nan
    right = (yield "projections", point.z[:, None], upstream[:, None])[2][:, 0][system.free]
    inverse = Inverse(jacobian, not system.derivatives.finds_root, system.rng)
    return point.z, system.spread(
        inverse.solve(right, True) if inverse.is_regular else np.nan * right
    )


def _parts(graphs: list[InteractionGraph]) -> Iterator[slice]:
    first = nodes = 0
    for number, graph in enumerate(graphs, 1):
        nodes += len(graph.nodes)
        if nodes >= PART_NODES or number == len(graphs):
            yield slice(first, number)
            first, nodes = number, 0


def _derivatives(
    problem: Problem, graphs: list[InteractionGraph], states: list[np.ndarray]
) -> Derivatives:
    """Tracing takes far longer than a small solve, so a trace is kept while it stays right."""
    inputs, state = as_inputs(InteractionGraph.concatenate(graphs)), np.concatenate(states)[:, None]
    key = type(problem), state.shape[2], *((name, x.shape[1:]) for name, x in inputs.items())
    if (kept := _traces.pop(key, None)) is not None:
        kept.problem, (count, _, width) = problem, state.shape
        noise = 1e-2 * np.random.default_rng(0).normal(size=(count, NEARBY_STATES, width))
        with np.errstate(all="ignore"):
            nearby = state + noise * np.where(state == 0, 1, state)
            is_current = kept.is_current(inputs, np.concatenate([state, nearby], axis=1))
        kept = kept if is_current else None
    _traces[key] = derivatives = kept or Derivatives(problem)
    if len(_traces) > KEPT_TRACES:
        _traces.popitem(last=False)
    return derivatives
