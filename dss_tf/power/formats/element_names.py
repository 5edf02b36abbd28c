"""Find a grid's elements by what users type: "line 3", "Load.12", or a kind and a name."""

import re
from collections import defaultdict

import pandas as pd

from dss_tf.errors import InputError
from dss_tf.power.network import some_of

PUNCTUATION = re.compile(r"(?:[\s._:/()\[\]]|(?<=[^\W_])-)+")


def plain(text: str) -> str:
    """Lower case, with one space for each run of punctuation."""
    return PUNCTUATION.sub(" ", text.casefold()).strip()


class ElementFinder:
    """Over a `Network`'s devices or branches. A number is always an id, and never a name."""

    def __init__(self, table: pd.DataFrame) -> None:
        self.rows: dict[tuple[str, int], list[int]] = defaultdict(list)
        self.ids: dict[str, list[int]] = defaultdict(list)
        self.named: dict[str, list[tuple[str, int]]] = defaultdict(list)
        for row, (kind, number, name) in enumerate(table[["kind", "id", "name"]].values.tolist()):
            self.rows[kind, number].append(row)
            if len(self.rows[kind, number]) == 1:
                self.ids[kind].append(number)
                for text in (name, f"{kind} {name}") if name else ():
                    self.named[plain(text)].append((kind, number))
        self.kinds = {plain(kind): kind for kind in self.ids}
        self.numbered = re.compile(rf"({'|'.join(self.kinds)}|) ?(\d{{1,18}})")

    def knows(self, text: str) -> bool:
        return bool(self._matches(plain(text)))

    def find(self, text: str) -> tuple[str, list[int]]:
        """The element's label, and its rows: a three-winding transformer has three."""
        found = self._matches(plain(text))
        labels = [f"{kind} {number}" for kind, number in found]
        if len(found) > 1:
            raise InputError(f"{text!r} may be {some_of(labels)}. Name one of them.")
        if not found:
            known = [f"{kind} {min(ids)} to {max(ids)}" for kind, ids in self.ids.items()]
            raise InputError(f"{text[:80]!r} is unknown. The grid has ids {', '.join(known)}.")
        return labels[0], self.rows[found[0]]

    def _matches(self, text: str) -> list[tuple[str, int]]:
        if not (numbered := self.numbered.fullmatch(text)):
            return self.named.get(text, [])
        kinds = [self.kinds[numbered[1]]] if numbered[1] else self.ids
        return [(kind, int(numbered[2])) for kind in kinds if (kind, int(numbered[2])) in self.rows]
