"""Share what a node supplies among the units that hold its voltage."""

from typing import NamedTuple

import numpy as np

from dss_tf._support.simd import kernel
from dss_tf.power.flow.sharing import adder
from dss_tf.power.model.cases import Cases
from dss_tf.power.model.grid import NOWHERE, Grid

UNLIMITED = 1e9  # Mvar.
TINY = 1e-30  # A weight that counts only where there is no other.


class _Shares(NamedTuple):
    """Each is `[units]`."""

    slots: np.ndarray  # Among the held nodes, or NOWHERE.
    middles: np.ndarray  # Of the reactive ranges, in Mvar.
    widths: np.ndarray
    leads: np.ndarray  # The weights for the active power, and for Q beyond the limits.


class Units:
    """Q is shared by the units' ranges, as in MATPOWER and pandapower. Slacks take P equally."""

    def __init__(self, grid: Grid, q_limits: bool) -> None:
        units = grid.devices.iloc[grid.unit_rows]
        nodes, is_slack = units.node.to_numpy(np.int64), units.va_degree.notna().to_numpy()
        holds = units.vm_pu.notna().to_numpy() & (nodes != NOWHERE)
        slots = np.where(holds, np.searchsorted(grid.held_nodes, nodes), NOWHERE)
        self.grid, self.q_limits, self.slacks = grid, q_limits, np.flatnonzero(is_slack & holds)
        beside_slack = np.isin(slots, slots[self.slacks])
        self.limits = np.stack([units[x].to_numpy(float) for x in ("min_q_mvar", "max_q_mvar")])
        low, high = np.where(np.isfinite(self.limits), self.limits, [[-UNLIMITED], [UNLIMITED]])
        has_range = units.kind.to_numpy() != "ext_grid"  # pandapower gives it none.
        leads = np.where(is_slack, 1, TINY * beside_slack)  # Another unit may carry on as slack.
        widths = (high - low) * has_range + TINY * np.where(beside_slack, leads, 1)
        self.shares = _Shares(slots, (low + high) / 2 * has_range, widths, leads)

    def reactive_limits(self, cases: Cases) -> np.ndarray:
        """`[2, S, held nodes]`, per unit: the sums of the running units'. A slack has none."""
        slots = self.shares.slots
        counts = (slots != NOWHERE) & ~np.isnan(cases.outputs.real)
        to_nodes = adder(np.maximum(slots, 0), len(self.grid.held_nodes))
        sums = np.stack([(to_nodes @ np.where(counts, x, 0).T).T for x in self.limits])
        sums[0][:, slots[self.slacks]], sums[1][:, slots[self.slacks]] = -np.inf, np.inf
        return sums / self.grid.base_mva

    def share(self, power: np.ndarray, supply: np.ndarray) -> np.ndarray:
        """Add `supply` `[S, held nodes]` to the units' `power`, and return the slacks'. In MVA.

        Outside pandapower, a slack reports all that its node supplies.
        """
        slots = self.shares.slots[self.slacks]
        whole = np.nan_to_num(power[:, self.slacks]) + supply[:, slots] / np.bincount(slots)[slots]
        _share_out(self.shares, supply, power, self.q_limits)
        return power[:, self.slacks] if self.grid.shares_q else whole


@kernel
def _share_out(shares: _Shares, supply: np.ndarray, power: np.ndarray, clips: bool) -> None:
    slots, middles, widths, leads = shares
    sums = np.empty((supply.shape[1], 3))
    for case in range(len(power)):
        sums[:] = 0
        for unit, slot in enumerate(slots):
            if slot != NOWHERE and not np.isnan(power[case, unit].real):
                sums[slot, 0] += middles[unit]
                sums[slot, 1] += widths[unit]
                sums[slot, 2] += leads[unit]
        for unit, slot in enumerate(slots):
            if slot != NOWHERE:
                middle, width, asked = sums[slot, 0], sums[slot, 1], supply[case, slot]
                given = asked.imag
                if clips:
                    given = min(max(given, middle - width / 2), middle + width / 2)
                share = widths[unit] / width
                lead = leads[unit] / sums[slot, 2] if leads[unit] else 0.0
                reactive = (middles[unit] - share * middle) + share * given
                power[case, unit] += complex(
                    lead * asked.real, reactive + lead * (asked.imag - given)
                )
