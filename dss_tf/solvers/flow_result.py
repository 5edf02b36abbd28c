"""The result of a power-flow study, in the user's ids and units."""

from collections.abc import Callable
from dataclasses import dataclass, field
from functools import cached_property

import numpy as np
import pandas as pd

from dss_tf.power import polar
from dss_tf.power.branch_flows import Flows, branch_flows
from dss_tf.power.flow.solver import FAILED, METHODS, Solved
from dss_tf.power.network import NOWHERE, Network
from dss_tf.solvers.status import Status

ROUNDING = 1e-9  # A bus that is held exactly at its limit does not violate it.
VIOLATIONS = ("overload", "undervoltage", "overvoltage")
TABLES = ["vm_pu", "va_degree", "loading_percent", "p_from_mw", "q_from_mvar", "p_to_mw"]
TABLES += ["q_to_mvar", "slack_p_mw", "slack_q_mvar"]


@dataclass
class FlowStats:
    cases: int = 0
    network_starts: int = 0  # Cases that started from a model's prediction.
    finished_by: dict[str, int] = field(default_factory=lambda: dict.fromkeys(METHODS, 0))
    steps: int = 0  # Chord and Newton steps, over all cases.
    network_seconds: float = 0.0
    solver_seconds: float = 0.0


@dataclass(frozen=True, repr=False, eq=False)
class PowerFlowResult:
    """Every table has a row for each case. A case that failed is NaN, as is an unsupplied bus."""

    network: Network
    index: pd.Index  # Scenarios, or (scenario, outage) pairs if `outages` was given.
    outage_labels: np.ndarray  # All that is out in each case.
    solved: Solved
    stats: FlowStats
    notes: tuple[str, ...]

    def __repr__(self) -> str:
        counts = f"{len(self.index):,} cases, {(self.solved.methods != FAILED).sum():,} converged"
        return f"PowerFlowResult({self.network.name}: {counts})"

    @cached_property
    def status(self) -> pd.Series:
        statuses = np.array([Status.CONVERGED, Status.NOT_CONVERGED], object)
        return pd.Series(statuses[1 * (self.solved.methods == FAILED)], self.index, name="status")

    @cached_property
    def mismatch_mva(self) -> pd.Series:
        """The largest error in P or Q at any bus."""
        mismatch = self.solved.mismatch * self.network.base_mva
        return pd.Series(mismatch, self.index, name="mismatch_mva")

    @cached_property
    def lost_load_mw(self) -> pd.Series:
        return pd.Series(self.solved.lost_load, self.index, name="lost_load_mw")

    @cached_property
    def vm_pu(self) -> pd.DataFrame:
        return self._by_bus(polar.magnitudes)

    @cached_property
    def va_degree(self) -> pd.DataFrame:
        return self._by_bus(polar.degrees)

    def _by_bus(self, measure: Callable[[np.ndarray, np.ndarray], None]) -> pd.DataFrame:
        nodes, values = self.network.buses.node.to_numpy(), np.empty(self.solved.voltages.shape)
        measure(self.solved.voltages.ravel(), values.ravel())
        if not np.array_equal(nodes, np.arange(self.network.nodes)):
            values = np.where(nodes == NOWHERE, np.nan, values[:, nodes])
        return pd.DataFrame(values, self.index, self.network.buses.index)

    @cached_property
    def _flows(self) -> Flows:
        return branch_flows(self.network, self.solved.voltages, self.solved.outages)

    def _by_branch(self, values: np.ndarray) -> pd.DataFrame:
        labels, shown = self.network.branches.index, self.network.branches.kind != "xward"
        if not shown.all():
            labels, values = labels[shown], values[:, shown]
        return pd.DataFrame(values, self.index, labels.rename("branch"))

    @cached_property
    def loading_percent(self) -> pd.DataFrame:
        return self._by_branch(self._flows.loading)

    @cached_property
    def p_from_mw(self) -> pd.DataFrame:
        return self._by_branch(self._flows.power[0].real)

    @cached_property
    def q_from_mvar(self) -> pd.DataFrame:
        return self._by_branch(self._flows.power[0].imag)

    @cached_property
    def p_to_mw(self) -> pd.DataFrame:
        return self._by_branch(self._flows.power[1].real)

    @cached_property
    def q_to_mvar(self) -> pd.DataFrame:
        return self._by_branch(self._flows.power[1].imag)

    @cached_property
    def slack_p_mw(self) -> pd.DataFrame:
        return pd.DataFrame(self.solved.slack_power.real, self.index, self.network.slacks.index)

    @cached_property
    def slack_q_mvar(self) -> pd.DataFrame:
        return pd.DataFrame(self.solved.slack_power.imag, self.index, self.network.slacks.index)

    @cached_property
    def _breaches(self) -> pd.DataFrame:
        buses, voltages, loading = self.network.buses, self.vm_pu, self.loading_percent
        branch_names = self.network.branches["name"][loading.columns]
        at_buses = voltages.to_numpy(), "bus " + buses.index.astype(str), buses["name"]
        checks = [
            (loading.to_numpy(), loading.columns, branch_names, np.full(loading.shape[1], 100.0)),
            (*at_buses, buses.min_vm_pu.to_numpy()),
            (*at_buses, buses.max_vm_pu.to_numpy()),
        ]
        parts = []
        for kind, (values, labels, names, limits) in zip(VIOLATIONS, checks, strict=True):
            is_low = kind == "undervoltage"
            past = values < limits - ROUNDING if is_low else values > limits + ROUNDING
            case, element = np.nonzero(past)
            columns = {"case": case, "violation": kind, "element": labels.to_numpy()[element]}
            columns |= {"name": names.to_numpy()[element], "value": values[past]}
            parts.append(pd.DataFrame(columns | {"limit": limits[element]}))
        return pd.concat(parts, ignore_index=True)

    @cached_property
    def violations(self) -> pd.DataFrame:
        """The worst first, by the excess as a percentage of the limit."""
        table = self._breaches.copy()
        case = table.pop("case").to_numpy()
        table.insert(0, "scenario", self.index.get_level_values(0)[case])
        table.insert(1, "outage", self.outage_labels[case])
        table["excess_percent"] = 100 * (table.value / table.limit - 1).abs()
        return table.sort_values(
            "excess_percent", ascending=False, kind="stable", ignore_index=True
        )

    @cached_property
    def summary(self) -> pd.DataFrame:
        solved = self.solved
        columns = {
            "outage": self.outage_labels,
            "status": self.status.to_numpy(),
            "finished_by": np.array(METHODS, object)[solved.methods],
            "mismatch_mva": self.mismatch_mva.to_numpy(),
            "violations": np.bincount(self._breaches.case, minlength=len(self.index)),
            "max_loading_percent": _extreme(np.fmax, self.loading_percent),
            "min_vm_pu": _extreme(np.fmin, self.vm_pu),
            "max_vm_pu": _extreme(np.fmax, self.vm_pu),
            "lost_load_mw": solved.lost_load,
            "slack_p_mw": solved.slack_power.real.sum(axis=1),
            "slack_q_mvar": solved.slack_power.imag.sum(axis=1),
            "buses_at_q_limit": solved.limited,
        }
        table = pd.DataFrame(columns, self.index)
        table["violations"] = table.violations.astype("Int64").mask(solved.methods == FAILED)
        return table.drop(columns="outage") if self.index.nlevels > 1 else table


def _extreme(choose: np.ufunc, table: pd.DataFrame) -> np.ndarray:
    return choose.reduce(table.to_numpy(), axis=1, initial=np.nan)
