"""The classical methods that relax a permutation to a dense matrix, and round it."""

import numpy as np
from scipy.optimize import quadratic_assignment

from dss_tf.matching.problem import Matching


def faq(problem: Matching, start: np.ndarray | str = "barycenter", seed: int = 0) -> np.ndarray:
    """SciPy's FAQ (Vogelstein et al. 2015), which looks at the edges alone.

    `start` is a permutation, a doubly stochastic matrix, "barycenter" or "randomized".
    """
    if not len(problem.free[0]):  # SciPy would answer in the order of the known pairs.
        return problem.assign(problem.dense[0])
    if isinstance(start, np.ndarray):
        start = np.eye(len(problem))[start] if start.ndim == 1 else start
        start = start[np.ix_(*problem.free)]
    options = {"P0": start, "partial_match": problem.known, "maximize": True}
    options["rng"] = np.random.default_rng(seed)
    matrices = (x.astype(float) for x in problem.dense)
    return quadratic_assignment(*matrices, options=options).col_ind.astype(np.intp)


def convex_relaxation(problem: Matching, steps: int = 40) -> np.ndarray:
    """Frank–Wolfe steps on min ‖AP − PB‖², over the doubly stochastic P with the known pairs."""
    first, second = (x.astype(float) for x in (problem.first, problem.second))
    soft, nodes = np.zeros(first.shape), np.arange(len(problem))
    soft[np.ix_(*problem.free)] = 1 / max(len(problem.free[0]), 1)
    soft[tuple(problem.known.T)] = 1
    residual = first @ soft - soft @ second
    for _ in range(steps):
        corner = problem.assign(residual @ second.T - first.T @ residual)
        change = problem.dense[0][:, np.argsort(corner)] - problem.dense[1][corner] - residual
        length = min(-np.vdot(residual, change) / (np.vdot(change, change) or 1), 1)
        if length <= 0:
            break
        soft *= 1 - length
        soft[nodes, corner] += length
        residual += length * change
    return soft


def grampa(first: np.ndarray, second: np.ndarray, eta: float = 0.2) -> np.ndarray:
    """The scores of Fan et al. (2019), Σ_ij u_i u_iᵀ 1 1ᵀ v_j v_jᵀ / ((λ_i − μ_j)² + η²).

    The matrices must be symmetric. They are centred and scaled to a spectrum of about [−2, 2].
    """
    (values, left), (others, right) = (np.linalg.eigh(_whitened(x)) for x in (first, second))
    weights = np.outer(left.sum(0), right.sum(0)) / (
        np.subtract.outer(values, others) ** 2 + eta**2
    )
    return left @ weights @ right.T


def _whitened(matrix: np.ndarray) -> np.ndarray:
    centred = matrix - matrix.mean()
    return centred / (centred.std() * np.sqrt(len(matrix)) or 1)
