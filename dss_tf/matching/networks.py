"""What the search asks of its two networks, and the shipped ones in NumPy.

These follow `models.aligner` and `models.feedback`, which train them, so that aligning needs no
TensorFlow. A test compares the two.
"""

from collections.abc import Iterator
from functools import cache
from typing import NamedTuple, Protocol, runtime_checkable

import numpy as np
from scipy.special import log_softmax

from dss_tf._support.files.keras_weights import StoredWeights, read_weights
from dss_tf._support.networks import Source, model_file, open_model
from dss_tf.errors import InputError

ALIGNER, FEEDBACK = "aligner", "aligner-feedback"
ODDS = np.array([1.0, 30.0], np.float32)[:, None, None]
MEMORY = 6
BALANCING_STEPS = 4
EPSILON = 1e-4


@runtime_checkable
class Embedder(Protocol):
    def scores(self, first: np.ndarray, second: np.ndarray) -> np.ndarray:
        """For two adjacency matrices, the logits of each node's match."""


@runtime_checkable
class Improver(Protocol):
    def rounds(
        self, first: np.ndarray, second: np.ndarray, hint: np.ndarray, forbidden: np.ndarray
    ) -> Iterator[np.ndarray]:
        """Ever better logits, from those of `hint`. `forbidden` is subtracted from each."""


class Networks(NamedTuple):
    aligner: Embedder | None = None
    feedback: Improver | None = None


def open_networks(model: Source | Embedder | None, feedback: Source | Improver | None) -> Networks:
    first = _shipped().aligner if model == ALIGNER else open_model(model)
    second = _shipped().feedback if feedback == FEEDBACK else open_model(feedback)
    if first is not None and not isinstance(first, Embedder):
        raise InputError(f"`model` must be of class Aligner, not {type(first).__name__}.")
    if second is not None and not isinstance(second, Improver):
        raise InputError(f"`feedback` must be a FeedbackAligner, not {type(second).__name__}.")
    return Networks(first, second)


@cache
def _shipped() -> Networks:
    aligner, feedback = (read_weights(model_file(name)) for name in (ALIGNER, FEEDBACK))
    return Networks(Folklore(aligner), Feedback(feedback))


class Folklore:
    """An `Aligner` whose network is "fgnn"."""

    def __init__(self, weights: StoredWeights) -> None:
        suffixes = ["", *(f"_{number}" for number in range(1, weights.config["steps"]))]
        self._stack = [
            [
                weights.of_layer(f"encoder/stack/folklore_layer{suffix}/{part}")
                for part in ("left", "right", "update")
            ]
            for suffix in suffixes
        ]
        self._head = weights.of_layer("head")

    def scores(self, first: np.ndarray, second: np.ndarray) -> np.ndarray:
        return self._embed(first).T @ self._embed(second)

    def _embed(self, adjacency: np.ndarray) -> np.ndarray:
        edges, eye = adjacency.astype(np.float32), np.eye(len(adjacency), dtype=np.float32)
        pairs = _standard(np.stack([edges, eye, eye * _standard(edges.sum(1), 0)]))
        found = []
        for number, (left, right, update) in enumerate(self._stack):
            paths = _perceptron(left, pairs) @ _perceptron(right, pairs)
            change = _perceptron(update, np.concatenate([pairs, _standard(paths)]))
            pairs = _standard(pairs + change if number else change)
            found += [pairs.max(-1), np.maximum(pairs, 0).mean(-1), pairs.diagonal(0, 1, 2)]
        embedding = _perceptron(self._head, _standard(np.concatenate(found), 1))
        return embedding * len(embedding) ** -0.25


class Feedback:
    """A `FeedbackAligner`."""

    def __init__(self, weights: StoredWeights) -> None:
        self._update = weights.of_layer("layers/feedback_round/update")

    def rounds(
        self, first: np.ndarray, second: np.ndarray, hint: np.ndarray, forbidden: np.ndarray
    ) -> Iterator[np.ndarray]:
        first, second, n = first.astype(np.float32), second.astype(np.float32), len(first)
        rows, columns = first.sum(1, keepdims=True), second.sum(0, keepdims=True)
        degree = max(float(rows.mean() + columns.mean()) / 2, 0.5)
        left, right = (2 * (np.sqrt(x + 0.5) - (degree + 0.5) ** 0.5) for x in (rows, columns))
        gap, spreads = np.abs(left - right), (np.mean(x * x) ** 0.5 for x in (left, right))
        context = [left, right, gap, gap * gap / (2 + gap), *spreads, np.log(degree / 6)]
        scores = _balanced((hint - forbidden).astype(np.float32))
        memory = np.zeros((MEMORY, n, n), np.float32)
        while True:
            chances = np.exp(np.maximum(scores - forbidden, -40))  # No slow, subnormal numbers.
            sent = chances * (1 + memory[: len(ODDS)]) * (n / degree)
            evidence = first @ _gain(sent @ second), _gain(first @ sent) @ second
            witnesses = first @ chances @ second
            belief = np.maximum(scores - forbidden + np.float32(np.log(n)), -8) / 4
            overlap = np.mean(chances * witnesses) * n / degree
            own = [belief, chances, witnesses / np.sqrt((1 + rows) * (1 + columns)), overlap]
            planes = np.stack(np.broadcast_arrays(*own, *context), dtype=np.float32)
            scaled = [x / (4 * degree) ** 0.5 for x in evidence]
            output = _perceptron(self._update, np.concatenate([memory, *scaled, planes]))
            scores, memory = _balanced(2 * belief + 2 * output[0]), np.tanh(output[1:])
            yield scores


def _perceptron(matrices: list[np.ndarray], x: np.ndarray) -> np.ndarray:
    """Along the first axis. A matrix's last row is its bias."""
    shape, x = x.shape[1:], x.reshape(len(x), -1)
    for number, matrix in enumerate(matrices):
        x = matrix[:-1].T @ (np.maximum(x, 0) if number else x) + matrix[-1][:, None]
    return x.reshape(-1, *shape)


def _standard(values: np.ndarray, axis: int | tuple[int, int] = (1, 2)) -> np.ndarray:
    centred = values - values.mean(axis, keepdims=True)
    return centred / np.sqrt(np.mean(centred * centred, axis, keepdims=True) + EPSILON)


def _gain(support: np.ndarray) -> np.ndarray:
    return np.log((1 + ODDS * support) / (1 + ODDS))


def _balanced(scores: np.ndarray) -> np.ndarray:
    scores = log_softmax(log_softmax(scores, 0), 1)
    weights, rows = np.exp(np.maximum(scores, -40)), np.ones(len(scores), np.float32)
    for _ in range(BALANCING_STEPS):
        columns = 1 / (rows @ weights + 1e-6)
        rows = 1 / (weights @ columns)
    return scores + np.log(rows)[:, None] + np.log(columns)
