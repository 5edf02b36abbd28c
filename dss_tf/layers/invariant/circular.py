"""Circular convolution: the only linear map that commutes with cyclic shifts."""

from typing import Any

import keras
from keras import ops

from dss_tf.layers.invariant.padding import keep_nodes, masked
from dss_tf.tensor import Tensor


@keras.saving.register_keras_serializable("dss_tf")
class CircularConvolution(keras.layers.Layer):
    """y_i = Σ_k x_(i − k mod n) W_k for k < `taps`, on `[batch, n, channels]`.

    A signal wraps around at its own length, so its padding must come last.
    """

    def __init__(self, width: int, taps: int, **kwargs: Any) -> None:
        super().__init__(**kwargs)
        self.width, self.taps = width, taps

    def build(self, shape: Any) -> None:
        self.kernel = self.add_weight((self.taps, shape[-1], self.width), name="kernel")

    def call(self, x: Tensor, present: Tensor | None = None) -> Tensor:
        real = ops.ones_like(x[..., 0]) if present is None else present
        lengths = ops.maximum(ops.sum(ops.cast(real, "int32"), 1), 1)[:, None, None]
        positions = ops.arange(ops.shape(x)[1])[None, :, None]
        delayed = [
            ops.take_along_axis(x, ops.mod(positions - delay, lengths), 1)
            for delay in range(self.taps)
        ]
        y = ops.matmul(ops.concatenate(delayed, -1), ops.reshape(self.kernel, (-1, self.width)))
        return masked(y, keep_nodes(present))

    def get_config(self) -> dict[str, Any]:
        return super().get_config() | {"width": self.width, "taps": self.taps}
