"""The dense parts of one step, on one chunk of nodes."""

from typing import NamedTuple

import numpy as np

from dss_tf._support.simd import (
    Constants,
    Lanes,
    View,
    full,
    if_above,
    inline,
    larger,
    multiply,
    tanh,
)
from dss_tf._support.simd.views import aligned_zeros, at, load, repeated, store, transposed, view
from dss_tf.kernels.layout import CHUNK, IDENTITY, LEAKY_RELU, RELU
from dss_tf.kernels.prepare import Prepared, allocating

SLOPE = 0.2  # Of the leaky ReLU.
UPDATE, DECODER = range(2)


class Scratch(NamedTuple):
    projections: np.ndarray  # A row for every node. Its idle lanes hold values that nothing reads.
    work: np.ndarray  # A chunk's sums of messages, a row a node; then its hidden layers' tiles.
    turned: np.ndarray  # Rows that were a tile, or a tile that was rows.
    message: np.ndarray  # One link's hidden layers.
    state: np.ndarray  # A chunk's decoded tile.


class Step(NamedTuple):
    """The backward pass has a second one, with the gradients of these."""

    weights: np.ndarray  # Its row of the packed weights.
    graph: Prepared
    scratch: Scratch


@allocating
def new_scratch(layout: Constants, rows: int) -> Scratch:
    return Scratch(
        aligned_zeros(rows * layout.project.stride),
        aligned_zeros(layout.work_size + CHUNK * CHUNK),  # A transpose reads whole vectors of rows.
        aligned_zeros(max(layout.project.stride, layout.first.stride) * CHUNK),
        aligned_zeros((layout.middle + 1) * layout.links.wide),
        aligned_zeros(layout.state.rows * CHUNK),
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
def before_activation(layout: Constants, output: Lanes, d_output: Lanes) -> Lanes:
    """The gradient of `activate`'s input."""
    if layout.activation == LEAKY_RELU:
        return if_above(output, 0.0, d_output, d_output * SLOPE)
    if layout.activation == RELU:
        return if_above(output, 0.0, d_output, 0.0)
    if layout.activation == IDENTITY:
        return d_output
    return d_output * (1.0 - output * output)


@inline
def weights_of(step: Step, matrix: Constants, number: int) -> View:
    return view(step.weights, matrix.at + number * matrix.rows * matrix.stride, matrix.stride)


@inline
def dense(
    step: Step, layer: Constants, number: int, out: View, start: View | None, x: View
) -> None:
    multiply(out, start, weights_of(step, layer, number), x, layer.rows, layer.columns, CHUNK)


@inline
def finish(layout: Constants, step: Step, block: int, hidden: View) -> View:
    """Given a block's first layer in `hidden`, fill in every hidden layer and return the last."""
    for layer in range(layout.middle + 1):
        values = at(hidden, layer * layout.hidden.columns, 0)
        for row in range(layout.width):
            store(values, row, activate(layout, load(values, row, CHUNK)))
        store(values, layout.width, full(1.0, CHUNK))
        if layer < layout.middle:
            after = at(values, layout.hidden.columns, 0)
            dense(step, layout.hidden, block * layout.middle + layer, after, None, values)
    return at(hidden, layout.middle * layout.hidden.columns, 0)


@inline
def project(layout: Constants, step: Step, tiles: np.ndarray) -> None:
    """Every node's H, times the edge blocks' first layers."""
    layer, weights = layout.project, weights_of(step, layout.project, 0)
    for chunk in range(step.graph.rows // CHUNK):
        out = view(step.scratch.projections, chunk * CHUNK * layer.stride, layer.stride)
        nodes = transposed(view(tiles, chunk * layout.tile_size, CHUNK))
        multiply(
            out, repeated(weights, layout.width), nodes, weights, CHUNK, layout.width, layer.stride
        )


@inline
def decoder_hidden(layout: Constants, step: Step, tile: View) -> View:
    """The decoder's last hidden layer (equation 9)."""
    hidden = view(step.scratch.work, layout.hidden_at, CHUNK)
    dense(step, layout.decoder, 0, hidden, None, tile)
    return finish(layout, step, DECODER, hidden)
