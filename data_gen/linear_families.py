"""Standard matrices of a wanted size, most of them by scikit-fem, for tests and benchmarks."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import partial

import networkx as nx
import numpy as np
import pyamg
import scipy.sparse as sp
import skfem
from skfem.assembly.form.form import FormExtraParams
from skfem.helpers import dot, grad
from skfem.models import laplace, mass
from skfem.models.elasticity import lame_parameters, linear_elasticity

from dss_tf.linear.modes import rigid_body_modes

CELLS_AT_A_TIME = 20_000


@dataclass(frozen=True)
class System:
    """With its boundary values taken out. `node_size` unknowns belong to each node."""

    matrix: sp.csr_array
    right: np.ndarray
    near_null: np.ndarray | None = None
    node_size: int = 1


def _box(kind: type[skfem.Mesh], dimensions: int, nodes: float) -> skfem.Mesh:
    """The unit square or cube. Simplices are moved off the lattice, so that no entry vanishes."""
    side = round(nodes ** (1 / dimensions)) + 1
    mesh = kind.init_tensor(*[np.linspace(0, 1, side + 1)] * dimensions)
    if len(mesh.t) == dimensions + 1:
        is_inside = ((mesh.p > 0) & (mesh.p < 1)).all(axis=0)
        mesh.p[:] += is_inside * np.random.default_rng(0).uniform(-0.15, 0.15, mesh.p.shape) / side
    return mesh


def _assembled(form: skfem.BilinearForm, mesh: skfem.Mesh, element: skfem.Element) -> sp.csr_array:
    batches = np.array_split(np.arange(mesh.nelements), 1 + mesh.nelements // CELLS_AT_A_TIME)
    order = 2 if len(mesh.t) == mesh.dim() + 1 else 3
    dofs = skfem.Dofs(mesh, element)
    bases = (skfem.Basis(mesh, element, intorder=order, elements=x, dofs=dofs) for x in batches)
    return sp.csr_array(sum(map(form.assemble, bases)))


def _system(matrix: sp.sparray, is_free: np.ndarray) -> System:
    """The load has a smooth part and a rough one."""
    free, rows = np.flatnonzero(is_free), sp.csr_array(matrix)
    rows = rows[free][:, free]
    parts = rows.data, rows.indices.astype(np.int32), rows.indptr.astype(np.int32)
    return System(sp.csr_array(parts), np.random.default_rng(0).random(len(free)))


def _scalar(
    form: skfem.BilinearForm, kind: type[skfem.Mesh], dimensions: int, unknowns: int
) -> System:
    mesh = _box(kind, dimensions, unknowns)
    return _system(_assembled(form, mesh, mesh.elem()), ((mesh.p > 0) & (mesh.p < 1)).all(axis=0))


def stencil(dimensions: int, unknowns: int) -> System:
    matrix = pyamg.gallery.poisson((round(unknowns ** (1 / dimensions)),) * dimensions)
    return _system(matrix, np.ones(matrix.shape[0]))


def elasticity(kind: type[skfem.Mesh], dimensions: int, unknowns: int) -> System:
    """A body that is clamped on one side, with a Poisson's ratio of 0.3."""
    mesh = _box(kind, dimensions, ((unknowns / dimensions) ** (1 / dimensions) - 1.6) ** dimensions)
    form = linear_elasticity(*lame_parameters(1, 0.3))
    is_free = np.repeat(mesh.p[0] > 0, dimensions)
    modes = rigid_body_modes(mesh.p.T)[is_free]
    matrix = _assembled(form, mesh, skfem.ElementVector(mesh.elem()))
    return replace(_system(matrix, is_free), near_null=modes, node_size=dimensions)


def _wind(x: np.ndarray) -> np.ndarray:
    """A vortex in the unit square, of speed 1 at most (Elman, Silvester and Wathen 2014)."""
    a, b = 2 * x[0] - 1, 2 * x[1] - 1
    return np.array([b * (1 - a**2), -a * (1 - b**2)])


