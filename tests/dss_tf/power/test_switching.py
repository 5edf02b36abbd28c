"""Outages of every kind, and scenarios that switch or step, against pandapower."""

import copy

import numpy as np
import pandapower as pp
import pandas as pd
import pytest

import dss_tf
from dss_tf.errors import InputError
from dss_tf.power.model.cases import supplied_nodes
from dss_tf.power.model.grid import parts_of
from dss_tf.power.model.wiring import require_plain
from dss_tf.power.read.grids import builtin_net
from dss_tf.power.read.matpower import grid_from_tables
from tests import grids
from tests.grids import FEEDER, assert_same_case, assert_same_voltages, runpp, switched

KINDS = ["gens", "sgen", "ext_grid", "load", "storage", "shunt", "busbars", "switches", "circuit"]


def switchyard():
    net = grids.substation()
    pp.create_switch(net, 21, 4, "l")
    pp.create_switch(net, 20, 0, "t")
    pp.create_switch(net, 30, 0, "t3")
    pp.create_switch(net, 21, 24, "b", closed=False)
    net.trafo["parallel"] = 3
    return net


@pytest.fixture(scope="module")
def grid():
    return dss_tf.open_network(switchyard())


def assert_each_outage_matches(net, result, **options):
    for row, outage in enumerate(result.outage_labels):
        own = runpp(switched(net, outage), **options)
        if own.res_bus.vm_pu.count() > 1:  # With only a slack left, pandapower drops its angle.
            assert_same_case(result, own, row)
        loads = net.load[net.load.in_service & net.bus.in_service[net.load.bus].values]
        unserved = (loads.p_mw * loads.scaling).sum() - own.res_load.p_mw.sum()
        assert result.lost_load_mw.iloc[row] >= unserved - 1e-9  # Motors and wards count too.


@pytest.mark.parametrize("kind", [x for x in KINDS if x != "load"])
def test_each_outage_of_a_kind_matches_pandapower(grid, kind):
    result = dss_tf.solve_power_flow(grid, also=[kind])
    assert len(result.index) > 1
    assert_each_outage_matches(switchyard(), result)


@pytest.mark.slow
@pytest.mark.parametrize("q_limits", [False, True])
def test_random_outages_of_mixed_kinds_match_pandapower(grid, q_limits):
    single = dss_tf.solve_power_flow(grid, outages="n-1", also=KINDS).outage_labels[1:]
    single = [x for x in single if x not in ("ext_grid 0", "bus 3")]
    rng = np.random.default_rng(q_limits)
    listed = {" + ".join(sorted(rng.choice(single, 3, replace=False))) for _ in range(25)}
    listed |= {"trafo 0 circuit 1 + trafo 0 circuit 2", "bus 20 + switch 4", "bus 21 + switch 3"}
    result = dss_tf.solve_power_flow(grid, outages=sorted(listed), q_limits=q_limits)
    assert_each_outage_matches(switchyard(), result, enforce_q_lims=q_limits)


@pytest.mark.slow
def test_the_couplers_of_a_double_busbar_match_pandapower():
    net = builtin_net("example_multivoltage")
    result = dss_tf.solve_power_flow(net, also=["coupler"])
    assert len(result.index) > 20
    assert_each_outage_matches(net, result)


def test_columns_switch_and_step_as_pandapowers_do(grid):
    rng, net, count = np.random.default_rng(0), switchyard(), 6
    flags = ["line.8.in_service", "line.1.in_service", "load.6.in_service", "gen.0.in_service"]
    flags += ["shunt.0.in_service", "switch.6.closed", "switch.1.closed", "xward.0.in_service"]
    table = pd.DataFrame({name: rng.permutation(count) % 2 == 0 for name in flags})
    table["trafo.0.tap_pos"], table["trafo3w.0.tap_pos"] = rng.uniform(-4, 4, (2, count))
    table["shunt.0.step"], table["load.1.scaling"] = np.arange(count) % 4, 0.3
    scalings, outages = rng.uniform(0.6, 1.1, count), ["trafo 0 circuit 1"]
    result = dss_tf.solve_power_flow(grid, table.assign(**{"load.*.scaling": scalings}), outages)
    for row, (scenario, outage) in enumerate(result.index):
        own = switched(net, outage)
        own.load["scaling"] = scalings[scenario]
        for heading, column in table.items():
            kind, number, name = heading.split(".")
            own[kind].loc[int(number), name] = column[scenario]
        assert_same_case(result, runpp(own), row)
    lost = result.lost_load_mw.xs("intact", level="outage")
    assert not lost.any() and not result.lost_generation_mw.any()


