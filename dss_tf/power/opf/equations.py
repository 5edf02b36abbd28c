"""The optimality conditions of eight cases, and their Newton matrix.

The Lagrangian is cost + prices · balances + z · h, where a limit is h + s = 0 with s, z ≥ 0.
A branch end's terms depend on the angle across it, its own |V| (u) and the far one (v).
"""

from typing import NamedTuple

import numpy as np
from numba.extending import register_jitable

from dss_tf._support.simd import Lanes, inline, routine
from dss_tf._support.simd.doubles import get, if_above, put, spread
from dss_tf._support.simd.lane_math import add, cosine_and_sine, larger, magnitude
from dss_tf.power.model import ac
from dss_tf.power.opf.indexing import ANGLE, MAGNITUDE, PRICE_P, PRICE_Q
from dss_tf.power.opf.program import Program

PINNED = 1e40  # On the diagonal, it keeps an unknown where it is.
LOOSE = 1e-14  # Keeps the pivot of a node that is cut off from vanishing.
UNLIMITED = 10.0  # Radians, added to the angle limits of a branch that is out.
# The rows of `CaseLanes.figures`.
COST, VIOLATION, STATIONARITY, GAP, LARGEST_PRICE, ERROR, LAST_ERROR, SHIFTS = range(8)
ALLOWED_GAP, SHIFT, LAST_SHIFT, EXCESS, STEP, DUAL_STEP, LAST_STEP, LAST_DUAL_STEP = range(8, 16)
BARRIER, CENTRE, FIGURES = range(16, 19)  # The mean s·z, and what the step aims at.
TRANSFER_CURVATURE = 1e-7  # With less, eliminating a free transfer would erase other entries.
Gradient = tuple[Lanes, Lanes, Lanes]  # By the angle, u and v.


class CaseLanes(NamedTuple):
    demand: np.ndarray  # [2 × nodes]: P and Q.
    shunts: np.ndarray  # [2 × nodes]: G and B.
    is_supplied: np.ndarray  # [nodes]
    is_free: np.ndarray  # [2 × nodes]: 1 if the angle may move, and 1 if |V| may.
    is_on: np.ndarray  # [branches + 1]
    runs: np.ndarray  # [outputs]: 0 for one that is cut off or has no room, and so feeds nothing.
    gains: np.ndarray  # [transfers]
    bounds: np.ndarray  # [boxes]
    x: np.ndarray  # [unknowns], as are the next three.
    slopes: np.ndarray  # A linear cost, besides the program's.
    residual: np.ndarray
    dx: np.ndarray
    h: np.ndarray  # [limits], as are the next five.
    s: np.ndarray
    z: np.ndarray
    inverse: np.ndarray  # 1 / s, or less where `assemble` caps a weight.
    ds: np.ndarray
    dz: np.ndarray
    falls: np.ndarray  # [2 × nodes]: the most that an s at the node falls by, and a z.
    phases: np.ndarray  # [2 × nodes]: cosine and sine.
    ends: np.ndarray  # [5 × ends]: the mutual admittance, turned by the angle; the gradient of h.
    factors: np.ndarray
    figures: np.ndarray


@register_jitable
def lane_borders(program: Program) -> np.ndarray:
    """Where each field of `CaseLanes` begins among the rows of one array."""
    n, outputs, limits = len(program.shunts), len(program.output_rows), len(program.limits.scales)
    sizes = [0, 2 * n, 2 * n, n, 2 * n, program.branch_count + 1, outputs, len(program.gains)]
    sizes += [program.limits.boxes] + [len(program.cold)] * 4 + [limits] * 6
    sizes += [2 * n, 2 * n, 5 * len(program.ends.places), program.entry_count, FIGURES]
    return np.cumsum(np.array(sizes))


@register_jitable
def lanes_in(rows: np.ndarray, borders: np.ndarray) -> CaseLanes:
    p = [rows[borders[k] : borders[k + 1]] for k in range(len(borders) - 1)]
    case = p[0], p[1], p[2], p[3], p[4], p[5], p[6], p[7]
    point = p[8], p[9], p[10], p[11], p[12], p[13], p[14], p[15], p[16], p[17]
    return CaseLanes(*(case + point + (p[18], p[19], p[20], p[21], p[22])))


