"""Training instances that are more like a user's than the paper's are."""

import numpy as np

from dss_tf.graph import InteractionGraph

STRONG_LOADS, REGULAR_MESHES, STEPPED_BOUNDARIES = 0.4, 0.3, 0.2  # Shares of the graphs.


def varied(graph: InteractionGraph, rng: np.random.Generator) -> InteractionGraph:
    """The paper's solutions owe little to their load, its triangles are far from equilateral, and
    its boundary values are smooth. Some of these Poisson graphs lose each of those traits."""
    count, (load, fixed, values) = len(graph.sizes), graph.nodes.T

    def for_some(share: float, drawn: np.ndarray) -> np.ndarray:
        return np.where(rng.random(count) < share, drawn, 0)[graph.graph_of_node]

    gain = 10 ** for_some(STRONG_LOADS, rng.uniform(0, 3, count))
    blend = for_some(REGULAR_MESHES, rng.uniform(0.3, 1, count))[graph.senders, None]
    above = values - graph.total(values) / graph.total(fixed)
    spread = graph.total(fixed * np.abs(above)) / graph.total(fixed)
    is_stepped = for_some(STEPPED_BOUNDARIES, np.ones(count))
    values = np.where(is_stepped, fixed * spread * np.sign(above), values)
    edges = graph.edges + blend * (graph.edges.mean() - graph.edges)
    return graph.seen_as(edges, np.stack([gain * load, fixed, values], axis=1))
