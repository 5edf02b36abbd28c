"""Optimal power flows on one grid: from a start, then cold, then a diagnosis, then with care."""

from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np
import scipy.sparse as sp

from dss_tf._support.simd.doubles import WIDTH
from dss_tf._support.simd.threads import run_tasks
from dss_tf.power.model.cases import CaseBuilder, Cases
from dss_tf.power.model.economics import Economics
from dss_tf.power.model.grid import NOWHERE
from dss_tf.power.opf.indexing import PRICE_P, PRICE_Q, indexing_of
from dss_tf.power.opf.iterations import attempt
from dss_tf.power.opf.lanes import COLD, Attempts, Demands
from dss_tf.power.opf.outputs import REMEDIES, outputs_of, with_remedies
from dss_tf.power.opf.program import Program, build_program
from dss_tf.power.opf.steps import Options
from dss_tf.status import Status

# The attempt that converged, or else why none did.
STAGES = ("start", "cold", "careful", "infeasible", "failed")
WARM = Options(iterations=40, barrier=1e-4)
QUICK = Options(iterations=100)
CAREFUL = Options(iterations=250, patience=99, cold_slack=1.0, cold_barrier=1.0)
SHORT_STEPS = CAREFUL._replace(
    boundary=0.99, least_centring=0.1, max_vm_step=0.05, regularisation=1e-11
)
NEGLIGIBLE = 1e-3  # Of a case's largest remedy. The barrier leaves a trace of every other.
CLEARLY_SHORT = 100  # A shortfall of this many tolerances is no accident of rounding.


@dataclass(frozen=True)
class Optima:
    attempts: Attempts  # The last of each case.
    status: np.ndarray  # [S], of `Status`.
    finished_by: np.ndarray  # [S], of the `STAGES`.
    remedies: sp.csr_array  # [S, REMEDIES × nodes], in the internal unit.


