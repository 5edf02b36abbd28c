"""A dispatch as the columns of a power flow's scenario table."""

import numpy as np

from dss_tf.power.model.cases import QUANTITIES, Quantity
from dss_tf.power.model.economics import P, Q
from dss_tf.power.model.grid import NOWHERE, require
from dss_tf.power.opf.conditions import Conditions
from dss_tf.power.read.element_names import every_element


def dispatch_table(
    conditions: Conditions, values: np.ndarray, dispatch: np.ndarray, voltages: np.ndarray
) -> dict[str, np.ndarray]:
    """`dispatch` is `[units, 2, S]`, and `voltages` are `[S, nodes]`."""
    grid, economics, table = conditions.grid, conditions.economics, dict[str, np.ndarray]()
    nodes, devices, ones = economics.unit_nodes, grid.devices, np.ones(len(values))
    slacks = grid.slacks.drop_duplicates("node")
    fault = "a table cannot hand over the angle between two slacks of one island"
    require(np.bincount(islands := grid.islands[slacks.node])[islands] == 1, slacks.index, fault)
    elements = every_element(grid)
    for (code, quantity), column in zip(conditions.targets.tolist(), values.T, strict=True):
        if quantity == Quantity.IN_SERVICE:
            table[f"{elements.kind[code]} {elements.id[code]}.in_service"] = column.astype(int)
        elif quantity <= Quantity.SCALING:
            table[f"{devices.index[code]}.{QUANTITIES[quantity]}"] = column
    balancing = set(slacks.index)
    for unit, device in enumerate(devices.iloc[conditions.devices].itertuples()):
        if nodes[unit] == NOWHERE:
            continue
        label, (active, reactive) = device.Index, dispatch[unit]
        voltage = np.nan_to_num(voltages[:, nodes[unit]], nan=1)
        if device.kind == "dcline":
            label, end = label.rsplit(" ", 1)
            table[f"{label}.vm_{end}_pu"] = voltage
            if end == "from":
                line = grid.dc_lines[
                    int(np.searchsorted(grid.dc_ends[:, 0], conditions.devices[unit]))
                ]
                table[f"{label}.p_mw"] = (
                    dispatch[unit + 1, P] if line.is_symmetric and line.sent_mw < 0 else -active
                )
            continue
        if unit in economics.stores.index:
            table.setdefault(f"{label}.in_service", ones.astype(int))
        if unit in conditions.shed:
            given = [conditions.given(values, [unit], x)[:, 0] for x in (P, Q)]
            active, reactive = np.multiply(
                given, active / np.where(given[P] > 0, given[P], np.inf) - 1
            )
        if device.scaling != 1 or f"{label}.scaling" in table:
            table[f"{label}.scaling"] = ones
        if label not in balancing and np.isnan(device.va_degree):
            table[f"{label}.p_mw"] = device.sign * active
        holds = not np.isnan(device.vm_pu)
        table[f"{label}.{'vm_pu' if holds else 'q_mvar'}"] = (
            voltage if holds else device.sign * reactive
        )
    return {heading.replace(" ", "."): column for heading, column in table.items()}
