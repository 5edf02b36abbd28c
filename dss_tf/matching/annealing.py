"""Simulated annealing on dense matrices, by swaps of two nodes' matches."""

from typing import NamedTuple

import numpy as np

from dss_tf._support.simd import LANES, inline, kernel, load, store, view, whole_vectors
from dss_tf.matching.local_search import Schedule
from dss_tf.matching.problem import Matching

# The loss that a swap may have, in temperatures, is exponential: drawn from its quantiles.
QUANTILE_BITS = 12
HOPELESS = 12.0  # No larger loss is ever allowed.
_SHARES = (np.arange(2**QUANTILE_BITS, dtype=np.float32) + 0.5) / 2**QUANTILE_BITS
ALLOWANCES = np.minimum(-np.log(_SHARES), HOPELESS)
WORK = 2.4e5  # Of one run, for each node.
POLISH, EXPLORE = (0.7, 0.2), (1.1, 0.8)
ENTRIES_A_UNIT = 24  # Updating this many gains takes as long as trying one swap.


class _Tables(NamedTuple):
    """`gains[i, j]` is what node i would score at j, with every other node where it is."""

    lefts: np.ndarray
    rights: np.ndarray
    gains: np.ndarray


def anneal(
    problem: Matching, start: np.ndarray, length: float, heat: tuple[float, float], seed: int
) -> np.ndarray:
    """The best permutation seen, which is never worse than `start`.

    `length` multiplies the work, which counts swaps and not seconds, so that a seed gives one
    result. `heat` is the first and last temperature, in units of `freezing_point`.
    """
    first, second = (x.copy() for x in problem.dense)
    gains = np.outer(first.diagonal(), second.diagonal()) + problem.similarity.toarray()
    for matrix in (first, second):
        np.fill_diagonal(matrix, 0)
    gains += first @ second[:, start].T + first.T @ second[start]
    # A swap changes the gains through the edges that enter its nodes, and those that leave.
    sides = [(2 * first, second)] if problem.unit == 2 else [(first, second), (first.T, second.T)]
    lefts, rights = (np.array(matrices) for matrices in zip(*sides, strict=True))
    hot, cold = np.multiply(heat, freezing_point(first, second))
    room = problem.bound - problem.score(start)
    extra = (0, whole_vectors(len(start)) - len(start))
    rights, gains = np.pad(rights, [(0, 0), (0, 0), extra]), np.pad(gains, [(0, 0), extra])
    tables = _Tables(*map(np.ascontiguousarray, (lefts, rights, gains)))
    match, free = start.astype(np.uint32), problem.free[0].astype(np.uint32)
    best = _sweeps(tables, match, free, Schedule(hot, cold, length * WORK * len(free), seed), room)
    return max(start, best.astype(np.intp), key=problem.score)


def explore(problem: Matching, start: np.ndarray, seed: int) -> np.ndarray:
    """Wander near the freezing point, and then settle."""
    return anneal(problem, anneal(problem, start, 1, EXPLORE, seed), 0.25, POLISH, seed + 1)


def freezing_point(first: np.ndarray, second: np.ndarray) -> float:
    """Roughly where a search between unrelated graphs gets stuck, and the truth is easiest found.

    A node's best of n wrong matches gains a Gaussian amount in dense graphs, and an edge or two in
    sparse ones. Either is weighed against the entropy, log n.
    """
    n, spread, edge, mutual = len(first), 1.0, 1.0, 1.0
    for matrix in (first, second):
        centred = matrix - matrix.mean()
        variance = max(float(np.mean(centred**2)), 1e-12)
        spread *= variance**0.5
        edge *= (float(np.mean(centred**4)) / variance) ** 0.5
        mutual *= float(np.mean(centred * centred.T)) / variance
    entropy = np.log(n + 1)
    return (1 + abs(mutual)) * (0.6 * spread * np.sqrt(n / entropy) + edge / entropy) + 1e-9


@kernel
def _sweeps(
    tables: _Tables, match: np.ndarray, free: np.ndarray, schedule: Schedule, room: float
) -> np.ndarray:
    """The best permutation seen. It stops once the score has risen by `room`."""
    (lefts, rights, gains), (hot, cold, work, seed) = tables, schedule
    left, right, state = lefts.sum(0), rights[0] + rights[-1], np.uint64(seed)
    best, height, best_height, spent = match.copy(), 0.0, 0.0, 0.0
    change, rows = np.empty(gains.shape[1], np.float32), np.empty(len(match), np.uint32)
    while spent < work and best_height < room - 1e-3 and len(free) > 1:
        temperature = np.float32(hot * (cold / hot) ** (spent / work))
        for place in range(1, len(free)):
            r = free[place]
            spent += place
            for other in range(place):
                s = free[np.uint64(other)]
                a, b = match[r], match[s]
                rise = gains[r, b] + gains[s, a] - gains[r, a] - gains[s, b]
                rise += left[r, s] * right[a, b]
                state = state * np.uint64(6364136223846793005) + np.uint64(1442695040888963407)
                allowed = temperature * ALLOWANCES[state >> np.uint64(64 - QUANTILE_BITS)]
                if rise < -allowed or (spent > work and rise <= 0):
                    continue
                spent += _update(tables, change, rows, r, s, a, b) / ENTRIES_A_UNIT
                match[r], match[s] = b, a
                height += rise
                if height > best_height + 1e-4:
                    best[:], best_height = match, height
    return best


@inline
def _update(
    tables: _Tables, change: np.ndarray, rows: np.ndarray, r: int, s: int, a: int, b: int
) -> int:
    """Node r moves from a to b, and s from b to a. Returns the number of entries touched."""
    (lefts, rights, gains), n, wide, touched = tables, len(rows), len(change), 0
    changes = view(change, 0, LANES)
    for side in range(len(lefts)):
        new = view(rights, (side * n + b) * wide, LANES)
        old = view(rights, (side * n + a) * wide, LANES)
        for piece in range(wide // LANES):
            store(changes, piece, load(new, piece, LANES) - load(old, piece, LANES))
        count = 0
        for node in range(n):  # Listed first, since a branch here could not be predicted.
            rows[np.uint64(count)] = node
            count += lefts[side, r, np.uint64(node)] != lefts[side, s, np.uint64(node)]
        for place in range(count):
            i = rows[np.uint64(place)]
            weight, row = lefts[side, r, i] - lefts[side, s, i], view(gains, i * wide, LANES)
            for piece in range(wide // LANES):
                store(row, piece, load(row, piece, LANES) + load(changes, piece, LANES) * weight)
        touched += 16 * n + count * (n + 64)
    return touched
