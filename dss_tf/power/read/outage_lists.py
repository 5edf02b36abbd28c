"""Outages as users write them: "line 3", "line 3 + gen 1", a list, a file, or "n-1"."""

import os
import re
from collections.abc import Iterable, Sequence
from functools import cached_property
from itertools import zip_longest
from numbers import Integral
from pathlib import Path
from typing import NamedTuple

import numpy as np
import pandas as pd

from dss_tf._support.files.tables import open_table
from dss_tf.errors import InputError, some_of
from dss_tf.power.model.grid import NO_OUTAGE, NOWHERE, Grid
from dss_tf.power.model.wiring import BANK, CIRCUIT, SWITCH, file_states, first_codes
from dss_tf.power.read.element_names import ElementFinder, every_element, plain

EVERY_BRANCH, INTACT = "n-1", "intact"
HEADINGS = ("outage", "outages", "contingency", "contingencies")
JOINERS = re.compile("[+,;&]")
ROW_NUMBER = re.compile(r"(\d+)[.)]?\s*[,;\t|]\s*([^\s,;|].*)")
MAX_AT_ONCE = 100  # Branches in one outage.
INTERNAL = ("xward", "switch")  # Branches of the model that are not equipment of their own.
ONE_CIRCUIT = re.compile(r"one circuit of (.+)|(.+) circuit(?: ?([1-9]\d?))?", re.IGNORECASE)
KINDS = ["gen", "sgen", "ext_grid", "load", "storage", "shunt", "dcline", "bus"]
KINDS += ["switch", "coupler", "circuit"]
SYNONYMS = {"generator": "gen", "busbar": "bus", "ext grid": "ext_grid", "dc line": "dcline"}
OutageSource = str | os.PathLike[str] | int | Iterable[object] | None


class Outage(NamedTuple):
    label: str
    branches: tuple[int, ...]  # The codes of any elements.


NOTHING = Outage(INTACT, ())


