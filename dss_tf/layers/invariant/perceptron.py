"""The learnable function that the other layers apply to each point, node or pair."""

from collections.abc import Sequence
from itertools import pairwise
from typing import TypedDict, Unpack

import keras
import numpy as np
from keras import ops

from dss_tf.tensor import Tensor

Shape = tuple[int, ...]  # Keras may leave the batch and the nodes None, and no layer reads them.


class LayerOptions(TypedDict, total=False):
    """What every Keras layer takes."""

    name: str
    dtype: str | keras.DTypePolicy
    trainable: bool


def with_zero_bias(shape: tuple[int, int], dtype: str | None = None) -> Tensor:
    kernel = keras.initializers.LecunNormal()((shape[0] - 1, shape[1]), dtype)
    return ops.concatenate([kernel, np.zeros((1, shape[1]), dtype)])


@keras.saving.register_keras_serializable("dss_tf")
class Perceptron(keras.layers.Layer):
    """Dense layers of `sizes` outputs with a ReLU between them, along `axis`, which is -1 or 0.

    A layer is one variable, `[inputs + 1, outputs]`, whose last row is the bias.
    """

    def __init__(
        self, sizes: Sequence[int], axis: int = -1, **kwargs: Unpack[LayerOptions]
    ) -> None:
        super().__init__(**kwargs)
        self.sizes, self.axis = list(sizes), axis

    def build(self, shape: Shape) -> None:
        self.matrices = [
            self.add_weight((inputs + 1, outputs), with_zero_bias, name=f"layer{number}")
            for number, (inputs, outputs) in enumerate(pairwise([shape[self.axis], *self.sizes]))
        ]

    def call(self, x: Tensor) -> Tensor:
        shape = list(ops.shape(x))
        x = ops.reshape(x, (shape[0], -1) if self.axis == 0 else (-1, shape[-1]))
        for number, matrix in enumerate(self.matrices):
            x = ops.relu(x) if number else x
            if self.axis == 0:
                x = ops.matmul(ops.transpose(matrix[:-1]), x) + matrix[-1][:, None]
            else:
                x = ops.matmul(x, matrix[:-1]) + matrix[-1]
        shape[self.axis] = self.sizes[-1]
        return ops.reshape(x, shape)

    def get_config(self) -> dict[str, object]:
        return super().get_config() | {"sizes": list(self.sizes), "axis": self.axis}


class PerceptronLayer(keras.layers.Layer):
    """A layer whose functions are perceptrons of `depth` layers and `width` outputs."""

    def __init__(self, width: int, depth: int = 2, **kwargs: Unpack[LayerOptions]) -> None:
        super().__init__(**kwargs)
        self.width, self.depth = width, depth

    def perceptron(self, inputs: int, axis: int = -1) -> Perceptron:
        function = Perceptron([self.width] * self.depth, axis, dtype=self.dtype_policy)
        function.build((inputs,))
        return function

    def get_config(self) -> dict[str, object]:
        return super().get_config() | {"width": self.width, "depth": self.depth}
