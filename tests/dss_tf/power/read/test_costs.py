import numpy as np
import pandapower as pp
import pandas as pd
import pytest
from pandapower import networks
from pandapower.converter.matpower import to_mpc

import dss_tf
from dss_tf.errors import InputError
from tests import grids
from tests.economies import TWO_BUSES

CHEAP, DEAR = "2 0 0 2 10 5 0 0 0 0", "2 0 0 2 30 0 0 0 0 0"


def solved(tmp_path, *changes):
    text = TWO_BUSES
    for old, new in changes:
        assert old in text
        text = text.replace(old, new)
    return dss_tf.solve_opf(grids.save(tmp_path, text))


@pytest.mark.parametrize(
    "changes, powers, cost",
    [
        ([(CHEAP, "1 0 0 3 0 0 45 450 200 8200")], [45, 55], 450 + 55 * 30),
        ([(CHEAP, "2 0 0 3 0.2 10 0 0 0 0")], [50, 50], 500 + 500 + 1500),
        ([(CHEAP, "2 0 0 4 0.004 0 0 7 0 0")], [50, 50], 507 + 1500),
        ([("0.001 0 60", "0.001 0 0")], [100, 0], 1005),
        ([("0.001 0 60", "0.1 0 0"), ("-360 360", "-30 2")], [34.8995, 65.1005], 2307.01),
        ([("1 70 0;", "1 55 55;")], [45, 55], 455 + 1650),
        ([("1 200 0;", "1 Inf -Inf;")], [60, 40], 1805),
        (
            [("1 70 0;", "1 70 0;\n2 0 0 9 -9 1 100 0 9 0;"), (DEAR, f"{DEAR};\n{CHEAP}")],
            [60, 40, 0],
            1805,
        ),
    ],
    ids=["piecewise", "quadratic", "cubic", "no rating", "angle", "fixed", "unbounded", "one off"],
)
def test_a_matpower_case_is_read_as_its_manual_says(tmp_path, changes, powers, cost):
    result = solved(tmp_path, *changes)
    np.testing.assert_allclose(result.gen_p_mw.iloc[0], powers, atol=0.02)
    assert result.cost.iloc[0] == pytest.approx(cost, rel=1e-5)


def test_a_corner_of_a_cost_is_not_listed_as_a_limit(tmp_path):
    assert solved(tmp_path, (CHEAP, "1 0 0 3 0 0 45 450 200 8200")).binding.empty


@pytest.mark.parametrize(
    "change, message",
    [
        (("mpc.gencost", "mpc.other"), "no costs"),
        ((CHEAP, "1 0 0 3 0 0 45 900 200 1000"), "gen 1: .* not convex"),
        ((CHEAP, "3 0 0 2 10 5 0 0 0 0"), "gen 1: the cost's MODEL"),
        ((CHEAP, "2 0 0 9 10 5 0 0 0 0"), "too short"),
        ((CHEAP, "2 0 0 2 NaN 5 0 0 0 0"), "not finite"),
        ((f"{DEAR};", ""), "2 or 4 rows"),
        (("1 70 0;", "1 70 80;"), "gen 2: min_p_mw"),
        (("50 -50 1 100 1 70 0;", "0 -10 1 100 1 0 -30;"), "constant power factor"),
        (("mpc.gencost", "mpc.A = [1 0 0 0 0 0 0 0];\nmpc.gencost"), "user constraints"),
        (("1.0 1.0;\n]", "0.9 1.1;\n]"), "bus 2: the voltage limits"),
    ],
)
def test_what_is_wrong_or_not_modelled_is_refused_by_name(tmp_path, change, message):
    with pytest.raises(InputError, match=message):
        solved(tmp_path, change)


