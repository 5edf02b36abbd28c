import numpy as np
import pandas as pd
import pytest

import dss_tf
from dss_tf.errors import InputError
from dss_tf.power.read.matpower import grid_from_tables
from dss_tf.power.study.csv_numbers import plain_numbers
from dss_tf.power.study.table_folder import table_folder
from tests import grids

NETWORK = grid_from_tables("feeder", grids.matpower_tables(grids.FEEDER))


@pytest.mark.parametrize(
    ("zone", "form"),
    [
        ("Europe/Berlin", "%Y-%m-%d %H:%M:%S"),
        ("Europe/Berlin", "%d.%m.%Y %H:%M"),
        ("America/Chicago", "%m/%d/%y %I:%M %p"),
        ("Australia/Sydney", "%Y-%m-%dT%H:%M"),
    ],
)
def test_a_year_in_local_time_keeps_the_hour_that_comes_twice(tmp_path, zone, form):
    hours = pd.date_range("2023-01-01", periods=8760, freq="h", tz=zone).tz_localize(None)
    table = pd.DataFrame({"load.35.p_mw": np.linspace(50, 100, 8760)}, hours.rename("time"))
    table.to_csv(tmp_path / "year.csv", date_format=form)
    with pytest.warns(UserWarning, match="clocks go back"):
        frame, file = (dss_tf.solve_power_flow(NETWORK, x) for x in (table, tmp_path / "year.csv"))
    assert frame.summary.index.equals(hours) and file.index.is_unique
    assert file.index.str.endswith(" (2)").tolist() == hours.duplicated().tolist()
    np.testing.assert_allclose(file.vm_pu, frame.vm_pu)
    assert (np.diff(frame.vm_pu[35]) < 0).all()


@pytest.mark.parametrize(
    "times", [["2023-10-22 02:00"] * 2, ["2023-10-29 14:00"] * 2, ["2023-10-29 02:00"] * 3]
)
def test_any_other_repeated_time_is_refused(tmp_path, times):
    table = pd.DataFrame({"time": pd.to_datetime(times), "load.35.p_mw": 50})
    table.to_csv(tmp_path / "table.csv", index=False)
    for source in (table, tmp_path / "table.csv"):
        with pytest.raises(InputError, match="twice"):
            dss_tf.solve_power_flow(NETWORK, source)


def test_points_that_may_mark_thousands_are_refused(tmp_path):
    path = grids.save(tmp_path, "scenario;load.35.p_kw\na;250.000\nb;1.200\n", "table.csv")
    with pytest.raises(InputError, match="thousands"):
        dss_tf.solve_power_flow(NETWORK, path)


@pytest.mark.parametrize(
    "text",
    [
        "1,branch 4\n2,branch 2,branch 3\n",
        "0;branch 4\n1;branch 2 + branch 3\n",
        "7\tbranch 4\n9\tbranch 2 + branch 3\n",
        '"outage"\n"1","branch 4"\n"2","branch 2 + branch 3"\n',
        ",outage\n0,branch 4\n1,branch 2 + branch 3\n",
        "number,outage\n1,4\n2,2 + 3\n",
        "4\n2,3\n",
    ],
)
def test_the_numbers_of_rows_are_not_outages(tmp_path, text):
    result = dss_tf.solve_power_flow(NETWORK, outages=grids.save(tmp_path, text, "outages.csv"))
    assert result.outage_labels.tolist() == ["intact", "branch 4", "branch 2 + branch 3"]


@pytest.mark.parametrize("text", ["1,4\n2,5\n", "1,branch 4\nbranch 5\n"])
def test_a_number_that_may_count_the_rows_is_refused(tmp_path, text):
    with pytest.raises(InputError, match="row 1: the first number may count the rows"):
        dss_tf.solve_power_flow(NETWORK, outages=grids.save(tmp_path, text, "outages.csv"))


@pytest.mark.parametrize("form", ["{!r}", "{:.4f}", "{:.12E}", "{:.0f}."])
def test_plain_numbers_are_read_exactly(form):
    rng = np.random.default_rng(0)
    values = rng.normal(size=(2000, 3)) * 10.0 ** rng.integers(-12, 12, (2000, 3))
    cells = [[form.format(x) for x in row] for row in values.tolist()]
    lines = [",".join(["é 1", *row]) + "\n" for row in cells]
    np.testing.assert_array_equal(plain_numbers(lines, [1, 2, 3], 4), np.array(cells, float))


@pytest.mark.parametrize(
    "line", ["a,", "a,.", "a,-", "a,1e", "a,1.2.3", "a,1,2", "a", "a,nan", "a,1e999"]
)
def test_an_unusual_line_is_left_to_the_careful_reader(line):
    assert plain_numbers(["a,1\n", line], [1], 2) is None


def test_tables_written_in_batches_read_back(tmp_path):
    index = pd.Index(["a,b", 'c"', "=1+1"], name="scenario")
    table = pd.DataFrame({"x": [1.5, np.nan, -0.0], "banana": ["nan;", "b", "c"]}, index)
    with table_folder(tmp_path / "out", False, "study.json") as folder:
        for part in (table[:1], table[1:]):
            folder.append({"mixed": part, "numbers": part[["x"]]})
        folder.finish({"format_version": 1})
    expected = table.rename({"=1+1": "'=1+1"})
    for name, columns in (("mixed", ["x", "banana"]), ("numbers", ["x"])):
        written = pd.read_csv(tmp_path / "out" / f"{name}.csv", index_col=0)
        pd.testing.assert_frame_equal(written, expected[columns])
