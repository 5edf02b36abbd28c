"""A system made ready for multigrid: without its Dirichlet rows, scaled and renumbered."""

import numpy as np
import scipy.sparse as sp

from dss_tf.linear.levels.blocks import Blocks
from dss_tf.linear.levels.ordering import breadth_first

NODE_SIZES = (6, 3, 2)  # Of shells, solids and planes.
FULL = 0.6  # The share of a node's blocks that holds entries. A scalar problem's is 0.5 at most.
SAMPLE = 100  # Nodes.
NARROW = 4  # A given order is kept if its band is within this many fronts.


class Reduction:
    """For a matrix with no zero on its diagonal.

    A row with nothing but its diagonal gives its unknown outright, and would make a symmetric
    matrix look unsymmetric. The others are put in an order in which neighbours lie side by side
    in memory; the aggregates then follow a front, whatever the user's numbering.

    Attributes:
        blocks: the rows and columns `kept`, divided by `scale`. With `by_nodes`, the unknowns of
            one node make a block, if they lie next to each other.
        depth: the number of fronts across the matrix's graph.
    """

    def __init__(self, matrix: sp.csr_array, by_nodes: bool = False) -> None:
        self._whole, is_alone = matrix, np.diff(matrix.indptr) == 1
        self.alone, self.kept = np.flatnonzero(is_alone), np.flatnonzero(~is_alone)
        if len(self.alone):
            matrix = matrix[self.kept][:, self.kept]
        size = _node_size(matrix) if by_nodes and len(self.kept) else 1
        self.blocks, self.scale, self.depth = Blocks.of(matrix, size), 1.0, 1
        if len(self.kept):
            blocks, values = self.blocks, matrix.data
            corner = int(np.diff(blocks.starts).argmin())
            order, self.depth, band = breadth_first(blocks.rows, corner)
            if band <= NARROW * blocks.height / self.depth:
                order = np.arange(blocks.height, dtype=order.dtype)
            self.scale = max(values.max(), -values.min())
            self.blocks = blocks.renumbered(order, 1 / self.scale)
            self.kept = self.kept.reshape(-1, size)[order].ravel()

    def start(self, right: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """A solution with the outright unknowns filled in, and the right side of the others."""
        solution = np.zeros(len(right))
        if len(self.alone):
            solution[self.alone] = right[self.alone] / self._alone_diagonal
            right = right - self._whole @ solution
        return solution, right[self.kept] / self.scale

    def finish_transposed(self, solution: np.ndarray, right: np.ndarray) -> None:
        """With the transpose, the unknowns that stand alone follow from the others."""
        left = right - solution @ self._whole
        solution[self.alone] = left[self.alone] / self._alone_diagonal

    @property
    def _alone_diagonal(self) -> np.ndarray:
        return self._whole.data[self._whole.indptr[self.alone]]


def _node_size(matrix: sp.csr_array) -> int:
    """Any size gives the right answer. The true one is the fastest."""
    for size in (x for x in NODE_SIZES if matrix.shape[0] % x == 0):
        nodes = np.unique(np.random.default_rng(0).integers(matrix.shape[0] // size, size=SAMPLE))
        rows = matrix[(size * nodes[:, None] + np.arange(size)).ravel()]
        if rows.nnz > FULL * rows.tobsr((size, size)).data.size:
            return size
    return 1
