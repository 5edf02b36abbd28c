"""Where the kernels find a step's weights, once they are folded and padded into one row.

An edge block's first layer is linear, so each end's H is projected once a node: `own` for the
node that sums the message and `far` for the other. Its last layer is linear too, so it moves
past the sum and folds into the update block's first layer, `mix`; its bias then counts once
an edge, which is why the degrees are inputs of `mix`.
"""

from dataclasses import dataclass
from functools import cache

import numpy as np

from dss_tf._support.simd import LANES, Constants, whole_vectors

IDENTITY, LEAKY_RELU, RELU, TANH = range(4)
ACTIVATION_CODES = {"leaky_relu": LEAKY_RELU, "relu": RELU, "tanh": TANH}
OUTGOING, INCOMING, LOOP = range(3)  # The kinds of message, equations 5 to 7.
# Nodes whose intermediate values stay in the first-level cache together. The backward pass
# gains from the larger size, since it reads and writes each weight's gradient once a chunk.
CHUNK, FORWARD_CHUNK = 16, 8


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
    """Sizes, row strides (`*_stride`) and offsets in a step's row (`*_at`).

    Without `loops` the self-loop block is left out, and costs nothing.
    """
    width, kinds = architecture.width, 3 if loops else 2
    wide = whole_vectors(width)
    fixed = architecture.node_features + kinds
    activation = ACTIVATION_CODES[architecture.activation] if architecture.depth > 1 else IDENTITY
    middle = max(architecture.depth - 2, 0)
    # The update's and the messages' own projections lie end to end, which fills idle lanes.
    own_stride = whole_vectors((1 + kinds) * width)
    state_stride = whole_vectors(architecture.state_features)
    parts = {
        "far": width * 2 * wide,
        "own": (width + 1) * own_stride,
        "edge": kinds * architecture.edge_features * wide,
        "mix": (kinds * width + fixed) * wide,
        "update": (width + 1) * wide,
        "middle": (kinds + 2) * middle * (width + 1) * wide,
        "decoder": (width + 1) * wide,
        "state": (width + 1) * state_stride,
    }
    offsets = np.cumsum([0, *parts.values()])
    return Constants(
        width=width,
        with_bias=width + 1,
        wide=wide,
        lane_row=width * LANES,
        kinds=kinds,
        middle=middle,
        activation=activation,
        edge_features=architecture.edge_features,
        edge_size=architecture.edge_features * wide,
        node_features=architecture.node_features,
        state_features=architecture.state_features,
        far_stride=2 * wide,
        own_count=(1 + kinds) * width,
        own_stride=own_stride,
        own_gradient_stride=own_stride + LANES,
        sum_count=kinds * width,
        sum_columns=whole_vectors(kinds * width),
        sum_stride=whole_vectors((kinds - 1) * width + wide),
        fixed_count=fixed,
        mix_count=kinds * width + fixed,
        state_stride=state_stride,
        size=offsets[-1],
        **{f"{name}_at": offset for name, offset in zip(parts, offsets, strict=False)},
    )
