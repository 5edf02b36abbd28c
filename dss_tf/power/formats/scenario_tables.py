"""Scenario tables, from a DataFrame, CSV or Excel: one row a scenario, read in blocks."""

import calendar
import os
import re
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from itertools import islice
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import pandas as pd

from dss_tf.errors import InputError
from dss_tf.files.text_tables import MAX_ROWS, NumberReader, Row, TextTable, open_table
from dss_tf.power.formats.outage_lists import NOTHING, Outage, OutageReader, as_arrays, outage_text
from dss_tf.power.formats.scenario_columns import EXPECTED, Columns, is_heading, read_headings
from dss_tf.power.network import Network, some_of

BLOCK_CELLS, FRAME_CELLS = 2**18, 2**21  # At a time: of text, and of a DataFrame.
DATE_AND_HOUR = re.compile(r"(\d{1,4})[-./](\d\d?)[-./](\d{1,4})[ T,]+(\d\d?)(?!\d)")
CLOCK_NOTE = "An hour comes twice, as the clocks go back. Both are solved, in their order."


class Block(NamedTuple):
    labels: pd.Index
    values: np.ndarray  # [scenarios, targets]
    outage_labels: np.ndarray
    outages: np.ndarray  # [scenarios, any]


@dataclass(frozen=True)
class ScenarioTable:
    count: int
    targets: np.ndarray  # [columns, 2]: a device, and one of its quantities.
    blocks: Iterator[Block]
    notes: Sequence[str] = ()


def read_scenarios(source: Any, network: Network) -> ScenarioTable:
    if source is None:
        base = Block(pd.Index(["base"]), np.zeros((1, 0)), *as_arrays([NOTHING]))
        return ScenarioTable(1, np.zeros((0, 2), np.int64), iter([base]))
    if isinstance(source, pd.DataFrame):
        parts = (x if isinstance(x, tuple) else (x,) for x in source.columns)
        columns = read_headings(network, [".".join(map(str, part)) for part in parts])
        count, blocks = len(source), _frame_blocks(source, columns, OutageReader(network))
    elif isinstance(source, str | os.PathLike):
        table = open_table(Path(source), is_heading, "scenarios")
        columns = _file_columns(table, network)
        count, blocks = table.count, _file_blocks(table, columns, OutageReader(network))
    else:
        raise InputError(f"Scenarios are a DataFrame or a path, not {type(source).__name__}.")
    if not 0 < count <= MAX_ROWS:
        raise InputError(f"The table has {count:,} scenarios, and must have 1 to {MAX_ROWS:,}.")
    return ScenarioTable(count, columns.targets[columns.used], blocks, columns.notes)


class _Places(Sequence):
    """Descriptions of rows, made only when a message needs one."""

    def __init__(self, prefix: str, rows: Any) -> None:
        self.prefix, self.rows = prefix, rows

    def __len__(self) -> int:
        return len(self.rows)

    def __getitem__(self, row: Any) -> Any:
        return f"{self.prefix} {self.rows[row]}"


def _block(
    columns: Columns,
    labels: pd.Index,
    values: np.ndarray,
    outage_cells: Sequence[str],
    reader: OutageReader,
    places: _Places,
) -> Block:
    columns.check_setpoints(values, places)
    codes, distinct = pd.factorize(np.array(outage_cells or [""] * len(labels), object))
    outages: list[Outage] = []
    for cell in distinct:
        try:
            outages.append(reader.parse(cell))
        except InputError as error:
            raise InputError(f"{places[outage_cells.index(cell)]}, outage: {error}") from error
    values = values * columns.units if (columns.units != 1).any() else values
    values = values if columns.used.all() else values[:, columns.used]
    return Block(labels, values, *(rows[codes] for rows in as_arrays(outages)))


def _read_cells(
    numbers: NumberReader, cells: list[str], columns: Columns, places: _Places
) -> np.ndarray:
    def place(at: int) -> str:
        row, column = divmod(at, len(columns.numbers))
        return f"{places[row]}, {columns.headings[columns.numbers[column]]}"

    return numbers.read(cells, place).reshape(len(places), -1)


def _is_repeated_hour(label: object) -> bool:
    """Whether local time goes back then: in Europe, North America, Australia or New Zealand."""
    if not (found := DATE_AND_HOUR.search(str(label))):
        return False
    first, second, third, hour = map(int, found.groups())
    orders = [(first, second, third), (third, second, first), (third, first, second)]
    return hour <= 4 and any(
        ((10, 25) <= (month, day) <= (10, 31) or (month in (4, 11) and 1 <= day <= 7))
        and calendar.weekday(year if year > 99 else 2000 + year, month, day) == calendar.SUNDAY
        for year, month, day in orders
    )


