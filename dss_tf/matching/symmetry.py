"""Nodes that nothing in the input tells apart."""

import numpy as np
from scipy.sparse import csr_array

from dss_tf.matching.sparse_matching import SparseMatching, neighbours
from dss_tf.simd import kernel

MOST_ROUNDS = 200
HORIZON = 500  # Edges read around a node.


def interchangeable(problem: SparseMatching, match: np.ndarray) -> np.ndarray:
    """For each node, how many matches are as good as its own by a symmetry of either graph."""
    similarities = problem.similarity, csr_array(problem.similarity.T)
    sizes = []
    for graph, known, similarity in zip(
        (problem.first, problem.second), problem.known.T, similarities, strict=True
    ):
        marks = _row_hashes(similarity, np.arange(len(problem), dtype=np.uint64))
        marks[known] += np.arange(1, len(known) + 1, dtype=np.uint64)
        sizes.append(class_sizes(graph, marks))
    return np.maximum(sizes[0], sizes[1][match])


def class_sizes(graph: csr_array, marks: np.ndarray | None = None) -> np.ndarray:
    """For each node, how many look the same from every distance, itself included.

    This is the 1-WL test with weights and directions. It starts from `marks`, and from the shape
    of each node's surroundings, without which it would see no difference in a regular graph.
    Symmetric nodes are always in one class. Others are only in very regular graphs.
    """
    plain, reverse = neighbours(graph), csr_array(graph.T)
    colours = _scrambled(_surroundings(plain.indptr, plain.indices))
    colours += _scrambled(graph.diagonal().astype(float).view(np.uint64))
    if marks is not None:
        colours += marks
    before = 0
    for _ in range(MOST_ROUNDS):
        ahead, behind = _row_hashes(graph, colours), _row_hashes(reverse, colours)
        colours = _scrambled(_scrambled(colours + ahead) + behind)
        _, classes, counts = np.unique(colours, return_inverse=True, return_counts=True)
        if len(counts) == before:
            break
        before = len(counts)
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
