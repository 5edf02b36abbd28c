"""Graph matching as a quadratic assignment, on sparse matrices whose memory follows the edges."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import NamedTuple

import numpy as np
from scipy.optimize import linear_sum_assignment
from scipy.sparse import csr_array, diags_array

from dss_tf._support.simd import kernel


@dataclass(frozen=True)
class Matching:
    """Find the permutation π with the largest score.

    The score is Σ_ik first[i, k] · second[π(i), π(k)] + Σ_i similarity[i, π(i)]. The three
    matrices are `[n, n]` and not negative. `known`, `[K, 2]`, fixes some pairs (i, π(i)).
    """

    first: csr_array
    second: csr_array
    known: np.ndarray
    similarity: csr_array

    @classmethod
    def of(cls, first: np.ndarray | csr_array, second: np.ndarray | csr_array) -> "Matching":
        """By the edges alone."""
        return cls(tidy(first), tidy(second), np.zeros((0, 2), int), tidy(csr_array(first.shape)))

    def __len__(self) -> int:
        return int(self.first.shape[0])

    @cached_property
    def dense(self) -> tuple[np.ndarray, np.ndarray]:
        return self.first.toarray(), self.second.toarray()

    @cached_property
    def plain(self) -> tuple[csr_array, csr_array]:
        """Who is whose neighbour: ones, with no directions, weights or loops."""
        return neighbours(self.first), neighbours(self.second)

    @cached_property
    def free(self) -> tuple[np.ndarray, np.ndarray]:
        """The nodes of each graph that `known` leaves open."""
        rows, columns = (np.setdiff1d(np.arange(len(self)), side) for side in self.known.T)
        return rows, columns

    @cached_property
    def bound(self) -> float:
        """No score is higher: it pairs the entries in order of size, loops with loops."""
        total = float(self.similarity.max(1).astype(float).sum())
        matrices = self.first, self.second
        for parts in ([x.diagonal() for x in matrices], [without_loops(x).data for x in matrices]):
            left, right = (np.sort(x)[::-1][: min(map(len, parts))].astype(float) for x in parts)
            total += float(left @ right)
        return total

    @cached_property
    def unit(self) -> int:
        """What a common edge scores: an undirected one counts in both directions."""
        return 1 if any((x != x.T).nnz for x in (self.first, self.second)) else 2

    def score(self, match: np.ndarray) -> float:
        rows, total = np.repeat(match, degrees(self.first)), 0.0
        if self.first.nnz:
            total += self.first.data.astype(float) @ self.second[rows, match[self.first.indices]]
        return float(total + self.similarity[np.arange(len(self)), match].sum(dtype=float))

    def common(self, match: np.ndarray) -> csr_array:
        """The plain edges of the first graph that `match` keeps."""
        return self.plain[0] * reordered(self.plain[1], match)

    def agreement(self, match: np.ndarray, other: np.ndarray) -> float:
        """The share of the common edges of `match` whose two ends `other` sends the same way."""
        common, same = self.common(match), (match == other).astype(float)
        return float(same @ common @ same / max(common.nnz, 1))

    def witness(self, match: np.ndarray, starts: Sequence[np.ndarray]) -> np.ndarray:
        """The start that agrees second best with `match`, as the best is where it came from."""
        return sorted(starts, key=lambda start: self.agreement(match, start))[-2:][0]

    def assign(self, scores: np.ndarray) -> np.ndarray:
        """The permutation that keeps the known pairs and has the largest sum of `scores`."""
        (rows, columns), match = self.free, np.empty(len(self), np.intp)
        match[self.known[:, 0]] = self.known[:, 1]
        match[rows] = columns[linear_sum_assignment(scores[np.ix_(rows, columns)], True)[1]]
        return match

    def assign_greedily(self, scores: csr_array) -> np.ndarray:
        """A permutation that takes the known pairs, then the highest scores first.

        The nodes that are left over are paired in order of degree.
        """
        entries = scores.tocoo()
        order = np.argsort(-entries.data, kind="stable")
        pairs = np.concatenate([self.known, np.stack(entries.coords, 1)[order]]).astype(np.intp)
        match = _first_come(pairs, len(self))
        left = np.flatnonzero(match < 0), np.setdiff1d(np.arange(len(self)), match)
        rows, columns = (
            nodes[np.argsort(degrees(graph)[nodes], kind="stable")]
            for nodes, graph in zip(left, self.plain, strict=True)
        )
        match[rows] = columns
        return match


class Rows(NamedTuple):
    """A CSR matrix, as a kernel takes it."""

    starts: np.ndarray
    columns: np.ndarray
    values: np.ndarray


def rows_of(matrix: csr_array) -> Rows:
    return Rows(matrix.indptr, matrix.indices, matrix.data)


def degrees(graph: csr_array) -> np.ndarray:
    return np.diff(graph.indptr)


def without_loops(matrix: csr_array) -> csr_array:
    return csr_array(matrix - diags_array(matrix.diagonal(), dtype=matrix.dtype))


def neighbours(matrix: csr_array) -> csr_array:
    return tidy(without_loops(csr_array(matrix + matrix.T)) > 0)


def from_ends(ends: np.ndarray, n: int) -> csr_array:
    """The undirected graph with the edges `[2, count]`, less loops and copies."""
    return neighbours(csr_array((np.ones(ends.shape[1]), tuple(ends)), (n, n)))


def tidy(matrix: np.ndarray | csr_array, dtype: type = np.float32) -> csr_array:
    """Sorted, with 32-bit indices, so that each kernel is compiled once."""
    matrix = csr_array(matrix, dtype=dtype, copy=True)
    matrix.sum_duplicates()
    matrix.indices, matrix.indptr = (x.astype(np.int32) for x in (matrix.indices, matrix.indptr))
    return matrix


def reordered(matrix: csr_array, match: np.ndarray) -> csr_array:
    return matrix[match][:, match]


def as_matrix(match: np.ndarray, values: np.ndarray | float = 1.0) -> csr_array:
    n = len(match)
    return csr_array((np.zeros(n) + values, match, np.arange(n + 1)), (n, n))


@kernel
def _first_come(pairs: np.ndarray, n: int) -> np.ndarray:
    match, taken = np.full(n, -1, np.intp), np.zeros(n, np.bool_)
    for at in range(len(pairs)):
        i, a = pairs[at, 0], pairs[at, 1]
        if match[i] < 0 and not taken[a]:
            match[i], taken[a] = a, True
    return match
