"""Solve one batch of a power-flow study, in any thread or process."""

import time
from collections.abc import Callable
from dataclasses import dataclass
from functools import cached_property
from typing import Protocol, Self

import numpy as np
import pandas as pd

from dss_tf._support.networks import Source, open_model
from dss_tf.errors import InputError
from dss_tf.graph import InteractionGraph
from dss_tf.power.encoding.view import PaperView, paper_view
from dss_tf.power.flow.findings import Tally
from dss_tf.power.flow.limits import Limits
from dss_tf.power.flow.references import base_supply
from dss_tf.power.flow.solver import METHODS, Solved
from dss_tf.power.flow.table_solver import Patch, TableSolver
from dss_tf.power.model import polar
from dss_tf.power.model.branch_flows import Flows, branch_flows
from dss_tf.power.model.cases import Cases
from dss_tf.power.model.grid import NO_OUTAGE, NOWHERE, Grid
from dss_tf.power.read.case_table import CaseBatch
from dss_tf.power.read.outage_lists import INTACT
from dss_tf.power.study.stats import StudyStats
from dss_tf.status import Status

FAILURES = {
    "diverged": Status.NOT_CONVERGED,
    "hunting": Status.HUNTING,
    "no_slack": Status.NO_SLACK,
}


class Predictor(Protocol):
    """A trained model, as `dss_tf.load` returns it."""

    def infer(self, graph: InteractionGraph, *, check: bool) -> np.ndarray: ...


ModelSource = Source | Predictor | None


class BatchSolver:
    """Only its arguments travel to another process, which builds the rest once."""

    def __init__(self, grid: Grid, targets: np.ndarray, tol: float, model: ModelSource) -> None:
        self.grid, self.targets, self.tol, self.model = grid, targets, tol, model

    def __reduce__(self) -> tuple[type[Self], tuple[Grid, np.ndarray, float, ModelSource]]:
        return type(self), (self.grid, self.targets, self.tol, self.model)

    @cached_property
    def solver(self) -> TableSolver:
        return TableSolver(self.grid, self.targets, self.tol, self.grid.q_limits)

    @cached_property
    def sharers(self) -> pd.Index:
        """Of a distributed slack."""
        return self.grid.devices.index[
            (self.grid.devices.slack_weight != 0) & self.grid.distributed
        ]

    @cached_property
    def limits(self) -> Limits:
        return Limits(
            self.grid, self.solver.units, self.sharers.union(self.solver.slacks), self.tol
        )

    @cached_property
    def shown_branches(self) -> np.ndarray | slice:
        is_shown = (self.grid.branches.kind != "xward").to_numpy()
        return slice(None) if is_shown.all() else is_shown

    @cached_property
    def predictor(self) -> tuple[Predictor, PaperView] | None:
        if self.model is None:
            return None
        model: Predictor = open_model(self.model)
        if (problem := getattr(getattr(model, "problem", None), "name", None)) != "power_flow":
            raise InputError(f"The model must solve power_flow, and solves {problem or 'nothing'}.")
        return model, paper_view(self.grid, base_supply(self.grid))

    def __call__(self, batch: CaseBatch) -> "SolvedBatch":
        began, count, predicted, seconds = time.perf_counter(), len(batch.index), 0, 0.0

        def predict(cases: Cases) -> np.ndarray:
            """A model knows no islands, so those cases start as they would without it."""
            nonlocal predicted, seconds
            since, starts = time.perf_counter(), np.full(cases.power.shape, np.nan, complex)
            if self.predictor and len(whole := np.flatnonzero(cases.supplied.all(axis=1))):
                model, view = self.predictor
                with np.errstate(all="ignore"):
                    graph = view.encode(cases.of(whole))
                    starts[whole] = view.voltages(model.infer(graph, check=False))
            predicted += int(np.isfinite(starts).all(axis=1).sum())
            seconds += time.perf_counter() - since
            return starts

        starts = predict if self.predictor else None
        solved, patches = self.solver.solve(batch.values, batch.outages, starts)
        methods = np.bincount(solved.methods, minlength=len(METHODS)).tolist()
        stats = StudyStats(
            cases=count,
            started_from={"classical": count - predicted, "network": predicted},
            finished_by=dict(zip(METHODS, methods, strict=True)),
            iterations=int(solved.steps.sum()),
            prediction_seconds=seconds,
            solver_seconds=time.perf_counter() - began - seconds,
        )
        if len(firsts := np.flatnonzero(np.diff(batch.scenarios, prepend=-1))) < count:
            batch = batch._replace(values=batch.values[firsts])
        return SolvedBatch(self, batch, solved, patches, stats)


