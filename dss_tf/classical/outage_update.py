"""Correct a solve with the intact grid's Jacobian J for each lane's outages.

An outage takes away a 4 × 4 matrix D on its two nodes, which the columns E of the identity pick
out. By Woodbury's identity (J − E D Eᵀ)⁻¹ r = x + Z (I − D Eᵀ Z)⁻¹ D Eᵀ x, where x = J⁻¹ r
and Z = J⁻¹ E. An end that is cut off gets a large pivot, so that an island is not singular.
"""

from typing import NamedTuple

import numpy as np

from dss_tf.classical.block_lu import substitute
from dss_tf.classical.doubles import WIDTH, get, put, spread, zero_rows
from dss_tf.classical.flow_equations import Equations, Lanes, branch_derivatives, branch_terms
from dss_tf.classical.grid import NO_OUTAGE
from dss_tf.simd import kernel

MAX_OUTAGES = 3  # Beyond it, a factorisation of its own is cheaper.
RANK = 4 * MAX_OUTAGES
GROUNDING = 1e3  # Relative to the branch's admittance.


class Update(NamedTuple):
    rows: np.ndarray  # [RANK, WIDTH]: where each column of E has its 1.
    responses: np.ndarray  # Z: [RANK × 2n, WIDTH], column after column.
    weights: np.ndarray  # (I − D Eᵀ Z)⁻¹ D: [RANK × RANK, WIDTH].
    picked: np.ndarray  # [2 × RANK, WIDTH]: Eᵀ x, and then the weights times it.
    system: np.ndarray  # [RANK, 2 × RANK]: one lane's [I − D Eᵀ Z, D].


@kernel
def new_update(size: int) -> Update:
    return Update(
        np.zeros((RANK, WIDTH), np.int64),
        zero_rows(RANK * 2 * size),
        zero_rows(RANK * RANK),
        zero_rows(2 * RANK),
        np.zeros((RANK, 2 * RANK)),
    )


@kernel
def prepare_update(
    equations: Equations, shared: np.ndarray, anchor: Lanes, lanes: Lanes, update: Update
) -> int:
    """`shared` are the factors of J at the `anchor`. Returns the rank."""
    length, rank = len(lanes.step), 0
    for lane in range(WIDTH):
        for column in range(min(lanes.outages.shape[1], MAX_OUTAGES)):
            branch = lanes.outages[lane, column]
            rank = rank if branch == NO_OUTAGE else max(rank, 4 * column + 4)
            for entry in range(4):
                node = equations.ends[max(branch, 0), entry // 2] if branch != NO_OUTAGE else 0
                update.rows[4 * column + entry, lane] = 2 * node + entry % 2
    for column in range(rank):
        response = update.responses[column * length : (column + 1) * length]
        for row in range(length):
            put(response, row, 0.0)
        for lane in range(WIDTH):
            response[update.rows[column, lane], lane] = 1.0
        substitute(equations.plan, shared, response)
    for lane in range(WIDTH if rank else 0):
        _set_removed(equations, anchor, lanes, lane, rank, update.system)
        _set_weights(update, lane, rank, length)
    return rank


@kernel
def _set_removed(
    equations: Equations, anchor: Lanes, lanes: Lanes, lane: int, rank: int, system: np.ndarray
) -> None:
    """Put D in the right half of `system`."""
    for row in range(rank):
        for column in range(rank):
            system[row, rank + column] = 0.0
    for first in range(0, rank, 4):
        branch = lanes.outages[lane, first // 4]
        for side in range(0 if branch == NO_OUTAGE else 2):
            own, across = branch_terms(equations, anchor, branch, side, 0)
            near, far = branch_derivatives(own, across)
            node, here, there = equations.ends[branch, side], first + 2 * side, first + 2 - 2 * side
            for entry in range(4):
                row, column = entry // 2, entry % 2
                counts = anchor.free[2 * node + row, 0]
                system[here + row, rank + here + column] = counts * near[entry]
                system[here + row, rank + there + column] = counts * far[entry]
                if row == column and lanes.free[2 * node, lane] == 0:
                    system[here + row, rank + here + column] -= counts * GROUNDING * abs(across)


@kernel
def _set_weights(update: Update, lane: int, rank: int, length: int) -> None:
    """Gauss–Jordan elimination, with partial pivoting."""
    system = update.system
    for row in range(rank):
        for column in range(rank):
            total = 1.0 if row == column else 0.0
            for inner in range(row // 4 * 4, row // 4 * 4 + 4):
                response = update.responses[column * length + update.rows[inner, lane], lane]
                total -= system[row, rank + inner] * response
            system[row, column] = total
    for pivot in range(rank):
        best = pivot
        for row in range(pivot, rank):
            best = row if abs(system[row, pivot]) > abs(system[best, pivot]) else best
        inverse = 1.0 / system[best, pivot]
        for column in range(pivot, 2 * rank):
            scaled = system[best, column] * inverse
            system[best, column] = system[pivot, column]
            system[pivot, column] = scaled
        for row in range(rank):
            factor = 0.0 if row == pivot else system[row, pivot]
            for column in range(pivot, 2 * rank):
                system[row, column] -= factor * system[pivot, column]
    for row in range(rank):
        for column in range(rank):
            update.weights[row * rank + column, lane] = system[row, rank + column]


@kernel
def apply_update(update: Update, rank: int, step: np.ndarray) -> None:
    picked, responses, length = update.picked, update.responses, len(step)
    for column in range(rank):
        for lane in range(WIDTH):
            picked[column, lane] = step[update.rows[column, lane], lane]
    for row in range(rank):
        total = spread(0.0)
        for column in range(rank):
            total = total + get(update.weights, row * rank + column) * get(picked, column)
        put(picked, RANK + row, total)
    for first in range(0, rank, 4):
        a, b = get(picked, RANK + first), get(picked, RANK + first + 1)
        c, d = get(picked, RANK + first + 2), get(picked, RANK + first + 3)
        for row in range(length):
            at = first * length + row
            total = get(step, row) + a * get(responses, at) + b * get(responses, at + length)
            total = total + c * get(responses, at + 2 * length)
            put(step, row, total + d * get(responses, at + 3 * length))
