"""Solve rows of a scenario table with their outages, whatever these switch or move."""

from collections import defaultdict
from collections.abc import Callable, Sequence
from dataclasses import fields, replace
from functools import cached_property
from typing import NamedTuple

import numpy as np
import pandas as pd

from dss_tf.power.flow.solver import FAILED, NO_SLACK, FlowSolver, Solved
from dss_tf.power.flow.tap_control import settle_taps
from dss_tf.power.model.cases import (
    IN_SERVICE,
    LOST,
    NO_CHANGES,
    NO_STATES,
    RUNNING,
    SCALING,
    SETPOINT,
    STEP,
    TAP,
    TRANSFER,
    BranchChanges,
    Cases,
    P,
)
from dss_tf.power.model.grid import ENDS, NO_OUTAGE, NOWHERE, Grid
from dss_tf.power.model.switching import Edits, Effect, Switchboard, Variant, branch_changes
from dss_tf.power.model.wiring import BANK, DEVICE, NoSlackError, connect, file_states, first_codes

KEPT_NODES, KEPT_EFFECTS = 100_000, 100_000  # In all variants. Beyond, they are made again.
Predict = Callable[[Cases], np.ndarray]


class Patch(NamedTuple):
    """Rows of a result whose grid is a variant, or whose branches are changed."""

    rows: np.ndarray
    grid: Grid
    voltages: np.ndarray
    outages: np.ndarray
    changes: BranchChanges


class _Topology:
    def __init__(self, grid: Grid, tol: float, q_limits: bool) -> None:
        self.grid, self.settings = grid, (tol, q_limits)

    @cached_property
    def solver(self) -> FlowSolver:
        return FlowSolver(self.grid, *self.settings)

    @cached_property
    def star_losses(self) -> list[tuple[int, float]]:
        """The nodes inside transformers that have a core of their own, and its MW at |V| = 1."""
        layout = self.grid.layout or self.grid
        nodes = np.full(layout.nodes, NOWHERE)
        np.maximum.at(nodes, layout.ends, self.grid.branches[ENDS].to_numpy(np.int64))
        inner = zip(nodes, layout.shunts.real * layout.base_mva, strict=True)
        return [(x, mw) for x, mw in list(inner)[len(layout.buses) :] if mw and x != NOWHERE]

    @cached_property
    def board(self) -> Switchboard:
        return Switchboard(self.grid)


