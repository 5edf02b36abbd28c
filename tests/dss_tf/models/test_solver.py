import keras
import numpy as np
import pytest
import tensorflow as tf

import dss_tf
from dss_tf import DeepStatisticalSolver, InputError, Objective, Settings
from dss_tf.layers.buckets import bucket
from dss_tf.layers.message_passing import MessagePassing
from tests.helpers import assert_close, random_graph, random_model, run_python


@pytest.mark.parametrize(
    ("problem", "steps", "count"),
    [("poisson", 30, 49_830), ("power_flow", 10, 17_220), ("power_flow", 30, 51_660)],
)
def test_weight_counts_are_the_papers(problem, steps, count):
    assert DeepStatisticalSolver(problem, Settings(steps=steps)).count_params() == count


@pytest.mark.parametrize("factored", [True, False])
def test_one_step_by_hand(factored):
    layer = MessagePassing(1, 1, 1, "relu", alpha=0.5, edge_features=1, node_features=1)
    for block in layer.blocks[:3]:
        block.stacks[0].assign([[[0], [0], [1], [0]]])  # The message is a_ij.
    layer.update.stacks[0].assign([[[0], [1], [10], [100], [1000], [0]]])
    h = layer(
        np.array([0, 1]),
        np.array([1, 1]),
        np.array([[2.0], [3]]),
        np.array([[4.0], [5]]),
        factored=factored,
    )
    assert h.numpy().ravel().tolist() == [(2 + 4000) / 2, (20 + 300 + 5000) / 2]
    assert MessagePassing.from_config(layer.get_config()).count_params() == layer.count_params()


def test_all_engines_agree_on_graphs_of_several_sizes():
    rng, model = np.random.default_rng(0), random_model()
    for sizes in ([1], [7, 60], [300]):
        graph = random_graph(rng, sizes)
        for engine in ("keras", "unfactored"):
            assert_close(model.infer(graph, engine), model.infer(graph))
    steps = model.infer(graph, "keras", all_steps=True)
    assert steps.shape == (300, 3, 1)
    assert_close(steps[:, -1], model.infer(graph))


def test_sizes_fall_into_few_buckets():
    assert len({bucket(count) for count in range(1000, 2001)}) == 5
    assert all(count <= bucket(count) <= 1.25 * count for count in range(64, 5000))


def test_keras_files_reload_with_their_optimizer(tmp_path):
    graph = random_graph(np.random.default_rng(1), [20])
    model = random_model(sample=graph)
    model.compile(dss_tf.Soap(refresh=7), Objective(discount=0.5))
    model.optimizer.build(model.trainable_weights)
    model.save(tmp_path / "model.keras")
    restored = keras.saving.load_model(tmp_path / "model.keras")
    assert (restored.optimizer.refresh, restored.objective.discount) == (7, 0.5)
    for copy in (restored, dss_tf.load(tmp_path / "model.keras"), model.for_saving()):
        assert_close(copy.infer(graph), model.infer(graph), 1e-5)


def test_the_fused_engine_sees_every_kind_of_assignment():
    graph, model = random_graph(np.random.default_rng(2), [20]), random_model()
    variable, ones = model.weights[-1], tf.ones(model.weights[-1].shape)
    compiled = tf.function(lambda: variable.value.assign_add(ones))
    changes = [
        lambda: variable.assign(variable.numpy() + 1),
        lambda: variable.value.assign_add(ones),
        lambda: model.set_weights([0.9 * weights for weights in model.get_weights()]),
        lambda: keras.optimizers.SGD(1.0).apply([ones], [variable]),
        compiled,
        compiled,
    ]
    for change in changes:
        before = model.infer(graph)
        change()
        after = model.infer(graph)
        assert np.abs(after - before).max() > 1e-3
        assert_close(after, model.for_saving()(model.inputs_for(graph)))


@pytest.mark.parametrize(
    ("logarithm", "expected"),
    [
        ("none", 0.5 * 5 + 3),
        ("graph", (0.5 * np.log(16) + np.log(5)) / 2 / 1.5),
        ("batch", (0.5 * np.log(5) + np.log(3)) / 1.5),
    ],
)
def test_objectives_by_hand(logarithm, expected):
    assert float(Objective(0.5, logarithm)(tf.constant([[2.0, 1], [8, 5]]))) == pytest.approx(
        expected
    )


def test_bad_settings_and_arguments():
    graph = random_graph(np.random.default_rng(3), [5], features=(2, 5))
    with pytest.raises(InputError, match=r"poisson problem takes 1 edge and 3 node.*power_flow"):
        random_model().infer(graph)
    with pytest.raises(InputError, match="Unknown engine"):
        random_model().infer(graph, "fast")
    for settings in (
        {"width": 0},
        {"activation": "swirl"},
        {"start": "dc"},
        {"node_std": (1, 0, 1)},
    ):
        with pytest.raises(InputError, match=next(iter(settings))):
            random_model(**settings)


BACKEND_SCRIPT = """
import sys, numpy as np, dss_tf
from dss_tf.training.batches import BatchStream, DatasetSource
from dss_tf.training.run import stepper
from tests.helpers import random_model
data = dss_tf.read_dataset(sys.argv[1], "train")
model = random_model("power_flow", data.graph, steps=2, start="dc")
states = [model.infer(data.graph, engine) for engine in ("keras", "fused")]
for block in model.blocks[:-1]:  # SOAP takes XLA some seconds to compile for each variable.
    block.trainable = False
model.compile(dss_tf.Soap(1e-3), engine="keras")
batch = next(BatchStream(model, DatasetSource(data), 8).starting_at(0))
update = stepper(model, batch)
losses = [update([batch]) for _ in range(3)]
np.savez(sys.argv[2], states=states, losses=losses, after=model.infer(data.graph))
"""


@pytest.mark.slow
def test_tensorflow_and_jax_agree(grid_folder, tmp_path):
    for backend in ("tensorflow", "jax"):
        result = run_python(
            "-c", BACKEND_SCRIPT, grid_folder, tmp_path / backend, KERAS_BACKEND=backend
        )
        assert result.returncode == 0, result.stderr
    first, second = np.load(tmp_path / "tensorflow.npz"), np.load(tmp_path / "jax.npz")
    assert_close(second["states"], first["states"])
    assert_close(second["losses"][0], first["losses"][0])
    for run in (first, second):
        assert run["losses"][2] < run["losses"][0]
        assert np.abs(run["after"] - run["states"][1]).max() > 1e-5
