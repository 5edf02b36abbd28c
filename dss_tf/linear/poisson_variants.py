"""Training instances that are more like a user's than the paper's are."""

import numpy as np

from dss_tf.graph import InteractionGraph

STRONG_LOADS, REGULAR_MESHES, STEPPED_BOUNDARIES = 0.4, 0.3, 0.2  # Shares of the graphs.
SMALLER_DOMAINS, MOST_LAYERS = 0.15, 6


def varied(graph: InteractionGraph, rng: np.random.Generator) -> InteractionGraph:
    """The paper's solutions owe little to their load, its triangles are far from equilateral, its
    boundary values are smooth, and its meshes of one size. Some graphs lose each of those traits."""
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
    layers = for_some(SMALLER_DOMAINS, rng.integers(1, MOST_LAYERS + 1, count))
    for layer in range(int(layers.max())):  # The boundary moves inwards, and takes its values along.
        near, total = (np.bincount(graph.senders, x[graph.receivers], len(x)) for x in (fixed, values))
        is_taken = (near > 0) & (layers > layer) & (fixed == 0)
        fixed, values = fixed + is_taken, np.where(is_taken, total / np.maximum(near, 1), values)
    kept, nodes = fixed[graph.senders] == 0, np.c_[gain * load * (1 - fixed), fixed, values]
    return InteractionGraph(graph.senders[kept], graph.receivers[kept], edges[kept], nodes, graph.sizes)
