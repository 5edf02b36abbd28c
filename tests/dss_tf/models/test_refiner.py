import numpy as np
import pytest
import tensorflow as tf

import dss_tf
from data_gen import linear
from dss_tf import InteractionGraph
from tests.helpers import assert_close


@pytest.fixture(params=["linear", "grid"])
def case(request, poisson_folder, grid_folder):
    folder = poisson_folder if request.param == "linear" else grid_folder
    return dss_tf.load(request.param), dss_tf.read_dataset(folder).take([0, 1, 2, 3])


def test_the_engines_and_the_export_agree(case, tmp_path):
    model, instances = case
    fused = model.infer(instances.graph, cycles=1)
    assert_close(model.infer(instances.graph, "keras", cycles=1), fused)
    dss_tf.export(model, tmp_path / "saved")
    inputs, kinds = model.inputs_for(instances.graph), model.serving_inputs()
    loaded = tf.saved_model.load(str(tmp_path / "saved"))
    served = loaded.signatures["serving_default"](
        **{name: inputs[name].astype(kind) for name, (_, kind) in kinds.items()}
    )
    assert_close(served["state"], fused)


def test_more_cycles_give_more_digits(case):
    model, instances = case
    errors = [
        np.abs(model.infer(instances.graph, cycles=cycles) - instances.states).max()
        for cycles in (0, 1, 4)
    ]
    assert errors[2] < errors[1] / 100 < errors[0] / 1000


def test_batching_and_numbering_change_nothing(case):
    model, instances = case
    graph = instances.graph.split()[0]
    order = np.random.default_rng(0).permutation(len(graph.nodes))
    place = np.argsort(order)
    shuffled = InteractionGraph(
        place[graph.senders], place[graph.receivers], graph.edges, graph.nodes[order]
    )
    assert_close(model.infer(shuffled, cycles=1), model.infer(instances.graph, cycles=1)[order])


def test_scale_never_reaches_the_network(poisson_folder):
    model = dss_tf.load("linear")
    graph = model.problem.adopt(dss_tf.read_dataset(poisson_folder).graph)
    matrix, right = graph.to_scipy(), graph.nodes
    states = [
        model.infer(InteractionGraph.from_scipy(matrix * a, right * b), cycles=1) * a / b
        for a, b in ((1, 1), (1e8, 1e-8), (-1e-8, 1e8))
    ]
    assert_close(states[1], states[0])
    assert_close(states[2], states[0])


@pytest.mark.slow
def test_training_needs_no_label(tmp_path):
    linear.main(100, 12, jobs=1, out=tmp_path / "data")
    for references in (tmp_path / "data").glob("U_*"):
        references.unlink()
    for network in ("refiner", "smoother"):
        run = tmp_path / network
        dss_tf.train(tmp_path / "data", run, network=network, steps=3, updates=150, batch_size=2)
        losses = np.genfromtxt(run / "history.csv", delimiter=",", names=True)["validation_loss"]
        assert losses[-1] < losses[0]
