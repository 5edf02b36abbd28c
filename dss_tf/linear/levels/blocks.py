"""Sparse matrices of small dense blocks, whose kernels are compiled for each size of block.

A scalar problem has blocks of 1 × 1. SciPy's products run on one thread, and its block products
do not know their sizes.
"""

from collections.abc import Callable
from dataclasses import dataclass
from functools import cache, cached_property
from itertools import pairwise

import numpy as np
import scipy.sparse as sp
from numpy import uint64

from dss_tf._support.simd import Constants, inline, kernel
from dss_tf._support.simd.threads import run_tasks, thread_count

ENTRIES_A_THREAD = 150_000  # Fewer are done before a second thread has woken.
PIECE = 1_000_000  # Values of a product.
Rows = tuple[np.ndarray, np.ndarray, np.ndarray]  # Their starts, columns and values.
Span = tuple[int, int]  # A first row, and the one after the last.


@cache
def sizes(high: int, wide: int, inner: int = 0) -> Constants:
    return Constants(high=high, wide=wide, inner=inner)


@dataclass(frozen=True)
class Blocks:
    """Compressed rows of blocks, each of `high` × `wide` values. A row's blocks are in any order.

    The indices are unsigned, which spares the kernels a test for negative ones.
    """

    starts: np.ndarray
    columns: np.ndarray
    values: np.ndarray
    width: int  # In blocks.
    high: int = 1
    wide: int = 1
    dtype = np.dtype(float)

    @classmethod
    def of(cls, matrix: sp.csr_array, size: int = 1) -> "Blocks":
        stored = matrix if size == 1 else matrix.tobsr((size, size))
        starts, columns = (
            np.asarray(x, np.int32).view(np.uint32) for x in (stored.indptr, stored.indices)
        )
        values = np.asarray(stored.data, float).ravel()
        return cls(starts, columns, values, matrix.shape[1] // size, size, size)

    def view(self) -> sp.csr_array:
        """Of a scalar matrix, on the same arrays."""
        indices = self.columns.view(np.int32), self.starts.view(np.int32)
        return sp.csr_array((self.values, *indices), self.shape)

    def to_scipy(self) -> sp.csr_array:
        indices = self.columns.view(np.int32), self.starts.view(np.int32)
        values = self.values.reshape(-1, self.high, self.wide)
        return sp.bsr_array((values, *indices), self.shape).tocsr(copy=True)

    @property
    def height(self) -> int:
        return len(self.starts) - 1

    @property
    def shape(self) -> tuple[int, int]:
        return self.height * self.high, self.width * self.wide

    @property
    def rows(self) -> Rows:
        return self.starts, self.columns, self.values

    @property
    def block(self) -> Constants:
        return sizes(self.high, self.wide)

    @cached_property
    def shares(self) -> list[Span]:
        """A range of rows for each thread."""
        if (count := min(thread_count(None), len(self.values) // ENTRIES_A_THREAD)) < 2:
            return [(0, self.height)]
        entries = np.linspace(0, len(self.columns), count + 1)[1:-1].astype(np.uint32)
        return list(pairwise([0, *np.searchsorted(self.starts, entries).tolist(), self.height]))

    def by_shares(self, function: Callable[..., None], *arguments: object) -> None:
        on_spans(function, self.shares, *arguments)

    def matvec(self, vector: np.ndarray) -> np.ndarray:
        return self.add_product(np.zeros(self.shape[0]), vector)

    __matmul__ = matvec

    def add_product(self, total: np.ndarray, vector: np.ndarray, factor: float = 1.0) -> np.ndarray:
        """Add `factor` × this matrix × `vector` to `total`, in place."""
        self.by_shares(_add_product, self.block, self.rows, vector.ravel(), factor, total)
        return total

    def times(self, other: "Blocks") -> "Blocks":
        """It is made in pieces, since counting its entries first takes half as long again."""
        block, area = sizes(self.high, other.wide, self.wide), self.high * other.wide
        lengths, room = np.empty(self.height, np.uint32), 2 * other.width + PIECE // area

        def pieces_of(share: Span) -> list[tuple[np.ndarray, np.ndarray]]:
            (first, last), pieces = share, list[tuple[np.ndarray, np.ndarray]]()
            while first < last or not pieces:
                piece = lengths, np.empty(room, np.uint32), np.empty(room * area)
                first, count = _product(
                    block, self.rows, other.rows, other.width, piece, (first, last)
                )
                pieces.append((piece[1][:count], piece[2][: count * area]))
            return pieces

        pieces = [x for own in run_tasks(pieces_of, self.shares, thread_count(None)) for x in own]
        columns, values = map(np.concatenate, zip(*pieces, strict=True))
        return Blocks(starts_of(lengths), columns, values, other.width, self.high, other.wide)

    def transposed(self) -> "Blocks":
        lengths = np.bincount(self.columns, minlength=self.width)
        flipped = empty_blocks(lengths, self.height, self.wide, self.high)
        _transpose(self.block, self.rows, flipped.rows)
        return flipped

    def renumbered(self, order: np.ndarray, factor: float) -> "Blocks":
        """`factor` × the square matrix, with its rows and columns taken in `order`."""
        place = np.empty_like(order)
        place[order] = np.arange(len(order), dtype=order.dtype)
        result = empty_blocks(np.diff(self.starts)[order], self.width, self.high, self.wide)
        result.by_shares(_renumber, self.block, self.rows, (order, place), factor, result.rows)
        return result

    @cached_property
    def diagonal(self) -> np.ndarray:
        """The blocks on it, `[height, high, high]`."""
        found = np.zeros((self.height, self.high, self.high))
        self.by_shares(_diagonal, self.block, self.rows, found.ravel())
        return found


def starts_of(lengths: np.ndarray) -> np.ndarray:
    starts = np.zeros(len(lengths) + 1, np.uint32)
    np.cumsum(lengths, out=starts[1:])
    return starts


def empty_blocks(lengths: np.ndarray, width: int, high: int, wide: int) -> Blocks:
    count = int((starts := starts_of(lengths))[-1])
    columns, values = np.empty(count, np.uint32), np.empty(count * high * wide)
    return Blocks(starts, columns, values, width, high, wide)


def on_spans(function: Callable[..., None], spans: list[Span], *arguments: object) -> None:
    """Call `function(*arguments, span)` for each span, side by side."""
    if len(spans) == 1:
        function(*arguments, spans[0])
    elif spans:
        run_tasks(lambda span: function(*arguments, span), spans, thread_count(None))


@inline
def places(starts: np.ndarray, row: int) -> range:
    return range(uint64(starts[uint64(row)]), uint64(starts[uint64(row + 1)]))


@inline
def row_product(block: Constants, rows: Rows, vector: np.ndarray, row: int, line: int) -> float:
    """One line of a row of blocks, times a vector."""
    starts, columns, values = rows
    total = 0.0
    for place in places(starts, row):
        at, column = (place * block.high + line) * block.wide, columns[place] * block.wide
        term = values[uint64(at)] * vector[uint64(column)]
        for k in range(1, block.wide):
            term += values[uint64(at + k)] * vector[uint64(column + k)]
        total += term
    return total


@inline
def copy_block(
    block: Constants, source: np.ndarray, place: int, target: np.ndarray, slot: int, factor: float
) -> None:
    area = block.high * block.wide
    for k in range(area):
        target[uint64(slot * area + k)] = factor * source[uint64(place * area + k)]


@kernel
def _add_product(
    block: Constants, rows: Rows, vector: np.ndarray, factor: float, total: np.ndarray, span: Span
) -> None:
    for row in range(*span):
        for line in range(block.high):
            product = row_product(block, rows, vector, row, line)
            total[uint64(row * block.high + line)] += factor * product


@kernel
def _product(
    block: Constants, left: Rows, right: Rows, width: int, piece: Rows, span: Span
) -> tuple[int, int]:
    """Fill a piece with its rows' lengths and entries. Returns the next row and the entries' count.

    Gustavson's method, with no branch on whether a column is new: it would be mispredicted.
    """
    high, wide, inner, area = block.high, block.wide, block.inner, block.high * block.wide
    seen_in, (lengths, found, values), count = np.full(width, -1, np.int32), piece, 0
    sums, own = np.zeros(width * area), np.empty(high * inner)
    for row in range(*span):
        if (begun := count) + width >= len(found):
            return row, count
        for place in places(left[0], row):
            for k in range(high * inner):
                own[k] = left[2][uint64(place * high * inner + k)]
            for other in places(right[0], left[1][place]):
                found[uint64(count)] = column = right[1][other]
                count += seen_in[column] != row
                seen_in[column] = row
                for i in range(high):
                    for j in range(wide):
                        total = sums[uint64(column * area + i * wide + j)]
                        for k in range(inner):
                            at = uint64((other * inner + k) * wide + j)
                            total += own[i * inner + k] * right[2][at]
                        sums[uint64(column * area + i * wide + j)] = total
        lengths[row] = count - begun
        for slot in range(begun, count):
            column = found[uint64(slot)]
            copy_block(block, sums, column, values, slot, 1.0)
            for k in range(area):
                sums[uint64(column * area + k)] = 0
    return span[1], count


@kernel
def _transpose(block: Constants, rows: Rows, flipped: Rows) -> None:
    ends, high, wide = flipped[0].copy(), block.high, block.wide
    for row in range(len(rows[0]) - 1):
        for place in places(rows[0], row):
            slot = ends[rows[1][place]]
            ends[rows[1][place]], flipped[1][slot] = slot + 1, row
            for i in range(high):
                for j in range(wide):
                    value = rows[2][uint64((place * high + i) * wide + j)]
                    flipped[2][uint64((slot * wide + j) * high + i)] = value


@kernel
def _renumber(
    block: Constants,
    rows: Rows,
    numbers: tuple[np.ndarray, np.ndarray],
    factor: float,
    result: Rows,
    span: Span,
) -> None:
    order, new_number = numbers
    for row in range(*span):
        slot = np.int64(result[0][row])
        for place in places(rows[0], order[row]):
            result[1][uint64(slot)] = new_number[rows[1][place]]
            copy_block(block, rows[2], place, result[2], slot, factor)
            slot += 1


@kernel
def _diagonal(block: Constants, rows: Rows, found: np.ndarray, span: Span) -> None:
    for row in range(*span):
        for place in places(rows[0], row):
            if rows[1][place] == row:
                copy_block(block, rows[2], place, found, row, 1.0)


@kernel
def inverses(matrices: np.ndarray, negligible: np.ndarray) -> np.ndarray:
    """Of `[count, n, n]`, by Gauss–Jordan. An unknown whose pivot is `negligible` (`[count, n]`)
    gets a zero row and column, so a singular matrix gets a generalised inverse."""
    result, size = matrices.copy(), matrices.shape[1]
    line = np.empty(size)
    for m in range(len(result)):
        for k in range(size):
            pivot = result[m, k, k]
            inverse = 1 / pivot if abs(pivot) > negligible[m, k] else 0.0
            result[m, k, k] = 1
            for j in range(size):
                line[j] = result[m, k, j] * inverse
            for i in range(size):
                factor, result[m, i, k] = result[m, i, k], 0
                for j in range(size):
                    result[m, i, j] -= factor * line[j]
            for j in range(size):
                result[m, k, j] = line[j]
    return result
