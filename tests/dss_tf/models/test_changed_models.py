"""A model that is not the paper's gives its own answer on every path, and Keras's habits work."""

from contextlib import contextmanager
from dataclasses import replace

import keras
import numpy as np
import pytest
import tensorflow as tf
from keras import ops

import dss_tf
from dss_tf import DeepStatisticalSolver, InputError, Objective, Settings
from dss_tf.errors import SlowPathWarning
from dss_tf.layers.buckets import pad_to_bucket
from dss_tf.layers.gated_steps import GatedSteps
from dss_tf.layers.message_passing import MessagePassing
from dss_tf.layers.step_mlp import StepMlp
from tests.helpers import ROOT, assert_close, random_graph, random_model, served

pytestmark = pytest.mark.filterwarnings("ignore::dss_tf.errors.SlowPathWarning")
GRAPH = random_graph(np.random.default_rng(0), [9, 14], loops=False)
SMALL = Settings(steps=2, rescale=False)


class MeanPassing(MessagePassing):
    def aggregate(self, messages, nodes, weights, count):
        degree = ops.segment_sum(weights, nodes, count)
        return super().aggregate(messages, nodes, weights, count) / ops.maximum(degree, 1)


class MeanSolver(DeepStatisticalSolver):
    message_passing_class = MeanPassing


class Centred(DeepStatisticalSolver):
    def call(self, inputs, training=False):
        state = super().call(inputs, training)
        return 2 * state - ops.mean(state, axis=0)


def changed(change):
    model = DeepStatisticalSolver("poisson", SMALL)
    model.infer(GRAPH)  # Fills the caches.
    change(model)
    return model


CHANGES = {
    "overridden call": lambda: Centred("poisson", SMALL),
    "subclassed layer": lambda: MeanSolver("poisson", SMALL),
    "replaced layer": lambda: changed(
        lambda m: setattr(m, "decoder", StepMlp(2, [10, 4, 1], "leaky_relu"))
    ),
    "patched method": lambda: changed(
        lambda m: setattr(
            m.message_passing, "aggregate", lambda x, i, w, n: ops.segment_sum(-w * x, i, n)
        )
    ),
    "changed activation": lambda: changed(lambda m: setattr(m.decoder, "activation", ops.sin)),
    "changed alpha": lambda: changed(lambda m: setattr(m.message_passing, "alpha", 0.9)),
    "keras activation": lambda: DeepStatisticalSolver(
        "poisson", replace(SMALL, activation=keras.activations.gelu)
    ),
}
QUICK = ("subclassed layer", "changed activation")


@pytest.mark.parametrize(
    "kind", [x if x in QUICK else pytest.param(x, marks=pytest.mark.slow) for x in CHANGES]
)
def test_infer_call_fit_and_export_agree(kind, tmp_path):
    model, plain = CHANGES[kind](), DeepStatisticalSolver("poisson", SMALL)
    inputs = model.inputs_for(GRAPH)
    called = model(inputs)
    assert np.abs(called - plain(inputs)).max() > 1e-3 * np.abs(called).max()
    with pytest.warns(SlowPathWarning) as said:
        assert_close(model.infer(GRAPH), called, 1e-5)
        assert_close(model.infer(GRAPH), called, 1e-5)
        model.compile(keras.optimizers.SGD(0.01))
        assert model.training_engine == "keras"
    assert [x.category for x in said].count(SlowPathWarning) == 1
    assert_close(served(model, inputs, tmp_path), called, 1e-5)

    with tf.GradientTape() as tape:
        loss = model.compute_loss(inputs, y_pred=model(inputs, training=True))
    slopes = tape.gradient(loss, [x.value for x in model.weights], unconnected_gradients="zero")
    wanted = [x - 0.01 * slope for x, slope in zip(model.get_weights(), slopes, strict=True)]
    model.fit(inputs, verbose=0)
    for weights, expected in zip(model.get_weights(), wanted, strict=True):
        assert_close(weights, expected, 1e-5)
    assert_close(model.infer(GRAPH, check=False), model(inputs), 1e-5)

    model.save(tmp_path / "model.keras")
    if kind.split()[0] in ("replaced", "patched", "changed"):
        with pytest.raises(InputError, match="changed after it was built"):
            dss_tf.load(tmp_path / "model.keras")
    else:
        assert_close(
            dss_tf.load(tmp_path / "model.keras").infer(GRAPH, check=False), model(inputs), 1e-5
        )


