"""Scenario tables, from a DataFrame, CSV, Excel or Parquet: read and checked before any solve."""

import calendar
import os
import re
import warnings
from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import TypeAlias

import numpy as np
import pandas as pd
import pyarrow as pa

from dss_tf._support.files.foreign import reading
from dss_tf._support.files.numbers import read_numbers
from dss_tf._support.files.tables import open_table
from dss_tf.errors import InputError
from dss_tf.power.model.grid import Grid
from dss_tf.power.read.outage_lists import OutageReader, as_arrays, outage_text
from dss_tf.power.read.scenario_columns import EXPECTED, Columns, Place, is_heading

MAX_ROWS, MAX_PARQUET_BYTES = 1_000_000, 2_000_000_000  # The second is unpacked.
DATE_AND_HOUR = re.compile(r"(\d{1,4})[-./](\d\d?)[-./](\d{1,4})[ T,]+(\d\d?)(?!\d)")
TRUTHS = dict.fromkeys(("true", "yes", "on"), "1") | dict.fromkeys(("false", "no", "off"), "0")
TOTALS = ("total", "totals", "grand total", "sum")
CLOCK_NOTE = "An hour comes twice, as the clocks go back. Both are solved, in their order."
ScenarioSource: TypeAlias = pd.DataFrame | str | os.PathLike[str] | None


@dataclass(frozen=True)
class ScenarioTable:
    columns: Columns
    labels: pd.Index
    numbers: np.ndarray  # [scenarios, the columns' sources]
    outage_labels: np.ndarray
    outages: np.ndarray  # [scenarios, any]

    @property
    def count(self) -> int:
        return len(self.labels)

    @property
    def targets(self) -> np.ndarray:
        """`[targets, 2]`: a device and one of its quantities, for each that has an effect."""
        return self.columns.targets[self.columns.used]

    def values(self, rows: np.ndarray | slice) -> np.ndarray:
        """`[rows, targets]`: a copy, since a result may read it after a DataFrame has changed."""
        places, units = (x[self.columns.used] for x in (self.columns.places, self.columns.units))
        is_as_given = np.array_equal(places, np.arange(self.numbers.shape[1]))
        return (self.numbers[rows] if is_as_given else self.numbers[rows][:, places]) * units

    @cached_property
    def hours_a_row(self) -> float | None:
        """None unless the rows are evenly spaced times, apart from the changes of the clocks."""
        labels = (
            self.labels.to_timestamp() if isinstance(self.labels, pd.PeriodIndex) else self.labels
        )
        readings = [labels] if labels.dtype.kind in "Mm" else []
        if (
            not readings
            and (texts := labels.astype(str)).str.contains(r"\d[-/.:]\d+[-/.:]|\d:\d").all()
        ):
            with warnings.catch_warnings(action="ignore"):
                texts, options = texts.str.removesuffix(" (2)"), {"errors": "coerce", "utc": True}
                readings = [pd.to_datetime(texts, dayfirst=x, **options) for x in (False, True)]
        for times in readings:
            gaps = np.asarray((times[1:] - times[:-1]) / pd.Timedelta(hours=1))
            step = float(np.median(gaps)) if len(gaps) else 1.0
            is_odd = ~np.isclose(gaps, step)
            if (
                step > 0
                and np.isclose(abs(gaps - step), 1)[is_odd].all()
                and is_odd.sum() <= 1 + gaps.sum() / 2000
            ):
                return step
        return None


def read_scenarios(source: ScenarioSource, grid: Grid) -> ScenarioTable:
    reader = OutageReader(grid)
    if source is None:
        return _table(Columns(grid), pd.Index(["base"]), np.zeros((1, 0)), [], reader, str)
    if isinstance(source, pd.DataFrame):
        return _read_frame(source, reader)
    if not isinstance(source, str | os.PathLike):
        raise InputError(f"Scenarios are a DataFrame or a path, not {type(source).__name__}.")
    if Path(source).suffix.lower() == ".parquet":
        return _read_frame(_read_parquet(Path(source)), reader)
    return _read_text(Path(source), reader)


def _read_parquet(path: Path) -> pd.DataFrame:
    from pyarrow import parquet

    with reading(path, "a Parquet table"), parquet.ParquetFile(path) as file:
        facts = file.metadata
        stored = sum(facts.row_group(x).total_byte_size for x in range(facts.num_row_groups))
        if max(stored, 8 * facts.num_rows * facts.num_columns) > MAX_PARQUET_BYTES:
            raise InputError(f"{path} unpacks to more than {MAX_PARQUET_BYTES // 10**9} GB.")
        return file.read().to_pandas()


