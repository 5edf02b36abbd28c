"""Solve a heat or Poisson problem on a user's mesh."""

import warnings
from dataclasses import dataclass
from os import PathLike
from pathlib import Path

import numpy as np
from numpy.typing import ArrayLike

from dss_tf.errors import InputError
from dss_tf.fem.fields import Conditions, Pairs, Value, Values
from dss_tf.fem.heat import HeatProblem
from dss_tf.fem.mesh import Mesh
from dss_tf.fem.mesh_files import read_mesh
from dss_tf.graph import InteractionGraph
from dss_tf.linear.arguments import as_vectors
from dss_tf.linear.solve import (
    MAX_ITERATIONS,
    SMALL,
    LinearSolution,
    LinearSolver,
    Model,
    check_tolerance,
)

MeshLike = Mesh | str | PathLike[str] | tuple[ArrayLike, ArrayLike]


@dataclass(frozen=True)
class MeshSolution(LinearSolution):
    """`value` has an entry for each point of the mesh, which is NaN for a point in no cell. The
    residual is that of the free nodes' system. `stats["assumed_source"]` says whether f was taken
    to be 1.

    Attributes:
        flux: what flows out, −∫ k ∂u/∂n, through each group that has a condition or lies on the
            boundary.
    """

    flux: dict[str, float]


def solve_mesh(
    mesh: MeshLike,
    source: Value | Values | ArrayLike | None = None,
    coefficient: Value | Values | ArrayLike = 1,
    dirichlet: Values | None = None,
    neumann: Values | None = None,
    robin: Pairs | None = None,
    *,
    rtol: float = 1e-8,
    x0: ArrayLike | None = None,
    fallback: bool = True,
    max_iterations: int = MAX_ITERATIONS,
    model: Model = None,
    small: int = SMALL,
) -> MeshSolution:
    """Solve −∇·(k ∇u) = f with linear or quadratic elements, as the mesh's cells are.

    A value is a number, a formula in x, y and z, or a function from points `[n, 3]` to n numbers.

    Parameters:
        mesh: a file, a pair `(points, cells)` of arrays, or a `Mesh`. Any doubt about how a file
            was read comes as a warning.
        source, coefficient: f and k. Each is a value, or an array with a number for each cell or
            for each node, or a value for each named group of cells. The group "*" is the rest.
            Without it, the rest has no source, and needs a coefficient. With no source at all, f
            is 0, unless every boundary value is 0 too: then f is 1.
        dirichlet: u on each named group. With none, and no Robin group, u is 0 on the boundary
            outside the Neumann groups. Otherwise the rest of the boundary is insulated.
        neumann: k ∂u/∂n along the outward normal, which is what flows in, on each named group.
        robin: (h, ambient) on each named group, through which h (u − ambient) flows out.
        x0: a first guess, for all the nodes or for the free ones.
        rtol, fallback, max_iterations, model, small: as in `solve_linear`, for the free nodes.

    Returns:
        A `MeshSolution`.

    Example:
        >>> points = np.linspace([0, 0, 0], [1, 0, 0], 3)
        >>> rod = Mesh(points, np.array([[0, 1], [1, 2]]), groups={"tip": [np.array([[2]])]})
        >>> heat = solve_mesh(rod, source=8, robin={"tip": (4, 20)})
        >>> heat.value.round(6), round(heat.flux["tip"], 6)
        (array([26., 25., 22.]), 8.0)
    """
    check_tolerance(rtol, max_iterations)
    conditions = Conditions.of(source, coefficient, dirichlet, neumann, robin)
    problem = HeatProblem(opened := _opened(mesh), conditions)
    if x0 is not None:
        is_whole = np.shape(x0) == opened.points.shape[:1]
        guess = np.asarray(x0)[problem.free] if is_whole else x0
        x0 = as_vectors(guess, len(problem.free), "x0") - problem.offset
    # When every node is given, a system with nothing to do says so.
    matrix, right = (problem.matrix, problem.right) if len(problem.free) else ([[1]], [0])
    solver = LinearSolver(matrix, fallback=fallback, model=model, small=small)
    found = solver.solve(right, rtol, x0, max_iterations=max_iterations)
    values = problem.values(found.value)
    found.stats["assumed_source"] = problem.assumes_source
    return MeshSolution(values, found.residual, found.status, found.stats, problem.flux(values))


def mesh_graph(
    mesh: MeshLike,
    source: Value | Values | ArrayLike | None = None,
    coefficient: Value | Values | ArrayLike = 1,
    dirichlet: Values | None = None,
    neumann: Values | None = None,
    robin: Pairs | None = None,
) -> InteractionGraph:
    """The problem that `solve_mesh` solves, as a graph for the paper's Poisson network.

    Parameters:
        mesh, source, coefficient, dirichlet, neumann: as in `solve_mesh`.
        robin: is refused, since the paper's encoding has no place for it.

    Returns:
        A graph with a node for each point of the mesh, in their order. A point that is in no cell
        is held at the mean of the Dirichlet values.

    Example:
        >>> rod = np.array([[0.0], [0.5], [1]]), np.array([[0, 1], [1, 2]])
        >>> mesh_graph(rod, source=8, dirichlet={"boundary": 20}).nodes.tolist()
        [[0.0, 1.0, 20.0], [4.0, 0.0, 0.0], [0.0, 1.0, 20.0]]
    """
    if robin:
        raise InputError(
            "The paper's graph cannot hold a Robin condition, since it keeps no diagonal. "
            "Call solve_mesh with the same arguments."
        )
    conditions = Conditions.of(source, coefficient, dirichlet, neumann, robin)
    return HeatProblem(_opened(mesh), conditions).graph()


def _opened(mesh: MeshLike) -> Mesh:
    if isinstance(mesh, Mesh):
        return mesh
    if isinstance(mesh, tuple | list) and len(mesh) == 2:
        return Mesh.of(*mesh)
    if not isinstance(mesh, str | PathLike):
        raise InputError(f"A mesh is a file or a pair (points, cells), not {type(mesh).__name__}.")
    opened = read_mesh(Path(mesh))
    for note in opened.notes:
        warnings.warn(note, stacklevel=3)
    return opened
