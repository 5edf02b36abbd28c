"""The belief propagation of `beliefs`, between all pairs of nodes, on vector instructions.

With no list of candidates, the squares form a matrix: a row for each edge of the first graph and
a column for each edge of the second, in both directions. The second graph's nodes are sorted by
degree, and its edges into *slots*: slot j holds edge j of every node that has one. A sum over each
node's edges is then a sum of contiguous slices.
"""

from typing import NamedTuple

import numpy as np
from scipy.sparse import csr_array

from dss_tf._support.simd import inline, kernel, routine
from dss_tf.matching.beliefs import FLOOR, edge_odds
from dss_tf.matching.problem import degrees, reordered, tidy

ONE = np.float32(1)
DAMPING = 0.35  # Without it, neighbours swap their beliefs back and forth.
FOLD = 16  # Factors between logarithms, so that no product overflows.
SPAN = 60.0  # A rival's log odds are at most this far behind.


class _Edges(NamedTuple):
    starts: np.ndarray  # Of each node's edges in the first graph.
    slots: np.ndarray  # Where each slot starts.
    back_left: np.ndarray  # For each edge, its place in the other direction.
    back_right: np.ndarray


class _State(NamedTuple):
    prior: np.ndarray
    weights: np.ndarray
    inner: np.ndarray
    claims: np.ndarray  # [i, a]: the odds of i for a, if no other node wanted it.
    spare: np.ndarray  # [i, ab]: the part of that claim which leaves the edge ab unused.
    chances: np.ndarray


class _Node(NamedTuple):
    """The squares of one node of the first graph, and their sums along each graph's edges."""

    weights: np.ndarray
    inner: np.ndarray
    outer: np.ndarray
    by_left: np.ndarray
    by_right: np.ndarray


class AllPairs:
    """The probability of every match, improved by `advance`.

    Parameters:
        first, second: symmetric patterns, with no loops.
        prior: `[n, n]`, the log odds of each match before the edges are seen.
        survival: the share of the sparser graph's edges that are expected to be common.
    """

    def __init__(
        self, first: csr_array, second: csr_array, prior: np.ndarray, survival: float
    ) -> None:
        n, order = len(prior), np.argsort(-degrees(second), kind="stable")
        second, self._place = tidy(reordered(second, order)), np.argsort(order)
        owners = np.repeat(np.arange(n), degrees(second))
        slot = np.arange(second.nnz) - second.indptr[owners]
        slots = np.concatenate([[0], np.cumsum(np.bincount(slot))])
        column, back = slots[slot] + owners, np.empty(second.nnz, np.uint32)
        back[column] = column[_reversed(second)]
        self._edges = _Edges(first.indptr, slots, _reversed(first), back)
        self._odds, prior = edge_odds(first, second, survival), prior[:, order].astype(float, "C")
        weights = np.full((first.nnz, second.nnz), self._odds / n, np.float32)
        claims, spare, chances = (np.full((n, width), 1 / n) for width in (n, second.nnz, n))
        self._state = _State(prior, weights, np.zeros_like(weights), claims, spare, chances)
        for _ in range(2):  # The sums settle before any message is sent.
            _visit(np.arange(n), self._edges, self._state, self._odds, 1.0)

    @property
    def chances(self) -> np.ndarray:
        return self._state.chances[:, self._place]

    def advance(self, rng: np.random.Generator) -> float:
        """Visit the nodes in a random order. Returns the mean probability that moved."""
        before = self._state.chances.copy()
        _visit(rng.permutation(len(before)), self._edges, self._state, self._odds, DAMPING)
        return float(np.abs(self._state.chances - before).sum() / 2 / len(before))


def _reversed(graph: csr_array) -> np.ndarray:
    return np.argsort(graph.indices, kind="stable")


@kernel
def _visit(order: np.ndarray, edges: _Edges, state: _State, odds: float, damping: float) -> None:
    """Each node weighs its matches, claims them against its rivals, and tells its neighbours."""
    starts, slots, back_left, back_right = edges
    prior, weights, inner, claims, spare, chances = state
    n, columns, most = len(order), len(back_right), 0
    for i in range(n):
        most = max(most, starts[i + 1] - starts[i])
    outer, by_left = np.empty((most, columns), np.float32), np.empty((most, n), np.float32)
    by_right, message = np.empty(columns, np.float32), np.empty(columns, np.float32)
    rights, lefts = np.empty(columns, np.float32), np.empty(n, np.float32)
    product, evidence, rivals = np.empty(n), np.empty(n), np.empty(n)
    claimed, spared, keep = np.zeros(n), np.zeros(columns), np.float32(damping)
    for i in range(n):
        _add(claimed, claims[i])
        _add(spared, spare[i])
    for i in order:
        low, high = starts[i], starts[i + 1]
        node = _Node(weights[low:high], inner[low:high], outer, by_left, by_right)
        _negotiate(node, slots)
        _fill(evidence, 0.0)
        _add(evidence, prior[i])
        _weigh(node, slots, evidence, product, rights)
        _claim(evidence, rivals, chances[i], claims[i], claimed)
        for j in range(len(slots) - 1):
            at = slice(slots[j], slots[j + 1])
            _spare(rights[at], spared[at], spare[i, at], by_right[at], claims[i], rivals)
        for e in range(high - low):
            _unused(lefts, chances[i], by_left[e])
            for j in range(len(slots) - 1):
                at = slice(slots[j], slots[j + 1])
                _message(message[at], node, e, at, lefts, rights[at], np.float32(odds))
            row = weights[back_left[low + e]]
            for f in range(columns):
                row[f] = keep * row[f] + (ONE - keep) * message[back_right[f]]


