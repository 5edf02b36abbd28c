"""The kernel: a queue of cases through eight lanes, each refilled as its case ends."""

from typing import NamedTuple

import numpy as np

from dss_tf.power.network import NO_OUTAGE
from dss_tf.power.opf.equations import (
    COST,
    GAP,
    LARGEST_PRICE,
    LAST_SHIFT,
    STATIONARITY,
    STEP,
    VIOLATION,
    CaseLanes,
    measure_limits,
    measure_residual,
    new_lanes,
)
from dss_tf.power.opf.frame import ANGLE, MAGNITUDE
from dss_tf.power.opf.program import Program
from dss_tf.power.opf.steps import SMALLEST_COST, Tactics, take_step
from dss_tf.simd import inline, kernel, routine
from dss_tf.simd.doubles import WIDTH, get, if_above, put, root, zero_rows
from dss_tf.simd.lane_math import larger, magnitude

IDLE = -1
TINY_STEP = 1e-3
FLAT = 1e-3  # A Hessian that needed a larger shift at the last step is a saddle's.


class Demands(NamedTuple):
    """A batch of cases. Nodes are in the network's order, and powers in the frame's unit."""

    power: np.ndarray  # [S, 2 × nodes]: P and Q consumed, before any output.
    voltages: np.ndarray  # [S, nodes]: read where |V| is pinned.
    supplied: np.ndarray  # [S, nodes]
    outages: np.ndarray  # [S, any]: branches, then NO_OUTAGE.

    def of(self, chosen: np.ndarray | slice) -> "Demands":
        return Demands(*(rows[chosen] for rows in self))


class Attempts(NamedTuple):
    x: np.ndarray  # [S, unknowns]
    margins: np.ndarray  # [S, limits], float32
    iterations: np.ndarray  # [S], which each attempt adds to.
    converged: np.ndarray  # [S]
    figures: np.ndarray  # [S, 4]: cost, violation, stationarity and gap.


@kernel
def attempt(
    program: Program,
    order: np.ndarray,
    tactics: Tactics,
    demands: Demands,
    starts: np.ndarray,
    queue: np.ndarray,
    results: Attempts,
) -> None:
    """Solve the cases in `queue`, from their rows of `starts`, or cold if that has none."""
    lanes, fresh = new_lanes(program), zero_rows(1)
    cases, steps, stalls = np.full(WIDTH, IDLE), np.zeros(WIDTH, np.int64), np.zeros(WIDTH, np.int64)
    taken, busy = 0, 0
    while busy or taken < len(queue):
        for lane in range(WIDTH):
            fresh[0, lane] = cases[lane] == IDLE and taken < len(queue)
            if fresh[0, lane]:
                cases[lane], steps[lane], stalls[lane] = queue[taken], 0, 0
                _load(program, order, demands, starts, queue[taken], lanes, lane)
                taken, busy = taken + 1, busy + 1
        measure_limits(program, lanes)
        if fresh.any():
            _centre(program, lanes, tactics, fresh)
        measure_residual(program, lanes)
        for lane in range(WIDTH):
            if cases[lane] == IDLE:
                continue
            is_solved = _is_solved(lanes.figures, lane, tactics) and not tactics.aim_only
            is_sane = lanes.figures[LARGEST_PRICE, lane] < tactics.highest_price
            is_sane &= np.isfinite(lanes.figures[VIOLATION, lane])
            is_sane &= stalls[lane] < tactics.patience
            if is_solved or not is_sane or steps[lane] == tactics.iterations:
                _unload(program, lanes, lane, results, cases[lane])
                results.converged[cases[lane]] = is_solved
                results.iterations[cases[lane]] += steps[lane]
                cases[lane], busy = IDLE, busy - 1
        # Measuring a new case costs less than a step with its lane empty.
        if busy == WIDTH or (busy and taken == len(queue)):
            take_step(program, lanes, tactics)
            for lane in range(WIDTH):
                steps[lane] += 1
                stalls[lane] = (stalls[lane] + 1) * (lanes.figures[STEP, lane] < TINY_STEP)


