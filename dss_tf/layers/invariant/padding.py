"""Sums, maxima and normalisation that leave padding out.

A `keep` tensor is 1 on real entries and 0 on padding, and broadcasts against the values. None
means that nothing is padded, and costs nothing.
"""

from keras import ops

from dss_tf.tensor import Tensor

Axes = int | tuple[int, ...]
PAIR_AXES = (-2, -1)
EPSILON = 1e-4


def keep_nodes(present: Tensor | None, dtype: str = "float32") -> Tensor | None:
    """For `[batch, n, channels]`."""
    return None if present is None else ops.cast(present, dtype)[:, :, None]


def keep_pairs(present: Tensor | None, dtype: str = "float32") -> Tensor | None:
    """For `[channels, batch, n, n]`."""
    if present is None:
        return None
    nodes = ops.cast(present, dtype)
    return nodes[None, :, :, None] * nodes[None, :, None, :]


def masked(values: Tensor, keep: Tensor | None) -> Tensor:
    return values if keep is None else ops.where(keep > 0, values, ops.zeros_like(values))


def mean(values: Tensor, keep: Tensor | None, axis: Axes) -> Tensor:
    """The reduced axes stay, with length 1."""
    if keep is None:
        return ops.mean(values, axis, keepdims=True)
    count = ops.maximum(ops.sum(keep, axis, keepdims=True), 1)
    return ops.sum(masked(values, keep), axis, keepdims=True) / count


def maximum(values: Tensor, keep: Tensor | None, axis: Axes) -> Tensor:
    """The reduced axes go. Where there is only padding, the result is 0."""
    if keep is None:
        return ops.max(values, axis)
    return masked(ops.max(ops.where(keep > 0, values, -1e30), axis), ops.max(keep, axis))


def standardise(values: Tensor, keep: Tensor | None, axis: Axes) -> Tensor:
    """Mean 0 and variance 1 within each graph and channel, so that no graph affects another."""
    centred = values - mean(values, keep, axis)
    return masked(centred * ops.rsqrt(mean(centred * centred, keep, axis) + EPSILON), keep)
