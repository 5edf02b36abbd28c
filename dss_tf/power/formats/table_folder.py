"""A folder of result tables, written batch by batch, and moved into place when whole."""

import shutil
from collections.abc import Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from pathlib import Path

import numpy as np
import pandas as pd

from dss_tf.errors import InputError
from dss_tf.files.atomic import atomic_folder, require_free
from dss_tf.files.documents import write_json
from dss_tf.files.spreadsheet import as_text

NUMBER = "%.10g"
BYTES_A_NUMBER = 12


def check_out(out: Path, overwrite: bool, marker: str, inputs: Iterable[object]) -> None:
    """Refuse before any work. Those of the `inputs` that are paths are never replaced."""
    require_free(out, overwrite, marker, inputs)


@contextmanager
def table_folder(out: Path, overwrite: bool, marker: str, size: int = 0) -> Iterator["TableFolder"]:
    """`marker` names the JSON summary, and `size` is an estimate, in bytes."""
    with atomic_folder(out, overwrite, marker) as draft:
        if size > (free := shutil.disk_usage(draft).free):
            raise InputError(
                f"The results need about {size / 1e9:,.1f} GB, and {free / 1e9:,.1f} GB are free. "
                "--brief leaves out the tables by bus and by branch."
            )
        yield TableFolder(draft, marker)


class TableFolder:
    def __init__(self, path: Path, marker: str) -> None:
        self.path, self.marker = path, marker

    def append(self, tables: Mapping[str, pd.DataFrame]) -> None:
        """Add each table's rows, led by its index, to `<name>.csv`."""
        index, keys = None, []
        for name, table in tables.items():
            if index is None or not table.index.is_(index):
                index, keys = table.index, csv_lines(table.index.to_frame(index=False))
            lines = map(",".join, zip(keys, csv_lines(table), strict=True))
            self.append_lines(name, [*table.index.names, *table.columns], lines)

    def append_lines(self, name: str, headings: Sequence[object], lines: Iterable[str]) -> None:
        path = self.path / f"{name}.csv"
        with path.open("a", encoding="utf-8", errors="replace", newline="") as file:
            if not file.tell():
                file.write(",".join(map(_cell, headings)) + "\n")
            file.writelines(line + "\n" for line in lines)

    def finish(self, details: dict) -> None:
        write_json(self.path / self.marker, details)


def csv_lines(table: pd.DataFrame) -> list[str]:
    """Several times faster than `DataFrame.to_csv`. NaN is a blank, and text stays text."""
    if set(table.dtypes) <= {np.dtype(float)}:
        pattern, rows = ",".join([NUMBER] * table.shape[1]), (table.to_numpy() + 0.0).tolist()
        return [(pattern % tuple(row)).replace("nan", "") for row in rows]
    columns = []
    for _, column in table.items():
        if column.dtype == float:
            columns.append(csv_lines(column.to_frame()))
        else:
            codes, distinct = pd.factorize(column, use_na_sentinel=False)
            columns.append(np.array(list(map(_cell, distinct)), object)[codes].tolist())
    return list(map(",".join, zip(*columns, strict=True)))


def _cell(value: object) -> str:
    text = as_text(value) if isinstance(value, str) else "" if value is pd.NA else str(value)
    # Semicolons are quoted too, since they are the separator of many people's spreadsheets.
    return '"' + text.replace('"', '""') + '"' if set(text) & set(',;"\t\r\n') else text
