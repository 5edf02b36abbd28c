"""Hours that differ, stored energy, and answers that a planner can hand on."""

import json

import numpy as np
import pandapower as pp
import pandapower.networks as pn
import pandas as pd
import pytest

import dss_tf
from dss_tf.errors import InputError
from dss_tf.power.opf import batches
from dss_tf.power.study import driver
from repro.peers.opf import Ipopt, Store
from tests.economies import CASE14, CASE30, TWO_BUSES, assert_handed_over, saved, tables


@pytest.fixture
def two(tmp_path):
    (tmp_path / "two.m").write_text(TWO_BUSES)
    return tmp_path / "two.m"


def hourly(**columns):
    table = pd.DataFrame({name.replace("__", "."): x for name, x in columns.items()})
    return table.set_index(pd.date_range("2030-01-01", periods=len(table), freq="h"))


def test_columns_of_bounds_costs_and_availability_equal_a_changed_file(tmp_path):
    table = pd.DataFrame({"gen.1.max_p_mw": [150, 271, 271, 271], "gen.2.min_p_mw": [0, 90, 0, 0]})
    table["gen.2.cost_per_mwh"] = [60, 60, 5, 60]
    table["gen.*.in_service"] = 1
    table["gen.4.in_service"] = [1, 1, 1, 0]
    table["load.*.scaling"], case = 0.8, tables(CASE30)
    result = dss_tf.solve_opf(CASE30, table)
    for row, own in table.iterrows():
        case["gen"][0, 8], case["gen"][1, 9], case["gencost"][1, 5], _, case["gen"][3, 7], _ = own
        peer = Ipopt(case, 1e-9).solve(0.8 * case["bus"][:, 2:4])
        assert result.cost[row] == pytest.approx(peer.cost, rel=1e-5)
    assert (
        result.binding.query(
            "scenario == 0 and element == 'gen 1' and limit == 'max_p'"
        ).bound.item()
        == 150
    )
    assert_handed_over(CASE30, result)


def test_a_scenario_turns_on_what_the_file_has_off(tmp_path):
    case = tables(CASE14)
    case["gen"][1, 7] = case["branch"][2, 10] = 0
    table = pd.DataFrame({"gen.2.in_service": [1, 0], "branch.3.in_service": [1, 0]})
    result = dss_tf.solve_opf(
        path := saved(tmp_path, case), table.assign(**{"load.*.scaling": [1, 0.7]})
    )
    assert result.cost[0] == pytest.approx(dss_tf.solve_opf(CASE14).cost.item(), rel=1e-6)
    assert result.cost[1] == pytest.approx(
        Ipopt(case).solve(0.7 * case["bus"][:, 2:4]).cost, rel=1e-5
    )
    assert_handed_over(path, result)
    with pytest.warns(UserWarning, match="the unit is off.*gen.2.max_p_mw"):
        dss_tf.solve_opf(path, pd.DataFrame({"gen.2.max_p_mw": [10]}))


def test_outages_of_generators_and_buses_equal_a_grid_without_them():
    result, case = dss_tf.solve_opf(CASE14, outages=["gen 2", "bus 14"]), tables(CASE14)
    case["gen"][1, 7] = 0
    assert result.converged.iloc[1] == (peer := Ipopt(case).solve()).converged
    assert not peer.converged or result.cost.iloc[1] == pytest.approx(peer.cost, rel=1e-5)
    case = tables(CASE14)
    case["bus"], case["branch"] = case["bus"][:-1], case["branch"][case["branch"][:, 1] != 14]
    assert result.cost.iloc[2] == pytest.approx(Ipopt(case).solve().cost, rel=1e-5)
    assert result.lost_load_mw.iloc[2] == pytest.approx(14.9)
    assert len(dss_tf.solve_opf(CASE14, also=["gen"]).status) == 6


