"""Newton's method on one graph, and the tests that an answer must pass."""

from dataclasses import dataclass, replace

import numpy as np

from dss_tf.models.step import Weights
from dss_tf.newton.inverse import Inverse
from dss_tf.newton.kinks import way_down
from dss_tf.newton.lockstep import Solving
from dss_tf.newton.searches import damped_step, line_minimum
from dss_tf.newton.system import Point, Stopped, System
from dss_tf.newton.terms.step import descend
from dss_tf.status import Status

EPSILON = float(np.finfo(float).eps)
SHAKES = (1e-7, 1e-5, 1e-3, 1e-1)  # Relative moves off a point whose derivatives are of no use.
STALLS = 4
NEAR = 1e-3  # After a step this short, Newton's method needs no help.


@dataclass(frozen=True)
class Outcome:
    point: Point
    status: Status
    residual: float  # The last Newton step, relative to the state.
    iterations: int
    reason: str
    was_led: bool  # By the learned step.


class Newton:
    def __init__(self, system: System, tol: float, step: Weights | None = None) -> None:
        self.system, self.tol, self.step = system, tol, step
        self._is_held_back = False  # By a few terms, through the last line search.
        self.minimises = not system.derivatives.finds_root
        self.iterations, self.size, self._shakes, self._stalls = 0, np.inf, iter(SHAKES), 0

    def solve(self, start: np.ndarray, max_iterations: int) -> Solving[Outcome]:
        self.point = yield from self.system.begin(start)
        status, reason, was_led = None, "", False
        if not self.system.free.any():
            status, self.size = Status.CONVERGED if self.point.is_finite else Status.NOT_FINITE, 0.0
        try:
            while status is None and self.iterations < max_iterations:
                status = yield from self._iterate()
                if self.step and self._is_held_back and not (status or was_led):
                    progress = yield from descend(
                        self.system,
                        self.point,
                        self.step,
                        self.tol,
                        (max_iterations - self.iterations) // 2,
                    )
                    self.point, self.iterations, was_led = (
                        progress.point,
                        self.iterations + progress.iterations,
                        True,
                    )
        except Stopped as stop:
            status, reason = stop.args
        status = status or Status.NOT_CONVERGED
        point = replace(self.point, models=[])
        return Outcome(point, status, self.size, self.iterations, reason, was_led)

    def _iterate(self) -> Solving[Status | None]:
        system, point = self.system, self.point
        jacobian = (yield from system.jacobian(point)) if point.is_finite else None
        if jacobian is None:
            return (yield from self._shake(Status.NOT_FINITE))
        self.iterations += 1
        inverse = Inverse(jacobian, self.minimises, system.rng)
        if not (inverse.is_regular or self.minimises):
            return (yield from self._shake(Status.SINGULAR))
        step = -inverse.solve(point.equations)
        if not np.isfinite(step).all():
            return (yield from self._shake(Status.NOT_CONVERGED))
        unknowns = point.z[system.free]
        rounding = EPSILON * (abs(jacobian.sparse) @ np.abs(unknowns))  # Of each equation.
        if system.energy and system.free.shape[1] > 1:  # Terms may cancel in the Hessian too.
            rounding += EPSILON * system.energy.pushes(point.models)
        units, before = self._units(step, inverse, rounding), self.size
        self.size = float(np.abs(step / units).max())
        is_rounding = bool((np.abs(point.equations) <= 100 * rounding).all())

        is_near = self.size <= self.tol and inverse.is_regular
        if is_near and (yield from self._brackets(step, inverse, units)):
            return (yield from self._finish(step, inverse, units))
        if not inverse.is_regular and (is_rounding or self.size <= self.tol):
            return (yield from self._leave_saddle(inverse))

        # No relative tolerance is ever met on the way to zero, so go there exactly.
        vanishes = system.largest(unknowns + step) < 1e-10 * system.largest(step)
        step = np.where(vanishes, -unknowns, step)
        if self.minimises:
            moved = yield from line_minimum(system, point, step, self.size)
            is_cut = (moved.z - point.z)[system.free] @ step < 0.9 * step @ step
            self._is_held_back = system.is_nonlinear_sum and is_cut and self.size > NEAR
        else:
            moved = yield from damped_step(system, point, step, inverse, units)
        if moved is point and self.size > SHAKES[0]:
            return (yield from self._shake(Status.NOT_CONVERGED))
        if moved is point:
            return Status.NOT_CONVERGED
        self.point = yield from system.settled(moved)
        self._stalls += is_rounding and self.size > before / 2
        return Status.NOT_CONVERGED if self._stalls > STALLS else None

    def _units(self, step: np.ndarray, inverse: Inverse, rounding: np.ndarray) -> np.ndarray:
        """For each unknown, the size of its column of the state. A column that holds only the
        others' rounding, as one that is zero by symmetry does, has no size to be judged by."""
        system = self.system
        sizes = np.maximum(system.sizes(self.point), system.largest(step))
        if system.free.shape[1] > 1:
            noise = inverse.solve(rounding * system.rng.normal(size=len(step)))
            is_noise = sizes <= 10 * system.largest(noise)
            sizes[is_noise & ~is_noise.all()] = np.inf
        return np.where(sizes > 0, sizes, np.inf)

    def _brackets(self, step: np.ndarray, inverse: Inverse, units: np.ndarray) -> Solving[bool]:
        """Whether, one tolerance further along the step, Newton's method would turn back.

        A short step alone proves nothing: steps are also short beside a pole or a kink, and on
        the way to an inflection. There the next step keeps its sign.
        """
        if self.size == 0:
            return True
        system, point = self.system, self.point
        beyond = yield from system.beyond(point, step / self.size * self.tol)
        back, moved = -inverse.solve(beyond.equations), (beyond.state != point.state)[system.free]
        creeps = moved & (back / step > 0) & (back / step <= 1) & np.isfinite(units)
        return bool((back / units) @ (step / units / self.size) < 0 and not creeps.any())

    def _finish(
        self, step: np.ndarray, inverse: Inverse, units: np.ndarray
    ) -> Solving[Status | None]:
        """Take the last step, unless this is a ridge that the derivatives do not show."""
        system, point, distance = self.system, self.point, max(self.tol, 1e-10)
        if self.minimises:
            move = yield from way_down(system, point, inverse.jacobian, distance)
            if move is not None:
                yield from self._move(move)
                return None
        last = yield from system.beyond(point, step)
        self.point = last if last.is_finite else point
        return Status.LOCAL_MINIMUM if self._misses_zero(inverse, units) else Status.CONVERGED

    def _move(self, change: np.ndarray) -> Solving[None]:
        moved = yield from self.system.beyond(self.point, change)
        self.point = yield from self.system.settled(moved)

    def _misses_zero(self, inverse: Inverse, units: np.ndarray) -> bool:
        """A squared residual must vanish, within what the tolerance allows."""
        derivatives = self.system.derivatives
        if not derivatives.traces.is_squares or derivatives.problem.logarithm == "none":
            return False
        error = np.where(np.isfinite(units), units, 0) * max(self.tol, 1e-12)
        return bool(self.point.loss > error @ (abs(inverse.jacobian.sparse) @ error))

    def _leave_saddle(self, inverse: Inverse) -> Solving[Status | None]:
        system, point = self.system, self.point
        if (direction := inverse.negative_curvature()) is None:
            return (yield from self._shake(Status.SINGULAR))
        direction *= -1 if direction @ point.equations > 0 else 1
        direction *= 1e-3 / np.abs(direction / system.sizes(point, otherwise=1)).max()
        yield from self._move(direction)
        return None

    def _shake(self, otherwise: Status) -> Solving[Status | None]:
        """A flat start often has a Jacobian that is singular or infinite there and nowhere else."""
        system, sizes = self.system, self.system.sizes(self.point, otherwise=1)
        for share in self._shakes:
            change = share * sizes * system.rng.normal(size=len(sizes))
            if (moved := (yield from system.beyond(self.point, change))).is_finite:
                self.point = yield from system.settled(moved)
                return None
        return otherwise
