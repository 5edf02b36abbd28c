"""The classical rivals of the learned smoother, compiled alike."""

from dataclasses import dataclass

import numpy as np
import scipy.sparse as sp

from dss_tf._support.simd import kernel
from dss_tf.linear.levels.blocks import Blocks
from dss_tf.linear.levels.gauss_seidel import GaussSeidel
from dss_tf.linear.multigrid import Correction

POWER_STEPS = 8


@dataclass(frozen=True)
class Chebyshev:
    """The fourth kind (Lottes 2023), which needs only the largest eigenvalue.

    Pass it as the `model` of `solve_linear`.
    """

    degree: int

    def smoother(self, matrix: sp.csr_array) -> Correction:
        inverse, vector = (
            1 / matrix.diagonal(),
            np.random.default_rng(0).normal(size=matrix.shape[0]),
        )
        for _ in range(POWER_STEPS):
            vector = inverse * (matrix @ (vector / np.linalg.norm(vector)))
        inverse /= 1.15 * np.linalg.norm(vector)  # So few steps fall short.
        weights = (matrix.data * np.repeat(inverse, np.diff(matrix.indptr))).astype(np.float32)
        rows = [np.asarray(x, np.int32).view(np.uint32) for x in (matrix.indptr, matrix.indices)]
        work = np.empty((3, len(inverse)), np.float32)
        return lambda residual: _smooth(*rows, weights, inverse, residual, self.degree, work)


@dataclass(frozen=True)
class SymmetricSweeps:
    """Gauss–Seidel forwards and backwards, `count` times. Pass it as a `model` too."""

    count: int

    def smoother(self, matrix: sp.csr_array) -> Correction:
        sweeps = GaussSeidel(blocks := Blocks.of(matrix), 1 / matrix.diagonal())

        def correction(residual: np.ndarray) -> np.ndarray:
            sweeps.after(found := sweeps.start(residual), residual)
            for _ in range(1, self.count):
                found += sweeps.start(blocks.add_product(residual.copy(), found, -1.0))
                sweeps.after(found, residual)
            return found

        return correction


@kernel
def _smooth(
    starts: np.ndarray,
    columns: np.ndarray,
    weights: np.ndarray,
    inverse: np.ndarray,
    residual: np.ndarray,
    degree: int,
    work: np.ndarray,
) -> np.ndarray:
    right, solution, older = work[0], work[1], work[2]
    for row in range(len(right)):
        right[row] = residual[row] * inverse[row]
        solution[row], older[row] = 4 / 3 * right[row], 0
    for step in range(2, degree + 1):
        keep = np.float32((2 * step - 3) / (2 * step + 1))
        push = np.float32((8 * step - 4) / (2 * step + 1))
        for row in range(len(right)):
            remainder = right[row]
            for place in range(np.uint64(starts[row]), np.uint64(starts[row + 1])):
                remainder -= weights[place] * solution[columns[place]]
            older[row] = solution[row] + keep * (solution[row] - older[row]) + push * remainder
        solution, older = older, solution
    return solution.astype(np.float64)
