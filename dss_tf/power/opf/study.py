"""An optimal power flow study: every scenario with every outage, solved batch by batch."""

from collections.abc import Iterator

from dss_tf.power.model.economics import Economics
from dss_tf.power.opf.batches import OpfBatchSolver
from dss_tf.power.opf.result import OpfResult
from dss_tf.power.opf.starts.selection import StartSource
from dss_tf.power.read.case_table import CaseTable, OutageSource, ScenarioSource
from dss_tf.power.read.grids import GridLike
from dss_tf.power.read.opf.grids import open_economics
from dss_tf.power.study.stats import StudyStats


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
        economics = open_economics(grid)
        self.cases = CaseTable(economics.grid, scenarios, outages)
        self.solve = OpfBatchSolver(economics, self.cases, tol, start, threads)
        self.solver, self.count, self.stats = self.solve.solver, self.cases.count, StudyStats()

    @property
    def notes(self) -> tuple[str, ...]:
        """Some come up only as the cases are read."""
        return (*self.cases.notes, *self.solve.notes)

    def __iter__(self) -> Iterator[OpfResult]:
        for result in map(self.solve, self.cases.batches(self.solve.batch_size)):
            self.stats += result.stats
            yield result
