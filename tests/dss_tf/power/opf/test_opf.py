import numpy as np
import pandas as pd
import pytest

import dss_tf
from dss_tf.errors import InputError
from dss_tf.power.read.grids import pglib_file
from repro.benchmark.pglib import published_costs
from repro.peers.opf import Ipopt
from tests import grids
from tests.economies import (
    CASE14,
    CASE30,
    CASE118,
    TWO_BUSES,
    economics,
    raw_loads,
    saved,
    scenarios,
    tables,
)


def test_a_congested_line_splits_the_prices(tmp_path):
    result = dss_tf.solve_opf(grids.save(tmp_path, TWO_BUSES))
    assert result.status.tolist() == ["converged"]
    np.testing.assert_allclose(result.gen_p_mw.iloc[0], [60, 40], atol=1e-3)
    np.testing.assert_allclose(result.price_p.iloc[0], [10, 30], atol=1e-3)
    assert result.cost.iloc[0] == pytest.approx(5 + 60 * 10 + 40 * 30, rel=1e-5)
    assert set(result.binding.element) == {"branch 1"} and set(result.binding.bound.round()) == {60}
    assert result.binding.shadow_price.sum() == pytest.approx(20, rel=1e-3)


def test_an_infeasible_case_says_what_it_lacks_and_spoils_no_other(tmp_path):
    table = pd.DataFrame({"load.2.p_mw": [100, 145, 90]}, ["before", "peak", "after"])
    result = dss_tf.solve_opf(grids.save(tmp_path, TWO_BUSES), table)
    assert result.status.tolist() == ["converged", "infeasible", "converged"]
    np.testing.assert_allclose(result.cost, [1805, np.nan, 1505], rtol=1e-5)
    assert result.vm_pu.loc["peak"].isna().all() and "peak" not in set(result.binding.scenario)
    (row,) = result.shortfall.itertuples()
    assert (row.scenario, row.element, row.remedy) == ("peak", "bus 2", "shed_mw")
    assert row.amount == pytest.approx(145 - 60 - 70, abs=1e-3)


def test_shedding_what_the_diagnosis_names_is_enough_and_less_is_not():
    table = scenarios(CASE30, 1, low=1.25, high=1.25, noise=0.0)
    needs = dss_tf.solve_opf(economics(CASE30), table).shortfall
    elastic = pd.concat([table] * 2, ignore_index=True)
    for need in needs.itertuples():
        quantity = {"shed_mw": "p_mw", "supply_mvar": "q_mvar"}[need.remedy]
        column = f"load.{need.element.removeprefix('bus ')}.{quantity}"
        elastic[column] = elastic.get(column, 0.0) - need.amount * np.array([1.02, 0.95])
    assert dss_tf.solve_opf(economics(CASE30), elastic).status.tolist() == [
        "converged",
        "infeasible",
    ]


def test_scenarios_and_outages_match_ipopt():
    table, grid = scenarios(CASE30, 12, high=1.0, outages=0.5), economics(CASE30).grid
    result, peer = dss_tf.solve_opf(economics(CASE30), table), Ipopt(grid.source, 1e-8)
    whole = result.vm_pu.notna().all(axis=1) | (result.status != "converged")
    assert (result.status[whole] == "converged").sum() >= 8
    for case, row in table[whole].iterrows():
        out = grid.branches.index.get_loc(row.outage) if row.outage else None
        reference = peer.solve(raw_loads(CASE30, row), out)
        assert reference.converged == (result.status[case] == "converged")
        if reference.converged:
            assert result.cost[case] == pytest.approx(reference.cost, rel=2e-6)
            np.testing.assert_allclose(result.price_p.loc[case], reference.prices, rtol=1e-3)


def test_the_optimum_obeys_the_files_own_equations_and_limits():
    result, case = dss_tf.solve_opf(economics(CASE118)), economics(CASE118).grid.source
    bus, gen = case["bus"], case["gen"]
    voltages = (result.vm_pu * np.exp(1j * np.radians(result.va_degree))).to_numpy()[0]
    injected = -bus[:, 2] - 1j * bus[:, 3]
    powers = (result.gen_p_mw + 1j * result.gen_q_mvar).to_numpy()[0]
    np.add.at(injected, gen[:, 0].astype(int) - 1, powers)
    flowing = 100 * voltages * np.conj(grids.bus_admittances(case | {"baseMVA": 100}) @ voltages)
    assert abs(flowing - injected).max() < 2e-4
    assert (abs(voltages) < bus[:, 11] + 1e-6).all() and (abs(voltages) > bus[:, 12] - 1e-6).all()
    assert (powers.real < gen[:, 8] + 1e-4).all() and (powers.imag > gen[:, 4] - 1e-4).all()
    assert result.va_degree[69].iloc[0] == 0


