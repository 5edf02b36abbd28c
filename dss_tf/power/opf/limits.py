"""The solver's limits under the user's names and units."""

from functools import lru_cache

import numpy as np
import pandas as pd

from dss_tf.power.model.grid import NOWHERE, Grid
from dss_tf.power.opf.program import KINDS, LOADING, MAX_P, MAX_Q, MIN_ANGLE, MIN_P
from dss_tf.power.opf.solver import OpfSolver

UNITS = np.array(["pu", "pu", "MW", "MW", "Mvar", "Mvar", "degree", "degree", "MVA"], object)


def bus_labels(grid: Grid) -> pd.DataFrame:
    """For each node, the element and name of its first bus."""
    buses = grid.buses[grid.buses.node != NOWHERE].drop_duplicates("node")
    columns = {"element": "bus " + buses.index.astype(str), "name": buses["name"].to_numpy()}
    table = pd.DataFrame(columns, buses.node.to_numpy()).reindex(np.arange(grid.nodes))
    return table.fillna({"element": "inside a branch", "name": ""})


@lru_cache(maxsize=1)
def named_limits(solver: OpfSolver) -> pd.DataFrame:
    """Indexed by limit. `worth` turns a multiplier into currency an hour, for one of `unit`.

    The corners of a piecewise cost are limits to the solver, and not to the user.
    """
    program, economics, grid = solver.program, solver.economics, solver.economics.grid
    kinds, subjects, owners = program.limits.kinds, program.limits.subjects, solver.outputs.owners
    at_unit, at_branch = (kinds >= MIN_P) & (kinds <= MAX_Q), kinds >= MIN_ANGLE
    at_bus, is_rating = kinds < MIN_P, kinds == LOADING
    units = owners[subjects[at_unit]] // 2

    names = np.empty((len(kinds), 2), object)
    names[at_bus] = bus_labels(grid).to_numpy()[subjects[at_bus]]
    devices = grid.devices.iloc[economics.units.device]
    for chosen, table, rows in (
        (at_unit, devices, units),
        (at_branch, grid.branches, subjects[at_branch]),
    ):
        names[chosen] = np.stack([table.index[rows], table["name"].to_numpy()[rows]], axis=1)

    sizes = np.select([at_bus, at_unit | is_rating], [1.0, solver.megawatts], np.degrees(1))
    rated = np.flatnonzero(program.ends.places[:, 3] != NOWHERE)
    signs = np.where(kinds[~is_rating] % 2, 1, -1)
    bounds = np.r_[signs * program.limits.bounds, program.ends.values[rated, 4]] * sizes + 0.0
    own_bounds = economics.units[["min_p_mw", "max_p_mw", "min_q_mvar", "max_q_mvar"]]
    bounds[at_unit] = own_bounds.to_numpy(float)[units, kinds[at_unit] - MIN_P]
    limits = np.array(KINDS, object)[kinds]
    limits[is_rating] = np.where(rated % 2, "loading_to", "loading_from")

    is_first, is_last = (np.diff(owners, **{end: NOWHERE}) != 0 for end in ("prepend", "append"))
    is_users = np.ones(len(kinds), bool)
    is_upper, outputs = np.isin(kinds[at_unit], (MAX_P, MAX_Q)), subjects[at_unit]
    is_users[at_unit] = np.where(is_upper, is_last[outputs], is_first[outputs])
    is_users[at_unit] &= ~np.isin(units, economics.shed)
    columns = {"element": names[:, 0], "name": names[:, 1], "limit": limits, "bound": bounds}
    worth = solver.outputs.price * solver.megawatts / sizes
    return pd.DataFrame(columns | {"unit": UNITS[kinds], "worth": worth})[is_users]