def town():
    net = pp.create_empty_network()
    top = pp.create_bus(net, 220, min_vm_pu=0.98, max_vm_pu=1.03)
    buses = [pp.create_bus(net, 110, min_vm_pu=0.95, max_vm_pu=1.05) for _ in range(3)]
    pp.create_transformer(net, top, buses[0], "100 MVA 220/110 kV", max_loading_percent=70)
    for first, second in ((0, 1), (1, 2), (2, 0)):
        kind = "149-AL1/24-ST1A 110.0"
        pp.create_line(net, buses[first], buses[second], 40, kind, max_loading_percent=45)
    pp.create_loads(net, buses, [60, 70, 10], q_mvar=[10, 5, 0], controllable=False)
    reactive = {"min_q_mvar": -30, "max_q_mvar": 30}
    pp.create_ext_grid(net, top, min_p_mw=-500, max_p_mw=500, min_q_mvar=-99, max_q_mvar=99)
    pp.create_gen(net, buses[1], 20, min_p_mw=0, max_p_mw=80, controllable=True, **reactive)
    pp.create_sgen(net, buses[2], 5, min_p_mw=0, max_p_mw=90, controllable=True, **reactive)
    for kind, slope, bend in (("ext_grid", 20, 0.0), ("gen", 25, 0.1), ("sgen", 8, 0.02)):
        pp.create_poly_cost(net, 0, kind, slope, cp2_eur_per_mw2=bend)
    return net


def with_flexible_load(net):
    limits = {"min_p_mw": 5, "max_p_mw": 30, "min_q_mvar": 0, "max_q_mvar": 0}
    pp.create_poly_cost(net, pp.create_load(net, 2, 9, controllable=True, **limits), "load", -26)


def with_pieces(net):
    net.poly_cost = net.poly_cost[net.poly_cost.et != "gen"].assign(cp2_eur_per_mw2=0.0)
    pp.create_pwl_cost(net, 0, "gen", [[0, 30, 15], [30, 80, 40]])


def with_scheduled_generator(net):
    pp.create_gen(net, 1, 12, 1.01, controllable=False, min_q_mvar=-40, max_q_mvar=40)


def with_free_slack(net):
    net.ext_grid["controllable"] = True


@pytest.mark.parametrize(
    "change",
    [lambda net: None, with_flexible_load, with_pieces, with_scheduled_generator, with_free_slack],
)
def test_a_pandapower_net_matches_runopp(tmp_path, change):
    change(net := town())
    pp.to_json(net, str(tmp_path / "town.json"))
    result = dss_tf.solve_opf(tmp_path / "town.json", tol=1e-8)
    pp.runopp(net, OPF_VIOLATION=1e-8, PDIPM_COSTTOL=1e-9, PDIPM_COMPTOL=1e-9)
    assert result.cost.iloc[0] == pytest.approx(net.res_cost, rel=1e-5)
    np.testing.assert_allclose(result.price_p.iloc[0], net.res_bus.lam_p, rtol=1e-3)
    for label, power in result.gen_p_mw.iloc[0].items():
        kind, number = label.split()
        sign = -1 if kind == "load" else 1
        assert power == pytest.approx(sign * net[f"res_{kind}"].p_mw[int(number)], abs=0.01)


def test_a_scenario_sets_a_scheduled_generator():
    with_scheduled_generator(net := town())
    result = dss_tf.solve_opf(net, pd.DataFrame({"gen.1.p_mw": [12.0, 20.0]}))
    assert result.gen_p_mw["gen 1"].tolist() == [12, 20] and result.cost[1] < result.cost[0]


def test_a_mat_file_from_pandapowers_writer_gives_the_nets_optimum(tmp_path):
    net = networks.case14()
    to_mpc(net, str(tmp_path / "case.mat"), init="flat", mode="opf")
    from_file, from_net = dss_tf.solve_opf(tmp_path / "case.mat"), dss_tf.solve_opf(net)
    assert from_net.cost.iloc[0] == pytest.approx(8081.52, abs=0.02)  # MATPOWER's own figure.
    assert from_file.cost.iloc[0] == pytest.approx(from_net.cost.iloc[0], rel=1e-5)
