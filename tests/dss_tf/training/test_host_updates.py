from itertools import islice

import keras
import numpy as np
import pytest

import dss_tf
from dss_tf import Objective, Soap
from dss_tf.training.batches import BatchStream
from dss_tf.training.host_updates import HostUpdates
from dss_tf.training.run import stepper
from dss_tf.training.sources import DatasetSource
from tests.helpers import assert_close, random_model


def compiled(data, optimizer, proxy=False, **options):
    model = random_model(data.problem, data.graph, steps=3)
    model.compile(optimizer, Objective(proxy=proxy), **options)
    stream = BatchStream(model, DatasetSource(data, references=proxy), 2)
    return model, list(islice(stream.starting_at(0), 6))


@pytest.mark.parametrize(
    ("folder", "proxy", "clip"),
    [
        ("poisson_folder", False, 0.1),
        pytest.param("grid_folder", True, None, marks=pytest.mark.slow),
    ],
)
def test_rounds_on_the_host_give_the_weights_of_train_step(request, folder, proxy, clip):
    data = dss_tf.read_dataset(request.getfixturevalue(folder), "train")
    # A large epsilon, since the first updates would otherwise keep only a gradient's sign.
    (ours, batches), (reference, _) = (
        compiled(data, Soap(1e-2, epsilon=1e-3, global_clipnorm=clip), proxy) for _ in range(2)
    )
    before, update = ours.get_weights(), stepper(ours, batches[0])
    assert isinstance(update, HostUpdates)
    loss = np.mean([update(batches[:3]), update(batches[3:])])
    inputs = ((batch,) for batch in batches)
    history = reference.fit(inputs, steps_per_epoch=6, shuffle=False, verbose=0).history
    assert loss == pytest.approx(history["loss"][0], rel=1e-4)
    assert int(ours.optimizer.iterations) == 6
    for old, new, expected in zip(before, ours.get_weights(), reference.get_weights(), strict=True):
        assert_close(new - old, expected - old, 1e-2)
    assert_close(ours.infer(data.graph), reference.infer(data.graph), 1e-3)


@pytest.mark.parametrize(
    "optimizer",
    [
        keras.optimizers.Adam,
        lambda: Soap(weight_decay=0.1),
        lambda: Soap(clipvalue=0.1),
        lambda: Soap(keras.optimizers.schedules.CosineDecay(0.1, 10)),
    ],
)
def test_other_optimizers_go_through_keras(poisson_folder, optimizer):
    model, batches = compiled(dss_tf.read_dataset(poisson_folder, "train"), optimizer())
    assert not isinstance(stepper(model, batches[0]), HostUpdates)


def test_a_frozen_layer_stays_frozen(poisson_folder):
    model, batches = compiled(dss_tf.read_dataset(poisson_folder, "train"), Soap(1e-2))
    model.decoder.trainable = False
    decoder, update = model.decoder.get_weights()[0], model.message_passing.update.get_weights()[0]
    stepper(model, batches[0])(batches[:2])
    np.testing.assert_array_equal(model.decoder.get_weights()[0], decoder)
    assert (model.message_passing.update.get_weights()[0] != update).any()
