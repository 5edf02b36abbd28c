"""Correct a solve with the intact grid's Jacobian J for one branch outage in each lane.

The outage takes away a 4 × 4 matrix D on its two nodes, which the columns E of the identity pick
out. By Woodbury's identity (J − E D Eᵀ)⁻¹ r = x + Z (I − D Eᵀ Z)⁻¹ D Eᵀ x, where x = J⁻¹ r
and Z = J⁻¹ E. An end that is cut off gets a large pivot, so that an island is not singular.
For two outages or more, a factorisation of the case's own measures faster.
"""

from typing import NamedTuple

import numpy as np

from dss_tf._support.simd import Lanes, inline, kernel, routine
from dss_tf._support.simd.doubles import WIDTH, get, put, zero_rows
from dss_tf._support.sparse.block_lu import substitute
from dss_tf.power.flow.equations import CaseGroup, Equations, branch_terms
from dss_tf.power.model import ac
from dss_tf.power.model.grid import NO_OUTAGE

RANK = 4
GROUNDING = 1e3  # Relative to the branch's admittance.


class Update(NamedTuple):
    rows: np.ndarray  # [RANK, WIDTH]: where each column of E has its 1.
    responses: np.ndarray  # Z: [RANK × 2n, WIDTH], column after column.
    weights: np.ndarray  # (I − D Eᵀ Z)⁻¹ D: [RANK × RANK, WIDTH].
    picked: np.ndarray  # Eᵀ x: [RANK, WIDTH].
    system: np.ndarray  # [RANK, 2 × RANK]: one lane's [I − D Eᵀ Z, D].


@kernel
def new_update(size: int) -> Update:
    rows, system = np.zeros((RANK, WIDTH), np.int64), np.zeros((RANK, 2 * RANK))
    return Update(rows, zero_rows(RANK * 2 * size), zero_rows(RANK * RANK), zero_rows(RANK), system)


@routine
def prepare_update(
    equations: Equations, shared: np.ndarray, anchor: CaseGroup, lanes: CaseGroup, update: Update
) -> bool:
    """`shared` are the factors of J at the `anchor`. Returns whether any lane has an outage."""
    length, needed = len(lanes.step), False
    for lane in range(WIDTH):
        branch = lanes.outages[lane, 0]
        needed |= branch != NO_OUTAGE
        for column in range(0 if branch == NO_OUTAGE else RANK):
            update.rows[column, lane] = 2 * equations.ends[branch, column // 2] + column % 2
    if not needed:
        return False
    for column in range(RANK):
        response = update.responses[column * length : (column + 1) * length]
        for row in range(length):
            put(response, row, 0.0)
        for lane in range(WIDTH):
            response[update.rows[column, lane], lane] = 1.0
        substitute(equations.plan, shared, response)
    for lane in range(WIDTH):
        _set_removed(equations, anchor, lanes, lane, update.system)
        _set_weights(update, lane, length)
    return True


@routine
def _set_removed(
    equations: Equations, anchor: CaseGroup, lanes: CaseGroup, lane: int, system: np.ndarray
) -> None:
    """Put D in the right half of `system`."""
    branch = lanes.outages[lane, 0]
    system[:, RANK:] = 0.0
    for side in range(0 if branch == NO_OUTAGE else 2):
        own, across = branch_terms(equations, lanes, anchor, np.int64(0), side, lane)
        near, far = ac.term_derivatives(own, across)
        node, here, there = equations.ends[branch, side], 2 * side, 2 - 2 * side
        for entry in range(4):
            row, column = entry // 2, entry % 2
            counts = anchor.free[2 * node + row, 0]
            system[here + row, RANK + here + column] += counts * near[entry]
            system[here + row, RANK + there + column] += counts * far[entry]
            if row == column and lanes.free[2 * node, lane] == 0:
                system[here + row, RANK + here + column] -= counts * GROUNDING * abs(across)


@routine
def _set_weights(update: Update, lane: int, length: int) -> None:
    """Gauss–Jordan elimination, with partial pivoting."""
    system = update.system
    for row in range(RANK):
        for column in range(RANK):
            total = 1.0 if row == column else 0.0
            for inner in range(RANK):
                response = update.responses[column * length + update.rows[inner, lane], lane]
                total -= system[row, RANK + inner] * response
            system[row, column] = total
    for pivot in range(RANK):
        best = pivot
        for row in range(pivot, RANK):
            best = row if abs(system[row, pivot]) > abs(system[best, pivot]) else best
        inverse = 1.0 / system[best, pivot]
        for column in range(pivot, 2 * RANK):
            scaled = system[best, column] * inverse
            system[best, column] = system[pivot, column]
            system[pivot, column] = scaled
        for row in range(RANK):
            factor = 0.0 if row == pivot else system[row, pivot]
            for column in range(pivot, 2 * RANK):
                system[row, column] -= factor * system[pivot, column]
    for row in range(RANK):
        for column in range(RANK):
            update.weights[row * RANK + column, lane] = system[row, RANK + column]


@inline
def _weighted(update: Update, row: int) -> Lanes:
    total = get(update.weights, RANK * row) * get(update.picked, 0)
    for column in range(1, RANK):
        total = total + get(update.weights, RANK * row + column) * get(update.picked, column)
    return total


@routine
def apply_update(update: Update, step: np.ndarray) -> None:
    responses, length = update.responses, len(step)
    for column in range(RANK):
        for lane in range(WIDTH):
            update.picked[column, lane] = step[update.rows[column, lane], lane]
    a, b = _weighted(update, np.int64(0)), _weighted(update, np.int64(1))
    c, d = _weighted(update, np.int64(2)), _weighted(update, np.int64(3))
    for row in range(length):
        total = get(step, row) + a * get(responses, row) + b * get(responses, row + length)
        total = total + c * get(responses, row + 2 * length)
        put(step, row, total + d * get(responses, row + 3 * length))
