"""Conjugate gradients for a symmetric matrix, and flexible GMRES (Saad 1993) for any other."""

import math
from collections.abc import Callable
from typing import Any

import numpy as np
from scipy.sparse.linalg import LinearOperator, gcrotmk

from dss_tf._support.simd import kernel

RESTART = 30
STALLED = 0.5  # A whole restart that leaves more than this share of the residual ends the solve.
SHORTEST_TRIAL, TRIAL_SHARE = 8, 0.12  # Iterations, and of those that the alternative is worth.
Precondition = Callable[[np.ndarray], np.ndarray]


def flexible_gmres(
    matrix: Any,
    right: np.ndarray,
    start: np.ndarray,
    precondition: Precondition,
    target: float,
    most: int,
    worth: float = math.inf,
) -> tuple[np.ndarray, int]:
    """The best solution found on the way to ‖b − Ax‖ ≤ `target`, and the iterations spent.

    It gives up when the rest would take more than `worth` iterations, the cost of another method.
    """
    solution, residual, spent = start, right - matrix @ start, 0

    def counted(vector: np.ndarray) -> np.ndarray:
        nonlocal spent
        spent += 1
        return precondition(vector)

    size, inverse = np.linalg.norm(residual), LinearOperator(matrix.shape, counted, dtype=float)
    while target < size < np.inf and spent < most:
        # With no vectors kept between restarts, GCROT is flexible GMRES.
        length = int(min(RESTART, most - spent, RESTART if spent else _trial(worth)))
        change, _ = gcrotmk(
            matrix, residual, rtol=0, atol=target, maxiter=1, M=inverse, m=length, k=0
        )
        residual = right - matrix @ (candidate := solution + change)
        before, size = size, np.linalg.norm(residual)
        if size < before:
            solution = candidate
        if not size < STALLED * before or _forecast(length, size / before, target / size) > worth:
            break
    return solution, spent


def conjugate_gradients(
    matrix: Any,
    right: np.ndarray,
    start: np.ndarray,
    precondition: Precondition,
    weights: np.ndarray,
    most: int,
    worth: float = math.inf,
) -> tuple[np.ndarray, int, float]:
    """A solution on the way to ‖weights × (b − Ax)‖ ≤ 1, the iterations spent, and that norm.

    SciPy's `cg` has no weights, and cannot be stopped when it stalls or the matrix is indefinite.
    """
    solution, direction = start.copy(), np.zeros(len(right))
    residual = right - matrix @ start if start.any() else right.copy()
    size, spent, energies = np.linalg.norm(weights * residual), 0, [math.inf]
    while 1 < size < np.inf and spent < most:
        correction = precondition(residual)
        energy = residual @ correction
        _turn(direction, energy / energies[-1], correction)
        length = energy / (direction @ (image := matrix @ direction))
        if not 0 < length < np.inf or (spent and energy * energies[-1] < 0):
            break
        size = _step(solution, residual, length, direction, image, weights)
        spent += 1
        energies.append(energy)
        # The residual of this method rises and falls. Its energy shows the progress.
        least = min(map(abs, energies[-RESTART:]))
        if least > STALLED * min(map(abs, energies[:-RESTART]), default=math.inf):
            break
        gain = math.sqrt(least / abs(energies[1]))
        if spent >= _trial(worth) and _forecast(spent, gain, 1 / size) > worth:
            break
    return solution, spent, float(size)


def _trial(worth: float) -> float:
    return max(SHORTEST_TRIAL, TRIAL_SHARE * worth)


def _forecast(spent: int, gain: Any, needed: Any) -> float:
    """The iterations that a further factor of `needed` takes, if `spent` gave one of `gain`."""
    return spent * np.log(needed) / np.log(gain) if gain < 1 else math.inf


@kernel
def _turn(direction: np.ndarray, kept: float, correction: np.ndarray) -> None:
    for k in range(len(direction)):
        direction[k] = kept * direction[k] + correction[k]


@kernel
def _step(
    solution: np.ndarray,
    residual: np.ndarray,
    length: float,
    direction: np.ndarray,
    image: np.ndarray,
    weights: np.ndarray,
) -> float:
    squares = 0.0
    for k in range(len(solution)):
        solution[k] += length * direction[k]
        residual[k] -= length * image[k]
        squares += (weights[k] * residual[k]) ** 2
    return np.sqrt(squares)
