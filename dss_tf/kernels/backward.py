"""The backward pass: the gradient of the packed weights, given that of every decoded state.

Only H is kept from the forward pass. The rest is recomputed a chunk at a time, which costs
less than writing it to memory and reading it back.
"""

from typing import Any, NamedTuple

import numpy as np

from dss_tf._support.simd import (
    aligned_zeros,
    at,
    entry,
    full,
    inline,
    kernel,
    load,
    multiply,
    outer,
    store,
    transposed,
    view,
    where_positive,
)
from dss_tf.kernels.blocks import (
    SLOPE,
    Scratch,
    decoder_hidden,
    edge_input,
    edge_weights,
    far_end,
    fixed_inputs,
    message,
    middle_layer,
    new_scratch,
    project_far,
    update_hidden,
)
from dss_tf.kernels.forward import holding_buffers
from dss_tf.kernels.layout import CHUNK, IDENTITY, LEAKY_RELU, LOOP, RELU, TANH
from dss_tf.kernels.prepare import Prepared, prepare


class Transposes(NamedTuple):
    """One step's matrices, transposed, so that going backwards is a product of the same kind."""

    far: np.ndarray
    own: np.ndarray
    mix: np.ndarray
    update: np.ndarray
    middle: np.ndarray
    decoder: np.ndarray
    state: np.ndarray


class Work(NamedTuple):
    values: Scratch
    gradients: Scratch  # Of the same quantities, in the same places.
    latent_gradient: np.ndarray
    transposes: Transposes


@kernel
def backward(
    layout: Any,
    packed: np.ndarray,
    scaling: np.ndarray,
    senders: np.ndarray,
    receivers: np.ndarray,
    edges: np.ndarray,
    nodes: np.ndarray,
    groups: np.ndarray,
    history: np.ndarray,
    state_gradients: np.ndarray,
) -> np.ndarray:
    """The arguments are those of `forward`, with the history that it wrote."""
    total = aligned_zeros(packed.size).reshape(packed.shape)
    square = layout.width * layout.wide
    transposes = Transposes(
        aligned_zeros(2 * square),
        aligned_zeros(layout.own_count * layout.wide),
        aligned_zeros(layout.width * layout.sum_stride),
        aligned_zeros(square),
        aligned_zeros((layout.kinds + 2) * layout.middle * square),
        aligned_zeros(square),
        aligned_zeros(layout.state_features * layout.wide),
    )
    for group in range(len(groups) - 1):
        low, first_edge, first_row = groups[group]
        high, last_edge, _ = groups[group + 1]
        own = slice(first_edge, last_edge)
        graph = prepare(
            layout, senders[own], receivers[own], edges[own], nodes[low:high], low, scaling
        )
        values, gradients = new_scratch(layout, graph.rows), new_scratch(layout, graph.rows)
        work = Work(values, gradients, aligned_zeros(graph.rows * layout.wide), transposes)
        latent = history[first_row * (len(packed) + 1) * layout.wide :]
        _undo_steps(layout, packed, total, graph, work, latent, state_gradients[low:high])
    return total


@holding_buffers
def _undo_steps(
    layout: Any,
    packed: np.ndarray,
    total: np.ndarray,
    graph: Prepared,
    work: Work,
    latent: np.ndarray,
    state_gradients: np.ndarray,
) -> None:
    d_latent = view(work.latent_gradient, 0, layout.wide)
    for number in range(len(packed) - 1, -1, -1):
        step, d_step = packed[number], total[number]
        _transpose_step(layout, step, work.transposes)
        before = view(latent, number * graph.rows * layout.wide, layout.wide)
        project_far(layout, step, before, work.values.far, graph.rows)
        for first in range(0, graph.rows, CHUNK):
            nodes, d_chunk = graph.order[first : first + CHUNK], at(d_latent, first, 0)
            for row in range(CHUNK):
                for feature in range(layout.state_features):
                    value = state_gradients[nodes[row], number, feature] if row < len(nodes) else 0
                    work.gradients.state[row * layout.state_stride + feature] = value
            _undo_decoder(layout, step, d_step, work, at(before, graph.rows + first, 0), d_chunk)
            _undo_update(layout, step, d_step, graph, work, at(before, first, 0), d_chunk, first)
        for first in range(0, graph.rows, CHUNK):
            _undo_far(layout, d_step, work, at(before, first, 0), at(d_latent, first, 0), first)


@inline
def _through_activation(layout: Any, output: Any, gradient: Any) -> Any:
    if layout.activation == LEAKY_RELU:
        return where_positive(output, gradient, gradient * SLOPE)
    if layout.activation == RELU:
        return where_positive(output, gradient, 0.0)
    if layout.activation == IDENTITY:
        return gradient
    return gradient * (1.0 - output * output)


