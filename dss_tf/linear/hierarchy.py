"""Smoothed aggregation, from pyamg's strength measure and aggregates.

pyamg's own driver spends most of its set-up on spectral radii and block formats. A row-wise
bound and plain CSR give as good a hierarchy.
"""

from dataclasses import dataclass

import numpy as np
import scipy.sparse as sp
from pyamg.aggregation import standard_aggregation
from pyamg.strength import symmetric_strength_of_connection

STRENGTH = 0.08  # pyamg's default of 0 takes twice the iterations on unstructured meshes.
DAMPING = 1.7  # Of the prolongation's Jacobi step, which divides by each row's absolute sum.
COARSEST = 200  # Unknowns.
MOST_WORK = 100  # Products an entry, in the Galerkin matrix.


@dataclass(frozen=True)
class Level:
    matrix: sp.csr_array
    prolongation: sp.csr_array | None  # None on the last level.


def hierarchy(matrix: sp.csr_array) -> list[Level]:
    """It ends early at a matrix with no strong connections, which smoothing alone solves."""
    levels, coarsest = [], min(COARSEST, matrix.shape[0] // 4)
    while matrix.shape[0] > coarsest and (prolongation := prolongation_of(matrix)) is not None:
        levels.append(Level(matrix, prolongation))
        matrix = galerkin(matrix, prolongation)
    return [*levels, Level(matrix, None)]


def galerkin(matrix: sp.csr_array, prolongation: sp.csr_array) -> sp.csr_array:
    return prolongation.T.tocsr() @ (matrix @ prolongation)


def prolongation_of(matrix: sp.csr_array) -> sp.csr_array | None:
    """Its rows add up to 1, so that a coarse level looks like a fine one to the smoother."""
    aggregates, _ = standard_aggregation(symmetric_strength_of_connection(matrix, STRENGTH))
    if not aggregates.nnz or aggregates.shape[1] == matrix.shape[0]:
        return None
    tentative = sp.csr_array(aggregates, dtype=float)
    spread = matrix @ tentative
    lengths, reach = np.diff(spread.indptr), np.diff(matrix.indptr)
    if lengths.astype(float) @ (reach + lengths) > MOST_WORK * matrix.nnz:
        return tentative  # A nearly full row would make the next level dense.
    sizes = sp.csr_array((np.abs(matrix.data), matrix.indices, matrix.indptr), matrix.shape)
    totals = sizes @ np.ones(matrix.shape[0])
    factors = DAMPING * np.sign(matrix.diagonal()) / np.where(totals > 0, totals, 1)
    spread.data *= np.repeat(factors, lengths)
    return tentative - spread
