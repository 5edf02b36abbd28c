"""The two iterations: chord steps with one shared factorisation, and full Newton–Raphson."""

from typing import NamedTuple

import numpy as np

from dss_tf._support.simd import kernel, routine
from dss_tf._support.simd.doubles import WIDTH, if_above, put, spread, zero_rows
from dss_tf._support.sparse.block_lu import block, substitute
from dss_tf.power.flow import equations as flow
from dss_tf.power.flow.equations import MISMATCH, MOVING, CaseGroup, Equations
from dss_tf.power.flow.outage_update import apply_update, new_update, prepare_update
from dss_tf.power.model.cases import Cases

SETTLING_STEPS, CHORD_STEPS, NEWTON_STEPS = 3, 16, 25
PATIENCE = 7  # Newton steps with no new lowest mismatch. Beyond, the steps only wander.
DIVERGED = 1e12  # Per unit.


class Stopping(NamedTuple):
    tol: float
    steps: int = NEWTON_STEPS
    reuses: int = 0  # Step k keeps the last factors if bit k is set, which pays near the solution.


class Outcome(NamedTuple):
    voltages: np.ndarray  # [S, nodes], complex.
    mismatch: np.ndarray  # [S]: the largest at those very voltages, per unit.
    supply: np.ndarray  # [S, held nodes], complex: what they give there, beyond the case's power.
    steps: np.ndarray  # [S]


def blank_outcome(equations: Equations, cases: Cases) -> Outcome:
    count = len(cases.power)
    supply, steps = np.empty((count, len(equations.held)), complex), np.zeros(count, np.int64)
    return Outcome(np.empty_like(cases.power), np.full(count, np.nan), supply, steps)


class SharedFactors(NamedTuple):
    factors: np.ndarray  # [4 × blocks]
    anchor: CaseGroup  # The state that they were computed at.


@kernel
def _new_factors(equations: Equations) -> np.ndarray:
    return zero_rows(4 * (len(equations.order) + 2 * len(equations.plan.later)))


@kernel
def share_factors(equations: Equations, case: Cases, voltages: np.ndarray) -> SharedFactors:
    lanes, factors = flow.lanes_for(equations, case), _new_factors(equations)
    flow.load_lanes(equations, case, voltages, np.zeros(1, np.int64), lanes)
    flow.factorise_jacobian(equations, lanes, factors)
    return SharedFactors(factors[:, 0].copy(), lanes)


@kernel
def chord(
    equations: Equations,
    shared: SharedFactors,
    cases: Cases,
    starts: np.ndarray,
    chosen: np.ndarray,
    tol: float,
    outcome: Outcome,
) -> None:
    """For cases with at most one outage.

    A lane stops when it converges, or when at its rate it would not within `CHORD_STEPS`.
    """
    size = len(equations.order)
    lanes, update = flow.lanes_for(equations, cases), new_update(size)
    mismatch, moving = lanes.figures[MISMATCH], lanes.figures[MOVING]
    history = np.empty((CHORD_STEPS + 1, WIDTH))
    for first in range(0, len(chosen), WIDTH):
        group = chosen[first : first + WIDTH]
        flow.load_lanes(equations, cases, starts, group, lanes)
        updated = prepare_update(equations, shared.factors, shared.anchor, lanes, update)
        put(lanes.figures, MOVING, 1.0)
        for step in range(CHORD_STEPS + 1):
            flow.find_mismatch(equations, lanes)
            going = False
            for lane in range(WIDTH):
                history[step, lane] = mismatch[lane]
                if not (mismatch[lane] >= tol and _is_on_course(history, step, lane, tol)):
                    moving[lane] = 0.0
                going |= moving[lane] > 0
                if lane < len(group):
                    outcome.steps[group[lane]] += moving[lane] > 0
            if not going:
                break
            substitute(equations.plan, shared.factors, lanes.step)
            if updated:
                apply_update(update, lanes.step)
            flow.take_step(lanes)
        _store(equations, lanes, group, outcome)


@routine
def _is_on_course(history: np.ndarray, step: int, lane: int, tol: float) -> bool:
    """The rate is taken over two steps, since the mismatch often falls in zigzags."""
    if step < SETTLING_STEPS:
        return True
    rate = history[step, lane] / history[step - 2, lane]
    return history[step, lane] * rate ** ((CHORD_STEPS - step + 1) // 2) < tol


@kernel
def newton(
    equations: Equations, cases: Cases, chosen: np.ndarray, stopping: Stopping, outcome: Outcome
) -> np.ndarray:
    """From the outcome's voltages. Returns each chosen case's negative pivots, at its last step."""
    tol, limit, reuses = stopping
    size, negatives = len(equations.order), np.zeros(len(chosen), np.int64)
    lanes, factors = flow.lanes_for(equations, cases), _new_factors(equations)
    mismatch, moving = lanes.figures[MISMATCH], lanes.figures[MOVING]
    lowest, last_step = np.empty(WIDTH), np.empty(WIDTH, np.int64)
    for first in range(0, len(chosen), WIDTH):
        group = chosen[first : first + WIDTH]
        flow.load_lanes(equations, cases, outcome.voltages, group, lanes)
        for step in range(limit + 1):
            flow.find_mismatch(equations, lanes)
            going = False
            for lane in range(WIDTH):
                if step <= 1 or mismatch[lane] < lowest[lane]:  # The first step may overshoot.
                    lowest[lane], last_step[lane] = mismatch[lane], min(step + PATIENCE, limit)
                moving[lane] = tol <= mismatch[lane] < DIVERGED and step < last_step[lane]
                going |= moving[lane] > 0
                if lane < len(group):
                    outcome.steps[group[lane]] += moving[lane] > 0
            if step == 0 or (going and not (reuses >> min(step, 62)) & 1):
                flow.factorise_jacobian(equations, lanes, factors)
            if not going:
                break
            substitute(equations.plan, factors, lanes.step)
            flow.take_step(lanes)
        _store(equations, lanes, group, outcome)
        count = spread(0.0)
        for node in range(size):
            a, b, c, d = block(factors, node)
            count = count + if_above(b * c, a * d, 1.0, 0.0)
        put(lanes.step, 0, count)
        for lane in range(len(group)):
            negatives[first + lane] = lanes.step[0, lane]
    return negatives


@routine
def _store(equations: Equations, lanes: CaseGroup, group: np.ndarray, outcome: Outcome) -> None:
    for lane, case in enumerate(group):
        voltages, supply = outcome.voltages[case], outcome.supply[case]
        for place in range(len(equations.order)):
            voltages[equations.order[place]] = flow.voltage_of(lanes, place, lane)
        for slot in range(len(supply)):
            supply[slot] = complex(lanes.supply[2 * slot, lane], lanes.supply[2 * slot + 1, lane])
        outcome.mismatch[case] = lanes.figures[MISMATCH, lane]
