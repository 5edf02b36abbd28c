"""A Krylov method on a multigrid cycle, until both measures of `accuracy` hold."""

import math
from collections.abc import Iterator
from functools import cached_property, partial

import numpy as np
import scipy.sparse as sp
from scipy.linalg import norm
from scipy.sparse.linalg import LinearOperator

from dss_tf.linear.accuracy import ALIKE, Judge, Verdict
from dss_tf.linear.arguments import by_parts
from dss_tf.linear.krylov import conjugate_gradients, flexible_gmres
from dss_tf.linear.levels.coarsening import MOST_WORK, coarsen
from dss_tf.linear.multigrid import Smoother, VCycle
from dss_tf.linear.recycling import Recycler
from dss_tf.linear.reduction import Reduction
from dss_tf.linear.scaling import scaled

ROUNDS = 5  # Each weighs the rows by the solution of the one before.
SHALLOW = 1.0  # Fronts for each doubling of the nodes, in a graph where all is near all else.
SHALLOW_WORK = 12  # Its `MOST_WORK`: smoothing would make its coarse levels dense.
TREE = 4  # Entries a row. A shallow graph with fewer is nearly a tree, and ill-conditioned.
SET_UP = 150  # What multigrid costs on such a graph, in iterations with only the diagonal.
SECOND_TRY = 400  # Iterations. If SuperLU costs fewer, balanced units are not worth trying.
FLAT = 4  # Nodes for each squared depth, up to which a graph is like a plane's: its LU is sparse.
MOST_FACTORED = 1_000_000  # Unknowns. Their factors take about 2 GB.
BACK_SUBSTITUTION = 3  # Its cost in iterations, with such factors.
FACTORS, FACTORS_A_FRONT = 60, 3  # SuperLU's cost in iterations: a + b × front³ / entries.


