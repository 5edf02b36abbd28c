"""The contenders for graph alignment, timed in processor seconds."""

import time
from collections.abc import Callable, Mapping, Sequence
from itertools import count

import numpy as np

from dss_tf.matching import search as alignment_search
from dss_tf.matching.align import align
from dss_tf.matching.annealing import anneal
from dss_tf.matching.assignment import Matching, convex_relaxation, faq, grampa
from dss_tf.matching.random_pairs import FAMILIES, GraphPair, PairKind

Method = Callable[[Matching], np.ndarray]
Figures = dict[str, float]
OURS = "align"
FAQ_STARTS = 20
SEED = 2022  # No dataset of a shipped model has it.


def unseen_pairs(kind: PairKind, pairs: int) -> list[GraphPair]:
    key = [SEED, FAMILIES.index(kind.family), kind.n, round(1e4 * kind.noise)]
    return [kind.draw(np.random.default_rng([*key, index])) for index in range(pairs)]


def network(name: str) -> Method:
    """A shipped siamese network and a linear assignment, as in the talk."""
    model = alignment_search.open_model(name, "Aligner")
    return lambda problem: problem.assign(model.scores(problem.first, problem.second))


def spectral(problem: Matching) -> np.ndarray:
    return problem.assign(grampa(problem.first, problem.second))


def ours(effort: float = 1.0, networks: bool = True) -> Method:
    model, feedback = alignment_search.DEFAULTS.values() if networks else (None, None)

    def run(problem: Matching) -> np.ndarray:
        result = align(problem.first, problem.second, effort=effort, model=model, feedback=feedback)
        return np.array(list(result.mapping.values()))

    return run


def faq_start(problem: Matching, number: int) -> np.ndarray:
    return faq(problem, "randomized" if number else "barycenter", number)


def convex_start(problem: Matching, number: int) -> np.ndarray:
    """FAQ from 40 Frank–Wolfe steps, and from twice as many each time that there is time left."""
    return faq(problem, convex_relaxation(problem, 40 * 2 ** min(number, 6)))


def annealing_start(problem: Matching, number: int) -> np.ndarray:
    """The annealing of `align` with no network: it explores from a random start, then polishes."""
    work = alignment_search.WORK * len(problem) / 50
    start = np.random.default_rng(number).permutation(len(problem))
    found = anneal(problem, start, work, alignment_search.EXPLORE, number)
    return anneal(problem, found, work / 4, alignment_search.POLISH, number)


def best_of(
    start: Callable[[Matching, int], np.ndarray], starts: int, seconds: float = 0
) -> Method:
    """At least `starts` starts, and more until `seconds` have passed."""

    def run(problem: Matching) -> np.ndarray:
        deadline, found = time.process_time() + seconds, []
        for number in count():
            if number >= starts and time.process_time() >= deadline:
                break
            found.append(start(problem, number))
        return max(found, key=problem.score)

    return run


def measure(method: Method, pairs: Sequence[GraphPair]) -> Figures:
    rows = []
    for pair in pairs:
        problem = Matching(pair.first.astype(np.float32), pair.second.astype(np.float32))
        before = time.process_time()
        assignment = method(problem)
        seconds = time.process_time() - before
        rows.append((pair.accuracy(assignment), problem.score(assignment) / 2, seconds))
    return summary(rows)


def summary(rows: Sequence[tuple[float, float, float]]) -> Figures:
    """Of each pair's accuracy, common edges and seconds. Intervals are 95%, by the bootstrap."""
    accuracy, common, spent = np.transpose(rows)
    draws = np.random.default_rng(0).integers(len(rows), size=(2000, len(rows)))
    low, high = np.quantile(accuracy[draws].mean(1), [0.025, 0.975])
    return {
        "accuracy": accuracy.mean(),
        "standard error": accuracy.std() / max(len(rows) - 1, 1) ** 0.5,
        "accuracy low": low,
        "accuracy high": high,
        "pairs": len(rows),
        "common edges": common.mean(),
        "seconds": spent.mean(),
        "most seconds": spent.max(),
    }


def warm_up(methods: Mapping[str, Method]) -> None:
    """Loading, tracing and compiling happen once a process, and are not timed."""
    for method in methods.values():
        measure(method, [PairKind(n=20, degree=4, noise=0.5).draw(np.random.default_rng(0))])
