"""Abaqus input files: parts, their placed instances, and sets of nodes and of elements.

meshio keeps only the last block of nodes and of each set, and ignores instances.
"""

import re
from collections import defaultdict
from collections.abc import Iterator
from dataclasses import dataclass, field
from functools import cached_property
from pathlib import Path

import numpy as np

from dss_tf.fem.cells import KINDS
from dss_tf.fem.formats.contents import Contents, Numbering, check_unmarked_end, require_known

#: By their kind. Letters may follow. Heat elements start with a D; axisymmetric ones are not read.
TYPES = {
    "line": "T[23]D2|[BF][23]1|DC1D2|R2D2",
    "line3": "T[23]D3|B[23]2|DC1D3",
    "triangle": "CP[SE]3|[DA]C2D3|D?S3|STRI3|[RM]3D3",
    "triangle6": "CP[SE]6|[DA]C2D6|DS6|STRI65|M3D6",
    "quad": "CP[SE]4|[DA]C2D4|D?S4|S4R5|[RM]3D4",
    "quad8": "CP[SE]8|[DA]C2D8|D?S8|S8R5|M3D8",
    "quad9": "M3D9|S9R5",
    "tetra": "[DA]?C3D4",
    "tetra10": "[DA]?C3D10",
    "hexahedron": "[DA]?C3D8",
    "hexahedron20": "[DA]?C3D20",
}
INCLUDE = re.compile(
    rb'^\*include *, *input *= *"?([^"\r\n]*[^"\s]).*', re.IGNORECASE | re.MULTILINE
)
COMMENT = re.compile(r"^\*\*.*\n?", re.MULTILINE)
KEYWORD = re.compile(r"^[ \t]*\*((?:.*,[ \t]*\n(?=.*=)(?!\*))*.*)\n?", re.MULTILINE)
CLOSED = ("PART", "ASSEMBLY", "INSTANCE", "STEP")
# They make, move or join nodes and elements, so a reader that skipped them would give another mesh.
UNREAD = ("NGEN", "NFILL", "NCOPY", "NMAP", "ELGEN", "ELCOPY", "SYSTEM", "IMPORT", "TIE")


@dataclass
class _Card:
    keyword: str
    options: dict[str, str]
    text: str

    def numbers(self, kind: type) -> np.ndarray:
        return np.array(self.words(), kind)

    def words(self) -> list[str]:
        return [x for x in map(str.strip, self.text.replace("\n", ",").split(",")) if x]

    def rows(self) -> list[list[float]]:
        """A blank field is zero."""
        lines = (line.rstrip(", \t") for line in self.text.upper().replace("D", "E").splitlines())
        return [[float(x.strip() or 0) for x in line.split(",")] for line in lines if line]


@dataclass
class _Body:
    """A placed instance, or the nodes and elements outside any."""

    cards: list[_Card] = field(default_factory=list)
    placement: list[list[float]] = field(default_factory=list)
    first: int = 0  # The position of its first node among all.

    @cached_property
    def nodes(self) -> np.ndarray:
        """Rows of a number and three coordinates."""
        rows = [row for card in self.cards if card.keyword == "NODE" for row in card.rows()]
        nodes = np.array([[*row, 0, 0, 0][:4] for row in rows]).reshape(-1, 4)
        return np.column_stack([nodes[:, 0], _placed(nodes[:, 1:], self.placement)])

    @cached_property
    def elements(self) -> dict[str, np.ndarray]:
        """For each kind, rows of an element's number and the positions of its nodes."""
        tables = defaultdict(list)
        for card in self.cards:
            if card.keyword == "ELEMENT":
                rows = card.numbers(int).reshape(-1, _length(card))
                # Abaqus puts a segment's middle node in the middle.
                tables[_kind(card)].append(
                    rows[:, [0, 1, 3, 2]] if _kind(card) == "line3" else rows
                )
        stacked = {kind: np.vstack(x) for kind, x in tables.items()}
        return {
            kind: np.column_stack([x[:, 0], self.first + self._node(x[:, 1:])])
            for kind, x in stacked.items()
        }

    def members(self, keyword: str, numbers: np.ndarray) -> list[np.ndarray]:
        if keyword == "NSET":
            return [self.first + self._node(numbers)[:, None]]
        places, found = self._element(numbers), []
        for rows in self.elements.values():
            found.append(rows[places[(places >= 0) & (places < len(rows))], 1:])
            places = places - len(rows)
        return found

    def generated(self, card: _Card) -> np.ndarray:
        """A range may pass over numbers that are not in use."""
        known = (self._node if card.keyword == "NSET" else self._element).numbers
        chosen = [known[:0]]
        for first, last, step, *_ in ([*map(int, row), 1] for row in card.rows()):
            within = known[slice(*np.searchsorted(known, [first, last + 1]))]
            chosen.append(within[(within - first) % max(step, 1) == 0])
        return np.concatenate(chosen)

    @cached_property
    def _node(self) -> Numbering:
        return Numbering(self.nodes[:, 0].astype(int), "node")

    @cached_property
    def _element(self) -> Numbering:
        numbers = [np.zeros(0, int), *(rows[:, 0] for rows in self.elements.values())]
        return Numbering(np.concatenate(numbers), "element")


