"""Improve a permutation of a sparse problem: by annealing, and by borrowing from another."""

from typing import NamedTuple

import numpy as np
from scipy.sparse import csr_array
from scipy.sparse.csgraph import connected_components

from dss_tf._support.simd import inline, kernel
from dss_tf.matching.problem import Matching, Rows, as_matrix, degrees, reordered, rows_of, tidy

PROPOSAL_COST = 12  # In entries read.
BLIND = 0.1  # The share of proposals that do not follow an edge.


class Schedule(NamedTuple):
    """The temperature falls from `hot` to `cold` while `work` is spent."""

    hot: float
    cold: float
    work: float
    seed: int


class _Links(NamedTuple):
    """Each node's neighbours, with the weights of the edges to them and from them."""

    starts: np.ndarray
    ends: np.ndarray
    weights: np.ndarray
    loops: np.ndarray


class Annealer:
    """Swaps that put a node next to the match of one of its neighbours."""

    def __init__(self, problem: Matching) -> None:
        self._first, self._second = map(_links, (problem.first, problem.second), problem.plain)
        self._alike = rows_of(tidy(problem.similarity))
        self._free = np.isin(np.arange(len(problem)), problem.free[0])

    def cool(self, start: np.ndarray, schedule: Schedule) -> np.ndarray:
        """The last permutation. The work counts the entries read."""
        match = start.astype(np.int32)
        if self._free.any():
            _swaps(self._first, self._second, self._alike, match, self._free, schedule)
        return match.astype(np.intp)


def merge(problem: Matching, ours: np.ndarray, theirs: np.ndarray) -> np.ndarray:
    """Take the parts of `theirs` that score more, so that the result is no worse than either.

    The two differ by cycles. Cycles that no common edge joins can be chosen independently.
    """
    differs = ours != theirs
    joined = (problem.common(ours) + problem.common(theirs)) * differs * differs[:, None]
    links = csr_array(joined + as_matrix(np.argsort(ours)[theirs]))
    links.eliminate_zeros()
    parts = connected_components(links, directed=False)[1]
    rises = np.zeros(len(ours))
    for sign, match in ((-1, ours), (1, theirs)):
        common = problem.first.astype(float) * reordered(problem.second, match)
        shares = common.sum(1) + problem.similarity[np.arange(len(ours)), match]
        # An edge to a node that stays counts in that node's row too.
        rises += sign * (shares + ~differs @ common)
    return np.where(np.bincount(parts, rises * differs)[parts] > 1e-9, theirs, ours)


def _links(matrix: csr_array, pattern: csr_array) -> _Links:
    rows = np.repeat(np.arange(pattern.shape[0]), degrees(pattern))
    weights = np.zeros((pattern.nnz, 2), np.float32)
    if pattern.nnz:
        weights[:, 0], weights[:, 1] = matrix[rows, pattern.indices], matrix[pattern.indices, rows]
    return _Links(pattern.indptr, pattern.indices, weights, matrix.diagonal().astype(np.float32))


@inline
def _alone(first: _Links, second: _Links, alike: Rows, i: int, a: int) -> float:
    """What the pair (i, a) scores whatever the other pairs are."""
    starts, columns, values = alike
    low, high = starts[i], starts[i + 1]
    while low < high:
        middle = (low + high) // 2
        low, high = (middle + 1, high) if columns[middle] < a else (low, middle)
    found = low < starts[i + 1] and columns[low] == a
    return first.loops[i] * second.loops[a] + (values[low] if found else 0.0)


@inline
def _spread(links: _Links, a: int, row: np.ndarray, sign: float) -> None:
    for at in range(np.uint64(links.starts[a]), np.uint64(links.starts[a + 1])):
        b = np.uint32(links.ends[at])
        row[b, 0], row[b, 1] = sign * links.weights[at, 0], sign * links.weights[at, 1]


@inline
def _gain(
    first: _Links, second: _Links, match: np.ndarray, row: np.ndarray, i: int, a: int
) -> float:
    """What the edges of i would score with i at a, and every other node where it is."""
    _spread(second, a, row, 1.0)
    total = np.float32(0)
    for at in range(np.uint64(first.starts[i]), np.uint64(first.starts[i + 1])):
        b = np.uint32(match[np.uint32(first.ends[at])])
        total += first.weights[at, 0] * row[b, 0] + first.weights[at, 1] * row[b, 1]
    _spread(second, a, row, 0.0)
    return float(total)


