"""One step of the primal-dual interior-point method, on eight cases."""

from typing import NamedTuple

import numpy as np

from dss_tf._support.simd import Lanes, inline, routine
from dss_tf._support.simd.doubles import WIDTH, get, if_above, put, spread
from dss_tf._support.simd.lane_math import add, larger, magnitude, smaller
from dss_tf._support.sparse.block_ldl import factorise, substitute
from dss_tf.power.opf import equations as eq
from dss_tf.power.opf.equations import CaseLanes, add_at_end, assemble, end_place, limit_gradient
from dss_tf.power.opf.indexing import ANGLE, MAGNITUDE
from dss_tf.power.opf.program import Program
from dss_tf.power.opf.steering import FLOOR, HEED_S, HEED_Z, Weights, advised, steer

SMALLEST_COST = 1e-2  # The gap is relative to the cost, or to this if the cost is less.
ROUNDING = 1e-11  # Of the cost: no smaller gap can be reached.
LARGEST_SHIFT = 1e8
LEAST_KEPT = 4e-4  # Of an s or a z that a steered step does not heed.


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
    steered: bool = False  # By the solver's network, if it has one.
    pure_newton: bool = False  # Take whole Newton steps to `barrier`, which may leave s, z ≥ 0.


class Method(NamedTuple):
    options: Options
    weights: Weights
    advice: np.ndarray  # The steering network's scratch.


@routine
def measure(program: Program, lanes: CaseLanes, options: Options) -> None:
    """The residual, and ERROR: the most that any test of convergence is missed by, as a factor."""
    eq.measure_residual(program, lanes)
    figures, cost = lanes.figures, magnitude(get(lanes.figures, eq.COST))
    allowed = options.tol * smaller(larger(cost, SMALLEST_COST), options.largest_cost)
    put(figures, eq.ALLOWED_GAP, larger(allowed, ROUNDING * cost))
    slope = get(figures, eq.STATIONARITY) / (options.tol * (1.0 + get(figures, eq.LARGEST_PRICE)))
    gap, violation = get(figures, eq.GAP), get(figures, eq.VIOLATION)
    error = larger(
        larger(slope, gap / get(figures, eq.ALLOWED_GAP)), violation / options.feasibility
    )
    put(figures, eq.ERROR, error + 0.0 * gap)  # A maximum can drop a NaN.


@routine
def take_step(program: Program, lanes: CaseLanes, method: Method) -> None:
    """Mehrotra's predictor and corrector, with a step length each for primal and dual."""
    predict(program, lanes, method.options)
    follow(program, lanes, method, False)
    if method.options.pure_newton:
        put(lanes.figures, eq.STEP, 1.0)
        put(lanes.figures, eq.DUAL_STEP, 1.0)
    else:
        correct(program, lanes, method)
        follow(program, lanes, method, True)
    advance(program, lanes, method)


@routine
def predict(program: Program, lanes: CaseLanes, options: Options) -> None:
    """Shift each lane's Hessian until its step is towards a minimum, and not a saddle (Wächter
    and Biegler, 2006). Then find dx."""
    figures, is_done = lanes.figures, False
    put(figures, eq.SHIFT, 0.0)
    while not is_done:
        factorise_shifted(program, lanes, options)
        is_done = True
        for lane in range(WIDTH):
            shift = figures[eq.SHIFT, lane]
            if figures[eq.EXCESS, lane] > 0 and shift < LARGEST_SHIFT:
                figures[eq.SHIFT, lane] = max(8 * shift, figures[eq.LAST_SHIFT, lane] / 4, 1e-5)
                figures[eq.SHIFTS, lane] += 1
                is_done = False
    aim_at_zero(program, lanes, options)


@routine
def factorise_shifted(program: Program, lanes: CaseLanes, options: Options) -> None:
    assemble(program, lanes, options.regularisation)
    put(lanes.figures, eq.EXCESS, factorise(program.plan, lanes.factors))


@routine
def aim_at_zero(program: Program, lanes: CaseLanes, options: Options) -> None:
    put(lanes.figures, eq.LAST_SHIFT, get(lanes.figures, eq.SHIFT))
    for limit in range(len(lanes.s)):
        put(lanes.ds, limit, options.barrier if options.pure_newton else 0.0)
    _direction(program, lanes)


