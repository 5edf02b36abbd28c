"""The Refiner's layer, `GatedSteps`, without Keras. A node's channels lie in one short vector."""

from collections.abc import Callable, Sequence
from functools import cache

import numpy as np
import scipy.sparse as sp

from dss_tf._support.simd import (
    LANES,
    Constants,
    aligned_empty,
    entry,
    full,
    kernel,
    load,
    store,
    tanh,
    view,
    whole_vectors,
)

Arrays = tuple[np.ndarray, ...]


@cache
def _layout(width: int, channels: int, features: int, gate_width: int) -> Constants:
    wide = whole_vectors(width) if width > LANES else 1 << (width - 1).bit_length()
    return Constants(
        width=width,
        wide=wide,
        channels=channels,
        features=features,
        gate_width=gate_width,
        inputs=2 * width + channels,
    )


class GatedNetwork:
    """The layer's weights, padded to whole vectors."""

    def __init__(self, weights: Sequence[np.ndarray]) -> None:
        embedding, gates, mixing, decoder = weights
        self.layout = _layout(*decoder.shape, len(embedding) - 1, embedding.shape[1])
        padding = ((0, 0), (0, 0), (0, self.layout.wide - self.layout.width))
        self.weights = embedding, np.pad(gates, padding), np.pad(mixing, padding), decoder
        self.steps = len(mixing)

    def smoother(self, matrix: sp.csr_array) -> Callable[[np.ndarray], np.ndarray]:
        """One cycle, as a function from a residual to a correction."""
        rows, free = (matrix.indptr, matrix.indices, matrix.data), np.ones((matrix.shape[0], 1))
        system = GatedSystem(self, rows, matrix.diagonal(), free)
        return lambda residual: system.cycle(residual[:, None])[:, 0]


class GatedSystem:
    """A network made ready for one matrix, given as CSR arrays whose diagonal is not read."""

    def __init__(
        self, network: GatedNetwork, rows: Arrays, diagonal: np.ndarray, free: np.ndarray
    ) -> None:
        self._network, layout, size = network, network.layout, len(diagonal) * network.layout.wide
        starts, columns = (np.asarray(x, np.int32).view(np.uint32) for x in rows[:2])
        matrix = starts, columns, rows[2], diagonal, np.ascontiguousarray(free, np.float32)
        gates, self._latent = aligned_empty(network.steps * size), aligned_empty(2 * size)
        self._system = _prepare(layout, network.weights, matrix, gates)

    def cycle(
        self, residual: np.ndarray, residual_after: Callable[[np.ndarray], np.ndarray] | None = None
    ) -> np.ndarray:
        """The correction in float64, `[N, d_U]`. `residual_after` renews `residual` each step."""
        if not residual_after:
            return self._run(residual, (0, self._network.steps))
        correction = self._run(residual, (0, 1))
        for step in range(1, self._network.steps):
            correction = self._run(residual_after(correction), (step, step + 1))
        return correction

    def _run(self, residual: np.ndarray, steps: tuple[int, int]) -> np.ndarray:
        network, correction = self._network, np.empty(residual.shape)
        vectors = np.ascontiguousarray(residual, np.float64), self._latent, correction
        _run_steps(network.layout, network.weights, self._system, vectors, steps)
        return correction


