import numpy as np
import pytest
import scipy.sparse as sp
import tensorflow as tf
from keras import ops
from scipy.optimize import brentq, lsq_linear, root
from scipy.sparse.csgraph import laplacian

import dss_tf
from dss_tf import Elements, InputError, InteractionGraph, solve
from tests.helpers import assert_close
from tests.problems import (
    Membrane,
    chain,
    energy,
    equations,
    gaps,
    load,
    membrane,
    quadratic,
    springs,
)

LOADS = np.random.default_rng(0).normal(size=40)
CHAIN = chain(LOADS)
LAPLACIAN = laplacian(CHAIN.to_scipy()).toarray()


def assert_solves(problem, graph, expected, relative=1e-9, **options):
    solution = solve(problem, graph, **options)
    assert set(solution.status) == {"converged"} and (solution.residual <= 1e-8).all()
    assert_close(solution.value, np.reshape(expected, solution.value.shape), relative)
    return solution


@pytest.mark.slow
def test_the_built_in_problems_match_their_references(poisson_folder, grid_folder):
    for folder, problem, model in (
        (poisson_folder, "poisson", None),
        (poisson_folder, "poisson", "poisson"),
        (poisson_folder, "linear_system", "linear"),
        (grid_folder, "power_flow", None),
        (grid_folder, "power_flow", "case14"),
    ):
        data = dss_tf.read_dataset(folder)
        solution = assert_solves(problem, data.graph, data.states, 1e-8, model=model)
        assert solution.iterations.max() <= 6
    with pytest.raises(InputError, match="poisson problem takes"):
        solve("power_flow", data.graph, "poisson")


def test_an_energy_on_triangles_matches_a_gradient_written_by_hand():
    graph = membrane(9)
    cells, (rim, height, force) = graph.elements["cells"], graph.nodes.T
    area, shapes = cells.geometry[:, 0], cells.geometry[:, 1:].reshape(-1, 3, 2)

    def slope(u):
        rise = np.einsum("mkd,mk->md", shapes, u[cells.corners])
        flux = cells.features * rise / np.sqrt(1 + (rise**2).sum(1, keepdims=True))
        terms = np.einsum("mkd,md->mk", shapes, flux) - force[cells.corners] / 3
        total = np.bincount(cells.corners.ravel(), (area[:, None] * terms).ravel())
        return np.where(rim, u - height, total)

    assert_solves(Membrane, graph, root(slope, height, tol=1e-13).x)


UNITS = [(1, 1), (1e-12, 1), (1e12, 1e-9), (1e-9, 1e9)]


@pytest.mark.parametrize("kind", ["root", "minimum"])
def test_units_change_neither_status_nor_answer(kind):
    def residual(u, g):
        v = u / load(g, 2)
        return load(g, 1) * (load(g) - v**3 - g.sum_at_senders(gaps(v, g)) - 0.1 * v)

    def loss(u, g):
        v = u / load(g, 2)
        return load(g, 1) * (springs(v, g) + v**4 / 4 + 0.05 * v**2 - load(g) * v + 1e9)

    exact = root(lambda v: LAPLACIAN @ v + v**3 + 0.1 * v - LOADS, 0 * LOADS, tol=1e-13).x
    graphs = [chain(LOADS, np.full(40, a), np.full(40, b)) for a, b in UNITS]
    problem = equations(residual) if kind == "root" else energy(loss)
    problem.node_features = 3
    solution = solve(problem, graph := InteractionGraph.concatenate(graphs))
    assert solution.converged.all()
    assert_close(solution.value[:, 0] / graph.nodes[:, 2], np.tile(exact, len(UNITS)), 1e-9)


