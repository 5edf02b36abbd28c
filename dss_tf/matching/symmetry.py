"""Nodes that nothing in the input tells apart, and the mapping between two equal graphs."""

import numpy as np
from scipy.sparse import csr_array

from dss_tf._support.simd import kernel
from dss_tf.matching.problem import Matching, degrees, neighbours, reordered

MOST_ROUNDS = 500
MOST_DECISIONS = 100
HORIZON = 500  # Edges read around a node.


def interchangeable(problem: Matching, match: np.ndarray) -> np.ndarray:
    """For each node, how many matches are as good as its own by a symmetry of either graph.

    This is the 1-WL test with weights and directions. It starts from the shape of each node's
    surroundings, without which it would see no difference in a regular graph. Symmetric nodes are
    always in one class. Others are only in very regular graphs.
    """
    similarities, sizes = (problem.similarity, csr_array(problem.similarity.T)), []
    for graph, known, similarity in zip(
        (problem.first, problem.second), problem.known.T, similarities, strict=True
    ):
        marks = _row_hashes(similarity, np.arange(len(problem), dtype=np.uint64))
        sizes.append(_sizes(_refined(graph, marks + _first_colours(graph, known))))
    return np.maximum(sizes[0], sizes[1][match])


def isomorphism(problem: Matching) -> np.ndarray | None:
    """Pair nodes of one colour, deciding among equals one at a time. None if the colours differ.

    Lattices and rings need this: a search from many places ends in patches that do not fit.
    """
    graphs, match = (problem.first, problem.second), None
    ours, theirs = (np.sort(degrees(x)) for x in problem.plain)
    if not np.array_equal(ours, theirs):
        return None
    colours = list(map(_first_colours, graphs, problem.known.T))
    for number in range(MOST_DECISIONS):
        colours = list(map(_refined, graphs, colours))
        ours, theirs = (np.argsort(x, kind="stable") for x in colours)
        if not np.array_equal(colours[0][ours], colours[1][theirs]):
            break
        match = theirs[np.argsort(ours)]
        is_wrong = abs(problem.first - reordered(problem.second, match)).sum(1) > 0
        undecided = np.flatnonzero(is_wrong & (_sizes(colours[0]) > 1))
        if not len(undecided):
            break
        for side, node in zip(colours, (undecided[0], match[undecided[0]]), strict=True):
            side[node] ^= np.uint64(number + 1)
    return match


def _first_colours(graph: csr_array, known: np.ndarray) -> np.ndarray:
    plain = neighbours(graph)
    colours = _scrambled(_surroundings(plain.indptr, plain.indices))
    colours = _scrambled(colours + graph.diagonal().astype(float).view(np.uint64))
    colours[known] += np.arange(1, len(known) + 1, dtype=np.uint64)
    return colours


def _refined(graph: csr_array, colours: np.ndarray) -> np.ndarray:
    reverse, before = csr_array(graph.T), 0
    for _ in range(MOST_ROUNDS):
        ahead, behind = _row_hashes(graph, colours), _row_hashes(reverse, colours)
        colours = _scrambled(_scrambled(colours + ahead) + behind)
        if (count := len(np.unique(colours))) == before:
            break
        before = count
    return colours


def _sizes(colours: np.ndarray) -> np.ndarray:
    _, classes, counts = np.unique(colours, return_inverse=True, return_counts=True)
    return counts[classes]


def _row_hashes(matrix: csr_array, colours: np.ndarray) -> np.ndarray:
    """Of the values in each row and the colours of their columns, whatever their order."""
    terms = _scrambled(_scrambled(colours)[matrix.indices] + matrix.data.astype(float).view("u8"))
    sums = np.concatenate([np.zeros(1, np.uint64), np.cumsum(terms)])
    return np.diff(sums[matrix.indptr])


def _scrambled(values: np.ndarray) -> np.ndarray:
    """The finalizer of SplitMix64."""
    values = (values ^ (values >> 30)) * np.uint64(0xBF58476D1CE4E5B9)
    values = (values ^ (values >> 27)) * np.uint64(0x94D049BB133111EB)
    return values ^ (values >> 31)


@kernel
def _surroundings(starts: np.ndarray, ends: np.ndarray) -> np.ndarray:
    """A hash of how many nodes lie at each distance, and how many edges join them."""
    n = len(starts) - 1
    hashes, seen = np.zeros(n, np.uint64), np.full(n, -1)
    queue, distance = np.empty(n, np.int64), np.empty(n, np.int64)
    for root in range(n):
        queue[0], seen[root], distance[root] = root, root, 0
        low, high, read = 0, 1, 0
        while low < high and read < HORIZON:
            end, within = high, 0
            for i in queue[low:high]:
                read += starts[i + 1] - starts[i]
                for k in ends[starts[i] : starts[i + 1]]:
                    if seen[k] != root:
                        queue[end], seen[k], distance[k] = k, root, distance[i] + 1
                        end += 1
                    within += distance[k] == distance[i]
            hashes[root] = hashes[root] * np.uint64(2654435761) + np.uint64((within << 20) + end)
            low, high = high, end
    return hashes
