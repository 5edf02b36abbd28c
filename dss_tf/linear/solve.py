"""Solve a sparse linear system to a tolerance, and check the answer."""

import time
from dataclasses import dataclass
from functools import cached_property, partial
from typing import TYPE_CHECKING, NotRequired, TypedDict

import numpy as np
from numpy.typing import ArrayLike
from scipy.sparse.linalg import LinearOperator

from dss_tf._support.networks import Source
from dss_tf.errors import InputError
from dss_tf.linear.accuracy import Candidate, Criteria
from dss_tf.linear.arguments import Matrix, as_matrix, as_near_null, as_vectors, by_parts, obstacle
from dss_tf.linear.direct import DirectSolver
from dss_tf.linear.smoothers import HasSmoother, open_smoother
from dss_tf.status import Status

if TYPE_CHECKING:  # Loading Numba takes longer than a small system does.
    from dss_tf.linear.iterative import IterativeSolver

SHIPPED = "linear-smoother"
MAX_ITERATIONS = 300
SMALL = 2000  # Unknowns. Up to here SuperLU is the faster.

Model = HasSmoother | Source | None


class LinearStats(TypedDict):
    solver: str  # "refiner" for multigrid, or "superlu".
    fallback: bool  # Whether SuperLU took over because multigrid stalled or does not apply.
    reason: str | None  # Why, or why the solve failed.
    iterations: int
    levels: list[int]  # The unknowns on each.
    residuals: list[float]  # For each right-hand side.
    scaled_residual: float
    error: float  # An estimate, relative to ‖x‖₂.
    seconds: float
    assumed_source: NotRequired[bool]  # From `solve_mesh`.


@dataclass(frozen=True)
class LinearSolution:
    """With several right-hand sides, `residual`, `status` and the iterations are the worst.

    Attributes:
        value: x, in the shape of b. After a failure it is the best x that was found.
        residual: ‖b − Ax‖₂ / ‖b‖₂, recomputed in float64 from the user's own A and b.
        status: "converged" if that is within `rtol`, and both the scaled residual, which does not
            depend on units, and an estimate of x's relative error are within 10 `rtol`.
        stats: a dictionary, whose keys `LinearStats` describes.
    """

    value: np.ndarray
    residual: float
    status: Status
    stats: LinearStats

    @property
    def converged(self) -> bool:
        return self.status == Status.CONVERGED

    @property
    def iterations(self) -> int:
        """The multigrid cycles. Those that only confirm a guess are not counted."""
        return self.stats["iterations"]


