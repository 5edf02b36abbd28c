"""One V-cycle, with Gauss–Seidel or with any other smoother."""

from collections.abc import Callable

import numpy as np
import scipy.sparse as sp

from dss_tf.linear.levels.blocks import Blocks, inverses
from dss_tf.linear.levels.coarsening import COARSEST, Stage, coarsen
from dss_tf.linear.levels.gauss_seidel import GaussSeidel

#: From a residual to a correction, both float64.
Correction = Callable[[np.ndarray], np.ndarray]
Smoother = Callable[[sp.csr_array], Correction]


class VCycle:
    """From a matrix or from its levels. With no `smoother` it sweeps by Gauss–Seidel, and is then
    linear in float64, and symmetric if the matrix is."""

    def __init__(
        self, matrix: sp.csr_array | list[Stage], smoother: Smoother | None = None
    ) -> None:
        stages = matrix if isinstance(matrix, list) else coarsen(Blocks.of(matrix), True)
        self.levels, self._smoother, last = stages, smoother, stages[-1]
        self._exact = _inverse(last) if last.matrix.shape[0] <= COARSEST else None
        self._sweeps = [
            _Corrections(x.matrix, smoother)
            if smoother
            else GaussSeidel(x.matrix, x.inverse_diagonal)
            for x in (stages if self._exact is None else stages[:-1])
        ]

    def __call__(self, right: np.ndarray, depth: int = 0) -> np.ndarray:
        if depth == len(self._sweeps):
            return self._exact @ right
        stage, sweeps = self.levels[depth], self._sweeps[depth]
        if stage.prolongation and stage.restriction:
            solution, residual = sweeps.before(right)
            stage.prolongation.add_product(solution, self(stage.restriction @ residual, depth + 1))
        else:
            solution = sweeps.start(right)
        sweeps.after(solution, right)
        return solution

    def transposed(self) -> "VCycle":
        return VCycle([stage.transposed() for stage in self.levels], self._smoother)


class _Corrections:
    """Residuals stay in float64: a smooth correction is far larger than the residual it removes."""

    def __init__(self, matrix: Blocks, smoother: Smoother) -> None:
        self._matrix, self.start = matrix, smoother(matrix.to_scipy())

    def before(self, right: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        solution = self.start(right)
        return solution, self._matrix.add_product(right.copy(), solution, -1.0)

    def after(self, solution: np.ndarray, right: np.ndarray) -> None:
        solution += self.start(self._matrix.add_product(right.copy(), solution, -1.0))


def _inverse(stage: Stage) -> np.ndarray:
    dense = stage.matrix.to_scipy().toarray()
    return inverses(dense[None], stage.negligible.reshape(1, -1))[0]
