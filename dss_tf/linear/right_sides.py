"""Random right-hand sides for stored matrices."""

import numpy as np

from dss_tf.graph import InteractionGraph
from dss_tf.linear.graphs import linear_system

SMOOTHINGS = 8


def fresh_right_sides(graph: InteractionGraph, rng: np.random.Generator) -> InteractionGraph:
    """Noise, smoothed noise, a constant and boundary values, mixed in any proportion."""
    matrix, _ = linear_system(graph)
    links, count = abs(matrix), len(graph.nodes)
    reach, is_free = links.sum(axis=1), np.diff(matrix.indptr) > 1
    noise, smooth = rng.normal(size=(2, count))
    for _ in range(SMOOTHINGS):
        smooth = links @ (smooth * is_free) / reach
    parts = np.stack([noise, 4 * smooth, np.ones(count), 30 * noise], axis=1)
    parts *= np.stack([is_free] * 3 + [~is_free], axis=1)
    shares = rng.normal(size=(len(graph.sizes), 4)) ** 3
    mixed = (parts * shares[graph.graph_of_node]).sum(axis=1)
    return graph.with_nodes((mixed * matrix.diagonal())[:, None])
