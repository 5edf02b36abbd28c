import copy
import doctest

import numpy as np
import pandapower as pp
import pandas as pd
import pytest
from pandapower.control import ConstControl
from pandapower.toolbox import nets_equal

import dss_tf
from dss_tf.errors import InputError
from dss_tf.power.read.grids import builtin_net
from tests import grids
from tests.grids import FEEDER, SHARED_GRIDS, assert_same_voltages, needs_shared, runpp


@pytest.fixture(scope="module")
def case14():
    return dss_tf.open_network("case14")


@pytest.mark.parametrize("q_limits", [False, True])
def test_every_supported_element_matches_pandapower(q_limits):
    net = grids.substation()
    before = copy.deepcopy(net)
    result = dss_tf.solve_power_flow(net, q_limits=q_limits)
    assert nets_equal(net, before)
    assert_same_voltages(result, runpp(net, enforce_q_lims=q_limits))
    loading = grids.loadings(net).dropna()
    np.testing.assert_allclose(result.loading_percent.iloc[0][loading.index], loading, atol=1e-4)
    np.testing.assert_allclose(result.slack_p_mw.iloc[0], net.res_ext_grid.p_mw, atol=1e-5)
    np.testing.assert_allclose(result.slack_q_mvar.iloc[0], net.res_ext_grid.q_mvar, atol=1e-5)
    assert result.p_from_mw.loc["base", "line 1"] == pytest.approx(net.res_line.p_from_mw[1])
    assert np.isnan(result.vm_pu.loc["base", 25])
    assert (result.summary.buses_at_q_limit.item() > 0) == q_limits


@pytest.mark.parametrize(
    "name", ["case9", "case89pegase", "case300", "cigre_network_mv", "example_multivoltage"]
)
def test_built_in_networks_match_pandapower(name):
    result = dss_tf.solve_power_flow(net := builtin_net(name))
    assert_same_voltages(result, runpp(net, calculate_voltage_angles=True))


@pytest.mark.parametrize("seed", range(3))
def test_random_scenarios_and_outages_match_pandapower(seed):
    net, rng = builtin_net("case30"), np.random.default_rng(seed)
    loads = net.load.p_mw.to_numpy() * rng.uniform(0.6, 1.3, (4, len(net.load)))
    table = pd.DataFrame(loads, columns=[f"load.{x}.p_mw" for x in net.load.index])
    table["gen.0.vm_pu"] = rng.uniform(0.99, 1.03, 4)
    lines = [rng.choice(net.line.index, count, replace=False) for count in range(4)]
    table["outage"] = [" + ".join(f"line {x}" for x in own) for own in lines]
    result = dss_tf.solve_power_flow(net, table)
    for row, own in enumerate(lines):
        net.load["p_mw"], net.line["in_service"] = loads[row], ~net.line.index.isin(own)
        net.gen.loc[0, "vm_pu"] = table["gen.0.vm_pu"][row]
        assert_same_voltages(result, runpp(net), row)
    assert result.mismatch_mva.max() < 1e-8 * net.sn_mva
    assert sum(result.stats.finished_by.values()) == 4


def test_an_update_of_shared_factors_gives_what_a_cases_own_factors_give(monkeypatch):
    """Only large grids take that path by themselves."""
    network = dss_tf.open_network(grids.substation())
    own = dss_tf.solve_power_flow(network, outages="n-1", also=["circuit", "switch"])
    monkeypatch.setattr("dss_tf.power.flow.solver.SMALL_FACTORS", 0)
    shared = dss_tf.solve_power_flow(network, outages="n-1", also=["circuit", "switch"])
    np.testing.assert_allclose(
        shared.batches[0].solved.voltages, own.batches[0].solved.voltages, atol=1e-7
    )
    assert shared.stats.finished_by["shared_factors"] > own.stats.finished_by["shared_factors"] + 3


def assert_same_violations(result, net):
    (found, failed), (expected, lost) = grids.violations_of(result), grids.violations_by_loop(net)
    assert failed == lost
    assert expected and found == pytest.approx(expected, rel=1e-6)
    assert result.violations.excess_percent.is_monotonic_decreasing


def test_n_1_finds_the_violations_of_a_loop_and_reports_lost_load(tmp_path):
    result = dss_tf.solve_power_flow(grids.save(tmp_path, FEEDER), outages="n-1", rating="current")
    assert_same_violations(result, grids.as_pandapower(grids.matpower_tables(FEEDER)))
    islanded = ("base", "branch 8")
    assert result.status[islanded] == "converged"
    assert result.lost_load_mw[islanded] - result.lost_load_mw["base", "intact"] == pytest.approx(8)
    assert np.isnan(result.vm_pu.loc[islanded, 60])


@needs_shared
@pytest.mark.slow
def test_n_1_on_the_118_bus_file():
    path = SHARED_GRIDS / "pglib_opf_case118_ieee.m"
    result = dss_tf.solve_power_flow(path, outages="n-1", rating="current")
    assert_same_violations(result, grids.as_pandapower(grids.matpower_tables(path)))


def test_one_diverging_scenario_spoils_no_other(case14):
    table = pd.DataFrame({"load.2.p_mw": [40, 1e6, 55]}, ["low", "absurd", "high"])
    result = dss_tf.solve_power_flow(case14, table)
    assert result.status.tolist() == ["converged", "not_converged", "converged"]
    assert result.vm_pu.loc["absurd"].isna().all()
    alone = dss_tf.solve_power_flow(case14, table.drop("absurd"))
    np.testing.assert_allclose(result.vm_pu.drop("absurd"), alone.vm_pu, atol=1e-8)


def test_a_network_start_gives_the_same_answer_in_fewer_steps(case14):
    grid = dss_tf.open_network("case118")
    plain, started = (
        dss_tf.solve_power_flow(grid, outages=["line 3", "line 20"], model=model)
        for model in (None, "grid")
    )
    np.testing.assert_allclose(started.va_degree, plain.va_degree, atol=1e-6)
    assert [x.stats.started_from["network"] for x in (plain, started)] == [0, 3]
    assert started.stats.iterations < plain.stats.iterations
    with pytest.raises(InputError, match="must solve power_flow, and solves poisson"):
        dss_tf.solve_power_flow(case14, model="poisson")


def test_the_examples_in_the_docstrings_run():
    for function in (dss_tf.solve_power_flow, dss_tf.write_power_flow, dss_tf.open_network):
        (example,) = doctest.DocTestFinder().find(function, globs={})
        failed, attempted = doctest.DocTestRunner().run(example)
        assert attempted and not failed


@pytest.mark.parametrize(
    ("add", "named"),
    [
        (lambda net: pp.create_svc(net, 4, 1, -10, 1.0, 145), "svc"),
        (lambda net: ConstControl(net, "load", "p_mw", 0), "controller 0"),
        (lambda net: pp.create_gen(net, 3, 1, 1.05), "ext_grid 0, gen 2: .* vm_pu differ"),
    ],
)
def test_an_unsupported_element_is_refused_by_name(add, named):
    add(net := grids.substation())
    with pytest.raises(InputError, match=named):
        dss_tf.solve_power_flow(net)


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ({"grid": "case1188"}, "case118"),
        ({"outages": ["line 99"]}, "'line 99' is unknown"),
        ({"outages": ["line 1", ("line", 1)]}, "listed twice"),
        ({"tol": 0}, "tolerance"),
        ({"voltage_limits": (90, 110)}, "per unit"),
    ],
)
def test_bad_arguments_are_named(case14, arguments, message):
    with pytest.raises(InputError, match=message):
        dss_tf.solve_power_flow(**{"grid": case14} | arguments)
