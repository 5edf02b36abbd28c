"""A SOAP update between two refreshes of its bases. `training.soap_rule` is the reference."""

from functools import cache
from typing import Any

import numpy as np

from dss_tf._support.simd import (
    Constants,
    aligned_zeros,
    inline,
    kernel,
    multiply,
    transposed,
    view,
    whole_vectors,
)
from dss_tf.kernels.forward import holding_buffers

MAX_SIDE = 128  # For larger matrices a BLAS call costs little beside its work.


@cache
def matrix_shape(rows: int, columns: int) -> Constants:
    tall, wide = whole_vectors(rows), whole_vectors(columns)
    return Constants(rows=rows, columns=columns, tall=tall, wide=wide, side=max(tall, wide))


@kernel
def advance(
    shape: Any,
    gradients: np.ndarray,
    old_state: np.ndarray,
    beta_1: float,
    beta_2: float,
    epsilon: float,
) -> tuple[np.ndarray, np.ndarray]:
    """The biased direction and the next state, from flat arrays."""
    state, directions = aligned_zeros(len(old_state)), np.empty_like(gradients)
    for place in range(len(state)):
        state[place] = old_state[place]
    size = shape.side * shape.side
    scratch = (aligned_zeros(size), aligned_zeros(size), aligned_zeros(size))
    rates = (np.float32(1 - beta_1), np.float32(1 - beta_2), np.float32(epsilon))
    _advance_each(shape, gradients, state, directions, scratch, rates)
    return directions, state


@holding_buffers
def _advance_each(
    shape: Any,
    gradients: np.ndarray,
    state: np.ndarray,
    directions: np.ndarray,
    scratch: Any,
    rates: Any,
) -> None:
    m, n, side = shape.rows, shape.columns, shape.side
    count, (first, second, third) = len(gradients) // (m * n), scratch
    x, y, z = view(first, 0, side), view(second, 0, side), view(third, 0, side)
    for number in range(count):
        mean, square = state[number * m * n :], state[(count + number) * m * n :]
        left_at = count * 2 * m * n + number * m * m
        right_at = count * (2 * m * n + m * m) + number * n * n
        left = view(state, left_at + count * (m * m + n * n), m)
        right_basis = state[right_at + count * (m * m + n * n) :]

        _copy(first, side, 1, gradients[number * m * n :], n, m, n)
        _copy(second, 1, side, gradients[number * m * n :], n, m, n)
        multiply(z, None, x, y, m, n, shape.tall)
        _average(state[left_at:], third, side, m, m, rates[1])
        multiply(z, None, y, x, n, m, shape.wide)
        _average(state[right_at:], third, side, n, n, rates[1])

        multiply(y, None, transposed(left), x, m, m, shape.wide)
        multiply(z, None, y, view(right_basis, 0, n), m, n, shape.wide)
        rotated = directions[number * m * n :]
        _copy(rotated, n, 1, third, side, m, n)
        for place in range(m * n):
            value = rotated[place]
            mean[place] += rates[0] * (value - mean[place])
            square[place] += rates[1] * (value * value - square[place])
            first[place] = mean[place] / (np.sqrt(square[place]) + rates[2])
        multiply(y, None, left, view(first, 0, n), m, m, shape.wide)
        _copy(first, 1, side, right_basis, n, n, n)
        multiply(z, None, y, x, m, n, shape.wide)
        _copy(rotated, n, 1, third, side, m, n)


@inline
def _copy(
    out: np.ndarray,
    down: int,
    across: int,
    source: np.ndarray,
    stride: int,
    rows: int,
    columns: int,
) -> None:
    for row in range(rows):
        for column in range(columns):
            out[row * down + column * across] = source[row * stride + column]


@inline
def _average(
    old: np.ndarray, new: np.ndarray, stride: int, rows: int, columns: int, rate: float
) -> None:
    for row in range(rows):
        for column in range(columns):
            place = row * columns + column
            old[place] += rate * (new[row * stride + column] - old[place])
