"""SOAP's arithmetic for one variable, written once for `keras.ops` and for NumPy."""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from types import ModuleType
from typing import NamedTuple

import numpy as np

from dss_tf.kernels import soap
from dss_tf.tensor import Tensor


class State(NamedTuple):
    mean: Tensor  # Both moments are in the rotated coordinates.
    square: Tensor
    left_factor: Tensor
    right_factor: Tensor
    left: Tensor  # The bases.
    right: Tensor


def _part_shapes(shape: Sequence[int]) -> list[tuple[int, int, int]]:
    *batch, rows, columns = (1, 1, *shape)
    count = math.prod(batch)
    return [(count, rows, columns)] * 2 + [(count, rows, rows), (count, columns, columns)] * 2


def first_state(shape: Sequence[int]) -> np.ndarray:
    """A variable's whole state is one vector, which keeps an update's overhead low."""
    shapes = _part_shapes(shape)
    parts = [np.zeros(part) for part in shapes[:4]]
    parts += [np.broadcast_to(np.eye(part[-1]), part) for part in shapes[4:]]
    return np.concatenate([part.ravel() for part in parts])


@dataclass(frozen=True)
class Rule:
    xp: ModuleType
    beta_1: float
    beta_2: float
    epsilon: float
    refresh: int

    def advance(self, gradient: Tensor, state: Tensor, iteration: Tensor) -> tuple[Tensor, Tensor]:
        """The direction to subtract, before the learning rate, and the next state."""
        xp, shape = self.xp, tuple(gradient.shape)
        shapes, parts, first = _part_shapes(shape), [], 0
        for part in shapes:
            parts.append(xp.reshape(state[first : first + math.prod(part)], part))
            first += math.prod(part)

        g, old = xp.reshape(gradient, shapes[0]), State(*parts)
        new = old._replace(
            left_factor=_average(old.left_factor, g @ self._t(g), self.beta_2),
            right_factor=_average(old.right_factor, self._t(g) @ g, self.beta_2),
        )
        if xp is np:
            count, new = iteration + 1, self._refreshed(new) if self._is_due(iteration) else new
        else:
            count = xp.cast(iteration + 1, gradient.dtype)
            new = xp.cond(self._is_due(iteration), lambda: self._refreshed(new), lambda: new)
        rotated = self._t(new.left) @ g @ new.right
        mean = _average(new.mean, rotated, self.beta_1)
        square = _average(new.square, rotated * rotated, self.beta_2)
        direction = new.left @ (mean / (xp.sqrt(square) + self.epsilon)) @ self._t(new.right)
        flat = xp.concatenate([xp.ravel(x) for x in new._replace(mean=mean, square=square)])
        return xp.reshape(direction, shape) * self._unbias(count), flat

    def advance_on_host(
        self, gradient: np.ndarray, state: np.ndarray, iteration: int
    ) -> tuple[Tensor, Tensor]:
        """`advance` for NumPy, by the fused kernel where it applies."""
        sides = _part_shapes(gradient.shape)[0][1:]
        if self._is_due(iteration) or max(sides) > soap.MAX_SIDE or gradient.dtype != np.float32:
            return self.advance(gradient, state, iteration)
        rates = (self.beta_1, self.beta_2, self.epsilon)
        direction, state = soap.advance(soap.matrix_shape(*sides), gradient.ravel(), state, rates)
        return direction.reshape(gradient.shape) * self._unbias(iteration + 1), state

    def _is_due(self, iteration: Tensor) -> Tensor:
        """Not at the start: one gradient's factors lack rank, so rounding would pick the bases."""
        return (iteration + 1) % self.refresh == 0

    def _unbias(self, count: Tensor) -> Tensor:
        return (1 - self.beta_2**count) ** 0.5 / (1 - self.beta_1**count)

    def _refreshed(self, old: State) -> State:
        left = self._power_step(old.left_factor, old.left)
        right = self._power_step(old.right_factor, old.right)
        turn_left, turn_right = self._t(left) @ old.left, self._t(old.right) @ right
        mean = turn_left @ old.mean @ turn_right
        # The second moment turns as the variances of independent coordinates do.
        square = (turn_left * turn_left) @ old.square @ (turn_right * turn_right)
        return old._replace(mean=mean, square=square, left=left, right=right)

    def _power_step(self, factor: Tensor, basis: Tensor) -> Tensor:
        scale = self.xp.max(self.xp.abs(factor), axis=(1, 2), keepdims=True) + 1e-30
        # The shift keeps the old directions where the factor has no rank.
        return self.xp.linalg.qr((factor / scale) @ basis + 1e-7 * basis)[0]

    def _t(self, matrices: Tensor) -> Tensor:
        return self.xp.transpose(matrices, (0, 2, 1))


def _average(old: Tensor, new: Tensor, decay: float) -> Tensor:
    return old + (1 - decay) * (new - old)
