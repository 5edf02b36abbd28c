"""SuperLU with iterative refinement, until the criteria of `accuracy` hold."""

from collections.abc import Iterator
from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np
import scipy.sparse as sp
from scipy.linalg import norm, svdvals
from scipy.sparse.csgraph import structural_rank
from scipy.sparse.linalg import SuperLU, splu

from dss_tf.linear.accuracy import ALIKE, MEANINGLESS, Candidate, Criteria, relative
from dss_tf.linear.arguments import by_parts
from dss_tf.linear.scaling import pivoting_rows, scaled
from dss_tf.status import Status

REFINEMENTS = 6
SMALL_PIVOT = 1e-3  # Of the largest entry beside it.
MARGIN = 1e3  # The most by which one sample may underrate the error of rounding.
PROBES, GAP = 8, 1e6  # A free solid has six null vectors, and they stand out by this factor.


@dataclass
class Factors:
    """Of A with its rows multiplied by `rows`."""

    lu: SuperLU
    rows: np.ndarray | float
    is_complex: bool
    usual_error: float | None = None  # It hardly depends on the right-hand side.

    def __call__(self, right: np.ndarray) -> np.ndarray:
        right = self.rows * right
        return self.lu.solve(right) if self.is_complex else by_parts(self.lu.solve, right)


class DirectSolver:
    """One matrix. Pivoting depends on the rows' units, so after a failure they are evened out."""

    def __init__(self, criteria: Criteria) -> None:
        self._criteria, self._matrix = criteria, criteria.matrix

    def solve(self, right: np.ndarray, rtol: float) -> tuple[Candidate, Status]:
        """The best solution. A is singular if it has no factors, or if x never settles."""
        best, status = self._criteria(np.zeros_like(right), right, rtol), Status.SINGULAR
        for factors in filter(None, self._attempts()):
            solution = step = factors(right)
            if factors.usual_error is None:
                factors.usual_error = MARGIN * self._rounding(factors, solution, right, 1)[0]
            for turn in range(REFINEMENTS):
                if turn:  # In float64, the residual's own rounding would limit the digits.
                    step = factors((right - self._extended @ solution).astype(right.dtype))
                    solution = solution + step
                error = relative(step, solution) if turn else factors.usual_error
                found = self._criteria(solution, right, rtol)
                if not found.fits_each_row:
                    cleaned = self._criteria(self._without_noise(found, right), right, rtol)
                    best = min(
                        best,
                        replace(
                            cleaned, error=error + relative(cleaned.solution - solution, solution)
                        ),
                    )
                if (best := min(best, replace(found, error=error))).converged:
                    return best, Status.CONVERGED
            if best.fits:
                return self._up_to_null_vectors(best, factors, right)
            if best.fits_each_row:
                return best, Status.NOT_CONVERGED
            moved, size = (
                found.weights * (self._criteria.sizes @ abs(x)) for x in (step, solution)
            )
            if found.scaled < np.inf and not moved.max() > MEANINGLESS * size.max():
                status = Status.NOT_CONVERGED
        return best, status

    def _rounding(self, factors: Factors, x: np.ndarray, b: np.ndarray, count: int) -> np.ndarray:
        """How far errors of the residual's size move x, along each main direction, over ‖x‖."""
        sizes = abs(b - self._matrix @ x) + np.finfo(float).eps * (self._criteria.sizes @ abs(x))
        noise = sizes * np.random.default_rng(0).uniform(-1, 1, (count, len(x)))
        moves = np.array([factors(row.astype(b.dtype)) for row in noise]) / abs(x).max()
        if not np.isfinite(moves).all():
            return np.full(count, np.inf)
        return svdvals(moves.T) / norm(x / abs(x).max())

    def _up_to_null_vectors(
        self, found: Candidate, factors: Factors, right: np.ndarray
    ) -> tuple[Candidate, Status]:
        """A singular system with a solution has many, and a move among them is no error."""
        moves = np.append(self._rounding(factors, found.solution, right, PROBES), np.inf)
        if len(gaps := np.flatnonzero(moves[:-1] > GAP * moves[1:])):
            found = replace(found, error=float(moves[gaps[0] + 1]))
        return found, Status.CONVERGED if found.converged else Status.NOT_CONVERGED

    def _without_noise(self, found: Candidate, right: np.ndarray) -> np.ndarray:
        """A row such as x₃ = 0 is met by nothing but zero, however small the rounding error."""
        misses = found.weights * np.abs(right - self._matrix @ found.solution)
        in_failing_rows = ((misses > found.rtol) & (right == 0)) @ self._criteria.sizes
        return np.where(in_failing_rows > 0, 0, found.solution)

    def _attempts(self) -> Iterator[Factors | None]:
        yield self._on_the_diagonal
        if self._has_full_pattern:  # SuperLU can crash on any other.
            yield self._as_given
            yield self._evened_out

    @cached_property
    def _extended(self) -> sp.csr_array:
        return self._matrix.astype(np.result_type(self._matrix.dtype, np.longdouble))

    @cached_property
    def _has_full_pattern(self) -> bool:
        matrix = self._matrix
        return bool(matrix.diagonal().all()) or structural_rank(matrix) == matrix.shape[0]

    @cached_property
    def _on_the_diagonal(self) -> Factors | None:
        """Pivots from the diagonal allow an order that halves the work on a mesh's matrix."""
        sizes, own = self._criteria.sizes, np.abs(self._matrix.diagonal())
        if (
            not own.all()
            or (np.repeat(own, np.diff(sizes.indptr)) < SMALL_PIVOT * sizes.data).any()
        ):
            return None
        settings = dict(diag_pivot_thresh=SMALL_PIVOT, options={"SymmetricMode": True})
        return _factored(self._matrix, 1.0, permc_spec="MMD_AT_PLUS_A", **settings)

    @cached_property
    def _as_given(self) -> Factors | None:
        return _factored(self._matrix, 1.0)

    @cached_property
    def _evened_out(self) -> Factors | None:
        rows = pivoting_rows(self._matrix)
        is_uneven = rows.max() > ALIKE * rows.min()
        return _factored(scaled(self._matrix, rows), rows) if is_uneven else None


def _factored(matrix: sp.csr_array, rows: np.ndarray | float, **settings: object) -> Factors | None:
    try:
        return Factors(splu(matrix.tocsc(), **settings), rows, matrix.dtype.kind == "c")
    except RuntimeError:  # "Factor is exactly singular".
        return None
