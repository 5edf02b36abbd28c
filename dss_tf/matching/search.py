"""Keep the best of the starts by its edges, and improve it while that pays."""

from itertools import islice
from math import ceil

import numpy as np
from threadpoolctl import threadpool_limits

from dss_tf.matching.annealing import POLISH, anneal, explore
from dss_tf.matching.growth import WIDTH, grow, loosened
from dss_tf.matching.local_search import Annealer, Schedule, merge
from dss_tf.matching.networks import Networks
from dss_tf.matching.problem import Matching, as_matrix
from dss_tf.matching.starts import DENSE_NODES, MEDIUM_NODES, SMALL_NODES, Candidates, Starts
from dss_tf.matching.symmetry import isomorphism

# The agreement of two starts that confirms a mapping: small, very different, and other graphs.
CONFIRMED_SMALL, CONFIRMED_DIFFERENT, CONFIRMED = 0.9, 0.7, 0.35
CLOSE, NEARLY_ALL, REACHED = 0.9, 0.98, 0.998  # Shares of a score.
ROUNDING = 1e-6

EXPLORATIONS, SMALL_EXPLORATIONS = 4, 32  # On a small graph, each may find the whole truth.
SLOW_COOLING, SLOW_LENGTH = (1.0, 0.25), 10  # For graphs that differ much.
SLOW_DEGREE = 6  # Sparser graphs anneal faster along their edges.
SPARSE_WORK, MOST_SPARSE_WORK = 4000, 1.5e9  # Of one sparse annealing run: an edge, and in all.
LONG_ANNEALING = 30  # Where no two starts agree, annealing is what finds common edges.
SPARSE_POLISH = 0.75, 0.1  # Temperatures, in edges.
REFINEMENTS, PATIENCE = 8, 2
RESTARTS, RESTART_EDGES = 10, 2e5  # At most, and their edges in all.