@pytest.mark.parametrize(
    ("columns", "message"),
    [
        (
            {"gen.1.min_p_mw": [0, 250]},
            r"Scenario 1: the minimum of gen 1, 250 MW \(gen.1.min_p_mw",
        ),
        ({"gen.*.max_p_mw": [9, -1]}, r"Scenario 1.*above its maximum, -1 MW \(gen.\*.max_p_mw"),
        ({"load.2.max_p_mw": [1, 1]}, "load.2.max_p_mw: the optimum does not decide"),
        ({"gen.2.cost_per_mwh": [1, np.nan]}, "Scenario 1, gen.2.cost_per_mwh"),
    ],
)
def test_a_bad_column_is_refused_by_name_and_row(two, columns, message):
    with pytest.raises(InputError, match=message):
        dss_tf.solve_opf(two, pd.DataFrame(columns))


@pytest.mark.parametrize("most", [10, 200])
def test_a_dc_line_is_dispatched_within_its_limits(tmp_path, most):
    case = tables(CASE30) | {
        "dcline": np.array([[1, 5, 1, 0, 0, 0, 0, 1, 1, -most, most, -9, 9, -9, 9, 0.5, 0.02]])
    }
    result = dss_tf.solve_opf(path := saved(tmp_path, case))
    assert result.cost.item() == pytest.approx(Ipopt(case, 1e-9).solve().cost, rel=1e-6)
    sent, given = result.gen_p_mw.iloc[0, -2:] * [-1, 1]
    assert 0 < sent <= most + 1e-4
    assert given == pytest.approx(0.98 * sent - 0.5)
    assert_handed_over(path, result)


def test_a_pandapower_net_with_a_dc_line_agrees_with_runopp():
    net = pn.case9()
    pp.create_dcline(
        net,
        3,
        8,
        5,
        0,
        0,
        1,
        1,
        max_p_mw=40,
        min_q_from_mvar=-5,
        max_q_from_mvar=5,
        min_q_to_mvar=-5,
        max_q_to_mvar=5,
    )
    net.load["scaling"] = 1.1
    result = dss_tf.solve_opf(net)
    pp.runopp(net, init="flat")
    assert result.cost.item() == pytest.approx(net.res_cost, rel=1e-4)
    assert_handed_over(net, result)


def test_flows_rent_curtailment_and_shedding_by_hand(two):
    table = pd.DataFrame(
        {"load.2.p_mw": [100, 150], "load.2.q_mvar": [0, 15], "gen.1.cost_per_mwh": 0}
    )
    result = dss_tf.solve_opf(two, table, shed_cost=1000)
    for ours, by_hand in [
        (result.p_from_mw, [60, 60]),
        (result.loading_percent, [100, 100]),
        (result.congestion_rent, [60 * 30, 60 * 1000]),
        (result.curtailed_mw, [140, 140]),
        (result.shed_mw, [0, 20]),
        (result.cost, [1200, 2100 + 20_000]),
    ]:
        np.testing.assert_allclose(np.ravel(ours), by_hand, 1e-4)
    assert result.as_scenarios()["load.2.q_mvar"][1] == pytest.approx(13, abs=1e-3)
    assert_handed_over(two, result)


def test_an_infeasible_case_names_the_limits_that_block_it(two):
    blocking = dss_tf.solve_opf(two, pd.DataFrame({"load.2.p_mw": [100, 150]})).blocking
    assert {*blocking.scenario} == {1}
    assert blocking.groupby("element").relief.sum()[
        ["branch 1", "gen 2"]
    ].tolist() == pytest.approx([1, 1], rel=1e-2)


def with_battery(tmp_path):
    case = tables(CASE14)
    case["gencost"][:2, 4], case["gen"][2, 8] = 0.05, 30
    return case, saved(tmp_path, case)


