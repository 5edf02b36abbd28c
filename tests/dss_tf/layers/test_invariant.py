import keras
import numpy as np
import pytest

from dss_tf import InputError
from dss_tf.layers import invariant as layers
from tests.helpers import assert_close

SIZES = (6, 4, 1)
TURNS = [np.linalg.matrix_power([[0, -1], [1, 0]], turn) for turn in range(4)]
# What each layer takes and gives.
CASES = {
    "PointNet": (lambda: layers.PointNet(3), "nodes", "nodes"),
    "DeepSets": (lambda: layers.DeepSets(3), "nodes", "nodes"),
    "group": (lambda: layers.GroupAverage(layers.DeepSets(3), TURNS), "nodes", "nodes"),
    "circular": (lambda: layers.CircularConvolution(3, taps=5), "nodes", "nodes"),
    "vector, invariant": (lambda: layers.InvariantVectorLinear(3), "nodes", "whole"),
    "vector, equivariant": (lambda: layers.EquivariantVectorLinear(3), "nodes", "nodes"),
    "pair, invariant": (lambda: layers.InvariantPairLinear(3), "pairs", "whole"),
    "pair, equivariant": (lambda: layers.EquivariantPairLinear(3), "pairs", "pairs"),
    "linear layer": (lambda: layers.LinearGraphLayer(8), "pairs", "pairs"),
    "folklore layer": (lambda: layers.FolkloreLayer(8), "pairs", "pairs"),
    "MGNN": (lambda: layers.MessageGnn(8, 2), "adjacency", "nodes"),
    "LGNN": (lambda: layers.LinearGnn(8, 2), "adjacency", "nodes"),
    "FGNN": (lambda: layers.FolkloreGnn(8, 2), "adjacency", "nodes"),
}
SHAPES = {"nodes": (3, 6, 2), "pairs": (2, 3, 6, 6), "adjacency": (3, 6, 6)}


def select(x, kind, order, items=slice(None)):
    """Some items of a batch, with their nodes in `order`."""
    x = np.asarray(x)
    if kind == "pairs":
        return x[:, items][:, :, order][..., order]
    if kind == "adjacency":
        return x[items][:, order][..., order]
    return x[items][:, order] if kind == "nodes" else x[items]


@pytest.fixture(params=CASES)
def case(request):
    keras.utils.set_random_seed(0)
    make, takes, gives = CASES[request.param]
    rng, layer = np.random.default_rng(0), make()
    x = rng.random(SHAPES[takes], np.float32)
    layer(x)
    layer.set_weights([w + rng.normal(0, 0.2, w.shape) for w in layer.get_weights()])  # Biases too.
    return layer, x, takes, gives


@pytest.mark.parametrize("padded", [False, True])
def test_reordering_the_input_reorders_the_output(case, padded):
    layer, x, takes, gives = case
    rng, real = np.random.default_rng(1), 4 if padded else 6
    options = {"present": np.tile(np.arange(6) < real, (3, 1))} if padded else {}
    for _ in range(2):
        shifts = isinstance(layer, layers.CircularConvolution)
        order = np.roll(np.arange(real), rng.integers(1, real)) if shifts else rng.permutation(real)
        order = np.append(order, np.arange(real, 6))
        moved = layer(select(x, takes, order), **options)
        assert_close(moved, select(layer(x, **options), gives, order), 1e-3)


def test_padding_has_no_effect_and_comes_out_as_zeros(case):
    layer, x, takes, gives = case
    together = np.asarray(layer(x, present=np.arange(6) < np.array(SIZES)[:, None]))
    total = 0
    for item, size in enumerate(SIZES):
        alone = layer(select(x, takes, np.arange(size), [item]))
        part = select(together, gives, np.arange(size), [item])
        np.testing.assert_allclose(part, alone, atol=1e-3 * np.abs(together).max())
        total += np.abs(part).sum()
    assert np.abs(together).sum() == pytest.approx(total) and total > 0


def test_save_and_reload(case, tmp_path):
    layer, x, takes, _ = case
    shape = {"nodes": (None, None, 2), "pairs": (2, None, None, None)}.get(takes, (None,) * 3)
    inputs = keras.Input(batch_shape=shape)
    keras.Model(inputs, layer(inputs)).save(tmp_path / "model.keras")
    assert_close(keras.saving.load_model(tmp_path / "model.keras")(x), layer(x), 1e-6)


def test_group_average_is_invariant_where_its_layer_is_not():
    points, inner = np.random.default_rng(0).normal(size=(2, 5, 2)), layers.PointNet(8)
    layer = layers.GroupAverage(inner, TURNS)
    for turn in TURNS[1:]:
        assert_close(layer(points @ turn), layer(points))
        assert not np.allclose(inner(points @ turn), inner(points), atol=1e-2)
    with pytest.raises(InputError, match="not a group"):
        layers.GroupAverage(inner, TURNS[:3])


def test_circular_convolution_by_hand():
    layer = layers.CircularConvolution(1, taps=2)
    layer.build((None, None, 1))
    layer.set_weights([np.reshape([1, 10], (2, 1, 1))])
    y = layer(np.reshape([1.0, 2, 3, 99], (1, 4, 1)), present=np.array([[1, 1, 1, 0]]))
    assert np.ravel(y).tolist() == [31, 12, 23, 0]


def test_invariant_pair_layer_by_hand():
    layer = layers.InvariantPairLinear(1)
    layer.build((1, None, None, None))
    layer.set_weights([np.reshape([1, 10], (2, 1, 1))])
    assert np.ravel(layer(np.reshape([1.0, 2, 4, 7], (1, 1, 2, 2)))).tolist() == [4 + 30]


def test_message_layer_sums_over_neighbours():
    layer, path = layers.MessageLayer(1, depth=1), np.array([[[0.0, 1, 0], [1, 0, 1], [0, 1, 0]]])
    layer.build((None, None, 1))
    layer.set_weights([np.array([[1], [0]]), np.array([[100], [1], [0]])])
    assert np.ravel(layer(np.reshape([1.0, 2, 4], (1, 3, 1)), path)).tolist() == [102, 205, 402]


def test_folklore_layer_multiplies_matrices():
    layer, x = layers.FolkloreLayer(1, depth=1), np.random.default_rng(0).normal(size=(2, 1, 5, 5))
    layer.build(x.shape)
    layer.set_weights([np.eye(3)[:, [0]], np.eye(3)[:, [1]], np.eye(4)[:, [2]]])
    product = x[0, 0] @ x[1, 0]
    assert_close(layer(x)[0, 0], (product - product.mean()) / product.std())
