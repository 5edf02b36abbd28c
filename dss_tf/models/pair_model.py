"""What the two alignment networks share: their settings, their batches and their loss."""

from collections.abc import Callable, Mapping
from typing import Any, ClassVar

import numpy as np
from keras import ops

from dss_tf.errors import InputError
from dss_tf.models import backend, replicas
from dss_tf.models.precision import in_policy
from dss_tf.models.stored import StoredModel
from dss_tf.tensor import Tensor

MATRICES = (None, None, None)
LARGEST = {"width": 512, "steps": 100, "depth": 10}


class PairModel(StoredModel):
    """Learns from pairs of graphs whose matching is known.

    A batch holds flat arrays, so that one traced step serves every size: `first`, `second` and
    `hint` are `[pairs · n · n]`, and `truth` is `[pairs · n]`.
    """

    NETWORKS: ClassVar[tuple[str, ...]]

    def __init__(self, network: str, width: int, steps: int, depth: int) -> None:
        super().__init__(name=network, dtype="float32")
        if network not in self.NETWORKS:
            raise InputError(f"The network must be {' or '.join(self.NETWORKS)}, not {network!r}.")
        self.network, self.width, self.steps, self.depth = network, width, steps, depth
        for name, largest in LARGEST.items():
            if not 1 <= getattr(self, name) <= largest:
                raise InputError(
                    f"`{name}` must be from 1 to {largest}, not {getattr(self, name)}."
                )

    def example(self, first: Tensor, second: Tensor, hint: Tensor) -> Tensor | dict[str, Tensor]:
        """What the model is called with in training."""
        raise NotImplementedError

    def scores(self, first: np.ndarray, second: np.ndarray) -> np.ndarray:
        """For two adjacency matrices, the logits of each node's match."""
        raise NotImplementedError

    def train_step(self, *arguments: Any) -> Any:
        *state, batch = arguments  # JAX passes the variables too.
        flat: Mapping[str, Tensor] = batch[0] if isinstance(batch, tuple) else batch
        n = ops.shape(flat["first"])[0] // ops.shape(flat["truth"])[0]
        matrices = [ops.reshape(flat[name], (-1, n, n)) for name in ("first", "second", "hint")]
        truth = ops.reshape(flat["truth"], (-1, n))
        return super().train_step(*state, (self.example(*matrices), truth))

    def get_config(self) -> dict[str, str | int]:
        names = ("format_version", "network", "width", "steps", "depth")
        return {name: getattr(self, name) for name in names}

    @classmethod
    def from_config(cls, config: dict[str, Any]) -> "PairModel":
        with in_policy("float32"):
            return cls(*(config[name] for name in ("network", "width", "steps", "depth")))


def row_cross_entropy(scores: Tensor, truth: Tensor) -> Tensor:
    """The mean of −log softmax(scores)[i, truth[i]]."""
    chosen = ops.take_along_axis(ops.log_softmax(scores, -1), truth[..., None], -1)
    return -replicas.total(ops.sum(chosen)) / replicas.total(ops.sum(ops.ones_like(chosen)))


def traced(
    function: Callable[..., tuple[Tensor, ...]], *shapes: tuple[int | None, ...]
) -> Callable[..., list[np.ndarray]]:
    """Trace it once, for float arrays of any size. XLA would compile for each."""
    if backend.ON_TENSORFLOW:
        import tensorflow as tf

        specs = [tf.TensorSpec(shape, tf.float32) for shape in shapes]
        function = tf.function(function, input_signature=specs, autograph=False)

    def call(*arrays: np.ndarray) -> list[np.ndarray]:
        results = function(*(ops.convert_to_tensor(np.asarray(x, np.float32)) for x in arrays))
        return list(map(ops.convert_to_numpy, results))

    return call
