"""The folder of an optimal power flow study: its tables, its headlines and its charts."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import partial
from typing import NamedTuple

import numpy as np
import pandas as pd
import scipy.sparse as sp

from dss_tf.power.model.grid import joined
from dss_tf.power.opf.batches import OpfBatchSolver
from dss_tf.power.opf.limits import named_limits
from dss_tf.power.opf.result import LISTS, TABLES, OpfResult
from dss_tf.power.read.case_table import CaseTable
from dss_tf.power.read.outage_lists import INTACT
from dss_tf.power.study.charts import ROWS, Bars, Chart, Curves
from dss_tf.power.study.driver import Digest
from dss_tf.power.study.folder import Folder
from dss_tf.power.study.page import Page, Section
from dss_tf.power.study.totals import KEPT
from dss_tf.power.study.wording import named, number, outage_line
from dss_tf.status import Status

BY_SCENARIO = (
    "cost",
    "curtailed_mw",
    "shed_mw",
    "congestion_rent",
    "min_price",
    "max_price",
    "security_cost",
    "switching_saving",
)
GATHERED = {  # For each of the `LISTS`: its section's title, its keys, and the figure to average.
    "unsecured": (
        "Limits that no dispatch protects",
        ["outage", "element", "name", "limit"],
        "value",
    ),
    "securing": (
        "What makes security cost",
        ["outage", "element", "name", "limit"],
        "shadow_price",
    ),
    "splitting": ("Outages left out, since they split the grid or take its slack", ["outage"], ""),
    "savings": ("Saving an hour, by the number of open branches", ["branches"], "saving"),
    "opened": ("Branches to open", ["element", "name"], ""),
}


@dataclass(frozen=True)
class OpfReport:
    details: dict  # As in study.json.
    limits: pd.DataFrame  # As in limits.csv.
    shortfall: pd.DataFrame  # The largest remedy of each of the worst infeasible cases.
    failed: list[str]  # The first of the cases that neither converged nor were found infeasible.
    by_outage: pd.DataFrame
    headlines: list[str]
    planning: dict[str, pd.DataFrame]  # The tables on security and switching, by title.


class Tally(NamedTuple):
    """Of one batch."""

    summary: pd.DataFrame
    outage_labels: np.ndarray
    shortfall: pd.DataFrame
    shadow_prices: sp.csr_array
    spread: dict[str, np.ndarray]  # [S, any] each: what the report gives the mean and range of.
    lists: dict[str, pd.DataFrame]


def _digest(names: Sequence[str], result: OpfResult) -> tuple[dict[str, pd.DataFrame], Tally]:
    largest = result.shortfall.drop_duplicates(["scenario", "outage"])
    spread = {"dispatch": result.gen_p_mw, "price": result.price_p}
    arrays = {name: table.to_numpy() for name, table in spread.items()}
    lists = {name: getattr(result, name) for name in LISTS if name in names}
    tally = Tally(
        result.summary, result.found.outage_labels, largest, result.shadow_prices, arrays, lists
    )
    tables = {name: getattr(result, name) for name in names}
    return {name: table for name, table in tables.items() if table.shape[1]}, tally


class OpfReporter:
    """A scenario's first case is the one with no further outage, which the others compare with."""

    def __init__(self, solve: OpfBatchSolver, cases: CaseTable, brief: bool) -> None:
        self.solve, self.cases, self.totals = solve, cases, solve.totals
        names = ["summary", "shortfall", "blocking", *([] if brief else [*TABLES, "binding"])]
        names += ["unsecured", "securing", "splitting"] * bool(solve.shared) + [
            "opened",
            "savings",
        ] * bool(solve.most)
        self.digest: Digest[OpfResult, Tally] = partial(_digest, names)
        self.numbers_a_case = 12 + (
            0 if brief else 2 * solve.numbers_a_case + 3 * len(cases.grid.ends)
        )
        # A rating is one limit to the user, and one at each end of its branch to the solver.
        limits = named_limits(solve.solver).drop(columns="worth").reset_index(drop=True)
        is_end, each = limits.limit.str.startswith("loading"), np.arange(len(limits))
        groups = pd.factorize(np.where(is_end, limits.element, each))[0]
        limits = limits.assign(limit=limits.limit.mask(is_end, "loading")).sort_values("bound")
        self.limits = limits.groupby(groups[limits.index]).first()
        self.merge = sp.csr_array((np.ones(len(each)), (each, groups)))

    def add(self, tally: Tally, folder: Folder) -> None:
        totals, summary, arrays = self.totals, tally.summary, self.totals.arrays
        cost, lost = summary.cost.to_numpy(), summary.lost_load_mw.to_numpy()
        numbers = np.arange(totals.stats.cases - len(cost), totals.stats.cases)
        scenarios, places = np.divmod(numbers, self.cases.count // self.cases.table.count)
        intact = {x: np.where(places == 0, summary[x], np.nan) for x in BY_SCENARIO if x in summary}
        totals.reduce("scenario", scenarios, intact)
        figures = {
            "cases": np.ones(len(cost), int),
            **{
                str(x): (summary.status == x).to_numpy()
                for x in (Status.INFEASIBLE, Status.NOT_CONVERGED)
            },
            "lost_load_mw": lost,
            "extra_cost": cost - arrays["scenario.cost"][scenarios],
            "max_cost": cost,
        }
        totals.reduce("outage", totals.numbers_of(tally.outage_labels), figures)
        failed = (summary.finished_by == "failed").to_numpy()
        totals.note_failures(summary.index.get_level_values(0)[failed], tally.outage_labels[failed])

        prices = tally.shadow_prices @ self.merge
        totals.sum(
            cost=np.nansum(cost),
            lost=(lost != 0).sum(),
            unsafe=(summary.status == Status.UNSECURED).sum(),
        )
        totals.sum(binding=prices.count_nonzero(axis=0), worth=prices.sum(axis=0))
        for name, rows in tally.spread.items():
            extremes = {"min_value": np.fmin.reduce(rows), "max_value": np.fmax.reduce(rows)}
            totals.reduce(name, np.arange(rows.shape[1]), extremes)
            totals.sum(**{name: np.array([np.nansum(rows, axis=0), np.isfinite(rows).sum(axis=0)])})
        for name, table in tally.lists.items():
            self._gather(name, table)
        worst = tally.shortfall.to_records(index=False)
        worst = worst.astype([(x, float if x == "amount" else "U200") for x in tally.shortfall])
        worst = np.concatenate([arrays.get("shortfall", worst[:0]), worst])
        arrays["shortfall"] = worst[np.argsort(-worst["amount"], kind="stable")[:KEPT]]

    def _gather(self, name: str, table: pd.DataFrame) -> None:
        """For each of a list's keys, its number of rows and the sum of its figure."""
        keys, figure = GATHERED[name][1:]
        own = table[keys].astype(str).assign(cases=1, total=table[figure] if figure else 0.0)
        if len(own):
            sums = (
                joined([self._gathered(name), own]).groupby(keys, sort=False, as_index=False).sum()
            )
            self.totals.arrays[name] = sums.to_records(
                False, dict.fromkeys(keys, "U200") | {"total": float}
            )

    def _gathered(self, name: str) -> pd.DataFrame:
        return pd.DataFrame(
            self.totals.arrays.get(name), columns=[*GATHERED[name][1], "cases", "total"]
        )

    def _planning(self) -> dict[str, pd.DataFrame]:
        tables = {}
        for name, (_, _, figure) in GATHERED.items():
            own = self._gathered(name)
            own = (
                own
                if name == "savings"
                else own.sort_values(["total", "cases"], ascending=False, kind="stable")
            )
            total = own.pop("total")
            tables[name] = own.assign(**{f"mean_{figure}": total / own.cases} if figure else {})
        return tables

    def finish(self, folder: Folder, threads: int) -> OpfReport:
        totals, arrays, name = self.totals, self.totals.arrays, self.cases.grid.name
        limits = self.limits.assign(cases=arrays["binding"], total=arrays["worth"])
        limits = limits[limits.cases > 0].sort_values("total", ascending=False, kind="stable")
        limits["mean_shadow_price"] = limits.pop("total") / limits.cases
        # Prices in different units do not compare, so each unit has its own ranking.
        limits = limits.sort_values(
            "unit", key=lambda x: x != "MVA", kind="stable", ignore_index=True
        )
        outages = totals.by_outage(["infeasible", "not_converged", "lost_load_mw", "extra_cost"])
        hours = totals.table("scenario", self.cases.table.labels)
        shortfall = pd.DataFrame(arrays["shortfall"])
        costs = hours.cost
        planning = {GATHERED[x][0]: own for x, own in self._planning().items() if len(own)}

        notes = (*self.cases.notes, *self.solve.notes)
        settings = {"tolerance": self.solve.solver.tol} | {
            x: getattr(self.solve.settings, x)
            for x in ("shed_cost", "emergency_rating", "voltage_limits")
        }
        details = folder.details(totals, study="opf", grid=name, **settings, notes=notes) | {
            "total_cost": float(arrays["cost"]),
            "mean_intact_cost": float(costs.mean()) if costs.count() else None,
            "cases_with_lost_load": int(arrays["lost"]),
            "unsecured_cases": int(arrays["unsafe"]),
        }
        lines, after = self._headlines(details, hours, outages), outages[outages.index != INTACT]
        sections = [
            *(Section(title, "", table) for title, table in planning.items()),
            Section(
                "Limits that bind",
                "A shadow price is what easing one by a unit saves in an hour.",
                limits,
            ),
            Section(
                "Outages",
                "Each in its worst scenario, against that one intact.",
                after.reset_index(),
            ),
            Section("Infeasible cases", "The largest need of each of the worst.", shortfall),
        ]
        charts = self._charts(hours, after, limits[limits.unit == "MVA"][:ROWS])
        Page(
            "Optimal power flow", name, lines, notes, charts[:4], charts[4:], sections, settings
        ).write(folder.path)
        folder.finish({"limits": limits, "by_outage": outages}, details, threads)
        return OpfReport(details, limits, shortfall, totals.failed, outages, lines, planning)

    def _headlines(self, details: dict, hours: pd.DataFrame, outages: pd.DataFrame) -> list[str]:
        stats, ends = self.totals.stats, self.totals.stats.finished_by
        costs, unsecured = hours.cost, details["unsecured_cases"]
        solved = stats.cases - ends["infeasible"] - ends["failed"] - unsecured
        lines = [
            f"{solved:,} of {stats.cases:,} cases converged to a local optimum; "
            f"{ends['infeasible']:,} infeasible, {details['cases_with_lost_load']:,} with lost load"
            + f", {unsecured:,} unsecured"
            * bool(self.solve.shared)
        ]
        if costs.count():
            subject = ("Mean cost" if len(costs) > 1 else "Cost") + " of the intact grid" * bool(
                self.cases.listed
            )
            some = f", in the {costs.count():,} of {len(costs):,} scenarios that converged"
            lines += [f"{subject}: {costs.mean():,.2f} an hour" + some * costs.hasnans]
            means = {
                "curtailed_mw": "Curtailed: {} MW",
                "shed_mw": "Load shed: {} MW",
                "security_cost": "Security costs {} an hour",
                "switching_saving": "Switching saves {} an hour",
            }
            on_average = " on average" * (len(costs) > 1)
            lines += [
                text.format(number(hours[x].mean())) + on_average
                for x, text in means.items()
                if x in hours
            ]
            if hours.min_price.count():
                lines += [
                    f"Prices: {hours.min_price.min():,.2f} to {hours.max_price.max():,.2f} a MWh"
                ]
        after = outages[outages.index != INTACT]
        lines += outage_line("Infeasible after", after, "infeasible", "{} of {:,}", 8)
        lines += outage_line("Most lost load", after, "lost_load_mw", "{} MW", 3)
        lines += outage_line("Costliest outages", after, "extra_cost", "{} more an hour", 3)
        if set(stats.started_from) != {"cold"}:
            starts = ", ".join(f"{name} {count:,}" for name, count in stats.started_from.items())
            saved = stats.seconds_saved
            saving = "" if saved is None else f"; about {saved:,.1f} s saved against cold starts"
            lines += [
                f"Starts: {starts}; {stats.iterations / stats.cases:.1f} iterations a case{saving}"
            ]
        return lines

    def _spread(self, name: str, index: pd.Index) -> pd.DataFrame:
        total, count = self.totals.arrays[name]
        return self.totals.table(name, index).assign(average=total / np.where(count, count, np.nan))

    def _charts(
        self, hours: pd.DataFrame, outages: pd.DataFrame, rated: pd.DataFrame
    ) -> list[Chart]:
        economics, charts = self.solve.solver.economics, list[Chart]()
        if len(hours) > 1:
            charts.append(
                Curves("Cost an hour", "Scenarios", {"Cost": hours.cost}, labels=hours.index)
            )
            unused = {
                x: hours[f"{x.lower()}_mw"]
                for x in ("Curtailed", "Shed")
                if f"{x.lower()}_mw" in hours
            }
            charts += (
                [
                    Curves(
                        f"{' and '.join(unused).capitalize()} (MW)",
                        "Scenarios",
                        unused,
                        labels=hours.index,
                    )
                ]
                if unused
                else []
            )
        if len(savings := self._planning()["savings"]):
            saved = savings.mean_saving
            charts.append(
                Bars(
                    "Saving by the number of open branches",
                    "An hour",
                    savings.branches[:ROWS],
                    saved[:ROWS].map(number),
                    saved[:ROWS],
                )
            )
        if len(dear := outages[outages.extra_cost > 0].extra_cost.nlargest(ROWS)):
            caption = "Extra cost an hour, in the worst scenario"
            charts.append(
                Bars("The costliest outages", caption, dear.index, dear.map(number), dear)
            )
        units = self._spread("dispatch", economics.units.index).assign(
            name=economics.grid.devices["name"].to_numpy()[economics.units.device],
            limit=economics.units.max_p_mw,
        )
        units = units.loc[abs(units.average).nlargest(ROWS).index].reset_index(names="element")
        prices = self._spread("price", economics.grid.buses.index)
        share = 100 * rated.cases / self.cases.count
        curves = {"Highest": prices.max_value, "Mean": prices.average, "Lowest": prices.min_value}
        dispatch = Bars(
            "The largest units' dispatch",
            "MW, lowest to highest. Dot: the mean. Black mark: the upper limit.",
            named(units),
            units.average.map(number),
            high=units.max_value,
            low=units.min_value,
            # Files write 9999 or 1e9 for no limit, which would dwarf the rest.
            limits=[units.limit.where(units.limit <= 5 * units.max_value.max())],
            dots=units.average,
        )
        worth = [f"{number(x)} a MVAh" for x in rated.mean_shadow_price]
        return [
            *charts,
            Curves("Price at each bus (a MWh)", "Buses", curves, labels=prices.index),
            Bars(
                "Branches at their rating, the costliest first",
                "Share of the cases (%)",
                named(rated),
                worth,
                share,
            ),
            dispatch,
        ]
