"""Random graphs, each with a noisy and shuffled copy."""

from collections.abc import Callable
from dataclasses import dataclass

import networkx as nx
import numpy as np
from scipy.sparse import csr_array, triu

from dss_tf.errors import InputError
from dss_tf.matching.problem import degrees, from_ends

Family = Callable[[int, float, np.random.Generator], csr_array]  # From a size and a degree.
MAX_NODES = 3000
CLOSURE = 0.6  # The chance that a new node's next edge closes a triangle.
CLOSING = 0.5  # In a clustered graph, the share of new edges that close a triangle.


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


NETWORKS: dict[str, Family] = {"hubs": with_hubs, "complexes": with_complexes}
FAMILIES = ("erdos-renyi", "regular", *NETWORKS)


def noisy_copy(
    graph: csr_array,
    lost: float,
    gained: float,
    rng: np.random.Generator,
    closing: float = 0.0,
    missing: float = 0.0,
) -> tuple[csr_array, np.ndarray]:
    """A shuffled copy, and where each node went.

    It loses each edge with probability `lost`, and gains the share `gained`, of which the share
    `closing` join nodes that have a neighbour in common. `missing` nodes lose every edge.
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
    edges = np.concatenate([kept, new[:, fresh[:wanted]]], 1)
    present, truth = rng.random(n) >= missing, rng.permutation(n)
    return from_ends(truth[edges[:, present[edges].all(0)]], n), truth


@dataclass(frozen=True)
class GraphPair:
    """Two symmetric boolean matrices. Node i of `first` is node `truth[i]` of `second`."""

    first: np.ndarray
    second: np.ndarray
    truth: np.ndarray

    def accuracy(self, assignment: np.ndarray) -> float:
        return float(np.mean(assignment == self.truth))


@dataclass(frozen=True)
class PairKind:
    """The density is d = degree / n.

    The copy loses each edge with probability `noise`, and gains each other pair with probability
    noise·d/(1 − d), which keeps the density. With `gained`, it gains that share of edges
    instead, and with `missing`, that share of its nodes lose all their edges, as if absent.
    """

    family: str = "regular"
    n: int = 50
    degree: float = 10
    noise: float = 0.1
    gained: float | None = None
    missing: float = 0.0

    def __post_init__(self) -> None:
        if self.family not in FAMILIES:
            raise InputError(f"The families are {', '.join(FAMILIES)}, not {self.family!r}.")
        if not 2 <= self.n <= MAX_NODES:
            raise InputError(f"n must be from 2 to {MAX_NODES:,}, not {self.n}.")
        if not 0 < self.degree <= self.n / 2:
            raise InputError(f"The degree must be above 0 and at most n/2, not {self.degree:g}.")
        for name in ("noise", "gained", "missing"):
            if not 0 <= (share := getattr(self, name) or 0) <= 1:
                raise InputError(f"`{name}` must be from 0 to 1, not {share:g}.")
        if self.family == "regular" and (self.degree % 1 or self.n * self.degree % 2):
            raise InputError(f"No graph of {self.n} nodes has degree {self.degree:g} throughout.")

    def draw(self, rng: np.random.Generator) -> GraphPair:
        density = self.degree / self.n
        if self.family in NETWORKS:
            first = NETWORKS[self.family](self.n, self.degree, rng).toarray() > 0
        else:
            first = self._regular(rng) if self.family == "regular" else self._coins(rng, density)
        if self.family in NETWORKS or self.gained is not None or self.missing:
            added = self.noise if self.gained is None else self.gained
            closing = CLOSING * (self.family in NETWORKS)
            copy, truth = noisy_copy(
                csr_array(first), self.noise, added, rng, closing, self.missing
            )
            return GraphPair(first, copy.toarray() > 0, truth)
        lost = self._coins(rng, self.noise)
        gained = self._coins(rng, self.noise * density / (1 - density))
        truth, second = rng.permutation(self.n), np.empty_like(first)
        second[np.ix_(truth, truth)] = np.where(first, ~lost, gained)
        return GraphPair(first, second, truth)

    def _coins(self, rng: np.random.Generator, probability: float) -> np.ndarray:
        upper = np.triu(rng.random((self.n, self.n)) < probability, 1)
        return upper | upper.T

    def _regular(self, rng: np.random.Generator) -> np.ndarray:
        graph = nx.random_regular_graph(int(self.degree), self.n, int(rng.integers(2**63)))
        return nx.to_numpy_array(graph, range(self.n), bool)
