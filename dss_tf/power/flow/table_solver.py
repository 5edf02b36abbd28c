"""Solve rows of a scenario table with their outages, whatever these switch or move."""

from collections import defaultdict
from collections.abc import Callable, Sequence
from contextlib import suppress
from dataclasses import replace
from functools import cached_property
from typing import NamedTuple

import numpy as np

from dss_tf.power.flow.solver import FlowSolver, Solved
from dss_tf.power.flow.tap_control import settle_taps
from dss_tf.power.model.cases import (
    IDLE,
    LOST,
    NO_STATES,
    RUNNING,
    BranchChanges,
    Cases,
    Quantity,
    padded,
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
        self.switched = targets[self._columns(Quantity.IN_SERVICE), 0]
        self.set_taps = targets[self._columns(Quantity.TAP), 0].tolist()
        self.moving = sorted({*self.set_taps, *(x.tap for x in grid.tap_controls)})
        self.first = first_codes(grid)
        devices = grid.devices
        can_run = np.isin(self.first[DEVICE] + np.arange(len(devices)), self.switched)
        is_slack = devices.va_degree.notna().to_numpy()
        self.slacks = devices.index[is_slack & (can_run | (devices.node != NOWHERE).to_numpy())]
        self.units = devices.index[grid.unit_rows]
        # Threads must not race to build it, and its refusals should come before any output.
        self.is_plain = not (len(self.switched) or self.moving or len(self._columns(Quantity.STEP)))
        self.is_plain &= bool(self.main.solver.grid.is_slack[grid.slacks.node].all())

    def _columns(self, quantity: int) -> np.ndarray:
        return np.flatnonzero(self.targets[:, 1] == quantity)

    def solve(
        self, values: np.ndarray, outages: np.ndarray, predict: Predict | None = None
    ) -> tuple[Solved, list[Patch]]:
        """`outages` are `[S, any]` codes, and `predict` gives starts on the file's own grid."""
        if self.is_plain and outages.max() < self.first[DEVICE]:
            cases, dc_losses = self._cases(self.main, values, outages, NO_STATES)
            solved = self.main.solver.solve(cases, predict and predict(cases))
            return self._completed(self.main, solved, dc_losses), []
        keys = np.hstack([values[:, self._columns(Quantity.IN_SERVICE)].astype(np.int64), outages])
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
            solved, changes = self._solve_on(topology, values[rows], own, predict)
            patches.append(Patch(rows, topology.grid, solved.voltages, solved.outages, changes))
            parts.append(solved._replace(voltages=self._on_main_nodes(topology, solved.voltages)))
        order = np.argsort(np.concatenate(list(groups.values())))
        return Solved._make(x[order] for x in stacked(parts)), patches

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
                more = {code for code in left if code < self.first[-1]}  # Not single circuits.
                more |= {row for row, share, _ in effect.branches if share == 0}
            variant = Variant(
                turned_on, variant.turned_off | off & more, variant.failed | more - off
            )
        if len(self.effects) < KEPT_EFFECTS:
            self.effects[key.tobytes()] = variant, effect
        return variant, effect

    @cached_property
    def _switched_states(self) -> tuple[np.ndarray, np.ndarray]:
        """Which are on in the file, and which are *spare*: on in every variant, to be idled."""
        codes, first = self.switched, self.first
        others = first[DEVICE] + np.flatnonzero(self.grid.devices.va_degree.isna())
        was_on = file_states(self.main.board.layout)[codes]
        return was_on, np.isin(codes, others) | (codes >= first[BANK])

    def _topology(self, variant: Variant) -> _Topology | None:
        """None if it has no slack."""
        if variant in self.variants:
            return self.variants[variant]
        layout, topology = self.main.board.layout, None
        states, failed = file_states(layout), np.zeros(self.first[-1], bool)
        states[list(variant.turned_on)], states[list(variant.turned_off)] = True, False
        failed[list(variant.failed)] = True
        with suppress(NoSlackError):
            grid = connect(layout, states, failed)
            branches = grid.branches.assign(by_current=self.grid.branches.by_current)
            grid = replace(grid, branches=branches, tap_controls=self.grid.tap_controls)
            topology = _Topology(grid, *self.main.settings)
        if len(self.variants) * self.grid.nodes < KEPT_NODES or not any(variant[1:]):
            self.variants[variant] = topology
        return topology

    def _cases(
        self, topology: _Topology, values: np.ndarray, outages: np.ndarray, states: np.ndarray
    ) -> tuple[Cases, np.ndarray]:
        """With the DC lines' losses. A line carries nothing unless both of its ends run."""
        builder, own = topology.solver.builder, self.targets[:, 1] <= Quantity.SETPOINT
        targets, columns = [self.targets[own]], [values if own.all() else values[:, own]]
        losses, lost = np.zeros((2, len(values)))
        if not self.grid.dc_lines:
            return builder.build(targets[0], columns[0], outages, states), losses
        transfers = {self.targets[x, 0]: values[:, x] for x in self._columns(Quantity.TRANSFER)}
        supplied = np.pad(builder.supplied(outages), [(0, 0), (0, 1)])  # NOWHERE is the last.
        for number, line in enumerate(self.grid.dc_lines):
            ends = self.grid.dc_ends[number]
            state = states[:, ends] if len(states) else RUNNING
            is_meant = (topology.grid.devices.in_service.to_numpy()[ends] & (state != IDLE)).all(-1)
            runs = (supplied[:, builder.nodes[ends]] & (state == RUNNING)).all(axis=1)
            sent = transfers.get(number, np.full(len(values), line.sent_mw))
            power = line.injections(sent, runs)
            losses -= power.real.sum(axis=1)
            lost += line.injections(sent, is_meant & ~runs).real.clip(0).sum(axis=1)
            targets += [
                np.c_[ends, [Quantity.P, Quantity.P]],
                np.c_[ends, [Quantity.Q, Quantity.Q]],
            ]
            columns += [power.real, power.imag]
        cases = builder.build(np.vstack(targets), np.hstack(columns), outages, states)
        return cases._replace(lost_generation=cases.lost_generation + lost), losses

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
        cases, dc_losses = self._cases(topology, values, edits.outages, states)
        cases = self._with_banks(grid, cases, values, effects)
        taps = [grid.taps[x] for x in self.moving]
        positions = np.tile([tap.position for tap in taps], (len(values), 1))
        positions[:, [self.moving.index(x) for x in self.set_taps]] = values[
            :, self._columns(Quantity.TAP)
        ]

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
        starts = predict(cases) if predict and topology is self.main else None
        solved = topology.solver.solve(cases._replace(changes=changes), starts)
        if grid.tap_controls:
            cut = np.where(edits.shares == 0, edits.branches, NO_OUTAGE)
            is_out = [
                np.isin(cut, tap.places).sum(axis=1) == grid.live[list(tap.places)].sum()
                for tap in taps
            ]
            settle_taps(grid, self.moving, positions, np.transpose(is_out), solved, solve_again)
            changes = changes_of(np.arange(len(values)))
        positions[~solved.converged] = np.nan
        return self._completed(topology, solved, dc_losses)._replace(positions=positions), changes

    def _with_banks(
        self, grid: Grid, cases: Cases, values: np.ndarray, effects: Sequence[Effect]
    ) -> Cases:
        """A change in a shunt is a power that goes with |V|²."""
        steps = {int(self.targets[x, 0]): values[:, x] for x in self._columns(Quantity.STEP)}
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

    def _completed(self, topology: _Topology, solved: Solved, losses: np.ndarray) -> Solved:
        """With the losses outside the branches, and with the same slacks whatever the variant."""
        slacks, power = topology.grid.slacks.index, solved.slack_power
        for node, conductance in topology.star_losses:
            losses += conductance * np.nan_to_num(abs(solved.voltages[:, node]) ** 2)
        if not slacks.equals(self.slacks):
            power = np.pad(power, [(0, 0), (0, 1)])[:, slacks.get_indexer(self.slacks)]
            power[~solved.converged] = complex(np.nan, np.nan)
        return solved._replace(slack_power=power, other_losses=losses)

    def _without_slack(self, values: np.ndarray) -> Solved:
        states = np.full((len(values), len(self.grid.devices)), LOST, np.int8)
        cases, losses = self._cases(self.main, values, np.full((len(values), 1), NO_OUTAGE), states)
        solved = self._completed(self.main, self.main.solver.without_slack(cases), losses)
        return solved._replace(positions=np.full((len(values), len(self.moving)), np.nan))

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
    parts = [x._replace(outages=padded(x.outages, width)) for x in parts]
    return Solved._make(map(np.concatenate, zip(*parts, strict=True)))
