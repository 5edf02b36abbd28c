"""Rows of a CSV or Excel file as people save them: any usual separator, titles and empty rows."""

import re
import warnings
import zipfile
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from itertools import islice
from pathlib import Path

import numpy as np

from dss_tf.errors import InputError
from dss_tf.files.delimited import SEPARATORS, Row, split_rows, text_lines

HEADER_WITHIN = 50  # Rows.
MAX_ROWS = 1_000_000
MAX_WORKBOOK_BYTES = 500_000_000  # Unpacked.
WORKBOOKS = (".xlsx", ".xlsm")


@dataclass(frozen=True)
class TextTable:
    path: Path
    sheet: str | None  # Of a workbook.
    separator: str
    header_row: int  # 0 if no row has a heading that is known.
    header: list[str]
    count: int  # Of rows under the header that are not empty.

    def rows(self) -> Iterator[Row]:
        rows = _rows(self.path, self.sheet, self.separator)
        return (row for row in rows if row[0] > self.header_row)


def open_table(path: Path, is_heading: Callable[[str], bool], sheet_name: str) -> TextTable:
    """The header is the row, and its separator the one, that give the most known headings."""
    if not path.is_file():
        raise InputError(f"{path} is missing, or not a file.")
    if path.suffix.lower() in (".xls", ".xlsb", ".ods", ".numbers"):
        raise InputError(f"{path}: save it as .xlsx or CSV.")
    sheet = _choose_sheet(path, sheet_name) if path.suffix.lower() in WORKBOOKS else None
    best, chosen = 0, (",", 0, list[str]())
    for separator in dict.fromkeys("," + SEPARATORS) if sheet is None else ",":  # A tie is a comma.
        for number, cells in islice(_rows(path, sheet, separator), HEADER_WITHIN):
            known = sum(bool(cell) and is_heading(cell) for cell in cells)
            if known > best:
                best, chosen = known, (separator, number, [cell.strip() for cell in cells])
    rows = (row for row in _rows(path, sheet, chosen[0]) if row[0] > chosen[1])
    count = sum(1 for _ in islice(rows, MAX_ROWS + 1))
    if count > MAX_ROWS:
        raise InputError(f"{path} has more than the limit of {MAX_ROWS:,} rows.")
    return TextTable(path, sheet, *chosen, count)


def _rows(path: Path, sheet: str | None, separator: str) -> Iterator[Row]:
    if sheet is None:  # Under a wrong separator, any quotation mark is a stray one.
        return split_rows(path, text_lines(path), separator, strict=False)
    return (row for row in _sheet_rows(path, sheet) if any(map(str.strip, row[1])))


@contextmanager
def _workbook(path: Path) -> Iterator[dict]:
    import openpyxl

    try:
        with zipfile.ZipFile(path) as archive:
            if sum(part.file_size for part in archive.infolist()) > MAX_WORKBOOK_BYTES:
                raise ValueError(f"it unpacks to over {MAX_WORKBOOK_BYTES // 10**6} MB. Use CSV")
        with path.open("rb") as file:
            with warnings.catch_warnings(action="ignore"):  # About styles.
                book = openpyxl.load_workbook(file, read_only=True, data_only=True)
            yield {page.title: page for page in book.worksheets if page.sheet_state == "visible"}
    except (zipfile.BadZipFile, SyntaxError, ValueError, TypeError, LookupError, OSError) as error:
        raise InputError(f"{path} cannot be read as an Excel workbook: {error}.") from error


def _choose_sheet(path: Path, wanted: str) -> str:
    with _workbook(path) as sheets:
        used = [name for name, sheet in sheets.items() if any(map(any, sheet.values))]
    named = [name for name in used if name.strip().lower().rstrip("s") == wanted.rstrip("s")]
    if len(named or used) != 1:
        found = f"the sheets {', '.join(used)}. Name one {wanted!r}" if used else "no data"
        raise InputError(f"{path} has {found}.")
    return (named or used)[0]


def _sheet_rows(path: Path, name: str) -> Iterator[Row]:
    with _workbook(path) as sheets:
        sheets[name].reset_dimensions()  # Some programs record them wrongly.
        for number, cells in enumerate(sheets[name].values, 1):
            yield number, ["" if cell is None else str(cell) for cell in cells]


class NumberReader:
    """Reads a table's numbers, block by block. A table keeps to one decimal mark."""

    SPACED = re.compile(r"(?<=\d)[ '’\u00a0\u202f](?=\d{3}(?!\d))")
    GROUPED = re.compile(r"[-+]?[1-9]\d{0,2}([.,])\d{3}(?:(?:\1\d{3})+|(?:\1\d{3})*(?!\1)[.,]\d+)")
    THOUSANDS_OR_DECIMALS = re.compile(r"[-+]?[1-9]\d{0,2},\d{3}")

    def __init__(self, separator: str) -> None:
        self.comma_is_decimal = separator == ";"  # That is why spreadsheets write semicolons.
        self.marks: dict[str, str] = {}  # Where each decimal mark was first seen.

    def read(self, cells: list[str], place: Callable[[int], str]) -> np.ndarray:
        """`place` describes where a cell is."""
        text = "\0".join(cells)
        has_comma = "," in text
        if "_" not in text and not (has_comma and ("." in text or not self.comma_is_decimal)):
            try:
                values = np.array(text.replace(",", ".").split("\0") if has_comma else cells, float)
            except ValueError:
                values = np.zeros(0)
            if len(values) == len(cells) and np.isfinite(values).all():
                if (mark := "," if has_comma else ".") in text:
                    first = text.count("\0", 0, text.index(mark))
                    self._note_mark(mark, cells[first], place(first))
                return values
        cleaned = [self.SPACED.sub("", cell.strip().replace("−", "-")) for cell in cells]
        self.comma_is_decimal |= any(
            re.fullmatch(r"[-+]?\d*,\d+", cell) and not self.THOUSANDS_OR_DECIMALS.fullmatch(cell)
            for cell in cleaned
        )
        return np.array([self._number(cell, place, at) for at, cell in enumerate(cleaned)])

    def _number(self, cell: str, place: Callable[[int], str], at: int) -> float:
        if not cell:
            raise InputError(f"{place(at)} is blank. Give a number, or drop the whole column.")
        grouped = self.GROUPED.fullmatch(cell)
        bare = cell.replace(grouped[1], "") if grouped else cell
        if not re.fullmatch(r"[-+]?(\d+[.,]?\d*|[.,]\d+)([eE][-+]?\d+)?", bare):
            raise InputError(f"{place(at)} holds {cell[:40]!r}, which is not a number.")
        if not self.comma_is_decimal and self.THOUSANDS_OR_DECIMALS.fullmatch(cell):
            raise InputError(
                f"{place(at)} holds {cell!r}, whose comma may mark decimals or thousands. "
                "Write it with a decimal point and no thousands separator."
            )
        for mark in {".", ","} & set(bare) - set(self.marks):
            self._note_mark(mark, cell, place(at))
        if not np.isfinite(value := float(bare.replace(",", "."))):
            raise InputError(f"{place(at)} holds {cell[:40]!r}, which is too large.")
        return value

    def _note_mark(self, mark: str, cell: str, place: str) -> None:
        self.marks.setdefault(mark, f"{place} holds {cell.strip()!r}")
        if len(self.marks) > 1:
            raise InputError(
                f"{self.marks['.']}, and {self.marks[',']}. "
                "Use one decimal mark throughout, and no thousands separator."
            )
