"""Grids with costs, and checks of an optimum that share no code with the solver."""

import warnings
from functools import cache
from pathlib import Path

import numpy as np
import pandas as pd

import dss_tf
from dss_tf.power.opf.sampling import Sampler, Spread
from dss_tf.power.opf.solver import OpfSolver
from dss_tf.power.read.opf.grids import open_economics

FAULTS = Path(__file__).parent / "faults"
CASE14, CASE30, CASE118 = (f"pglib_opf_case{size}_ieee" for size in (14, 30, 118))

# A cheap generator and a dear one, either side of a lossless line rated 60 MVA.
TWO_BUSES = """function mpc = two
mpc.version = '2';
mpc.baseMVA = 100;
mpc.bus = [
1 3 0 0 0 0 1 1 0 110 1 1.0 1.0;
2 2 100 0 0 0 1 1 0 110 1 1.0 1.0;
];
mpc.gen = [
1 0 0 50 -50 1 100 1 200 0;
2 0 0 50 -50 1 100 1 70 0;
];
mpc.branch = [1 2 0 0.001 0 60 0 0 0 0 1 -360 360];
mpc.gencost = [
2 0 0 2 10 5 0 0 0 0;
2 0 0 2 30 0 0 0 0 0;
];
"""


@cache
def economics(name):
    return open_economics(name)


def tables(name):
    """A copy of a PGLib case's MATPOWER tables, to change."""
    source = economics(name).grid.source
    return {key: np.array(source[key]) for key in ("baseMVA", "bus", "gen", "branch", "gencost")}


def saved(folder, case, version="2"):
    def rows(table):
        return ";".join(" ".join(map(repr, row)) for row in np.atleast_2d(table).tolist())

    lines = [f"mpc.{name} = [{rows(table)}];" for name, table in case.items()]
    (folder / "changed.m").write_text("\n".join([f"mpc.version = '{version}';", *lines]))
    return folder / "changed.m"


def sampler(name, **spread):
    return Sampler(OpfSolver(economics(name)), Spread(**spread))


def scenarios(name, count, seed=0, **spread):
    drawing = sampler(name, **spread)
    return drawing.table(*drawing.draw(count, np.random.default_rng(seed)))


def assert_handed_over(grid, result):
    """The power flow of the dispatch has the same flows, and breaks no limit."""
    with warnings.catch_warnings():
        warnings.filterwarnings("error", "No effect")
        flow = dss_tf.solve_power_flow(grid, result.as_scenarios())
    np.testing.assert_allclose(flow.p_from_mw, result.p_from_mw[result.converged], atol=2e-3)
    assert flow.violations.empty


def raw_loads(name, row):
    """`[buses, 2]`, for the peers."""
    grid = economics(name).grid
    loads = pd.DataFrame(0.0, grid.buses.index, ["p_mw", "q_mvar"])
    for heading, value in row.drop("outage", errors="ignore").items():
        _, bus, quantity = heading.split(".")
        loads.loc[int(bus), quantity] = value
    return loads.to_numpy()
