"""The linear graph network: equivariant linear layers with a ReLU between them."""

from typing import Any

import keras
from keras import ops

from dss_tf.layers.invariant.linear_pairs import EquivariantPairLinear
from dss_tf.layers.invariant.networks import PairNetwork
from dss_tf.layers.invariant.padding import keep_pairs, masked
from dss_tf.layers.invariant.perceptron import PerceptronLayer
from dss_tf.tensor import Tensor


@keras.saving.register_keras_serializable("dss_tf")
class LinearGraphLayer(PerceptronLayer):
    """h ← f(ReLU(L h)), with L equivariant and linear, and f applied to each pair."""

    def build(self, shape: Any) -> None:
        self.linear = EquivariantPairLinear(self.width, dtype=self.dtype_policy)
        self.linear.build(shape)
        self.update = self.perceptron(self.width, 0)

    def call(self, pairs: Tensor, present: Tensor | None = None) -> Tensor:
        mixed = ops.relu(self.linear(pairs, present=present))
        return masked(self.update(mixed), keep_pairs(present))


@keras.saving.register_keras_serializable("dss_tf")
class LinearGnn(PairNetwork):
    """LGNN: it works on pairs, and yet is no stronger than the 1-WL test."""

    def new_layer(self) -> LinearGraphLayer:
        return LinearGraphLayer(self.width, self.depth, dtype=self.dtype_policy)
