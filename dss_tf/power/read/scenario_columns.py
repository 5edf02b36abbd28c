"""What the headings of a scenario table mean."""

import re
from collections.abc import Callable, Sequence
from typing import NamedTuple

import numpy as np
import pandas as pd

from dss_tf.errors import InputError, some_of
from dss_tf.power.model.cases import QUANTITIES, Quantity
from dss_tf.power.model.grid import HIGHEST_SETPOINT, LOWEST_SETPOINT, NOWHERE, Grid
from dss_tf.power.read.element_names import ElementFinder, every_element, plain, stepped_table
from dss_tf.power.read.outage_lists import HEADINGS as OUTAGE_HEADINGS

P, Q, SCALING, SETPOINT, IN_SERVICE, TAP, STEP, TRANSFER, MIN_P, MAX_P, COST = Quantity
LABEL_HEADINGS = ("scenario", "name", "case", "id", "index", "time", "timestamp", "date", "hour")
UNITS = {
    "p mw": (P, 1.0),
    "p kw": (P, 1e-3),
    "q mvar": (Q, 1.0),
    "q kvar": (Q, 1e-3),
    "scaling": (SCALING, 1.0),
    "vm pu": (SETPOINT, 1.0),
    "in service": (IN_SERVICE, 1.0),
    "closed": (IN_SERVICE, 1.0),
    "tap pos": (TAP, 1.0),
    "step": (STEP, 1.0),
    "vm from pu": (SETPOINT, 1.0),
    "vm to pu": (SETPOINT, 1.0),
    "min p mw": (MIN_P, 1.0),
    "min p kw": (MIN_P, 1e-3),
    "max p mw": (MAX_P, 1.0),
    "max p kw": (MAX_P, 1e-3),
    "cost per mwh": (COST, 1.0),
}
SPELLED = {unit.replace(" ", "_"): unit for unit in UNITS}
LACKING: dict[int, str] = {TAP: "no tap changer that works", STEP: "no steps"}
HEADING = re.compile(rf"([^,;|]+) ({'|'.join(UNITS)})")
EXPECTED = (
    "A heading is scenario, outage, or an element and a quantity, such as load.3.p_mw; "
    f"the quantities are {', '.join(unit.replace(' ', '_') for unit in UNITS)}."
)
Place = Callable[[int], str]  # Names a row, for a message.


def is_heading(cell: str) -> bool:
    text = plain(cell)
    return text in LABEL_HEADINGS + OUTAGE_HEADINGS or bool(HEADING.fullmatch(text))


