"""Find a grid's elements by what users type: "line 3", "Load.12", or a kind and a name."""

import re
from collections import defaultdict
from collections.abc import Sequence
from fnmatch import fnmatchcase
from functools import cached_property

import pandas as pd

from dss_tf.errors import InputError, some_of
from dss_tf.power.model.grid import Grid, Stepped, joined

NAMING = ["kind", "id", "name"]
PUNCTUATION = re.compile(r"(?:[\s._:/()\[\]]|(?<=[^\W_])-)+")


def plain(text: str) -> str:
    """Lower case, with one space for each run of punctuation."""
    return PUNCTUATION.sub(" ", text.casefold()).strip()


def stepped_table(parts: Sequence[Stepped]) -> pd.DataFrame:
    return pd.DataFrame([part[:3] for part in parts], columns=NAMING)


def every_element(grid: Grid) -> pd.DataFrame:
    """Kind, id and name, by code. An element may have several codes."""
    buses = grid.buses.assign(kind="bus", id=grid.buses.index)
    tables = grid.branches, grid.devices, buses, grid.switches
    own = [table[NAMING].astype(object) for table in (*tables, stepped_table(grid.banks))]
    return joined(own).reset_index(drop=True)


class ElementFinder:
    """Over a table with kind, id and name. A number is always an id, and never a name."""

    def __init__(self, table: pd.DataFrame) -> None:
        self.table, self.rows = table, defaultdict[str, list[int]](list)
        for row, (kind, number) in enumerate(table[["kind", "id"]].values.tolist()):
            self.rows[f"{kind} {number}"].append(row)
        self.kinds = {plain(kind): kind for kind in table.kind.unique()}
        self.numbered = re.compile(rf"({'|'.join(self.kinds)}|) ?(\d{{1,18}})")

    @cached_property
    def _elements(self) -> dict[str, list]:
        values = self.table[NAMING].values.tolist()
        return {label: values[rows[0]] for label, rows in self.rows.items()}

    @cached_property
    def named(self) -> dict[str, dict[str, None]]:
        """An id that is text counts as a name too."""
        named: dict[str, dict[str, None]] = defaultdict(dict)
        for label, (kind, number, name) in self._elements.items():
            for own in filter(None, (name, number if isinstance(number, str) else "")):
                named[plain(own)][label] = named[plain(f"{kind} {own}")][label] = None
        return named

    def knows(self, text: str) -> bool:
        return text in self.rows or bool(self._matches(plain(text)))

    def find(self, text: str) -> tuple[str, list[int]]:
        """The element's label, and its rows: a three-winding transformer has three."""
        found = [text] if text in self.rows else self._matches(plain(text))
        if len(found) > 1:
            raise InputError(f"{text!r} may be {some_of(found)}. Name one of them.")
        if not found:
            ids = self.table.groupby("kind", sort=False).id.agg(["min", "max"])
            known = [f"{kind} {low} to {high}" for kind, low, high in ids.itertuples()]
            raise InputError(f"{text[:80]!r} is unknown. The grid has ids {', '.join(known)}.")
        return found[0], self.rows[found[0]]

    def matching(self, pattern: str) -> list[str]:
        """The labels of "load *", or of "load farm*", which looks at the names."""
        pattern = plain(pattern).replace("?", "[?]")
        if (kind := self.kinds.get(pattern.removesuffix("*").strip())) is not None:
            return [label for label, own in self._elements.items() if own[0] == kind]
        return [
            label
            for label, (kind, number, name) in self._elements.items()
            if any(fnmatchcase(plain(f"{kind} {own}"), pattern) for own in (number, name))
        ]

    def _matches(self, text: str) -> list[str]:
        if not (numbered := self.numbered.fullmatch(text)):
            return list(self.named.get(text, ()))
        kinds = [self.kinds[numbered[1]]] if numbered[1] else self.kinds.values()
        labels = [f"{kind} {int(numbered[2])}" for kind in kinds]
        labels += [f"bus B{numbered[2]}"] * (numbered[1] == "bus")  # pypowsybl's id for PSS/E's.
        return [label for label in labels if label in self.rows]
