"""Every linear map that respects a relabelling of the nodes (Maron et al. 2019).

Vectors are `[batch, n, channels]`, and pairs `[channels, batch, n, n]`. Sums are divided by their
number of terms, which changes a weight's scale and not the span.
"""

from typing import ClassVar, Unpack

import keras
from keras import ops

from dss_tf.layers.invariant.padding import PAIR_AXES, keep_nodes, keep_pairs, masked, mean
from dss_tf.layers.invariant.perceptron import LayerOptions, Shape
from dss_tf.tensor import Tensor


class BasisLayer(keras.layers.Layer):
    """A combination of `TERMS` fixed linear maps: `kernel` is `[TERMS, channels, width]`."""

    TERMS: ClassVar[int]
    CHANNEL_AXIS: ClassVar[int]

    def __init__(self, width: int, **kwargs: Unpack[LayerOptions]) -> None:
        super().__init__(**kwargs)
        self.width = width

    def build(self, shape: Shape) -> None:
        sides = (self.TERMS, shape[self.CHANNEL_AXIS], self.width)
        self.kernel = self.add_weight(sides, "lecun_normal", name="kernel")

    def get_config(self) -> dict[str, object]:
        return super().get_config() | {"width": self.width}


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


@keras.saving.register_keras_serializable("dss_tf")
class InvariantPairLinear(BasisLayer):
    """α · mean(x_ii) + β · mean(x_ij, i ≠ j), as `[batch, width]`."""

    TERMS, CHANNEL_AXIS = 2, 0

    def call(self, x: Tensor, present: Tensor | None = None) -> Tensor:
        keep, eye = keep_pairs(present), identity_like(x)
        parts = [part if keep is None else part * keep for part in (eye, 1 - eye)]
        means = ops.stack([mean(x, part, PAIR_AXES)[..., 0, 0] for part in parts])
        return ops.einsum("tcb,tcw->bw", means, self.kernel)


@keras.saving.register_keras_serializable("dss_tf")
class EquivariantPairLinear(BasisLayer):
    """The 15 maps to `[width, batch, n, n]`, which are independent for n ≥ 4.

    2 are x and its transpose. 9 write the diagonal, the row means or the column means to the
    diagonal, the rows or the columns. 4 write the mean of x or of its diagonal to the diagonal
    or everywhere.
    """

    TERMS, CHANNEL_AXIS = 15, 0

    def call(self, x: Tensor, present: Tensor | None = None) -> Tensor:
        keep, eye = keep_pairs(present), identity_like(x)
        on_nodes = None if keep is None else ops.max(keep, -1)
        diagonal = ops.sum(masked(x, keep) * eye, -1)
        rows, columns = mean(x, keep, -1)[..., 0], mean(x, keep, -2)[..., 0, :]
        vectors = ops.stack([diagonal, rows, columns])
        scalars = ops.stack([mean(diagonal, on_nodes, -1), mean(rows, on_nodes, -1)])

        def mix(terms: Tensor, first: int) -> Tensor:
            return ops.einsum("tcbn,tcw->wbn", terms, self.kernel[first : first + terms.shape[0]])

        same, turned = (ops.einsum("cw,cbij->wbij", self.kernel[term], x) for term in (0, 1))
        to_diagonal = mix(vectors, 2) + mix(scalars, 11)
        to_rows, to_columns = mix(vectors, 5) + mix(scalars, 13), mix(vectors, 8)
        y = same + ops.swapaxes(turned, -1, -2) + eye * to_diagonal[..., None]
        return masked(y + to_rows[..., None] + to_columns[..., None, :], keep)


def identity_like(matrices: Tensor) -> Tensor:
    index = ops.arange(ops.shape(matrices)[-1])
    return ops.cast(ops.equal(index[:, None], index[None, :]), matrices.dtype)
