import numpy as np
import pytest

import dss_tf
from data_gen import opf
from dss_tf.errors import InputError
from dss_tf.power.opf.graph_view import encode, states_of
from tests.economies import CASE14, CASE118, economics, sampler

PROBLEM = dss_tf.OptimalPowerFlow()


def solved(name, count, **spread):
    drawing = sampler(name, **spread)
    block = next(drawing.feasible(count, np.random.default_rng(0)))
    graph = encode(drawing.solver, block.demands)
    return graph, states_of(drawing.solver, graph, block.points)


@pytest.mark.parametrize("name", ["pglib_opf_case30_ieee", "pglib_opf_case14_ieee__sad", "case30"])
def test_the_loss_vanishes_at_the_solvers_optimum(name):
    graph, state = solved(name, 24, high=1.0, outages=0.7)
    losses = PROBLEM.losses(state, graph)
    assert np.median(losses) < 1e-8 and losses.max() < 1e-6  # The solver's tolerance on s·z.
    assert PROBLEM.losses(PROBLEM.starts["cold"](graph), graph).min() > 1e-3


def test_the_network_predicts_a_state_of_its_own_grid_alone():
    model, (graph, state) = dss_tf.load("opf-case118-graph"), solved(CASE118, 8, outages=0.5)
    buses = np.tile(np.arange(graph.sizes[0]) < 118, 8)
    assert abs(model.infer(graph) - state)[buses].mean() < 0.005
    with pytest.raises(InputError, match="another grid"):
        model.infer(solved(CASE14, 2)[0])


def test_a_generated_dataset_holds_the_optima_of_its_tables(tmp_path):
    opf.write(tmp_path / "data", sampler(CASE14, outages=0.5), {"train": 6, "val": 2, "test": 5}, 0)
    (chunk,) = dss_tf.read_dataset(tmp_path / "data", "test").chunks()
    result = dss_tf.solve_opf(economics(CASE14), tmp_path / "data" / "scenarios_test.csv")
    assert set(result.status) == {"converged"}
    prices = chunk.states.reshape(5, -1, 4)[:, :14, 1] * result.solver.outputs.price
    np.testing.assert_allclose(
        prices, result.price_p.fillna(result.solver.outputs.price), rtol=1e-5
    )
    assert PROBLEM.losses(chunk.states, chunk.graph).max() < 1e-7