@routine
def correct(program: Program, lanes: CaseLanes, method: Method) -> None:
    """From the predictor's whole step and its lengths, the corrector's dx."""
    figures, share = lanes.figures, 1.0 / max(1, len(lanes.s))
    primal, dual = get(figures, eq.STEP), get(figures, eq.DUAL_STEP)
    before = after = spread(0.0)
    for limit in range(len(lanes.s)):
        s, z = get(lanes.s, limit), get(lanes.z, limit)
        before = before + s * z
        after = after + (s + primal * get(lanes.ds, limit)) * (z + dual * get(lanes.dz, limit))
    ratio = larger(smaller(after / (before + 1e-300), 1.0), 0.0)
    centre = before * larger(ratio * ratio * ratio, method.options.least_centring) * share
    # Aiming far below the tolerance would only make the matrix worse.
    least = 0.1 * get(figures, eq.ALLOWED_GAP) * share
    put(figures, eq.BARRIER, before * share + 1e-300)
    put(figures, eq.CENTRE, centre)
    if len(method.weights.biases):
        steer(program, lanes, method.weights, method.advice, least)
    else:
        for limit in range(len(lanes.s)):
            second_order = primal * dual * get(lanes.ds, limit) * get(lanes.dz, limit)
            put(lanes.ds, limit, larger(centre, least) - second_order)
    _direction(program, lanes)


@inline
def _pull(lanes: CaseLanes, limit: int) -> Lanes:
    """dz if x stood still. It is kept in `dz`, and the change asked of s·z in `ds`."""
    s, z, target = get(lanes.s, limit), get(lanes.z, limit), get(lanes.ds, limit)
    pull = (target + z * get(lanes.h, limit)) * get(lanes.inverse, limit)
    put(lanes.dz, limit, pull)
    put(lanes.ds, limit, target - s * z)
    return pull


@routine
def _direction(program: Program, lanes: CaseLanes) -> None:
    """The Newton step of x, towards the s·z that `ds` holds."""
    dx, places = lanes.dx, program.limits.places
    for row in range(len(dx)):
        put(dx, row, 0.0 - get(lanes.residual, row))
    for limit in range(len(places)):
        pull = _pull(lanes, limit)
        add(dx, places[limit, 0], 0.0 - pull)
        add(dx, places[limit, 1], pull)
    for end in range(len(program.ends.places)):
        own, other, _, limit = end_place(program, end)
        if limit >= 0:
            push, dh = 0.0 - _pull(lanes, limit), limit_gradient(lanes, end)
            add_at_end(dx, own, other, push * dh[0], push * dh[1], push * dh[2])
    solve_in_place(program, lanes, dx)


@routine
def solve_in_place(program: Program, lanes: CaseLanes, dx: np.ndarray) -> None:
    """With the Newton matrix, from which the outputs were eliminated."""
    rows, first = 4 * len(program.shunts), len(lanes.factors) - 1 - len(program.output_rows)
    for output in range(len(program.output_rows)):
        own_step = get(dx, rows + output) * get(lanes.factors, first + output)
        put(dx, rows + output, own_step)
        add(dx, program.output_rows[output], get(lanes.runs, output) * own_step)
    for number in range(len(program.gains)):
        output, row = program.transfers[number, 0], program.transfers[number, 1]
        add(dx, row, get(lanes.gains, number) * get(dx, rows + output))
    substitute(program.plan, lanes.factors, dx)
    for output in range(len(program.output_rows)):
        price = get(lanes.runs, output) * get(dx, program.output_rows[output])
        add(dx, rows + output, price * get(lanes.factors, first + output))
    for number in range(len(program.gains)):
        output, row = program.transfers[number, 0], program.transfers[number, 1]
        price = get(lanes.gains, number) * get(dx, row)
        add(dx, rows + output, price * get(lanes.factors, first + output))
    put(dx, len(dx) - 1, 0.0)


