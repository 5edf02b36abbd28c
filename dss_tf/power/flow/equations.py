"""The AC power-flow equations and their Jacobian, for eight cases side by side.

The unknowns of a node are its angle and the logarithm of |V|. With T = V_i conj(Y_ij V_j), the
power S_i is the sum of its terms T, and its derivatives are −jT and T, plus jS_i and S_i at j = i.
All lanes share the intact grid's Y, and each takes away the terms of its own changed branches.
"""

from typing import NamedTuple

import numpy as np

from dss_tf._support.simd import Lanes, inline, kernel, routine
from dss_tf._support.simd.doubles import WIDTH, get, if_above, put, root, spread, zero_rows
from dss_tf._support.sparse.block_lu import Elimination, block, blocks_of, factorise, put_block
from dss_tf._support.sparse.shared_solve import shared_plan
from dss_tf.power.model import ac
from dss_tf.power.model.cases import Cases
from dss_tf.power.model.grid import NO_OUTAGE, Grid


class Equations(NamedTuple):
    """Nodes are in elimination order."""

    order: np.ndarray  # [n]: the grid's node at each place.
    is_slack: np.ndarray  # [n]
    held: np.ndarray  # The places of the grid's held nodes.
    first: np.ndarray  # [n + 1]: Y, row by row.
    columns: np.ndarray
    entries: np.ndarray  # Complex.
    blocks: np.ndarray  # Of the Jacobian, for each entry.
    scales: np.ndarray  # [n]: the size of a row's entries.
    ends: np.ndarray  # [branches, 2]
    admittances: np.ndarray  # [branches, 2, 2]
    branch_blocks: np.ndarray  # [branches, 2, 2]
    plan: Elimination


class CaseGroup(NamedTuple):
    """Eight cases at work. Rows 2k and 2k + 1 belong to node k."""

    voltages: np.ndarray  # Real and imaginary parts.
    wanted: np.ndarray  # P and Q.
    free: np.ndarray  # 1 where P or Q must balance, and so the angle or |V| is unknown.
    step: np.ndarray  # The mismatch, and then the correction.
    outages: np.ndarray  # [WIDTH, any]: the branches that are out, or changed.
    figures: np.ndarray  # The rows below.
    removed: np.ndarray  # [WIDTH, any, 2, 2]: what is taken from each.
    by_voltage: np.ndarray  # Four rows a node, or none: P and Q that go with |V|, and with |V|².
    supply: np.ndarray  # Two rows a held node: the P and Q that it gives beyond the wanted.


MISMATCH, MOVING = range(2)


def equations_of(grid: Grid) -> Equations:
    order, plan = shared_plan(grid.nodes, *grid.ends.T)
    places, matrix = np.argsort(order), grid.bus_matrix[order][:, order].sorted_indices()
    ends = places[grid.ends]
    rows = np.repeat(np.arange(grid.nodes), np.diff(matrix.indptr))
    pairs = np.repeat(ends, 2, axis=1).ravel(), np.tile(ends, 2).ravel()
    return Equations(
        order.astype(np.uint32),
        grid.is_slack[order],
        places[grid.held_nodes].astype(np.uint32),
        matrix.indptr.astype(np.uint32),
        matrix.indices.astype(np.uint32),
        matrix.data,
        blocks_of(plan, rows, matrix.indices.astype(np.int64)),
        np.minimum(1.0, np.maximum.reduceat(np.abs(matrix.data), matrix.indptr[:-1])),
        ends,
        grid.admittances,
        blocks_of(plan, *pairs).reshape(-1, 2, 2),
        plan,
    )


@kernel
def lanes_for(equations: Equations, cases: Cases) -> CaseGroup:
    rows = 2 * len(equations.order)
    width = (cases.changes.branches if len(cases.changes.branches) else cases.outages).shape[1]
    return CaseGroup(
        voltages=zero_rows(rows),
        wanted=zero_rows(rows),
        free=zero_rows(rows),
        step=zero_rows(rows),
        outages=np.empty((WIDTH, width), np.int64),
        figures=zero_rows(2),
        removed=np.zeros((WIDTH, width, 2, 2), np.complex128),
        by_voltage=zero_rows(2 * rows if len(cases.by_voltage) else 0),
        supply=zero_rows(2 * len(equations.held)),
    )


