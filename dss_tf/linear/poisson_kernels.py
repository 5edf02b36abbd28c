"""What `Poisson` computes around each prediction, compiled: in NumPy it adds a fifth to the time.

`problems/poisson.py` states the same on tensors, and a test compares the two.
"""

import numpy as np

from dss_tf._support.simd import kernel

LOAD_REACH = 0.1  # A load moves the solution by about this times the sum of its Jacobi steps.
ROUGH_SHARE = 0.3  # What a residual counts for beside its mean: a rough one hides little error.


@kernel
def unit_form(
    senders: np.ndarray,
    receivers: np.ndarray,
    edges: np.ndarray,
    nodes: np.ndarray,
    offsets: np.ndarray,
) -> tuple[np.ndarray, np.ndarray, np.ndarray, np.ndarray]:
    """The new A and B, and each node's scale and offset."""
    inverse = np.zeros(len(nodes))
    for edge in range(len(senders)):
        if senders[edge] != receivers[edge]:
            inverse[np.uint32(senders[edge])] -= edges[edge, 0]
    for node in range(len(nodes)):
        inverse[node] = 1 / inverse[node] if inverse[node] else 0
    entries, features = np.empty_like(edges), np.empty_like(nodes)
    for edge in range(len(senders)):
        entries[edge, 0] = edges[edge, 0] * inverse[np.uint32(senders[edge])]

    scales, centres = np.empty((len(nodes), 1, 1)), np.empty((len(nodes), 1, 1))
    for graph in range(len(offsets) - 1):
        own = range(offsets[graph], offsets[graph + 1])
        count = centre = pull = spread = 0.0
        for node in own:
            if nodes[node, 1]:
                count += 1
                centre += (nodes[node, 2] - centre) / count
            else:
                pull += abs(nodes[node, 0] * inverse[node])
        for node in own:
            spread += nodes[node, 1] * abs(nodes[node, 2] - centre)
        scale = spread / max(count, 1) + LOAD_REACH * pull
        per_scale = 1 / scale if scale else 0.0
        for node in own:
            load, fixed, value = nodes[node, 0], nodes[node, 1], nodes[node, 2]
            features[node, 0] = (1 - fixed) * load * inverse[node] * per_scale
            features[node, 1], features[node, 2] = fixed, fixed * (value - centre) * per_scale
            scales[node, 0, 0], centres[node, 0, 0] = (0.0, value) if fixed else (scale, centre)
    return entries, features, scales, centres


@kernel
def error_estimates(
    senders: np.ndarray,
    receivers: np.ndarray,
    edges: np.ndarray,
    nodes: np.ndarray,
    offsets: np.ndarray,
    state: np.ndarray,
) -> np.ndarray:
    """For each graph, as `problems.relative_residual.of_linear_rows`."""
    rows = np.zeros((len(nodes), 3))  # The flux, the diagonal, and its part that is at fixed nodes.
    for edge in range(len(senders)):
        i, j, entry = np.uint32(senders[edge]), np.uint32(receivers[edge]), edges[edge, 0]
        if i != j:
            rows[i, 0] += entry * (state[j, 0] - state[i, 0])
            rows[i, 1] -= entry
            rows[i, 2] -= entry * nodes[j, 1]
    estimates = np.empty(len(offsets) - 1)
    for graph in range(len(estimates)):
        size, first = offsets[graph + 1] - offsets[graph], state[offsets[graph], 0]
        free = steps = squares = leak = diagonals = inverses = total = total_squares = 0.0
        for node in range(offsets[graph], offsets[graph + 1]):
            flux, diagonal, u = rows[node, 0], rows[node, 1], state[node, 0]
            if nodes[node, 1]:
                step = (flux + u - nodes[node, 2]) / (1 + diagonal)
            elif not diagonal:  # As the original's padding: any value suits it, or none does.
                step = np.inf if nodes[node, 0] else 0.0
            else:
                inverse = 1 / diagonal
                step, leak = (flux - nodes[node, 0]) * inverse, leak + rows[node, 2] * inverse
                free, diagonals = free + 1, diagonals + abs(diagonal)
                inverses += abs(inverse)
            steps, squares = steps + step, squares + step * step
            total, total_squares = total + (u - first), total_squares + (u - first) ** 2
        spread = np.sqrt(total_squares / size - (total / size) ** 2)
        slowness = diagonals * inverses / leak**2 if free else 1.0
        left = abs(steps) / size + ROUGH_SHARE * np.sqrt(squares / size)
        estimates[graph] = left * slowness / spread if left else 0.0
    return estimates
