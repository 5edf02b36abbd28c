"""The message passing of equations 5 to 8, on gather and segment_sum."""

from typing import Any

import keras
import numpy as np
from keras import ops

from dss_tf.layers.step_mlp import Mlp, StepMlp, affine
from dss_tf.tensor import Tensor

MESSAGE_GAIN = 0.3  # Sums of several messages would otherwise swamp the update's other inputs.


@keras.saving.register_keras_serializable("dss_tf")
class MessagePassing(keras.layers.Layer):
    """From H⁰ = 0, returns H¹ to Hᵏ as `[steps, N, width]`.

    Each block has `depth` dense layers. As in the authors' code, and unlike equations 6 and 7,
    all three edge blocks take (H_i, H_j, a_ij) for the entry A_ij.
    """

    def __init__(
        self,
        steps: int,
        width: int,
        depth: int,
        activation: str,
        alpha: float,
        edge_features: int,
        node_features: int,
        **kwargs: Any,
    ) -> None:
        super().__init__(**kwargs)
        self.width, self.alpha = width, alpha
        self.edge_features, self.node_features = edge_features, node_features

        def block(inputs: int, name: str) -> StepMlp:
            return StepMlp(
                steps, [inputs] + [width] * depth, activation, name=name, dtype=self.dtype_policy
            )

        self.outgoing = block(2 * width + edge_features, "outgoing")
        self.incoming = block(2 * width + edge_features, "incoming")
        self.loop = block(2 * width + edge_features, "loop")
        self.update = block(4 * width + node_features, "update")
        self.built = True

    @property
    def blocks(self) -> list[StepMlp]:
        return [self.outgoing, self.incoming, self.loop, self.update]

    def initialise(self, rng: np.random.Generator) -> None:
        for block in self.blocks:
            block.initialise(rng, last_gain=1.0 if block is self.update else MESSAGE_GAIN)

    def call(
        self,
        senders: Tensor,
        receivers: Tensor,
        a: Tensor,
        b: Tensor,
        edge_weights: Tensor = 1.0,
        factored: bool = True,
    ) -> Tensor:
        """`a` and `b` are normalised. An edge of weight 0, `[E, 1]`, is padding.

        `factored=False` computes the same messages as the original does, an edge at a time.
        """
        count = ops.shape(b)[0]
        is_loop = ops.cast(ops.equal(senders, receivers), b.dtype)[:, None]
        loops, links = edge_weights * is_loop, edge_weights * (1 - is_loop)
        messages = self._factored if factored else self._unfactored

        h, history = ops.zeros((count, self.width), b.dtype), []
        for outgoing, incoming, loop, update in zip(
            *(x.by_step() for x in self.blocks), strict=True
        ):
            sent, received, own = messages((outgoing, incoming, loop), h, senders, receivers, a)
            sums = [
                self.aggregate(sent, senders, links, count),  # Equation 5.
                self.aggregate(received, receivers, links, count),  # Equation 6.
                self.aggregate(own, senders, loops, count),  # Equation 7.
            ]
            h = h + self.alpha * update(ops.concatenate([h, *sums, b], axis=1))  # Equation 68.
            history.append(h)
        return ops.stack(history)

    def aggregate(self, messages: Tensor, nodes: Tensor, weights: Tensor, count: Tensor) -> Tensor:
        """What each of `count` nodes gets from its `messages`. Those of weight 0 do not count."""
        return ops.segment_sum(weights * messages, nodes, count)

    def _unfactored(
        self, blocks: tuple[Mlp, ...], h: Tensor, senders: Tensor, receivers: Tensor, a: Tensor
    ) -> list[Tensor]:
        ends = [ops.take(h, senders, axis=0), ops.take(h, receivers, axis=0)]
        inputs = ops.concatenate([*ends, a], axis=1)
        return [block(inputs) for block in blocks]

    def _factored(
        self, blocks: tuple[Mlp, ...], h: Tensor, senders: Tensor, receivers: Tensor, a: Tensor
    ) -> list[Tensor]:
        """A first layer is linear, so H is projected once a node and not once an edge."""
        first, d = ops.concatenate([block.layers[0] for block in blocks], axis=1), self.width
        hidden = (
            ops.take(ops.matmul(h, first[:d]), senders, axis=0)
            + ops.take(ops.matmul(h, first[d : 2 * d]), receivers, axis=0)
            + affine(a, first[2 * d :])
        )
        return [block.after_first(hidden[:, n * d : (n + 1) * d]) for n, block in enumerate(blocks)]

    def get_config(self) -> dict[str, Any]:
        return super().get_config() | {
            "steps": self.update.steps,
            "width": self.width,
            "depth": len(self.update.stacks),
            "activation": self.update.activation,
            "alpha": self.alpha,
            "edge_features": self.edge_features,
            "node_features": self.node_features,
        }
