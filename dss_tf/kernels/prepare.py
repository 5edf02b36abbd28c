"""Cut a batch into groups of whole graphs, and renumber and sort each for the kernels."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
from numba import njit

from dss_tf._support.simd import Constants, aligned_zeros, kernel
from dss_tf.kernels.layout import CHUNK, INCOMING, LOOP, OUTGOING

GROUP_NODES = 384  # A group closes once it has this many, so small graphs share their padding.
CACHED_NODES = 2048  # Up to here a graph's arrays stay in the second-level cache in any order.
WINDOW = 512  # Beyond, nodes follow a breadth-first order and are sorted only within windows.
DEGREE_CLASSES = 12

allocating = njit(error_model="numpy", no_cpython_wrapper=True, no_cfunc_wrapper=True)


class Groups(NamedTuple):
    """A batch with its edges by group. Each group is about the size that stays in cache."""

    senders: np.ndarray
    receivers: np.ndarray
    edges: np.ndarray
    nodes: np.ndarray
    scaling: np.ndarray  # As in `EngineSettings`.
    bounds: np.ndarray  # [groups + 1, 3]: each group's first node, first edge and first row.


class Prepared(NamedTuple):
    """Rows are nodes in the kernel's order, padded to whole chunks with isolated nodes."""

    order: np.ndarray  # [nodes]: each row's node.
    starts: np.ndarray  # [kinds * rows + 1]: the edges of (kind, row) begin at kind * rows + row.
    others: np.ndarray  # [messages]: the row at each edge's far end, times `far_stride`.
    values: np.ndarray  # [messages, d_A], normalised.
    fixed: np.ndarray  # [rows * fixed_count]: the normalised B, then the degrees.
    rows: int


def group(graph: Sequence[np.ndarray], scaling: np.ndarray) -> tuple[Groups, bool]:
    """From an `InteractionGraph`'s five arrays. It also says whether any edge is a self-loop."""
    kinds = (np.int32, np.int32, np.float64, np.float64, np.int32)
    senders, receivers, edges, nodes, sizes = map(_read_only, graph, kinds)
    bounds, in_order, has_loops = _bounds(senders, receivers, sizes)
    if not in_order:
        order = np.argsort(senders, kind="stable")
        return group([senders[order], receivers[order], edges[order], nodes, sizes], scaling)
    return Groups(senders, receivers, edges, nodes, scaling, bounds), has_loops


def _read_only(array: np.ndarray, dtype: type) -> np.ndarray:
    """One array type for every caller, so that each kernel compiles once."""
    array = np.ascontiguousarray(array, dtype).view()
    array.flags.writeable = False
    return array


@kernel
def _bounds(
    senders: np.ndarray, receivers: np.ndarray, sizes: np.ndarray
) -> tuple[np.ndarray, bool, bool]:
    bounds = np.zeros((len(sizes) + 1, 3), np.int64)
    count = low = high = edge = 0
    in_order = True
    for graph in range(len(sizes)):
        high += sizes[graph]
        if high - low >= GROUP_NODES or graph == len(sizes) - 1:
            while edge < len(senders) and senders[np.uint64(edge)] < high:
                in_order &= senders[np.uint64(edge)] >= low
                edge += 1
            bounds[count + 1, 0], bounds[count + 1, 1] = high, edge
            bounds[count + 1, 2] = bounds[count, 2] + (high - low + CHUNK - 1) // CHUNK * CHUNK
            count, low = count + 1, high
    has_loops = False
    for edge in range(len(senders)):
        has_loops |= senders[edge] == receivers[edge]
    return bounds[: count + 1], in_order, has_loops


