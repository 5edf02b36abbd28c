"""The stopping criteria of A x = b: two residuals, and the solver's estimate of the error.

‖b − Ax‖ / ‖b‖ hears only the rows with the largest numbers. The scaled residual first divides
each row by the size of its own terms, |A||x| + |b| (Oettli and Prager 1964), which cancels any
factor on a row or an unknown. It then compares the largest residual with the largest load, in each
block of unknowns that all depend on each other: an x that is merely huge does not pass, and no
block hides behind another. If A is ill-conditioned, both can be small while the error is not.
"""

from collections.abc import Iterator
from dataclasses import dataclass
from functools import cached_property

import numpy as np
import scipy.sparse as sp
from scipy.linalg import norm
from scipy.sparse.csgraph import connected_components, dijkstra

from dss_tf.linear.scaling import Balance, balance

SLACK = 10  # The scaled residual is that of the worst row, and the error only an estimate.
# When rounding x alone moves A x by this share of b, a small residual is an accident.
MEANINGLESS = 0.1
ALIKE = 100  # Factors within this ratio of each other are as good as equal.
UNDERFLOW = 1e-290  # A smaller number counts as zero.


@dataclass(frozen=True)
class Candidate:
    """`scaled` is the largest of `weights` × |b − Ax|, or infinite for a meaningless x. `error` is
    relative to ‖x‖, and infinite until a solver estimates it."""

    solution: np.ndarray
    rtol: float
    residual: float
    scaled: float
    weights: np.ndarray
    error: float = np.inf

    @property
    def limit(self) -> float:
        return min(SLACK * self.rtol, self.rtol**0.5)

    @property
    def fits_each_row(self) -> bool:
        return self.scaled <= self.limit

    @property
    def fits(self) -> bool:
        return self.fits_each_row and self.residual <= self.rtol

    @property
    def converged(self) -> bool:
        return self.fits and self.error <= self.limit

    @property
    def shortfall(self) -> str:
        if self.residual > self.rtol:
            return f"a residual of {self.residual:.1e}"
        if self.fits:
            return f"an estimated error of {self.error:.1e}"
        return f"a scaled residual of {self.scaled:.1e}"

    def __lt__(self, other: "Candidate") -> bool:
        """The better solution is the smaller."""
        ours, theirs = (
            (max(x.scaled, x.limit), max(x.residual, x.rtol), x.error) for x in (self, other)
        )
        return ours < theirs