@dataclass(frozen=True)
class SolvedBatch:
    solver: BatchSolver
    cases: CaseBatch  # With a row of values for each scenario, and not for each case.
    solved: Solved
    patches: list[Patch]
    stats: StudyStats

    def by_bus(self, measure: Callable[[np.ndarray, np.ndarray], None]) -> np.ndarray:
        def of(grid: Grid, voltages: np.ndarray) -> np.ndarray:
            nodes, values = grid.buses.node.to_numpy(), np.empty(voltages.shape)
            measure(voltages.ravel(), values.ravel())
            if np.array_equal(nodes, np.arange(grid.nodes)):
                return values
            return np.where(nodes == NOWHERE, np.nan, values.take(nodes, axis=1))

        values = of(self.solver.grid, self.solved.voltages)
        for patch in self.patches:
            values[patch.rows] = of(patch.grid, patch.voltages)
        return values

    def flows(self) -> Flows:
        power, loading = branch_flows(self.solver.grid, self.solved.voltages, self.solved.outages)
        for rows, grid, voltages, outages, changes in self.patches:
            power[:, rows], loading[rows] = branch_flows(grid, voltages, outages, changes)
        return Flows(power[..., self.solver.shown_branches], loading[:, self.solver.shown_branches])

    def _measures(self) -> tuple[np.ndarray, dict[str, np.ndarray]]:
        """The values of the checks, and each case's extremes."""
        (power, loading), voltages = self.flows(), self.by_bus(polar.magnitudes)
        losses = power.sum(axis=2).real.sum(axis=0) + self.solved.other_losses
        extremes = {
            "losses_mw": np.where(self.solved.converged, losses, np.nan),
            "max_loading_percent": np.fmax.reduce(loading, axis=1, initial=np.nan),
            "min_vm_pu": np.fmin.reduce(voltages, axis=1),
            "max_vm_pu": np.fmax.reduce(voltages, axis=1),
        }
        units = self.solved.unit_power
        return np.hstack([loading, voltages, units.imag, units.real]), extremes

    def tally(self) -> Tally:
        cases, solved, (values, extremes) = self.cases, self.solved, self._measures()
        has_outage, twins = cases.outage_labels != INTACT, cases.scenarios - cases.scenarios[0]
        rows, count = np.flatnonzero(~has_outage), len(values)
        if np.array_equal(twins[rows], np.arange(len(cases.values))):
            intact, before = values[rows], {name: x[rows] for name, x in extremes.items()}
        else:
            nothing_out = np.full((len(cases.values), 1), NO_OUTAGE)
            again = self.solver.solver.solve(cases.values, nothing_out)
            intact, before = SolvedBatch(self.solver, cases, *again, self.stats)._measures()
        breaches, peaks = self.solver.limits.judge(values, has_outage, intact, twins)
        figures = {
            "cases": np.ones(count, int),
            "failures": ~solved.converged,
            **{name: solved.status == status for name, status in FAILURES.items()},
            "violations": np.bincount(breaches["outage"], minlength=count),
            "new_violations": np.bincount(breaches["outage"][breaches["is_new"]], minlength=count),
            "lost_load_mw": solved.lost_load,
            "lost_generation_mw": solved.lost_generation,
        }
        both = extremes | {f"intact_{name}": x[twins] for name, x in before.items()}
        return Tally(
            cases.scenarios, cases.outage_labels, figures | extremes, both, breaches, peaks
        )
