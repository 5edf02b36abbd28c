"""Solve a sparse linear system to a tolerance, and check the answer."""

import time
from dataclasses import dataclass
from functools import cache, cached_property
from os import PathLike
from typing import Any

import numpy as np
import scipy.sparse as sp
from scipy.linalg import norm
from scipy.sparse.csgraph import structural_rank
from scipy.sparse.linalg import LinearOperator, splu

from dss_tf.errors import InputError
from dss_tf.linear.arguments import as_matrix, as_vectors
from dss_tf.linear.krylov import flexible_gmres
from dss_tf.linear.multigrid import Smoother, VCycle
from dss_tf.linear.reduction import Reduction
from dss_tf.solvers.status import Status

SHIPPED = "linear-smoother"
MAX_ITERATIONS = 300
REFINEMENTS = 3  # Of an LU solution.
# When rounding x alone moves A x by this share of b, a small residual is an accident.
MEANINGLESS = 0.1


@dataclass(frozen=True)
class LinearSolution:
    """With several right-hand sides, `residual`, `status` and the iterations are the worst.

    Attributes:
        value: x, in the shape of b. After a failure it is the best x that was found.
        residual: ‖b − Ax‖₂ / ‖b‖₂, recomputed in float64 from the user's own A and b.
        stats: `solver` ("refiner" or "superlu"), `fallback` (whether SuperLU took over), `reason`
            (why, or why the solve failed), `iterations`, `levels` (the unknowns on each),
            `residuals` (for each right-hand side) and `seconds`.
    """

    value: np.ndarray
    residual: float
    status: Status
    stats: dict[str, Any]


