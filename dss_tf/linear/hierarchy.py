"""The levels of multigrid as SciPy's matrices, for a symmetric scalar problem."""

from dataclasses import dataclass

import scipy.sparse as sp

from dss_tf.linear.levels.blocks import Blocks
from dss_tf.linear.levels.coarsening import coarsen, finest, transfers


@dataclass(frozen=True)
class Level:
    matrix: sp.csr_array
    prolongation: sp.csr_array | None  # None on the last level.


def hierarchy(matrix: sp.csr_array) -> list[Level]:
    """It ends early at a matrix with no strong connections, which smoothing alone solves."""
    return [
        Level(x.matrix.to_scipy(), x.prolongation.to_scipy() if x.prolongation else None)
        for x in coarsen(Blocks.of(matrix), is_symmetric=True)
    ]


def is_symmetric(matrix: sp.csr_array) -> bool:
    return bool(abs(matrix - matrix.T).max() <= 1e-12 * abs(matrix).max())


def galerkin(matrix: sp.csr_array, prolongation: sp.csr_array) -> sp.csr_array:
    return prolongation.T.tocsr() @ (matrix @ prolongation)


def prolongation_of(matrix: sp.csr_array) -> sp.csr_array | None:
    """Its rows add up to 1, so that a coarse level looks like a fine one to the smoother."""
    found = transfers(finest(Blocks.of(sp.csr_array(matrix))), is_symmetric=True, modes=None)
    return found[1].to_scipy() if found else None
