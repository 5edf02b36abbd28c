import numpy as np
import pandas as pd
import pytest
from scipy.sparse import coo_array
from scipy.sparse.csgraph import connected_components

import dss_tf
from dss_tf.power.read.opf.grids import open_economics
from repro.peers.opf import Ipopt
from tests.economies import CASE14, FAULTS, saved, tables


def lossless(buses, units, branches):
    """Buses are (type, load), units (bus, least, most, price), and branches their two ends."""
    return {
        "baseMVA": 100,
        "bus": [[n, *x, 0, 0, 0, 1, 1, 0, 110, 1, 1.05, 0.95] for n, x in enumerate(buses, 1)],
        "gen": [[bus, 0, 0, 90, -90, 1, 100, 1, high, low] for bus, low, high, _ in units],
        "branch": [[*ends, 0, 0.05, 0, 0, 0, 0, 0, 0, 1, -360, 360] for ends in branches],
        "gencost": [[2, 0, 0, 2, price, 0] for *_, price in units],
    }


def test_an_outage_loses_the_side_with_no_generator_however_well_connected():
    result = dss_tf.solve_opf(FAULTS / "hub.m", outages=["branch 9"])
    assert result.lost_load_mw.tolist() == [0, 4]
    case = dict(open_economics(FAULTS / "hub.m").grid.source)
    ring = Ipopt(case | {"bus": case["bus"][:8], "branch": case["branch"][:8]}).solve()
    assert result.cost.iloc[1] == pytest.approx(ring.cost, rel=1e-5)


def test_an_island_whose_slack_bus_has_no_generator_is_dispatched():
    result = dss_tf.solve_opf(FAULTS / "island.m")
    assert result.cost.iloc[0] == pytest.approx(100 * 10 + 40 * 20, rel=1e-6)
    assert result.va_degree.iloc[0, [0, 2]].tolist() == [0, 0]


def test_an_island_with_no_slack_runs_when_it_has_load(tmp_path):
    case = lossless(
        [(3, 0), (1, 50), (2, 0), (1, 0)], [(1, 0, 99, 10), (3, 5, 99, 20)], [(1, 2), (3, 4)]
    )
    result = dss_tf.solve_opf(saved(tmp_path, case), pd.DataFrame({"load.4.p_mw": [30, 0]}))
    np.testing.assert_allclose(result.cost, [500 + 600, 500], rtol=1e-6)
    assert result.vm_pu[4].isna().tolist() == [False, True] and not result.lost_load_mw.any()


def test_a_part_that_is_cut_off_is_dispatched_switched_off_or_short(tmp_path):
    units = [(1, 0, 500, 10), (2, 0, 50, 20), (3, 5, 50, 30), (4, 0, 25, 40)]
    case = lossless([(3, 100), (2, 30), (2, 0), (2, 35)], units, [(1, 2), (1, 3), (1, 4)])
    result = dss_tf.solve_opf(saved(tmp_path, case), outages="n-1")
    np.testing.assert_allclose(result.cost, [1750, 1300 + 150 + 600, 1650, np.nan], rtol=1e-6)
    assert result.price_p.iloc[1, :2].round(3).tolist() == [10, 20]
    (need,) = result.shortfall.itertuples()
    assert (need.outage, need.element, round(need.amount, 3)) == ("branch 3", "bus 4", 10)


def test_two_slack_buses_of_one_island_share_one_angle(tmp_path):
    case = lossless([(3, 0), (3, 0), (1, 60)], [(1, 0, 99, 10), (2, 0, 99, 50)], [(1, 3), (2, 3)])
    case["bus"][0][8], case["bus"][1][8] = 5, -7
    result = dss_tf.solve_opf(saved(tmp_path, case), outages=["branch 1"])
    np.testing.assert_allclose(result.cost, [600, 3000], rtol=1e-6)
    np.testing.assert_allclose([result.va_degree.iloc[0, 0], result.va_degree.iloc[1, 1]], [5, -7])


@pytest.mark.parametrize("start", ["cold", "nearest"])
def test_any_split_costs_what_its_parts_do(tmp_path, start):
    """Without losses or ratings, a part's load is met in the order of merit."""
    rng, size = np.random.default_rng(0), 12
    ends = np.array([(bus, rng.integers(bus)) for bus in range(1, size)] + [(3, 9), (5, 11)])
    loads, hosts = rng.uniform(1, 8, size), rng.choice(size, 4, replace=False)
    units = [(bus + 1, 0, 100, 10 * rank) for rank, bus in enumerate(hosts.tolist(), 1)]
    buses = [(3 if bus == 0 else 1, load) for bus, load in enumerate(loads.tolist())]
    cuts = [rng.choice(len(ends), 3, replace=False) for _ in range(80)]
    table = pd.DataFrame({"outage": [" + ".join(f"branch {x + 1}" for x in cut) for cut in cuts]})
    grid = saved(tmp_path, lossless(buses, units, (ends + 1).tolist()))
    result = dss_tf.solve_opf(grid, table, start=start)
    for case, cut in enumerate(cuts):
        left = np.delete(ends, cut, axis=0).T
        parts = connected_components(
            coo_array((np.ones(left.shape[1]), left), (size, size)), False
        )[1]
        prices = np.full(size, np.nan)
        prices[parts[hosts[::-1]]] = [40, 30, 20, 10]
        assert result.cost[case] == pytest.approx(np.nansum(loads * prices[parts]), rel=1e-5)
        assert result.lost_load_mw[case] == pytest.approx(loads[np.isnan(prices[parts])].sum())


def test_a_synchronous_condenser_supplies_no_load(tmp_path):
    case = tables(CASE14)
    case["bus"][7, 2] = 3
    assert dss_tf.solve_opf(saved(tmp_path, case), outages=["branch 14"]).lost_load_mw.iloc[1] == 3
