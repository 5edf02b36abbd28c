"""The pieces of one step, on one chunk of nodes. A node's features lie across the lanes.

Lanes past the width hold finite values that nothing reads.
"""

from typing import NamedTuple

import numpy as np

from dss_tf._support.simd import Constants, Lanes, View, full, inline, larger, multiply, tanh
from dss_tf._support.simd.views import aligned_zeros, at, entry, load, repeated, store, view
from dss_tf.kernels.layout import CHUNK, IDENTITY, LEAKY_RELU, LOOP, RELU
from dss_tf.kernels.prepare import Prepared, allocating

SLOPE = 0.2  # Of the leaky ReLU.


class Scratch(NamedTuple):
    far: np.ndarray  # Every node's projections for its neighbours.
    own: np.ndarray  # The chunk's projections for itself.
    sums: np.ndarray  # The chunk's sums of messages, kind after kind.
    hidden: np.ndarray  # The chunk's hidden layers, one after the other.
    message: np.ndarray  # One edge's hidden layers.
    state: np.ndarray  # The chunk's decoded state.


class Step(NamedTuple):
    weights: np.ndarray  # Its row of the packed weights.
    graph: Prepared
    scratch: Scratch


@allocating
def new_scratch(layout: Constants, rows: int) -> Scratch:
    return Scratch(
        aligned_zeros(rows * layout.far_stride),
        aligned_zeros(CHUNK * layout.own_gradient_stride),
        aligned_zeros(CHUNK * layout.sum_stride),
        aligned_zeros((layout.middle + 1) * CHUNK * layout.wide),
        aligned_zeros((layout.middle + 1) * layout.wide),
        aligned_zeros(CHUNK * layout.state_stride),
    )


@inline
def activate(layout: Constants, x: Lanes) -> Lanes:
    if layout.activation == LEAKY_RELU:
        return larger(x, x * SLOPE)
    if layout.activation == RELU:
        return larger(0.0, x)
    if layout.activation == IDENTITY:
        return x
    return tanh(x)


@inline
def dense(layout: Constants, out: View, inputs: View, layer: View, rows: int, columns: int) -> None:
    """A layer of `width` inputs, whose bias is its next row."""
    multiply(out, repeated(layer, layout.width), inputs, layer, rows, layout.width, columns)


@inline
def middle_layer(layout: Constants, weights: np.ndarray, block: int, layer: int) -> View:
    """Blocks count through the kinds of message, then the update, then the decoder."""
    size = (layout.width + 1) * layout.wide
    return view(weights, layout.middle_at + (block * layout.middle + layer) * size, layout.wide)


@inline
def _finish(layout: Constants, weights: np.ndarray, block: int, hidden: View, rows: int) -> View:
    """Given a block's first layer in `hidden`, fill in every hidden layer and return the last."""
    for layer in range(layout.middle + 1):
        values = at(hidden, layer * rows, 0)
        for row in range(rows):
            store(values, row, activate(layout, load(values, row, layout.wide)))
        if layer < layout.middle:
            middle = middle_layer(layout, weights, block, layer)
            dense(layout, at(values, rows, 0), values, middle, rows, layout.wide)
    return at(hidden, layout.middle * rows, 0)


@inline
def project_far(layout: Constants, step: Step, latent: View) -> None:
    weights = view(step.weights, layout.far_at, layout.far_stride)
    for first in range(0, step.graph.rows, CHUNK):
        out = view(step.scratch.far, first * layout.far_stride, layout.far_stride)
        multiply(out, None, at(latent, first, 0), weights, CHUNK, layout.width, layout.far_stride)


@inline
def edge_layer(layout: Constants, weights: np.ndarray, kind: int) -> View:
    return view(weights, layout.edge_at + kind * layout.edge_size, layout.wide)


@inline
def far_end(layout: Constants, graph: Prepared, far: np.ndarray, kind: int, edge: int) -> View:
    return at(view(far, kind * layout.wide, 1), graph.others[edge], 0)


