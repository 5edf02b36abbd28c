"""Gmsh's formats 2.2 and 4.1, as text or binary.

meshio keeps one group of each curve and misses those with a sign. Gmsh's own library would run
any script that a file holds.
"""

import mmap
import re
from collections import defaultdict
from collections.abc import Iterator
from pathlib import Path

import numpy as np

from dss_tf.fem.cells import KINDS
from dss_tf.fem.formats.contents import Contents, Numbering, numbered_group, require_known

HEADER = re.compile(rb"\$MeshFormat\s+(?:(2)(?:\.\d)?|(4)\.1) +([01]) +([48])[ \r]*\n")
SECTION = re.compile(rb"\s*\$(\w+)[ \r]*\n")
#: By Gmsh's number: the name and the number of nodes.
TYPES = {15: ("vertex", 1), 1: ("line", 2), 2: ("triangle", 3), 4: ("tetra", 4), 3: ("quad", 4)}
TYPES |= {5: ("hexahedron", 8), 6: ("wedge", 6), 7: ("pyramid", 5), 8: ("line3", 3)}
TYPES |= {9: ("triangle6", 6), 10: ("quad9", 9), 11: ("tetra10", 10), 16: ("quad8", 8)}
TYPES |= {12: ("hexahedron27", 27), 17: ("hexahedron20", 20)}
EDGES = [*range(9), 11, 13, 9, 16, 18, 19, 17, 10, 12, 14, 15]
#: Where Gmsh orders a cell's nodes otherwise than VTK does.
ORDERS = {11: [*range(8), 9, 8], 17: EDGES, 12: [*EDGES, 22, 23, 21, 24, 20, 25, 26]}
Nodes = tuple[np.ndarray, np.ndarray]  # Their numbers and coordinates.
#: A type, its rows of node numbers, and their groups: `[1, any]` for all the rows, or `[rows, 1]`.
Block = tuple[int, np.ndarray, np.ndarray]


def is_for_this_reader(path: Path) -> bool:
    """Not for other versions, ANSYS's .msh, or the marks that scikit-fem saves through meshio."""
    with path.open("rb") as file, mmap.mmap(file.fileno(), 0, access=mmap.ACCESS_READ) as data:
        return HEADER.search(data[:4096]) is not None and data.find(b'\n"skfem:') < 0


def read(path: Path) -> Contents:
    data = path.read_bytes()
    if not (header := HEADER.search(data)):
        raise ValueError("it is not in Gmsh's format 2.2 or 4.1")
    is_binary, width = header[3] == b"1", int(header[4])
    if is_binary and data[header.end()] != 1:
        raise ValueError("it is big-endian; save it as text")
    sections = _sections(data, header.start())
    if "PartitionedEntities" in sections:
        raise ValueError("it is partitioned; save it whole")
    if missing := {"Nodes", "Elements"} - set(sections):
        raise ValueError(f"it has no ${min(missing)} section")
    if header[1]:
        entities: dict[tuple[int, int], list[int]] = {}
        nodes = [_old_nodes(x, is_binary) for x in sections["Nodes"]]
        blocks = [x for text in sections["Elements"] for x in _old_elements(text, is_binary)]
    else:
        numbers = {
            name: [_Numbers(text, is_binary, width) for text in sections[name]]
            for name in ("Entities", "Nodes", "Elements")
        }
        entities = dict(x for stream in numbers["Entities"] for x in _entities(stream))
        nodes = [x for stream in numbers["Nodes"] for x in _nodes(stream)]
        blocks = [x for stream in numbers["Elements"] for x in _elements(stream, entities)]
    require_known(path, (TYPES[kind][0] for kind, rows, _ in blocks if len(rows)))
    contents = _contents(nodes, blocks, b"".join(sections["PhysicalNames"]))
    meshed = max((KINDS[kind].dimension for kind, _ in contents["cells"]), default=3)
    if meshed < max((dimension for dimension, _ in entities), default=0):
        raise ValueError(
            f"it has no cells in its {('curves', 'surfaces', 'volumes')[meshed]}. Mesh them, and "
            "put them in a physical group, or delete them if you mean only what bounds them"
        )
    return contents


def _contents(nodes: list[Nodes], blocks: list[Block], physical_names: bytes) -> Contents:
    listed = re.findall(r'(\d) +(\d+) +"?(.*?)"?[ \r]*\n', physical_names.decode())
    names = {(int(dimension), int(tag)): name for dimension, tag, name in listed}
    place = Numbering(np.concatenate([numbers for numbers, _ in nodes]).astype(int), "node")
    blocks = [block for block in blocks if len(block[1])]
    flat = place(np.concatenate([np.zeros(0, int), *(x.ravel() for _, x, _ in blocks)], dtype=int))
    pieces = np.split(flat, np.cumsum([rows.size for _, rows, _ in blocks], dtype=int))
    cells = [
        (TYPES[number][0], piece.reshape(x.shape)[:, ORDERS.get(number, slice(None))])
        for piece, (number, x, _) in zip(pieces, blocks, strict=False)
    ]
    top, groups = max((KINDS[kind].dimension for kind, _ in cells), default=0), []
    for (kind, rows), (_, _, signed) in zip(cells, blocks, strict=True):
        dimension, tags = KINDS[kind].dimension, np.abs(signed)  # A sign gives the orientation.
        for tag in np.unique(tags[tags > 0]).tolist():
            name = names.get((dimension, tag)) or numbered_group(tag, dimension == top)
            groups.append((name, rows if len(tags) == 1 else rows[tags[:, 0] == tag]))
    points = np.vstack([coordinates for _, coordinates in nodes])
    return Contents(points=points, cells=cells, groups=groups, notes=[])


