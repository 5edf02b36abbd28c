import logging
import warnings
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pandapower as pp
import pytest

import dss_tf
from dss_tf.errors import InputError
from tests import grids
from tests.grids import assert_same_voltages, runpp


def assert_as_runpp(net):
    result = dss_tf.solve_power_flow(net)
    assert_same_voltages(result, runpp(net))
    for label, reactive in result.slack_q_mvar.iloc[0].items():
        kind, number = label.split()
        assert reactive == pytest.approx(net[f"res_{kind}"].q_mvar[int(number)], abs=1e-5)
    return result


@pytest.mark.parametrize(
    "options",
    [
        {"calculate_voltage_angles": False},
        {"enforce_q_lims": True, "delta_q": 2.0},
        {"voltage_depend_loads": False, "init": "dc", "trafo_model": "pi"},
    ],
    ids=lambda options: " ".join(options),
)
def test_the_nets_own_options_count_as_in_runpp(options):
    net = grids.substation()
    net.user_pf_options = options
    net.load["const_z_p_percent"] = 50.0 * ("voltage_depend_loads" in options)
    assert assert_as_runpp(net).notes == ()


def test_an_option_that_is_not_used_is_noted():
    net = grids.substation()
    net.user_pf_options = {"q_lim_default": 5}
    assert "q_lim_default" in dss_tf.open_network(net).notes[0]


@pytest.mark.parametrize(
    ("limits", "slack", "enforced"),
    [((-300, 300), False, False), ((-0.1, 0.2), False, True), ((-9, 30), True, False)],
)
def test_a_gen_on_the_slacks_bus_shares_its_reactive_power(limits, slack, enforced):
    net = grids.substation()
    net.gen["min_q_mvar"], net.gen["max_q_mvar"] = -99.0, 99.0
    pp.create_gen(net, 3, 0 if slack else 5, 1.02, slack=slack)
    net.gen.loc[2, ["min_q_mvar", "max_q_mvar"]] = limits
    net.user_pf_options = {"enforce_q_lims": enforced}
    assert (abs(assert_as_runpp(net).slack_q_mvar.iloc[0, 0]) > 1) == enforced


@pytest.mark.parametrize("kind", ["trafo", "trafo3w"])
@pytest.mark.parametrize("column", ["tap_changer_type", "tap_side"])
def test_a_tap_that_pandapower_ignores_is_noted(kind, column):
    net = grids.substation()
    net[kind][column] = None
    with pytest.warns(UserWarning, match=f"{kind} 0: tap_pos is ignored.*{column}"):
        assert_as_runpp(net)


@pytest.mark.parametrize(
    ("kind", "column"),
    [
        ("trafo", "shift_degree"),
        ("trafo", "vk_percent"),
        ("trafo3w", "shift_lv_degree"),
        ("line", "x_ohm_per_km"),
        ("ext_grid", "va_degree"),
    ],
)
def test_a_blank_parameter_is_named_unless_its_element_is_out_of_service(kind, column):
    net = grids.substation()
    known, net[kind].loc[0, column] = net[kind][column][0], np.nan
    with pytest.raises(InputError, match=f"{kind} 0: {column} is missing"):
        dss_tf.open_network(net)
    net[kind].loc[0, "in_service"] = False
    result, net[kind].loc[0, column] = dss_tf.solve_power_flow(net), known
    assert_same_voltages(result, runpp(net))


def test_reading_in_threads_leaves_the_process_as_it_was():
    net, logger = grids.substation(), logging.getLogger("pandapower")
    before = list(warnings.filters), logger.level
    with ThreadPoolExecutor(3) as pool:
        assert len(list(pool.map(dss_tf.open_network, [net] * 6))) == 6
    assert (list(warnings.filters), logger.level) == before
