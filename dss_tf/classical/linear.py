"""Linear systems with Dirichlet rows, as matrices and as graphs (equations 62 and 63)."""

import numpy as np
import scipy.sparse as sp
from scipy.sparse.linalg import spsolve

from dss_tf.graph import InteractionGraph


def poisson_nodes(load: np.ndarray, fixed: np.ndarray, values: np.ndarray) -> np.ndarray:
    """Equation 62: (right-hand side, 0, 0) at a free node, (0, 1, value) at a fixed one."""
    return np.stack([np.where(fixed, 0.0, load), fixed, np.where(fixed, values, 0.0)], axis=1)


def poisson_graph(
    stiffness: sp.sparray, load: np.ndarray, boundary: np.ndarray, values: np.ndarray
) -> InteractionGraph:
    """Encode a stiffness matrix whose rows add up to zero.

    `boundary` lists the Dirichlet nodes. `load` and `values` have one entry a node; `values`
    is read on the boundary only.
    """
    fixed = np.zeros(len(load), dtype=bool)
    fixed[boundary] = True
    entries = sp.csr_array(stiffness).sorted_indices().tocoo()
    kept = (entries.row != entries.col) & ~fixed[entries.row]
    nodes = poisson_nodes(load, fixed, values)
    return InteractionGraph(entries.row[kept], entries.col[kept], entries.data[kept, None], nodes)


def poisson_system(graph: InteractionGraph) -> tuple[sp.csc_array, np.ndarray]:
    """The matrix and right-hand side whose residual equation 64 squares."""
    count = len(graph.nodes)
    load, fixed, values = graph.nodes.T
    entries = graph.edges[:, 0]
    diagonal = fixed - np.bincount(graph.senders, entries, count)
    matrix = sp.csc_array((entries, (graph.senders, graph.receivers)), shape=(count, count))
    return (matrix + sp.diags_array(diagonal)).tocsc(), (1 - fixed) * load + fixed * values


def solve_by_lu(graph: InteractionGraph) -> np.ndarray:
    """The reference states, `[N, 1]`."""
    return np.concatenate([spsolve(*poisson_system(part)) for part in graph.split()])[:, None]
