"""LDLᵀ of symmetric saddle-point matrices with one pattern, a matrix in each vector lane.

Pivot k is the 2 × 2 block of rows 2k and 2k + 1: an unknown and the multiplier of the equation
that decides it. Such a block, [[h, a], [a, −d]], inverts with no cancellation however large h is,
which a 4 × 4 block does not. Blocks are stored as in `block_lu`, without the lower triangle.
"""

import numpy as np

from dss_tf._support.simd import Lanes, routine
from dss_tf._support.simd.doubles import get, if_above, put, spread
from dss_tf._support.sparse.block_lu import Elimination, block, blocks_of, put_block


def plan_in_order(size: int, pairs: np.ndarray) -> Elimination:
    """The factors' pattern when the pivots, joined by `pairs`, are taken as they are numbered."""
    reach: list[set[int]] = [set() for _ in range(size)]
    for low, high in np.sort(pairs[pairs[:, 0] != pairs[:, 1]]).tolist():
        reach[low].add(high)
    rows = []
    for near in reach:
        rows.append(row := sorted(near))
        if row:
            reach[row[0]].update(row[1:])
    first = np.cumsum([0, *map(len, rows)]).astype(np.uint32)
    later = np.array([other for row in rows for other in row], np.uint32)
    products = [(i, j) for row in rows for place, i in enumerate(row) for j in row[place:]]
    i, j = np.array(products, np.int64).reshape(-1, 2).T.copy()
    return Elimination(first, later, blocks_of(Elimination(first, later, later), i, j))


def entry_count(plan: Elimination) -> int:
    return 4 * (len(plan.first) - 1 + len(plan.later))


def entries_of(plan: Elimination, rows: np.ndarray, columns: np.ndarray) -> np.ndarray:
    """Where each entry of the matrix, or its mirror, is stored."""
    low, high = (pick(rows, columns).astype(np.int64) for pick in (np.minimum, np.maximum))
    blocks = blocks_of(plan, low.ravel() // 2, high.ravel() // 2).reshape(low.shape)
    return 4 * blocks.astype(np.int64) + 2 * (low % 2) + high % 2


@routine
def factorise(plan: Elimination, factors: np.ndarray) -> Lanes:
    """In place. Returns how many more than half of each lane's eigenvalues are negative."""
    first, _, targets = plan
    size, product, excess = len(first) - 1, 0, spread(0.0)
    for pivot in range(size):
        a, b, _, d = block(factors, pivot)
        determinant = a * d - b * b
        excess = excess + if_above(determinant, 0.0, if_above(a, 0.0, -1.0, 1.0), 0.0)
        inverse = 1.0 / determinant
        a, b, d = d * inverse, 0.0 - b * inverse, a * inverse
        put_block(factors, pivot, (a, b, b, d))
        last = np.int64(first[pivot + 1])
        for own in range(np.int64(first[pivot]), last):
            p, q, r, s = block(factors, size + own)
            p, q, r, s = a * p + b * r, a * q + b * s, b * p + d * r, b * q + d * s
            for beside in range(own, last):
                e, f, g, h = block(factors, size + beside)
                target = targets[np.uint64(product)]
                w, x, y, z = block(factors, target)
                left = w - p * e - r * g, x - p * f - r * h, y - q * e - s * g, z - q * f - s * h
                put_block(factors, target, left)
                product += 1
            put_block(factors, size + own, (p, q, r, s))
    return excess


@routine
def substitute(plan: Elimination, factors: np.ndarray, vector: np.ndarray) -> None:
    """Overwrite each lane of `vector` with its solution."""
    first, later, _ = plan
    size = len(first) - 1
    for pivot in range(size):
        x, y = get(vector, 2 * pivot), get(vector, 2 * pivot + 1)
        for own in range(first[pivot], first[pivot + 1]):
            p, q, r, s = block(factors, size + own)
            row = 2 * later[np.uint64(own)]
            put(vector, row, get(vector, row) - p * x - r * y)
            put(vector, row + 1, get(vector, row + 1) - q * x - s * y)
    for pivot in range(size - 1, -1, -1):
        a, b, _, d = block(factors, pivot)
        x, y = get(vector, 2 * pivot), get(vector, 2 * pivot + 1)
        x, y = a * x + b * y, b * x + d * y
        for own in range(first[pivot], first[pivot + 1]):
            p, q, r, s = block(factors, size + own)
            row = 2 * later[np.uint64(own)]
            u, v = get(vector, row), get(vector, row + 1)
            x, y = x - p * u - q * v, y - r * u - s * v
        put(vector, 2 * pivot, x)
        put(vector, 2 * pivot + 1, y)
