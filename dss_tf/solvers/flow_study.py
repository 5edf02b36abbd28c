"""A study: every scenario with every outage, solved batch by batch."""

import os
import time
from collections import Counter
from collections.abc import Iterator
from dataclasses import replace
from typing import Any, Protocol

import numpy as np

from dss_tf.errors import InputError
from dss_tf.graph import InteractionGraph
from dss_tf.power.cases import Cases
from dss_tf.power.encoding.view import NetworkGrid, as_grid, base_supply
from dss_tf.power.flow.solver import METHODS, FlowSolver
from dss_tf.power.formats.case_table import CaseTable, OutageSource, ScenarioSource
from dss_tf.power.formats.grids import GridLike, open_network
from dss_tf.power.network import Network
from dss_tf.solvers.flow_result import FlowStats, PowerFlowResult


class Predictor(Protocol):
    """A trained model, as `dss_tf.load` returns it."""

    def infer(self, graph: InteractionGraph) -> np.ndarray: ...


BATCH_VOLTAGES = 2**18  # Cases × nodes in a batch, which sets the memory of a streamed study.
RATED_BY = ("current", "power")
ModelSource = str | os.PathLike[str] | Predictor | None


class Study:
    """Checks its arguments when it is made, and solves as it is iterated, once."""

    def __init__(
        self,
        grid: GridLike,
        scenarios: ScenarioSource = None,
        outages: OutageSource = None,
        tol: float = 1e-8,
        *,
        model: ModelSource = None,
        q_limits: bool = False,
        voltage_limits: tuple[float, float] | None = None,
        rating: str | None = None,
    ) -> None:
        if not isinstance(tol, float | np.floating) or not 0 < tol < 1:
            raise InputError(f"The tolerance is per unit, and must be between 0 and 1: {tol!r}.")
        network = self.network = _with_limits(open_network(grid), voltage_limits, rating)
        self.cases = CaseTable(network, scenarios, outages)
        self.count, self.stats, self.past_limits = self.cases.count, FlowStats(), Counter[str]()
        self.tol, self.q_limits = float(tol), q_limits or network.q_limits
        self.model: Any = None if model is None else _power_flow_model(model)

    @property
    def notes(self) -> tuple[str, ...]:
        """Some come up only as the cases are read and solved."""
        exempt = (
            f"{slack} is past its reactive limits in {count:,} of {self.stats.cases:,} cases. "
            "It is a slack, which holds its voltage whatever its limits."
            for slack, count in (+self.past_limits).items()
        )
        return (*self.cases.notes, *exempt)

    def __iter__(self) -> Iterator[PowerFlowResult]:
        network = self.network
        solver = FlowSolver(network, self.tol, self.q_limits)
        as_trained = None if self.model is None else as_grid(network, base_supply(network))
        size = max(64, BATCH_VOLTAGES // network.nodes)
        for batch in self.cases.batches(size):
            cases = solver.builder.build(self.cases.table.targets, batch.values, batch.outages)
            starts = None if as_trained is None else self._predict(as_trained, cases)
            began = time.perf_counter()
            solved = solver.solve(cases, starts)
            self.stats.solver_seconds += time.perf_counter() - began
            self._count(solved.methods, solved.steps)
            if self.q_limits:
                self._count_past_limits(solved.slack_power.imag)
            yield PowerFlowResult(
                network, batch.index, batch.outage_labels, solved, self.stats, self.notes
            )

    def _predict(self, as_trained: NetworkGrid, cases: Cases) -> np.ndarray:
        """A model knows no islands, so those cases start as they would without it."""
        began, starts = time.perf_counter(), np.full(cases.power.shape, np.nan, complex)
        if len(whole := np.flatnonzero(cases.supplied.all(axis=1))):
            with np.errstate(all="ignore"):
                graph = as_trained.encode(cases.of(whole))
                starts[whole] = as_trained.voltages(self.model.infer(graph, warn=False))
        self.stats.network_starts += int(np.isfinite(starts).all(axis=1).sum())
        self.stats.network_seconds += time.perf_counter() - began
        return starts

    def _count_past_limits(self, reactive: np.ndarray) -> None:
        network, columns = self.network, ["min_q_mvar", "max_q_mvar"]
        limits = network.slacks[columns]
        if not network.shares_q:
            limits = network.regulators.groupby("node")[columns].sum().loc[network.slacks.node]
        low, high = limits.to_numpy().T
        past = np.maximum(low - reactive, reactive - high) > self.tol * network.base_mva
        self.past_limits.update(dict(zip(network.slacks.index, past.sum(axis=0), strict=True)))

    def _count(self, methods: np.ndarray, steps: np.ndarray) -> None:
        self.stats.cases += len(methods)
        self.stats.steps += int(steps.sum())
        for method, count in zip(
            METHODS, np.bincount(methods, minlength=len(METHODS)), strict=True
        ):
            self.stats.finished_by[method] += int(count)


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
