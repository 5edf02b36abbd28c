"""Tell the operating solution from the other solutions of the power-flow equations.

As load grows from nothing, the operating solution moves smoothly, and its Jacobian stays regular
until the grid can carry no more. So its determinant keeps the sign that it has with no load. A
low-voltage solution lies beyond such a turning point, and a pivot has changed its sign. A wound-up
solution may keep the signs, but its angles make a whole turn around some loop.
"""

from dataclasses import replace
from functools import cached_property

import numpy as np

from dss_tf._support.simd import kernel
from dss_tf.power.flow.equations import Equations, equations_of
from dss_tf.power.flow.iterations import Stopping, blank_outcome, newton
from dss_tf.power.model.cases import Cases, Links, links_of
from dss_tf.power.model.grid import Grid
from dss_tf.power.model.starts import no_load_angles

COLLAPSED, STRAINED = 0.1, 0.7  # Per unit. A bus with no load balances at a voltage of 0.


@kernel
def _are_upright(
    voltages: np.ndarray, supplied: np.ndarray, rows: np.ndarray, turns: np.ndarray
) -> np.ndarray:
    upright = np.empty(len(rows), np.bool_)
    for place in range(len(rows)):
        own, is_supplied, fallen = voltages[rows[place]], supplied[rows[place]], 0
        for node in range(len(turns)):
            along = own[node].real * turns[node].real - own[node].imag * turns[node].imag
            fallen += is_supplied[node] and not along > COLLAPSED
        upright[place] = fallen == 0
    return upright


class OperatingTest:
    def __init__(self, grid: Grid) -> None:
        self.grid = grid

    def passes(
        self, cases: Cases, voltages: np.ndarray, rows: np.ndarray, negatives: np.ndarray
    ) -> np.ndarray:
        """For the solved cases in `rows`, whose Jacobians have `negatives` negative pivots."""
        # Nearly all cases end here: voltages that stay in one half-plane cannot wind.
        passes = (negatives == 0) & _are_upright(voltages, cases.supplied, rows, self._unturn)
        if passes.all():
            return passes
        doubted, own = cases.of(rows[~passes]), voltages[rows[~passes]]
        lowest = np.where(doubted.supplied, abs(own), 1).min(axis=1)
        _, widest, loops = walk_angles(self.grid, own, doubted.outages, self.grid.shifts)
        if (extra := negatives[~passes]).any():
            extra = np.where(extra > 0, extra - self._negatives_at_rest(doubted), 0)
        # Two pivots may turn together beside a series capacitor, or where two buses collapse.
        is_low = (extra % 2 == 1) | ((extra > 0) & ((lowest < STRAINED) | (widest > np.pi / 2)))
        passes[~passes] = ~is_low & (lowest > COLLAPSED) & (loops < np.pi)
        return passes

    @cached_property
    def _unturn(self) -> np.ndarray:
        return np.exp(-1j * no_load_angles(self.grid))

    @cached_property
    def _at_rest(self) -> Equations:
        """Only the series admittances, through which equal voltages drive no current."""
        grid = self.grid
        across = grid.admittances[:, 0, 1] * np.exp(-1j * grid.shifts)
        series = across[:, None, None] * np.array([[-1, 1], [1, -1]])
        return equations_of(replace(grid, admittances=series, shunts=0 * grid.shunts))

    def _negatives_at_rest(self, cases: Cases) -> np.ndarray:
        """A negative reactance gives negative pivots even with no load."""
        cases = Cases(cases.power, np.sign(cases.setpoints), cases.supplied, cases.outages)
        outcome, every = blank_outcome(self._at_rest, cases), np.arange(len(cases.power))
        outcome.voltages[:] = 1
        return newton(self._at_rest, cases, every, Stopping(np.inf, 0), outcome)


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
