"""The power through each branch, and its loading."""

from typing import NamedTuple

import numpy as np

from dss_tf._support.simd import inline, kernel
from dss_tf.power.model import ac
from dss_tf.power.model.cases import NO_CHANGES, BranchChanges
from dss_tf.power.model.grid import NO_OUTAGE, RATINGS, Grid


class Flows(NamedTuple):
    """0 in a branch that is out or unsupplied, and NaN throughout a case that failed."""

    power: np.ndarray  # [2, S, branches], complex, in MVA: into the from end, and the to end.
    loading: np.ndarray  # [S, branches], in percent: the larger end's. NaN if it has no rating.


class _Branches(NamedTuple):
    ends: np.ndarray
    admittances: np.ndarray
    percents: np.ndarray  # [branches, 2]: the loading that a flow of 1 per unit gives.
    by_current: np.ndarray
    base_mva: float


def branch_flows(
    grid: Grid, voltages: np.ndarray, outages: np.ndarray, changes: BranchChanges = NO_CHANGES
) -> Flows:
    ratings = grid.branches[RATINGS].to_numpy(float)
    percents, by_current = (100 / ratings).copy("C"), grid.branches.by_current.to_numpy(bool)
    branches = _Branches(grid.ends, grid.admittances, percents, by_current, grid.base_mva)
    power, loading = _flows(branches, voltages, outages, changes)
    failed = np.isnan(voltages[:, grid.is_slack.argmax()])
    power[:, failed], loading[failed] = complex(np.nan, np.nan), np.nan
    loading += np.where(np.isinf(ratings).all(axis=1), np.nan, 0)
    return Flows(power, loading)


@kernel
def _flows(
    branches: _Branches, voltages: np.ndarray, outages: np.ndarray, changes: BranchChanges
) -> Flows:
    ends, shape = branches.ends, (len(voltages), len(branches.ends))
    flows = Flows(np.empty((2, *shape), np.complex128), np.empty(shape))
    for case, own in enumerate(voltages):
        for branch in range(len(ends)):
            near, far = own[np.uint64(ends[branch, 0])], own[np.uint64(ends[branch, 1])]
            at_ends = (0j, 0j) if np.isnan(near.real + far.real) else (near, far)
            _put(flows, case, branch, branches, branches.admittances[branch], at_ends)
        for branch in outages[case]:
            if branch != NO_OUTAGE:
                _put(flows, case, branch, branches, branches.admittances[branch], (0j, 0j))
        for place in range(changes.branches.shape[1]):
            branch, left = changes.branches[case, place], changes.shares[case, place]
            if branch != NO_OUTAGE and left > 0:
                near, far = own[ends[branch, 0]], own[ends[branch, 1]]  # An open end's is moot.
                at_ends = 0j if np.isnan(near) else near, 0j if np.isnan(far) else far
                admittances = branches.admittances[branch] - changes.removed[case, place]
                _put(flows, case, branch, branches, admittances, at_ends)
                flows.loading[case, branch] /= left
    return flows


@inline
def _put(
    flows: Flows,
    case: int,
    branch: int,
    branches: _Branches,
    admittances: np.ndarray,
    at_ends: tuple[complex, complex],
) -> None:
    highest, base = 0.0, branches.base_mva  # The first is squared.
    for side, other in ((0, 1), (1, 0)):
        own, mutual = admittances[side, side], admittances[side, other]
        current, power = ac.end_flow(own, mutual, at_ends[side], at_ends[other])
        flows.power[side, case, branch] = complex(power.real * base, power.imag * base)
        measure = current if branches.by_current[branch] else power
        size = (measure.real**2 + measure.imag**2) * branches.percents[branch, side] ** 2
        highest = size if size > highest else highest
    flows.loading[case, branch] = np.sqrt(highest)
