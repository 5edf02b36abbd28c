"""Graph matching as a quadratic assignment, and its classical solvers."""

from dataclasses import dataclass, field
from functools import cached_property

import numpy as np
from scipy.optimize import linear_sum_assignment, quadratic_assignment


@dataclass(frozen=True)
class Matching:
    """Find the permutation π with the largest score, Σ_ij first[i, j] · second[π(i), π(j)].

    Both matrices are `[n, n]` and not negative. `known`, `[K, 2]`, fixes some pairs (i, π(i)).
    """

    first: np.ndarray
    second: np.ndarray
    known: np.ndarray = field(default_factory=lambda: np.zeros((0, 2), int))

    def __len__(self) -> int:
        return len(self.first)

    def score(self, assignment: np.ndarray) -> float:
        rows, columns, values = self._entries
        return float(values @ self.second[assignment[rows], assignment[columns]])

    @cached_property
    def _entries(self) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        rows, columns = np.nonzero(self.first)
        return rows, columns, self.first[rows, columns].astype(float)

    @cached_property
    def bound(self) -> float:
        """No score is higher: it pairs the entries in order of size, loops with loops."""
        loops = np.eye(len(self), dtype=bool)
        return sum(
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
    """SciPy's FAQ (Vogelstein et al. 2015), from a permutation, "barycenter" or "randomized"."""
    if not len(problem.free[0]):  # SciPy would answer in the order of the known pairs.
        return problem.assign(problem.first)
    if isinstance(start, np.ndarray):
        start = np.eye(len(problem))[start][np.ix_(*problem.free)]
    options = {"P0": start, "partial_match": problem.known, "maximize": True}
    options["rng"] = np.random.default_rng(seed)
    matrices = (x.astype(float) for x in (problem.first, problem.second))
    return quadratic_assignment(*matrices, options=options).col_ind.astype(np.intp)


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
