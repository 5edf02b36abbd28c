"""One model that holds every case of a study: all that any scenario turns on, at its widest."""

from dataclasses import replace

import numpy as np
import pandas as pd

from dss_tf.errors import InputError, some_of
from dss_tf.power.model.cases import Quantity
from dss_tf.power.model.economics import BOUNDS, Economics, P, Piecewise, Polynomial, Q
from dss_tf.power.model.grid import NO_OUTAGE, NOWHERE, Grid, joined, require
from dss_tf.power.model.wiring import BUS, DEVICE, SWITCH, file_states, first_codes
from dss_tf.power.read.case_table import CaseTable
from dss_tf.power.read.element_names import every_element
from dss_tf.power.read.opf.grids import economics_of
from dss_tf.power.read.opf.storage import StorageSource, read_storage, with_storage
from dss_tf.power.read.scenario_tables import ScenarioTable


def widened(
    economics: Economics, cases: CaseTable, storage: StorageSource, shed_cost: float | None
) -> Economics:
    """It refuses, by name, whatever column or outage cannot be used."""
    table, stores = cases.table, read_storage(storage, economics.grid)
    economics = _turned_on(economics, cases, stores.index.to_numpy())
    economics = with_storage(economics, stores) if len(stores) else economics
    economics = _at_widest(economics, table, _usable_columns(economics, table))
    if len(economics.stores) and table.count == 1:
        economics = _for_one_hour(economics)
    if len(economics.stores) and table.hours_a_row is None:
        raise InputError(
            f"{some_of(economics.units.index[economics.stores.index].tolist())}: to carry stored "
            "energy from row to row, the scenarios must be named by evenly spaced times, such as "
            "2030-01-31 13:00. Or else set `controllable` to False, and give p_mw in a column."
        )
    return economics if shed_cost is None else _with_shedding(economics, table, shed_cost)


def _column(table: ScenarioTable, target: int) -> np.ndarray:
    return table.numbers[:, table.columns.places[target]] * table.columns.units[target]


def require_switchable(grid: Grid, codes: np.ndarray) -> None:
    first, named = first_codes(grid), every_element(grid).reindex(codes)
    coupled = np.flatnonzero(grid.buses.node.duplicated(keep=False) & (grid.buses.node != NOWHERE))
    labels = (named.kind + " " + named.id.astype(str)).fillna("a circuit")
    fault = "an optimal power flow can take out branches, devices and buses that no switch joins"
    require((codes < first[SWITCH]) & ~np.isin(codes, first[BUS] + coupled), labels, fault)


def _turned_on(economics: Economics, cases: CaseTable, stores: np.ndarray) -> Economics:
    grid, table, (elements, quantities) = economics.grid, cases.table, cases.table.columns.targets.T
    is_ours = (quantities <= Quantity.IN_SERVICE) | (quantities >= Quantity.MIN_P)
    fault = (
        "an optimal power flow keeps taps and shunts as they are, and dispatches DC lines itself"
    )
    require(is_ours, table.columns.names, fault)
    switched, first = np.flatnonzero(quantities == Quantity.IN_SERVICE), first_codes(grid)
    listed = [code for outage in cases.listed or () for code in outage.branches]
    codes = np.setdiff1d(
        np.r_[elements[switched], table.outages.ravel(), listed], NO_OUTAGE
    ).astype(int)
    if (codes < first[DEVICE]).all() and not len(switched) + len(stores):
        return economics
    require_switchable(grid, codes)
    layout = grid.layout or grid
    was_on = file_states(layout)
    wanted = [elements[x] for x in switched.tolist() if _column(table, x).any()]
    (is_on := was_on.copy())[[*wanted, *(first[DEVICE] + stores)]] = True
    if (is_on != was_on).any():
        flags = zip(("branches", "devices", "buses"), np.split(is_on, first[1:]), strict=False)
        economics = economics_of(
            replace(layout, **{x: getattr(layout, x).assign(in_service=y) for x, y in flags})
        )
    nodes = economics.unit_nodes[
        economics.units.holds & np.isin(first[DEVICE] + economics.units.device, codes)
    ]
    return replace(economics, may_float=np.setdiff1d(nodes, NOWHERE).tolist())


def _usable_columns(economics: Economics, table: ScenarioTable) -> dict[tuple[int, int], int]:
    """By unit and quantity, the targets that set a bound or a cost. A wildcard passes over what is
    not dispatched, and a wildcard's minimum over a store, which could otherwise not be charged."""
    columns, units = table.columns, economics.units
    (devices, quantities), chosen = columns.targets.T, np.flatnonzero(~units.is_scheduled)
    rows = np.append(chosen, -1)[pd.Index(units.device.iloc[chosen]).get_indexer(devices)]
    is_set, fault = quantities >= Quantity.MIN_P, "the optimum does not decide this element's power"
    require(
        ~is_set | (rows >= 0) | ~columns.is_named,
        columns.names,
        f"{fault}. Set `controllable`, or give p_mw",
    )
    require(
        ~((rows >= 0) & np.isin(quantities, (Quantity.P, Quantity.SCALING)) & columns.used),
        columns.names,
        "the optimum decides this unit's power, so the column would be ignored. Use max_p_mw for "
        "what is available, and min_p_mw as well to fix the power",
    )
    is_store = np.isin(rows, economics.stores.index) & (quantities == Quantity.MIN_P)
    columns.used &= ~is_set | ((rows >= 0) & (columns.is_named | ~is_store))
    return {(rows[x], quantities[x]): x for x in np.flatnonzero(is_set & columns.used).tolist()}


