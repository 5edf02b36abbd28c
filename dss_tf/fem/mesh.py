"""A user's mesh, with its named groups."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from functools import cached_property
from math import factorial
from typing import Self

import numpy as np
from numpy.typing import ArrayLike

from dss_tf.errors import InputError
from dss_tf.fem.cells import KINDS, SIMPLICES, boundary_of, distinct, is_among

WHOLE_BOUNDARY = "boundary"
FLAT = 1e-7  # A cell's measure, against that of a cube on its longest side.


def in_space(points: np.ndarray) -> np.ndarray:
    return np.pad(points.astype(float), ((0, 0), (0, 3 - points.shape[1])))


@dataclass(frozen=True)
class Mesh:
    """A point in no cell keeps its number.

    Attributes:
        points: `[N, 3]`.
        cells: rows of node numbers, in VTK's order.
        groups: by name, arrays of points, sides, faces or cells as rows of node numbers.
        notes: the doubts of the file's reader.
        kind: meshio's name for the cells, such as "quad". By default they are linear simplices.
        others: by their kind, the other cells of a mixed mesh.
    """

    points: np.ndarray
    cells: np.ndarray
    groups: Mapping[str, list[np.ndarray]]
    notes: tuple[str, ...] = ()
    kind: str | None = None
    others: Mapping[str, np.ndarray] = field(default_factory=dict)

    @classmethod
    def of(cls, points: ArrayLike, cells: ArrayLike) -> Self:
        """From simplices, or from quadrilaterals in a plane. Its only group is the boundary."""
        points, cells = np.asarray(points), np.asarray(cells)
        if points.ndim != 2 or points.shape[1] > 3 or points.dtype.kind not in "iuf":
            raise InputError(f"The points must be numbers, [nodes, 1 to 3], not {points.shape}.")
        if cells.ndim != 2 or cells.shape[1] < 2 or not len(cells) or cells.dtype.kind not in "iu":
            raise InputError(
                f"The cells must be rows of integers, not {cells.dtype} in the shape {cells.shape}."
            )
        kind = "quad" if (points.shape[1], cells.shape[1]) == (2, 4) else None
        return cls(in_space(points), cells.astype(np.int64), {}, kind=kind)

    def __post_init__(self) -> None:
        if not np.isfinite(self.points).all():
            node = np.isfinite(self.points).all(axis=1).argmin()
            raise InputError(f"Node {node} of the mesh has the coordinates {self.points[node]}.")
        for rows in (*self.blocks.values(), *(x for group in self.groups.values() for x in group)):
            if rows.size and (rows.min() < 0 or rows.max() >= len(self.points)):
                raise InputError("A cell names a node that the mesh lacks. Nodes count from 0.")
        for name, rows in self.blocks.items():
            if name not in KINDS or rows.shape[1] != len(KINDS[name].nodes):
                raise InputError(f"Cells of {rows.shape[1]} nodes are not of the kind {name!r}.")
            if KINDS[name].is_simplex:
                self._check_simplices(rows[:, : KINDS[name].dimension + 1])
        if len({KINDS[name].facet for name in self.blocks}) > 1:
            raise InputError(f"The mesh mixes {' and '.join(self.blocks)}, whose sides differ.")

    def _check_simplices(self, corners: np.ndarray) -> None:
        sides = self.points[corners[:, 1:]] - self.points[corners[:, :1]]
        cubes = np.ptp(self.points[corners], axis=1).max(axis=1) ** sides.shape[1]
        measures = np.sqrt(np.linalg.det(sides @ sides.mT).clip(0)) / factorial(sides.shape[1])
        if len(flat := corners[measures <= FLAT * cubes]):
            raise InputError(f"The cell on the nodes {flat[0].tolist()} is flat.")

    @property
    def blocks(self) -> dict[str, np.ndarray]:
        """All the cells, by their kind."""
        simplex = dict(enumerate(SIMPLICES, 1)).get(self.cells.shape[1], "simplex")
        return {self.kind or simplex: self.cells, **self.others}

    @property
    def facet_kind(self) -> str:
        return KINDS[next(iter(self.blocks))].facet

    @cached_property
    def boundary(self) -> np.ndarray:
        return boundary_of(self.blocks)

    def group(self, name: str) -> list[np.ndarray]:
        names = list(dict.fromkeys([WHOLE_BOUNDARY, *self.groups]))
        alike = [name] if name in names else [x for x in names if x.lower() == name.lower()]
        if len(alike) != 1:
            raise InputError(f"The mesh has no group {name!r}. It has: {', '.join(names)}.")
        return self.groups.get(alike[0]) or [self.boundary]

    def nodes_of(self, name: str) -> np.ndarray:
        return np.unique(np.concatenate([rows.ravel() for rows in self.group(name)]))

    def facets_in(self, name: str) -> np.ndarray:
        """There may be none. A group of points stands for the boundary facets between them."""
        group, width = self.group(name), len(KINDS[self.facet_kind].nodes)
        facets = [rows for rows in group if rows.shape[1] == width]
        if not facets and all(rows.shape[1] == 1 for rows in group):
            facets = [self.boundary[np.isin(self.boundary, self.nodes_of(name)).all(axis=1)]]
        return distinct(np.vstack([np.zeros((0, width), int), *facets]))

    def facets_of(self, name: str) -> np.ndarray:
        if not len(facets := self.facets_in(name)):
            raise InputError(
                f"The group {name!r} has no boundary facets for a Neumann or Robin value."
            )
        return facets

    def cells_of(self, name: str) -> dict[str, np.ndarray]:
        """For each kind, which of its cells are in the group."""
        found = {}
        for kind, rows in self.blocks.items():
            alike = [x for x in self.group(name) if x.shape[1] == rows.shape[1]]
            found[kind] = is_among(rows, np.vstack([rows[:0], *alike]))
        if not any(x.any() for x in found.values()):
            raise InputError(f"The group {name!r} has no cells, but only points or facets.")
        return found