class Columns:
    """What each column sets. Blank headings are skipped.

    A *target* is a device and one of its `QUANTITIES`, or one of the pairs that follow those. A
    *source* is a column of numbers, which sets several targets if its heading has a wildcard.
    """

    def __init__(self, grid: Grid, headings: Sequence[str] = ()) -> None:
        found = _settings(_Targets(grid), headings)
        self.grid, self.headings = grid, headings
        self.label, self.outage = (
            found.pop(x).column if x in found else None for x in ("label", "outage")
        )
        if headings and not found and self.outage is None:
            raise InputError(f"No column sets anything. {EXPECTED}")
        self.targets = np.array(list(found), np.int64).reshape(-1, 2)
        columns, self.units, is_wild = np.array(list(found.values()), float).reshape(-1, 3).T
        self.sources, self.places = np.unique(columns.astype(int), return_inverse=True)
        self.is_flag = np.zeros(len(self.sources), bool)
        self.is_flag[self.places[self.targets[:, 1] == IN_SERVICE]] = True
        self.names = np.array(headings, object)[self.sources][self.places]
        self.is_named = is_wild == 0
        self.used, self.nodes, self.notes = _effects(grid, self.targets, self.names, self.is_named)

    def check(self, numbers: np.ndarray, place: Place) -> None:
        """`numbers` is `[scenarios, sources]`."""
        held: dict[int, int] = {}
        for target in np.flatnonzero(self.used & (self.targets[:, 1] >= SETPOINT)).tolist():
            (element, quantity), own = self.targets[target], numbers[:, self.places[target]]
            wrong, wanted = self._invalid(element, quantity, own)
            if wrong.any():
                where = f"{place(int(wrong.argmax()))}, {self.names[target]}"
                raise InputError(f"{where}: {own[wrong][0]:g} is not {wanted}.")
            first = held.setdefault(self.nodes[target], target) if quantity == SETPOINT else target
            if first != target and (wrong := own != numbers[:, self.places[first]]).any():
                pair = f"{self.names[first]} and {self.names[target]}"
                raise InputError(
                    f"{place(int(wrong.argmax()))}: {pair} differ, but hold the same bus."
                )

    def _invalid(self, element: int, quantity: int, values: np.ndarray) -> tuple[np.ndarray, str]:
        """Which values cannot be, and what they should be."""
        if quantity == SETPOINT:
            return (values < LOWEST_SETPOINT) | (values > HIGHEST_SETPOINT), "per unit"
        if quantity == IN_SERVICE:
            return (values != 0) & (values != 1), "true, false, 1 or 0"
        if quantity >= TRANSFER:
            return np.isnan(values), "a number"
        part = (self.grid.taps if quantity == TAP else self.grid.banks)[element]
        wrong = ~np.isfinite(part.admittance(values)).reshape(len(values), -1).all(axis=1)
        wanted = (
            f"a position of {part.kind} {part.id}, which has {part.lowest:g} to {part.highest:g}"
        )
        return wrong | (values < part.lowest) | (values > part.highest), wanted


class _Setting(NamedTuple):
    column: int
    unit: float
    is_wild: bool


class _Targets:
    def __init__(self, grid: Grid) -> None:
        self.grid = grid
        self.finders: dict[int, ElementFinder] = {}
        self.dc_lines = {row: at for at, row in enumerate(grid.dc_ends[:, 0].tolist())}

    def _finder(self, quantity: int) -> ElementFinder:
        if (quantity := quantity if SETPOINT < quantity < MIN_P else SETPOINT) not in self.finders:
            if quantity in LACKING:
                table = stepped_table(self.grid.taps if quantity == TAP else self.grid.banks)
            else:
                table = self.grid.devices if quantity == SETPOINT else every_element(self.grid)
            self.finders[quantity] = ElementFinder(table)
        return self.finders[quantity]

    def of(self, element: str, unit: str) -> list[tuple[int, int]]:
        finder = self._finder(quantity := UNITS[unit][0])
        if "*" in element and not finder.knows(element):
            if not (labels := finder.matching(element)):
                raise InputError("it matches no element that has that quantity.")
            return [target for label in labels for target in self.of(label, unit)]
        if quantity in LACKING and not finder.knows(element):
            raise InputError(
                f"{self._finder(IN_SERVICE).find(element)[0]} has {LACKING[quantity]}."
            )
        rows = finder.find(element)[1]
        is_of_end = unit in ("vm from pu", "vm to pu")
        is_line = finder is self._finder(P) and rows[0] in self.dc_lines
        if is_line and (is_of_end or quantity == P):
            return [
                (rows[" to " in unit], SETPOINT)
                if is_of_end
                else (self.dc_lines[rows[0]], TRANSFER)
            ]
        if is_line or is_of_end:
            raise InputError(
                "p_mw, in_service, vm_from_pu and vm_to_pu are all that a DC line has."
            )
        return [(row, quantity) for row in (rows if quantity == IN_SERVICE else rows[:1])]


def _split(heading: str) -> tuple[str, str] | None:
    """The element and the unit. Most headings are as the template writes them."""
    element, _, last = heading.rpartition(".")
    if element and last in SPELLED:
        return element.replace(".", " "), SPELLED[last]
    parts = re.fullmatch(rf"(.+?) ({'|'.join(UNITS)})", plain(heading))
    return (parts[1], parts[2]) if parts else None


