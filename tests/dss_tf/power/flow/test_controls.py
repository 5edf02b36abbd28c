"""A distributed slack, voltage-dependent loads, DC lines and tap control, against pandapower."""

import copy

import numpy as np
import pandapower as pp
import pandas as pd
import pytest
from pandapower.control import ContinuousTapControl, DiscreteTapControl

import dss_tf
from dss_tf.errors import InputError
from dss_tf.power.model.wiring import require_plain
from dss_tf.power.read.grids import builtin_net
from dss_tf.power.read.matpower import grid_from_tables
from tests import grids
from tests.grids import FEEDER, assert_same_case, assert_same_voltages, runpp, switched


@pytest.fixture(scope="module")
def case30():
    net = builtin_net("case30")
    net.gen["slack_weight"] = [2.0, 0.0, 1.0, 0.5, 3.0]
    net.gen["max_q_mvar"] *= 0.7
    return net


@pytest.mark.parametrize("q_limits", [False, True])
def test_a_distributed_slack_matches_pandapower(case30, q_limits):
    outages = ["gen 0", "line 15", "bus 26"]  # Line 15 is the only way to a generator.
    result = dss_tf.solve_power_flow(case30, None, outages, slack="distributed", q_limits=q_limits)
    for row, outage in enumerate(result.outage_labels):
        net = runpp(switched(case30, outage), distributed_slack=True, enforce_q_lims=q_limits)
        assert_same_voltages(result, net, row)
        if not q_limits:
            assert_same_case(result, net, row)
            added = (net.res_gen.p_mw - net.gen.p_mw).where(net.res_gen.vm_pu > 0, 0).drop(1)
            np.testing.assert_allclose(result.balancing_mw.iloc[row, 1:], added, atol=1e-5)
    assert result.mismatch_mva.max() < 1e-8 * case30.sn_mva


def test_a_distributed_slack_outlives_its_reference(case30):
    result = dss_tf.solve_power_flow(case30, outages=["ext_grid 0"], slack="distributed")
    net = switched(case30, "ext_grid 0")
    net.gen.loc[4, "slack"] = True
    assert_same_voltages(result, runpp(net, distributed_slack=True), 1)
    assert result.slack_p_mw.iloc[1, 0] == 0


def test_the_nets_own_option_distributes_over_two_slacks_which_an_outage_may_part():
    net = grids.substation()
    net.user_pf_options = {"distributed_slack": True}
    net.xward = net.xward[:0]  # pandapower cannot distribute beside it.
    pp.create_load(net, 11, 3, 1)
    result = dss_tf.solve_power_flow(net, outages=["line 3"])
    assert_same_case(result, runpp(copy.deepcopy(net)), 0)
    assert result.slack_p_mw.iloc[1, 1] == pytest.approx(3)
    assert result.lost_load_mw.iloc[1] == 0
    assert_same_case(
        dss_tf.solve_power_flow(net, slack="single"),
        runpp(net.update(user_pf_options={}) or net),
        0,
    )


def test_matpowers_generators_share_by_their_capacity():
    grid = grid_from_tables("feeder", grids.matpower_tables(FEEDER))
    result = dss_tf.solve_power_flow(grid, outages=["gen 1"], slack="distributed")
    shares = result.balancing_mw.div(result.balancing_mw.sum(axis=1), axis=0)
    np.testing.assert_allclose(shares, np.array([[3, 1, 1, 0, 1], [0, 2, 2, 0, 2]]) / 6)
    shunt = 2 * result.vm_pu[35] ** 2
    np.testing.assert_allclose(65 + result.balancing_mw.sum(axis=1), 188 + shunt + result.losses_mw)


def test_voltage_dependent_loads_match_pandapower():
    net = grids.substation()
    columns = [f"const_{x}_percent" for x in ("z_p", "i_p", "z_q", "i_q")]
    net.load[columns] = np.random.default_rng(0).uniform(0, 50, (7, 4))
    pp.create_load(net, 22, 1, 0.5, const_z_p_percent=100)
    table = pd.DataFrame({"load.*.scaling": [0.9]})
    net.load["scaling"] = 0.9
    with pytest.warns(UserWarning, match="sgen 0.*mean percentages"):
        result = dss_tf.solve_power_flow(net, table, ["line 1", "load 2", "load 3"])
    for row, outage in enumerate(result.outage_labels):
        assert_same_case(result, runpp(switched(net, outage), max_iteration=30), row)
    with pytest.raises(InputError, match=r"load 0.*voltage-dependent"):
        require_plain(dss_tf.open_network(net))