class Multigrid:
    """The hierarchy of a real matrix, made when it is first used.

    Parameters:
        smoother: None for Gauss–Seidel.
        near_null: `[n, count]`, the vectors that the matrix nearly annuls. None for a constant.
        can_factor: whether to give up as soon as SuperLU would be faster.
    """

    def __init__(
        self,
        matrix: sp.csr_array,
        smoother: Smoother | None = None,
        near_null: np.ndarray | None = None,
        can_factor: bool = False,
    ) -> None:
        self._reduction = reduction = Reduction(matrix, by_nodes=near_null is not None)
        self._smoother, self._matrix = smoother, reduction.blocks
        self._modes = None if near_null is None else near_null[reduction.kept]
        count, entries = len(reduction.kept), max(len(self._matrix.values), 1)
        factors = FACTORS + FACTORS_A_FRONT * (count / reduction.depth) ** 3 / entries
        self.worth = factors if can_factor else math.inf
        self.is_flat = count <= MOST_FACTORED and count <= FLAT * reduction.depth**2
        self._is_shallow = reduction.depth < SHALLOW * math.log2(count + 1) and near_null is None
        self._suits_jacobi = self._is_shallow and entries > TREE * count
        self._suits_cg = not smoother and count > 0 and self._is_symmetric
        self.levels: list[int] = []

    @cached_property
    def _is_symmetric(self) -> bool:
        diagonal = np.diagonal(self._matrix.diagonal, axis1=1, axis2=2).ravel()
        u, v = (np.random.default_rng(0).random((2, len(diagonal))) - 0.5) / np.abs(diagonal) ** 0.5
        return bool(abs(u @ (self._matrix @ v) - v @ (self._matrix @ u)) < 1e-10 * len(u) ** 0.5)

    @cached_property
    def _cycle(self) -> VCycle:
        work = SHALLOW_WORK if self._is_shallow else MOST_WORK
        stages = coarsen(self._matrix, self._is_symmetric, self._modes, work)
        self.levels = [stage.matrix.shape[0] for stage in stages]
        return VCycle(stages, self._smoother)

    @cached_property
    def _transposed_cycle(self) -> VCycle:
        return self._cycle if self._is_symmetric else self._cycle.transposed()

    def precondition(self, right: np.ndarray) -> np.ndarray:
        """One cycle."""
        solution, reduced = self._reduction.start(right)
        if reduced.any():
            solution[self._reduction.kept] = _at_any_size(self._cycle, reduced)
        return solution

    def precondition_transposed(self, right: np.ndarray) -> np.ndarray:
        reduction, solution = self._reduction, np.zeros(len(right))
        if (reduced := right[reduction.kept] / reduction.scale).any():
            solution[reduction.kept] = _at_any_size(self._transposed_cycle, reduced)
        reduction.finish_transposed(solution, right)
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
        reduced, start, unit = reduced / size, guess[kept] / size, size * reduction.scale / 0.99
        if isinstance(weights, np.ndarray):
            rows = weights[kept] * unit
        else:  # At least one cycle, which gives every unknown a size for the next weights.
            left = np.linalg.norm(reduced - self._matrix @ start) if start.any() else 1
            rows = np.full(len(kept), max(weights * unit, 1.01 / left if left else 0))
        found, count = self._reach(reduced, start, rows, most)
        solution[kept] = found * size
        counts.append(count)
        return solution

    def _reach(
        self, right: np.ndarray, start: np.ndarray, rows: np.ndarray, most: int
    ) -> tuple[np.ndarray, int]:
        """A method that has failed on this matrix is not tried again."""
        matrix, spent = self._matrix, 0
        if self._suits_cg and self._suits_jacobi:
            jacobi, self.levels = partial(np.multiply, 1 / matrix.diagonal.ravel()), [len(right)]
            found, spent, miss = conjugate_gradients(
                matrix, right, start, jacobi, rows, min(most // 2, SET_UP)
            )
            if miss <= 1:
                return found, spent
            self._suits_jacobi = False
        if self._suits_cg:
            found, count, miss = conjugate_gradients(
                matrix, right, start, self._cycle, rows, most - spent, self.worth
            )
            if miss <= 1 or (spent := spent + count) >= most or self.worth < most:
                return found, spent + count * (miss <= 1)
            self._suits_cg = False
        if rows.min() == rows.max():
            system, cycle, target = (matrix, right, start), self._cycle, 1 / rows[0]
        else:
            weighted = LinearOperator(matrix.shape, lambda x: rows * (matrix @ x), dtype=float)
            system, target = (weighted, rows * right, start), 1
            cycle = lambda x: _at_any_size(self._cycle, x / rows)  # type: ignore[assignment] # noqa: E731
        found, count = flexible_gmres(*system, cycle, target, most - spent, self.worth)
        return found, spent + count


def _at_any_size(cycle: VCycle, right: np.ndarray) -> np.ndarray:
    size = norm(right, check_finite=False)  # A learned smoother works in float32.
    return size * cycle(right / size)


class IterativeSolver:
    """One matrix. It is tried in the user's units, and then in balanced ones if those differ."""

    def __init__(
        self,
        judge: Judge,
        smoother: Smoother | None,
        near_null: np.ndarray | None,
        can_factor: bool,
    ) -> None:
        self._judge, self._near_null = judge, near_null
        self._multigrid = partial(Multigrid, smoother=smoother, can_factor=can_factor)
        self._recycler, self._regret = Recycler(judge.matrix), 0
        self.levels: list[int] = []

    @property
    def is_outdone(self) -> bool:
        """Whether the solves so far would have paid for SuperLU's factors."""
        return self._regret > 0 and self._as_given.is_flat and self._regret > self._as_given.worth

    def solve(self, right: np.ndarray, start: Verdict, most: int) -> tuple[Verdict, int]:
        """The best solution found, and the iterations spent."""
        is_real = right.dtype.kind == start.solution.dtype.kind == "f"
        if is_real and (guess := self._recycler.improved(start.solution, right)) is not None:
            start = self._judge.glance(guess, right, start.rtol)
        best, spent = (start, 0) if start.holds else self._solve(right, start, most)
        self._regret += spent - BACK_SUBSTITUTION
        if is_real and spent and best.holds:
            self._recycler.last = best.solution
        return best, spent

    def _solve(self, right: np.ndarray, start: Verdict, most: int) -> tuple[Verdict, int]:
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
        if self._as_given.worth > SECOND_TRY and not self._judge.is_balanced:
            rows, columns = self._judge.balance.rows, self._judge.balance.columns
            if any(abs(x).max() > ALIKE * abs(x).min() for x in (rows, columns)):
                yield self._balanced, rows, columns

    @cached_property
    def _as_given(self) -> Multigrid:
        return self._multigrid(self._judge.matrix, near_null=self._near_null)

    @cached_property
    def _balanced(self) -> Multigrid:
        balance, modes = self._judge.balance, self._near_null
        return self._multigrid(
            scaled(self._judge.matrix, balance.rows, balance.columns),
            near_null=None if modes is None else modes / balance.columns[:, None],
        )
