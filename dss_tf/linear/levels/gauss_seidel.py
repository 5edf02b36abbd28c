"""Gauss–Seidel: a forward sweep before the coarse correction, and a backward one after it.

The pair is symmetric if the matrix is. Threads sweep strips of rows that do not touch each other,
and then the seams between the strips, so the sweep is exact, only in another order.
"""

import numpy as np
from numpy import uint64

from dss_tf._support.simd import Constants, inline, kernel
from dss_tf.linear.levels.blocks import (
    Blocks,
    Rows,
    Span,
    copy_block,
    empty_blocks,
    on_spans,
    places,
    row_product,
)

Splitting = tuple[Rows, Rows, np.ndarray]  # The lower part, the upper, and the diagonal's inverse.


class GaussSeidel:
    """`inverse` holds the inverses of the diagonal blocks."""

    def __init__(self, matrix: Blocks, inverse: np.ndarray) -> None:
        self._phases = _strips_and_seams(matrix)
        turn = np.arange(matrix.height, dtype=np.uint32)
        for first, last in self._phases[1]:
            turn[first:last] += matrix.height
        lengths = np.empty((2, matrix.height), np.uint32)
        matrix.by_shares(_count_halves, matrix.rows, turn, lengths)
        lower, upper = (empty_blocks(x, matrix.width, matrix.high, matrix.high) for x in lengths)
        self._block, self._upper = matrix.block, upper
        self._splitting = lower.rows, upper.rows, inverse.ravel()
        matrix.by_shares(_fill_halves, self._block, matrix.rows, turn, self._splitting)

    def presmooth(self, right: np.ndarray) -> np.ndarray:
        """The forward sweep, from zero."""
        solution = np.empty(len(right))
        for spans in self._phases:
            on_spans(_forward, spans, self._block, self._splitting, right, solution)
        return solution

    def residual(self, presmoothed: np.ndarray, right: np.ndarray) -> np.ndarray:
        """That sweep leaves only the upper part unsolved, which halves the work."""
        return self._upper.add_product(np.zeros(len(right)), presmoothed, -1.0)

    def postsmooth(self, solution: np.ndarray, right: np.ndarray) -> None:
        for spans in reversed(self._phases):
            on_spans(_backward, spans, self._block, self._splitting, right, solution)


def _strips_and_seams(matrix: Blocks) -> tuple[list[Span], list[Span]]:
    """A matrix with no narrow band is one strip."""
    shares = matrix.shares
    band = _bandwidth(matrix.rows) if len(shares) > 1 else 0
    count = min(len(shares), matrix.height // (4 * band + 1))
    if count < 2:
        return [(0, matrix.height)], []
    ends = np.linspace(0, matrix.height + band, count + 1).astype(int).tolist()
    strips = [(ends[k], ends[k + 1] - band) for k in range(count)]
    return strips, [(end - band, end) for end in ends[1:-1]]


@kernel
def _bandwidth(pattern: Rows) -> int:
    widest = 0
    for row in range(len(pattern[0]) - 1):
        for place in places(pattern[0], row):
            widest = max(widest, abs(pattern[1][place] - row))
    return widest


@kernel
def _count_halves(pattern: Rows, turn: np.ndarray, counts: np.ndarray, span: Span) -> None:
    for row in range(*span):
        earlier = later = 0
        for place in places(pattern[0], row):
            earlier += turn[pattern[1][place]] < turn[row]
            later += turn[pattern[1][place]] > turn[row]
        counts[0, row], counts[1, row] = earlier, later


@kernel
def _fill_halves(
    block: Constants, rows: Rows, turn: np.ndarray, parts: Splitting, span: Span
) -> None:
    """The upper half is filled backwards, so that a sweep reads its newest unknown last."""
    lower, upper, _ = parts
    for row in range(*span):
        low, high = np.int64(lower[0][row]), np.int64(upper[0][row + 1])
        for place in places(rows[0], row):
            column = rows[1][place]
            if turn[column] < turn[row]:
                lower[1][uint64(low)] = column
                copy_block(block, rows[2], place, lower[2], low, 1.0)
                low += 1
            elif column != row:
                high -= 1
                upper[1][uint64(high)] = column
                copy_block(block, rows[2], place, upper[2], high, 1.0)


@inline
def _solve_row(
    block: Constants, inverse: np.ndarray, left: np.ndarray, solution: np.ndarray, row: int
) -> None:
    size = block.high
    for i in range(size):
        at = (row * size + i) * size
        total = inverse[uint64(at)] * left[0]
        for j in range(1, size):
            total += inverse[uint64(at + j)] * left[j]
        solution[uint64(row * size + i)] = total


@kernel
def _forward(block: Constants, parts: Splitting, b: np.ndarray, x: np.ndarray, span: Span) -> None:
    (lower, _, inverse), left = parts, np.empty(block.high)
    for row in range(*span):
        for line in range(block.high):
            known = row_product(block, lower, x, row, line)
            left[line] = b[uint64(row * block.high + line)] - known
        _solve_row(block, inverse, left, x, row)


@kernel
def _backward(block: Constants, parts: Splitting, b: np.ndarray, x: np.ndarray, span: Span) -> None:
    (lower, upper, inverse), left = parts, np.empty(block.high)
    for row in range(span[1] - 1, span[0] - 1, -1):
        for line in range(block.high):
            given = b[uint64(row * block.high + line)] - row_product(block, lower, x, row, line)
            left[line] = given - row_product(block, upper, x, row, line)
        _solve_row(block, inverse, left, x, row)
