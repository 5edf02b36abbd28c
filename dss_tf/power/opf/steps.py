"""One step of the primal-dual interior-point method, on eight cases."""

from typing import NamedTuple

import numpy as np

from dss_tf._support.simd import Lanes, inline, routine
from dss_tf._support.simd.doubles import WIDTH, get, if_above, put, spread
from dss_tf._support.simd.lane_math import add, larger, magnitude, smaller
from dss_tf._support.sparse.block_ldl import factorise, substitute
from dss_tf.power.opf.equations import (
    ALLOWED_GAP,
    COST,
    EXCESS,
    LAST_SHIFT,
    SHIFT,
    STEP,
    CaseLanes,
    add_at_end,
    assemble,
    end_place,
    limit_gradient,
)
from dss_tf.power.opf.indexing import ANGLE, MAGNITUDE
from dss_tf.power.opf.program import Program

SMALLEST_COST = 1e-2  # The gap is relative to the cost, or to this if the cost is less.
ROUNDING = 1e-11  # Of the cost: no smaller gap can be reached.
LARGEST_SHIFT = 1e8


class Options(NamedTuple):
    tol: float = 1e-6
    feasibility: float = 1e-6  # `tol`, in the internal unit of power.
    largest_cost: float = np.inf  # The gap is relative to this if the cost is more.
    iterations: int = 60
    barrier: float = 0.0  # s·z of a given start. With 0, only its unknowns count.
    cold_slack: float = 0.3
    cold_barrier: float = 0.3
    boundary: float = 0.9995  # How far a step may go towards s = 0 or z = 0.
    least_centring: float = 0.0  # The barrier shrinks by at most this factor a step.
    max_vm_step: float = np.inf  # The most that a step changes a |V|.
    regularisation: float = 1e-14
    patience: int = 6  # That many tiny steps in a row end the attempt.
    highest_price: float = 1e7  # Past it, the case is given up: it is probably infeasible.
    pure_newton: bool = False  # Take whole Newton steps to `barrier`, which may leave s, z ≥ 0.


@inline
def allow_gap(lanes: CaseLanes, options: Options) -> None:
    cost = magnitude(get(lanes.figures, COST))
    allowed = options.tol * smaller(larger(cost, SMALLEST_COST), options.largest_cost)
    put(lanes.figures, ALLOWED_GAP, larger(allowed, ROUNDING * cost))


@routine
def take_step(program: Program, lanes: CaseLanes, options: Options) -> None:
    """Mehrotra's predictor and corrector, with a step length each for primal and dual."""
    _factorise(program, lanes, options)
    count = max(1, len(lanes.s))
    if options.pure_newton:
        _direction(program, lanes, spread(options.barrier), spread(0.0))
        _advance(program, lanes, spread(1.0), spread(1.0))
        return
    primal, dual = _direction(program, lanes, spread(0.0), spread(0.0))
    primal, dual = 1.0 / larger(primal, 1.0), 1.0 / larger(dual, 1.0)
    before = after = spread(0.0)
    for limit in range(len(lanes.s)):
        s, z = get(lanes.s, limit), get(lanes.z, limit)
        before = before + s * z
        after = after + (s + primal * get(lanes.ds, limit)) * (z + dual * get(lanes.dz, limit))
    ratio = smaller(after / (before + 1e-300), 1.0)
    wanted = before * larger(ratio * ratio * ratio, options.least_centring)
    # Aiming far below the tolerance would only make the matrix worse.
    barrier = larger(wanted, 0.1 * get(lanes.figures, ALLOWED_GAP)) * (1.0 / count)
    primal, dual = _direction(program, lanes, barrier, primal * dual)
    primal = 1.0 / larger(primal * (1.0 / options.boundary), 1.0)
    dual = 1.0 / larger(dual * (1.0 / options.boundary), 1.0)
    if options.max_vm_step < np.inf:
        for row in range(MAGNITUDE, 4 * len(program.shunts), 4):
            primal = smaller(options.max_vm_step / magnitude(get(lanes.dx, row)), primal)
    _advance(program, lanes, primal, dual)
    put(lanes.figures, STEP, primal)


@inline
def _factorise(program: Program, lanes: CaseLanes, options: Options) -> None:
    """Shift each lane's Hessian until its step is towards a minimum, and not a saddle (Wächter
    and Biegler, 2006)."""
    figures, is_done = lanes.figures, False
    put(figures, SHIFT, 0.0)
    while not is_done:
        assemble(program, lanes, options.regularisation)
        put(figures, EXCESS, factorise(program.plan, lanes.factors))
        is_done = True
        for lane in range(WIDTH):
            shift = figures[SHIFT, lane]
            if figures[EXCESS, lane] > 0 and shift < LARGEST_SHIFT:
                figures[SHIFT, lane] = max(8 * shift, figures[LAST_SHIFT, lane] / 4, 1e-5)
                is_done = False
    put(figures, LAST_SHIFT, get(figures, SHIFT))


