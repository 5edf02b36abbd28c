"""DeepSets (Zaheer et al. 2017)."""

from typing import Any

import keras
from keras import ops

from dss_tf.layers.invariant.padding import keep_nodes, masked
from dss_tf.layers.invariant.perceptron import PerceptronLayer
from dss_tf.tensor import Tensor


@keras.saving.register_keras_serializable("dss_tf")
class DeepSets(PerceptronLayer):
    """x_i ↦ f(x_i, Σ_j Φ(x_j)), on `[batch, n, channels]`: universal among equivariant maps."""

    def build(self, shape: Any) -> None:
        self.term = self.perceptron(shape[-1])
        self.update = self.perceptron(shape[-1] + self.width)

    def call(self, points: Tensor, present: Tensor | None = None) -> Tensor:
        keep = keep_nodes(present)
        terms = masked(self.term(points), keep)
        total = ops.sum(terms, 1, keepdims=True) + ops.zeros_like(terms)
        return masked(self.update(ops.concatenate([points, total], -1)), keep)
