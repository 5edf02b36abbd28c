"""Sparse Cholesky factors of many matrices with one pattern, which is ordered and analysed once.

Successive columns with the same rows form a *supernode*, and update a later column together.
"""

from typing import NamedTuple

import numpy as np
import scipy.sparse as sp
from numba import njit
from scipy.sparse.linalg import spilu

from dss_tf._support.simd import kernel


class Plan(NamedTuple):
    order: np.ndarray  # The unknown at each place. All else is by place.
    lower: tuple[
        np.ndarray, np.ndarray, np.ndarray
    ]  # Columns' starts, rows, and the entries' sources.
    starts: np.ndarray  # Of the factor's columns, each with its diagonal first.
    rows: np.ndarray
    leaders: np.ndarray  # The first column of each one's supernode.
    products: float


class Cholesky(NamedTuple):
    plan: Plan
    values: np.ndarray

    def solve(self, right: np.ndarray, _transposed: str = "N") -> np.ndarray:
        return _substitute(self.plan, self.values, np.asarray(right, float))


def plan_cholesky(pattern: sp.csc_array) -> Plan:
    """The pattern is symmetric, and has its diagonal."""
    count = pattern.shape[0]
    columns = np.repeat(np.arange(pattern.shape[0]), np.diff(pattern.indptr))
    # SciPy gives its minimum-degree order only with factors, so ask for some that keep nothing.
    eye = sp.csc_array(
        (1.0 * (pattern.indices == columns), pattern.indices, pattern.indptr), (count, count)
    )
    place = spilu(
        eye,
        1,
        1,
        permc_spec="MMD_AT_PLUS_A",
        relax=1,
        panel_size=1,
        options={"SymmetricMode": True},
    ).perm_c
    kept = np.flatnonzero(place[pattern.indices] >= place[columns])
    lower = sp.csc_array(
        (kept + 1, (place[pattern.indices[kept]], place[columns[kept]])), (count, count)
    )
    by_row = lower.tocsr()
    starts, rows, leaders = _analyse(
        by_row.indptr.astype(np.int64), by_row.indices.astype(np.int64)
    )
    own = lower.indptr.astype(np.int64), lower.indices.astype(np.uint32), lower.data - 1
    return Plan(
        np.argsort(place), own, starts, rows, leaders, float((np.diff(starts) ** 2).sum() / 2)
    )


def cholesky(
    plan: Plan, entries: np.ndarray, growth: float = 0.0, shift: float = 0.0
) -> Cholesky | None:
    """None unless it is positive definite, once its diagonal gains that share and `shift`."""
    values = np.empty(len(plan.rows))
    return (
        Cholesky(plan, values)
        if _factorise(plan, entries, 1 + growth, float(shift), values)
        else None
    )


@kernel
def _analyse(first: np.ndarray, earlier: np.ndarray) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """A row of the factor has the paths of the elimination tree from the matrix's own entries."""
    count = len(first) - 1
    parents = np.full(count, count)
    starts = np.zeros(count + 1, np.int64)
    rows = np.empty(0, np.uint32)
    for fills in (False, True):
        marks, filled = np.full(count, -1), starts[:-1].copy()
        for row in range(count):
            for column in earlier[first[row] : first[row + 1]]:
                while column <= row and marks[column] != row:
                    if fills:
                        rows[filled[column]] = row
                    marks[column], filled[column] = row, filled[column] + 1
                    if column < row:
                        parents[column] = min(parents[column], row)
                    column = parents[column]
        if not fills:
            starts[1:] = np.cumsum(filled)
            rows = np.empty(starts[-1], np.uint32)
    leaders, sizes = np.arange(count), np.diff(starts)
    for column in range(1, count):
        if parents[column - 1] == column and sizes[column - 1] == sizes[column] + 1:
            leaders[column] = leaders[column - 1]
    return starts, rows, leaders


@njit(fastmath={"contract"}, error_model="numpy", _nrt=False)
def _update(
    plan: Plan,
    values: np.ndarray,
    leader: int,
    last: int,
    row: int,
    sums: np.ndarray,
    work: np.ndarray,
) -> None:
    """Take from `work` what columns `leader` to `last` give, from the last's `row` down."""
    length, starts, column = plan.starts[last + 1] - plan.starts[last] - row, plan.starts, leader
    sums[:length] = 0
    while column + 3 <= last:
        a, b = values[starts[column + 1] - length :], values[starts[column + 2] - length :]
        c, d = values[starts[column + 3] - length :], values[starts[column + 4] - length :]
        wa, wb, wc, wd, column = a[0], b[0], c[0], d[0], column + 4
        for i in range(length):
            sums[i] += wa * a[i] + wb * b[i] + wc * c[i] + wd * d[i]
    for single in range(column, last + 1):
        a = values[starts[single + 1] - length :]
        wa = a[0]
        for i in range(length):
            sums[i] += wa * a[i]
    rows = plan.rows[starts[last + 1] - length :]
    for i in range(length):
        work[rows[i]] -= sums[i]


@kernel
def _factorise(
    plan: Plan, entries: np.ndarray, factor: float, shift: float, values: np.ndarray
) -> bool:
    count, (first, own_rows, sources), starts = len(plan.order), plan.lower, plan.starts
    work, sums = np.zeros(count), np.empty(count)
    # A finished supernode's last column waits in the list of the next column that it updates.
    heads, nexts, reached = np.full(count, -1), np.empty(count, np.int64), np.zeros(count, np.int64)
    for column in range(count):
        for place in range(first[column], first[column + 1]):
            work[own_rows[place]] = entries[sources[place]]
        work[column] = work[column] * factor + shift
        if plan.leaders[column] < column:
            _update(plan, values, plan.leaders[column], column - 1, 1, sums, work)
        ends = column + 1 == count or plan.leaders[column + 1] > column
        last, nexts[column] = column if ends else heads[column], heads[column]
        while last >= 0:
            if last < column:
                _update(plan, values, plan.leaders[last], last, reached[last], sums, work)
            after, reached[last] = nexts[last], reached[last] + 1
            if starts[last] + reached[last] < starts[last + 1]:
                row = plan.rows[starts[last] + reached[last]]
                nexts[last], heads[row] = heads[row], last
            last = after
        if not 0 < work[column] < np.inf:
            return False
        scale = work[column] ** -0.5
        rows = plan.rows[starts[column] :]
        own = values[starts[column] :]
        for i in range(starts[column + 1] - starts[column]):
            own[i], work[rows[i]] = work[rows[i]] * scale, 0.0
    return True


@kernel
def _substitute(plan: Plan, values: np.ndarray, right: np.ndarray) -> np.ndarray:
    x, starts, rows = right[plan.order], plan.starts, plan.rows
    for column in range(len(x)):
        x[column] = own = x[column] / values[starts[column]]
        for place in range(np.uint64(starts[column] + 1), np.uint64(starts[column + 1])):
            x[rows[place]] -= own * values[place]
    result = np.empty(len(x))
    for column in range(len(x) - 1, -1, -1):
        own = x[column]
        for place in range(np.uint64(starts[column] + 1), np.uint64(starts[column + 1])):
            own -= values[place] * x[rows[place]]
        result[plan.order[column]] = x[column] = own / values[starts[column]]
    return result
