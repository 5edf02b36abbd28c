"""Solve many sparse systems that share one pattern, side by side, with the block LU."""

from functools import lru_cache

import numpy as np

from dss_tf._support.simd import kernel
from dss_tf._support.simd.doubles import WIDTH, put, zero_rows
from dss_tf._support.sparse import block_lu
from dss_tf._support.sparse.block_lu import Elimination, blocks_of, plan_elimination


def shared_plan(size: int, rows: np.ndarray, columns: np.ndarray) -> tuple[np.ndarray, Elimination]:
    """`plan_elimination`, remembered for the last few patterns."""
    keys = np.minimum(rows, columns).astype(np.int64) * size + np.maximum(rows, columns)
    return _plan(size, np.unique(keys[rows != columns]).tobytes())


@lru_cache(maxsize=16)
def _plan(size: int, keys: bytes) -> tuple[np.ndarray, Elimination]:
    return plan_elimination(size, np.stack(np.divmod(np.frombuffer(keys, np.int64), size), axis=1))


def solve_batch(
    rows: np.ndarray, columns: np.ndarray, entries: np.ndarray, right: np.ndarray, nudge: float = 0
) -> np.ndarray:
    """Solve S systems: `entries` is `[P, S]`, and `right` is `[n, S]`. Repeated pairs add up.

    The pivots are the diagonal, which suits a grid's matrices. One that vanishes gives NaN in
    its own system only, unless `nudge` gives the typical size of an entry.
    """
    order, plan = shared_plan(len(right), rows, columns)
    place = np.argsort(order)
    blocks, scales = blocks_of(plan, place[rows], place[columns]), np.full(len(order), float(nudge))
    systems = (np.ascontiguousarray(x.T, float) for x in (entries, right))
    return _solve(plan, place, blocks, scales, *systems).T


@kernel
def _solve(
    plan: Elimination,
    place: np.ndarray,
    blocks: np.ndarray,
    scales: np.ndarray,
    entries: np.ndarray,
    right: np.ndarray,
) -> np.ndarray:
    """An entry is the first of its block, whose other unknown is idle."""
    count, size = right.shape
    factors, vector = zero_rows(4 * (size + 2 * len(plan.later))), zero_rows(2 * size)
    solution = np.empty_like(right)
    for first in range(0, count, WIDTH):
        lanes = min(WIDTH, count - first)
        for row in range(len(factors)):
            put(factors, row, 1.0 if row < 4 * size and row % 4 == 3 else 0.0)
        for lane in range(lanes):
            for entry in range(len(blocks)):
                factors[np.uint64(4 * blocks[entry]), lane] += entries[first + lane, entry]
            for node in range(size):
                vector[2 * place[node], lane] = right[first + lane, node]
                vector[2 * place[node] + 1, lane] = 0.0
        block_lu.factorise(plan, factors, scales)
        block_lu.substitute(plan, factors, vector)
        for lane in range(lanes):
            for node in range(size):
                solution[first + lane, node] = vector[2 * place[node], lane]
    return solution
