"""Scenario tables, from a DataFrame, CSV, Excel or Parquet: one row a scenario, read in blocks."""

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

from dss_tf._support.files.delimited import split_rows, text_lines
from dss_tf._support.files.foreign import reading
from dss_tf._support.files.text_tables import MAX_ROWS, NumberReader, Row, TextTable, open_table
from dss_tf.errors import InputError, require_extra
from dss_tf.power.model.grid import Grid, some_of
from dss_tf.power.read.outage_lists import NOTHING, Outage, OutageReader, as_arrays, outage_text
from dss_tf.power.read.scenario_columns import EXPECTED, Columns, is_heading, read_headings
from dss_tf.power.study.csv_numbers import plain_numbers

BLOCK_CELLS, FRAME_CELLS = 2**18, 2**21  # At a time: of text, and of a DataFrame.
DATE_AND_HOUR = re.compile(r"(\d{1,4})[-./](\d\d?)[-./](\d{1,4})[ T,]+(\d\d?)(?!\d)")
MAX_PARQUET_BYTES = 2_000_000_000  # Unpacked.
TRUTHS = dict.fromkeys(("true", "yes", "on"), "1") | dict.fromkeys(("false", "no", "off"), "0")
FILLED = re.compile(r"[^\s,]")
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


def read_scenarios(source: Any, grid: Grid, switching: bool = False) -> ScenarioTable:
    if source is None:
        base = Block(pd.Index(["base"]), np.zeros((1, 0)), *as_arrays([NOTHING]))
        return ScenarioTable(1, np.zeros((0, 2), np.int64), iter([base]))
    reader = OutageReader(grid, switching)
    if isinstance(source, str | os.PathLike) and Path(source).suffix.lower() == ".parquet":
        source = _read_parquet(Path(source))
    if isinstance(source, pd.DataFrame):
        headings = [
            ".".join(map(str, x)) if isinstance(x, tuple) else str(x) for x in source.columns
        ]
        columns = read_headings(grid, headings, switching)
        count, blocks = len(source), _frame_blocks(source, columns, reader)
    elif isinstance(source, str | os.PathLike):
        plain = _plain_table(Path(source))
        table = plain or open_table(Path(source), is_heading, "scenarios")
        columns = _file_columns(table, grid, switching)
        count, blocks = table.count, _file_blocks(table, columns, reader, plain is not None)
    else:
        raise InputError(f"Scenarios are a DataFrame or a path, not {type(source).__name__}.")
    if not 0 < count <= MAX_ROWS:
        raise InputError(f"The table has {count:,} scenarios, and must have 1 to {MAX_ROWS:,}.")
    return ScenarioTable(count, columns.targets[columns.used], blocks, columns.notes)


def _read_parquet(path: Path) -> pd.DataFrame:
    require_extra("pyarrow", "parquet")
    from pyarrow import parquet

    with reading(path, "a Parquet table"), parquet.ParquetFile(path) as file:
        facts = file.metadata
        stored = sum(facts.row_group(x).total_byte_size for x in range(facts.num_row_groups))
        if max(stored, 8 * facts.num_rows * facts.num_columns) > MAX_PARQUET_BYTES:
            raise InputError(f"{path} unpacks to more than {MAX_PARQUET_BYTES // 10**9} GB.")
        return file.read().to_pandas()


