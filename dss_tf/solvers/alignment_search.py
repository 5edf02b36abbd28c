"""Make candidate alignments by networks and classical methods, and keep the best by its edges."""

from collections.abc import Iterator
from dataclasses import dataclass, field
from functools import cache, cached_property
from itertools import islice
from os import PathLike
from typing import TYPE_CHECKING, Any, TypeAlias, Union

import numpy as np

from dss_tf.errors import InputError
from dss_tf.matching.annealing import anneal
from dss_tf.matching.assignment import Matching, faq, grampa

if TYPE_CHECKING:
    from dss_tf.models.stored import StoredModel

Model: TypeAlias = Union[str, PathLike[str], "StoredModel", None]
EMBEDDED_NODES = 150  # Past this, FGNN's n³ costs more than its hint is worth.
BARYCENTER_NODES = 600
ROUNDS = 40
SETTLED = 0.02  # The largest change of a probability at which feedback has converged.
RULED_OUT = 50.0  # In logits.
TRUST = 4.0  # The logit that a fed-back match gets if all its edges are common.
WORK = 1.2e7  # Of one annealing run on 50 nodes.
POLISH, EXPLORE = (0.7, 0.2), (1.1, 0.8)
EXPLORATIONS = 4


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


@dataclass
class Search:
    """The count of common edges needs no ground truth, so it can judge every candidate.

    Attributes:
        aligner, feedback: the two networks. None leaves one out.
        effort: multiplies the annealing. 0 leaves it out.
        best, method: the leading assignment, and what found it.
    """

    problem: Matching
    aligner: Model = "aligner"
    feedback: Model = "aligner-feedback"
    effort: float = 1.0
    seed: int = 0
    best: np.ndarray = field(init=False)
    method: str = field(init=False)

    def run(self) -> np.ndarray:
        record = -np.inf
        for method, candidate in self._candidates():
            if (score := self.problem.score(candidate)) > record:
                self.best, self.method, record = candidate, method, score
            if record >= self.problem.bound * (1 - 1e-9):
                break
        return self.best

    def _candidates(self) -> Iterator[tuple[str, np.ndarray]]:
        problem, n = self.problem, len(self.problem)
        spectral = problem.assign(grampa(*(x + x.T for x in (problem.first, problem.second))))
        yield "GRAMPA", spectral
        if self.aligner is not None and n <= EMBEDDED_NODES:
            scores = open_model(self.aligner, "Aligner").scores(*self._plain)
            yield from self._finished("FGNN", problem.assign(scores))
            yield from self._fed_back("FGNN and feedback", scores)
        yield from self._fed_back("feedback", np.zeros((n, n)))
        if n <= BARYCENTER_NODES:
            yield "GRAMPA and FAQ", faq(problem, spectral)
            yield "FAQ", faq(problem)
        yield from self._fed_back("feedback of the best", self._as_hint(self.best))
        if self.effort:
            yield from self._annealed()

    def _finished(self, method: str, start: np.ndarray) -> Iterator[tuple[str, np.ndarray]]:
        yield method, start
        yield f"{method}, then FAQ", faq(self.problem, start)

    def _fed_back(self, method: str, hint: np.ndarray) -> Iterator[tuple[str, np.ndarray]]:
        if self.feedback is None:
            return
        network, before = open_model(self.feedback, "FeedbackAligner"), 0.0
        for scores in islice(network.rounds(*self._plain, hint, self._forbidden), ROUNDS):
            chances = np.exp(scores)
            if np.abs(chances - before).max() < SETTLED < chances.max(1).mean() / 10:
                break
            before = chances
        yield from self._finished(method, self.problem.assign(chances))

    def _as_hint(self, assignment: np.ndarray) -> np.ndarray:
        """Trust each match by the share of its edges that are common."""
        first, second = self._plain[0], self._plain[1][np.ix_(assignment, assignment)]
        shares = (first & second).sum(1) / np.maximum((first | second).sum(1), 1)
        return TRUST * shares[:, None] * np.eye(len(first))[assignment]

    def _annealed(self) -> Iterator[tuple[str, np.ndarray]]:
        problem, seeds = self.problem, np.random.default_rng(self.seed)
        work = WORK * len(problem.free[0]) / 50

        def cooled(start: np.ndarray, heat: tuple[float, float], share: float = 1) -> np.ndarray:
            return anneal(problem, start, share * work, heat, int(seeds.integers(2**31)))

        yield f"{self.method}, then annealing", cooled(self.best, POLISH, 0.5)
        for _ in range(int(np.ceil(EXPLORATIONS * self.effort))):
            yield "annealing", cooled(cooled(self.best, EXPLORE), POLISH, 0.25)

    @cached_property
    def _plain(self) -> tuple[np.ndarray, np.ndarray]:
        """What the networks see: no directions, weights or loops, and the sparser complement."""
        others = ~np.eye(len(self.problem), dtype=bool)
        first, second = (x + x.T > 0 for x in (self.problem.first, self.problem.second))
        if first.mean() + second.mean() > 1:
            first, second = ~first, ~second
        return first & others, second & others

    @cached_property
    def _forbidden(self) -> np.ndarray:
        penalty = np.full(self.problem.first.shape, RULED_OUT, np.float32)
        penalty[np.ix_(*self.problem.free)] = penalty[tuple(self.problem.known.T)] = 0
        return penalty