def test_the_engine_follows_changes_that_it_can_compute_and_a_patched_class(monkeypatch):
    model = random_model(steps=2)
    for change in (
        lambda: setattr(model, "decoder", StepMlp(2, [10, 10, 1], "leaky_relu")),
        lambda: setattr(model.message_passing, "outgoing", StepMlp(2, [21, 10, 10], "leaky_relu")),
        lambda: setattr(model, "settings", replace(model.settings, output_scale=(3.0,))),
        lambda: monkeypatch.setattr(
            MessagePassing, "aggregate", lambda _, x, i, w, n: ops.segment_sum(-w * x, i, n)
        ),
        lambda: setattr(model.message_passing, "alpha", 1.0),
    ):
        before = model.infer(GRAPH)
        change()
        assert np.abs(model.infer(GRAPH) - before).max() > 1e-2
        assert_close(model.infer(GRAPH), model(model.inputs_for(GRAPH)), 1e-5)
        assert_close(model.for_saving().infer(GRAPH), model.infer(GRAPH), 1e-5)


@pytest.mark.slow
def test_a_changed_refiner(poisson_folder):
    class Halved(GatedSteps):
        def cycle(self, *arguments):
            return super().cycle(*arguments) / 2

    graph = dss_tf.read_dataset(poisson_folder).graph
    model = dss_tf.Refiner("linear_system", dss_tf.RefinerSettings(steps=2))
    inputs, halved = model.inputs_for(graph), Halved(2, 8, 1)
    whole = model.infer(graph, cycles=1)
    halved.set_weights(model.get_weights())
    model.network = halved
    assert_close(model.infer(graph, cycles=1), model(inputs), 1e-5)
    assert np.abs(model.infer(graph, cycles=1) - whole).max() > 1e-2 * np.abs(whole).max()
    with pytest.raises(InputError, match="network is a Halved"):
        model.smoother(graph.to_scipy())


@pytest.mark.parametrize("options", [{}, {"engine": "fused"}, {"training": True}])
def test_gradients_in_the_inputs_match_finite_differences(options):
    graph, rng = random_graph(np.random.default_rng(1), [6]), np.random.default_rng(2)
    model = random_model(steps=2)
    exact = DeepStatisticalSolver("poisson", model.settings, dtype="float64")
    exact.set_weights(model.get_weights())
    model.compile()
    inputs, whole = model.inputs_for(graph), {"all_steps": "training" in options}
    features = {name: tf.constant(inputs[name]) for name in ("nodes", "edges")}
    with tf.GradientTape() as tape:
        tape.watch(features)
        total = tf.reduce_sum(model(inputs | features, **options) ** 2)
    for name, slope in tape.gradient(total, features).items():
        change = 1e-7 * rng.normal(size=slope.shape)
        change[:, 1:2] = 0  # The Dirichlet flag is 0 or 1.
        ahead, behind = (
            np.sum(exact(inputs | {name: inputs[name] + x}, **whole) ** 2)
            for x in (change, -change)
        )
        assert np.sum(slope * change) == pytest.approx((ahead - behind) / 2, 1e-3)


def test_predict_returns_no_padding(poisson_folder):
    model, data = random_model(steps=2), dss_tf.read_dataset(poisson_folder)
    inputs, state = model.inputs_for(GRAPH), model.infer(GRAPH)
    for x in (GRAPH, inputs, pad_to_bucket(inputs)):
        assert_close(model.predict(x), state)
    stream = dss_tf.batches(model, data, 2)
    rows = sum(int(np.sum(batch["node_weights"])) for batch in stream.take(3))
    assert model.predict(stream, steps=3).shape == (rows, 1)
    with pytest.raises(InputError, match="pass `steps`"):
        model.predict(stream)


def test_metrics_and_regularisers(poisson_folder):
    model, data = random_model(steps=2), dss_tf.read_dataset(poisson_folder)
    inputs = pad_to_bucket(model.inputs_for(data.graph) | {"references": data.states})
    model.compile(keras.optimizers.SGD(0.1), metrics=["mae"])
    error, loop = np.abs(model.infer(data.graph) - data.states).mean(), model.message_passing.loop
    plain = model.evaluate(data.graph, data.states, verbose=0, return_dict=True)
    assert plain["mae"] == pytest.approx(error, 1e-5)
    assert next(iter(dss_tf.batches(model, data))).keys() == inputs.keys()

    idle = loop.stacks[0].numpy()  # These graphs have no loops, so only the penalty moves it.
    loop.stacks[0].regularizer = keras.regularizers.L2(0.5)
    assert model.fit(inputs, verbose=0).history["mae"] == [pytest.approx(error, 1e-5)]
    model.compile(keras.optimizers.SGD(0.1))
    model.fit(inputs, verbose=0)
    assert_close(loop.stacks[0].numpy(), 0.81 * idle, 1e-5)
    with pytest.raises(InputError, match="no `loss`"):
        model.compile(loss="mse")


@contextmanager
def policy(name):
    keras.config.set_dtype_policy(name)
    try:
        yield
    finally:
        keras.config.set_dtype_policy("float32")


