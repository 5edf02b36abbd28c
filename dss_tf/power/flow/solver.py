"""Solve batches of a network's cases, each by the cheapest method that reaches the tolerance."""

from dataclasses import dataclass

import numpy as np

from dss_tf.power.cases import Cases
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
from dss_tf.power.flow.starts import cold_starts
from dss_tf.power.network import NO_OUTAGE, Network, require

METHODS = ("network", "shared_factors", "newton", "restarted_newton", "failed")
NETWORK, SHARED_FACTORS, NEWTON, RESTARTED, FAILED = range(len(METHODS))
NEAR = 1e-2  # A mismatch, per unit.
ANCHOR_SAMPLE = 32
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


class FlowSolver:
    """The shared factors are the Jacobian's at the *anchor*: the first batch's median case."""

    def __init__(self, network: Network, tol: float = 1e-8, q_limits: bool = False) -> None:
        self.network, self.tol, self.q_limits = network, tol, q_limits
        self.equations = equations_of(network)
        self.matrix = bus_matrix(network.ends, network.admittances, network.shunts)
        self.anchor: np.ndarray | None = None
        self.shared: SharedFactors | None = None
        if q_limits:
            devices = network.devices[network.devices.in_service]
            fault = "reactive limits from a capability curve are not supported"
            require(devices.min_q_mvar.notna(), devices.index, fault)

    def solve(self, cases: Cases, starts: np.ndarray | None = None) -> Solved:
        """`starts` are `[S, nodes]`, with the slacks' angles, and NaN in a row that has none."""
        if self.shared is None:
            self._set_anchor(cases)
        outcome, methods = blank_outcome(cases), np.full(len(cases.power), FAILED)
        if self.anchor is not None:
            self._from_anchor(cases, self.anchor, starts, outcome, methods)
        self._restart(cases, outcome, methods)
        limited = np.zeros(len(methods), int)
        if self.q_limits:
            cases, limited = self._enforce_limits(cases, outcome, methods)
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

    def _set_anchor(self, cases: Cases) -> None:
        """A median, so that one absurd scenario moves it little."""
        sample = cases.of(np.arange(0, len(cases.power), -(-len(cases.power) // ANCHOR_SAMPLE)))
        # Nodes that are cut off ask for no power, and must not vote.
        whole = np.flatnonzero(sample.supplied.all(axis=1))
        sample = sample.of(whole) if len(whole) else sample
        case = Cases(
            np.median(sample.power.real, axis=0)[None] + 1j * np.median(sample.power.imag, axis=0),
            np.median(sample.setpoints, axis=0)[None],
            np.ones((1, self.network.nodes), bool),
            np.full((1, 1), NO_OUTAGE),
            np.zeros(1),
        )
        outcome, methods = blank_outcome(case), np.full(1, FAILED)
        self._restart(case, outcome, methods)
        if methods[0] != FAILED:
            # One step more costs nothing, and makes a lone case as exact as rounding allows.
            tol = max(ANCHOR_TOLERANCE, outcome.mismatch[0] / 2)
            newton(
                self.equations,
                case,
                outcome.voltages,
                np.zeros(1, np.int64),
                tol,
                outcome,
                NEWTON_STEPS,
            )
            self.anchor = outcome.voltages
            self.shared = share_factors(self.equations, case, self.anchor)

    def _from_anchor(
        self,
        cases: Cases,
        anchor: np.ndarray,
        starts: np.ndarray | None,
        outcome: Outcome,
        methods: np.ndarray,
    ) -> None:
        given = np.zeros(len(methods), bool) if starts is None else np.isfinite(starts).all(axis=1)
        starts = anchor if starts is None else np.where(given[:, None], starts, anchor)
        counts = (cases.outages != NO_OUTAGE).sum(axis=1)
        few = np.concatenate([np.flatnonzero(counts == 0), np.flatnonzero(counts == 1)])
        chord(self.equations, self.shared, cases, starts, few, self.tol, outcome)
        done = outcome.mismatch < self.tol
        # With no step, the start was the answer: a model's, or the anchor that Newton solved.
        methods[done] = np.select([outcome.steps > 0, given], [SHARED_FACTORS, NETWORK], NEWTON)[
            done
        ]
        # A slow chord iteration has still come near; one that diverged has not.
        far = np.flatnonzero(~(outcome.mismatch < max(NEAR, self.tol)))
        outcome.voltages[far] = starts[far] if len(starts) > 1 else starts
        self._newton(cases, outcome.voltages, np.flatnonzero(~done), outcome, methods, NEWTON)

    def _newton(
        self,
        cases: Cases,
        starts: np.ndarray,
        chosen: np.ndarray,
        outcome: Outcome,
        methods: np.ndarray,
        method: int,
    ) -> None:
        newton(self.equations, cases, starts, chosen, self.tol, outcome, NEWTON_STEPS)
        methods[chosen] = np.where(outcome.mismatch[chosen] < self.tol, method, FAILED)

    def _restart(self, cases: Cases, outcome: Outcome, methods: np.ndarray) -> None:
        failed = np.flatnonzero(methods == FAILED)
        for starts in cold_starts(self.network, cases.of(failed)) if len(failed) else ():
            still = methods[failed] == FAILED
            outcome.voltages[failed[still]] = starts[still] if len(starts) > 1 else starts
            self._newton(cases, outcome.voltages, failed[still], outcome, methods, RESTARTED)
            if (methods != FAILED).all():
                return

    def _enforce_limits(
        self, cases: Cases, outcome: Outcome, methods: np.ndarray
    ) -> tuple[Cases, np.ndarray]:
        """As MATPOWER and pandapower do: all nodes past a limit turn PQ, and none turns back."""
        regulators = self.network.regulators
        limits = regulators.groupby("node")[["min_q_mvar", "max_q_mvar"]].sum()
        limits = limits[~self.network.is_slack[limits.index]] / self.network.base_mva
        nodes, (lowest, highest) = limits.index.to_numpy(), limits.to_numpy().T
        cases = cases._replace(power=cases.power.copy(), setpoints=cases.setpoints.copy())
        rows = np.flatnonzero(methods != FAILED)
        while len(rows):
            part = cases.of(rows)
            needed = self._balance(part, outcome.voltages[rows], nodes).imag
            allowed = np.clip(needed, lowest, highest)
            past = (allowed != needed) & (part.setpoints[:, nodes] > 0) & part.supplied[:, nodes]
            case, column = np.nonzero(past)
            cases.power[rows[case], nodes[column]] += 1j * allowed[past]
            cases.setpoints[rows[case], nodes[column]] = 0
            rows = rows[past.any(axis=1)]
            self._newton(cases, outcome.voltages, rows, outcome, methods, NEWTON)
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
        return (self._balance(cases, voltages, nodes) * self.network.base_mva / counts)[:, which]