@inline
def edge_input(layout: Constants, step: Step, kind: int, edge: int) -> Lanes:
    """An edge block's first layer, less the projection of the node that sums the message."""
    values = view(step.graph.values, 0, layout.edge_features)
    weights = edge_layer(layout, step.weights, kind)
    if kind == LOOP:
        x = full(0.0, layout.wide)
    else:
        x = load(far_end(layout, step.graph, step.scratch.far, kind, edge), 0, layout.wide)
    for feature in range(layout.edge_features):
        x += entry(values, edge, feature) * load(weights, feature, layout.wide)
    return x


@inline
def message(layout: Constants, step: Step, kind: int, first_layer: Lanes) -> Lanes:
    """An edge block's last hidden layer (equations 5 to 7)."""
    if layout.middle == 0:
        return activate(layout, first_layer)
    hidden = view(step.scratch.message, 0, layout.wide)
    store(hidden, 0, first_layer)
    return load(_finish(layout, step.weights, kind, hidden, 1), 0, layout.wide)


@inline
def _sum(layout: Constants, step: Step, kind: int, first: int, count: int, own: Lanes) -> Lanes:
    """The sum of the messages of `count` edges from `first` on."""
    total = full(-0.0, layout.wide)  # Unlike +0, adding it changes nothing and compiles away.
    if layout.middle > 0 or layout.activation != LEAKY_RELU:
        for edge in range(count):
            x = edge_input(layout, step, kind, np.uint64(first + edge))
            total += message(layout, step, kind, x + own)
        return total
    # leaky(x + own) = own + SLOPE x + (1 − SLOPE) max(x, −own), an instruction less an edge.
    linear, floor = total, own * -1.0
    for edge in range(count):
        x = edge_input(layout, step, kind, np.uint64(first + edge))
        linear += x
        total += larger(floor, x)
    return own * float(count) + linear * SLOPE + total * (1 - SLOPE)


@inline
def _aggregate(layout: Constants, step: Step, kind: int, row: int, own: Lanes) -> Lanes:
    """A node's sum of messages. A triangulation's usual degrees get code without a loop."""
    place = np.uint64(kind * step.graph.rows + row)
    first = np.int64(step.graph.starts[place])
    count = np.int64(step.graph.starts[place + np.uint64(1)]) - first
    if layout.middle == 0 and kind != LOOP:
        if count == 6:
            return _sum(layout, step, kind, first, np.int64(6), own)
        if count == 5:
            return _sum(layout, step, kind, first, np.int64(5), own)
        if count == 7:
            return _sum(layout, step, kind, first, np.int64(7), own)
    return _sum(layout, step, kind, first, count, own)


@inline
def update_hidden(layout: Constants, step: Step, latent: View, first: int, rows: int) -> View:
    """The update block's last hidden layer (equation 8) for the chunk `latent` at row `first`."""
    weights, graph, scratch = step
    own = view(scratch.own, 0, layout.own_stride)
    projection = view(weights, layout.own_at, layout.own_stride)
    dense(layout, own, latent, projection, rows, layout.own_stride)

    # Left to right: each store's idle lanes are overwritten by the next part of the row.
    sums = view(scratch.sums, 0, layout.sum_stride)
    for kind in range(layout.kinds):
        for row in range(rows):
            projected = load(at(own, 0, (1 + kind) * layout.width), row, layout.wide)
            total = _aggregate(layout, step, kind, first + row, projected)
            store(at(sums, 0, kind * layout.width), row, total)

    hidden, mix = view(scratch.hidden, 0, layout.wide), view(weights, layout.mix_at, layout.wide)
    fixed = view(graph.fixed, first * layout.fixed_count, layout.fixed_count)
    of_fixed = at(mix, layout.sum_count, 0)
    multiply(hidden, own, fixed, of_fixed, rows, layout.fixed_count, layout.wide)
    multiply(hidden, hidden, sums, mix, rows, layout.sum_count, layout.wide)
    return _finish(layout, weights, layout.kinds, hidden, rows)


@inline
def decoder_hidden(layout: Constants, step: Step, latent: View, rows: int) -> View:
    """The decoder's last hidden layer (equation 9) for the chunk `latent`."""
    hidden = view(step.scratch.hidden, 0, layout.wide)
    first_layer = view(step.weights, layout.decoder_at, layout.wide)
    dense(layout, hidden, latent, first_layer, rows, layout.wide)
    return _finish(layout, step.weights, layout.kinds + 1, hidden, rows)
