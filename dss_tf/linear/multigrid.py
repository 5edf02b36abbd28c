"""One V-cycle, with Gauss–Seidel or with any other smoother."""

from collections.abc import Callable

import numpy as np
import scipy.sparse as sp

from dss_tf.linear.levels.blocks import Blocks, inverses
from dss_tf.linear.levels.coarsening import COARSEST, ROUNDING, Level
from dss_tf.linear.levels.gauss_seidel import GaussSeidel

#: From a residual to a correction, both float64.
Correction = Callable[[np.ndarray], np.ndarray]
Smoother = Callable[[sp.csr_array], Correction]


class VCycle:
    """With no `smoother` it is linear in float64, and symmetric if the matrix is.

    Attributes:
        condition: about that of the matrix over its diagonal, as the coarsest level shows it.
    """

    def __init__(self, levels: list[Level], smoother: Smoother | None = None) -> None:
        self._levels, self._smoother = levels, smoother
        self._exact = _inverse(levels[-1]) if levels[-1].matrix.shape[0] <= COARSEST else None
        compliance = 0 if self._exact is None else np.abs(self._exact.diagonal())
        self.condition = (compliance * levels[-1].negligible.ravel()).max() / ROUNDING
        self._sweeps = [
            _Sweeps(x.matrix, smoother) if smoother else GaussSeidel(x.matrix, x.inverse_diagonal)
            for x in (levels if self._exact is None else levels[:-1])
        ]

    def __call__(self, right: np.ndarray, depth: int = 0) -> np.ndarray:
        if depth == len(self._sweeps):
            return self._exact @ right
        level, sweeps = self._levels[depth], self._sweeps[depth]
        solution = sweeps.presmooth(right)
        if level.prolongation and level.restriction:
            coarse_right = level.restriction @ sweeps.residual(solution, right)
            level.prolongation.add_product(solution, self(coarse_right, depth + 1))
        sweeps.postsmooth(solution, right)
        return solution

    def transposed(self) -> "VCycle":
        return VCycle([level.transposed() for level in self._levels], self._smoother)


class _Sweeps:
    """Residuals stay in float64: a smooth correction is far larger than the residual it removes."""

    def __init__(self, matrix: Blocks, smoother: Smoother) -> None:
        self._matrix, self.presmooth = matrix, smoother(matrix.to_scipy())

    def residual(self, solution: np.ndarray, right: np.ndarray) -> np.ndarray:
        return self._matrix.add_product(right.copy(), solution, -1.0)

    def postsmooth(self, solution: np.ndarray, right: np.ndarray) -> None:
        solution += self.presmooth(self.residual(solution, right))


def _inverse(level: Level) -> np.ndarray:
    dense = level.matrix.to_scipy().toarray()
    return inverses(dense[None], level.negligible.reshape(1, -1))[0]