@pytest.mark.parametrize("efficiency", [100, 81])
def test_a_day_with_a_battery_agrees_with_ipopt(tmp_path, efficiency):
    (case, path), factors = with_battery(tmp_path), 0.7 + 0.3 * np.sin(np.arange(24) / 3)
    (tmp_path / "stores.csv").write_text(
        f"Unit;Max E (MWh);SoC percent;efficiency_percent\ngen 3;80,5;50;{efficiency}\n"
    )
    result = dss_tf.solve_opf(
        path, hourly(**{"load.*.scaling": factors}), storage=tmp_path / "stores.csv"
    )
    bounds, each_way = np.tile(case["gen"][:, [9, 8]], (24, 1, 1)), (efficiency / 100) ** 0.5
    bounds[:, 2, 0] = -30
    peer = Ipopt(case, 1e-9).solve_hours(
        factors[:, None, None] * case["bus"][:, 2:4], bounds, Store(2, 80.5, 40.25, each_way)
    )
    assert result.cost.sum() == pytest.approx(peer, rel=1e-5)
    power = result.gen_p_mw["gen 3"]
    spent = np.where(power > 0, power / each_way, power * each_way).cumsum()
    np.testing.assert_allclose(result.stored_mwh["gen 3"], 40.25 - spent, atol=1e-2)
    assert result.stored_mwh["gen 3"].max() == pytest.approx(80.5, abs=1e-2)
    assert_handed_over(path, result)


def test_a_store_cannot_spend_its_energy_twice(two):
    storage = pd.DataFrame({"unit": [2], "max_e_mwh": 50, "soc_percent": 100})
    table = hourly(load__2__p_mw=[100, 100, 30, 100])
    result = dss_tf.solve_opf(two, table, storage=storage)
    assert result.status.tolist() == ["converged", "infeasible", "converged", "converged"]
    np.testing.assert_allclose(result.stored_mwh["gen 2"], [10, 10, 40, 0], atol=1e-2)
    assert result.shortfall.amount.item() == pytest.approx(40, abs=0.01)
    with pytest.raises(InputError, match="evenly spaced times"):
        dss_tf.solve_opf(two, table.reset_index(drop=True), storage=storage)


def test_a_lossy_store_does_not_burn_energy_at_a_negative_price(two):
    storage = pd.DataFrame({"unit": ["gen 2"], "max_e_mwh": 9, "efficiency_percent": 81})
    result = dss_tf.solve_opf(
        two,
        hourly(load__2__p_mw=[5, 5], gen__1__cost_per_mwh=-50, gen__2__cost_per_mwh=0),
        storage=storage,
    )
    assert result.gen_p_mw["gen 2"].sum() == pytest.approx(-10, abs=0.01)


def test_energy_carries_over_batches_outages_and_a_kill(tmp_path, monkeypatch):
    storage, path = pd.DataFrame({"unit": ["gen 3"], "max_e_mwh": 200}), with_battery(tmp_path)[1]
    inputs = path, hourly(**{"load.*.scaling": 0.7 + 0.2 * np.sin(np.arange(80) / 4)}), ["branch 7"]
    whole = dss_tf.solve_opf(*inputs, storage=storage)
    spent = whole.gen_p_mw["gen 3"].groupby(level="outage").cumsum()
    np.testing.assert_allclose(whole.stored_mwh["gen 3"], -spent, atol=1e-3)
    monkeypatch.setattr(batches, "BATCH_NODES", 1)
    monkeypatch.setattr(driver, "CHECKPOINT_SECONDS", 0)

    def kill(done, total):
        if done > 50:
            raise KeyboardInterrupt

    with pytest.raises(KeyboardInterrupt):
        dss_tf.write_opf(tmp_path / "out", *inputs, storage=storage, progress=kill)
    dss_tf.write_opf(tmp_path / "out", *inputs, storage=storage, resume=True)
    written = pd.read_csv(tmp_path / "out" / "stored_mwh.csv")["gen 3"]
    np.testing.assert_allclose(written, whole.stored_mwh["gen 3"], atol=1e-6)
    assert json.loads((tmp_path / "out" / "study.json").read_text())["cases"] == 160


def test_steering_saves_iterations_and_changes_no_cost():
    steered, plain = (
        dss_tf.solve_opf("pglib_opf_case1354_pegase", steering=x) for x in (True, False)
    )
    assert steered.cost.item() == pytest.approx(plain.cost.item(), rel=1e-6)
    assert steered.iterations.item() < plain.iterations.item() / 1.4
