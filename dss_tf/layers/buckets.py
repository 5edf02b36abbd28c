"""Pad a batch to one of a few shapes, since XLA compiles anew for each shape that it sees."""

import numpy as np

from dss_tf.elements import PARTS, element_names

BUCKETS_AN_OCTAVE = 4  # Wastes at most a fifth of a batch.
SMALLEST = 64


def bucket(count: int) -> int:
    """The smallest padded size that holds `count`."""
    count = max(count, SMALLEST)
    unit = 2 ** (count.bit_length() - 1) // BUCKETS_AN_OCTAVE
    return -(-count // unit) * unit


def pad_to_bucket(inputs: dict[str, np.ndarray]) -> dict[str, np.ndarray]:
    """Append one graph that holds the padding, then empty graphs, with weights that mute them.

    Padding copies real features, so that a loss which divides by one of them stays finite.
    """
    nodes, edges, graphs = len(inputs["nodes"]), len(inputs["edges"]), len(inputs["sizes"])
    node_bucket, edge_bucket = bucket(nodes + 1), bucket(edges)
    # Spread over the padding nodes: a GPU adds into one address an edge at a time.
    loops = nodes + np.arange(edge_bucket - edges, dtype=np.int32) % (node_bucket - nodes)
    sizes = np.zeros(bucket(graphs + 1), np.int32)
    sizes[:graphs], sizes[graphs] = inputs["sizes"], node_bucket - nodes
    padded = {
        "senders": np.concatenate([inputs["senders"], loops]),
        "receivers": np.concatenate([inputs["receivers"], loops]),
        "edges": _cycled(inputs["edges"], edge_bucket),
        "sizes": sizes,
        "edge_weights": (np.arange(edge_bucket) < edges).astype(np.float32)[:, None],
        "node_weights": (np.arange(node_bucket) < nodes).astype(np.float32)[:, None],
        "graph_weights": (np.arange(len(sizes)) < graphs).astype(np.float32)[:, None],
    }
    for name in element_names(inputs):
        # Muted copies of real elements: on the padding's nodes they could be degenerate.
        count = len(inputs[f"{name}_corners"])
        own = inputs.keys() & {f"{name}_{part}" for part in PARTS}
        padded |= {key: _cycled(inputs[key], bucket(count)) for key in own}
        padded[f"{name}_kept"] = (np.arange(bucket(count)) < count).astype(np.float32)[:, None]
    by_node = {name: _cycled(inputs[name], node_bucket) for name in inputs.keys() - padded.keys()}
    return padded | by_node


def _cycled(rows: np.ndarray, count: int) -> np.ndarray:
    return np.resize(rows, (count, rows.shape[1]))
