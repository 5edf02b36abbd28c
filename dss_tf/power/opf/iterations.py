"""The kernel: a queue of cases through eight lanes, each refilled as its case ends."""

import numpy as np

from dss_tf._support.simd import kernel
from dss_tf._support.simd.doubles import WIDTH, zero_rows
from dss_tf.power.opf import equations as eq
from dss_tf.power.opf.lanes import Attempts, Demands, load, measure_fresh, unload
from dss_tf.power.opf.program import Program
from dss_tf.power.opf.steering import Weights, advice_size
from dss_tf.power.opf.steps import Method, Options, take_step

IDLE = -1
TINY_STEP = 1e-3
FLAT = 1e-3  # A Hessian that needed a larger shift at the last step is a saddle's.


@kernel
def attempt(
    program: Program,
    options: Options,
    weights: Weights,
    demands: Demands,
    starts: np.ndarray,
    queue: np.ndarray,
    results: Attempts,
) -> None:
    """Solve the cases in `queue`, each from its row of `starts`."""
    borders, fresh = eq.lane_borders(program), zero_rows(1)
    lanes = eq.lanes_in(zero_rows(borders[-1]), borders)
    method = Method(options, weights, np.zeros(advice_size(program, weights), np.float32))
    cases, steps, stalls = np.full(WIDTH, IDLE), np.full(WIDTH, 0), np.full(WIDTH, 0)
    taken, busy = 0, 0
    while busy or taken < len(queue):
        for lane in range(WIDTH):
            fresh[0, lane] = cases[lane] == IDLE and taken < len(queue)
            if fresh[0, lane]:
                cases[lane], steps[lane], stalls[lane] = queue[taken], 0, 0
                load(program, demands, starts, queue[taken], lanes, lane)
                taken, busy = taken + 1, busy + 1
        measure_fresh(program, lanes, options, fresh)
        for lane in range(WIDTH):
            if cases[lane] == IDLE:
                continue
            own = lanes.figures[:, lane]
            is_solved = (
                own[eq.ERROR] <= 1 and own[eq.LAST_SHIFT] <= FLAT and not options.pure_newton
            )
            is_sane = own[eq.LARGEST_PRICE] < options.highest_price and np.isfinite(
                own[eq.VIOLATION]
            )
            is_sane &= stalls[lane] < options.patience
            if is_solved or not is_sane or steps[lane] == options.iterations:
                unload(program, lanes, lane, results, cases[lane])
                results.converged[cases[lane]] = is_solved
                results.iterations[cases[lane]] += steps[lane]
                cases[lane], busy = IDLE, busy - 1
        # Measuring a new case costs less than a step with its lane empty.
        if busy == WIDTH or (busy and taken == len(queue)):
            take_step(program, lanes, method)
            for lane in range(WIDTH):
                steps[lane] += 1
                stalls[lane] = (stalls[lane] + 1) * (lanes.figures[eq.STEP, lane] < TINY_STEP)
