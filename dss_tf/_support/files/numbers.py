"""Numbers as people write them: with a decimal point or comma, and perhaps grouped by thousands."""

import re
from collections.abc import Callable, Sequence
from contextlib import suppress

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from dss_tf.errors import InputError

PLAIN = r"^-?(\d+[.,]?\d*|[.,]\d+)([eE][-+]?\d+)?$"
DOUBTFUL = r"^-?[1-9]\d{0,2}[.,]\d{3}$"  # Its mark may separate decimals or thousands.
SPACED = re.compile(r"(?<=\d)[ '’\u00a0\u202f](?=\d{3}(?!\d))")
GROUPED = re.compile(r"-?[1-9]\d{0,2}([.,])\d{3}(?:(?:\1\d{3})+|(?:\1\d{3})*(?!\1)[.,]\d+)")


def read_numbers(
    cells: Sequence[str] | pa.ChunkedArray, separator: str, place: Callable[[int], str]
) -> np.ndarray:
    """All the numbers of one table, which keeps to one decimal mark. `place` names a cell."""
    text = cells if isinstance(cells, pa.ChunkedArray) else pa.chunked_array([cells], pa.string())
    if separator != ";":  # Spreadsheets write semicolons where a point separates thousands.
        with suppress(pa.ArrowInvalid):
            if np.isfinite(values := text.cast(pa.float64()).to_numpy()).all():
                return values
    plain = pc.utf8_trim_whitespace(text)
    is_odd = ~pc.match_substring_regex(plain, PLAIN).to_numpy()
    if is_odd.any():
        odd = zip(np.flatnonzero(is_odd).tolist(), plain.filter(is_odd).to_pylist(), strict=True)
        respelled = pa.array([_respelled(cell, place, at) for at, cell in odd])
        plain = pc.replace_with_mask(plain, is_odd, respelled)

    def quoted(is_meant: np.ndarray) -> str:
        at = int(is_meant.argmax())
        return f"{place(at)} holds {text[at].as_py().strip()[:40]!r}"

    points, commas = (pc.match_substring(plain, mark).to_numpy() for mark in ".,")
    if points.any() and commas.any():
        raise InputError(
            f"{quoted(points)}, and {quoted(commas)}. "
            "Use one decimal mark throughout, and no thousands separator."
        )
    foreign, own = (points, "comma") if separator == ";" else (commas, "point")
    if foreign.any() and pc.all(pc.match_substring_regex(plain.filter(foreign), DOUBTFUL)).as_py():
        raise InputError(
            f"{quoted(foreign)}, which is ambiguous: its mark may separate decimals or thousands. "
            f"Write it with a decimal {own} and no thousands separator."
        )
    values = pc.replace_substring(plain, ",", ".").cast(pa.float64()).to_numpy()
    if np.isinf(values).any():
        raise InputError(f"{quoted(np.isinf(values))}, which is too large.")
    return values


def _respelled(cell: str, place: Callable[[int], str], at: int) -> str:
    """A `PLAIN` number that shows its decimal mark: 1.200.000 becomes 1200000,0."""
    if not cell:
        raise InputError(f"{place(at)} is blank. Give a number, or drop the whole column.")
    bare = SPACED.sub("", re.sub(r"^\+(?!-)", "", cell.replace("−", "-")))
    if grouped := GROUPED.fullmatch(bare):
        bare, mark = bare.replace(grouped[1], ""), ".,".replace(grouped[1], "")
        bare += "" if mark in bare else f"{mark}0"
    if not re.fullmatch(PLAIN, bare, re.ASCII):
        raise InputError(f"{place(at)} holds {cell[:40]!r}, which is not a number.")
    return bare
