"""The strongest solvers that we could install, each at the best of several settings.

A contender takes a `System` and returns its solution and iterations. Its time includes its set-up.
"""

from collections.abc import Callable
from functools import partial
from importlib import import_module
from importlib.util import find_spec
from typing import Any

import numpy as np
import pyamg
import scipy.sparse as sp
from scipy.sparse.linalg import cg, spsolve

from data_gen.linear_families import System
from dss_tf.linear.hierarchy import is_symmetric

RTOL, MOST = 1e-8, 300
Answer = tuple[np.ndarray, int]
Contender = Callable[[System], Answer]
ONE_SWEEP = {
    "presmoother": ("block_gauss_seidel", {"sweep": "forward"}),
    "postsmoother": ("block_gauss_seidel", {"sweep": "backward"}),
}
LEAN = {"improve_candidates": None, "max_coarse": 200}
PYAMG: dict[str, tuple[Callable[..., Any], dict[str, Any]]] = {
    "classical": (pyamg.ruge_stuben_solver, {"max_coarse": 200}),
    "aggregation": (pyamg.smoothed_aggregation_solver, LEAN),
    "aggregation, one sweep": (pyamg.smoothed_aggregation_solver, LEAN | ONE_SWEEP),
    "aggregation, 0.08": (
        pyamg.smoothed_aggregation_solver,
        LEAN | {"strength": ("symmetric", {"theta": 0.08})},
    ),
    "aggregation, local weights": (
        pyamg.smoothed_aggregation_solver,
        LEAN | ONE_SWEEP | {"smooth": ("jacobi", {"weighting": "local"})},
    ),
    "plain aggregation": (pyamg.smoothed_aggregation_solver, LEAN | {"smooth": None}),
    "AIR": (pyamg.air_solver, {}),
}
HMIS = {"coarsen_type": "HMIS", "interp_type": "ext+i", "P_max": 4, "strong_threshold": 0.25}
FORWARD_BACKWARD = {"relax_type_down": "SOR/Jacobi", "relax_type_up": "backward-SOR/Jacobi"}
HYPRE: dict[str, dict[str, Any]] = {
    "HMIS": HMIS | FORWARD_BACKWARD | {"no_CF": True},
    "aggressive": HMIS | FORWARD_BACKWARD | {"no_CF": True, "agg_nl": 1},
    "aggressive, symmetric sweeps": HMIS | {"no_CF": True, "agg_nl": 1},
}


def pyamg_levels(system: System, setting: str, symmetric: bool) -> Any:
    build, options = PYAMG[setting]
    matrix, size = system.matrix, system.node_size
    if build is pyamg.smoothed_aggregation_solver:
        matrix = matrix.tobsr((size, size)) if size > 1 else matrix
        symmetry = "symmetric" if symmetric else "nonsymmetric"
        options = options | {"B": system.near_null, "symmetry": symmetry}
    return build(matrix, **options)


def by_pyamg(system: System, setting: str, symmetric: bool) -> Answer:
    levels, history = pyamg_levels(system, setting, symmetric), list[float]()
    method = "cg" if symmetric else "bicgstab"
    found = levels.solve(system.right, tol=RTOL, accel=method, maxiter=MOST, residuals=history)
    return found, len(history) - 1


def by_hypre(system: System, setting: str, symmetric: bool) -> Answer:
    """BoomerAMG, through PETSc, which must be imported before TensorFlow."""
    petsc = import_module("petsc4py.PETSc")
    own, options = system.matrix, petsc.Options()
    matrix = petsc.Mat().createAIJ(
        own.shape, system.node_size, csr=(own.indptr, own.indices, own.data), comm=petsc.COMM_SELF
    )
    settings = {f"pc_hypre_boomeramg_{key}": value for key, value in HYPRE[setting].items()}
    settings |= {"ksp_type": "cg" if symmetric else "gmres", "ksp_norm_type": "unpreconditioned"}
    settings |= {"pc_type": "hypre", "ksp_rtol": RTOL, "ksp_max_it": MOST}
    for key, value in settings.items():
        options[key] = value
    method, (solution, right) = petsc.KSP().create(petsc.COMM_SELF), matrix.createVecs()
    method.setOperators(matrix)
    method.setFromOptions()
    right.array[:] = system.right
    method.solve(right, solution)
    answer = solution.array.copy(), method.getIterationNumber()
    for key in settings:
        del options[key]
    for made in (method, matrix, solution, right):
        made.destroy()
    return answer


def by_cholmod(system: System) -> Answer:
    from sksparse.cholmod import cho_factor

    return cho_factor(system.matrix.T, order="default").solve(system.right), 0


def by_superlu(system: System) -> Answer:
    return spsolve(system.matrix, system.right), 0


def by_jacobi_cg(system: System) -> Answer:
    steps: list[None] = []
    inverse = sp.diags_array(1 / system.matrix.diagonal())
    count = lambda _: steps.append(None)  # noqa: E731
    return cg(system.matrix, system.right, rtol=RTOL, M=inverse, callback=count)[0], len(steps)


def contenders(system: System) -> dict[str, dict[str, Contender]]:
    """Each peer's settings. hypre and CHOLMOD come from conda-forge: see environment.yml."""
    symmetric, lengths = is_symmetric(system.matrix), np.diff(system.matrix.indptr)
    settings = [x for x in PYAMG if x != ("AIR" if symmetric else "aggregation, one sweep")]
    if has_hubs := lengths.max() > 20 * lengths.mean():  # The others' levels would be dense.
        settings = ["plain aggregation"]
    elif system.near_null is not None:
        settings = [x for x in settings if x.startswith("aggregation")]
    found: dict[str, dict[str, Contender]] = {
        "pyamg": {x: partial(by_pyamg, setting=x, symmetric=symmetric) for x in settings}
    }
    if has_hubs:
        return found | {"Jacobi-CG": {"": by_jacobi_cg}}
    if find_spec("petsc4py"):
        found["hypre"] = {x: partial(by_hypre, setting=x, symmetric=symmetric) for x in HYPRE}
    if symmetric and find_spec("sksparse"):
        found["CHOLMOD"] = {"": by_cholmod}
    return found
