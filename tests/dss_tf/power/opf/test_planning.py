"""Security and switching, checked by the power flow, by Ipopt and by trying everything."""

from itertools import combinations

import numpy as np
import pandas as pd
import pytest

import dss_tf
from dss_tf.cli.main import app
from dss_tf.errors import InputError
from repro.peers.opf import Ipopt
from tests.economies import CASE14, CASE118, assert_handed_over, economics, saved, tables

PJM, AS, IEEE57 = (f"pglib_opf_case{x}" for x in ("5_pjm", "30_as", "57_ieee"))


def branches(name, but=()):
    return [f"branch {x}" for x in economics(name).grid.branches.id if x not in but]


def after_outages(grid, result, outages):
    """The power flow's own verdict, without the outages that were left out."""
    outages = [x for x in outages if x not in {*result.splitting.outage}]
    return dss_tf.solve_power_flow(grid, result.as_scenarios(), outages)


# The costs are Ipopt's, on a copy of the grid an outage, with every generator holding its voltage.
@pytest.mark.parametrize(
    ("name", "rating", "hopeless", "cost"),
    [
        (PJM, 100, (), 22896.03),
        (AS, 130, (), 805.91),
        (AS, 100, (25, 36), 827.56),
        ("pglib_opf_case24_ieee_rts", 100, (5, 10), 63352.20),
        (IEEE57, 100, (48,), 38240.54),
    ],
)
def test_secure_costs_and_the_power_flow_agrees(tmp_path, name, rating, hopeless, cost):
    case, outages = tables(name), branches(name, hopeless)
    case["bus"][np.isin(case["bus"][:, 0], case["gen"][:, 0]) & (case["bus"][:, 1] == 1), 1] = 2
    result = dss_tf.solve_opf(
        path := saved(tmp_path, case), secure=outages, emergency_rating=rating
    )
    assert result.converged.item()
    assert result.cost.item() == pytest.approx(cost, rel=1e-3)
    plain = dss_tf.solve_opf(path).cost.item()
    assert result.summary.security_cost.item() == pytest.approx(
        result.cost.item() - plain, abs=1e-5 * cost
    )
    assert after_outages(path, result, outages).loading_percent.max(axis=None) <= rating + 1e-3
    assert len(result.securing) or result.cost.item() == pytest.approx(plain)


def test_what_no_dispatch_protects_is_named_and_splitting_outages_are_listed():
    result = dss_tf.solve_opf(AS, secure="n-1")
    assert result.status.item() == "unsecured"
    assert {*result.unsecured.outage} == {"branch 25", "branch 36"}
    assert result.splitting.outage.tolist() == ["branch 13", "branch 16", "branch 34"]
    loading = after_outages(AS, result, branches(AS)).loading_percent.loc["base"].stack()
    named = result.unsecured.set_index(["outage", "element"]).value
    assert loading[loading > 100 + 1e-3].to_dict() == pytest.approx(named.to_dict())


def test_secure_prices_and_shadow_prices_are_the_slopes_of_the_cost():
    table = pd.DataFrame({"load.8.p_mw": [150, 149, 151]})
    outages = branches(IEEE57, [48])
    result = dss_tf.solve_opf(IEEE57, table, secure=outages)
    assert result.price_p[8][0] == pytest.approx((result.cost[2] - result.cost[1]) / 2, rel=2e-2)
    worth, ratings = result.securing.query("scenario == 0"), tables(IEEE57)["branch"][:, 5]
    saving = sum(
        x.shadow_price * ratings[int(x.element.split()[1]) - 1] / 100 for x in worth.itertuples()
    )
    eased = dss_tf.solve_opf(IEEE57, secure=outages, emergency_rating=100.5).cost.item()
    assert result.cost[0] - eased == pytest.approx(saving / 2, rel=0.1)


def test_voltages_and_outages_of_units_and_buses_are_secured():
    outages = ["gen 2", "gen 3", "gen 1", "bus 14", "branch 20", "branch 3 + branch 7"]
    band = (0.985, 1.06)
    table = pd.DataFrame({"load.*.scaling": [0.9]})
    result = dss_tf.solve_opf(CASE14, table, secure=outages, voltage_limits=band)
    assert result.splitting.outage.tolist() == ["gen 1"]
    voltages = after_outages(CASE14, result, outages).vm_pu
    assert result.converged.item() == (
        band[0] - 1e-6 <= voltages.min(axis=None) and voltages.max(axis=None) <= band[1] + 1e-6
    )
    assert result.securing.limit.str.endswith("_vm").any()


