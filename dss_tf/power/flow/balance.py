"""The power that a node's regulators supply, beyond what a case asks of the node."""

import numpy as np
import scipy.sparse as sp

from dss_tf.power.model.cases import Cases
from dss_tf.power.model.grid import NO_OUTAGE, Grid


def node_balance(
    grid: Grid,
    matrix: sp.csr_array,
    cases: Cases,
    voltages: np.ndarray,
    nodes: np.ndarray,
    rows: np.ndarray,
) -> np.ndarray:
    """`[rows, nodes]`, complex, per unit. `matrix` is the intact grid's bus matrix."""
    places, counts = np.ix_(rows, nodes), np.diff(matrix.indptr)[nodes]
    firsts = np.cumsum(counts) - counts  # Every row of the matrix has its diagonal.
    entries = np.arange(counts.sum()) + np.repeat(matrix.indptr[nodes] - firsts, counts)
    terms = voltages[np.ix_(rows, matrix.indices[entries])] * matrix.data[entries]
    currents = np.add.reduceat(terms, firsts, axis=1)

    column, changes = np.full(grid.nodes, -1), cases.changes
    column[nodes] = np.arange(len(nodes))
    changed = (changes.branches if len(changes.branches) else cases.outages)[rows]
    case, place = np.nonzero(changed != NO_OUTAGE)
    touching, side = np.nonzero(column[grid.ends[changed[case, place]]] >= 0)
    case, place = case[touching], place[touching]
    branch = changed[case, place]
    removed = (
        changes.removed[rows[case], place, side]
        if len(changes.branches)
        else grid.admittances[branch, side]
    )
    lost = (removed * voltages[rows[case, None], grid.ends[branch]]).sum(axis=1)
    np.subtract.at(currents, (case, column[grid.ends[branch, side]]), lost)

    asked = cases.power[places]
    if len(cases.by_voltage):
        size, parts = abs(voltages[places]), cases.by_voltage[places]
        asked += parts[..., 0] * (size - 1) + parts[..., 1] * (size**2 - 1)
    return voltages[places] * currents.conj() - asked
