"""A small perceptron with its own weights at each step."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import partial
from itertools import pairwise
from typing import Any

import keras
import numpy as np
from keras import ops

from dss_tf.layers.watched import WatchedVariable
from dss_tf.tensor import Tensor

ACTIVATIONS: dict[str, Callable[[Tensor], Tensor]] = {
    "leaky_relu": partial(ops.leaky_relu, negative_slope=0.2),
    "relu": ops.relu,
    "tanh": ops.tanh,
}


def activation_of(name: str | Callable[[Tensor], Tensor]) -> Callable[[Tensor], Tensor]:
    """One of ours, one of Keras's, a registered function, or a function itself."""
    if not isinstance(name, str):
        return name
    registered = keras.saving.get_registered_object(name)
    return ACTIVATIONS.get(name) or registered or keras.activations.get(name)


@dataclass(frozen=True)
class Mlp:
    """One step's layers, each `[inputs + 1, outputs]` with the bias as its last row."""

    layers: Sequence[Tensor]
    activation: Callable[[Tensor], Tensor]

    def __call__(self, x: Tensor) -> Tensor:
        return self.after_first(affine(x, self.layers[0]))

    def after_first(self, x: Tensor) -> Tensor:
        for layer in self.layers[1:]:
            x = affine(self.activation(x), layer)
        return x


def affine(x: Tensor, layer: Tensor) -> Tensor:
    return ops.matmul(x, layer[..., :-1, :]) + layer[..., -1:, :]


@keras.saving.register_keras_serializable("dss_tf")
class StepMlp(keras.layers.Layer):
    """Maps `[steps, N, sizes[0]]` to `[steps, N, sizes[-1]]`, with a linear last layer.

    A layer's weights for all steps are one variable, `[steps, inputs + 1, outputs]`, so that an
    optimizer's update is a few batched products.
    """

    def __init__(self, steps: int, sizes: Sequence[int], activation: str, **kwargs: Any) -> None:
        super().__init__(**kwargs)
        self.steps, self.sizes, self.activation = steps, list(sizes), activation
        with keras.name_scope(self.name):
            self.stacks = [
                WatchedVariable(
                    np.zeros((steps, inputs + 1, outputs)),
                    dtype=self.variable_dtype,
                    name=f"layer{n}",
                )
                for n, (inputs, outputs) in enumerate(pairwise(sizes))
            ]
        self.built = True
        self.initialise(np.random.default_rng(list(self.name.encode())))  # Zeros would never learn.

    def initialise(
        self,
        rng: np.random.Generator,
        last_gain: float = 1.0,
        shared: bool = False,
        biases: bool = False,
    ) -> None:
        """Xavier-normal weights, and biases if asked. With `shared`, every step starts alike."""
        for stack in self.stacks:
            steps, rows, outputs = stack.shape
            gain = last_gain if stack is self.stacks[-1] else 1.0
            spread = gain * np.sqrt(2 / (rows - 1 + outputs))
            values = rng.normal(0, spread, (1 if shared else steps, rows, outputs))
            values[:, -1] = (
                rng.normal(0, np.sqrt(2 / (1 + outputs)), values[:, -1].shape) if biases else 0
            )
            stack.assign(np.broadcast_to(values, stack.shape).astype(stack.dtype))

    def call(self, x: Tensor) -> Tensor:
        return Mlp([stack.value for stack in self.stacks], activation_of(self.activation))(x)

    def by_step(self) -> list[Mlp]:
        layers = [ops.unstack(stack.value, self.steps) for stack in self.stacks]
        return [Mlp(step, activation_of(self.activation)) for step in zip(*layers, strict=True)]

    def get_config(self) -> dict[str, Any]:
        own = {"steps": self.steps, "sizes": list(self.sizes), "activation": self.activation}
        return super().get_config() | own
