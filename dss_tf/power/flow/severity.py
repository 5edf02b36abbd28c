"""One pass over a batch's values, which finds every violation and each value's worst case."""

import numpy as np

from dss_tf._support.simd import kernel

LOW, HIGH = range(2)


@kernel
def scan(
    values: np.ndarray,
    has_outage: np.ndarray,
    bounds: np.ndarray,
    scales: np.ndarray,
    thresholds: np.ndarray,
) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """For `[S, checks]` of values: 0, or 1 more than the side whose limit is passed. Then, as
    `[sides, checks]`, the highest severity and its case. `Limits` explains the other arguments.

    A severity is rounded, so that of cases that differ by the solver's error, the first is named.
    """
    passed = np.zeros(values.shape, np.int8)
    highest, cases = np.full(thresholds.shape, -np.inf), np.zeros(thresholds.shape, np.int64)
    for case in range(len(values)):
        state = 1 if has_outage[case] else 0
        for side in range(2):
            sign = 1e6 if side == HIGH else -1e6
            for check in range(values.shape[1]):
                past = (values[case, check] - bounds[state, side, check]) / scales[state, check]
                severity = np.rint(sign * past + 1e6) * 1e-6
                is_worse = severity > highest[side, check]
                highest[side, check] = severity if is_worse else highest[side, check]
                cases[side, check] = case if is_worse else cases[side, check]
                passed[case, check] |= (severity > thresholds[side, check]) << side
    return passed, highest, cases
