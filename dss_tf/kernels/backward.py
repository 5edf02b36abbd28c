"""The backward pass: the gradient of the packed weights, given that of every decoded state.

The projections and the decoder are computed again, and the rest was kept. `d_x` is x's gradient.
"""

import numpy as np

from dss_tf._support.simd import Constants, View, full, inline, kernel, routine
from dss_tf._support.simd.product import multiply, transpose
from dss_tf._support.simd.views import aligned_zeros, at, load, store, transposed, view
from dss_tf.kernels import blocks
from dss_tf.kernels.blocks import Step, new_scratch, weights_of
from dss_tf.kernels.layout import CHUNK
from dss_tf.kernels.messages import reverse_messages
from dss_tf.kernels.prepare import Groups, prepare

Steps = tuple[Step, Step]  # A step, and its gradients.


@kernel
def backward(
    layout: Constants, packed: np.ndarray, groups: Groups, history: np.ndarray, d_states: np.ndarray
) -> np.ndarray:
    """The arguments are those of `forward`, with the history that it wrote."""
    d_packed = aligned_zeros(packed.size).reshape(packed.shape)
    for group in range(len(groups.bounds) - 1):
        graph, (low, _, first_row) = prepare(layout, groups, group), groups.bounds[group]
        scratch, d_scratch = new_scratch(layout, graph.rows), new_scratch(layout, graph.rows)
        own = history[first_row * (len(packed) + 1) * layout.kept :]
        d_latent = aligned_zeros(graph.rows * layout.width)
        for number in range(len(packed) - 1, -1, -1):
            steps = Step(packed[number], graph, scratch), Step(d_packed[number], graph, d_scratch)
            before = own[number * graph.rows * layout.kept :]
            _reverse(layout, steps, before, d_latent, d_states[low:, number])
    return d_packed


@routine
def _reverse(
    layout: Constants, steps: Steps, before: np.ndarray, d_latent: np.ndarray, d_states: np.ndarray
) -> None:
    (step, d_step), graph = steps, steps[0].graph
    after = before[graph.rows * layout.kept :]
    d_state = view(d_step.scratch.state, 0, CHUNK)
    d_first = view(d_step.scratch.work, layout.hidden_at, CHUNK)
    d_last = at(d_first, layout.middle * layout.hidden.columns, 0)
    blocks.project(layout, step, before)
    for chunk in range(graph.rows // CHUNK):
        old = view(before, chunk * layout.tile_size, CHUNK)
        new = view(after, chunk * layout.tile_size, CHUNK)
        nodes = graph.order[chunk * CHUNK :]
        d_tile = view(d_latent, chunk * CHUNK * layout.width, CHUNK)
        for row in range(CHUNK):
            for feature in range(layout.state.rows):
                value = d_states[nodes[row], feature] if row < len(nodes) else 0
                d_step.scratch.state[feature * CHUNK + row] = value
        last = blocks.decoder_hidden(layout, step, new)
        _dense(layout, steps, layout.state, 0, (last, d_state, None, d_last))
        _hidden(layout, steps, blocks.DECODER, last, d_last)
        _dense(layout, steps, layout.decoder, 0, (new, d_first, d_tile, d_tile))

        work = before[len(graph.tiles) + chunk * layout.work_size :]
        last = at(view(work, layout.hidden_at, CHUNK), layout.middle * layout.hidden.columns, 0)
        _dense(layout, steps, layout.update, 0, (last, d_tile, None, d_last))
        _hidden(layout, steps, blocks.UPDATE, last, d_last)
        _dense(layout, steps, layout.first, 0, (old, d_first, d_tile, d_tile))
        reverse_messages(layout, layout.links, steps, chunk * CHUNK, work)
        reverse_messages(layout, layout.loops, steps, chunk * CHUNK, work)

    layer, turned = layout.project, view(step.scratch.turned, 0, CHUNK)
    weights, d_weights = weights_of(step, layer, 0), weights_of(d_step, layer, 0)
    for chunk in range(graph.rows // CHUNK):
        old = view(before, chunk * layout.tile_size, CHUNK)
        d_tile = view(d_latent, chunk * CHUNK * layout.width, CHUNK)
        d_rows = view(d_step.scratch.projections, chunk * CHUNK * layer.stride, layer.stride)
        multiply(d_weights, d_weights, old, d_rows, layer.rows, CHUNK, layer.stride)
        transpose(turned, d_rows, CHUNK, layer.columns)
        multiply(d_tile, d_tile, weights, turned, layout.width, layer.columns, CHUNK)
        for row in range(CHUNK):
            store(d_rows, row, full(0.0, layer.stride))


@inline
def _dense(
    layout: Constants,
    steps: Steps,
    layer: Constants,
    number: int,
    tiles: tuple[View, View, View | None, View],
) -> None:
    """Back through `blocks.dense`, to its weights and to the first `width` of its inputs."""
    (step, d_step), (x, d_out, start, d_x) = steps, tiles
    rows, d_weights = view(step.scratch.turned, 0, layer.stride), weights_of(d_step, layer, number)
    transpose(rows, x, layer.stride, CHUNK)
    multiply(d_weights, d_weights, d_out, rows, layer.rows, CHUNK, layer.stride)
    back = transposed(weights_of(step, layer, number))
    multiply(d_x, start, back, d_out, layout.width, layer.rows, CHUNK)


@inline
def _hidden(layout: Constants, steps: Steps, block: int, values: View, d_values: View) -> None:
    """From the gradient of a block's last hidden layer to that of its first, before activation."""
    for layer in range(layout.middle - 1, -2, -1):
        for row in range(layout.width):
            output, d_output = load(values, row, CHUNK), load(d_values, row, CHUNK)
            store(d_values, row, blocks.before_activation(layout, output, d_output))
        if layer >= 0:
            values = at(values, -layout.hidden.columns, 0)
            d_inputs = at(d_values, -layout.hidden.columns, 0)
            tiles = values, d_values, None, d_inputs
            _dense(layout, steps, layout.hidden, block * layout.middle + layer, tiles)
            d_values = d_inputs
