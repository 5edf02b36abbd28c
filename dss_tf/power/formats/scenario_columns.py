"""What the headings of a scenario table mean."""

import re
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
import pandas as pd

from dss_tf.errors import InputError
from dss_tf.power.cases import QUANTITIES, SCALING, SETPOINT, P, Q
from dss_tf.power.formats.element_names import ElementFinder, plain
from dss_tf.power.formats.outage_lists import HEADINGS as OUTAGE_HEADINGS
from dss_tf.power.network import HIGHEST_SETPOINT, LOWEST_SETPOINT, NOWHERE, Network, some_of

LABEL_HEADINGS = ("scenario", "name", "case", "id", "index", "time", "timestamp", "date", "hour")
UNITS = {
    "p mw": (P, 1.0),
    "p kw": (P, 1e-3),
    "q mvar": (Q, 1.0),
    "q kvar": (Q, 1e-3),
    "scaling": (SCALING, 1.0),
    "vm pu": (SETPOINT, 1.0),
}
HEADING = re.compile(rf"([^,;|]+) ({'|'.join(UNITS)})")
EXPECTED = (
    "A heading is scenario, outage, or an element and a quantity, such as load.3.p_mw; "
    f"the quantities are {', '.join(unit.replace(' ', '_') for unit in UNITS)}."
)


def is_heading(cell: str) -> bool:
    text = plain(cell)
    return text in LABEL_HEADINGS + OUTAGE_HEADINGS or bool(HEADING.fullmatch(text))


@dataclass(frozen=True)
class Columns:
    headings: list[str]
    label: int | None
    outage: int | None
    numbers: list[int]  # The columns that hold numbers. The arrays below have a row for each.
    targets: np.ndarray  # [numbers, 2]: a device, and one of its QUANTITIES.
    units: np.ndarray
    used: np.ndarray  # False for a quantity that the solution decides.
    nodes: np.ndarray
    notes: list[str]

    def check_setpoints(self, values: np.ndarray, rows: Sequence[str]) -> None:
        columns = np.flatnonzero(self.used & (self.targets[:, 1] == SETPOINT))
        names, own = [self.headings[self.numbers[x]] for x in columns], values[:, columns]
        if (wrong := (own < LOWEST_SETPOINT) | (own > HIGHEST_SETPOINT)).any():
            row, at = np.argwhere(wrong)[0]
            raise InputError(f"{rows[row]}, {names[at]}: {own[row, at]:g} is not per unit.")
        _, first, which = np.unique(self.nodes[columns], return_index=True, return_inverse=True)
        if len(first) < len(columns) and (wrong := own != own[:, first[which]]).any():
            row, at = np.argwhere(wrong)[0]
            pair = f"{names[first[which[at]]]} and {names[at]}"
            raise InputError(f"{rows[row]}: {pair} differ, but hold the same bus.")


def read_headings(network: Network, headings: Sequence[str]) -> Columns:
    """Blank headings are skipped."""
    finder, devices = ElementFinder(network.devices), network.devices
    found, units, unknown = dict[object, int](), [], []
    for column, heading in enumerate(headings):
        text, meaning = plain(heading), None
        if text in LABEL_HEADINGS + OUTAGE_HEADINGS:
            meaning = "label" if text in LABEL_HEADINGS else "outage"
        elif parts := re.fullmatch(rf"(.+) ({'|'.join(UNITS)})", text):
            try:
                device = finder.find(parts[1])[1][0]
            except InputError as error:
                raise InputError(f"Column {heading}: {error}") from error
            meaning = (device, UNITS[parts[2]][0])  # type: ignore[assignment]
            units.append(UNITS[parts[2]][1])
        elif heading.strip():
            unknown.append(repr(heading[:60]))
        if meaning in found:
            raise InputError(
                f"The columns {headings[found[meaning]]} and {heading} are duplicates."
            )
        if meaning is not None:
            found[meaning] = column
    if unknown:
        raise InputError(f"Unknown column {some_of(unknown)}. {EXPECTED}")
    label, outage = found.pop("label", None), found.pop("outage", None)
    if not found and outage is None:
        raise InputError(f"No column sets anything. {EXPECTED}")

    targets, numbers = np.array(list(found), np.int64).reshape(-1, 2), list(found.values())
    chosen, quantity = devices.iloc[targets[:, 0]], targets[:, 1]
    names = np.array([headings[column] for column in numbers], object)
    holds, is_slack = chosen.vm_pu.notna().to_numpy(), chosen.va_degree.notna().to_numpy()
    if len(wrong := names[(quantity == SETPOINT) & ~holds & (chosen.kind != "gen")]):
        raise InputError(f"Column {wrong[0]}: that element has no voltage setpoint.")
    off = (chosen.node == NOWHERE).to_numpy()
    decided = np.where(quantity == SETPOINT, ~holds, is_slack | (holds & (quantity == Q)))
    rescaled = np.isin(targets[:, 0], targets[quantity == SCALING, 0])
    idle = {
        "out of service or unsupplied": off,
        "a result of the power flow": decided & ~off,
        "scaled by 0 in the grid": (chosen.scaling == 0) & (quantity <= Q) & ~rescaled & ~off,
    }
    notes = [
        f"No effect on the flows, being {cause}: {some_of(names[mask].tolist())}."
        for cause, mask in idle.items()
        if mask.any()
    ]
    used = ~decided & ~(off & (quantity == SETPOINT))
    nodes = chosen.node.to_numpy()
    return Columns(
        list(headings), label, outage, numbers, targets, np.array(units), used, nodes, notes
    )


def scenario_template(network: Network) -> pd.DataFrame:
    """The base case as a table of one scenario, with every column that has an effect."""
    devices, row = network.devices, {}
    for label, device in devices[devices.node != NOWHERE].iterrows():
        if np.isnan(device.vm_pu):
            is_empty_bus = network.stored_voltages is not None and not (
                device.p_mw or device.q_mvar
            )
            settable = [] if is_empty_bus else [P, Q] + [SCALING] * (device.scaling != 1)
        else:
            is_dispatched = device.kind == "gen" and np.isnan(device.va_degree)
            settable = [P, SETPOINT] if is_dispatched else [SETPOINT]
        for quantity in (QUANTITIES[place] for place in settable):
            row[f"{label}.{quantity}".replace(" ", ".")] = device[quantity]
    return pd.DataFrame(row, pd.Index(["base"], name="scenario"))
