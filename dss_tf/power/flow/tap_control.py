"""Move regulating taps until their voltages are in band, by the rules of pandapower's controllers.

Every case starts from its own scenario's positions, so none depends on the case before it.
"""

from collections.abc import Callable, Sequence

import numpy as np

from dss_tf.power.flow.solver import Solved
from dss_tf.power.model.grid import NOWHERE, Grid, TapControl
from dss_tf.status import Status

ROUNDS = 100


def settle_taps(
    grid: Grid,
    moving: Sequence[int],
    positions: np.ndarray,
    is_out: np.ndarray,
    solved: Solved,
    solve_again: Callable[[np.ndarray], Solved],
) -> None:
    """Updates `positions` and `solved`. `positions` and `is_out` are `[S, moving taps]`."""
    for level in sorted({control.level for control in grid.tap_controls}):
        controls = [control for control in grid.tap_controls if control.level == level]
        columns = np.searchsorted(moving, [control.tap for control in controls])
        rows, history = np.flatnonzero(solved.converged), list[np.ndarray]()
        while len(rows):
            places = np.ix_(rows, columns)
            before = positions[places]
            after = _next(grid, controls, before, solved.voltages[rows], is_out[places])
            history.append(positions[:, columns])
            moves, hunts = (after != before).any(axis=1), np.full(len(rows), len(history) > ROUNDS)
            for earlier in history:
                hunts |= (after == earlier[rows]).all(axis=1)
            solved.fail(rows[moves & hunts], Status.HUNTING)
            solved.mismatch[rows[moves & hunts]] = np.nan
            positions[places], rows = after, rows[moves & ~hunts]
            if len(rows):
                again = solve_again(rows)
                again.steps[:] += solved.steps[rows]
                for own, renewed in zip(solved, again, strict=True):
                    own[rows] = renewed
                rows = rows[again.converged]


def _next(
    grid: Grid,
    controls: list[TapControl],
    positions: np.ndarray,
    voltages: np.ndarray,
    is_out: np.ndarray,
) -> np.ndarray:
    fields = map(np.array, zip(*controls, strict=True))
    taps, buses, low, high, direction, gain, is_bounded, groups, _ = fields
    ranges = np.array([(grid.taps[x].lowest, grid.taps[x].highest) for x in taps])
    lowest, highest = np.where(is_bounded[:, None], ranges, [-np.inf, np.inf]).T
    nodes = grid.buses.node.to_numpy()[buses]
    sizes = np.where(is_out | (nodes == NOWHERE), np.nan, abs(voltages[:, nodes]))
    wanted = direction * ((sizes < low).astype(int) - (sizes > high))
    can_move = ((wanted > 0) & (positions < highest)) | ((wanted < 0) & (positions > lowest))
    target = 2 * low * high / (low + high)  # The band is of the ratio of the target to |V|.
    slid = (positions + np.nan_to_num(direction * gain * (target - sizes))).clip(lowest, highest)
    stepped, is_restless = positions + wanted * can_move, can_move @ (groups[:, None] == groups)
    return np.where(gain == 0, stepped, np.where(is_restless, slid, positions))
