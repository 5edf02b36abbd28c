"""The result of an optimal power flow study, in the user's ids and units."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import NamedTuple

import numpy as np
import pandas as pd
import scipy.sparse as sp

from dss_tf.power.model.economics import P, Q
from dss_tf.power.model.grid import NOWHERE
from dss_tf.power.opf.indexing import ANGLE, MAGNITUDE, PRICE_P
from dss_tf.power.opf.limits import bus_labels, named_limits
from dss_tf.power.opf.outputs import REMEDIES
from dss_tf.power.opf.solver import OpfSolver
from dss_tf.power.study.stats import StudyStats
from dss_tf.status import Status

TABLES = ("gen_p_mw", "gen_q_mvar", "vm_pu", "va_degree", "price_p")


class Solutions(NamedTuple):
    """A row a case, in the solver's own units."""

    outage_labels: np.ndarray
    status: np.ndarray
    finished_by: np.ndarray
    iterations: np.ndarray
    violation: np.ndarray
    lost_load: np.ndarray  # MW.
    x: np.ndarray  # NaN unless the case converged.
    parts: np.ndarray  # As in `Demands`.
    scheduled: np.ndarray  # MW of the units whose active power is the scenario's.
    multipliers: sp.csr_array
    remedies: sp.csr_array  # [S, REMEDIES × nodes]


@dataclass(frozen=True, repr=False, eq=False)
class OpfResult:
    """A case that did not converge is NaN in every table, as is a bus that is cut off."""

    solver: OpfSolver
    index: pd.Index  # Scenarios, or (scenario, outage) pairs if `outages` was given.
    found: Solutions
    stats: StudyStats
    notes: tuple[str, ...]

    @classmethod
    def joined(cls, parts: Sequence["OpfResult"], notes: tuple[str, ...]) -> "OpfResult":
        """The results of a study's batches, as one."""
        first, *others = parts
        columns = zip(*(part.found for part in parts), strict=True)
        rows = (sp.vstack(x, "csr") if sp.issparse(x[0]) else np.concatenate(x) for x in columns)
        index = first.index.append([part.index for part in others])
        stats = sum((part.stats for part in others), first.stats)
        return cls(first.solver, index, Solutions(*rows), stats, notes)

    def __repr__(self) -> str:
        counts = f"{len(self.index):,} cases, {self._is_solved.sum():,} converged"
        return f"OpfResult({self.solver.economics.grid.name}: {counts})"

    @cached_property
    def _is_solved(self) -> np.ndarray:
        return self.found.status == Status.CONVERGED

    @cached_property
    def status(self) -> pd.Series:
        return pd.Series(self.found.status, self.index, name="status")

    @cached_property
    def converged(self) -> pd.Series:
        return pd.Series(self._is_solved, self.index, name="converged")

    @cached_property
    def iterations(self) -> pd.Series:
        """Over all the attempts at a case."""
        return pd.Series(self.found.iterations, self.index, name="iterations")

    @cached_property
    def lost_load_mw(self) -> pd.Series:
        """The load that an outage cuts off. It is not served, and has no cost."""
        return pd.Series(self.found.lost_load, self.index, name="lost_load_mw")

    @cached_property
    def cost(self) -> pd.Series:
        """In the file's currency an hour."""
        total = np.where(self._is_solved, 0.0, np.nan)
        for (unit, side), curve in self.solver.economics.curves.items():
            total += self._is_on[unit] * curve(self._dispatch[unit, side])
        return pd.Series(total, self.index, name="cost")

    @cached_property
    def _is_on(self) -> np.ndarray:
        nodes = self.solver.economics.unit_nodes
        return (self.found.parts.T[nodes] != NOWHERE) & (nodes != NOWHERE)[:, None]

    @cached_property
    def _dispatch(self) -> np.ndarray:
        """`[units, 2, S]`."""
        outputs, economics = self.solver.outputs, self.solver.economics
        count = len(outputs.owners)
        places = outputs.owners, np.arange(count)
        owned = sp.csr_array((np.ones(count), places), (len(outputs.fixed), count))
        powers = owned @ self.found.x[:, -count:].T + outputs.fixed[:, None]
        powers = powers.reshape(-1, 2, len(self.index)) * self.solver.megawatts
        powers[economics.units.is_scheduled.to_numpy(bool), P] = self.found.scheduled.T
        return np.where(self._is_solved, powers * self._is_on[:, None], np.nan) + 0.0

    @cached_property
    def gen_p_mw(self) -> pd.DataFrame:
        """What each unit injects: a controllable load's is negative."""
        return pd.DataFrame(self._dispatch[:, P].T, self.index, self.solver.economics.units.index)

    @cached_property
    def gen_q_mvar(self) -> pd.DataFrame:
        return pd.DataFrame(self._dispatch[:, Q].T, self.index, self.solver.economics.units.index)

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
        return self._by_bus(self._at_nodes(PRICE_P) * self.solver.outputs.price)

    @cached_property
    def shadow_prices(self) -> sp.csr_array:
        """`[S, named limits]`."""
        limits = named_limits(self.solver)
        return self.found.multipliers[:, limits.index] @ sp.diags_array(limits.worth.to_numpy())

    @cached_property
    def binding(self) -> pd.DataFrame:
        """A row for each limit that holds a case back. Easing its `bound` by one `unit` would save
        `shadow_price`, in currency an hour."""
        prices = self.shadow_prices.sorted_indices().tocoo()
        limits = named_limits(self.solver).drop(columns="worth").iloc[prices.col]
        return self._by_case(prices.row, limits.assign(shadow_price=prices.data))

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
            "generation_mw": self._dispatch[:, P].clip(0).sum(axis=0),
            "min_price": np.fmin.reduce(prices, axis=1),
            "max_price": np.fmax.reduce(prices, axis=1),
            "lost_load_mw": found.lost_load,
            "shortfall_mva": np.where(found.status == Status.NOT_CONVERGED, np.nan, short),
            "iterations": found.iterations,
            "finished_by": found.finished_by,
            "largest_violation": np.where(self._is_solved, found.violation, np.nan),
        }
        table = pd.DataFrame(columns, self.index)
        return table.drop(columns="outage") if self.index.nlevels > 1 else table