class Criteria:
    """One matrix. What the residuals need of it is made when a solution first needs it."""

    def __init__(self, matrix: sp.csr_array) -> None:
        self.matrix, self._diagonal = matrix, np.abs(matrix.diagonal())
        self.sizes = sp.csr_array(
            (np.abs(matrix.data), matrix.indices, matrix.indptr), matrix.shape
        )
        self._totals = self.sizes @ np.ones(matrix.shape[0])

    def __call__(self, solution: np.ndarray, right: np.ndarray, rtol: float) -> Candidate:
        if not solution.any() or not np.isfinite(solution).all():
            miss = np.inf if solution.any() else float(right.any())
            return Candidate(solution, rtol, miss, miss, np.ones(len(right)), miss)
        found = next(measured := self._measured(solution, right, rtol))
        if found.fits_each_row or not self._diagonal.all():
            return found
        if (floored := next(measured)).fits_each_row or not self._blocks.any() or right.all():
            return floored
        loaded = np.flatnonzero(right)  # What no load reaches is exactly zero.
        steps = dijkstra(self.sizes.T, indices=loaded, unweighted=True, min_only=True)
        return list(self._measured(np.where(np.isfinite(steps), solution, 0), right, rtol))[-1]

    def of_guess(self, guess: np.ndarray, right: np.ndarray, rtol: float) -> Candidate:
        """A guess that fails the cheap measure is spared the other."""
        if guess.any():
            residual = norm(right - self.matrix @ guess, check_finite=False) / norm(right)
            if rtol < residual < np.inf:
                return Candidate(guess, rtol, float(residual), np.inf, np.ones(len(right)))
        return self(guess, right, rtol)

    @cached_property
    def balance(self) -> Balance:
        return balance(self.matrix)

    @cached_property
    def is_balanced(self) -> bool:
        """Whether the matrix is symmetric as it stands, with a diagonal of one size."""
        linked = self._diagonal[np.diff(self.matrix.indptr) > 1]
        if len(linked) and linked.max() > ALIKE * linked.min():
            return False
        inner = self.sizes - self._between if self._between.nnz else self.sizes
        probe = np.random.default_rng(0).uniform(1, 2, len(self._diagonal))
        by_row = inner @ probe
        return bool((np.abs(by_row - probe @ inner) <= 1e-9 * by_row).all())

    def _measured(
        self, solution: np.ndarray, right: np.ndarray, rtol: float
    ) -> Iterator[Candidate]:
        """With each row against its own terms, and then with the floor added to them."""
        misses, sizes = np.abs(right - self.matrix @ solution), np.abs(solution)
        residual = np.nan_to_num(norm(misses, check_finite=False) / norm(right), nan=np.inf)
        given = np.abs(right) + UNDERFLOW * (1 + self._totals)
        terms, loads = self.sizes @ sizes + given, given + self._between @ sizes
        for has_floor in (False, True):
            if has_floor:
                terms += self._floor(sizes, right)
            shares = _largest(loads / terms, self._blocks)
            is_meaningful = np.finfo(float).eps < MEANINGLESS * shares.min()
            units = terms * shares
            scaled = (misses / units).max() if is_meaningful else np.inf
            yield Candidate(solution, rtol, float(residual), float(scaled), 1 / units)

    def _floor(self, sizes: np.ndarray, right: np.ndarray) -> np.ndarray:
        """Where x dies away, as it does far from a point load, no iteration finds its own digits.

        Such a row is measured against the largest x that it is tied to. That x is taken in the
        balanced units and in the user's, and the smaller counts.
        """
        if self.is_balanced:
            return self._diagonal * _largest(sizes, self._blocks)
        units, parts = self.balance.columns, self.balance.parts
        as_given = _largest(sizes, parts)
        smaller = np.minimum(as_given, units * _largest(sizes / units, parts))
        # Convection's balanced units grow exponentially. Its rows add up to zero or more, and are
        # dominated by their diagonals, which shows that the unknowns already share a unit.
        sums = self.matrix @ np.ones(len(sizes)) / self.matrix.diagonal()
        if sums.real.min() > -1e-6 and (self._totals < 4 * self._diagonal).all():
            smaller = np.where(right == 0, as_given, smaller)
        return self._diagonal * smaller

    @cached_property
    def _blocks(self) -> np.ndarray:
        return connected_components(self.sizes, connection="strong")[1]

    @cached_property
    def _between(self) -> sp.csr_array:
        """The sizes of the entries by which one block loads another."""
        sizes, blocks = self.sizes, self._blocks
        if not blocks.any():
            return sp.csr_array(sizes.shape)
        crossing = np.flatnonzero(np.repeat(blocks, np.diff(sizes.indptr)) != blocks[sizes.indices])
        starts = np.searchsorted(crossing, sizes.indptr).astype(np.int32)
        return sp.csr_array((sizes.data[crossing], sizes.indices[crossing], starts), sizes.shape)


def relative(change: np.ndarray, solution: np.ndarray) -> float:
    ratio = np.divide(norm(change, check_finite=False), norm(solution, check_finite=False))
    return np.inf if np.isnan(ratio) else float(ratio)


def _largest(values: np.ndarray, labels: np.ndarray) -> np.ndarray:
    """For each value, the largest one with its label."""
    if not labels.any():
        return np.full(len(values), values.max())
    largest = np.zeros(labels.max() + 1)
    np.maximum.at(largest, labels, values)
    return largest[labels]
