"""Belief propagation between the candidate matches of two graphs.

If the second graph is a noisy copy of the first, each common edge multiplies the probability of a
mapping by the same odds. A *square* is two candidates (i, a) and (k, b) with the edges ik and ab.
A candidate's evidence sums over the ways to pair the neighbours of i with those of a, each pair
weighted by its belief without this candidate's own support. That is the likelihood ratio of two
trees, here with Bethe's approximation of the sum, and with beliefs scaled to a soft assignment.
"""

import numpy as np
from scipy.sparse import csr_array

from dss_tf._support.simd import kernel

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
        levels: np.ndarray | None = None,
    ) -> None:
        self.chances, self.prior = start.astype(float), prior
        self._odds = edge_odds(first, second, survival)
        self.levels = np.zeros((2, start.shape[0])) if levels is None else levels
        self._edges = first.nnz, second.nnz
        self._starts, self._squares, partners = _find_squares(
            first.indptr, first.indices, second.indptr, second.indices, start.indptr, start.indices
        )
        self._weights = (self._odds * start.data + 1e-12).astype(np.float32)[partners]
        self._inner = np.zeros(len(partners), np.float32)
        self._ratios = np.zeros((len(partners), 4), np.float32)
        self._sweeps = 3

    def advance(self) -> float:
        """One round. Returns the share of a node's probability that moved, on average."""
        chances, squares = self.chances, (self._starts, self._squares)
        evidence = _weigh(
            *squares, self._weights, self._inner, self._ratios, *self._edges, self._sweeps
        )
        before, self._sweeps = chances.data, 1
        chances.data = _balance(chances.indptr, chances.indices, evidence + self.prior, self.levels)
        _send(*squares, self._weights, self._ratios, chances.data, self._odds, *self._edges)
        return float(np.abs(chances.data - before).sum() / 2 / chances.shape[0])


@kernel
def _find_squares(
    first_starts: np.ndarray,
    first_ends: np.ndarray,
    second_starts: np.ndarray,
    second_ends: np.ndarray,
    rows: np.ndarray,
    columns: np.ndarray,
) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """For each candidate, its squares: the two edges, and the same square seen from its partner."""
    n = len(rows) - 1
    starts, place = np.zeros(len(columns) + 1, np.int64), np.full(n, -1, np.int32)
    squares, partners, cursor = np.empty((0, 3), np.uint32), np.empty(0, np.int32), starts.copy()
    for fill in range(2):
        for i in range(n):
            for c in range(rows[i], rows[i + 1]):
                place[columns[c]] = c
            for left in range(first_starts[i], first_starts[i + 1]):
                k = first_ends[left]
                for partner in range(rows[k], rows[k + 1]):
                    b = columns[partner]
                    for right in range(second_starts[b], second_starts[b + 1]):
                        c = place[second_ends[right]]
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
def _weigh(
    starts: np.ndarray,
    squares: np.ndarray,
    weights: np.ndarray,
    inner: np.ndarray,
    ratios: np.ndarray,
    lefts: int,
    rights: int,
    sweeps: int,
) -> np.ndarray:
    """Each candidate's log evidence.

    Within a candidate an edge can be in one square only, which `inner` and `outer` negotiate.
    For each square, `ratios` gets the probabilities that both of its edges are unused, that it is
    used, that its first edge is unused, and that its second is.
    """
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
def _balance(
    rows: np.ndarray, columns: np.ndarray, logits: np.ndarray, levels: np.ndarray
) -> np.ndarray:
    """Sinkhorn's scaling, in which every pair that is not listed has the logit 0."""
    n = len(rows) - 1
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
def _send(
    starts: np.ndarray,
    squares: np.ndarray,
    weights: np.ndarray,
    ratios: np.ndarray,
    chances: np.ndarray,
    odds: float,
    lefts: int,
    rights: int,
) -> None:
    """Tell each partner the candidate's probability in the graphs without the square's edges."""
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