def expanded(path: Path, seen: set[Path] | None = None) -> bytes:
    """The file with those that it includes."""
    seen = set() if seen is None else seen
    if path.resolve() in seen or not path.is_file():
        raise ValueError(f"{path} is missing, or is included twice")
    seen.add(path.resolve())
    return INCLUDE.sub(lambda x: expanded(path.parent / x[1].decode(), seen), path.read_bytes())


def read(path: Path) -> Contents:
    cards = list(_cards(expanded(path).decode("utf-8-sig", "replace").replace("\r", "")))
    types = {
        x.options.get("TYPE", "none") for x in cards if x.keyword == "ELEMENT" and not _kind(x)
    }
    require_known(path, types)
    bodies, count = _bodies(cards), 0
    for body in bodies.values():
        body.first, count = count, count + len(body.nodes)
    contents = Contents(
        points=np.vstack([body.nodes[:, 1:] for body in bodies.values()]),
        cells=[(k, x[:, 1:]) for body in bodies.values() for k, x in body.elements.items()],
        groups=_groups(bodies),
        notes=[],
    )
    if cards and cards[-1].keyword == "ELEMENT":
        check_unmarked_end(path, contents)
    return contents


def _cards(text: str) -> Iterator[_Card]:
    pieces = KEYWORD.split(COMMENT.sub("", text))
    for line, data in zip(pieces[1::2], pieces[2::2], strict=True):
        keyword, *pairs = (option.partition("=") for option in line.split(","))
        options = {key.strip().upper(): value.strip().strip('"') for key, _, value in pairs}
        card = _Card("".join(keyword[0].upper().split()), options, data)
        is_cartesian = options.get("SYSTEM", "R").upper() == "R"
        if card.keyword in UNREAD and data.strip():
            raise ValueError(
                f"*{card.keyword} is not read; write out every node and element of one mesh"
            )
        if card.keyword in ("NODE", "ELEMENT") and ("INPUT" in options or not is_cartesian):
            raise ValueError(f"the options of *{line.strip()} are not read")
        yield card


def _bodies(cards: list[_Card]) -> dict[str, _Body]:
    """By the instance's name. The rest of the file comes last, with no name."""
    counts = [card.keyword for card in cards]
    if unclosed := [x for x in CLOSED if counts.count(x) != counts.count(f"END{x}")]:
        raise ValueError(f"it is cut short: a *{unclosed[0]} has no *END {unclosed[0]}")
    parts: dict[str, _Body] = {}
    bodies: dict[str, _Body] = {}
    current = rest = _Body()
    for card in cards:
        if card.keyword == "PART":
            current = parts[card.options["NAME"].upper()] = _Body()
        elif card.keyword == "INSTANCE":
            name, part = card.options["NAME"], parts.get(card.options.get("PART", "").upper())
            if part is None or name in bodies:
                raise ValueError(f"the instance {name} has no part, or is defined twice")
            current = bodies[name] = _Body(list(part.cards), card.rows())
        elif card.keyword in ("ENDPART", "ENDINSTANCE"):
            current = rest
        else:
            current.cards.append(card)
    if parts and not bodies:
        raise ValueError("it has a *PART and no *INSTANCE, so it is probably cut short")
    return bodies | {"": rest}