class Search:
    """The count of common edges needs no ground truth, so it can judge every candidate.

    Starts run until two of them agree. The rest of the time, which `effort` multiplies, goes to
    the best mapping.

    Attributes:
        best, method: the leading mapping, and what found it.
        found: the results of the independent starts, which show how sure it is.
        iterations: the count of candidates.
    """

    best: np.ndarray

    def __init__(self, problem: Matching, networks: Networks, effort: float, seed: int) -> None:
        self.problem, self.effort, self.iterations = problem, effort, 0
        self.found: list[np.ndarray] = []
        self._record, self._rng = -np.inf, np.random.default_rng(seed)
        self._starts, self._annealer = Starts(problem, networks, self._rng), Annealer(problem)
        self._is_small = len(problem) <= SMALL_NODES

    def run(self) -> np.ndarray:
        problem = self.problem
        with threadpool_limits(1, "blas"):  # The matrices are small, and idle threads spin.
            for method, candidate in self._candidates():
                self._offer(method, candidate)
                if self.is_optimal():
                    break
            if self.is_optimal() and problem.first.nnz == problem.second.nnz:
                self.found = [self.best, self.best]  # Equal graphs need no second opinion.
            while len(self.found) < 2:
                self.found.append(self._polished(self._starts.grown()))
        return self.best

    def is_optimal(self) -> bool:
        return self._record >= self.problem.bound * (1 - 1e-9)

    def agreement(self) -> float:
        """The share of the common edges that a second start found too."""
        return self.problem.agreement(self.best, self.problem.witness(self.best, self.found))

    def _offer(self, method: str, candidate: np.ndarray) -> None:
        """A tie leaves the lead. On large graphs, the leader takes the other's best parts."""
        other = self.best if self.iterations else candidate
        if self.problem.score(candidate) > self._record + ROUNDING:
            self.method, self.best = method, candidate
        else:
            other = candidate
        if not self._is_small:
            self.best = merge(self.problem, self.best, other)
        self._record, self.iterations = self.problem.score(self.best), self.iterations + 1

    def _candidates(self) -> Candidates:
        problem, is_sparse = self.problem, self._starts.is_sparse
        if (copy := isomorphism(problem)) is not None:
            yield "colour refinement", copy
        for method, start in self._starts:
            self.found.append(start)
            yield method, start
            is_slow = len(self.found) > 2 and self._differ_much()
            self.found[-1] = self._polished(start, SLOW_LENGTH if is_slow else 1)
            yield f"{method}, then annealing", self.found[-1]
            if self._is_confirmed():
                break
        if self.effort and len(problem) <= (MEDIUM_NODES if is_sparse else DENSE_NODES):
            yield from self._annealed()
        if is_sparse and not self._is_small:
            yield from self._refined()
            yield from self._restarted()
            # Of the mappings that score as much, take the one whose matches are likeliest.
            rounds = islice(grow(problem, as_matrix(self.best, 0.7), WIDTH, 0.8), 1, 4)
            self.best = merge(problem, problem.assign_greedily(sum(rounds)), self.best)

    def _is_confirmed(self) -> bool:
        if len(self.found) < 2:
            return False
        if self._is_small:
            return self.agreement() >= CONFIRMED_SMALL
        if self._starts.is_sparse and self._record >= NEARLY_ALL * self.problem.bound:
            return True
        return self.agreement() >= (CONFIRMED_DIFFERENT if self._differ_much() else CONFIRMED)

    def _differ_much(self) -> bool:
        """Such graphs have many distant optima, and a partial agreement proves little."""
        problem, n = self.problem, len(self.problem)
        is_cheap = SMALL_NODES < n <= MEDIUM_NODES and problem.plain[0].nnz > SLOW_DEGREE * n
        return is_cheap and self._record < CLOSE * problem.bound

    def _seed(self) -> int:
        return int(self._rng.integers(2**31))

    def _polished(self, start: np.ndarray, length: float = 1, heat: float = 1) -> np.ndarray:
        """Never worse than `start`. `length` and `heat` multiply the work and the temperature."""
        problem, n = self.problem, len(self.problem)
        if not self.effort or (not self._starts.is_sparse and n <= DENSE_NODES):
            return start
        edges = min(x.nnz for x in problem.plain) / 2
        work = min(length * SPARSE_WORK * (edges + n), MOST_SPARSE_WORK)
        hot, cold = (problem.unit * x for x in SPARSE_POLISH)
        hot *= heat * min((edges / n / 8) ** 0.7 + 0.15, 1)  # Sparser ones melt sooner.
        cooled = self._annealer.cool(start, Schedule(hot, cold, work, self._seed()))
        return merge(problem, cooled, start)

    def _refined(self) -> Candidates:
        """Regrow the best mapping, grow a new one, or reheat it, until that stops helping."""
        idle, method, length = 0, self.method, 2 if self._is_confirmed() else LONG_ANNEALING
        for number in range(ceil(REFINEMENTS * self.effort)):
            before = self._record
            start = None if number % 3 == 2 else loosened(self.problem, self.best, self._rng)
            yield method, self._polished(self._starts.grown(start=start))
            yield method, self._polished(self.best, length if number < 2 else 2, 2 - number % 2)
            idle = 0 if self._record > before + ROUNDING else idle + 1
            if idle >= PATIENCE * self.effort:
                return

    def _restarted(self) -> Candidates:
        """A mapping that keeps nearly all edges has often exchanged two clusters.

        Only a new start undoes that, so go on until two of them reach the best score.
        """
        problem = self.problem
        starts = min(RESTARTS, RESTART_EDGES / max(problem.plain[0].nnz, 1))
        for number in range(int(starts * self.effort)):
            is_reached = sorted(map(problem.score, self.found))[-2:][0] >= REACHED * self._record
            if is_reached or not CLOSE <= self._record / (problem.bound or 1) < REACHED:
                return
            self.found.append(self._polished(self._starts.grown((0.9, 0.8)[number % 2])))
            yield self.method, self.found[-1]
            yield self.method, self._polished(self.best)

    def _annealed(self) -> Candidates:
        """On dense matrices. Effort above 1 goes on even where the mapping is confirmed."""
        problem, free = self.problem, self.problem.free[0]
        if self._is_small or not (self._is_confirmed() and self._starts.is_sparse):
            method = self.method.removesuffix(", then annealing") + ", then annealing"
            yield method, anneal(problem, self.best, 0.5, POLISH, self._seed())
        most = SMALL_EXPLORATIONS if self._is_small else EXPLORATIONS
        for number in range(ceil(most * self.effort)):
            if number >= most * (self.effort - 1) and self._is_confirmed():
                return
            start = self.best.copy()
            if self._is_small:  # A run that fell back on the best would seem to confirm it.
                start[free] = self._rng.permutation(start[free])
            found = explore(problem, start, self._seed())
            self.found += [found] if self._is_small else []
            yield "annealing", found
        if self._differ_much():
            length = SLOW_LENGTH * self.effort
            yield "annealing", anneal(problem, self.best, length, SLOW_COOLING, self._seed())
