"""Random graphs, each with a noisy and shuffled copy."""

from dataclasses import dataclass

import networkx as nx
import numpy as np
from scipy.sparse import csr_array

from dss_tf.errors import InputError
from dss_tf.matching.random_networks import NETWORKS, noisy_copy

FAMILIES = ("erdos-renyi", "regular", *NETWORKS)
MAX_NODES = 3000
CLOSING = 0.5  # In a clustered graph, the share of new edges that close a triangle.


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
            raise InputError(
                f"The family must be one of {', '.join(FAMILIES)}, not {self.family!r}."
            )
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
