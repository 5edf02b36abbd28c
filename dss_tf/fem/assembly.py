"""Piecewise-linear finite elements for −Δu = f, by FEniCSx or by scikit-fem."""

from collections.abc import Callable
from functools import cache
from importlib.util import find_spec

import numpy as np
import scipy.sparse as sp

from dss_tf.fem.cells import boundary_of

Field = Callable[[np.ndarray, np.ndarray], np.ndarray]
Assembled = tuple[sp.csr_array, np.ndarray]


def default_assembler() -> str:
    """FEniCSx where it is installed; it is on conda-forge and not on PyPI."""
    return "fenicsx" if find_spec("dolfinx") else "scikit-fem"


def assemble(points: np.ndarray, triangles: np.ndarray, source: Field, assembler: str) -> Assembled:
    """The stiffness matrix and the load vector, in the order of `points`, with no boundary rows.

    Both assemblers integrate a quadratic source exactly. FEniCSx must be imported before
    TensorFlow, whose wheel loads an older C++ library: assemble in a process without it.
    """
    return {"fenicsx": _fenicsx, "scikit-fem": _scikit_fem}[assembler](points, triangles, source)


def boundary_nodes(triangles: np.ndarray) -> np.ndarray:
    return np.unique(boundary_of({"triangle": triangles}))


def _scikit_fem(points: np.ndarray, triangles: np.ndarray, source: Field) -> Assembled:
    import skfem
    from skfem.models import laplace

    mesh = skfem.MeshTri(np.ascontiguousarray(points.T), np.ascontiguousarray(triangles.T))
    basis = skfem.Basis(mesh, skfem.ElementTriP1(), intorder=3)
    load = skfem.LinearForm(lambda test, at: source(*at.x) * test)
    return sp.csr_array(laplace.assemble(basis)), load.assemble(basis)


@cache
def _compiled_forms() -> tuple:
    """Compile on an abstract mesh, so that each real mesh only pays for assembly."""
    import basix.ufl
    import ufl
    from dolfinx import fem
    from mpi4py import MPI

    geometry = basix.ufl.element("Lagrange", "triangle", 1, shape=(2,))
    domain = ufl.Mesh(geometry)
    linear, quadratic = (basix.ufl.element("Lagrange", "triangle", order) for order in (1, 2))
    space = ufl.FunctionSpace(domain, linear)
    trial, test = ufl.TrialFunction(space), ufl.TestFunction(space)
    source = ufl.Coefficient(ufl.FunctionSpace(domain, quadratic))
    stiffness, load = (
        fem.compile_form(MPI.COMM_SELF, form)
        for form in (ufl.dot(ufl.grad(trial), ufl.grad(test)) * ufl.dx, source * test * ufl.dx)
    )
    return geometry, linear, quadratic, source, stiffness, load


def _fenicsx(points: np.ndarray, triangles: np.ndarray, source: Field) -> Assembled:
    import ufl
    from dolfinx import fem
    from dolfinx.mesh import create_mesh
    from mpi4py import MPI

    geometry, linear, quadratic, symbol, stiffness, load = _compiled_forms()
    mesh = create_mesh(MPI.COMM_SELF, triangles.astype(np.int64), ufl.Mesh(geometry), points)
    space = fem.functionspace(mesh, linear)
    values = fem.Function(fem.functionspace(mesh, quadratic))
    values.interpolate(lambda at: source(at[0], at[1]))
    matrix = fem.assemble_matrix(fem.create_form(stiffness, [space, space], mesh, {}, {}, {}))
    vector = fem.assemble_vector(fem.create_form(load, [space], mesh, {}, {symbol: values}, {}))

    # FEniCSx renumbers both the points and the unknowns.
    unknown_of_point = np.empty(len(points), dtype=np.int64)
    corners = mesh.geometry.input_global_indices[mesh.geometry.dofmaps[0]]
    unknown_of_point[corners] = space.dofmap.list
    ordered = sp.csr_array(matrix.to_scipy())[unknown_of_point][:, unknown_of_point]
    return ordered, vector.array[unknown_of_point]
