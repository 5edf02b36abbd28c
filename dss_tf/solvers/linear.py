"""Solve a sparse linear system to a tolerance, and check the answer."""

import time
from dataclasses import dataclass
from functools import cache
from os import PathLike
from typing import Any, Protocol

import numpy as np
import scipy.sparse as sp
from numpy.typing import ArrayLike
from scipy.sparse.linalg import LinearOperator

from dss_tf.errors import InputError
from dss_tf.linear.accuracy import Judge, Verdict
from dss_tf.linear.arguments import as_matrix, as_vectors
from dss_tf.linear.direct import DirectSolver
from dss_tf.linear.iterative import IterativeSolver, Multigrid, by_parts, obstacle
from dss_tf.linear.multigrid import Correction, Smoother
from dss_tf.solvers.status import Status

SHIPPED = "linear-smoother"
MAX_ITERATIONS = 300


class HasSmoother(Protocol):
    def smoother(self, matrix: sp.csr_array) -> Correction: ...


Matrix = sp.sparray | sp.spmatrix | ArrayLike
Model = HasSmoother | str | PathLike[str] | None


@dataclass(frozen=True)
class LinearSolution:
    """With several right-hand sides, `residual`, `status` and the iterations are the worst.

    Attributes:
        value: x, in the shape of b. After a failure it is the best x that was found.
        residual: ‖b − Ax‖₂ / ‖b‖₂, recomputed in float64 from the user's own A and b.
        status: "converged" if that is within `rtol`, and the scaled residual, which does not
            depend on the units of the rows and unknowns, is within 10 `rtol`.
        stats: `solver` ("refiner" or "superlu"), `fallback` (whether SuperLU took over), `reason`
            (why, or why the solve failed), `iterations`, `levels` (the unknowns on each),
            `residuals` (for each right-hand side), `scaled_residual` and `seconds`.
    """

    value: np.ndarray
    residual: float
    status: Status
    stats: dict[str, Any]


def solve_linear(
    A: Matrix,  # noqa: N803
    b: Matrix,
    rtol: float = 1e-8,
    *,
    x0: ArrayLike | None = None,
    fallback: bool = True,
    max_iterations: int = MAX_ITERATIONS,
    model: Model = None,
) -> LinearSolution:
    """Solve A x = b by flexible GMRES on a multigrid cycle whose smoother is a Refiner.

    Parameters:
        A: a square SciPy sparse matrix or dense array, real or complex.
        b: `[n]`, or `[n, count]` for several right-hand sides.
        rtol: the tolerance on ‖b − Ax‖ / ‖b‖.
        x0: a first guess, in the shape of b.
        fallback: whether SuperLU finishes where multigrid stalls or does not apply.
        max_iterations: the most multigrid cycles for one right-hand side.
        model: another Refiner, by name or path or itself, or anything with its `smoother` method.

    Returns:
        A `LinearSolution`. A solve that fails raises nothing, so look at its `status`.

    Example:
        >>> solution = solve_linear([[2, -1], [-1, 2]], [1, 4])
        >>> print(solution.status, solution.value.round(6))
        converged [2. 3.]
    """
    if not 0 < rtol < 1 or max_iterations < 1:
        raise InputError(
            f"rtol must lie between 0 and 1 and max_iterations above 0: {rtol}, {max_iterations}."
        )
    matrix = as_matrix(A)
    rights = as_vectors(b, matrix.shape[0], "The right-hand side")
    guesses = np.zeros_like(rights) if x0 is None else as_vectors(x0, len(rights), "x0")
    if guesses.size != rights.size:
        raise InputError(f"x0 has the shape {guesses.shape}, and b {rights.shape}.")
    if matrix.dtype.kind == "c":
        rights = rights.astype(complex)
    with np.errstate(all="ignore"):  # The residuals judge whatever overflows.
        solver = _Solver(matrix, _smoother(model), fallback)
        return solver.solve(rights, guesses, rtol, max_iterations)


