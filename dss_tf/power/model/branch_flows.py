"""The power through each branch, and its loading."""

from typing import NamedTuple

import numpy as np

from dss_tf._support.simd import kernel
from dss_tf.power.model.cases import NO_CHANGES, BranchChanges
from dss_tf.power.model.grid import NO_OUTAGE, RATINGS, Grid


class Flows(NamedTuple):
    """0 in a branch that is out or unsupplied, and NaN throughout a case that failed."""

    power: np.ndarray  # [2, S, branches], complex, in MVA: into the from end, and the to end.
    loading: np.ndarray  # [S, branches], in percent: the larger end's. NaN if it has no rating.


def branch_flows(
    grid: Grid, voltages: np.ndarray, outages: np.ndarray, changes: BranchChanges = NO_CHANGES
) -> Flows:
    ratings = grid.branches[RATINGS].to_numpy(float)
    by_current = grid.branches.by_current.to_numpy(bool)
    shares = np.ascontiguousarray(100 / ratings)
    model = grid.ends, grid.admittances, shares, by_current, grid.base_mva
    power, loading = _flows(*model, voltages, outages)
    case, place = np.nonzero((changes.branches != NO_OUTAGE) & (changes.shares > 0))
    branch = changes.branches[case, place]
    left = grid.admittances[branch] - changes.removed[case, place]
    at_ends = np.nan_to_num(voltages[case[:, None], grid.ends[branch]])  # An open end's is moot.
    currents = (left * at_ends[:, None, :]).sum(axis=2)
    flows = at_ends * currents.conj()
    power[:, case, branch] = flows.T * grid.base_mva
    sizes = abs(np.where(by_current[branch, None], currents, flows)) * shares[branch]
    loading[case, branch] = sizes.max(axis=1) / changes.shares[case, place]
    failed = np.isnan(voltages[:, grid.is_slack.argmax()])
    power[:, failed], loading[failed] = complex(np.nan, np.nan), np.nan
    loading += np.where(np.isinf(ratings).all(axis=1), np.nan, 0)
    return Flows(power, loading)


@kernel
def _flows(
    ends: np.ndarray,
    admittances: np.ndarray,
    shares: np.ndarray,
    by_current: np.ndarray,
    base_mva: float,
    voltages: np.ndarray,
    outages: np.ndarray,
) -> tuple[np.ndarray, np.ndarray]:
    power = np.empty((2, len(voltages), len(ends)), np.complex128)
    loading = np.empty((len(voltages), len(ends)))
    for case in range(len(voltages)):
        for branch in range(len(ends)):
            near = voltages[case, np.uint64(ends[branch, 0])]
            far = voltages[case, np.uint64(ends[branch, 1])]
            if np.isnan(near.real + far.real):
                near = far = 0j
            highest = 0.0  # Squared.
            for side, own in enumerate((near, far)):
                current = admittances[branch, side, 0] * near + admittances[branch, side, 1] * far
                flow = own * current.conjugate()
                power[side, case, branch] = complex(flow.real * base_mva, flow.imag * base_mva)
                measure = current if by_current[branch] else flow
                size = (measure.real**2 + measure.imag**2) * shares[branch, side] ** 2
                highest = size if size > highest else highest
            loading[case, branch] = np.sqrt(highest)
        for branch in outages[case]:
            if branch != NO_OUTAGE:
                power[0, case, branch] = power[1, case, branch] = loading[case, branch] = 0
    return power, loading