@inline
def _flow(program: Program, lanes: CaseLanes, end: int) -> tuple[Lanes, Lanes, Gradient, Gradient]:
    """P and Q into the branch, then the gradient of each."""
    (own, other, branch, _), values = end_place(program, end), program.ends.values
    u, v = get(lanes.x, 4 * own + MAGNITUDE), get(lanes.x, 4 * other + MAGNITUDE)
    on, turned = get(lanes.is_on, branch), (get(lanes.ends, 5 * end), get(lanes.ends, 5 * end + 1))
    return ac.end_power((on * values[end, 0], on * values[end, 1]), turned, u, v)


@inline
def _cost(costs: np.ndarray, output: int, power: Lanes) -> tuple[Lanes, Lanes, Lanes]:
    """Its value, slope and curvature."""
    value = slope = curvature = spread(0.0)
    for degree in range(costs.shape[1] - 1, -1, -1):
        curvature, slope = curvature * power + 2.0 * slope, slope * power + value
        value = value * power + costs[output, degree]
    return value, slope, curvature


@routine
def measure_limits(program: Program, lanes: CaseLanes) -> None:
    """h, and what `ends` holds. Neither depends on a multiplier."""
    x, values, places = lanes.x, program.ends.values, program.limits.places
    for limit in range(program.limits.boxes):
        across = get(x, places[limit, 0]) - get(x, places[limit, 1])
        put(lanes.h, limit, across - get(lanes.bounds, limit))
    for limit in range(program.limits.boxes, len(places)):
        off = UNLIMITED * (1.0 - get(lanes.is_on, places[limit, 2]))
        across = get(x, places[limit, 0]) - get(x, places[limit, 1])
        put(lanes.h, limit, across - program.limits.bounds[limit] - off)
    for node in range(len(program.shunts)):
        cosine, sine = cosine_and_sine(get(x, 4 * node + ANGLE))
        put(lanes.phases, 2 * node, cosine)
        put(lanes.phases, 2 * node + 1, sine)
    for end in range(len(values)):
        own, other, branch, limit = end_place(program, end)
        near = get(lanes.phases, 2 * own), get(lanes.phases, 2 * own + 1)
        far = get(lanes.phases, 2 * other), get(lanes.phases, 2 * other + 1)
        c, s = ac.power(ac.power(near, far), (values[end, 2], values[end, 3]))
        put(lanes.ends, 5 * end, get(lanes.is_on, branch) * c)
        put(lanes.ends, 5 * end + 1, get(lanes.is_on, branch) * s)
        if limit >= 0:
            u, (p, q, dp, dq) = get(x, 4 * own + MAGNITUDE), _flow(program, lanes, end)
            rating, by_current = values[end, 4], values[end, 5]
            pr, qr = p * (1.0 / rating), q * (1.0 / rating)
            allowed = rating * (1.0 - by_current) + rating * by_current * u * u
            put(lanes.h, limit, 0.5 * (p * pr + q * qr - allowed))
            put(lanes.ends, 5 * end + 2, pr * dp[0] + qr * dq[0])
            put(lanes.ends, 5 * end + 3, pr * dp[1] + qr * dq[1] - rating * by_current * u)
            put(lanes.ends, 5 * end + 4, pr * dp[2] + qr * dq[2])


@inline
def end_place(program: Program, end: int) -> tuple[int, int, int, int]:
    places = program.ends.places
    return places[end, 0], places[end, 1], places[end, 2], places[end, 3]


@inline
def limit_gradient(lanes: CaseLanes, end: int) -> Gradient:
    return get(lanes.ends, 5 * end + 2), get(lanes.ends, 5 * end + 3), get(lanes.ends, 5 * end + 4)


@inline
def add_at_end(rows: np.ndarray, own: int, other: int, angle: Lanes, u: Lanes, v: Lanes) -> None:
    add(rows, 4 * own + ANGLE, angle)
    add(rows, 4 * other + ANGLE, 0.0 - angle)
    add(rows, 4 * own + MAGNITUDE, u)
    add(rows, 4 * other + MAGNITUDE, v)


