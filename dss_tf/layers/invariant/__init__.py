"""Layers that respect a symmetry, after Lelarge's "Exploiting graph invariants in deep learning".

Sets and node features are `[batch, n, channels]`. Features of pairs are `[channels, batch, n, n]`,
which makes a dense layer one matrix product, and the folklore layer's sum a batch of them.

To batch inputs of different sizes, pad them and pass `present`, `[batch, n]`, which is true on real
entries. Padding then has no effect, and comes out as zeros.
"""

from dss_tf.layers.invariant.groups import CircularConvolution, GroupAverage
from dss_tf.layers.invariant.linear import (
    EquivariantPairLinear,
    EquivariantVectorLinear,
    InvariantPairLinear,
    InvariantVectorLinear,
)
from dss_tf.layers.invariant.networks import (
    FolkloreGnn,
    FolkloreLayer,
    LinearGnn,
    LinearGraphLayer,
    MessageGnn,
    MessageLayer,
)
from dss_tf.layers.invariant.sets import DeepSets, PointNet

__all__ = [
    "CircularConvolution",
    "DeepSets",
    "EquivariantPairLinear",
    "EquivariantVectorLinear",
    "FolkloreGnn",
    "FolkloreLayer",
    "GroupAverage",
    "InvariantPairLinear",
    "InvariantVectorLinear",
    "LinearGnn",
    "LinearGraphLayer",
    "MessageGnn",
    "MessageLayer",
    "PointNet",
]
