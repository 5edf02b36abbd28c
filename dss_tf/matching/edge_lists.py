"""Edge lists and other short tables of names, as people save or type them."""

import ast
import math
import re
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path

from dss_tf.errors import InputError
from dss_tf.files.delimited import find_separator, split_rows, text_lines, without_trailing_blanks

END_NAMES = (
    ("source", "target"),
    ("from", "to"),
    ("src", "dst"),
    ("node1", "node2"),
    ("first", "second"),
)
# networkx ends each line of its own edge lists with a dictionary.
ATTRIBUTES = re.compile(r"\s(\{(?:'.*)?\})\s*$")
COMMENT = re.compile(r"\s*[#%](\s|$)")  # A name may be a hashtag.


@dataclass(frozen=True)
class Row:
    line: int
    cells: list[str]


@dataclass(frozen=True)
class Edge:
    line: int
    source: str
    target: str
    weight: float | None


def read_rows(path: Path) -> tuple[list[Row], str]:
    """The rows that hold anything, and the separator."""
    lines = list(text_lines(path, COMMENT))
    separator = find_separator(ATTRIBUTES.sub("", line) for line in lines)
    if separator == "|" and all(len(line.split()) != 1 for line in lines):
        separator = " "  # The bars are inside names, such as UniProt's.
    rows = split_rows(path, map(_spaced, lines) if separator == " " else lines, separator)
    return [Row(number, without_trailing_blanks(cells)) for number, cells in rows], separator


def _spaced(line: str) -> str:
    """A line of a list with blanks between the fields, where any # starts a comment."""
    if line.lstrip().startswith("#"):
        return "\n"
    return ATTRIBUTES.sub(lambda found: ' "' + found[1].replace('"', '""') + '"', line)


def named_ends(cells: list[str]) -> tuple[int, int] | None:
    """The columns of a header that are called source and target, or the like."""
    names = [re.sub(r"[\s_]", "", cell).casefold() for cell in cells]
    for source, target in END_NAMES:
        if source in names and target in names:
            return names.index(source), names.index(target)
    return None


def read_edges(path: Path, header: bool | None, weight: str, notes: list[str]) -> Iterator[Edge]:
    """Rows of source, target and perhaps a weight. What is decided on the way joins `notes`."""
    rows, separator = read_rows(path)
    if not rows:
        return
    top = rows[0]
    if len(top.cells) < 2:
        raise InputError(
            f"{path}, line {top.line}: {top.cells[0]!r} is one field, and an edge needs two. "
            "Remove a title, and separate fields by commas, semicolons, tabs or spaces."
        )
    if not named_ends(top.cells) and len(rows) > 1 and header is None and named_ends(rows[1].cells):
        raise InputError(
            f"{path}, line {rows[1].line} looks like the header. Remove the line above it, "
            "or pass --header or --no-header."
        )
    if header is None:
        header = _has_header(path, rows)
        notes.append(f"{path}: line {top.line} is {'a header' if header else 'an edge'}.")
    ends, weights = (0, 1), 2 if len(top.cells) > 2 else None
    if header:
        ends, weights = _columns(path, top, weight, notes)
    if separator == ";" and weights is not None:
        _require_one_decimal_mark(path, [row.cells[weights:][:1] for row in rows[header:]])
    needed = max(*ends, weights or 0) + 1
    for row in rows[header:]:
        where = f"{path}, line {row.line}"
        if not header and len(row.cells) > 3:
            raise InputError(
                f"{where} has {len(row.cells)} fields, and an edge is source, target and perhaps "
                "a weight. More columns need a header that names source and target."
            )
        if not needed <= len(row.cells) <= len(top.cells):
            raise InputError(
                f"{where} has {len(row.cells)} field(s), but line {top.line} has {len(top.cells)}."
            )
        source, target = (row.cells[column] for column in ends)
        if not source or not target:
            raise InputError(f"{where} has an empty name.")
        value = None if weights is None else _weight(row.cells[weights], weight, separator, where)
        yield Edge(row.line, source, target, value)


def _has_header(path: Path, rows: list[Row]) -> bool:
    """Decide only on evidence: a word where a weight belongs, or names that are nodes or not."""
    top = rows[0].cells
    named = named_ends(top)
    ends = named or (0, 1)
    names = {top[column] for column in ends}
    again = next((row for row in rows[1:] if names.intersection(row.cells)), None)
    if again and names <= set(again.cells) and named:
        raise InputError(f"{path}, line {again.line} repeats the header. Remove it.")
    if not again and (named or not all(map(_is_value, top[2:]))):
        return True
    if not named and (again or len(top) > 2 or all(map(_is_value, top))):
        return False
    raise InputError(
        f"{path}, line {rows[0].line} ({', '.join(top)}) could be a header or an edge. "
        "Pass --header or --no-header (in Python, header=True or False)."
    )


def _require_one_decimal_mark(path: Path, cells: list[list[str]]) -> None:
    """Beside 2,5 the point of 1.500 probably separates thousands."""
    if {".", ","} <= {mark for cell in cells for mark in "".join(cell)}:
        raise InputError(f"{path}: the weights have both a decimal point and a decimal comma.")


def _is_value(cell: str) -> bool:
    return bool(re.match(r"[-+]?[.,]?\d[\d.,eE+-]*$|\{", cell))


def _columns(
    path: Path, top: Row, weight: str, notes: list[str]
) -> tuple[tuple[int, int], int | None]:
    ends = named_ends(top.cells) or (0, 1)
    others = {cell.casefold(): at for at, cell in enumerate(top.cells) if cell and at not in ends}
    weights = others.pop(weight.casefold(), None)
    if others:
        unused = ", ".join(top.cells[at] for at in others.values())
        notes.append(f"{path}: unused columns: {unused}. --weight NAME takes weights from one.")
    return ends, weights


def _weight(cell: str, name: str, separator: str, where: str) -> float | None:
    try:
        if cell.startswith("{"):
            value = ast.literal_eval(cell).get(name)
        else:
            value = cell.replace(",", ".") if separator == ";" else cell
        if value is None or math.isfinite(value := float(value)):
            return value
    except (ValueError, SyntaxError, TypeError, AttributeError):
        pass
    raise InputError(f"{where}: the weight {cell!r} is not a finite number such as 2 or 0.5.")
