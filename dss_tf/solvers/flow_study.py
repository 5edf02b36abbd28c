"""A study: every scenario with every outage, solved batch by batch."""

import os
import time
from collections.abc import Iterator
from dataclasses import replace
from typing import Any

import numpy as np
import pandas as pd

from dss_tf.errors import InputError
from dss_tf.power.cases import CaseBuilder, Cases
from dss_tf.power.encoding.view import NetworkGrid, as_grid
from dss_tf.power.flow.solver import METHODS, FlowSolver
from dss_tf.power.formats.grids import open_network
from dss_tf.power.formats.outage_lists import INTACT, NOTHING, OutageReader, as_arrays
from dss_tf.power.formats.scenario_tables import read_scenarios
from dss_tf.power.network import NO_OUTAGE, Network
from dss_tf.solvers.flow_result import FlowStats, PowerFlowResult

BATCH_VOLTAGES = 2**18  # Cases × nodes in a batch, which sets the memory of a streamed study.
MAX_CASES = 100_000_000
RATED_BY = ("current", "power")


class Study:
    """Checks its arguments when it is made, and solves as it is iterated, once."""

    def __init__(
        self,
        grid: Any,
        scenarios: Any = None,
        outages: Any = None,
        tol: float = 1e-8,
        *,
        model: Any = None,
        q_limits: bool = False,
        voltage_limits: tuple[float, float] | None = None,
        rating: str | None = None,
    ) -> None:
        if not isinstance(tol, float | np.floating) or not 0 < tol < 1:
            raise InputError(f"The tolerance is per unit, and must be between 0 and 1: {tol!r}.")
        network = self.network = _with_limits(open_network(grid), voltage_limits, rating)
        self.table = read_scenarios(scenarios, network)
        self.listed = None if outages is None else OutageReader(network).read(outages)
        self.count = self.table.count * len(self.listed or [NOTHING])
        if self.count > MAX_CASES:
            raise InputError(f"The study has {self.count:,} cases; the limit is {MAX_CASES:,}.")
        self.tol, self.q_limits = float(tol), q_limits or network.q_limits
        self.model: Any = None if model is None else _power_flow_model(model)
        self.stats, self.notes = FlowStats(), (*network.notes, *self.table.notes)

    def __iter__(self) -> Iterator[PowerFlowResult]:
        network, listed = self.network, self.listed or [NOTHING]
        solver = FlowSolver(network, self.tol, self.q_limits)
        builder = CaseBuilder(network, self.q_limits)
        as_trained = None if self.model is None else as_grid(network)
        size = max(64, BATCH_VOLTAGES // network.nodes)
        labels, branches = as_arrays(listed)
        for block in self.table.blocks:
            total = len(block.labels) * len(listed)
            for first in range(0, total, size):
                rows, which = np.divmod(np.arange(first, min(first + size, total)), len(listed))
                outages = _merged(block.outages[rows], branches[which])
                cases = builder.build(self.table.targets, block.values[rows], outages)
                starts = None if as_trained is None else self._predict(as_trained, cases)
                began = time.perf_counter()
                solved = solver.solve(cases, starts)
                self.stats.solver_seconds += time.perf_counter() - began
                self._count(solved.methods, solved.steps)
                index = block.labels[rows].rename("scenario")
                if self.listed is not None:
                    index = pd.MultiIndex.from_arrays(
                        [index, labels[which]], names=["scenario", "outage"]
                    )
                names = _joined(block.outage_labels[rows], labels[which])
                yield PowerFlowResult(network, index, names, solved, self.stats, self.notes)

    def _predict(self, as_trained: NetworkGrid, cases: Cases) -> np.ndarray:
        """A model knows no islands, so those cases start as they would without it."""
        began, starts = time.perf_counter(), np.full(cases.power.shape, np.nan, complex)
        if len(whole := np.flatnonzero(cases.supplied.all(axis=1))):
            with np.errstate(all="ignore"):
                graph = as_trained.encode(cases.of(whole))
                starts[whole] = as_trained.voltages(self.model.infer(graph))
        self.stats.network_starts += int(np.isfinite(starts).all(axis=1).sum())
        self.stats.network_seconds += time.perf_counter() - began
        return starts

    def _count(self, methods: np.ndarray, steps: np.ndarray) -> None:
        self.stats.cases += len(methods)
        self.stats.steps += int(steps.sum())
        for method, count in zip(
            METHODS, np.bincount(methods, minlength=len(METHODS)), strict=True
        ):
            self.stats.finished_by[method] += int(count)


def _merged(first: np.ndarray, second: np.ndarray) -> np.ndarray:
    """Each row's distinct branches, and then NO_OUTAGE."""
    if (second == NO_OUTAGE).all():
        return first
    both = -np.sort(-np.hstack([first, second]))
    both[:, 1:][both[:, 1:] == both[:, :-1]] = NO_OUTAGE
    both = -np.sort(-both)
    return both[:, : max(1, (both != NO_OUTAGE).any(axis=0).sum())]


def _joined(first: np.ndarray, second: np.ndarray) -> np.ndarray:
    labels = np.where(second == INTACT, first, second)
    both = (first != INTACT) & (labels != first)
    labels[both] = first[both] + " + " + second[both]
    return labels


def _with_limits(network: Network, voltage_limits: Any, rating: str | None) -> Network:
    if rating is not None:
        if rating not in RATED_BY:
            raise InputError(f"The rating must be {' or '.join(RATED_BY)}: {rating!r}.")
        network = replace(network, branches=network.branches.assign(by_current=rating == "current"))
    if voltage_limits is not None:
        if np.shape(voltage_limits) != (2,) or not 0 <= voltage_limits[0] < voltage_limits[1] <= 2:
            raise InputError(f"Voltage limits are per unit, such as 0.9 1.1: {voltage_limits}.")
        low, high = map(float, voltage_limits)
        network = replace(network, buses=network.buses.assign(min_vm_pu=low, max_vm_pu=high))
    return network


def _power_flow_model(model: Any) -> Any:
    if isinstance(model, str | os.PathLike):
        from dss_tf.io.models import load  # Starts TensorFlow.

        model = load(model)
    problem = getattr(getattr(model, "problem", None), "name", None)
    if problem != "power_flow":
        raise InputError(f"The model must solve power_flow, and solves {problem or 'nothing'}.")
    return model