@inline
def _add_layer_gradient(
    layout: Any, d_weights: Any, inputs: Any, d_outputs: Any, rows: int, columns: int
) -> None:
    """For a layer of `width` inputs, whose bias is its next row."""
    multiply(d_weights, d_weights, transposed(inputs), d_outputs, layout.width, rows, columns)
    d_bias = load(d_weights, layout.width, columns)
    for row in range(rows):
        d_bias += load(d_outputs, row, columns)
    store(d_weights, layout.width, d_bias)


@inline
def _undo_hidden(
    layout: Any, d_step: np.ndarray, work: Work, block: int, hidden: Any, d_hidden: Any, rows: int
) -> None:
    """From the gradient of a block's last hidden layer to that of its first, before activation."""
    for layer in range(layout.middle, -1, -1):
        values, d_values = at(hidden, layer * rows, 0), at(d_hidden, layer * rows, 0)
        for row in range(rows):
            output, gradient = load(values, row, layout.wide), load(d_values, row, layout.wide)
            store(d_values, row, _through_activation(layout, output, gradient))
        if layer > 0:
            d_weights = middle_layer(layout, d_step, block, layer - 1)
            _add_layer_gradient(
                layout, d_weights, at(values, -rows, 0), d_values, rows, layout.wide
            )
            place = (block * layout.middle + layer - 1) * layout.width * layout.wide
            back = view(work.transposes.middle, place, layout.wide)
            multiply(at(d_values, -rows, 0), None, d_values, back, rows, layout.width, layout.wide)


@inline
def _undo_last_layer(
    layout: Any,
    d_step: np.ndarray,
    work: Work,
    block: int,
    d_outputs: Any,
    back: np.ndarray,
    outputs: int,
) -> Any:
    """From the gradient of a node block's outputs to that of its first layer."""
    hidden = view(work.values.hidden, 0, layout.wide)
    d_hidden = view(work.gradients.hidden, 0, layout.wide)
    d_last = at(d_hidden, layout.middle * CHUNK, 0)
    multiply(d_last, None, d_outputs, view(back, 0, layout.wide), CHUNK, outputs, layout.wide)
    _undo_hidden(layout, d_step, work, block, hidden, d_hidden, CHUNK)
    return d_hidden


@inline
def _undo_decoder(
    layout: Any, step: np.ndarray, d_step: np.ndarray, work: Work, latent: Any, d_latent: Any
) -> None:
    hidden = decoder_hidden(layout, step, work.values, latent, CHUNK)
    d_state = view(work.gradients.state, 0, layout.state_stride)
    d_last = view(d_step, layout.state_at, layout.state_stride)
    _add_layer_gradient(layout, d_last, hidden, d_state, CHUNK, layout.state_stride)
    d_hidden = _undo_last_layer(
        layout,
        d_step,
        work,
        layout.kinds + 1,
        d_state,
        work.transposes.state,
        layout.state_features,
    )
    d_first = view(d_step, layout.decoder_at, layout.wide)
    _add_layer_gradient(layout, d_first, latent, d_hidden, CHUNK, layout.wide)
    back = view(work.transposes.decoder, 0, layout.wide)
    multiply(d_latent, d_latent, d_hidden, back, CHUNK, layout.width, layout.wide)


@inline
def _undo_update(
    layout: Any,
    step: np.ndarray,
    d_step: np.ndarray,
    graph: Prepared,
    work: Work,
    latent: Any,
    d_latent: Any,
    first: int,
) -> None:
    hidden = update_hidden(layout, step, graph, work.values, latent, first, CHUNK)
    d_last = view(d_step, layout.update_at, layout.wide)
    _add_layer_gradient(layout, d_last, hidden, d_latent, CHUNK, layout.wide)
    d_hidden = _undo_last_layer(
        layout, d_step, work, layout.kinds, d_latent, work.transposes.update, layout.width
    )

    sums = transposed(view(work.values.sums, 0, layout.sum_stride))
    d_mix = view(d_step, layout.mix_at, layout.wide)
    multiply(d_mix, d_mix, sums, d_hidden, layout.sum_count, CHUNK, layout.wide)
    fixed, d_fixed = transposed(fixed_inputs(layout, graph, first)), at(d_mix, layout.sum_count, 0)
    multiply(d_fixed, d_fixed, fixed, d_hidden, layout.fixed_count, CHUNK, layout.wide)
    d_sums = view(work.gradients.sums, 0, layout.sum_stride)
    back = view(work.transposes.mix, 0, layout.sum_stride)
    multiply(d_sums, None, d_hidden, back, CHUNK, layout.width, layout.sum_columns)

    # Left to right: each store's idle lanes are overwritten by the next part of the row.
    d_own = view(work.gradients.own, 0, layout.own_gradient_stride)
    for row in range(CHUNK):
        store(d_own, row, load(d_hidden, row, layout.wide))
    for kind in range(layout.kinds):
        _undo_messages(layout, step, d_step, graph, work, kind, first)
    d_weights = view(d_step, layout.own_at, layout.own_stride)
    _add_layer_gradient(layout, d_weights, latent, d_own, CHUNK, layout.own_stride)
    own_back = view(work.transposes.own, 0, layout.wide)
    multiply(d_latent, d_latent, d_own, own_back, CHUNK, layout.own_count, layout.wide)


