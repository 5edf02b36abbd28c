"""The message passing graph network, on dense adjacency matrices."""

from typing import Any

import keras
from keras import ops

from dss_tf.layers.invariant.networks import GraphNetwork
from dss_tf.layers.invariant.padding import keep_nodes, keep_pairs, masked, mean
from dss_tf.layers.invariant.perceptron import PerceptronLayer
from dss_tf.tensor import Tensor


@keras.saving.register_keras_serializable("dss_tf")
class MessageLayer(PerceptronLayer):
    """h_i ← f₀(h_i, Σ_j A_ij f₁(h_j)), from `[batch, n, channels]` to `[batch, n, width]`."""

    def build(self, shape: Any) -> None:
        self.message = self.perceptron(shape[-1])
        self.update = self.perceptron(shape[-1] + self.width)

    def call(self, nodes: Tensor, adjacency: Tensor, present: Tensor | None = None) -> Tensor:
        keep = keep_nodes(present)
        received = ops.matmul(adjacency, masked(self.message(nodes), keep))
        return masked(self.update(ops.concatenate([nodes, received], -1)), keep)


@keras.saving.register_keras_serializable("dss_tf")
class MessageGnn(GraphNetwork):
    """MGNN: no stronger than the 1-WL test, so every node of a regular graph looks the same."""

    @property
    def outputs(self) -> int:
        return self.width * self.steps

    def build(self, shape: Any) -> None:
        self.stack = [
            MessageLayer(self.width, self.depth, dtype=self.dtype_policy) for _ in range(self.steps)
        ]
        for number, layer in enumerate(self.stack):
            layer.build((None, None, self.width if number else 1))

    def call(self, adjacency: Tensor, present: Tensor | None = None) -> Tensor:
        keep = keep_nodes(present)
        edges = masked(adjacency[None], keep_pairs(present))[0]
        degrees = ops.sum(edges, -1, keepdims=True)
        # One factor for the whole graph keeps the sums of order 1, and keeps them sums.
        edges = edges / (1 + mean(degrees, keep, 1))
        nodes, found = ops.log1p(ops.abs(degrees)), []
        for number, layer in enumerate(self.stack):
            change = layer(nodes, edges, present=present)
            nodes = nodes + change if number else change
            found.append(nodes)
        return ops.concatenate(found, -1)