def _sections(data: bytes, at: int) -> dict[str, list[bytes]]:
    sections = defaultdict(list)
    while opening := SECTION.match(data, at):
        name, closing = opening[1].decode(), b"$End" + opening[1]
        if (end := data.find(closing, opening.end())) < 0:
            raise ValueError(f"it is cut short in its ${name} section")
        sections[name].append(data[opening.end() : end])
        at = end + len(closing)
    return sections


class _Numbers:
    """A section's numbers, in turn."""

    def __init__(self, text: bytes, is_binary: bool, width: int = 8) -> None:
        self._left = np.frombuffer(text, np.uint8) if is_binary else np.fromstring(text, sep=" ")
        self._is_binary, self._size = is_binary, f"<i{width}"

    def take(self, kind: str, count: int) -> np.ndarray:
        length = count * np.dtype(kind).itemsize if self._is_binary else count
        if not 0 <= length <= len(self._left):
            raise ValueError("a section holds less than it declares")
        taken, self._left = self._left[:length], self._left[length:]
        return taken.view(kind) if self._is_binary else taken.astype(kind)

    def sizes(self, count: int) -> np.ndarray:
        return self.take(self._size, count)

    def size(self) -> int:
        return int(self.sizes(1)[0])

    def finish(self, declared: int, found: int) -> None:
        if declared != found or len(self._left) > 2 * self._is_binary:  # A line's end may follow.
            raise ValueError(f"a section declares {declared:,} entries, and holds another number")


def _entities(numbers: _Numbers) -> Iterator[tuple[tuple[int, int], list[int]]]:
    for dimension, count in enumerate(numbers.sizes(4)):
        for _ in range(count):
            tag = int(numbers.take("<i4", 1)[0])
            numbers.take("<f8", 6 if dimension else 3)  # Its bounding box.
            yield (dimension, tag), numbers.take("<i4", numbers.size()).tolist()
            if dimension:
                numbers.take("<i4", numbers.size())  # Its own boundary.


def _nodes(numbers: _Numbers) -> Iterator[Nodes]:
    (blocks, declared, _, _), found = numbers.sizes(4), 0
    for _ in range(blocks):
        (dimension, _, is_parametric), count = numbers.take("<i4", 3).tolist(), numbers.size()
        tags, width = numbers.sizes(count), 3 + dimension * is_parametric
        yield tags, numbers.take("<f8", count * width).reshape(count, width)[:, :3]
        found += count
    numbers.finish(declared, found)


def _elements(numbers: _Numbers, entities: dict[tuple[int, int], list[int]]) -> Iterator[Block]:
    (blocks, declared, _, _), found = numbers.sizes(4), 0
    for _ in range(blocks):
        (dimension, tag, kind), count = numbers.take("<i4", 3).tolist(), numbers.size()
        width = 1 + _corners(kind)
        rows = numbers.sizes(count * width).reshape(count, width)
        yield kind, rows[:, 1:], np.array([entities.get((dimension, tag), [])], int)
        found += count
    numbers.finish(declared, found)


def _old_nodes(text: bytes, is_binary: bool) -> Nodes:
    first, _, text = text.lstrip().partition(b"\n")
    numbers, count = _Numbers(text, is_binary), int(first)
    if is_binary:
        records = numbers.take("<i4,(3,)<f8", count)
        nodes = records["f0"], records["f1"]
    else:
        table = numbers.take("<f8", 4 * count).reshape(count, 4)
        nodes = table[:, 0], table[:, 1:]
    numbers.finish(count, count)
    return nodes


def _old_elements(text: bytes, is_binary: bool) -> Iterator[Block]:
    """A text record is (number, type, tag count, tags, nodes). A binary one is (type, count, tag
    count) and then as many of (number, tags, nodes). The first tag is the group."""
    first, _, text = text.lstrip().partition(b"\n")
    left = (
        np.frombuffer(text, "<i4", len(text) // 4)
        if is_binary
        else np.fromstring(text, int, sep=" ")
    )
    found = 0
    while len(left) >= 3:
        head = left[:3].tolist()
        kind, count, tags = head if is_binary else (head[1], 1, head[2])
        own = is_binary + tags + _corners(kind)
        if tags < 0 or not 3 < (length := 3 + count * own) <= len(left):
            raise ValueError("its $Elements section is damaged")
        records = _alike(left, length, slice(0 if is_binary else 1, 3))
        rows, left = records[:, 3:].reshape(-1, own)[:, int(is_binary) :], left[records.size :]
        yield kind, rows[:, tags:], rows[:, :1] * bool(tags)
        found += len(rows)
    if found != int(first) or len(left):
        raise ValueError(f"it declares {int(first):,} elements, and holds {found:,}")


def _alike(numbers: np.ndarray, length: int, head: slice) -> np.ndarray:
    """Some leading records of this length that begin as the first does."""
    records = numbers[: min(len(numbers) // length, 4096) * length].reshape(-1, length)
    differs = (records[:, head] != records[0, head]).any(axis=1)
    return records[: differs.argmax()] if differs.any() else records


def _corners(kind: int) -> int:
    if kind not in TYPES:
        raise ValueError(f"it has cells of Gmsh's type {kind}, which is unsupported")
    return TYPES[kind][1]