class LinearSolver:
    """One matrix, for many right-hand sides. The first solve sets up, and the others reuse that.

    Each solve starts from the best combination of the earlier solutions, which changes its time,
    and its answer only within the tolerance.

    Parameters:
        A: a square SciPy sparse matrix or dense array, real or complex. It is copied.
        near_null: `[n, count]`, the vectors that A nearly annuls, such as an elastic body's
            `rigid_body_modes`. The default is a constant, which suits diffusion.
        fallback: whether SuperLU may be used: where multigrid stalls or does not apply, and
            where it is faster, as for a small system or for many solves on a plane mesh.
        model: a learned smoother in place of Gauss–Seidel: a Refiner, by name or path or itself,
            or anything with its `smoother` method.
        small: the most unknowns that go straight to SuperLU.

    Example:
        >>> solver = LinearSolver([[2, -1], [0, 2]])
        >>> solver.solve([0, 4]).value, solver.T.solve([2, 3]).value
        (array([1., 2.]), array([1., 2.]))
    """

    def __init__(
        self,
        A: Matrix,  # noqa: N803
        near_null: ArrayLike | None = None,
        *,
        fallback: bool = True,
        model: Model = None,
        small: int = SMALL,
    ) -> None:
        self._matrix = matrix = as_matrix(A)
        self._near_null = as_near_null(near_null, matrix.shape[0])
        self._fallback, self._model = fallback, None if model is None else open_smoother(model)
        self._criteria, self._obstacle = Criteria(matrix), obstacle(matrix)
        self._direct = DirectSolver(self._criteria)
        self._may_choose = fallback and model is None
        self._is_direct = self._may_choose and matrix.shape[0] <= small
        self._levels: list[int] = []
        self._alike = partial(LinearSolver, fallback=fallback, model=self._model, small=small)
        self._stalled: str | None = None

    @cached_property
    def T(self) -> "LinearSolver":  # noqa: N802
        """The solver of the plain transpose. For a symmetric A it is this one."""
        if (self._matrix != self._matrix.T).nnz == 0:
            return self
        transposed = self._alike(self._matrix.T, self._near_null)
        transposed.T = self
        return transposed

    def solve(
        self,
        b: Matrix,
        rtol: float = 1e-8,
        x0: ArrayLike | None = None,
        *,
        transpose: bool = False,
        max_iterations: int = MAX_ITERATIONS,
    ) -> LinearSolution:
        """Solve A x = b, or Aᵀ x = b with `transpose`. The rest is as in `solve_linear`."""
        if transpose:
            return self.T.solve(b, rtol, x0, max_iterations=max_iterations)
        check_tolerance(rtol, max_iterations)
        rights = as_vectors(b, self._matrix.shape[0], "The right-hand side")
        guesses = np.zeros_like(rights) if x0 is None else as_vectors(x0, len(rights), "x0")
        if guesses.size != rights.size:
            raise InputError(f"x0 has the shape {guesses.shape}, and b {rights.shape}.")
        if self._matrix.dtype.kind == "c":
            rights = rights.astype(complex)
        began = time.perf_counter()
        columns = (x.reshape(len(rights), -1).T for x in (rights, guesses))
        with np.errstate(all="ignore"):  # The residuals judge whatever overflows.
            outcomes = [
                self._solve_one(right, guess, rtol, max_iterations)
                for right, guess in zip(*columns, strict=True)
            ]
        worst = max(outcomes, key=lambda x: (list(Status).index(x.status), bool(x.reason)))
        residuals = [x.best.residual for x in outcomes]
        fell_back = self._fallback and bool(worst.reason) and not self._is_direct
        stats = LinearStats(
            solver="superlu" if any(x.is_direct for x in outcomes) else "refiner",
            fallback=fell_back or (self._fallback and bool(self._obstacle)),
            reason=worst.reason,
            iterations=max(x.iterations for x in outcomes),
            levels=self._levels,
            residuals=residuals,
            scaled_residual=max(x.best.scaled for x in outcomes),
            error=max(x.best.error for x in outcomes),
            seconds=time.perf_counter() - began,
        )
        value = np.stack([x.best.solution for x in outcomes], axis=1).reshape(rights.shape)
        return LinearSolution(value, max(residuals), worst.status, stats)

    @cached_property
    def _iterative(self) -> "IterativeSolver":
        from dss_tf.linear.iterative import IterativeSolver

        smoother = self._model.smoother if self._model else None
        return IterativeSolver(self._criteria, smoother, self._near_null, self._fallback)

    def _iterate(self, right: np.ndarray, start: Candidate, most: int) -> tuple[Candidate, int]:
        found = self._iterative.solve(right, start, most)
        self._levels = self._iterative.levels
        return found

    def _solve_one(
        self, right: np.ndarray, guess: np.ndarray, rtol: float, most: int
    ) -> "_Outcome":
        guess = guess if right.any() else np.zeros_like(right)
        best, count = self._criteria.of_guess(guess, right, rtol), 0
        reason = self._obstacle or self._stalled
        if self._levels and self._may_choose and self._iterative.would_pay_for_factors:
            self._is_direct = True
        if not best.converged and not reason and not self._is_direct:
            best, count = self._iterate(right, best, most)
            reason = f"multigrid stopped at {best.shortfall}"
        if best.converged:
            return _Outcome(best, count, is_direct=self._is_direct)
        if not self._fallback:
            reason = f"{reason}; allow the fallback to SuperLU"
            return _Outcome(best, count, Status.NOT_CONVERGED, reason, is_direct=False)
        direct, status = self._direct.solve(right, rtol)
        if status == Status.CONVERGED:
            self._stalled = reason  # Now that there are factors, they are the faster.
            return _Outcome(direct, count, status, reason)
        if not count and not self._obstacle and not direct.fits:
            best, count = self._iterate(right, best, most)  # It needs no inverse.
            if best.converged:
                self._is_direct = self._may_choose = False
                return _Outcome(best, count, is_direct=False)
        best = min(best, direct)
        if status == Status.SINGULAR and not best.fits_each_row:
            reason = (
                "the matrix is singular in float64, and no solution was found; "
                "a Poisson problem needs a Dirichlet condition on each of its parts"
            )
            return _Outcome(best, count, status, reason)
        reason = f"float64 gives no better than {best.shortfall}; raise rtol"
        if best.fits_each_row and not best.fits:
            reason += ", or give the rows like sizes: the scaled residual is within the tolerance"
        return _Outcome(best, count, Status.NOT_CONVERGED, reason)


