"""The backward pass: the gradient of the packed weights, given that of every decoded state.

Only H is kept from the forward pass. The rest is recomputed a chunk at a time, which costs
less than writing it to memory and reading it back. `d_x` is the gradient of x.
"""

from typing import NamedTuple

import numpy as np

from dss_tf._support.simd import Constants, Lanes, View, full, if_above, inline, kernel, routine
from dss_tf._support.simd.product import multiply
from dss_tf._support.simd.views import (
    aligned_zeros,
    at,
    copy_matrix,
    load,
    outer,
    store,
    transposed,
    view,
)
from dss_tf.kernels import blocks
from dss_tf.kernels.blocks import SLOPE, Scratch, Step, edge_layer, middle_layer, new_scratch
from dss_tf.kernels.layout import CHUNK, IDENTITY, LEAKY_RELU, LOOP, RELU, TANH
from dss_tf.kernels.prepare import Groups, Prepared, prepare


class Transposes(NamedTuple):
    """One step's matrices, transposed, so that going backwards is a product of the same kind."""

    far: np.ndarray
    own: np.ndarray
    mix: np.ndarray
    update: np.ndarray
    middle: np.ndarray
    decoder: np.ndarray
    state: np.ndarray


class Adjoint(NamedTuple):
    """The gradients of a `Step`'s weights and scratch, in the same places."""

    weights: np.ndarray
    scratch: Scratch
    transposes: Transposes


class Work(NamedTuple):
    graph: Prepared
    scratch: Scratch
    d_scratch: Scratch
    history: np.ndarray
    d_latent: np.ndarray
    transposes: Transposes


@kernel
def backward(
    layout: Constants, packed: np.ndarray, groups: Groups, history: np.ndarray, d_states: np.ndarray
) -> np.ndarray:
    """The arguments are those of `forward`, with the history that it wrote."""
    d_packed = aligned_zeros(packed.size).reshape(packed.shape)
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
    for number in range(len(groups.bounds) - 1):
        graph, (low, _, first_row) = prepare(layout, groups, number), groups.bounds[number]
        scratch, d_scratch = new_scratch(layout, graph.rows), new_scratch(layout, graph.rows)
        latent = history[first_row * (len(packed) + 1) * layout.wide :]
        d_latent = aligned_zeros(graph.rows * layout.wide)
        work = Work(graph, scratch, d_scratch, latent, d_latent, transposes)
        _reverse_steps(layout, packed, d_packed, work, d_states[low:])
    return d_packed


@routine
def _reverse_steps(
    layout: Constants, packed: np.ndarray, d_packed: np.ndarray, work: Work, d_states: np.ndarray
) -> None:
    graph, d_latent = work.graph, view(work.d_latent, 0, layout.wide)
    for number in range(len(packed) - 1, -1, -1):
        step = Step(packed[number], graph, work.scratch)
        adjoint = Adjoint(d_packed[number], work.d_scratch, work.transposes)
        _transpose(layout, step.weights, work.transposes)
        before = view(work.history, number * graph.rows * layout.wide, layout.wide)
        blocks.project_far(layout, step, before)
        for first in range(0, graph.rows, CHUNK):
            nodes, d_chunk = graph.order[first : first + CHUNK], at(d_latent, first, 0)
            for row in range(CHUNK):
                for feature in range(layout.state_features):
                    value = d_states[nodes[row], number, feature] if row < len(nodes) else 0
                    work.d_scratch.state[row * layout.state_stride + feature] = value
            _decoder(layout, step, adjoint, at(before, graph.rows + first, 0), d_chunk)
            _update(layout, step, adjoint, at(before, first, 0), d_chunk, first)
        for first in range(0, graph.rows, CHUNK):
            _far(layout, adjoint, at(before, first, 0), at(d_latent, first, 0), first)


@inline
def _activation(layout: Constants, output: Lanes, d_output: Lanes) -> Lanes:
    if layout.activation == LEAKY_RELU:
        return if_above(output, 0.0, d_output, d_output * SLOPE)
    if layout.activation == RELU:
        return if_above(output, 0.0, d_output, 0.0)
    if layout.activation == IDENTITY:
        return d_output
    return d_output * (1.0 - output * output)


