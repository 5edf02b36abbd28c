from dataclasses import replace

import numpy as np
import pytest
import scipy.sparse as sp
from scipy.sparse.linalg import spsolve

import dss_tf
from dss_tf import InputError, InteractionGraph
from dss_tf._support.sparse import pattern
from dss_tf._support.sparse.shared_solve import solve_batch
from dss_tf.power.encoding.dc_flow import dc_state
from dss_tf.power.encoding.grid import draw_connected, draw_scenarios
from dss_tf.power.flow.references import ScenarioSolver, training_grid
from dss_tf.power.read.grids import builtin_net, check_case
from dss_tf.problems import power_flow
from dss_tf.problems.tensors import GraphTensors, as_inputs
from dss_tf.training.sources import DatasetSource
from repro.peers.grids import Study, pandapower_solver
from tests.helpers import assert_close, random_model


@pytest.fixture(scope="module", params=["case14", "case118"])
def study(request):
    return Study.draw(request.param, 12, seed=3)


def test_states_flows_and_loss_match_pandapower(study):
    assert {0, 2} <= set((study.scenarios.outages >= 0).sum(axis=1))
    flows = study.grid.branch_flows(study.states, study.scenarios.outages)
    load, solve, net = pandapower_solver(study, tolerance=1e-11)
    for number, graph in enumerate(study.graph.split()):
        load(number)
        state = solve()
        assert np.abs(state - study.states.reshape(12, -1, 2)[number]).max() < 1e-8
        lines, transformers = net.res_line.fillna(0), net.res_trafo
        theirs = [
            lines.p_from_mw + 1j * lines.q_from_mvar,
            transformers.p_hv_mw + 1j * transformers.q_hv_mvar,
        ]
        assert np.abs(flows[number] - np.concatenate(theirs)).max() / 100 < 1e-8
        assert dss_tf.PowerFlow().losses(state, graph)[0] < 1e-12


def test_the_loss_is_equation_11(study):
    graph, rng = study.graph, np.random.default_rng(0)
    state = study.states + rng.normal(0, 0.01, study.states.shape)
    p, q, is_pq, setpoint, is_slack = graph.nodes.T
    voltages = np.where(is_pq, state[:, 0], setpoint) * np.exp(1j * state[:, 1])
    matrix = sp.csr_array(
        (graph.edges[:, 0] * np.exp(1j * graph.edges[:, 1]), (graph.senders, graph.receivers))
    )
    error = (voltages * (matrix @ voltages).conj() - p - 1j * q) / 100
    shares = (
        (1 - is_slack) * error.real**2
        + is_pq * error.imag**2
        + (1 - is_pq) * (state[:, 0] - setpoint) ** 2
    )
    assert_close(
        dss_tf.PowerFlow().losses(state, graph), shares.reshape(12, -1).mean(axis=1), 1e-10
    )


def test_float32_adds_little_to_the_rounding_of_the_state(study):
    problem, rounded = dss_tf.PowerFlow(), study.states.astype(np.float32)
    single = problem.loss(rounded[:, None], GraphTensors(as_inputs(study.graph))).numpy()
    assert single.dtype == np.float32
    assert single.mean() < 10 * problem.losses(rounded, study.graph).mean() < 1e-10


def test_the_loss_has_the_gradient_of_its_value(study):
    import tensorflow as tf

    rng, graph = np.random.default_rng(1), GraphTensors(as_inputs(study.graph))
    state = (study.states + rng.normal(0, 0.01, study.states.shape))[:, None]
    direction = rng.normal(size=study.states.shape)[:, None]

    def total(x):
        return tf.reduce_sum(dss_tf.PowerFlow().balanced_loss(x, graph))

    with tf.GradientTape() as tape:
        tape.watch(point := tf.constant(state))
        value = total(point)
    slope = (total(point + 1e-7 * direction) - total(point - 1e-7 * direction)) / 2e-7
    assert_close(np.sum(tape.gradient(value, point) * direction), slope, 1e-6)
    assert total(tf.constant(study.states[:, None])) < 1e-15


def test_the_dc_start_matches_scipy(study):
    for graph, state in zip(
        study.graph.split(), dc_state(study.graph).reshape(12, -1, 2), strict=True
    ):
        weights = graph.edges[:, 0] * np.sin(graph.edges[:, 1])
        links = sp.csr_array((weights, (graph.senders, graph.receivers)))
        free, power = graph.nodes[:, 4] == 0, graph.nodes[:, 0] - graph.nodes[:, 0].mean()
        laplacian = (sp.diags_array(links.sum(axis=1)) - links).tocsr()[free][:, free]
        assert_close(state[free, 1], spsolve(laplacian.tocsc(), power[free]), 1e-10)
        assert state[~free, 1] == 0