@allocating
def prepare(layout: Constants, groups: Groups, number: int) -> Prepared:
    first_node, first_edge, first_row = groups.bounds[number]
    last_node, last_edge, last_row = groups.bounds[number + 1]
    own, count, rows = slice(first_edge, last_edge), last_node - first_node, last_row - first_row
    senders, receivers, edges = groups.senders[own], groups.receivers[own], groups.edges[own]
    nodes, scaling = groups.nodes[first_node:last_node], groups.scaling
    degrees = np.zeros((3, count), np.uint32)
    for edge in range(len(senders)):
        i, j = np.uint32(senders[edge] - first_node), np.uint32(receivers[edge] - first_node)
        if i == j:
            degrees[LOOP, i] += 1
        else:
            degrees[OUTGOING, i] += 1
            degrees[INCOMING, j] += 1
    order = _node_order(senders, receivers, first_node, degrees)

    row_of = np.empty(count, np.uint32)
    fixed = aligned_zeros(rows * layout.fixed_count)
    # Shifted by one, so that filling in the edges moves each entry to its final value.
    starts = np.zeros(layout.kinds * rows + 2, np.uint32)
    for row in range(count):
        node, place = order[row], row * layout.fixed_count
        row_of[node] = row
        for feature in range(layout.node_features):
            column = layout.edge_features + feature
            centred = nodes[node, feature] - scaling[0, column]
            fixed[place + feature] = centred * scaling[1, column]
        for kind in range(layout.kinds):
            fixed[place + layout.node_features + kind] = degrees[kind, node]
            starts[kind * rows + row + 2] = degrees[kind, node]
    _accumulate(starts)

    others = np.empty(starts[-1], np.uint32)
    values = np.empty((starts[-1], layout.edge_features), np.float32)
    for edge in range(len(senders)):
        i = row_of[np.uint32(senders[edge] - first_node)]
        j = row_of[np.uint32(receivers[edge] - first_node)]
        if i == j:
            at_i = at_j = np.uint64(LOOP * rows + i + 1)
        else:
            at_i, at_j = np.uint64(OUTGOING * rows + i + 1), np.uint64(INCOMING * rows + j + 1)
        from_i, from_j = starts[at_i], starts[at_j]
        starts[at_i], starts[at_j] = from_i + 1, from_j + 1
        others[from_i], others[from_j] = j * layout.far_stride, i * layout.far_stride
        for feature in range(layout.edge_features):
            value = (edges[edge, feature] - scaling[0, feature]) * scaling[1, feature]
            values[from_i, feature] = values[from_j, feature] = value
    return Prepared(order, starts, others, values, fixed, rows)


@allocating
def _accumulate(counts: np.ndarray) -> None:
    total = 0
    for place in range(len(counts)):
        total += counts[place]
        counts[place] = total


@allocating
def _node_order(
    senders: np.ndarray, receivers: np.ndarray, first_node: int, degrees: np.ndarray
) -> np.ndarray:
    """Neighbours in the order share their degrees, so that the edge loops' ends are predicted."""
    count = degrees.shape[1]
    if count > CACHED_NODES:
        nearby, window = _breadth_first(senders, receivers, first_node, degrees), WINDOW
    else:
        nearby, window = np.empty(count, np.uint32), count
        for node in range(count):
            nearby[node] = node
    order, classes = np.empty(count, np.uint32), np.empty(count, np.uint32)
    for node in range(count):
        outgoing = min(degrees[OUTGOING, node], DEGREE_CLASSES - 1)
        classes[node] = outgoing * DEGREE_CLASSES + min(degrees[INCOMING, node], DEGREE_CLASSES - 1)
    for low in range(0, count, window):
        places = np.zeros(DEGREE_CLASSES * DEGREE_CLASSES + 1, np.uint32)
        for node in nearby[low : low + window]:
            places[classes[node] + 1] += 1
        _accumulate(places)
        for node in nearby[low : low + window]:
            order[low + places[classes[node]]] = node
            places[classes[node]] += 1
    return order


@allocating
def _breadth_first(
    senders: np.ndarray, receivers: np.ndarray, first_node: int, degrees: np.ndarray
) -> np.ndarray:
    count = degrees.shape[1]
    order, starts = np.empty(count, np.uint32), np.zeros(count + 2, np.uint32)
    for node in range(count):
        starts[node + 2] = degrees[OUTGOING, node] + degrees[INCOMING, node]
    _accumulate(starts)
    neighbours = np.empty(starts[-1], np.uint32)
    for edge in range(len(senders)):
        i, j = np.uint32(senders[edge] - first_node), np.uint32(receivers[edge] - first_node)
        if i != j:
            neighbours[starts[i + 1]], neighbours[starts[j + 1]] = j, i
            starts[i + 1] += 1
            starts[j + 1] += 1
    seen = np.zeros(count, np.bool_)
    visited = found = 0
    for root in range(count):
        if not seen[root]:
            seen[root], order[found] = True, root
            found += 1
        while visited < found:
            current = order[visited]
            visited += 1
            for other in neighbours[starts[current] : starts[current + 1]]:
                if not seen[other]:
                    seen[other], order[found] = True, other
                    found += 1
    return order
