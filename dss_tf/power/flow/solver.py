"""Solve batches of a grid's cases, each by the cheapest method that reaches the tolerance."""

from typing import NamedTuple

import numpy as np

from dss_tf.power.flow import iterations
from dss_tf.power.flow.controls import Broyden, RemoteControl, SlackSharing, Units
from dss_tf.power.flow.equations import equations_of
from dss_tf.power.flow.iterations import NEWTON_STEPS, Outcome, Stopping, blank_outcome, newton
from dss_tf.power.flow.operating import OperatingTest
from dss_tf.power.model.cases import CaseBuilder, Cases
from dss_tf.power.model.grid import NO_OUTAGE, NOWHERE, Grid, require
from dss_tf.power.model.starts import cold_starts, open_circuit_voltages
from dss_tf.status import Status

METHODS = ("network", "shared_factors", "newton", "restarted_newton", "failed")
NETWORK, SHARED_FACTORS, NEWTON, RESTARTED, FAILED = range(len(METHODS))
SHARING_ROUNDS, REMOTE_ROUNDS = 20, 60
REUSED_STEPS = 0b111100  # Near a solution, the factors of the second Newton step serve four more.
SMALL_FACTORS = 20_000  # Products. Up to here, an outage's own factors cost less than an update.
NEAR = 1e-2  # A mismatch, per unit.
LEVELS = np.arange(11) / 5  # Of the anchors: multiples of the base case's injections.
BASE_LEVEL = 5
RAMP = (0.3, 0.6, 0.8, 0.9, 0.96)  # Shares of a case's own injections.
ONE_STEP = Stopping(0.0, 1)
ANCHOR_TOLERANCE = 1e-12  # Aimed at, and not required: rounding may forbid it.


class Solved(NamedTuple):
    voltages: np.ndarray  # [S, nodes], complex. NaN where unsupplied or failed.
    status: np.ndarray  # [S], of `Status`.
    mismatch: np.ndarray  # [S], per unit.
    methods: np.ndarray  # [S]: which of the METHODS finished the case.
    steps: np.ndarray  # [S]
    limited: np.ndarray  # [S]: nodes held at a reactive limit.
    slack_power: np.ndarray  # [S, slack devices], complex, in MVA.
    unit_power: np.ndarray  # [S, units], complex, in MVA. NaN if it is not running, or cut off.
    balancing: np.ndarray  # [S, the units that have a weight], in MW: a distributed slack's shares.
    outages: np.ndarray  # [S, any]
    lost_load: np.ndarray  # [S], in MW.
    lost_generation: np.ndarray  # [S], in MW.
    other_losses: np.ndarray  # [S], in MW: those in no branch.
    positions: np.ndarray  # [S, moving taps]

    @property
    def converged(self) -> np.ndarray:
        return self.methods != FAILED

    def fail(self, rows: np.ndarray, status: Status) -> None:
        """Blank what only a solution tells."""
        self.status[rows], self.methods[rows], self.balancing[rows] = status, FAILED, np.nan
        for phasors in (self.voltages, self.slack_power, self.unit_power):
            phasors[rows] = complex(np.nan, np.nan)


class _Anchor(NamedTuple):
    voltages: np.ndarray  # [1, nodes]
    shared: iterations.SharedFactors


class _Work(NamedTuple):
    """A batch while it is solved."""

    cases: Cases
    outcome: Outcome
    methods: np.ndarray
    strayed: np.ndarray  # [S]: whether some start led to another solution than the operating one.
    limited: np.ndarray
    weights: np.ndarray = np.zeros((0, 0))  # [S, nodes]: of a distributed slack.
    amounts: np.ndarray = np.zeros((0, 0))  # [S, islands]: the power that a weight of 1 adds.


