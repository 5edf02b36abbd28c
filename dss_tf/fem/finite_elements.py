"""The integrals of −∇·(k ∇u) = f on any kind of cell, by scikit-fem.

The cells may lie in a space of more dimensions than their own, as a surface's triangles do.
"""

from collections.abc import Iterator
from functools import cached_property
from types import SimpleNamespace

import numpy as np
import scipy.sparse as sp
import skfem
from skfem.helpers import dot, grad

from dss_tf.errors import InputError
from dss_tf.fem.cells import KINDS

PAIRS_AT_A_TIME = 1_000_000  # Of a node and a quadrature point, which bounds the memory.

conduction = skfem.BilinearForm(lambda u, v, given: given.k * dot(grad(u), grad(v)))
exchange = skfem.BilinearForm(lambda u, v, given: given.k * u * v)
loading = skfem.LinearForm(lambda v, given: given.k * v)


class Cells:
    """Cells of one kind. Values are given at `places`, as `[cells, quadrature points]`.

    scikit-fem's own meshes must fill their space, and number their nodes themselves. This class
    is the mapping from the reference cell that it takes in their place.
    """

    def __init__(self, points: np.ndarray, rows: np.ndarray, kind: str) -> None:
        self.points, self.rows = points, rows
        self._kind = own = KINDS[kind]
        if not own.dimension:
            self._shapes, self.measure = np.ones((1, 1)), np.ones((len(rows), 1))
            return
        self._element = element = getattr(skfem, own.element)()
        self._rule = skfem.quadrature.get_quadrature(element.refdom, 5 if own.middles else 2)
        distances = np.abs(element.doflocs[:, None] - own.reference).sum(axis=2)
        self._order = distances.argmin(axis=1)  # From scikit-fem's nodes to ours.
        local = [element.lbasis(self._rule[0], k) for k in np.argsort(self._order)]
        self._shapes, self._slopes = (np.array(x) for x in zip(*local, strict=True))
        if own.is_simplex and not own.middles:
            self._slopes = self._slopes[..., :1]  # They are the same at every point.

    @property
    def places(self) -> np.ndarray:
        return self._shapes.T @ self.points[self.rows]

    def interpolated(self, at_nodes: np.ndarray) -> np.ndarray:
        return at_nodes[self.rows] @ self._shapes

    @cached_property
    def measure(self) -> np.ndarray:
        """Each quadrature point's share of its cell's length, area or volume."""
        return self.detDF() * self._rule[1]

    def matrix(self, form: skfem.BilinearForm, values: np.ndarray) -> sp.csr_array:
        if not self._kind.dimension:
            return sp.csr_array(sp.diags_array(self.vector(values)))
        return sp.csr_array(form.assemble(self._basis, k=np.array(values, float)))

    def vector(self, values: np.ndarray) -> np.ndarray:
        """∫ f φ_i."""
        if not self._kind.dimension:
            return np.bincount(self.rows[:, 0], values[:, 0], len(self.points))
        return loading.assemble(self._basis, k=np.array(values, float))

    @cached_property
    def _basis(self) -> skfem.CellBasis:
        dimension, element = self._kind.dimension, self._element
        mesh = SimpleNamespace(
            refdom=element.refdom, nelements=len(self.rows), dim=lambda: dimension
        )
        dofs = SimpleNamespace(element_dofs=self.rows.T[self._order], N=len(self.points))
        return skfem.CellBasis(
            mesh, element, self, quadrature=self._rule, dofs=dofs, disable_doflocs=True
        )

    @cached_property
    def _geometry(self) -> tuple[np.ndarray, np.ndarray]:
        """The Jacobian's pseudo-inverse, `[own axes, axes, cells, points]`, and its volume."""
        arms = self.points[self.rows] - self.points[self.rows[:, :1]]
        tangents = np.einsum("cnx,nap->cpax", arms, self._slopes, optimize=True)
        metric = tangents @ tangents.mT
        is_bad = (np.linalg.det(tangents[:, :1] @ tangents.mT) <= 0).any(axis=1)
        if is_bad.any():
            nodes = self.rows[is_bad][0].tolist()
            raise InputError(f"The cell on the nodes {nodes} is flat, or folds over itself.")
        inverse = np.linalg.solve(metric, tangents).transpose(2, 3, 0, 1)
        return np.ascontiguousarray(inverse), np.sqrt(np.linalg.det(metric))

    def F(self, *_: object, **__: object) -> np.ndarray:  # noqa: N802
        return np.moveaxis(self.places, -1, 0)

    def invDF(self, *_: object, **__: object) -> np.ndarray:  # noqa: N802
        inverse = self._geometry[0]
        return np.broadcast_to(inverse, (*inverse.shape[:-1], len(self._rule[1])))

    def detDF(self, *_: object, **__: object) -> np.ndarray:  # noqa: N802
        return self._geometry[1]


def in_batches(points: np.ndarray, rows: np.ndarray, kind: str) -> Iterator[tuple[slice, Cells]]:
    count = PAIRS_AT_A_TIME // rows.shape[1] ** 2
    for first in range(0, len(rows), count):
        yield (part := slice(first, first + count)), Cells(points, rows[part], kind)


def stiffness_matrix(
    points: np.ndarray, cells: np.ndarray, coefficient: np.ndarray | float = 1.0
) -> sp.csr_array:
    """∫ k ∇φ_i·∇φ_j on triangles, for a coefficient k that is constant on each."""
    values = np.broadcast_to(np.reshape(coefficient, (-1, 1)), cells.shape)
    return Cells(points, cells, "triangle").matrix(conduction, values)