@inline
def _follow(
    program: Program, lanes: CaseLanes, method: Method, limit: int, dh: Lanes, is_last: bool
) -> tuple[Lanes, Lanes]:
    """The shares of themselves by which s and z fall, as far as the step heeds them."""
    s, z = get(lanes.s, limit), get(lanes.z, limit)
    dz = get(lanes.dz, limit) + z * get(lanes.inverse, limit) * dh
    inverse = 1.0 / (s * z)
    fall_z = 0.0 - dz * s * inverse
    fall_s = 0.0 - (get(lanes.ds, limit) * inverse + fall_z)
    put(lanes.dz, limit, dz)
    put(lanes.ds, limit, 0.0 - fall_s * s)
    if is_last and len(method.weights.biases):
        advice = method.advice
        return fall_s * advised(advice, limit, HEED_S), fall_z * advised(advice, limit, HEED_Z)
    if len(method.weights.of_limit):
        home = 2 * program.limits.homes[limit]
        put(lanes.falls, home, larger(fall_s, get(lanes.falls, home)))
        put(lanes.falls, home + 1, larger(fall_z, get(lanes.falls, home + 1)))
    return fall_s, fall_z


@routine
def follow(program: Program, lanes: CaseLanes, method: Method, is_last: bool) -> None:
    """From dx: ds and dz, and the longest steps that they allow."""
    dx, places, options = lanes.dx, program.limits.places, method.options
    for row in range(0 if is_last or not len(method.weights.of_limit) else len(lanes.falls)):
        put(lanes.falls, row, 0.0)
    primal = dual = spread(0.0)
    for limit in range(len(places)):
        change = get(dx, places[limit, 0]) - get(dx, places[limit, 1])
        fall_s, fall_z = _follow(program, lanes, method, limit, change, is_last)
        primal, dual = larger(primal, fall_s), larger(dual, fall_z)
    for end in range(len(program.ends.places)):
        own, other, _, limit = end_place(program, end)
        if limit >= 0:
            dh = limit_gradient(lanes, end)
            change = dh[0] * (get(dx, 4 * own + ANGLE) - get(dx, 4 * other + ANGLE))
            change = change + dh[1] * get(dx, 4 * own + MAGNITUDE)
            change = change + dh[2] * get(dx, 4 * other + MAGNITUDE)
            fall_s, fall_z = _follow(program, lanes, method, limit, change, is_last)
            primal, dual = larger(primal, fall_s), larger(dual, fall_z)
    margin = 1.0 / options.boundary if is_last else 1.0
    primal, dual = 1.0 / larger(primal * margin, 1.0), 1.0 / larger(dual * margin, 1.0)
    if is_last and options.max_vm_step < np.inf:
        for row in range(MAGNITUDE, 4 * len(program.shunts), 4):
            primal = smaller(options.max_vm_step / magnitude(get(dx, row)), primal)
    put(lanes.figures, eq.STEP, primal)
    put(lanes.figures, eq.DUAL_STEP, dual)


@routine
def advance(program: Program, lanes: CaseLanes, method: Method) -> None:
    figures, is_steered = lanes.figures, len(method.weights.biases) > 0
    primal, dual, mean = get(figures, eq.STEP), get(figures, eq.DUAL_STEP), get(figures, eq.BARRIER)
    for row in range(len(lanes.x)):
        is_price = row < 4 * len(program.shunts) and row & 1
        add(lanes.x, row, (dual if is_price else primal) * get(lanes.dx, row))
    least = 0.1 * get(figures, eq.ALLOWED_GAP) / max(1, len(lanes.s))
    mean = larger(mean + smaller(primal, dual) * (get(figures, eq.CENTRE) - mean), least)
    for limit in range(len(lanes.s)):
        old_s, old_z = get(lanes.s, limit), get(lanes.z, limit)
        s, z = old_s + primal * get(lanes.ds, limit), old_z + dual * get(lanes.dz, limit)
        if is_steered:  # Whichever fell further is lifted, until s·z is at its floor.
            s, z = larger(s, LEAST_KEPT * old_s), larger(z, LEAST_KEPT * old_z)
            lift = larger(advised(method.advice, limit, FLOOR) * mean / (s * z), 1.0)
            of_s, of_z = s * old_z, z * old_s
            s, z = if_above(of_z, of_s, s * lift, s), if_above(of_z, of_s, z, z * lift)
        put(lanes.s, limit, s)
        put(lanes.z, limit, z)
    put(figures, eq.LAST_STEP, primal)
    put(figures, eq.LAST_DUAL_STEP, dual)
    put(figures, eq.LAST_ERROR, get(figures, eq.ERROR))
