"""Make any function invariant by averaging it over a finite group."""

from typing import Any

import keras
import numpy as np
from keras import ops
from numpy.typing import ArrayLike

from dss_tf.errors import InputError
from dss_tf.tensor import Tensor


@keras.saving.register_keras_serializable("dss_tf")
class GroupAverage(keras.layers.Wrapper):
    """x ↦ the mean of `layer(g x)` over the matrices g of `group`, `[order, d, d]`.

    They act on the last axis: on each point of `[batch, n, d]`, or on a whole flattened image.
    `present` is passed on to `layer`.
    """

    def __init__(self, layer: keras.layers.Layer, group: ArrayLike, **kwargs: Any) -> None:
        super().__init__(layer, **kwargs)
        self.group = np.asarray(group, float)
        _require_group(self.group)

    def call(self, x: Tensor, present: Tensor | None = None) -> Tensor:
        options = {} if present is None else {"present": present}
        moved = (ops.matmul(x, ops.cast(matrix.T, x.dtype)) for matrix in self.group)
        return ops.mean(ops.stack([self.layer(copy, **options) for copy in moved]), 0)

    def get_config(self) -> dict[str, Any]:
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
