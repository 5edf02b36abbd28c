"""Solve a batch of graphs, a few thousand nodes at a time."""

import numpy as np

from dss_tf.errors import InputError
from dss_tf.graph import InteractionGraph
from dss_tf.newton.derivatives import Derivatives
from dss_tf.newton.lockstep import Solving, parts, run_in_lockstep
from dss_tf.newton.method import Newton, Outcome
from dss_tf.newton.system import System


def solve_graphs(
    derivatives: Derivatives,
    graphs: list[InteractionGraph],
    starts: list[np.ndarray],
    tol: float,
    max_iterations: int,
) -> list[Outcome]:
    outcomes: list[Outcome] = []
    for part in parts(graphs):
        if len(graphs[part]) > 1:
            _require_apart(derivatives, graphs[part], starts[part])
        solves = [
            Newton(System(derivatives, graph), tol, max_iterations).solve(start)
            for graph, start in zip(graphs[part], starts[part], strict=True)
        ]
        outcomes += run_in_lockstep(derivatives, graphs[part], solves)
    return outcomes


def _require_apart(
    derivatives: Derivatives, graphs: list[InteractionGraph], starts: list[np.ndarray]
) -> None:
    """With a mean or a maximum over all nodes, a graph's answer would depend on the others."""

    def near(start: np.ndarray) -> Solving[list[np.ndarray]]:
        noise = 1e-2 * np.sin(np.arange(1, len(start) + 1))[:, None]
        return (yield "evaluate", (start + noise * np.where(start == 0, 1, start))[:, None])

    together = run_in_lockstep(derivatives, graphs, list(map(near, starts)))
    for end in 0, -1:
        (alone,) = run_in_lockstep(derivatives, [graphs[end]], [near(starts[end])])
        for own, shared in zip(alone, together[end], strict=True):
            size = np.abs(own).max(where=np.isfinite(own), initial=0)
            if not np.allclose(own, shared, rtol=0, atol=1e-9 * size, equal_nan=True):
                raise InputError(
                    f"The {derivatives.problem.name} problem changes with the other graphs of a "
                    "batch: sum over a graph with `graph.total`."
                )
