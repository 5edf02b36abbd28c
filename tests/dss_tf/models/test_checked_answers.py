"""The paper's networks are right in any units, or they refuse. scikit-fem gives the references."""

import keras
import numpy as np
import pytest
import scipy.sparse as sp
import skfem
import tensorflow as tf
from scipy.sparse.linalg import spsolve
from skfem.helpers import dot
from skfem.models.poisson import mass, unit_load

import dss_tf
from data_gen.meshing import triangulate
from dss_tf import InputError, InteractionGraph
from dss_tf.linear.graphs import poisson_graph, solve_by_lu
from dss_tf.problems.tensors import GraphTensors, as_inputs
from tests.helpers import ROOT, assert_close, random_graph, random_model

L_SHAPE = np.array([(1, 1), (2, 1), (2, 1.55), (1.55, 1.55), (1.55, 2), (1, 2)])


def l_shape(spacing=0.046, rows=1.0, load=1.0, values=1.0, jump=1.0, insulated=False):
    """The graph of −∇·k∇u = 40 with u = 4xy − 6y² on the boundary, and its solution."""
    points, triangles = triangulate(L_SHAPE, spacing)
    mesh = skfem.MeshTri(points.T.copy(), triangles.T.copy())
    basis, (x, y) = skfem.Basis(mesh, skfem.ElementTriP1()), points.T
    form = skfem.BilinearForm(lambda u, v, w: np.where(w.x[0] > 1.4, jump, 1) * dot(u.grad, v.grad))
    matrix, right = rows * form.assemble(basis), rows * load * 40 * unit_load.assemble(basis)
    fixed, held = mesh.boundary_nodes(), values * (4 * x * y - 6 * y**2)
    fixed = fixed[x[fixed] < 1.4] if insulated else fixed
    exact = skfem.solve(*skfem.condense(matrix, right, x=held, D=fixed))
    return poisson_graph(matrix, right, fixed, held), exact


def error(state, exact):
    return np.linalg.norm(np.ravel(state) - exact) / np.linalg.norm(exact - exact.mean())


@pytest.fixture(scope="module")
def model():
    return dss_tf.load("poisson")


@pytest.fixture(scope="module")
def exported(model, tmp_path_factory):
    folder = tmp_path_factory.mktemp("export") / "poisson"
    dss_tf.export(model, folder)
    loaded = tf.saved_model.load(str(folder))

    def call(graph, signature="serving_default", **changed):
        arrays, kinds = model.inputs_for(graph) | changed, model.serving_inputs()
        arrays = {name: np.asarray(arrays[name], kind) for name, (_, kind) in kinds.items()}
        return loaded.signatures[signature](**arrays)["state"].numpy()

    return call


@pytest.mark.parametrize(
    "change", [{}, dict(rows=2), dict(rows=1e-3), dict(load=100, values=100)], ids=str
)
def test_the_same_system_in_other_units(model, exported, change):
    graph, exact = l_shape(**change)
    assert max(error(model.infer(graph), exact), error(exported(graph), exact)) < 0.01


@pytest.mark.parametrize(
    "change",
    [dict(load=100), dict(jump=2), dict(insulated=True), dict(spacing=0.023), dict(spacing=0.01)],
    ids=str,
)
def test_an_unfamiliar_system_gets_a_good_answer_or_a_refusal(model, exported, change):
    graph, exact = l_shape(**change)
    raw = model.infer(graph, check=False)
    assert_close(exported(graph, "unchecked"), raw, 1e-3)
    try:
        assert error(model.infer(graph), exact) < 0.05
        assert error(exported(graph), exact) < 0.05
    except InputError as refusal:
        assert "dss_tf.solve(model.problem, graph, model)" in str(refusal)
        with pytest.raises(tf.errors.InvalidArgumentError, match="solves any graph"):
            exported(graph)


def test_a_refusal_names_its_graphs_and_a_call_that_solves_them(model):
    (near, _), (far, exact) = l_shape(), l_shape(spacing=0.02)
    with pytest.raises(InputError, match="for graph 1, 3 may be far off"):
        model.infer(InteractionGraph.concatenate([near, far, near, far]))
    assert error(dss_tf.solve(model.problem, far, model).value, exact) < 1e-6


@pytest.mark.parametrize("seed", range(5))
def test_the_answer_follows_the_units_the_numbering_and_the_offset(model, exported, seed):
    rng, (graph, _) = np.random.default_rng(seed), l_shape()
    load, fixed, value = graph.nodes.T
    rows = 10 ** rng.uniform(-8, 8) * rng.uniform(0.1, 10, len(load))
    scale, order = 10 ** rng.uniform(-8, 8), rng.permutation(len(load))
    offset, edges = scale * rng.normal(0, 100), rng.permutation(len(graph.edges))
    nodes = np.stack([rows * scale * load, fixed, fixed * (scale * value + offset)], axis=1)
    changed = InteractionGraph(
        order[graph.senders][edges],
        order[graph.receivers][edges],
        (rows[graph.senders, None] * graph.edges)[edges],
        nodes[np.argsort(order)],
    )
    expected = model.infer(graph)
    assert_close((model.infer(changed)[order] - offset) / scale, expected, 2e-6)
    # These compute in float32, where the offset takes up a digit or two.
    assert_close(exported(changed)[order], scale * expected + offset, 1e-5)
    if not seed:
        assert_close(
            model(model.inputs_for(changed)).numpy()[order], scale * expected + offset, 1e-5
        )


