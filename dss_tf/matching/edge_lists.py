"""Edge lists and other short tables of names, as people save or type them."""

import ast
import math
import re
from collections.abc import Hashable, Iterable, Iterator
from dataclasses import dataclass
from pathlib import Path

from dss_tf._support.files.delimited import (
    QUOTED,
    find_separator,
    split_rows,
    text_lines,
    without_trailing_blanks,
)
from dss_tf._support.files.text_tables import NumberReader
from dss_tf.errors import InputError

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
HASHTAG = re.compile(r'(^|\s)"?#\S')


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


def read_rows(
    path: Path, notes: list[str] | None = None, names: Iterable[Hashable] = ()
) -> tuple[list[Row], str]:
    """The rows that hold anything, and the separator. `names` are nodes that are known to exist."""
    notes = [] if notes is None else notes
    written = list(text_lines(path))
    lines = ["\n" if COMMENT.match(line) else line for line in written]
    separator = find_separator(ATTRIBUTES.sub("", line) for line in lines)
    if separator == "|" and all(len(line.split()) != 1 for line in lines):
        separator = " "  # The bars are inside names, such as UniProt's.
    if separator == " ":
        lines = _without_hash_comments(path, list(map(_quote_attributes, lines)), names, notes)
    skipped = [at for at, line in enumerate(written) if line.strip() and not lines[at].strip()]
    if skipped:
        notes.append(
            f"{path}: skipped {len(skipped)} comment line(s), such as line {skipped[-1] + 1}: "
            f"{written[skipped[-1]].strip()[:40]!r}. Quote a name that starts with # or %."
        )
    rows = split_rows(path, lines, separator)
    return [Row(number, without_trailing_blanks(cells)) for number, cells in rows], separator


def _without_hash_comments(
    path: Path, lines: list[str], names: Iterable[Hashable], notes: list[str]
) -> list[str]:
    """Between blanks, "#rain alice" is a comment, unless names elsewhere are hashtags too."""
    hashed = {at for at, line in enumerate(lines) if line.lstrip().startswith("#")}
    if not hashed:
        return lines
    rest = [line for at, line in enumerate(lines) if at not in hashed and line.strip()]
    width = len(_words((rest or [lines[max(hashed)]])[0]))
    words = {at: _words(lines[at].lstrip()[1:]) for at in hashed}
    rows = {at for at in hashed if len(words[at]) == width and not named_ends(words[at])}
    has_hashtags = (
        not rest
        or any(map(HASHTAG.search, rest))
        or any(word.startswith("#") for at in rows for word in words[at][1:])
        or any(str(name).startswith("#") for name in names)
    )
    comments = hashed - rows if has_hashtags else hashed
    if kept := hashed - comments:
        notes.append(
            f"{path}: {len(kept)} line(s) start with a name such as #{words[min(kept)][0]}, and "
            "are not comments. A comment has a space after its #."
        )
    return ["\n" if at in comments else line for at, line in enumerate(lines)]


def _words(line: str) -> list[str]:
    return QUOTED.sub("_", line).split()


def _quote_attributes(line: str) -> str:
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
    rows, separator = read_rows(path, notes)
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
        require_clear_decimals(path, rows[header:], weights)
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
        value = None if weights is None else weight_of(row.cells[weights], weight, separator, where)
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


def require_clear_decimals(path: Path, rows: list[Row], column: int) -> None:
    """Between semicolons, the point of 1.500 may separate thousands."""
    cells = ["".join(row.cells[column : column + 1]) for row in rows]
    if {".", ","} <= set("".join(cells)):
        raise InputError(f"{path}: the numbers have both a decimal point and a decimal comma.")
    NumberReader(";").require_clear_points(cells, lambda at: f"{path}, line {rows[at].line}")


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


def weight_of(
    cell: str, name: str, separator: str, where: str, noun: str = "weight"
) -> float | None:
    try:
        if cell.startswith("{"):
            value = ast.literal_eval(cell).get(name)
        else:
            value = cell.replace(",", ".") if separator == ";" else cell
        if value is None or math.isfinite(value := float(value)):
            return value
    except (ValueError, SyntaxError, TypeError, AttributeError, OverflowError, RecursionError):
        pass
    raise InputError(f"{where}: the {noun} {cell[:40]!r} is not a finite number such as 2 or 0.5.")
