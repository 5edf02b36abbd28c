"""Every linear map on `[batch, n, channels]` that respects permutations of the n entries.

Sums are divided by their number of terms, which changes a weight's scale and not the span.
"""

import keras
from keras import ops

from dss_tf.layers.invariant.linear import BasisLayer
from dss_tf.layers.invariant.padding import keep_nodes, masked, mean
from dss_tf.tensor import Tensor


@keras.saving.register_keras_serializable("dss_tf")
class InvariantVectorLinear(BasisLayer):
    """α · mean(x), as `[batch, width]`."""

    TERMS, CHANNEL_AXIS = 1, -1

    def call(self, x: Tensor, present: Tensor | None = None) -> Tensor:
        return ops.matmul(mean(x, keep_nodes(present), 1)[:, 0], self.kernel[0])


@keras.saving.register_keras_serializable("dss_tf")
class EquivariantVectorLinear(BasisLayer):
    """α x_i + β · mean(x), as `[batch, n, width]`."""

    TERMS, CHANNEL_AXIS = 2, -1

    def call(self, x: Tensor, present: Tensor | None = None) -> Tensor:
        keep = keep_nodes(present)
        y = ops.matmul(x, self.kernel[0]) + ops.matmul(mean(x, keep, 1), self.kernel[1])
        return masked(y, keep)
