"""Solve a Poisson problem on a user's mesh, given as formulas."""

from collections.abc import Mapping
from dataclasses import replace
from os import PathLike
from pathlib import Path
from typing import Any

import numpy as np

from dss_tf.fem.formulas import formula
from dss_tf.fem.mesh import Mesh, poisson_on
from dss_tf.fem.mesh_files import read_mesh
from dss_tf.solvers.linear import LinearSolution, solve_linear

Values = Mapping[str, str | float]


def solve_mesh(
    mesh: Mesh | str | PathLike[str],
    source: str | float = 1,
    coefficient: str | float = 1,
    dirichlet: Values | None = None,
    neumann: Values | None = None,
    **options: Any,
) -> LinearSolution:
    """Solve −∇·(k ∇u) = f with piecewise-linear elements; `options` go to `solve_linear`.

    The value has one entry for each point of the file, which is NaN for a point in no cell. The
    residual is that of the free nodes' system. `fem.mesh.poisson_on` says what holds on
    the boundary outside the named groups.
    """
    fields = formula(str(source), "The source"), formula(str(coefficient), "The coefficient")
    conditions = [
        {name: formula(str(text), f"The value on {name}") for name, text in (given or {}).items()}
        for given in (dirichlet, neumann)
    ]
    system = poisson_on(
        mesh if isinstance(mesh, Mesh) else read_mesh(Path(mesh)), *fields, *conditions
    )
    if not len(system.free):  # Every node is given, and a system with nothing to do says so.
        return replace(solve_linear([[1]], [0], **options), value=system.known)
    solution, values = solve_linear(system.matrix, system.right, **options), np.array(system.known)
    values[system.free] = solution.value
    return replace(solution, value=values)