@inline
def _undo_messages(
    layout: Any,
    step: np.ndarray,
    d_step: np.ndarray,
    graph: Prepared,
    work: Work,
    kind: int,
    first: int,
) -> None:
    own = view(work.values.own, (1 + kind) * layout.width, layout.own_stride)
    d_own = view(work.gradients.own, (1 + kind) * layout.width, layout.own_gradient_stride)
    d_sums = view(work.gradients.sums, kind * layout.width, layout.sum_stride)
    values = view(graph.values, 0, layout.edge_features)
    hidden = view(work.values.message, 0, layout.wide)
    d_hidden = view(work.gradients.message, 0, layout.wide)
    starts = graph.starts[kind * graph.rows + first :]
    d_edge = load(edge_weights(layout, d_step, kind), 0, layout.edge_size)
    for row in range(CHUNK):
        projected, d_sum = load(own, row, layout.wide), load(d_sums, row, layout.wide)
        d_projected = full(0.0, layout.wide)
        edge, end = np.uint64(starts[row]), np.uint64(starts[row + 1])
        while edge != end:
            x = edge_input(layout, step, graph, work.values, kind, edge) + projected
            output = message(layout, step, work.values, kind, x)
            if layout.middle == 0:
                d_input = _through_activation(
                    layout, x if layout.activation != TANH else output, d_sum
                )
            else:
                store(d_hidden, layout.middle, d_sum)
                _undo_hidden(layout, d_step, work, kind, hidden, d_hidden, 1)
                d_input = load(d_hidden, 0, layout.wide)
            d_projected += d_input
            d_edge += outer(values, edge, layout.edge_features, d_input)
            if kind != LOOP:
                d_far = far_end(layout, graph, work.gradients.far, kind, edge)
                store(d_far, 0, load(d_far, 0, layout.wide) + d_input)
            edge += np.uint64(1)
        store(d_own, row, d_projected)
    store(edge_weights(layout, d_step, kind), 0, d_edge)


@inline
def _undo_far(
    layout: Any, d_step: np.ndarray, work: Work, latent: Any, d_latent: Any, first: int
) -> None:
    d_far = view(work.gradients.far, first * layout.far_stride, layout.far_stride)
    d_weights = view(d_step, layout.far_at, layout.far_stride)
    multiply(
        d_weights, d_weights, transposed(latent), d_far, layout.width, CHUNK, layout.far_stride
    )
    for kind in range(LOOP):
        back = view(work.transposes.far, kind * layout.width * layout.wide, layout.wide)
        d_kind = at(d_far, 0, kind * layout.wide)
        multiply(d_latent, d_latent, d_kind, back, CHUNK, layout.width, layout.wide)
    for row in range(CHUNK):
        store(d_far, row, full(0.0, layout.far_stride))


@holding_buffers
def _transpose_step(layout: Any, step: np.ndarray, out: Transposes) -> None:
    d, wide, square = layout.width, layout.wide, layout.width * layout.wide
    for kind in range(LOOP):
        far = view(step, layout.far_at + kind * wide, layout.far_stride)
        _transpose(out.far[kind * square :], wide, far, d, d)
    _transpose(out.own, wide, view(step, layout.own_at, layout.own_stride), d, layout.own_count)
    _transpose(out.mix, layout.sum_stride, view(step, layout.mix_at, wide), layout.sum_count, d)
    _transpose(out.update, wide, view(step, layout.update_at, wide), d, d)
    for layer in range((layout.kinds + 2) * layout.middle):
        _transpose(out.middle[layer * square :], wide, middle_layer(layout, step, 0, layer), d, d)
    _transpose(out.decoder, wide, view(step, layout.decoder_at, wide), d, d)
    state = view(step, layout.state_at, layout.state_stride)
    _transpose(out.state, wide, state, d, layout.state_features)


@inline
def _transpose(out: np.ndarray, stride: int, matrix: Any, rows: int, columns: int) -> None:
    for row in range(rows):
        for column in range(columns):
            out[column * stride + row] = entry(matrix, row, column)
