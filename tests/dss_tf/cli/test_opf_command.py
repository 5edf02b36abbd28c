import json

import numpy as np
import pandas as pd
import pytest

import dss_tf
from dss_tf.cli.main import app
from dss_tf.power.opf import batches
from tests import grids
from tests.economies import CASE30, TWO_BUSES, economics, scenarios
from tests.helpers import run_command
from tests.studies import study_files, under_mpirun


def test_a_streamed_study_holds_what_one_in_memory_does(tmp_path, monkeypatch, capsys):
    monkeypatch.setattr(batches, "BATCH_NODES", 1)
    table, out = scenarios(CASE30, 150, outages=0.5).rename_axis("scenario"), tmp_path / "out"
    table.to_csv(tmp_path / "year.csv", sep=";", decimal=",")
    assert run_command(app, "opf", CASE30, "--scenarios", tmp_path / "year.csv", "--out", out) == 0
    result = dss_tf.solve_opf(economics(CASE30), table)
    solved = (result.status == "converged").sum()
    assert 0 < solved < 150 and f"{solved} of 150 cases converged" in capsys.readouterr().out
    for name in ("gen_p_mw", "gen_q_mvar", "vm_pu", "va_degree", "price_p"):
        written = pd.read_csv(out / f"{name}.csv", index_col=0)
        np.testing.assert_allclose(written, getattr(result, name), rtol=1e-8, atol=1e-9)
    np.testing.assert_allclose(pd.read_csv(out / "shortfall.csv").amount, result.shortfall.amount)
    binding = result.binding.replace({"limit": "loading_.*"}, "loading", regex=True)
    prices = binding.groupby(["element", "limit", "scenario"]).shadow_price.sum()
    expected = prices.groupby(["element", "limit"]).agg(["size", "mean"])
    limits = pd.read_csv(out / "limits.csv", index_col=["element", "limit"]).sort_index()
    np.testing.assert_allclose(limits[["cases", "mean_shadow_price"]], expected, rtol=1e-6)
    assert limits.index.equals(expected.index)
    details = json.loads((out / "study.json").read_text())
    assert details["total_cost"] == pytest.approx(result.cost.sum())
    assert (out / "overview.png").read_bytes().startswith(b"\x89PNG")


def test_n_1_gives_the_intact_cost_and_the_worst_outages(tmp_path, capsys):
    assert run_command(app, "opf", CASE30, "--n-1", "--format", "parquet", "--out", tmp_path) == 0
    screen = capsys.readouterr().out
    cost = pd.read_parquet(tmp_path / "summary.parquet").set_index("outage").cost
    alone = dss_tf.solve_opf(economics(CASE30)).cost.item()
    assert f"Cost of the intact grid: {alone:,.2f} an hour" in screen and "Mean" not in screen
    assert f"Costliest outages: {cost.idxmax()} (" in screen
    outages = pd.read_parquet(tmp_path / "by_outage.parquet").set_index("outage")
    np.testing.assert_allclose(outages.extra_cost[cost.index], cost - alone, atol=1e-2)
    assert cost.idxmax() in (tmp_path / "report.html").read_text(encoding="utf-8")


@pytest.mark.slow
def test_two_ranks_write_the_same_files_as_one(tmp_path):
    scenarios(CASE30, 9000).rename_axis("scenario").to_csv(table := tmp_path / "year.csv")
    command = "opf", CASE30, "--scenarios", table, "--start", "cold", "--brief", "--out"
    assert under_mpirun(*command, tmp_path / "two").returncode == 0
    assert run_command(app, *command, tmp_path / "one") == 0
    assert study_files(tmp_path / "one") == study_files(tmp_path / "two")


def test_a_branch_that_binds_at_both_ends_has_one_row_of_limits(tmp_path):
    report = dss_tf.write_opf(tmp_path / "out", grids.save(tmp_path, TWO_BUSES))
    assert (pd.read_csv(tmp_path / "out" / "binding.csv").element == "branch 1").sum() == 2
    (row,) = report.limits[report.limits.element == "branch 1"].itertuples()
    assert (row.limit, row.bound, row.cases) == ("loading", pytest.approx(60), 1)
    assert row.mean_shadow_price == pytest.approx(30 - 10, rel=1e-3)


def test_names_stay_text_and_only_our_own_files_are_replaced(tmp_path):
    grid, table, out = grids.save(tmp_path, TWO_BUSES), tmp_path / "loads.csv", tmp_path / "out"
    table.write_text("scenario,load.2.p_mw\n=1+1,100\n@peak,145\n")
    command = "opf", grid, "--scenarios", table, "--out", out
    run_command(app, *command)
    for name in ("summary", "binding", "shortfall"):
        assert not pd.read_csv(out / f"{name}.csv").scenario.str.match("[=@]").any()
    assert run_command(app, *command) == 1
    (out / "notes.txt").write_text("mine")
    run_command(app, *command, "--overwrite", "--brief")
    assert (out / "notes.txt").read_text() == "mine" and not (out / "vm_pu.csv").exists()


def test_a_study_with_no_feasible_case_fails_and_says_where_to_look(tmp_path, capsys):
    grid = grids.save(tmp_path, TWO_BUSES.replace("2 2 100", "2 2 150"))
    assert run_command(app, "opf", grid, "--out", tmp_path / "out") == 1
    assert "shortfall.csv" in capsys.readouterr().err
    assert pd.read_csv(tmp_path / "out" / "shortfall.csv").amount.round(2).tolist() == [20]


@pytest.mark.parametrize(
    "flags, message",
    [
        (["--opf", "case14", "--depth", "3"], "--depth has no meaning"),
        (["data", "--load-noise", "0"], "with --opf"),
    ],
)
def test_training_flags_that_do_not_apply_are_refused(flags, message, capsys):
    assert run_command(app, "train", *flags) == 1 and message in capsys.readouterr().err
