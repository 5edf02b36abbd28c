"""`problems.relative_residual.of_linear_rows`, compiled: NumPy would add a fifth to `infer`."""

import numpy as np

from dss_tf._support.simd import kernel
from dss_tf.graph import InteractionGraph

ROUGH_SHARE = 0.3  # What a residual counts for beside its mean: a rough one hides little error.


def error_estimates(graph: InteractionGraph, state: np.ndarray, is_poisson: bool) -> np.ndarray:
    """`[G]`, for a batch of Poisson graphs or of linear systems."""
    u, rows_of = np.ascontiguousarray(state[:, 0]), _poisson_rows if is_poisson else _matrix_rows
    rows = rows_of(graph.senders, graph.receivers, graph.edges, graph.nodes, u)
    return _estimates(rows, graph.offsets, u)


@kernel
def _poisson_rows(
    senders: np.ndarray, receivers: np.ndarray, edges: np.ndarray, nodes: np.ndarray, u: np.ndarray
) -> np.ndarray:
    """Each row's residual; its diagonal, or 0 if it is not free; and what fixed nodes balance."""
    rows = np.zeros((len(u), 3))
    for edge in range(len(senders)):
        i, j, entry = np.uint32(senders[edge]), np.uint32(receivers[edge]), edges[edge, 0]
        if i != j:
            rows[i, 0] += entry * (u[j] - u[i])
            rows[i, 1] -= entry
            rows[i, 2] -= entry * nodes[j, 1]
    for k in range(len(u)):
        if nodes[k, 1]:
            rows[k, 0], rows[k, 1] = (rows[k, 0] + u[k] - nodes[k, 2]) / (1 + rows[k, 1]), 0
        elif rows[k, 1]:
            rows[k, 0] -= nodes[k, 0]
        elif nodes[k, 0]:  # With no entries, as in the original's padding, only no load is solved.
            rows[k, 0] = np.inf
    return rows


@kernel
def _matrix_rows(
    senders: np.ndarray, receivers: np.ndarray, edges: np.ndarray, nodes: np.ndarray, u: np.ndarray
) -> np.ndarray:
    rows, is_free = np.zeros((len(u), 3)), np.zeros(len(u), np.bool_)
    for edge in range(len(senders)):
        if senders[edge] != receivers[edge] and edges[edge, 0]:
            is_free[np.uint32(senders[edge])] = True
    for edge in range(len(senders)):
        i, j, entry = np.uint32(senders[edge]), np.uint32(receivers[edge]), edges[edge, 0]
        rows[i, 0] += entry * u[j]
        rows[i, 1] += entry * (i == j)
        rows[i, 2] += entry * is_free[j]
    for k in range(len(u)):
        rows[k, 0] = (rows[k, 0] - nodes[k, 0]) * is_free[k]
        rows[k, 1] = (rows[k, 1] if rows[k, 1] else 1.0) * is_free[k]
    return rows


@kernel
def _estimates(rows: np.ndarray, offsets: np.ndarray, u: np.ndarray) -> np.ndarray:
    estimates = np.empty(len(offsets) - 1)
    for graph in range(len(estimates)):
        size, first = offsets[graph + 1] - offsets[graph], u[offsets[graph]]
        steps = squares = leak = diagonals = inverses = total = total_squares = 0.0
        for i in range(offsets[graph], offsets[graph + 1]):
            step, diagonal = rows[i, 0], rows[i, 1]
            if diagonal:
                step, leak = step / diagonal, leak + rows[i, 2] / diagonal
                diagonals, inverses = diagonals + abs(diagonal), inverses + abs(1 / diagonal)
            steps, squares = steps + step, squares + step * step
            total, total_squares = total + (u[i] - first), total_squares + (u[i] - first) ** 2
        spread = np.sqrt(total_squares / size - (total / size) ** 2)
        slowness = diagonals * inverses / leak**2 if diagonals else 1.0
        left = abs(steps) / size + ROUGH_SHARE * np.sqrt(squares / size)
        estimates[graph] = left * slowness / spread if left else 0.0
    return estimates
