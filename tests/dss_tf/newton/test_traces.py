import numpy as np
import pytest
import tensorflow as tf

import dss_tf
from dss_tf.newton.derivatives import Derivatives
from tests.problems import chain, energy, load

GRAPH = chain([5.0])
GAP = 1.0


def stopped_spring(u, graph, gap):
    return u**2 / 2 - load(graph) * u + 50 * graph.xp.maximum(u - gap, 0) ** 2


class Spring(dss_tf.Problem):
    gap = 1.0

    def loss(self, state, graph):
        return stopped_spring(state[..., 0], graph, self.gap)


def test_a_parameter_with_no_effect_near_the_start_is_not_served_from_an_old_trace():
    for gap in 1.0, 2.0, 1.0:
        problem = Spring()
        problem.gap = gap
        assert dss_tf.solve(problem, GRAPH).value[0, 0] == pytest.approx((5 + 100 * gap) / 101)


def test_a_trace_serves_until_any_parameter_changes(monkeypatch):
    array, settings = np.ones(()), {"cap": 9.0, "clips": False, "tensor": tf.ones((), tf.float64)}

    class Changing(Spring):
        def constrain(self, state, graph):
            clipped = graph.xp.clip(state, -settings["cap"], settings["cap"])
            return (clipped if settings["clips"] else state) * GAP * array * settings["tensor"]

    problem, seen = Changing(), []
    for change in (
        lambda: None,
        lambda: monkeypatch.setattr(Spring, "gap", 3.0),
        lambda: setattr(problem, "gap", 3 + 1e-15),
        lambda: monkeypatch.setitem(globals(), "GAP", 2.0),
        lambda: array.fill(2),
        lambda: settings.update(cap=8.0),
        lambda: settings.update(clips=True),  # The same operations on the same values, rewired.
        lambda: settings.update(tensor=2 * settings["tensor"]),
    ):
        change()
        seen.append(Derivatives(problem).traces)
        assert Derivatives(problem).traces is seen[-1]
        assert not any(x is seen[-1] for x in seen[:-1])


def test_a_variable_keeps_its_trace_and_lends_it_to_no_other():
    first, second = (tf.Variable(1.0, trainable=False, dtype="float64") for _ in range(2))
    problem = energy(lambda u, g: (u - tf.exp(chosen)) ** 2)()
    chosen = first
    kept = Derivatives(problem).traces
    first.assign(2)
    assert Derivatives(problem).traces is kept
    chosen = second
    assert Derivatives(problem).traces is not kept


def test_a_parameter_for_each_node_of_one_graph():
    targets, graph = np.array([[1.0], [2], [3]]), chain([0, 0, 0])
    problem = energy(lambda u, g: (u - targets) ** 2)()
    kept = Derivatives(problem).traces
    assert Derivatives(problem).traces is kept
    targets[1] = 7
    assert dss_tf.solve(problem, graph).value == pytest.approx(targets)