@inline
def _pull(lanes: CaseLanes, limit: int, barrier: Lanes, trust: Lanes) -> Lanes:
    """dz if x stood still. It is kept in `dz`, and the change asked of s·z in `ds`."""
    s, z = get(lanes.s, limit), get(lanes.z, limit)
    second_order = if_above(trust, 0.0, trust * get(lanes.ds, limit) * get(lanes.dz, limit), 0.0)
    pull = (barrier - second_order + z * get(lanes.h, limit)) * get(lanes.inverse, limit)
    put(lanes.dz, limit, pull)
    put(lanes.ds, limit, barrier - second_order - s * z)
    return pull


@inline
def _follow(
    lanes: CaseLanes, limit: int, dh: Lanes, primal: Lanes, dual: Lanes
) -> tuple[Lanes, Lanes]:
    s, z = get(lanes.s, limit), get(lanes.z, limit)
    dz = get(lanes.dz, limit) + z * get(lanes.inverse, limit) * dh
    inverse = 1.0 / (s * z)
    fall = 0.0 - dz * s * inverse
    rise = get(lanes.ds, limit) * inverse + fall
    put(lanes.dz, limit, dz)
    put(lanes.ds, limit, rise * s)
    return larger(primal, 0.0 - rise), larger(dual, fall)


@routine
def _direction(
    program: Program, lanes: CaseLanes, barrier: Lanes, trust: Lanes
) -> tuple[Lanes, Lanes]:
    """The Newton step towards s·z = barrier − trust·ds·dz. Returns the most that any s, and any z,
    falls as a share of itself."""
    dx, nodes, places = lanes.dx, len(program.shunts), program.limits.places
    first = len(lanes.factors) - 1 - len(program.output_rows)
    for row in range(len(dx)):
        put(dx, row, 0.0 - get(lanes.residual, row))
    for limit in range(len(places)):
        pull = _pull(lanes, limit, barrier, trust)
        add(dx, places[limit, 0], 0.0 - pull)
        add(dx, places[limit, 1], pull)
    for end in range(len(program.ends.places)):
        own, other, _, limit = end_place(program, end)
        if limit >= 0:
            push, dh = 0.0 - _pull(lanes, limit, barrier, trust), limit_gradient(lanes, end)
            add_at_end(dx, own, other, push * dh[0], push * dh[1], push * dh[2])
    for output in range(len(program.output_rows)):
        row = program.output_rows[output]
        own_step = get(dx, 4 * nodes + output) * get(lanes.factors, first + output)
        put(dx, 4 * nodes + output, own_step)
        add(dx, row, get(lanes.is_supplied, row >> 2) * own_step)
    substitute(program.plan, lanes.factors, dx)
    for output in range(len(program.output_rows)):
        row = program.output_rows[output]
        price = get(lanes.is_supplied, row >> 2) * get(dx, row)
        add(dx, 4 * nodes + output, price * get(lanes.factors, first + output))
    put(dx, len(dx) - 1, 0.0)
    primal = dual = spread(0.0)
    for limit in range(len(places)):
        change = get(dx, places[limit, 0]) - get(dx, places[limit, 1])
        primal, dual = _follow(lanes, limit, change, primal, dual)
    for end in range(len(program.ends.places)):
        own, other, _, limit = end_place(program, end)
        if limit >= 0:
            dh = limit_gradient(lanes, end)
            change = dh[0] * (get(dx, 4 * own + ANGLE) - get(dx, 4 * other + ANGLE))
            change = change + dh[1] * get(dx, 4 * own + MAGNITUDE)
            change = change + dh[2] * get(dx, 4 * other + MAGNITUDE)
            primal, dual = _follow(lanes, limit, change, primal, dual)
    return primal, dual


@routine
def _advance(program: Program, lanes: CaseLanes, primal: Lanes, dual: Lanes) -> None:
    for row in range(len(lanes.x)):
        is_price = row < 4 * len(program.shunts) and row & 1
        add(lanes.x, row, (dual if is_price else primal) * get(lanes.dx, row))
    for limit in range(len(lanes.s)):
        add(lanes.s, limit, primal * get(lanes.ds, limit))
        add(lanes.z, limit, dual * get(lanes.dz, limit))
