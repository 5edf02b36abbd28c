"""Layers that respect a symmetry, after Lelarge's "Exploiting graph invariants in deep learning".

Sets and node features are `[batch, n, channels]`. Features of pairs are `[channels, batch, n, n]`,
which makes a dense layer one matrix product, and the folklore layer's sum a batch of them.

To batch inputs of different sizes, pad them and pass `present`, `[batch, n]`, which is true on real
entries. Padding then has no effect, and comes out as zeros.
"""

from dss_tf.layers.invariant.circular import CircularConvolution
from dss_tf.layers.invariant.deep_sets import DeepSets
from dss_tf.layers.invariant.folklore import FolkloreGnn, FolkloreLayer
from dss_tf.layers.invariant.group_average import GroupAverage
from dss_tf.layers.invariant.linear_gnn import LinearGnn, LinearGraphLayer
from dss_tf.layers.invariant.linear_pairs import EquivariantPairLinear, InvariantPairLinear
from dss_tf.layers.invariant.linear_vectors import EquivariantVectorLinear, InvariantVectorLinear
from dss_tf.layers.invariant.message_gnn import MessageGnn, MessageLayer
from dss_tf.layers.invariant.point_net import PointNet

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
