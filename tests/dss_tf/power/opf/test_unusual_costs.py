import numpy as np
import pytest

import dss_tf
from dss_tf.power.read.opf.grids import open_economics
from repro.peers.opf import Ipopt
from tests.economies import CASE14, CASE118, economics, raw_loads, saved, scenarios, tables


def repriced(count, price):
    """case118, with its largest units at one price."""
    case = tables(CASE118)
    case["gencost"][np.argsort(-case["gen"][:, 8])[:count], 4:] = 0, price, 0
    return case


def with_shedding(name, price):
    """A unit at each load, which can take all of it away."""
    case = tables(name)
    loaded = case["bus"][case["bus"][:, 2] > 0]
    units, costs = (np.zeros((len(loaded), case[x].shape[1])) for x in ("gen", "gencost"))
    units[:, 0], units[:, 5:8], units[:, 8] = loaded[:, 0], (1, 100, 1), 2 * loaded[:, 2]
    costs[:, :6] = 2, 0, 0, 3, 0, price
    return case | {"gen": np.r_[case["gen"], units], "gencost": np.r_[case["gencost"], costs]}


def test_no_cost_depends_on_the_other_rows_when_prices_are_negative(tmp_path):
    grid, table = open_economics(saved(tmp_path, repriced(4, -20))), scenarios(CASE118, 240)
    cold, auto = (dss_tf.solve_opf(grid, table, start=x) for x in ("cold", "auto"))
    some = dss_tf.solve_opf(grid, table[:64], start="nearest")
    assert cold.converged.all() and some.stats.started_from["nearest"] == 32
    np.testing.assert_allclose(auto.cost, cold.cost, rtol=3e-6)
    np.testing.assert_allclose(some.cost, cold.cost[:64], rtol=3e-6)


def test_no_cost_depends_on_the_other_rows_when_costs_are_concave(tmp_path):
    case = tables(CASE14)
    case["gencost"][:2, 4:6] = [-0.02, 25], [-0.2, 25]
    grid, table = open_economics(saved(tmp_path, case)), scenarios(CASE14, 96, low=0.3)
    cold, warm = (dss_tf.solve_opf(grid, table, start=x) for x in ("cold", "nearest"))
    assert cold.converged.any() and warm.cost.equals(cold.cost)


def test_a_crowd_of_nearly_free_units_is_solved_as_ipopt_solves_it(tmp_path):
    case, outages = repriced(12, 1e-6), [37, 95, 103, 162]
    result = dss_tf.solve_opf(saved(tmp_path, case), outages="n-1")
    plain = dss_tf.solve_opf(economics(CASE118), outages="n-1")
    assert result.status.equals(plain.status)
    peer = Ipopt(case, 1e-9)
    for out in outages:
        expected = peer.solve(out=out).cost
        assert result.cost.iloc[out + 1] == pytest.approx(expected, rel=1e-5, abs=1e-4)
    assert result.cost.iloc[0] == pytest.approx(peer.solve().cost, rel=1e-5)


@pytest.mark.parametrize("name", [CASE14, CASE118])
@pytest.mark.parametrize("price", [1e3, 1e4, 1e6, 1e9])
def test_units_that_shed_no_load_change_nothing(tmp_path, name, price):
    plain = dss_tf.solve_opf(economics(name))
    result = dss_tf.solve_opf(saved(tmp_path, with_shedding(name, price)))
    assert result.cost.iloc[0] == pytest.approx(plain.cost.iloc[0], rel=1e-6)
    np.testing.assert_allclose(result.price_p, plain.price_p, rtol=1e-4)
    own, expected = (
        x.binding.set_index(["element", "limit"]).shadow_price for x in (result, plain)
    )
    # A limit that is worth less than the tolerance may be on either side of binding.
    np.testing.assert_allclose(own.reindex(expected.index, fill_value=0), expected, 1e-2, 1e-2)


@pytest.mark.parametrize("price", [1e4, 1e9])
def test_load_that_is_shed_costs_what_ipopt_finds(tmp_path, price):
    case, table = with_shedding(CASE14, price), scenarios(CASE14, 6, low=1.0, high=1.7)
    result = dss_tf.solve_opf(saved(tmp_path, case), table)
    is_shed = result.price_p.max(axis=1) > price / 2
    assert result.converged.all() and 0 < is_shed.sum() < len(table)
    peer = Ipopt(case, 1e-9)
    for row in table.index[is_shed]:
        expected = peer.solve(raw_loads(CASE14, table.loc[row]))
        assert result.cost[row] == pytest.approx(expected.cost, rel=1e-4)
        np.testing.assert_allclose(result.price_p.loc[row], expected.prices, atol=1e-3 * price)