def test_a_graph_that_fails_spoils_no_other():
    def loss(u, g):
        return springs(u, g) + load(g, 1) * u**2 / 2 - ops.sqrt(load(g, 2)) * load(g) * u

    ones, problem = np.ones(40), energy(loss, node_features=3)
    cases = {
        "converged": chain(LOADS, ones, ones),
        "unbounded": chain(LOADS, -ones, ones),
        "singular": chain(LOADS - LOADS.mean(), 0 * ones, ones),
        "not_finite": chain(LOADS, ones, -ones),
    }
    drifts = chain(LOADS + 1, 0 * ones, ones)
    batch = solve(problem, InteractionGraph.concatenate([drifts, *cases.values()]))
    assert batch.status[1:].tolist() == list(cases) and not batch.converged[0]
    assert_close(batch.value[40:80, 0], np.linalg.solve(LAPLACIAN + np.eye(40), LOADS), 1e-12)
    assert_close(batch.value[40:80], solve(problem, cases["converged"]).value, 1e-14)
    slopes = batch.gradients(np.ones(200))["nodes"][:, 0]
    assert_close(slopes[40:80], ones, 1e-10)
    assert np.isnan(slopes[80:]).all()


def bratu(u, graph):
    inner = graph.sum_at_senders(gaps(u, graph)) - load(graph) * ops.exp(u) / 39**2
    return ops.where(load(graph, 1) > 0, u, inner)


SQUARED_BRATU = energy(lambda u, g: bratu(u, g) ** 2, node_features=2)


@pytest.mark.parametrize(
    "problem",
    [equations(bratu, node_features=2), SQUARED_BRATU],
    ids=["root", "squared residual"],
)
def test_an_equation_past_its_turning_point_is_not_called_solved(problem):
    rim = np.arange(40) % 39 == 0
    graphs = [chain(np.full(40, strength), rim) for strength in (1, 3.4, 3.6, 10)]
    solution = solve(problem, InteractionGraph.concatenate(graphs))
    assert solution.converged.tolist() == [True, True, False, False]
    theta = brentq(lambda x: x - np.sqrt(2) * np.cosh(x / 4), 0, 4)
    assert solution.value[:40].max() == pytest.approx(2 * np.log(np.cosh(theta / 4)), 1e-3)


def test_a_fit_whose_least_loss_is_not_zero_converges():
    problem = energy(lambda u, g: (u - load(g)) ** 2 + 2 * springs(u, g))
    assert_solves(problem, CHAIN, np.linalg.solve(LAPLACIAN + np.eye(40), LOADS))


@pytest.mark.parametrize(
    ("loss", "start", "expected"),
    [
        (lambda u, g: (u**2 - 1) ** 2 + 9 * springs(u, g), 0, 1),  # From a saddle.
        (lambda u, g: (u - 2) ** 4, 0, 2),  # No curvature at the minimum.
        (lambda u, g: ops.cosh(u) + springs(u, g), 3, 0),
        (lambda u, g: u - ops.log(u), [1, 1, 1e-30], 1),  # Tiny steps beside a pole.
        (lambda u, g: g.sum_at_senders(ops.abs(gaps(u, g)) ** 1.5) + (u - 1) ** 2, 0, 1),
        (lambda u, g: (u - 1) ** 3, 2, None),  # An inflection.
        (lambda u, g: ops.exp(-u), 0, None),  # A gradient that only tends to zero.
    ],
)
def test_awkward_losses(loss, start, expected):
    solution = solve(energy(loss), chain(np.zeros(3)), start=np.zeros(3) + start)
    assert solution.converged[0] == (expected is not None)
    if expected is not None:
        np.testing.assert_allclose(np.abs(solution.value), expected, rtol=1e-8)


def test_a_root_from_a_singular_start_and_one_that_needs_damping():
    assert_solves(equations(lambda u, g: load(g) - u**3), CHAIN, np.cbrt(LOADS))
    assert_solves(equations(lambda u, g: ops.arctan(9 * load(g) - u)), chain([1, 2]), [9, 18])


def test_bounds_in_constrain_give_the_constrained_minimum():
    factor = np.linalg.cholesky(LAPLACIAN + np.eye(40) / 10).T
    exact = lsq_linear(factor, np.linalg.solve(factor.T, LOADS), (0.1, 1), "bvls", 1e-14).x
    assert {0.1, 1} < set(exact.round(12))
    problem = energy(quadratic, constrain=lambda _, state, g: g.xp.clip(state, 0.1, 1))
    assert_solves(problem, CHAIN, exact)


def mean(values, graph):
    return graph.total(values) / graph.total(graph.xp.ones_like(values))