def test_storage_and_shedding_are_secured_too(tmp_path):
    case = tables(PJM)
    case["gen"][1, 8] = 60
    table = pd.DataFrame(
        {"load.*.scaling": [0.6, 0.7, 1.3, 1.0]}, pd.date_range("2030", periods=4, freq="h")
    )
    storage, path = pd.DataFrame({"unit": ["gen 2"], "max_e_mwh": 80}), saved(tmp_path, case)
    result = dss_tf.solve_opf(path, table, storage=storage, shed_cost=500, secure="n-1")
    assert result.converged.all()
    assert result.shed_mw.sum(axis=1).iloc[2] > 1
    np.testing.assert_allclose(
        result.stored_mwh["gen 2"], -result.gen_p_mw["gen 2"].cumsum(), atol=1e-3
    )
    assert after_outages(path, result, branches(PJM)).loading_percent.max(axis=None) <= 100.001


def test_the_best_two_openings_are_those_of_an_exhaustive_search():
    pairs = [" + ".join(x) for size in (1, 2) for x in combinations(branches(IEEE57), size)]
    every = dss_tf.solve_opf(IEEE57, outages=pairs, start="cold")
    costs = every.cost[every.vm_pu.notna().all(axis=1)]
    result = dss_tf.solve_opf(IEEE57, switching=2)
    assert result.cost.item() == pytest.approx(costs.min(), rel=1e-6)
    assert result.savings.branches.tolist() == [1, 2]
    assert result.savings.saving.iloc[1] == pytest.approx(costs.iloc[0] - costs.min(), abs=0.05)
    out = economics(IEEE57).grid.branches.index.get_indexer(result.opened.element)
    assert result.cost.item() == pytest.approx(
        Ipopt(tables(IEEE57), 1e-9).solve(out=out).cost, rel=1e-6
    )
    assert (result.p_from_mw[result.opened.element] == 0).all(axis=None)
    assert_handed_over(IEEE57, result)


def test_switching_is_never_dearer_and_keeps_the_grid_whole():
    table = pd.DataFrame({"load.*.scaling": [0.5, 1.0, 3.0]})
    result, closed = dss_tf.solve_opf(PJM, table, switching=True), dss_tf.solve_opf(PJM, table)
    assert result.status.tolist() == closed.status.tolist()
    assert (result.cost[:2] <= closed.cost[:2]).all()
    assert result.cost[1] < 0.9 * closed.cost[1]
    assert result.vm_pu[:2].notna().all(axis=None)


def test_secure_switching_survives_every_outage():
    limits = {"secure": "n-1", "emergency_rating": 150}
    result, closed = (dss_tf.solve_opf(CASE118, switching=x, **limits) for x in (1, False))
    assert result.converged.item()
    assert result.cost.item() < closed.cost.item()
    assert result.splitting.equals(closed.splitting)
    flow = after_outages(CASE118, result, branches(CASE118))
    assert flow.converged.all()
    assert flow.loading_percent.max(axis=None) <= 150.001


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ({"secure": True}, "n-1"),
        ({"secure": ["branch 99"]}, "unknown"),
        ({"emergency_rating": 120}, "`secure`, which is not given"),
        ({"secure": "n-1", "emergency_rating": 1.2}, "percentage"),
        ({"switching": 1.5}, "most branches"),
        ({"shed_cost": -1}, "positive price"),
        ({"steering": "poisson"}, "steering|version"),
    ],
)
def test_bad_settings_are_refused(arguments, message):
    with pytest.raises(InputError, match=message):
        dss_tf.solve_opf(PJM, **arguments)


def test_the_command_writes_and_shows_security_and_switching(tmp_path, capsys):
    for name, flags in {"a": [AS, "--secure", "n-1"], "b": [PJM, "--switching", "2"]}.items():
        app(["opf", *flags, "--out", str(tmp_path / name)], standalone_mode=False)
    assert len(pd.read_csv(tmp_path / "a" / "unsecured.csv")) == 3
    assert "Limits that no dispatch protects" in (tmp_path / "a" / "report.html").read_text()
    assert pd.read_csv(tmp_path / "b" / "opened.csv").element.item() in (
        shown := capsys.readouterr().out
    )
    assert "Security costs" in shown
