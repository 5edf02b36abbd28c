"""Conjugate gradients for a symmetric matrix, and flexible GMRES (Saad 1993) for any other."""

import math
from collections.abc import Callable
from typing import NamedTuple

import numpy as np
from numpy.linalg import norm
from scipy.sparse.linalg import LinearOperator, gcrotmk

from dss_tf._support.simd import kernel
from dss_tf.linear.levels.blocks import Blocks

RESTART = 30
STALLED = 0.5  # A whole restart that leaves more than this share of the residual ends the solve.
SHORTEST_TRIAL, TRIAL_SHARE = 8, 0.12  # Iterations, and of those that the alternative is worth.
Pair = tuple[np.ndarray, np.ndarray]  # A vector, and the direction in which it moves.


class Task(NamedTuple):
    """Reach ‖weights × (b − Ax)‖ ≤ 1 from x = 0, in at most so many iterations.

    A method gives up when the rest would take more than `worth`, the cost of another method.
    """

    matrix: Blocks
    right: np.ndarray
    weights: np.ndarray
    most: int
    worth: float = math.inf


class Run(NamedTuple):
    solution: np.ndarray
    iterations: int
    miss: float  # The weighted residual's norm.
    next_step: float  # About the preconditioned residual's, which is in the units of x.


def flexible_gmres(task: Task, precondition: Callable[[np.ndarray], np.ndarray]) -> Run:
    matrix, right, weights, most, worth = task
    solution, residual, spent = np.zeros(len(right)), weights * right, 0
    last = np.full(1, np.inf)

    def counted(unit_vector: np.ndarray) -> np.ndarray:
        nonlocal spent, last
        spent, last = spent + 1, precondition(unit_vector / weights)
        return last

    weighted = LinearOperator(matrix.shape, lambda x: weights * (matrix @ x), dtype=float)
    size, inverse = norm(residual), LinearOperator(matrix.shape, counted, dtype=float)
    while 1 < size < np.inf and spent < most:
        # With no vectors kept between restarts, GCROT is flexible GMRES.
        length = int(min(RESTART, most - spent, RESTART if spent else _trial(worth)))
        change, _ = gcrotmk(weighted, residual, rtol=0, atol=1, maxiter=1, M=inverse, m=length, k=0)
        residual = weights * (right - matrix @ (candidate := solution + change))
        before, size = size, norm(residual)
        if size < before:
            solution = candidate
        if not size < STALLED * before or _forecast(length, float(size / before), 1 / size) > worth:
            break
    return Run(solution, spent, float(size), float(size * norm(last)))


def conjugate_gradients(task: Task, precondition: Callable[[np.ndarray], np.ndarray]) -> Run:
    """SciPy's `cg` has no weights, and cannot be stopped when it stalls or A is indefinite."""
    matrix, right, weights, most, worth = task
    (solution, direction), residual = np.zeros((2, len(right))), right.copy()
    size = before = norm(weights * residual)
    correction, spent, energies = np.full(1, np.inf), 0, [math.inf]
    while 1 < size < np.inf and spent < most:
        correction, before = precondition(residual), size
        energy = residual @ correction
        _turn(direction, energy / energies[-1], correction)
        length = energy / (direction @ (image := matrix @ direction))
        if not 0 < length < np.inf or (spent and energy * energies[-1] < 0):
            break
        size = _step((solution, direction), (residual, image), length, weights)
        spent += 1
        energies.append(energy)
        # The residual of this method rises and falls. Its energy shows the progress.
        least = min(map(abs, energies[-RESTART:]))
        if least > STALLED * min(map(abs, energies[:-RESTART]), default=math.inf):
            break
        gain = math.sqrt(least / abs(energies[1]))
        if spent >= _trial(worth) and _forecast(spent, gain, 1 / size) > worth:
            break
    return Run(solution, spent, float(size), float(norm(correction) * size / before))


def _trial(worth: float) -> float:
    return max(SHORTEST_TRIAL, TRIAL_SHARE * worth)


def _forecast(spent: int, gain: float, needed: float) -> float:
    """The iterations that a further factor of `needed` takes, if `spent` gave one of `gain`."""
    return spent * np.log(needed) / np.log(gain) if gain < 1 else math.inf


@kernel
def _turn(direction: np.ndarray, kept: float, correction: np.ndarray) -> None:
    for k in range(len(direction)):
        direction[k] = kept * direction[k] + correction[k]


@kernel
def _step(x: Pair, r: Pair, length: float, weights: np.ndarray) -> float:
    (solution, direction), (residual, image), squares = x, r, 0.0
    for k in range(len(solution)):
        solution[k] += length * direction[k]
        residual[k] -= length * image[k]
        squares += (weights[k] * residual[k]) ** 2
    return np.sqrt(squares)
