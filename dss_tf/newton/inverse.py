"""Solve with one graph's Jacobian or Hessian, and say whether it is regular."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import partial

import numpy as np
import scipy.sparse as sp
from scipy.sparse.linalg import LinearOperator, SuperLU, cg, gmres, splu

from dss_tf._support.sparse.cholesky import Cholesky, Plan, cholesky

Product = Callable[[np.ndarray], np.ndarray]
WORST_CONDITION = 1e14  # After scaling. A matrix past it is singular within rounding.
SHIFTS = (1e-10, 1e-7, 1e-5, 1e-4, 1e-3, 1e-2, 0.1, 1.0, 10.0, 1e3, 1e6)
KRYLOV_STEPS, KRYLOV_TOLERANCE = 100, 1e-7


@dataclass(frozen=True)
class Jacobian:
    sparse: sp.csc_array
    #: If `graph.total` adds a dense part: the product with the whole, or with its transpose.
    times: Callable[[np.ndarray, bool], np.ndarray] | None = None
    plan: Plan | None = None  # For a Hessian whose pattern is known beforehand.


class Inverse:
    """Rows and columns are scaled first, so that no decision depends on their units.

    Attributes:
        is_regular: the matrix is not singular and, if it is a Hessian, is positive definite. An
            irregular Hessian is shifted until it is, so `solve` still gives a way down.
    """

    def __init__(self, jacobian: Jacobian, is_hessian: bool, rng: np.random.Generator) -> None:
        self.jacobian, self.is_hessian, self._rng = jacobian, is_hessian, rng
        matrix = jacobian.sparse
        self._left, self._right, entries = _equilibrated(matrix, is_hessian)
        self._scaled = sp.csc_array((entries, matrix.indices, matrix.indptr), matrix.shape)
        self._operator = partial(LinearOperator, matrix.shape, dtype=float)
        self._is_whole = jacobian.times is not None
        self._factors = self._factorised(0)
        self.is_regular = self._is_conditioned(self._sparse_solve)
        if not self.is_regular and (is_hessian or self._is_whole):
            self._factors = next(filter(None, map(self._factorised, SHIFTS)), None)
        if self._is_whole:  # The sparse factors only precondition.
            self.is_regular = self._is_whole = self._is_conditioned(self._iterated)

    def solve(self, right: np.ndarray, transposed: bool = False) -> np.ndarray:
        transposed = transposed and not self.is_hessian
        before, after = (self._right, self._left) if transposed else (self._left, self._right)
        solve = self._iterated if self._is_whole else self._sparse_solve
        return after * solve(before * right, transposed)

    def negative_curvature(self) -> np.ndarray | None:
        """A direction along which a Hessian bends down, by inverse iteration, if there is one."""
        direction = self._rng.normal(size=len(self._left))
        if self.jacobian.times is not None:
            try:
                self._conjugate_gradients(direction)
            except _NotPositive as found:
                return self._if_bent(found.args[0])
            return None
        for _ in range(KRYLOV_STEPS):
            direction = self._sparse_solve(direction / np.linalg.norm(direction))
            if (bent := self._if_bent(direction)) is not None:
                return bent
        return None

    def _if_bent(self, direction: np.ndarray) -> np.ndarray | None:
        is_bent = direction @ self._times(direction) < -SHIFTS[0] * (direction @ direction)
        return self._right * direction if is_bent else None

    def _factorised(self, shift: float) -> SuperLU | Cholesky | None:
        """None if it is singular. With diagonal pivots, U's diagonal has the eigenvalues' signs."""
        matrix = self._scaled
        if self.jacobian.plan:
            return cholesky(self.jacobian.plan, matrix.data, shift=shift)
        if shift:
            shifts = np.where(self.is_hessian | (matrix.diagonal() >= 0), shift, -shift)
            matrix = sp.csc_array(matrix + sp.diags_array(shifts))
        threshold = 0.0 if self.is_hessian else 0.1
        try:
            factors = splu(matrix, "MMD_AT_PLUS_A", threshold, options={"SymmetricMode": True})
        except RuntimeError:
            return None
        if not self.is_hessian:
            return factors
        is_definite = (factors.perm_r == factors.perm_c).all() and (factors.U.diagonal() > 0).all()
        return factors if is_definite else None

    def _sparse_solve(self, right: np.ndarray, transposed: bool = False) -> np.ndarray:
        if self._factors is None:
            return right * np.nan
        return self._factors.solve(right, "T" if transposed else "N")

    def _is_conditioned(self, solve: Product) -> bool:
        """Two steps of inverse iteration estimate the norm of the inverse."""
        vector = self._rng.normal(size=len(self._left))
        for _ in range(2):
            vector = solve(vector / np.linalg.norm(vector))
            if not np.linalg.norm(vector) < WORST_CONDITION:
                return False
        return True

    def _times(self, vector: np.ndarray, transposed: bool = False) -> np.ndarray:
        if self.jacobian.times is None:
            return self._scaled @ vector
        before, after = (self._left, self._right) if transposed else (self._right, self._left)
        return after * self.jacobian.times(before * vector, transposed)

    def _iterated(self, right: np.ndarray, transposed: bool = False) -> np.ndarray:
        """With the whole scaled matrix, or NaN. A total changes its rank little: few steps do."""
        if not np.isfinite(size := np.abs(right).max()) or size == 0:
            return right
        right = right / size
        solve = self._conjugate_gradients if self.is_hessian else self._gmres
        try:
            found = solve(right, transposed)
        except _NotPositive:
            return right * np.nan
        missed = np.linalg.norm(self._times(found, transposed) - right) / np.linalg.norm(right)
        return found * (size if missed < 1000 * KRYLOV_TOLERANCE else np.nan)

    def _conjugate_gradients(self, right: np.ndarray, transposed: bool = False) -> np.ndarray:
        def times(direction: np.ndarray) -> np.ndarray:
            if not direction @ (product := self._times(direction, transposed)) > 0:
                raise _NotPositive(direction.copy())
            return product

        whole, sparse = self._operator(times), self._operator(self._sparse_solve)
        return cg(whole, right, rtol=KRYLOV_TOLERANCE, maxiter=KRYLOV_STEPS, M=sparse)[0]

    def _gmres(self, right: np.ndarray, transposed: bool) -> np.ndarray:
        sparse = partial(self._sparse_solve, transposed=transposed)
        whole = self._operator(lambda vector: self._times(sparse(vector), transposed))
        return sparse(gmres(whole, right, rtol=KRYLOV_TOLERANCE, restart=25, maxiter=4)[0])


class _NotPositive(Exception):
    """Holds a direction along which the curvature is not positive."""


def _equilibrated(matrix: sp.csc_array, symmetric: bool) -> tuple[np.ndarray, ...]:
    """Scales for the rows and the columns, and the scaled entries, which are at most 1."""
    rows, starts = matrix.indices, matrix.indptr[:-1]
    columns = np.repeat(np.arange(len(starts)), np.diff(matrix.indptr))
    left = right = _inverse_root(np.abs(matrix.diagonal()))
    for _ in range(1 if symmetric else 4):  # Ruiz's iteration.
        sizes, by_row = np.abs(matrix.data) * left[rows] * right[columns], np.zeros(len(starts))
        np.maximum.at(by_row, rows, sizes)
        left = left * _inverse_root(by_row)
        right = left if symmetric else right * _inverse_root(np.maximum.reduceat(sizes, starts))
    return left, right, matrix.data * left[rows] * right[columns]


def _inverse_root(sizes: np.ndarray) -> np.ndarray:
    """A zero counts as the largest, so that it takes a short step."""
    return np.where(sizes > 1e-200, sizes, sizes.max() if sizes.max() > 1e-200 else 1) ** -0.5