def test_a_system_with_nothing_to_solve(model, exported):
    graph, _ = l_shape(load=0, values=0)
    graph = graph.with_nodes(graph.nodes + [0, 0, 293.15] * graph.nodes[:, 1:2])
    assert (model.infer(graph) == 293.15).all() and (exported(graph) == np.float32(293.15)).all()


def test_the_export_checks_its_indices(exported):
    one, _ = l_shape()
    two, count = InteractionGraph.concatenate([one, one]), len(one.nodes)
    from_zero = {name: np.tile(getattr(one, name), 2) for name in ("senders", "receivers")}
    for changed, message in [
        (from_zero, "indices that count across the graphs"),
        (dict(sizes=[count]), "add up to the number of nodes"),
        (dict(sizes=[count + 9, count - 9]), "must join nodes of one graph"),
        (dict(receivers=two.receivers + 2 * count), "must join nodes of one graph"),
        (dict(senders=two.senders[1:]), "one row an edge"),
    ]:
        with pytest.raises(tf.errors.InvalidArgumentError, match=message):
            exported(two, **changed)


def test_rows_that_do_not_add_up_to_zero_are_refused():
    basis = skfem.Basis(skfem.MeshTri().refined(2), skfem.ElementTriP1())
    stiffness = skfem.BilinearForm(lambda u, v, _: dot(u.grad, v.grad)).assemble(basis)
    fixed, ones = basis.get_dofs().all(), np.ones(basis.N)
    is_free = sp.diags_array(1.0 * ~np.isin(np.arange(basis.N), fixed))
    lifted = is_free @ stiffness @ is_free + sp.eye_array(basis.N) - is_free  # As FEniCSx's rows.
    for matrix in (stiffness + mass.assemble(basis), lifted):
        with pytest.raises(InputError, match=r"adds up to .*solve_linear"):
            poisson_graph(matrix, ones, fixed, ones)
        assert_close(dss_tf.solve_linear(matrix, ones).value, spsolve(matrix.tocsc(), ones), 1e-9)


def test_a_dirichlet_flag_is_0_or_1(model, exported):
    graph, _ = l_shape()
    graph = graph.with_nodes(graph.nodes * [1, 5, 1])
    for call in (model.infer, solve_by_lu, lambda x: dss_tf.solve(dss_tf.Poisson, x)):
        with pytest.raises(InputError, match="is 5, not 0 or 1"):
            call(graph)
    with pytest.raises(tf.errors.InvalidArgumentError):
        exported(graph)


@pytest.mark.parametrize("problem", [dss_tf.Poisson, dss_tf.LinearSystem, dss_tf.PowerFlow])
def test_the_compiled_check_is_the_one_on_tensors(problem, poisson_folder, grid_folder):
    data = dss_tf.read_dataset(grid_folder if problem is dss_tf.PowerFlow else poisson_folder)
    graph = problem().adopt(data.graph)
    noise = np.random.default_rng(0).normal(size=data.states.shape)
    state = problem().constrain(
        (data.states + 1e-3 * noise)[:, None], GraphTensors(as_inputs(graph))
    )
    expected = problem().relative_residual(state, GraphTensors(as_inputs(graph))).numpy()
    found = problem().relative_residuals(np.asarray(state)[:, 0], graph)
    np.testing.assert_allclose(found, expected[graph.offsets[:-1], 0], rtol=1e-3)


def test_a_grids_network_refuses_another_load(grid_folder):
    model, graph = dss_tf.load("case14"), dss_tf.read_dataset(grid_folder).graph
    assert_close(model.infer(graph), dss_tf.read_dataset(grid_folder).states, 0.02)
    with pytest.raises(InputError, match="may be far off"):
        model.infer(graph.with_nodes(graph.nodes * [3, 3, 1, 1, 1]))


def test_a_model_keeps_its_figure_and_an_older_one_gets_a_fixed_bound(tmp_path):
    graph = random_graph(np.random.default_rng(0), [20, 9], loops=False)
    model = random_model(sample=graph)
    model.calibrate(graph)
    model.save(tmp_path / "model.keras")
    assert (
        dss_tf.load(tmp_path / "model.keras").validation_residual == model.validation_residual > 0
    )
    older = dss_tf.load(ROOT / "tests" / "stored" / "version1" / "run")
    assert (older.settings.rescale, older.validation_residual) == (False, 0.1)


@pytest.mark.parametrize("name", ["case14", "linear", "aligner", "aligner-feedback", "opf-case118"])
def test_keras_opens_every_kind_of_model(name):
    opened = keras.saving.load_model(ROOT / "dss_tf" / "pretrained" / f"{name}.keras")
    for theirs, ours in zip(opened.get_weights(), dss_tf.load(name).get_weights(), strict=True):
        np.testing.assert_array_equal(theirs, ours)
