"""What differs from case to case: loads, bounds, costs, and what is in service."""

from collections import defaultdict
from functools import cached_property
from typing import NamedTuple

import numpy as np
import scipy.sparse as sp

from dss_tf.power.model.cases import (
    IDLE,
    LOST,
    NO_CHANGES,
    NO_STATES,
    RUNNING,
    BranchChanges,
    Quantity,
)
from dss_tf.power.model.economics import BOUNDS, P, can_supply
from dss_tf.power.model.grid import NO_OUTAGE, NOWHERE
from dss_tf.power.model.switching import Edits, Switchboard, branch_changes
from dss_tf.power.model.wiring import DEVICE, first_codes
from dss_tf.power.opf.lanes import NO_ROOM, Attempts, Demands
from dss_tf.power.opf.program import MIN_P
from dss_tf.power.opf.solver import OpfSolver


class Situation(NamedTuple):
    demands: Demands
    is_on: np.ndarray  # [S, units]
    lost_load: np.ndarray  # [S], in MW.


class Conditions:
    """`values` are `[S, targets]`, from the scenario table, and `codes` are what is out."""

    def __init__(self, solver: OpfSolver, targets: np.ndarray) -> None:
        self.solver, self.economics, self.targets = solver, solver.economics, targets
        self.grid, self.units = solver.economics.grid, solver.economics.units
        self.devices, self.shed = self.units.device.to_numpy(), list(self.economics.shed)
        self.first = first_codes(self.grid)
        self.is_dc_end = self.grid.devices.kind.to_numpy()[self.devices] == "dcline"
        self.switched = targets[:, 1] == Quantity.IN_SERVICE
        self.varies = bool(
            (targets[:, 1] >= Quantity.MIN_P).any()
            or len(self.economics.ties)
            or len(self.economics.stores)
        )

    def columns(self, quantity: int) -> tuple[np.ndarray, ...]:
        """The units whose `quantity` a column sets, and those columns."""
        return np.nonzero(
            (self.devices[:, None] == self.targets[:, 0]) & (self.targets[:, 1] == quantity)
        )

    def given(self, values: np.ndarray, units: np.ndarray | list[int], quantity: int) -> np.ndarray:
        """`[S, units]`: the scenario's own P or Q of their devices, scaled."""
        devices = self.devices[units]
        own = np.tile(self.solver.builder.defaults[devices], (len(values), 1, 1))
        places, columns = np.nonzero(
            (devices[:, None] == self.targets[:, 0]) & (self.targets[:, 1] <= Quantity.SCALING)
        )
        own[:, places, self.targets[columns, 1]] = values[:, columns]
        return own[..., quantity] * own[..., Quantity.SCALING]

    def active_bounds(self, values: np.ndarray) -> np.ndarray:
        """`[S, units, 2]`, in MW injected. A column has the element's own sign."""
        bounds = np.tile(self.units[BOUNDS[P]].to_numpy(float), (len(values), 1, 1))
        for side, quantity in enumerate((Quantity.MIN_P, Quantity.MAX_P)):
            units, columns = self.columns(quantity)
            signs = self.grid.devices.sign.to_numpy()[self.devices[units]]
            bounds[:, units, side ^ (signs < 0)] = signs * values[:, columns]
        bounds[:, self.shed, 1] = self.given(values, self.shed, Quantity.P).clip(0)
        return bounds

    def extra_costs(self, values: np.ndarray) -> np.ndarray:
        """`[S, units]`: for each MWh injected, beside the unit's curve."""
        extra = np.zeros((len(values), len(self.units)))
        units, columns = self.columns(Quantity.COST)
        usual = [self.economics.curves[unit, P](1.0) for unit in units]
        extra[:, units] = (
            values[:, columns] * self.grid.devices.sign.to_numpy()[self.devices[units]] - usual
        )
        return extra

    @cached_property
    def _board(self) -> Switchboard:
        return Switchboard(self.grid)

    def switching(
        self, values: np.ndarray, codes: np.ndarray
    ) -> tuple[np.ndarray, np.ndarray, BranchChanges]:
        """The branches that join nothing, the devices' states, and what the branches lose."""
        if not self.switched.any() and codes.max() < self.first[DEVICE]:
            return codes, NO_STATES, NO_CHANGES
        keys = np.hstack(
            [np.where(values[:, self.switched], NO_OUTAGE, self.targets[self.switched, 0]), codes]
        )
        distinct, which = np.unique(keys, axis=0, return_inverse=True)
        parts = (np.split(key, [self.switched.sum()]) for key in distinct)
        effects = [self._board.effect(*(x[x != NO_OUTAGE].tolist() for x in own)) for own in parts]
        states = np.zeros((len(effects), len(self.grid.devices)), np.int8)
        for row, effect in zip(states, effects, strict=True):
            row[[device for device, _ in effect.devices]] = [state for _, state in effect.devices]
        edits = Edits.of_effects(effects).of(which := which.ravel())
        changes = branch_changes(self.grid, edits, np.zeros(0, int), np.zeros((len(keys), 0, 2, 2)))
        return edits.outages, states[which], changes

    def of(self, values: np.ndarray, codes: np.ndarray) -> Situation:
        solver = self.solver
        nodes = self.economics.unit_nodes
        own = self.targets[:, 1] <= Quantity.SETPOINT
        outages, states, changes = self.switching(values, codes)
        table = self.targets[own], values if own.all() else values[:, own], outages
        cases = solver.builder.build(*table, states)
        is_on = np.tile(nodes != NOWHERE, (len(values), 1))
        if not len(states) and not self.varies:
            demands = solver.demands(cases)
            return Situation(demands, is_on & demands.supplied[:, nodes], cases.lost_load)
        is_on &= states[:, self.devices] == RUNNING if len(states) else True
        self._stop_together(is_on)
        feeds = np.zeros(cases.supplied.shape, bool)
        case, unit = np.nonzero(is_on & can_supply(self.grid, self.units))
        feeds[case, nodes[unit]] = True
        parts = solver.islands.of(cases, feeds)
        if (cases.supplied & (parts == NOWHERE)).any():  # What no running unit reaches is lost.
            is_cut = (parts == NOWHERE)[:, solver.builder.nodes] & (
                states != IDLE if len(states) else True
            )
            cases = solver.builder.build(
                *table, np.where(is_cut, LOST, states if len(states) else RUNNING).astype(np.int8)
            )
        is_on &= (parts != NOWHERE)[:, nodes]
        self._stop_together(is_on)
        demands = self._with_units(solver.demands(cases, parts), values, is_on)
        if len(changes.branches) and (changes.shares > 0).any():  # A line that hangs by one end.
            left = self.grid.admittances[changes.branches] - changes.removed
            left = np.diagonal(left, axis1=2, axis2=3) * (changes.branches != NO_OUTAGE)[..., None]
            shunts = np.zeros(cases.power.shape, complex)
            np.add.at(
                shunts,
                (np.arange(len(left))[:, None, None], self.grid.ends[changes.branches]),
                left,
            )
            demands = demands._replace(shunts=(shunts / solver.indexing.base).view(float))
        return Situation(demands, is_on, cases.lost_load)

    def _stop_together(self, is_on: np.ndarray) -> None:
        ends = np.flatnonzero(self.is_dc_end).reshape(-1, 2)
        is_on[:, ends] = is_on[:, ends].all(axis=2, keepdims=True)

    def _with_units(self, demands: Demands, values: np.ndarray, is_on: np.ndarray) -> Demands:
        solver, outputs, nodes = self.solver, self.solver.outputs, self.economics.unit_nodes
        units, is_active = outputs.owners // 2, outputs.owners % 2 == P
        bounds = np.tile(outputs.bounds, (len(values), 1, 1))
        asked = self.active_bounds(values)[:, units[is_active]] / solver.megawatts
        low, high = outputs.bounds[is_active].T[..., None]
        bounds[:, is_active] = (asked - outputs.starts[is_active, None]).clip(low, high)
        bounds[~is_on[:, units]] = 0
        owners, rows = np.arange(len(outputs.fixed)), (2 * nodes.clip(0)[:, None] + [0, 1]).ravel()
        fixed = sp.csr_array(
            (outputs.fixed * (nodes != NOWHERE).repeat(2), (owners // 2, rows)),
            (len(nodes), 2 * solver.nodes),
        )
        demands.power[:] += ~is_on @ fixed
        for node in self.economics.may_float:
            demands.voltages[:, node] *= is_on[:, self.units.holds & (nodes == node)].any(axis=1)
        gains = np.tile(self.economics.gains, (len(values), 1))
        active, reactive = (self.given(values, self.shed, x) for x in (Quantity.P, Quantity.Q))
        gains[:, gains.shape[1] - len(self.shed) :] = reactive / np.where(
            active > 0, active, np.inf
        )
        slopes = (
            self.extra_costs(values)[:, units] * is_active
            if len(self.columns(Quantity.COST)[0])
            else demands.slopes
        )
        return demands._replace(
            bounds=bounds, slopes=slopes, gains=gains[:, outputs.transfers[:, 2]].copy()
        )

    def settle(self, found: Attempts, demands: Demands) -> None:
        """Put an output with no room on its bound. Where a case's bound cuts into a piecewise cost,
        move its multiplier to the unit's outermost piece, which is the one that has its name."""
        if not len(demands.bounds):
            return
        has_room = np.diff(demands.bounds)[..., 0] > NO_ROOM
        np.copyto(found.x[:, -has_room.shape[1] :], demands.bounds[..., 0], where=~has_room)
        for inner, outer, piece in self._successive_pieces:
            found.multipliers[:, outer] += found.multipliers[:, inner] * ~has_room[:, piece]

    @cached_property
    def _successive_pieces(self) -> list[np.ndarray]:
        """For each depth, from the inside out: limits, the next ones out, and their outputs."""
        owners, limits = self.solver.outputs.owners, self.solver.program.limits
        steps = defaultdict[int, list[tuple]](list)
        for side, step in ((0, -1), (1, 1)):
            own, depth = np.flatnonzero(limits.kinds == MIN_P + side), 0
            limit_of = dict(zip(limits.subjects[own], own, strict=True))
            for inner in sorted(limit_of)[::step]:
                goes_on = (outer := inner + step) in limit_of and owners[outer] == owners[inner]
                steps[depth] += [(limit_of[inner], limit_of[outer], outer)] if goes_on else []
                depth = (depth + 1) * goes_on
        return [np.transpose(own) for _, own in sorted(steps.items()) if own]
