"""What each layer can and cannot do, measured by training it or by computing a rank."""

from collections.abc import Callable, Iterator

import keras
import numpy as np
from keras import ops

from dss_tf.layers import invariant
from dss_tf.tensor import Tensor

Finding = tuple[str, str, float]  # System, quantity, value.
QUARTER_TURNS = [np.linalg.matrix_power([[0, -1], [1, 0]], turn) for turn in range(4)]
LINEAR = {  # Each layer's number of node axes, in and out.
    "invariant, vectors": (invariant.InvariantVectorLinear, 1, 0),
    "invariant, n × n": (invariant.InvariantPairLinear, 2, 0),
    "equivariant, vectors": (invariant.EquivariantVectorLinear, 1, 1),
    "equivariant, n × n": (invariant.EquivariantPairLinear, 2, 2),
}


def gap(actual: Tensor, expected: Tensor) -> float:
    """The root mean square of the difference, relative to that of `expected`."""
    actual, expected = (ops.convert_to_numpy(x) for x in (actual, expected))
    return float(np.linalg.norm(actual - expected) / np.linalg.norm(expected))


def fitted(layer: keras.Layer, x: np.ndarray, y: np.ndarray, epochs: int) -> keras.Model:
    model, batch = keras.Sequential([layer]), 64
    rate = keras.optimizers.schedules.CosineDecay(1e-2, epochs * len(x) // batch)
    model.compile(keras.optimizers.Adam(rate), "mse", steps_per_execution=len(x) // batch)
    model.fit(x, y, batch_size=batch, epochs=epochs, verbose=0)
    return model


def averaging(rng: np.random.Generator, epochs: int) -> Iterator[Finding]:
    """Learn x²y², which a quarter turn leaves alone, with the group built in or in the data."""
    points, unseen = rng.uniform(-1, 1, (2, 256, 1, 2)).astype(np.float32)
    turned = np.concatenate([points @ turn.T for turn in QUARTER_TURNS]).astype(np.float32)

    def perceptron() -> keras.Layer:
        return keras.Sequential([invariant.PointNet(32, 3), keras.layers.Dense(1)])

    for name, layer, x in (
        ("Group average", invariant.GroupAverage(perceptron(), QUARTER_TURNS), points),
        ("Data augmentation", perceptron(), turned),
    ):
        model = fitted(layer, x, x.prod(-1, keepdims=True) ** 2, epochs)
        yield (
            name,
            "change under a quarter turn",
            gap(model(unseen @ QUARTER_TURNS[1]), model(unseen)),
        )


def commuting_dimension(moves: list[tuple[np.ndarray, np.ndarray]]) -> int:
    """Of the linear maps L with L P = Q L for each (P, Q) of a group's generators."""
    constraints = np.vstack(
        [np.kron(np.eye(len(q)), p.T) - np.kron(q, np.eye(len(p))) for p, q in moves]
    )
    return constraints.shape[1] - int(np.linalg.matrix_rank(constraints))


def symmetric_dimension(n: int, inputs: int, outputs: int) -> int:
    """Of the linear maps between tensors of these orders that commute with all permutations."""
    generators = (np.roll(np.eye(n), 1, 0), np.eye(n)[[1, 0, *range(2, n)]])  # A cycle, a swap.
    powers = [[np.eye(1), move, np.kron(move, move)] for move in generators]
    return commuting_dimension([(power[inputs], power[outputs]) for power in powers])


def spanned_dimension(layer: keras.Layer, basis: np.ndarray) -> int:
    """The rank of the maps that a linear layer computes, with one weight on at a time."""
    layer(basis)
    maps = []
    for weights in np.eye(np.prod(layer.kernel.shape)):
        layer.kernel.assign(weights.reshape(layer.kernel.shape))
        maps.append(ops.convert_to_numpy(layer(basis)).ravel())
    return int(np.linalg.matrix_rank(maps, 1e-4))


def linear_layers(sizes: tuple[int, ...] = (3, 4, 5)) -> Iterator[Finding]:
    for name, (kind, inputs, outputs) in LINEAR.items():
        for n in sizes:
            basis = np.eye(n)[..., None] if inputs == 1 else np.eye(n * n).reshape(1, -1, n, n)
            system = f"Linear, {name}, n = {n}"
            yield system, "dimension of all such maps", symmetric_dimension(n, inputs, outputs)
            yield system, "dimension that the layer spans", spanned_dimension(kind(1), basis)


def convolution(rng: np.random.Generator, n: int = 8) -> Iterator[Finding]:
    shift, layer = np.roll(np.eye(n), 1, 0), invariant.CircularConvolution(1, n)
    system = f"Circular convolution, n = {n}"
    yield system, "dimension of all such maps", commuting_dimension([(shift, shift)])
    yield system, "dimension that the layer spans", spanned_dimension(layer, np.eye(n)[..., None])
    x, layer = rng.normal(size=(64, n, 1)), invariant.CircularConvolution(1, 3)
    y, shifted = layer(x), layer(np.roll(x, 1, 1))
    yield system, "equivariance error", gap(shifted, ops.roll(y, 1, 1))
    pool = keras.layers.MaxPooling1D(2)
    closest = min(gap(pool(shifted), ops.roll(pool(y), step, 1)) for step in range(n // 2))
    yield "… then strided max pooling", "equivariance error", closest


def sets(rng: np.random.Generator, epochs: int) -> Iterator[Finding]:
    """(x₁, x₂) ↦ (mean, mean). One point alone leaves half the variance: an error of 0.71."""
    x = rng.normal(size=(2, 1024, 2, 1)).astype(np.float32)
    y = x.mean(2, keepdims=True).repeat(2, 2)
    for kind in (invariant.PointNet, invariant.DeepSets):
        model = fitted(keras.Sequential([kind(16), keras.layers.Dense(1)]), x[0], y[0], epochs)
        yield kind.__name__, "test error on (mean, mean)", gap(model(x[1]), y[1])


def attention(rng: np.random.Generator) -> Iterator[Finding]:
    x, order = rng.normal(size=(16, 10, 8)), rng.permutation(10)
    layer = keras.layers.MultiHeadAttention(2, 8)
    waves = np.sin(np.outer(np.arange(10), 0.5 ** np.arange(8)))
    encodings: dict[str, Callable[[np.ndarray], np.ndarray]] = {
        "Self-attention": lambda tokens: tokens,
        "… with positions encoded": lambda tokens: tokens + waves,
    }
    for name, encode in encodings.items():
        plain, moved = (layer(tokens, tokens) for tokens in map(encode, (x, x[:, order])))
        yield name, "equivariance error", gap(moved, ops.take(plain, order, 1))


def findings(epochs: int, seed: int = 0) -> Iterator[Finding]:
    keras.utils.set_random_seed(seed)
    rng = np.random.default_rng(seed)
    yield from averaging(rng, epochs)
    yield from convolution(rng)
    yield from sets(rng, epochs)
    yield from linear_layers()
    yield from attention(rng)
