import copy

import numpy as np
import pandapower as pp
import pandas as pd
import pytest

import dss_tf
from dss_tf.errors import InputError
from dss_tf.power.read.opf.grids import open_economics
from tests.economies import CASE14, saved, tables

pytestmark = pytest.mark.filterwarnings("ignore::UserWarning")
LIMITS = {"min_p_mw": 0, "max_p_mw": 200, "min_q_mvar": -99, "max_q_mvar": 99}
PUBLISHED_CASE14 = 2178.1


@pytest.fixture(scope="module")
def town():
    """An infeed at 50 a MWh and a 60 MW load, a line apart."""
    net = pp.create_empty_network(sn_mva=100)
    pp.create_buses(net, 2, 110, min_vm_pu=0.9, max_vm_pu=1.1)
    pp.create_line(net, 0, 1, 20, "243-AL1/39-ST1A 110.0", max_loading_percent=100)
    pp.create_poly_cost(net, pp.create_ext_grid(net, 0, **LIMITS), "ext_grid", 50)
    pp.create_load(net, 1, 60, 10)
    return net


@pytest.fixture
def net(town):
    return copy.deepcopy(town)


def add_plant(net, kv=110):
    """A cheap unit on a bus of its own."""
    bus = pp.create_bus(net, kv, min_vm_pu=0.9, max_vm_pu=1.1)
    pp.create_poly_cost(net, pp.create_gen(net, bus, 10, controllable=True, **LIMITS), "gen", 10)
    return bus


def cost(grid):
    return dss_tf.solve_opf(grid).cost.iloc[0]


def runopp_cost(net):
    pp.runopp(net, numba=False)
    return pytest.approx(net.res_cost, rel=2e-4)


@pytest.mark.parametrize("kind", ["ext_grid", "gen"])
def test_a_second_slack_pins_no_second_angle(net, kind):
    bus = pp.create_bus(net, 110, min_vm_pu=0.9, max_vm_pu=1.1)
    pp.create_line(net, bus, 1, 20, "243-AL1/39-ST1A 110.0", max_loading_percent=100)
    if kind == "gen":
        unit = pp.create_gen(net, bus, 0, slack=True, controllable=True, **LIMITS)
    else:
        unit = pp.create_ext_grid(net, bus, **LIMITS)
    pp.create_poly_cost(net, unit, kind, 10)
    assert cost(net) == runopp_cost(net) and net.res_cost < 620


def test_an_impedance_is_held_to_its_rating(net):
    pp.create_impedance(net, add_plant(net), 1, rft_pu=0.01, xft_pu=0.05, sn_mva=30)
    assert cost(net) == runopp_cost(net) and net.res_gen.p_mw[0] < 34


def test_a_fixed_gen_is_scaled_as_in_the_power_flow(net):
    pp.create_gen(net, 1, 40, scaling=0.5, controllable=False, **LIMITS)
    result = dss_tf.solve_opf(net)
    pp.runpp(net, numba=False)
    expected = [net.res_ext_grid.p_mw[0], net.res_gen.p_mw[0]]
    np.testing.assert_allclose(result.gen_p_mw.iloc[0], expected, rtol=1e-5)


@pytest.mark.parametrize("measure", ["current", "power"])
def test_a_transformer_is_limited_by_the_loading_that_the_net_reports(net, measure):
    pp.create_transformer(net, 1, add_plant(net, 20), "25 MVA 110/20 kV", max_loading_percent=100)
    pp.set_user_pf_options(net, trafo_loading=measure)
    result = dss_tf.solve_opf(net)
    net.gen[["p_mw", "vm_pu"]] = result.gen_p_mw["gen 0"].iloc[0], result.vm_pu.iloc[0, 2]
    pp.runpp(net, numba=False)
    assert net.res_trafo.loading_percent[0] == pytest.approx(100, abs=1e-3)


