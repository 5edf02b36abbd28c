"""The one place that opens a user's table: delimited text, or a sheet of a workbook."""

import csv
import re
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass, field, replace
from itertools import islice, zip_longest
from pathlib import Path

import numpy as np
import pyarrow as pa
import pyarrow.csv

from dss_tf._support.files.foreign import reading
from dss_tf.errors import InputError

SEPARATORS = "\t;,|"  # A cell is less likely to hold the earlier ones.
SAMPLE_LINES = 100
MAX_LINE = 2**24  # Characters.
EXCEL_HINT = re.compile(r"sep=.\s*$")
QUOTED = re.compile(r'"[^"]*"')
WORKBOOKS = (".xlsx", ".xlsm")
Row = tuple[int, list[str]]  # Its number in the file, and its cells.


@dataclass(frozen=True)
class Table:
    path: Path
    separator: str  # A space stands for any run of spaces and tabs.
    lines: Sequence[str] | None = field(default=None, repr=False)  # In place of the file's own.
    header: Sequence[str] = ()
    header_row: int = 0  # 0 if there is no header.

    def rows(self) -> Iterator[Row]:
        """Those under the header that hold anything, stripped, up to their last filled cell."""
        for number, cells in islice(self._records(), bool(self.header_row), None):
            cells = [cell.strip() for cell in cells]
            while cells and not cells[-1]:
                cells.pop()
            if cells:
                yield number, cells

    def columns(self) -> tuple[np.ndarray, list[pa.ChunkedArray]]:
        """The numbers of the `rows`, and their text by column, at least as wide as the header."""
        if self.lines is None and (cells := self._rectangle()) is not None:
            is_empty = np.ones(len(cells), bool)
            for column in cells.columns:
                if is_empty.any():
                    is_empty[is_empty] = [not x.strip() for x in column.filter(is_empty).to_numpy()]
            cells = cells.filter(~is_empty) if is_empty.any() else cells
            return self.header_row + 1 + np.flatnonzero(~is_empty), cells.columns
        rows = list(self.rows())
        columns = zip_longest(self.header, *(cells for _, cells in rows), fillvalue="")
        numbers = np.array([number for number, _ in rows], int)
        return numbers, [pa.chunked_array([column[1:]], pa.string()) for column in columns]

    def _rectangle(self) -> pa.Table | None:
        """None if the rows differ in length, as typed ones may, or a quotation is left open."""
        names = list(map(str, range(len(self.header))))
        try:
            cells = pyarrow.csv.read_csv(
                self.path,
                pyarrow.csv.ReadOptions(
                    skip_rows=self.header_row - 1, column_names=names, block_size=MAX_LINE
                ),
                pyarrow.csv.ParseOptions(delimiter=self.separator, ignore_empty_lines=False),
                pyarrow.csv.ConvertOptions(column_types=dict.fromkeys(names, pa.string())),
            )
        except pa.ArrowInvalid:
            return None
        return None if "\n" in cells[-1][-1].as_py() else cells[1:]

    def _records(self) -> Iterator[Row]:
        number = first = max(1, self.header_row)
        lines = islice(text_lines(self.path) if self.lines is None else self.lines, first - 1, None)
        spaced = (line.replace("\t", " ").strip() + "\n" for line in lines)
        csv.field_size_limit(max(csv.field_size_limit(), MAX_LINE))
        reader = csv.reader(
            spaced if self.separator == " " else lines,
            delimiter=self.separator,
            skipinitialspace=True,
            strict=True,
        )
        try:
            for cells in reader:
                yield number, cells
                number = first + reader.line_num
        except csv.Error as error:
            raise InputError(
                f"{self.path}, line {number}: {error}. Check its quotation marks."
            ) from error


def open_table(
    path: Path,
    lines: Sequence[str] | None = None,
    is_heading: Callable[[str], bool] | None = None,
    sheet: str = "",
) -> Table:
    """Find the separator, and the header if there are headings to look for.

    Parameters:
        lines: the `text_lines`, as the caller has edited them.
        is_heading: the header is the line that has most of these, and titles above it are
            skipped. Such a table's cells may hold spaces, so spaces separate nothing.
        sheet: the name to look for in a workbook that has several.
    """
    if path.suffix.lower() in (".xls", ".xlsb", ".ods", ".numbers"):
        raise InputError(f"{path}: save it as .xlsx or CSV.")
    if lines is None and path.suffix.lower() in WORKBOOKS:
        from dss_tf._support.files.workbooks import sheet_lines  # openpyxl is slow to import.

        lines = sheet_lines(path, sheet)
    numbered = enumerate(text_lines(path) if lines is None else lines, 1)
    sample = dict(islice(((at, line) for at, line in numbered if line.strip()), SAMPLE_LINES))
    header_row = _header_row(sample, is_heading) if is_heading else 0
    separator = _separator([sample[header_row]] if header_row else sample.values())
    is_comma = path.suffix.lower() in WORKBOOKS or (is_heading and separator == " ")
    table = Table(path, "," if is_comma else separator, lines, (), header_row)
    if not header_row:
        return table
    return replace(table, header=[cell.strip() for cell in next(table._records())[1]])


def text_lines(path: Path, comment: re.Pattern[str] | None = None) -> Iterator[str]:
    """Comments and Excel's "sep=;" become blank lines, so that every line keeps its number."""
    with reading(path, "text"), path.open(encoding="utf-8-sig") as file:
        try:
            for line in file:
                yield "\n" if EXCEL_HINT.match(line) or (comment and comment.match(line)) else line
        except UnicodeDecodeError as error:
            raise InputError(
                f'{path} is not UTF-8 text. Save it as UTF-8 (in Excel, "CSV UTF-8").'
            ) from error


def _header_row(sample: dict[int, str], is_heading: Callable[[str], bool]) -> int:
    most, header_row = 0, 0
    for number, line in sample.items():
        cells = [x for cell in re.split(f"[{SEPARATORS}]", line) if (x := cell.strip('" \r\n'))]
        if (known := sum(map(is_heading, cells))) > most:
            most, header_row = known, number
            if known == len(cells) > 1:  # No title is like that.
                break
    return header_row


def _separator(lines: Iterable[str]) -> str:
    """The mark that most of the lines have outside quotes, or else a space."""
    bare = [QUOTED.sub("_", line) for line in lines]
    usual = (x for x in SEPARATORS if 2 * sum(x in line for line in bare) > len(bare))
    return next(usual, " ")
