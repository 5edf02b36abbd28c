"""Which start a study uses: they are tried on the same few cases, and the cheapest takes the rest.

Costs are counted in iterations and not in seconds, so that a study gives the same numbers twice.
"""

import time
from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import Protocol

import numpy as np

from dss_tf.power.opf.lanes import COLD, Attempts, Demands
from dss_tf.power.opf.solver import QUICK, WARM, OpfSolver, Optima
from dss_tf.power.opf.starts.solved import SolvedCases

TRIAL = 16  # Cases.
FIRST = 32  # The cases that are solved before anything is learned from them.
GROWTH = 8  # Trials come each time that the solved cases have grown this much,
LONGEST_GAP = 16_384  # or after this many.
REPAYS = 12 * TRIAL  # With fewer cases left, a trial would cost more than it could save.
WORTH_A_CONTEST = FIRST + REPAYS
BARRIERS = (1e-6, 1e-5, 1e-4, 1e-3, 1e-2)


class Predictor(Protocol):
    name: str
    barrier: float  # The better the prediction, the smaller it can be.
    cost: float  # Of one prediction, in iterations.

    def fit(self) -> None: ...

    def predict(self, demands: Demands) -> np.ndarray: ...


@dataclass
class Ledger:
    started_from: Counter[str] = field(default_factory=Counter)
    learning: float = 0.0  # Seconds, as are the next two.
    predicting: float = 0.0
    iterating: float = 0.0
    iterations: int = 0  # In first attempts.
    cold: list[float] = field(default_factory=lambda: [0, 0])  # Converged cases, and iterations.
    warm: list[float] = field(
        default_factory=lambda: [0, 0]
    )  # Converged cases, and all iterations.

    @property
    def iterations_saved(self) -> float | None:
        """A warm attempt that failed saved nothing, and its iterations were lost."""
        return self.warm[0] * self.cold[1] / self.cold[0] - self.warm[1] if self.cold[0] else None

    @property
    def seconds_an_iteration(self) -> float:
        return self.iterating / max(1, self.iterations)


class Contest:
    """With `solved`, the rivals learn from the study's own cases as it goes."""

    def __init__(
        self,
        solver: OpfSolver,
        count: int,
        rivals: Sequence[Predictor],
        solved: SolvedCases | None = None,
        may_be_cold: bool = False,
    ) -> None:
        self.solver, self.count, self.rivals, self.solved = solver, count, rivals, solved
        self.may_be_cold, self.ledger, self.done = may_be_cold, Ledger(), 0
        self.leader = rivals[0] if rivals and solved is None else None
        self.next_trial = count if not rivals else 0 if solved is None else FIRST
        solver.compile()  # Or the ledger would take compiling for iterating.

    def solve(self, demands: Demands) -> Optima:
        count = len(demands.power)
        found, is_warm = Attempts.blank(self.solver.program, count), np.zeros(count, bool)
        starts = np.empty_like(found.points)
        # Shuffled, so that the first cases solved are spread over the whole of a time series.
        waiting = np.random.default_rng(0).permutation(count)
        while len(waiting):
            if self.done >= self.next_trial:
                self._choose(demands.of(waiting[:TRIAL]))
            size = self.next_trial - self.done
            if self.solved is not None:
                size = min(size, max(FIRST, count // 8, count - len(waiting)))
            queue, waiting = np.sort(waiting[:size]), waiting[size:]
            is_warm[queue] = self.leader is not None
            self._attempt(demands, starts, queue, found)
        return self.solver.finish(demands, found, is_warm)

    def _attempt(
        self, demands: Demands, starts: np.ndarray, queue: np.ndarray, found: Attempts
    ) -> None:
        ledger, leader, began = self.ledger, self.leader, time.perf_counter()
        if leader is not None:
            starts[queue] = leader.predict(demands.of(queue))
        predicted = time.perf_counter()
        tactics = QUICK if leader is None else WARM._replace(barrier=leader.barrier)
        self.solver.run(tactics, demands, COLD if leader is None else starts, queue, found)
        solved, good = time.perf_counter(), queue[found.converged[queue]]
        if self.solved is not None:
            self.solved.add(demands.of(good), found.points[good])
        self.done += len(queue)

        ledger.started_from[leader.name if leader else "cold"] += len(queue)
        ledger.predicting += predicted - began
        ledger.iterating += solved - predicted
        ledger.learning += time.perf_counter() - solved
        ledger.iterations += int(found.iterations[queue].sum())
        tally, counted = (ledger.warm, queue) if leader else (ledger.cold, good)
        tally[0] += len(good)
        tally[1] += int(found.iterations[counted].sum())

    def _choose(self, cases: Demands) -> None:
        began, left = time.perf_counter(), self.count - self.done
        self.next_trial = self.done + min(max(FIRST, (GROWTH - 1) * self.done), LONGEST_GAP)
        if self.solved is None:
            self.next_trial = self.count
        elif not self.solved.seen:
            return
        is_worth_it = left >= REPAYS and len(cases.power) == TRIAL
        if is_worth_it or not self.may_be_cold:
            for rival in self.rivals:
                rival.fit()
            self.leader = self._winner(cases) if is_worth_it else self.rivals[0]
        self.ledger.learning += time.perf_counter() - began

    def _winner(self, cases: Demands) -> Predictor | None:
        if self.ledger.cold[0]:
            cold = self.ledger.cold[1] / self.ledger.cold[0]
        else:
            first = self.solver.attempt_all(QUICK, cases, COLD)
            cold = first.iterations.mean()
            self.ledger.cold = [first.converged.sum(), first.iterations[first.converged].sum()]
        tried = {}
        for rival in self.rivals:
            points, at = (
                rival.predict(cases),
                int(np.argmin(abs(np.log(BARRIERS) - np.log(rival.barrier)))),
            )
            for barrier in BARRIERS[max(0, at - 1) : at + 2]:
                tactics = WARM._replace(barrier=barrier)
                tried[rival, barrier] = self.solver.attempt_all(tactics, cases, points)
        # A case that no start solves is probably infeasible, and says nothing about them.
        is_fair = np.any([found.converged for found in tried.values()], axis=0)
        costs = {
            (rival, barrier): (found.iterations + cold * ~found.converged)[is_fair].sum()
            + rival.cost * is_fair.sum()
            for (rival, barrier), found in tried.items()
        }
        for rival, barrier in sorted(costs, key=costs.__getitem__, reverse=True):
            rival.barrier = barrier
        best = min(costs, key=costs.__getitem__)
        return None if self.may_be_cold and costs[best] >= cold * is_fair.sum() else best[0]