@routine
def _negotiate(node: _Node, slots: np.ndarray) -> None:
    """One step towards using each edge in one square only, for all matches of one node."""
    weights, inner, outer, by_left, by_right = node
    _fill(by_right, ONE)
    for e in range(len(weights)):
        _add(by_right, inner[e])
    for e in range(len(weights)):
        _divide(outer[e], weights[e], by_right, inner[e])
        _fill(by_left[e], ONE)
        for j in range(len(slots) - 1):
            _add(by_left[e], outer[e, slots[j] : slots[j + 1]])
    _fill(by_right, ONE)
    for e in range(len(weights)):
        for j in range(len(slots) - 1):
            at = slice(slots[j], slots[j + 1])
            _divide(inner[e, at], weights[e, at], by_left[e], outer[e, at])
        _add(by_right, inner[e])


@routine
def _weigh(
    node: _Node, slots: np.ndarray, evidence: np.ndarray, product: np.ndarray, factors: np.ndarray
) -> None:
    """Add Bethe's estimate of the log sum over the ways to pair the two nodes' edges."""
    _, inner, _, by_left, by_right = node
    _fill(product, 1.0)
    for f in range(len(factors)):
        factors[f] = by_right[f]
    for e in range(len(inner)):
        own = inner[e]
        for f in range(len(factors)):
            factors[f] *= max(by_right[f] - own[f], ONE) / by_right[f]
        _multiply(product, by_left[e], evidence, e)
    for j in range(len(slots) - 1):
        _multiply(product, factors[slots[j] : slots[j + 1]], evidence, j)
    _fold(evidence, product)


@routine
def _claim(
    evidence: np.ndarray,
    rivals: np.ndarray,
    chances: np.ndarray,
    claims: np.ndarray,
    claimed: np.ndarray,
) -> None:
    top, total = -np.inf, 0.0
    for a in range(len(chances)):
        top = max(top, evidence[a])
    for a in range(len(chances)):
        rivals[a] = max(claimed[a] - claims[a], 1e-9 * claims[a])
        chances[a] = np.exp(max(evidence[a] - top, -SPAN)) / rivals[a]
        total += chances[a]
    for a in range(len(chances)):
        chances[a] /= total
        claim = min(max(chances[a] * rivals[a] / (1 - chances[a] + 1e-6), 1e-100), 1e100)
        claimed[a], claims[a] = rivals[a] + claim, claim


@inline
def _fill(values: np.ndarray, value: float) -> None:
    for at in range(len(values)):
        values[at] = value


@inline
def _add(sums: np.ndarray, terms: np.ndarray) -> None:
    for at in range(len(terms)):
        sums[at] += terms[at]


@inline
def _multiply(product: np.ndarray, factors: np.ndarray, logs: np.ndarray, count: int) -> None:
    for at in range(len(factors)):
        product[at] *= factors[at]
    if count % FOLD == FOLD - 1:
        _fold(logs, product)


@inline
def _fold(logs: np.ndarray, product: np.ndarray) -> None:
    for at in range(len(product)):
        logs[at], product[at] = logs[at] + np.log(product[at]), 1.0


@inline
def _divide(result: np.ndarray, weights: np.ndarray, sums: np.ndarray, own: np.ndarray) -> None:
    for at in range(len(result)):
        result[at] = weights[at] / max(sums[at] - own[at], ONE)


@inline
def _spare(
    rights: np.ndarray,
    spared: np.ndarray,
    spare: np.ndarray,
    by_right: np.ndarray,
    claims: np.ndarray,
    rivals: np.ndarray,
) -> None:
    """`rights` gets the chance that the rivals leave each edge of the second graph unused."""
    for at in range(len(rights)):
        rights[at] = min(max((spared[at] - spare[at]) / rivals[at], FLOOR), 1.0)
        new = claims[at] / by_right[at]
        spared[at] += new - spare[at]
        spare[at] = new


@inline
def _unused(lefts: np.ndarray, chances: np.ndarray, by_left: np.ndarray) -> None:
    """For each match, the odds on another match that leaves this edge of the first graph unused."""
    total = 0.0
    for a in range(len(lefts)):
        total += chances[a] / by_left[a]
    for a in range(len(lefts)):
        others = max(total - chances[a] / by_left[a], FLOOR * (1 - chances[a]))
        lefts[a] = others / (chances[a] + 1e-20)


@inline
def _message(
    message: np.ndarray, node: _Node, e: int, slot: slice, lefts: np.ndarray, rights: np.ndarray,
    odds: float,
) -> None:  # fmt: skip
    by_left, by_right = node.by_left[e], node.by_right[slot]
    weights, inner, outer = node.weights[e, slot], node.inner[e, slot], node.outer[e, slot]
    for at in range(len(message)):
        total = (by_left[at] - outer[at]) * (by_right[at] - inner[at]) + weights[at]
        message[at] = odds / (ONE + max(total, ONE) * lefts[at] * rights[at]) + np.float32(1e-12)
