"""Cut a batch into groups of whole graphs, and renumber and sort each for the kernels."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
from numba import njit

from dss_tf._support.simd import Constants, aligned_zeros, inline, kernel, routine
from dss_tf.kernels.layout import CHUNK, INCOMING, LOOP, OUTGOING

GROUP_NODES = 384  # A group closes once it has this many, so small graphs share their padding.
CACHED_NODES = 2048  # Up to here a graph's arrays stay in the second-level cache in any order.
WINDOW = 512  # Beyond, nodes follow a breadth-first order and are sorted only within windows.
DEGREE_CLASSES = 12
KEPT = -1
SPARE = 3  # The kind of a loop's second end, which nothing reads.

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
    starts: np.ndarray  # [2 * rows + 1]: each row's first link, and then each row's first loop.
    others: np.ndarray  # [links]: where the far end's projection begins.
    links: (
        np.ndarray
    )  # [links, d_A + 1, 2], flat: each way's normalised A, and 1 if that edge exists.
    tiles: np.ndarray  # With H at zero.
    rows: int


class Ends(NamedTuple):
    """The edges of each kind of message and node, which begin at `firsts[kind * nodes + node]`."""

    firsts: np.ndarray
    others: np.ndarray  # The node at each one's far end.
    values: np.ndarray  # The normalised A, flat.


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
    # Edges are placed in short passes, since a load waits for the addresses of earlier stores.
    lists, places = np.empty((2, len(senders)), np.uint32), np.empty((2, len(senders)), np.uint32)
    for edge in range(len(senders)):
        i, j = senders[edge] - first_node, receivers[edge] - first_node
        lists[0, edge] = i + count * (LOOP if i == j else OUTGOING)
        lists[1, edge] = j + count * (SPARE if i == j else INCOMING)
    sizes = np.zeros((SPARE + 1) * count, np.uint32)
    for edge in range(len(senders)):
        at_i, at_j = lists[0, edge], lists[1, edge]
        places[0, edge], places[1, edge] = from_i, from_j = sizes[at_i], sizes[at_j]
        sizes[at_i], sizes[at_j] = from_i + 1, from_j + 1
    degrees = sizes.reshape(-1, count)
    order = _node_order(senders, receivers, first_node, degrees)
    firsts = np.zeros(len(sizes) + 1, np.uint32)
    firsts[1:] = sizes
    _accumulate(firsts)

    row_of, tiles = np.empty(count, np.uint32), aligned_zeros(rows // CHUNK * layout.tile_size)
    for row, node in enumerate(order):
        row_of[node] = row
        place = row // CHUNK * layout.tile_size + row % CHUNK + layout.width * CHUNK
        tiles[place] = 1
        for feature in range(layout.node_features):
            column = layout.edge_features + feature
            centred = nodes[node, feature] - scaling[0, column]
            tiles[place + (1 + feature) * CHUNK] = centred * scaling[1, column]
        for kind in range(layout.kinds):
            tiles[place + (1 + layout.node_features + kind) * CHUNK] = degrees[kind, node]

    ends = Ends(
        firsts,
        np.empty(firsts[-1], np.uint32),
        np.empty(firsts[-1] * layout.edge_features, np.float32),
    )
    for way in range(2):
        for edge in range(len(senders)):
            places[way, edge] += firsts[lists[way, edge]]
    for edge in range(len(senders)):
        from_i, from_j = places[0, edge], places[1, edge]
        ends.others[from_i] = receivers[edge] - first_node
        ends.others[from_j] = senders[edge] - first_node
        for feature in range(layout.edge_features):
            value = (edges[edge, feature] - scaling[0, feature]) * scaling[1, feature]
            ends.values[np.uint64(from_i * layout.edge_features + feature)] = value
            ends.values[np.uint64(from_j * layout.edge_features + feature)] = value
    starts, others = np.empty(2 * rows + 1, np.uint32), np.empty(len(ends.others), np.uint32)
    links = np.empty(len(others) * layout.link_size, np.float32)
    graph = Prepared(order, starts, others, links, tiles, rows)
    _link(layout, graph, ends, np.full(count, -1))
    for link in range(starts[rows]):
        others[link] = row_of[others[link]] * layout.project.stride
    return graph


@routine
def _link(layout: Constants, graph: Prepared, ends: Ends, waiting: np.ndarray) -> None:
    """An incoming edge joins the link that is `waiting` for one from its neighbour, if any is."""
    count, starts, made = len(graph.order), graph.starts, 0
    for row, node in enumerate(graph.order):
        starts[row] = first = made
        for end in _ends_of(ends, node):
            waiting[ends.others[end]] = made
            _put(layout, graph, made, ends, end, (1, 0))
            made += 1
        for end in _ends_of(ends, count + node):
            link, waiting[ends.others[end]] = waiting[ends.others[end]], -1
            if link >= first:
                _put(layout, graph, link, ends, end, (KEPT, 1))
            else:
                _put(layout, graph, made, ends, end, (0, 1))
                made += 1
    for row in range(count, graph.rows + 1):
        starts[row] = made
    for row in range(graph.rows if layout.kinds > LOOP else 0):
        for end in _ends_of(ends, LOOP * count + graph.order[row] if row < count else -1):
            _put(layout, graph, made, ends, end, (1, 1))
            made += 1
        starts[graph.rows + row + 1] = made


@inline
def _ends_of(ends: Ends, place: int) -> range:
    if place < 0:
        return range(np.uint64(0), np.uint64(0))
    return range(
        np.uint64(ends.firsts[np.uint64(place)]), np.uint64(ends.firsts[np.uint64(place + 1)])
    )


@inline
def _put(
    layout: Constants, graph: Prepared, link: int, ends: Ends, end: int, ways: tuple[int, int]
) -> None:
    """Each way of the link gets the edge (1), gets none (0), or is `KEPT`."""
    graph.others[np.uint64(link)] = ends.others[end]
    for way, exists in enumerate(ways):
        for feature in range(layout.edge_features + 1 if exists != KEPT else 0):
            value = np.float32(exists)
            if exists and feature < layout.edge_features:
                value = ends.values[end * np.uint64(layout.edge_features) + np.uint64(feature)]
            graph.links[np.uint64(link * layout.link_size + 2 * feature + way)] = value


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
