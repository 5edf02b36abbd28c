"""Solve one batch of a study, in any thread or process."""

import os
import time
import uuid
from collections import Counter
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from functools import cached_property, partial
from typing import Any, NamedTuple, Protocol

import numpy as np
import pandas as pd

from dss_tf._support.networks import open_model
from dss_tf.errors import InputError
from dss_tf.graph import InteractionGraph
from dss_tf.power.encoding.view import PaperView, paper_view
from dss_tf.power.flow.references import base_supply
from dss_tf.power.flow.result import FlowStats, Headings, PowerFlowResult
from dss_tf.power.flow.solver import METHODS
from dss_tf.power.flow.table_solver import TableSolver
from dss_tf.power.model.cases import Cases
from dss_tf.power.model.grid import NO_OUTAGE, Grid
from dss_tf.power.read.case_table import CaseBatch
from dss_tf.power.read.outage_lists import INTACT
from dss_tf.power.study.findings import Limits


class Predictor(Protocol):
    """A trained model, as `dss_tf.load` returns it."""

    def infer(self, graph: InteractionGraph) -> np.ndarray: ...


ModelSource = str | os.PathLike[str] | Predictor | None


class Remarks(NamedTuple):
    """What a batch adds to the study's statistics and notes."""

    stats: FlowStats
    past_limits: Counter[str]  # Cases, by slack.
    voltages: tuple[float, float]  # The lowest and highest, if no bus has a limit.


@dataclass(frozen=True, eq=False)
class BatchSolver:
    """Only its fields travel to another process, which builds the rest once."""

    grid: Grid
    targets: np.ndarray
    tol: float
    q_limits: bool
    model: ModelSource
    token: str = field(default_factory=lambda: uuid.uuid4().hex)

    def __reduce__(self) -> tuple[Any, ...]:
        return type(self), (
            self.grid,
            self.targets,
            self.tol,
            self.q_limits,
            self.model,
            self.token,
        )

    @cached_property
    def solver(self) -> TableSolver:
        return TableSolver(self.grid, self.targets, self.tol, self.q_limits)

    @cached_property
    def headings(self) -> Headings:
        grid, devices = self.grid, self.grid.devices
        sharers = devices.index[(devices.slack_weight != 0) & grid.distributed]
        taps = [f"{grid.taps[x].kind} {grid.taps[x].id}" for x in self.solver.moving]
        return Headings(Limits(grid), self.solver.slacks, sharers, pd.Index(taps, dtype=object))

    @cached_property
    def predictor(self) -> Any:
        model = open_model(self.model)
        problem = getattr(getattr(model, "problem", None), "name", None)
        if model is not None and problem != "power_flow":
            raise InputError(f"The model must solve power_flow, and solves {problem or 'nothing'}.")
        return model

    @cached_property
    def _as_trained(self) -> PaperView:
        return paper_view(self.grid, base_supply(self.grid))

    def solve(self, batch: CaseBatch) -> PowerFlowResult:
        stats, began = FlowStats(len(batch.index)), time.perf_counter()
        predict = None if self.model is None else partial(self._predict, stats)
        solved, patches = self.solver.solve(batch.values, batch.outages, predict)
        stats.solver_seconds = time.perf_counter() - began - stats.network_seconds
        stats.steps, counts = (
            int(solved.steps.sum()),
            np.bincount(solved.methods, None, len(METHODS)),
        )
        stats.finished_by = dict(zip(METHODS, counts.tolist(), strict=True))
        firsts = np.flatnonzero(np.diff(batch.scenarios, prepend=-1))
        values = batch.values[firsts] if len(firsts) < len(batch.values) else batch.values
        intact = partial(self.solve_intact, [(batch.scenarios[firsts], values)])
        more = patches, self.headings, batch.scenarios, intact
        return PowerFlowResult(
            self.grid, batch.index, batch.outage_labels, solved, stats, (), *more
        )

    def solve_intact(self, parts: Sequence[tuple[np.ndarray, np.ndarray]]) -> PowerFlowResult:
        """Each part has the numbers of some scenarios, and their values."""
        numbers, firsts = np.unique(np.concatenate([own for own, _ in parts]), return_index=True)
        values = np.concatenate([own for _, own in parts])[firsts]
        solved, patches = self.solver.solve(values, np.full((len(values), 1), NO_OUTAGE))
        labels, more = np.full(len(values), INTACT, object), (patches, self.headings, numbers)
        return PowerFlowResult(self.grid, pd.Index(numbers), labels, solved, FlowStats(), (), *more)

    def _predict(self, stats: FlowStats, cases: Cases) -> np.ndarray:
        """A model knows no islands, so those cases start as they would without it."""
        began, starts = time.perf_counter(), np.full(cases.power.shape, np.nan, complex)
        if len(whole := np.flatnonzero(cases.supplied.all(axis=1))):
            with np.errstate(all="ignore"):
                graph = self._as_trained.encode(cases.of(whole))
                starts[whole] = self._as_trained.voltages(self.predictor.infer(graph, check=False))
        stats.network_starts += int(np.isfinite(starts).all(axis=1).sum())
        stats.network_seconds += time.perf_counter() - began
        return starts

    def remarks(self, result: PowerFlowResult) -> Remarks:
        grid, limits = self.grid, self.headings.limits
        past, span = Counter[str](), (np.nan, np.nan)
        if self.q_limits:
            columns, slacks = ["min_q_mvar", "max_q_mvar"], grid.slacks
            ranges = slacks[columns]
            if not grid.shares_q:
                ranges = grid.regulators.groupby("node")[columns].sum().loc[slacks.node]
            (low, high), reactive = (
                ranges.to_numpy().T,
                result.slack_q_mvar[slacks.index].to_numpy(),
            )
            is_past = np.maximum(low - reactive, reactive - high) > self.tol * grid.base_mva
            past.update(dict(zip(slacks.index, is_past.sum(axis=0).tolist(), strict=True)))
        if np.isnan(limits.low).all() and np.isnan(limits.high).all():
            sizes = result.vm_pu.to_numpy()
            span = np.fmin.reduce(sizes, axis=None), np.fmax.reduce(sizes, axis=None)
        return Remarks(result.stats, past, span)


def work_on(
    solver: BatchSolver, finish: Callable[[PowerFlowResult], Any], batch: CaseBatch
) -> tuple[Remarks, Any]:
    result = solver.solve(batch)
    return solver.remarks(result), finish(result)


_kept: dict[str, BatchSolver] = {}


def work_elsewhere(solver: BatchSolver, *arguments: Any) -> tuple[Remarks, Any]:
    """In another process, where each batch brings a bare copy of the solver."""
    if solver.token not in _kept:
        _kept.clear()
    return work_on(_kept.setdefault(solver.token, solver), *arguments)