def solve_linear(
    A: Any,  # noqa: N803
    b: Any,
    rtol: float = 1e-8,
    *,
    x0: Any = None,
    fallback: bool = True,
    max_iterations: int = MAX_ITERATIONS,
    model: Any = None,
) -> LinearSolution:
    """Solve A x = b by flexible GMRES on a multigrid cycle whose smoother is a Refiner.

    A is a SciPy sparse matrix or a dense array, and b is `[n]` or `[n, count]`. Where that path
    stalls or does not apply, SuperLU finishes, unless `fallback` is false. `model` is another
    Refiner, by name or path or itself, or anything with its `smoother` method.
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
    smoother, began = _smoother(model), time.perf_counter()
    solver = _Solver(matrix, smoother, rtol, max_iterations, fallback)
    columns = (x.reshape(len(rights), -1).T for x in (rights, guesses))
    with np.errstate(all="ignore"):  # The residual judges whatever overflows.
        values = [solver.solve(right, guess) for right, guess in zip(*columns, strict=True)]
    stats = solver.stats | {"seconds": time.perf_counter() - began}
    value = np.stack(values, axis=1).reshape(rights.shape)
    return LinearSolution(value, max(solver.stats["residuals"]), solver.status, stats)


def preconditioner(A: Any, model: Any = None) -> LinearOperator:  # noqa: N803
    """One V-cycle, as an approximate inverse of A.

    It is not symmetric and it rounds to float32, so it needs a flexible method, such as SciPy's
    `gcrotmk` or pyamg's `fgmres`, and not `cg`.
    """
    matrix = as_matrix(A)
    if reason := _obstacle(matrix):
        raise InputError(f"There is no multigrid preconditioner for this matrix: {reason}.")
    reduction = Reduction(matrix)
    cycle = VCycle(reduction.matrix, _smoother(model)) if len(reduction.kept) else None

    def apply(vector: np.ndarray) -> np.ndarray:
        solution, right = reduction.start(np.ravel(vector))
        if cycle and (size := norm(right)):
            solution[reduction.kept] = size * cycle(right / size)
        return solution

    return LinearOperator(matrix.shape, apply, dtype=float)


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


def _obstacle(matrix: sp.csr_array) -> str | None:
    if matrix.dtype.kind == "c":
        return "the matrix is complex"
    for row in np.flatnonzero(matrix.diagonal() == 0)[:1]:
        return f"the diagonal is zero in row {row}"
    return None


class _Solver:
    """One matrix, whose hierarchy and factors are made when a right-hand side first needs them."""

    def __init__(
        self, matrix: sp.csr_array, smoother: Smoother, rtol: float, most: int, fallback: bool
    ) -> None:
        self.matrix, self.smoother = matrix, smoother
        self.rtol, self.most, self.fallback = rtol, most, fallback
        self.status = Status.CONVERGED
        self.stats: dict[str, Any] = dict(
            solver="refiner", fallback=False, reason=None, iterations=0, levels=[], residuals=[]
        )

    def solve(self, right: np.ndarray, guess: np.ndarray) -> np.ndarray:
        best, reason = guess if right.any() else np.zeros_like(right), None
        residual = self._residual(best, right)
        if residual > self.rtol and not (reason := _obstacle(self.matrix)):
            candidate = _by_parts(self._iterate, right, best)
            if (reached := self._residual(candidate, right)) < residual:
                best, residual = candidate, reached
            reason = f"the Refiner stopped at a residual of {residual:.1e}"
        if residual > self.rtol:
            self.stats["reason"] = reason
            if self.fallback:
                best, residual = self._finish(right, best, residual)
            else:
                self._fail(Status.NOT_CONVERGED, f"{reason}; allow the fallback to SuperLU")
        self.stats["residuals"].append(residual)
        return best

    def _residual(self, solution: np.ndarray, right: np.ndarray) -> float:
        """Infinite for a solution that is not finite, or too large to mean anything."""
        size = norm(right)
        if not solution.any():
            return float(size > 0)
        noise = np.finfo(float).eps * norm(self._sizes @ np.abs(solution), check_finite=False)
        residual = norm(right - self.matrix @ solution, check_finite=False) / size
        return float(residual) if noise < MEANINGLESS * size and residual >= 0 else np.inf

    def _iterate(self, right: np.ndarray, guess: np.ndarray) -> np.ndarray:
        reduction = self._reduction
        solution, reduced = reduction.start(right)
        if len(reduced) and 0 < (size := norm(reduced, check_finite=False)) < np.inf:
            target = 0.99 * self.rtol * norm(right) / reduction.scale / size
            start = guess[reduction.kept] / size
            found, count = flexible_gmres(
                reduction.matrix, reduced / size, start, self._cycle, target, self.most
            )
            solution[reduction.kept] = found * size
            self.stats["iterations"] = max(self.stats["iterations"], count)
        return solution

    def _finish(
        self, right: np.ndarray, best: np.ndarray, residual: float
    ) -> tuple[np.ndarray, float]:
        self.stats |= {"solver": "superlu", "fallback": True}
        solution, reached = np.zeros_like(right), np.inf
        for _ in range(REFINEMENTS if self._factors else 0):
            remainder, solve = right - self.matrix @ solution, self._factors.solve
            is_real = self.matrix.dtype.kind == "f"
            solution = solution + (_by_parts(solve, remainder) if is_real else solve(remainder))
            if (reached := self._residual(solution, right)) < residual:
                best, residual = solution, reached
            if residual <= self.rtol:
                return best, residual
        if reached > MEANINGLESS:
            self._fail(
                Status.SINGULAR,
                "the matrix is singular in float64, and no solution was found; "
                "a Poisson problem needs a Dirichlet condition on each of its parts",
            )
        else:
            self._fail(
                Status.NOT_CONVERGED, f"float64 gives no better than {residual:.1e}; raise rtol"
            )
        return best, residual

    def _fail(self, status: Status, reason: str) -> None:
        self.status, self.stats["reason"] = status, reason

    @cached_property
    def _sizes(self) -> sp.csr_array:
        matrix = self.matrix
        return sp.csr_array((np.abs(matrix.data), matrix.indices, matrix.indptr), matrix.shape)

    @cached_property
    def _reduction(self) -> Reduction:
        return Reduction(self.matrix)

    @cached_property
    def _cycle(self) -> VCycle:
        cycle = VCycle(self._reduction.matrix, self.smoother)
        self.stats["levels"] = [level.matrix.shape[0] for level in cycle.levels]
        return cycle

    @cached_property
    def _factors(self) -> Any:
        if structural_rank(self.matrix) < self.matrix.shape[0]:
            return None  # SuperLU can crash on such a pattern.
        try:
            return splu(self.matrix.tocsc())
        except RuntimeError:  # "Factor is exactly singular".
            return None


def _by_parts(solve: Any, *vectors: np.ndarray) -> np.ndarray:
    """A real solver on vectors of which the first may be complex."""
    real = solve(*(np.ascontiguousarray(x.real) for x in vectors))
    if vectors[0].dtype.kind != "c":
        return real
    return real + 1j * solve(*(np.ascontiguousarray(x.imag) for x in vectors))
