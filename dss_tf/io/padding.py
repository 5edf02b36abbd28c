"""The original implementation's arrays: one sample a row, padded with trailing zeros.

`A` is `[G, max_edges, 2 + d_A]`, a row being (i, j, values); `B` is `[G, max_nodes, d_B]` and
`U` is `[G, max_nodes, d_U]`. Any other name is an extra, except `counts`, `[G, 1, 2]`, which holds
each sample's nodes and edges: in a user's problem a real row may be all zeros.

The elements "cells" are `elements.cells.corners`, `.features` and `.geometry`. The corners count
nodes from 1, so that a row of zeros is padding.
"""

import numpy as np

from dss_tf.elements import PARTS, Elements
from dss_tf.errors import InputError
from dss_tf.graph import InteractionGraph
from dss_tf.instances import Instances, filled_rows

Arrays = dict[str, np.ndarray]
COUNTS = "counts"
ELEMENTS = "elements."
OF_GRAPH = ("A", "B", "U", COUNTS)


def pad(instances: Instances, counts: bool = False) -> Arrays:
    graph = instances.graph
    owner = graph.graph_of_node[graph.senders]
    shift = graph.offsets[owner]
    entries = np.column_stack([graph.senders - shift, graph.receivers - shift, graph.edges])
    edge_counts = np.bincount(owner, minlength=len(graph.sizes))
    arrays = {
        "A": _padded(entries[np.argsort(owner, kind="stable")], edge_counts),
        "B": _padded(graph.nodes, graph.sizes),
    }
    if counts:
        arrays[COUNTS] = np.column_stack([graph.sizes, edge_counts])[:, None]
    if instances.states is not None:
        arrays["U"] = _padded(instances.states, graph.sizes)
    for name, own in graph.elements.items():
        owner = graph.graph_of_node[own.corners[:, 0]]
        order = np.argsort(owner, kind="stable")
        lengths = np.bincount(owner, None, len(graph.sizes))
        parts = vars(own) | {"corners": own.corners - graph.offsets[owner, None] + 1}
        arrays |= {
            f"{ELEMENTS}{name}.{x}": _padded(parts[x][order], lengths) for x in own.kind.widths
        }
    return arrays | instances.extras


def is_extra(name: str) -> bool:
    return name not in OF_GRAPH and not name.startswith(ELEMENTS)


def unpad(arrays: Arrays, keep_padding: bool = False) -> Instances:
    """Drop the padding, or keep it as the original does: as nodes, and as loops on node 0."""
    entries, nodes, states = arrays["A"], arrays["B"], arrays.get("U")
    ends = entries[..., :2]
    last_used = ends.max(axis=(1, 2), initial=0)
    if not (ends.min(initial=0) >= 0 and last_used.max() < nodes.shape[1]):
        wrong = ends[~((ends >= 0) & (ends < nodes.shape[1]))][0]
        raise InputError(f"A names node {wrong:g}, but B has nodes 0 to {nodes.shape[1] - 1}.")
    if keep_padding:
        edge_counts = np.full(len(entries), entries.shape[1])
        sizes = np.full(len(nodes), nodes.shape[1])
    elif COUNTS in arrays:
        sizes, edge_counts = arrays[COUNTS][:, 0].astype(int).T
    else:
        edge_counts = _lengths(entries)
        # A last node whose features are all zero is real if an edge names it.
        sizes = np.maximum(_lengths(nodes), last_used.astype(int) + 1)
    rows = np.concatenate([own[:count] for own, count in zip(entries, edge_counts, strict=True)])
    real = filled_rows(sizes, nodes.shape[1])
    shift = np.repeat(np.cumsum(sizes) - sizes, edge_counts)
    graph = InteractionGraph(
        rows[:, 0] + shift,
        rows[:, 1] + shift,
        rows[:, 2:],
        nodes[real],
        sizes,
        _elements(arrays, sizes),
    )
    if states is not None and not np.isfinite(states).all():
        raise InputError("U holds NaN or infinity.")
    return Instances(
        graph,
        None if states is None else states[real].astype(np.float64),
        {name: array for name, array in arrays.items() if is_extra(name)},
    )


def _elements(arrays: Arrays, sizes: np.ndarray) -> dict[str, Elements]:
    found = {}
    for name in sorted({key.split(".")[1] for key in arrays if key.startswith(ELEMENTS)}):
        corners, *others = (arrays.get(f"{ELEMENTS}{name}.{part}") for part in PARTS)
        if corners is None or any(x is not None and x.shape[1] != corners.shape[1] for x in others):
            raise InputError(
                f"The arrays of the elements {name!r} lack corners, or differ in rows."
            )
        real = corners.any(axis=2)
        sample = np.nonzero(real)[0]
        if not ((corners[real] >= 1) & (corners[real] <= sizes[sample, None])).all():
            raise InputError(f"The elements {name!r} name a node outside their sample.")
        shifted = corners[real] - 1 + (np.cumsum(sizes) - sizes)[sample, None]
        found[name] = Elements(shifted, *(x if x is None else x[real] for x in others))
    return found


def _padded(rows: np.ndarray, counts: np.ndarray) -> np.ndarray:
    array = np.zeros((len(counts), counts.max(), rows.shape[1]))
    array[filled_rows(counts, counts.max())] = rows
    return array


def _lengths(array: np.ndarray) -> np.ndarray:
    """Each sample's row count without its trailing rows of zeros."""
    samples, rows, columns = array.shape
    if rows * columns == 0:
        return np.zeros(samples, dtype=int)
    backwards = array.reshape(samples, -1)[:, ::-1] != 0
    return np.where(backwards.any(axis=1), rows - backwards.argmax(axis=1) // columns, 0)
