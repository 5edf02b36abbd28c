import json
import re
import subprocess
import sys
import time
from html.parser import HTMLParser

import numpy as np
import pandapower as pp
import pandas as pd
import pytest

import dss_tf
from data_gen import acpf
from dss_tf.cli.main import app
from dss_tf.errors import InputError
from tests import grids
from tests.grids import FEEDER
from tests.helpers import ROOT, run_command
from tests.studies import study_files, under_mpirun

TABLE = "scenario,load.0.p_mw,load.1.q_mvar,outage\nwinter,25.5,18.25,line 3\nsummer,12.5,9.5,\n"


@pytest.fixture(scope="module")
def grid():
    return dss_tf.open_network("case14")


@pytest.mark.parametrize(
    "change",
    [
        lambda text: re.sub(r"(\d)\.(\d)", r"\1,\2", text.replace(",", ";")),
        lambda text: text.replace(",", "\t"),
        lambda text: text.replace("load", "LOAD").replace("p_mw", "P_MW").replace("line", "Line"),
        lambda text: "\ufeffPlanning cases, 2030\r\n\r\n" + text.replace("\n", "\r\n,,,\r\n"),
        lambda text: text.replace("p_mw", "p_kw").replace("25.5", "25500").replace("12.5", "12500"),
    ],
    ids=["decimal commas", "tabs", "case", "title and empty rows", "kW"],
)
def test_a_table_as_people_save_it_gives_the_clean_result(grid, tmp_path, change):
    clean, saved = (
        dss_tf.solve_power_flow(grid, grids.save(tmp_path, text, "table.csv"))
        for text in (TABLE, change(TABLE))
    )
    pd.testing.assert_frame_equal(saved.va_degree, clean.va_degree)


def test_csv_excel_parquet_and_frames_agree(grid, tmp_path):
    frame = pd.read_csv(path := grids.save(tmp_path, TABLE, "table.csv"))
    frame.to_excel(tmp_path / "table.xlsx", index=False, startrow=2)
    expected = dss_tf.solve_power_flow(grid, path).vm_pu
    assert expected.index.tolist() == ["winter", "summer"]
    frame.to_parquet(tmp_path / "table.parquet")
    for source in (frame, tmp_path / "table.xlsx", tmp_path / "table.parquet"):
        np.testing.assert_array_equal(dss_tf.solve_power_flow(grid, source).vm_pu, expected)


@pytest.mark.parametrize(
    ("old", "new", "message"),
    [
        ("load.0", "load.77", "load.77"),
        ("outage", "weather", "Unknown column 'weather'"),
        ("load.1.q_mvar", "Load 0 P_MW", "duplicates"),
        ("summer", "winter", "appears twice"),
        ("summer", "Total", "row of totals"),
        ("12.5", "", "row 3, load.0.p_mw is blank"),
        ("12.5", "high", "not a number"),
        ("25.5", '"25,500"', "25,500"),
        ("line 3", "line 300", "row 2, outage"),
    ],
)
def test_a_faulty_table_is_named(grid, tmp_path, old, new, message):
    with pytest.raises(InputError, match=message):
        dss_tf.solve_power_flow(grid, grids.save(tmp_path, TABLE.replace(old, new), "t.csv"))


