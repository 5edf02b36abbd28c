"""The numbers of a text table."""

import re
from collections.abc import Callable

import numpy as np

from dss_tf.errors import InputError


class NumberReader:
    """Reads a table's numbers, block by block. A table keeps to one decimal mark."""

    SPACED = re.compile(r"(?<=\d)[ '’\u00a0\u202f](?=\d{3}(?!\d))")
    GROUPED = re.compile(r"[-+]?[1-9]\d{0,2}([.,])\d{3}(?:(?:\1\d{3})+|(?:\1\d{3})*(?!\1)[.,]\d+)")
    THOUSANDS_OR_DECIMALS = re.compile(r"[-+]?[1-9]\d{0,2},\d{3}")
    THOUSANDS_OR_POINT = re.compile(r"\s*[-+−]?[1-9]\d{0,2}\.\d{3}\s*")

    def __init__(self, separator: str) -> None:
        self.comma_is_decimal = separator == ";"  # That is why spreadsheets write semicolons.
        self.point_is_doubtful = separator == ";"  # Until a cell shows what it marks.
        self.marks: dict[str, str] = {}  # Where each decimal mark was first seen.

    def read(self, cells: list[str], place: Callable[[int], str]) -> np.ndarray:
        """`place` describes where a cell is."""
        values = self._values(cells, place)
        if self.point_is_doubtful and "." in self.marks:
            self.require_clear_points(cells, place)
        return values

    def require_clear_points(self, cells: list[str], place: Callable[[int], str]) -> None:
        """Refuse cells in which every point could separate thousands, as in 250.000."""
        dotted = [at for at, cell in enumerate(cells) if "." in cell]
        if dotted and all(self.THOUSANDS_OR_POINT.fullmatch(cells[at]) for at in dotted):
            raise InputError(
                f"{place(dotted[0])} holds {cells[dotted[0]].strip()!r}, whose point is ambiguous: "
                "it may mark decimals or thousands. Between semicolons, write decimal commas and "
                "no thousands separator."
            )
        self.point_is_doubtful &= not dotted

    def _values(self, cells: list[str], place: Callable[[int], str]) -> np.ndarray:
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
        marks = {".", ","}
        # 1.200.000 has no decimal mark, yet shows that the table's is the comma.
        for mark in (marks - {grouped[1]} if grouped else marks & set(bare)) - set(self.marks):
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
