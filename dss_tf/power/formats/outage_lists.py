"""Outages as users write them: "line 3", "line 3 + trafo 1", a list, a file, or "n-1"."""

import os
import re
from collections.abc import Iterable, Sequence
from functools import cached_property
from itertools import zip_longest
from numbers import Integral
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from dss_tf.errors import InputError
from dss_tf.files.text_tables import open_table
from dss_tf.power.formats.element_names import ElementFinder, plain
from dss_tf.power.network import NO_OUTAGE, Network

EVERY_BRANCH, INTACT = "n-1", "intact"
HEADINGS = ("outage", "outages", "contingency", "contingencies")
JOINERS = re.compile("[+,;&]")
ROW_NUMBER = re.compile(r"\s*(\d+)[.)]?\s*[,;\t|]\s*([^\s,;|].*)")
MAX_AT_ONCE = 100  # Branches in one outage.
INTERNAL = ("xward", "switch")  # Branches of the model that are not equipment of their own.


class Outage(NamedTuple):
    label: str
    branches: tuple[int, ...]


NOTHING = Outage(INTACT, ())


class OutageReader:
    def __init__(self, network: Network) -> None:
        self.network, self.known = network, dict[str, Outage]()
        self.has_joined_names = any(map(JOINERS.search, network.branches["name"]))

    @cached_property
    def finder(self) -> ElementFinder:
        return ElementFinder(self.network.branches)

    def parse(self, text: str) -> Outage:
        parts = JOINERS.split(text)
        if len(parts) == 1 or (self.has_joined_names and self.finder.knows(text)):
            return self._element(text)
        found = dict(element for part in parts if (element := self._element(part)).branches)
        branches = tuple(sorted(sum(found.values(), ())))
        if len(branches) > MAX_AT_ONCE:
            raise InputError(f"An outage may take up to {MAX_AT_ONCE} branches.")
        return Outage(" + ".join(found), branches) if found else NOTHING

    def _element(self, text: str) -> Outage:
        if text not in self.known:
            if plain(text) in ("", INTACT, "none"):
                return NOTHING
            label, rows = self.finder.find(text.strip())
            self.known[text] = Outage(label, tuple(rows))
        return self.known[text]

    def read(self, source: Any) -> list[Outage]:
        """The intact grid, and then each outage of `source`."""
        if isinstance(source, str) and plain(source) == plain(EVERY_BRANCH):
            return [NOTHING, *self._every_branch()]
        if isinstance(source, os.PathLike) or (isinstance(source, str) and _is_path(source)):
            entries = _file_entries(Path(source))
        else:
            items = [source] if _is_one_element(source) else source
            if not isinstance(items, Iterable):
                raise InputError(f'outages must be "{EVERY_BRANCH}", a list or a path: {source!r}.')
            entries = [(f"Outage {at}", outage_text(item)) for at, item in enumerate(items, 1)]
        outages: dict[tuple[int, ...], Outage] = {(): NOTHING}
        for place, text in entries:
            try:
                outage = self.parse(text)
            except InputError as error:
                raise InputError(f"{place}: {error} Only branches can be taken out.") from error
            if outage.branches and outage.branches in outages:
                raise InputError(f"{place}: {outage.label} is listed twice.")
            outages[outage.branches] = outage
        return list(outages.values())

    def _every_branch(self) -> list[Outage]:
        branches, rows = self.network.branches, dict[str, list[int]]()
        for row in np.flatnonzero(self.network.live & ~branches.kind.isin(INTERNAL)).tolist():
            rows.setdefault(" ".join(branches.index[row].split()[:2]), []).append(row)
        return [Outage(label, tuple(own)) for label, own in rows.items()]


def _is_path(text: str) -> bool:
    return os.path.isfile(text) or bool(re.search(r"\.[A-Za-z]{3,4}$", text))


def _is_one_element(item: Any) -> bool:
    is_pair = isinstance(item, tuple) and len(item) == 2 and isinstance(item[1], Integral)
    return isinstance(item, str | Integral) or (is_pair and isinstance(item[0], str))


def outage_text(item: Any) -> str:
    """From "line 3", ("line", 3), or a list of those that fail together."""
    if _is_one_element(item):
        return " ".join(map(str, item)) if isinstance(item, tuple) else str(item)
    if isinstance(item, Iterable):
        return " + ".join(map(outage_text, item))
    if isinstance(item, float) and item.is_integer():  # pandas makes floats of ids beside blanks.
        return str(int(item))
    return "" if item is None or str(item) in ("nan", "<NA>") else str(item)


def _file_entries(path: Path) -> list[tuple[str, str]]:
    """One outage a row: in the column headed "outage", or else in all of the row's cells."""
    table = open_table(path, lambda cell: plain(cell) in HEADINGS, "outages")
    columns = [at for at, cell in enumerate(table.header) if plain(cell) in HEADINGS]
    if not table.count:
        raise InputError(f"{path} lists no outage.")
    entries, numbered = [], {}
    for number, cells in table.rows():
        own = [cell for at, cell in enumerate(cells) if at in columns or at >= len(table.header)]
        if not (own := [cell for cell in own if cell.strip()]):
            raise InputError(f"{path}, row {number}: the outage is blank.")
        entries.append((f"{path}, row {number}", " + ".join(own)))
        if (len(own) > 1 or not columns) and (found := ROW_NUMBER.fullmatch(",".join(own))):
            numbered[entries[-1][0]] = (int(found[1]), found[2])
    return _without_row_numbers(entries, numbered)


def _without_row_numbers(
    entries: list[tuple[str, str]], numbered: dict[str, tuple[int, str]]
) -> list[tuple[str, str]]:
    """A bare number in a row's first cell may count the rows, or be a branch's id."""
    named = [place for place, (_, rest) in numbered.items() if re.search(r"[^\W\d]", rest)]
    numbers = [number for number, _ in numbered.values()]
    if len(named) == len(entries) == len(set(numbers)):
        return [(place, rest) for place, (_, rest) in numbered.items()]
    counts_rows = len(numbers) == len(entries) > 1 and set(np.diff(numbers)) == {1}
    if named or counts_rows:
        raise InputError(
            f"{(named or list(numbered))[0]}: the first number may count the rows, or be a branch. "
            'Head the columns "number,outage", or join branches that fail together with +.'
        )
    return entries


def as_arrays(outages: Sequence[Outage]) -> tuple[np.ndarray, np.ndarray]:
    """The labels, and `[outages, most branches]` filled with NO_OUTAGE."""
    labels, branches = zip(*outages, strict=True)
    columns = list(zip_longest(*branches, fillvalue=NO_OUTAGE)) or [(NO_OUTAGE,) * len(outages)]
    return np.array(labels, object), np.array(columns, np.int64).T
