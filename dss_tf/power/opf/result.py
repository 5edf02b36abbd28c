"""The result of an optimal power flow study, in the user's ids and units."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import NamedTuple

import numpy as np
import pandas as pd
import scipy.sparse as sp

from dss_tf.power.model.branch_flows import Flows, branch_flows
from dss_tf.power.model.cases import padded
from dss_tf.power.model.economics import P, Q
from dss_tf.power.model.grid import NOWHERE, joined
from dss_tf.power.opf.conditions import Conditions
from dss_tf.power.opf.handover import dispatch_table
from dss_tf.power.opf.indexing import ANGLE, MAGNITUDE, PRICE_P
from dss_tf.power.opf.limits import bus_labels, named_limits
from dss_tf.power.opf.outputs import FREE, REMEDIES
from dss_tf.power.opf.solver import NEGLIGIBLE, OpfSolver
from dss_tf.power.read.outage_lists import INTACT
from dss_tf.power.study.stats import StudyStats
from dss_tf.status import Status

TABLES = (
    *("gen_p_mw", "gen_q_mvar", "vm_pu", "va_degree", "price_p", "p_from_mw", "loading_percent"),
    *("congestion_rent", "curtailed_mw", "shed_mw", "stored_mwh"),
)
LIMIT = ["element", "name", "limit", "bound", "value"]
FIGURES = {"branches": int} | dict.fromkeys(("bound", "value", "shadow_price", "saving"), float)
LISTS = {
    "unsecured": LIMIT,
    "securing": [*LIMIT, "shadow_price"],
    "splitting": [],
    "opened": ["element", "name"],
    "savings": ["branches", "saving", "elements"],
}


class Solutions(NamedTuple):
    """A row a case, in the solver's own units."""

    outage_labels: np.ndarray
    values: np.ndarray  # Of the scenario table's targets.
    codes: np.ndarray  # [S, any]: what is out, or opened.
    status: np.ndarray
    finished_by: np.ndarray
    iterations: np.ndarray
    violation: np.ndarray
    lost_load: np.ndarray  # MW.
    x: np.ndarray  # NaN unless the case has a dispatch.
    parts: np.ndarray  # As in `Demands`.
    is_on: np.ndarray  # [S, units]
    multipliers: sp.csr_array
    remedies: sp.csr_array  # As in `Optima`, as is the next.
    blocking: sp.csr_array
    stored: np.ndarray  # [S, stores], in MWh.
    changes: np.ndarray  # [S], with the fields security_cost and switching_saving if they apply.


