"""The tables of worst cases and of outages, and the limits that they are judged by."""

import numpy as np
import pandapower as pp
import pandas as pd
import pytest

import dss_tf
from dss_tf.errors import InputError
from dss_tf.power.read.matpower import grid_from_tables
from dss_tf.power.study.csv_text import csv_rows
from tests import grids

NETWORK = grid_from_tables("feeder", grids.matpower_tables(grids.FEEDER))
TWINS = {
    "baseMVA": 100,
    "bus": [
        [1, 3, 0, 0, 0, 0, 1, 1, 0, 110, 1, 1.1, 0.9],
        [2, 1, 110, 10, 0, 0, 1, 1, 0, 110, 1, 1.1, 0.9],
    ],
    "gen": [[1, 0, 0, 99, -99, 1.02, 100, 1, 500, 0]],
    "branch": [[1, 2, 0.01, 0.08, 0.02, 100, 130, 110, 0, 0, 1]] * 2,
}


@pytest.fixture(scope="module")
def result():
    table = pd.DataFrame({"load.*.scaling": [0.5, 1.4, 1, 4]}, list("abcd"))
    return dss_tf.solve_power_flow(NETWORK, table, "n-1", also=["gen"], slack="distributed")


def test_each_element_has_its_worst_case_and_its_counts(result):
    worst, violations = result.worst.set_index("element"), result.violations
    values = pd.concat([result.loading_percent, result.vm_pu.add_prefix("bus ")], axis=1)
    assert sorted(worst.index) == sorted(values.dropna(axis=1, how="all"))
    for element, row in worst.iterrows():
        own, listed = values[element], violations[violations.element == element]
        extreme = abs(own - 1).idxmax() if element.startswith("bus") else own.idxmax()
        assert row.value == own[row.scenario, row.outage] == pytest.approx(own[extreme], abs=1e-4)
        assert row.intact_value == pytest.approx(own[row.scenario, "intact"], nan_ok=True)
        assert (row.cases, row.scenarios) == (len(listed), listed.scenario.nunique())
        assert bool(row.violation) == bool(len(listed))
    assert worst.severity.is_monotonic_decreasing


def test_a_violation_is_new_unless_the_intact_grid_has_it(result):
    listed, keys = result.violations, ["scenario", "element", "violation"]
    intact = set(map(tuple, listed[listed.outage == "intact"][keys].values))
    assert listed.is_new.tolist() == [tuple(key) not in intact for key in listed[keys].values]
    expected = listed.groupby("outage").is_new.sum()
    assert result.by_outage.new_violations[expected.index].tolist() == expected.tolist()
    failures = (result.status != "converged").groupby("outage").sum()
    assert failures.any() and result.by_outage.failures.to_dict() == failures.to_dict()
    assert result.by_outage.lost_load_mw["branch 8"] == pytest.approx(8 * 4)


def test_an_outage_in_the_table_is_compared_with_its_own_scenario_intact(result):
    table = pd.DataFrame({"load.*.scaling": [1.4], "outage": "branch 3"})
    own = dss_tf.solve_power_flow(NETWORK, table, slack="distributed")
    table.iloc[0, 0] = 0.1
    before = own.worst.set_index("element").intact_value["branch 4"]
    assert before == result.loading_percent.loc[("b", "intact"), "branch 4"]


@pytest.mark.parametrize(
    ("options", "limits"),
    [
        ({}, [100, 100]),
        ({"emergency_rating": "B"}, []),
        ({"emergency_rating": "c"}, [110, 110]),
        ({"emergency_rating": 105}, [105, 105]),
        ({"emergency_rating": "B", "max_loading": 50}, [65, 65, 50, 50]),
    ],
)
def test_an_emergency_rating_holds_only_after_an_outage(options, limits):
    own = dss_tf.solve_power_flow(grid_from_tables("twins", TWINS), outages="n-1", **options)
    assert own.violations.limit.tolist() == pytest.approx(limits)


def test_pandapowers_limits_are_honoured_and_their_absence_is_noted():
    net = pp.create_empty_network()
    pp.create_buses(net, 3, 20)
    pp.create_ext_grid(net, 0)
    pp.create_lines(
        net, [0, 1, 2], [1, 2, 0], 9, "NA2XS2Y 1x95 RM/25 12/20 kV", max_loading_percent=70
    )
    pp.create_load(net, 1, 6.5)
    with pytest.warns(UserWarning, match=r"No bus has a voltage limit.* from 0\.89"):
        own = dss_tf.solve_power_flow(net, outages="n-1")
    assert set(own.violations.limit) == {70} and own.violations.value.between(70, 100).all()
    with pytest.raises(InputError, match="No branch has an emergency rating"):
        dss_tf.solve_power_flow(net, emergency_rating="B")
    net.line["max_loading_percent_nminus1"] = 100.0
    options = {"emergency_rating": "B", "voltage_limits": (0.8, 1.1)}
    assert dss_tf.solve_power_flow(net, outages="n-1", **options).violations.empty
    with pytest.warns(UserWarning, match="No branch has a rating"):
        dss_tf.solve_power_flow(grid_from_tables("ring", grids.ring(3)))


@pytest.mark.parametrize(
    "options", [{"max_loading": 0.8}, {"emergency_rating": "D"}, {"slack": "x"}]
)
def test_a_wrong_setting_is_refused(options):
    with pytest.raises(InputError, match="must be"):
        dss_tf.solve_power_flow(NETWORK, **options)


def test_numbers_are_written_as_printf_writes_them():
    rng = np.random.default_rng(0)
    values = rng.normal(size=5000) * 10.0 ** rng.choice([*range(-12, 13), -300, 300], 5000)
    values = np.r_[
        values, 10.0 ** np.arange(-20, 20), 0.99999999999, 9999999999.7, 0, -np.inf, 5e-324
    ]
    written = csv_rows([], pd.DataFrame({"x": values})).decode().split()
    assert written == [f"{value:.10g}" for value in values]