@inline
def _is_solved(figures: np.ndarray, lane: int, tactics: Tactics) -> bool:
    return (
        figures[VIOLATION, lane] <= tactics.feasibility
        and figures[STATIONARITY, lane] <= tactics.tol * (1 + figures[LARGEST_PRICE, lane])
        and figures[GAP, lane] <= tactics.tol * max(abs(figures[COST, lane]), SMALLEST_COST)
        and figures[LAST_SHIFT, lane] <= FLAT
    )


@routine
def _load(
    program: Program,
    order: np.ndarray,
    demands: Demands,
    starts: np.ndarray,
    case: int,
    lanes: CaseLanes,
    lane: int,
) -> None:
    unknowns = len(program.cold)
    if len(starts):
        for row in range(unknowns - 1):
            lanes.x[row, lane] = starts[case, row]
        for limit in range(len(lanes.z)):
            lanes.z[limit, lane] = starts[case, np.uint64(unknowns + limit)]
    else:
        for row in range(unknowns):
            lanes.x[row, lane] = program.cold[row]
    lanes.x[unknowns - 1, lane] = lanes.figures[LAST_SHIFT, lane] = 0.0
    for place in range(len(order)):
        node, row = np.uint64(order[place]), 4 * place
        supplied = demands.supplied[case, node]
        lanes.is_supplied[place, lane] = supplied
        lanes.demand[2 * place, lane] = supplied * demands.power[case, 2 * order[place]]
        lanes.demand[2 * place + 1, lane] = supplied * demands.power[case, 2 * order[place] + 1]
        if not supplied:
            for own in range(row, row + 4):
                lanes.x[own, lane] = program.cold[own] * (own == row + MAGNITUDE)
        if not program.is_free[row + ANGLE]:
            lanes.x[row + ANGLE, lane] = program.cold[row + ANGLE]
        if not program.is_free[row + MAGNITUDE]:
            lanes.x[row + MAGNITUDE, lane] = demands.voltages[case, node]
    lanes.is_on[program.branch_count, lane] = 1.0
    for end in range(0, len(program.end_places), 2):
        own, branch = program.end_places[end, 0], program.end_places[end, 2]
        lanes.is_on[np.uint64(branch), lane] = lanes.is_supplied[np.uint64(own), lane]
    for number in range(demands.outages.shape[1]):
        if demands.outages[case, number] != NO_OUTAGE:
            lanes.is_on[demands.outages[case, number], lane] = 0.0


@routine
def _centre(program: Program, lanes: CaseLanes, tactics: Tactics, fresh: np.ndarray) -> None:
    """Give the fresh lanes s and z with the same product at every limit, whatever was predicted."""
    is_fresh = get(fresh, 0)
    for limit in range(len(lanes.s)):
        h, scale = get(lanes.h, limit), program.scales[limit]
        if tactics.barrier > 0:
            margin = 0.0 - h * (1.0 / scale) - larger(0.0 - get(lanes.z, limit), 0.0)
            large = 0.5 * (root(margin * margin + 4.0 * tactics.barrier) + magnitude(margin))
            small = tactics.barrier / large
            s = if_above(margin, 0.0, large, small) * scale
            z = if_above(margin, 0.0, small, large) * (1.0 / scale)
        else:
            s = larger(0.0 - h, tactics.cold_slack * scale)
            z = tactics.cold_barrier / s
        put(lanes.s, limit, if_above(is_fresh, 0.0, s, get(lanes.s, limit)))
        put(lanes.z, limit, if_above(is_fresh, 0.0, z, get(lanes.z, limit)))


@routine
def _unload(program: Program, lanes: CaseLanes, lane: int, results: Attempts, case: int) -> None:
    for row in range(len(lanes.x)):
        results.x[case, row] = lanes.x[row, lane]
    for limit in range(len(lanes.s)):
        scale = program.scales[limit]
        results.margins[case, limit] = lanes.s[limit, lane] / scale - lanes.z[limit, lane] * scale
    for figure in range(results.figures.shape[1]):
        results.figures[case, figure] = lanes.figures[figure, lane]
