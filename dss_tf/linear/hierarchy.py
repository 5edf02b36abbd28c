"""The levels of multigrid as SciPy's matrices, on which a smoother trains."""

import scipy.sparse as sp

from dss_tf.linear.levels.blocks import Blocks
from dss_tf.linear.levels.coarsening import coarsen


def is_symmetric(matrix: sp.csr_array) -> bool:
    return bool(abs(matrix - matrix.T).max() <= 1e-12 * abs(matrix).max())


def coarse_matrix(matrix: sp.csr_array, depth: int) -> sp.csr_array:
    """That of the level so far down, or of the last one."""
    return coarsen(Blocks.of(matrix), is_symmetric(matrix))[: depth + 1][-1].matrix.to_scipy()
