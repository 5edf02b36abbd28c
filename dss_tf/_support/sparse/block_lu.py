"""LU of a grid's Jacobian in 2 × 2 blocks, one block for each pair of joined nodes.

Nodes are numbered in elimination order. With n nodes and m blocks above the diagonal, fill
included, block k < n is diagonal, block n + p is above it, and block n + m + p is its mirror.
Block b takes rows 4b to 4b + 3 of an array of lanes, and node k rows 2k and 2k + 1 of a vector.
"""

import heapq
from typing import NamedTuple

import numpy as np
from numba.extending import overload

from dss_tf._support.simd import Lanes, inline, kernel, routine
from dss_tf._support.simd.doubles import get, if_above, put
from dss_tf.errors import InputError

MAX_PRODUCTS = 50_000_000  # Of blocks, in one factorisation. case9241pegase needs 250,000.
NUDGE = 1e-7  # Of a vanishing pivot, relative to its node's admittances.
Block = tuple[Lanes, Lanes, Lanes, Lanes]


class Elimination(NamedTuple):
    first: np.ndarray  # [n + 1]: node k's later neighbours are later[first[k]:first[k + 1]].
    later: np.ndarray  # [m]
    targets: np.ndarray  # The block that each product of the factorisation is taken from.


def plan_elimination(size: int, ends: np.ndarray) -> tuple[np.ndarray, Elimination]:
    """A minimum-degree order of the nodes, and the pattern of the factors in that order."""
    neighbours: list[set[int]] = [set() for _ in range(size)]
    for i, j in ends[ends[:, 0] != ends[:, 1]].tolist():
        neighbours[i].add(j)
        neighbours[j].add(i)
    # Among equals the lowest in the tree goes first, so that successive steps are independent.
    heights, order, done, products = [0] * size, [], [False] * size, 0
    waiting = sorted((len(near), 0, node) for node, near in enumerate(neighbours))
    while waiting:
        degree, height, node = heapq.heappop(waiting)
        if done[node] or (degree, height) != (len(neighbours[node]), heights[node]):
            continue
        done[node], products = True, products + degree**2
        if products > MAX_PRODUCTS:
            raise InputError("The grid is too densely meshed: it is not a power grid's pattern.")
        order.append(node)
        for other in neighbours[node]:
            neighbours[other] |= neighbours[node]
            neighbours[other] -= {node, other}
            heights[other] = max(heights[other], height + 1)
            heapq.heappush(waiting, (len(neighbours[other]), heights[other], other))
    place = np.argsort(order).tolist()
    rows = [sorted(place[other] for other in neighbours[node]) for node in order]
    first = np.cumsum([0, *map(len, rows)]).astype(np.uint32)
    later = np.array([other for row in rows for other in row], np.uint32)
    return np.array(order), Elimination(first, later, _targets(first, later, products))


@inline
def _block_of(first: np.ndarray, later: np.ndarray, row: int, column: int) -> np.int64:
    if row == column:
        return np.int64(row)
    place = np.int64(first[min(row, column)])
    while later[place] != max(row, column):
        place += 1
    return len(first) - 1 + place + (len(later) if row > column else 0)


@kernel
def blocks_of(plan: Elimination, rows: np.ndarray, columns: np.ndarray) -> np.ndarray:
    blocks = np.empty(len(rows), np.uint32)
    for entry in range(len(rows)):
        blocks[entry] = _block_of(plan.first, plan.later, rows[entry], columns[entry])
    return blocks


@kernel
def _targets(first: np.ndarray, later: np.ndarray, count: int) -> np.ndarray:
    targets, product = np.empty(count, np.uint32), 0
    for node in range(len(first) - 1):
        for row in later[first[node] : first[node + 1]]:
            for column in later[first[node] : first[node + 1]]:
                targets[product] = _block_of(first, later, np.int64(row), np.int64(column))
                product += 1
    return targets


