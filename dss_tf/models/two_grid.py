"""The coarse-level correction that a smoother trains around."""

import numpy as np
import scipy.sparse as sp

from dss_tf.errors import InputError
from dss_tf.graph import InteractionGraph
from dss_tf.linear.graphs import linear_system
from dss_tf.linear.hierarchy import galerkin, prolongation_of

COARSE_UNKNOWNS = 384  # In a batch. Dense, and of one width, so that the step is traced once.


def coarse_correction(graph: InteractionGraph) -> dict[str, np.ndarray]:
    """P and P A_c⁻ᵀ, `[N, COARSE_UNKNOWNS]` each, for a batch of linear systems."""
    matrix = linear_system(graph)[0]
    free = np.flatnonzero(np.diff(matrix.indptr) > 1)
    parts = np.zeros((2, len(graph.nodes), COARSE_UNKNOWNS), np.float32)
    block = sp.csr_array(matrix[free][:, free])
    if (prolongation := prolongation_of(block)) is not None:
        count = prolongation.shape[1]
        if count > COARSE_UNKNOWNS:
            raise InputError(
                f"A smoother trains on up to {COARSE_UNKNOWNS} coarse unknowns a batch, and this "
                f"one has {count}. Use smaller systems or a smaller --batch-size."
            )
        inverse = np.linalg.inv(galerkin(block, prolongation).toarray())
        parts[:, free, :count] = prolongation.toarray(), prolongation @ inverse.T
    return {"prolongation": parts[0], "coarse_solver": parts[1]}
