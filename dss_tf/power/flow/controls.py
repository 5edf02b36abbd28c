"""How generators share their duties: a node's power, a distributed slack, a far bus's voltage."""

from typing import NamedTuple

import numpy as np
import scipy.sparse as sp

from dss_tf._support.simd import kernel
from dss_tf.power.model.cases import Cases
from dss_tf.power.model.grid import NOWHERE, Grid

UNLIMITED = 1e9  # Mvar.
TINY = 1e-30  # A weight that counts only where there is no other.
GAIN = 2.0  # A guess: a bus moves half as far as the generator that holds it.
LARGEST_STEP = 0.1  # Of a generator's voltage, per unit.


def adder(groups: np.ndarray, count: int) -> sp.csr_array:
    """Sparse, since a dense product's rounding would depend on the other cases."""
    places = groups, np.arange(len(groups))
    return sp.csr_array((np.ones(len(groups)), places), (count, len(groups)))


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


class SlackSharing:
    """The devices of an island share its balance, by their weights."""

    def __init__(self, grid: Grid) -> None:
        self.grid, weights = grid, grid.devices.slack_weight.to_numpy(float)
        rows = np.flatnonzero(weights)
        self.units, self.own = np.searchsorted(grid.unit_rows, rows), weights[rows]
        self.nodes = grid.devices.node.to_numpy(np.int64)[rows]
        references = np.flatnonzero(grid.is_slack)
        by_island = references[np.argsort(grid.islands[references])]
        self.references = np.searchsorted(grid.held_nodes, by_island)
        self.losses = np.zeros(len(references))  # Per unit: a guess, for each island.
        self._to_nodes = adder(np.maximum(self.nodes, 0), grid.nodes)
        self._to_islands = adder(grid.islands, len(references))

    def weights(self, cases: Cases) -> np.ndarray:
        """`[S, nodes]`"""
        return (self._to_nodes @ self._running(cases).T).T

    def totals(self, by_node: np.ndarray) -> np.ndarray:
        """`[S, islands]`"""
        return (self._to_islands @ by_node.T).T

    def first_guess(self, cases: Cases, weights: np.ndarray) -> np.ndarray:
        """`[S, islands]`: the power for a weight of 1. NaN if an island has no weight left."""
        totals = self.totals(weights)
        return (self.losses - self.totals(cases.power.real)) / np.where(totals > 0, totals, np.nan)

    def by_device(self, cases: Cases, amounts: np.ndarray) -> np.ndarray:
        """`[S, the devices that have a weight]`, in MW."""
        shares = amounts[:, self.grid.islands[self.nodes]] * self._running(cases)
        return shares * self.grid.base_mva

    def _running(self, cases: Cases) -> np.ndarray:
        return self.own * ~np.isnan(cases.outputs.real[:, self.units])


class RemoteControl:
    """Generators hold another bus's voltage. The unknowns are the voltages of their `nodes`."""

    def __init__(self, grid: Grid) -> None:
        rows = grid.devices.index.get_indexer(grid.regulators.index)
        own, held = grid.regulators.node.to_numpy(), grid.regulated_nodes[rows]
        chosen = np.isin(held, held[held != own])
        self.nodes, first, which = np.unique(own[chosen], return_index=True, return_inverse=True)
        self.held, self.slots = held[chosen][first], np.searchsorted(grid.held_nodes, self.nodes)
        self.units = np.searchsorted(grid.unit_rows, rows[chosen])
        self.own = grid.regulators.q_weight.to_numpy()[chosen]
        self.groups = np.unique(self.held, return_inverse=True)[1]
        self.reactances = 1 / abs(grid.bus_matrix.diagonal()[self.nodes])
        self._to_nodes = adder(which, len(self.nodes))
        self._to_groups = adder(self.groups, len(self.nodes))

    def errors(
        self, cases: Cases, targets: np.ndarray, voltages: np.ndarray, reactive: np.ndarray
    ) -> np.ndarray:
        """`[S, nodes]`: about how far each voltage must rise. 0 at a node that controls no more."""
        is_active = (cases.setpoints[:, self.nodes] > 0) & cases.supplied[:, self.nodes]
        is_active &= cases.supplied[:, self.held]
        by_device = self.own * ~np.isnan(cases.outputs.real[:, self.units])
        weights = (self._to_nodes @ by_device.T).T * is_active
        with np.errstate(all="ignore"):
            shares = weights / self._by_group(weights)
            unfair = shares * self._by_group(reactive * is_active) - reactive
        errors = GAIN * (targets - abs(voltages[:, self.held])) + self.reactances * unfair
        return np.where(is_active, errors, 0)

    def _by_group(self, values: np.ndarray) -> np.ndarray:
        return (self._to_groups @ values.T).T[:, self.groups]


class Broyden:
    """Broyden's second method, for each case alone, from the guess that an error is the step."""

    def __init__(self, shape: tuple[int, int]) -> None:
        self.errors, self.steps = np.zeros((2, *shape))
        self.updates, self.has_begun = list[np.ndarray](), False

    def step(self, rows: np.ndarray, errors: np.ndarray) -> np.ndarray:
        if self.has_begun:
            fall, update = self.errors[rows] - errors, np.zeros((2, *self.errors.shape))
            update[0, rows] = self.steps[rows] - self._apply(rows, fall)
            update[1, rows] = fall / np.maximum((fall**2).sum(axis=1, keepdims=True), 1e-300)
            self.updates.append(update)
        steps = self._apply(rows, errors)
        steps /= np.maximum(1, abs(steps).max(axis=1, keepdims=True) / LARGEST_STEP)
        self.errors[rows], self.steps[rows], self.has_begun = errors, steps, True
        return steps

    def _apply(self, rows: np.ndarray, errors: np.ndarray) -> np.ndarray:
        terms = (u[rows] * (v[rows] * errors).sum(axis=1, keepdims=True) for u, v in self.updates)
        return sum(terms, errors.copy())
