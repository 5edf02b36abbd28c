"""Gaussian elimination of many sparse systems that share one pattern, side by side."""

import heapq
from functools import lru_cache

import numpy as np

from dss_tf.simd import kernel

DIVIDE = -1
SIDE_BY_SIDE = 32  # Systems whose factors stay in cache together.


def solve_batch(
    rows: np.ndarray, columns: np.ndarray, entries: np.ndarray, right: np.ndarray
) -> np.ndarray:
    """Solve S systems: `entries` is `[P, S]`, each pair once, and `right` is `[n, S]`.

    The pivots are the diagonal, in minimum-degree order, which suits a grid's matrices. A
    singular system gives NaN or huge values in its own column only.
    """
    pairs = np.stack([rows, columns], axis=1).astype(np.int64)
    program, slots = _program(len(right), pairs.tobytes())
    return _run(program, slots, np.ascontiguousarray(entries), np.ascontiguousarray(right))


@lru_cache(maxsize=16)
def _program(size: int, pairs: bytes) -> tuple[np.ndarray, int]:
    """Instructions (target, a, b) on slots: `target -= a * b`, or `target /= a`.

    The slots are the right-hand side, then the given entries, then the fill.
    """
    given = np.frombuffer(pairs, np.int64).reshape(-1, 2).tolist()
    slots = {(i, j): size + place for place, (i, j) in enumerate(given)}
    neighbours: list[set[int]] = [set() for _ in range(size)]
    for i, j in given:
        if i != j:
            neighbours[i].add(j)
            neighbours[j].add(i)

    def slot(i: int, j: int) -> int:
        return slots.setdefault((i, j), size + len(slots))

    forward, backward, eliminated = [], [], set()
    waiting = sorted((len(near), node) for node, near in enumerate(neighbours))
    while waiting:
        degree, k = heapq.heappop(waiting)
        if k in eliminated or degree != len(neighbours[k]):
            continue
        eliminated.add(k)
        near = sorted(neighbours[k])
        for i in near:
            forward.append((slot(i, k), slot(k, k), DIVIDE))
            forward.append((i, slot(i, k), k))
            forward += [(slot(i, j), slot(i, k), slot(k, j)) for j in near]
            neighbours[i] = (neighbours[i] | neighbours[k]) - {i, k}
            heapq.heappush(waiting, (len(neighbours[i]), i))
        backward += [(k, slot(k, k), DIVIDE), *[(k, slot(k, j), j) for j in near]]
    return np.array(forward + backward[::-1], np.int64), size + len(slots)


@kernel
def _run(program: np.ndarray, slots: int, entries: np.ndarray, right: np.ndarray) -> np.ndarray:
    size, count = right.shape
    solution, work = np.empty_like(right), np.empty((slots, SIDE_BY_SIDE))
    for first in range(0, count, SIDE_BY_SIDE):
        lanes = min(SIDE_BY_SIDE, count - first)
        for place in range(slots):
            for lane in range(lanes):
                if place < size:
                    work[place, lane] = right[place, first + lane]
                else:
                    given = place - size < len(entries)
                    work[place, lane] = entries[place - size, first + lane] if given else 0.0
        for number in range(len(program)):
            target, a, b = program[number, 0], program[number, 1], program[number, 2]
            if b == DIVIDE:
                for lane in range(lanes):
                    work[target, lane] /= work[a, lane]
            else:
                for lane in range(lanes):
                    work[target, lane] -= work[a, lane] * work[b, lane]
        for place in range(size):
            for lane in range(lanes):
                solution[place, first + lane] = work[place, lane]
    return solution