@dataclass(frozen=True, repr=False, eq=False)
class OpfResult:
    """A case with no dispatch is NaN in every table, as is a bus that is cut off."""

    conditions: Conditions
    index: pd.Index  # Scenarios, or (scenario, outage) pairs if `outages` was given.
    found: Solutions
    lists: dict[str, list[pd.DataFrame]]  # Parts of the `LISTS`.
    stats: StudyStats
    notes: tuple[str, ...]

    @classmethod
    def joined(cls, parts: Sequence["OpfResult"], notes: tuple[str, ...]) -> "OpfResult":
        """The results of a study's batches, as one."""
        first, *others = parts
        width = max(part.found.codes.shape[1] for part in parts)
        found = (x.found._replace(codes=padded(x.found.codes, width)) for x in parts)
        rows = (
            sp.vstack(x, "csr") if sp.issparse(x[0]) else np.concatenate(x)
            for x in zip(*found, strict=True)
        )
        index = first.index.append([part.index for part in others])
        lists = {name: [x for part in parts for x in part.lists[name]] for name in LISTS}
        stats = sum((part.stats for part in others), first.stats)
        return cls(first.conditions, index, Solutions(*rows), lists, stats, notes)

    def __repr__(self) -> str:
        counts = f"{len(self.index):,} cases, {self.converged.sum():,} converged"
        return f"OpfResult({self.conditions.grid.name}: {counts})"

    @property
    def solver(self) -> OpfSolver:
        return self.conditions.solver

    @cached_property
    def _is_solved(self) -> np.ndarray:
        return (self.found.status == Status.CONVERGED) | (self.found.status == Status.UNSECURED)

    @cached_property
    def status(self) -> pd.Series:
        return pd.Series(self.found.status, self.index, name="status")

    @cached_property
    def converged(self) -> pd.Series:
        return pd.Series(self.found.status == Status.CONVERGED, self.index, name="converged")

    @cached_property
    def iterations(self) -> pd.Series:
        """Over all the attempts at a case."""
        return pd.Series(self.found.iterations, self.index, name="iterations")

    @cached_property
    def lost_load_mw(self) -> pd.Series:
        """The load that an outage cuts off. It has no cost, unless `shed_cost` is given."""
        return pd.Series(self.found.lost_load, self.index, name="lost_load_mw")

    @cached_property
    def cost(self) -> pd.Series:
        """In the file's currency an hour."""
        economics, found = self.solver.economics, self.found
        total = (self.conditions.extra_costs(found.values) * self._dispatch[:, P].T).sum(axis=1)
        for (unit, side), curve in economics.curves.items():
            total += found.is_on[:, unit] * curve(self._dispatch[unit, side])
        return pd.Series(total + economics.shed_cost * found.lost_load, self.index, name="cost")

    @cached_property
    def _dispatch(self) -> np.ndarray:
        """`[units, 2, S]`."""
        outputs, economics = self.solver.outputs, self.solver.economics
        count, (tied, _, ties) = len(outputs.owners), outputs.transfers.T
        places = np.r_[outputs.owners, economics.ties[ties, 1:] @ [2, 1]], np.r_[:count, tied]
        owned = sp.csr_array(
            (np.r_[np.ones(count), outputs.gains], places), (len(outputs.fixed), count)
        )
        powers = owned @ self.found.x[:, -count:].T + outputs.fixed[:, None]
        powers = powers.reshape(-1, 2, len(self.index)) * self.solver.megawatts
        scheduled = np.flatnonzero(economics.units.is_scheduled)
        powers[scheduled, P] = self.conditions.given(self.found.values, scheduled, P).T
        return np.where(self._is_solved, powers * self.found.is_on.T[:, None], np.nan) + 0.0

    def _by_unit(self, values: np.ndarray, chosen: Sequence[int] | None = None) -> pd.DataFrame:
        """By default, without those that stand for shedding."""
        labels = self.conditions.units.index
        chosen = range(len(labels) - len(self.conditions.shed)) if chosen is None else chosen
        return pd.DataFrame(values[chosen].T, self.index, labels[chosen])

    @cached_property
    def gen_p_mw(self) -> pd.DataFrame:
        """What each unit injects: a controllable load's is negative."""
        return self._by_unit(self._dispatch[:, P])

    @cached_property
    def gen_q_mvar(self) -> pd.DataFrame:
        return self._by_unit(self._dispatch[:, Q])

    @cached_property
    def shed_mw(self) -> pd.DataFrame:
        """By load, if `shed_cost` was given."""
        shed = self._dispatch[:, P]
        return self._by_unit(
            shed * (shed > self.solver.feasibility * self.solver.megawatts), self.conditions.shed
        )

    @cached_property
    def curtailed_mw(self) -> pd.DataFrame:
        """What each generator whose power is free could have given besides."""
        economics, units = self.solver.economics, self.conditions.units
        generates = economics.grid.devices.kind.iloc[units.device].isin(["gen", "sgen"]).to_numpy()
        bounded = generates & (units.min_p_mw >= 0) & units.max_p_mw.between(0, np.inf, "neither")
        curves = {x: economics.curves.get((x, P), FREE) for x in np.flatnonzero(bounded).tolist()}
        free = [x for x, curve in curves.items() if curve(units.max_p_mw.iloc[x]) <= curve(0.0)]
        most = np.where(
            self.found.is_on, self.conditions.active_bounds(self.found.values)[..., 1], 0
        )
        return self._by_unit((most.T - self._dispatch[:, P]).clip(0), free)

    @cached_property
    def stored_mwh(self) -> pd.DataFrame:
        """What each store holds at the end of each row."""
        return pd.DataFrame(
            self.found.stored,
            self.index,
            self.conditions.units.index[self.solver.economics.stores.index],
        )

    def _at_nodes(self, row: int) -> np.ndarray:
        supplied = self.found.parts != NOWHERE
        return np.where(supplied, self.found.x[:, row : 4 * supplied.shape[1] : 4], np.nan)

    def _by_bus(self, values: np.ndarray) -> pd.DataFrame:
        nodes = self.solver.economics.grid.buses.node
        return pd.DataFrame(
            np.where(nodes == NOWHERE, np.nan, values[:, nodes]), self.index, nodes.index
        )

    @cached_property
    def vm_pu(self) -> pd.DataFrame:
        return self._by_bus(self._at_nodes(MAGNITUDE))

    @cached_property
    def va_degree(self) -> pd.DataFrame:
        """From the first slack of each part of the grid, if it has one."""
        declared, angles = self.solver.economics.reference_angles, self._at_nodes(ANGLE)
        slacks, cases = np.flatnonzero(~np.isnan(declared))[::-1], np.arange(len(angles))[:, None]
        turns = np.zeros((len(angles), len(declared) + 1))  # NOWHERE is the spare last column.
        turns[cases, self.found.parts[:, slacks]] = declared[slacks] - angles[:, slacks]
        angles += turns[cases, self.found.parts]
        return self._by_bus(np.degrees(angles))

    @cached_property
    def price_p(self) -> pd.DataFrame:
        """What one more MW of load at a bus would cost, in currency a MWh."""
        return self._by_bus(self._at_nodes(PRICE_P) * self._price_unit)

    @cached_property
    def _price_unit(self) -> np.ndarray:
        """An unsecured case has no prices: they would be those of the penalty on its overloads."""
        return np.where(self.converged, self.solver.outputs.price, np.nan)[:, None]

    @cached_property
    def _flows(self) -> Flows:
        voltages = np.nan_to_num(self._at_nodes(MAGNITUDE) * np.exp(1j * self._at_nodes(ANGLE)))
        outages, _, changes = self.conditions.switching(self.found.values, self.found.codes)
        flows = branch_flows(self.conditions.grid, voltages, outages, changes)
        flows.power[:, ~self._is_solved], flows.loading[~self._is_solved] = np.nan, np.nan
        return flows

    def _by_branch(self, values: np.ndarray) -> pd.DataFrame:
        return pd.DataFrame(values, self.index, self.conditions.grid.branches.index)

    @cached_property
    def p_from_mw(self) -> pd.DataFrame:
        return self._by_branch(self._flows.power[0].real.copy())

    @cached_property
    def loading_percent(self) -> pd.DataFrame:
        return self._by_branch(self._flows.loading)

    @cached_property
    def congestion_rent(self) -> pd.DataFrame:
        """What each branch delivers less what it takes, at the prices of its ends, an hour."""
        prices = np.nan_to_num(self._at_nodes(PRICE_P)) * self._price_unit
        (taken, given), (first, second) = self._flows.power.real, self.conditions.grid.ends.T
        return self._by_branch(0.0 - taken * prices[:, first] - given * prices[:, second])

    @cached_property
    def shadow_prices(self) -> sp.csr_array:
        """`[S, named limits]`."""
        limits = named_limits(self.solver)
        return self.found.multipliers[:, limits.index] @ sp.diags_array(limits.worth.to_numpy())

    @cached_property
    def binding(self) -> pd.DataFrame:
        """A row for each limit that holds a case back. Easing its `bound` by one `unit` would save
        `shadow_price`, in currency an hour."""
        return self._limits_of(self.shadow_prices, "shadow_price")

    @cached_property
    def blocking(self) -> pd.DataFrame:
        """A row for each limit that makes a case infeasible. Easing its `bound` by one `unit` would
        lower the shortfall by `relief`, in MVA."""
        limits = named_limits(self.solver)
        worth = limits.worth.to_numpy() / self.solver.outputs.price
        table = self._limits_of(
            self.found.blocking[:, limits.index] @ sp.diags_array(worth), "relief"
        )
        return table[table.relief > NEGLIGIBLE].reset_index(drop=True)

    def _limits_of(self, prices: sp.csr_array, name: str) -> pd.DataFrame:
        found = prices.sorted_indices().tocoo()
        limits = (
            named_limits(self.solver)
            .drop(columns="worth")
            .iloc[found.col]
            .assign(**{name: found.data})
        )
        if self.conditions.varies:
            own = limits.limit.isin(["min_p", "max_p"]).to_numpy()
            units = self.conditions.units.index.get_indexer(limits.element[own])
            sides = limits.limit[own] == "max_p"
            limits.loc[own, "bound"] = self.conditions.active_bounds(self.found.values)[
                found.row[own], units, 1 * sides
            ]
        return self._by_case(found.row, limits)

    def _listed(self, name: str) -> pd.DataFrame:
        blank = pd.DataFrame(columns=["outage", *LISTS[name]])
        blank = blank.astype({x: FIGURES[x] for x in blank if x in FIGURES})
        blank.insert(0, "scenario", self.index.get_level_values(0)[:0])
        return joined([blank, *self.lists[name]]).reset_index(drop=True)

    @cached_property
    def unsecured(self) -> pd.DataFrame:
        """A row for each limit that an outage of `secure` still breaks, the gravest first."""
        return self._listed("unsecured")

    @cached_property
    def securing(self) -> pd.DataFrame:
        """A row for each limit after an outage that holds the dispatch back. Easing it by one MVA,
        or one per unit of voltage, would save `shadow_price`."""
        return self._listed("securing")

    @cached_property
    def splitting(self) -> pd.DataFrame:
        """The outages of `secure` that were left out: they split the grid, or take its slack."""
        return self._listed("splitting")

    @cached_property
    def opened(self) -> pd.DataFrame:
        return self._listed("opened")

    @cached_property
    def savings(self) -> pd.DataFrame:
        """The most that was found to be saved an hour, for each number of open `branches`."""
        return self._listed("savings")

    def as_scenarios(self) -> pd.DataFrame:
        """The cases that have a dispatch, as a table of scenarios for `solve_power_flow`."""
        found = self.found
        table = dispatch_table(
            self.conditions, found.values, self._dispatch, self._at_nodes(MAGNITUDE)
        )
        for label in self.opened.element.unique():
            is_open = (found.codes == self.conditions.grid.branches.index.get_loc(label)).any(
                axis=1
            )
            heading = f"{label}.in_service".replace(" ", ".")
            table[heading] = table.get(heading, 1) * ~is_open
        table |= {"outage": found.outage_labels} if (found.outage_labels != INTACT).any() else {}
        return pd.DataFrame(table, self.index)[self._is_solved]

    @cached_property
    def shortfall(self) -> pd.DataFrame:
        """For each infeasible case, the least that would make it feasible: a row for each bus and
        remedy, the largest first."""
        grid, used = self.solver.economics.grid, self.found.remedies.tocoo()
        order = np.lexsort([-used.data, used.row])
        remedies, nodes = np.divmod(used.col[order], grid.nodes)
        table = (
            bus_labels(grid)
            .iloc[nodes]
            .assign(
                remedy=np.array(list(REMEDIES), object)[remedies],
                amount=used.data[order] * self.solver.megawatts,
            )
        )
        return self._by_case(used.row[order], table)

    def _by_case(self, cases: np.ndarray, table: pd.DataFrame) -> pd.DataFrame:
        table = table.reset_index(drop=True)
        table.insert(0, "scenario", self.index.get_level_values(0)[cases])
        table.insert(1, "outage", self.found.outage_labels[cases])
        return table

    @cached_property
    def summary(self) -> pd.DataFrame:
        found, prices = self.found, self.price_p.to_numpy()
        short = found.remedies.sum(axis=1) * self.solver.megawatts
        columns = {
            "outage": found.outage_labels,
            "status": self.status.to_numpy(),
            "cost": self.cost.to_numpy(),
            "generation_mw": self.gen_p_mw.to_numpy()
            .clip(0)[:, ~self.conditions.is_dc_end[: self.gen_p_mw.shape[1]]]
            .sum(axis=1),
            "min_price": np.fmin.reduce(prices, axis=1),
            "max_price": np.fmax.reduce(prices, axis=1),
            "lost_load_mw": found.lost_load,
            "shortfall_mva": np.where(found.status == Status.NOT_CONVERGED, np.nan, short),
            "iterations": found.iterations,
            "finished_by": found.finished_by,
            "largest_violation": np.where(self._is_solved, found.violation, np.nan),
        }
        for name in ("curtailed_mw", "shed_mw"):
            if (own := getattr(self, name)).shape[1]:
                columns[name] = own.to_numpy().sum(axis=1)
        columns["congestion_rent"] = self.congestion_rent.to_numpy().sum(axis=1)
        table = pd.DataFrame(
            columns | {x: found.changes[x] for x in found.changes.dtype.names or ()}, self.index
        )
        return table.drop(columns="outage") if self.index.nlevels > 1 else table
