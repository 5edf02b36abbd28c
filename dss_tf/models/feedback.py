"""The network that is fed its own assignment, round after round."""

from collections.abc import Callable, Iterator, Mapping
from functools import cached_property

import keras
import numpy as np
from keras import ops

from dss_tf.layers.feedback import MEMORY, FeedbackRound, balanced
from dss_tf.models.pair_model import MATRICES, PairModel, row_cross_entropy, traced
from dss_tf.models.precision import in_policy
from dss_tf.models.stored import Signature
from dss_tf.tensor import Tensor

INPUTS = ("first", "second", "hint")


@keras.saving.register_keras_serializable("dss_tf")
class FeedbackAligner(PairModel):
    """Maps two adjacency matrices and a hint, each `[batch, n, n]`, to the logits of each match.

    The hint is any earlier logits, or zeros. The result holds those of every round,
    `[steps, batch, n, n]`. Rounds share their weights, so `rounds` can go on past `steps`.
    """

    NETWORKS = ("feedback",)

    def __init__(
        self, network: str = "feedback", width: int = 24, steps: int = 12, depth: int = 2
    ) -> None:
        super().__init__(network, width, steps, depth)
        with in_policy("float32", "An aligner"):
            self.round = FeedbackRound(width, depth)
        self.built = True

    def call(self, inputs: Mapping[str, Tensor]) -> Tensor:
        state, history = _start(inputs["hint"]), []
        for _ in range(self.steps):
            state = self.round(inputs["first"], inputs["second"], *state)
            history.append(state[0])
        return ops.stack(history)

    def example(self, first: Tensor, second: Tensor, hint: Tensor) -> dict[str, Tensor]:
        return {"first": first, "second": second, "hint": hint}

    def compute_loss(
        self, x: Mapping[str, Tensor], y: Tensor, y_pred: Tensor, *_: object
    ) -> Tensor:
        # Every round after the first third counts, which makes the answer a stable point.
        late = ops.unstack(y_pred, self.steps)[self.steps // 3 :]
        return sum(row_cross_entropy(scores, y) for scores in late) / len(late)

    def rounds(
        self,
        first: np.ndarray,
        second: np.ndarray,
        hint: np.ndarray,
        forbidden: np.ndarray | float = 0.0,
    ) -> Iterator[np.ndarray]:
        """The logits after each round, without end, for two matrices of one size.

        `forbidden` is subtracted from the logits before each round, to rule matches out.
        """
        first, second = (np.asarray(x, np.float32)[None] for x in (first, second))
        scores, memory = self._start((hint - forbidden)[None])
        while True:
            scores, memory = self._advance(first, second, scores - forbidden, memory)
            yield scores[0]

    def scores(self, first: np.ndarray, second: np.ndarray) -> np.ndarray:
        """The logits after `steps` rounds with no hint."""
        rounds = self.rounds(first, second, np.zeros(first.shape))
        return [next(rounds) for _ in range(self.steps)][-1]

    @cached_property
    def _start(self) -> Callable[..., list[np.ndarray]]:
        return traced(_start, MATRICES)

    @cached_property
    def _advance(self) -> Callable[..., list[np.ndarray]]:
        shapes = (MATRICES, MATRICES, MATRICES, (MEMORY, *MATRICES))
        return traced(lambda *arrays: self.round(*arrays), *shapes)

    def serving_inputs(self) -> Signature:
        return dict.fromkeys(INPUTS, (MATRICES, "float32"))

    def serve(self, inputs: Mapping[str, Tensor]) -> dict[str, Tensor]:
        return {"scores": self(dict(inputs))[-1]}


def _start(hint: Tensor) -> tuple[Tensor, Tensor]:
    return balanced(hint), ops.stack([ops.zeros_like(hint)] * MEMORY)