def preconditioner(A: Matrix, model: Model = None) -> LinearOperator:  # noqa: N803
    """One multigrid cycle, as an approximate inverse of A for another iterative solver.

    It is not symmetric and it rounds to float32, so it needs a flexible method, such as SciPy's
    `gcrotmk` or pyamg's `fgmres`, and not `cg`.

    Parameters:
        A: a real square matrix with no zero on its diagonal.
        model: as in `solve_linear`.

    Returns:
        A SciPy `LinearOperator`, for real or complex vectors.

    Example:
        >>> from scipy.sparse.linalg import gcrotmk
        >>> A = np.array([[2.0, -1], [-1, 2]])
        >>> gcrotmk(A, [1, 4], rtol=1e-10, M=preconditioner(A))[0].round(6)
        array([2., 3.])
    """
    matrix = as_matrix(A)
    if reason := obstacle(matrix):
        raise InputError(f"There is no multigrid preconditioner for this matrix: {reason}.")
    cycle = Multigrid(matrix, _smoother(model)).precondition
    return LinearOperator(matrix.shape, lambda x: by_parts(cycle, np.ravel(x)), dtype=float)


def _smoother(model: Any) -> Smoother:
    if model is None or isinstance(model, str | PathLike):
        from dss_tf.io.models import load

        model = _shipped() if model is None else load(model)
    if not hasattr(model, "smoother"):
        raise InputError(f"A linear solve needs a Refiner, not a {type(model).__name__}.")
    return model.smoother


@cache
def _shipped() -> Any:
    from dss_tf.io.models import load

    return load(SHIPPED)


@dataclass(frozen=True)
class _Outcome:
    """Of one right-hand side."""

    verdict: Verdict
    iterations: int = 0
    status: Status = Status.CONVERGED
    reason: str | None = None


class _Solver:
    """One matrix, whose hierarchy and factors are made when first needed, and then kept."""

    def __init__(self, matrix: sp.csr_array, smoother: Smoother, fallback: bool) -> None:
        self._judge, self._obstacle, self._fallback = Judge(matrix), obstacle(matrix), fallback
        self._iterative = IterativeSolver(self._judge, smoother)
        self._direct = DirectSolver(self._judge)

    def solve(
        self, rights: np.ndarray, guesses: np.ndarray, rtol: float, most: int
    ) -> LinearSolution:
        began = time.perf_counter()
        columns = (x.reshape(len(rights), -1).T for x in (rights, guesses))
        outcomes = [self._solve_one(*pair, rtol, most) for pair in zip(*columns, strict=True)]
        worst = max(outcomes, key=lambda x: (list(Status).index(x.status), bool(x.reason)))
        residuals, fell_back = [x.verdict.residual for x in outcomes], bool(worst.reason)
        stats = dict(
            solver="superlu" if fell_back and self._fallback else "refiner",
            fallback=fell_back and self._fallback,
            reason=worst.reason,
            iterations=max(x.iterations for x in outcomes),
            levels=self._iterative.levels,
            residuals=residuals,
            scaled_residual=max(x.verdict.scaled for x in outcomes),
            seconds=time.perf_counter() - began,
        )
        value = np.stack([x.verdict.solution for x in outcomes], axis=1).reshape(rights.shape)
        return LinearSolution(value, max(residuals), worst.status, stats)

    def _solve_one(self, right: np.ndarray, guess: np.ndarray, rtol: float, most: int) -> _Outcome:
        best, count = self._judge(guess if right.any() else np.zeros_like(right), right, rtol), 0
        if not best.holds and not self._obstacle:
            best, count = self._iterative.solve(right, best, most)
        if best.holds:
            return _Outcome(best, count)
        reason = self._obstacle or f"the Refiner stopped at {_shortfall(best)}"
        if not self._fallback:
            reason += "; allow the fallback to SuperLU"
            return _Outcome(best, count, Status.NOT_CONVERGED, reason)
        direct, is_singular = self._direct.solve(right, rtol)
        if (best := min(best, direct)).holds:
            return _Outcome(best, count, Status.CONVERGED, reason)
        if is_singular and not best.is_accurate:
            reason = (
                "the matrix is singular in float64, and no solution was found; "
                "a Poisson problem needs a Dirichlet condition on each of its parts"
            )
            return _Outcome(best, count, Status.SINGULAR, reason)
        reason = f"float64 gives no better than {_shortfall(best)}; raise rtol"
        if best.is_accurate:
            reason += ", or give the rows like sizes: the scaled residual is within the tolerance"
        return _Outcome(best, count, Status.NOT_CONVERGED, reason)


def _shortfall(verdict: Verdict) -> str:
    if verdict.residual > verdict.rtol:
        return f"a residual of {verdict.residual:.1e}"
    return f"a scaled residual of {verdict.scaled:.1e}"
