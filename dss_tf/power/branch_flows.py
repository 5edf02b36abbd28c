"""The power through each branch, and its loading."""

from typing import NamedTuple

import numpy as np

from dss_tf.power.cases import NO_CHANGES, BranchChanges
from dss_tf.power.network import NO_OUTAGE, RATINGS, Network
from dss_tf.simd import kernel


class Flows(NamedTuple):
    """0 in a branch that is out or unsupplied, and NaN throughout a case that failed."""

    power: np.ndarray  # [2, S, branches], complex, in MVA: into the from end, and the to end.
    loading: np.ndarray  # [S, branches], in percent: the larger end's. NaN if it has no rating.


def branch_flows(
    network: Network, voltages: np.ndarray, outages: np.ndarray, changes: BranchChanges = NO_CHANGES
) -> Flows:
    ratings = network.branches[RATINGS].to_numpy(float)
    by_current = network.branches.by_current.to_numpy(bool)
    shares = np.ascontiguousarray(100 / ratings)
    model = network.ends, network.admittances, shares, by_current, network.base_mva
    power, loading = _flows(*model, voltages, outages)
    case, place = np.nonzero((changes.branches != NO_OUTAGE) & (changes.shares > 0))
    branch = changes.branches[case, place]
    left = network.admittances[branch] - changes.removed[case, place]
    at_ends = np.nan_to_num(voltages[case[:, None], network.ends[branch]])  # An open end's is moot.
    currents = (left * at_ends[:, None, :]).sum(axis=2)
    flows = at_ends * currents.conj()
    power[:, case, branch] = flows.T * network.base_mva
    sizes = abs(np.where(by_current[branch, None], currents, flows)) * shares[branch]
    loading[case, branch] = sizes.max(axis=1) / changes.shares[case, place]
    failed = np.isnan(voltages[:, network.is_slack.argmax()])
    power[:, failed], loading[failed] = complex(np.nan, np.nan), np.nan
    loading[:, np.isinf(ratings).all(axis=1)] = np.nan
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
    power = np.zeros((2, len(voltages), len(ends)), np.complex128)
    loading = np.zeros((len(voltages), len(ends)))
    for case in range(len(voltages)):
        for branch in range(len(ends)):
            at_ends = voltages[case, ends[branch, 0]], voltages[case, ends[branch, 1]]
            for side in range(0 if np.isnan((at_ends[0] + at_ends[1]).real) else 2):
                current = admittances[branch, side, 0] * at_ends[0]
                current += admittances[branch, side, 1] * at_ends[1]
                flow = at_ends[side] * current.conjugate()
                power[side, case, branch] = flow * base_mva
                measure = current if by_current[branch] else flow
                size = np.sqrt(measure.real**2 + measure.imag**2)
                loading[case, branch] = max(loading[case, branch], size * shares[branch, side])
        for branch in outages[case]:
            if branch != NO_OUTAGE:
                power[0, case, branch] = power[1, case, branch] = loading[case, branch] = 0
    return power, loading
