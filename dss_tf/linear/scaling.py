"""Find the factors that undo a choice of units for a matrix's rows and unknowns."""

from dataclasses import dataclass

import numpy as np
import scipy.sparse as sp
from scipy.sparse.csgraph import breadth_first_order, connected_components
from scipy.sparse.linalg import lsqr

WEAKEST = 1e-9  # Of |a_ij a_ji / (a_ii a_jj)|, for a link that ties two unknowns' units together.
WIDEST = 200  # The logarithm of the largest factor.


@dataclass(frozen=True)
class Balance:
    """`scaled(A, rows, columns)` has ones on its diagonal, and is the same in whatever units A
    came. It is symmetric if any units make it so. Each of the `parts` has one free factor."""

    rows: np.ndarray
    columns: np.ndarray
    parts: np.ndarray


def balance(matrix: sp.csr_array) -> Balance:
    """For a matrix with no zero on its diagonal: make |a_ij| = |a_ji| along a spanning forest."""
    count, diagonal = matrix.shape[0], matrix.diagonal()
    relative = scaled(abs(matrix), 1 / np.abs(diagonal))
    links = relative.multiply(relative.T) > WEAKEST
    parts = connected_components(links, directed=False)[1]
    roots = np.unique(parts, return_index=True)[1]
    # One more node, linked to each root, lets a single search cover the forest.
    starts, ends = np.append(links.indptr, links.nnz + len(roots)), np.append(links.indices, roots)
    forest = sp.csr_array((np.ones(len(ends)), ends, starts), (count + 1,) * 2)
    own, parent = np.arange(count), breadth_first_order(forest, count)[1][:count]
    parent[roots] = roots
    logs = (np.log(relative[own, parent]) - np.log(relative[parent, own])) / 2
    while (parent != parent[parent]).any():  # Add up each path to its root, by doubling.
        logs, parent = logs + logs[parent], parent[parent]
    logs -= (np.bincount(parts, logs) / np.bincount(parts))[parts]
    columns = np.exp(logs.clip(-WIDEST, WIDEST))
    return Balance(1 / (diagonal * columns), columns, parts)


def pivoting_rows(matrix: sp.csr_array) -> np.ndarray:
    """Row factors for any matrix, from the scaling that brings its entries nearest to 1 in their
    logarithms (Curtis and Reid 1972). Pivoting does not see the columns' factors."""
    entries, count = matrix.tocoo(), matrix.shape[0]
    ends = np.column_stack([entries.row, entries.col + count]).ravel()
    sums = sp.csr_array((np.ones(len(ends)), ends, np.arange(0, len(ends) + 1, 2)))
    logs = lsqr(sums, -np.log(np.abs(entries.data)), iter_lim=100)[0]
    return np.exp(logs[:count].clip(-WIDEST, WIDEST))


def scaled(
    matrix: sp.csr_array, rows: np.ndarray, columns: np.ndarray | None = None
) -> sp.csr_array:
    data = matrix.data * np.repeat(rows, np.diff(matrix.indptr))
    if columns is not None:
        data *= columns[matrix.indices]
    return sp.csr_array((data, matrix.indices.copy(), matrix.indptr), matrix.shape)
