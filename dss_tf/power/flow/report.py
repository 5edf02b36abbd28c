"""The folder of a power-flow study: its tables, its headlines and its charts."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import partial

import numpy as np
import pandas as pd

from dss_tf._support.simd.threads import run_tasks
from dss_tf.power.flow.batches import BatchSolver, SolvedBatch
from dss_tf.power.flow.findings import Findings, Tally
from dss_tf.power.flow.limits import BREACH
from dss_tf.power.flow.result import TABLES, PowerFlowResult
from dss_tf.power.flow.settings import FlowSettings
from dss_tf.power.read.case_table import CaseTable
from dss_tf.power.read.outage_lists import INTACT
from dss_tf.power.study.charts import ROWS, Bars, Chart, Curves
from dss_tf.power.study.driver import Digest
from dss_tf.power.study.folder import Folder
from dss_tf.power.study.page import Page, Section
from dss_tf.power.study.ranking import largest_first
from dss_tf.power.study.tables import Rows, encode
from dss_tf.power.study.wording import gravest, named, number, outage_line

BREACHES = "breaches"  # A working file.
QUANTITIES = {  # A section's title, the heading of its values, and their format.
    "loading_percent": ("Branches", "Loading %", ".1f"),
    "vm_pu": ("Voltages", "|V| pu", ".4f"),
    "q_mvar": ("Units past their reactive limits", "Q Mvar", ",.2f"),
    "p_mw": ("Units past their active limits", "P MW", ",.2f"),
}
FAILURES = {"diverged": "Not converged", "hunting": "Taps hunt", "no_slack": "No slack is left"}
OUTAGE_COLUMNS = {
    "failures": "Failed cases",
    "new_violations": "New violations",
    "lost_load_mw": "Lost load MW",
    "lost_generation_mw": "Lost generation MW",
    "max_loading_percent": "Highest loading %",
    "min_vm_pu": "Lowest |V|",
    "losses_mw": "Losses MW",
}


@dataclass(frozen=True)
class FlowReport:
    details: dict  # As in study.json.
    worst: pd.DataFrame  # A row an element, the worst first.
    failed: list[str]  # The first of the cases that did not converge.
    by_outage: pd.DataFrame
    headlines: list[str]


def _digest(names: Sequence[str], batch: SolvedBatch) -> tuple[dict[str, pd.DataFrame], Tally]:
    result = PowerFlowResult([batch])
    return {name: getattr(result, name) for name in names}, result.tallies[0]


class FlowReporter:
    def __init__(
        self, solver: BatchSolver, cases: CaseTable, settings: FlowSettings, brief: bool
    ) -> None:
        grid, self.cases = solver.grid, cases
        self.findings = Findings(solver.limits, cases.table.labels)
        self.totals = self.findings.totals
        names = (
            TABLES + ["balancing_mw"] * grid.distributed + ["tap_pos"] * bool(solver.solver.moving)
        )
        self.digest: Digest[SolvedBatch, Tally] = partial(
            _digest, ["summary", *([] if brief else names)]
        )
        numbers = 2 * len(grid.buses) + 5 * len(grid.branches) + 2 * len(solver.solver.units)
        self.numbers_a_case = 15 + (0 if brief else numbers)
        self.settings = {
            "base_mva": grid.base_mva,
            "tolerance_pu": solver.tol,
            "q_limits": grid.q_limits,
            "slack": "distributed" if grid.distributed else "single",
            "max_loading": settings.max_loading and str(settings.max_loading),
            "emergency_rating": settings.emergency_rating and str(settings.emergency_rating),
            "fixed_taps": settings.fixed_taps,
        }

    def add(self, tally: Tally, folder: Folder) -> None:
        with (folder.work / BREACHES).open("ab") as file:
            file.write(self.findings.add(tally))

    def finish(self, folder: Folder, threads: int) -> FlowReport:
        totals, findings, name = self.totals, self.findings, self.cases.grid.name
        worst, outages = findings.worst, findings.by_outage
        scenarios = totals.table("scenario", findings.scenarios)
        losses = scenarios.intact_losses_mw
        notes = (
            *self.cases.notes,
            *findings.limits.notes(scenarios[["min_vm_pu", "max_vm_pu"]].to_numpy),
        )
        details = folder.details(totals, grid=name, **self.settings, notes=notes) | {
            "violations": int(outages.violations.sum()),
            "cases_with_violations": int(totals.arrays["with_violations"]),
            "cases_with_lost_load": int(totals.arrays["with_lost_load_mw"]),
            "new_violations": int(outages.new_violations.sum()),
            "cases_with_new_violations": int(totals.arrays["with_new_violations"]),
            "scenarios": len(scenarios),
            "mean_losses_mw": float(losses.mean()) if losses.count() else None,
            "max_losses_mw": float(losses.max()) if losses.count() else None,
        }
        lines = _headlines(details, outages)
        charts = _bars(findings, worst), _curves(findings, scenarios)
        sections = _sections(worst, outages, folder.output.table_format)
        page = Page("Power-flow study", name, lines, notes, *charts, sections, self.settings)

        def rows(breaches: np.ndarray) -> Rows:
            return encode(findings.violations(breaches), folder.output.table_format)

        def write_violations() -> None:
            for part in largest_first(folder.work / BREACHES, BREACH, "excess", rows, threads):
                folder.append("violations", part)

        jobs: list[Callable[[], None]] = [partial(page.write, folder.path), write_violations]
        run_tasks(lambda job: job(), jobs, threads)
        folder.finish({"worst": worst, "by_outage": outages}, details, threads)
        return FlowReport(details, worst.reset_index(drop=True), totals.failed, outages, lines)


def _headlines(details: dict, outages: pd.DataFrame) -> list[str]:
    cases, new, mean = details["cases"], details["new_violations"], details["mean_losses_mw"]
    lines = [
        f"{cases - details['finished_by']['failed']:,} of {cases:,} cases converged; "
        f"{details['cases_with_violations']:,} with violations ({details['violations']:,} in all"
        + f", {new:,} new" * bool(new)
        + f"), {details['cases_with_lost_load']:,} with lost load"
    ]
    for column, cause in FAILURES.items():
        lines += outage_line(f"{cause}, and so not checked", outages, column, "{} of {:,}", 8)
    solved, after = outages[outages.no_slack == 0], outages[outages.index != INTACT]
    lines += outage_line("Most lost load", solved, "lost_load_mw", "{} MW", 3)
    lines += outage_line("Most lost generation", solved, "lost_generation_mw", "{} MW", 3)
    lines += outage_line("Most new violations", after, "new_violations", "{}", 3)
    if mean is not None:
        most = f" on average, {number(details['max_losses_mw'])} MW at most"
        lines += [
            f"Losses of the intact grid: {number(mean)} MW" + most * (details["scenarios"] > 1)
        ]
    return lines


def element_tables(worst: pd.DataFrame) -> dict[str, pd.DataFrame]:
    """The first of `worst`, for reading, by title."""
    tables = {}
    for quantity, (title, heading, form) in QUANTITIES.items():
        own = worst[worst.quantity == quantity][:25]
        columns = {
            "Element": own.element,
            "Name": own["name"],
            "Violation": own.violation,
            heading: [format(x, form) for x in own.value],
            "Limit": own.limit,
            "Intact": [format(x, form).replace("nan", "") for x in own.intact_value],
            "Scenario": own.scenario.astype(str),
            "Outage": own.outage,
            "Scenarios": own.scenarios,
        }
        tables[title] = pd.DataFrame(columns)
    return tables


def _sections(worst: pd.DataFrame, outages: pd.DataFrame, ending: str) -> list[Section]:
    about = (
        "Each element once, in its worst case. Intact is its value in that scenario with nothing "
        f"out, and Scenarios counts those in which it is past its limit. All are in worst.{ending}."
    )
    sections = [Section(title, about, table) for title, table in element_tables(worst).items()]
    for title, column, meaning in (
        ("could not be solved", "failures", "These cases are not checked at all."),
        ("cause new violations", "new_violations", "New: not in the intact grid."),
        ("lose load", "lost_load_mw", "In the scenario that loses most."),
        ("lose generation", "lost_generation_mw", "In the scenario that loses most."),
    ):
        own = gravest(outages, column)[list(OUTAGE_COLUMNS)].rename(columns=OUTAGE_COLUMNS)
        about = f"{meaning} There are {len(own):,}, and all are in by_outage.{ending}."
        sections.append(Section(f"Outages that {title}", about, own.reset_index(names="Outage")))
    return sections


def _bars(findings: Findings, worst: pd.DataFrame) -> list[Chart]:
    branches, buses = (worst[worst.quantity == x][:ROWS] for x in ("loading_percent", "vm_pu"))
    causes = np.where(
        branches.outage == INTACT, branches.scenario.astype(str), branches.outage + " out"
    )
    low, high = findings.totals.arrays["peaks"]["value"][:, buses.index]
    loadings = Bars(
        "Most loaded branches, each in its worst case",
        "Loading (%). Dot: the intact grid. Black mark: the limit.",
        named(branches),
        [f"{x:.0f}%, {cause}" for x, cause in zip(branches.value, causes, strict=True)],
        high=branches.value,
        is_past=branches.violation != "",
        limits=[branches.limit],
        dots=branches.intact_value.where(branches.outage != INTACT),
    )
    voltages = Bars(
        "Voltages furthest from their band",
        "|V| per unit, lowest to highest over all cases. Black marks: the limits.",
        named(buses),
        [f"{x:.3f} to {y:.3f}" for x, y in zip(low, high, strict=True)],
        high=high,
        low=low,
        is_past=buses.violation != "",
        limits=findings.limits.limits[0][:, buses.index],
    )
    return [loadings, voltages]


def _curves(findings: Findings, scenarios: pd.DataFrame) -> list[Chart]:
    """How many scenarios lie beyond each value, and how many buses."""
    limits, has_outages = findings.limits, set(findings.totals.outages) != {INTACT}

    def durations(name: str, column: str) -> dict[str, np.ndarray]:
        sign = 1 if "min" in column else -1
        after, intact = (sign * np.sort(sign * scenarios[x + column]) for x in ("", "intact_"))
        both = {f"{name}, any outage": after, f"{name}, intact": intact}
        return both if has_outages else {name: intact}

    def shared(quantity: str) -> list[float]:
        rows = limits.limits[..., limits.quantities == quantity].reshape(4, -1)
        return sorted({row[0] for row in rows if len(row) and (row == row[0]).all()})

    band, along = shared("vm_pu"), "Scenarios (hours), the worst first"
    low, high = np.sort(findings.totals.arrays["peaks"]["value"][:, limits.is_bus])
    loading = durations("Highest", "max_loading_percent")
    voltage = durations("Lowest", "min_vm_pu") | durations("Highest", "max_vm_pu")
    profile = {"Lowest": low, "Highest": high}
    charts: list[Chart] = [
        Curves("Duration curve of the loading (%)", along, loading, shared("loading_percent")),
        Curves("Duration curve of the voltage (per unit)", along, voltage, band),
        Curves("Duration curve of the losses (MW)", along, durations("Losses", "losses_mw")),
        Curves("Every bus's extreme voltages (per unit)", "Buses, in rising order", profile, band),
    ]
    return charts if len(scenarios) > 1 else charts[-1:]
