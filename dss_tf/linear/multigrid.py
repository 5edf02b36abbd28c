"""One V-cycle with any smoother."""

from collections.abc import Callable

import numpy as np
import scipy.sparse as sp

from dss_tf.linear.hierarchy import COARSEST, hierarchy

#: From a residual to a correction, both float64.
Correction = Callable[[np.ndarray], np.ndarray]
Smoother = Callable[[sp.csr_array], Correction]


class VCycle:
    """Residuals stay in float64: a smooth correction is far larger than the residual it removes."""

    def __init__(self, matrix: sp.csr_array, smoother: Smoother) -> None:
        self.levels = hierarchy(matrix)
        last = self.levels[-1].matrix
        self._corrections = [smoother(level.matrix) for level in self.levels[:-1]]
        self._corrections.append(_exact(last) if last.shape[0] <= COARSEST else smoother(last))
        self._restrictions = [x.prolongation.T for x in self.levels if x.prolongation is not None]

    def __call__(self, right: np.ndarray, depth: int = 0) -> np.ndarray:
        level, correct = self.levels[depth], self._corrections[depth]
        solution = correct(right)
        if level.prolongation is not None:
            coarse = self._restrictions[depth] @ (right - level.matrix @ solution)
            solution += level.prolongation @ self(coarse, depth + 1)
            solution += correct(right - level.matrix @ solution)
        return solution


def _exact(matrix: sp.csr_array) -> Correction:
    """A pseudo-inverse, for singular systems, scaled so that it keeps the rows of small entries."""
    dense = matrix.toarray()
    sizes = np.abs(dense).max(axis=1)
    scale = 1 / np.sqrt(np.where(sizes > 0, sizes, 1))
    inverse = scale[:, None] * np.linalg.pinv(scale[:, None] * dense * scale, 1e-12) * scale
    return lambda right: inverse @ right