class FlowSolver:
    """Cases share the Jacobian's factors at an *anchor*: the base case, scaled to their level.

    Anchors come from the grid alone, so no case's answer depends on the other cases.
    """

    def __init__(self, grid: Grid, tol: float = 1e-8, q_limits: bool = False) -> None:
        self.grid, self.tol, self.q_limits = grid, tol, q_limits
        self.equations, self.operating = equations_of(grid), OperatingTest(grid)
        self.builder, self.units = CaseBuilder(grid, q_limits), Units(grid, q_limits)
        self._updates = len(self.equations.plan.targets) > SMALL_FACTORS
        self.base = self.builder.base_case()
        self.anchors: dict[int, _Anchor | None] = {}
        if q_limits:
            devices = grid.devices[grid.devices.in_service]
            fault = "reactive limits from a capability curve are not supported"
            require(devices.min_q_mvar.notna(), devices.index, fault)
        is_remote = (grid.regulators.regulated_bus != NOWHERE).any()
        self.remote = RemoteControl(grid) if is_remote else None
        self.sharing = SlackSharing(grid) if grid.distributed else None
        if self.sharing:
            self._balance_base(self.sharing)

    def solve(self, cases: Cases, starts: np.ndarray | None = None, near: bool = False) -> Solved:
        """`starts` are `[S, nodes]`, with the slacks' angles, and NaN in a row that has none.

        If they are `near`, being the solutions before a small change, Newton–Raphson starts there.
        """
        work = self._begin(cases)
        outcome, methods = work.outcome, work.methods
        if near and starts is not None:
            outcome.voltages[:] = np.nan_to_num(starts, nan=1)
            self._newton(work, np.arange(len(methods)), NEWTON)
        else:
            levels, is_started = self._levels(work.cases), np.zeros(len(methods), bool)
            for level in np.unique(levels).tolist():
                anchors = map(self._anchor, (level, BASE_LEVEL, BASE_LEVEL // 2))
                if anchor := next(filter(None, anchors), None):
                    is_started[rows := np.flatnonzero(levels == level)] = True
                    self._from_anchor(work, rows, anchor, starts)
            unfinished = np.flatnonzero(is_started & (methods == FAILED))
            self._newton(work, unfinished, NEWTON, reuses=REUSED_STEPS)
        self._restart(work, np.flatnonzero(methods == FAILED))
        self._settle(work, np.arange(len(methods)), cases.setpoints)
        if self.q_limits:
            self._enforce_limits(work, cases)
        return self._report(work)

    def without_slack(self, cases: Cases) -> Solved:
        solved = self._report(self._begin(cases))
        solved.status[:] = Status.NO_SLACK
        return solved

    def _report(self, work: _Work) -> Solved:
        (cases, outcome, methods, *_), count = work, len(work.methods)
        power, balancing = cases.outputs.copy(), np.zeros((count, 0))
        if self.sharing:
            balancing = self.sharing.by_device(cases, work.amounts)
            power.real[:, self.sharing.units] += balancing
        outcome.supply[methods == FAILED] = 0
        np.copyto(outcome.voltages, np.nan, where=~cases.supplied)
        solved = Solved(
            voltages=outcome.voltages,
            status=np.array([Status.CONVERGED], object).repeat(count),
            mismatch=outcome.mismatch,
            methods=methods,
            steps=outcome.steps,
            limited=work.limited,
            slack_power=self.units.share(power, outcome.supply * self.grid.base_mva),
            unit_power=power,
            balancing=balancing,
            outages=cases.outages,
            lost_load=cases.lost_load,
            lost_generation=cases.lost_generation,
            other_losses=np.zeros(count),
            positions=np.zeros((count, 0)),
        )
        solved.fail(np.flatnonzero(methods == FAILED), Status.NOT_CONVERGED)
        if self.sharing:
            solved.status[(self.sharing.totals(work.weights) <= 0).any(axis=1)] = Status.NO_SLACK
        return solved

    def _work(self, cases: Cases) -> _Work:
        count, outcome = len(cases.power), blank_outcome(self.equations, cases)
        return _Work(
            cases, outcome, np.full(count, FAILED), np.zeros(count, bool), np.zeros(count, int)
        )

    def _begin(self, cases: Cases) -> _Work:
        if self.q_limits or self.sharing or self.remote:
            cases = cases._replace(power=cases.power.copy(), setpoints=cases.setpoints.copy())
        if not self.sharing:
            return self._work(cases)
        weights = self.sharing.weights(cases)
        amounts = self.sharing.first_guess(cases, weights)
        cases.power.real += weights * amounts[:, self.grid.islands]
        return self._work(cases)._replace(weights=weights, amounts=amounts)

    def _balance_base(self, sharing: SlackSharing) -> None:
        """The base case's losses are every case's first guess."""
        work = self._begin(self.base)
        if np.isfinite(work.amounts).all():
            self.base = work.cases.scaled(1)
            self._restart(work, np.arange(1))
            self._share(work, np.arange(1))
        if work.methods[0] != FAILED:
            self.base, sharing.losses = work.cases, sharing.totals(work.cases.power.real)[0]

    def _settle(self, work: _Work, rows: np.ndarray, setpoints: np.ndarray) -> None:
        """Share the balance, and move voltages until those held remotely are at `setpoints`."""
        cases, outcome, methods, *_ = work
        self._share(work, rows)
        if not self.remote or not len(nodes := self.remote.nodes):
            return
        search = Broyden((len(methods), len(nodes)))
        for _ in range(REMOTE_ROUNDS):
            rows = rows[methods[rows] != FAILED]
            reactive = outcome.supply.imag[np.ix_(rows, self.remote.slots)]
            targets = setpoints[np.ix_(rows, nodes)]
            errors = self.remote.errors(cases.of(rows), targets, outcome.voltages[rows], reactive)
            is_off = ~(abs(errors).max(axis=1) < self.tol)
            if not len(rows := rows[is_off]):
                return
            cases.setpoints[np.ix_(rows, nodes)] += search.step(rows, errors[is_off])
            newton(self.equations, cases, rows, ONE_STEP, outcome)
            self._newton(work, rows, NEWTON)
            self._share(work, rows)
        methods[rows], outcome.mismatch[rows] = FAILED, np.nan

    def _share(self, work: _Work, rows: np.ndarray) -> None:
        """Move what the references supply onto the weights: secant and Newton steps in turn."""
        if not self.sharing or not len(rows := rows[work.methods[rows] != FAILED]):
            return
        cases, outcome, methods, *_, weights, amounts = work
        going, references = rows, self.sharing.references
        totals, slopes = self.sharing.totals(weights), np.ones(amounts.shape)
        excess = np.zeros(amounts.shape)
        excess[rows] = outcome.supply.real[np.ix_(rows, references)]
        for _ in range(SHARING_ROUNDS):
            outcome.mismatch[going] = np.c_[outcome.mismatch[going], abs(excess[going])].max(axis=1)
            if not len(going := going[outcome.mismatch[going] >= self.tol]):
                break
            before, moved = excess[going], excess[going] / slopes[going]
            amounts[going] += (step := moved / totals[going])
            cases.power.real[going] += weights[going] * step[:, self.grid.islands]
            newton(self.equations, cases, going, ONE_STEP, outcome)
            excess[going] = outcome.supply.real[np.ix_(going, references)]
            with np.errstate(all="ignore"):
                slopes[going] = np.nan_to_num((before - excess[going]) / moved, nan=1).clip(0.2, 5)
        mismatch, found_by = outcome.mismatch[rows], methods[rows]
        mismatch[np.isin(rows, going)] = np.nan
        self._newton(work, rows[mismatch < self.tol], NEWTON, steps=0)
        is_solved = (mismatch < self.tol) & (methods[rows] != FAILED)
        methods[rows] = np.where(is_solved, found_by, FAILED)
        outcome.mismatch[rows] = np.maximum(mismatch, outcome.mismatch[rows])

    def _levels(self, cases: Cases) -> np.ndarray:
        """Which of the `LEVELS` fits each case's active power best."""
        base = (self.base.power[0].real * ~self.grid.is_slack + 0j).view(float)
        with np.errstate(all="ignore"):
            fit = np.ascontiguousarray(cases.power, complex).view(float) @ base / (base @ base)
        # The border between levels is off the round numbers, where rounding errors would choose.
        return (np.nan_to_num(fit, nan=1).clip(0, LEVELS[-1]) * BASE_LEVEL + 0.4987).astype(int)

    def _anchor(self, level: int) -> _Anchor | None:
        if level not in self.anchors:
            work = self._work(self.base.scaled(LEVELS[level]))
            if level != BASE_LEVEL and (base := self._anchor(BASE_LEVEL)):
                work.outcome.voltages[:] = base.voltages
                self._newton(work, np.arange(1), NEWTON)
            self._restart(work, np.flatnonzero(work.methods == FAILED))
            case, outcome, anchor = work.cases, work.outcome, None
            if work.methods[0] != FAILED:
                # One step more costs nothing, and makes the base case as exact as rounding allows.
                tol = max(ANCHOR_TOLERANCE, outcome.mismatch[0] / 2)
                newton(self.equations, case, np.arange(1), Stopping(tol, 3), outcome)
                shared = iterations.share_factors(self.equations, case, outcome.voltages)
                anchor = _Anchor(outcome.voltages, shared)
            self.anchors[level] = anchor  # Only now, since other threads may look.
        return self.anchors[level]

    def _from_anchor(
        self, work: _Work, rows: np.ndarray, anchor: _Anchor, starts: np.ndarray | None
    ) -> None:
        """Chord steps converge only where the Jacobian is like the anchor's, and so not to a
        low-voltage solution."""
        cases, outcome, methods, *_ = work
        given = np.zeros(len(methods), bool) if starts is None else np.isfinite(starts).all(axis=1)
        own = anchor.voltages
        starts = own if starts is None else np.where(given[:, None], starts, own)
        counts = (cases.outages[rows] != NO_OUTAGE).sum(axis=1)
        if len(cases.changes.branches):  # A node that no longer holds |V| has another Jacobian.
            counts += 2 * ((cases.setpoints[rows] == 0) != (self.grid.setpoints == 0)).any(axis=1)
        few = np.concatenate([rows[counts == 0], rows[(counts == 1) & self._updates]])
        iterations.chord(self.equations, anchor.shared, cases, starts, few, self.tol, outcome)
        done = rows[outcome.mismatch[rows] < self.tol]
        # With no step, the start was the answer: a model's, or the anchor that Newton solved.
        is_start = np.where(given[done], NETWORK, NEWTON)
        methods[done] = np.where(outcome.steps[done] > 0, SHARED_FACTORS, is_start)
        self._keep_operating(work, done[given[done]], np.zeros(given[done].sum(), np.int64))
        # A slow chord iteration has still come near; one that diverged has not.
        far = rows[~(outcome.mismatch[rows] < max(NEAR, self.tol))]
        outcome.voltages[far] = starts[far] if len(starts) > 1 else starts

    def _newton(
        self, work: _Work, rows: np.ndarray, method: int, steps: int = NEWTON_STEPS, reuses: int = 0
    ) -> None:
        """From the voltages that the cases have now."""
        cases, outcome, methods, *_ = work
        negatives = newton(self.equations, cases, rows, Stopping(self.tol, steps, reuses), outcome)
        solved = outcome.mismatch[rows] < self.tol
        methods[rows] = np.where(solved, method, FAILED)
        self._keep_operating(work, rows[solved], negatives[solved])

    def _keep_operating(self, work: _Work, rows: np.ndarray, negatives: np.ndarray) -> None:
        if len(rows):
            cases, outcome, methods, strayed, *_ = work
            others = rows[~self.operating.passes(cases, outcome.voltages, rows, negatives)]
            methods[others], outcome.mismatch[others], strayed[others] = FAILED, np.nan, True

    def _restart(self, work: _Work, rows: np.ndarray) -> None:
        for starts in cold_starts(self.grid, work.cases.of(rows)) if len(rows) else ():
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
        outcome = blank_outcome(self.equations, cases)
        outcome.voltages[:] = open_circuit_voltages(self.grid)
        for share in RAMP:
            newton(self.equations, cases.scaled(share), every, Stopping(NEAR**2), outcome)
        work.outcome.voltages[rows] = outcome.voltages
        work.outcome.steps[rows] += outcome.steps
        self._newton(work, rows, RESTARTED)

    def _enforce_limits(self, work: _Work, asked: Cases) -> None:
        """As MATPOWER and pandapower do: all nodes past a limit turn PQ, and none turns back."""
        cases, outcome, methods, strayed, limited, *_ = work
        nodes, (lowest, highest) = self.grid.held_nodes, self.units.reactive_limits(cases)
        rows = np.arange(len(methods))
        while len(rows := rows[methods[rows] != FAILED]):
            needed = outcome.supply.imag[rows]
            allowed, places = np.clip(needed, lowest[rows], highest[rows]), np.ix_(rows, nodes)
            past = (allowed != needed) & (cases.setpoints[places] > 0) & cases.supplied[places]
            case, column = np.nonzero(past)
            cases.power[rows[case], nodes[column]] += 1j * allowed[past]
            cases.setpoints[rows[case], nodes[column]] = 0
            limited[rows] += past.sum(axis=1)
            rows = rows[past.any(axis=1)]
            self._newton(work, rows, NEWTON)
            self._restart(work, rows[strayed[rows] & (methods[rows] == FAILED)])
            self._settle(work, rows, asked.setpoints)
        outcome.supply.imag += cases.power.imag[:, nodes] - asked.power.imag[:, nodes]
