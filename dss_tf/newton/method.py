"""Newton's method on one graph, and the tests that an answer must pass."""

from dataclasses import dataclass
from enum import Enum, auto

import numpy as np

from dss_tf.newton.inverse import Inverse
from dss_tf.newton.lockstep import Solving
from dss_tf.newton.searches import Unbounded, damped_step, line_minimum
from dss_tf.newton.system import System

EPSILON = float(np.finfo(float).eps)
SHAKES = (1e-7, 1e-5, 1e-3, 1e-1)  # Relative moves off a point whose derivatives are of no use.
STALLS = 4


class End(Enum):
    """The names are those of `Status`."""

    CONVERGED = auto()
    NOT_CONVERGED = auto()
    SINGULAR = auto()
    UNBOUNDED = auto()
    NOT_FINITE = auto()
    LOCAL_MINIMUM = auto()


@dataclass(frozen=True)
class Outcome:
    state: np.ndarray
    end: End
    residual: float  # The last Newton step, relative to the state.
    iterations: int


class Newton:
    def __init__(self, system: System, tol: float, max_iterations: int) -> None:
        self.system, self.tol, self.max_iterations = system, tol, max_iterations
        self.minimises = not system.derivatives.finds_root
        self.iterations, self.size, self._shakes, self._stalls = 0, np.inf, iter(SHAKES), 0

    def solve(self, start: np.ndarray) -> Solving[Outcome]:
        self.point = yield from self.system.begin(start)
        end = None
        if not self.system.free.any():
            end, self.size = End.CONVERGED if self.point.is_finite else End.NOT_FINITE, 0.0
        try:
            while end is None and self.iterations < self.max_iterations:
                end = yield from self._iterate()
        except Unbounded:
            end = End.UNBOUNDED
        return Outcome(self.point.state, end or End.NOT_CONVERGED, self.size, self.iterations)

    def _iterate(self) -> Solving[End | None]:
        system, point = self.system, self.point
        jacobian = (yield from system.jacobian(point)) if point.is_finite else None
        if jacobian is None:
            return (yield from self._shake(End.NOT_FINITE))
        self.iterations += 1
        inverse = Inverse(jacobian, self.minimises, system.rng)
        if not (inverse.is_regular or self.minimises):
            return (yield from self._shake(End.SINGULAR))
        step = -inverse.solve(point.equations)
        if not np.isfinite(step).all():
            return (yield from self._shake(End.NOT_CONVERGED))
        # What rounding the state alone does to each equation.
        rounding = EPSILON * (abs(jacobian.sparse) @ np.abs(point.z[system.free]))
        units, before = self._units(step, inverse, rounding), self.size
        self.size = float(np.abs(step / units).max())
        is_rounding = bool((np.abs(point.equations) <= 100 * rounding).all())

        if (
            self.size <= self.tol
            and inverse.is_regular
            and (yield from self._brackets(step, inverse, units))
        ):
            self.point = yield from system.at(point.z + system.spread(step))
            self.point = self.point if self.point.is_finite else point
            return End.LOCAL_MINIMUM if self._misses_zero(inverse, units) else End.CONVERGED
        if not inverse.is_regular and (is_rounding or self.size <= self.tol):
            return (yield from self._leave_saddle(inverse))

        if (system.largest(point.z[system.free] + step) < 1e-10 * system.largest(step)).any():
            step = self._onto_zero(step)
        if self.minimises:
            moved = yield from line_minimum(system, point, step, self.size)
        else:
            moved = yield from damped_step(system, point, step, inverse, units)
        if moved is point:
            return (
                (yield from self._shake(End.NOT_CONVERGED))
                if self.size > SHAKES[0]
                else End.NOT_CONVERGED
            )
        self.point = yield from system.settled(moved)
        self._stalls += is_rounding and self.size > before / 2
        return End.NOT_CONVERGED if self._stalls > STALLS else None

    def _units(self, step: np.ndarray, inverse: Inverse, rounding: np.ndarray) -> np.ndarray:
        """For each unknown, the size of its column of the state. A column that holds only the
        others' rounding, as one that is zero by symmetry does, has no size to be judged by."""
        system = self.system
        sizes = np.maximum(np.abs(self.point.state).max(axis=0), system.largest(step))
        if len(sizes) > 1:
            noise = inverse.solve(rounding * system.rng.normal(size=len(step)))
            is_noise = sizes <= 10 * system.largest(noise)
            sizes[is_noise & ~is_noise.all()] = np.inf
        return np.where(sizes > 0, sizes, np.inf)[system.component]

    def _onto_zero(self, step: np.ndarray) -> np.ndarray:
        """No relative tolerance is ever met on the way to zero, so go there exactly."""
        system, unknowns = self.system, self.point.z[self.system.free]
        vanishes = system.largest(unknowns + step) < 1e-10 * system.largest(step)
        return np.where(vanishes[system.component], -unknowns, step)

    def _brackets(self, step: np.ndarray, inverse: Inverse, units: np.ndarray) -> Solving[bool]:
        """Whether, one tolerance further along the step, Newton's method would turn back.

        A short step alone proves nothing: steps are also short beside a pole or a kink, and on
        the way to an inflection. There the next step keeps its sign.
        """
        if self.size == 0:
            return True
        system, point = self.system, self.point
        beyond = yield from system.at(point.z + system.spread(step / self.size * self.tol))
        back, moved = -inverse.solve(beyond.equations), (beyond.state != point.state)[system.free]
        creeps = moved & (back / step > 0) & (back / step <= 1) & np.isfinite(units)
        return bool((back / units) @ (step / units / self.size) < 0 and not creeps.any())

    def _misses_zero(self, inverse: Inverse, units: np.ndarray) -> bool:
        """A squared residual must vanish, within what the tolerance allows."""
        derivatives = self.system.derivatives
        if not derivatives.is_squares or derivatives.problem.logarithm == "none":
            return False
        error = np.where(np.isfinite(units), units, 0) * max(self.tol, 1e-12)
        return bool(self.point.loss > error @ (abs(inverse.jacobian.sparse) @ error))

    def _leave_saddle(self, inverse: Inverse) -> Solving[End | None]:
        system, point = self.system, self.point
        if (direction := inverse.negative_curvature()) is None:
            return (yield from self._shake(End.SINGULAR))
        direction *= -1 if direction @ point.equations > 0 else 1
        direction *= 1e-3 / np.abs(direction / self._sizes()).max()
        moved = yield from system.at(point.z + system.spread(direction))
        self.point = yield from system.settled(moved)
        return None

    def _shake(self, otherwise: End) -> Solving[End | None]:
        """A flat start often has a Jacobian that is singular or infinite there and nowhere else."""
        system = self.system
        for share in self._shakes:
            change = share * self._sizes() * system.rng.normal(size=len(system.component))
            if (moved := (yield from system.at(self.point.z + system.spread(change)))).is_finite:
                self.point = yield from system.settled(moved)
                return None
        return otherwise

    def _sizes(self) -> np.ndarray:
        sizes = np.abs(self.point.state).max(axis=0)
        return np.where(sizes > 0, sizes, 1)[self.system.component]
