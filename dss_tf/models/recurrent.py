"""A Refiner's cycle, repeated to a tolerance: written once for arrays and for tensors.

The cycle preconditions flexible conjugate gradients, or the conjugate residual method (GCR) in a
graph whose matrix is not symmetric. Each node carries its own graph's scalars, `[N, 1, 1]`.
"""

from collections.abc import Callable
from typing import NamedTuple

from dss_tf.problems import ResidualProblem
from dss_tf.problems.tensors import Graph
from dss_tf.tensor import Tensor

KEPT = 3  # Earlier directions. With a symmetric cycle, one would do.
MOST_CYCLES = 500
FLAT = 1e-6  # Of a solution's size: the least that its variation counts for.


class Iterate(NamedTuple):
    state: Tensor  # [N, 1, d_U]
    directions: Tensor  # [N, KEPT, d_U], the latest first.
    images: Tensor  # The matrix times each.
    error: Tensor  # An estimate, relative to the state's variation about its mean.
    cycles: Tensor


class Recurrence:
    """`cycle` turns a residual, `[N, d_U]`, into a correction."""

    def __init__(
        self,
        problem: ResidualProblem,
        graph: Graph,
        cycle: Callable[[Tensor], Tensor],
        rtol: Tensor,
    ) -> None:
        self.problem, self.graph, self.cycle, self.rtol = problem, graph, cycle, rtol
        xp, diagonal = graph.xp, graph.xp.abs(problem.diagonal(graph))[..., None]
        self.free = 1 - graph.like(problem.constrained(graph), diagonal)
        self.inverse = self._over(self.free, diagonal)
        self.ones = xp.ones_like(diagonal)
        # A stiff part that floats in a soft one hides its error from the cycle by about this much.
        count = self._dot(self.free, self.free)
        sums = self._dot(self.free, diagonal) * self._dot(self.free, self.inverse)
        self.contrast = xp.maximum(self._over(sums, count * count), 1.0)

    def first(self, start: Tensor) -> Iterate:
        state, xp = self.problem.constrain(start[:, None], self.graph), self.graph.xp
        places = xp.cumsum(xp.ones_like(state), axis=0) + xp.cumsum(xp.ones_like(state), axis=2) / 8
        size = xp.sqrt(self._dot(state, state) + self._dot(*[self._jacobi(state)] * 2))
        # Two vectors that are as good as random show whether the matrix is symmetric.
        u, v = (size * self.free * xp.sin(x * places * places) for x in (1.0, 2.0))
        au, av = (self._residual(state) - self._residual(state + x) for x in (u, v))
        self.is_symmetric = xp.abs(self._dot(u, av) - self._dot(v, au)) <= 1e-6 * xp.abs(
            self._dot(u, au)
        )
        none = xp.concatenate([0 * state] * KEPT, axis=1)
        return Iterate(state, none, none, self.ones, 0 * self.ones)

    def is_running(self, now: Iterate) -> Tensor:
        return (now.error > self.rtol) & (now.cycles < MOST_CYCLES)

    def advance(self, now: Iterate) -> Iterate:
        xp, residual = self.graph.xp, self._residual(now.state)
        correction = self.cycle(residual[:, 0])[:, None] * self.free
        image = residual - self._residual(now.state + correction)
        tests = self._tests(now.directions, now.images)
        shares = self._over(self._dot(tests, image), self._dot(tests, now.images))
        direction = correction - xp.sum(shares * now.directions, axis=1, keepdims=True)
        image = image - xp.sum(shares * now.images, axis=1, keepdims=True)
        test, runs = self._tests(direction, image), self.is_running(now)
        step = direction * self._over(self._dot(test, residual), self._dot(test, image))
        state = xp.where(runs, now.state + step, now.state)

        # The slower the steps shrink, the more of them are still to come.
        moved = xp.maximum(self._dot(step, step), self._dot(correction, correction))
        varied = state - self.graph.total(state) / self.graph.total(self.ones)
        size = self._dot(varied, varied) + FLAT**2 * self._dot(state, state)
        share = xp.sqrt(moved / xp.where(xp.equal(moved, 0), 1.0, size))
        return Iterate(
            state,
            xp.concatenate([direction, now.directions[:, :-1]], axis=1),
            xp.concatenate([image, now.images[:, :-1]], axis=1),
            xp.where(runs, share * self.contrast * (1 + now.cycles / 6), now.error),
            xp.where(runs, now.cycles + 1, now.cycles),
        )

    def _residual(self, state: Tensor) -> Tensor:
        return self.problem.residual(state, self.graph) * self.free

    def _jacobi(self, state: Tensor) -> Tensor:
        return self._residual(state) * self.inverse

    def _tests(self, directions: Tensor, images: Tensor) -> Tensor:
        """What the next residual is made orthogonal to."""
        return self.graph.xp.where(self.is_symmetric, directions, images * self.inverse**2)

    def _dot(self, first: Tensor, second: Tensor) -> Tensor:
        return self.graph.total(self.graph.xp.sum(first * second, axis=-1, keepdims=True))

    def _over(self, above: Tensor, below: Tensor) -> Tensor:
        xp, is_zero = self.graph.xp, self.graph.xp.equal(below, 0)
        return xp.where(is_zero, 0 * above, above / xp.where(is_zero, xp.ones_like(below), below))
