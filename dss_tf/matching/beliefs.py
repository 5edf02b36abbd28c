"""Belief propagation between the candidate matches of two graphs.

If the second graph is a noisy copy of the first, each common edge multiplies the probability of a
mapping by the same odds. A *square* is two candidates (i, a) and (k, b) with the edges ik and ab.
A candidate's evidence sums over the ways to pair the neighbours of i with those of a, each pair
weighted by its belief without this candidate's own support. That is the likelihood ratio of two
trees, here with Bethe's approximation of the sum, and with beliefs scaled to a soft assignment.
"""

from typing import NamedTuple

import numpy as np
from scipy.sparse import csr_array

from dss_tf._support.simd import kernel
from dss_tf.matching.problem import Rows, rows_of

BALANCING_STEPS = 6
DAMPING = 0.3
TINY = 1e-30
FLOOR = 1e-3  # No edge is taken to be more surely common than this leaves.


def edge_odds(first: csr_array, second: csr_array, survival: float) -> float:
    """What a common edge multiplies a mapping's probability by."""
    pairs, common = first.shape[0] ** 2, survival * min(first.nnz, second.nnz)
    left, right = first.nnz - common, second.nnz - common
    neither = max(pairs - left - right - common, 1)
    return max(common * neither / max(left * right, 1e-2), 1.5)


class _Squares(NamedTuple):
    starts: np.ndarray  # Of each candidate's squares.
    places: np.ndarray  # Of its two edges, and of the same square seen from the partner.
    weights: np.ndarray  # The partners' messages.
    inner: np.ndarray
    ratios: np.ndarray
    edges: tuple[int, int]  # Each graph's count.


class Beliefs:
    """The probability of each candidate match, improved by `advance`.

    Parameters:
        first, second: symmetric patterns, with no loops.
        start: the candidates, with their first probabilities.
        prior: for each candidate, its log odds against a pair that is not listed.
        survival: the share of the sparser graph's edges that are expected to be common.
        levels: `[2, n]`, the logarithms of the row and column scales of earlier beliefs.
    """

    def __init__(
        self,
        first: csr_array,
        second: csr_array,
        start: csr_array,
        prior: np.ndarray,
        survival: float,
        levels: np.ndarray,
    ) -> None:
        self.chances, self._prior, self._levels = start.astype(float), prior, levels
        self._odds, self._sweeps = edge_odds(first, second, survival), 3
        starts, places, partners = _find_squares(*map(rows_of, (first, second, start)))
        weights = (self._odds * start.data + 1e-12).astype(np.float32)[partners]
        inner, ratios = np.zeros_like(weights), np.zeros((len(weights), 4), np.float32)
        self._squares = _Squares(starts, places, weights, inner, ratios, (first.nnz, second.nnz))

    def advance(self) -> None:
        logits, self._sweeps = _weigh(self._squares, self._sweeps) + self._prior, 1
        self.chances.data = _balance(rows_of(self.chances), logits, self._levels)
        _send(self._squares, self.chances.data, self._odds)


@kernel
def _find_squares(first: Rows, second: Rows, candidates: Rows) -> tuple[np.ndarray, ...]:
    """The `starts` and `places` of the squares, and the partner in each."""
    (rows, columns, _), n = candidates, len(first.starts) - 1
    starts, place = np.zeros(len(columns) + 1, np.int64), np.full(n, -1, np.int32)
    squares, partners, cursor = np.empty((0, 3), np.uint32), np.empty(0, np.int32), starts.copy()
    for fill in range(2):
        for i in range(n):
            for c in range(rows[i], rows[i + 1]):
                place[columns[c]] = c
            for left in range(first.starts[i], first.starts[i + 1]):
                k = first.columns[left]
                for partner in range(rows[k], rows[k + 1]):
                    b = columns[partner]
                    for right in range(second.starts[b], second.starts[b + 1]):
                        c = place[second.columns[right]]
                        if c >= 0:
                            if fill:
                                at = cursor[c]
                                squares[at, 0], squares[at, 1], partners[at] = left, right, partner
                            cursor[c] += 1
            for c in range(rows[i], rows[i + 1]):
                place[columns[c]] = -1
        if not fill:
            for c in range(len(columns)):
                starts[c + 1] = starts[c] + cursor[c]
            squares, partners = np.empty((starts[-1], 3), np.uint32), np.empty(starts[-1], np.int32)
        cursor = starts.copy()
    for at in range(len(partners)):  # Each candidate's partners are in order.
        squares[at, 2] = cursor[partners[at]]
        cursor[partners[at]] += 1
    return starts, squares, partners