@kernel
def _prepare(layout: Constants, network: Arrays, matrix: Arrays, gates: np.ndarray) -> Arrays:
    """`describe` and `gates_for`. It fills `gates`, and returns the system with its rows scaled."""
    (embedding, gate_weights, _, _), (starts, columns, values, diagonal, free) = network, matrix
    count = len(diagonal)
    listens, sizes = np.zeros(count, np.bool_), np.empty(count)
    for row in range(count):
        for channel in range(layout.channels):
            listens[row] |= free[row, channel] > 0
    for row in range(count):
        total = 0.0
        for place in range(starts[row], starts[row + 1]):
            total += abs(values[place]) * (columns[place] != row and listens[columns[place]])
        size = abs(diagonal[row]) + max(total - abs(diagonal[row]), 0) / 2
        sizes[row] = size if size > 0 else 1

    new_starts, new_columns = np.zeros(count + 1, np.uint32), np.empty(len(columns), np.uint32)
    weights, own = np.empty(len(columns), np.float32), np.empty(count, np.float32)
    inverse, features = np.empty(count), np.empty(layout.features, np.float32)
    to_fixed = layout.features - layout.channels  # The last features: ties to fixed unknowns.
    hidden, kept = np.empty(layout.gate_width, np.float32), 0
    for row in range(count):
        inverse[row] = (-1 if diagonal[row] < 0 else 1) / sizes[row]
        own[row] = diagonal[row] * inverse[row]
        signed = absolute = squares = contrast = 0.0
        for channel in range(layout.channels):
            features[1 + channel] = 1 - free[row, channel]
            features[to_fixed + channel] = 0
        for place in range(starts[row], starts[row + 1]):
            column, weight = columns[place], values[place] * inverse[row]
            if column != row and listens[column]:
                new_columns[kept], weights[kept] = column, weight
                kept += 1
                signed += weight
                absolute += abs(weight)
                squares += weight**2
                contrast += (
                    abs(weight) * (sizes[row] - sizes[column]) / (sizes[row] + sizes[column])
                )
                for channel in range(layout.channels):
                    if free[column, channel] == 0:
                        features[to_fixed + channel] += abs(weight)
        new_starts[row + 1], features[0] = kept, own[row] - 1
        for number, feature in enumerate((signed, absolute, squares, contrast)):
            features[1 + layout.channels + number] = feature

        layer = view(embedding, 0, layout.gate_width)
        total_in = load(layer, layout.features, layout.gate_width)
        for number in range(layout.features):
            total_in += features[number] * load(layer, number, layout.gate_width)
        store(view(hidden, 0, layout.gate_width), 0, tanh(total_in))
        for step in range(len(gate_weights)):
            last = view(gate_weights, step * (layout.gate_width + 1) * layout.wide, layout.wide)
            gate = load(last, layout.gate_width, layout.wide) + 1.0
            for number in range(layout.gate_width):
                gate += hidden[number] * load(last, number, layout.wide)
            store(view(gates, 0, layout.wide), step * count + row, gate)
    return new_starts, new_columns, weights, own, inverse, free, gates


@kernel
def _run_steps(
    layout: Constants, network: Arrays, system: Arrays, vectors: Arrays, steps: tuple[int, int]
) -> None:
    """H alternates between the two halves of `latent`, and is decoded after the last step."""
    (_, _, mixing, decoder), (residual, latent, correction) = network, vectors
    starts, columns, weights, own, inverse, free, gates = system
    count, (first, last) = len(own), steps
    spilled = np.empty(layout.wide, np.float32)
    for step in range(first, last):
        mix = view(mixing, step * layout.inputs * layout.wide, layout.wide)
        gate = view(gates, step * count * layout.wide, layout.wide)
        before = view(latent, step % 2 * count * layout.wide, layout.wide)
        after = view(latent, (step + 1) % 2 * count * layout.wide, layout.wide)
        for row in range(count):
            h, change = full(-0.0, layout.wide), full(-0.0, layout.wide)
            for channel in range(layout.channels):
                scaled = residual[row, channel] * inverse[row]
                change += scaled * load(mix, 2 * layout.width + channel, layout.wide)
            if step > 0:
                h = load(before, row, layout.wide)
                messages = h * own[row]
                for place in range(np.uint64(starts[row]), np.uint64(starts[row + 1])):
                    messages += weights[place] * load(before, columns[place], layout.wide)
                store(view(spilled, 0, layout.wide), 0, messages)
                for lane in range(layout.width):
                    change += entry(before, row, lane) * load(mix, lane, layout.wide)
                for lane in range(layout.width):
                    change += spilled[lane] * load(mix, layout.width + lane, layout.wide)
            store(after, row, h + change * load(gate, row, layout.wide))
            if step == last - 1:
                for channel in range(layout.channels):
                    total = np.float32(0)
                    for lane in range(layout.width):
                        total += entry(after, row, lane) * decoder[lane, channel]
                    correction[row, channel] = total * free[row, channel]
