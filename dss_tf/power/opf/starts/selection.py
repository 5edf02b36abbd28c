"""Which start a study uses: they are tried on the same few cases, and the cheapest takes the rest.

Costs are counted in iterations and not in seconds, so that a study gives the same numbers twice.
"""

import os
import time
from collections.abc import Sequence
from dataclasses import replace
from typing import Protocol

import numpy as np

from dss_tf.power.opf.lanes import COLD, Attempts, Demands
from dss_tf.power.opf.solver import QUICK, WARM, OpfSolver, Optima
from dss_tf.power.opf.starts.solved import Nearest, SolvedCases
from dss_tf.power.opf.starts.trained import NetworkStart, TrainedModel, shipped_for
from dss_tf.power.study.stats import StudyStats

TRIAL = 16  # Cases.
FIRST = 32  # The cases that are solved before anything is learned from them.
GROWTH = 8  # Trials come each time that the solved cases have grown this much,
LONGEST_GAP = 16_384  # or after this many.
REPAYS = 12 * TRIAL  # With fewer cases left, a trial would cost more than it could save.
WORTH_LOADING = 20_000  # Cases × nodes that repay reading a shipped network.
BARRIERS = (1e-6, 1e-5, 1e-4, 1e-3, 1e-2)
StartSource = str | os.PathLike[str] | TrainedModel


class Predictor(Protocol):
    name: str
    barrier: float  # The better the prediction, the smaller it can be.
    cost: float  # Of one prediction, in iterations.

    def fit(self) -> None: ...

    def predict(self, demands: Demands) -> np.ndarray: ...