@pytest.mark.parametrize("engine", ["fused", "unfactored"])
def test_setpoints_and_the_slack_angle_hold_exactly(study, engine):
    nodes = study.graph.nodes
    state = random_model("power_flow", study.graph, steps=1).infer(study.graph, engine)
    assert (state[nodes[:, 2] == 0, 0] == nodes[nodes[:, 2] == 0, 3]).all()
    assert (state[nodes[:, 4] == 1, 1] == 0).all()


def test_different_grids_share_a_batch():
    studies = [Study.draw(case, 2, seed=0) for case in ("case14", "case118")]
    graph = InteractionGraph.concatenate([study.graph for study in studies])
    assert_close(
        dc_state(graph), np.concatenate([dc_state(study.graph) for study in studies]), 1e-12
    )


def test_both_ways_to_find_a_pattern_agree(study, monkeypatch):
    by_table = pattern.shared_pattern(study.graph)
    monkeypatch.setattr(pattern, "TABLE_NODES", 0)
    for name, value in pattern.shared_pattern(study.graph)._asdict().items():
        np.testing.assert_array_equal(value, getattr(by_table, name))


@pytest.mark.parametrize("seed", range(5))
def test_batched_elimination_matches_numpy(seed):
    rng = np.random.default_rng(seed)
    size, count = rng.integers(1, 30), rng.integers(1, 70)
    mask = (rng.random((size, size)) < 0.15) | np.eye(size, dtype=bool)
    matrices = rng.normal(size=(count, size, size)) * mask + 10 * np.eye(size)
    right = rng.normal(size=(count, size))
    solution = solve_batch(*np.nonzero(mask), matrices[:, mask].T, right.T)
    assert_close(solution.T, np.linalg.solve(matrices, right[..., None])[..., 0], 1e-12)


def test_a_scenario_that_diverges_spoils_no_other(study):
    scale = np.where(np.arange(12) == 5, 50, 1)[:, None]
    scenarios = replace(study.scenarios, load_power=study.scenarios.load_power * scale)
    state, converged = ScenarioSolver(study.grid).solve(scenarios)
    assert converged.tolist() == [number != 5 for number in range(12)]
    assert_close(state[: 5 * study.graph.sizes[0]], study.states[: 5 * study.graph.sizes[0]], 1e-9)


def test_outages_have_the_papers_odds(study):
    rng = np.random.default_rng(0)
    outages = draw_scenarios(study.grid, 8000, rng).outages
    assert np.bincount((outages >= 0).sum(axis=1)) / 8000 == pytest.approx(
        [0.5, 0.25, 0.25], abs=0.02
    )
    assert ((outages[:, 0] != outages[:, 1]) | (outages[:, 0] < 0)).all()
    assert study.grid.is_connected(draw_connected(study.grid, 300, rng).outages).sum() == 300


def test_bad_grids_name_their_cause(study):
    with pytest.raises(InputError, match="case14, case118"):
        check_case("case15")
    network = builtin_net("case14")
    network.ext_grid["in_service"] = False
    with pytest.raises(InputError, match="no slack"):
        training_grid(network)
    with pytest.raises(InputError, match="no slack"):
        dc_state(study.graph.with_nodes(study.graph.nodes * [1, 1, 1, 1, 0]))
    cut_off = np.flatnonzero((study.grid.ends == 3).any(axis=1))[None]
    with pytest.raises(InputError, match="cut off"):
        dc_state(study.grid.encode(replace(study.grid.base_case(), outages=cut_off)))


def test_a_proxy_gets_new_scenarios_with_their_solutions(grid_folder):
    data = dss_tf.read_dataset(grid_folder, "train")
    drawn = DatasetSource(data, references=True).draw(20, np.random.default_rng(0))
    assert len(drawn.graph.sizes) == 20
    assert not np.isin(drawn.graph.nodes[:, 0], data.graph.nodes[:, 0]).all()
    assert dss_tf.PowerFlow().losses(drawn.states, drawn.graph).max() < 1e-18
    assert drawn.states[:, 0].min() >= data.states[:, 0].min()


def test_a_proxys_distance_follows_the_errors_of_the_branch_flows(study, monkeypatch):
    monkeypatch.setattr(power_flow, "VOLTAGE_WEIGHTS", np.zeros(2, np.float32))
    errors = np.random.default_rng(0).normal(0, 1e-4, study.states.shape)
    ours, true = (
        study.grid.branch_flows(study.states + x, study.scenarios.outages) for x in (errors, 0)
    )
    wrong = (ours - true) / 100
    both_ends = 2 * (power_flow.ACTIVE_WEIGHT * wrong.real**2 + wrong.imag**2).sum()
    graph = GraphTensors(as_inputs(study.graph))
    shares = dss_tf.PowerFlow().balanced_distance(errors[:, None].astype(np.float32), graph, 1.0)
    assert np.sum(shares) == pytest.approx(both_ends, rel=0.15)  # It takes |V| as 1.
