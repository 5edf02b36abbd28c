"""First mappings, each found by another method, so that two which agree vouch for each other."""

from collections.abc import Iterator
from dataclasses import dataclass
from functools import cached_property
from itertools import islice

import numpy as np
from scipy.sparse import csr_array

from dss_tf.matching.all_pairs import AllPairs
from dss_tf.matching.beliefs import edge_odds
from dss_tf.matching.growth import WIDTH, first_chances, grown, loosened
from dss_tf.matching.networks import Feedback, Improver, Networks
from dss_tf.matching.problem import Matching
from dss_tf.matching.relaxations import convex_relaxation, faq, grampa

Candidates = Iterator[tuple[str, np.ndarray]]  # Mappings, with the method that found each.

SMALL_NODES = 150  # Past this, FGNN's n³ costs more than its hint is worth.
MEDIUM_NODES = 600  # Past this, a sparse graph is searched along its edges alone.
CONVEX_NODES = 1200
DENSE_NODES = 2000  # Past this, nothing holds an n × n matrix.

FEEDBACK_ROUNDS = 40
SETTLED = 0.02  # The largest change of a probability at which feedback has converged.
RULED_OUT = 50.0  # In logits.
HINT = 0.5  # What the FGNN's logits count for, since belief propagation reads the same edges.

WIDER = 30  # Candidates a node.
GROWTH_WORK = 3e8  # Squared degrees, at most.
MOST_DENSITY = 0.25
MOST_SQUARES = 7e7
SQUARES_A_NODE = 1e6  # That one run of belief propagation may visit.
BELIEF_ROUNDS = 12, 50


@dataclass
class Starts:
    """The cheap ones come first, and each is computed only when it is asked for."""

    problem: Matching
    networks: Networks
    rng: np.random.Generator

    def __iter__(self) -> Candidates:
        if len(self.problem) > SMALL_NODES:
            return self._large()
        return ((method, self._finished(start)) for method, start in self._small())

    @cached_property
    def is_sparse(self) -> bool:
        """Enough for the methods that follow edges."""
        (first, second), n = self.problem.plain, len(self.problem)
        is_thin = first.nnz + second.nnz <= 2 * MOST_DENSITY * n * n
        return is_thin and first.nnz * second.nnz / n <= GROWTH_WORK

    def grown(
        self, survival: float = 0.8, width: int = WIDTH, start: csr_array | None = None
    ) -> np.ndarray:
        problem = self.problem
        start = first_chances(problem, width, self.rng) if start is None else start
        chances = grown(problem, start, width, survival) if self.is_sparse else start
        return problem.assign_greedily(chances)

    def _small(self) -> Candidates:
        problem, (aligner, feedback) = self.problem, self.networks
        yield "GRAMPA", self._spectral()
        hint = aligner.scores(*self._plain) if aligner else np.zeros(problem.first.shape)
        if aligner:
            yield "FGNN", problem.assign(hint)
        if feedback:
            yield "feedback", self._fed_back(feedback, hint)
        yield "convex relaxation", faq(problem, convex_relaxation(problem))
        if self.is_sparse:
            yield "growth", self.grown()
        yield from self._believed(0.7)
        if aligner:
            yield from self._believed(0.75, HINT * hint, "FGNN and belief propagation")

    def _large(self) -> Candidates:
        problem, feedback, n = self.problem, self.networks.feedback, len(self.problem)
        is_shipped = isinstance(feedback, Feedback)
        if feedback and not is_shipped and n <= DENSE_NODES:  # It was trained for such graphs.
            yield "feedback", self._fed_back(feedback, np.zeros((n, n)))
        if self.is_sparse or n > DENSE_NODES:
            yield from (("growth", self.grown(survival)) for survival in (0.9, 0.75))
        for survival in (0.72, 0.65):
            yield from self._believed(survival)
        if self.is_sparse:
            yield from (("wide growth", self.grown(survival, WIDER)) for survival in (0.8, 0.65))
        if n > DENSE_NODES:
            return
        if n > MEDIUM_NODES and self.is_sparse:
            yield "GRAMPA", self.grown(start=loosened(problem, self._spectral(), self.rng))
        else:
            yield "GRAMPA", self._finished(self._spectral())
            if feedback and is_shipped:
                yield "feedback", self._finished(self._fed_back(feedback, np.zeros((n, n))))
        if n <= CONVEX_NODES:
            yield "convex relaxation", faq(problem, convex_relaxation(problem))

    def _spectral(self) -> np.ndarray:
        return self.problem.assign(grampa(*(x + x.T for x in self.problem.dense)))

    def _finished(self, start: np.ndarray) -> np.ndarray:
        return max(start, faq(self.problem, start), key=self.problem.score)

    def _believed(
        self, survival: float, hint: np.ndarray | float = 0, method: str = "belief propagation"
    ) -> Candidates:
        """Nothing, where it would take too long."""
        problem, (first, second), n = self.problem, self.problem.plain, len(self.problem)
        squares, (fewest, most) = first.nnz * second.nnz, BELIEF_ROUNDS
        rounds = min(int(SQUARES_A_NODE * n / max(squares, 1)), most)
        if self.is_sparse and n <= DENSE_NODES and 0 < squares <= MOST_SQUARES and rounds >= fewest:
            alike = problem.similarity.toarray() * np.log(edge_odds(first, second, survival))
            prior = hint + alike / problem.unit - self._forbidden
            beliefs = AllPairs(first, second, prior, survival)
            for number in range(rounds):
                if beliefs.advance(self.rng) < SETTLED / 2 and number >= fewest / 2:
                    break
            yield method, problem.assign(beliefs.chances)

    def _fed_back(self, network: Improver, hint: np.ndarray) -> np.ndarray:
        before = np.zeros(hint.shape)
        for scores in islice(network.rounds(*self._plain, hint, self._forbidden), FEEDBACK_ROUNDS):
            chances = np.exp(scores)
            if np.abs(chances - before).max() < SETTLED < chances.max(1).mean() / 10:
                break
            before = chances
        return self.problem.assign(chances)

    @cached_property
    def _plain(self) -> tuple[np.ndarray, np.ndarray]:
        """What the networks see: no directions, weights or loops, and the sparser complement."""
        first, second = (x.toarray() > 0 for x in self.problem.plain)
        others = ~np.eye(len(first), dtype=bool)
        is_dense = first.mean() + second.mean() > 1
        return (others & ~first, others & ~second) if is_dense else (first, second)

    @cached_property
    def _forbidden(self) -> np.ndarray:
        penalty = np.full(self.problem.first.shape, RULED_OUT, np.float32)
        penalty[np.ix_(*self.problem.free)] = penalty[tuple(self.problem.known.T)] = 0
        return penalty
