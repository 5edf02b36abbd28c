"""Costs and limits of a pandapower net, with `runopp`'s rules for what is controllable."""

from collections.abc import Mapping
from typing import TYPE_CHECKING, Any

import numpy as np
import pandas as pd

from dss_tf.errors import InputError, some_of
from dss_tf.power.model.economics import (
    BOUNDS,
    Curve,
    Economics,
    P,
    Piecewise,
    Polynomial,
    Q,
    store_table,
)
from dss_tf.power.model.grid import NOWHERE, RATINGS, Grid, require
from dss_tf.power.read.opf.connection import connect_units, with_dc_lines
from dss_tf.power.read.pandapower_checks import numbers

if TYPE_CHECKING:
    from pandapower import pandapowerNet

SOURCES, FLEXIBLE = ("ext_grid", "gen"), ("sgen", "load", "storage")
STORED = ("min_e_mwh", "max_e_mwh", "soc_percent", "efficiency_percent")
COEFFICIENTS = {
    P: ["cp0_eur", "cp1_eur_per_mw", "cp2_eur_per_mw2"],
    Q: ["cq0_eur", "cq1_eur_per_mvar", "cq2_eur_per_mvar2"],
}


def economics_of_net(layout: Grid) -> Economics:
    net, kinds = layout.source, layout.devices.kind

    def column(name: str, default: np.ndarray | float = np.nan) -> np.ndarray:
        return _column(net, layout.devices, name, default)

    is_source, is_gen = kinds.isin(SOURCES).to_numpy(), (kinds == "gen").to_numpy()
    controllable = column("controllable", is_gen).astype(bool)
    chosen = is_source | (controllable & kinds.isin(FLEXIBLE).to_numpy())
    units = pd.DataFrame({"device": np.arange(len(kinds))}, kinds.index)
    signs, is_slack = layout.devices.sign.to_numpy(), layout.devices.va_degree.notna().to_numpy()
    for low, high in BOUNDS:
        own = np.stack([column(low, -np.inf), column(high, np.inf)], axis=1).astype(float)
        units[[low, high]] = np.where(signs[:, None] > 0, own, -own[:, ::-1])
    is_fixed = is_gen & ~controllable
    units["is_scheduled"] = is_fixed & ~is_slack
    for bound in BOUNDS[P]:
        units.loc[is_fixed, bound] = (is_slack * column("p_mw", 0) * column("scaling", 1))[is_fixed]
    is_store = chosen & np.isfinite(column("max_e_mwh")) & (units.min_p_mw != units.max_p_mw).values
    units["holds"], is_reversed = is_source & ~controllable, numbers(net.dcline, "p_mw") < 0
    sent = np.c_[np.zeros(len(net.dcline)), numbers(net.dcline, "max_p_mw", np.inf)]
    units, ties, gains = with_dc_lines(layout, units[chosen], sent, is_reversed)
    grid = connect_units(layout, units)
    devices, on = grid.devices, (grid.devices.node != NOWHERE).to_numpy()
    require(~on | (kinds != "xward"), devices.index, "an xward's source is not modelled")
    tabled = net.get("q_capability_curve_table", {}).get("id_q_capability_curve", [])
    tabled = [*tabled, *net.get("q_capability_characteristic", pd.DataFrame()).index]
    curved = on & chosen & column("reactive_capability_curve", False).astype(bool)
    curved &= np.isin(column("id_q_capability_characteristic"), tabled)
    require(~curved, devices.index, "a reactive capability curve is not modelled")

    voltages, buses = np.tile([0.0, 2.0], (grid.nodes, 1)), grid.buses
    for table, nodes, lows, highs in (
        (buses.node != NOWHERE, buses.node, buses.min_vm_pu, buses.max_vm_pu),
        (on & is_gen, devices.node, column("min_vm_pu"), column("max_vm_pu")),
    ):
        np.fmax.at(voltages[:, 0], nodes[table], lows[table])
        np.fmin.at(voltages[:, 1], nodes[table], highs[table])

    share = _column(net, grid.branches, "max_loading_percent", np.inf) / 100
    ratings = grid.branches[RATINGS].to_numpy(float) * np.where(share > 0, share, np.inf)[:, None]
    is_impedance = (grid.branches.kind == "impedance").to_numpy()
    ratings[is_impedance] = (
        _column(net, grid.branches[is_impedance], "sn_mva", np.inf)[:, None] / grid.base_mva
    )
    # A DC line's cost is of what its sending end takes.
    senders = {
        f"dcline {x} {'to' if back else 'from'}": f"dcline {x}"
        for x, back in zip(net.dcline.index, is_reversed, strict=True)
    }
    is_end = (kinds == "dcline").to_numpy()
    curves, notes = _curves(
        net, units.rename(senders).index, np.where(is_end, -1, signs)[units.device]
    )
    if np.isinf(ratings).all() and len(ratings):
        notes.append("No branch has a max_loading_percent, so no loading is limited.")
    if (voltages == [0, 2]).all():
        notes.append("No bus has a min_vm_pu or a max_vm_pu, so voltages may be 0 to 2 per unit.")
    return Economics(
        grid,
        units,
        curves,
        voltage_bounds=voltages,
        ties=ties,
        gains=gains,
        ratings=ratings,
        angle_bounds=np.tile([-np.inf, np.inf], (len(ratings), 1)),
        reference_angles=grid.slack_angles,
        notes=tuple(notes),
        stores=store_table(
            np.flatnonzero(is_store[chosen]).tolist(), *(column(x)[is_store] for x in STORED)
        ),
    )


def _column(
    net: "pandapowerNet", elements: pd.DataFrame, name: str, default: np.ndarray | float
) -> np.ndarray:
    """A column that only some of the elements' tables have."""
    values = np.full(len(elements), np.nan)
    for kind in elements.kind.unique():
        if kind in net and name in net[kind]:
            own = (elements.kind == kind).to_numpy()
            values[own] = net[kind][name].astype(float).loc[elements.id[own]]
    return np.where(np.isnan(values), default, values)


def _curves(
    net: "pandapowerNet", labels: pd.Index, signs: np.ndarray
) -> tuple[dict[tuple[int, int], Curve], list[str]]:
    if net.poly_cost.empty and net.pwl_cost.empty:
        even = Polynomial(np.array([0.0, 1.0]))
        note = "The net has no costs, so the power generated is minimised, as in pandapower."
        return {
            (unit, P): even for unit in np.flatnonzero(~labels.str.startswith("dcline")).tolist()
        }, [note]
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
        if (
            signs[unit] < 0
            and row["et"] != "dcline"
            and (row.get("cp0_eur") or row.get("cp2_eur_per_mw2") or "points" in row)
        ):
            reread.append(label)
    notes = {
        "Costs of elements that are not controllable are left out": idle,
        "Costs are read as written, of the power consumed; runopp turns some signs": reread,
    }
    return curves, [f"{note}: {some_of(names)}." for note, names in notes.items() if names]


def _curves_of_row(label: str, row: Mapping[str, Any], sign: float) -> dict[int, Curve]:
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
    powers = np.r_[lows[0], highs]
    costs = np.cumsum([lows[0] * slopes[0], *(highs - lows) * slopes])
    order = slice(None, None, int(sign))
    return {Q if row["power_type"] == "q" else P: Piecewise(sign * powers[order], costs[order])}