@inline
def _dense(layout: Constants, d_layer: View, x: View, d_out: View, rows: int, columns: int) -> None:
    """Add to the gradient of a `blocks.dense` layer's weights."""
    multiply(d_layer, d_layer, transposed(x), d_out, layout.width, rows, columns)
    d_bias = load(d_layer, layout.width, columns)
    for row in range(rows):
        d_bias += load(d_out, row, columns)
    store(d_layer, layout.width, d_bias)


@inline
def _hidden(
    layout: Constants, adjoint: Adjoint, block: int, last: View, d_last: View, rows: int
) -> View:
    """From the gradient of a block's last hidden layer to that of its first, before activation."""
    values, d_values = last, d_last
    for layer in range(layout.middle, -1, -1):
        for row in range(rows):
            output, d_output = load(values, row, layout.wide), load(d_values, row, layout.wide)
            store(d_values, row, _activation(layout, output, d_output))
        if layer > 0:
            values, d_inputs = at(values, -rows, 0), at(d_values, -rows, 0)
            d_layer = middle_layer(layout, adjoint.weights, block, layer - 1)
            _dense(layout, d_layer, values, d_values, rows, layout.wide)
            place = (block * layout.middle + layer - 1) * layout.width * layout.wide
            back = view(adjoint.transposes.middle, place, layout.wide)
            multiply(d_inputs, None, d_values, back, rows, layout.width, layout.wide)
            d_values = d_inputs
    return d_values


@inline
def _decoder(layout: Constants, step: Step, adjoint: Adjoint, latent: View, d_latent: View) -> None:
    d_weights, d_scratch, transposes = adjoint
    last = blocks.decoder_hidden(layout, step, latent, CHUNK)
    d_state = view(d_scratch.state, 0, layout.state_stride)
    d_layer = view(d_weights, layout.state_at, layout.state_stride)
    _dense(layout, d_layer, last, d_state, CHUNK, layout.state_stride)
    d_last = view(d_scratch.hidden, layout.middle * CHUNK * layout.wide, layout.wide)
    back = view(transposes.state, 0, layout.wide)
    multiply(d_last, None, d_state, back, CHUNK, layout.state_features, layout.wide)

    d_hidden = _hidden(layout, adjoint, layout.kinds + 1, last, d_last, CHUNK)
    d_first_layer = view(d_weights, layout.decoder_at, layout.wide)
    _dense(layout, d_first_layer, latent, d_hidden, CHUNK, layout.wide)
    back = view(transposes.decoder, 0, layout.wide)
    multiply(d_latent, d_latent, d_hidden, back, CHUNK, layout.width, layout.wide)


@inline
def _update(
    layout: Constants, step: Step, adjoint: Adjoint, latent: View, d_latent: View, first: int
) -> None:
    d_weights, d_scratch, transposes = adjoint
    last = blocks.update_hidden(layout, step, latent, first, CHUNK)
    d_layer = view(d_weights, layout.update_at, layout.wide)
    _dense(layout, d_layer, last, d_latent, CHUNK, layout.wide)
    d_last = view(d_scratch.hidden, layout.middle * CHUNK * layout.wide, layout.wide)
    back = view(transposes.update, 0, layout.wide)
    multiply(d_last, None, d_latent, back, CHUNK, layout.width, layout.wide)
    d_hidden = _hidden(layout, adjoint, layout.kinds, last, d_last, CHUNK)

    sums = transposed(view(step.scratch.sums, 0, layout.sum_stride))
    fixed = transposed(view(step.graph.fixed, first * layout.fixed_count, layout.fixed_count))
    d_mix = view(d_weights, layout.mix_at, layout.wide)
    d_fixed = at(d_mix, layout.sum_count, 0)
    multiply(d_mix, d_mix, sums, d_hidden, layout.sum_count, CHUNK, layout.wide)
    multiply(d_fixed, d_fixed, fixed, d_hidden, layout.fixed_count, CHUNK, layout.wide)
    d_sums = view(d_scratch.sums, 0, layout.sum_stride)
    mix_back = view(transposes.mix, 0, layout.sum_stride)
    multiply(d_sums, None, d_hidden, mix_back, CHUNK, layout.width, layout.sum_columns)

    # Left to right: each store's idle lanes are overwritten by the next part of the row.
    d_own = view(d_scratch.own, 0, layout.own_gradient_stride)
    for row in range(CHUNK):
        store(d_own, row, load(d_hidden, row, layout.wide))
    for kind in range(layout.kinds):
        _messages(layout, step, adjoint, kind, first)
    d_projection = view(d_weights, layout.own_at, layout.own_stride)
    _dense(layout, d_projection, latent, d_own, CHUNK, layout.own_stride)
    back = view(transposes.own, 0, layout.wide)
    multiply(d_latent, d_latent, d_own, back, CHUNK, layout.own_count, layout.wide)


