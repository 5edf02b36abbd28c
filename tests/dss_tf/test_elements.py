"""Terms on elements, from their geometry to datasets, training and export."""

import numpy as np
import pytest
import skfem
from skfem.models import laplace

import dss_tf
from dss_tf import Elements, InputError, InteractionGraph
from dss_tf.layers.buckets import pad_to_bucket
from dss_tf.problems.tensors import GraphArrays
from tests.helpers import assert_close, random_model, served
from tests.problems import Membrane, membrane, square_mesh

BATCH = InteractionGraph.concatenate([membrane(4), membrane(6, 1), membrane(3, 2)])
TRIANGLE = [[0, 0], [1, 0], [0, 1]]


@pytest.mark.parametrize(("dimension", "kind"), [(2, skfem.MeshTri), (3, skfem.MeshTet)])
def test_gradients_and_integrals_match_scikit_fem(dimension, kind):
    rng = np.random.default_rng(0)
    points, cells, _ = square_mesh(4, rng, dimension)
    mesh, u = kind(points.T.copy(), cells.T.copy()), rng.normal(size=len(points))
    stiffness = laplace.assemble(skfem.Basis(mesh, mesh.elem())).toarray()
    graph = InteractionGraph.from_mesh(points, cells, u)
    terms = GraphArrays(graph).elements("cells")
    shares = terms.integral((terms.gradient(u[:, None]) ** 2).sum(axis=-1))
    assert shares.sum() == pytest.approx(u @ stiffness @ u, 1e-10)
    assert_close(graph.to_scipy().toarray(), np.diag(stiffness.diagonal()) - stiffness, 1e-10)

    matrix = rng.normal(size=(2, dimension))
    slopes = terms.gradient((points @ matrix.T)[:, None])
    assert_close(slopes, np.broadcast_to(matrix, slopes.shape), 1e-10)


def test_a_triangle_in_space_has_its_area():
    assert Elements.simplices(np.eye(3), [[0, 1, 2]]).geometry[0, 0] == pytest.approx(3**0.5 / 2)


@pytest.mark.parametrize(
    ("points", "cells", "features", "message"),
    [
        ([[0, 0], [1, 1], [2, 2]], [[0, 1, 2]], None, "Element 0 has no length, area"),
        (TRIANGLE, [[1, 2, 3]], None, "names point 3, but there are 3"),
        (TRIANGLE, [[0, 1, -1]], None, "corners"),
        (TRIANGLE, [[0, 1, 1.5]], None, "corners"),
        (TRIANGLE, [[0, 1, 2, 0]], None, "cut other cells into triangles"),
        (TRIANGLE, [[0, 1, 2]], [1, 2], "a row for each of 1 elements"),
        (TRIANGLE, [[0, 1, 2]], [np.nan], "features"),
        (np.transpose(TRIANGLE), [[0, 1, 2]], None, "one row a node"),
    ],
)
def test_a_bad_mesh_names_its_cause(points, cells, features, message):
    with pytest.raises(InputError, match=message):
        InteractionGraph.from_mesh(points, cells, np.zeros(3), features)


def test_elements_that_do_not_fit_their_graph_or_problem():
    with pytest.raises(InputError, match="joins two graphs"):
        InteractionGraph([], [], np.zeros((0, 1)), np.eye(3), [1, 2], {"x": Elements([[0, 1]])})
    with pytest.raises(InputError, match=r"needs `elements = .*corners=4, features=1, dimension=3"):
        Membrane().check(membrane(3, dimension=3))


def test_a_dataset_keeps_them(tmp_path):
    dss_tf.write_dataset(tmp_path, Membrane, {"test": BATCH.split(2)})
    data = dss_tf.read_dataset(tmp_path)
    assert data.extras == []
    for back, graph in ((data.graph, BATCH), (data.take([1]).graph, membrane(6, 1))):
        for part, values in vars(graph.elements["cells"]).items():
            np.testing.assert_array_equal(getattr(back.elements["cells"], part), values)
    corners = np.load(path := tmp_path / "elements.cells.corners_test.npy")
    corners[0, 0, 0] = 17
    np.save(path, corners)
    with pytest.raises(InputError, match="outside their sample"):
        dss_tf.read_dataset(tmp_path).take([0])


def test_padding_and_export_change_nothing(tmp_path):
    model = random_model(Membrane(), BATCH, steps=2)
    inputs = model.inputs_for(BATCH)
    plain, padded = (
        model.compute_loss(x, y_pred=model(x, training=True))
        for x in (inputs, pad_to_bucket(inputs))
    )
    assert float(padded) == pytest.approx(float(plain), 1e-5)
    assert_close(served(model, inputs, tmp_path), model(inputs), 1e-5)


@pytest.mark.slow
def test_training_approaches_the_checked_answer(tmp_path):
    graphs = [membrane(4, seed) for seed in range(200)]
    dss_tf.write_dataset(tmp_path / "data", Membrane, {"train": graphs[20:], "val": graphs[10:20]})
    options = dict(steps=3, updates=400, warmup=20, batch_size=8, threads=1)
    model = dss_tf.train(tmp_path / "data", tmp_path / "run", problem=Membrane, **options)
    unseen = InteractionGraph.concatenate(graphs[:10])
    state, exact = model.infer(unseen), dss_tf.solve(Membrane, unseen, model).value
    assert_close(state, model(model.inputs_for(unseen)))
    free = unseen.nodes[:, 0] == 0
    assert np.linalg.norm(state - exact) < 0.25 * np.linalg.norm(exact[free])
