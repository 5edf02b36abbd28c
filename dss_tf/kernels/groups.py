"""Cut a batch into groups of whole graphs, each about the size that stays in cache."""

from typing import NamedTuple

import numpy as np

from dss_tf._support.simd import kernel
from dss_tf._support.simd.threads import TASKS_A_THREAD
from dss_tf.kernels.layout import CHUNK

GROUP_NODES = 384  # A group closes once it has this many, so small graphs share their padding.


class Grouped(NamedTuple):
    arrays: tuple[np.ndarray, ...]  # Senders, receivers, edges and nodes, with edges by group.
    bounds: np.ndarray  # [groups + 1, 3]: each group's first node, first edge and first row.
    has_loops: bool

    def tasks(self, threads: int) -> list[np.ndarray]:
        count = len(self.bounds) - 1
        size = count if threads == 1 else -(-count // (threads * TASKS_A_THREAD))
        return [self.bounds[first : first + size + 1] for first in range(0, count, size)]


def group(
    senders: np.ndarray,
    receivers: np.ndarray,
    edges: np.ndarray,
    nodes: np.ndarray,
    sizes: np.ndarray,
) -> Grouped:
    arrays = [
        _read_only(senders, np.int32),
        _read_only(receivers, np.int32),
        _read_only(edges, np.float64),
        _read_only(nodes, np.float64),
    ]
    bounds, in_order, has_loops = _bounds(arrays[0], arrays[1], _read_only(sizes, np.int32))
    if not in_order:
        order = np.argsort(senders, kind="stable")
        return group(senders[order], receivers[order], edges[order], nodes, sizes)
    return Grouped(tuple(arrays), bounds, has_loops)


def _read_only(array: np.ndarray, dtype: type) -> np.ndarray:
    """One array type for every caller, so that each kernel compiles once."""
    array = np.ascontiguousarray(array, dtype)
    if array.flags.writeable:
        array = array.view()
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