class OpfSolver:
    def __init__(self, economics: Economics, tol: float = 1e-6, threads: int = 1) -> None:
        self.economics, self.tol, self.threads = economics, tol, threads
        self.indexing = indexing_of(economics)
        self.outputs = outputs_of(economics, self.indexing)
        self.program = build_program(economics, self.indexing, self.outputs)
        self.megawatts = self.indexing.base * economics.grid.base_mva  # In the internal unit.
        # The internal unit may be larger than the user's, in which `tol` must hold too.
        self.feasibility = tol * min(1.0, 1 / self.indexing.base)

        grid, units = economics.grid, economics.units
        self.is_chosen = np.isin(np.arange(len(grid.devices)), units.device[~units.is_scheduled])
        devices = grid.devices.assign(
            sign=grid.devices.sign.mask(self.is_chosen, 0.0),
            is_load=grid.devices.is_load & ~self.is_chosen,
        )
        self.builder = CaseBuilder(replace(grid, devices=devices))
        self.builder.sources = self.indexing.order[self.indexing.references]
        fixed = np.zeros((grid.nodes + 1, 2))  # NOWHERE is the spare last row.
        np.add.at(fixed, economics.unit_nodes, self.outputs.fixed.reshape(-1, 2))
        self._fixed = fixed[:-1].ravel()

    def demands(self, cases: Cases) -> Demands:
        economics, power = self.economics, cases.power.view(float) * (-1 / self.indexing.base)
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

    def attempt_all(self, options: Options, demands: Demands, starts: np.ndarray) -> Attempts:
        found = self._blank(len(demands.power))
        self.run(options, demands, starts, np.arange(len(found.x)), found)
        return found

    def finish(self, demands: Demands, found: Attempts, is_warm: np.ndarray) -> Optima:
        """Go on with the cases whose first attempt failed.

        A case is called infeasible only after a cold attempt, so no start changes that verdict.
        """
        count = len(is_warm)
        stages = np.where(found.converged, np.where(is_warm, "start", "cold"), "failed")
        stages = stages.astype(object)

        def retry(stage: str, options: Options, starts: np.ndarray, cases: np.ndarray) -> None:
            queue = cases[~found.converged[cases]]
            self.run(options, demands, starts, queue, found)
            stages[queue[found.converged[queue]]] = stage

        retry("cold", QUICK, COLD, np.flatnonzero(is_warm))
        status = np.full(count, np.array(Status.NOT_CONVERGED, object))
        remedies = sp.csr_array((count, len(REMEDIES) * self.economics.grid.nodes))
        if len(left := np.flatnonzero(~found.converged)):
            elastic, used = self._diagnose(demands.of(left))
            found.iterations[left] += elastic.iterations
            is_short = elastic.converged & (used.sum(axis=1) > CLEARLY_SHORT * self.feasibility)
            status[left[is_short]], stages[left[is_short]] = Status.INFEASIBLE, "infeasible"
            if not is_short.all():
                retry("careful", CAREFUL, COLD, left[~is_short])
                starts = self._feasible_starts(count, left, elastic)
                retry("careful", SHORT_STEPS, starts, left[~is_short])
            matters = is_short[:, None] & (used >= NEGLIGIBLE * used.max(axis=1, keepdims=True))
            rows, columns = np.nonzero(matters)
            remedies = sp.csr_array((used[matters], (left[rows], columns)), remedies.shape)
        status[found.converged] = Status.CONVERGED
        return Optima(found, status, stages, remedies)

    def run(
        self,
        options: Options,
        demands: Demands,
        starts: np.ndarray,
        queue: np.ndarray,
        results: Attempts,
        program: Program | None = None,
    ) -> None:
        """One attempt at each case in `queue`."""
        if not len(queue):
            return
        fixed = self._arguments(options, demands, starts, program)
        shares = np.array_split(queue, min(self.threads, -(-len(queue) // WIDTH)))
        run_tasks(lambda share: attempt(*fixed, share, results), shares, self.threads)

    def _arguments(
        self, options: Options, demands: Demands, starts: np.ndarray, program: Program | None = None
    ) -> tuple:
        options = options._replace(tol=self.tol, feasibility=self.feasibility)
        return program or self.program, self.indexing.order, options, demands, starts

    def _blank(self, count: int) -> Attempts:
        return Attempts.blank(self.program, count)

    @cached_property
    def _elastic(self) -> Program:
        loaded = self.builder.nodes[self.builder.is_load & (self.builder.nodes != NOWHERE)]
        outputs = with_remedies(self.outputs, np.isin(self.indexing.order, loaded))
        return build_program(self.economics, self.indexing, outputs)

    def _diagnose(self, demands: Demands) -> tuple[Attempts, np.ndarray]:
        """The least use of the remedies that lets each case keep every limit."""
        count = len(demands.power)
        elastic = Attempts.blank(self._elastic, count)
        for options in (QUICK, CAREFUL, SHORT_STEPS):
            self.run(
                options, demands, COLD, np.flatnonzero(~elastic.converged), elastic, self._elastic
            )
        used = abs(elastic.x[:, self.program.unknowns :]).reshape(count, len(REMEDIES), -1)
        used = np.where(demands.supplied[:, None], used[..., self.indexing.place], 0.0)
        return elastic, used.reshape(count, -1)

    def _feasible_starts(self, count: int, cases: np.ndarray, elastic: Attempts) -> np.ndarray:
        """Where the diagnosis ended, or cold if it failed, with cold prices."""
        unknowns, rows = self.program.unknowns, 4 * len(self.indexing.order)
        cold = np.r_[self.indexing.cold[self.indexing.place].ravel(), self.outputs.cold]
        points = np.zeros((count, self.program.point_size), np.float32)
        points[cases, :unknowns] = cold
        points[cases[elastic.converged], :unknowns] = elastic.x[elastic.converged, :unknowns]
        points[:, PRICE_P:rows:4], points[:, PRICE_Q:rows:4] = 1.0, 0.0
        return points