@kernel
def _weigh(state: _Squares, sweeps: int) -> np.ndarray:
    """Each candidate's log evidence.

    Within a candidate an edge can be in one square only, which `inner` and `outer` negotiate.
    For each square, `ratios` gets the probabilities that both of its edges are unused, that it is
    used, that its first edge is unused, and that its second is.
    """
    starts, squares, weights, inner, ratios, (lefts, rights) = state
    evidence, longest = np.zeros(len(starts) - 1), 0
    for c in range(len(evidence)):
        longest = max(longest, starts[c + 1] - starts[c])
    by_left, by_right, outer = np.ones(lefts), np.ones(rights), np.empty(longest)
    for c in range(len(evidence)):
        low, high = np.uint64(starts[c]), np.uint64(starts[c + 1])
        for at in range(low, high):
            by_right[squares[at, 1]] += inner[at]
        for _ in range(sweeps):
            for at in range(low, high):
                by_left[squares[at, 0]] = 1.0
            for at in range(low, high):
                outer[at - low] = weights[at] / (by_right[squares[at, 1]] - inner[at])
                by_left[squares[at, 0]] += outer[at - low]
            for at in range(low, high):
                new = np.float32(weights[at] / (by_left[squares[at, 0]] - outer[at - low]))
                by_right[squares[at, 1]] += np.float64(new) - inner[at]
                inner[at] = new
        product = 1.0
        for at in range(low, high):
            left = by_left[squares[at, 0]] - outer[at - low]
            right = by_right[squares[at, 1]] - inner[at]
            rest = left * right
            ratio = 1 / (rest + weights[at])
            ratios[at, 0], ratios[at, 1] = ratio, weights[at] * ratio
            ratios[at, 2], ratios[at, 3] = right * ratio, left * ratio
            product *= rest * ratio
            if product < 1e-200:
                evidence[c], product = evidence[c] + np.log(product), 1.0
        for at in range(low, high):
            product *= by_left[squares[at, 0]] * by_right[squares[at, 1]]
            by_left[squares[at, 0]] = by_right[squares[at, 1]] = 1.0
            if product > 1e200:
                evidence[c], product = evidence[c] + np.log(product), 1.0
        evidence[c] += np.log(product)
    return evidence


@kernel
def _balance(candidates: Rows, logits: np.ndarray, levels: np.ndarray) -> np.ndarray:
    """Sinkhorn's scaling, in which every pair that is not listed has the logit 0."""
    rows, columns, n = candidates.starts, candidates.columns, levels.shape[1]
    tops = np.full((2, n), -np.inf)
    for i in range(n):
        for c in range(rows[i], rows[i + 1]):
            value = logits[c] + levels[0, i] + levels[1, columns[c]]
            tops[0, i] = max(tops[0, i], value)
            tops[1, columns[c]] = max(tops[1, columns[c]], value)
    for side in range(2):  # Rows and columns share a large change evenly.
        for i in range(n):
            levels[side, i] -= (
                max(tops[side, i], 0.0) + min(max(tops[side, i], -99.0) + 9, 0.0)
            ) / 2
    chances, unlisted = np.empty(len(logits)), np.empty((2, n))
    for i in range(n):
        for c in range(rows[i], rows[i + 1]):
            chances[c] = np.exp(logits[c] + levels[0, i] + levels[1, columns[c]])
        for side in range(2):
            unlisted[side, i] = np.exp(min(levels[side, i], 200.0)) * (len(logits) < n * n)
    left, right, sums = np.ones(n), np.ones(n), np.empty(n)
    for _ in range(BALANCING_STEPS):
        outside, inside = 0.0, 0.0
        for a in range(n):
            outside += unlisted[1, a] * right[a]
            sums[a] = TINY
        for i in range(n):
            total = TINY + unlisted[0, i] * outside
            for c in range(rows[i], rows[i + 1]):
                total += chances[c] * right[columns[c]]
            left[i] = 1 / total
            inside += unlisted[0, i] * left[i]
            for c in range(rows[i], rows[i + 1]):
                sums[columns[c]] += chances[c] * left[i]
        for a in range(n):
            right[a] = 1 / (sums[a] + unlisted[1, a] * inside)
    for i in range(n):
        levels[0, i] += np.log(left[i])
        levels[1, i] += np.log(right[i])
        total = 0.0
        for c in range(rows[i], rows[i + 1]):
            chances[c] *= left[i] * right[columns[c]]
            total += chances[c]
        for c in range(rows[i], rows[i + 1]):
            chances[c] /= max(total, 1.0)
    return chances


@kernel
def _send(state: _Squares, chances: np.ndarray, odds: float) -> None:
    """Tell each partner the candidate's probability in the graphs without the square's edges."""
    starts, squares, weights, _, ratios, (lefts, rights) = state
    lost_left, lost_right = np.ones(lefts), np.ones(rights)
    for c in range(len(chances)):
        for at in range(np.uint64(starts[c]), np.uint64(starts[c + 1])):
            used = chances[c] * ratios[at, 1]
            lost_left[squares[at, 0]] -= used
            lost_right[squares[at, 1]] -= used
    for c in range(len(chances)):
        own, rest = chances[c], 1 - chances[c] + 1e-9
        for at in range(np.uint64(starts[c]), np.uint64(starts[c + 1])):
            left = max(lost_left[squares[at, 0]] - own * ratios[at, 2], FLOOR * rest)
            right = max(lost_right[squares[at, 1]] - own * ratios[at, 3], FLOOR * rest)
            without, back = own * ratios[at, 0] * rest, squares[at, 2]
            new = odds * without / (without + left * right) + 1e-12
            weights[back] = DAMPING * weights[back] + (1 - DAMPING) * new
