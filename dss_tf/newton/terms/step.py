"""The learned step: each term keeps a linear model of its own, and all take the whole step.

Under Newton's method the stiffest term holds back the rest, through their one line search. Here a
second sequence only descends, towards each bold iterate, and Newton's method goes on from it.
"""

from collections.abc import Callable
from functools import cache
from typing import NamedTuple

import numpy as np
import scipy.sparse as sp

from dss_tf._support.files.keras_weights import read_weights
from dss_tf._support.networks import model_file
from dss_tf._support.sparse.cholesky import cholesky
from dss_tf.linear.solve import LinearSolver
from dss_tf.models.step import Weights
from dss_tf.newton.lockstep import Solving
from dss_tf.newton.searches import line_minimum
from dss_tf.newton.system import Point, System
from dss_tf.newton.terms import kernels

PATIENCE = 4  # Stalls in a row, before Newton's method takes over.
FIRST_DAMPING = 0.3
MULTIGRID = 8000  # Products for each entry of the matrix, beyond which multigrid beats factorising.


class Progress(NamedTuple):
    point: Point
    iterations: int
    errors: tuple[float, float]  # The last two: log10 of the error that is left, over `tol`.


@cache
def shipped_weights() -> Weights:
    return Weights(*(np.array(x, float) for x in read_weights(model_file("step")).of_layer("")))


def descend(
    system: System, safe: Point, weights: Weights, tol: float, most: int
) -> Solving[Progress]:
    """It ends within `tol` by its own estimate, or else at the lowest point that it has found."""
    energy = system.energy
    assert energy is not None
    safe = yield from system.at(safe.z)
    bold, count, errors, stalls = safe, 0, (9.0, 9.0), 0
    models, damping = [x.copy() for x in safe.models], FIRST_DAMPING
    memories = [np.zeros(len(x)) for x in models]
    while count < most:
        matrix, gradient = energy.linearised(models, bold.models)
        count, solve = count + 1, _solver(system, matrix)
        if solve is None or not np.isfinite(step := -solve(gradient)).all():
            break
        bold = yield from system.beyond(bold, step)
        if bold.is_finite:
            error = abs(solve(bold.equations) / system.sizes(bold, otherwise=1)).max()
            errors = errors[1], min(np.log10(3 * error / tol + 1e-9), 9.0)
            if errors[1] <= 0:
                return Progress(bold, count, errors)
        way, share = (bold.z - safe.z)[system.free], 0.0
        if safe.equations @ way < 0:
            is_lower = bold.is_finite and (
                bold.equations @ way <= 0 or errors[1] < min(errors[0], 2)
            )
            lower = bold if is_lower else (yield from line_minimum(system, safe, way, 1.0))
            share, safe = min((lower.z - safe.z)[system.free] @ way / (way @ way), 1), lower
        falls, grows = 2 * weights.damping + [-1.5, 2]
        damping = min(1.0, damping * np.exp(falls + grows * (1 - share)))
        if (stalls := (stalls + 1) * (share < 0.1)) == PATIENCE:
            break
        parts = zip(energy.groups, models, bold.models, energy.origins, memories, strict=True)
        if not all(
            kernels.renew(*own, damping, weights) for own in parts if not own[0].is_quadratic
        ):
            break
    return Progress(safe, count, errors)


def _solver(system: System, matrix: sp.csc_array) -> Callable[[np.ndarray], np.ndarray] | None:
    assert system.energy is not None
    if (
        system.energy.plan.products > MULTIGRID * matrix.nnz
        and system.free.shape[1] == 1
        and (matrix.diagonal() > 0).all()
        and np.isfinite(matrix.data.sum())
    ):
        solver = LinearSolver(matrix)
        return lambda right: solver.solve(right, 1e-6).value
    factors = cholesky(system.energy.plan, matrix.data, 1e-14) or cholesky(
        system.energy.plan, matrix.data, 1e-8
    )
    return factors and factors.solve
