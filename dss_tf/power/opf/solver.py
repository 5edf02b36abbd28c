"""Optimal power flows on one grid: from a start, then cold, then a diagnosis, then with care."""

from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any

import numpy as np

from dss_tf._support.simd.doubles import WIDTH
from dss_tf._support.simd.threads import run_tasks
from dss_tf.power.model.cases import CaseBuilder, Cases
from dss_tf.power.model.grid import NOWHERE
from dss_tf.power.opf.economics import Economics
from dss_tf.power.opf.frame import PRICE_P, PRICE_Q, frame_of
from dss_tf.power.opf.iterations import attempt
from dss_tf.power.opf.lanes import COLD, Attempts, Demands
from dss_tf.power.opf.outputs import REMEDIES, outputs_of, with_remedies
from dss_tf.power.opf.program import Program, build_program
from dss_tf.power.opf.steps import Tactics

METHODS = ("start", "cold", "careful", "infeasible", "failed")
BY_START, BY_COLD, BY_CARE, INFEASIBLE, FAILED = range(len(METHODS))
WARM = Tactics(iterations=40, barrier=1e-4)
QUICK = Tactics(iterations=100)
CAREFUL = Tactics(iterations=250, patience=99, cold_slack=1.0, cold_barrier=1.0)
SHORT_STEPS = CAREFUL._replace(boundary=0.99, least_centring=0.1, reach=0.05, compliance=1e-11)
NEGLIGIBLE = 1e-3  # Of a case's largest remedy. The barrier leaves a trace of every other.
CLEARLY_SHORT = 100  # A shortfall of this many tolerances is no accident of rounding.


@dataclass(frozen=True)
class Optima:
    attempts: Attempts  # The last of each case.
    methods: np.ndarray  # [S]: one of the METHODS.
    remedies: np.ndarray  # [infeasible cases, REMEDIES, nodes], in the frame's unit.


