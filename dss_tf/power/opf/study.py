"""An optimal power flow study: every scenario with every outage, solved batch by batch."""

import os
import time
from collections.abc import Iterator

import numpy as np
import scipy.sparse as sp

from dss_tf._support.simd.blas import one_blas_thread
from dss_tf._support.simd.threads import thread_count
from dss_tf.errors import InputError
from dss_tf.power.model.cases import QUANTITIES, SCALING, SETPOINT, Cases, P
from dss_tf.power.model.grid import some_of
from dss_tf.power.opf.economics import Economics
from dss_tf.power.opf.result import Found, OpfResult, OpfStats
from dss_tf.power.opf.solver import INFEASIBLE, METHODS, OpfSolver, Optima
from dss_tf.power.opf.starts.contest import WORTH_A_CONTEST, Contest, Predictor
from dss_tf.power.opf.starts.solved import Corrected, Nearest, SolvedCases
from dss_tf.power.opf.starts.trained import Trained, TrainedModel, shipped_for
from dss_tf.power.read.case_table import CaseBatch, CaseTable, OutageSource, ScenarioSource
from dss_tf.power.read.grids import GridLike
from dss_tf.power.read.opf.grids import open_economics

BATCH_NODES = 2**18  # Cases × nodes in a batch, which sets the memory of a streamed study.
WORTH_LOADING = 20_000  # Cases × nodes that repay reading a shipped network.
StartSource = str | os.PathLike[str] | TrainedModel


class OpfStudy:
    """Checks its arguments when it is made, and solves as it is iterated, once."""

    def __init__(
        self,
        grid: GridLike | Economics,
        scenarios: ScenarioSource,
        outages: OutageSource,
        tol: float,
        start: StartSource,
        threads: int | None,
    ) -> None:
        if not isinstance(tol, float | np.floating) or not 1e-10 <= tol <= 1e-2:
            raise InputError(f"The tolerance must be from 1e-10 to 1e-2: {tol!r}.")
        threads, economics = thread_count(threads), open_economics(grid)
        self.cases = CaseTable(economics.grid, scenarios, outages)
        self.solver = OpfSolver(economics, float(tol), threads)
        self.count, self.stats = self.cases.count, OpfStats()
        self.contest = self._contest(start)

    def _contest(self, start: StartSource) -> Contest:
        solver, count = self.solver, self.count
        if not isinstance(start, str) or start not in ("auto", "cold", "nearest"):
            return Contest(solver, count, [Trained.open(solver, start)])
        if start == "cold":
            return Contest(solver, count, [])
        solved = SolvedCases(solver, count)
        if start == "nearest":
            return Contest(solver, count, [Nearest(solved)], solved)
        shipped = shipped_for(solver) if count * len(solver.frame.order) >= WORTH_LOADING else []
        if count < WORTH_A_CONTEST:
            return Contest(solver, count, shipped)
        rivals: list[Predictor] = [Nearest(solved), Corrected(solved), *shipped]
        return Contest(solver, count, rivals, solved, may_be_cold=True)

    @property
    def notes(self) -> tuple[str, ...]:
        """Some come up only as the cases are read."""
        economics, (devices, quantities) = self.solver.economics, self.cases.table.targets.T
        table = economics.grid.devices
        is_free = ~economics.is_held[table.node.to_numpy()[devices]]
        is_idle = np.where(quantities == SETPOINT, is_free, self.solver.is_chosen[devices])
        names = table.index[devices] + "." + np.array(QUANTITIES, object)[quantities]
        idle = f"No effect, since the optimum decides them: {some_of(names[is_idle].tolist())}."
        return (*self.cases.notes, *economics.notes, *[idle] * bool(is_idle.any()))

    def __iter__(self) -> Iterator[OpfResult]:
        solver, stats = self.solver, self.stats
        for batch in self.cases.batches(max(64, BATCH_NODES // len(solver.frame.order))):
            cases = solver.builder.build(self.cases.table.targets, batch.values, batch.outages)
            began = time.perf_counter()
            with one_blas_thread():
                optima = self.contest.solve(solver.demands(cases))
            self._count(optima, time.perf_counter() - began)
            yield OpfResult(
                solver, batch.index, self._found(batch, cases, optima), stats, self.notes
            )

    def _count(self, optima: Optima, seconds: float) -> None:
        stats, ledger = self.stats, self.contest.ledger
        seconds += stats.learning_seconds + stats.prediction_seconds + stats.solver_seconds
        stats.cases += len(optima.methods)
        stats.iterations += int(optima.attempts.iterations.sum())
        for number, method in enumerate(METHODS):
            stats.finished_by[method] += int((optima.methods == number).sum())
        stats.started_from = dict(ledger.started_from)
        stats.learning_seconds, stats.prediction_seconds = ledger.learning, ledger.predicting
        stats.solver_seconds = seconds - ledger.learning - ledger.predicting
        if (saved := ledger.iterations_saved) is not None:
            stats.iterations_saved = saved
            stats.seconds_saved = saved * ledger.seconds_an_iteration
            stats.seconds_saved -= ledger.learning + ledger.predicting

    def _found(self, batch: CaseBatch, cases: Cases, optima: Optima) -> Found:
        attempts, is_lost = optima.attempts, optima.methods >= INFEASIBLE
        attempts.x[is_lost], attempts.multipliers[is_lost] = np.nan, 0
        count, places = len(is_lost), np.flatnonzero(optima.methods == INFEASIBLE)
        used = sp.coo_array(optima.remedies.reshape(-1, np.prod(optima.remedies.shape[1:])))
        return Found(
            batch.outage_labels,
            optima.methods,
            attempts.iterations,
            attempts.figures[:, 1] * max(1.0, self.solver.frame.base),
            cases.lost_load,
            attempts.x,
            cases.supplied,
            self._scheduled(batch.values),
            _sparse(attempts.multipliers),
            sp.csr_array((used.data, (places[used.row], used.col)), (count, used.shape[1])),
        )

    def _scheduled(self, values: np.ndarray) -> np.ndarray:
        units, targets = self.solver.economics.units, self.cases.table.targets
        devices = units.device[units.is_scheduled].to_numpy()
        own = np.tile(self.solver.builder.defaults[devices], (len(values), 1, 1))
        places, columns = np.nonzero(devices[:, None] == targets[:, 0])
        own[:, places, targets[columns, 1]] = values[:, columns]
        return own[..., P] * own[..., SCALING]


def _sparse(dense: np.ndarray) -> sp.csr_array:
    """Four times as fast as SciPy's own conversion."""
    places = np.flatnonzero(dense != 0)
    firsts = np.searchsorted(places, np.arange(len(dense) + 1) * dense.shape[1])
    return sp.csr_array(
        (dense.ravel()[places], places % max(1, dense.shape[1]), firsts), dense.shape
    )
