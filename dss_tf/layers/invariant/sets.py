"""Layers on sets of points: PointNet's (Qi et al. 2017), and DeepSets (Zaheer et al. 2017)."""

import keras
from keras import ops

from dss_tf.layers.invariant.padding import keep_nodes, masked
from dss_tf.layers.invariant.perceptron import PerceptronLayer, Shape
from dss_tf.tensor import Tensor


@keras.saving.register_keras_serializable("dss_tf")
class PointNet(PerceptronLayer):
    """x_i ↦ f(x_i), on `[batch, n, channels]`. No point sees another, so it is not universal."""

    def build(self, shape: Shape) -> None:
        self.function = self.perceptron(shape[-1])

    def call(self, points: Tensor, present: Tensor | None = None) -> Tensor:
        return masked(self.function(points), keep_nodes(present))


@keras.saving.register_keras_serializable("dss_tf")
class DeepSets(PerceptronLayer):
    """x_i ↦ f(x_i, Σ_j Φ(x_j)), on `[batch, n, channels]`: universal among equivariant maps."""

    def build(self, shape: Shape) -> None:
        self.term = self.perceptron(shape[-1])
        self.update = self.perceptron(shape[-1] + self.width)

    def call(self, points: Tensor, present: Tensor | None = None) -> Tensor:
        keep = keep_nodes(present)
        terms = masked(self.term(points), keep)
        total = ops.sum(terms, 1, keepdims=True) + ops.zeros_like(terms)
        return masked(self.update(ops.concatenate([points, total], -1)), keep)
