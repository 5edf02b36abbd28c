"""One sheet of an Excel workbook, as lines of comma-separated text."""

import zipfile
from pathlib import Path

import openpyxl

from dss_tf._support.files.foreign import read_isolated, reading
from dss_tf.errors import InputError

MAX_WORKBOOK_BYTES = 500_000_000  # Unpacked.
KIND = "an Excel workbook"


def sheet_lines(path: Path, wanted: str) -> list[str]:
    """Of the visible sheet that is called `wanted`, or else the only one that holds anything."""
    with reading(path, KIND), zipfile.ZipFile(path) as archive:
        size = sum(part.file_size for part in archive.infolist())
    if size > MAX_WORKBOOK_BYTES:
        raise InputError(f"{path} unpacks to over {MAX_WORKBOOK_BYTES // 10**6} MB. Use CSV.")
    return read_isolated(_load_sheet, path, KIND, wanted, size=size)


def _load_sheet(path: Path, wanted: str) -> list[str]:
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
        return [",".join(map(_quoted, row)) for row in chosen[0].values]


def _quoted(cell: object) -> str:
    return "" if cell is None else '"' + str(cell).replace('"', '""') + '"'


def _plain(name: str) -> str:
    return name.strip().lower().rstrip("s")
