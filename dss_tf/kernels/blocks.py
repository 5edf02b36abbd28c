"""The pieces of one step, on one chunk of nodes. A node's features lie across the lanes.

`step` is a step's packed weights. Lanes past the width hold finite values that nothing reads.
"""

from typing import Any, NamedTuple

import numpy as np

from dss_tf._support.simd import (
    aligned_zeros,
    at,
    entry,
    full,
    inline,
    load,
    maximum,
    multiply,
    repeated,
    store,
    tanh,
    view,
)
from dss_tf.kernels.layout import CHUNK, IDENTITY, LEAKY_RELU, LOOP, RELU
from dss_tf.kernels.prepare import Prepared, compiled

SLOPE = 0.2  # Of the leaky ReLU.


class Scratch(NamedTuple):
    far: np.ndarray  # Every node's projections for its neighbours.
    own: np.ndarray  # The chunk's projections for itself.
    sums: np.ndarray  # The chunk's sums of messages, kind after kind.
    hidden: np.ndarray  # The chunk's hidden layers, one after the other.
    message: np.ndarray  # One edge's hidden layers.
    state: np.ndarray  # The chunk's decoded state.


@compiled
def new_scratch(layout: Any, rows: int) -> Scratch:
    return Scratch(
        aligned_zeros(rows * layout.far_stride),
        aligned_zeros(CHUNK * layout.own_gradient_stride),
        aligned_zeros(CHUNK * layout.sum_stride),
        aligned_zeros((layout.middle + 1) * CHUNK * layout.wide),
        aligned_zeros((layout.middle + 1) * layout.wide),
        aligned_zeros(CHUNK * layout.state_stride),
    )


@inline
def activate(layout: Any, x: Any) -> Any:
    if layout.activation == LEAKY_RELU:
        return maximum(x, x * SLOPE)
    if layout.activation == RELU:
        return maximum(0.0, x)
    if layout.activation == IDENTITY:
        return x
    return tanh(x)


@inline
def middle_layer(layout: Any, step: np.ndarray, block: int, layer: int) -> Any:
    """Blocks count through the kinds of message, then the update, then the decoder."""
    size = (layout.width + 1) * layout.wide
    return view(step, layout.middle_at + (block * layout.middle + layer) * size, layout.wide)


@inline
def finish_hidden(layout: Any, step: np.ndarray, block: int, hidden: Any, rows: int) -> Any:
    """Given a block's first layer in `hidden`, fill in every hidden layer and return the last."""
    for layer in range(layout.middle + 1):
        values = at(hidden, layer * rows, 0)
        for row in range(rows):
            store(values, row, activate(layout, load(values, row, layout.wide)))
        if layer < layout.middle:
            weights = middle_layer(layout, step, block, layer)
            bias = repeated(weights, layout.width)
            multiply(at(values, rows, 0), bias, values, weights, rows, layout.width, layout.wide)
    return at(hidden, layout.middle * rows, 0)


@inline
def project_far(layout: Any, step: np.ndarray, latent: Any, far: np.ndarray, rows: int) -> None:
    weights = view(step, layout.far_at, layout.far_stride)
    for first in range(0, rows, CHUNK):
        out = view(far, first * layout.far_stride, layout.far_stride)
        multiply(out, None, at(latent, first, 0), weights, CHUNK, layout.width, layout.far_stride)


@inline
def edge_weights(layout: Any, step: np.ndarray, kind: int) -> Any:
    return view(step, layout.edge_at + kind * layout.edge_size, layout.wide)


@inline
def far_end(layout: Any, graph: Prepared, far: np.ndarray, kind: int, edge: int) -> Any:
    return at(view(far, kind * layout.wide, 1), graph.others[edge], 0)


@inline
def edge_input(
    layout: Any, step: np.ndarray, graph: Prepared, scratch: Scratch, kind: int, edge: int
) -> Any:
    """An edge block's first layer, less the projection of the node that sums the message."""
    values, weights = view(graph.values, 0, layout.edge_features), edge_weights(layout, step, kind)
    if kind == LOOP:
        x = full(0.0, layout.wide)
    else:
        x = load(far_end(layout, graph, scratch.far, kind, edge), 0, layout.wide)
    for feature in range(layout.edge_features):
        x += entry(values, edge, feature) * load(weights, feature, layout.wide)
    return x


