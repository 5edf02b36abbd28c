"""The folder of an optimal power flow study, written batch by batch."""

from collections.abc import Iterable
from dataclasses import dataclass
from typing import Any

import numpy as np
import pandas as pd

from dss_tf.power.opf.limits import named_limits
from dss_tf.power.opf.solver import OpfSolver
from dss_tf.power.study.opf_picture import Range, Ranges, draw_study
from dss_tf.power.study.table_folder import TableFolder, csv_lines

MARKER = "study.json"
FORMAT_VERSION = 1
KEPT = 10
COST_POINTS = 1000  # In the picture. Each stands for a run of cases.


@dataclass(frozen=True)
class OpfReport:
    details: dict[str, Any]  # As in study.json.
    limits: pd.DataFrame  # As in limits.csv.
    shortfall: pd.DataFrame  # The largest remedy of each of the worst infeasible cases.
    failed: list[str]  # The first of the cases that neither converged nor were found infeasible.


class OpfFolder:
    def __init__(self, tables: TableFolder, solver: OpfSolver, count: int) -> None:
        self.tables, self.economics, self.count, self.done = tables, solver.economics, count, 0
        self.limits = named_limits(solver).drop(columns="worth").assign(cases=0, total=0.0)
        sizes = (
            min(count, COST_POINTS),
            len(self.economics.units),
            len(self.economics.grid.buses),
        )
        self.ranges = Ranges(*map(Range, sizes))
        self.worst, self.failed, self.with_lost_load = list[pd.DataFrame](), list[str](), 0

    def add(self, result: Any, names: Iterable[str]) -> None:
        """`result` is an `OpfResult` of one batch, and `names` are the tables wanted of it."""
        tables = {name: getattr(result, name) for name in ("summary", "shortfall", *names)}
        for name in {"binding", "shortfall"} & set(tables):
            self._append(name, tables.pop(name))
        self.tables.append(tables)

        self.limits["cases"] += result.shadow_prices.count_nonzero(axis=0)
        self.limits["total"] += result.shadow_prices.sum(axis=0)
        largest = result.shortfall.drop_duplicates(["scenario", "outage"])
        kept = [table for table in (*self.worst, largest) if len(table)] or [largest]
        self.worst = [pd.concat(kept, ignore_index=True).nlargest(KEPT, "amount")]
        failed = np.flatnonzero(result.status == "not_converged")[: KEPT - len(self.failed)]
        scenarios, outages = result.index.get_level_values(0), result.found.outage_labels
        self.failed += [f"{scenarios[case]} ({outages[case]})" for case in failed]
        self.with_lost_load += int((result.lost_load_mw != 0).sum())

        cases = self.done + np.arange(len(scenarios))
        self.ranges.cost.add_at(cases * len(self.ranges.cost.low) // self.count, result.cost.values)
        self.ranges.dispatch.add(result.gen_p_mw.to_numpy())
        self.ranges.prices.add(result.price_p.to_numpy())
        self.done += len(cases)

    def _append(self, name: str, table: pd.DataFrame) -> None:
        self.tables.append_lines(name, table.columns, csv_lines(table) if len(table) else [])

    def finish(self, details: dict[str, Any]) -> OpfReport:
        limits = self.limits[self.limits.cases > 0].sort_values("total", ascending=False)
        limits["mean_shadow_price"] = limits.pop("total") / limits.cases
        # Prices in different units do not compare, so each unit has its own ranking.
        limits = limits.sort_values(
            "unit", key=lambda x: x != "MVA", kind="stable", ignore_index=True
        )
        self._append("limits", limits)
        grid, cost = self.economics.grid, self.ranges.cost
        details = {"format_version": FORMAT_VERSION, "study": "opf", "grid": grid.name} | details
        details |= {
            "total_cost": float(cost.total.sum()),
            "cases_with_lost_load": self.with_lost_load,
        }
        draw_study(self.tables.path / "overview.png", self.economics, self.ranges, limits, details)
        self.tables.finish(details)
        return OpfReport(details, limits, self.worst[0].reset_index(drop=True), self.failed)
