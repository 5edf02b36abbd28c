"""What it does to a grid to switch some of its elements, by their codes (see `wiring`).

Most of it is done in place, so that the cases share one pattern: a branch loses admittance, or a
device its power. What splits a node or moves a slack needs a grid of its own, a *variant*.
"""

from collections import defaultdict
from collections.abc import Iterable, Sequence
from functools import cached_property
from typing import NamedTuple

import numpy as np

from dss_tf.power.model.cases import IDLE, LOST, BranchChanges, supplied_nodes
from dss_tf.power.model.grid import BOTH, ENDS, MIX, NO_OUTAGE, NOWHERE, Grid
from dss_tf.power.model.wiring import BANK, BRANCH, BUS, DEVICE, SWITCH, first_codes


class Variant(NamedTuple):
    """How it differs from the file."""

    turned_on: frozenset[int] = frozenset()
    turned_off: frozenset[int] = frozenset()
    failed: frozenset[int] = frozenset()


class Effect(NamedTuple):
    # Each is a row, the share of its circuits that is left, and its open side or else −1.
    branches: tuple[tuple[int, float, int], ...]
    devices: tuple[tuple[int, int], ...]  # A row, and IDLE or LOST.
    banks: tuple[int, ...]


class Edits(NamedTuple):
    """The branches of a batch's effects, each `[S, any]`."""

    branches: np.ndarray
    shares: np.ndarray
    open_sides: np.ndarray

    @classmethod
    def of_effects(cls, effects: Sequence[Effect]) -> "Edits":
        width = max(1, *(len(effect.branches) for effect in effects))
        rows = [(*x.branches, *[(NO_OUTAGE, 0, -1)] * (width - len(x.branches))) for x in effects]
        branches, shares, sides = np.array(rows, float).transpose(2, 0, 1)
        return cls(branches.astype(np.int64, "C"), shares.copy(), sides.astype(np.int64, "C"))

    def of(self, chosen: np.ndarray) -> "Edits":
        return Edits(*(rows[chosen] for rows in self))

    @property
    def outages(self) -> np.ndarray:
        """The branches that join nothing any more, and then NO_OUTAGE."""
        cut = (self.shares == 0) | (self.open_sides >= 0)
        return -np.sort(-np.where(cut, self.branches, NO_OUTAGE))


def branch_changes(
    grid: Grid, edits: Edits, moved: np.ndarray, admittances: np.ndarray
) -> BranchChanges:
    """`admittances` is `[S, moved, 2, 2]`, for the branches whose taps have `moved`."""
    left, tapped = grid.admittances[edits.branches], np.tile(moved, (len(admittances), 1))
    case, place, tap = np.nonzero(edits.branches[:, :, None] == moved)
    left[case, place], tapped[case, tap] = admittances[case, tap], NO_OUTAGE
    left *= edits.shares[:, :, None, None]
    case, place = np.nonzero((edits.open_sides >= 0) & (edits.shares > 0))
    far = edits.open_sides[case, place]
    near, own, each = 1 - far, left[case, place], np.arange(len(case))
    left[case, place] = 0  # No current leaves the open end, which eliminates its voltage.
    across = own[:, 0, 1] * own[:, 1, 0] / own[each, far, far]
    left[case, place, near, near] = own[each, near, near] - across
    branches = np.hstack([edits.branches, tapped])
    return BranchChanges(
        np.ascontiguousarray(branches),
        grid.admittances[branches] - np.concatenate([left, admittances], axis=1),
        np.hstack([edits.shares, np.ones(tapped.shape)]),
    )


