"""The coarse-level correction that a smoother trains around."""

import numpy as np
import scipy.sparse as sp

from dss_tf.errors import InputError
from dss_tf.graph import InteractionGraph
from dss_tf.linear.graphs import linear_system
from dss_tf.linear.hierarchy import is_symmetric
from dss_tf.linear.levels.blocks import Blocks
from dss_tf.linear.levels.coarsening import finest, transfers

COARSE_UNKNOWNS = 384  # In a batch. Dense, and of one width, so that the step is traced once.


def coarse_correction(graph: InteractionGraph) -> dict[str, np.ndarray]:
    """P and Rᵀ A_c⁻ᵀ, `[N, COARSE_UNKNOWNS]` each, for a batch of linear systems."""
    matrix = linear_system(graph)[0]
    free = np.flatnonzero(np.diff(matrix.indptr) > 1)
    parts = np.zeros((2, len(graph.nodes), COARSE_UNKNOWNS), np.float32)
    block = sp.csr_array(matrix[free][:, free])
    if len(free) and (found := transfers(finest(Blocks.of(block)), is_symmetric(block), None)):
        prolongation, restriction = found[1].to_scipy(), found[2].to_scipy()
        count = prolongation.shape[1]
        if count > COARSE_UNKNOWNS:
            raise InputError(
                f"A smoother trains on up to {COARSE_UNKNOWNS} coarse unknowns a batch, and this "
                f"one has {count}. Use smaller systems or a smaller --batch-size."
            )
        inverse = np.linalg.inv((restriction @ block @ prolongation).toarray())
        parts[:, free, :count] = prolongation.toarray(), restriction.T @ inverse.T
    return {"prolongation": parts[0], "coarse_solver": parts[1]}
