"""A system made ready for multigrid: without its Dirichlet rows, scaled and renumbered."""

import numpy as np
import scipy.sparse as sp
from scipy.sparse.csgraph import reverse_cuthill_mckee


class Reduction:
    """For a matrix with no zero on its diagonal.

    A row with nothing but its diagonal gives its unknown outright, and would make a symmetric
    matrix look unsymmetric. The others are put in an order in which neighbours lie side by side
    in memory; the aggregates then follow a front, whatever the user's numbering.

    Attributes:
        matrix: the rows and columns `kept`, divided by `scale`.
    """

    def __init__(self, matrix: sp.csr_array) -> None:
        self._whole, is_alone = matrix, np.diff(matrix.indptr) == 1
        self.alone, self.kept = np.flatnonzero(is_alone), np.flatnonzero(~is_alone)
        if len(self.alone):
            matrix = matrix[self.kept][:, self.kept]
        self.matrix, self.scale = matrix, 1.0
        if len(self.kept):
            order = reverse_cuthill_mckee(matrix, symmetric_mode=True)
            place = np.empty(len(order), np.int32)
            place[order] = np.arange(len(order), dtype=np.int32)
            rows, self.kept, self.scale = matrix[order], self.kept[order], abs(matrix.data).max()
            parts = (rows.data / self.scale, place[rows.indices], rows.indptr)
            self.matrix = sp.csr_array(parts, matrix.shape)

    def start(self, right: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """A solution with the outright unknowns filled in, and the right side of the others."""
        solution = np.zeros(len(right))
        if len(self.alone):
            diagonal = self._whole.data[self._whole.indptr[self.alone]]
            solution[self.alone] = right[self.alone] / diagonal
            right = right - self._whole @ solution
        return solution, right[self.kept] / self.scale
