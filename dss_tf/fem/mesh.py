"""A user's mesh, and the Poisson problem on it."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass
from functools import cached_property

import numpy as np
import scipy.sparse as sp
from scipy.sparse.csgraph import connected_components

from dss_tf.errors import InputError
from dss_tf.fem import finite_elements as elements

Field = Callable[[np.ndarray], np.ndarray]
WHOLE_BOUNDARY = "boundary"
FLAT = 1e-7  # A cell's measure, against that of a cube on its longest side.


@dataclass(frozen=True)
class Mesh:
    """Segments, triangles or tetrahedra. A point in no cell keeps its number.

    `groups` holds, by name, arrays of points, sides, faces or cells as rows of node numbers.
    `notes` are the doubts of the file's reader.
    """

    points: np.ndarray  # [N, 3]
    cells: np.ndarray
    groups: Mapping[str, list[np.ndarray]]
    notes: tuple[str, ...] = ()

    def __post_init__(self) -> None:
        if not np.isfinite(self.points).all():
            node = np.isfinite(self.points).all(axis=1).argmin()
            raise InputError(f"Node {node} of the mesh has the coordinates {self.points[node]}.")
        for rows in (self.cells, *(rows for group in self.groups.values() for rows in group)):
            if rows.size and (rows.min() < 0 or rows.max() >= len(self.points)):
                raise InputError("A cell of the mesh names a node that it does not have.")
        longest = np.ptp(self.points[self.cells], axis=1).max(axis=1) ** (self.cells.shape[1] - 1)
        flat = self.cells[elements.measures(self.points, self.cells) <= FLAT * longest]
        if len(flat):
            raise InputError(f"The cell on the nodes {flat[0].tolist()} is flat.")

    @cached_property
    def boundary(self) -> np.ndarray:
        return elements.boundary_facets(self.cells)

    def group(self, name: str) -> list[np.ndarray]:
        groups = {WHOLE_BOUNDARY: [self.boundary]} | dict(self.groups)
        alike = [name] if name in groups else [x for x in groups if x.lower() == name.lower()]
        if len(alike) != 1:
            raise InputError(f"The mesh has no group {name!r}. It has: {', '.join(groups)}.")
        return groups[alike[0]]

    def nodes_of(self, name: str) -> np.ndarray:
        return np.unique(np.concatenate([rows.ravel() for rows in self.group(name)]))

    def facets_of(self, name: str) -> np.ndarray:
        """A group of points stands for the boundary facets between them."""
        group, corners = self.group(name), self.cells.shape[1] - 1
        facets = [rows for rows in group if rows.shape[1] == corners]
        if not facets and all(rows.shape[1] == 1 for rows in group):
            facets = [self.boundary[np.isin(self.boundary, self.nodes_of(name)).all(axis=1)]]
        if not sum(map(len, facets)):
            raise InputError(f"The group {name!r} has no boundary facets for a Neumann value.")
        return distinct(np.vstack(facets))


def distinct(rows: np.ndarray) -> np.ndarray:
    """Gmsh 2.2 repeats an element for each group that it is in."""
    ordered = np.sort(rows, axis=1)
    order = np.lexsort(ordered.T)
    is_first = np.r_[True, (ordered[order[1:]] != ordered[order[:-1]]).any(axis=1)]
    return rows[np.sort(order[is_first[: len(rows)]])]


@dataclass(frozen=True)
class MeshSystem:
    matrix: sp.csr_array  # Of the free nodes.
    right: np.ndarray
    free: np.ndarray
    known: np.ndarray  # [N]: the Dirichlet values, and NaN at the other nodes.


def poisson_on(
    mesh: Mesh,
    source: Field,
    coefficient: Field,
    dirichlet: Mapping[str, Field],
    neumann: Mapping[str, Field],
) -> MeshSystem:
    """−∇·(k ∇u) = f, with u or the outward k ∂u/∂n given on groups.

    With no Dirichlet group, u is 0 on the boundary outside the Neumann groups. Otherwise the
    rest of the boundary is insulated. Where Dirichlet groups meet, the last one holds.
    """
    points, cells = mesh.points, mesh.cells
    inside = elements.quadrature(points, cells)
    conductivity = coefficient(inside)
    if (conductivity <= 0).any():
        point = inside[conductivity <= 0][0]
        raise InputError(f"The coefficient is not positive at {tuple(point.round(9).tolist())}.")
    matrix = elements.stiffness_matrix(points, cells, conductivity.mean(axis=1))
    load, known = elements.load_vector(points, cells, source(inside)), np.full(len(points), np.nan)

    flux_facets = [mesh.facets_of(name) for name in neumann]
    for facets, flux in zip(flux_facets, neumann.values(), strict=True):
        load += elements.load_vector(points, facets, flux(elements.quadrature(points, facets)))
    for name, value in dirichlet.items():
        nodes = mesh.nodes_of(name)
        known[nodes] = value(points[nodes])
    if not dirichlet:
        taken = {tuple(sorted(facet)) for facets in flux_facets for facet in facets.tolist()}
        known[mesh.boundary[[tuple(x) not in taken for x in mesh.boundary.tolist()]]] = 0

    is_used, is_known = np.bincount(cells.ravel(), minlength=len(points)) > 0, np.isfinite(known)
    part = connected_components(matrix, directed=False)[1]
    loose = points[is_used & ~np.isin(part, part[is_known])]
    if len(loose):
        raise InputError(
            f"The problem is singular: the part of the mesh around {tuple(loose[0].tolist())} "
            "has no Dirichlet value. Fix u on one of its groups with --dirichlet."
        )
    free = np.flatnonzero(is_used & ~is_known)
    return MeshSystem(
        matrix[free][:, free], (load - matrix @ np.nan_to_num(known))[free], free, known
    )