def test_no_case_depends_on_the_others(grid):
    rng = np.random.default_rng(1)
    table = pd.DataFrame({"load.*.scaling": rng.uniform(0.3, 3, 9), "shunt.0.step": 1})
    table["gen.1.in_service"], table["switch.6.closed"] = rng.integers(2, size=(2, 9))
    options = {"also": ["bus", "gen"], "slack": "distributed", "q_limits": True}
    whole, part = (dss_tf.solve_power_flow(grid, x, **options) for x in (table, table[::-4]))
    for name in ("va_degree", "summary"):
        expected = getattr(whole, name).loc[part.index]
        pd.testing.assert_frame_equal(getattr(part, name), expected, check_exact=True)


def test_matpowers_generators_and_buses_fail_as_in_its_tables():
    case = grids.matpower_tables(FEEDER)
    outages = ["gen 2", "gen 2 + gen 3", "gen 5", "bus 55", "gen 1"]
    result = dss_tf.solve_power_flow(grid_from_tables("feeder", case), outages=outages)
    for row, gens in enumerate(([1], [1, 2], [4], [4]), 1):
        own = copy.deepcopy(case)
        own["gen"][gens, 7] = 0
        if outages[row - 1] == "bus 55":
            own["bus"][4, 1], own["branch"][[5, 6, 7], 10] = 4, 0
        assert_same_voltages(result, runpp(grids.as_pandapower(own)), row)
    assert result.lost_generation_mw.tolist()[:5] == pytest.approx([0, 30, 55, 10, 10])
    assert result.lost_load_mw["base", "bus 55"] == pytest.approx(38)
    assert result.status["base", "gen 1"] == "no_slack"


def test_a_second_generator_on_the_slacks_bus_carries_on():
    case = grids.matpower_tables(FEEDER)
    case["gen"] = np.r_[case["gen"], [[10, 20, 0, 99, -99, 1.01, 100, 1, 99, 0]]]
    with pytest.warns(UserWarning, match="different setpoints"):
        result = dss_tf.solve_power_flow(
            grid_from_tables("two", case), outages=[1, "gen 1", "gen 6"]
        )
    assert result.vm_pu[10].tolist() == pytest.approx([1.01, 1.01, 1.01, 1.03])


def test_a_negative_load_that_is_cut_off_is_lost_generation():
    case = grids.matpower_tables(FEEDER.replace("60 1  8", "60 1 -8"))
    result = dss_tf.solve_power_flow(grid_from_tables("feeder", case), outages=["branch 8"])
    assert (result.lost_load_mw.iloc[1], result.lost_generation_mw.iloc[1]) == (0, pytest.approx(8))


@pytest.mark.parametrize("seed", range(5))
def test_the_supplied_nodes_are_those_that_a_search_finds(seed):
    rng = np.random.default_rng(seed)
    tree = np.c_[np.arange(1, 30), rng.integers(np.arange(1, 30))]
    ends, slacks = np.r_[tree, rng.integers(30, size=(8, 2))], np.array([0, 7][: 1 + seed % 2])
    outages = np.array([(a, b) for a in range(len(ends)) for b in range(-1, a)])
    parts = np.array([parts_of(30, np.delete(ends, own[own >= 0], axis=0)) for own in outages])
    expected = (parts[:, :, None] == parts[:, None, slacks]).any(axis=2)
    np.testing.assert_array_equal(supplied_nodes(ends, 30, slacks, outages), expected)


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ({"outages": ["line 1 circuit 1"]}, "line 1 has 1 in parallel"),
        ({"outages": ["gen 7"]}, "'gen 7' is unknown"),
        ({"also": ["pylons"]}, "not a kind of outage"),
        (
            {"scenarios": {"trafo.0.tap_pos": 40}},
            "40 is not a position of trafo 0, which has -9 to 9",
        ),
        ({"scenarios": {"line.0.tap_pos": 1}}, "line 0 has no tap changer"),
        ({"scenarios": {"line.0.in_service": 0.5}}, "not true, false, 1 or 0"),
        ({"scenarios": {"dcline.*.p_mw": 1}}, "matches no element"),
        ({"scenarios": {"load.*.scaling": 1, "load.D*.scaling": 2}}, "duplicates"),
    ],
)
def test_what_cannot_be_switched_is_named(grid, arguments, message):
    table = pd.DataFrame(arguments["scenarios"], ["a"]) if "scenarios" in arguments else None
    with pytest.raises(InputError, match=message):
        dss_tf.solve_power_flow(grid, **arguments | {"scenarios": table})


def test_a_caller_with_no_dc_lines_refuses_them_by_name():
    pp.create_dcline(net := switchyard(), 4, 20, 5, 1, 0.1, 1.0, 1.0)
    with pytest.raises(InputError, match="dcline 0: a DC line"):
        require_plain(dss_tf.open_network(net))