class TableSolver:
    """`targets` is `[columns, 2]`: what each column of values sets. Threads may share one."""

    def __init__(self, grid: Grid, targets: np.ndarray, tol: float, q_limits: bool) -> None:
        self.grid, self.targets, self.main = grid, targets, _Topology(grid, tol, q_limits)
        self.variants: dict[Variant, _Topology | None] = {Variant(): self.main}
        self.effects: dict[bytes, tuple[Variant, Effect]] = {}
        self.switched = targets[self._columns(IN_SERVICE), 0]
        self.set_taps = targets[self._columns(TAP), 0].tolist()
        self.moving = sorted({*self.set_taps, *(x.tap for x in grid.tap_controls)})
        self.first = first_codes(grid)
        devices = grid.devices
        can_run = np.isin(self.first[DEVICE] + np.arange(len(devices)), self.switched)
        is_slack = devices.va_degree.notna().to_numpy()
        self.slacks = devices.index[is_slack & (can_run | (devices.node != NOWHERE).to_numpy())]
        # Threads must not race to build it, and its refusals should come before any output.
        self.is_plain = not (len(self.switched) or self.moving or len(self._columns(STEP)))
        self.is_plain &= bool(self.main.solver.grid.is_slack[grid.slacks.node].all())

    def _columns(self, quantity: int) -> np.ndarray:
        return np.flatnonzero(self.targets[:, 1] == quantity)

    def solve(
        self, values: np.ndarray, outages: np.ndarray, predict: Predict | None = None
    ) -> tuple[Solved, list[Patch]]:
        """`outages` are `[S, any]` codes, and `predict` gives starts on the file's own grid."""
        if self.is_plain and outages.max() < self.first[DEVICE]:
            targets, injected = self._injections(values)
            cases = self.main.solver.builder.build(targets, injected, outages)
            solved = self.main.solver.solve(cases, predict and predict(cases))
            return self._completed(self.main, solved, cases, targets, injected), []
        keys = np.hstack([values[:, self._columns(IN_SERVICE)].astype(np.int64), outages])
        groups, effects = defaultdict(list), list[Effect]()
        for row, key in enumerate(np.ascontiguousarray(keys)):
            variant, effect = self.effects.get(key.tobytes()) or self._analyse(key)
            groups[variant].append(row)
            effects.append(effect)
        parts, patches = [], []
        for variant, members in groups.items():
            rows, topology = np.array(members), self._topology(variant)
            if topology is None:
                parts.append(self._without_slack(values[rows]))
                continue
            own = [effects[row] for row in members]
            solved, changes = self._solve_on(
                topology, values[rows], own, predict if topology is self.main else None
            )
            patches.append(Patch(rows, topology.grid, solved.voltages, solved.outages, changes))
            parts.append(replace(solved, voltages=self._on_main_nodes(topology, solved.voltages)))
        order = np.argsort(np.concatenate(list(groups.values())))
        return Solved(*(x[order] for x in vars(stacked(parts)).values())), patches

    def _analyse(self, key: np.ndarray) -> tuple[Variant, Effect]:
        is_on, codes = key[: len(self.switched)] != 0, key[len(self.switched) :]
        was_on, spare = self._switched_states
        turned_on = frozenset(self.switched[~was_on & (is_on | spare)].tolist())
        off = frozenset(self.switched[~is_on & (was_on | spare)].tolist())
        failed, variant = frozenset(codes[codes != NO_OUTAGE].tolist()), Variant(turned_on)
        effect, gone = Effect((), (), ()), off | failed
        while topology := self._topology(variant):
            left = gone - variant.turned_off - variant.failed
            if not (more := {code for code in left if topology.board.needs_variant(code, gone)}):
                effect = topology.board.effect(off & left, failed & left)
                if not topology.board.strands_a_slack(effect):
                    break
                more = self._as_whole_elements(left, effect)
            variant = Variant(
                turned_on, variant.turned_off | off & more, variant.failed | more - off
            )
        if len(self.effects) < KEPT_EFFECTS:
            self.effects[key.tobytes()] = variant, effect
        return variant, effect

    def _as_whole_elements(self, codes: frozenset[int], effect: Effect) -> set[int]:
        cut = {row for row, share, _ in effect.branches if share == 0}
        return cut | {code for code in codes if code < self.first[-1]}

    @cached_property
    def _switched_states(self) -> tuple[np.ndarray, np.ndarray]:
        """Which are on in the file, and which are *spare*: on in every variant, to be idled."""
        codes, first = self.switched, self.first
        if self.grid.layout is None:
            return np.zeros((2, 0), bool)  # type: ignore[return-value]
        units = first[DEVICE] + np.flatnonzero(self.grid.devices.va_degree.isna())
        return file_states(self.grid.layout)[codes], np.isin(codes, units) | (codes >= first[BANK])

    def _topology(self, variant: Variant) -> _Topology | None:
        """None if it has no slack."""
        if variant in self.variants:
            return self.variants[variant]
        layout, topology = self.main.board.layout, None
        states, failed = file_states(layout), np.zeros(self.first[-1], bool)
        states[list(variant.turned_on)], states[list(variant.turned_off)] = True, False
        failed[list(variant.failed)] = True
        try:
            grid = connect(layout, states, failed)
            branches = grid.branches.assign(by_current=self.grid.branches.by_current)
            grid = replace(grid, branches=branches, tap_controls=self.grid.tap_controls)
            topology = _Topology(grid, *self.main.settings)
        except NoSlackError:
            pass
        if len(self.variants) * self.grid.nodes < KEPT_NODES or not any(variant[1:]):
            self.variants[variant] = topology
        return topology

    def _injections(self, values: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """The targets and the values that set devices."""
        if (own := self.targets[:, 1] <= SETPOINT).all():
            return self.targets, values
        targets, columns = [self.targets[own]], [values[:, own]]
        for column in self._columns(TRANSFER):
            line = self.grid.dc_lines[self.targets[column, 0]]
            targets.append(np.array([[line.device, P], [line.device + 1, P]]))
            columns.append(np.stack(line.injections(values[:, column]), axis=1))
        return np.vstack(targets), np.hstack(columns)

    def _solve_on(
        self,
        topology: _Topology,
        values: np.ndarray,
        effects: Sequence[Effect],
        predict: Predict | None,
    ) -> tuple[Solved, BranchChanges]:
        grid, edits, states = topology.grid, Edits.of_effects(effects), NO_STATES
        if any(effect.devices for effect in effects):
            states = np.full((len(effects), len(grid.devices)), RUNNING, np.int8)
            listed = [(row, *x) for row, effect in enumerate(effects) for x in effect.devices]
            case, device, state = np.array(listed).T
            states[case, device] = state
        targets, injected = self._injections(values)
        cases = topology.solver.builder.build(targets, injected, edits.outages, states)
        cases = self._with_banks(grid, cases, values, effects)
        taps = [grid.taps[x] for x in self.moving]
        positions = np.tile([tap.position for tap in taps], (len(values), 1))
        positions[:, [self.moving.index(x) for x in self.set_taps]] = values[:, self._columns(TAP)]

        def changes_of(rows: np.ndarray) -> BranchChanges:
            moved = np.array([row for tap in taps for row in tap.places], np.int64)
            own = [tap.admittance(positions[rows, at]) for at, tap in enumerate(taps)]
            tapped = np.concatenate([np.zeros((len(rows), 0, 2, 2)), *own], axis=1)
            live = grid.live[moved]
            return branch_changes(grid, edits.of(rows), moved[live], tapped[:, live])

        def solve_again(rows: np.ndarray) -> Solved:
            own = cases.of(rows)._replace(changes=changes_of(rows))
            return topology.solver.solve(own, solved.voltages[rows], near=True)

        changes = changes_of(np.arange(len(values)))
        solved = topology.solver.solve(cases._replace(changes=changes), predict and predict(cases))
        if grid.tap_controls:
            cut = np.where(edits.shares == 0, edits.branches, NO_OUTAGE)
            is_out = [
                np.isin(cut, tap.places).sum(axis=1) == grid.live[list(tap.places)].sum()
                for tap in taps
            ]
            settle_taps(grid, self.moving, positions, np.transpose(is_out), solved, solve_again)
            changes = changes_of(np.arange(len(values)))
        positions[solved.methods == FAILED] = np.nan
        solved = self._completed(topology, solved, cases, targets, injected)
        return replace(solved, positions=positions), changes if len(
            changes.branches
        ) else NO_CHANGES

    def _with_banks(
        self, grid: Grid, cases: Cases, values: np.ndarray, effects: Sequence[Effect]
    ) -> Cases:
        """A change in a shunt is a power that goes with |V|²."""
        steps = {int(self.targets[x, 0]): values[:, x] for x in self._columns(STEP)}
        off = defaultdict(list)
        for row, effect in enumerate(effects):
            for number in effect.banks:
                off[number].append(row)
        for number in sorted({*steps, *off}):
            bank, own = grid.banks[number], np.full(len(values), grid.banks[number].position)
            if bank.in_service and (node := grid.buses.node.iloc[bank.places[0]]) != NOWHERE:
                now = bank.admittance(steps.get(number, own))
                now[off[number]] = 0
                change = np.conj(bank.admittance(own) - now) * cases.supplied[:, node]
                if not len(cases.by_voltage):
                    cases = cases._replace(by_voltage=np.zeros((*cases.power.shape, 2), complex))
                cases.power[:, node] += change
                cases.by_voltage[:, node, 1] += change
        return cases

    def _completed(
        self,
        topology: _Topology,
        solved: Solved,
        cases: Cases,
        targets: np.ndarray,
        values: np.ndarray,
    ) -> Solved:
        """With the losses outside the branches, and with the same slacks whatever the variant."""
        grid, builder, count = topology.grid, topology.solver.builder, len(values)

        def active(devices: np.ndarray) -> np.ndarray:
            own = np.tile(builder.defaults[devices], (count, 1, 1))
            column, place = np.nonzero(targets[:, :1] == devices)
            own[:, place, targets[column, 1]] = values[:, column]
            runs = cases.supplied[:, builder.nodes[devices]] & (builder.nodes[devices] != NOWHERE)
            runs &= cases.states[:, devices] == RUNNING if len(cases.states) else True
            return np.where(runs, own[:, :, P] * own[:, :, SCALING], np.nan)

        other_losses, power = np.zeros(count), solved.slack_power
        for line in grid.dc_lines:
            other_losses -= np.nan_to_num(active(line.device + np.arange(2)).sum(axis=1))
        for node, conductance in topology.star_losses:
            other_losses += conductance * np.nan_to_num(abs(solved.voltages[:, node]) ** 2)
        if sharing := topology.solver.sharing:
            rows = grid.devices.index.get_indexer(grid.slacks.index)
            shares = pd.DataFrame(solved.balancing, columns=sharing.devices)
            power += np.nan_to_num(active(rows)) + shares.reindex(columns=rows, fill_value=0).values
        if not grid.slacks.index.equals(self.slacks):
            power = np.pad(power, [(0, 0), (0, 1)])[:, grid.slacks.index.get_indexer(self.slacks)]
            power[solved.methods == FAILED] = complex(np.nan, np.nan)
        return replace(
            solved, slack_power=power, other_losses=other_losses, positions=np.zeros((count, 0))
        )

    def _without_slack(self, values: np.ndarray) -> Solved:
        grid, count = self.grid, len(values)
        states = np.full((count, len(grid.devices)), LOST, np.int8)
        outages = np.full((count, 1), NO_OUTAGE)
        cases = self.main.solver.builder.build(*self._injections(values), outages, states)
        sharing, blank = self.main.solver.sharing, complex(np.nan, np.nan)
        return Solved(
            np.full((count, grid.nodes), blank),
            np.full(count, np.nan),
            np.full(count, FAILED),
            np.zeros(count, np.int64),
            np.zeros(count, int),
            np.full((count, len(self.slacks)), blank),
            outages,
            cases.lost_load,
            cases.lost_generation,
            np.full(count, NO_SLACK),
            np.full((count, len(sharing.devices) if sharing else 0), np.nan),
            np.full((count, len(self.moving)), np.nan),
            np.zeros(count),
        )

    def _on_main_nodes(self, topology: _Topology, voltages: np.ndarray) -> np.ndarray:
        """Each of the file's nodes takes the voltage of one of its buses."""
        if topology is self.main:
            return voltages
        source = np.full(self.grid.nodes + 1, NOWHERE)
        source[self.grid.buses.node] = topology.grid.buses.node
        return np.where(source[:-1] == NOWHERE, np.nan, voltages[:, source[:-1]])


def stacked(parts: Sequence[Solved]) -> Solved:
    """Only the outages differ in width."""
    width = max(part.outages.shape[1] for part in parts)
    arrays = {x.name: [getattr(part, x.name) for part in parts] for x in fields(Solved)}
    arrays["outages"] = [
        np.pad(x, [(0, 0), (0, width - x.shape[1])], constant_values=NO_OUTAGE)
        for x in arrays["outages"]
    ]
    return Solved(*map(np.concatenate, arrays.values()))
