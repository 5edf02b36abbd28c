"""PointNet's equivariant part (Qi et al. 2017)."""

from typing import Any

import keras

from dss_tf.layers.invariant.padding import keep_nodes, masked
from dss_tf.layers.invariant.perceptron import PerceptronLayer
from dss_tf.tensor import Tensor


@keras.saving.register_keras_serializable("dss_tf")
class PointNet(PerceptronLayer):
    """x_i ↦ f(x_i), on `[batch, n, channels]`. No point sees another, so it is not universal."""

    def build(self, shape: Any) -> None:
        self.function = self.perceptron(shape[-1])

    def call(self, points: Tensor, present: Tensor | None = None) -> Tensor:
        return masked(self.function(points), keep_nodes(present))
