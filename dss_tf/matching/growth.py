"""Grow a match outwards: the neighbours of likely pairs become the next candidates."""

from collections.abc import Iterator
from itertools import islice

import numpy as np
from scipy.sparse import csr_array
from scipy.special import softmax

from dss_tf._support.simd import kernel
from dss_tf.matching.beliefs import Beliefs, edge_odds
from dss_tf.matching.problem import Matching, Rows, as_matrix, degrees, rows_of, tidy
from dss_tf.matching.signatures import lookalikes

WIDTH = 10  # Candidates a node.
CANDIDATE_EDGES = 6e6  # Edges times the width, at most, which bounds the memory.
CERTAIN = 60.0  # The log odds of a known pair, beyond what edges can give a rival.
TEMPERING = 0.3  # The log odds of lookalikes are too sure of themselves.
JITTER = 0.5
HELD = 0.7
MOST_STEPS, PATIENCE, PROGRESS = 60, 3, 0.003
ROUNDS = 2  # Of belief propagation, on each set of candidates.
FAINT = 2e-3  # A less likely pair proposes no candidates.


def prior_odds(problem: Matching, candidates: csr_array, odds: float) -> np.ndarray:
    """What the similarity and the known pairs say of each candidate."""
    entries = candidates.tocoo()
    prior = np.zeros(candidates.nnz)
    if problem.similarity.nnz and candidates.nnz:
        prior += problem.similarity[entries.coords] * np.log(odds) / problem.unit
    partners = np.full(len(problem), -1)
    partners[problem.known[:, 0]] = problem.known[:, 1]
    return prior + CERTAIN * (partners[entries.row] == entries.col)


def _affordable(problem: Matching, width: int) -> int:
    return int(np.clip(CANDIDATE_EDGES / max(1, *(x.nnz for x in problem.plain)), 3, width))


def first_chances(problem: Matching, width: int, rng: np.random.Generator) -> csr_array:
    """Nodes that look alike or are similar, with a little chance so that two searches differ."""
    weight = np.log(edge_odds(*problem.plain, 0.8)) / problem.unit / TEMPERING
    chances = lookalikes(
        *problem.plain, _affordable(problem, width), rng, weight * problem.similarity
    )
    logits = TEMPERING * chances.data + JITTER * rng.standard_normal(chances.nnz)
    chances.data = softmax(logits.reshape(len(problem), -1), 1).ravel()
    return chances


def loosened(problem: Matching, match: np.ndarray, rng: np.random.Generator) -> csr_array:
    """A mapping as first chances. Nodes that lose many edges, and some others, are set free."""
    first, second = problem.plain
    most = np.minimum(degrees(first), degrees(second)[match])
    shares = degrees(problem.common(match)) / (most + 0.5)
    return as_matrix(match, shares**3 * (rng.random(len(match)) < HELD))


def grown(problem: Matching, chances: csr_array, width: int, survival: float) -> csr_array:
    """Grow until the likeliest matches stop gaining common edges."""
    best, record, idle = chances, -1.0, 0
    for newer in islice(grow(problem, chances, width, survival), MOST_STEPS):
        score = problem.score(problem.assign_greedily(newer))
        idle = 0 if score > record * (1 + PROGRESS) else idle + 1
        if score > record:
            best, record = newer, score
        if idle >= PATIENCE or record >= problem.bound:
            break
    return best


def grow(problem: Matching, chances: csr_array, width: int, survival: float) -> Iterator[csr_array]:
    """Ever newer probabilities, on at most `width` candidates a node, from the first `chances`."""
    (first, second), width = problem.plain, _affordable(problem, width)
    n, odds = len(problem), edge_odds(first, second, survival)
    known = csr_array((np.ones(len(problem.known)), tuple(problem.known.T)), (n, n))
    start, levels = tidy(chances.maximum(known), float), np.full((2, n), -np.log(n) / 2)
    while True:
        proposed = _propose(*map(rows_of, (first, second, start)), levels[1], odds, width)
        start = tidy(csr_array(proposed, (n, n)), float)
        beliefs = Beliefs(first, second, start, prior_odds(problem, start, odds), survival, levels)
        for _ in range(ROUNDS):
            beliefs.advance()
        yield (start := beliefs.chances)


@kernel
def _propose(
    first: Rows, second: Rows, candidates: Rows, levels: np.ndarray, odds: float, width: int
) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """Keep each node's likely candidates, and fill up with those that its neighbours support."""
    (rows, columns, chances), n = candidates, len(levels)
    starts, kept = np.zeros(n + 1, np.int32), np.empty(n * width, np.int32)
    values = np.zeros(n * width)
    score, support, held = np.zeros(n), np.zeros(n), np.zeros(n)
    seen, near = np.empty(n, np.int32), np.empty(n, np.int32)
    for i in range(n):
        count = 0
        for c in range(rows[i], rows[i + 1]):
            held[columns[c]] = chances[c]
            if chances[c] > FAINT:
                seen[count], score[columns[c]] = columns[c], 1.0
                count += 1
        for k in first.columns[first.starts[i] : first.starts[i + 1]]:
            reached = 0
            for c in range(rows[k], rows[k + 1]):
                if chances[c] > FAINT:
                    b = columns[c]
                    for a in second.columns[second.starts[b] : second.starts[b + 1]]:
                        if support[a] == 0:
                            near[reached] = a
                            reached += 1
                        support[a] += chances[c]
            for a in near[:reached]:
                if score[a] == 0:
                    seen[count], score[a] = a, 1.0
                    count += 1
                score[a] += np.log(np.float32(1 + odds * support[a]))
                support[a] = 0
        ranks = np.empty(count)
        for at in range(count):
            a = seen[at]
            ranks[at] = score[a] + levels[a] + (1e6 * held[a] if held[a] * width > 2 else 0.0)
            score[a] = 0
        end = starts[i]
        for _ in range(min(width, count)):
            best = ranks.argmax()
            kept[end], values[end], ranks[best] = seen[best], held[seen[best]], -np.inf
            end += 1
        starts[i + 1] = end
        for c in range(rows[i], rows[i + 1]):
            held[columns[c]] = 0
    return values[: starts[n]], kept[: starts[n]], starts
