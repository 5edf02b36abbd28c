"""The folder of a power-flow study, written batch by batch, and moved into place when whole."""

import tempfile
from collections.abc import Iterable, Iterator, Mapping
from contextlib import closing, contextmanager
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import pandas as pd

from dss_tf.power.model.grid import Grid
from dss_tf.power.study.findings import Findings, Tally, violation_table
from dss_tf.power.study.flow_picture import draw_study
from dss_tf.power.study.page import write_page
from dss_tf.power.study.ranking import Ranking
from dss_tf.power.study.table_folder import Rows, TableFolder, check_out, encode, table_folder

MARKER = "study.json"
FORMAT_VERSION = 1
WORST_KEPT = 10


@dataclass(frozen=True)
class FlowReport:
    details: dict[str, Any]  # As in study.json.
    worst: pd.DataFrame  # A row an element, the worst first.
    failed: list[str]  # The first of the cases that did not converge.
    by_outage: pd.DataFrame = field(default_factory=pd.DataFrame)


class Digest(NamedTuple):
    """All that the folder needs of a batch. Any thread or process can make it."""

    tally: Tally
    tables: dict[str, Rows]

    @classmethod
    def of(cls, result: Any, tables: Mapping[str, pd.DataFrame], table_format: str) -> "Digest":
        every = {"summary": result.summary, **tables}
        return cls(result.tally, {name: encode(x, table_format) for name, x in every.items()})


def check_folder(out: Path, overwrite: bool, inputs: Iterable[object]) -> None:
    check_out(out, overwrite, MARKER, inputs)


@contextmanager
def flow_folder(
    out: Path, overwrite: bool, grid: Grid, size: int, table_format: str = "csv"
) -> Iterator["FlowFolder"]:
    """`size` is an estimate, in bytes."""
    with (
        table_folder(out, overwrite, MARKER, size) as draft,
        tempfile.TemporaryFile(dir=draft.path.parent) as spill,
    ):
        folder = FlowFolder(draft.path, grid, Ranking(spill), table_format)
        with closing(folder.tables):
            yield folder


class FlowFolder:
    def __init__(
        self, folder: Path, grid: Grid, ranking: Ranking, table_format: str = "csv"
    ) -> None:
        self.tables = TableFolder(folder, MARKER, table_format)
        self.grid, self.ranking, self.findings = grid, ranking, Findings(grid)
        self.failed, self.scenarios, self.seen = list[str](), list[pd.Index](), 0

    def add(self, result: Any, tables: Mapping[str, pd.DataFrame]) -> None:
        """`result` is a `PowerFlowResult` of one batch."""
        self.add_digest(Digest.of(result, tables, self.tables.table_format))

    def add_digest(self, digest: Digest) -> None:
        tally = digest.tally
        for name, rows in digest.tables.items():
            self.tables.append_rows(name, rows)
        self.ranking.add(tally.breaches, tally.scenarios, self.findings.add(tally))
        numbers, firsts = np.unique(tally.scenarios, return_index=True)
        self.scenarios.append(tally.scenario_labels[firsts[numbers >= self.seen]])
        self.seen = int(numbers[-1]) + 1
        failed = np.flatnonzero(tally.figures["failures"])[: WORST_KEPT - len(self.failed)]
        self.failed += [f"{tally.scenario_labels[x]} ({tally.outage_labels[x]})" for x in failed]

    def finish(self, details: dict[str, Any]) -> FlowReport:
        findings, tables = self.findings, self.tables
        scenarios = self.scenarios[0].append([x for x in self.scenarios[1:] if len(x)])
        outages = np.array(list(findings.outages), object)
        for part in self.ranking:
            own = violation_table(
                findings.limits, part, scenarios[part["case"]], outages[part["outage"]]
            )
            tables.append_rows("violations", encode(own, tables.table_format, index=False))
        worst, by_outage = findings.worst, findings.by_outage
        tables.append_rows("worst", encode(worst, tables.table_format, index=False))
        tables.append({"by_outage": by_outage})
        grid = {"grid": self.grid.name, "base_mva": self.grid.base_mva}
        details = {"format_version": FORMAT_VERSION} | grid | details | self._totals(by_outage)
        draw_study(tables.path / "overview.png", findings, details)
        write_page(tables.path / "report.html", findings, worst, by_outage, details)
        tables.finish(details)
        return FlowReport(details, worst, self.failed, by_outage)

    def _totals(self, by_outage: pd.DataFrame) -> dict[str, Any]:
        losses, cases_with = self.findings.by_scenario.intact_losses_mw, self.findings.cases_with
        return {
            "violations": int(by_outage.violations.sum()),
            "cases_with_violations": cases_with["violations"],
            "cases_with_lost_load": cases_with["lost_load_mw"],
            "new_violations": int(by_outage.new_violations.sum()),
            "cases_with_new_violations": cases_with["new_violations"],
            "scenarios": self.seen,
            "mean_losses_mw": float(losses.mean()) if losses.count() else None,
            "max_losses_mw": float(losses.max()) if losses.count() else None,
        }
