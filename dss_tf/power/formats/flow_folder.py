"""The folder of a power-flow study, written batch by batch, and moved into place when whole."""

import os
import shutil
import sqlite3
from collections.abc import Iterable, Iterator, Mapping, Sequence
from contextlib import closing, contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

from dss_tf.errors import InputError
from dss_tf.files.atomic import atomic_folder, require_free
from dss_tf.files.documents import write_json
from dss_tf.files.spreadsheet import as_text
from dss_tf.power.formats.flow_picture import Extremes, draw_study
from dss_tf.power.network import Network

MARKER = "study.json"
FORMAT_VERSION = 1
NUMBER = "%.10g"
WORST_KEPT = 10


@dataclass(frozen=True)
class FlowReport:
    details: dict[str, Any]  # As in study.json.
    worst: pd.DataFrame  # The first of the violations.
    failed: list[str]  # The first of the cases that did not converge.


def check_folder(out: Path, overwrite: bool, inputs: Iterable[Path]) -> None:
    require_free(out, overwrite, MARKER)
    for path in inputs:
        if os.path.exists(path) and path.resolve().is_relative_to(out.resolve()):
            raise InputError(f"Replacing {out} would delete {path}. Choose another folder.")


@contextmanager
def flow_folder(out: Path, overwrite: bool, network: Network, size: int) -> Iterator["FlowFolder"]:
    """`size` is an estimate, in bytes."""
    with atomic_folder(out, overwrite, MARKER) as draft:
        if size > (free := shutil.disk_usage(draft).free):
            raise InputError(
                f"The results need about {size / 1e9:,.1f} GB, and {free / 1e9:,.1f} GB are free. "
                "--brief leaves out the tables by bus and by branch."
            )
        try:
            # An unnamed database is a temporary file: it ranks more violations than fit in memory.
            with closing(sqlite3.connect("")) as ranking:
                yield FlowFolder(draft, network, ranking)
        except sqlite3.OperationalError as error:
            raise OSError(
                f"The violations cannot be ranked in the temporary folder: {error}"
            ) from error


class FlowFolder:
    def __init__(self, folder: Path, network: Network, ranking: sqlite3.Connection) -> None:
        self.folder, self.network, self.ranking = folder, network, ranking
        self.extremes, self.worst, self.failed = Extremes(network), pd.DataFrame(), list[str]()
        self.counts = dict.fromkeys(
            ("violations", "cases_with_violations", "cases_with_lost_load"), 0
        )
        ranking.execute("CREATE TABLE violations (excess REAL, line TEXT)")

    def add(self, result: Any, tables: Mapping[str, pd.DataFrame]) -> None:
        """`result` is a `PowerFlowResult` of one batch."""
        summary, violations = result.summary, result.violations
        self._append("summary", summary.reset_index().columns, _lines(summary.reset_index()))
        keys = _lines(result.index.to_frame(index=False))
        for name, table in tables.items():
            lines = map(",".join, zip(keys, _number_lines(table.to_numpy()), strict=True))
            self._append(name, [*result.index.names, *table.columns], lines)

        ranked = zip(violations.excess_percent.tolist(), _lines(violations), strict=True)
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
        self._append("violations", self.worst.columns, (line for (line,) in ranked))
        grid = {"grid": self.network.name, "base_mva": self.network.base_mva}
        details = {"format_version": FORMAT_VERSION} | grid | details | self.counts
        draw_study(self.folder / "overview.png", self.extremes, details)
        write_json(self.folder / MARKER, details)
        return FlowReport(details, self.worst, self.failed)

    def _append(self, name: str, headings: Sequence[Any], lines: Iterable[str]) -> None:
        path = self.folder / f"{name}.csv"
        with path.open("a", encoding="utf-8", errors="replace", newline="") as file:
            if not file.tell():
                file.write(",".join(map(_cell, headings)) + "\n")
            file.writelines(line + "\n" for line in lines)


def _cell(value: Any) -> str:
    text = as_text(value) if isinstance(value, str) else "" if value is pd.NA else str(value)
    # Semicolons are quoted too, since they are the separator of many people's spreadsheets.
    return '"' + text.replace('"', '""') + '"' if set(text) & set(',;"\t\r\n') else text


def _number_lines(values: np.ndarray) -> list[str]:
    """Several times faster than `DataFrame.to_csv`. NaN is a blank."""
    pattern = ",".join([NUMBER] * values.shape[1])
    return [(pattern % tuple(row)).replace("nan", "") for row in (values + 0.0).tolist()]


def _lines(table: pd.DataFrame) -> list[str]:
    columns = []
    for _, column in table.items():
        if column.dtype == float:
            columns.append(_number_lines(column.to_numpy()[:, None]))
        else:
            codes, distinct = pd.factorize(column, use_na_sentinel=False)
            columns.append(np.array(list(map(_cell, distinct)), object)[codes].tolist())
    return list(map(",".join, zip(*columns, strict=True)))
