"""Turn a list of entries into what the kernels walk: renumbered nodes and sorted edges."""

from typing import Any, NamedTuple

import numpy as np
from numba import njit

from dss_tf._support.simd import aligned_zeros
from dss_tf.kernels.layout import CHUNK, INCOMING, LOOP, OUTGOING

CACHED_NODES = 2048  # Up to here a graph's arrays stay in the second-level cache in any order.
WINDOW = 512  # Beyond, nodes follow a breadth-first order and are sorted only within windows.
DEGREE_CLASSES = 12

compiled = njit(error_model="numpy", no_cpython_wrapper=True, no_cfunc_wrapper=True)


class Prepared(NamedTuple):
    """Rows are nodes in the kernel's order, padded to whole chunks with isolated nodes."""

    order: np.ndarray  # [nodes]: each row's node.
    starts: np.ndarray  # [kinds * rows + 1]: the edges of (kind, row) begin at kind * rows + row.
    others: np.ndarray  # [messages]: the row at each edge's far end, times `far_stride`.
    values: np.ndarray  # [messages, d_A], normalised.
    fixed: np.ndarray  # [rows * fixed_count]: the normalised B, then the degrees.
    rows: int


@compiled
def padded_rows(nodes: int) -> int:
    return (nodes + CHUNK - 1) // CHUNK * CHUNK


@compiled
def prepare(
    layout: Any,
    senders: np.ndarray,
    receivers: np.ndarray,
    edges: np.ndarray,
    nodes: np.ndarray,
    first_node: int,
    scaling: np.ndarray,
) -> Prepared:
    """`scaling` holds the means, then the inverse deviations, of A's and then B's features."""
    count, rows = len(nodes), padded_rows(len(nodes))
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
            fixed[place + feature] = (nodes[node, feature] - scaling[0, column]) * scaling[
                1, column
            ]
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


@compiled
def _accumulate(counts: np.ndarray) -> None:
    total = 0
    for place in range(len(counts)):
        total += counts[place]
        counts[place] = total


@compiled
def _node_order(
    senders: np.ndarray, receivers: np.ndarray, first_node: int, degrees: np.ndarray
) -> np.ndarray:
    """Neighbours in the order share their degrees, so that the edge loops' ends are predicted."""
    count = degrees.shape[1]
    nearby = np.empty(count, np.uint32)
    if count > CACHED_NODES:
        _breadth_first(nearby, senders, receivers, first_node, degrees)
        window = WINDOW
    else:
        for node in range(count):
            nearby[node] = node
        window = count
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


@compiled
def _breadth_first(
    order: np.ndarray,
    senders: np.ndarray,
    receivers: np.ndarray,
    first_node: int,
    degrees: np.ndarray,
) -> None:
    count = len(order)
    starts = np.zeros(count + 2, np.uint32)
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
