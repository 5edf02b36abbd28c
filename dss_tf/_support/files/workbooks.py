"""One sheet of an Excel workbook, as rows of text."""

import zipfile
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path

import openpyxl

from dss_tf._support.files.delimited import Row
from dss_tf._support.files.foreign import read_isolated, reading
from dss_tf.errors import InputError

MAX_WORKBOOK_BYTES = 500_000_000  # Unpacked.
KIND = "an Excel workbook"
BETWEEN_CELLS = "\0"  # XML cannot hold it. A string a row takes far less memory than one a cell.


@dataclass(frozen=True)
class Sheet:
    name: str
    lines: list[tuple[int, str]]

    def rows(self) -> Iterator[Row]:
        return ((number, line.split(BETWEEN_CELLS)) for number, line in self.lines)


def read_sheet(path: Path, wanted: str) -> Sheet:
    """The visible sheet that is called `wanted`, or else the only one that holds anything."""
    with reading(path, KIND), zipfile.ZipFile(path) as archive:
        size = sum(part.file_size for part in archive.infolist())
    if size > MAX_WORKBOOK_BYTES:
        raise InputError(f"{path} unpacks to over {MAX_WORKBOOK_BYTES // 10**6} MB. Use CSV.")
    return Sheet(*read_isolated(_load_sheet, path, KIND, wanted, size=size))


def _load_sheet(path: Path, wanted: str) -> tuple[str, list[tuple[int, str]]]:
    with path.open("rb") as file:
        book = openpyxl.load_workbook(file, read_only=True, data_only=True)
        visible = [sheet for sheet in book.worksheets if sheet.sheet_state == "visible"]
        for sheet in visible:
            sheet.reset_dimensions()  # Some programs record them wrongly.
        used = [sheet for sheet in visible if any(map(any, sheet.values))]
        chosen = [sheet for sheet in used if _plain(sheet.title) == _plain(wanted)] or used
        if len(chosen) != 1:
            names = ", ".join(sheet.title for sheet in used)
            found = f"the sheets {names}. Name one {wanted!r}" if used else "no data"
            raise InputError(f"{path} has {found}.")
        rows = (["" if cell is None else str(cell) for cell in row] for row in chosen[0].values)
        return chosen[0].title, [
            (number, BETWEEN_CELLS.join(cells))
            for number, cells in enumerate(rows, 1)
            if any(map(str.strip, cells))
        ]


def _plain(name: str) -> str:
    return name.strip().lower().rstrip("s")