class StartSelector:
    """For a study of `count` cases. With `solved`, the candidates learn from them as it goes."""

    def __init__(
        self,
        solver: OpfSolver,
        count: int,
        candidates: Sequence[Predictor],
        solved: SolvedCases | None = None,
        may_be_cold: bool = False,
    ) -> None:
        self.solver, self.count, self.candidates, self.solved = solver, count, candidates, solved
        self.may_be_cold, self.done = may_be_cold, 0
        self.chosen = candidates[0] if candidates and solved is None else None
        self.next_trial = count if not candidates else 0 if solved is None else FIRST
        self.cold_cases = self.cold_iterations = 0  # Of the cold attempts that converged.

    def solve(self, demands: Demands) -> tuple[Optima, StudyStats]:
        self.solver.compile()  # Or the stats would take compiling for iterating.
        count = len(demands.power)
        found, is_warm = Attempts.blank(self.solver.program, count), np.zeros(count, bool)
        stats, starts = StudyStats(count), np.empty_like(found.points)
        # Shuffled, so that the first cases solved are spread over the whole of a time series.
        waiting = np.random.default_rng(0).permutation(count)
        while len(waiting):
            if self.done >= self.next_trial:
                stats += self._choose(demands.of(waiting[:TRIAL]))
            size = self.next_trial - self.done
            if self.solved is not None:
                size = min(size, max(FIRST, count // 8, count - len(waiting)))
            queue, waiting = np.sort(waiting[:size]), waiting[size:]
            is_warm[queue] = self.chosen is not None
            stats += self._attempt(demands, starts, queue, found)

        overhead, saved, seconds = stats.learning_seconds + stats.prediction_seconds, None, None
        spent = found.iterations[is_warm].sum()
        pace = stats.solver_seconds / max(1, found.iterations.sum())
        optima = self.solver.finish(demands, found, is_warm)
        if self.cold_cases:
            # A warm attempt that was not kept saved nothing, and its iterations were lost.
            kept = (optima.finished_by == "start").sum()
            saved = float(kept * self.cold_iterations / self.cold_cases - spent)
            seconds = float(saved * pace - overhead)
        return optima, replace(stats, iterations_saved=saved, seconds_saved=seconds)

    def _attempt(
        self, demands: Demands, starts: np.ndarray, queue: np.ndarray, found: Attempts
    ) -> StudyStats:
        chosen, began = self.chosen, time.perf_counter()
        if chosen is not None:
            starts[queue] = chosen.predict(demands.of(queue))
        predicted = time.perf_counter()
        options = QUICK if chosen is None else WARM._replace(barrier=chosen.barrier)
        self.solver.run(options, demands, COLD if chosen is None else starts, queue, found)
        solved, good = time.perf_counter(), queue[found.converged[queue]]
        if self.solved is not None:
            self.solved.add(demands.of(good), found.points[good])
        if chosen is None:
            self._count_cold(found.iterations[good])
        self.done += len(queue)
        return StudyStats(
            started_from={chosen.name if chosen else "cold": len(queue)},
            prediction_seconds=predicted - began,
            solver_seconds=solved - predicted,
            learning_seconds=time.perf_counter() - solved,
        )

    def _count_cold(self, iterations: np.ndarray) -> None:
        self.cold_cases += len(iterations)
        self.cold_iterations += int(iterations.sum())

    def _choose(self, cases: Demands) -> StudyStats:
        began, left = time.perf_counter(), self.count - self.done
        self.next_trial = self.done + min(max(FIRST, (GROWTH - 1) * self.done), LONGEST_GAP)
        if self.solved is None:
            self.next_trial = self.count
        is_worth_it = left >= REPAYS and len(cases.power) == TRIAL
        if (self.solved is None or self.solved.seen) and (is_worth_it or not self.may_be_cold):
            for candidate in self.candidates:
                candidate.fit()
            self.chosen = self._cheapest(cases) if is_worth_it else self.candidates[0]
        return StudyStats(learning_seconds=time.perf_counter() - began)

    def _cheapest(self, cases: Demands) -> Predictor | None:
        if not self.cold_cases:
            first = self.solver.attempt_all(QUICK, cases, COLD)
            self._count_cold(first.iterations[first.converged])
        cold, tried = self.cold_iterations / max(1, self.cold_cases), {}
        for candidate in self.candidates:
            points = candidate.predict(cases)
            at = int(np.argmin(abs(np.log(BARRIERS) - np.log(candidate.barrier))))
            for barrier in BARRIERS[max(0, at - 1) : at + 2]:
                options = WARM._replace(barrier=barrier)
                tried[candidate, barrier] = self.solver.attempt_all(options, cases, points)
        # A case that no start solves is probably infeasible, and says nothing about them.
        is_fair = np.any([found.converged for found in tried.values()], axis=0)
        for found in tried.values():
            found.converged[self.solver.may_be_one_of_many(found)] = False
        costs = {
            key: (found.iterations + cold * ~found.converged + key[0].cost)[is_fair].sum()
            for key, found in tried.items()
        }
        for candidate, barrier in sorted(costs, key=costs.__getitem__, reverse=True):
            candidate.barrier = barrier
        best = min(costs, key=costs.__getitem__)
        # Only the first candidate learns as the study goes on, so another that has lost is out.
        self.candidates = [x for x in self.candidates if x in (self.candidates[0], best[0])]
        return None if self.may_be_cold and costs[best] >= cold * is_fair.sum() else best[0]


def selector_for(solver: OpfSolver, count: int, start: StartSource) -> StartSelector:
    if not isinstance(start, str) or start not in ("auto", "cold", "nearest"):
        return StartSelector(solver, count, [NetworkStart.open(solver, start)])
    if start == "cold":
        return StartSelector(solver, count, [])
    solved = SolvedCases(solver, count)
    if start == "nearest":
        return StartSelector(solver, count, [Nearest(solved)], solved)
    shipped = shipped_for(solver) if count * solver.economics.grid.nodes >= WORTH_LOADING else []
    if count < FIRST + REPAYS:
        return StartSelector(solver, count, shipped)
    candidates: list[Predictor] = [Nearest(solved), *shipped]
    return StartSelector(solver, count, candidates, solved, may_be_cold=True)
