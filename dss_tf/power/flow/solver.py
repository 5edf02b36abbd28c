"""Solve batches of a network's cases, each by the cheapest method that reaches the tolerance."""

from dataclasses import dataclass
from functools import cached_property
from typing import NamedTuple

import numpy as np

from dss_tf.power.cases import CaseBuilder, Cases
from dss_tf.power.flow.equations import bus_matrix, equations_of
from dss_tf.power.flow.iterations import (
    NEWTON_STEPS,
    Outcome,
    SharedFactors,
    blank_outcome,
    chord,
    newton,
    share_factors,
)
from dss_tf.power.flow.operating import OperatingTest
from dss_tf.power.flow.starts import cold_starts, open_circuit_voltages
from dss_tf.power.network import NO_OUTAGE, Network, require

METHODS = ("network", "shared_factors", "newton", "restarted_newton", "failed")
NETWORK, SHARED_FACTORS, NEWTON, RESTARTED, FAILED = range(len(METHODS))
UNLIMITED = 1e9  # Mvar.
NEAR = 1e-2  # A mismatch, per unit.
LEVELS = np.arange(11) / 5  # Of the anchors: multiples of the base case's injections.
BASE_LEVEL = 5
RAMP = (0.3, 0.6, 0.8, 0.9, 0.96)  # Shares of a case's own injections.
ANCHOR_TOLERANCE = 1e-12  # Aimed at, and not required: rounding may forbid it.


@dataclass(frozen=True)
class Solved:
    voltages: np.ndarray  # [S, nodes], complex. NaN where unsupplied or failed.
    mismatch: np.ndarray  # [S], per unit.
    methods: np.ndarray  # [S]: which of the METHODS finished the case.
    steps: np.ndarray  # [S]
    limited: np.ndarray  # [S]: nodes held at a reactive limit.
    slack_power: np.ndarray  # [S, slack devices], complex, in MVA.
    outages: np.ndarray  # [S, any]
    lost_load: np.ndarray  # [S], in MW.


class _Anchor(NamedTuple):
    voltages: np.ndarray  # [1, nodes]
    shared: SharedFactors


class _Work(NamedTuple):
    """A batch while it is solved."""

    cases: Cases
    outcome: Outcome
    methods: np.ndarray
    strayed: np.ndarray  # [S]: whether some start led to another solution than the operating one.

    @classmethod
    def of(cls, cases: Cases) -> "_Work":
        count = len(cases.power)
        return cls(cases, blank_outcome(cases), np.full(count, FAILED), np.zeros(count, bool))


