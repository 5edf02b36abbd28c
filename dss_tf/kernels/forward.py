"""The forward pass. All the steps of one group of graphs run before the next, in cache."""

from typing import Any

import numpy as np
from numba import njit

from dss_tf._support.simd import (
    aligned_zeros,
    at,
    inline,
    kernel,
    load,
    multiply,
    repeated,
    store,
    view,
)
from dss_tf.kernels.blocks import Scratch, decoder_hidden, new_scratch, project_far, update_hidden
from dss_tf.kernels.layout import FORWARD_CHUNK
from dss_tf.kernels.prepare import Prepared, prepare

# Not inlined: the caller must keep the buffers alive for as long as views of them are in use.
holding_buffers = njit(
    _nrt=False, error_model="numpy", no_cpython_wrapper=True, no_cfunc_wrapper=True
)


@kernel
def forward(
    layout: Any,
    packed: np.ndarray,
    scaling: np.ndarray,
    senders: np.ndarray,
    receivers: np.ndarray,
    edges: np.ndarray,
    nodes: np.ndarray,
    groups: np.ndarray,
    history: np.ndarray,
    states: np.ndarray,
) -> None:
    """Write the last `states.shape[1]` steps' decoded states for the given groups.

    Each row of `groups` holds a group's first node, first edge and first row; the last row
    holds the ends. A non-empty `history` receives H before and after every step.
    """
    for group in range(len(groups) - 1):
        low, first_edge, first_row = groups[group]
        high, last_edge, _ = groups[group + 1]
        own = slice(first_edge, last_edge)
        graph = prepare(
            layout, senders[own], receivers[own], edges[own], nodes[low:high], low, scaling
        )
        if len(history):
            latent, stride = history[first_row * (len(packed) + 1) * layout.wide :], graph.rows
        else:
            latent, stride = aligned_zeros(graph.rows * layout.wide), 0
        scratch = new_scratch(layout, graph.rows)
        _run_steps(layout, packed, graph, scratch, latent, stride, states[low:high])


@holding_buffers
def _run_steps(
    layout: Any,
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
    first_decoded = len(packed) - states.shape[1]
    for number in range(len(packed)):
        step = packed[number]
        before = view(latent, number * stride * layout.wide, layout.wide)
        if number > 0:  # H and its projections start as zeros.
            project_far(layout, step, before, scratch.far, graph.rows)
        weights = view(step, layout.update_at, layout.wide)
        for first in range(0, graph.rows, FORWARD_CHUNK):
            old, new = at(before, first, 0), at(before, stride + first, 0)
            hidden = update_hidden(layout, step, graph, scratch, old, first, FORWARD_CHUNK)
            bias = load(weights, layout.width, layout.wide)
            for row in range(FORWARD_CHUNK):
                store(new, row, load(old, row, layout.wide) + bias)
            multiply(new, new, hidden, weights, FORWARD_CHUNK, layout.width, layout.wide)
            if number >= first_decoded:
                _decode(layout, step, scratch, new)
                for row, node in enumerate(graph.order[first : first + FORWARD_CHUNK]):
                    for feature in range(layout.state_features):
                        value = scratch.state[row * layout.state_stride + feature]
                        states[node, np.uint64(number - first_decoded), feature] = value


@inline
def _decode(layout: Any, step: np.ndarray, scratch: Scratch, latent: Any) -> None:
    hidden = decoder_hidden(layout, step, scratch, latent, FORWARD_CHUNK)
    weights = view(step, layout.state_at, layout.state_stride)
    out, bias = view(scratch.state, 0, layout.state_stride), repeated(weights, layout.width)
    multiply(out, bias, hidden, weights, FORWARD_CHUNK, layout.width, layout.state_stride)