@inline
def message(layout: Any, step: np.ndarray, scratch: Scratch, kind: int, first_layer: Any) -> Any:
    """An edge block's last hidden layer (equations 5 to 7)."""
    if layout.middle == 0:
        return activate(layout, first_layer)
    hidden = view(scratch.message, 0, layout.wide)
    store(hidden, 0, first_layer)
    return load(finish_hidden(layout, step, kind, hidden, 1), 0, layout.wide)


@inline
def _sum_messages(
    layout: Any,
    step: np.ndarray,
    graph: Prepared,
    scratch: Scratch,
    kind: int,
    first: int,
    count: int,
    own: Any,
) -> Any:
    total = full(-0.0, layout.wide)  # Unlike +0, adding it changes nothing and compiles away.
    if layout.middle > 0 or layout.activation != LEAKY_RELU:
        for edge in range(count):
            x = edge_input(layout, step, graph, scratch, kind, np.uint64(first + edge))
            total += message(layout, step, scratch, kind, x + own)
        return total
    # leaky(x + own) = own + SLOPE x + (1 − SLOPE) max(x, −own), an instruction less an edge.
    linear, floor = total, own * -1.0
    for edge in range(count):
        x = edge_input(layout, step, graph, scratch, kind, np.uint64(first + edge))
        linear += x
        total += maximum(floor, x)
    return own * np.float32(count) + linear * SLOPE + total * (1 - SLOPE)


@inline
def _sum_unrolled(
    layout: Any, step: np.ndarray, graph: Prepared, scratch: Scratch, kind: int, row: int, own: Any
) -> Any:
    """A triangulation's usual degrees get code without a loop."""
    place = np.uint64(kind * graph.rows + row)
    first = np.int64(graph.starts[place])
    count = np.int64(graph.starts[place + np.uint64(1)]) - first
    if layout.middle == 0 and kind != LOOP:
        if count == 6:
            return _sum_messages(layout, step, graph, scratch, kind, first, np.int64(6), own)
        if count == 5:
            return _sum_messages(layout, step, graph, scratch, kind, first, np.int64(5), own)
        if count == 7:
            return _sum_messages(layout, step, graph, scratch, kind, first, np.int64(7), own)
    return _sum_messages(layout, step, graph, scratch, kind, first, count, own)


@inline
def fixed_inputs(layout: Any, graph: Prepared, first: int) -> Any:
    return view(graph.fixed, first * layout.fixed_count, layout.fixed_count)


@inline
def update_hidden(
    layout: Any,
    step: np.ndarray,
    graph: Prepared,
    scratch: Scratch,
    latent: Any,
    first: int,
    rows: int,
) -> Any:
    """The update block's last hidden layer (equation 8) for the chunk `latent` at row `first`."""
    own = view(scratch.own, 0, layout.own_stride)
    weights = view(step, layout.own_at, layout.own_stride)
    multiply(
        own, repeated(weights, layout.width), latent, weights, rows, layout.width, layout.own_stride
    )

    # Left to right: each store's idle lanes are overwritten by the next part of the row.
    sums = view(scratch.sums, 0, layout.sum_stride)
    for kind in range(layout.kinds):
        for row in range(rows):
            projected = load(at(own, 0, (1 + kind) * layout.width), row, layout.wide)
            total = _sum_unrolled(layout, step, graph, scratch, kind, first + row, projected)
            store(at(sums, 0, kind * layout.width), row, total)

    hidden, mix = view(scratch.hidden, 0, layout.wide), view(step, layout.mix_at, layout.wide)
    fixed = fixed_inputs(layout, graph, first)
    multiply(
        hidden, own, fixed, at(mix, layout.sum_count, 0), rows, layout.fixed_count, layout.wide
    )
    multiply(hidden, hidden, sums, mix, rows, layout.sum_count, layout.wide)
    return finish_hidden(layout, step, layout.kinds, hidden, rows)


@inline
def decoder_hidden(layout: Any, step: np.ndarray, scratch: Scratch, latent: Any, rows: int) -> Any:
    """The decoder's last hidden layer (equation 9) for the chunk `latent`."""
    hidden, weights = (
        view(scratch.hidden, 0, layout.wide),
        view(step, layout.decoder_at, layout.wide),
    )
    multiply(
        hidden, repeated(weights, layout.width), latent, weights, rows, layout.width, layout.wide
    )
    return finish_hidden(layout, step, layout.kinds + 1, hidden, rows)
