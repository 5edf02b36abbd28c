"""First candidates: the nodes whose surroundings look alike."""

import numpy as np
from scipy.sparse import csr_array, triu
from scipy.stats import rankdata

from dss_tf._support.simd import kernel
from dss_tf.matching.problem import degrees, from_ends, tidy

HARMONICS = 4
HOPS = 3
TRIAL_NOISE = 0.12
BLOCK = 4_000_000  # Scores in memory at a time.


def lookalikes(
    first: csr_array, second: csr_array, width: int, rng: np.random.Generator, prior: csr_array
) -> csr_array:
    """For each node, `width` nodes of the other graph, with the log odds that it is each of them.

    A noisy copy of each graph shows which mixtures of the features survive noise, and how well.
    `prior` is added to the log odds.
    """
    n = first.shape[0]
    clean = [_features(graph) for graph in (first, second)]
    both = np.concatenate(clean)
    noisy = np.concatenate([_features(_perturbed(graph, rng)) for graph in (first, second)])
    variances, axes = np.linalg.eigh((both.T @ both + noisy.T @ noisy) / (4 * n))
    white = axes / np.sqrt(np.maximum(variances, 0) + 1e-2)
    agreement = white.T @ (both.T @ noisy + noisy.T @ both) @ white / (4 * n)
    kept, axes = np.linalg.eigh(agreement)
    kept = np.clip(kept, 0, 0.98)
    left, right = ((x @ white @ axes).astype(np.float32) for x in clean)
    # The likelihood ratio of two Gaussians whose correlation is `kept`, and two independent ones.
    cross, own = kept / (1 - kept**2), kept**2 / (1 - kept**2) / 2
    of_rows, of_columns = left**2 @ own + np.log1p(-(kept**2)).sum() / 2, right**2 @ own
    left, width, step = (left * cross).astype(np.float32), min(width, n), max(BLOCK // n, 1)
    columns, values = np.empty((n, width), np.int32), np.empty((n, width))
    for low in range(0, n, step):
        rows = slice(low, low + step)
        scores = left[rows] @ right.T - of_columns.astype(np.float32)
        if prior.nnz:
            scores += prior[rows].toarray()
        columns[rows] = np.argpartition(scores, -width)[:, -width:]
        values[rows] = np.take_along_axis(scores, columns[rows], 1) - of_rows[rows, None]
    starts = np.arange(n + 1) * width
    return tidy(csr_array((values.ravel(), columns.ravel(), starts), (n, n)), float)


def _features(graph: csr_array) -> np.ndarray:
    """Waves in the ranks of degree and of triangles, and their sums over ever farther nodes."""
    counts, waves = degrees(graph), []
    closed = triangles(graph.indptr, graph.indices)
    for values, harmonics in ((counts, HARMONICS), (closed, 2), (closed / (1 + counts) ** 2, 1)):
        ranks = (rankdata(values) - 0.5) / len(values)
        waves += [np.cos(np.pi * (k + 1) * ranks) for k in range(harmonics)]
    layers = [_standard(np.stack([*waves, np.sqrt(counts)], 1))]
    for _ in range(HOPS):
        layers.append(_standard(graph @ layers[-1] / (1.0 + counts[:, None]) ** 0.75))
    return np.concatenate(layers, 1)


def _standard(columns: np.ndarray) -> np.ndarray:
    return (columns - columns.mean(0)) / (columns.std(0) + 1e-6)


def _perturbed(graph: csr_array, rng: np.random.Generator) -> csr_array:
    ends = np.stack(triu(graph).coords)
    moved = np.flatnonzero(rng.random(ends.shape[1]) < TRIAL_NOISE)
    ends[:, moved] = rng.integers(graph.shape[0], size=(2, len(moved)))
    return from_ends(ends, graph.shape[0])


@kernel
def triangles(starts: np.ndarray, ends: np.ndarray) -> np.ndarray:
    """How many triangles each node is in."""
    counts, mark = np.zeros(len(starts) - 1), np.full(len(starts) - 1, -1)
    for i in range(len(counts)):
        for k in ends[starts[i] : starts[i + 1]]:
            mark[k] = i
        for k in ends[starts[i] : starts[i + 1]]:
            closed = 0
            for j in ends[starts[k] : starts[k + 1]]:
                closed += mark[j] == i
            counts[i] += closed / 2
    return counts
