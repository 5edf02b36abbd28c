"""Solve a Poisson problem on a user's mesh, given as formulas."""

import warnings
from collections.abc import Mapping
from dataclasses import replace
from os import PathLike
from pathlib import Path

import numpy as np
from numpy.typing import ArrayLike

from dss_tf.fem.formulas import formula
from dss_tf.fem.mesh import Mesh, poisson_on
from dss_tf.fem.mesh_files import read_mesh
from dss_tf.solvers.linear import MAX_ITERATIONS, LinearSolution, Model, solve_linear

Values = Mapping[str, str | float]


def solve_mesh(
    mesh: Mesh | str | PathLike[str],
    source: str | float = 1,
    coefficient: str | float = 1,
    dirichlet: Values | None = None,
    neumann: Values | None = None,
    *,
    rtol: float = 1e-8,
    x0: ArrayLike | None = None,
    fallback: bool = True,
    max_iterations: int = MAX_ITERATIONS,
    model: Model = None,
) -> LinearSolution:
    """Solve −∇·(k ∇u) = f with piecewise-linear elements.

    Parameters:
        mesh: a `Mesh`, or a file of segments, triangles or tetrahedra. Any doubt about how the
            file was read comes as a warning.
        source, coefficient: f and k, as numbers or as formulas in x, y and z.
        dirichlet: u on each named group. With none, u is 0 on the boundary outside the Neumann
            groups. With any, the rest of the boundary is insulated.
        neumann: the outward k ∂u/∂n on each named group.
        rtol, x0, fallback, max_iterations, model: as in `solve_linear`, for the free nodes.

    Returns:
        A `LinearSolution`. Its value has an entry for each point of the mesh, which is NaN for a
        point in no cell. Its residual is that of the free nodes' system.

    Example:
        >>> points = np.linspace([0, 0, 0], [1, 0, 0], 3)
        >>> rod = Mesh(points, cells=np.array([[0, 1], [1, 2]]), groups={})
        >>> solve_mesh(rod, source=8, dirichlet={"boundary": "x"}).value.round(6)
        array([0. , 1.5, 1. ])
    """
    fields = formula(str(source), "The source"), formula(str(coefficient), "The coefficient")
    conditions = [
        {name: formula(str(text), f"The value on {name}") for name, text in (given or {}).items()}
        for given in (dirichlet, neumann)
    ]
    if not isinstance(mesh, Mesh):
        mesh = read_mesh(Path(mesh))
        for note in mesh.notes:
            warnings.warn(note, stacklevel=2)
    system = poisson_on(mesh, *fields, *conditions)
    # When every node is given, a system with nothing to do says so.
    matrix, right = (system.matrix, system.right) if len(system.free) else ([[1]], [0])
    solution = solve_linear(
        matrix, right, rtol, x0=x0, fallback=fallback, max_iterations=max_iterations, model=model
    )
    values = np.array(system.known)
    values[system.free] = solution.value
    return replace(solution, value=values)
