"""The contenders for graph alignment, and their scores. Times are the processor's."""

import time
from collections.abc import Callable, Iterable, Sequence
from pathlib import Path
from typing import NamedTuple

import networkx as nx
import numpy as np
from scipy.sparse import csr_array

from dss_tf._support.networks import open_model
from dss_tf.errors import InputError
from dss_tf.matching.align import align
from dss_tf.matching.annealing import explore
from dss_tf.matching.inputs import open_graph
from dss_tf.matching.networks import ALIGNER, FEEDBACK, Embedder
from dss_tf.matching.problem import Matching, neighbours
from dss_tf.matching.random_pairs import FAMILIES, PairKind
from dss_tf.matching.relaxations import convex_relaxation, faq, grampa
from dss_tf.matching.symmetry import interchangeable

Method = Callable[[Matching], np.ndarray]
Start = Callable[[Matching, int], np.ndarray]  # Called with the number of the start.
OURS = "align"
FAQ_STARTS = 20
SEED = 2022  # No dataset of a shipped model has it.
PRETRAINED = Path(__file__).parents[1] / "invariants" / "pretrained"


class Pair(NamedTuple):
    problem: Matching
    truth: np.ndarray

    @classmethod
    def of(cls, first: csr_array, second: csr_array, truth: np.ndarray) -> "Pair":
        return cls(Matching.of(first, second), truth)


def drawn(kind: PairKind, rng: np.random.Generator) -> Pair:
    pair = kind.draw(rng)
    return Pair(Matching.of(pair.first, pair.second), pair.truth)


def unseen_pairs(kind: PairKind, count: int) -> list[Pair]:
    key = [SEED, FAMILIES.index(kind.family), kind.n, round(1e4 * kind.noise)]
    return [drawn(kind, np.random.default_rng([*key, index])) for index in range(count)]


def plain(graph: nx.Graph | Path) -> csr_array:
    """Without directions, weights or loops."""
    return neighbours(nx.to_scipy_sparse_array(open_graph(graph, "", None, None, []), weight=None))


def chosen(given: Sequence[str] | None, parts: Iterable[str]) -> list[str]:
    if unknown := set(given or ()).difference(parts):
        raise InputError(f"Unknown part {unknown.pop()!r}: the parts are {', '.join(parts)}.")
    return list(given or parts)


def network(name: str) -> Method:
    """A siamese network and a linear assignment, as in the talk."""
    model: Embedder = open_model(name if name == ALIGNER else PRETRAINED / f"{name}.keras")
    return warm(lambda problem: problem.assign(model.scores(*problem.dense)))


def spectral(problem: Matching) -> np.ndarray:
    return problem.assign(grampa(*problem.dense))


def ours(effort: float = 1.0, networks: bool = True) -> Method:
    model, feedback = (ALIGNER, FEEDBACK) if networks else (None, None)

    def run(problem: Matching) -> np.ndarray:
        result = align(problem.first, problem.second, effort=effort, model=model, feedback=feedback)
        return np.array(list(result.mapping.values()))

    return warm(run)


def warm(method: Method) -> Method:
    """Loading, tracing and compiling happen once a process, and are not timed."""
    method(unseen_pairs(PairKind(n=20, degree=4, noise=0.5), 1)[0].problem)
    return method


def faq_start(problem: Matching, number: int) -> np.ndarray:
    return faq(problem, "randomized" if number else "barycenter", number)


def convex_start(problem: Matching, number: int) -> np.ndarray:
    """FAQ from 40 Frank–Wolfe steps, and from twice as many each time that there is time left."""
    return faq(problem, convex_relaxation(problem, 40 * 2 ** min(number, 6)))


def annealing_start(problem: Matching, number: int) -> np.ndarray:
    return explore(problem, np.random.default_rng(number).permutation(len(problem)), number)


def best_of(start: Start, starts: int, seconds: float = 0) -> Method:
    """At least `starts` starts, and more until `seconds` have passed."""

    def run(problem: Matching) -> np.ndarray:
        deadline, found = time.process_time() + seconds, [start(problem, 0)]
        while len(found) < starts or time.process_time() < deadline:
            found.append(start(problem, len(found)))
        return max(found, key=problem.score)

    return run


def measure(method: Method, pairs: Sequence[Pair]) -> dict[str, float]:
    """Intervals are 95%, by the bootstrap. Edges kept are a share of the true mapping's."""
    rows = []
    for problem, truth in pairs:
        before = time.process_time()
        match = method(problem)
        seconds, right, score = time.process_time() - before, match == truth, problem.score(match)
        distinct = interchangeable(problem, truth) == 1
        rows.append((right.mean(), right[distinct].mean(), score, problem.score(truth), seconds))
    accuracy, on_distinct, scores, true_scores, spent = np.transpose(rows)
    draws = np.random.default_rng(0).integers(len(rows), size=(2000, len(rows)))
    low, high = np.quantile(accuracy[draws].mean(1), [0.025, 0.975])
    return {
        "pairs": len(rows),
        "accuracy": accuracy.mean(),
        "accuracy low": low,
        "accuracy high": high,
        "accuracy on distinct nodes": on_distinct.mean(),
        "common edges": scores.mean() / 2,
        "edges kept": np.mean(scores / true_scores),
        "fewest edges kept": np.min(scores / true_scores),
        "seconds": spent.mean(),
        "most seconds": spent.max(),
    }
