"""The forward pass for graphs that share a pattern, such as one grid's scenarios.

Sixteen graphs lie across the vector lanes, so that no lane idles and an edge's far end is the
same in all of them. A node's row holds one vector a feature. An edge that a graph lacks is
masked, not zeroed, since a zeroed edge would still send a message through the biases.
"""

from typing import NamedTuple

import numpy as np

from dss_tf._support.simd import LANES, Constants, Lanes, View, full, inline, kernel, routine
from dss_tf._support.simd.product import multiply
from dss_tf._support.simd.threads import run_tasks, shares
from dss_tf._support.simd.views import aligned_zeros, at, entry, load, store, transposed, view
from dss_tf._support.sparse.pattern import shared_pattern
from dss_tf.graph import InteractionGraph
from dss_tf.kernels.blocks import activate
from dss_tf.kernels.layout import LOOP

LEAST_USE = 0.7  # Of the lanes. Below it, putting features across the lanes is faster.
MAX_NODES = 2048  # Beyond these, sixteen graphs overflow the cache or a row the registers.
MAX_WIDTH = 32


class Stacked(NamedTuple):
    """A batch, in blocks of `LANES` graphs."""

    starts: np.ndarray  # The messages of (kind, node) begin at kind * nodes + node.
    messages: np.ndarray  # [messages, 2]: the slot in the pattern, and the node at the far end.
    values: np.ndarray  # [blocks, slots, d_A + 1, LANES]: the normalised A, and then the mask.
    nodes: np.ndarray  # [graphs, nodes, d_B]
    scaling: np.ndarray


class Buffers(NamedTuple):
    """`latent` and `hidden` end each node's row with a vector of ones, for the biases."""

    latent: np.ndarray
    far: np.ndarray
    fixed: np.ndarray  # Each node's normalised B and degrees.
    own: np.ndarray
    sums: np.ndarray
    hidden: np.ndarray
    edge_weights: np.ndarray  # One step's, each spread over a vector.
    state: np.ndarray