def test_sums_over_a_whole_graph():
    centred = np.linalg.pinv(LAPLACIAN) @ LOADS
    free = lambda u, g: springs(u, g) - load(g) * u  # noqa: E731
    gauged = energy(free, constrain=lambda _, state, g: state - mean(state, g))
    assert_solves(gauged, CHAIN, centred)
    level = np.cbrt(LOADS.mean())
    assert_solves(energy(lambda u, g: free(u, g) + mean(u, g) ** 4 / 4), CHAIN, centred + level)
    mixed = equations(lambda u, g: load(g) - g.sum_at_senders(gaps(u, g)) - 3 * mean(u, g))
    solution = assert_solves(mixed, CHAIN, centred + LOADS.mean() / 3)
    assert_close(solution.gradients(np.ones(40))["nodes"], np.full((40, 1), 1 / 3), 1e-6)


def test_a_column_that_is_zero_by_symmetry_and_columns_in_other_units():
    class Pair(dss_tf.Problem):
        state_features, logarithm = 3, "none"

        def loss(self, state, graph):
            u, v, w = state[..., 0], state[..., 1], state[..., 2] * 1e12
            return (
                quadratic(0.3 * (u + v), graph) + quadratic(0.3 * (u - v), graph) + ops.cosh(w - 2)
            )

    solution = solve(Pair, CHAIN)
    exact = np.linalg.solve(LAPLACIAN + np.eye(40) / 10, LOADS) / 0.3
    assert solution.converged.all()
    assert_close(solution.value * [1, 1, 1e12], np.c_[exact, 0 * exact, np.full(40, 2)], 1e-9)


def test_terms_on_tuples_with_no_geometry_and_no_edges():
    class Beam(dss_tf.Problem):
        logarithm, elements = "none", {"hinges": dss_tf.ElementKind(3, features=1)}

        def loss(self, state, graph):
            hinges, u = graph.elements("hinges"), state[..., 0]
            left, middle, right = hinges.at_corners(u)
            bend = hinges.features[..., 0] * (left - 2 * middle + right) ** 2
            return hinges.sum(bend) + (u - load(graph)) ** 2

    stiffness, second = np.arange(1.0, 39), np.diff(np.eye(40), 2, axis=0)
    hinges = Elements(np.arange(38)[:, None] + np.arange(3), stiffness)
    graph = InteractionGraph([], [], np.zeros((0, 1)), CHAIN.nodes, elements={"hinges": hinges})
    dss_tf.check_problem(Beam)
    assert_solves(Beam, graph, np.linalg.solve(second.T * stiffness @ second + np.eye(40), LOADS))


def test_a_start_beside_the_solution_is_not_traced_again():
    traces = []

    def loss(u, graph):
        traces.append(not tf.executing_eagerly())
        return quadratic(u, graph) + u**4

    problem = energy(loss)
    exact, first = solve(problem, CHAIN).value, sum(traces)
    assert assert_solves(problem, CHAIN, exact, start=exact).iterations.tolist() == [1]
    assert sum(traces) == first


def test_a_start_that_fails_for_one_graph_spoils_no_other():
    def direct(graph):
        return sp.linalg.splu(graph.to_scipy().tocsc()).solve(graph.nodes)

    problem = type("Direct", (dss_tf.LinearSystem,), {"starts": {"direct": direct}})
    matrices = ([[2.0, 1], [1, 3]], [[1.0, 1], [1, 1]], [[0.0, 2], [1, 0]])
    graphs = [InteractionGraph.from_scipy(matrix, [3, 4]) for matrix in matrices]
    solution = solve(problem, InteractionGraph.concatenate(graphs))
    assert solution.status.tolist() == ["converged", "singular", "converged"]
    assert_close(solution.value[[0, 1, 4, 5], 0], [1, 1, 4, 1.5], 1e-12)