class Switchboard:
    """Of one grid, whether the file's own or a variant."""

    def __init__(self, grid: Grid) -> None:
        self.grid, self.layout = grid, grid.layout or grid
        self.first = first_codes(grid).tolist()
        self.hosts, self.bus_nodes = grid.devices.node.tolist(), grid.buses.node.tolist()
        self.switches = grid.switches[["point", "other", "branch", "side"]].values.tolist()
        self._circuits = grid.branches.circuits.tolist()
        self._stays_live = grid.branches.stays_live.tolist()
        self._joined_nodes = set(grid.buses.node[grid.buses.node.duplicated()]) - {NOWHERE}
        self._slacks = {  # For each node with a slack, the devices that hold its voltage.
            node: np.flatnonzero(grid.devices.vm_pu.notna() & (grid.devices.node == node)).tolist()
            for node in grid.slacks.node
        }

    def locate(self, code: int) -> tuple[int, int]:
        """The table, and the row."""
        table = sum(code >= first for first in self.first) - 1
        return table, code - self.first[table]

    def needs_variant(self, code: int, gone: frozenset[int]) -> bool:
        """`gone` is all that is off or has failed in the case."""
        table, row = self.locate(code)
        if table == SWITCH:
            point, other, *_ = self.switches[row]
            return other != NOWHERE and self.bus_nodes[point] == self.bus_nodes[other] != NOWHERE
        if table == BUS:
            return self.bus_nodes[row] in self._joined_nodes or self.bus_nodes[row] in self._slacks
        if table != DEVICE or self.hosts[row] == NOWHERE:
            return False
        if row in (units := self._slacks.get(self.hosts[row], [])):
            # Outside pandapower, any generator on the slack's bus can carry on as the slack.
            return self.grid.shares_q or all(x + self.first[DEVICE] in gone for x in units)
        return row in self._pooled_loads

    def strands_a_slack(self, effect: Effect) -> bool:
        """A slack that shares the balance is a reference again when it is cut off from its own."""
        grid = self.grid
        if not grid.distributed or grid.is_slack[list(self._slacks)].all():
            return False
        sources, outages = np.flatnonzero(grid.is_slack), Edits.of_effects([effect]).outages
        supplied = supplied_nodes(grid.ends, grid.nodes, sources, outages)[0]
        return not supplied[list(self._slacks)].all()

    def effect(self, turned_off: Iterable[int], failed: Iterable[int]) -> Effect:
        shares, devices, banks = dict[int, float](), dict[int, int](), list[int]()
        opened, dead_ends = set[tuple[int, int]](), set[tuple[int, int]]()
        for code, state in [*((x, LOST) for x in failed), *((x, IDLE) for x in turned_off)]:
            table, row = self.locate(code)
            if table == BRANCH:
                shares[row] = 0.0
            elif table == DEVICE:
                devices[row] = state
            elif table == BUS:
                devices |= dict.fromkeys(self._devices_at.get(row, ()), state)
                dead_ends.update(self._ends_at.get(row, ()))
            elif table == SWITCH:
                _, _, branch, side = self.switches[row]
                opened.update([(branch, 0), (branch, 1)] if side == BOTH else [(branch, side)])
            elif table == BANK:
                banks.append(row)
            else:
                row %= len(self.grid.branches)
                left = shares.get(row, 1.0) - 1 / self._circuits[row]
                shares[row] = left if left > 1e-9 else 0.0
        shares |= {row: 0.0 for row, _ in dead_ends - opened if not self._stays_live[row]}
        sides: dict[int, int] = {}
        for row, side in opened | dead_ends:
            if sides.setdefault(row, side) != side:
                shares[row] = 0.0
        rows = sorted(row for row in {*shares, *sides} if row >= 0 and self.grid.live[row])
        branches = tuple((row, shares.get(row, 1.0), sides.get(row, -1)) for row in rows)
        return Effect(branches, tuple(devices.items()), tuple(banks))

    @cached_property
    def _pooled_loads(self) -> set[int]:
        """Those without which the other devices on their node would depend on |V| otherwise."""
        if not self.grid.pools_loads:
            return set()
        devices = self.grid.devices
        depends = devices.node.isin(devices.node[self.layout.devices[MIX].any(axis=1)])
        shared = devices.node.where(devices.vm_pu.isna()).duplicated(keep=False)
        return set(np.flatnonzero(depends & shared & (devices.kind == "load")).tolist())

    @cached_property
    def _devices_at(self) -> dict[int, np.ndarray]:
        return self.layout.devices.groupby("node").indices

    @cached_property
    def _ends_at(self) -> dict[int, list[tuple[int, int]]]:
        """For each bus, the branches' ends that are not open already."""
        found, nodes = defaultdict(list), self.grid.branches[ENDS].values.tolist()
        for row, points in enumerate(self.layout.branches[ENDS].values.tolist()):
            for side, point in enumerate(points):
                if point < len(self.bus_nodes) and nodes[row][side] == self.bus_nodes[point]:
                    found[point].append((row, side))
        return dict(found)
