import numpy as np
import pytest
import tensorflow as tf
from scipy.sparse.linalg import spsolve

import dss_tf
from data_gen import linear
from dss_tf import InteractionGraph
from dss_tf.linear.graphs import linear_system
from tests.helpers import assert_close


@pytest.fixture(params=["linear", "grid"])
def case(request, poisson_folder, grid_folder):
    folder = poisson_folder if request.param == "linear" else grid_folder
    return dss_tf.load(request.param), dss_tf.read_dataset(folder).take([0, 1, 2, 3])


@pytest.mark.slow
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


def error_after_a_cycle(model, graphs):
    """The typical share of a solution that is left, against SuperLU's."""
    shares = []
    for graph in graphs.split():
        matrix, right = linear_system(graph)
        exact = spsolve(matrix.tocsc(), right)
        if model.settings.two_grid:
            found = dss_tf.preconditioner(matrix, model) @ right
        else:
            found = model.infer(graph, cycles=1)[:, 0]
        shares.append(np.linalg.norm(found - exact) / np.linalg.norm(exact))
    return np.exp(np.log(shares).mean())


@pytest.mark.slow
@pytest.mark.parametrize(("network", "share"), [("refiner", 0.82), ("smoother", 0.93)])
def test_training_with_no_label_beats_its_start_on_unseen_systems(tmp_path, network, share):
    linear.main(100, 200, jobs=1, out=(data := tmp_path / "data"), hard=network == "smoother")
    unseen = dss_tf.read_dataset(data, "test").graph
    for references in data.glob("U_*"):
        references.unlink()
    options = dict(network=network, steps=3, updates=250, batch_size=2, learning_rate=0.02)
    trained = dss_tf.train(data, tmp_path / "run", **options)
    untrained = dss_tf.Refiner("linear_system", trained.settings)
    assert error_after_a_cycle(trained, unseen) < share * error_after_a_cycle(untrained, unseen)
