"""Our element models against pandapower's own, with every option of a transformer."""

import numpy as np
import pandapower as pp
import pandas as pd
import pytest

import dss_tf
from tests import grids
from tests.grids import assert_same_case, runpp


def random_net(seed):
    rng, net = np.random.default_rng(seed), grids.substation()

    def pick(*choices):
        return choices[rng.integers(len(choices))]

    net.user_pf_options = {
        "trafo_model": pick("t", "pi"),
        "trafo3w_losses": pick("hv", "mv", "lv", "star"),
        "switch_rx_ratio": pick(0.5, 2),
        "consider_line_temperature": pick(True, False),
        "neglect_open_switch_branches": pick(True, False),
        "trafo_loading": pick("current", "power"),
    }
    net.line[["temperature_degree_celsius", "alpha", "g_us_per_km"]] = 65.0, 0.0039, 0.3
    net.impedance[["gf_pu", "bf_pu", "gt_pu", "bt_pu"]] = rng.uniform(0, 0.02, 4)
    net.shunt["vn_kv"], net.trafo["vn_lv_kv"], net.trafo3w["vn_hv_kv"] = 21.0, 20.5, 112.0
    net.trafo[["leakage_resistance_ratio_hv", "leakage_reactance_ratio_hv"]] = 0.3, 0.8
    net.trafo3w[["shift_mv_degree", "shift_lv_degree"]] = 30.0, 150.0
    for tap in ("tap", "tap2"):
        kind = pick("Ratio", "Symmetrical", "Ideal")
        steps = pick((1.5, 0.0), (0.0, 2.0)) if kind == "Ideal" else (1.2, pick(np.nan, 40.0))
        columns = ["changer_type", "side", "pos", "neutral", "step_percent", "step_degree"]
        for column, value in zip(columns, (kind, pick("hv", "lv"), 3.0, 1.0, *steps), strict=True):
            net.trafo[f"{tap}_{column}"] = value
    net.trafo3w["tap_side"] = pick("hv", "mv", "lv")
    net.trafo3w["tap_step_degree"] = pick(0.0, 25.0)
    net.trafo3w["tap_at_star_point"] = pick(True, False)
    if seed % 3 == 0:
        add_tables(net, rng)
    return net


def add_tables(net, rng):
    steps = np.arange(-4, 5)
    table = pd.DataFrame({"id_characteristic": 0, "step": steps, "voltage_ratio": 1 + steps / 90})
    table["angle_deg"] = steps / 3
    for kind in ("trafo", "trafo3w"):
        for column in net[kind].filter(regex="^vkr?_(.v_)?percent").columns:
            table[column] = net[kind][column][0] * rng.uniform(0.95, 1.05, len(steps))
        net[kind]["tap_dependency_table"], net[kind]["id_characteristic_table"] = True, 0
    net["trafo_characteristic_table"] = table
    net["shunt_characteristic_table"] = pd.DataFrame(
        {"id_characteristic": 0, "step": [1, 2, 3], "q_mvar": [-1.0, -3.5, -4], "p_mw": 0.02}
    )
    net.shunt["step_dependency_table"], net.shunt["id_characteristic_table"] = True, 0


@pytest.mark.parametrize(
    "seed", [0, 1, 4, *(pytest.param(x, marks=pytest.mark.slow) for x in (2, 3, 5, 6, 7, 8, 9))]
)
def test_random_options_match_pandapower_at_two_positions(seed):
    net = random_net(seed)
    table = pd.DataFrame({"trafo.0.tap_pos": [3, -2], "trafo3w.0.tap_pos": [1, -4]})
    result = dss_tf.solve_power_flow(net, table.assign(**{"shunt.0.step": [2, 3]}))
    assert_same_case(result, runpp(net), 0)
    net.trafo["tap_pos"], net.trafo3w["tap_pos"], net.shunt["step"] = -2.0, -4.0, 3
    assert_same_case(result, runpp(net), 1)
    windings = result.loading_percent.iloc[1].filter(like="trafo3w")
    assert windings.max() == pytest.approx(net.res_trafo3w.loading_percent[0])


def test_a_current_json_file_is_read_without_pandapower(tmp_path):
    pp.to_json(net := random_net(3), str(tmp_path / "net.json"))
    grid = dss_tf.open_network(tmp_path / "net.json")
    assert_same_case(dss_tf.solve_power_flow(grid), runpp(net), 0)
    assert not isinstance(grid.source, pp.pandapowerNet)
