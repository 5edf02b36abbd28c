"""Angles that run on past ±180°, found by walking the branches from the slacks."""

import numpy as np

from dss_tf._support.simd import kernel
from dss_tf.power.model.cases import Links, links_of
from dss_tf.power.model.grid import Grid


def walk_angles(
    grid: Grid, voltages: np.ndarray, outages: np.ndarray, shifts: np.ndarray
) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """Sum the angles across the branches, each less its `shifts`, from 0 at the slacks.

    Returns the sums `[S, nodes]`; the widest angle across a branch `[S]`; and the largest sum
    around a loop `[S]`, which is a whole turn if the voltages wind around it. All are radians.
    """
    links, slacks = links_of(grid.ends, grid.nodes), np.flatnonzero(grid.is_slack)
    turns = np.exp(1j * np.outer(shifts, [1, -1])).ravel()[links.sides]
    return _walk(links, turns, slacks, voltages, np.ascontiguousarray(outages))


@kernel
def _walk(
    links: Links, turns: np.ndarray, slacks: np.ndarray, voltages: np.ndarray, outages: np.ndarray
) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    (first, sides, far), (count, size) = links, voltages.shape
    sums, widest, loops = np.full((count, size), np.nan), np.zeros(count), np.zeros(count)
    is_out, queue = np.zeros(len(far) // 2 + 1, np.bool_), np.empty(size, np.int64)
    for case in range(count):
        head, tail = 0, 0
        for branch in outages[case]:
            is_out[branch] = True  # NO_OUTAGE lands on the spare last place.
        for slack in slacks:
            sums[case, slack], queue[tail], tail = 0.0, slack, tail + 1
        while head < tail:
            node, head = queue[head], head + 1
            for place in range(first[node], first[node + 1]):
                other = far[place]
                ratio = voltages[case, other] * voltages[case, node].conjugate() * turns[place]
                across = np.arctan2(ratio.imag, ratio.real)
                if other == node or is_out[sides[place] >> 1] or np.isnan(across):
                    continue
                if np.isnan(sums[case, other]):
                    sums[case, other], queue[tail] = sums[case, node] + across, other
                    tail += 1
                widest[case] = max(widest[case], abs(across))
                loops[case] = max(loops[case], abs(sums[case, node] + across - sums[case, other]))
        for branch in outages[case]:
            is_out[branch] = False
    return sums, widest, loops
