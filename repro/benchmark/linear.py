"""The part of `repro.speed` that solves one Poisson system to 1e-8, set-up included."""

from collections.abc import Callable
from functools import partial

import numpy as np
import pyamg
import scipy.sparse as sp
from scipy.sparse.csgraph import reverse_cuthill_mckee
from scipy.sparse.linalg import spsolve

import dss_tf
from dss_tf.linear.solve import Model
from repro.common import machine
from repro.common.results import Results
from repro.common.timing import interleaved, spread
from repro.peers.chebyshev import Chebyshev, of_equal_cost
from repro.peers.sparse_solvers import LEAN, RTOL, Answer

LARGEST_DIRECT = 250_000  # Nodes. At a million, one call of `spsolve` takes minutes.
OURS = "solve_linear"


def by_cycles(matrix: sp.csr_array, right: np.ndarray, model: Model = None) -> Answer:
    solution = dss_tf.solve_linear(matrix, right, RTOL, fallback=False, model=model)
    return solution.value, solution.iterations


def by_pyamg(matrix: sp.csr_array, right: np.ndarray, **settings: object) -> Answer:
    levels, history = pyamg.smoothed_aggregation_solver(matrix, **settings), list[float]()
    solution = levels.solve(right, tol=RTOL, accel="cg", maxiter=500, residuals=history)
    return solution, len(history) - 1


def by_tuned_pyamg(matrix: sp.csr_array, right: np.ndarray) -> Answer:
    """Its fastest settings on these meshes, on renumbered nodes as ours are."""
    order = reverse_cuthill_mckee(matrix, symmetric_mode=True)
    settings = LEAN | {"strength": ("symmetric", {"theta": 0.08})}
    solution, iterations = by_pyamg(matrix[order][:, order], right[order], **settings)
    return solution[np.argsort(order)], iterations


def tolerance(
    results: Results, threads: int, size: int, matrix: sp.csr_array, right: np.ndarray
) -> None:
    """Every contender gets the symmetric positive definite block of the free nodes."""
    rival = of_equal_cost(matrix, [Chebyshev(degree) for degree in range(2, 9)])
    dataset, by_column = f"{size} to 1e-8", matrix.tocsc()
    solvers: dict[str, Callable[..., Answer]] = {
        OURS: by_cycles,
        "Chebyshev, equal cost": partial(by_cycles, model=rival),
        "pyamg, defaults": by_pyamg,
        "pyamg, tuned": by_tuned_pyamg,
    }
    if size <= LARGEST_DIRECT:
        solvers["spsolve"] = lambda _, right: (spsolve(by_column, right), 0)
    results.add(dataset, "Chebyshev, equal cost", {"degree": rival.degree})
    for name, solve in solvers.items():
        if name != "spsolve":
            solve(matrix[:1000, :1000], right[:1000])  # Loading is not this system's memory.
        (solution, iterations), costs = machine.first_call(partial(solve, matrix, right))
        residual = np.linalg.norm(right - matrix @ solution) / np.linalg.norm(right)
        figures = {"residual": residual, "iterations": iterations, "unknowns": len(right)}
        results.add(dataset, name, figures | {"memory mb": costs["memory mb"]})
    turns = {name: partial(lambda solve, _: solve(matrix, right), x) for name, x in solvers.items()}
    for name, times in interleaved(turns, rounds=9, warm_up=False).items():
        results.add(dataset, name, spread(times))
