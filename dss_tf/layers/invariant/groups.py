"""Layers for a finite group: an average over any, and the convolution of the cyclic shifts."""

from typing import Unpack

import keras
import numpy as np
from keras import ops
from numpy.typing import ArrayLike

from dss_tf.errors import InputError
from dss_tf.layers.invariant.padding import keep_nodes, masked
from dss_tf.layers.invariant.perceptron import LayerOptions, Shape
from dss_tf.tensor import Tensor


@keras.saving.register_keras_serializable("dss_tf")
class GroupAverage(keras.layers.Wrapper):
    """x ↦ the mean of `layer(g x)` over the matrices g of `group`, `[order, d, d]`.

    They act on the last axis: on each point of `[batch, n, d]`, or on a whole flattened image.
    `present` is passed on to `layer`.
    """

    def __init__(
        self, layer: keras.layers.Layer, group: ArrayLike, **kwargs: Unpack[LayerOptions]
    ) -> None:
        super().__init__(layer, **kwargs)
        self.group = np.asarray(group, float)
        _require_group(self.group)

    def call(self, x: Tensor, present: Tensor | None = None) -> Tensor:
        options = {} if present is None else {"present": present}
        moved = (ops.matmul(x, ops.cast(matrix.T, x.dtype)) for matrix in self.group)
        return ops.mean(ops.stack([self.layer(copy, **options) for copy in moved]), 0)

    def get_config(self) -> dict[str, object]:
        return super().get_config() | {"group": self.group.tolist()}


def _require_group(group: np.ndarray) -> None:
    if group.ndim != 3 or group.shape[1] != group.shape[2] or not group.size:
        raise InputError(f"A group is a list of square matrices, not of shape {group.shape}.")
    # A random projection tells matrices apart, and spares comparing every entry of every product.
    left, right = np.random.default_rng(0).normal(size=(2, group.shape[1]))
    members = np.sort(left @ group @ right)
    products = np.sort((left @ group) @ (group @ right).T, axis=0)
    if not np.allclose(products, members[:, None], atol=1e-5):
        raise InputError("The matrices are not a group: multiplying by one must permute them all.")


@keras.saving.register_keras_serializable("dss_tf")
class CircularConvolution(keras.layers.Layer):
    """y_i = Σ_k x_(i − k mod n) W_k for k < `taps`, on `[batch, n, channels]`.

    It is the only linear map that commutes with cyclic shifts.
    A signal wraps around at its own length, so its padding must come last.
    """

    def __init__(self, width: int, taps: int, **kwargs: Unpack[LayerOptions]) -> None:
        super().__init__(**kwargs)
        self.width, self.taps = width, taps

    def build(self, shape: Shape) -> None:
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

    def get_config(self) -> dict[str, object]:
        return super().get_config() | {"width": self.width, "taps": self.taps}
