"""The forward pass. All the steps of one group of graphs run before the next, in cache."""

import numpy as np

from dss_tf._support.simd import Constants, kernel, multiply, routine
from dss_tf._support.simd.views import aligned_zeros, at, load, store, view
from dss_tf.kernels import blocks
from dss_tf.kernels.blocks import Scratch, Step
from dss_tf.kernels.layout import FORWARD_CHUNK
from dss_tf.kernels.prepare import Groups, Prepared, prepare


@kernel
def forward(
    layout: Constants, packed: np.ndarray, groups: Groups, history: np.ndarray, states: np.ndarray
) -> None:
    """Write the last `states.shape[1]` steps' decoded states.

    A non-empty `history` receives H before and after every step.
    """
    for number in range(len(groups.bounds) - 1):
        graph, (low, _, first_row) = prepare(layout, groups, number), groups.bounds[number]
        if len(history):
            latent, stride = history[first_row * (len(packed) + 1) * layout.wide :], graph.rows
        else:
            latent, stride = aligned_zeros(graph.rows * layout.wide), 0
        scratch = blocks.new_scratch(layout, graph.rows)
        _run_steps(layout, packed, graph, scratch, latent, stride, states[low:])


@routine
def _run_steps(
    layout: Constants,
    packed: np.ndarray,
    graph: Prepared,
    scratch: Scratch,
    latent: np.ndarray,
    stride: int,
    states: np.ndarray,
) -> None:
    """H moves `stride` rows on with each step; with no stride it is updated in place."""
    for place in range(stride * layout.wide):
        latent[place] = 0
    first_decoded, out = len(packed) - states.shape[1], view(scratch.state, 0, layout.state_stride)
    for number in range(len(packed)):
        step = Step(packed[number], graph, scratch)
        before = view(latent, number * stride * layout.wide, layout.wide)
        if number > 0:  # H and its projections start as zeros.
            blocks.project_far(layout, step, before)
        update = view(step.weights, layout.update_at, layout.wide)
        decoder = view(step.weights, layout.state_at, layout.state_stride)
        for first in range(0, graph.rows, FORWARD_CHUNK):
            old, new = at(before, first, 0), at(before, stride + first, 0)
            hidden = blocks.update_hidden(layout, step, old, first, FORWARD_CHUNK)
            bias = load(update, layout.width, layout.wide)
            for row in range(FORWARD_CHUNK):
                store(new, row, load(old, row, layout.wide) + bias)
            multiply(new, new, hidden, update, FORWARD_CHUNK, layout.width, layout.wide)
            if number >= first_decoded:
                hidden = blocks.decoder_hidden(layout, step, new, FORWARD_CHUNK)
                blocks.dense(layout, out, hidden, decoder, FORWARD_CHUNK, layout.state_stride)
                for row, node in enumerate(graph.order[first : first + FORWARD_CHUNK]):
                    for feature in range(layout.state_features):
                        value = scratch.state[row * layout.state_stride + feature]
                        states[node, np.uint64(number - first_decoded), feature] = value