class OutageReader:
    def __init__(self, grid: Grid) -> None:
        self.grid, self.known, self.notes = grid, dict[str, Outage](), list[str]()
        self.first = first_codes(grid)

    @cached_property
    def finder(self) -> ElementFinder:
        return ElementFinder(self.grid.branches)

    @cached_property
    def everything(self) -> ElementFinder:
        return ElementFinder(every_element(self.grid))

    def parse(self, text: str) -> Outage:
        parts = JOINERS.split(text)
        if len(parts) == 1:
            return self._element(text)
        if self._has_joined_names and self.everything.knows(text):
            return self._element(text)
        found = dict([self.known.get(part) or self._element(part) for part in parts])
        found.pop(INTACT, None)
        branches = tuple(sorted(sum(found.values(), ())))
        if len(branches) > MAX_AT_ONCE:
            raise InputError(f"An outage may take up to {MAX_AT_ONCE} branches.")
        return Outage(" + ".join(found), branches) if found else NOTHING

    @cached_property
    def _has_joined_names(self) -> bool:
        tables = self.grid.branches, self.grid.devices, self.grid.buses, self.grid.switches
        return any(JOINERS.search("".join(x["name"].tolist())) for x in tables)

    def _element(self, text: str) -> Outage:
        if text not in self.known:
            self.known[text] = self._find(text.strip())
        return self.known[text]

    def _find(self, text: str) -> Outage:
        """A bare name or number means a branch, if it can."""
        if text not in self.finder.rows and plain(text) in ("", INTACT, "none"):
            return NOTHING
        if self.finder.knows(text):
            label, rows = self.finder.find(text)
            is_part = label.startswith("xward")
            return Outage(label, tuple(self.everything.rows[label] if is_part else rows))
        if not self.everything.knows(text) and (circuit := ONE_CIRCUIT.fullmatch(text)):
            return self._circuit(circuit[1] or circuit[2], int(circuit[3] or 1))
        if text.isdecimal():
            self.finder.find(text)
        word, _, rest = plain(text).partition(" ")
        if not self.everything.knows(text) and word in (other := SYNONYMS | {"coupler": "switch"}):
            text = f"{other[word]} {rest}"
        label, rows = self.everything.find(text)
        return Outage(label, tuple(rows))

    def _circuit(self, branch: str, number: int) -> Outage:
        label, (row, *_) = self.finder.find(branch.strip())
        if number > (count := self.grid.branches.circuits.iloc[row]) or count == 1:
            raise InputError(
                f"{label} has {count} in parallel, and so no circuit {number} to lose."
            )
        code = self.first[CIRCUIT] + (number - 1) * len(self.grid.branches) + row
        return Outage(f"{label} circuit {number}", (int(code),))

    def read(self, source: OutageSource, also: Iterable[str] = ()) -> list[Outage]:
        """The intact grid, each outage of `source`, and then each element of the kinds `also`."""
        listed = self._listed(source)
        every = {outage.branches: outage for outage in (*listed, *self._every_of(also))}
        return list(every.values())

    def _listed(self, source: OutageSource) -> list[Outage]:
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
                raise InputError(f"{place}: {error}") from error
            if outage.branches and outage.branches in outages:
                raise InputError(f"{place}: {outage.label} is listed twice.")
            outages[outage.branches] = outage
        if self.grid.layout is not None:
            is_off = set(np.flatnonzero(~file_states(self.grid.layout)).tolist())
            if idle := [
                x.label for x in outages.values() if x.branches and is_off >= {*x.branches}
            ]:
                self.notes.append(f"Open or out of service in the grid already: {some_of(idle)}.")
        return list(outages.values())

    def _every_branch(self) -> list[Outage]:
        branches = self.grid.branches
        return _by_element(branches, self.grid.live & ~branches.kind.isin(INTERNAL).to_numpy())

    def _every_of(self, kinds: Iterable[str]) -> list[Outage]:
        words = [
            x for text in ([kinds] if isinstance(kinds, str) else kinds) for x in text.split(",")
        ]
        outages = []
        for kind in dict.fromkeys(map(_kind_of, words)):
            if not (own := self._circuits() if kind == "circuit" else self._in_service(kind)):
                self.notes.append(f"The grid has no {kind} to take out.")
            outages += own
        return outages

    def _circuits(self) -> list[Outage]:
        branches = self.grid.branches
        labels = branches.index[self.grid.live & (branches.circuits > 1)]
        return [self._circuit(label, 1) for label in labels]

    def _in_service(self, kind: str) -> list[Outage]:
        grid, table, switches = self.grid, self.everything.table, self.grid.switches
        is_supplied = (grid.buses.node != NOWHERE).to_numpy()
        is_on = np.r_[
            grid.live,
            grid.devices.node != NOWHERE,
            is_supplied,
            switches.closed.to_numpy(bool) & is_supplied[switches.point],
            np.array([x.in_service and is_supplied[x.places[0]] for x in grid.banks], bool),
        ]
        if kind == "coupler":
            is_on[self.first[SWITCH] : self.first[BANK]] &= switches.other != NOWHERE
        return _by_element(table, is_on & (table.kind == kind.replace("coupler", "switch")).values)


def _kind_of(word: str) -> str:
    names = {plain(kind): kind for kind in KINDS} | SYNONYMS
    for name in (text := plain(word), text.removesuffix("s"), text.removesuffix("es")):
        if name in names:
            return names[name]
    raise InputError(f"{word!r} is not a kind of outage. The kinds are {', '.join(KINDS)}.")


def _by_element(table: pd.DataFrame, chosen: np.ndarray) -> list[Outage]:
    rows, own = dict[str, list[int]](), table[chosen]
    for row, kind, number in zip(np.flatnonzero(chosen).tolist(), own.kind, own.id, strict=True):
        rows.setdefault(f"{kind} {number}", []).append(row)
    return [Outage(label, tuple(codes)) for label, codes in rows.items()]


def _is_path(text: str) -> bool:
    return os.path.isfile(text) or bool(re.search(r"\.[A-Za-z]{3,4}$", text))


def _is_one_element(item: object) -> bool:
    match item:
        case str() | Integral() | tuple((str(), Integral())):
            return True
    return False


def outage_text(item: object) -> str:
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
    table = open_table(path, is_heading=lambda cell: plain(cell) in HEADINGS, sheet="outages")
    columns = [at for at, cell in enumerate(table.header) if plain(cell) in HEADINGS]
    entries, numbered = [], {}
    for number, cells in table.rows():
        own = [cell for at, cell in enumerate(cells) if at in columns or at >= len(table.header)]
        if not (own := [cell for cell in own if cell]):
            raise InputError(f"{path}, row {number}: the outage is blank.")
        entries.append((f"{path}, row {number}", " + ".join(own)))
        if (len(own) > 1 or not columns) and (found := ROW_NUMBER.fullmatch(",".join(own))):
            numbered[entries[-1][0]] = (int(found[1]), found[2])
    if not entries:
        raise InputError(f"{path} lists no outage.")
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