def block(factors: np.ndarray, number: int) -> Block:
    """The four entries: vectors of `[4 × blocks, WIDTH]`, or scalars that all lanes share."""
    raise NotImplementedError("Only a kernel can call it.")


@overload(block, jit_options={"forceinline": True, "_nrt": False})
def _block(factors, number):  # type: ignore[no-untyped-def]  # Numba compares the annotations.
    def shared(factors, number):  # type: ignore[no-untyped-def]
        at, one, two = np.uint64(4 * number), np.uint64(1), np.uint64(2)  # No test for negatives.
        return factors[at], factors[at + one], factors[at + two], factors[at + two + one]

    def own(factors, number):  # type: ignore[no-untyped-def]
        at = 4 * number
        return get(factors, at), get(factors, at + 1), get(factors, at + 2), get(factors, at + 3)

    return shared if factors.ndim == 1 else own


@inline
def put_block(factors: np.ndarray, number: int, entries: Block) -> None:
    put(factors, 4 * number, entries[0])
    put(factors, 4 * number + 1, entries[1])
    put(factors, 4 * number + 2, entries[2])
    put(factors, 4 * number + 3, entries[3])


@routine
def factorise(plan: Elimination, factors: np.ndarray, scales: np.ndarray) -> None:
    """In place: inverted pivots, the upper blocks as they are, the lower ones over their pivot.

    No rows are exchanged, so that all lanes share one order. A pivot that vanishes is nudged
    (Li and Demmel's static pivoting), and the iteration around the solve corrects for that.
    """
    first, later, targets = plan
    size, product = len(first) - 1, 0
    for node in range(size):
        a, b, c, d = block(factors, node)
        determinant, nudge = a * d - b * c, NUDGE * scales[node]
        nudge = if_above(determinant * determinant, nudge**4, 0.0, nudge)
        a, d = a + nudge, d + nudge
        inverse = 1.0 / (a * d - b * c)
        a, b, c, d = d * inverse, 0.0 - b * inverse, 0.0 - c * inverse, a * inverse
        put_block(factors, node, (a, b, c, d))
        for below in range(first[node], first[node + 1]):
            p, q, r, s = block(factors, size + len(later) + below)
            p, q, r, s = p * a + q * c, p * b + q * d, r * a + s * c, r * b + s * d
            put_block(factors, size + len(later) + below, (p, q, r, s))
            for beside in range(first[node], first[node + 1]):
                e, f, g, h = block(factors, size + beside)
                target = targets[np.uint64(product)]
                w, x, y, z = block(factors, target)
                left = w - p * e - q * g, x - p * f - q * h, y - r * e - s * g, z - r * f - s * h
                put_block(factors, target, left)
                product += 1


@routine
def substitute(plan: Elimination, factors: np.ndarray, vector: np.ndarray) -> None:
    """Overwrite each lane of `vector` with its solution, from shared factors or its own."""
    first, later, _ = plan
    size = len(first) - 1
    for node in range(size):
        x, y = get(vector, 2 * node), get(vector, 2 * node + 1)
        for below in range(first[node], first[node + 1]):
            a, b, c, d = block(factors, size + len(later) + below)
            row = 2 * later[np.uint64(below)]
            put(vector, row, get(vector, row) - a * x - b * y)
            put(vector, row + 1, get(vector, row + 1) - c * x - d * y)
    for node in range(size - 1, -1, -1):
        x, y = get(vector, 2 * node), get(vector, 2 * node + 1)
        for beside in range(first[node], first[node + 1]):
            a, b, c, d = block(factors, size + beside)
            row = 2 * later[np.uint64(beside)]
            u, v = get(vector, row), get(vector, row + 1)
            x, y = x - a * u - b * v, y - c * u - d * v
        a, b, c, d = block(factors, node)
        put(vector, 2 * node, a * x + b * y)
        put(vector, 2 * node + 1, c * x + d * y)
