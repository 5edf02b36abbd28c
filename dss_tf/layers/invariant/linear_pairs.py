"""Every linear map on `[channels, batch, n, n]` that respects a relabelling (Maron et al. 2019).

Sums are divided by their number of terms, which changes a weight's scale and not the span.
"""

import keras
from keras import ops

from dss_tf.layers.invariant.linear import BasisLayer
from dss_tf.layers.invariant.networks import identity_like
from dss_tf.layers.invariant.padding import PAIR_AXES, keep_pairs, masked, mean
from dss_tf.tensor import Tensor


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
