"""Which networks tell apart graphs that are hard for the Weisfeiler–Lehman tests."""

from itertools import combinations

import keras
import networkx as nx
import numpy as np

from dss_tf.layers.invariant import FolkloreGnn, LinearGnn, MessageGnn
from dss_tf.matching.weisfeiler_lehman import wl1, wl3

SKIPS = (2, 3, 4, 5, 6, 9, 11, 12, 13, 16)
NETWORKS = {"MGNN": MessageGnn, "LGNN": LinearGnn, "FGNN": FolkloreGnn}
TESTS = {"1-WL": wl1, "3-WL": wl3}
#: Of the relative distance between two outputs. Relabelling a graph moves its output by rounding.
THRESHOLD = 1e-3


def shrikhande() -> nx.Graph:
    cells = [(x, y) for x in range(4) for y in range(4)]
    steps = ((1, 0), (0, 1), (1, 1))
    return nx.Graph(((x, y), ((x + u) % 4, (y + v) % 4)) for x, y in cells for u, v in steps)


def families() -> dict[str, list[np.ndarray]]:
    """Within a family the graphs have one size, and no two are isomorphic."""
    triangle, row = nx.cycle_graph(3), nx.complete_graph(4)
    graphs = {
        "path and star": [nx.path_graph(6), nx.star_graph(5)],
        "hexagon and two triangles": [nx.cycle_graph(6), nx.disjoint_union(triangle, triangle)],
        "circular skip links": [nx.circulant_graph(41, [1, skip]) for skip in SKIPS],
        "Shrikhande and rook": [shrikhande(), nx.cartesian_product(row, row)],
    }
    return {name: list(map(nx.to_numpy_array, members)) for name, members in graphs.items()}


def separated_by_test(test: str, graphs: list[np.ndarray]) -> int:
    return sum(a != b for a, b in combinations(TESTS[test](graphs), 2))


def distances(network: str, graphs: list[np.ndarray], seed: int = 0) -> tuple[np.ndarray, float]:
    """With random weights: between each two graphs, and the most between one and its shuffle."""
    keras.utils.set_random_seed(seed)
    order = np.random.default_rng(seed).permutation(len(graphs[0]))
    batch = np.array(graphs + [graph[np.ix_(order, order)] for graph in graphs], np.float32)
    features = keras.ops.convert_to_numpy(NETWORKS[network](width=16, steps=4)(batch))
    outputs, shuffled = np.split(features.mean(1) / np.abs(features).max(), 2)
    between = [np.abs(a - b).max() for a, b in combinations(outputs, 2)]
    return np.array(between), float(np.abs(outputs - shuffled).max())
