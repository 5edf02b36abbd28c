"""Functions of vectors, lane by lane."""

import math

import numpy as np

from dss_tf._support.simd.compiled import inline
from dss_tf._support.simd.doubles import get, put, spread
from dss_tf._support.simd.kinds import Lanes
from dss_tf._support.simd.vectors import if_above
from dss_tf._support.simd.vectors import magnitude as magnitude

ROUNDER = 1.5 * 2**52  # Adding it rounds a float64 to a whole number.
SINE = tuple((-1) ** k / math.factorial(2 * k + 1) for k in range(8, -1, -1))
COSINE = tuple((-1) ** k / math.factorial(2 * k) for k in range(8, -1, -1))


@inline
def add(rows: np.ndarray, row: int, value: Lanes) -> None:
    put(rows, row, get(rows, row) + value)


@inline
def larger(x: Lanes | float, y: Lanes | float) -> Lanes:
    """`y` if either is NaN."""
    return if_above(x, y, x, y)


@inline
def smaller(x: Lanes | float, y: Lanes | float) -> Lanes:
    """`y` if either is NaN."""
    return if_above(y, x, x, y)


@inline
def tanh(x: Lanes) -> Lanes:
    """Lambert's continued fraction at x/4, doubled twice: exact to float32's rounding."""
    y = smaller(2.5, larger(-2.5, x * 0.25))
    square = y * y
    above = y * (135135.0 + square * (17325.0 + square * (378.0 + square)))
    below = 135135.0 + square * (62370.0 + square * (3150.0 + square * 28.0))
    half = 2.0 * above * below / (above * above + below * below)
    return 2.0 * half / (1.0 + half * half)


@inline
def cosine_and_sine(angle: Lanes) -> tuple[Lanes, Lanes]:
    """Taylor's series at a quarter of the angle, doubled twice: within 1e-15."""
    turns = (angle * (0.5 / math.pi) + ROUNDER) - ROUNDER
    x = (angle - turns * (2 * math.pi)) * 0.25
    square, cosine, sine = x * x, spread(0.0), spread(0.0)
    for term in range(len(SINE)):
        cosine, sine = cosine * square + COSINE[term], sine * square + SINE[term]
    sine = sine * x
    cosine, sine = 1.0 - 2.0 * sine * sine, 2.0 * sine * cosine
    return 1.0 - 2.0 * sine * sine, 2.0 * sine * cosine
