"""From a batch of a study's cases to their result."""

import time
from dataclasses import replace

import numpy as np
import scipy.sparse as sp

from dss_tf._support.simd.blas import one_blas_thread
from dss_tf._support.simd.threads import thread_count
from dss_tf.errors import InputError, some_of
from dss_tf.power.model.cases import Quantity
from dss_tf.power.model.economics import Economics
from dss_tf.power.model.grid import NOWHERE
from dss_tf.power.opf.conditions import Conditions
from dss_tf.power.opf.equations import VIOLATION
from dss_tf.power.opf.horizon import Horizon
from dss_tf.power.opf.lanes import Demands
from dss_tf.power.opf.outage_flows import Contingencies, OutageFlows
from dss_tf.power.opf.planning import Plan
from dss_tf.power.opf.result import OpfResult, Solutions
from dss_tf.power.opf.security import Securing
from dss_tf.power.opf.settings import OpfSettings
from dss_tf.power.opf.solver import STAGES, OpfSolver
from dss_tf.power.opf.starts.selection import selector_for
from dss_tf.power.opf.widening import widened
from dss_tf.power.read.case_table import CaseBatch, CaseTable
from dss_tf.power.study.stats import StudyStats
from dss_tf.power.study.totals import Totals
from dss_tf.status import Status

BATCH_NODES = 2**18  # Cases × nodes in a batch, which sets the memory of a streamed study.


