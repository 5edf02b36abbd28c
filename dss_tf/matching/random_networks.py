"""Random graphs that resemble real networks, and noisy copies of any graph, as sparse matrices."""

from collections.abc import Callable

import networkx as nx
import numpy as np
from scipy.sparse import csr_array, triu

from dss_tf.matching.sparse_matching import degrees, neighbours, reordered, tidy

CLOSURE = 0.6  # The chance that a new node's next edge closes a triangle.


def from_ends(ends: np.ndarray, n: int) -> csr_array:
    """The undirected graph with the edges `[2, count]`, less loops and copies."""
    return neighbours(csr_array((np.ones(ends.shape[1]), tuple(ends)), (n, n)))


def uniform(n: int, degree: float, rng: np.random.Generator) -> csr_array:
    """Erdős and Rényi's graph, drawn in time that follows the edges."""
    return from_ends(rng.integers(n, size=(2, rng.poisson(n * degree / 2))), n)


def with_hubs(n: int, degree: float, rng: np.random.Generator) -> csr_array:
    """Holme and Kim's graph: new nodes prefer hubs, and close triangles."""
    each = max(round(degree / 2), 1)
    graph = nx.powerlaw_cluster_graph(n, each, CLOSURE, int(rng.integers(2**63)))
    return from_ends(np.transpose(graph.edges), n)


def with_complexes(
    n: int, degree: float, rng: np.random.Generator, depth: float = 1.0
) -> csr_array:
    """Like a protein network: dense groups of very different sizes, which share some nodes.

    `depth` multiplies the edges. From one seed it adds the next weakest, as a laxer threshold does.
    """
    sizes = np.minimum(3 * (1 - rng.random(n)) ** -0.85, max(4.5 * degree, 3)).astype(int)
    stickiness, ends, scores = rng.lognormal(0, 0.5, n), [], []
    for group in np.split(np.arange(n), np.cumsum(sizes)[np.cumsum(sizes) < n]):
        guests = rng.choice(n, 1 + len(group) // 6, p=stickiness**2 / np.sum(stickiness**2))
        members = np.union1d(group, guests)
        ends.append(members[np.stack(np.triu_indices(len(members), 1))])
        strength = stickiness[ends[-1]].prod(0) / len(members) ** 0.7
        scores.append(strength * rng.lognormal(0, 0.6, len(strength)))
    strongest = np.argsort(-np.concatenate(scores))[: round(depth * n * degree / 2)]
    return from_ends(np.concatenate(ends, 1)[:, strongest], n)


NETWORKS: dict[str, Callable[[int, float, np.random.Generator], csr_array]] = {
    "hubs": with_hubs,
    "complexes": with_complexes,
}


def noisy_copy(
    graph: csr_array,
    lost: float,
    gained: float,
    rng: np.random.Generator,
    closing: float = 0.0,
    missing: float = 0.0,
) -> tuple[csr_array, np.ndarray]:
    """An edited and shuffled copy, and where each node went. `missing` nodes lose every edge."""
    n, copy = graph.shape[0], edited(graph, lost, gained, rng, closing)
    present, truth = rng.random(n) >= missing, rng.permutation(n)
    return tidy(
        reordered(csr_array(copy * present * present[:, None] > 0), np.argsort(truth))
    ), truth


def edited(
    graph: csr_array, lost: float, gained: float, rng: np.random.Generator, closing: float = 0.0
) -> csr_array:
    """A copy that loses each edge with probability `lost`, and gains the share `gained`.

    The share `closing` of the new edges join nodes that have a neighbour in common.
    """
    n, ends = graph.shape[0], np.stack(triu(graph).coords)
    wanted = round(gained * ends.shape[1])
    new = rng.integers(n, size=(2, 20 * wanted))
    closes = np.flatnonzero(rng.random(new.shape[1]) < closing)
    first, middle = np.stack(graph.tocoo().coords)[:, rng.integers(graph.nnz, size=len(closes))]
    last = graph.indices[graph.indptr[middle] + rng.integers(degrees(graph)[middle])]
    new[:, closes] = first, last
    new = np.sort(new, 0)
    codes = new[0] * n + new[1]
    fresh = np.sort(np.unique(codes, return_index=True)[1])
    old = ends[0].astype(np.int64) * n + ends[1]
    fresh = fresh[(new[0, fresh] != new[1, fresh]) & ~np.isin(codes[fresh], old)]
    kept = ends[:, rng.random(ends.shape[1]) >= lost]
    return from_ends(np.concatenate([kept, new[:, fresh[:wanted]]], 1), n)
