"""Graph matching as a quadratic assignment, and its classical solvers."""

from dataclasses import dataclass, field
from functools import cached_property

import numpy as np
from scipy.optimize import linear_sum_assignment, quadratic_assignment
from scipy.sparse import csr_array


@dataclass(frozen=True)
class Matching:
    """Find the permutation π with the largest score, Σ_ij first[i, j] · second[π(i), π(j)].

    Both matrices are `[n, n]` and not negative. `known`, `[K, 2]`, fixes some pairs (i, π(i)).
    `similarity`, if given, adds Σ_i similarity[i, π(i)].
    """

    first: np.ndarray
    second: np.ndarray
    known: np.ndarray = field(default_factory=lambda: np.zeros((0, 2), int))
    similarity: np.ndarray | None = None

    def __len__(self) -> int:
        return len(self.first)

    def score(self, assignment: np.ndarray) -> float:
        rows, columns, values = self._entries
        edges = float(values @ self.second[assignment[rows], assignment[columns]])
        if self.similarity is None:
            return edges
        return edges + float(self.similarity[np.arange(len(self)), assignment].sum(dtype=float))

    @cached_property
    def _entries(self) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        rows, columns = np.nonzero(self.first)
        return rows, columns, self.first[rows, columns].astype(float)

    @cached_property
    def bound(self) -> float:
        """No score is higher: it pairs the entries in order of size, loops with loops."""
        loops = np.eye(len(self), dtype=bool)
        alike = 0.0 if self.similarity is None else float(self.similarity.max(1).sum(dtype=float))
        return alike + sum(
            float(np.sort(self.first[part]).astype(float) @ np.sort(self.second[part]))
            for part in (loops, ~loops)
        )

    @cached_property
    def free(self) -> tuple[np.ndarray, np.ndarray]:
        """The nodes of each graph that `known` leaves open."""
        rows, columns = (np.setdiff1d(np.arange(len(self)), side) for side in self.known.T)
        return rows, columns

    def assign(self, scores: np.ndarray) -> np.ndarray:
        """The permutation that keeps the known pairs and has the largest sum of `scores`."""
        rows, columns = self.free
        assignment = np.empty(len(self), np.intp)
        assignment[self.known[:, 0]] = self.known[:, 1]
        chosen = linear_sum_assignment(scores[np.ix_(rows, columns)], maximize=True)[1]
        assignment[rows] = columns[chosen]
        return assignment


def faq(problem: Matching, start: np.ndarray | str = "barycenter", seed: int = 0) -> np.ndarray:
    """SciPy's FAQ (Vogelstein et al. 2015), which looks at the edges alone.

    `start` is a permutation, a doubly stochastic matrix, "barycenter" or "randomized".
    """
    if not len(problem.free[0]):  # SciPy would answer in the order of the known pairs.
        return problem.assign(problem.first)
    if isinstance(start, np.ndarray):
        start = np.eye(len(problem))[start] if start.ndim == 1 else start
        start = start[np.ix_(*problem.free)]
    options = {"P0": start, "partial_match": problem.known, "maximize": True}
    options["rng"] = np.random.default_rng(seed)
    matrices = (x.astype(float) for x in (problem.first, problem.second))
    return quadratic_assignment(*matrices, options=options).col_ind.astype(np.intp)


def convex_relaxation(problem: Matching, steps: int = 40) -> np.ndarray:
    """Frank–Wolfe steps on min ‖AP − PB‖², over the doubly stochastic P with the known pairs."""
    first, second = (csr_array(x, dtype=float) for x in (problem.first, problem.second))
    soft, nodes = np.zeros(first.shape), np.arange(len(problem))
    soft[np.ix_(*problem.free)] = 1 / max(len(problem.free[0]), 1)
    soft[tuple(problem.known.T)] = 1
    residual = first @ soft - soft @ second
    for _ in range(steps):
        corner = problem.assign(residual @ second.T - first.T @ residual)
        change = problem.first[:, np.argsort(corner)] - problem.second[corner] - residual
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
