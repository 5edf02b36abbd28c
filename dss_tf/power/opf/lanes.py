"""A case into a lane, from its start, and out again."""

from typing import NamedTuple

import numpy as np

from dss_tf._support.simd import Lanes, inline, routine
from dss_tf._support.simd.doubles import get, if_above, is_any_positive, put, root
from dss_tf._support.simd.lane_math import add, larger, magnitude, smaller
from dss_tf.power.model.grid import NO_OUTAGE, NOWHERE
from dss_tf.power.opf import equations as eq
from dss_tf.power.opf.equations import CaseLanes
from dss_tf.power.opf.indexing import ANGLE, MAGNITUDE
from dss_tf.power.opf.program import MIN_P, Program
from dss_tf.power.opf.steps import Options, measure


class Demands(NamedTuple):
    """A batch of cases. Nodes are in the grid's order, and powers in the internal unit."""

    power: np.ndarray  # [S, 2 × nodes]: P and Q consumed, before any output.
    voltages: np.ndarray  # [S, nodes]: read where |V| is pinned, and 0 if its holder is out.
    parts: np.ndarray  # [S, nodes]: each node's reference node, or NOWHERE if it is off.
    outages: np.ndarray  # [S, any]: branches, then NO_OUTAGE.
    # These have no rows unless the cases differ from the program in them.
    bounds: np.ndarray = np.zeros((0, 0, 2))  # [S, outputs, 2]
    slopes: np.ndarray = np.zeros((0, 0))  # [S, outputs]: added to the cost of a MWh.
    gains: np.ndarray = np.zeros((0, 0))  # [S, transfers]
    shunts: np.ndarray = np.zeros((0, 0))  # [S, 2 × nodes]: added to G and B.

    @property
    def supplied(self) -> np.ndarray:
        return self.parts != NOWHERE

    def of(self, chosen: np.ndarray | slice) -> "Demands":
        return Demands(*(rows[chosen] if len(rows) else rows for rows in self))


NO_ROOM = 1e-9  # Between bounds that are as good as equal.
SLACK = 0.05  # A start need not say how far past this a margin is.
COLD = np.zeros((0, 0), np.float32)  # In place of a point for each case.


class Attempts(NamedTuple):
    x: np.ndarray  # [S, unknowns], with the nodes in the grid's order.
    points: np.ndarray  # [S, point size], float32
    multipliers: np.ndarray  # [S, limits], float32; 0 where the limit does not bind.
    iterations: np.ndarray  # [S], which each attempt adds to.
    converged: np.ndarray  # [S]
    figures: np.ndarray  # [S, 8]: the first of the lanes' own.

    def of(self, chosen: np.ndarray | slice) -> "Attempts":
        return Attempts(*(rows[chosen] for rows in self))

    def put(self, cases: np.ndarray | slice, other: "Attempts") -> None:
        for kept, new in zip(self, other, strict=True):
            kept[cases] = new

    @classmethod
    def blank(cls, program: Program, count: int) -> "Attempts":
        return cls(
            np.empty((count, program.unknowns)),
            np.empty((count, program.point_size), np.float32),
            np.empty((count, len(program.limits.scales)), np.float32),
            np.zeros(count, np.int64),
            np.zeros(count, bool),
            np.empty((count, eq.SHIFTS + 1)),
        )


@inline
def _column(order: np.ndarray, row: int) -> np.uint64:
    return np.uint64(4 * order[row >> 2] + (row & 3) if row < 4 * len(order) else row)


