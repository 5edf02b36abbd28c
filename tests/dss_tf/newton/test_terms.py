"""Sums of small terms: their derivatives, their factors, and the learned step."""

import keras
import numpy as np
import pytest
import scipy.sparse as sp
import skfem
import tensorflow as tf
from keras import ops

import dss_tf
from dss_tf._support.sparse.cholesky import cholesky, plan_cholesky
from dss_tf.newton.derivatives import Derivatives
from dss_tf.newton.terms import step
from dss_tf.problems.tensors import GraphTensors, as_inputs
from repro.benchmark.energies import by_hand
from repro.benchmark.energy_families import FAMILIES, instance, problem_of


def small_graph(seed=0):
    mesh, rng = skfem.MeshTri.init_circle(1), np.random.default_rng(seed)
    nodes, cells = rng.uniform(1, 2, (mesh.nvertices, 1)), rng.uniform(1, 2, (mesh.nelements, 1))
    return dss_tf.InteractionGraph.from_mesh(mesh.p.T, mesh.t.T, nodes, cells)


def problem_with(shares):
    class Own(dss_tf.Problem):
        logarithm, state_features = "none", 2
        elements = {"cells": dss_tf.ElementKind(3, dimension=2, features=1)}  # noqa: RUF012

        def loss(self, state, graph):
            return shares(state[..., 0], state, graph, graph.elements("cells"))

    return Own()


def strain(state, cells):
    slope = cells.gradient(state)
    return slope + ops.transpose(slope, (0, 1, 3, 2)) + ops.matmul(slope, slope)


SUMS = {
    "functions": lambda u, x, g, c: (
        ops.tanh(u) * ops.sin(x[..., 1])
        + ops.log1p(u * u) / ops.cosh(u)
        + ops.sigmoid(u)
        + ops.arctan(u)
        + 1 / ops.sqrt(u + 3)
        + u ** x[..., 1]
        + 7
    ),
    "branches": lambda u, x, g, c: (
        ops.where((u > 0.8) & (x[..., 1] <= 1), u**3, ops.softplus(u))
        + ops.abs(u - 1) ** 2.5
        + ops.clip(u, 0.7, 1.1) ** 2
        + ops.minimum(u, x[..., 1]) ** 2
    ),
    "edges": lambda u, x, g, c: (
        g.sum_at_senders(ops.exp(g.at_senders(u) - g.at_receivers(u * g.nodes[..., 0])))
        / g.nodes[..., 0]
    ),
    "a quadratic form": lambda u, x, g, c: u * g.sum_at_senders(g.at_receivers(u)) - 2 * u,
    "a lumped mass": lambda u, x, g, c: c.sum(c.measure) * ops.exp(u),
    "a function inside a gradient": lambda u, x, g, c: c.integral(
        ops.sum(c.gradient(ops.exp(u)) ** 2, axis=-1) * c.mean(u)
    ),
    "elasticity": lambda u, x, g, c: c.integral(
        c.features[..., 0] * ops.mean(strain(x, c) ** 2, axis=(2, 3))
    ),
    "corners": lambda u, x, g, c: c.sum(
        ops.sum(ops.concatenate(c.at_corners(x), -1) * np.arange(6.0), -1) ** 4
    ),
}
OTHERS = {
    "a squared residual": lambda u, x, g, c: g.sum_at_senders(g.at_receivers(u)) ** 2,
    "a total": lambda u, x, g, c: g.total(u) ** 2,
    "a stopped gradient": lambda u, x, g, c: u * ops.stop_gradient(u),
    "a shift": lambda u, x, g, c: u * u[::-1],
    "an unknown function": lambda u, x, g, c: tf.math.lgamma(u),
}


@pytest.mark.parametrize("name", SUMS | OTHERS)
def test_terms_are_found_with_the_derivatives_of_a_tape(name):
    problem, graph = problem_with((SUMS | OTHERS)[name]), small_graph()
    first, state = np.random.default_rng(1).uniform(0.5, 1.5, (2, len(graph.nodes), 2))
    energy = Derivatives(problem).energy(graph, first, np.ones(state.shape, bool))
    assert (energy is None) == (name in OTHERS)
    if energy:
        direction = np.cos(np.arange(state.size))
        with tf.GradientTape() as outer:
            outer.watch(x := tf.constant(state[:, None]))
            with tf.GradientTape() as inner:
                inner.watch(x)
                loss = tf.reduce_sum(problem.loss(x, GraphTensors(as_inputs(graph))))
            slope = tf.reshape(inner.gradient(loss, x), [-1])
        bend, ours = outer.gradient(slope, x, tf.constant(direction)), energy.at(state)
        assert ours.loss == pytest.approx(loss.numpy(), rel=1e-12)
        np.testing.assert_allclose(ours.gradient, slope, 1e-9, 1e-10)
        matrix = energy.linearised(ours.models, ours.models)[0]
        np.testing.assert_allclose(
            matrix @ direction, np.ravel(tf.convert_to_tensor(bend)), 1e-9, 1e-9
        )