@pytest.mark.parametrize(
    ("name", "within"), [("float64", 1e-6), ("mixed_float16", 1e-2), ("mixed_bfloat16", 0.1)]
)
@pytest.mark.slow
def test_a_global_policy(name, within, tmp_path):
    expected, shipped = DeepStatisticalSolver("poisson", SMALL).infer(GRAPH), dss_tf.load("poisson")
    with policy(name):
        model = DeepStatisticalSolver("poisson", SMALL)
        assert model.message_passing.update.dtype_policy.name == name
        assert_close(model.infer(GRAPH), expected, within)
        model.compile(dss_tf.Soap(2e-3))
        losses = model.fit(GRAPH, epochs=20, verbose=0).history["loss"]
        assert losses[-1] < losses[0] - 0.05
        np.testing.assert_array_equal(
            *(x.infer(GRAPH, check=False) for x in (dss_tf.load("poisson"), shipped))
        )
        model.save(tmp_path / "model.keras")
    stored = dss_tf.load(tmp_path / "model.keras")
    assert_close(stored.infer(GRAPH, check=False), model.infer(GRAPH, check=False), 1e-12)


def test_refiners_and_aligners_under_a_policy(poisson_folder):
    graph, settings = dss_tf.read_dataset(poisson_folder).graph, dss_tf.RefinerSettings(steps=2)
    expected = dss_tf.Refiner("linear_system", settings).infer(graph, cycles=3)
    ring = np.eye(5)[::-1]
    with policy("float64"):
        assert_close(dss_tf.Refiner("linear_system", settings).infer(graph, cycles=3), expected)
    with policy("mixed_float16"), pytest.warns(UserWarning, match="computes in float32"):
        assert_close(dss_tf.Refiner("linear_system", settings).infer(graph, "keras", 3), expected)
        assert dss_tf.Aligner(steps=1).scores(ring, ring).dtype == np.float32


def test_a_refiner_keeps_its_compile_settings(poisson_folder, tmp_path):
    model = dss_tf.Refiner("linear_system", dss_tf.RefinerSettings(steps=2))
    model.compile(dss_tf.Soap(refresh=7), Objective(discount=0.5), metrics=["mae"])
    model.optimizer.build(model.trainable_weights)
    model.save(tmp_path / "model.keras")
    back = keras.saving.load_model(tmp_path / "model.keras")
    data = dss_tf.read_dataset(poisson_folder)
    assert (back.optimizer.refresh, back.objective.discount, back.jit_compile) == (7, 0.5, False)
    logs = back.evaluate(data.graph, data.states, verbose=0, return_dict=True)
    error = np.abs(model.infer(data.graph, cycles=1) - data.states).mean()
    assert logs["mae"] == pytest.approx(error, 1e-4) and logs["loss"] < 0


@pytest.mark.slow
def test_train_takes_a_model_and_callbacks(poisson_folder, tmp_path):
    options, batches = dict(updates=90, warmup=5, validate_every=20, threads=1), []
    history = keras.callbacks.History()
    listener = keras.callbacks.LambdaCallback(on_train_batch_end=lambda n, logs: batches.append(n))
    stopper = keras.callbacks.EarlyStopping(min_delta=1e9, patience=2)
    graph = dss_tf.read_dataset(poisson_folder, "val").graph
    model = DeepStatisticalSolver("poisson", SMALL.scaled_for(dss_tf.Poisson(), graph))
    callbacks = [history, listener, stopper]
    assert (
        dss_tf.train(poisson_folder, tmp_path / "a", model=model, callbacks=callbacks, **options)
        is model
    )
    assert batches == list(range(20)) * 3
    loss = model.problem.losses(model.infer(graph), graph).mean()
    assert loss == pytest.approx(min(history.history["val_loss"]), 1e-3)

    mean = dss_tf.train(poisson_folder, tmp_path / "b", model=MeanSolver, steps=2, **options)
    again = dss_tf.load(tmp_path / "b")
    assert type(again) is MeanSolver
    assert_close(again.infer(graph), mean(mean.inputs_for(graph)), 1e-5)
    for refused, message in (
        ({"callbacks": [keras.callbacks.ReduceLROnPlateau()]}, "sets the learning rate"),
        ({"model": "poisson"}, "use `initial_model`"),
        ({"model": model, "steps": 5}, "has steps = 2"),
        ({"model": MeanSolver, "resume": True}, "has model = DeepStatisticalSolver"),
    ):
        with pytest.raises(InputError, match=message):
            dss_tf.train(poisson_folder, tmp_path / "a", **refused)


@pytest.mark.parametrize(
    "option", [{"preset": "paper"}, {"engine": "fused"}, {"problem": dss_tf.Poisson}]
)
def test_an_aligner_refuses_what_it_cannot_use(option, tmp_path):
    with pytest.raises(InputError, match=f"do not apply to alignment: {next(iter(option))}"):
        dss_tf.train(ROOT / "tests/stored/version1/alignment", tmp_path, **option)
