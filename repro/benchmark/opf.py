"""Optimal power flow: iterations and time a scenario, for the peers and for each of our starts."""

import time
from collections.abc import Callable, Iterator
from typing import Any, NamedTuple

import numpy as np
import pandas as pd

import dss_tf
from dss_tf._support.files.documents import read_json
from dss_tf._support.networks import PRETRAINED
from dss_tf.power.model.grid import NO_OUTAGE
from dss_tf.power.opf.batches import OpfBatchSolver
from dss_tf.power.opf.lanes import Demands
from dss_tf.power.opf.sampling import Sampler
from dss_tf.power.opf.settings import OpfSettings
from dss_tf.power.opf.solver import WARM, OpfSolver
from dss_tf.power.opf.starts.encoding import base_point, fingerprint
from dss_tf.power.opf.starts.selection import BARRIERS, Predictor, StartSelector
from dss_tf.power.opf.starts.solved import Nearest, SolvedCases
from dss_tf.power.opf.starts.trained import SHIPPED, NetworkStart
from dss_tf.power.opf.steering import SteeringSource
from dss_tf.power.read.case_table import CaseTable
from repro.peers.opf import Ipopt, Runopp

Figures = dict[str, float]
PEER_SECONDS, PEER_CASES, REPEATS, TUNING = 10.0, 32, 3, 32


class Drawn(NamedTuple):
    table: pd.DataFrame
    demands: Demands
    points: np.ndarray


def feasible(sampler: Sampler, count: int, seed: list[int]) -> Drawn:
    tables, demands, points, _ = zip(
        *sampler.feasible(count, np.random.default_rng(seed)), strict=True
    )
    joined = Demands(*map(np.concatenate, zip(*demands, strict=True)))
    return Drawn(pd.concat(tables, ignore_index=True), joined, np.concatenate(points))


class BaseCase:
    name, barrier, cost = "base case", 1e-3, 0.0

    def __init__(self, solver: OpfSolver) -> None:
        self.point = base_point(solver)

    def fit(self) -> None:
        """There is nothing to learn."""

    def predict(self, demands: Demands) -> np.ndarray:
        return np.tile(self.point, (len(demands.power), 1))


def starts(sampler: Sampler, count: int, seed: int) -> Iterator[tuple[str, Predictor, float]]:
    """Each start, with its CPU-seconds of learning. Its barrier is tuned on cases of its own."""
    solver, began = sampler.solver, time.process_time()
    known, solved = feasible(sampler, count, [seed, 1]), SolvedCases(solver, count)
    solved.add(known.demands, known.points)
    spent = time.process_time() - began
    candidates: list[tuple[str, Predictor, float]] = [
        ("from the base case", BaseCase(solver), 0.0),
        (f"from the nearest of {len(solved.points):,}", Nearest(solved), spent),
    ]
    for path in sorted(PRETRAINED.glob(f"{SHIPPED}.json")):
        if (card := read_json(path))["fingerprint"] == fingerprint(solver):
            name = f"{card['network']} network, {'labels' if card['saw_labels'] else 'no labels'}"
            candidates.append(
                (name, NetworkStart.open(solver, path.stem), 60 * card["cost"]["cpu_minutes"])
            )
    tuning = feasible(sampler, min(count, TUNING * (1 + count // 512)), [seed, 2]).demands
    for name, candidate, seconds in candidates:
        candidate.fit()
        points = candidate.predict(tuning)
        tried = {x: solver.attempt_all(WARM._replace(barrier=x), tuning, points) for x in BARRIERS}
        candidate.barrier = min(BARRIERS, key=lambda x: tried[x].iterations.sum())
        yield name, candidate, seconds


def ours(
    solver: OpfSolver, test: Drawn, candidate: Predictor | None, steering: SteeringSource = True
) -> Figures:
    """From the table of scenarios to the checked costs: the least of a few runs, on one thread."""
    seconds: list[float] = []
    while len(seconds) < REPEATS and sum(seconds) < PEER_SECONDS:
        cases = CaseTable(solver.economics.grid, test.table)
        solve = OpfBatchSolver(
            solver.economics, cases, OpfSettings(solver.tol, "cold", steering), 1
        )
        solve.selector = StartSelector(solve.solver, cases.count, [candidate] if candidate else [])
        solve.selector.next_trial, began = cases.count, time.process_time()
        parts = [solve(batch) for batch in cases.batches(solve.batch_size)]
        costs = np.concatenate([part.cost for part in parts])
        seconds.append(time.process_time() - began)
    return {
        "iterations": sum(part.stats.iterations for part in parts) / cases.count,
        "time ms": 1e3 * min(seconds) / cases.count,
        "converged percent": 100 * np.isfinite(costs).mean(),
    }


def unchecked(solver: OpfSolver, test: Drawn, candidate: Predictor) -> Figures:
    """How good the prediction is by itself: the means of its error in cost, and of its largest
    violation of a balance or a limit."""
    still = WARM._replace(iterations=0, barrier=1e-12)
    own, best = (
        solver.attempt_all(still, test.demands, points).figures
        for points in (candidate.predict(test.demands), test.points)
    )
    return {
        "own gap percent": 100 * abs(own[:, 0] / best[:, 0] - 1).mean(),
        "own violation mva": own[:, 1].mean() * solver.megawatts,
    }


def peers(sampler: Sampler, test: Drawn, runopp_buses: int) -> Iterator[tuple[str, Figures]]:
    """On the first scenarios that cut no bus off. Building their models is not timed."""
    solver, grid = sampler.solver, sampler.solver.economics.grid
    cases = np.flatnonzero(test.demands.supplied.all(axis=1))[:PEER_CASES]
    values = test.table.drop(columns="outage", errors="ignore").to_numpy()
    buses = grid.buses.index.get_indexer(grid.devices.id.iloc[sampler.targets[:, 0]])
    costs = dss_tf.solve_opf(solver.economics, test.table.iloc[cases], start="cold").cost.to_numpy()

    def measured(solve: Callable[..., Any]) -> Figures:
        found, began = [], time.process_time()
        for case in cases:
            loads, out = np.zeros((len(grid.buses), 2)), test.demands.outages[case, 0]
            loads[buses, sampler.targets[:, 1]] = values[case]
            found.append(solve(loads, None if out == NO_OUTAGE else int(out)))
            if (seconds := time.process_time() - began) > PEER_SECONDS:
                break
        is_solved = np.array([x.converged for x in found])
        gaps = abs(np.array([x.cost for x in found]) / costs[: len(found)] - 1)[is_solved]
        return {
            "iterations": np.mean([x.iterations for x in found]),
            "time ms": 1e3 * seconds / len(found),
            "converged percent": 100 * is_solved.mean(),
            "relative cost difference": gaps.max() if len(gaps) else np.nan,
        }

    yield "Ipopt", measured(Ipopt(grid.source, solver.tol).solve)
    if grid.nodes <= runopp_buses:
        yield "pandapower runopp", measured(Runopp(grid.source).solve)