def _frame_blocks(frame: pd.DataFrame, columns: Columns, reader: OutageReader) -> Iterator[Block]:
    if not all(map(str.strip, columns.headings)):
        raise InputError(f"A column has no heading. {EXPECTED}")
    labels = frame.index if columns.label is None else pd.Index(frame.iloc[:, columns.label])
    labels = labels.to_flat_index()
    if labels.hasnans:
        raise InputError(f"The scenario in row {np.argmax(labels.isna())} has no name.")
    again = labels[labels.duplicated()]
    if again.has_duplicates or not all(map(_is_repeated_hour, again)):
        names = some_of(again.unique().tolist())
        raise InputError(f"These scenarios appear twice: {names}. Each needs its own name.")
    columns.notes.extend([CLOCK_NOTE] if len(again) else [])
    size, numbers = max(1, FRAME_CELLS // len(columns.headings)), NumberReader(",")
    is_numeric = all(kind.kind in "iuf" for kind in frame.dtypes.iloc[columns.numbers])
    for first in range(0, len(frame), size):
        part, own = frame.iloc[first : first + size], labels[first : first + size]
        cells, places = part.iloc[:, columns.numbers], _Places("Scenario", own)
        values = cells.to_numpy(float, na_value=np.nan) if is_numeric else None
        if values is None or not np.isfinite(values).all():
            texts = cells.astype(object).where(cells.notna(), "").to_numpy().ravel()
            values = _read_cells(numbers, list(map(str, texts)), columns, places)
        listed = [] if columns.outage is None else part.iloc[:, columns.outage].tolist()
        listed = [cell if type(cell) is str else outage_text(cell) for cell in listed]
        yield _block(columns, own, values, listed, reader, places)


def _file_columns(table: TextTable, network: Network) -> Columns:
    first = next(table.rows(), (0, [""]))[1]
    if not table.header:
        found = f"It starts with {', '.join(first)[:80]!r}" if table.count else "It is empty"
        raise InputError(f"{table.path} has no row of headings. {found}. {EXPECTED}")
    try:
        columns = read_headings(network, table.header)
    except InputError as error:
        raise InputError(f"{table.path}: {error}") from error
    if not table.header[0] and first[0].strip():  # An index, as pandas writes it.
        headings = ["index", *columns.headings[1:]]
        return replace(columns, headings=headings, label=columns.label or 0)
    return columns


def _file_blocks(table: TextTable, columns: Columns, reader: OutageReader) -> Iterator[Block]:
    rows, numbers, seen = table.rows(), NumberReader(table.separator), dict[Any, int]()
    while part := list(islice(rows, max(1, BLOCK_CELLS // len(table.header)))):
        places = _Places(f"{table.path}, row", [number for number, _ in part])
        grid = _rectangle(part, columns, places, table.separator == "," and not table.sheet)
        cells = [row[column] for row in grid for column in columns.numbers]
        values = _read_cells(numbers, cells, columns, places)
        labels: list[Any] = list(range(len(seen), len(seen) + len(part)))
        if columns.label is not None:
            labels = [row[columns.label].strip() for row in grid]
        for at, label in enumerate(labels):
            if label == "":
                raise InputError(f"{places[at]}: the scenario's name is blank.")
            if str(label).casefold() in ("total", "totals", "grand total", "sum"):
                raise InputError(f"{places[at]} looks like a row of totals. Remove or rename it.")
            if label in seen and f"{label} (2)" not in seen and _is_repeated_hour(label):
                columns.notes.extend({CLOCK_NOTE} - set(columns.notes))
                label = labels[at] = f"{label} (2)"
            if seen.setdefault(label, part[at][0]) != part[at][0]:
                raise InputError(
                    f"{places[at]}: {label!r} appears twice, first in row {seen[label]}."
                )
        listed = [] if columns.outage is None else [row[columns.outage] for row in grid]
        yield _block(columns, pd.Index(labels), values, listed, reader, places)


def _rectangle(part: list[Row], columns: Columns, places: _Places, commas: bool) -> list[list[str]]:
    """Short rows are filled with blanks. Cells under no heading must be blank."""
    width = len(columns.headings)
    unnamed = [at for at, heading in enumerate(columns.headings) if not heading]
    for at, (_, cells) in enumerate(part):
        cells += [""] * (width - len(cells))
        if stray := next(filter(str.strip, [cells[x] for x in unnamed] + cells[width:]), ""):
            hint = " With decimal commas, separate the cells by semicolons." * commas
            raise InputError(f"{places[at]}: {stray[:40]!r} is under no heading.{hint}")
    return [cells for _, cells in part]
