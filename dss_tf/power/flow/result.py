"""The result of a power-flow study, in the user's ids and units."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from functools import cached_property

import numpy as np
import pandas as pd

from dss_tf._support.simd.threads import run_tasks
from dss_tf.power.flow.solver import FAILED, METHODS, Solved
from dss_tf.power.flow.table_solver import Patch
from dss_tf.power.model import polar
from dss_tf.power.model.branch_flows import Flows, branch_flows
from dss_tf.power.model.grid import NOWHERE, Grid
from dss_tf.power.read.outage_lists import INTACT
from dss_tf.power.study.findings import (
    Findings,
    Limits,
    Measures,
    Tally,
    excess_percent,
    find_breaches,
    find_peaks,
    violation_table,
)
from dss_tf.status import Status

TABLES = ["vm_pu", "va_degree", "loading_percent", "p_from_mw", "q_from_mvar", "p_to_mw"]
TABLES += ["q_to_mvar", "slack_p_mw", "slack_q_mvar"]


@dataclass
class FlowStats:
    cases: int = 0
    network_starts: int = 0  # Cases that started from a model's prediction.
    finished_by: dict[str, int] = field(default_factory=lambda: dict.fromkeys(METHODS, 0))
    steps: int = 0  # Chord and Newton steps, over all cases.
    network_seconds: float = 0.0
    solver_seconds: float = 0.0  # Summed over the threads.


@dataclass(frozen=True)
class Headings:
    """What all the batches of a study share."""

    limits: Limits
    slacks: pd.Index
    sharers: pd.Index  # Of a distributed slack.
    taps: pd.Index  # Those that a scenario or a controller moves.

    @classmethod
    def of(cls, grid: Grid) -> "Headings":
        return cls(Limits(grid), grid.slacks.index, pd.Index([]), pd.Index([]))


@dataclass(frozen=True, repr=False, eq=False)
class PowerFlowResult:
    """Start with `worst` and `by_outage`. `violations` has a row a violation.

    Every other table has a row a case. A case that failed is NaN, as is an unsupplied bus.
    """

    grid: Grid
    index: pd.Index  # Scenarios, or (scenario, outage) pairs if `outages` was given.
    outage_labels: np.ndarray  # All that is out in each case.
    solved: Solved
    stats: FlowStats
    notes: tuple[str, ...]
    patches: Sequence[Patch] = ()
    headings: Headings | None = None
    scenarios: np.ndarray | None = None  # [S]: the number of each case's scenario, rising.
    solve_intact: Callable[[], "PowerFlowResult"] | None = None  # Each scenario with nothing out.
    threads: int = 1

    def __repr__(self) -> str:
        counts = f"{len(self.index):,} cases, {(self.solved.methods != FAILED).sum():,} converged"
        return f"PowerFlowResult({self.grid.name}: {counts})"

    @cached_property
    def status(self) -> pd.Series:
        return pd.Series(self.solved.status, self.index, name="status")

    @cached_property
    def _headings(self) -> Headings:
        return self.headings or Headings.of(self.grid)

    @cached_property
    def mismatch_mva(self) -> pd.Series:
        """The largest error in P or Q at any bus."""
        mismatch = self.solved.mismatch * self.grid.base_mva
        return pd.Series(mismatch, self.index, name="mismatch_mva")

    @cached_property
    def lost_load_mw(self) -> pd.Series:
        return pd.Series(self.solved.lost_load, self.index, name="lost_load_mw")

    @cached_property
    def lost_generation_mw(self) -> pd.Series:
        """What was scheduled on the generators that fail or are cut off."""
        return pd.Series(self.solved.lost_generation, self.index, name="lost_generation_mw")

    @cached_property
    def losses_mw(self) -> pd.Series:
        """In the branches and the DC lines."""
        losses = self.p_from_mw.to_numpy().sum(axis=1) + self.p_to_mw.to_numpy().sum(axis=1)
        losses = np.where(~self.solved.converged, np.nan, losses + self.solved.other_losses)
        return pd.Series(losses, self.index, name="losses_mw")

    @cached_property
    def vm_pu(self) -> pd.DataFrame:
        return self._by_bus(polar.magnitudes)

    @cached_property
    def va_degree(self) -> pd.DataFrame:
        return self._by_bus(polar.degrees)

    def _by_bus(self, measure: Callable[[np.ndarray, np.ndarray], None]) -> pd.DataFrame:
        def of(grid: Grid, voltages: np.ndarray) -> np.ndarray:
            nodes, values = grid.buses.node.to_numpy(), np.empty(voltages.shape)
            parts = (np.array_split(x.ravel(), self.threads) for x in (voltages, values))
            run_tasks(lambda pair: measure(*pair), list(zip(*parts, strict=True)), self.threads)
            if np.array_equal(nodes, np.arange(grid.nodes)):
                return values
            return np.where(nodes == NOWHERE, np.nan, values.take(nodes, axis=1))

        values = of(self.grid, self.solved.voltages)
        for patch in self.patches:
            values[patch.rows] = of(patch.grid, patch.voltages)
        return pd.DataFrame(values, self.index, self.grid.buses.index)

    @cached_property
    def _flows(self) -> Flows:
        flows = branch_flows(self.grid, self.solved.voltages, self.solved.outages)
        for rows, *patch in self.patches:
            flows.power[:, rows], flows.loading[rows] = branch_flows(*patch)  # type: ignore[arg-type]
        return flows

    def _by_branch(self, values: np.ndarray) -> pd.DataFrame:
        labels = self.grid.branches.index
        if self._headings.limits.branches < len(labels):
            shown = (self.grid.branches.kind != "xward").to_numpy()
            labels, values = labels[shown], values.compress(shown, axis=1)
        return pd.DataFrame(values, self.index, labels.rename("branch"))

    @cached_property
    def loading_percent(self) -> pd.DataFrame:
        return self._by_branch(self._flows.loading)

    @cached_property
    def p_from_mw(self) -> pd.DataFrame:
        return self._by_branch(self._flows.power[0].real)

    @cached_property
    def q_from_mvar(self) -> pd.DataFrame:
        return self._by_branch(self._flows.power[0].imag)

    @cached_property
    def p_to_mw(self) -> pd.DataFrame:
        return self._by_branch(self._flows.power[1].real)

    @cached_property
    def q_to_mvar(self) -> pd.DataFrame:
        return self._by_branch(self._flows.power[1].imag)

    @cached_property
    def slack_p_mw(self) -> pd.DataFrame:
        return pd.DataFrame(self.solved.slack_power.real, self.index, self._headings.slacks)

    @cached_property
    def slack_q_mvar(self) -> pd.DataFrame:
        return pd.DataFrame(self.solved.slack_power.imag, self.index, self._headings.slacks)

    @cached_property
    def balancing_mw(self) -> pd.DataFrame:
        """What each generator adds to its schedule, as its part of a distributed slack."""
        return pd.DataFrame(self.solved.balancing, self.index, self._headings.sharers)

    @cached_property
    def tap_pos(self) -> pd.DataFrame:
        """Of the transformers whose taps a scenario or a controller moves."""
        return pd.DataFrame(self.solved.positions, self.index, self._headings.taps)

    @cached_property
    def _scenarios(self) -> np.ndarray:
        given = self.scenarios
        return pd.factorize(self.index.get_level_values(0))[0] if given is None else given

    @cached_property
    def _intact(self) -> tuple["PowerFlowResult | None", np.ndarray]:
        """The result that has each case's scenario with nothing out, if not this, and its row."""
        which = np.unique(self._scenarios, return_inverse=True)[1]
        own = np.flatnonzero(self.outage_labels == INTACT)
        if np.array_equal(which[own], np.arange(which.max() + 1)):
            return None, own[which]
        return (self.solve_intact(), which) if self.solve_intact else (None, np.arange(len(which)))

    @cached_property
    def _measures(self) -> Measures:
        return Measures(self.loading_percent.to_numpy(), self.vm_pu.to_numpy())

    @property
    def _compared(self) -> tuple[Limits, Measures, np.ndarray, Measures, np.ndarray]:
        (intact, twins), has_outage = self._intact, self.outage_labels != INTACT
        return self._headings.limits, self._measures, has_outage, (intact or self)._measures, twins

    @cached_property
    def _breaches(self) -> np.ndarray:
        return find_breaches(*self._compared)

    @cached_property
    def _extremes(self) -> dict[str, np.ndarray]:
        loading, voltages = self._measures
        return {
            "losses_mw": self.losses_mw.to_numpy(),
            "max_loading_percent": np.fmax.reduce(loading, axis=1, initial=np.nan),
            "min_vm_pu": np.fmin.reduce(voltages, axis=1),
            "max_vm_pu": np.fmax.reduce(voltages, axis=1),
        }

    @cached_property
    def _figures(self) -> dict[str, np.ndarray]:
        cases, count = self._breaches["case"], len(self.index)
        return {
            "cases": np.ones(count, int),
            "failures": ~self.solved.converged,
            "hunting": self.solved.status == Status.HUNTING,
            "no_slack": self.solved.status == Status.NO_SLACK,
            "violations": np.bincount(cases, minlength=count),
            "new_violations": np.bincount(cases[self._breaches["is_new"]], minlength=count),
            "lost_load_mw": self.solved.lost_load,
            "lost_generation_mw": self.solved.lost_generation,
        } | self._extremes

    @cached_property
    def tally(self) -> Tally:
        """What `Findings` adds up over the batches of a study."""
        (intact, twins), labels = self._intact, (self.index.get_level_values(0), self.outage_labels)
        before = {f"intact_{name}": x[twins] for name, x in (intact or self)._extremes.items()}
        peaks = find_peaks(*self._compared, labels)
        return Tally(self._scenarios, *labels, self._figures | before, self._breaches, peaks)

    @cached_property
    def _findings(self) -> Findings:
        (findings := Findings(self.grid)).add(self.tally)
        return findings

    @cached_property
    def worst(self) -> pd.DataFrame:
        """A row for each bus and rated branch, in its worst case. Violations come first.

        `intact_value` is from the same scenario with nothing out. `scenarios` and `cases` count
        those in which it is past a limit, and `new_cases` those in which it is not when intact.
        """
        return self._findings.worst

    @cached_property
    def by_outage(self) -> pd.DataFrame:
        """A row an outage: its failures and violations summed, and its extremes, over scenarios."""
        return self._findings.by_outage

    @cached_property
    def violations(self) -> pd.DataFrame:
        """The worst first, by the excess as a percentage of the limit."""
        own = self._breaches[np.argsort(-excess_percent(self._breaches), kind="stable")]
        labels = self.index.get_level_values(0)[own["case"]], self.outage_labels[own["case"]]
        return violation_table(self._headings.limits, own, *labels)

    @cached_property
    def summary(self) -> pd.DataFrame:
        solved, figures = self.solved, self._figures

        def count(name: str) -> pd.arrays.IntegerArray:
            return pd.arrays.IntegerArray(figures[name], figures["failures"].copy())

        columns = {
            **({"outage": self.outage_labels} if self.index.nlevels == 1 else {}),
            "status": self.status.to_numpy(),
            "finished_by": np.array(METHODS, object)[solved.methods],
            "mismatch_mva": self.mismatch_mva.to_numpy(),
            "violations": count("violations"),
            **{x: figures[x] for x in ("max_loading_percent", "min_vm_pu", "max_vm_pu")},
            "lost_load_mw": solved.lost_load,
            "slack_p_mw": solved.slack_power.real.sum(axis=1),
            "slack_q_mvar": solved.slack_power.imag.sum(axis=1),
            "buses_at_q_limit": solved.limited,
            "new_violations": count("new_violations"),
            **{x: figures[x] for x in ("lost_generation_mw", "losses_mw")},
        }
        return pd.DataFrame(columns, self.index)
