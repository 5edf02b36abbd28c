import io

import numpy as np
import pandas as pd
import pytest

from dss_tf.power.study import ranking
from dss_tf.power.study.tables import encode, stream_to_parquet


def joined(parts, table_format):
    rows = [encode(part, table_format) for part in parts]
    return b"".join([rows[0].head, *(own.body for own in rows)])


def test_numbers_are_written_to_ten_digits():
    rng = np.random.default_rng(0)
    values = rng.normal(size=5000) * 10.0 ** rng.integers(-12, 9, 5000)
    values = np.r_[values, 0.99999999999, 1e300, -0.0, -np.inf]
    written = joined([pd.DataFrame({"x": values})], "csv").decode().split()[1:]
    expected = [float(f"{value:.10g}") for value in values]
    np.testing.assert_allclose(list(map(float, written)), expected, rtol=1e-15, atol=1e-22)
    assert max(map(len, written)) <= 18 and written[-4:] == ["1", "1e+300", "0", "-inf"]


@pytest.mark.parametrize("columns", [["x"], ["x", "=text", "count", "flag"]])
def test_tables_written_in_batches_read_back(tmp_path, columns):
    index = pd.Index(["a,b", 'c"\n', "=1+1"], name="scenario")
    cells = {"x": [1.5, np.nan, -2], "=text": ["nan;", "-é", "c"], "flag": [True, False, True]}
    table = pd.DataFrame(cells | {"count": pd.array([1, None, 3])}, index)[columns]
    parts = table[:0], table[:1], table[1:]
    written = pd.read_csv(io.BytesIO(joined(parts, "csv")), index_col=0, dtype={"count": "Int64"})
    safe = table.rename({"=1+1": "'=1+1"}).rename(columns={"=text": "'=text"}).replace("-é", "'-é")
    pd.testing.assert_frame_equal(written, safe)
    (tmp_path / "stream").write_bytes(joined(parts, "parquet"))
    stream_to_parquet(tmp_path / "stream", tmp_path / "table")
    written = pd.read_parquet(tmp_path / "table").set_index("scenario")
    pd.testing.assert_frame_equal(written.astype(table.dtypes), table)


@pytest.mark.parametrize(("count", "distinct"), [(0, 1), (1000, 1), (1000, 7), (1024, 10**6)])
def test_records_on_disk_are_ranked_as_in_memory(tmp_path, monkeypatch, count, distinct):
    for name, size in {"RUN": 128, "RANGE": 64, "SAMPLE": 4}.items():
        monkeypatch.setattr(ranking, name, size)
    values = np.random.default_rng(0).integers(distinct, size=count).astype(float)
    (records := np.rec.fromarrays([values, np.arange(count)], names="x,row")).tofile(tmp_path / "x")
    parts = list(ranking.largest_first(tmp_path / "x", records.dtype, "x", lambda x: x["row"], 2))
    assert np.concatenate(parts).tolist() == np.argsort(-values, kind="stable").tolist()
    assert max(map(len, parts)) < 128
