"""A study: every scenario with every outage, solved batch by batch on every core."""

from collections import Counter, deque
from collections.abc import Callable, Iterable, Iterator, Sequence
from concurrent.futures import Executor, Future, ThreadPoolExecutor
from dataclasses import replace
from itertools import cycle
from typing import Any

import numpy as np

from dss_tf._support.simd.blas import one_blas_thread
from dss_tf._support.simd.threads import thread_count
from dss_tf.errors import InputError
from dss_tf.power.flow.batches import BatchSolver, ModelSource, Remarks, work_elsewhere, work_on
from dss_tf.power.flow.result import FlowStats, PowerFlowResult
from dss_tf.power.flow.settings import choose_slack, with_limits
from dss_tf.power.read.case_table import CaseTable, OutageSource, ScenarioSource
from dss_tf.power.read.grids import GridLike, open_network

BATCH_VOLTAGES = 2**18  # Cases × nodes in a batch, which sets the memory of a streamed study.
AHEAD = 2  # Batches that wait, for each worker.


class Study:
    """Checks its arguments when it is made, and solves as it is iterated, once."""

    def __init__(
        self,
        source: GridLike,
        scenarios: ScenarioSource = None,
        outages: OutageSource = None,
        tol: float = 1e-8,
        *,
        model: ModelSource = None,
        q_limits: bool = False,
        voltage_limits: tuple[float, float] | None = None,
        rating: str | None = None,
        also: Iterable[str] = (),
        slack: str | None = None,
        max_loading: float | None = None,
        emergency_rating: str | float | None = None,
        fixed_taps: bool = False,
        threads: int | None = None,
    ) -> None:
        if not isinstance(tol, float | np.floating) or not 0 < tol < 1:
            raise InputError(f"The tolerance is per unit, and must be between 0 and 1: {tol!r}.")
        self.threads = thread_count(threads) if model is None else 1  # A model has its own.
        grid = choose_slack(open_network(source), slack)
        grid = replace(grid, tap_controls=()) if fixed_taps else grid
        grid = with_limits(grid, voltage_limits, rating, max_loading, emergency_rating)
        self.grid = grid
        self.cases = CaseTable(grid, scenarios, outages, switching=True, also=also)
        self.count, self.stats = self.cases.count, FlowStats()
        self.tol, self.q_limits = float(tol), q_limits or grid.q_limits
        self.solver = BatchSolver(grid, self.cases.table.targets, self.tol, self.q_limits, model)
        self.model, self.headings = self.solver.predictor, self.solver.headings
        self.past_limits = Counter[str]()
        self.lowest = self.highest = np.nan

    @property
    def notes(self) -> tuple[str, ...]:
        """Some come up only as the cases are read and solved."""
        notes = [
            f"{slack} is past its reactive limits in {count:,} of {self.stats.cases:,} cases. "
            "It is a slack, which holds its voltage whatever its limits."
            for slack, count in (+self.past_limits).items()
        ]
        if not np.isnan(self.lowest):
            notes.append(
                "No bus has a voltage limit, so none is checked. The voltages range from "
                f"{self.lowest:.3f} to {self.highest:.3f} per unit. "
                "Set limits with --voltage-limits, or voltage_limits in Python."
            )
        return (*self.cases.notes, *notes)

    def __iter__(self) -> Iterator[PowerFlowResult]:
        for result in self.map(lambda result: result):
            yield replace(result, stats=self.stats, notes=self.notes)

    def map(
        self, finish: Callable[[PowerFlowResult], Any], helpers: Sequence[Executor] = ()
    ) -> Iterator[Any]:
        """`finish` of each batch, in order. Threads and other processes take them in turn."""
        with one_blas_thread():
            yield from self._in_turns(finish, helpers)

    def _in_turns(
        self, finish: Callable[[PowerFlowResult], Any], helpers: Sequence[Executor]
    ) -> Iterator[Any]:
        workers, largest = (
            self.threads + len(helpers),
            max(64, BATCH_VOLTAGES // self.grid.nodes),
        )
        rounds = -(-self.count // (workers * largest))
        batches = self.cases.batches(max(min(64, largest), -(-self.count // (workers * rounds))))
        if workers == 1:
            for batch in batches:
                yield self._take(*work_on(self.solver, finish, batch))
            return
        threads, waiting = ThreadPoolExecutor(self.threads, "dss_tf"), deque[Future]()
        turns = [(x, work_elsewhere) for x in helpers] + [(threads, work_on)] * self.threads
        try:
            for batch, (pool, work) in zip(batches, cycle(turns)):
                waiting.append(pool.submit(work, self.solver, finish, batch))
                if len(waiting) > AHEAD * workers:
                    yield self._take(*waiting.popleft().result())
            while waiting:
                yield self._take(*waiting.popleft().result())
        finally:
            threads.shutdown(cancel_futures=True)

    def _take(self, remarks: Remarks, finished: Any) -> Any:
        for name, value in vars(remarks.stats).items():
            if name != "finished_by":
                setattr(self.stats, name, getattr(self.stats, name) + value)
        for method, count in remarks.stats.finished_by.items():
            self.stats.finished_by[method] += count
        self.past_limits.update(remarks.past_limits)
        self.lowest = np.fmin(self.lowest, remarks.voltages[0])
        self.highest = np.fmax(self.highest, remarks.voltages[1])
        return finished
