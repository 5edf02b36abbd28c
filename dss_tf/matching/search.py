"""Make candidate alignments by networks and classical methods, and keep the best by its edges."""

from collections.abc import Iterator
from dataclasses import dataclass, field
from functools import cache, cached_property
from itertools import islice
from math import ceil
from os import PathLike
from typing import TYPE_CHECKING, Any, TypeAlias, Union

import numpy as np
from scipy.sparse import csr_array
from threadpoolctl import threadpool_limits

from dss_tf._support.files.keras_weights import shipped_weights
from dss_tf.errors import InputError
from dss_tf.matching.all_pairs import AllPairs
from dss_tf.matching.annealing import anneal
from dss_tf.matching.assignment import Matching, convex_relaxation, faq, grampa
from dss_tf.matching.beliefs import edge_odds
from dss_tf.matching.growth import first_chances, grow, grown, loosened
from dss_tf.matching.local_search import Annealer, merge
from dss_tf.matching.shipped_networks import Feedback, Folklore
from dss_tf.matching.sparse_matching import SparseMatching, as_matrix
from dss_tf.matching.symmetry import isomorphism

if TYPE_CHECKING:
    from dss_tf.models.stored import StoredModel

Model: TypeAlias = Union[str, PathLike[str], "StoredModel", None]
Candidates: TypeAlias = Iterator[tuple[str, np.ndarray]]
DEFAULTS = {"Aligner": "aligner", "FeedbackAligner": "aligner-feedback"}

EMBEDDED_NODES = 150  # Past this, FGNN's n³ costs more than its hint is worth.
FEEDBACK_NODES = 300  # Past this, belief propagation is quicker than the shipped network.
BARYCENTER_NODES = 600
CONVEX_NODES = 1200
DENSE_NODES = 2000  # Past this, nothing holds an n × n matrix.
CONFIRMED_SMALL, CONFIRMED_LARGE = 0.9, 0.35  # The agreement of two starts that ends the starts.
ROUNDING = 1e-6
NEARLY_ALL = 0.98  # Of the bound, which needs no second start to confirm it.

ROUNDS = 40
SETTLED = 0.02  # The largest change of a probability at which feedback has converged.
RULED_OUT = 50.0  # In logits.
TRUST = 4.0  # The logit that a fed-back match gets if all its edges are common.

WIDTH, WIDER = 10, 30  # Candidates a node.
CANDIDATE_EDGES = 6e6  # Edges times the width, at most, which bounds the memory.
GROWTH_WORK = 3e8  # Squared degrees, at most.
MOST_DENSITY = 0.25
HINT = 0.5  # What the FGNN's logits count for, since belief propagation reads the same edges.
MOST_SQUARES = 7e7
SQUARES_A_NODE = 1e6  # That one run of belief propagation may visit.
BELIEF_ROUNDS = 12, 50

WORK = 1.2e7  # Of one annealing run on 50 nodes.
POLISH, EXPLORE = (0.7, 0.2), (1.1, 0.8)
EXPLORATIONS, SMALL_EXPLORATIONS = 4, 32  # On a small graph, each may find the whole truth.
SLOW_COOLING, SLOW_SHARE = (1.0, 0.25), 10  # For graphs that differ much.
SLOW_NODES, SLOW_DEGREE = 600, 6  # Larger or sparser graphs anneal faster along their edges.
SPARSE_WORK = 4000  # Of one sparse annealing run, for each edge.
MOST_SPARSE_WORK = 1.5e9
LONG_ANNEALING = 30  # Where no two starts agree, annealing is what finds common edges.
SPARSE_POLISH = 0.75, 0.1  # In edges.
REFINEMENTS, PATIENCE = 8, 2
RESTARTS, RESTART_EDGES = 10, 2e5  # At most, and their edges in all.
CLOSE, REACHED = 0.9, 0.998  # Shares of a score.


@cache
def _in_numpy(kind: str) -> Folklore | Feedback:
    return (Folklore if kind == "Aligner" else Feedback)(shipped_weights(DEFAULTS[kind]))


@cache
def _shipped(name: str) -> "StoredModel":
    from dss_tf.io.models import load

    return load(name)


def open_model(model: Model, kind: str) -> Any:
    """Shipped models are kept, with their traced functions. Files may change, and are not."""
    from dss_tf.io.models import load, shipped_names

    if isinstance(model, str | PathLike):
        model = _shipped(model) if model in shipped_names() else load(model)
    if type(model).__name__ != kind:
        raise InputError(f"Here the model must be of class {kind}, not {type(model).__name__}.")
    return model


def _network(model: Model, kind: str) -> Any:
    """The default networks run without Keras."""
    return _in_numpy(kind) if model == DEFAULTS[kind] else open_model(model, kind)