def _read_frame(frame: pd.DataFrame, reader: OutageReader) -> ScenarioTable:
    def place(row: int) -> str:
        return f"Scenario {labels[row]}"

    headings = [".".join(map(str, x)) if isinstance(x, tuple) else str(x) for x in frame.columns]
    if not all(map(str.strip, headings)):
        raise InputError(f"A column has no heading. {EXPECTED}")
    columns = Columns(reader.grid, headings)
    labels = frame.index if columns.label is None else pd.Index(frame.iloc[:, columns.label])
    labels = labels.to_flat_index()
    _check_labels(labels, columns, "Row {}".format)
    sources = columns.sources
    is_run = len(sources) and sources[-1] - sources[0] == len(sources) - 1  # It needs no copy.
    cells = frame.iloc[:, slice(sources[0], sources[-1] + 1) if is_run else sources]
    kinds = np.array([x.kind for x in cells.dtypes], str)
    is_numeric = (np.isin(kinds, list("iuf")) | ((kinds == "b") & columns.is_flag)).all()
    blanks = {} if all(isinstance(x, np.dtype) for x in set(cells.dtypes)) else {"na_value": np.nan}
    numbers = cells.to_numpy(float, **blanks) if is_numeric else None
    if numbers is None or not np.isfinite(numbers.sum()):
        texts = (x.astype(object).where(x.notna(), "").map(str) for _, x in cells.items())
        numbers = _numbers([pa.chunked_array([x]) for x in texts], columns, ",", place)
    listed = [] if columns.outage is None else frame.iloc[:, columns.outage].tolist()
    listed = [cell if type(cell) is str else outage_text(cell) for cell in listed]
    return _table(columns, labels, numbers, listed, reader, place)


def _read_text(path: Path, reader: OutageReader) -> ScenarioTable:
    def place(row: int) -> str:
        return f"{path}, row {rows[row]}"

    def words(column: int) -> list[str]:
        return [cell.strip() for cell in cells[column].to_numpy()]

    table = open_table(path, is_heading=is_heading, sheet="scenarios")
    if not table.header:
        first = next(table.rows(), None)
        found = f"It starts with {', '.join(first[1])[:80]!r}" if first else "It is empty"
        raise InputError(f"{path} has no row of headings. {found}. {EXPECTED}")
    try:
        columns = Columns(reader.grid, table.header)
    except InputError as error:
        raise InputError(f"{path}: {error}") from error
    rows, cells = table.columns()
    has_index = not table.header[0] and any(words(0)[:1])  # As pandas writes it.
    for column in range(has_index, len(cells)):
        if not any(table.header[column : column + 1]) and any(strays := words(column)):
            row = int(np.argmax(np.array(strays, bool)))
            hint = " With decimal commas, separate the cells by semicolons."
            hint *= table.separator == "," and table.lines is None
            raise InputError(f"{place(row)}: {strays[row][:40]!r} is under no heading.{hint}")
    labels, label = pd.RangeIndex(len(rows)), columns.label
    if label is not None or has_index:
        labels = pd.Index([name or None for name in words(label or 0)], object)
        if (is_total := labels.fillna("").str.casefold().isin(TOTALS)).any():
            where = place(is_total.argmax())
            raise InputError(f"{where} looks like a row of totals. Remove or rename it.")
    _check_labels(labels, columns, place)
    if labels.has_duplicates:
        labels = labels.where(~labels.duplicated(), labels + " (2)")
    numbers = np.zeros((len(rows), 0))
    if len(columns.sources):
        numbers = _numbers([cells[x] for x in columns.sources], columns, table.separator, place)
    listed = [] if columns.outage is None else words(columns.outage)
    return _table(columns, labels, numbers, listed, reader, place)


def _numbers(
    cells: list[pa.ChunkedArray], columns: Columns, separator: str, place: Place
) -> np.ndarray:
    """`[scenarios, sources]`, from the text of each source."""

    def place_of_cell(at: int) -> str:
        column, row = divmod(at, len(cells[0]))
        return f"{place(row)}, {columns.headings[columns.sources[column]]}"

    for column in np.flatnonzero(columns.is_flag):
        flags = [TRUTHS.get(cell.strip().casefold(), cell) for cell in cells[column].to_numpy()]
        cells[column] = pa.chunked_array([flags])
    text = pa.chunked_array([chunk for column in cells for chunk in column.chunks])
    return read_numbers(text, separator, place_of_cell).reshape(len(cells), -1).T


def _check_labels(labels: pd.Index, columns: Columns, place: Place) -> None:
    if not 0 < len(labels) <= MAX_ROWS:
        raise InputError(
            f"The table has {len(labels):,} scenarios, and must have 1 to {MAX_ROWS:,}."
        )
    if labels.hasnans:
        raise InputError(f"{place(labels.isna().argmax())}: the scenario's name is blank.")
    again = np.flatnonzero(labels.duplicated()).tolist()
    for row, is_third in zip(again, labels[again].duplicated(), strict=True):
        if is_third or not _is_repeated_hour(labels[row]):
            raise InputError(
                f"{place(row)}: the scenario {labels[row]} appears twice. Each needs its own name."
            )
    columns.notes.extend([CLOCK_NOTE] if len(again) else [])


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


def _table(
    columns: Columns,
    labels: pd.Index,
    numbers: np.ndarray,
    outage_cells: Sequence[str],
    reader: OutageReader,
    place: Place,
) -> ScenarioTable:
    columns.check(numbers, place)
    codes, distinct = pd.factorize(np.array(outage_cells or [""] * len(labels), object))
    outages = []
    for cell in distinct:
        try:
            outages.append(reader.parse(cell))
        except InputError as error:
            raise InputError(f"{place(outage_cells.index(cell))}, outage: {error}") from error
    return ScenarioTable(columns, labels, numbers, *(rows[codes] for rows in as_arrays(outages)))