def _plain_table(path: Path) -> TextTable | None:
    """A file as programs write it: headings first, commas, and no quotation marks.

    Its numbers can be read without making a string of each.
    """
    if path.suffix.lower() != ".csv" or not path.is_file():
        return None
    lines = text_lines(path)
    header = [cell.strip() for cell in next(lines, "").split(",")]
    if not header[-1] or not all(is_heading(x) and '"' not in x for x in header[not header[0] :]):
        return None
    count = 0
    for line in islice(lines, MAX_ROWS + 1):
        if '"' in line or not FILLED.search(line):
            return None
        count += 1
    return TextTable(path, None, ",", 1, header, count) if len(header) > 1 else None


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
    values = columns.by_target(values)
    columns.check_setpoints(values, places)
    columns.check_positions(values, places)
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
        row, column = divmod(at, len(columns.sources))
        return f"{places[row]}, {columns.headings[columns.sources[column]]}"

    for first in columns.flags:
        own = slice(first, None, len(columns.sources))
        cells[own] = [TRUTHS.get(cell.strip().casefold(), cell) for cell in cells[own]]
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
    size, numbers = max(1, FRAME_CELLS // _width(columns)), NumberReader(",")
    kinds = frame.dtypes.iloc[columns.sources]
    is_numeric = all(
        x.kind in ("iufb" if at in columns.flags else "iuf") for at, x in enumerate(kinds)
    )
    blanks = {} if all(isinstance(x, np.dtype) for x in set(kinds)) else {"na_value": np.nan}
    chosen: Any = columns.sources
    if chosen and chosen[-1] - chosen[0] == len(chosen) - 1:
        chosen = slice(chosen[0], chosen[-1] + 1)  # It copies nothing.
    for first in range(0, len(frame), size):
        part, own = frame.iloc[first : first + size], labels[first : first + size]
        cells, places = part.iloc[:, chosen], _Places("Scenario", own)
        # A copy, since a result may read it after the frame has changed.
        values = cells.to_numpy(float, copy=True, **blanks) if is_numeric else None
        if values is None or not np.isfinite(values.sum()):
            texts = cells.astype(object).where(cells.notna(), "").to_numpy().ravel()
            values = _read_cells(numbers, list(map(str, texts)), columns, places)
        listed = [] if columns.outage is None else part.iloc[:, columns.outage].tolist()
        listed = [cell if type(cell) is str else outage_text(cell) for cell in listed]
        yield _block(columns, own, values, listed, reader, places)


def _width(columns: Columns) -> int:
    return max(len(columns.headings), len(columns.numbers))


def _file_columns(table: TextTable, grid: Grid, switching: bool) -> Columns:
    first = next(table.rows(), (0, [""]))[1]
    if not table.header:
        found = f"It starts with {', '.join(first)[:80]!r}" if table.count else "It is empty"
        raise InputError(f"{table.path} has no row of headings. {found}. {EXPECTED}")
    try:
        columns = read_headings(grid, table.header, switching)
    except InputError as error:
        raise InputError(f"{table.path}: {error}") from error
    if not table.header[0] and first[0].strip():  # An index, as pandas writes it.
        headings = ["index", *columns.headings[1:]]
        return replace(columns, headings=headings, label=columns.label or 0)
    return columns


def _file_parts(
    table: TextTable, columns: Columns, is_plain: bool
) -> Iterator[tuple[_Places, list[list[str]], np.ndarray]]:
    """Some rows at a time: their places, their cells up to the last text, and their numbers."""
    numbers, size = NumberReader(table.separator), max(1, BLOCK_CELLS // _width(columns))
    rows: Iterator[Any] = islice(enumerate(text_lines(table.path), 1), 1, None)
    rows = rows if is_plain else table.rows()
    while part := list(islice(rows, size)):
        places = _Places(f"{table.path}, row", [number for number, _ in part])
        if is_plain:
            lines: list[Any] = [line for _, line in part]
            values = plain_numbers(lines, columns.sources, len(columns.headings))
            if values is not None and all(columns.headings):
                texts = max(columns.label or 0, columns.outage or 0) + 1
                yield places, [line.rstrip("\n").split(",", texts) for line in lines], values
                continue
            part = list(split_rows(table.path, lines, ","))
        grid = _rectangle(part, columns, places, table.separator == "," and not table.sheet)
        cells = [row[column] for row in grid for column in columns.sources]
        yield places, grid, _read_cells(numbers, cells, columns, places)


def _file_blocks(
    table: TextTable, columns: Columns, reader: OutageReader, is_plain: bool
) -> Iterator[Block]:
    seen: dict[Any, int] = {}
    for places, grid, values in _file_parts(table, columns, is_plain):
        labels: list[Any] = list(range(len(seen), len(seen) + len(grid)))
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
            if seen.setdefault(label, places.rows[at]) != places.rows[at]:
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