def decode_across_lanes(
    layout: Constants,
    packed: np.ndarray,
    scaling: np.ndarray,
    graph: InteractionGraph,
    decoded_steps: int,
    threads: int,
) -> np.ndarray | None:
    """As `forward`, or None if the batch does not suit."""
    count = len(graph.sizes)
    blocks = -(-count // LANES)
    fits = layout.middle == 0 and layout.width <= MAX_WIDTH and graph.sizes[0] <= MAX_NODES
    pattern = shared_pattern(graph) if fits and count >= LEAST_USE * LANES else None
    if pattern is None:
        return None
    i, j = pattern.rows, pattern.columns
    is_loop = i == j
    slots_used = len(i) if layout.kinds > LOOP else len(i) - pattern.size
    if len(graph.edges) < LEAST_USE * slots_used * blocks * LANES:
        return None
    values = aligned_zeros(blocks * len(i) * (layout.edge_features + 1) * LANES)
    values = values.reshape(blocks, len(i), -1, LANES)
    if _fill(values, graph.edges, pattern.slot_of_edge, pattern.graph_of_edge, scaling):
        return None

    links, loops, size = np.flatnonzero(~is_loop), np.flatnonzero(is_loop), pattern.size
    slots = np.concatenate([links, links, loops])  # Outgoing, incoming, loop.
    lists = np.concatenate([i[links], size + j[links], 2 * size + i[loops]])
    order = np.argsort(lists, kind="stable")
    starts = np.searchsorted(lists[order], np.arange(3 * size + 1))
    messages = np.stack([slots, np.concatenate([j[links], i[links], i[loops]])], axis=1)[order]

    batch = Stacked(starts, messages, values, graph.nodes.reshape(count, size, -1), scaling)
    states = np.empty((count, size, decoded_steps, layout.state_features), np.float32)
    tasks = shares(blocks, threads)
    run_tasks(lambda x: _forward(layout, packed, batch, x.start, x.stop, states), tasks, threads)
    return states.reshape(-1, *states.shape[2:])


@kernel
def _fill(
    out: np.ndarray, edges: np.ndarray, slots: np.ndarray, owners: np.ndarray, scaling: np.ndarray
) -> bool:
    """Write `Stacked.values`, and say whether any entry repeats."""
    values, size, features = out.reshape(-1), out.shape[1], edges.shape[1]
    repeats = False
    for edge in range(len(edges)):
        block, lane = np.uint32(owners[edge]) // LANES, np.uint32(owners[edge]) % LANES
        place = (block * size + slots[edge]) * (features + 1) * LANES + lane
        for feature in range(features):
            value = (edges[edge, feature] - scaling[0, feature]) * scaling[1, feature]
            values[np.uint64(place + feature * LANES)] = value
        repeats |= values[np.uint64(place + features * LANES)] != 0
        values[np.uint64(place + features * LANES)] = 1
    return repeats


@kernel
def _forward(
    layout: Constants, packed: np.ndarray, batch: Stacked, first: int, last: int, states: np.ndarray
) -> None:
    size, row = states.shape[1], layout.lane_row
    buffers = Buffers(
        aligned_zeros(size * (row + LANES)),
        aligned_zeros(2 * size * row),
        aligned_zeros(size * layout.fixed_count * LANES),
        aligned_zeros(layout.own_count * LANES),
        aligned_zeros(layout.sum_count * LANES),
        aligned_zeros(row + LANES),
        aligned_zeros(layout.kinds * layout.edge_features * row),
        aligned_zeros(layout.state_features * LANES),
    )
    for block in range(first, last):
        _start_block(layout, batch, block, buffers)
        _run_steps(layout, packed, batch, block, buffers, states[block * LANES :][:LANES])


@routine
def _start_block(layout: Constants, batch: Stacked, block: int, buffers: Buffers) -> None:
    starts, messages, scaling = batch.starts, batch.messages, batch.scaling
    values, nodes = batch.values[block], batch.nodes[block * LANES :][:LANES]
    size, ones = nodes.shape[1], full(1.0, LANES)
    store(view(buffers.hidden, 0, LANES), layout.width, ones)
    for node in range(size):
        latent = view(buffers.latent, node * (layout.lane_row + LANES), LANES)
        store(latent, 0, full(0.0, layout.lane_row))
        store(latent, layout.width, ones)
        first = node * layout.fixed_count * LANES
        for feature in range(layout.node_features):
            column = layout.edge_features + feature
            for lane in range(len(nodes)):
                value = (nodes[lane, node, feature] - scaling[0, column]) * scaling[1, column]
                buffers.fixed[first + feature * LANES + lane] = value
        for kind in range(layout.kinds):
            degree = full(0.0, LANES)
            for message in range(starts[kind * size + node], starts[kind * size + node + 1]):
                edge = _edge(layout, values, messages[message, 0])
                degree += load(edge, layout.edge_features, LANES)
            store(view(buffers.fixed, first, LANES), layout.node_features + kind, degree)


@inline
def _edge(layout: Constants, values: np.ndarray, slot: int) -> View:
    return view(values, slot * (layout.edge_features + 1) * LANES, LANES)


@routine
def _run_steps(
    layout: Constants,
    packed: np.ndarray,
    batch: Stacked,
    block: int,
    buffers: Buffers,
    states: np.ndarray,
) -> None:
    size, row, d = states.shape[1], layout.lane_row, layout.width
    own, hidden = view(buffers.own, 0, LANES), view(buffers.hidden, 0, LANES)
    sums, first_decoded = view(buffers.sums, 0, LANES), len(packed) - states.shape[2]
    for number in range(len(packed)):
        step = packed[number]
        _project_far(layout, step, buffers, size)
        own_weights = transposed(view(step, layout.own_at, layout.own_stride))
        mix = transposed(view(step, layout.mix_at, layout.wide))
        update = transposed(view(step, layout.update_at, layout.wide))
        for node in range(size):
            latent = view(buffers.latent, node * (row + LANES), LANES)
            multiply(own, None, own_weights, latent, layout.own_count, layout.with_bias, LANES)
            for kind in range(layout.kinds):
                store(sums, kind * d, _aggregate(layout, batch, block, buffers, kind, node))
            fixed = view(buffers.fixed, node * layout.fixed_count * LANES, LANES)
            multiply(hidden, own, at(mix, 0, layout.sum_count), fixed, d, layout.fixed_count, LANES)
            multiply(hidden, hidden, mix, sums, d, layout.sum_count, LANES)
            store(hidden, 0, activate(layout, load(hidden, 0, row)))
            multiply(latent, latent, update, hidden, d, layout.with_bias, LANES)
            if number >= first_decoded:
                _decode(layout, step, buffers, latent)
                for lane in range(len(states)):
                    for feature in range(layout.state_features):
                        value = buffers.state[feature * LANES + lane]
                        states[lane, node, number - first_decoded, feature] = value


@inline
def _project_far(layout: Constants, step: np.ndarray, buffers: Buffers, size: int) -> None:
    row, d = layout.lane_row, layout.width
    edge, spread = view(step, layout.edge_at, layout.wide), view(buffers.edge_weights, 0, LANES)
    for feature in range(layout.kinds * layout.edge_features):
        for column in range(d):
            store(spread, feature * d + column, full(entry(edge, feature, column), LANES))
    for node in range(size):
        latent = view(buffers.latent, node * (row + LANES), LANES)
        for kind in range(LOOP):
            weights = transposed(view(step, layout.far_at + kind * layout.wide, layout.far_stride))
            far = view(buffers.far, (kind * size + node) * row, LANES)
            multiply(far, None, weights, latent, d, d, LANES)


@inline
def _aggregate(
    layout: Constants, batch: Stacked, block: int, buffers: Buffers, kind: int, node: int
) -> Lanes:
    row, size, values = layout.lane_row, batch.nodes.shape[1], batch.values[block]
    starts = batch.starts[kind * size + node :]
    messages = batch.messages[starts[0] : starts[1]]
    own, far = view(buffers.own, (1 + kind) * row, row), view(buffers.far, kind * size * row, row)
    weights = view(buffers.edge_weights, kind * layout.edge_features * row, row)
    total = full(0.0, row)
    for message in range(len(messages)):
        edge, x = _edge(layout, values, messages[message, 0]), load(own, 0, row)
        if kind != LOOP:
            x += load(far, messages[message, 1], row)
        for feature in range(layout.edge_features):
            x += load(weights, feature, row) * load(edge, feature, LANES)
        total += activate(layout, x) * load(edge, layout.edge_features, LANES)
    return total


@inline
def _decode(layout: Constants, step: np.ndarray, buffers: Buffers, latent: View) -> None:
    hidden, state = view(buffers.hidden, 0, LANES), view(buffers.state, 0, LANES)
    first = transposed(view(step, layout.decoder_at, layout.wide))
    multiply(hidden, None, first, latent, layout.width, layout.with_bias, LANES)
    store(hidden, 0, activate(layout, load(hidden, 0, layout.lane_row)))
    last = transposed(view(step, layout.state_at, layout.state_stride))
    multiply(state, None, last, hidden, layout.state_features, layout.with_bias, LANES)
