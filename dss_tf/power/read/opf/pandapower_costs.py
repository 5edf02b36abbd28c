"""Costs and limits of a pandapower net, with `runopp`'s rules for what is controllable."""

from typing import Any

import numpy as np
import pandas as pd

from dss_tf.errors import InputError
from dss_tf.power.model.economics import BOUNDS, Curve, Economics, P, Piecewise, Polynomial, Q
from dss_tf.power.model.grid import NOWHERE, RATINGS, Grid, require, some_of

SOURCES, FLEXIBLE = ("ext_grid", "gen"), ("sgen", "load", "storage")
COEFFICIENTS = {
    P: ["cp0_eur", "cp1_eur_per_mw", "cp2_eur_per_mw2"],
    Q: ["cq0_eur", "cq1_eur_per_mvar", "cq2_eur_per_mvar2"],
}


def economics_of_net(grid: Grid) -> Economics:
    net, devices = grid.source, grid.devices
    on = (devices.node != NOWHERE).to_numpy()
    require(~on | (devices.kind != "xward"), devices.index, "an xward's source is not modelled")

    def column(name: str, default: Any) -> np.ndarray:
        return _column(net, devices, name, default)

    is_source, is_gen = devices.kind.isin(SOURCES).to_numpy(), (devices.kind == "gen").to_numpy()
    controllable = column("controllable", is_gen).astype(bool)
    chosen = is_source | (controllable & devices.kind.isin(FLEXIBLE).to_numpy())
    curved = on & chosen & column("reactive_capability_curve", False).astype(bool)
    require(~curved, devices.index, "a reactive capability curve is not modelled")
    units = pd.DataFrame({"device": np.arange(len(devices))}, devices.index)
    for low, high in BOUNDS:
        own = np.stack([column(low, -np.inf), column(high, np.inf)], axis=1).astype(float)
        units[[low, high]] = np.where(devices.sign.to_numpy()[:, None] > 0, own, -own[:, ::-1])
    is_fixed, is_slack = is_gen & ~controllable, devices.va_degree.notna().to_numpy()
    units["is_scheduled"] = is_fixed & ~is_slack
    for bound in BOUNDS[P]:
        units[bound] = np.where(is_fixed, is_slack * column("p_mw", 0.0), units[bound])
    units = units[chosen]

    voltages, buses = np.tile([0.0, 2.0], (grid.nodes, 1)), grid.buses
    for table, nodes, lows, highs in (
        (buses.node != NOWHERE, buses.node, buses.min_vm_pu, buses.max_vm_pu),
        (on & is_gen, devices.node, column("min_vm_pu", np.nan), column("max_vm_pu", np.nan)),
    ):
        np.fmax.at(voltages[:, 0], nodes[table], lows[table])
        np.fmin.at(voltages[:, 1], nodes[table], highs[table])
    is_held = np.isin(np.arange(grid.nodes), devices.node[on & is_source & ~controllable])

    share = _column(net, grid.branches, "max_loading_percent", np.inf) / 100
    ratings = grid.branches[RATINGS].to_numpy(float) * np.where(share > 0, share, np.inf)[:, None]
    curves, notes = _curves(net, units.index, devices.sign.to_numpy()[chosen])
    if np.isinf(ratings).all() and len(ratings):
        notes.append("No branch has a max_loading_percent, so no loading is limited.")
    if (voltages == [0, 2]).all():
        notes.append("No bus has a min_vm_pu or a max_vm_pu, so voltages may be 0 to 2 per unit.")
    angles = np.tile([-np.inf, np.inf], (len(ratings), 1))
    return Economics(grid, units, curves, voltages, is_held, ratings, angles, tuple(notes))


def _column(net: Any, elements: pd.DataFrame, name: str, default: Any) -> np.ndarray:
    """A column that only some of the elements' tables have."""
    values = np.full(len(elements), np.nan)
    for kind in elements.kind.unique():
        if kind in net and name in net[kind]:
            own = (elements.kind == kind).to_numpy()
            values[own] = net[kind][name].astype(float).loc[elements.id[own]]
    return np.where(np.isnan(values), default, values)


def _curves(
    net: Any, labels: pd.Index, signs: np.ndarray
) -> tuple[dict[tuple[int, int], Curve], list[str]]:
    if net.poly_cost.empty and net.pwl_cost.empty:
        even = Polynomial(np.array([0.0, 1.0]))
        note = "The net has no costs, so the power generated is minimised, as in pandapower."
        return {(unit, P): even for unit in range(len(labels))}, [note]
    curves, idle, reread = dict[tuple[int, int], Curve](), [], []
    for row in (*net.poly_cost.to_dict("records"), *net.pwl_cost.to_dict("records")):
        label = f"{row['et']} {int(row['element'])}"
        if label not in labels:
            idle.append(label)
            continue
        unit = labels.get_loc(label)
        for side, curve in _curves_of_row(label, row, signs[unit]).items():
            if (unit, side) in curves:
                raise InputError(f"{label} has two costs for the same power.")
            curves[unit, side] = curve
        if signs[unit] < 0 and (
            row.get("cp0_eur") or row.get("cp2_eur_per_mw2") or "points" in row
        ):
            reread.append(label)
    notes = {
        "Costs of elements that are not controllable are left out": idle,
        "Costs are read as written, of the power consumed; runopp turns some signs": reread,
    }
    return curves, [f"{note}: {some_of(names)}." for note, names in notes.items() if names]


def _curves_of_row(label: str, row: dict[str, Any], sign: float) -> dict[int, Curve]:
    if "points" not in row:
        found = {side: np.array([row[x] for x in own], float) for side, own in COEFFICIENTS.items()}
        return {side: Polynomial(x * sign ** np.arange(3)) for side, x in found.items() if x.any()}
    try:
        lows, highs, slopes = np.array(row["points"], float).T
        joined = (lows[1:] == highs[:-1]).all()
    except (TypeError, ValueError, IndexError):
        joined = False
    if not joined:
        raise InputError(f"{label}: a pwl_cost's points must be consecutive [from, to, slope].")
    powers, costs = (
        np.r_[lows[0], highs],
        np.cumsum([lows[0] * slopes[0], *(highs - lows) * slopes]),
    )
    order = slice(None, None, int(sign))
    return {Q if row["power_type"] == "q" else P: Piecewise(sign * powers[order], costs[order])}
