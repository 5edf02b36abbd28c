"""A SOAP update between two refreshes of its bases. `training.soap_rule` is the reference."""

from functools import cache

import numpy as np

from dss_tf._support.simd import Constants, View, inline, kernel, multiply, routine, whole_vectors
from dss_tf._support.simd.views import aligned_zeros, copy_matrix, entry, transposed, view

MAX_SIDE = 128  # For larger matrices a BLAS call costs little beside its work.


@cache
def matrix_shape(rows: int, columns: int) -> Constants:
    tall, wide = whole_vectors(rows), whole_vectors(columns)
    return Constants(rows=rows, columns=columns, tall=tall, wide=wide, side=max(tall, wide))


@kernel
def advance(
    shape: Constants, gradients: np.ndarray, old_state: np.ndarray, settings: tuple[float, ...]
) -> tuple[np.ndarray, np.ndarray]:
    """The biased direction and the next state, from flat arrays. `settings` are β₁, β₂ and ε."""
    state, directions = aligned_zeros(len(old_state)), np.empty_like(gradients)
    for place in range(len(state)):
        state[place] = old_state[place]
    size, (beta_1, beta_2, epsilon) = shape.side * shape.side, settings
    scratch = (aligned_zeros(size), aligned_zeros(size), aligned_zeros(size))
    rates = (np.float32(1 - beta_1), np.float32(1 - beta_2), np.float32(epsilon))
    _advance_each(shape, gradients, state, directions, scratch, rates)
    return directions, state


@routine
def _advance_each(
    shape: Constants,
    gradients: np.ndarray,
    state: np.ndarray,
    directions: np.ndarray,
    scratch: tuple[np.ndarray, ...],
    rates: tuple[float, ...],
) -> None:
    m, n, side = shape.rows, shape.columns, shape.side
    count, (first, second, third) = len(gradients) // (m * n), scratch
    x, y, z = view(first, 0, side), view(second, 0, side), view(third, 0, side)
    for number in range(count):
        mean, square = state[number * m * n :], state[(count + number) * m * n :]
        left_at = count * 2 * m * n + number * m * m
        right_at = count * (2 * m * n + m * m) + number * n * n
        left = view(state, left_at + count * (m * m + n * n), m)
        right = view(state, right_at + count * (m * m + n * n), n)

        gradient = view(gradients, number * m * n, n)
        copy_matrix(first, side, gradient, m, n)
        copy_matrix(second, side, transposed(gradient), n, m)
        multiply(z, None, x, y, m, n, shape.tall)
        _average(state[left_at:], z, m, rates[1])
        multiply(z, None, y, x, n, m, shape.wide)
        _average(state[right_at:], z, n, rates[1])

        multiply(y, None, transposed(left), x, m, m, shape.wide)
        multiply(z, None, y, right, m, n, shape.wide)
        rotated = directions[number * m * n :]
        copy_matrix(rotated, n, z, m, n)
        for place in range(m * n):
            value = rotated[place]
            mean[place] += rates[0] * (value - mean[place])
            square[place] += rates[1] * (value * value - square[place])
            first[place] = mean[place] / (np.sqrt(square[place]) + rates[2])
        multiply(y, None, left, view(first, 0, n), m, m, shape.wide)
        copy_matrix(first, side, transposed(right), n, n)
        multiply(z, None, y, x, m, n, shape.wide)
        copy_matrix(rotated, n, z, m, n)


@inline
def _average(old: np.ndarray, new: View, size: int, rate: float) -> None:
    for row in range(size):
        for column in range(size):
            old[row * size + column] += rate * (entry(new, row, column) - old[row * size + column])