@routine
def measure_residual(program: Program, lanes: CaseLanes) -> None:
    """The Lagrangian's gradient, and the `figures` that decide whether a case has converged."""
    x, residual, nodes = lanes.x, lanes.residual, len(program.shunts)
    for node in range(nodes):
        u = get(x, 4 * node + MAGNITUDE)
        g, b = u * get(lanes.shunts, 2 * node), u * get(lanes.shunts, 2 * node + 1)
        slope = get(x, 4 * node + PRICE_P) * g - get(x, 4 * node + PRICE_Q) * b
        put(residual, 4 * node + ANGLE, get(lanes.slopes, 4 * node + ANGLE))
        put(residual, 4 * node + MAGNITUDE, 2.0 * slope + get(lanes.slopes, 4 * node + MAGNITUDE))
        put(residual, 4 * node + PRICE_P, get(lanes.demand, 2 * node) + g * u)
        put(residual, 4 * node + PRICE_Q, get(lanes.demand, 2 * node + 1) - b * u)
    cost = gap = violation = stationarity = price = nan_if_any = spread(0.0)
    for output in range(len(program.output_rows)):
        row, power = program.output_rows[output], get(x, 4 * nodes + output)
        runs, extra = get(lanes.runs, output), get(lanes.slopes, 4 * nodes + output)
        value, slope, _ = _cost(program.costs, output, power)
        cost = cost + runs * (value + extra * power)
        put(residual, 4 * nodes + output, runs * (slope + extra - get(x, row)))
        add(residual, row, 0.0 - runs * power)
    for number in range(len(program.gains)):
        output, row = program.transfers[number, 0], program.transfers[number, 1]
        add(residual, 4 * nodes + output, 0.0 - get(lanes.gains, number) * get(x, row))
        add(residual, row, 0.0 - get(lanes.gains, number) * get(x, 4 * nodes + output))
    for limit in range(len(program.limits.bounds)):
        add(residual, program.limits.places[limit, 0], get(lanes.z, limit))
        add(residual, program.limits.places[limit, 1], 0.0 - get(lanes.z, limit))
    for end in range(len(program.ends.places)):
        own, other, _, limit = end_place(program, end)
        p, q, dp, dq = _flow(program, lanes, end)
        add(residual, 4 * own + PRICE_P, p)
        add(residual, 4 * own + PRICE_Q, q)
        a, b = get(x, 4 * own + PRICE_P), get(x, 4 * own + PRICE_Q)
        z, dh = get(lanes.z, limit) if limit >= 0 else spread(0.0), limit_gradient(lanes, end)
        da, du = a * dp[0] + b * dq[0] + z * dh[0], a * dp[1] + b * dq[1] + z * dh[1]
        add_at_end(residual, own, other, da, du, a * dp[2] + b * dq[2] + z * dh[2])
    for row in range(0, 4 * nodes, 2):
        slope = get(residual, row) * get(lanes.is_free, row >> 1)
        put(residual, row, slope)
        stationarity = larger(stationarity, magnitude(slope))
        violation = larger(violation, magnitude(get(residual, row + 1)))
        price = larger(price, magnitude(get(x, row + 1)))
        nan_if_any = nan_if_any + slope + get(residual, row + 1)
    for row in range(4 * nodes, len(x) - 1):
        stationarity = larger(stationarity, magnitude(get(residual, row)))
        nan_if_any = nan_if_any + get(residual, row)
    for limit in range(len(lanes.h)):
        h = get(lanes.h, limit)
        violation = larger(violation, h)
        gap = gap + get(lanes.z, limit) * larger(get(lanes.s, limit), magnitude(h))
    put(lanes.figures, COST, cost)
    put(lanes.figures, VIOLATION, violation + 0.0 * nan_if_any)  # A maximum can drop a NaN.
    put(lanes.figures, STATIONARITY, stationarity)
    put(lanes.figures, GAP, gap)
    put(lanes.figures, LARGEST_PRICE, price)


