"""Flexible GMRES (Saad 1993), which allows a preconditioner that rounds or varies."""

from collections.abc import Callable

import numpy as np
import scipy.sparse as sp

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
    size = np.linalg.norm(residual)
    while size > target and spent < most:
        change, count = _cycle(matrix, residual, precondition, target, min(RESTART, most - spent))
        spent += count
        candidate = solution + change
        residual = right - matrix @ candidate
        before, size = size, np.linalg.norm(residual)
        if size < before:
            solution = candidate
        if not size < STALLED * before:
            break
    return solution, spent


def _cycle(
    matrix: sp.csr_array,
    residual: np.ndarray,
    precondition: Callable[[np.ndarray], np.ndarray],
    target: float,
    most: int,
) -> tuple[np.ndarray, int]:
    # Rows that are never reached are never given memory.
    basis, directions = np.empty((most + 1, len(residual))), np.empty((most, len(residual)))
    hessenberg, wanted = np.zeros((most + 1, most)), np.zeros(most + 1)
    wanted[0] = np.linalg.norm(residual)
    basis[0] = residual / wanted[0]
    weights: np.ndarray = np.zeros(0)
    for count in range(1, most + 1):
        directions[count - 1] = precondition(basis[count - 1])
        image = matrix @ directions[count - 1]
        overlaps = basis[:count] @ image
        image -= overlaps @ basis[:count]
        length = np.linalg.norm(image)
        if not np.isfinite(length):
            break
        hessenberg[:count, count - 1], hessenberg[count, count - 1] = overlaps, length
        reduced = hessenberg[: count + 1, :count]
        weights = np.linalg.lstsq(reduced, wanted[: count + 1])[0]
        if length == 0 or np.linalg.norm(reduced @ weights - wanted[: count + 1]) <= target:
            break
        np.divide(image, length, out=basis[count])
    return weights @ directions[: len(weights)], count