def test_setpoints_count_only_where_they_are_held(net):
    for vm_pu, price in ((1.01, 10), (1.03, 20)):
        unit = pp.create_gen(net, 1, 10, vm_pu, controllable=True, **LIMITS | {"max_p_mw": 40})
        pp.create_poly_cost(net, unit, "gen", price)
    assert cost(net) == pytest.approx(40 * 10 + 20 * 20, rel=1e-4)
    net.gen.loc[0, "controllable"] = False
    assert dss_tf.solve_opf(net).vm_pu.iloc[0, 1] == 1.01
    net.gen.controllable = False
    with pytest.raises(InputError, match="gen 0, gen 1: on one bus, but their vm_pu differ"):
        dss_tf.solve_opf(net)


def test_only_a_capability_curve_that_exists_is_refused(net):
    pp.create_poly_cost(net, pp.create_sgen(net, 1, 0, controllable=True, **LIMITS), "sgen", 10)
    net.sgen["reactive_capability_curve"] = True
    assert cost(net) == pytest.approx(600, rel=1e-4)
    net.sgen["id_q_capability_characteristic"] = 0
    net["q_capability_curve_table"] = pd.DataFrame({"id_q_capability_curve": [0, 0]})
    with pytest.raises(InputError, match="sgen 0: a reactive capability curve"):
        dss_tf.solve_opf(net)


@pytest.mark.parametrize("column", ["sgen.0.p_mw", "sgen.*.scaling", "load.1.p_mw"])
def test_a_column_cannot_set_a_power_that_the_optimum_decides(net, column):
    pp.create_sgen(net, 1, 30, controllable=True, **LIMITS)
    pp.create_load(net, 1, 30, controllable=True, **LIMITS)
    with pytest.raises(InputError, match=r"decides this unit's power.*max_p_mw"):
        dss_tf.solve_opf(net, pd.DataFrame({column: [0.0]}))


def test_a_battery_never_gives_more_than_it_holds(net):
    limits = LIMITS | {"min_p_mw": -50, "max_p_mw": 50}
    pp.create_storage(net, 1, 0, 150, soc_percent=0, controllable=True, **limits)
    assert dss_tf.solve_opf(net).gen_p_mw["storage 0"].iloc[0] == pytest.approx(0, abs=1e-4)
    net.storage.soc_percent = 50.0
    assert cost(net) == runopp_cost(net)
    day = pd.DataFrame({"load.0.p_mw": [60.0] * 24})
    with pytest.raises(InputError, match=r"storage 0: .* stored energy"):
        dss_tf.solve_opf(net, day)
    net.storage.controllable = False
    assert dss_tf.solve_opf(net, day.assign(**{"storage.0.p_mw": -5.0})).converged.all()


def test_a_solved_case_of_version_1_keeps_its_solution_out_of_the_limits(tmp_path):
    case, rng = tables(CASE14), np.random.default_rng(0)
    for name, kept, solved in (("gen", 10, 4), ("branch", 11, 6)):
        case[name] = np.c_[case[name][:, :kept], rng.normal(size=(len(case[name]), solved))]
    assert cost(saved(tmp_path, case, version="1")) == pytest.approx(PUBLISHED_CASE14, rel=5e-5)
    path = saved(tmp_path, case)
    path.write_text(path.read_text().split("\n", 1)[1].replace("mpc.", ""))
    assert cost(path) == pytest.approx(PUBLISHED_CASE14, rel=5e-5)


@pytest.mark.parametrize("setpoint", [0, np.nan, 345])
def test_a_matpower_setpoint_is_not_needed(tmp_path, setpoint):
    case = tables(CASE14)
    case["gen"][:, 5] = setpoint
    assert cost(saved(tmp_path, case)) == pytest.approx(PUBLISHED_CASE14, rel=5e-5)


def test_a_grid_with_nothing_to_dispatch_is_refused(tmp_path):
    case = tables(CASE14)
    case["gen"][:, 7] = 0
    with pytest.raises(InputError, match="No generator in service"):
        open_economics(saved(tmp_path, case))