def _settings(known: _Targets, headings: Sequence[str]) -> dict[tuple[int, int] | str, _Setting]:
    """For each target, and "label" and "outage". An element's own column goes before a wildcard."""
    found, unknown = dict[tuple[int, int] | str, _Setting](), []
    for column, heading in enumerate(headings):
        meanings: Sequence[tuple[int, int] | str] = []
        setting = _Setting(column, 1.0, False)
        if parts := _split(heading):
            try:
                meanings = known.of(*parts)
            except InputError as error:
                raise InputError(f"Column {heading}: {error}") from error
            setting = _Setting(column, UNITS[parts[1]][1], "*" in parts[0])
        elif (text := plain(heading)) in LABEL_HEADINGS + OUTAGE_HEADINGS:
            meanings = ["label" if text in LABEL_HEADINGS else "outage"]
        elif heading.strip():
            unknown.append(repr(heading[:60]))
        for meaning in meanings:
            earlier = found.setdefault(meaning, setting)
            if earlier.column != column and earlier.is_wild == setting.is_wild:
                raise InputError(
                    f"The columns {headings[earlier.column]} and {heading} are duplicates."
                )
            found[meaning] = setting if earlier.is_wild else earlier
    if unknown:
        raise InputError(f"Unknown column {some_of(unknown)}. {EXPECTED}")
    return found


def _effects(
    grid: Grid, targets: np.ndarray, names: np.ndarray, is_named: np.ndarray
) -> tuple[np.ndarray, np.ndarray, list[str]]:
    """Which targets are used, the nodes that they hold, and notes on those that change nothing."""
    quantity, is_device = targets[:, 1], targets[:, 1] <= SETPOINT
    rows, is_named = np.where(is_device, targets[:, 0], 0), is_named & is_device
    chosen = grid.devices.iloc[rows]
    holds, is_slack = chosen.vm_pu.notna().to_numpy(), chosen.va_degree.notna().to_numpy()
    if len(wrong := names[is_device & (quantity == SETPOINT) & ~holds & (chosen.kind != "gen")]):
        raise InputError(f"Column {wrong[0]}: that element has no voltage setpoint.")
    # A column that switches may bring any element into service.
    off = (chosen.node == NOWHERE).to_numpy() & ~(quantity == IN_SERVICE).any()
    is_slack = is_slack & (not grid.distributed)
    decided = np.where(quantity == SETPOINT, ~holds, is_slack | (holds & (quantity == Q)))
    rescaled = np.isin(rows, targets[quantity == SCALING, 0])
    idle = {
        "out of service or unsupplied": off & is_named,
        "a result of the power flow": decided & ~off & is_named,
        "scaled by 0 in the grid": (chosen.scaling == 0) & (quantity <= Q) & ~rescaled & ~off,
    }
    notes = [
        f"No effect on the flows, being {cause}: {some_of(list(dict.fromkeys(names[mask])))}."
        for cause, mask in idle.items()
        if mask.any()
    ]
    used = ~is_device | (~decided & ~(off & (quantity == SETPOINT)))
    nodes = np.where(chosen.node == NOWHERE, -1 - np.arange(len(rows)), grid.regulated_nodes[rows])
    return used, nodes, notes


def scenario_template(grid: Grid) -> pd.DataFrame:
    """The base case as a table of one scenario, with every column that has an effect."""
    devices, row = grid.devices, {}
    for label, device in devices[devices.node != NOWHERE].iterrows():
        if device.kind == "dcline":
            continue
        if np.isnan(device.vm_pu):
            is_empty_bus = grid.stored_voltages is not None and not (device.p_mw or device.q_mvar)
            settable = [] if is_empty_bus else [P, Q] + [SCALING] * (device.scaling != 1)
        else:
            is_dispatched = device.kind == "gen" and np.isnan(device.va_degree)
            settable = [P, SETPOINT] if is_dispatched else [SETPOINT]
        for quantity in (QUANTITIES[place] for place in settable):
            row[f"{label}.{quantity}".replace(" ", ".")] = device[quantity]
    return pd.DataFrame(row, pd.Index(["base"], name="scenario"))
