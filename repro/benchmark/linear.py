"""The part of `repro.speed` that solves one Poisson system to 1e-8, set-up included."""

from collections.abc import Callable
from functools import partial
from typing import Any

import numpy as np
import pyamg
import scipy.sparse as sp
from scipy.sparse.csgraph import reverse_cuthill_mckee
from scipy.sparse.linalg import spsolve

import dss_tf
from dss_tf.linear.reduction import Reduction
from dss_tf.linear.smoothers import open_smoother
from dss_tf.linear.solve import SHIPPED
from repro.common import machine
from repro.common.results import Results
from repro.common.timing import interleaved, spread
from repro.peers.chebyshev import Chebyshev

RTOL = 1e-8
DEGREES = range(2, 9)
LARGEST_DIRECT = 250_000  # Nodes. At a million, one call of `spsolve` takes minutes.
OURS = "solve_linear"
Answer = tuple[np.ndarray, int]  # The solution, and its iterations.


def by_cycles(matrix: sp.csr_array, right: np.ndarray, model: Any = None) -> Answer:
    solution = dss_tf.solve_linear(matrix, right, RTOL, fallback=False, model=model)
    return solution.value, solution.stats["iterations"]


def by_pyamg(matrix: sp.csr_array, right: np.ndarray, **settings: Any) -> Answer:
    levels, history = pyamg.smoothed_aggregation_solver(matrix, **settings), list[float]()
    solution = levels.solve(right, tol=RTOL, accel="cg", maxiter=500, residuals=history)
    return solution, len(history) - 1


def by_tuned_pyamg(matrix: sp.csr_array, right: np.ndarray) -> Answer:
    """The fastest settings that we found, on renumbered nodes as ours are."""
    order = reverse_cuthill_mckee(matrix, symmetric_mode=True)
    solution, iterations = by_pyamg(
        matrix[order][:, order],
        right[order],
        strength=("symmetric", {"theta": 0.08}),
        improve_candidates=None,
        max_coarse=200,
    )
    return solution[np.argsort(order)], iterations


def degree_of_equal_cost(matrix: sp.csr_array) -> int:
    """Of the Chebyshev smoother whose time on the finest level is nearest the network's."""
    finest = Reduction(matrix).matrix
    models = {"network": open_smoother(SHIPPED)} | {str(x): Chebyshev(x) for x in DEGREES}
    residual = np.random.default_rng(0).normal(size=finest.shape[0])
    turns = {name: partial(_apply, x.smoother(finest), residual) for name, x in models.items()}
    times = {name: np.median(x) for name, x in interleaved(turns, rounds=15).items()}
    return min(DEGREES, key=lambda degree: abs(times[str(degree)] - times["network"]))


def _apply(function: Callable[..., Any], *arguments: Any) -> Any:
    """Drops the last argument, which is the number of the repetition."""
    return function(*arguments[:-1])


def tolerance(
    results: Results, threads: int, size: int, matrix: sp.csr_array, right: np.ndarray
) -> None:
    """Every contender gets the symmetric positive definite block of the free nodes."""
    degree, dataset, by_column = degree_of_equal_cost(matrix), f"{size} to 1e-8", matrix.tocsc()
    solvers: dict[str, Callable[..., Answer]] = {
        OURS: by_cycles,
        "Chebyshev, equal cost": partial(by_cycles, model=Chebyshev(degree)),
        "pyamg, defaults": by_pyamg,
        "pyamg, tuned": by_tuned_pyamg,
    }
    if size <= LARGEST_DIRECT:
        solvers["spsolve"] = lambda _, right: (spsolve(by_column, right), 0)
    results.add(dataset, "Chebyshev, equal cost", {"degree": degree})
    for name, solve in solvers.items():
        if name != "spsolve":
            solve(matrix[:1000, :1000], right[:1000])  # Loading is not this system's memory.
        (solution, iterations), costs = machine.first_call(partial(solve, matrix, right))
        residual = np.linalg.norm(right - matrix @ solution) / np.linalg.norm(right)
        figures = {"residual": residual, "iterations": iterations, "unknowns": len(right)}
        results.add(dataset, name, figures | {"memory mb": costs["memory mb"]})
    turns = {name: partial(_apply, solve, matrix, right) for name, solve in solvers.items()}
    for name, times in interleaved(turns, rounds=9, warm_up=False).items():
        results.add(dataset, name, spread(times))
