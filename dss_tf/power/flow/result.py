"""The result of a power-flow study, in the user's ids and units."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import cached_property

import numpy as np
import pandas as pd

from dss_tf._support.simd.threads import run_tasks
from dss_tf.power.flow.batches import SolvedBatch
from dss_tf.power.flow.findings import Findings, Tally, plain
from dss_tf.power.flow.solver import METHODS
from dss_tf.power.flow.table_solver import TableSolver
from dss_tf.power.model import polar
from dss_tf.power.model.grid import Grid
from dss_tf.power.study.stats import StudyStats

TABLES = ["vm_pu", "va_degree", "loading_percent", "p_from_mw", "q_from_mvar", "p_to_mw"]
TABLES += ["q_to_mvar", "slack_p_mw", "slack_q_mvar", "gen_p_mw", "gen_q_mvar"]
Measure = Callable[[SolvedBatch], np.ndarray]


@dataclass(repr=False, eq=False)
class PowerFlowResult:
    """Start with `worst` and `by_outage`. `violations` has a row a violation.

    Every other table has a row a case. A case that failed is NaN, as is an unsupplied bus.
    """

    batches: Sequence[SolvedBatch]
    threads: int = 1  # For making the tables, each when it is first used.
    notes: tuple[str, ...] = ()

    def __repr__(self) -> str:
        counts = f"{len(self.index):,} cases, {self.converged.sum():,} converged"
        return f"PowerFlowResult({self.grid.name}: {counts})"

    @property
    def grid(self) -> Grid:
        return self.batches[0].solver.grid

    @cached_property
    def index(self) -> pd.Index:
        """Scenarios, or (scenario, outage) pairs if `outages` was given."""
        first, *others = (batch.cases.index for batch in self.batches)
        return first.append(others) if others else first

    @property
    def stats(self) -> StudyStats:
        return sum((batch.stats for batch in self.batches), StudyStats())

    def _joined(self, measure: Measure) -> np.ndarray:
        return np.concatenate(list(map(measure, self.batches)))

    def _series(self, name: str, measure: Measure) -> pd.Series:
        return pd.Series(self._joined(measure), self.index, name=name)

    def _table(self, columns: pd.Index, measure: Measure) -> pd.DataFrame:
        values = np.empty((len(self.index), len(columns)))
        ends = np.cumsum([batch.stats.cases for batch in self.batches])
        parts = list(zip(np.split(values, ends[:-1]), self.batches, strict=True))
        run_tasks(lambda part: np.copyto(part[0], measure(part[1])), parts, self.threads)
        return pd.DataFrame(values, self.index, columns, copy=False)

    @cached_property
    def outage_labels(self) -> np.ndarray:
        """All that is out in each case."""
        return self._joined(lambda x: x.cases.outage_labels)

    @cached_property
    def status(self) -> pd.Series:
        return self._series("status", lambda x: x.solved.status)

    @cached_property
    def converged(self) -> pd.Series:
        return self._series("converged", lambda x: x.solved.converged)

    @cached_property
    def iterations(self) -> pd.Series:
        """Chord and Newton steps, over all the attempts at a case."""
        return self._series("iterations", lambda x: x.solved.steps)

    @cached_property
    def mismatch_mva(self) -> pd.Series:
        """The largest error in P or Q at any bus."""
        return self._series("mismatch_mva", lambda x: x.solved.mismatch * self.grid.base_mva)

    @cached_property
    def lost_load_mw(self) -> pd.Series:
        return self._series("lost_load_mw", lambda x: x.solved.lost_load)

    @cached_property
    def lost_generation_mw(self) -> pd.Series:
        """What was scheduled on the generators that fail or are cut off."""
        return self._series("lost_generation_mw", lambda x: x.solved.lost_generation)

    @property
    def losses_mw(self) -> pd.Series:
        """In the branches and the DC lines."""
        return self.summary.losses_mw

    @cached_property
    def vm_pu(self) -> pd.DataFrame:
        return self._table(self.grid.buses.index, lambda x: x.by_bus(polar.magnitudes))

    @cached_property
    def va_degree(self) -> pd.DataFrame:
        return self._table(self.grid.buses.index, lambda x: x.by_bus(polar.degrees))

    @property
    def _branches(self) -> pd.Index:
        return self.grid.branches.index[self.batches[0].solver.shown_branches].rename("branch")

    @cached_property
    def loading_percent(self) -> pd.DataFrame:
        return self._table(self._branches, lambda x: x.flows().loading)

    @cached_property
    def p_from_mw(self) -> pd.DataFrame:
        return self._table(self._branches, lambda x: x.flows().power[0].real)

    @cached_property
    def q_from_mvar(self) -> pd.DataFrame:
        return self._table(self._branches, lambda x: x.flows().power[0].imag)

    @cached_property
    def p_to_mw(self) -> pd.DataFrame:
        return self._table(self._branches, lambda x: x.flows().power[1].real)

    @cached_property
    def q_to_mvar(self) -> pd.DataFrame:
        return self._table(self._branches, lambda x: x.flows().power[1].imag)

    @property
    def _solver(self) -> TableSolver:
        return self.batches[0].solver.solver

    @cached_property
    def slack_p_mw(self) -> pd.DataFrame:
        return self._table(self._solver.slacks, lambda x: x.solved.slack_power.real)

    @cached_property
    def slack_q_mvar(self) -> pd.DataFrame:
        return self._table(self._solver.slacks, lambda x: x.solved.slack_power.imag)

    @cached_property
    def gen_p_mw(self) -> pd.DataFrame:
        """What each unit injects, of those that hold a voltage or share the slack."""
        return self._table(self._solver.units, lambda x: x.solved.unit_power.real)

    @cached_property
    def gen_q_mvar(self) -> pd.DataFrame:
        return self._table(self._solver.units, lambda x: x.solved.unit_power.imag)

    @cached_property
    def balancing_mw(self) -> pd.DataFrame:
        """What each generator adds to its schedule, as its part of a distributed slack."""
        return self._table(self.batches[0].solver.sharers, lambda x: x.solved.balancing)

    @cached_property
    def tap_pos(self) -> pd.DataFrame:
        """Of the transformers whose taps a scenario or a controller moves."""
        taps = [f"{self.grid.taps[x].kind} {self.grid.taps[x].id}" for x in self._solver.moving]
        return self._table(pd.Index(taps, dtype=object), lambda x: x.solved.positions)

    @cached_property
    def tallies(self) -> list[Tally]:
        return run_tasks(SolvedBatch.tally, self.batches, self.threads)

    @cached_property
    def _findings(self) -> tuple[Findings, np.ndarray]:
        firsts = np.unique(self._joined(lambda x: x.cases.scenarios), return_index=True)[1]
        findings = Findings(self.batches[0].solver.limits, self.index[firsts].get_level_values(0))
        return findings, np.concatenate(list(map(findings.add, self.tallies)))

    @cached_property
    def worst(self) -> pd.DataFrame:
        """A row for each bus, rated branch and unit past a limit, in its worst case.

        Violations come first. `intact_value` is from the same scenario with nothing out.
        `scenarios` and `cases` count those in which it is past a limit, and `new_cases` those in
        which it is not when intact.
        """
        return self._findings[0].worst.reset_index(drop=True)

    @cached_property
    def by_outage(self) -> pd.DataFrame:
        """A row an outage: its failures and violations summed, and its extremes, over scenarios."""
        return self._findings[0].by_outage

    @cached_property
    def violations(self) -> pd.DataFrame:
        """The worst first, by the excess as a percentage of the limit."""
        findings, breaches = self._findings
        return plain(findings.violations(breaches[np.argsort(-breaches["excess"], kind="stable")]))

    @cached_property
    def summary(self) -> pd.DataFrame:
        def figure(name: str) -> np.ndarray:
            return np.concatenate([tally.figures[name] for tally in self.tallies])

        columns = {
            "outage": self.outage_labels,
            "status": self.status.to_numpy(),
            "finished_by": np.array(METHODS, object)[self._joined(lambda x: x.solved.methods)],
            "mismatch_mva": self.mismatch_mva.to_numpy(),
            "violations": pd.arrays.IntegerArray(figure("violations"), figure("failures")),
            **{x: figure(x) for x in ("max_loading_percent", "min_vm_pu", "max_vm_pu")},
            "lost_load_mw": figure("lost_load_mw"),
            "slack_p_mw": self._joined(lambda x: x.solved.slack_power.real.sum(axis=1)),
            "slack_q_mvar": self._joined(lambda x: x.solved.slack_power.imag.sum(axis=1)),
            "buses_at_q_limit": self._joined(lambda x: x.solved.limited),
            "new_violations": pd.arrays.IntegerArray(figure("new_violations"), figure("failures")),
            **{x: figure(x) for x in ("lost_generation_mw", "losses_mw")},
        }
        if self.index.nlevels > 1:
            del columns["outage"]
        return pd.DataFrame(columns, self.index, copy=False)
