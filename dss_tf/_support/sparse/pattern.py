"""The entries that a batch of equally large graphs has between them."""

from typing import NamedTuple

import numpy as np

from dss_tf._support.simd import kernel
from dss_tf.graph import InteractionGraph

TABLE_NODES = 2048  # Up to here a table of all pairs is faster than sorting the entries.


class SharedPattern(NamedTuple):
    """The union of the graphs' entries, sorted by row and then column, with the diagonal."""

    size: int  # Nodes in each graph.
    rows: np.ndarray  # [P]
    columns: np.ndarray  # [P]
    diagonal: np.ndarray  # [size], places in the pattern.
    slot_of_edge: np.ndarray  # [E], a place in the pattern.
    graph_of_edge: np.ndarray  # [E]


def shared_pattern(graph: InteractionGraph) -> SharedPattern | None:
    """None if the graphs differ in size."""
    size = int(graph.sizes[0])
    if (graph.sizes != size).any():
        return None
    if size <= TABLE_NODES:
        keys, slots, owners = _by_table(graph.senders, graph.receivers, size)
    else:
        owners, rows = np.divmod(graph.senders, size)
        pairs = rows.astype(np.int64) * size + graph.receivers % size
        keys = np.union1d(pairs, np.arange(size) * (size + 1))
        slots = np.searchsorted(keys, pairs).astype(np.int32)
    rows, columns = np.divmod(keys, size)
    return SharedPattern(size, rows, columns, np.flatnonzero(rows == columns), slots, owners)


@kernel
def _by_table(senders: np.ndarray, receivers: np.ndarray, size: int) -> tuple[np.ndarray, ...]:
    table = np.zeros(size * size, np.int32)
    slots, owners = np.empty(len(senders), np.int32), np.empty(len(senders), np.int32)
    for node in range(size):
        table[node * (size + 1)] = 1
    owner = first = 0
    for edge in range(len(senders)):
        if not first <= senders[edge] < first + size:  # Rare: edges mostly come graph by graph.
            owner = senders[edge] // size
            first = owner * size
        pair = np.uint64((senders[edge] - first) * size + receivers[edge] - first)
        slots[edge], owners[edge], table[pair] = pair, owner, 1
    keys = np.flatnonzero(table)
    for slot in range(len(keys)):
        table[keys[slot]] = slot
    for edge in range(len(senders)):
        slots[edge] = table[np.uint32(slots[edge])]
    return keys, slots, owners
