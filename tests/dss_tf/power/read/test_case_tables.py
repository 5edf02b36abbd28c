import numpy as np
import pandas as pd
import pytest

import dss_tf
from dss_tf.errors import InputError
from dss_tf.power.read.case_table import CaseTable
from dss_tf.power.read.matpower import grid_from_tables
from dss_tf.power.read.scenario_tables import read_scenarios
from tests import grids

GRID = grid_from_tables("feeder", grids.matpower_tables(grids.FEEDER))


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
        frame, file = (dss_tf.solve_power_flow(GRID, x) for x in (table, tmp_path / "year.csv"))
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
            dss_tf.solve_power_flow(GRID, source)


def test_points_that_may_mark_thousands_are_refused(tmp_path):
    path = grids.save(tmp_path, "scenario;load.35.p_kw\na;250.000\nb;1.200\n", "table.csv")
    with pytest.raises(InputError, match="thousands"):
        dss_tf.solve_power_flow(GRID, path)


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
    result = dss_tf.solve_power_flow(GRID, outages=grids.save(tmp_path, text, "outages.csv"))
    assert result.outage_labels.tolist() == ["intact", "branch 4", "branch 2 + branch 3"]


@pytest.mark.parametrize("text", ["1,4\n2,5\n", "1,branch 4\nbranch 5\n"])
def test_a_number_that_may_count_the_rows_is_refused(tmp_path, text):
    with pytest.raises(InputError, match="row 1: the first number may count the rows"):
        dss_tf.solve_power_flow(GRID, outages=grids.save(tmp_path, text, "outages.csv"))


@pytest.mark.parametrize("form", ["{!r}", "{:.4f}", "{:+.12E}", " {:.0f}. "])
@pytest.mark.parametrize(("separator", "mark"), [",.", ";,", "\t.", "\t,"])
def test_numbers_are_read_exactly(tmp_path, form, separator, mark):
    rng = np.random.default_rng(0)
    values = rng.normal(size=(200, 2)) * 10.0 ** rng.integers(-12, 12, (200, 2))
    cells = [[form.format(x) for x in row] for row in values.tolist()]
    lines = [separator.join(row).replace(".", mark) for row in cells]
    text = "\n".join([f"load.35.p_mw{separator}load.20.p_mw", *lines])
    table = read_scenarios(grids.save(tmp_path, text, "table.csv"), GRID)
    np.testing.assert_array_equal(table.values(slice(None)), np.array(cells, float))


@pytest.mark.parametrize(
    "text",
    [
        "name,load.35.p_kw,outage\na,1500.5,branch 2\nb,2000,\n",
        "Loads; winter; 2024\n\nname,load.35.p_kw,outage\n,,\na,1500.5,branch 2\n\nb,2000,\n\n",
        "\ufeffsep=;\r\nName;load.35.p_kw;Outage;\r\na;1.500,5;branch 2;\r\nb;2 000;;\r\n",
        'name, load.35.p_kw, outage\na, "1,500.5", branch 2,\nb, 2000\n',
        '"","load.35.p_kw","outage"\n"a","1500.5","branch 2"\n"b","2000",""',
    ],
)
def test_a_table_as_it_is_saved_or_typed(tmp_path, text):
    (batch,) = CaseTable(GRID, grids.save(tmp_path, text, "table.csv")).batches(8)
    assert batch.index.tolist() == ["a", "b"]
    assert batch.outage_labels.tolist() == ["branch 2", "intact"]
    np.testing.assert_allclose(batch.values, [[1.5005], [2]])


@pytest.mark.parametrize(
    ("last", "message"),
    [
        ("z,,1,", "row 3003, load.35.p_mw is blank"),
        ("z,5", "row 3003, gen.2.vm_pu is blank"),
        ("z,nan,1,", "row 3003, load.35.p_mw holds 'nan', which is not a number"),
        ("z,1e999,1,", "row 3003, .* too large"),
        ("z,5,110,", "row 3003, gen.2.vm_pu: 110 is not per unit"),
        ("z,5,1,branch 99", "row 3003, outage: 'branch 99' is unknown"),
        ("z,5,1,,7", "row 3003: '7' is under no heading"),
        (",5,1,", "row 3003: the scenario's name is blank"),
        ("7,5,1,", "row 3003: the scenario 7 appears twice"),
        ("Total,5,1,", "row 3003 looks like a row of totals"),
        ('z,5,1,"branch 2\ny,5,1,', "line 3003: .* quotation marks"),
    ],
)
def test_a_slip_in_the_last_row_is_found_before_any_case_is_solved(tmp_path, last, message):
    rows = "".join(f"{number},5,1,\n" for number in range(3000))
    text = f"name,load.35.p_mw,gen.2.vm_pu,outage\n{rows}\n{last}\n"
    with pytest.raises(InputError, match=message):
        CaseTable(GRID, grids.save(tmp_path, text, "table.csv"))


def test_a_blank_in_a_frames_last_row_is_found_before_any_case_is_solved():
    with pytest.raises(InputError, match=r"Scenario 2, load.35.p_mw is blank"):
        CaseTable(GRID, pd.DataFrame({"load.20.p_mw": 1, "load.35.p_mw": [1, 2, None]}))
