"""The kinds of cell, under meshio's names and with their nodes in VTK's order."""

from collections.abc import Mapping
from dataclasses import dataclass

import numpy as np

Corners = tuple[int, ...]


@dataclass(frozen=True)
class Shape:
    """The corners of the reference cell, and the corners of each facet in scikit-fem's order."""

    corners: tuple[Corners, ...]
    facets: tuple[Corners, ...]


@dataclass(frozen=True)
class CellKind:
    """After its corners, a quadratic cell has a node in the middle of each of `middles`."""

    shape: Shape
    element: str  # In scikit-fem.
    facet: str
    middles: tuple[Corners, ...] = ()

    @property
    def nodes(self) -> list[Corners]:
        return [*((k,) for k in range(len(self.shape.corners))), *self.middles]

    @property
    def dimension(self) -> int:
        return len(self.shape.corners[0])

    @property
    def is_simplex(self) -> bool:
        return len(self.shape.corners) == self.dimension + 1

    @property
    def reference(self) -> np.ndarray:
        """The nodes' places in the reference cell."""
        return np.array([np.array(self.shape.corners)[list(x)].mean(axis=0) for x in self.nodes])

    @property
    def facet_nodes(self) -> np.ndarray:
        """For each facet, its nodes among the cell's, in the order of the facet's own kind."""
        place = {frozenset(corners): k for k, corners in enumerate(self.nodes)}
        own = KINDS[self.facet].nodes
        return np.array(
            [[place[frozenset(facet[k] for k in x)] for x in own] for facet in self.shape.facets]
        )


def _digits(text: str) -> tuple[Corners, ...]:
    return tuple(tuple(map(int, word)) for word in text.split())


LINE = Shape(_digits("0 1"), _digits("0 1"))
TRIANGLE = Shape(_digits("00 10 01"), _digits("01 12 02"))
QUAD = Shape(_digits("00 10 11 01"), _digits("01 12 23 03"))
TETRA = Shape(_digits("000 100 010 001"), _digits("012 013 023 123"))
CUBE = Shape(_digits("000 100 110 010 001 101 111 011"), _digits("0473 0321 0154 3762 4567 1265"))
CUBE_EDGES = _digits("01 12 23 30 45 56 67 74 04 15 26 37")
CUBE_MIDDLES = CUBE_EDGES + _digits("0374 1265 0154 3267 0123 4567 01234567")
KINDS = {
    "vertex": CellKind(Shape(((),), ()), "", ""),
    "line": CellKind(LINE, "ElementLineP1", "vertex"),
    "line3": CellKind(LINE, "ElementLineP2", "vertex", _digits("01")),
    "triangle": CellKind(TRIANGLE, "ElementTriP1", "line"),
    "triangle6": CellKind(TRIANGLE, "ElementTriP2", "line3", _digits("01 12 20")),
    "quad": CellKind(QUAD, "ElementQuad1", "line"),
    "quad8": CellKind(QUAD, "ElementQuadS2", "line3", _digits("01 12 23 30")),
    "quad9": CellKind(QUAD, "ElementQuad2", "line3", _digits("01 12 23 30 0123")),
    "tetra": CellKind(TETRA, "ElementTetP1", "triangle"),
    "tetra10": CellKind(TETRA, "ElementTetP2", "triangle6", _digits("01 12 20 03 13 23")),
    "hexahedron": CellKind(CUBE, "ElementHex1", "quad"),
    "hexahedron20": CellKind(CUBE, "ElementHexS2", "quad8", CUBE_EDGES),
    "hexahedron27": CellKind(CUBE, "ElementHex2", "quad9", CUBE_MIDDLES),
}
SIMPLICES = ("vertex", "line", "triangle", "tetra")


def first_equal(rows: np.ndarray) -> np.ndarray:
    """For each row, the position of the first one that has the same nodes in any order."""
    ordered = np.sort(rows, axis=1)
    order = np.lexsort(ordered.T)
    is_new = np.r_[True, (ordered[order[1:]] != ordered[order[:-1]]).any(axis=1)][: len(rows)]
    found = np.empty(len(rows), int)
    found[order] = order[is_new][np.cumsum(is_new) - 1]
    return found


def distinct(rows: np.ndarray) -> np.ndarray:
    """Gmsh 2.2 repeats an element for each group that it is in."""
    return rows[first_equal(rows) == np.arange(len(rows))]


def boundary_of(blocks: Mapping[str, np.ndarray]) -> np.ndarray:
    """The facets that belong to one cell only."""
    rows = np.vstack([x[:, own] for kind, x in blocks.items() for own in KINDS[kind].facet_nodes])
    return rows[np.bincount(first_equal(rows), minlength=len(rows)) == 1]


def is_among(rows: np.ndarray, others: np.ndarray) -> np.ndarray:
    """Whether each of `rows` has the nodes of one of `others`."""
    near = np.flatnonzero(np.isin(rows, others).all(axis=1))
    found = np.zeros(len(rows), bool)
    found[near] = first_equal(np.vstack([others, rows[near]]))[len(others) :] < len(others)
    return found
