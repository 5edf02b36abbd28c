"""How likely each match is to be the true one, if one graph is a noisy copy of the other."""

from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

import numpy as np
from scipy.sparse import csr_array
from scipy.special import expit, gammaln, logit, xlogy

from dss_tf._support.files.documents import read_json
from dss_tf.matching.local_search import Annealer, Schedule
from dss_tf.matching.problem import Matching, degrees, reordered, without_loops
from dss_tf.matching.signatures import triangles
from dss_tf.matching.symmetry import interchangeable

WEIGHTS = Path(__file__).parents[1] / "pretrained" / "aligner-confidence.json"
SAMPLES = 16
SAMPLE_WORK = 150  # For each edge and node.
NEARLY_COMPLETE = 0.9


@dataclass(frozen=True)
class Evidence:
    """What is known of a mapping without the truth.

    Attributes:
        overall: features of whether the search found the true mapping's neighbourhood at all.
        by_node: `[n, features]`, of whether a node is right if it did.
        equals: for each node, the number of matches that symmetry makes as good as its own.
    """

    overall: np.ndarray
    by_node: np.ndarray
    equals: np.ndarray

    @classmethod
    def of(
        cls, problem: Matching, match: np.ndarray, starts: Sequence[np.ndarray], seed: int = 0
    ) -> "Evidence":
        """`starts` are the results of independent searches, of which one led to `match`."""
        witness = problem.witness(match, starts)
        equals, table = interchangeable(problem, match), _table(problem, match)
        stays = _stays(problem, match, _temperature(problem, match, table), seed)
        first, second = problem.plain
        common = problem.common(match)
        kept = degrees(common)
        union = degrees(first) + degrees(second)[match] - kept
        agrees = witness == match
        by_node = [
            np.ones(len(match)),
            logit(stays),
            agrees,
            common @ agrees / np.maximum(kept, 1),
            common @ stays / np.maximum(kept, 1),
            np.log1p(kept),
            kept / np.maximum(union, 1),
            np.log(equals),
        ]
        confirmed, counts = problem.agreement(match, witness), degrees(first)
        # Clusters fit other clusters, so there only a second search can vouch for the first.
        wedges = counts @ (counts - 1.0) / 2
        clustering = triangles(first.indptr, first.indices).sum() / max(wedges, 1)
        clustering = max(clustering - first.nnz / len(match) ** 2, 0)
        overall = [1, _surplus(problem, table), confirmed, np.sqrt(clustering) * (1 - confirmed)]
        return cls(np.array(overall), np.stack(by_node, 1), equals)

    def probabilities(self, weights: Sequence[float] | np.ndarray | None = None) -> np.ndarray:
        """Two logistic regressions, multiplied. See `repro.invariants.confidence`."""
        weights = read_json(WEIGHTS)["weights"] if weights is None else weights
        overall, by_node = np.split(np.asarray(weights), [len(self.overall)])
        chances = expit(self.overall @ overall) * expit(self.by_node @ by_node)
        return np.minimum(chances, 1 / self.equals)


def _surplus(problem: Matching, table: np.ndarray) -> float:
    """Above 0 if the common edges say more than the choice among all mappings could by chance."""
    expected = np.outer(table.sum(1), table.sum(0)) / max(table.sum(), 1)
    information = xlogy(table, table / np.maximum(expected, 1e-9)).sum() / problem.unit
    fewer, more = sorted(
        np.count_nonzero(degrees(graph)[free])
        for graph, free in zip(problem.plain, problem.free, strict=True)
    )
    choices = gammaln(more + 1) - gammaln(more - fewer + 1)
    return float(np.clip(np.log((information + 1) / (choices + 1)), -0.5, 0.5))


def _matched(problem: Matching, match: np.ndarray) -> tuple[csr_array, csr_array]:
    return without_loops(problem.first), without_loops(reordered(problem.second, match))


def _table(problem: Matching, match: np.ndarray) -> np.ndarray:
    """The ordered pairs of nodes, by whether each graph has an edge there."""
    first, second = _matched(problem, match)
    both, pairs = (first * second).nnz, len(match) * (len(match) - 1)
    left, right = first.nnz - both, second.nnz - both
    return np.array([[pairs - both - left - right, right], [left, both]], float)


def _temperature(problem: Matching, match: np.ndarray, table: np.ndarray) -> float:
    """The one at which annealing draws mappings by their probability."""
    if table[1, 1] > NEARLY_COMPLETE * table.sum():  # Only the weights tell, as Gaussians.
        first, second = _matched(problem, match)
        both = first * second > 0
        (left, shared), (_, right) = np.cov(first[both], second[both], bias=True)
        return float(problem.unit * (left * right - shared**2 + 1e-9) / max(shared, 1e-6))
    log_odds = np.log(table + 2).ravel() @ [1, -1, -1, 1]
    return float(problem.unit / max(log_odds, 1))


def _stays(problem: Matching, match: np.ndarray, temperature: float, seed: int) -> np.ndarray:
    """How often each node keeps its match in mappings drawn near `match`."""
    annealer, counts = Annealer(problem), np.zeros(len(match))
    work = SAMPLE_WORK * (problem.plain[0].nnz / 2 + len(match))
    for number in np.random.default_rng(seed).integers(2**31, size=SAMPLES):
        counts += (
            annealer.cool(match, Schedule(1.5 * temperature, temperature, work, int(number)))
            == match
        )
    return (counts + 0.5) / (SAMPLES + 1)
