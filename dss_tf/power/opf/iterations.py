"""The kernel: a queue of cases through eight lanes, each refilled as its case ends."""

import numpy as np

from dss_tf._support.simd import inline, kernel
from dss_tf._support.simd.doubles import WIDTH, zero_rows
from dss_tf.power.opf.equations import (
    ALLOWED_GAP,
    GAP,
    LARGEST_PRICE,
    LAST_SHIFT,
    STATIONARITY,
    STEP,
    VIOLATION,
    measure_limits,
    measure_residual,
    new_lanes,
)
from dss_tf.power.opf.lanes import Attempts, Demands, centre_boxes, centre_others, load, unload
from dss_tf.power.opf.program import Program
from dss_tf.power.opf.steps import Options, allow_gap, take_step

IDLE = -1
TINY_STEP = 1e-3
FLAT = 1e-3  # A Hessian that needed a larger shift at the last step is a saddle's.


@kernel
def attempt(
    program: Program,
    options: Options,
    demands: Demands,
    starts: np.ndarray,
    queue: np.ndarray,
    results: Attempts,
) -> None:
    """Solve the cases in `queue`, each from its row of `starts`."""
    lanes, fresh = new_lanes(program), zero_rows(1)
    cases, steps, stalls = np.full(WIDTH, IDLE), np.full(WIDTH, 0), np.full(WIDTH, 0)
    taken, busy = 0, 0
    while busy or taken < len(queue):
        for lane in range(WIDTH):
            fresh[0, lane] = cases[lane] == IDLE and taken < len(queue)
            if fresh[0, lane]:
                cases[lane], steps[lane], stalls[lane] = queue[taken], 0, 0
                load(program, demands, starts, queue[taken], lanes, lane)
                taken, busy = taken + 1, busy + 1
        if fresh.any():
            centre_boxes(program, lanes, options, fresh)
        measure_limits(program, lanes)
        if fresh.any():
            centre_others(program, lanes, options, fresh)
        measure_residual(program, lanes)
        allow_gap(lanes, options)
        for lane in range(WIDTH):
            if cases[lane] == IDLE:
                continue
            is_solved = _is_solved(lanes.figures, lane, options) and not options.pure_newton
            is_sane = lanes.figures[LARGEST_PRICE, lane] < options.highest_price
            is_sane &= np.isfinite(lanes.figures[VIOLATION, lane])
            is_sane &= stalls[lane] < options.patience
            if is_solved or not is_sane or steps[lane] == options.iterations:
                unload(program, lanes, lane, results, cases[lane])
                results.converged[cases[lane]] = is_solved
                results.iterations[cases[lane]] += steps[lane]
                cases[lane], busy = IDLE, busy - 1
        # Measuring a new case costs less than a step with its lane empty.
        if busy == WIDTH or (busy and taken == len(queue)):
            take_step(program, lanes, options)
            for lane in range(WIDTH):
                steps[lane] += 1
                stalls[lane] = (stalls[lane] + 1) * (lanes.figures[STEP, lane] < TINY_STEP)


@inline
def _is_solved(figures: np.ndarray, lane: int, options: Options) -> bool:
    return (
        figures[VIOLATION, lane] <= options.feasibility
        and figures[STATIONARITY, lane] <= options.tol * (1 + figures[LARGEST_PRICE, lane])
        and figures[GAP, lane] <= figures[ALLOWED_GAP, lane]
        and figures[LAST_SHIFT, lane] <= FLAT
    )