def test_prices_are_the_slopes_of_the_cost():
    base = scenarios(CASE118, 1, low=1.0, high=1.0, noise=0.0)
    columns = [name for name in base if name.endswith("p_mw")][::9]
    table = pd.concat([base] * (1 + 2 * len(columns)), ignore_index=True)
    for number, column in enumerate(columns):
        table.loc[[1 + 2 * number, 2 + 2 * number], column] += [0.05, -0.05]
    result = dss_tf.solve_opf(economics(CASE118), table, tol=1e-10)
    slopes = (result.cost.to_numpy()[1::2] - result.cost.to_numpy()[2::2]) / 0.1
    buses = [int(column.split(".")[1]) for column in columns]
    np.testing.assert_allclose(result.price_p.loc[0, buses], slopes, rtol=1e-4)


def test_a_shadow_price_is_what_easing_the_limit_saves(tmp_path):
    text = pglib_file("pglib_opf_case5_pjm").read_text()
    first, second = (
        dss_tf.solve_opf(grids.save(tmp_path, own), tol=1e-9)
        for own in (text, text.replace("240.0", "240.1"))
    )
    (price,) = first.binding.query("unit == 'MVA'").shadow_price
    assert (first.cost - second.cost).iloc[0] / 0.1 == pytest.approx(price, rel=1e-3)


@pytest.mark.parametrize("base, currency", [(1e-3, 1.0), (1e4, 1e-6), (100.0, 1e9)])
def test_no_answer_depends_on_the_units(tmp_path, base, currency):
    case = tables(CASE14) | {"baseMVA": base}
    case["branch"][:, 2:4] *= base / 100
    case["branch"][:, 4] *= 100 / base
    case["gencost"][:, 4:] *= currency
    result, clean = (dss_tf.solve_opf(x) for x in (saved(tmp_path, case), economics(CASE14)))
    assert result.cost.iloc[0] / currency == pytest.approx(clean.cost.iloc[0], rel=1e-5)
    np.testing.assert_allclose(result.price_p / currency, clean.price_p, rtol=1e-3)


def test_an_outage_that_cuts_a_bus_off_loses_its_load():
    grid = economics(CASE30).grid
    result = dss_tf.solve_opf(economics(CASE30), outages=["branch 34"])
    assert result.lost_load_mw.tolist() == [0, grid.devices.p_mw["load 26"]]
    assert result.vm_pu.iloc[1].isna().to_numpy().nonzero()[0].tolist() == [25]
    assert result.cost.iloc[1] < result.cost.iloc[0]


def test_neither_threads_nor_other_cases_change_a_cold_answer():
    table = scenarios(CASE30, 40, outages=0.5)
    together = dss_tf.solve_opf(economics(CASE30), table, start="cold", threads=1)
    apart = dss_tf.solve_opf(economics(CASE30), table[::-3], start="cold", threads=2)
    pd.testing.assert_frame_equal(apart.gen_p_mw, together.gen_p_mw[::-3], check_exact=True)


def test_a_column_that_the_optimum_decides_is_pointed_out():
    with pytest.warns(UserWarning, match="optimum decides them: gen.2.vm_pu"):
        dss_tf.solve_opf(economics(CASE14), pd.DataFrame({"gen.2.vm_pu": [1.0]}))


@pytest.mark.parametrize(
    "arguments, message",
    [
        ({"tol": 1.0}, "tolerance"),
        ({"start": "warm"}, "must be auto, cold, nearest"),
        ({"start": 3}, "must be auto, cold, nearest"),
        ({"start": "opf-case118"}, "trained on pglib_opf_case118_ieee"),
        ({"threads": 0}, "threads"),
    ],
)
def test_bad_arguments_are_refused(arguments, message):
    with pytest.raises(InputError, match=message):
        dss_tf.solve_opf(economics(CASE14), **arguments)


@pytest.mark.slow
def test_pglib_matches_its_published_costs():
    published = published_costs(600)
    assert len(published) > 50
    for name, cost in published.items():
        assert dss_tf.solve_opf(name).cost.iloc[0] == pytest.approx(cost, rel=1e-4), name
