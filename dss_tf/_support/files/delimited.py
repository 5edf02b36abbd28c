"""Lines and rows of delimited text. Every reader of users' tables and lists is built on these."""

import csv
import re
from collections.abc import Iterable, Iterator
from itertools import islice
from pathlib import Path

from dss_tf.errors import InputError

SEPARATORS = "\t;,|"  # A cell is less likely to hold the earlier ones.
SAMPLE_LINES = 100
MAX_LINE = 20_000_000  # Characters.
EXCEL_HINT = re.compile(r"sep=.\s*$")
QUOTED = re.compile(r'"[^"]*"')
Row = tuple[int, list[str]]  # Its number in the file, and its cells.


def text_lines(path: Path, comment: re.Pattern[str] | None = None) -> Iterator[str]:
    """Comments and Excel's "sep=;" become blank lines, so that every line keeps its number."""
    with path.open(encoding="utf-8-sig") as file:
        try:
            for line in file:
                yield "\n" if EXCEL_HINT.match(line) or (comment and comment.match(line)) else line
        except UnicodeDecodeError as error:
            raise InputError(
                f'{path} is not UTF-8 text. Save it as UTF-8 (in Excel, "CSV UTF-8").'
            ) from error


def find_separator(lines: Iterable[str]) -> str:
    """The mark that most of the first lines have outside quotes, or else a space."""
    sample = [QUOTED.sub("", line) for line in islice(filter(str.strip, lines), SAMPLE_LINES)]
    usual = (x for x in SEPARATORS if 2 * sum(x in line for line in sample) > len(sample))
    return next(usual, " ")


def split_rows(
    path: Path, lines: Iterable[str], separator: str, strict: bool = True
) -> Iterator[Row]:
    """The rows that hold anything. A space stands for any run of spaces and tabs.

    `strict` refuses stray quotation marks.
    """
    if separator == " ":
        lines = (line.replace("\t", " ").strip() + "\n" for line in lines)
    csv.field_size_limit(max(csv.field_size_limit(), MAX_LINE))  # A wrong separator gives one cell.
    reader = csv.reader(lines, delimiter=separator, skipinitialspace=True, strict=strict)
    number = 1
    try:
        for cells in reader:
            if any(map(str.strip, cells)):
                yield number, cells
            number = reader.line_num + 1
    except csv.Error as error:
        raise InputError(f"{path}, line {number}: {error}. Check its quotation marks.") from error


def without_trailing_blanks(cells: list[str]) -> list[str]:
    """The cells, stripped, up to the last that holds anything."""
    cells = [cell.strip() for cell in cells]
    while cells and not cells[-1]:
        cells.pop()
    return cells