class OpfSolver:
    def __init__(self, economics: Economics, tol: float = 1e-6, threads: int = 1) -> None:
        self.economics, self.tol, self.threads = economics, tol, threads
        self.frame = frame_of(economics)
        self.outputs = outputs_of(economics, self.frame)
        self.program = build_program(economics, self.frame, self.outputs)
        self.megawatts = self.frame.base * economics.grid.base_mva  # In the frame's unit.
        # The frame's unit may be larger than the user's, in which `tol` must hold too.
        self.feasibility = tol * min(1.0, 1 / self.frame.base)

        grid, units = economics.grid, economics.units
        self.is_chosen = np.isin(np.arange(len(grid.devices)), units.device[~units.is_scheduled])
        devices = grid.devices.assign(
            sign=grid.devices.sign.mask(self.is_chosen, 0.0),
            is_load=grid.devices.is_load & ~self.is_chosen,
        )
        self.builder = CaseBuilder(replace(grid, devices=devices))
        self.builder.sources = self.frame.order[self.frame.anchors]
        fixed = np.zeros((grid.nodes + 1, 2))  # NOWHERE is the spare last row.
        np.add.at(fixed, economics.unit_nodes, self.outputs.fixed.reshape(-1, 2))
        self._fixed = fixed[:-1].ravel()

    def demands(self, cases: Cases) -> Demands:
        economics, power = self.economics, cases.power.view(float) * (-1 / self.frame.base)
        power -= self._fixed
        voltages = np.where(economics.is_held, cases.setpoints, economics.voltage_bounds[:, 0])
        return Demands(power, voltages, cases.supplied, cases.outages)

    def compile(self) -> None:
        attempt(*self._arguments(QUICK, self.base_demands, COLD), np.arange(0), self._blank(0))

    @cached_property
    def base_demands(self) -> Demands:
        return self.demands(self.builder.base_case())

    def solve(self, demands: Demands) -> Optima:
        """From cold starts."""
        found = self.attempt_all(QUICK, demands, COLD)
        return self.finish(demands, found, np.zeros(len(found.x), bool))

    def attempt_all(self, tactics: Tactics, demands: Demands, starts: np.ndarray) -> Attempts:
        found = self._blank(len(demands.power))
        self.run(tactics, demands, starts, np.arange(len(found.x)), found)
        return found

    def finish(self, demands: Demands, found: Attempts, is_warm: np.ndarray) -> Optima:
        """Go on with the cases whose first attempt failed.

        A case is called infeasible only after a cold attempt, so no start changes that verdict.
        """
        methods = np.where(found.converged, np.where(is_warm, BY_START, BY_COLD), FAILED)

        def climb(method: int, tactics: Tactics, starts: np.ndarray, chosen: Any = True) -> None:
            queue = np.flatnonzero((methods == FAILED) & chosen)
            self.run(tactics, demands, starts, queue, found)
            methods[queue[found.converged[queue]]] = method

        climb(BY_COLD, QUICK, COLD, is_warm)
        if not len(left := np.flatnonzero(methods == FAILED)):
            return Optima(found, methods, np.zeros((0, len(REMEDIES), len(self.frame.order))))
        eased, remedies = self._diagnose(demands.of(left))
        found.iterations[left] += eased.iterations
        is_short = eased.converged & (remedies.sum(axis=(1, 2)) > CLEARLY_SHORT * self.feasibility)
        methods[left[is_short]] = INFEASIBLE
        if not is_short.all():
            climb(BY_CARE, CAREFUL, COLD)
            climb(BY_CARE, SHORT_STEPS, self._feasible_starts(len(methods), left, eased))
        remedies = remedies[is_short]
        remedies[remedies < NEGLIGIBLE * remedies.max(axis=(1, 2), keepdims=True)] = 0
        return Optima(found, methods, remedies)

    def run(
        self,
        tactics: Tactics,
        demands: Demands,
        starts: np.ndarray,
        queue: np.ndarray,
        results: Attempts,
        program: Program | None = None,
    ) -> None:
        """One attempt at each case in `queue`."""
        if not len(queue):
            return
        fixed = self._arguments(tactics, demands, starts, program)
        shares = np.array_split(queue, min(self.threads, -(-len(queue) // WIDTH)))
        run_tasks(lambda share: attempt(*fixed, share, results), shares, self.threads)

    def _arguments(
        self, tactics: Tactics, demands: Demands, starts: np.ndarray, program: Program | None = None
    ) -> tuple:
        tactics = tactics._replace(tol=self.tol, feasibility=self.feasibility)
        return program or self.program, self.frame.order, tactics, demands, starts

    def _blank(self, count: int) -> Attempts:
        return Attempts.blank(self.program, count)

    @cached_property
    def _eased(self) -> Program:
        loaded = self.builder.nodes[self.builder.is_load & (self.builder.nodes != NOWHERE)]
        outputs = with_remedies(self.outputs, np.isin(self.frame.order, loaded))
        return build_program(self.economics, self.frame, outputs)

    def _diagnose(self, demands: Demands) -> tuple[Attempts, np.ndarray]:
        """The least use of the remedies that lets each case keep every limit."""
        count = len(demands.power)
        eased = Attempts.blank(self._eased, count)
        for tactics in (QUICK, CAREFUL, SHORT_STEPS):
            self.run(tactics, demands, COLD, np.flatnonzero(~eased.converged), eased, self._eased)
        used = abs(eased.x[:, self.program.unknowns :]).reshape(count, len(REMEDIES), -1)
        return eased, np.where(demands.supplied[:, None], used[..., self.frame.place], 0.0)

    def _feasible_starts(self, count: int, cases: np.ndarray, eased: Attempts) -> np.ndarray:
        """Where the diagnosis ended, or cold if it failed, with cold prices."""
        unknowns, rows = self.program.unknowns, 4 * len(self.frame.order)
        cold = np.r_[self.frame.cold[self.frame.place].ravel(), self.outputs.cold]
        points = np.zeros((count, self.program.point_size), np.float32)
        points[cases, :unknowns] = cold
        points[cases[eased.converged], :unknowns] = eased.x[eased.converged, :unknowns]
        points[:, PRICE_P:rows:4], points[:, PRICE_Q:rows:4] = 1.0, 0.0
        return points
