"""A table as bytes to add to a file. pyarrow does the work, beside the other threads."""

from pathlib import Path
from typing import NamedTuple

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc

from dss_tf._support.files.spreadsheet import csv_cell

DIGITS, POWERS = 10, 10.0 ** np.arange(23)  # The powers of ten that are exact.
GROUP_CELLS = 2**22  # In a Parquet file's group of rows.


class Rows(NamedTuple):
    """Lines of CSV, or else pieces of an Arrow stream, since Parquet cannot be added to."""

    head: bytes | pa.Buffer  # What a file starts with.
    body: pa.Buffer


def encode(table: pd.DataFrame, table_format: str) -> Rows:
    """The rows are led by their index, if it has a name. NaN is a blank, and text stays text."""
    keys = [table.index.get_level_values(name) for name in table.index.names if name]
    headings, is_csv = [*(key.name for key in keys), *table.columns.tolist()], table_format == "csv"
    columns = [_column(key, is_csv) for key in keys]
    if set(table.dtypes) != {np.dtype(float)}:
        columns += [_column(column, is_csv) for _, column in table.items()]
    elif is_csv:  # Thousands of short columns are far quicker as one.
        columns.append(_joined(_numbers(table.to_numpy().ravel()), table.shape[1], ","))
    else:
        columns += [pa.array(x, from_pandas=True) for x in table.to_numpy().T.copy()]
    if not is_csv:
        batch = pa.record_batch(columns, list(map(str, headings)))
        return Rows(batch.schema.serialize(), batch.serialize())
    lines = pa.concat_arrays([pc.binary_join_element_wise(*columns, ","), pa.array([""])])
    head = ",".join(map(csv_cell, headings)).encode(errors="replace") + b"\n"
    return Rows(head, _joined(lines, len(lines), "\n")[0].as_buffer())


def _joined(texts: pa.Array, count: int, separator: str) -> pa.Array:
    starts = np.arange(0, len(texts) + 1, count, dtype=np.int32)
    return pc.binary_join(pa.ListArray.from_arrays(starts, texts), separator)


def _column(values: pd.Series | pd.Index, is_csv: bool) -> pa.Array:
    if values.dtype.kind == "f" and is_csv:
        return _numbers(values.to_numpy(float))
    codes, distinct = values.factorize()
    rows = pa.array(codes, mask=codes < 0)
    if isinstance(distinct, pd.CategoricalIndex):
        distinct = distinct.astype(distinct.categories.dtype)
    if is_csv or distinct.dtype.kind == "O":
        texts = map(csv_cell if is_csv else str, distinct.tolist())
        cells = pa.array([x.encode(errors="replace") for x in texts], pa.string())
        return cells.take(rows).fill_null("")
    return pa.array(distinct).take(rows)


def _numbers(values: np.ndarray) -> pa.Array:
    """Rounded first, since pyarrow writes every digit that a number needs."""
    with np.errstate(all="ignore"):
        decimals = (DIGITS - 1 - np.floor(np.log10(abs(values)))).astype(int)
    scale = POWERS.take(decimals, mode="clip")
    rounded = np.rint(values * scale) / scale + 0.0
    return pa.array(rounded, from_pandas=True).cast(pa.string()).fill_null("")


def stream_to_parquet(source: Path, target: Path) -> None:
    """Groups of a fixed size, so that the file does not depend on the batches."""
    from pyarrow import parquet

    with pa.OSFile(str(source)) as file, pa.ipc.open_stream(file) as batches:
        waiting, size = batches.schema.empty_table(), max(1, GROUP_CELLS // len(batches.schema))
        texts = [field.name for field in batches.schema if field.type == pa.string()]
        with parquet.ParquetWriter(target, batches.schema, use_dictionary=texts) as writer:
            for batch in batches:
                waiting = pa.concat_tables([waiting, pa.table(batch)])
                while len(waiting) >= size:
                    writer.write_table(waiting[:size].combine_chunks())
                    waiting = waiting[size:]
            writer.write_table(waiting.combine_chunks())
