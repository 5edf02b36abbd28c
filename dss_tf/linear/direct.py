"""SuperLU with iterative refinement, until both measures of `accuracy` hold."""

from collections.abc import Callable, Iterator
from functools import cached_property, partial
from typing import Any

import numpy as np
import scipy.sparse as sp
from scipy.sparse.csgraph import structural_rank
from scipy.sparse.linalg import splu

from dss_tf.linear.accuracy import ALIKE, MEANINGLESS, Judge, Verdict
from dss_tf.linear.arguments import by_parts
from dss_tf.linear.scaling import pivoting_rows, scaled

REFINEMENTS = 5
SMALL_PIVOT = 1e-3  # Of the largest entry beside it.
Inverse = Callable[[np.ndarray], np.ndarray]


class DirectSolver:
    """One matrix. Pivoting depends on the rows' units, so after a failure they are evened out."""

    def __init__(self, judge: Judge) -> None:
        self._judge, self._matrix = judge, judge.matrix

    def solve(self, right: np.ndarray, rtol: float) -> tuple[Verdict, bool]:
        """The best solution found, and whether the matrix is singular in float64: it has no
        factors, or x never settles."""
        best, is_singular = self._judge(np.zeros_like(right), right, rtol), True
        for inverse in filter(None, self._attempts()):
            solution = np.zeros_like(right)
            for turn in range(REFINEMENTS):
                step = inverse(right - self._matrix @ solution if turn else right)
                solution = solution + step
                verdict = self._judge(solution, right, rtol)
                if not verdict.is_accurate:
                    best = min(best, self._judge(self._without_noise(verdict, right), right, rtol))
                if (best := min(best, verdict)).holds:
                    return best, False
            if best.is_accurate:
                return best, False
            moved, size = (verdict.weights * (abs(self._matrix) @ abs(x)) for x in (step, solution))
            is_singular &= verdict.scaled == np.inf or moved.max() > MEANINGLESS * size.max()
        return best, is_singular

    def _without_noise(self, verdict: Verdict, right: np.ndarray) -> np.ndarray:
        """A row such as x₃ = 0 is met by nothing but zero, however small the rounding error."""
        misses = verdict.weights * np.abs(right - self._matrix @ verdict.solution)
        in_failing_rows = ((misses > verdict.rtol) & (right == 0)) @ abs(self._matrix)
        return np.where(in_failing_rows > 0, 0, verdict.solution)

    def _attempts(self) -> Iterator[Inverse | None]:
        yield self._on_the_diagonal
        if self._has_full_pattern:  # SuperLU can crash on any other.
            yield self._as_given
            yield self._evened_out

    @cached_property
    def _has_full_pattern(self) -> bool:
        matrix = self._matrix
        return bool(matrix.diagonal().all()) or structural_rank(matrix) == matrix.shape[0]

    @cached_property
    def _on_the_diagonal(self) -> Inverse | None:
        """Pivots from the diagonal allow an order that halves the work on a mesh's matrix."""
        matrix, own = self._matrix, np.abs(self._matrix.diagonal())
        if not own.all() or (own < SMALL_PIVOT * abs(matrix).max(axis=1).toarray().ravel()).any():
            return None
        settings = dict(diag_pivot_thresh=SMALL_PIVOT, options={"SymmetricMode": True})
        return _inverse(matrix, permc_spec="MMD_AT_PLUS_A", **settings)

    @cached_property
    def _as_given(self) -> Inverse | None:
        return _inverse(self._matrix)

    @cached_property
    def _evened_out(self) -> Inverse | None:
        rows = pivoting_rows(self._matrix)
        inverse = _inverse(scaled(self._matrix, rows)) if rows.max() > ALIKE * rows.min() else None
        return None if inverse is None else lambda right: inverse(rows * right)


def _inverse(matrix: sp.csr_array, **settings: Any) -> Inverse | None:
    try:
        solve = splu(matrix.tocsc(), **settings).solve
    except RuntimeError:  # "Factor is exactly singular".
        return None
    return solve if matrix.dtype.kind == "c" else partial(by_parts, solve)