@inline
def _book(
    first: _Links, second: _Links, match: np.ndarray, row: np.ndarray, held: np.ndarray,
    i: int, sign: float,
) -> None:  # fmt: skip
    """Add what the edges of i score to its neighbours' holdings, or take it away."""
    _spread(second, match[i], row, sign)
    for at in range(first.starts[i], first.starts[i + 1]):
        b = match[first.ends[at]]
        held[first.ends[at]] += first.weights[at, 0] * row[b, 0] + first.weights[at, 1] * row[b, 1]
    _spread(second, match[i], row, 0.0)


@inline
def _between(links: _Links, i: int, j: int) -> float:
    for at in range(links.starts[i], links.starts[i + 1]):
        if links.ends[at] == j:
            return links.weights[at, 0] + links.weights[at, 1]
    return 0.0


@inline
def _degree(links: _Links | Rows, i: int) -> int:
    return links.starts[i + 1] - links.starts[i]


@inline
def _below(state: np.ndarray, count: int) -> int:
    """A random integer, from a linear congruential generator."""
    state[0] = state[0] * np.uint64(6364136223846793005) + np.uint64(1442695040888963407)
    return int(np.int64(((state[0] >> np.uint64(32)) * np.uint64(count)) >> np.uint64(32)))


@kernel
def _swaps(
    first: _Links, second: _Links, alike: Rows, match: np.ndarray, free: np.ndarray, plan: Schedule
) -> None:
    (hot, cold, work, seed), nodes = plan, np.flatnonzero(free).astype(np.int32)
    n, state, spent = len(match), np.full(1, seed, np.uint64), 0.0
    row, held, owner = np.zeros((n, 2), np.float32), np.zeros(n), np.empty(n, np.int32)
    for i in range(n):
        held[i], owner[match[i]] = _gain(first, second, match, row, i, match[i]), i
    ours, theirs = 0.0, 0.0
    for at in range(len(first.ends)):
        ours = max(ours, first.weights[at, 0] + first.weights[at, 1])
    for at in range(len(second.ends)):
        theirs = max(theirs, second.weights[at, 0])
    most = ours * theirs  # That an edge can score.
    while spent < work:
        temperature = hot * (cold / hot) ** (spent / work)
        for _ in range(64):
            spent += PROPOSAL_COST
            i = nodes[_below(state, len(nodes))]
            b = np.int64(match[nodes[_below(state, len(nodes))]])
            if _degree(first, i) and _below(state, 1000) >= 1000 * BLIND:
                beside = match[first.ends[first.starts[i] + _below(state, _degree(first, i))]]
                if _degree(second, beside):
                    b = second.ends[second.starts[beside] + _below(state, _degree(second, beside))]
            elif _degree(alike, i) and _below(state, 2):
                b = alike.columns[alike.starts[i] + _below(state, _degree(alike, i))]
            j, a = owner[b], match[i]
            if j == i or not free[j]:
                continue
            need = held[i] + held[j] + temperature * np.log((1 + _below(state, 2**30)) / 2**30)
            need += _alone(first, second, alike, i, a) - _alone(first, second, alike, i, b)
            need += _alone(first, second, alike, j, b) - _alone(first, second, alike, j, a)
            hope = most * min(_degree(first, j), _degree(second, a))
            if most * min(_degree(first, i), _degree(second, b)) + hope + 2 * most < need:
                continue
            spent += _degree(first, i) + _degree(second, b)
            need -= _gain(first, second, match, row, i, b)
            if hope + 2 * most < need:
                continue
            spent += _degree(first, j) + _degree(second, a)
            need -= _gain(first, second, match, row, j, a)
            if 2 * most < need or _between(first, i, j) * _between(second, a, b) < need:
                continue
            spent += 3 * (_degree(first, i) + _degree(first, j))
            for node in (np.int64(i), np.int64(j)):
                _book(first, second, match, row, held, node, -1.0)
            match[i], match[j], owner[a], owner[b] = b, a, j, i
            for node in (np.int64(i), np.int64(j)):
                _book(first, second, match, row, held, node, 1.0)
            for node in (np.int64(i), np.int64(j)):
                held[node] = _gain(first, second, match, row, node, match[node])
