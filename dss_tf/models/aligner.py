"""The siamese aligner of Azizian and Lelarge (2021)."""

from collections.abc import Callable, Mapping
from functools import cached_property

import keras
import numpy as np
from keras import ops

from dss_tf.layers.invariant.networks import FolkloreGnn, LinearGnn, MessageGnn
from dss_tf.layers.invariant.padding import keep_nodes, masked, standardise
from dss_tf.layers.invariant.perceptron import Perceptron
from dss_tf.models.pair_model import MATRICES, PairModel, row_cross_entropy, traced
from dss_tf.models.precision import in_policy
from dss_tf.models.stored import Signature
from dss_tf.tensor import Tensor

ENCODERS = {"fgnn": FolkloreGnn, "lgnn": LinearGnn, "mgnn": MessageGnn}
EMBEDDING = 64


@keras.saving.register_keras_serializable("dss_tf")
class Aligner(PairModel):
    """Maps adjacency matrices, `[batch, n, n]`, to embeddings E, `[batch, n, 64]`.

    One network embeds both graphs, and the rows of E₁E₂ᵀ are the logits of each node's match.
    """

    NETWORKS = tuple(ENCODERS)

    def __init__(
        self, network: str = "fgnn", width: int = 16, steps: int = 4, depth: int = 2
    ) -> None:
        super().__init__(network, width, steps, depth)
        with in_policy("float32", "An aligner"):
            self.encoder = ENCODERS[network](width, steps, depth)
            self.encoder.build(())
            self.head = Perceptron([2 * EMBEDDING, EMBEDDING])
            self.head.build((self.encoder.outputs,))
        self.built = True

    def call(self, adjacency: Tensor, present: Tensor | None = None) -> Tensor:
        keep = keep_nodes(present)
        features = standardise(self.encoder(adjacency, present=present), keep, 1)
        return masked(self.head(features), keep) * EMBEDDING**-0.25

    def example(self, first: Tensor, second: Tensor, hint: Tensor) -> Tensor:
        return ops.concatenate([first, second])

    def compute_loss(self, x: Tensor, y: Tensor, y_pred: Tensor, *_: object) -> Tensor:
        first, second = ops.split(y_pred, 2)
        return row_cross_entropy(ops.matmul(first, ops.swapaxes(second, 1, 2)), y)

    def scores(self, first: np.ndarray, second: np.ndarray) -> np.ndarray:
        """E₁E₂ᵀ for two adjacency matrices, whose sizes may differ."""
        return self._embed(first[None])[0] @ self._embed(second[None])[0].T

    @cached_property
    def _embed(self) -> Callable[..., list[np.ndarray]]:
        return traced(lambda adjacency: (self(adjacency)[0],), MATRICES)

    def serving_inputs(self) -> Signature:
        return {"adjacency": (MATRICES, "float32")}

    def serve(self, inputs: Mapping[str, Tensor]) -> dict[str, Tensor]:
        return {"embeddings": self(inputs["adjacency"])}
