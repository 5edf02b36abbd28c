"""How far to go along a Newton step. Neither rule depends on the units of loss or residual."""

import math

import numpy as np

from dss_tf.newton.inverse import Inverse
from dss_tf.newton.lockstep import Solving
from dss_tf.newton.system import Point, Stopped, System
from dss_tf.status import Status

TRIALS = 40
FLATTER = 0.25  # The share of the first slope that may remain: Wolfe's curvature condition.
ENDLESS = 1e100  # In steps.
ROUNDING = 1e-12  # Of the loss.


def line_minimum(system: System, point: Point, step: np.ndarray, size: float) -> Solving[Point]:
    """Near the least loss along a step of this relative size, or `point` if it is no lower."""
    first_slope = point.equations @ step
    low, low_slope, best = 0.0, first_slope, point
    high, high_slope, length, factor = math.inf, math.nan, 1.0, 2.0
    for _ in range(TRIALS):
        trial = yield from system.beyond(point, length * step)
        if trial.loss == -math.inf or length > ENDLESS:
            raise Stopped(Status.UNBOUNDED, "The loss falls for as far as float64 reaches.")
        slope = trial.equations @ step
        # Over a very short way the loss shows only its rounding, and the slope must decide.
        is_lower = trial.loss <= best.loss + ROUNDING * best.loss_size or length * size < 1e-7
        is_lower = is_lower and trial.is_finite
        if is_lower and abs(slope) <= -FLATTER * first_slope:
            return trial
        if is_lower and slope < 0:
            low, low_slope, best = length, slope, trial
        else:
            high, high_slope = length, slope
        if high < 1.05 * low:
            break
        if high == math.inf:
            length, factor = low * factor, factor**2
        elif high > 10 * low > 0:
            length = math.sqrt(low * high)
        elif 0 < high_slope < -20 * low_slope:  # Close enough to a parabola for a secant.
            share = low_slope / (low_slope - high_slope)
            length = low + (high - low) * min(max(share, 0.1), 0.9)
        elif low == 0:
            length, factor = high / factor, min(factor**2, 1e20)
        else:
            length = (low + high) / 2
    return best


def damped_step(
    system: System, point: Point, step: np.ndarray, inverse: Inverse, units: np.ndarray
) -> Solving[Point]:
    """The longest part of the step after which less remains to do, judged with the same Jacobian
    (Deuflhard's natural monotonicity); or `point` if there is none."""
    length, before = 1.0, np.linalg.norm(step / units)
    for number in range(TRIALS):
        trial = yield from system.beyond(point, length * step)
        after = np.linalg.norm(inverse.solve(trial.equations) / units)
        if trial.is_finite and after <= (1 - length / 4) * before:
            return trial
        length /= 2 if number < 6 else 8
    return point
