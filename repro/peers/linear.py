"""Classical solvers for a Poisson system, each given its input in the form that it likes best."""

from collections.abc import Callable
from dataclasses import dataclass

import numpy as np
import pyamg
import scipy.sparse as sp
from scipy.linalg import solveh_banded
from scipy.sparse import linalg
from scipy.sparse.csgraph import reverse_cuthill_mckee

from dss_tf.graph import InteractionGraph
from dss_tf.linear.graphs import poisson_system

TOLERANCE = 1e-3  # The paper's, relative to the right-hand side.


@dataclass(frozen=True)
class System:
    """The paper's system, and its symmetric positive definite block of free nodes."""

    by_column: sp.csc_array
    by_row: sp.csr_array
    right: np.ndarray
    free: np.ndarray
    block: sp.csr_array
    block_right: np.ndarray

    @classmethod
    def of(cls, graph: InteractionGraph) -> "System":
        matrix, right = poisson_system(graph)
        free, by_row = graph.nodes[:, 1] == 0, matrix.tocsr()
        block_right = (right - by_row @ (right * ~free))[free]
        return cls(matrix, by_row, right, free, by_row[free][:, free], block_right)

    def completed(self, interior: np.ndarray) -> np.ndarray:
        solution = self.right.copy()
        solution[self.free] = interior
        return solution


def lu(system: System) -> np.ndarray:
    return linalg.spsolve(system.by_column, system.right)


def bicgstab(system: System) -> np.ndarray:
    return linalg.bicgstab(system.by_row, system.right, rtol=TOLERANCE)[0]


def banded_cholesky(system: System) -> np.ndarray:
    """Its time includes the ordering and the copy into bands."""
    block, size = system.block, len(system.block_right)
    order = reverse_cuthill_mckee(block, symmetric_mode=True)
    place = np.empty(size, np.int32)
    place[order] = np.arange(size)
    columns = place[block.indices]
    below = np.repeat(place, np.diff(block.indptr)) - columns
    kept = below >= 0
    bands = np.zeros((below.max() + 1, size), order="F")
    bands[below[kept], columns[kept]] = block.data[kept]
    right = system.block_right[order]
    solution = solveh_banded(bands, right, overwrite_ab=True, lower=True, check_finite=False)
    return system.completed(solution[place])


def jacobi_cg(
    system: System, steps: int, watch: Callable[[np.ndarray], None] | None = None
) -> np.ndarray:
    jacobi = sp.diags_array(1 / system.block.diagonal())
    found = linalg.cg(
        system.block, system.block_right, rtol=1e-12, maxiter=steps, M=jacobi, callback=watch
    )
    return system.completed(found[0])


def jacobi_cg_steps(system: System, exact: np.ndarray, share: float) -> int:
    """To an error of that share of the solution's variation."""
    errors = list[float]()
    jacobi_cg(
        system, len(exact), lambda x: errors.append(float(np.linalg.norm(x - exact[system.free])))
    )
    return 1 + int(np.argmax(np.array(errors) <= share * np.linalg.norm(exact - exact.mean())))


def multigrid(system: System) -> np.ndarray:
    """pyamg's smoothed aggregation with CG. Its time includes the set-up."""
    levels = pyamg.smoothed_aggregation_solver(
        system.block, strength=("symmetric", {"theta": 0.08})
    )
    return system.completed(levels.solve(system.block_right, tol=TOLERANCE, accel="cg"))