def _groups(bodies: dict[str, _Body]) -> list[tuple[str, np.ndarray]]:
    """A part's set is `instance.set`. Its bare name is all of those, if nothing else has it."""
    sets: dict[tuple[str, str], list[np.ndarray]] = defaultdict(list)
    spelled, bare = dict[str, str](), dict[str, str]()
    instances = {name.upper(): body for name, body in bodies.items()}
    for instance, body in bodies.items():
        for card in body.cards:
            keyword = {"NODE": "NSET", "ELEMENT": "ELSET"}.get(card.keyword, card.keyword)
            if keyword in ("NSET", "ELSET") and keyword in card.options:
                name = f"{instance}.{card.options[keyword]}".lstrip(".")
                owner = card.options.get("INSTANCE", instance).upper()
                found = _members(card, keyword, owner, instances, sets)
                sets[keyword, name.upper()] += found
                spelled.setdefault(name.upper(), name)
                bare[name.upper()] = card.options[keyword]
    taken, groups = set(spelled), []
    for (_, key), blocks in sets.items():
        groups += [(spelled[key], rows) for rows in blocks]
        if bare[key].upper() not in taken:
            groups += [(spelled.setdefault(bare[key].upper(), bare[key]), x) for x in blocks]
    return groups


def _members(
    card: _Card,
    keyword: str,
    owner: str,
    instances: dict[str, _Body],
    sets: dict[tuple[str, str], list[np.ndarray]],
) -> list[np.ndarray]:
    if owner not in instances:
        raise ValueError(f"it names the instance {owner}, and has none")
    body = instances[owner]
    if card.keyword == "NODE":
        return body.members(keyword, np.array([row[0] for row in card.rows()], int))
    if card.keyword == "ELEMENT":
        return body.members(keyword, card.numbers(int)[:: _length(card)])
    if "GENERATE" in card.options:
        return body.members(keyword, body.generated(card))
    is_of_elements = keyword == "NSET" and "ELSET" in card.options
    words = [card.options["ELSET"]] if is_of_elements else card.words()
    numbers, found = defaultdict(list), []
    for word in words:
        name = f"{owner}.{word}".lstrip(".").replace('"', "").upper()
        instance, _, number = name.rpartition(".")
        if number.isdecimal() and instance in instances:
            numbers[instance].append(int(number))
        elif (key := ("ELSET" if is_of_elements else keyword, name)) in sets:
            found += [rows.reshape(-1, 1) if is_of_elements else rows for rows in sets[key]]
        else:
            raise ValueError(f"it names the set {word}, and has none")
    return found + [
        x for at, own in numbers.items() for x in instances[at].members(keyword, np.array(own))
    ]


def _kind(card: _Card) -> str:
    """Empty for a type that is not read."""
    name = card.options.get("TYPE", "").upper()
    return next((kind for kind, x in TYPES.items() if re.fullmatch(f"({x})[A-Z]*", name)), "")


def _length(card: _Card) -> int:
    return 1 + len(KINDS[_kind(card)].nodes)


def _placed(points: np.ndarray, placement: list[list[float]]) -> np.ndarray:
    """A translation, and then a rotation, in degrees, about the line through two points."""
    for row in placement:
        if len(row) <= 3:
            points = points + [*row, 0, 0][:3]
            continue
        if len(row) != 7:
            raise ValueError("an instance's rotation needs two points and an angle")
        start, axis, angle = np.array(row[:3]), np.subtract(row[3:6], row[:3]), np.radians(row[6])
        axis, arms = axis / np.linalg.norm(axis), points - start
        along = np.outer(arms @ axis, axis)
        points = (
            start + along + (arms - along) * np.cos(angle) + np.cross(axis, arms) * np.sin(angle)
        )
    return points