def test_the_command_streams_the_tables_that_the_function_returns(tmp_path, monkeypatch, capsys):
    monkeypatch.setattr("dss_tf.power.flow.solve.BATCH_VOLTAGES", 1)
    grid, out, table = tmp_path / "net.json", tmp_path / "study", tmp_path / "table.csv"
    pp.to_json(grids.substation(), str(grid))
    assert run_command(app, "powerflow", grid, "--template", table) == 0
    frame = pd.concat([pd.read_csv(table)] * 8).assign(scenario=list("abcdefgh"))
    frame["load.4.p_mw"] *= np.linspace(1, 3, 8)
    frame.to_csv(table, index=False)
    flags = ("--scenarios", table, "--n-1", "--voltage-limits", 0.999, 1.01, "--out", out)
    assert run_command(app, "powerflow", grid, *flags) == 0

    result = dss_tf.solve_power_flow(grid, table, "n-1", voltage_limits=(0.999, 1.01))
    assert json.loads((out / "study.json").read_text())["cases"] == len(result.status) > 64
    for name in ("vm_pu", "loading_percent", "slack_p_mw"):
        written = pd.read_csv(out / f"{name}.csv", index_col=[0, 1])
        np.testing.assert_allclose(written, getattr(result, name), atol=1e-6)
    violations = pd.read_csv(out / "violations.csv")
    np.testing.assert_allclose(violations.excess_percent, result.violations.excess_percent)
    assert "'=Works $a^$" in set(violations["name"])
    assert (out / "overview.png").read_bytes().startswith(b"\x89PNG")
    assert run_command(app, "powerflow", grid, *flags) == 1
    assert "--overwrite" in capsys.readouterr().err


@pytest.fixture
def heavy_study(tmp_path):
    table = pd.DataFrame({"load.*.scaling": np.linspace(0.5, 3.4, 40)})
    table.rename_axis("hour").to_csv(tmp_path / "hours.csv")
    grid = grids.save(tmp_path, FEEDER)
    return "powerflow", grid, "--scenarios", tmp_path / "hours.csv", "--n-1", "--also", "gen,bus"


@pytest.mark.parametrize("ending", ["csv", "parquet"])
def test_the_files_do_not_depend_on_threads_or_batches(tmp_path, heavy_study, monkeypatch, ending):
    flags = (*heavy_study, "--format", ending, "--out")
    assert run_command(app, *flags, tmp_path / "one", "--threads", 1) == 0
    monkeypatch.setattr("dss_tf.power.flow.solve.BATCH_VOLTAGES", 1)
    monkeypatch.setattr("dss_tf.power.study.ranking.RUN", 256)
    monkeypatch.setattr("dss_tf.power.study.ranking.RANGE", 128)
    monkeypatch.setattr("dss_tf.power.study.ranking.SAMPLE", 8)
    assert run_command(app, *flags, tmp_path / "three", "--threads", 3) == 0
    assert study_files(tmp_path / "one") == study_files(tmp_path / "three")
    result = dss_tf.solve_power_flow(heavy_study[1], heavy_study[3], "n-1", also=["gen", "bus"])
    for name in ("worst", "violations", "by_outage"):
        written = getattr(pd, f"read_{ending}")(tmp_path / "three" / f"{name}.{ending}")
        expected = getattr(result, name).reset_index(drop=name != "by_outage").replace("", np.nan)
        if "scenario" in expected:
            written, expected = (x.astype({"scenario": int}) for x in (written, expected))
        pd.testing.assert_frame_equal(
            written.replace("", np.nan), expected, check_dtype=False, rtol=1e-7
        )


@pytest.mark.slow
def test_two_ranks_write_the_same_files_as_one(tmp_path, heavy_study):
    command = *heavy_study, "--out", tmp_path / "two"
    assert under_mpirun(*command).stdout.count(b"cases converged") == 1
    assert run_command(app, *heavy_study, "--out", tmp_path / "one") == 0
    assert study_files(tmp_path / "one") == study_files(tmp_path / "two")
    refused = under_mpirun(*command)
    assert refused.returncode and refused.stderr.count(b"--overwrite") == 1


def test_the_first_screen_names_ten_elements_the_failures_and_the_lost_load(
    tmp_path, heavy_study, capsys
):
    assert run_command(app, *heavy_study, "--brief", "--out", tmp_path / "study") == 0
    screen = capsys.readouterr().out
    assert len(list(re.findall(r"^ *((?:branch|bus|gen) \d+) ", screen, re.MULTILINE))) == 10
    assert re.search(r"Not converged.*: (branch|bus) \d+ \(\d+ of 40\)", screen)
    assert "Most lost load: bus 35 (306 MW)" in screen and len(screen.splitlines()) <= 28


