import numpy as np
import pytest
import tensorflow as tf
from keras import ops

import dss_tf
from dss_tf import InputError, InteractionGraph, differentiable_solve, solve
from dss_tf.errors import DssError
from tests.helpers import assert_close
from tests.problems import Membrane, chain, energy, load, membrane, quadratic

ONE = chain([1.0])


def assert_gradients(problem, graph, features, columns):
    """Along a random change of some columns of each array, against central differences."""
    rng = np.random.default_rng(0)
    weights = rng.normal(size=(len(graph.nodes), problem.state_features))

    def score(values):
        cells = {"cells": values["cells"]} if "cells" in values else None
        state = differentiable_solve(
            problem, graph, nodes=values.get("nodes"), edges=values.get("edges"), elements=cells
        )
        return tf.reduce_sum(weights * state)

    variables = {name: tf.Variable(values) for name, values in features.items()}
    with tf.GradientTape() as tape:
        total = score(variables)
    for name, slope in tape.gradient(total, variables).items():
        change = 1e-6 * rng.normal(size=slope.shape) * features[name] * columns[name]
        ahead, behind = (score({name: features[name] + sign * change}) for sign in (1, -1))
        assert np.sum(slope * change) == pytest.approx(float(ahead - behind) / 2, 1e-5)


def test_gradients_match_finite_differences(poisson_folder, grid_folder):
    graph = InteractionGraph.concatenate([membrane(5), membrane(6, 1)])
    features = {"nodes": graph.nodes, "cells": graph.elements["cells"].features}
    assert_gradients(Membrane, graph, features, {"nodes": [0, 1, 1], "cells": 1})
    for folder, problem, varied in (
        (poisson_folder, dss_tf.Poisson, [1, 0, 1]),
        (grid_folder, dss_tf.PowerFlow, [1, 1, 0, 1, 0]),
    ):
        graph = dss_tf.read_dataset(folder).take([0, 1]).graph
        features = {"nodes": graph.nodes, "edges": graph.edges}
        assert_gradients(problem, graph, features, {"nodes": varied, "edges": 1})
    graph = chain(np.random.default_rng(0).normal(size=40))
    obstacle = energy(quadratic, constrain=lambda _, x, g: g.xp.maximum(x, -g.xp.abs(g.nodes)))
    assert_gradients(obstacle, graph, {"nodes": graph.nodes}, {"nodes": 1})


def test_any_transform_in_constrain_gives_the_state_and_its_gradient():
    transforms = [ops.exp, ops.softplus, ops.sigmoid, ops.tanh, lambda z: 2 * z]

    def constrain(_, z, g):
        chosen = [ops.where(g.nodes[..., 1:2] == n, f(z), 0) for n, f in enumerate(transforms)]
        return g.nodes[..., 2:] * sum(chosen)

    def loss(u, g):
        return (u / load(g, 2) - load(g)) ** 2 / 2

    rng, kinds = np.random.default_rng(0), range(len(transforms))
    graph = InteractionGraph.concatenate(
        [chain(rng.uniform(0.1, 0.9, 2), [n] * 2, [x] * 2) for n in kinds for x in (1, 1e9, 1e-9)]
    )
    solution = solve(energy(loss, constrain=constrain, node_features=3), graph)
    target, _, unit = graph.nodes.T
    assert solution.converged.all()
    assert_close(solution.value[:, 0] / unit, target, 1e-9)
    assert_close(solution.gradients(1 / unit)["nodes"][:, 0], np.ones(30), 1e-9)


def test_a_solution_on_a_kink_has_no_gradient():
    lasso = energy(lambda u, g: (u - load(g)) ** 2 / 2 + ops.abs(u))
    assert solve(lasso, chain([3, -2])).gradients([1, 1])["nodes"] == pytest.approx(1)
    for loads in [3, 0], [1e9, 0.3]:  # On the kink, and within the tolerance of it.
        with pytest.raises(DssError, match="graph 0 is on a kink"):
            solve(lasso, chain(loads)).gradients([1, 1])


class Stiff(dss_tf.Problem):
    """u = f / k."""

    def __init__(self, k):
        self.k = k

    def loss(self, state, graph):
        return self.k * state[..., 0] ** 2 / 2 - load(graph) * state[..., 0]


def test_a_tensor_in_the_problem_gets_its_gradient():
    k = tf.Variable(2.0, dtype="float64")
    with tf.GradientTape() as tape:
        loss = differentiable_solve(Stiff(k * 1), ONE) + k**2 / 2
    assert float(tape.gradient(loss, k)) == pytest.approx(1.75)


def test_a_variable_in_the_problem_gets_its_gradient_at_each_value():
    problem = Stiff(tf.Variable(2.0))
    for k in 2, 4:
        problem.k.assign(k)
        with tf.GradientTape() as tape:
            state = differentiable_solve(problem, ONE)
        assert float(state[0, 0]) == pytest.approx(1 / k)
        assert float(tape.gradient(state, problem.k)) == pytest.approx(-1 / k**2)


def test_a_parameter_that_changes_before_the_gradient_is_taken():
    problem, force, total = Stiff(2.0), tf.Variable([[1.0]]), 0
    solution = solve(problem, ONE)
    with tf.GradientTape() as tape:
        for problem.k in 2.0, 4.0:
            total += differentiable_solve(problem, ONE, nodes=force)
    assert float(tape.gradient(total, force)[0, 0]) == pytest.approx(0.75)
    with pytest.raises(InputError, match="has changed since"):
        solution.gradients([1])


def test_a_second_derivative_is_refused():
    force = tf.Variable([[1.0]])
    with tf.GradientTape() as outer:
        with tf.GradientTape() as inner:
            state = differentiable_solve(Stiff(2.0), ONE, nodes=force)
        slope = inner.gradient(state, force)
    with pytest.raises(DssError, match="no second"):
        outer.gradient(slope, force)


def test_a_total_takes_a_variables_gradient_only_at_the_value_that_was_solved():
    k = tf.Variable(2.0, dtype="float64")
    problem = energy(lambda u, g: u**2 / 2 + k * g.total(u) ** 2 / 8 - load(g) * u)
    with tf.GradientTape(persistent=True) as tape:
        state = differentiable_solve(problem, chain([1, 2]))  # It adds up to 3 / (1 + k).
    assert float(tape.gradient(state, k)) == pytest.approx(-1 / 3)
    k.assign(3)
    with pytest.raises(DssError, match="before `assign`"):
        tape.gradient(state, k)


def test_a_failed_solve_has_no_tensor():
    with pytest.raises(DssError, match="Graph 0 was not solved"):
        differentiable_solve(Stiff(2.0), ONE, start=[np.nan])