@pytest.mark.parametrize("q_limits", [False, True])
def test_dc_lines_match_pandapower(q_limits):
    net = grids.substation()
    pp.create_dcline(net, 4, 21, 5, 2, 0.1, 1.015, 1.04, min_q_to_mvar=-1, max_q_to_mvar=1)
    table = pd.DataFrame({"dcline.0.p_mw": [5, -3]})
    result = dss_tf.solve_power_flow(net, table, also=["dcline"], q_limits=q_limits)
    for row, (scenario, outage) in enumerate(result.index):
        net.dcline["p_mw"] = table.iloc[scenario, 0]
        assert_same_case(result, runpp(switched(net, outage), enforce_q_lims=q_limits), row)


@pytest.mark.parametrize("outage", ["trafo 0", "bus 21", "bus 9"])
@pytest.mark.parametrize("sent", [5, -3])
def test_a_dc_line_carries_nothing_when_either_end_is_cut_off(outage, sent):
    net = grids.substation()
    net.gen = net.gen[:0]
    pp.create_dcline(net, 9, 21, sent, 2, 0.1, 1.015, 1.04)
    result = dss_tf.solve_power_flow(net, outages=[outage])
    net.dcline[["p_mw", "loss_mw"]] = 0.0
    assert_same_voltages(result, runpp(switched(net, outage)), 1)
    idle = dss_tf.solve_power_flow(net, outages=[outage])
    lost = result.lost_generation_mw - idle.lost_generation_mw
    assert lost.tolist() == pytest.approx([0, abs(sent) * 0.98 - 0.1])
    assert result.losses_mw.iloc[1] == pytest.approx(idle.losses_mw.iloc[1])


def test_a_matpower_dc_line_is_two_generators(tmp_path):
    line = "mpc.dcline = [35 60 1 12 0 0 0 1.01 0.99 0 50 -99 99 -99 99 0.5 0.02];"
    result = dss_tf.solve_power_flow(grids.save(tmp_path, FEEDER + line))
    net = grids.as_pandapower(grids.matpower_tables(FEEDER))
    pp.create_dcline(net, 35, 60, 12, 2, 0.5, 1.01, 0.99)
    assert_same_voltages(result, runpp(net))


@pytest.mark.parametrize(
    "control",
    [
        lambda net: DiscreteTapControl(net, 0, 0.99, 1.01),
        lambda net: DiscreteTapControl(net, 0, 1.2, 1.3),
        lambda net: ContinuousTapControl(net, 0, 1.01),
        lambda net: [
            DiscreteTapControl(net, [0], 1.04, 1.06, side="mv", element="trafo3w"),
            ContinuousTapControl(net, 0, 0.98, tol=1e-5, level=1),
        ],
    ],
    ids=["steps", "runs to its end", "slides", "two levels"],
)
def test_regulating_taps_match_pandapower(control, tmp_path):
    control(net := grids.substation())
    pp.to_json(net, str(tmp_path / "net.json"))
    table = pd.DataFrame({"load.*.scaling": [0.4, 1.5]})
    result = dss_tf.solve_power_flow(tmp_path / "net.json", table, ["line 0"])
    pd.testing.assert_frame_equal(
        result.vm_pu, dss_tf.solve_power_flow(net, table, ["line 0"]).vm_pu
    )
    for row in (0, 3):
        own = switched(net, result.outage_labels[row])
        own.load["scaling"] = table.iloc[row // 2, 0]
        assert_same_case(result, runpp(own, run_control=True), row)
        assert result.tap_pos["trafo 0"].iloc[row] == pytest.approx(own.trafo.tap_pos[0], abs=1e-5)
    assert (result.tap_pos["trafo 0"] != -2).all()
    assert_same_case(dss_tf.solve_power_flow(net, fixed_taps=True), runpp(net), 0)


def test_a_tap_that_hunts_gets_a_status():
    net = grids.substation()
    DiscreteTapControl(net, 0, 1.0, 1.0001)
    result = dss_tf.solve_power_flow(net, outages=["trafo 0"])
    assert result.status.tolist() == ["hunting", "converged"]
    assert result.vm_pu.iloc[0].isna().all()
    assert result.by_outage.hunting.to_dict() == {"intact": 1, "trafo 0": 0}
