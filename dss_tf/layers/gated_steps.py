"""The Refiner's message passing: linear in the residual, and gated by the matrix."""

from collections.abc import Callable
from typing import Any, NamedTuple

import keras
import numpy as np
from keras import ops

from dss_tf.layers.step_mlp import affine
from dss_tf.layers.watched import WatchedVariable
from dss_tf.problems.tensors import GraphTensors
from dss_tf.tensor import Tensor

ROW_FEATURES = 5  # Beside two for each entry of the state: see `describe`.
GATE_WIDTH = 8
RELAXATION, MOMENTUM = 0.8, 0.4  # The heavy-ball iteration that training starts from.


class Description(NamedTuple):
    """A system with each row divided by its own size, so that no scale reaches the network."""

    weights: Tensor  # [E, 1]: the scaled couplings.
    own: Tensor  # [N, 1]: the scaled diagonal.
    divisor: Tensor  # [N, 1]
    features: Tensor  # [N, ROW_FEATURES + 2 d_U]


def describe(graph: GraphTensors, couplings: Tensor, diagonal: Tensor, free: Tensor) -> Description:
    """A row's size is its diagonal, or half its absolute sum where that is more.

    That keeps the scaled matrix's spectrum within 2 of zero, where the network was trained.
    `free`, `[N, d_U]`, is 0 for the constrained entries and 1 for the others.
    """
    listens = graph.at_receivers(ops.max(free, axis=1, keepdims=True))
    couplings = ops.where(graph.is_loop, 0, couplings) * listens
    size = (
        ops.abs(diagonal)
        + ops.relu(graph.sum_at_senders(ops.abs(couplings)) - ops.abs(diagonal)) / 2
    )
    size = ops.where(size > 0, size, 1)
    divisor = ops.where(diagonal < 0, -size, size)
    weights, own = couplings / graph.at_senders(divisor), diagonal / divisor
    strength, here = ops.abs(weights), graph.at_senders(size)
    terms = [
        weights,
        strength,
        weights * weights,
        strength * (here - graph.at_receivers(size)) / (here + graph.at_receivers(size)),
        strength * graph.at_receivers(1 - free),
    ]
    features = [own - 1, 1 - free, graph.sum_at_senders(ops.concatenate(terms, axis=1))]
    return Description(weights, own, divisor, ops.concatenate(features, axis=1))


@keras.saving.register_keras_serializable("dss_tf")
class GatedSteps(keras.layers.Layer):
    """H ← H + gate ⊙ ([H, W H, r] M), from H = 0, and a linear decoder.

    W and r are the scaled matrix and residual. M differs at each step, and so does the gate,
    which a perceptron computes from a row's features.
    """

    def __init__(self, steps: int, width: int, state_features: int, **kwargs: Any) -> None:
        super().__init__(**kwargs)
        self.steps, self.width, self.state_features = steps, width, state_features
        shapes = {
            "embedding": (ROW_FEATURES + 2 * state_features + 1, GATE_WIDTH),
            "gates": (steps, GATE_WIDTH + 1, width),
            "mixing": (steps, 2 * width + state_features, width),
            "decoder": (width, state_features),
        }
        with keras.name_scope(self.name):
            self.parts = [
                WatchedVariable(np.zeros(shape), dtype=self.variable_dtype, name=name)
                for name, shape in shapes.items()
            ]
        self.built = True

    def initialise(self, rng: np.random.Generator, fresh_residuals: bool) -> None:
        """The first channels hold the correction, and the next its velocity."""
        embedding, gates, mixing, decoder = (rng.normal(size=[*x.shape]) for x in self.parts)
        width, d = self.width, self.state_features
        mixing *= 0.02
        mixing[:, :d] = 0  # The correction itself must not feed back, or it would grow.
        push = np.eye(d, width) + np.eye(d, width, d)
        mixing[:, 2 * width :] += RELAXATION * push
        mixing[:, width : width + d] -= 0 if fresh_residuals else RELAXATION * push
        mixing[:, :width] -= np.diag(np.arange(width) >= d)
        mixing[:, d : 2 * d] += (MOMENTUM * push)[: width - d]
        values = (embedding * 0.5, gates * 0.01, mixing, np.eye(width, d) + decoder * 0.01)
        for part, value in zip(self.parts, values, strict=True):
            part.assign(value.astype(part.dtype))

    def gates_for(self, features: Tensor) -> list[Tensor]:
        embedding, gates = (part.value for part in self.parts[:2])
        hidden = ops.tanh(affine(features, embedding))
        return [1 + affine(hidden, step) for step in ops.unstack(gates, self.steps)]

    def cycle(
        self,
        graph: GraphTensors,
        system: Description,
        gates: list[Tensor],
        residual: Tensor,
        residual_after: Callable[[Tensor], Tensor] | None = None,
    ) -> Tensor:
        """The correction for `residual`, `[N, d_U]`. `residual_after` renews it between steps."""
        mixing, decoder = (part.value for part in self.parts[2:])
        first, *others = ops.unstack(mixing, self.steps)
        h = gates[0] * ops.matmul(residual / system.divisor, first[2 * self.width :])
        for gate, step in zip(gates[1:], others, strict=True):
            if residual_after:
                residual = residual_after(ops.matmul(h, decoder))
            messages = system.own * h + graph.sum_at_senders(system.weights * graph.at_receivers(h))
            inputs = ops.concatenate([h, messages, residual / system.divisor], axis=1)
            h = h + gate * ops.matmul(inputs, step)
        return ops.matmul(h, decoder)

    def get_config(self) -> dict[str, Any]:
        names = ("steps", "width", "state_features")
        return super().get_config() | {name: getattr(self, name) for name in names}