def _at_widest(
    economics: Economics, table: ScenarioTable, found: dict[tuple[int, int], int]
) -> Economics:
    units, curves, grid = economics.units.copy(), dict(economics.curves), economics.grid
    bounds, first = units[BOUNDS[P]].to_numpy(float, copy=True), first_codes(grid)[DEVICE]
    switches = {
        code - first: x
        for x, (code, kind) in enumerate(table.columns.targets)
        if kind == Quantity.IN_SERVICE
    }
    for unit in sorted({unit for unit, _ in found}):
        device = units.device.iloc[unit]
        sign = int(grid.devices.sign.iloc[device])
        targets = [found.get((unit, x)) for x in (Quantity.MIN_P, Quantity.MAX_P)]
        in_file = (sign * bounds[unit])[::sign]
        low, high = (
            np.full(table.count, y) if x is None else _column(table, x)
            for x, y in zip(targets, in_file, strict=True)
        )
        runs = (
            _column(table, switches[device]) != 0
            if device in switches
            else economics.unit_nodes[unit] != NOWHERE
        )
        for row in np.flatnonzero(runs & (low > high))[:1]:
            least, most = ("the grid's" if x is None else table.columns.names[x] for x in targets)
            raise InputError(
                f"Scenario {table.labels[row]}: the minimum of {units.index[unit]}, {low[row]:g} "
                f"MW ({least}), is above its maximum, {high[row]:g} MW ({most})."
            )
        bounds[unit] = np.sort(sign * np.array([min(low.min(), high.min()), high.max()]))
        if (target := found.get((unit, Quantity.COST))) is not None:
            curves[unit, P] = Polynomial(np.array([0, sign * _column(table, target).mean()]))
        elif isinstance(curve := curves.get((unit, P)), Piecewise) and not np.ptp(curve.slopes):
            curves[unit, P] = Piecewise(curve.powers[[0, -1]], curve.costs[[0, -1]])
    units[BOUNDS[P]] = bounds
    return replace(economics, units=units, curves=curves) if found else economics


def _for_one_hour(economics: Economics) -> Economics:
    """A lone scenario has no next row, so a store's energy, if known, only bounds its power."""
    units, own = economics.units.copy(), economics.stores[economics.stores.is_known]
    low = (own.e_mwh - own.max_e_mwh) / own.efficiency
    high = (own.e_mwh - own.min_e_mwh) * own.efficiency
    labels = units.index[own.index]
    units.loc[labels, BOUNDS[P]] = (
        units.loc[labels, BOUNDS[P]]
        .to_numpy()
        .clip(low.values[:, None], high.clip(lower=0).values[:, None])
    )
    return replace(economics, units=units, stores=own[:0])


def _with_shedding(economics: Economics, table: ScenarioTable, cost: float) -> Economics:
    """A unit for each fixed load, whose P is what is shed. The load's Q goes in proportion."""
    if isinstance(cost, bool | str) or not 0 < cost < np.inf:
        raise InputError(f"`shed_cost` must be a positive price for a MWh, not {cost!r}.")
    devices = economics.grid.devices
    units = economics.units
    elements, quantities = table.columns.targets.T
    factors = abs(devices[["p_mw", "q_mvar", "scaling"]].to_numpy(float))
    for target in np.flatnonzero(quantities <= Quantity.SCALING).tolist():
        factors[elements[target], quantities[target]] = abs(_column(table, target)).max()
    most = factors[:, Quantity.P] * factors[:, Quantity.SCALING]
    is_fixed = devices.is_load & (devices.node != NOWHERE) & ~devices.index.isin(units.index)
    loads = np.flatnonzero(is_fixed & (most > 0))
    more = pd.DataFrame(0.0, devices.index[loads], [*BOUNDS[P], *BOUNDS[Q]])
    more = more.assign(device=loads, max_p_mw=most[loads], is_scheduled=False, holds=False)
    shed = len(units) + np.arange(len(loads))
    return replace(
        economics,
        units=joined([units, more]),
        curves=economics.curves
        | {(x, P): Polynomial(np.array([0.0, cost])) for x in shed.tolist()},
        ties=np.r_[economics.ties, np.c_[shed, shed, np.full(len(shed), Q)]],
        gains=np.r_[economics.gains, np.zeros(len(shed))],
        shed=shed.tolist(),
        shed_cost=cost,
    )
