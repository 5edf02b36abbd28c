"""The folder of a power-flow study, written batch by batch, and moved into place when whole."""

import sqlite3
from collections.abc import Iterable, Iterator, Mapping
from contextlib import closing, contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

from dss_tf.power.formats.flow_picture import Extremes, draw_study
from dss_tf.power.formats.table_folder import TableFolder, check_out, csv_lines, table_folder
from dss_tf.power.network import Network

MARKER = "study.json"
FORMAT_VERSION = 1
WORST_KEPT = 10


@dataclass(frozen=True)
class FlowReport:
    details: dict[str, Any]  # As in study.json.
    worst: pd.DataFrame  # The first of the violations.
    failed: list[str]  # The first of the cases that did not converge.


def check_folder(out: Path, overwrite: bool, inputs: Iterable[object]) -> None:
    check_out(out, overwrite, MARKER, inputs)


@contextmanager
def flow_folder(out: Path, overwrite: bool, network: Network, size: int) -> Iterator["FlowFolder"]:
    """`size` is an estimate, in bytes."""
    with table_folder(out, overwrite, MARKER, size) as draft:
        try:
            # An unnamed database is a temporary file: it ranks more violations than fit in memory.
            with closing(sqlite3.connect("")) as ranking:
                yield FlowFolder(draft.path, network, ranking)
        except sqlite3.OperationalError as error:
            raise OSError(
                f"The violations cannot be ranked in the temporary folder: {error}"
            ) from error


class FlowFolder:
    def __init__(self, folder: Path, network: Network, ranking: sqlite3.Connection) -> None:
        self.tables, self.network, self.ranking = TableFolder(folder, MARKER), network, ranking
        self.extremes, self.worst, self.failed = Extremes(network), pd.DataFrame(), list[str]()
        self.counts = dict.fromkeys(
            ("violations", "cases_with_violations", "cases_with_lost_load"), 0
        )
        ranking.execute("CREATE TABLE violations (excess REAL, line TEXT)")

    def add(self, result: Any, tables: Mapping[str, pd.DataFrame]) -> None:
        """`result` is a `PowerFlowResult` of one batch."""
        summary, violations = result.summary, result.violations
        self.tables.append({"summary": summary, **tables})

        ranked = zip(violations.excess_percent.tolist(), csv_lines(violations), strict=True)
        self.ranking.executemany("INSERT INTO violations VALUES (?, ?)", ranked)
        kept = [table[:WORST_KEPT] for table in (self.worst, violations) if len(table)]
        self.worst = pd.concat(kept or [violations], ignore_index=True)
        self.worst = self.worst.nlargest(WORST_KEPT, "excess_percent").reset_index(drop=True)
        failed = np.flatnonzero(summary.status != "converged")[: WORST_KEPT - len(self.failed)]
        scenarios = result.index.get_level_values(0)
        self.failed += [f"{scenarios[case]} ({result.outage_labels[case]})" for case in failed]
        self.counts["violations"] += len(violations)
        self.counts["cases_with_violations"] += int((summary.violations > 0).sum())
        self.counts["cases_with_lost_load"] += int((summary.lost_load_mw != 0).sum())
        self.extremes.add(result)

    def finish(self, details: dict[str, Any]) -> FlowReport:
        ranked = self.ranking.execute("SELECT line FROM violations ORDER BY excess DESC, rowid")
        self.tables.append_lines("violations", self.worst.columns, (line for (line,) in ranked))
        grid = {"grid": self.network.name, "base_mva": self.network.base_mva}
        details = {"format_version": FORMAT_VERSION} | grid | details | self.counts
        draw_study(self.tables.path / "overview.png", self.extremes, details)
        self.tables.finish(details)
        return FlowReport(details, self.worst, self.failed)
