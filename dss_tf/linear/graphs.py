"""Linear systems with Dirichlet rows, as matrices and as graphs (equations 62 and 63)."""

import numpy as np
import scipy.sparse as sp
from scipy.sparse.linalg import spsolve

from dss_tf.errors import InputError
from dss_tf.graph import InteractionGraph

ROW_SUM = 1e-5  # Of a row's size: more than float32's rounding, or a file's six digits, leave.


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
    _require_zero_sums(entries.row, entries.data, ~fixed)
    kept = (entries.row != entries.col) & ~fixed[entries.row]
    nodes = poisson_nodes(load, fixed, values)
    return InteractionGraph(entries.row[kept], entries.col[kept], entries.data[kept, None], nodes)


def require_poisson(graph: InteractionGraph) -> None:
    """Refuse what equation 64 would read as another system than its author meant."""
    flags = graph.nodes[:, 1]
    if (wrong := flags * flags != flags).any():
        node = wrong.argmax()
        raise InputError(f"The Dirichlet flag `nodes[{node}, 1]` is {flags[node]:g}, not 0 or 1.")
    if (is_loop := graph.senders == graph.receivers).any():
        is_written = np.bincount(graph.senders, is_loop * graph.edges[:, 0], len(flags)) != 0
        _require_zero_sums(graph.senders, graph.edges[:, 0], is_written & (flags == 0))


def _require_zero_sums(rows: np.ndarray, entries: np.ndarray, chosen: np.ndarray) -> None:
    sums, sizes = (np.bincount(rows, x, len(chosen)) for x in (entries, np.abs(entries)))
    for row in np.flatnonzero(chosen & (np.abs(sums) > ROW_SUM * sizes))[:1]:
        raise InputError(
            f"Row {row} adds up to {sums[row]:.3g}, and a Poisson graph's free "
            "rows must add up to zero, since it keeps no diagonal. Pass the stiffness matrix from "
            "before the boundary conditions were applied. For a mass, reaction or Robin term, use "
            "`dss_tf.solve_linear(A, b)`."
        )


def poisson_system(graph: InteractionGraph) -> tuple[sp.csc_array, np.ndarray]:
    """The matrix and right-hand side whose residual equation 64 squares."""
    matrix, right = linear_system(poisson_as_linear(graph))
    return matrix.tocsc(), right


def solve_by_lu(graph: InteractionGraph) -> np.ndarray:
    """The reference states, `[N, 1]`."""
    return np.concatenate([spsolve(*poisson_system(part)) for part in graph.split()])[:, None]


def linear_system(graph: InteractionGraph) -> tuple[sp.csr_array, np.ndarray]:
    """For the `linear_system` problem. A batch gives a block-diagonal matrix."""
    return graph.to_scipy(), graph.nodes[:, 0]


def poisson_as_linear(graph: InteractionGraph) -> InteractionGraph:
    """The systems of a batch of Poisson graphs, with their diagonals written out."""
    require_poisson(graph)
    (load, fixed, values), own = graph.nodes.T, np.arange(len(graph.nodes), dtype=np.int32)
    diagonal = fixed - np.bincount(graph.senders, graph.edges[:, 0], len(own))
    return InteractionGraph(
        np.concatenate([graph.senders, own]),
        np.concatenate([graph.receivers, own]),
        np.concatenate([graph.edges, diagonal[:, None]]),
        ((1 - fixed) * load + fixed * values)[:, None],
        graph.sizes,
    )
