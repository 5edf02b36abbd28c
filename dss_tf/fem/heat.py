"""The problem −∇·(k ∇u) = f on a mesh: its linear system, and the flow through each group."""

from dataclasses import dataclass

import numpy as np
import scipy.sparse as sp
from scipy.sparse.csgraph import connected_components

from dss_tf.errors import InputError
from dss_tf.fem.cells import distinct, is_among
from dss_tf.fem.fields import Conditions, OnCells, Quantity, as_field, shown
from dss_tf.fem.finite_elements import Cells, conduction, exchange, in_batches
from dss_tf.fem.formulas import Field
from dss_tf.fem.mesh import WHOLE_BOUNDARY, Mesh
from dss_tf.graph import InteractionGraph
from dss_tf.linear.graphs import poisson_graph

TOUCHING = 1e-7  # Of the mesh's width.


@dataclass(frozen=True)
class _Surface:
    """Facets through which `transfer` × u − `inflow` flows out, at each quadrature point."""

    facets: Cells
    transfer: np.ndarray
    inflow: np.ndarray

    def outflows(self, solution: np.ndarray) -> np.ndarray:
        density = self.transfer * self.facets.interpolated(solution) - self.inflow
        return (density * self.facets.measure).sum(axis=1)


class HeatProblem:
    """On a group, u is given, or the outward k ∂u/∂n, or a Robin pair: −k ∂u/∂n = h (u − ambient).

    With no Dirichlet or Robin group, u is 0 on the boundary outside the Neumann groups. Otherwise
    the rest of the boundary is insulated. Where Dirichlet groups meet, the last one holds.
    With no source, f is 0, or 1 if u would then be 0 everywhere.

    Attributes:
        matrix, right: the system of the `free` nodes, for u − `offset`. Without that, a tolerance
            would be spent on the 293 of a temperature in kelvins.
    """

    def __init__(self, mesh: Mesh, given: Conditions) -> None:
        self._mesh, self._dirichlet, points = mesh, list(given.dirichlet), mesh.points
        self._named = [*given.dirichlet, *given.neumann, *given.robin]
        known, self._fixed = np.full(len(points), np.nan), mesh.boundary[:0]
        for name, value in given.dirichlet.items():
            nodes = mesh.nodes_of(name)
            known[nodes] = value(points[nodes])
            self._fixed = distinct(np.vstack([self._fixed, mesh.facets_in(name)]))
        self._surfaces = [self._neumann(*x) for x in given.neumann.items()]
        self._surfaces += [self._robin(name, *pair) for name, pair in given.robin.items()]
        if not given.dirichlet and not given.robin:
            taken = np.vstack([self._fixed, *(x.facets.rows for x in self._surfaces)])
            self._fixed = mesh.boundary[~is_among(mesh.boundary, taken)]
            known[self._fixed] = 0
        self._known, is_held = known, np.isfinite(known)
        self.assumes_source = given.source is None and not (
            known[is_held].any() or any(x.inflow.any() for x in self._surfaces)
        )
        source = as_field(int(self.assumes_source), "f") if given.source is None else given.source
        matrix, load = _in_the_cells(mesh, source, given.coefficient)

        cooled = [x for x in self._surfaces if x.transfer.any()]
        levels = [known[is_held], *([x.inflow.sum() / x.transfer.sum()] for x in cooled)]
        self.offset = float(np.median(x)) if len(x := np.concatenate(levels)) else 0.0
        for surface in self._surfaces:
            load += surface.facets.vector(surface.inflow - self.offset * surface.transfer)
        for surface in cooled:
            matrix += surface.facets.matrix(exchange, surface.transfer)
            is_held[surface.facets.rows[surface.transfer.any(axis=1)]] = True
        is_used = matrix.diagonal() > 0
        self._check_parts(connected_components(matrix, directed=False)[1], is_used, is_held)
        self._whole, self._load, self.free = matrix, load, np.flatnonzero(is_used & np.isnan(known))
        self.matrix = matrix[self.free][:, self.free]
        self.right = (load - matrix @ np.nan_to_num(known - self.offset))[self.free]

    def _check_parts(self, part: np.ndarray, is_used: np.ndarray, is_held: np.ndarray) -> None:
        """Parts may touch only where a named group says what happens between them."""
        mesh = self._mesh
        if np.ptp(part[is_used]):
            from scipy.spatial import KDTree

            meant = [mesh.nodes_of(x) for x in self._named if x.lower() != WHOLE_BOUNDARY]
            nodes = np.setdiff1d(mesh.boundary, np.concatenate([np.zeros(0, int), *meant]))
            reach = TOUCHING * np.ptp(mesh.points, axis=0).max()
            a, b = nodes[KDTree(mesh.points[nodes]).query_pairs(reach, output_type="ndarray").T]
            if len(touching := mesh.points[a[part[a] != part[b]]]):
                raise InputError(
                    f"Two parts of the mesh touch at {shown(touching[0])}, but share no node, so "
                    "nothing would flow between them. Merge their nodes (in Gmsh: Coherence), or "
                    "give a group on the contact a condition, such as a Neumann value of 0."
                )
        if len(loose := mesh.points[is_used & ~np.isin(part, part[is_held])]):
            raise InputError(
                f"The problem is singular: the part of the mesh around {shown(loose[0])} has no "
                "Dirichlet value. Give one of its groups --dirichlet or --robin."
            )

    def values(self, solution: np.ndarray) -> np.ndarray:
        """u at every node, from the system's solution. It is NaN at a node in no cell."""
        values = self._known.copy()
        values[self.free] = solution + self.offset
        return values

    def graph(self) -> InteractionGraph:
        """For a problem with no Robin group. A node in no cell is held at the mean given value."""
        held = np.setdiff1d(np.arange(len(self._known)), self.free)
        values = np.nan_to_num(self._known, nan=np.nanmean(self._known))
        return poisson_graph(self._whole, self._load, held, values)

    def _neumann(self, name: str, inflow: Field, kind: str = "Neumann") -> _Surface:
        facets = Cells(self._mesh.points, self._mesh.facets_of(name), self._mesh.facet_kind)
        if is_among(facets.rows, self._fixed).all():
            raise InputError(f"All of the group {name!r} has both a Dirichlet and a {kind} value.")
        return _Surface(facets, np.zeros(facets.measure.shape), inflow(facets.places))

    def _robin(self, name: str, transfer: Field, ambient: Field) -> _Surface:
        given = self._neumann(name, ambient, "Robin")
        if ((h := transfer(places := given.facets.places)) < 0).any():
            raise InputError(f"h on {name} is negative at {shown(places[h < 0][0])}.")
        return _Surface(given.facets, h, h * given.inflow)

    def flux(self, values: np.ndarray) -> dict[str, float]:
        """What flows out through each group that has a condition or lies on the boundary.

        Where u is given, that is what the nodes' equations lack, so the flows add up to the source
        exactly. A node shares it among its Dirichlet facets by their sizes.
        """
        mesh, fixed, solution = self._mesh, self._fixed, np.nan_to_num(values - self.offset)
        lacking = (self._load - self._whole @ solution) * np.isfinite(self._known)
        sizes = Cells(mesh.points, fixed, mesh.facet_kind).measure.sum(axis=1)
        around = np.bincount(fixed.ravel(), np.repeat(sizes, fixed.shape[1]), len(solution))
        flows = [(fixed, sizes * (lacking[fixed] / around[fixed]).sum(axis=1))]
        flows += [(x.facets.rows, x.outflows(values)) for x in self._surfaces]
        lacking[fixed], found = 0, {}
        for name in reversed(self._dirichlet):  # Nodes on no facet, such as a heated wire's.
            nodes = mesh.nodes_of(name)
            found[name], lacking[nodes] = lacking[nodes].sum(), 0
        flux = {}
        for name in dict.fromkeys([*self._named, *mesh.groups, WHOLE_BOUNDARY]):
            own = mesh.facets_in(name)
            if name in self._named or (len(own) and is_among(own, mesh.boundary).all()):
                through = sum(flow[is_among(rows, own)].sum() for rows, flow in flows)
                flux[name] = float(through + found.get(name, 0))
        return flux


def _in_the_cells(
    mesh: Mesh, source: Quantity, coefficient: Quantity
) -> tuple[sp.csr_array, np.ndarray]:
    sources = OnCells(mesh, source, "The source", default=0.0)
    conductivities = OnCells(mesh, coefficient, "The coefficient")
    matrix, load = sp.csr_array((len(mesh.points),) * 2), np.zeros(len(mesh.points))
    for kind, rows in mesh.blocks.items():
        for part, cells in in_batches(mesh.points, rows, kind):
            if ((k := conductivities(kind, part, cells)) <= 0).any():
                point = cells.places[k <= 0][0]
                raise InputError(f"The coefficient is not positive at {shown(point)}.")
            matrix += cells.matrix(conduction, k)
            load += cells.vector(sources(kind, part, cells))
    return matrix, load