@routine
def load_lanes(
    equations: Equations, cases: Cases, starts: np.ndarray, group: np.ndarray, lanes: CaseGroup
) -> None:
    """`starts` has a row for each case, or one for all. Spare lanes repeat the last case."""
    voltages, wanted, free = lanes.voltages, lanes.wanted, lanes.free
    changes, is_changed = cases.changes, len(cases.changes.branches) > 0
    for lane in range(WIDTH):
        case = group[min(lane, len(group) - 1)]
        start, power = starts[min(case, len(starts) - 1)], cases.power[case]
        setpoints, supplied = cases.setpoints[case], cases.supplied[case]
        for column in range(lanes.outages.shape[1]):
            branch = changes.branches[case, column] if is_changed else cases.outages[case, column]
            lanes.outages[lane, column] = branch
            for entry in range(0 if branch == NO_OUTAGE else 4):
                i, j = entry // 2, entry % 2
                if is_changed:
                    lanes.removed[lane, column, i, j] = changes.removed[case, column, i, j]
                else:
                    lanes.removed[lane, column, i, j] = equations.admittances[branch, i, j]
        for row in range(0, len(lanes.by_voltage), 2):
            part = cases.by_voltage[case, equations.order[row // 4], row // 2 % 2]
            lanes.by_voltage[row, lane], lanes.by_voltage[row + 1, lane] = part.real, part.imag
        for place in range(len(equations.order)):
            node, row = equations.order[place], 2 * place
            voltages[row, lane], voltages[row + 1, lane] = start[node].real, start[node].imag
            wanted[row, lane], wanted[row + 1, lane] = power[node].real, power[node].imag
            free[row, lane] = supplied[node] & ~equations.is_slack[place]
            free[row + 1, lane] = supplied[node] & (setpoints[node] == 0)
            lanes.step[row, lane] = setpoints[node]
    for row in range(0, len(voltages), 2):
        real, imaginary, setpoint = get(voltages, row), get(voltages, row + 1), get(lanes.step, row)
        ratio = if_above(setpoint, 0.0, setpoint / root(real * real + imaginary * imaginary), 1.0)
        put(voltages, row, real * ratio)
        put(voltages, row + 1, imaginary * ratio)


@inline
def voltage_of(lanes: CaseGroup, node: int, lane: int) -> complex:
    return complex(lanes.voltages[2 * node, lane], lanes.voltages[2 * node + 1, lane])


@routine
def find_mismatch(equations: Equations, lanes: CaseGroup) -> None:
    """Set `step` to the wanted power less the true one, and MISMATCH to its largest, or NaN."""
    voltages, step, first = lanes.voltages, lanes.step, equations.first
    for node in range(len(first) - 1):
        real, imaginary = spread(0.0), spread(0.0)
        for entry in range(np.uint64(first[node]), np.uint64(first[node + 1])):
            e, f = _current(equations, voltages, entry)
            real, imaginary = real + e, imaginary + f
        row = 2 * node
        p, q = ac.power((get(voltages, row), get(voltages, row + 1)), (real, imaginary))
        put(step, row, get(lanes.wanted, row) - p)
        put(step, row + 1, get(lanes.wanted, row + 1) - q)
    for row in range(len(lanes.by_voltage) // 2):
        size, linear, square = _voltage_terms(lanes, row)
        put(step, row, get(step, row) + (linear * (size - 1.0) + square * (size * size - 1.0)))
    for lane in range(WIDTH):
        for column in range(lanes.outages.shape[1]):
            branch = lanes.outages[lane, column]
            for side in range(0 if branch == NO_OUTAGE else 2):
                own, across = branch_terms(equations, lanes, lanes, column, side, lane)
                step[2 * equations.ends[branch, side], lane] += (own + across).real
                step[2 * equations.ends[branch, side] + 1, lane] += (own + across).imag
    for slot, place in enumerate(equations.held):
        put(lanes.supply, 2 * slot, 0.0 - get(step, 2 * place))
        put(lanes.supply, 2 * slot + 1, 0.0 - get(step, 2 * place + 1))
    largest, poison = spread(0.0), spread(0.0)
    for row in range(0, len(step), 2):
        p = get(step, row) * get(lanes.free, row)
        q = get(step, row + 1) * get(lanes.free, row + 1)
        put(step, row, p)
        put(step, row + 1, q)
        p, q = p * p, q * q
        poison, worse = poison + (p + q), if_above(p, q, p, q)
        largest = if_above(worse, largest, worse, largest)
    put(lanes.figures, MISMATCH, root(largest) + 0.0 * poison)  # A maximum would drop a NaN.


@inline
def _current(equations: Equations, voltages: np.ndarray, entry: int) -> tuple[Lanes, Lanes]:
    y, row = equations.entries[entry], 2 * equations.columns[entry]
    return ac.current((y.real, y.imag), (get(voltages, row), get(voltages, row + 1)))


@inline
def _voltage_terms(lanes: CaseGroup, row: int) -> tuple[Lanes, Lanes, Lanes]:
    """For a row of P or Q: |V|, and the parts that go with it and with its square."""
    first = row - row % 2
    e, f = get(lanes.voltages, first), get(lanes.voltages, first + 1)
    parts = lanes.by_voltage
    return root(e * e + f * f), get(parts, first + row), get(parts, first + row + 2)


@inline
def branch_terms(
    equations: Equations, lanes: CaseGroup, state: CaseGroup, column: int, side: int, lane: int
) -> tuple[complex, complex]:
    """The two terms of the power that a lane's change removes at one side, at `state`."""
    branch = lanes.outages[lane, column]
    near = voltage_of(state, equations.ends[branch, side], lane)
    far = voltage_of(state, equations.ends[branch, 1 - side], lane)
    removed = lanes.removed[lane, column, side]
    return ac.term(removed[side], near, near), ac.term(removed[1 - side], near, far)


@routine
def factorise_jacobian(equations: Equations, lanes: CaseGroup, factors: np.ndarray) -> None:
    """A fixed unknown's row is the identity's, so that all kinds of node share one pattern."""
    voltages, first, free = lanes.voltages, equations.first, lanes.free
    for row in range(len(factors)):
        put(factors, row, 0.0)
    for node in range(len(first) - 1):
        voltage = get(voltages, 2 * node), get(voltages, 2 * node + 1)
        free_p, free_q = get(free, 2 * node), get(free, 2 * node + 1)
        p, q = spread(0.0), spread(0.0)
        for entry in range(np.uint64(first[node]), np.uint64(first[node + 1])):
            e, f = ac.power(voltage, _current(equations, voltages, entry))
            p, q = p + e, q + f
            entries = f * free_p, e * free_p, 0.0 - e * free_q, f * free_q
            put_block(factors, equations.blocks[entry], entries)
        a, b, c, d = block(factors, node)
        a, d = a - q * free_p + (1.0 - free_p), d + q * free_q + (1.0 - free_q)
        put_block(factors, node, (a, b + p * free_p, c + p * free_q, d))
    for row in range(len(lanes.by_voltage) // 2):
        size, linear, square = _voltage_terms(lanes, row)
        slope = (linear + 2.0 * square * size) * size * get(free, row)
        put(factors, 2 * row + 1, get(factors, 2 * row + 1) - slope)
    for lane in range(WIDTH):
        for column in range(lanes.outages.shape[1]):
            branch = lanes.outages[lane, column]
            for side in range(0 if branch == NO_OUTAGE else 2):
                own, across = branch_terms(equations, lanes, lanes, column, side, lane)
                near, far = ac.term_derivatives(own, across)
                blocks = equations.branch_blocks[branch, side]
                row = 2 * equations.ends[branch, side]
                for entry in range(4):
                    counts = free[row + entry // 2, lane]
                    factors[4 * blocks[side] + entry, lane] -= counts * near[entry]
                    factors[4 * blocks[1 - side] + entry, lane] -= counts * far[entry]
    factorise(equations.plan, factors, equations.scales)


@routine
def take_step(lanes: CaseGroup) -> None:
    """Turn and stretch the voltages of the MOVING lanes.

    The turn is a squared Cayley transform of a series for tan(angle / 4): it needs no sine, and
    whatever its error in the angle, it keeps |V| exactly.
    """
    voltages, moving = lanes.voltages, get(lanes.figures, MOVING)
    for row in range(0, len(voltages), 2):
        quarter = if_above(moving * get(lanes.free, row), 0.0, 0.25 * get(lanes.step, row), 0.0)
        stretch = if_above(moving * get(lanes.free, row + 1), 0.0, get(lanes.step, row + 1), 0.0)
        square = quarter * quarter
        tangent = quarter + quarter * square * (1 / 3 + square * (2 / 15 + square * (17 / 315)))
        inverse = 2.0 / (1.0 + tangent * tangent)
        cosine, sine, stretch = inverse - 1.0, tangent * inverse, stretch + 1.0
        cosine, sine = (1.0 - 2.0 * sine * sine) * stretch, 2.0 * sine * cosine * stretch
        e, f = get(voltages, row), get(voltages, row + 1)
        put(voltages, row, e * cosine - f * sine)
        put(voltages, row + 1, e * sine + f * cosine)
