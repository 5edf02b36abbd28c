"""Restarts of flexible GMRES (Saad 1993), which allows a preconditioner that rounds or varies."""

from collections.abc import Callable

import numpy as np
import scipy.sparse as sp
from scipy.sparse.linalg import LinearOperator, gcrotmk

RESTART = 30
STALLED = 0.5  # A whole restart that leaves more than this share of the residual ends the solve.


def flexible_gmres(
    matrix: sp.csr_array,
    right: np.ndarray,
    start: np.ndarray,
    precondition: Callable[[np.ndarray], np.ndarray],
    target: float,
    most: int,
) -> tuple[np.ndarray, int]:
    """The best solution found on the way to ‖b − Ax‖ ≤ `target`, and the iterations spent."""
    solution, residual, spent = start, right - matrix @ start, 0

    def counted(vector: np.ndarray) -> np.ndarray:
        nonlocal spent
        spent += 1
        return precondition(vector)

    size, inverse = np.linalg.norm(residual), LinearOperator(matrix.shape, counted, dtype=float)
    while target < size < np.inf and spent < most:
        # With no vectors kept between restarts, GCROT is flexible GMRES.
        length = min(RESTART, most - spent)
        change, _ = gcrotmk(
            matrix, residual, rtol=0, atol=target, maxiter=1, M=inverse, m=length, k=0
        )
        residual = right - matrix @ (candidate := solution + change)
        before, size = size, np.linalg.norm(residual)
        if size < before:
            solution = candidate
        if not size < STALLED * before:
            break
    return solution, spent