class OpfBatchSolver:
    """Checks its arguments when it is made. It learns starts from the batches that it has solved,
    so one thread calls it at a time. It spreads each batch over `threads` by itself."""

    def __init__(
        self,
        economics: Economics,
        cases: CaseTable,
        settings: OpfSettings,
        threads: int | None = None,
    ) -> None:
        economics = widened(economics, cases, settings.storage, settings.shed_cost)
        self.solver = OpfSolver(
            economics, float(settings.tol), thread_count(threads), settings.steering
        )
        self.conditions, self.settings = Conditions(self.solver, cases.table.targets), settings
        self.selector = selector_for(self.solver, cases.count, settings.start)
        self.shared = None if settings.secure is None else Contingencies(self.conditions, settings)
        self.most = (
            len(economics.grid.ends) if settings.switching is True else int(settings.switching)
        )
        self.notes = (
            *economics.notes,
            *self._idle_columns(cases),
            *(self.shared.notes if self.shared else ()),
        )
        self.numbers_a_case, self.totals = self.solver.program.unknowns, Totals()
        self.batch_size = max(
            64, BATCH_NODES // max(economics.grid.nodes, self.numbers_a_case // 4)
        )
        if self.shared or self.most:  # Slow enough for each case to move the progress bar.
            self.batch_size = 1 if self.most else max(1, 1000 // economics.grid.nodes)
        self.horizon, self.cases = None, cases if len(economics.stores) else None
        if self.cases:
            if self.most:
                raise InputError(
                    "`switching` takes each row alone, and stored energy ties the rows."
                )
            self.horizon = Horizon(self.conditions, cases.table.hours_a_row or 1.0)
            window = self.horizon.kept * cases.count // cases.table.count
            self.batch_size = window * max(1, self.batch_size // 2 // window)

    def _idle_columns(self, cases: CaseTable) -> list[str]:
        economics, columns = self.solver.economics, cases.table.columns
        devices, quantities = columns.targets.T
        nodes = economics.grid.devices.node.to_numpy()[
            np.where(quantities == Quantity.IN_SERVICE, 0, devices)
        ]
        is_unit = np.isin(devices, np.delete(self.conditions.devices, self.conditions.shed))
        idle = {
            "the optimum decides them": (quantities == Quantity.SETPOINT)
            & ~economics.is_held[nodes]
            | (quantities == Quantity.Q) & is_unit,
            "the unit is off, and no in_service column turns it on": (quantities >= Quantity.MIN_P)
            & (nodes == NOWHERE)
            & columns.is_named,
        }
        names = {
            cause: list(dict.fromkeys(columns.names[own & columns.used]))
            for cause, own in idle.items()
        }
        return [f"No effect, since {cause}: {some_of(own)}." for cause, own in names.items() if own]

    def __call__(self, batch: CaseBatch) -> OpfResult:
        """The result's `stats` are of this batch alone."""
        solver, began = self.solver, time.perf_counter()
        ahead, own = batch, slice(len(batch.index))
        if self.cases and self.horizon:
            histories = self.cases.count // self.cases.table.count
            ahead = self.cases.batch(
                int(batch.scenarios[0]) * histories, own.stop + self.horizon.length * histories
            )
        every, is_on, lost_load = self.conditions.of(ahead.values, ahead.outages)
        demands = every.of(own)
        stored = np.zeros((len(batch.index), len(solver.economics.stores)))
        with one_blas_thread():
            if self.horizon:
                plan = Plan(self.conditions, self.shared, batch, solver.unsolved(len(stored)))
                stats = StudyStats(len(stored), {"cold": len(stored)})
                self._roll(plan, ahead, every, stored)
            else:
                optima, stats = self.selector.solve(demands)
                self.conditions.settle(optima.attempts, demands)
                plan = Plan(self.conditions, self.shared, batch, optima)
                for case in range(len(stored) if self.shared or self.most else 0):
                    plan.improve(case, demands.of(slice(case, case + 1)), self.most)
        optima, attempts = plan.optima, plan.optima.attempts
        is_unsolved = (optima.status != Status.CONVERGED) & (optima.status != Status.UNSECURED)
        attempts.x[is_unsolved], attempts.multipliers[optima.status != Status.CONVERGED] = np.nan, 0
        optima.finished_by[is_unsolved & (optima.status != Status.INFEASIBLE)] = "failed"
        stats = replace(
            stats,
            finished_by={stage: int((optima.finished_by == stage).sum()) for stage in STAGES},
            iterations=int(attempts.iterations.sum()),
            solver_seconds=time.perf_counter()
            - began
            - stats.learning_seconds
            - stats.prediction_seconds,
        )
        asked = ["security_cost"] * bool(self.shared) + ["switching_saving"] * bool(self.most)
        changes = np.zeros(len(stored), [(name, float) for name in asked])
        for name in asked:
            changes[name] = getattr(plan, name)
        is_infeasible = sp.diags_array(1.0 * (optima.status == Status.INFEASIBLE))
        solutions = Solutions(
            outage_labels=batch.outage_labels,
            values=batch.values,
            codes=plan.codes,
            status=optima.status,
            finished_by=optima.finished_by,
            iterations=attempts.iterations,
            violation=attempts.figures[:, VIOLATION] * max(1.0, solver.indexing.base),
            lost_load=lost_load[own],
            x=attempts.x,
            parts=demands.parts,
            is_on=is_on[own],
            multipliers=_sparse(attempts.multipliers),
            remedies=sp.csr_array(is_infeasible @ optima.remedies),
            blocking=sp.csr_array(is_infeasible @ optima.blocking),
            stored=stored,
            changes=changes,
        )
        return OpfResult(self.conditions, batch.index, solutions, plan.lists, stats, self.notes)

    def _roll(self, plan: Plan, ahead: CaseBatch, every: Demands, stored: np.ndarray) -> None:
        """Each outage has a history of its own. `totals` carry the energy to the next batch."""
        assert self.horizon is not None and self.cases is not None
        horizon, optima, resting = self.horizon, plan.optima, np.ones(len(stored), bool)
        histories = self.cases.count // self.cases.table.count
        energies = self.totals.arrays.setdefault(
            "energy", np.tile(horizon.stores.e_mwh, (histories, 1))
        )
        for start in range(0, len(stored), horizon.kept * histories):
            for history, energy in enumerate(energies):
                asked = np.arange(start + history, len(ahead.index), histories)[: horizon.length]
                window = horizon.solve(every.of(asked), energy)
                cases, kept = asked[window.rows[window.rows < horizon.kept]], asked[: horizon.kept]
                if len(cases) and window.attempts.converged[0]:
                    optima.attempts.put(cases, window.attempts.of(slice(len(cases))))
                    optima.status[cases] = Status.CONVERGED
                    if self.shared:
                        flows = [
                            OutageFlows(self.shared, ahead.values[x], ahead.outages[x])
                            for x in asked[window.rows]
                        ]
                        if all(0 in x.kept for x in flows):
                            securing = Securing(
                                flows, window.demands, window.attempts, window.links
                            )
                            plan.secure(cases, securing, securing.run())
                        else:
                            optima.status[cases] = Status.NO_SLACK
                    stored[cases] = horizon.gained(optima.attempts.x[cases])
                resting[cases], stored[kept] = False, energy + stored[kept].cumsum(axis=0)
                energy[:] = stored[kept[-1]]
        if len(left := np.flatnonzero(resting)):
            alone = self.solver.solve(horizon.at_rest(every.of(left)))
            optima.status[left], optima.finished_by[left] = Status.INFEASIBLE, "infeasible"
            optima.status[left[alone.status == Status.NOT_CONVERGED]] = Status.NOT_CONVERGED
            spread = sp.eye_array(len(stored), format="csc")[:, left]
            plan.optima = replace(
                optima, remedies=spread @ alone.remedies, blocking=spread @ alone.blocking
            )


def _sparse(dense: np.ndarray) -> sp.csr_array:
    """Four times as fast as SciPy's own conversion."""
    places = np.flatnonzero(dense != 0)
    firsts = np.searchsorted(places, np.arange(len(dense) + 1) * dense.shape[1])
    return sp.csr_array(
        (dense.ravel()[places], places % max(1, dense.shape[1]), firsts), dense.shape
    )