def convection(peclet: float, is_stabilised: bool, unknowns: int) -> System:
    """Triangles, with this Péclet number on a cell where the wind is strongest."""
    step = unknowns**-0.5

    @skfem.BilinearForm
    def form(u: skfem.DiscreteField, v: skfem.DiscreteField, at: FormExtraParams) -> np.ndarray:
        wind = _wind(at.x)
        test = v + is_stabilised * step / 2 * dot(wind, grad(v))
        return step / (2 * peclet) * dot(grad(u), grad(v)) + dot(wind, grad(u)) * test

    return _scalar(form, skfem.MeshTri, 2, unknowns)


def upwind(peclet: float, unknowns: int) -> System:
    """The same vortex by upwind differences."""
    side = round(unknowns**0.5)
    wind = _wind((np.indices((side, side)).reshape(2, -1) + 1) / (side + 1))
    back, same = sp.diags_array([1.0, -1], offsets=[0, -1], shape=(side, side)), sp.eye_array(side)
    matrix = pyamg.gallery.poisson((side, side)) / (2 * peclet)
    for speed, step in zip(wind, (sp.kron(back, same), sp.kron(same, back)), strict=True):
        matrix += sp.diags_array(speed.clip(0)) @ step + sp.diags_array((-speed).clip(0)) @ step.T
    return _system(matrix, np.ones(side**2))


def hubs(unknowns: int) -> System:
    """The Laplacian of a Barabási–Albert graph, grounded at its last node."""
    graph = nx.barabasi_albert_graph(unknowns + 1, 3, seed=0)
    return _system(nx.laplacian_matrix(graph) * 1.0, np.arange(unknowns + 1) < unknowns)


def diffusion_and_mass(factor: float, unknowns: int) -> System:
    """A step of a transient if the factor is positive, and Helmholtz's equation if negative."""
    form = skfem.BilinearForm(lambda *given: laplace.form(*given) + factor * mass.form(*given))
    return _scalar(form, skfem.MeshTri, 2, unknowns)


def tensor_diffusion(tensor: Callable[[np.ndarray], np.ndarray], unknowns: int) -> System:
    """`tensor` takes points `[2, ...]` to conductivities `[2, 2, ...]`."""
    form = skfem.BilinearForm(
        lambda u, v, at: np.einsum("ij...,i...,j...", tensor(at.x), grad(u), grad(v))
    )
    return _scalar(form, skfem.MeshQuad, 2, unknowns)


def _checkers(x: np.ndarray) -> np.ndarray:
    return np.multiply.outer(np.eye(2), 1e4 ** (np.floor(7 * x).sum(axis=0) % 2))


def _fibres(x: np.ndarray) -> np.ndarray:
    along = np.array([np.cos(2 * x[1]), np.sin(2 * x[1])])
    return along[:, None] * along + 0.01 * np.eye(2)[..., None, None]


FAMILIES: dict[str, Callable[[int], System]] = {
    "diffusion 2-D": partial(_scalar, laplace, skfem.MeshTri, 2),
    "diffusion 3-D": partial(_scalar, laplace, skfem.MeshTet, 3),
    "7-point stencil": partial(stencil, 3),
    "hexahedra": partial(_scalar, laplace, skfem.MeshHex, 3),
    "elasticity 2-D": partial(elasticity, skfem.MeshTri, 2),
    "elasticity 3-D": partial(elasticity, skfem.MeshTet, 3),
    "convection": partial(convection, 0.5, False),
    "upwind": partial(upwind, 10),
    "hubs": hubs,
    "checkers": partial(tensor_diffusion, _checkers),
    "fibres": partial(tensor_diffusion, _fibres),
    "SUPG": partial(convection, 100, True),
    "Helmholtz": partial(diffusion_and_mass, -2500),
}
