import shutil
from functools import partial

import keras
import numpy as np
import pytest

import dss_tf
from dss_tf import InputError, Soap
from dss_tf.cli.main import app
from dss_tf.errors import TrainingDiverged
from dss_tf.metrics import Agreement
from dss_tf.training import checkpoints
from dss_tf.training.batches import BatchStream
from dss_tf.training.soap_rule import Rule, first_state
from dss_tf.training.sources import DatasetSource
from tests.helpers import assert_close, random_model, run_command

SHORT = dict(steps=4, batch_size=2, warmup=10, updates=300, validate_every=100, threads=1)


def history(folder):
    return np.genfromtxt(folder / "history.csv", delimiter=",", names=True)


@pytest.fixture
def unlabelled(poisson_folder, tmp_path):
    return shutil.copytree(poisson_folder, tmp_path / "data", ignore=shutil.ignore_patterns("U_*"))


def test_training_needs_no_labels_and_keeps_the_best_weights(unlabelled, tmp_path):
    model = dss_tf.train(unlabelled, tmp_path / "run", **SHORT)
    losses = history(tmp_path / "run")["validation_loss"]
    validation = dss_tf.read_dataset(unlabelled, "val")
    assert losses.min() < losses[0] / 5
    state = model.infer(validation.graph)
    assert model.problem.losses(state, validation.graph).mean() == pytest.approx(
        losses.min(), rel=1e-3
    )
    assert set(dss_tf.evaluate(model, validation)) == {"loss p10", "loss p50", "loss p90"}
    with pytest.raises(InputError, match="--proxy needs reference solutions"):
        dss_tf.train(unlabelled, tmp_path / "proxy", proxy=True)
    with pytest.raises(InputError, match="not empty"):
        dss_tf.train(unlabelled, tmp_path / "run", **SHORT)


def test_one_grid_must_come_in_a_list(tmp_path):
    with pytest.raises(InputError, match="takes a list"):
        dss_tf.train(None, tmp_path, grids="case14")


@pytest.mark.slow
def test_a_proxy_learns_from_the_references(poisson_folder, tmp_path):
    dss_tf.train(poisson_folder, tmp_path, proxy=True, **SHORT)
    losses = history(tmp_path)["validation_loss"]
    assert losses[-1] < losses[0] / 3


@pytest.mark.slow
def test_a_killed_run_resumes_to_the_same_weights(poisson_folder, tmp_path, monkeypatch):
    whole = dss_tf.train(poisson_folder, tmp_path / "whole", **SHORT)
    save = checkpoints.save_checkpoint

    def die_at_200(folder, model, progress):
        if progress.updates == 200:
            raise KeyboardInterrupt
        save(folder, model, progress)

    with monkeypatch.context() as patch, pytest.raises(KeyboardInterrupt):
        patch.setattr(checkpoints, "save_checkpoint", die_at_200)
        dss_tf.train(poisson_folder, tmp_path / "killed", **SHORT)
    with pytest.raises(InputError, match="steps = 4"):
        dss_tf.train(poisson_folder, tmp_path / "killed", resume=True, steps=5)
    resumed = dss_tf.train(poisson_folder, tmp_path / "killed", resume=True, threads=1)
    assert history(tmp_path / "killed")["updates"].tolist() == [0, 100, 200, 300]
    for ours, theirs in zip(resumed.get_weights(), whole.get_weights(), strict=True):
        np.testing.assert_array_equal(ours, theirs)


def test_a_loss_that_turns_nan_keeps_the_last_checkpoint(poisson_folder, tmp_path):
    with pytest.raises(TrainingDiverged, match="keeps the checkpoint of update 0"):
        dss_tf.train(poisson_folder, tmp_path, **SHORT | {"learning_rate": 1e12})
    assert all(np.isfinite(weights).all() for weights in dss_tf.load(tmp_path).get_weights())
    assert np.isfinite(np.load(tmp_path / "checkpoint.npz")["arr_0"]).all()


@pytest.mark.parametrize("engine", [None, pytest.param("keras", marks=pytest.mark.slow)])
def test_fit(poisson_folder, engine):
    data = dss_tf.read_dataset(poisson_folder, "train")
    model = dss_tf.DeepStatisticalSolver(
        "poisson", dss_tf.Settings(steps=2).scaled_for(dss_tf.Poisson(), data.graph)
    )
    before = dss_tf.evaluate(model, data)["loss p50"]
    model.compile(keras.optimizers.Adam(2e-2) if engine else Soap(1e-2), engine=engine)
    batches = dss_tf.batches(model, data)
    if engine:  # XLA compiles each new shape.
        batches = dss_tf.batches(model, data, 36, fresh=False).take(1).cache().repeat()
    model.fit(batches, steps_per_epoch=100, epochs=2, shuffle=False, verbose=0)
    assert model.training_engine == (engine or "fused")
    assert dss_tf.evaluate(model, data)["loss p50"] < before / 2


def test_batches_are_fresh_only_when_meshes_are_stored(poisson_folder, tmp_path):
    bare = shutil.copytree(
        poisson_folder, tmp_path / "bare", ignore=shutil.ignore_patterns("*.json")
    )
    for folder, fresh in ((poisson_folder, True), (bare, False)):
        data = dss_tf.read_dataset(folder, "train")
        batch = next(BatchStream(random_model(), DatasetSource(data), 1).starting_at(0))
        assert np.isin(batch["nodes"][:, 2], data.graph.nodes[:, 2]).all() != fresh