@pytest.mark.parametrize("size", [1, 2, 9, 150])
def test_cholesky_solves_and_tells_an_indefinite_matrix(size):
    rng = np.random.default_rng(size)
    half = sp.random_array((size, size), density=min(1, 3 / size), rng=rng)
    matrix = sp.csc_array(half @ half.T + sp.eye_array(size)).sorted_indices()
    right = rng.normal(size=size)
    plan, least = plan_cholesky(matrix), np.linalg.eigvalsh(matrix.toarray())[0]
    np.testing.assert_allclose(matrix @ cholesky(plan, matrix.data).solve(right), right, atol=1e-10)
    assert cholesky(plan, matrix.data, shift=-0.999 * least)
    assert cholesky(plan, matrix.data, shift=-1.001 * least) is None


@pytest.mark.parametrize("name", FAMILIES)
def test_every_family_has_the_answer_of_newton_by_hand(name):
    case = instance(name, 10, 7)
    with np.errstate(all="ignore"):
        exact = by_hand(case).newton(1e6)[1]
    for method in ("auto", "newton"):
        solution = dss_tf.solve(problem_of(name), case.graph, method=method)
        assert solution.converged.item()
        np.testing.assert_allclose(solution.value[:, 0], exact, atol=1e-7 * abs(exact).max())


def test_the_learned_step_saves_factorisations_in_any_units():
    case, problem = instance("denoise", 30, 3), problem_of("denoise")
    auto, newton = (dss_tf.solve(problem, case.graph, method=x) for x in ("auto", "newton"))
    assert 2 * auto.iterations.item() < newton.iterations.item()

    class Rescaled(type(problem)):
        def loss(self, state, graph):
            return 1e9 * problem.loss(state * 1e4, graph)

    other = dss_tf.solve(Rescaled, case.graph)
    assert abs(other.iterations.item() - auto.iterations.item()) <= 1
    np.testing.assert_allclose(other.value * 1e4, auto.value, atol=1e-7)


def test_a_useless_step_and_multigrid_change_no_answer(monkeypatch):
    case, problem = instance("bingham", 12, 3), problem_of("bingham")
    exact, useless = dss_tf.solve(problem, case.graph, method="newton").value, dss_tf.load("step")
    useless.set_weights([x - 5 for x in useless.get_weights()])
    np.testing.assert_allclose(dss_tf.solve(problem, case.graph, useless).value, exact, atol=1e-8)
    monkeypatch.setattr(step, "MULTIGRID", 0)
    np.testing.assert_allclose(dss_tf.solve(problem, case.graph).value, exact, atol=1e-8)


def test_a_step_is_trained_stored_and_used_at_another_size(tmp_path):
    problem, graphs = problem_of("friction"), [instance("friction", 8, x).graph for x in range(6)]
    dss_tf.write_dataset(tmp_path / "data", problem, {"train": graphs[2:], "val": graphs[:2]})
    model = dss_tf.train(
        tmp_path / "data", tmp_path / "run", problem=problem, network="step", width=3, updates=5
    )
    large = instance("friction", 30, 9).graph
    own, stored, newton = (
        dss_tf.solve(problem, large, x, method="auto" if x else "newton")
        for x in (model, tmp_path / "run", None)
    )
    assert own.iterations.item() == stored.iterations.item() < newton.iterations.item()
    np.testing.assert_allclose(own.value, newton.value, atol=1e-7 * abs(newton.value).max())
    with pytest.raises(dss_tf.InputError, match="do not apply to a step: steps"):
        dss_tf.train(
            tmp_path / "data", tmp_path / "other", problem=problem, network="step", steps=3
        )


class Spring(dss_tf.Problem):
    """k u³ + u = b."""

    logarithm = "none"

    def __init__(self, k):
        self.k = k

    def loss(self, state, graph):
        u = state[..., 0]
        return self.k * u**4 / 4 + u * u / 2 - graph.nodes[..., 0] * u


@pytest.mark.parametrize("kind", ["tf", "keras", "tensor"])
def test_a_traced_solve_follows_and_differentiates_its_variables(kind):
    graph = dss_tf.InteractionGraph.from_scipy(sp.eye_array(2), [2.0, 10.0])
    k = keras.Variable(1.0) if kind == "keras" else tf.Variable(1.0)

    @tf.function
    def slopes(value, loads):
        k.assign(value)
        with tf.GradientTape() as tape:
            tape.watch(loads)
            u = dss_tf.differentiable_solve(
                Spring(1.0 * k if kind == "tensor" else k), graph, nodes=loads
            )
        return u, *tape.gradient(u, [k, loads])

    for value in (1.0, 3.0):
        u, by_k, by_load = map(np.ravel, slopes(tf.constant(value), tf.constant([[2.0], [5.0]])))
        np.testing.assert_allclose(value * u**3 + u, [2, 5], 1e-8)
        np.testing.assert_allclose(by_load, 1 / (3 * value * u * u + 1), 1e-6)
        np.testing.assert_allclose(by_k, -(u**3) @ by_load, 1e-6)
