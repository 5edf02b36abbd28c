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


@dataclass(frozen=True)
class MeshSystem:
    matrix: sp.csr_array  # Of the free nodes.
    right: np.ndarray
    free: np.ndarray
    known: np.ndarray  # [N]: the Dirichlet values, and NaN at the other nodes.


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
    """

    def __init__(self, mesh: Mesh, given: Conditions) -> None:
        dirichlet, robin = given.dirichlet, given.robin
        self._mesh, self._dirichlet, points = mesh, list(dirichlet), mesh.points
        self._named = [*dirichlet, *given.neumann, *robin]
        self._surfaces = [self._neumann(*x) for x in given.neumann.items()]
        self._surfaces += [self._robin(name, *pair) for name, pair in robin.items()]
        known, self._fixed = np.full(len(points), np.nan), mesh.boundary[:0]
        for name, value in dirichlet.items():
            nodes = mesh.nodes_of(name)
            known[nodes] = value(points[nodes])
            self._fixed = distinct(np.vstack([self._fixed, mesh.facets_in(name)]))
        if not dirichlet and not robin:
            taken = np.vstack([self._fixed, *(x.facets.rows for x in self._surfaces)])
            self._fixed = mesh.boundary[~is_among(mesh.boundary, taken)]
            known[self._fixed] = 0

        is_driven = np.nan_to_num(known).any() or any(x.inflow.any() for x in self._surfaces)
        self.assumes_source = given.source is None and not is_driven
        source = as_field(int(self.assumes_source), "f") if given.source is None else given.source
        matrix, load = _in_the_cells(mesh, source, given.coefficient)
        is_used, is_held = matrix.diagonal() > 0, np.isfinite(known)
        for surface in self._surfaces:
            load += surface.facets.vector(surface.inflow)
            if surface.transfer.any():
                matrix += surface.facets.matrix(exchange, surface.transfer)
                is_held[surface.facets.rows[surface.transfer.any(axis=1)]] = True
        part = connected_components(matrix, directed=False)[1]
        if len(loose := points[is_used & ~np.isin(part, part[is_held])]):
            raise InputError(
                f"The problem is singular: the part of the mesh around {shown(loose[0])} has no "
                "Dirichlet value. Give one of its groups --dirichlet or --robin."
            )
        self._matrix, self._load, free = matrix, load, np.flatnonzero(is_used & np.isnan(known))
        right = (load - matrix @ np.nan_to_num(known))[free]
        self.system = MeshSystem(matrix[free][:, free], right, free, known)

    def graph(self) -> InteractionGraph:
        """For a problem with no Robin group. A node in no cell is held at the mean given value."""
        known = self.system.known
        held = np.setdiff1d(np.arange(len(known)), self.system.free)
        values = np.nan_to_num(known, nan=np.nanmean(known))
        return poisson_graph(self._matrix, self._load, held, values)

    def _neumann(self, name: str, inflow: Field) -> _Surface:
        facets = Cells(self._mesh.points, self._mesh.facets_of(name), self._mesh.facet_kind)
        return _Surface(facets, np.zeros(facets.measure.shape), inflow(facets.places))

    def _robin(self, name: str, transfer: Field, ambient: Field) -> _Surface:
        given = self._neumann(name, ambient)
        if ((h := transfer(places := given.facets.places)) < 0).any():
            raise InputError(f"h on {name} is negative at {shown(places[h < 0][0])}.")
        return _Surface(given.facets, h, h * given.inflow)

    def flux(self, solution: np.ndarray) -> dict[str, float]:
        """What flows out through each group that has a condition or lies on the boundary.

        Where u is given, that is what the nodes' equations lack, so the flows add up to the source
        exactly. A node shares it among its Dirichlet facets by their sizes.
        """
        mesh, fixed, solution = self._mesh, self._fixed, np.nan_to_num(solution)
        lacking = (self._load - self._matrix @ solution) * np.isfinite(self.system.known)
        sizes = Cells(mesh.points, fixed, mesh.facet_kind).measure.sum(axis=1)
        around = np.bincount(fixed.ravel(), np.repeat(sizes, fixed.shape[1]), len(solution))
        flows = [(fixed, sizes * (lacking[fixed] / around[fixed]).sum(axis=1))]
        flows += [(x.facets.rows, x.outflows(solution)) for x in self._surfaces]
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
