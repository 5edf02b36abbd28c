"""A Krylov method on a multigrid cycle, until the criteria of `accuracy` hold.

The error is A⁻¹r, and the cycle M only approximates A⁻¹. So the error's estimate is ‖Mr‖ times
the condition number of MA, which shows in the rate at which the residual falls. A mode that both
M and b miss does not show, so where one is likely, a random right-hand side probes for it.
"""

import math
from collections.abc import Iterator
from dataclasses import replace
from functools import cached_property, partial

import numpy as np
import scipy.sparse as sp
from scipy.linalg import norm

from dss_tf.linear.accuracy import ALIKE, Candidate, Criteria, relative
from dss_tf.linear.krylov import SHORTEST_TRIAL, Run, Task, conjugate_gradients, flexible_gmres
from dss_tf.linear.levels.coarsening import MOST_WORK, coarsen
from dss_tf.linear.multigrid import Smoother, VCycle
from dss_tf.linear.recycling import Recycler
from dss_tf.linear.reduction import Reduction
from dss_tf.linear.scaling import scaled

ROUNDS = 6  # Each weighs the rows by the solution of the one before.
FIRST_FALL = 1e4  # A matrix's first residual falls at least so far, to show the rate.
SLOW = 25  # A condition number of MA that suggests such a mode. It takes 45 iterations to 1e-8.
EXCITED = 100  # An x of this many times Jacobi's step shows that b reaches the lowest modes.
PROBE = 300  # Iterations, at most.
ILL = 1e7  # A condition number of A from which rounding counts in the error.
SINGULAR = 1e-12  # A row sum over the diagonal that is only rounding.
SAFETY = 4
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
        self._diagonal = np.diagonal(self._matrix.diagonal, axis1=1, axis2=2).ravel()
        self._modes = None if near_null is None else near_null[reduction.kept]
        count, entries = len(reduction.kept), max(len(self._matrix.values), 1)
        factors = FACTORS + FACTORS_A_FRONT * (count / reduction.depth) ** 3 / entries
        self.worth = factors if can_factor else math.inf
        self.is_flat = count <= MOST_FACTORED and count <= FLAT * reduction.depth**2
        self._is_shallow = reduction.depth < SHALLOW * math.log2(count + 1) and near_null is None
        self._suits_cg = not smoother and count > 0 and self._is_symmetric
        self._suits_jacobi = self._suits_cg and self._is_shallow and entries > TREE * count
        self._condition, self._is_probed = 0.0, False  # That of MA is unknown.
        self.levels: list[int] = []

    def _noise(self, count: int) -> np.ndarray:
        return np.random.default_rng(0).random((count, len(self._diagonal))) - 0.5

    @cached_property
    def _is_symmetric(self) -> bool:
        u, v = self._noise(2) / np.abs(self._diagonal) ** 0.5
        return bool(abs(u @ (self._matrix @ v) - v @ (self._matrix @ u)) < 1e-10 * len(u) ** 0.5)

    @cached_property
    def _cycle(self) -> VCycle:
        work = SHALLOW_WORK if self._is_shallow else MOST_WORK
        levels = coarsen(self._matrix, self._is_symmetric, self._modes, work)
        self.levels = [level.matrix.shape[0] for level in levels]
        return VCycle(levels, self._smoother)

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
    ) -> tuple[np.ndarray, int, float]:
        """An x on the way to ‖weights × (b − Ax)‖ ≤ 1, the iterations, and its error's norm."""
        if right.dtype.kind == "c":
            a, b = (self.iterate(f(right), f(guess), weights, most) for f in (np.real, np.imag))
            return a[0] + 1j * b[0], max(a[1], b[1]), math.hypot(a[2], b[2])
        reduction, kept = self._reduction, self._reduction.kept
        solution, left = reduction.start(right)
        if not left.any():
            return solution, 0, 0.0
        solution[kept] = start = guess.real[kept]
        if start.any():
            left = left - self._matrix @ start
        if not 0 < (size := norm(left, check_finite=False)) < np.inf:
            return solution, 0, size
        left, rows = left / size, np.broadcast_to(weights, len(right))[kept]
        rows *= size * reduction.scale / 0.99
        # At least one cycle, which gives the error, and every unknown a size for the next weights.
        fall = max(miss := norm(rows * left), 1.01 if self._condition else FIRST_FALL)
        run, spent = self._run(Task(self._matrix, left, rows * (fall / miss), most, self.worth))
        solution[kept] = start + size * run.solution
        condition, step = self._condition_after(run, left, fall), size * run.next_step
        coarsest = 1 if self._suits_jacobi else max(1, self._cycle.condition)
        if condition * coarsest > ILL and self._is_singular:
            step = size * self._step_for(left - self._matrix @ run.solution)
        elif condition * coarsest > ILL:
            rounding = 4 * np.finfo(float).eps * self._diagonal * solution[kept] * self._noise(1)[0]
            step += self._step_for(rounding)
        return solution, spent, SAFETY * condition * step

    def _run(self, task: Task) -> tuple[Run, int]:
        """A method that has failed on this matrix is not tried again."""
        most, spent = task.most, 0
        if self._suits_jacobi:
            jacobi = partial(np.multiply, 1 / self._diagonal)
            run = conjugate_gradients(Task(*task[:3], min(most // 2, SET_UP)), jacobi)
            spent, self.levels = run.iterations, [len(task.right)]
            if run.miss <= 1:
                return run, spent
            self._suits_jacobi = False
        if self._suits_cg:
            run = conjugate_gradients(task._replace(most=most - spent), self._cycle)
            spent += run.iterations
            if run.miss <= 1 or spent >= most or self.worth < most:
                return run, spent
            self._suits_cg = False
        cycle = partial(_at_any_size, self._cycle) if self._smoother else self._cycle
        run = flexible_gmres(task._replace(most=most - spent), cycle)
        return run, spent + run.iterations

    def _condition_after(self, run: Run, right: np.ndarray, first_miss: float) -> float:
        """That of MA. Each iteration leaves about (√κ − 1) / (√κ + 1) of the residual."""
        if (run.miss > 1 and not self._condition) or not run.iterations:
            return math.inf
        rate = min((run.miss / first_miss) ** (1 / run.iterations), 0.999)
        condition = ((1 + rate) / (1 - rate)) ** 2
        if run.miss <= 1 and (run.iterations >= SHORTEST_TRIAL or not self._condition):
            is_doubted = condition > SLOW or not (self._condition or self._is_trusted(run, right))
            if is_doubted and not self._is_probed:
                condition, self._is_probed = max(condition, self._probe()), True
            self._condition = max(self._condition, condition)
        return self._condition if run.miss <= 1 else max(self._condition, condition)

    def _is_trusted(self, run: Run, right: np.ndarray) -> bool:
        """The coarse levels hold the lowest modes of diffusion, but not those of a wave."""
        if self._suits_jacobi:
            return norm(run.solution) > EXCITED * norm(right / self._diagonal)
        return bool(np.mean((self._row_sums < -1e-9) | (self._row_sums > 1)) < 0.1)

    @cached_property
    def _row_sums(self) -> np.ndarray:
        """Over the diagonal. With `near_null`, the columns are weighted by its first vector."""
        mode = np.ones(len(self._diagonal)) if self._modes is None else self._modes[:, 0]
        return np.sign(mode) * (self._matrix @ mode) / self._diagonal

    @property
    def _is_singular(self) -> bool:
        """A move along the near-null vector is then no error."""
        return np.abs(self._row_sums).max() < SINGULAR

    def _solvable(self, vector: np.ndarray) -> np.ndarray:
        """Without its part along a singular matrix's null vectors."""
        modes = np.ones((len(vector), 1)) if self._modes is None else self._modes
        return vector - modes @ np.linalg.lstsq(modes, vector)[0] if self._is_singular else vector

    def _probe(self) -> float:
        """The factor by which the preconditioner underrates the solution of a random system."""
        weights = np.abs(self._diagonal) ** -0.5
        right = self._solvable(self._noise(1)[0] / weights)
        weights *= FIRST_FALL / norm(weights * right)
        run, _ = self._run(Task(self._matrix, right, weights, PROBE))
        # Jacobi's step does not favour the lowest mode, as a cycle's does.
        step = self._step_for(right) / (len(right) ** 0.5 if self._suits_jacobi else 1)
        return norm(run.solution) / step if run.miss <= 1 and step else math.inf

    def _step_for(self, residual: np.ndarray) -> float:
        """‖Mr‖."""
        if self._suits_jacobi or not residual.any():
            return norm(residual / self._diagonal, check_finite=False)
        return norm(self._solvable(_at_any_size(self._cycle, residual)), check_finite=False)


def _at_any_size(cycle: VCycle, right: np.ndarray) -> np.ndarray:
    size = norm(right, check_finite=False)  # A learned smoother works in float32.
    return size * cycle(right / size)


class IterativeSolver:
    """One matrix. It is tried in the user's units, and then in balanced ones if those differ."""

    def __init__(
        self,
        criteria: Criteria,
        smoother: Smoother | None,
        near_null: np.ndarray | None,
        can_factor: bool,
    ) -> None:
        self._criteria, self._near_null = criteria, near_null
        self._multigrid = partial(Multigrid, smoother=smoother, can_factor=can_factor)
        self._recycler, self._excess = Recycler(criteria.matrix), 0
        self.levels: list[int] = []

    @property
    def would_pay_for_factors(self) -> bool:
        """Whether the solves so far cost more than SuperLU's would have, with its set-up."""
        return self._excess > 0 and self._as_given.is_flat and self._excess > self._as_given.worth

    def solve(self, right: np.ndarray, start: Candidate, most: int) -> tuple[Candidate, int]:
        """The best solution found, and the iterations that led to it."""
        is_real = right.dtype.kind == start.solution.dtype.kind == "f"
        if is_real and (guess := self._recycler.improved(start.solution, right)) is not None:
            start = self._criteria.of_guess(guess, right, start.rtol)
        best, spent = self._solve(right, start, most)
        self._excess += spent - BACK_SUBSTITUTION
        if is_real and spent and best.converged:
            self._recycler.last = best.solution
        return best, spent

    def _solve(self, right: np.ndarray, start: Candidate, most: int) -> tuple[Candidate, int]:
        best, spent, rtol, matrix = start, 0, start.rtol, self._criteria.matrix
        for multigrid, rows, columns in self._attempts():
            found, weights = start, rows / (rtol * norm(rows * right))
            for turn in range(ROUNDS):
                x, count, error = multigrid.iterate(
                    rows * right, found.solution / columns, weights / rows, most - spent
                )
                error, x = float(np.divide(error, norm(x, check_finite=False))), x * columns
                spent, self.levels = spent + count, multigrid.levels
                if start.fits and not turn:  # Its residual may be all rounding, and so may x's.
                    error += relative(x - start.solution, x)
                    if error <= start.limit:
                        return replace(start, error=error), 0
                found = replace(self._criteria(x, right, rtol), error=error)
                if (best := min(best, found)).converged or spent >= most:
                    return best, spent
                misses = right - matrix @ found.solution
                if not norm(weights * misses, check_finite=False) < 2 or found.scaled == np.inf:
                    break  # It has stalled.
                # One norm that is 1 about where all the criteria reach the tolerance.
                worst = found.scaled / norm(found.weights * misses, check_finite=False)
                weights = np.maximum(np.nan_to_num(worst) * found.weights, 1 / norm(right)) / rtol
                if found.limit < error < np.inf and (miss := norm(weights * misses)):
                    weights *= max(1, 3 * error / found.limit / miss)
            if best.fits:  # Only rounding is left, which other units would hide and not remove.
                break
        return best, spent

    def _attempts(self) -> Iterator[tuple[Multigrid, np.ndarray | float, np.ndarray | float]]:
        yield self._as_given, 1.0, 1.0
        if self._as_given.worth > SECOND_TRY and not self._criteria.is_balanced:
            rows, columns = self._criteria.balance.rows, self._criteria.balance.columns
            if any(abs(x).max() > ALIKE * abs(x).min() for x in (rows, columns)):
                yield self._balanced, rows, columns

    @cached_property
    def _as_given(self) -> Multigrid:
        return self._multigrid(self._criteria.matrix, near_null=self._near_null)

    @cached_property
    def _balanced(self) -> Multigrid:
        balance, modes = self._criteria.balance, self._near_null
        return self._multigrid(
            scaled(self._criteria.matrix, balance.rows, balance.columns),
            near_null=None if modes is None else modes / balance.columns[:, None],
        )
