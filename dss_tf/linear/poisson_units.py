"""`Poisson.rescaled`, compiled: in NumPy it adds a tenth to the time of a prediction."""

import numpy as np

from dss_tf._support.simd import kernel

LOAD_REACH = 0.1  # A load moves the solution by about this times the sum of its Jacobi steps.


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