def solve_linear(
    A: Matrix,  # noqa: N803
    b: Matrix,
    rtol: float = 1e-8,
    *,
    near_null: ArrayLike | None = None,
    x0: ArrayLike | None = None,
    fallback: bool = True,
    max_iterations: int = MAX_ITERATIONS,
    model: Model = None,
    small: int = SMALL,
) -> LinearSolution:
    """Solve A x = b by algebraic multigrid, or by SuperLU where that is the better.

    Parameters:
        A, near_null, fallback, model, small: as in `LinearSolver`.
        b: `[n]`, or `[n, count]` for several right-hand sides.
        rtol: the tolerance on ‖b − Ax‖ / ‖b‖. The relative error of x may be ten times that.
        x0: a first guess, in the shape of b.
        max_iterations: the most multigrid cycles for one right-hand side.

    Returns:
        A `LinearSolution`. A solve that fails raises nothing, so look at its `status`.

    Example:
        >>> solution = solve_linear([[2, -1], [-1, 2]], [1, 4])
        >>> print(solution.status, solution.value.round(6))
        converged [2. 3.]
    """
    solver = LinearSolver(A, near_null, fallback=fallback, model=model, small=small)
    return solver.solve(b, rtol, x0, max_iterations=max_iterations)


def preconditioner(
    A: Matrix,  # noqa: N803
    model: Model = None,
    *,
    near_null: ArrayLike | None = None,
) -> LinearOperator:
    """One multigrid cycle, as an approximate inverse of A for another iterative solver.

    It is linear, its `.T` is its exact transpose, and it is symmetric if A is, so `cg` accepts it.
    With a `model` all three hold only roughly: use a flexible method then, such as `gcrotmk`.

    Parameters:
        A: a real square matrix with no zero on its diagonal.
        model, near_null: as in `LinearSolver`.

    Returns:
        A SciPy `LinearOperator`, for real or complex vectors.

    Example:
        >>> from scipy.sparse.linalg import cg
        >>> A = np.array([[2.0, -1], [-1, 2]])
        >>> cg(A, [1, 4], rtol=1e-10, M=preconditioner(A))[0].round(6)
        array([2., 3.])
    """
    matrix = as_matrix(A)
    if reason := obstacle(matrix):
        raise InputError(f"There is no multigrid preconditioner for this matrix: {reason}.")
    modes = as_near_null(near_null, matrix.shape[0])
    from dss_tf.linear.iterative import Multigrid

    multigrid = Multigrid(matrix, None if model is None else open_smoother(model).smoother, modes)
    return LinearOperator(
        matrix.shape,
        lambda x: by_parts(multigrid.precondition, np.ravel(x)),
        lambda x: by_parts(multigrid.precondition_transposed, np.ravel(x)),
        dtype=float,
    )


def check_tolerance(rtol: float, max_iterations: int = MAX_ITERATIONS) -> None:
    if not 0 < rtol < 1 or max_iterations < 1:
        raise InputError(
            f"rtol must lie between 0 and 1 and max_iterations above 0: {rtol}, {max_iterations}."
        )


@dataclass(frozen=True)
class _Outcome:
    """Of one right-hand side."""

    best: Candidate
    iterations: int = 0
    status: Status = Status.CONVERGED
    reason: str | None = None
    is_direct: bool = True
