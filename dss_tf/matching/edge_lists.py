"""Edge lists and other short tables of names, as people save or type them."""

import ast
import re
from collections.abc import Hashable, Iterable
from pathlib import Path

from dss_tf._support.files.numbers import read_numbers
from dss_tf._support.files.tables import QUOTED, Row, Table, open_table, text_lines
from dss_tf.errors import InputError

Edge = tuple[str, str, dict[str, float]]
MAX_MEGABYTES = 32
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
VALUE = re.compile(r"[-+−]?[.,]?\d[\d.,eE+-]*$|\{")
HASHTAG = re.compile(r'(^|\s)"?#\S')


def require_file(path: Path) -> None:
    if not path.is_file():
        raise InputError(f"There is no file {path}.")
    if path.stat().st_size > MAX_MEGABYTES * 1e6:
        raise InputError(f"{path} is larger than {MAX_MEGABYTES} MB, which is the limit.")


def read_rows(
    path: Path, notes: list[str], names: Iterable[Hashable] = ()
) -> tuple[list[Row], str]:
    """The rows under any titles, and the separator. `names` are nodes that are known to exist."""
    require_file(path)
    written = list(text_lines(path))
    lines = ["\n" if COMMENT.match(line) else line for line in written]
    separator = open_table(path, [ATTRIBUTES.sub("", line) for line in lines]).separator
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
    rows = list(Table(path, separator, lines).rows())
    titles = next((at for at, (_, cells) in enumerate(rows) if len(cells) > 1), 0)
    notes += [f"{path}: line {line} is a title." for line, _ in rows[:titles]]
    return rows[titles:], separator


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


def read_edges(path: Path, header: bool | None, weight: str, notes: list[str]) -> list[Edge]:
    """Rows of source, target and perhaps a weight. What is decided on the way joins `notes`."""
    rows, separator = read_rows(path, notes)
    if not rows:
        return []
    first_line, top = rows[0]
    if len(top) < 2:
        raise InputError(
            f"{path}, line {first_line}: {top[0]!r} is one field, and an edge needs two. "
            "Separate fields by commas, semicolons, tabs or spaces."
        )
    if header is None:
        header = _has_header(path, rows)
        notes.append(f"{path}: line {first_line} is {'a header' if header else 'an edge'}.")
    (source, target), column, rows = (0, 1), 2 if len(top) > 2 else None, rows[header:]
    if header:
        source, target = named_ends(top) or (0, 1)
        others = {x.casefold(): at for at, x in enumerate(top) if x and at not in (source, target)}
        column = others.pop(weight.casefold(), None)
        if unused := ", ".join(top[at] for at in others.values()):
            notes.append(f"{path}: unused columns: {unused}. --weight NAME takes weights from one.")
    for line, cells in rows:
        where = f"{path}, line {line} has"
        if not header and len(cells) > 3:
            raise InputError(
                f"{where} {len(cells)} fields, and an edge is source, target and perhaps "
                "a weight. More columns need a header that names source and target."
            )
        if not max(source, target, column or 0) < len(cells) <= len(top):
            raise InputError(
                f"{where} {len(cells)} field(s), but line {first_line} has {len(top)}."
            )
        if not cells[source] or not cells[target]:
            raise InputError(f"{where} an empty name.")
    texts = {} if column is None else {line: _weight(cells[column], weight) for line, cells in rows}
    values = numbers_by_line(path, {at: x for at, x in texts.items() if x is not None}, separator)
    return [(x[source], x[target], {weight: values[at]} if at in values else {}) for at, x in rows]


def numbers_by_line(path: Path, cells: dict[int, str], separator: str) -> dict[int, float]:
    lines = list(cells)
    values = read_numbers([*cells.values()], separator, lambda at: f"{path}, line {lines[at]}")
    return dict(zip(lines, values.tolist(), strict=True))


def _weight(cell: str, name: str) -> str | None:
    """The cell itself, unless it is one of networkx's dictionaries."""
    try:
        value = ast.literal_eval(cell).get(name) if cell.startswith("{") else cell
    except (ValueError, SyntaxError, TypeError, AttributeError, RecursionError):
        value = cell
    return None if value is None else str(int(value) if isinstance(value, bool) else value)


def _has_header(path: Path, rows: list[Row]) -> bool:
    """Decide only on evidence: a word where a weight belongs, or names that are nodes or not."""
    line, top = rows[0]
    named = named_ends(top)
    if not named and len(rows) > 1 and named_ends(rows[1][1]):
        raise InputError(
            f"{path}, line {rows[1][0]} looks like the header. Remove the line above it, "
            "or pass --header or --no-header."
        )
    names = {top[column] for column in named or (0, 1)}
    again = next((row for row in rows[1:] if names.intersection(row[1])), None)
    if again and names <= set(again[1]) and named:
        raise InputError(f"{path}, line {again[0]} repeats the header. Remove it.")
    if not again and (named or not all(map(VALUE.match, top[2:]))):
        return True
    if not named and (again or len(top) > 2 or all(map(VALUE.match, top))):
        return False
    raise InputError(
        f"{path}, line {line} ({', '.join(top)}) could be a header or an edge. "
        "Pass --header or --no-header (in Python, header=True or False)."
    )
