"""A folder of result tables, written batch by batch, and moved into place when whole."""

import shutil
from collections.abc import Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import pandas as pd

from dss_tf._support.files.atomic import atomic_folder, require_free
from dss_tf._support.files.documents import write_json
from dss_tf.errors import InputError
from dss_tf.power.study.csv_text import cell, csv_rows

NUMBER = "%.10g"
BYTES_A_NUMBER = 12
TABLE_FORMATS = ("csv", "parquet")
GROUP_CELLS = 2**22  # In a Parquet file's group of rows.


class Rows(NamedTuple):
    headings: list[object]
    content: Any  # CSV bytes, or an Arrow table.


def encode(table: pd.DataFrame, table_format: str, index: bool = True) -> Rows:
    keys = [table.index.get_level_values(x) for x in range(table.index.nlevels * index)]
    headings = [*(key.name for key in keys), *table.columns.tolist()]
    if table_format == "csv":
        return Rows(headings, csv_rows(keys, table))
    import pyarrow

    if (table.dtypes == np.float64).all():
        columns: list[Any] = list(np.ascontiguousarray(table.to_numpy().T))
    else:
        columns = [column for _, column in table.items()]
    arrays = [
        pyarrow.array(list(map(str, x)), pyarrow.string())
        if x.dtype == object
        else pyarrow.array(x, from_pandas=True)
        for x in (*keys, *columns)
    ]
    return Rows(headings, pyarrow.table(arrays, list(map(str, headings))))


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
    def __init__(self, path: Path, marker: str, table_format: str = "csv") -> None:
        self.path, self.marker, self.table_format = path, marker, table_format
        self._writers: dict[str, Any] = {}
        self._waiting: dict[str, Any] = {}

    def append(self, tables: Mapping[str, pd.DataFrame]) -> None:
        """Add each table's rows, led by its index, to `<name>.csv` or `<name>.parquet`."""
        for name, table in tables.items():
            self.append_rows(name, encode(table, self.table_format))

    def append_rows(self, name: str, rows: Rows) -> None:
        if self.table_format == "parquet":
            return self._append_arrow(name, rows.content)
        with (self.path / f"{name}.csv").open("ab") as file:
            if not file.tell():
                file.write(",".join(map(cell, rows.headings)).encode(errors="replace") + b"\n")
            file.write(rows.content)

    def _append_arrow(self, name: str, table: Any) -> None:
        """Groups of a fixed size, so that the file does not depend on the batches."""
        from pyarrow import concat_tables, parquet, string

        if name in self._writers:
            table = concat_tables([self._waiting[name], table])
        else:
            texts = [field.name for field in table.schema if field.type == string()]
            path = self.path / f"{name}.parquet"
            self._writers[name] = parquet.ParquetWriter(path, table.schema, use_dictionary=texts)
        size = max(1, GROUP_CELLS // table.num_columns)
        while len(table) >= size:
            self._writers[name].write_table(table[:size].combine_chunks())
            table = table[size:]
        self._waiting[name] = table

    def close(self) -> None:
        while self._writers:
            name, writer = self._writers.popitem()
            with writer:
                writer.write_table(self._waiting.pop(name).combine_chunks())

    def append_lines(self, name: str, headings: Sequence[object], lines: Iterable[str]) -> None:
        path = self.path / f"{name}.csv"
        with path.open("a", encoding="utf-8", errors="replace", newline="") as file:
            if not file.tell():
                file.write(",".join(map(cell, headings)) + "\n")
            file.writelines(line + "\n" for line in lines)

    def finish(self, details: dict) -> None:
        self.close()
        write_json(self.path / self.marker, details)


def csv_lines(table: pd.DataFrame) -> list[str]:
    """The rows without their index, for `append_lines`. NaN is a blank, and text stays text."""
    columns = []
    for _, column in table.items():
        if column.dtype == float:
            columns.append(csv_rows([], column.to_frame()).decode().splitlines())
        else:
            codes, distinct = pd.factorize(column, use_na_sentinel=False)
            columns.append(np.array(list(map(cell, distinct)), object)[codes].tolist())
    return list(map(",".join, zip(*columns, strict=True)))
