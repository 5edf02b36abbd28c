"""The classical rivals of the learned smoother, compiled alike."""

import timeit
from collections.abc import Sequence
from dataclasses import dataclass
from functools import partial
from typing import TypeVar

import numpy as np
import scipy.sparse as sp

from dss_tf._support.simd import kernel
from dss_tf.linear.levels.blocks import Blocks, Rows, places
from dss_tf.linear.levels.gauss_seidel import GaussSeidel
from dss_tf.linear.multigrid import Correction
from dss_tf.linear.reduction import Reduction
from dss_tf.linear.smoothers import HasSmoother, open_smoother
from dss_tf.linear.solve import SHIPPED

POWER_STEPS = 8
Rival = TypeVar("Rival", bound=HasSmoother)


def of_equal_cost(matrix: sp.csr_array, rivals: Sequence[Rival]) -> Rival:
    """The one whose time on the finest level is nearest the shipped network's."""
    finest = Reduction(matrix).blocks.to_scipy()
    residual = np.random.default_rng(0).normal(size=finest.shape[0])
    every: list[HasSmoother] = [open_smoother(SHIPPED), *rivals]
    calls = [partial(x.smoother(finest), residual) for x in every]
    times = np.min([[timeit.timeit(call, number=1) for call in calls] for _ in range(12)], axis=0)
    return rivals[np.abs(times[1:] - times[0]).argmin()]


@dataclass(frozen=True)
class Chebyshev:
    """The fourth kind (Lottes 2023), which needs only the largest eigenvalue.

    Pass it as the `model` of `solve_linear`.
    """

    degree: int

    def smoother(self, matrix: sp.csr_array) -> Correction:
        inverse = 1 / matrix.diagonal()
        vector = np.random.default_rng(0).normal(size=matrix.shape[0])
        for _ in range(POWER_STEPS):
            vector = inverse * (matrix @ (vector / np.linalg.norm(vector)))
        inverse /= 1.15 * np.linalg.norm(vector)  # So few steps fall short.
        weights = (matrix.data * np.repeat(inverse, np.diff(matrix.indptr))).astype(np.float32)
        rows = *Blocks.of(matrix).rows[:2], weights
        work = np.empty((3, len(inverse)), np.float32)
        return lambda residual: _smooth(rows, inverse, residual, self.degree, work)


@dataclass(frozen=True)
class SymmetricSweeps:
    """Gauss–Seidel forwards and backwards, `count` times. Pass it as a `model` too."""

    count: int

    def smoother(self, matrix: sp.csr_array) -> Correction:
        sweeps = GaussSeidel(blocks := Blocks.of(matrix), 1 / matrix.diagonal())

        def correction(residual: np.ndarray) -> np.ndarray:
            sweeps.postsmooth(found := sweeps.presmooth(residual), residual)
            for _ in range(1, self.count):
                found += sweeps.presmooth(blocks.add_product(residual.copy(), found, -1.0))
                sweeps.postsmooth(found, residual)
            return found

        return correction


@kernel
def _smooth(
    rows: Rows, inverse: np.ndarray, residual: np.ndarray, degree: int, work: np.ndarray
) -> np.ndarray:
    starts, columns, weights = rows
    right, solution, older = work[0], work[1], work[2]
    for row in range(len(right)):
        right[row] = residual[row] * inverse[row]
        solution[row], older[row] = 4 / 3 * right[row], 0
    for step in range(2, degree + 1):
        keep = np.float32((2 * step - 3) / (2 * step + 1))
        push = np.float32((8 * step - 4) / (2 * step + 1))
        for row in range(len(right)):
            remainder = right[row]
            for place in places(starts, row):
                remainder -= weights[place] * solution[columns[place]]
            older[row] = solution[row] + keep * (solution[row] - older[row]) + push * remainder
        solution, older = older, solution
    return solution.astype(np.float64)
