"""Piecewise-linear elements for −∇·(k ∇u) = f on segments, triangles and tetrahedra.

The cells may lie in a space of more dimensions than their own, as a surface's triangles do.
"""

import math

import numpy as np
import scipy.sparse as sp
import skfem
from skfem.models import laplace

MESHES = {2: skfem.MeshLine1, 3: skfem.MeshTri1, 4: skfem.MeshTet1}


def _metric(points: np.ndarray, cells: np.ndarray) -> np.ndarray:
    """The inner products of each cell's sides from its first corner."""
    sides = points[cells[:, 1:]] - points[cells[:, :1]]
    return sides @ sides.mT


def measures(points: np.ndarray, cells: np.ndarray) -> np.ndarray:
    """Each cell's length, area or volume, whichever way round its corners go."""
    squares = np.maximum(np.linalg.det(_metric(points, cells)), 0)
    return np.sqrt(squares) / math.factorial(cells.shape[1] - 1)


def stiffness_matrix(
    points: np.ndarray, cells: np.ndarray, coefficient: np.ndarray | float = 1.0
) -> sp.csr_array:
    """∫ k ∇φ_i·∇φ_j, for a coefficient k that is constant on each cell."""
    # scikit-fem's cells must fill their space, so each gets its own axes and its own nodes.
    kind, corners = MESHES[cells.shape[1]], cells.shape[1]
    own = np.pad(np.linalg.cholesky(_metric(points, cells)), ((0, 0), (1, 0), (0, 0)))
    numbers = np.arange(cells.size).reshape(cells.shape)
    mesh = kind(own.reshape(-1, corners - 1).T.copy(), numbers.T.copy())
    apart = laplace.assemble(skfem.Basis(mesh, mesh.elem(), intorder=1)).tocoo()
    nodes, values = cells.ravel().astype(np.int32), np.broadcast_to(coefficient, len(cells))
    entries = apart.data * values[apart.row // corners], (nodes[apart.row], nodes[apart.col])
    return sp.csr_array(entries, shape=(len(points),) * 2)


def quadrature(points: np.ndarray, cells: np.ndarray) -> np.ndarray:
    """`[cells, corners, dimensions]`: points of equal weight that integrate a quadratic exactly."""
    return _barycentric(cells.shape[1]) @ points[cells]


def load_vector(points: np.ndarray, cells: np.ndarray, values: np.ndarray) -> np.ndarray:
    """∫ f φ_i over the cells, from f at their `quadrature` points."""
    corners = cells.shape[1]
    shares = values @ _barycentric(corners) * measures(points, cells)[:, None] / corners
    return np.bincount(cells.ravel(), shares.ravel(), len(points))


def _barycentric(corners: int) -> np.ndarray:
    inward = 1 / math.sqrt(corners + 1)
    return (1 - inward) / corners + inward * np.eye(corners)


def boundary_facets(cells: np.ndarray) -> np.ndarray:
    """The sides or faces that belong to one cell only, each with its nodes in rising order."""
    ordered = np.sort(cells, axis=1)
    facets = np.vstack([np.delete(ordered, corner, axis=1) for corner in range(cells.shape[1])])
    facets = facets[np.lexsort(facets.T)]
    is_new = np.r_[True, (facets[1:] != facets[:-1]).any(axis=1), True]
    return facets[is_new[:-1] & is_new[1:]]