def test_names_stay_text_in_the_page(tmp_path):
    net, attack = grids.substation(), '</text><script>alert("x")</script>'
    net.line["name"] = net.bus["name"] = net["name"] = attack
    table = pd.DataFrame({"load.*.scaling": [1, 2]}, ["<img src=x>", attack])
    dss_tf.write_power_flow(tmp_path / "study", net, table, "n-1")
    page, tags = (tmp_path / "study" / "report.html").read_text(encoding="utf-8"), set()
    parser = HTMLParser()
    parser.handle_starttag = lambda tag, _: tags.add(tag)
    parser.feed(page)
    assert {"svg", "table"} <= tags and not tags & {"script", "img", "link", "iframe"}
    assert "&lt;script&gt;" in page and "Duration curve of the loading" in page


def test_the_command_fails_when_nothing_converges(tmp_path, capsys):
    grid = grids.save(tmp_path, FEEDER.replace("35 1 90 30", "35 1 90000 30"))
    assert run_command(app, "powerflow", grid, "--out", tmp_path / "study") == 1
    assert "No case converged" in capsys.readouterr().err


def test_overwriting_keeps_the_users_files_and_refuses_a_strangers_folder(tmp_path, capsys):
    grid, out = grids.save(tmp_path, FEEDER), tmp_path / "study"
    assert run_command(app, "powerflow", grid, "--out", out) == 0
    grids.save(out, "mine", "my_notes.txt")
    assert run_command(app, "powerflow", grid, "--out", out, "--brief", "--overwrite") == 0
    assert (out / "my_notes.txt").read_text() == "mine" and not (out / "vm_pu.csv").exists()
    grids.save(out, '{"author": "someone"}', "study.json")
    assert run_command(app, "powerflow", grid, "--out", out, "--overwrite") == 1
    assert "someone" in (out / "study.json").read_text()


def test_a_terminated_study_leaves_no_draft(tmp_path):
    rows = "".join(f"{50 + x / 1e4}\n" for x in range(200_000))
    table = grids.save(tmp_path, "load.35.p_mw\n" + rows, "table.csv")
    flags = ["--scenarios", table, "--n-1", "--out", tmp_path / "results" / "study"]
    program = [sys.executable, "-c", "from dss_tf.cli.main import main; main()", "powerflow"]
    with subprocess.Popen([*program, grids.save(tmp_path, FEEDER), *flags], cwd=ROOT) as study:
        while study.poll() is None and not list(tmp_path.glob("results/.study*/*")):
            time.sleep(0.02)
        study.terminate()
    assert study.returncode and not list((tmp_path / "results").iterdir())


@pytest.mark.slow
def test_a_grid_file_gives_data_and_adapts_the_refiner(tmp_path):
    grid = grids.save(tmp_path, FEEDER)
    acpf.write(tmp_path / "data", str(grid), {"train": 8, "val": 4, "test": 16}, seed=1, jobs=1)
    test = dss_tf.read_dataset(tmp_path / "data")
    assert dss_tf.problems.PowerFlow().losses(test.states, test.graph).max() < 1e-12
    small = dss_tf.Refiner("power_flow", dss_tf.RefinerSettings(steps=2))  # It traces quickly.
    small.save(tmp_path / "small.keras")
    flags = ("--from", tmp_path / "small.keras", "--updates", 60, "--out", tmp_path / "run")
    assert run_command(app, "train", "--grid", grid, *flags, "--validate-every", 60) == 0
    before, after = (dss_tf.evaluate(x, test) for x in (small, dss_tf.load(tmp_path / "run")))
    assert after["loss p50"] < before["loss p50"]
    assert dss_tf.solve_power_flow(grid, model=tmp_path / "run").status.item() == "converged"
