"""One round of message passing between the candidate matches of two graphs."""

from typing import Unpack

import keras
import numpy as np
from keras import ops

from dss_tf.layers.invariant.perceptron import LayerOptions, Perceptron
from dss_tf.tensor import Tensor

#: An edge whose ends are both matched multiplies a match's odds by s/(1 − s)² over the density,
#: where s is the share of edges that survive. These span s from about 0.4 to 0.85.
ODDS = np.array([1.0, 30.0], np.float32)[:, None, None, None]
MEMORY = 6
CONTEXT = 7
BALANCING_STEPS = 4


def balanced(scores: Tensor) -> Tensor:
    """The logarithm of a soft assignment: rows sum to 1, and columns nearly (Sinkhorn)."""
    scores = ops.log_softmax(ops.log_softmax(scores, -2), -1)
    weights, rows = ops.exp(scores), ops.ones_like(scores[..., :1])
    for _ in range(BALANCING_STEPS):
        columns = 1 / (ops.sum(weights * rows, -2, keepdims=True) + 1e-6)
        rows = 1 / ops.sum(weights * columns, -1, keepdims=True)
    return scores + ops.log(rows) + ops.log(columns)


@keras.saving.register_keras_serializable("dss_tf")
class FeedbackRound(keras.layers.Layer):
    """Improves a soft assignment P between two undirected graphs of n nodes.

    A match (i, j) is likely when the neighbours of i are matched to those of j. Its evidence is
    Σ_k A_ik log(1 + c Σ_l P_kl B_lj), and the same with the graphs exchanged, as in belief
    propagation. A perceptron weighs the evidence, and its memory lets it discount the part
    that only echoes the match itself.

    `scores` is log P, `[batch, n, n]`, and `memory` is `[MEMORY, batch, n, n]`.
    """

    def __init__(self, width: int, depth: int, **kwargs: Unpack[LayerOptions]) -> None:
        super().__init__(**kwargs)
        self.width, self.depth = width, depth
        self.update = Perceptron([width] * (depth - 1) + [1 + MEMORY], axis=0)
        self.update.build((MEMORY + 2 * len(ODDS) + 4 + CONTEXT,))
        self.built = True

    def call(
        self, first: Tensor, second: Tensor, scores: Tensor, memory: Tensor
    ) -> tuple[Tensor, Tensor]:
        n = ops.cast(ops.shape(first)[-1], scores.dtype)
        rows, columns = ops.sum(first, -1, keepdims=True), ops.sum(second, -2, keepdims=True)
        degree = ops.maximum(_average(rows + columns) / 2, 0.5)
        chances = ops.exp(scores)
        sent = chances * (1 + memory[: len(ODDS)]) * (n / degree)
        evidence = [
            ops.matmul(first[None], _gain(ops.matmul(sent, second[None]))),
            ops.matmul(_gain(ops.matmul(first[None], sent)), second[None]),
        ]
        witnesses = ops.matmul(first, ops.matmul(chances, second))
        belief = ops.maximum(scores + ops.log(n), -8.0) / 4
        overlap = _average(chances * witnesses) * n / degree
        own = [belief, chances, witnesses / ops.sqrt((1 + rows) * (1 + columns)), overlap]
        planes = [x + ops.zeros_like(scores) for x in own + _context(rows, columns, degree)]
        scaled = [x / ops.sqrt(4 * degree) for x in evidence]
        output = self.update(ops.concatenate([memory, *scaled, ops.stack(planes)]))
        return balanced(2 * belief + 2 * output[0]), ops.tanh(output[1:])

    def get_config(self) -> dict[str, object]:
        return super().get_config() | {"width": self.width, "depth": self.depth}


def _gain(support: Tensor) -> Tensor:
    """Zero when the support is what chance gives."""
    return ops.log((1 + ODDS * support) / (1 + ODDS))


def _context(rows: Tensor, columns: Tensor, degree: Tensor) -> list[Tensor]:
    """What the degrees say about a match, and about the two graphs."""
    left, right = ((ops.sqrt(x + 0.5) - ops.sqrt(degree + 0.5)) * 2 for x in (rows, columns))
    spreads = [ops.sqrt(_average(x * x)) for x in (left, right)]
    gap = ops.abs(left - right)
    return [left, right, gap, gap * gap / (2 + gap), *spreads, ops.log(degree / 6)]


def _average(x: Tensor) -> Tensor:
    return ops.mean(x, (-2, -1), keepdims=True)