@pytest.mark.parametrize(
    ("problem", "options", "message"),
    [
        (energy(quadratic), {"tol": 0}, "`tol` must"),
        (energy(quadratic), {"start": np.zeros(3)}, r"shape \[40, 1\]"),
        (energy(lambda u, g: ops.sum(u**2)), {}, r"tensor of \[nodes, steps\]"),
        (energy(lambda u, g: ops.cast(u, "float32") ** 2), {}, "needs float64"),
        (energy(lambda u, g: ops.where(u > 0, 0.1, 0.3) * u), {}, "functions from `graph.xp`"),
        (energy(lambda u, g: g.elements("cells").sum(u)), {}, "no elements 'cells'"),
    ],
)
def test_bad_problems_and_arguments(problem, options, message):
    with pytest.raises(InputError, match=message):
        solve(problem, CHAIN, **options)


def test_a_slope_of_zero_at_the_start_spoils_no_graph():
    graph = InteractionGraph.concatenate([chain([0])] * 3)
    solution = solve(equations(lambda u, g: u * u - 2 * u), graph, start=[3, 1, 1 + 1e-9])
    assert solution.converged.all()
    assert np.abs(solution.value - 1).ravel() == pytest.approx([1, 1, 1], 1e-12)


def test_a_ridge_is_not_called_a_minimum():
    """At the start of each graph the gradient is zero, and the Hessian positive."""

    def loss(u, g):
        edge = g.sum_at_senders(ops.abs(gaps(u, g))) / 2
        one_side = ops.relu(u) ** 4 - 2 * ops.relu(u) ** 2
        return u**2 - load(g) * ops.abs(u) - load(g, 1) * edge + load(g, 2) * one_side

    cases = [
        ([[3, 0, 0], [0.5, 0, 0], [0, 0, 0]], [1.5, 0.25, 0]),
        ([[0, 2, 0], [0, 2, 0]], [1, 1]),
        ([[0, 0, 1]], [0.5**0.5]),
        ([[-3, 0, 0]], [0]),  # A valley.
    ]
    graphs = [chain(*np.transpose(nodes)) for nodes, _ in [*cases, ([[-9, 0, 0], [1, 0, 0]], 0)]]
    solution = solve(energy(loss, node_features=3), InteractionGraph.concatenate(graphs))
    assert solution.converged[:-1].all()
    assert_close(np.abs(solution.value[:7, 0]), np.concatenate([u for _, u in cases]), 1e-9)
    assert not solution.converged[-1] or abs(solution.value[-1, 0]) == pytest.approx(0.5)


def test_a_matrix_that_the_loss_cannot_invert_spoils_no_other_graph():
    problem = energy(lambda u, g: (u - ops.inv(g.nodes[..., None])[..., 0, 0]) ** 2)
    solution = solve(problem, InteractionGraph.concatenate([chain([0]), chain([4])]))
    assert solution.status.tolist() == ["not_finite", "converged"] and solution.value[1] == 0.25


def test_a_graph_that_is_too_dense_spoils_no_other(monkeypatch):
    monkeypatch.setattr("dss_tf.newton.system.MOST_ENTRIES", 100)
    graph = InteractionGraph.concatenate([chain(np.ones(n), np.arange(n) == 0) for n in (40, 4)])
    solution = solve(SQUARED_BRATU, graph)
    assert solution.status.tolist() == ["not_converged", "converged"]
    assert "too many nodes" in solution.stats.reasons[0]


def test_a_loss_that_reads_the_other_graphs_is_refused():
    problem = energy(lambda u, g: (u - load(g) / ops.max(g.nodes)) ** 2)
    with pytest.raises(InputError, match="other graphs"):
        solve(problem, InteractionGraph.concatenate([chain([1, 2]), chain([3])]))


@pytest.mark.parametrize("function", [solve, dss_tf.differentiable_solve])
@pytest.mark.parametrize(
    ("diagonal", "flag", "message"), [(4, 1, "Row 1 adds up to 2"), (2, 5, "flag .* is 5")]
)
def test_a_poisson_graph_that_stands_for_another_system(function, diagonal, flag, message):
    matrix, nodes = np.zeros((3, 3)), [[0, flag, 0], [1, 0, 0], [0, 1, 0]]
    matrix[1] = -1, diagonal, -1
    with pytest.raises(InputError, match=message):
        function(dss_tf.Poisson, InteractionGraph.from_scipy(matrix, nodes))