@inline
def _messages(layout: Constants, step: Step, adjoint: Adjoint, kind: int, first: int) -> None:
    graph, scratch, d_scratch = step.graph, step.scratch, adjoint.scratch
    own = view(scratch.own, (1 + kind) * layout.width, layout.own_stride)
    d_own = view(d_scratch.own, (1 + kind) * layout.width, layout.own_gradient_stride)
    d_sums = view(d_scratch.sums, kind * layout.width, layout.sum_stride)
    values = view(graph.values, 0, layout.edge_features)
    last = view(scratch.message, layout.middle * layout.wide, layout.wide)
    d_last = view(d_scratch.message, layout.middle * layout.wide, layout.wide)
    starts = graph.starts[kind * graph.rows + first :]
    d_edge = load(edge_layer(layout, adjoint.weights, kind), 0, layout.edge_size)
    for row in range(CHUNK):
        projected, d_sum = load(own, row, layout.wide), load(d_sums, row, layout.wide)
        d_projected = full(0.0, layout.wide)
        edge, end = np.uint64(starts[row]), np.uint64(starts[row + 1])
        while edge != end:
            x = blocks.edge_input(layout, step, kind, edge) + projected
            output = blocks.message(layout, step, kind, x)
            if layout.middle == 0:
                d_input = _activation(layout, x if layout.activation != TANH else output, d_sum)
            else:
                store(d_last, 0, d_sum)
                d_input = load(_hidden(layout, adjoint, kind, last, d_last, 1), 0, layout.wide)
            d_projected += d_input
            d_edge += outer(values, edge, layout.edge_features, d_input)
            if kind != LOOP:
                d_far = blocks.far_end(layout, graph, d_scratch.far, kind, edge)
                store(d_far, 0, load(d_far, 0, layout.wide) + d_input)
            edge += np.uint64(1)
        store(d_own, row, d_projected)
    store(edge_layer(layout, adjoint.weights, kind), 0, d_edge)


@inline
def _far(layout: Constants, adjoint: Adjoint, latent: View, d_latent: View, first: int) -> None:
    d_far = view(adjoint.scratch.far, first * layout.far_stride, layout.far_stride)
    d_layer = view(adjoint.weights, layout.far_at, layout.far_stride)
    multiply(d_layer, d_layer, transposed(latent), d_far, layout.width, CHUNK, layout.far_stride)
    for kind in range(LOOP):
        back = view(adjoint.transposes.far, kind * layout.width * layout.wide, layout.wide)
        d_kind = at(d_far, 0, kind * layout.wide)
        multiply(d_latent, d_latent, d_kind, back, CHUNK, layout.width, layout.wide)
    for row in range(CHUNK):
        store(d_far, row, full(0.0, layout.far_stride))


@routine
def _transpose(layout: Constants, weights: np.ndarray, out: Transposes) -> None:
    d, wide, square = layout.width, layout.wide, layout.width * layout.wide
    for kind in range(LOOP):
        far = view(weights, layout.far_at + kind * wide, layout.far_stride)
        copy_matrix(out.far[kind * square :], wide, transposed(far), d, d)
    own, mix = view(weights, layout.own_at, layout.own_stride), view(weights, layout.mix_at, wide)
    copy_matrix(out.own, wide, transposed(own), layout.own_count, d)
    copy_matrix(out.mix, layout.sum_stride, transposed(mix), d, layout.sum_count)
    copy_matrix(out.update, wide, transposed(view(weights, layout.update_at, wide)), d, d)
    for layer in range((layout.kinds + 2) * layout.middle):
        middle = middle_layer(layout, weights, 0, layer)
        copy_matrix(out.middle[layer * square :], wide, transposed(middle), d, d)
    copy_matrix(out.decoder, wide, transposed(view(weights, layout.decoder_at, wide)), d, d)
    state = view(weights, layout.state_at, layout.state_stride)
    copy_matrix(out.state, wide, transposed(state), layout.state_features, d)
