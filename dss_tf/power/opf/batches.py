"""From a batch of a study's cases to their result."""

import numpy as np
import scipy.sparse as sp

from dss_tf._support.simd.blas import one_blas_thread
from dss_tf._support.simd.threads import thread_count
from dss_tf.errors import InputError, some_of
from dss_tf.power.model.cases import QUANTITIES, SCALING, SETPOINT, P, Q
from dss_tf.power.model.economics import Economics
from dss_tf.power.model.grid import require
from dss_tf.power.opf.equations import VIOLATION
from dss_tf.power.opf.result import OpfResult, Solutions
from dss_tf.power.opf.solver import OpfSolver
from dss_tf.power.opf.starts.selection import StartSource, selector_for
from dss_tf.power.read.case_table import CaseBatch, CaseTable
from dss_tf.status import Status

BATCH_NODES = 2**18  # Cases × nodes in a batch, which sets the memory of a streamed study.


class OpfBatchSolver:
    """Checks its arguments when it is made. It learns starts from the batches that it has solved,
    so one thread calls it at a time. It spreads each batch over `threads` by itself."""

    def __init__(
        self,
        economics: Economics,
        cases: CaseTable,
        tol: float = 1e-6,
        start: StartSource = "auto",
        threads: int | None = None,
    ) -> None:
        if not isinstance(tol, float | np.floating) or not 1e-10 <= tol <= 1e-2:
            raise InputError(f"The tolerance must be from 1e-10 to 1e-2: {tol!r}.")
        self.solver = OpfSolver(economics, float(tol), thread_count(threads))
        if len(economics.stores) and cases.table.count > 1:
            raise InputError(
                f"{some_of(list(economics.batteries))}: each scenario is dispatched on its own, so "
                "stored energy would be spent again in every row. Set `controllable` to False and "
                "give the schedule in a column such as storage.0.p_mw, or solve one row at a time."
            )
        self.targets = cases.table.targets
        self.notes = (*economics.notes, *self._check_columns())
        self.selector = selector_for(self.solver, cases.count, start)
        self.batch_size = max(64, BATCH_NODES // economics.grid.nodes)
        self.numbers_a_case = self.solver.program.unknowns

    def _check_columns(self) -> list[str]:
        """Refuse a column that sets a power which the solver chooses, and note other idle ones."""
        economics, (devices, quantities) = self.solver.economics, self.targets.T
        table, is_chosen = economics.grid.devices, self.solver.is_chosen[devices]
        names = table.index[devices] + "." + np.array(QUANTITIES, object)[quantities]
        require(
            ~(is_chosen & np.isin(quantities, (P, SCALING))),
            names,
            "the optimum decides this unit's power, up to the grid's max_p_mw (PMAX), so the "
            "column would be ignored. Drop it. To fix the power instead, set `controllable` to "
            "False, or switch the unit off and subtract its power from load.BUS.p_mw",
        )
        is_free = ~economics.is_held[table.node.to_numpy()[devices]]
        is_unit = np.isin(devices, economics.units.device)
        idle = names[(quantities == SETPOINT) & is_free | (quantities == Q) & is_unit].tolist()
        return [f"No effect, since the optimum decides them: {some_of(idle)}."] if idle else []

    def __call__(self, batch: CaseBatch) -> OpfResult:
        """The result's `stats` are of this batch alone."""
        solver = self.solver
        cases = solver.builder.build(self.targets, batch.values, batch.outages)
        demands = solver.demands(cases)
        with one_blas_thread():
            optima, stats = self.selector.solve(demands)
        attempts, is_unsolved = optima.attempts, optima.status != Status.CONVERGED
        attempts.x[is_unsolved], attempts.multipliers[is_unsolved] = np.nan, 0
        solutions = Solutions(
            outage_labels=batch.outage_labels,
            status=optima.status,
            finished_by=optima.finished_by,
            iterations=attempts.iterations,
            violation=attempts.figures[:, VIOLATION] * max(1.0, solver.indexing.base),
            lost_load=cases.lost_load,
            x=attempts.x,
            parts=demands.parts,
            scheduled=self._scheduled(batch.values),
            multipliers=_sparse(attempts.multipliers),
            remedies=optima.remedies,
        )
        return OpfResult(solver, batch.index, solutions, stats, self.notes)

    def _scheduled(self, values: np.ndarray) -> np.ndarray:
        units, targets = self.solver.economics.units, self.targets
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
