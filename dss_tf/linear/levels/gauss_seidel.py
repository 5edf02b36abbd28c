"""Gauss–Seidel: a forward sweep before the coarse correction, and a backward one after it.

The pair is symmetric if the matrix is. Threads sweep strips of rows that do not touch each other,
and then the seams between the strips, so the sweep is exact, only in another order.
"""

from typing import Any

import numpy as np
from numpy import uint64

from dss_tf._support.simd import inline, kernel
from dss_tf.linear.levels.blocks import (
    Blocks,
    Rows,
    copy_block,
    empty_blocks,
    on_ranges,
    places,
    row_product,
)


class GaussSeidel:
    """`inverse` holds the inverses of the diagonal blocks."""

    def __init__(self, matrix: Blocks, inverse: np.ndarray) -> None:
        self._stages = _stages(matrix)
        turn = np.arange(matrix.height, dtype=np.uint32)
        for first, last in self._stages[1]:
            turn[first:last] += matrix.height
        starts = np.zeros((2, matrix.height + 1), np.uint32)
        matrix.by_shares(_count_halves, matrix.rows[:2], turn, starts)
        np.cumsum(starts, axis=1, out=starts)
        lower, upper = (empty_blocks(x, matrix.width, matrix.high, matrix.high) for x in starts)
        matrix.by_shares(_fill_halves, matrix.block, matrix.rows, turn, lower.rows, upper.rows)
        self._upper, self._parts = upper, (matrix.block, lower.rows, upper.rows, inverse.ravel())

    def start(self, right: np.ndarray) -> np.ndarray:
        """The forward sweep, from zero."""
        solution = np.empty(len(right))
        for ranges in self._stages:
            on_ranges(_forward, ranges, *self._parts, right, solution)
        return solution

    def before(self, right: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """`start`, and its residual."""
        solution = self.start(right)
        return solution, self._upper.add_product(np.zeros(len(right)), solution, -1.0)

    def after(self, solution: np.ndarray, right: np.ndarray) -> None:
        for ranges in reversed(self._stages):
            on_ranges(_backward, ranges, *self._parts, right, solution)


def _stages(matrix: Blocks) -> tuple[list[tuple[int, int]], list[tuple[int, int]]]:
    """The strips and the seams, as ranges of rows. A matrix with no narrow band is one strip."""
    shares = matrix.shares
    band = _bandwidth(matrix.rows[:2]) if len(shares) > 1 else 0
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
def _count_halves(
    pattern: Rows, turn: np.ndarray, counts: np.ndarray, first: int, last: int
) -> None:
    for row in range(first, last):
        earlier = later = 0
        for place in places(pattern[0], row):
            earlier += turn[pattern[1][place]] < turn[row]
            later += turn[pattern[1][place]] > turn[row]
        counts[0, row + 1], counts[1, row + 1] = earlier, later


@kernel
def _fill_halves(
    block: Any, rows: Rows, turn: np.ndarray, lower: Rows, upper: Rows, first: int, last: int
) -> None:
    """The upper half is filled backwards, so that a sweep reads its newest unknown last."""
    for row in range(first, last):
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
    block: Any, inverse: np.ndarray, left: np.ndarray, solution: np.ndarray, row: int
) -> None:
    size = block.high
    for i in range(size):
        at = (row * size + i) * size
        total = inverse[uint64(at)] * left[0]
        for j in range(1, size):
            total += inverse[uint64(at + j)] * left[j]
        solution[uint64(row * size + i)] = total


@kernel
def _forward(
    block: Any,
    lower: Rows,
    upper: Rows,
    inverse: np.ndarray,
    right: np.ndarray,
    solution: np.ndarray,
    first: int,
    last: int,
) -> None:
    left = np.empty(block.high)
    for row in range(first, last):
        for line in range(block.high):
            known = row_product(block, lower, solution, row, line)
            left[line] = right[uint64(row * block.high + line)] - known
        _solve_row(block, inverse, left, solution, row)


@kernel
def _backward(
    block: Any,
    lower: Rows,
    upper: Rows,
    inverse: np.ndarray,
    right: np.ndarray,
    solution: np.ndarray,
    first: int,
    last: int,
) -> None:
    left = np.empty(block.high)
    for row in range(last - 1, first - 1, -1):
        for line in range(block.high):
            given = right[uint64(row * block.high + line)]
            given -= row_product(block, lower, solution, row, line)
            left[line] = given - row_product(block, upper, solution, row, line)
        _solve_row(block, inverse, left, solution, row)