@routine
def load(
    program: Program, demands: Demands, starts: np.ndarray, case: int, lanes: CaseLanes, lane: int
) -> None:
    unknowns, order, boxes = len(program.cold) - 1, program.order, program.limits.boxes
    if len(starts):
        for row in range(unknowns):
            lanes.x[row, lane] = starts[case, _column(order, row)]
        for limit in range(boxes, len(lanes.z)):
            lanes.z[np.uint64(limit), lane] = starts[case, np.uint64(unknowns + limit - boxes)]
    else:
        for row in range(unknowns):
            lanes.x[row, lane] = program.cold[row]
    lanes.x[unknowns, lane] = 0.0
    for figure in range(eq.FIGURES):
        lanes.figures[figure, lane] = 0.5 if figure in (eq.LAST_STEP, eq.LAST_DUAL_STEP) else 0.0
    for place in range(len(order)):
        node, row = np.uint64(order[place]), 4 * place
        supplied = demands.parts[case, node] != NOWHERE
        lanes.is_supplied[place, lane] = supplied
        lanes.is_free[2 * place, lane] = supplied and demands.parts[case, node] != order[place]
        is_pinned = not program.is_free[row + MAGNITUDE] and demands.voltages[case, node] > 0
        lanes.is_free[2 * place + 1, lane] = supplied and not is_pinned
        for side in range(2):
            column, shunt = 2 * order[place] + side, program.shunts[place, side]
            shunt += demands.shunts[case, column] if len(demands.shunts) else 0.0
            lanes.demand[2 * place + side, lane] = supplied * demands.power[case, column]
            lanes.shunts[2 * place + side, lane] = supplied * shunt
        if not supplied:
            for own in range(row, row + 4):
                lanes.x[own, lane] = program.cold[own] * (own == row + MAGNITUDE)
        if not program.is_free[row + ANGLE]:
            lanes.x[row + ANGLE, lane] = program.cold[row + ANGLE]
        if is_pinned:
            lanes.x[row + MAGNITUDE, lane] = demands.voltages[case, node]
    lanes.is_on[program.branch_count, lane] = 1.0
    for end in range(0, len(program.ends.places), 2):
        own, branch = program.ends.places[end, 0], program.ends.places[end, 2]
        lanes.is_on[np.uint64(branch), lane] = lanes.is_supplied[np.uint64(own), lane]
    for number in range(demands.outages.shape[1]):
        if demands.outages[case, number] != NO_OUTAGE:
            lanes.is_on[demands.outages[case, number], lane] = 0.0
    _load_outputs(program, demands, len(starts) == 0, case, lanes, lane)


@inline
def _load_outputs(
    program: Program, demands: Demands, is_cold: bool, case: int, lanes: CaseLanes, lane: int
) -> None:
    """An output with no room is part of the demand. It keeps the program's bounds, and idles."""
    first, limits, varied = 4 * len(program.order), program.limits, demands.bounds.shape[1]
    for output, row in enumerate(program.output_rows):
        runs = supplied = lanes.is_supplied[row >> 2, lane]
        if output < varied:
            low, high = demands.bounds[case, output, 0], demands.bounds[case, output, 1]
            if high - low <= NO_ROOM:
                runs, lanes.x[first + output, lane] = 0.0, program.cold[first + output]
                lanes.demand[row >> 1, lane] -= supplied * low
            elif is_cold:
                margin = 0.5 * min(high - low, 1.0)
                lanes.x[first + output, lane] = min(
                    max(program.cold[first + output], low + margin), high - margin
                )
        extra = demands.slopes[case, output] if output < demands.slopes.shape[1] else 0.0
        lanes.runs[output, lane] = runs
        lanes.slopes[first + output, lane] = extra * program.per_price
    for number in range(len(program.gains)):
        output, row = program.transfers[number, 0], program.transfers[number, 1]
        gain = demands.gains[case, number] if len(demands.gains) else program.gains[number]
        lanes.gains[number, lane] = gain * lanes.runs[output, lane]
        if output < varied and not lanes.runs[output, lane]:
            lanes.demand[row >> 1, lane] -= gain * demands.bounds[case, output, 0]
    for limit in range(limits.boxes):
        bound, side, subject = limits.bounds[limit], limits.kinds[limit] & 1, limits.subjects[limit]
        if limits.kinds[limit] < MIN_P:  # A setpoint may lie outside the band.
            bound += 1.0 - lanes.is_free[2 * limits.homes[limit] + 1, lane]
        elif subject < varied and lanes.runs[subject, lane]:
            bound = (2 * side - 1) * demands.bounds[case, subject, side]
        lanes.bounds[limit, lane] = bound


