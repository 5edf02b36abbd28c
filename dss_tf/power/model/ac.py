"""The AC equations, written once.

A complex number is a pair, and the functions use only +, − and ×. So the same source computes on
NumPy arrays, on Keras tensors, and on lanes inside a kernel.
"""

from typing import TypeVar

import numpy as np
from numba.extending import register_jitable

from dss_tf._support.simd import Lanes

Real = TypeVar("Real", np.ndarray, Lanes)
Phasor = TypeVar("Phasor", np.ndarray, complex)
formula = register_jitable(forceinline=True, error_model="numpy", _nrt=False)


@formula
def current(
    admittance: tuple[Real | float, Real | float], voltage: tuple[Real, Real]
) -> tuple[Real, Real]:
    """I = Y V"""
    (g, b), (e, f) = admittance, voltage
    return g * e - b * f, g * f + b * e


@formula
def power(
    voltage: tuple[Real, Real], current: tuple[Real | float, Real | float]
) -> tuple[Real, Real]:
    """S = V conj(I)"""
    (e, f), (in_phase, quadrature) = voltage, current
    return e * in_phase + f * quadrature, f * in_phase - e * quadrature


@formula
def end_power(
    own: tuple[Real, Real], turned: tuple[Real, Real], u: Real, v: Real
) -> tuple[Real, Real, tuple[Real, Real, Real], tuple[Real, Real, Real]]:
    """P and Q into one end of a branch, and the derivatives of each by the angle, u and v.

    u is the end's |V|, and v the far end's. `own` is the end's own admittance, and `turned` is
    `power((cos δ, sin δ), mutual admittance)`, where δ is the end's angle less the far end's.
    """
    g, b, (c, s) = u * own[0], u * own[1], turned
    p, q = g + v * c, v * s - b
    return u * p, u * q, (0.0 - u * v * s, p + g, u * c), (u * v * c, q - b, u * s)


@formula
def end_flow(own: Phasor, mutual: Phasor, near: Phasor, far: Phasor) -> tuple[Phasor, Phasor]:
    """The current and the power into one end of a branch, where complex numbers are at hand."""
    flowing = own * near + mutual * far
    return flowing, near * flowing.conjugate()


@formula
def term(admittance: complex, near: complex, far: complex) -> complex:
    """T = V_i conj(Y_ij V_j). A node's power is the sum of its terms."""
    return near * (admittance * far).conjugate()


@formula
def term_derivatives(own: complex, across: complex) -> tuple[tuple[float, ...], ...]:
    """Of an end's two terms: the 2 × 2 blocks by its angle and log |V|, and by the far end's."""
    near = -across.imag, 2 * own.real + across.real, across.real, 2 * own.imag + across.imag
    return near, (across.imag, across.real, -across.real, across.imag)
