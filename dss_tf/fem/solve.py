"""Solve a heat or Poisson problem on a user's mesh."""

import warnings
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from os import PathLike
from pathlib import Path

import numpy as np
from numpy.typing import ArrayLike

from dss_tf.errors import InputError
from dss_tf.fem.fields import as_field, as_quantity
from dss_tf.fem.heat import HeatProblem
from dss_tf.fem.mesh import Mesh
from dss_tf.fem.mesh_files import read_mesh
from dss_tf.linear.solve import (
    MAX_ITERATIONS,
    SMALL,
    LinearSolution,
    LinearSolver,
    Model,
    check_tolerance,
)

Value = str | float | Callable[[np.ndarray], ArrayLike]
Values = Mapping[str, Value]


@dataclass(frozen=True)
class MeshSolution(LinearSolution):
    """`value` has an entry for each point of the mesh, which is NaN for a point in no cell. The
    residual is that of the free nodes' system.

    Attributes:
        flux: what flows out, −∫ k ∂u/∂n, through each group that has a condition or lies on the
            boundary.
    """

    flux: dict[str, float]


def solve_mesh(
    mesh: Mesh | str | PathLike[str],
    source: Value | Values | ArrayLike = 1,
    coefficient: Value | Values | ArrayLike = 1,
    dirichlet: Values | None = None,
    neumann: Values | None = None,
    robin: Mapping[str, tuple[Value, Value]] | None = None,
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
        mesh: a `Mesh` or a file. Any doubt about how the file was read comes as a warning.
        source, coefficient: f and k. Each is a value, or an array with a number for each cell or
            for each node, or a value for each named group of cells. The group "*" is the rest.
            Without it, the rest has no source, and needs a coefficient.
        dirichlet: u on each named group. With none, and no Robin group, u is 0 on the boundary
            outside the Neumann groups. Otherwise the rest of the boundary is insulated.
        neumann: k ∂u/∂n along the outward normal, which is what flows in, on each named group.
        robin: (h, ambient) on each named group, through which h (u − ambient) flows out.
        rtol, x0, fallback, max_iterations, model, small: as in `solve_linear`, for the free nodes.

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
    quantities = as_quantity(source, "The source"), as_quantity(coefficient, "The coefficient")
    fixed, inflows = (
        {str(name): as_field(x, f"The value on {name}") for name, x in (given or {}).items()}
        for given in (dirichlet, neumann)
    )
    cooled = {}
    for name, pair in (robin or {}).items():
        if not isinstance(pair, tuple | list | np.ndarray) or len(pair) != 2:
            raise InputError(f"The Robin condition on {name} must be a pair: (h, ambient).")
        cooled[str(name)] = (
            as_field(pair[0], f"h on {name}"),
            as_field(pair[1], f"The ambient of {name}"),
        )
    if both := set(map(str.lower, fixed)) & set(map(str.lower, cooled)):
        raise InputError(f"The group {both.pop()!r} has both a Dirichlet and a Robin value.")
    if not isinstance(mesh, Mesh):
        mesh = read_mesh(Path(mesh))
        for note in mesh.notes:
            warnings.warn(note, stacklevel=2)
    system = (problem := HeatProblem(mesh, *quantities, fixed, inflows, cooled)).system
    # When every node is given, a system with nothing to do says so.
    matrix, right = (system.matrix, system.right) if len(system.free) else ([[1]], [0])
    solver = LinearSolver(matrix, fallback=fallback, model=model, small=small)
    found = solver.solve(right, rtol, x0, max_iterations=max_iterations)
    values = np.array(system.known)
    values[system.free] = found.value
    return MeshSolution(values, found.residual, found.status, found.stats, problem.flux(values))