@routine
def assemble(program: Program, lanes: CaseLanes, regularisation: float) -> None:
    """The Newton matrix, with s, z and the outputs eliminated.

    A limit's weight z/s is capped at 1 / (regularisation ‖∇h‖²), or rounding would erase entries
    beside a binding branch of tiny impedance. SHIFT is added to the Hessian's diagonal.
    """
    x, matrix, nodes = lanes.x, lanes.factors, len(program.shunts)
    shift, places, at = get(lanes.figures, SHIFT), program.limits.places, program.node_entries
    for entry in range(len(matrix)):
        put(matrix, entry, 0.0)
    for node in range(nodes):
        g, b = 2.0 * get(lanes.shunts, 2 * node), 2.0 * get(lanes.shunts, 2 * node + 1)
        for row in (ANGLE, MAGNITUDE):
            moves = get(lanes.is_free, 2 * node + row // 2)
            put(matrix, at[node, row], if_above(moves, 0.0, shift, PINNED))
            put(matrix, at[node, row + 1], -LOOSE)
        curvature = get(x, 4 * node + PRICE_P) * g - get(x, 4 * node + PRICE_Q) * b
        add(matrix, at[node, MAGNITUDE], curvature)
        put(matrix, at[node, 4], g * get(x, 4 * node + MAGNITUDE))
        put(matrix, at[node, 5], 0.0 - b * get(x, 4 * node + MAGNITUDE))
    for limit in range(len(places)):
        z = get(lanes.z, limit)
        inverse = 1.0 / (get(lanes.s, limit) + regularisation * z)
        put(lanes.inverse, limit, inverse)
        add(matrix, places[limit, 3], z * inverse)
        add(matrix, places[limit, 4], z * inverse)
        add(matrix, places[limit, 5], 0.0 - z * inverse)
    first = len(matrix) - 1 - len(program.output_rows)
    for number in range(len(program.gains)):
        add(matrix, first + program.transfers[number, 0], spread(TRANSFER_CURVATURE))
    for output in range(len(program.output_rows)):
        row = program.output_rows[output]
        curvature = _cost(program.costs, output, get(x, 4 * nodes + output))[2]
        inverse = 1.0 / (get(matrix, first + output) + larger(curvature, 0.0) + shift + 1e-10)
        put(matrix, first + output, inverse)
        add(matrix, at[row >> 2, row & 3], 0.0 - get(lanes.runs, output) * inverse)
    for number in range(len(program.gains)):
        (output, row, entry), gain = program.transfers[number], get(lanes.gains, number)
        add(matrix, entry, 0.0 - gain * get(matrix, first + output))
        add(matrix, at[row >> 2, row & 3], 0.0 - gain * gain * get(matrix, first + output))
    for end in range(len(program.ends.places)):
        _assemble_end(program, lanes, end, regularisation)


@inline
def _assemble_end(program: Program, lanes: CaseLanes, end: int, regularisation: float) -> None:
    x, values, matrix, at = lanes.x, program.ends.values, lanes.factors, program.ends.entries
    own, other, branch, limit = end_place(program, end)
    on, u, v = get(lanes.is_on, branch), get(x, 4 * own + MAGNITUDE), get(x, 4 * other + MAGNITUDE)
    c, s = get(lanes.ends, 5 * end), get(lanes.ends, 5 * end + 1)
    p, q, dp, dq = _flow(program, lanes, end)
    a, b = get(x, 4 * own + PRICE_P), get(x, 4 * own + PRICE_Q)
    aa = au = av = uu = uv = vv = spread(0.0)
    if limit >= 0:
        z, dh = get(lanes.z, limit), limit_gradient(lanes, end)
        length = dh[0] * dh[0] + dh[1] * dh[1] + dh[2] * dh[2]
        inverse = 1.0 / (get(lanes.s, limit) + regularisation * length * z)
        put(lanes.inverse, limit, inverse)
        w, k = z * inverse, z * (1.0 / values[end, 4])
        a, b = a + k * p, b + k * q
        aa, au = _outer(w, dh, k, dp, dq, 0, 0), _outer(w, dh, k, dp, dq, 0, 1)
        av, uv = _outer(w, dh, k, dp, dq, 0, 2), _outer(w, dh, k, dp, dq, 1, 2)
        uu = _outer(w, dh, k, dp, dq, 1, 1) - z * (values[end, 4] * values[end, 5])
        vv = _outer(w, dh, k, dp, dq, 2, 2)
    even, odd = a * c + b * s, b * c - a * s
    aa, au, av, uv = aa - u * v * even, au + v * odd, av + u * odd, uv + even
    uu = uu + 2.0 * on * (a * values[end, 0] - b * values[end, 1])
    hessian = aa, aa, 0.0 - aa, au, 0.0 - au, av, 0.0 - av, uu, uv, vv
    jacobian = dp[0], 0.0 - dp[0], dp[1], dp[2], dq[0], 0.0 - dq[0], dq[1], dq[2]
    for number in range(10):
        add(matrix, at[end, number], hessian[number])
    for number in range(8):
        add(matrix, at[end, 10 + number], jacobian[number])


@inline
def _outer(w: Lanes, dh: Gradient, k: Lanes, dp: Gradient, dq: Gradient, i: int, j: int) -> Lanes:
    return w * dh[i] * dh[j] + k * (dp[i] * dp[j] + dq[i] * dq[j])
