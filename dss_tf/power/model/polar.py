"""Magnitudes and angles of many voltages, in loops that the compiler turns into vectors.

NumPy's arctangent is a scalar call on most processors.
"""

import numpy as np

from dss_tf._support.simd import kernel

TERMS = 12  # Of the series, at |x| ≤ tan(π/16): the next is below rounding.


@kernel
def magnitudes(voltages: np.ndarray, out: np.ndarray) -> None:
    for place in range(len(voltages)):
        out[place] = np.sqrt(voltages[place].real ** 2 + voltages[place].imag ** 2)


@kernel
def degrees(voltages: np.ndarray, out: np.ndarray) -> None:
    """Fold the angle into the first octant, halve it twice, and sum the Taylor series there."""
    for place in range(len(voltages)):
        x, y = voltages[place].real, voltages[place].imag
        is_steep = abs(y) > abs(x)
        short, long = (abs(x), abs(y)) if is_steep else (abs(y), abs(x))
        long += np.sqrt(short * short + long * long)
        tangent = short / (long + np.sqrt(short * short + long * long))
        series = 0.0
        for term in range(TERMS - 1, -1, -1):
            series = 1.0 / (2 * term + 1) - series * (tangent * tangent)
        angle = 720 / np.pi * tangent * series
        angle = 90 - angle if is_steep else angle
        angle = 180 - angle if x < 0 else angle
        out[place] = -angle if y < 0 else angle