@routine
def measure_fresh(program: Program, lanes: CaseLanes, options: Options, fresh: np.ndarray) -> None:
    """Measure every lane, once those that were just loaded have their s and z."""
    is_any = is_any_positive(get(fresh, 0))
    if is_any:
        _centre_boxes(program, lanes, options, fresh)
    eq.measure_limits(program, lanes)
    if is_any:
        _centre_others(program, lanes, options, fresh)
    measure(program, lanes, options)


@routine
def _centre_boxes(program: Program, lanes: CaseLanes, options: Options, fresh: np.ndarray) -> None:
    """Give the fresh lanes' boxes their s and z, and bring a point's unknowns inside them."""
    is_fresh, x, places = get(fresh, 0), lanes.x, program.limits.places
    for limit in range(program.limits.boxes):
        h = get(x, places[limit, 0]) - get(x, places[limit, 1]) - get(lanes.bounds, limit)
        _centre(program, lanes, limit, h, options, is_fresh)
    for limit in range(program.limits.boxes if options.barrier > 0 else 0):
        overshoot = if_above(
            is_fresh, 0.0, get(lanes.z, limit) * program.limits.scales[limit] ** 2, 0.0
        )
        add(x, places[limit, 0], 0.0 - overshoot)
        add(x, places[limit, 1], overshoot)
    put(x, len(x) - 1, 0.0)


@routine
def _centre_others(program: Program, lanes: CaseLanes, options: Options, fresh: np.ndarray) -> None:
    """A start's margins are trusted before its unknowns, since a small error in an angle is a large
    one in a flow. Only how slack a slack limit is comes from the unknowns."""
    is_fresh = get(fresh, 0)
    for limit in range(program.limits.boxes, len(lanes.s)):
        h, scale = get(lanes.h, limit), program.limits.scales[limit]
        if options.barrier > 0:
            margin = get(lanes.z, limit)
            h = if_above(SLACK, margin, margin * -scale, smaller(h, -SLACK * scale))
        _centre(program, lanes, limit, h, options, is_fresh)


@inline
def _centre(
    program: Program, lanes: CaseLanes, limit: int, h: Lanes, options: Options, is_fresh: Lanes
) -> None:
    """s·z is the barrier, whatever was predicted."""
    scale, barrier = program.limits.scales[limit], options.barrier
    if barrier > 0:
        margin = h * (-1.0 / scale)
        large = 0.5 * (root(margin * margin + 4.0 * barrier) + magnitude(margin))
        small = barrier / large
        s = if_above(margin, 0.0, large, small) * scale
        z = if_above(margin, 0.0, small, large) * (1.0 / scale)
    else:
        s = larger(0.0 - h, options.cold_slack * program.limits.cold_slacks[limit])
        z = options.cold_barrier / s
    put(lanes.s, limit, if_above(is_fresh, 0.0, s, get(lanes.s, limit)))
    put(lanes.z, limit, if_above(is_fresh, 0.0, z, get(lanes.z, limit)))


@routine
def unload(program: Program, lanes: CaseLanes, lane: int, results: Attempts, case: int) -> None:
    unknowns, order, places = len(program.cold) - 1, program.order, program.limits.places
    for row in range(unknowns):
        column = _column(order, row)
        results.x[case, column] = results.points[case, column] = lanes.x[row, lane]
    for limit in range(len(lanes.s)):
        scale, s, z = program.limits.scales[limit], lanes.s[limit, lane], lanes.z[limit, lane]
        overshoot = z * scale * scale
        results.multipliers[case, limit] = z if overshoot > s else 0.0
        if limit >= program.limits.boxes:
            margin = (s - overshoot) / scale
            results.points[case, np.uint64(unknowns + limit - program.limits.boxes)] = margin
        elif places[limit, 0] == unknowns:
            results.points[case, _column(order, np.int64(places[limit, 1]))] -= overshoot
        else:
            results.points[case, _column(order, np.int64(places[limit, 0]))] += overshoot
    for figure in range(results.figures.shape[1]):
        results.figures[case, figure] = lanes.figures[figure, lane]
