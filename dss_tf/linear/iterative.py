"""Flexible GMRES on a multigrid cycle, until both measures of `accuracy` hold."""

from collections.abc import Callable, Iterator
from functools import cached_property, partial

import numpy as np
import scipy.sparse as sp
from scipy.linalg import norm

from dss_tf.linear.accuracy import ALIKE, Judge, Verdict
from dss_tf.linear.krylov import flexible_gmres
from dss_tf.linear.multigrid import Smoother, VCycle
from dss_tf.linear.reduction import Reduction
from dss_tf.linear.scaling import scaled

ROUNDS = 5  # Each weighs the rows by the solution of the one before.


def obstacle(matrix: sp.csr_array) -> str | None:
    """Why multigrid does not apply, if it does not."""
    if matrix.dtype.kind == "c":
        return "the matrix is complex"
    diagonal = matrix.diagonal()
    return None if diagonal.all() else f"the diagonal is zero in row {np.argmin(diagonal != 0)}"


def by_parts(solve: Callable[..., np.ndarray], *vectors: np.ndarray) -> np.ndarray:
    """A real solver on vectors of which the first may be complex."""
    real = solve(*(np.ascontiguousarray(x.real) for x in vectors))
    if vectors[0].dtype.kind != "c":
        return real
    return real + 1j * solve(*(np.ascontiguousarray(x.imag) for x in vectors))


class Multigrid:
    """The hierarchy of a real matrix, made when it is first used."""

    def __init__(self, matrix: sp.csr_array, smoother: Smoother) -> None:
        self._reduction, self._smoother = Reduction(matrix), smoother
        self.levels: list[int] = []

    @cached_property
    def _cycle(self) -> VCycle:
        cycle = VCycle(self._reduction.matrix, self._smoother)
        self.levels = [level.matrix.shape[0] for level in cycle.levels]
        return cycle

    def precondition(self, right: np.ndarray) -> np.ndarray:
        """One cycle."""
        solution, reduced = self._reduction.start(right)
        if reduced.any():
            solution[self._reduction.kept] = self._cycle_at_any_size(reduced)
        return solution

    def iterate(
        self, right: np.ndarray, guess: np.ndarray, weights: np.ndarray | float, most: int
    ) -> tuple[np.ndarray, int]:
        """A solution on the way to ‖weights × (b − Ax)‖ ≤ 1, and the iterations spent."""
        counts = [0]
        solve = partial(self._iterate, weights=weights, most=most, counts=counts)
        return by_parts(solve, right, guess), max(counts)

    def _iterate(
        self,
        right: np.ndarray,
        guess: np.ndarray,
        weights: np.ndarray | float,
        most: int,
        counts: list[int],
    ) -> np.ndarray:
        reduction, kept = self._reduction, self._reduction.kept
        solution, reduced = reduction.start(right)
        if not len(kept) or not 0 < (size := norm(reduced, check_finite=False)) < np.inf:
            return solution
        target = 0.99 / reduction.scale
        start = guess[kept] / size
        if isinstance(weights, np.ndarray):
            rows = weights[kept] * size / target
            system = scaled(reduction.matrix, rows), rows * reduced / size, start
            found, count = flexible_gmres(
                *system, lambda vector: self._cycle_at_any_size(vector / rows), 1, most
            )
        else:
            # At least one cycle, which gives every unknown a size for the next weights.
            left = np.linalg.norm(reduced / size - reduction.matrix @ start) if start.any() else 1
            system = reduction.matrix, reduced / size, start
            target = min(target / (weights * size), 0.99 * left)
            found, count = flexible_gmres(*system, self._cycle, target, most)
        solution[kept] = found * size
        counts.append(count)
        return solution

    def _cycle_at_any_size(self, right: np.ndarray) -> np.ndarray:
        size = norm(right, check_finite=False)  # The smoother works in float32.
        return size * self._cycle(right / size)


class IterativeSolver:
    """One matrix. It is tried in the user's units, and then in balanced ones if those differ."""

    def __init__(self, judge: Judge, smoother: Smoother) -> None:
        self._judge, self._smoother = judge, smoother
        self.levels: list[int] = []

    def solve(self, right: np.ndarray, start: Verdict, most: int) -> tuple[Verdict, int]:
        """The best solution found, and the iterations spent."""
        best, spent, rtol, matrix = start, 0, start.rtol, self._judge.matrix
        for multigrid, rows, columns in self._attempts():
            solution, weights = start.solution, rows / (rtol * norm(rows * right))
            for _ in range(ROUNDS):
                found, count = multigrid.iterate(
                    rows * right, solution / columns, weights / rows, most - spent
                )
                verdict = self._judge(found * columns, right, rtol)
                best, spent, self.levels = min(best, verdict), spent + count, multigrid.levels
                if best.holds or spent >= most:
                    return best, spent
                solution = verdict.solution
                misses = right - matrix @ solution
                if not norm(weights * misses, check_finite=False) < 2 or verdict.scaled == np.inf:
                    break  # It has stalled.
                # One norm that is 1 about where both measures reach the tolerance.
                worst = verdict.scaled / norm(verdict.weights * misses, check_finite=False)
                weights = np.maximum(np.nan_to_num(worst) * verdict.weights, 1 / norm(right)) / rtol
        return best, spent

    def _attempts(self) -> Iterator[tuple[Multigrid, np.ndarray | float, np.ndarray | float]]:
        yield self._as_given, 1.0, 1.0
        if not self._judge.is_balanced:
            rows, columns = self._judge.balance.rows, self._judge.balance.columns
            if any(abs(x).max() > ALIKE * abs(x).min() for x in (rows, columns)):
                yield self._balanced, rows, columns

    @cached_property
    def _as_given(self) -> Multigrid:
        return Multigrid(self._judge.matrix, self._smoother)

    @cached_property
    def _balanced(self) -> Multigrid:
        balance = self._judge.balance
        return Multigrid(scaled(self._judge.matrix, balance.rows, balance.columns), self._smoother)