@dataclass
class Search:
    """The count of common edges needs no ground truth, so it can judge every candidate.

    Independent starts run, the cheap ones first, until two of them agree. The rest of the time
    goes to the best mapping.

    Attributes:
        aligner, feedback: the two networks. None leaves one out.
        effort: multiplies the annealing and the restarts. 0 leaves them out.
        best, method: the leading assignment, and what found it.
    """

    problem: Matching | SparseMatching
    aligner: Model = "aligner"
    feedback: Model = "aligner-feedback"
    effort: float = 1.0
    seed: int = 0
    best: np.ndarray = field(init=False)
    method: str = field(init=False)

    def run(self) -> np.ndarray:
        given = self.problem
        self._sparse = given if isinstance(given, SparseMatching) else SparseMatching.of(given)
        self._record, self._rng = -np.inf, np.random.default_rng(self.seed)
        self._found: list[np.ndarray] = []
        with threadpool_limits(1, "blas"):  # The matrices are small, and idle threads spin.
            for method, candidate in self._candidates():
                self._offer(method, candidate)
                if self._record >= self._sparse.bound * (1 - 1e-9):
                    break
        return self.best

    def witnesses(self) -> list[np.ndarray]:
        """The results of the independent starts. Two equal graphs need none."""
        problem = self._sparse
        if problem.common(self.best).nnz == max(x.nnz for x in problem.plain):
            return [self.best]
        while len(self._found) < 2:
            self._found.append(self._polished(self._grown()))
        return self._found

    def _offer(self, method: str, candidate: np.ndarray) -> None:
        """A tie leaves the lead. On large graphs, the leader takes the other's best parts."""
        problem, is_first = self._sparse, self._record == -np.inf
        if problem.score(candidate) > self._record + ROUNDING:
            self.method, candidate, self.best = (
                method,
                candidate if is_first else self.best,
                candidate,
            )
        if not self._is_small:
            self.best = merge(problem, self.best, candidate)
        self._record = problem.score(self.best)

    def _candidates(self) -> Candidates:
        found, n = self._found, len(self._sparse)
        if (copy := isomorphism(self._sparse)) is not None:
            yield "colour refinement", copy
        for method, start in self._small_starts() if self._is_small else self._large_starts():
            found.append(start)
            yield method, start
            if self._is_small:
                found[-1] = self._finished(start)
                yield f"{method}, then FAQ", found[-1]
            found[-1] = self._polished(found[-1])
            yield f"{method}, then annealing", found[-1]
            if self._is_confirmed():
                break
        if differ_much := self._differ_much():
            yield from self._other_optima()
        is_open = differ_much or (self._is_small and not self._is_confirmed())
        if self.feedback is not None and is_open:
            yield "feedback of the best", self._finished(self._fed_back(self._as_hint(self.best)))
        if self.effort and n <= (BARYCENTER_NODES if self._can_grow else DENSE_NODES):
            yield from self._annealed()
        if self._can_grow and not self._is_small:
            yield from self._refined()
            yield from self._restarted()
            self._break_ties()

    def _break_ties(self) -> None:
        """Of the mappings that score as much, take the one whose matches are likeliest."""
        problem = self._sparse
        rounds = islice(grow(problem, as_matrix(self.best, 0.7), self._width(WIDTH), 0.8), 1, 4)
        self.best = merge(problem, problem.assign(sum(rounds)), self.best)

    def _is_confirmed(self) -> bool:
        problem, is_small = self._sparse, self._is_small
        if len(self._found) < 2:
            return False
        if not is_small and self._can_grow and self._record >= NEARLY_ALL * problem.bound:
            return True
        agreement = problem.agreement(self.best, problem.witness(self.best, self._found))
        return agreement >= (CONFIRMED_SMALL if is_small else CONFIRMED_LARGE)

    def _differ_much(self) -> bool:
        """Such graphs have many distant optima, and two starts that agree prove little."""
        problem, n = self._sparse, len(self._sparse)
        is_cheap = EMBEDDED_NODES < n <= SLOW_NODES and problem.plain[0].nnz > SLOW_DEGREE * n
        return is_cheap and self._record < CLOSE * problem.bound

    def _other_optima(self) -> Candidates:
        problem = self._sparse.dense
        starts = {"barycenter": faq(problem), "GRAMPA": self._finished(self._spectral())}
        if self.feedback is not None:
            starts["feedback"] = self._finished(self._fed_back(np.zeros(problem.first.shape)))
        for method, start in starts.items():
            yield f"{method}, then annealing", self._polished(start, SLOW_SHARE)

    def _small_starts(self) -> Candidates:
        problem, blank = self._sparse.dense, np.zeros(self._sparse.first.shape)
        yield "GRAMPA", self._spectral()
        if self.aligner is not None:
            scores = _network(self.aligner, "Aligner").scores(*self._plain)
            yield "FGNN", problem.assign(scores)
            if self.feedback is not None:
                yield "FGNN and feedback", self._fed_back(scores)
        if self.feedback is not None:
            yield "feedback", self._fed_back(blank)
        yield "barycenter", faq(problem)
        yield "convex relaxation", faq(problem, convex_relaxation(problem))
        if self._can_grow:
            yield "growth", self._grown()
        yield from self._believed(0.7, blank)
        if self.aligner is not None:
            yield from self._believed(0.75, HINT * scores, "FGNN and belief propagation")

    def _large_starts(self) -> Candidates:
        n = len(self._sparse)
        is_users = self.feedback not in (None, DEFAULTS["FeedbackAligner"])
        if is_users and n <= DENSE_NODES:
            yield "feedback", self._fed_back(np.zeros((n, n)))
        if self._can_grow or n > DENSE_NODES:
            yield "growth", self._grown(0.9)
            yield "growth", self._grown(0.75)
        if n <= DENSE_NODES:
            for survival in (0.72, 0.65):
                yield from self._believed(survival, np.zeros((n, n)))
        if self._can_grow:
            for survival in (0.8, 0.65):
                yield "wide growth", self._grown(survival, WIDER)
        if n > DENSE_NODES:
            return
        problem, is_cheap = self._sparse.dense, n <= BARYCENTER_NODES
        if is_cheap or not self._can_grow:
            yield "GRAMPA, then FAQ", self._finished(self._spectral())
        else:
            yield (
                "GRAMPA and growth",
                self._grown(start=loosened(self._sparse, self._spectral(), self._rng)),
            )
        if (
            self.feedback is not None
            and not is_users
            and (n <= FEEDBACK_NODES or not self._can_grow)
        ):
            yield "feedback, then FAQ", self._finished(self._fed_back(np.zeros((n, n))))
        if is_cheap:
            yield "barycenter, then FAQ", faq(problem)
        if n <= CONVEX_NODES:
            yield "convex relaxation, then FAQ", faq(problem, convex_relaxation(problem))

    def _spectral(self) -> np.ndarray:
        problem = self._sparse.dense
        return problem.assign(grampa(*(x + x.T for x in (problem.first, problem.second))))

    def _finished(self, start: np.ndarray) -> np.ndarray:
        return max(start, faq(self._sparse.dense, start), key=self._sparse.dense.score)

    def _grown(
        self, survival: float = 0.8, width: int = WIDTH, start: csr_array | None = None
    ) -> np.ndarray:
        problem, width = self._sparse, self._width(width)
        start = first_chances(problem, width, self._rng) if start is None else start
        return problem.assign(grown(problem, start, width, survival) if self._can_grow else start)

    def _width(self, wanted: int) -> int:
        edges = max(x.nnz for x in self._sparse.plain)
        return int(np.clip(CANDIDATE_EDGES / max(edges, 1), 3, wanted))

    def _believed(
        self, survival: float, hint: np.ndarray, method: str = "belief propagation"
    ) -> Candidates:
        problem, (first, second) = self._sparse, self._sparse.plain
        squares, (fewest, most) = first.nnz * second.nnz, BELIEF_ROUNDS
        rounds = min(int(SQUARES_A_NODE * len(problem) / max(squares, 1)), most)
        if not (self._can_grow and 0 < squares <= MOST_SQUARES and rounds >= fewest):
            return
        alike = problem.similarity.toarray() * np.log(edge_odds(first, second, survival))
        beliefs = AllPairs(first, second, hint + alike / problem.unit - self._forbidden, survival)
        for number in range(rounds):
            if beliefs.advance(self._rng) < SETTLED / 2 and number >= fewest / 2:
                break
        yield method, problem.dense.assign(beliefs.chances)

    def _fed_back(self, hint: np.ndarray) -> np.ndarray:
        network, before = _network(self.feedback, "FeedbackAligner"), 0.0
        for scores in islice(network.rounds(*self._plain, hint, self._forbidden), ROUNDS):
            chances = np.exp(scores)
            if np.abs(chances - before).max() < SETTLED < chances.max(1).mean() / 10:
                break
            before = chances
        return self._sparse.dense.assign(chances)

    def _as_hint(self, assignment: np.ndarray) -> np.ndarray:
        """Trust each match by the share of its edges that are common."""
        first, second = self._plain[0], self._plain[1][np.ix_(assignment, assignment)]
        shares = (first & second).sum(1) / np.maximum((first | second).sum(1), 1)
        return TRUST * shares[:, None] * np.eye(len(first))[assignment]

    def _polished(self, start: np.ndarray, length: float = 1, heat: float = 1) -> np.ndarray:
        """Never worse than `start`. `length` and `heat` multiply the work and the temperature."""
        problem = self._sparse
        if not self.effort or (not self._can_grow and len(problem) <= DENSE_NODES):
            return start
        edges = min(x.nnz for x in problem.plain) / 2
        work = min(length * SPARSE_WORK * (edges + len(problem)), MOST_SPARSE_WORK)
        hot, cold = (problem.unit * x for x in SPARSE_POLISH)
        hot *= heat * min((edges / len(problem) / 8) ** 0.7 + 0.15, 1)  # Sparser ones melt sooner.
        cooled = self._annealer.cool(start, work, (hot, cold), int(self._rng.integers(2**31)))
        return merge(problem, cooled, start)

    def _refined(self) -> Candidates:
        """Regrow the best mapping, grow a new one, or reheat it, until that stops helping."""
        problem, idle, method = self._sparse, 0, self.method
        length = 2 if self._is_confirmed() else LONG_ANNEALING
        for number in range(ceil(REFINEMENTS * self.effort)):
            before = self._record
            start = None if number % 3 == 2 else loosened(problem, self.best, self._rng)
            yield method, self._polished(self._grown(start=start))
            yield method, self._polished(self.best, length if number < 2 else 2, 2 - number % 2)
            idle = 0 if self._record > before + ROUNDING else idle + 1
            if idle >= PATIENCE * self.effort:
                return

    def _restarted(self) -> Candidates:
        """A mapping that keeps nearly all edges has often exchanged two clusters.

        Only a new start undoes that, so go on until two of them reach the best score.
        """
        problem = self._sparse
        starts = min(RESTARTS, RESTART_EDGES / max(problem.plain[0].nnz, 1))
        for number in range(int(starts * self.effort)):
            second_best = sorted(map(problem.score, self._found))[-2:][0]
            is_reached = second_best >= REACHED * self._record
            if is_reached or not CLOSE <= self._record / (problem.bound or 1) < REACHED:
                return
            self._found.append(self._polished(self._grown((0.9, 0.8)[number % 2])))
            yield self.method, self._found[-1]
            yield self.method, self._polished(self.best)

    def _annealed(self) -> Candidates:
        problem = self._sparse.dense
        free, is_confirmed = problem.free[0], self._is_confirmed()
        differ_much = self._differ_much()

        def cooled(start: np.ndarray, heat: tuple[float, float], share: float = 1) -> np.ndarray:
            work = share * WORK * len(free) / 50
            return anneal(problem, start, work, heat, int(self._rng.integers(2**31)))

        if self._is_small or not (is_confirmed and self._can_grow):
            method = self.method.removesuffix(", then annealing")
            yield f"{method}, then annealing", cooled(self.best, POLISH, 0.5)
        most = SMALL_EXPLORATIONS if self._is_small else EXPLORATIONS
        for number in range(ceil(most * self.effort)):
            if number >= most * (self.effort - 1) and not differ_much and self._is_confirmed():
                break
            start = self.best.copy()
            if self._is_small:  # A run that fell back on the best would seem to confirm it.
                start[free] = self._rng.permutation(start[free])
            found = cooled(cooled(start, EXPLORE), POLISH, 0.25)
            if self._is_small:
                self._found.append(found)
            yield "annealing", found
        if differ_much:
            yield "annealing", cooled(self.best, SLOW_COOLING, SLOW_SHARE * self.effort)

    @property
    def _is_small(self) -> bool:
        return len(self._sparse) <= EMBEDDED_NODES

    @cached_property
    def _annealer(self) -> Annealer:
        return Annealer(self._sparse)

    @cached_property
    def _can_grow(self) -> bool:
        """Whether the graphs are sparse enough for the methods that follow edges."""
        (first, second), n = self._sparse.plain, len(self._sparse)
        is_sparse = first.nnz + second.nnz <= 2 * MOST_DENSITY * n * n
        return is_sparse and first.nnz * second.nnz / n <= GROWTH_WORK

    @cached_property
    def _plain(self) -> tuple[np.ndarray, np.ndarray]:
        """What the networks see: no directions, weights or loops, and the sparser complement."""
        others = ~np.eye(len(self._sparse), dtype=bool)
        first, second = (x + x.T > 0 for x in (self._sparse.dense.first, self._sparse.dense.second))
        if first.mean() + second.mean() > 1:
            first, second = ~first, ~second
        return first & others, second & others

    @cached_property
    def _forbidden(self) -> np.ndarray:
        penalty = np.full(self._sparse.dense.first.shape, RULED_OUT, np.float32)
        penalty[np.ix_(*self._sparse.dense.free)] = penalty[tuple(self._sparse.dense.known.T)] = 0
        return penalty