@pytest.mark.parametrize("shape", [(3, 11, 10), (5,), (2, 22, 10)])
def test_the_soap_kernel_follows_the_keras_rule(shape):
    rng, state = np.random.default_rng(0), first_state(shape).astype(np.float32)
    host, reference = (Rule(xp, 0.9, 0.99, 1e-12, refresh=10) for xp in (np, keras.ops))
    for iteration in range(25):
        gradient = rng.normal(size=shape).astype(np.float32)
        direction, after = host.advance_on_host(gradient, state, iteration)
        if iteration > 18:  # By then the factors have full rank, and so a unique basis.
            expected = reference.advance(
                *map(keras.ops.convert_to_tensor, (gradient, state, iteration))
            )
            assert_close(direction, expected[0], 1e-3)
            assert_close(np.abs(after), np.abs(expected[1]), 1e-3)
        state = after


@pytest.mark.slow
def test_soap_beats_adam_on_a_regression_with_correlated_inputs():
    import tensorflow as tf

    rng, losses = np.random.default_rng(0), []
    mixing = (np.linalg.qr(rng.normal(size=(8, 8)))[0] * np.logspace(0, -1.5, 8)).T.astype(
        np.float32
    )
    target = rng.normal(size=(8, 4)).astype(np.float32)

    def descend(optimizer, weights, inputs):
        optimizer.apply([tf.transpose(inputs) @ inputs @ (weights - target)], [weights])

    for kind in (Soap, keras.optimizers.Adam):
        weights = keras.Variable(np.zeros((8, 4), np.float32))
        optimizer = kind(keras.optimizers.schedules.CosineDecay(0.05, 1500))
        step = tf.function(partial(descend, optimizer, weights), autograph=False)
        for _ in range(1500):
            step(rng.normal(size=(2, 8)).astype(np.float32) @ mixing)
        losses.append(np.abs(weights.numpy() - target).mean())
    assert losses[0] < losses[1] / 5


def test_metrics_match_numpy():
    rng = np.random.default_rng(0)
    reference = rng.normal(5, 2, 300)
    predicted, owner = reference + rng.normal(0.1, 0.2, 300), np.arange(300) // 100
    agreement = Agreement.between(predicted, reference, owner)
    assert agreement.correlation() == pytest.approx(
        np.corrcoef(predicted, reference)[0, 1], abs=1e-12
    )
    assert agreement.nrmse() == pytest.approx(
        np.sqrt(np.mean((predicted - reference) ** 2)) / np.ptp(reference)
    )
    assert agreement.relative_errors()[0] == pytest.approx(
        np.linalg.norm((predicted - reference)[:100]) / np.linalg.norm(reference[:100])
    )


@pytest.mark.parametrize(
    ("data", "flags", "weights"),
    [
        (
            "poisson_folder",
            "--learning_rate=1e-3 --minibatch_size=100 --alpha=0.001 --correction_updates=30",
            49_830,
        ),
        (
            "grid_folder",
            "--learning_rate=3e-3 --minibatch_size=1000 --alpha=1e-2 --correction_updates=10",
            17_220,
        ),
    ],
)
@pytest.mark.slow
def test_the_originals_command_lines(data, flags, weights, request, tmp_path):
    shared = "--hidden_layers=2 --latent_dimension=10 --track_validation=1000 --discount=0.9"
    shared += " --max_iter=2 --rdm_seed=1"
    folders = [f"--data_dir={request.getfixturevalue(data)}", f"--result_dir={tmp_path}"]
    assert run_command(app, "train", *folders, *flags.split(), *shared.split()) == 0
    recipe = checkpoints.read_plan(tmp_path)["recipe"]
    assert (recipe["optimizer"], recipe["clip"], recipe["logarithm"]) == ("adam", 1e-2, "none")
    assert f"--minibatch_size={recipe['batch_size']}" in flags
    assert dss_tf.load(tmp_path).count_params() == weights


@pytest.mark.parametrize("sign", [1, -1])
def test_poissons_balanced_loss_adds_the_gradient_of_a_convex_energy(poisson_folder, sign):
    import tensorflow as tf

    from dss_tf.linear.graphs import poisson_system
    from dss_tf.problems.poisson import ENERGY_WEIGHT
    from dss_tf.problems.tensors import GraphTensors, as_inputs

    graph = dss_tf.read_dataset(poisson_folder, "train").take([0]).graph
    graph = dss_tf.InteractionGraph(graph.senders, graph.receivers, sign * graph.edges, graph.nodes)
    (matrix, right), u = poisson_system(graph), np.random.default_rng(0).normal(size=graph.sizes)
    state, residual = tf.Variable(u[:, None, None]), matrix @ u - right
    with tf.GradientTape() as tape:
        shares = dss_tf.Poisson().balanced_loss(state, GraphTensors(as_inputs(graph)))
    slope = tf.convert_to_tensor(tape.gradient(shares, state)).numpy().ravel()
    assert_close(shares.numpy().ravel(), residual**2, 1e-10)
    weight = (sign > 0) * ENERGY_WEIGHT * matrix.diagonal()[graph.nodes[:, 1] == 0].mean()
    assert_close(slope, 2 * matrix.T @ residual + weight * residual, 1e-10)
