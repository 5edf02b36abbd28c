"""Right-hand sides as text, with a column for each."""

import re
from pathlib import Path

import numpy as np

from dss_tf._support.files.numbers import read_numbers
from dss_tf._support.files.tables import Row, Table, open_table, text_lines
from dss_tf.errors import InputError

COMMENT = re.compile(r"\s*[#%]")
NUMERIC_START = re.compile(r"""["'\s]*[-+−]?([.,]?\d|nan\b|inf\b)""", re.IGNORECASE)
EMPTY_CORNER = re.compile(r'("")?[,;\t|].*\w|""\s')  # How pandas and R head an index column.
FIRST_CELL = re.compile(r"[^\s,;|].*[,;\t| ]")
INDEX_NAME = re.compile(r"|unnamed: 0|i|id|idx|index|no\.?|row|dof|node([ _]?id)?", re.IGNORECASE)
RIGHT_NAME = re.compile(r"(b|rhs)[ _]?\d*", re.IGNORECASE)
FORTRAN_EXPONENT = re.compile(r"(?<=[\d.])[dD](?=[-+]?\d+$)")


def read_columns(path: Path) -> np.ndarray:
    """Titles and headings are the lines before the first number; the row count checks that."""
    lines = [x if x.strip(' \t\n,;|"') else "\n" for x in text_lines(path, COMMENT)]
    start = _first_of_body(lines)
    heading = next((line for line in reversed(lines[:start]) if line.strip()), "")
    lines[:start] = ["\n"] * start
    table = open_table(path, lines)
    if not (rows := list(table.rows())):
        raise InputError(f"{path} holds no numbers.")
    headings = Table(path, table.separator, [heading.replace('""', "index").replace('"', "")])
    names, width = next((cells for _, cells in headings.rows()), []), len(rows[0][1])
    for number, cells in rows:
        if len(cells) != width:
            raise InputError(f"{path}, line {number} has {len(cells)} columns, not {width}.")
    if table.separator == "," and width == 2 and len(names) != 2:
        _refuse_decimal_commas(path, lines)
    # R quotes its row names, and may leave their column without a heading.
    is_by_r = len(names) == width - 1 and all(x.startswith('"') for x in lines if x.strip())
    has_index = width > 1 and (is_by_r or (len(names) == width and INDEX_NAME.fullmatch(names[0])))
    if has_index:
        _require_order(path, rows)
    cells = [cell.strip("'") for _, row in rows for cell in row[bool(has_index) :]]
    if re.search("[dD]", "".join(cells)):
        cells = [FORTRAN_EXPONENT.sub("e", cell) for cell in cells]
    width -= bool(has_index)
    values = read_numbers(cells, table.separator, lambda at: f"{path}, line {rows[at // width][0]}")
    values = values.reshape(len(rows), width)
    is_named = has_index or (len(names) == width and RIGHT_NAME.fullmatch(names[0]))
    counts = values[0, 0] in (0, 1) and (np.diff(values[:, 0]) == 1).all()
    if min(values.shape) > 1 and counts and not is_named:
        raise InputError(
            f"{path}: the first column counts the rows, so it may be an index or a right-hand "
            "side. Give the columns headings, and call that one index or b."
        )
    return values


def _first_of_body(lines: list[str]) -> int:
    for at, line in enumerate(lines):
        # An empty first cell heads an index, and is no indent, if the next line fills it.
        if EMPTY_CORNER.match(line) and FIRST_CELL.match(
            next(filter(str.strip, lines[at + 1 :]), "")
        ):
            return at + 1
        if NUMERIC_START.match(line):
            return at
    return len(lines)


def _refuse_decimal_commas(path: Path, lines: list[str]) -> None:
    if not any(re.search(r'[."]|,.*,|,[-+ ]', line) for line in lines):
        number, line = next(x for x in enumerate(lines, 1) if "," in x[1])
        raise InputError(
            f"{path}, line {number}: {line.strip()!r} may be one number or two. "
            "Use a decimal point, or give each column a heading."
        )


def _require_order(path: Path, rows: list[Row]) -> None:
    if all(cells[0].isdecimal() for _, cells in rows):
        falls = np.flatnonzero(np.diff([int(cells[0]) for _, cells in rows]) <= 0)
        if len(falls):
            raise InputError(
                f"{path}, line {rows[falls[0] + 1][0]}: the index does not rise. "
                "Put the rows in the order of the matrix's, and number them so."
            )
