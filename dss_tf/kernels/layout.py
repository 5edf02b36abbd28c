"""Where the kernels find a step's weights, once they are folded and padded into one row.

An edge block's first layer is linear, so each end's H is projected once a node: `own` for the
node that sums the message and `far` for the other. Its last layer is linear too, so it moves
past the sum and folds into the update block's first layer, as `mix`; its bias then counts once
an edge, which is why the degrees are inputs of that layer.

No lane idles for want of width. A dense layer works on a *tile*, `[features, CHUNK]`, with nodes
across the lanes. A *link* is both edges between a node and one neighbour, whose outgoing and
incoming messages alternate across the lanes.
"""

from dataclasses import dataclass
from functools import cache

import numpy as np

from dss_tf._support.simd import LANES, Constants, whole_vectors

IDENTITY, LEAKY_RELU, RELU, TANH = range(4)
ACTIVATION_CODES = {"leaky_relu": LEAKY_RELU, "relu": RELU, "tanh": TANH}
OUTGOING, INCOMING, LOOP = range(3)  # The kinds of message, equations 5 to 7.
CHUNK = 2 * LANES  # Nodes. Two vectors give a product enough sums to hide its latency.


@dataclass(frozen=True)
class Architecture:
    """What the compiled code depends on. The number of steps is not part of it."""

    width: int
    depth: int
    activation: str
    edge_features: int
    node_features: int
    state_features: int


@dataclass(frozen=True)
class EngineSettings:
    """All that the engine needs to know besides the weights.

    `scaling` is `[2, d_A + d_B]`: the means and the inverse deviations of equations 70 and 71.
    """

    architecture: Architecture
    alpha: float
    scaling: np.ndarray
    node_mixing: np.ndarray | None
    output_scale: np.ndarray


@cache
def layout_of(architecture: Architecture, loops: bool) -> Constants:
    """Sizes, strides, and offsets (`at`). Without `loops` the self-loop block costs nothing.

    A node's tile holds H, a row of ones, the normalised B and the degrees.
    """
    d, features, size = architecture.width, architecture.edge_features, 0
    middle, kinds = max(architecture.depth - 2, 0), 3 if loops else 2
    inputs, projected = d + 1 + architecture.node_features + kinds, (kinds + 2) * d

    def matrix(rows: int, columns: int, count: int = 1) -> Constants:
        nonlocal size
        stride = whole_vectors(columns)
        first, size = size, size + count * rows * stride
        return Constants(at=first, rows=rows, columns=columns, stride=stride)

    def messages(number: int, count: int) -> Constants:
        return Constants(
            number=number,
            count=count,
            wide=whole_vectors(count),
            own_at=2 * d * (1 + number),
            sums_at=number * whole_vectors(2 * d) * CHUNK,
            edge=matrix(features, count),
            middle=matrix(count + 1, count, middle),
            back=matrix(count, count, middle),  # The same transposed, for the backward pass.
            mix=matrix(d, count),
        )

    parts = {
        "links": messages(0, 2 * d),
        "loops": messages(1, d) if loops else None,
        "project": matrix(d + 1, projected),  # To `far`, and then each kind's `own`.
        "first": matrix(d, inputs),
        "hidden": matrix(d, d + 1, 2 * middle),  # The update's middle layers, then the decoder's.
        "update": matrix(d, d + 1),
        "decoder": matrix(d, d + 1),
        "state": matrix(architecture.state_features, d + 1),
    }
    sums = whole_vectors(2 * d) + loops * whole_vectors(d)
    work = sums + (middle + 1) * (d + 1)
    return Constants(
        **parts,
        size=size,
        width=d,
        middle=middle,
        kinds=kinds,
        activation=ACTIVATION_CODES[architecture.activation]
        if architecture.depth > 1
        else IDENTITY,
        edge_features=features,
        node_features=architecture.node_features,
        link_size=2 * features + 2,
        tile_size=whole_vectors(inputs) * CHUNK,
        hidden_at=sums * CHUNK,
        work_size=work * CHUNK,
        kept=whole_vectors(inputs) + work,  # For each node and step, by the backward pass.
    )
