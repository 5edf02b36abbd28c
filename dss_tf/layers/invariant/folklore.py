"""The folklore graph layer (Maron et al. 2019)."""

from typing import Any

import keras
from keras import ops

from dss_tf.layers.invariant.networks import PairNetwork
from dss_tf.layers.invariant.padding import PAIR_AXES, keep_pairs, masked, standardise
from dss_tf.layers.invariant.perceptron import PerceptronLayer
from dss_tf.tensor import Tensor


@keras.saving.register_keras_serializable("dss_tf")
class FolkloreLayer(PerceptronLayer):
    """h_ij ← f₀(h_ij, Σ_k f₁(h_ik) ⊙ f₂(h_kj)), from `[channels, batch, n, n]` to `[width, ...]`.

    The sum is standardised within each graph and channel, so that its scale does not depend on n.
    """

    def build(self, shape: Any) -> None:
        self.left, self.right = self.perceptron(shape[0], 0), self.perceptron(shape[0], 0)
        self.update = self.perceptron(shape[0] + self.width, 0)

    def call(self, pairs: Tensor, present: Tensor | None = None) -> Tensor:
        keep = keep_pairs(present, self.compute_dtype)
        paths = ops.matmul(masked(self.left(pairs), keep), masked(self.right(pairs), keep))
        both = ops.concatenate([pairs, standardise(paths, keep, PAIR_AXES)])
        return masked(self.update(both), keep)


@keras.saving.register_keras_serializable("dss_tf")
class FolkloreGnn(PairNetwork):
    """FGNN: as strong as the 3-WL test, at a cost of n³."""

    def new_layer(self) -> FolkloreLayer:
        return FolkloreLayer(self.width, self.depth, dtype=self.dtype_policy)