class FlowSolver:
    """Cases share the Jacobian's factors at an *anchor*: the base case, scaled to their level.

    Anchors come from the network alone, so no case's answer depends on the other cases.
    """

    def __init__(self, network: Network, tol: float = 1e-8, q_limits: bool = False) -> None:
        self.network, self.tol, self.q_limits = network, tol, q_limits
        self.equations, self.operating = equations_of(network), OperatingTest(network)
        self.matrix = bus_matrix(network.ends, network.admittances, network.shunts)
        self.builder = CaseBuilder(network, q_limits)
        self.base = self.builder.base_case()
        self.anchors: dict[int, _Anchor | None] = {}
        if q_limits:
            devices = network.devices[network.devices.in_service]
            fault = "reactive limits from a capability curve are not supported"
            require(devices.min_q_mvar.notna(), devices.index, fault)

    def solve(self, cases: Cases, starts: np.ndarray | None = None) -> Solved:
        """`starts` are `[S, nodes]`, with the slacks' angles, and NaN in a row that has none."""
        work, levels = _Work.of(cases), self._levels(cases)
        for level in np.unique(levels).tolist():
            anchors = map(self._anchor, (level, BASE_LEVEL, BASE_LEVEL // 2))
            if anchor := next(filter(None, anchors), None):
                self._from_anchor(work, np.flatnonzero(levels == level), anchor, starts)
        self._restart(work, np.flatnonzero(work.methods == FAILED))
        _, outcome, methods, _ = work
        limited = np.zeros(len(methods), int)
        if self.q_limits:
            cases, limited = self._enforce_limits(work)
        outcome.voltages[methods == FAILED] = np.nan
        slack_power = self._slack_power(cases, outcome.voltages)
        outcome.voltages[~cases.supplied] = np.nan
        return Solved(
            outcome.voltages,
            outcome.mismatch,
            methods,
            outcome.steps,
            limited,
            slack_power,
            cases.outages,
            cases.lost_load,
        )

    def _levels(self, cases: Cases) -> np.ndarray:
        """Which of the `LEVELS` fits each case's active power best."""
        base = (self.base.power[0].real * ~self.network.is_slack + 0j).view(float)
        with np.errstate(all="ignore"):
            fit = np.ascontiguousarray(cases.power, complex).view(float) @ base / (base @ base)
        # The border between levels is off the round numbers, where rounding errors would choose.
        return (np.nan_to_num(fit, nan=1).clip(0, LEVELS[-1]) * BASE_LEVEL + 0.4987).astype(int)

    def _anchor(self, level: int) -> _Anchor | None:
        if level not in self.anchors:
            work = _Work.of(self.base._replace(power=self.base.power * LEVELS[level]))
            self._restart(work, np.arange(1))
            case, outcome, self.anchors[level] = work.cases, work.outcome, None
            if work.methods[0] != FAILED:
                # One step more costs nothing, and makes the base case as exact as rounding allows.
                tol = max(ANCHOR_TOLERANCE, outcome.mismatch[0] / 2)
                newton(self.equations, case, outcome.voltages, np.arange(1), tol, outcome, 3)
                shared = share_factors(self.equations, case, outcome.voltages)
                self.anchors[level] = _Anchor(outcome.voltages, shared)
        return self.anchors[level]

    def _from_anchor(
        self, work: _Work, rows: np.ndarray, anchor: _Anchor, starts: np.ndarray | None
    ) -> None:
        """Chord steps converge only where the Jacobian is like the anchor's, and so not to a
        low-voltage solution."""
        cases, outcome, methods, _ = work
        given = np.zeros(len(methods), bool) if starts is None else np.isfinite(starts).all(axis=1)
        own = anchor.voltages
        starts = own if starts is None else np.where(given[:, None], starts, own)
        counts = (cases.outages[rows] != NO_OUTAGE).sum(axis=1)
        few = np.concatenate([rows[counts == 0], rows[counts == 1]])
        chord(self.equations, anchor.shared, cases, starts, few, self.tol, outcome)
        done = rows[outcome.mismatch[rows] < self.tol]
        # With no step, the start was the answer: a model's, or the anchor that Newton solved.
        is_start = np.where(given[done], NETWORK, NEWTON)
        methods[done] = np.where(outcome.steps[done] > 0, SHARED_FACTORS, is_start)
        self._keep_operating(work, done[given[done]], np.zeros(given[done].sum(), np.int64))
        # A slow chord iteration has still come near; one that diverged has not.
        far = rows[~(outcome.mismatch[rows] < max(NEAR, self.tol))]
        outcome.voltages[far] = starts[far] if len(starts) > 1 else starts
        self._newton(work, rows[methods[rows] == FAILED], NEWTON)

    def _newton(self, work: _Work, rows: np.ndarray, method: int) -> None:
        """From the voltages that the cases have now."""
        cases, outcome, methods, _ = work
        negatives = newton(
            self.equations, cases, outcome.voltages, rows, self.tol, outcome, NEWTON_STEPS
        )
        solved = outcome.mismatch[rows] < self.tol
        methods[rows] = np.where(solved, method, FAILED)
        self._keep_operating(work, rows[solved], negatives[solved])

    def _keep_operating(self, work: _Work, rows: np.ndarray, negatives: np.ndarray) -> None:
        if len(rows):
            cases, outcome, methods, strayed = work
            others = rows[~self.operating.passes(cases, outcome.voltages, rows, negatives)]
            methods[others], outcome.mismatch[others], strayed[others] = FAILED, np.nan, True

    def _restart(self, work: _Work, rows: np.ndarray) -> None:
        for starts in cold_starts(self.network, work.cases.of(rows)) if len(rows) else ():
            still = work.methods[rows] == FAILED
            work.outcome.voltages[rows[still]] = starts[still] if len(starts) > 1 else starts
            self._newton(work, rows[still], RESTARTED)
            if (work.methods[rows] != FAILED).all():
                return
        if len(rows := rows[work.strayed[rows] & (work.methods[rows] == FAILED)]):
            self._ramp(work, rows)

    def _ramp(self, work: _Work, rows: np.ndarray) -> None:
        """Where another solution exists, look for the operating one by raising the load to it."""
        cases, every = work.cases.of(rows), np.arange(len(rows))
        outcome = blank_outcome(cases)
        outcome.voltages[:] = open_circuit_voltages(self.network)
        for share in RAMP:
            eased = cases._replace(power=cases.power * share)
            newton(self.equations, eased, outcome.voltages, every, NEAR**2, outcome, NEWTON_STEPS)
        work.outcome.voltages[rows] = outcome.voltages
        work.outcome.steps[rows] += outcome.steps
        self._newton(work, rows, RESTARTED)

    def _enforce_limits(self, work: _Work) -> tuple[Cases, np.ndarray]:
        """As MATPOWER and pandapower do: all nodes past a limit turn PQ, and none turns back."""
        cases, outcome, methods, strayed = work
        regulators = self.network.regulators
        limits = regulators.groupby("node")[["min_q_mvar", "max_q_mvar"]].sum()
        limits = limits[~self.network.is_slack[limits.index]] / self.network.base_mva
        nodes, (lowest, highest) = limits.index.to_numpy(), limits.to_numpy().T
        cases = cases._replace(power=cases.power.copy(), setpoints=cases.setpoints.copy())
        work, rows = work._replace(cases=cases), np.flatnonzero(methods != FAILED)
        while len(rows):
            part = cases.of(rows)
            needed = self._balance(part, outcome.voltages[rows], nodes).imag
            allowed = np.clip(needed, lowest, highest)
            past = (allowed != needed) & (part.setpoints[:, nodes] > 0) & part.supplied[:, nodes]
            case, column = np.nonzero(past)
            cases.power[rows[case], nodes[column]] += 1j * allowed[past]
            cases.setpoints[rows[case], nodes[column]] = 0
            rows = rows[past.any(axis=1)]
            self._newton(work, rows, NEWTON)
            self._restart(work, rows[strayed[rows] & (methods[rows] == FAILED)])
            rows = rows[methods[rows] != FAILED]
        return cases, (cases.setpoints[:, nodes] == 0).sum(axis=1)

    def _balance(self, cases: Cases, voltages: np.ndarray, nodes: np.ndarray) -> np.ndarray:
        """`[S, len(nodes)]`: what the regulators of those nodes supply beyond what was asked."""
        rows = self.matrix[nodes]
        used = np.unique(rows.indices)
        currents = (rows[:, used] @ voltages[:, used].T).T
        column = np.full(self.network.nodes, -1)
        column[nodes] = np.arange(len(nodes))
        case, place = np.nonzero(cases.outages != NO_OUTAGE)
        branches = cases.outages[case, place]
        ends = self.network.ends[branches]
        branch, side = np.nonzero(column[ends] >= 0)
        at_ends = voltages[case[branch, None], ends[branch]]
        removed = (self.network.admittances[branches[branch], side] * at_ends).sum(axis=1)
        np.subtract.at(currents, (case[branch], column[ends[branch, side]]), removed)
        return voltages[:, nodes] * currents.conj() - cases.power[:, nodes]

    def _slack_power(self, cases: Cases, voltages: np.ndarray) -> np.ndarray:
        """Slacks on one node share its balance equally."""
        nodes, which, counts = np.unique(
            self.network.slacks.node, return_inverse=True, return_counts=True
        )
        total = (self._balance(cases, voltages, nodes) * self.network.base_mva)[:, which]
        power = total / counts[which]
        for column, (own, low, high) in self._shared_ranges.items():
            asked = total[:, column].imag
            given = asked.clip(low, high) if self.q_limits else asked
            share = (own[1] - own[0]) / (high - low)
            rest = (asked - given) / counts[which[column]]
            power[:, column].imag = (own[0] - share * low) + share * given + rest
        return power

    @cached_property
    def _shared_ranges(self) -> dict[int, tuple[np.ndarray, float, float]]:
        """pandapower shares a node's Q by its generators' ranges, and an ext_grid has none.

        For each slack that shares: its own range, and the lowest and highest of its node.
        """
        regulators, ranges = self.network.regulators, {}
        nodes, is_slack = regulators.node.to_numpy(), regulators.va_degree.notna().to_numpy()
        for column, row in enumerate(np.flatnonzero(is_slack) if self.network.shares_q else ()):
            if (beside := nodes == nodes[row]).sum() > 1:
                limits = regulators[["min_q_mvar", "max_q_mvar"]].to_numpy(float)
                limits = np.where(np.isfinite(limits), limits, [-UNLIMITED, UNLIMITED])
                limits[regulators.kind == "ext_grid"] = 0
                low, high = limits[beside].sum(axis=0)
                ranges |= {column: (limits[row], low, high)} if low != high else {}
        return ranges
