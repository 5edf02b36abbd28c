"""Each stage is reached by giving those before it too few iterations."""

import numpy as np
import pandas as pd
import pytest

import dss_tf
from dss_tf.power.opf import solver
from dss_tf.power.opf.starts import selection
from tests import grids
from tests.economies import TWO_BUSES

TABLE = pd.DataFrame({"load.2.p_mw": [100, 145, 90]})
COSTS = [5 + 600 + 40 * 30, np.nan, 5 + 600 + 30 * 30]


def cut_short(monkeypatch, *names):
    for name in names:
        for module in (solver, selection):
            if hasattr(module, name):
                monkeypatch.setattr(module, name, getattr(module, name)._replace(iterations=1))


@pytest.mark.parametrize(
    "short, stage",
    [
        ([], "cold"),
        (["QUICK"], "unsteered"),
        (["QUICK", "PLAIN"], "careful"),
        (["QUICK", "PLAIN", "CAREFUL"], "careful"),
    ],
)
def test_a_later_stage_reaches_the_same_verdicts(tmp_path, monkeypatch, short, stage):
    cut_short(monkeypatch, *short)
    result = dss_tf.solve_opf(grids.save(tmp_path, TWO_BUSES), TABLE)
    assert result.summary.finished_by.tolist() == [stage, "infeasible", stage]
    assert result.stats.finished_by[stage] == 2 and result.converged.tolist() == [True, False, True]
    np.testing.assert_allclose(result.cost, COSTS, rtol=1e-5)
    np.testing.assert_allclose(result.shortfall.amount, [145 - 60 - 70], atol=1e-3)


def test_a_case_that_no_stage_settles_is_not_called_infeasible(tmp_path, monkeypatch):
    cut_short(monkeypatch, "QUICK", "PLAIN", "CAREFUL", "SHORT_STEPS")
    result = dss_tf.solve_opf(grids.save(tmp_path, TWO_BUSES), TABLE)
    assert set(result.status) == {"not_converged"} and set(result.summary.finished_by) == {"failed"}
    assert result.cost.isna().all() and result.shortfall.empty and result.binding.empty
    assert result.iterations.tolist() == [8] * 3  # Four attempts at each of the two questions.


def test_a_start_that_fails_is_followed_by_a_cold_attempt(tmp_path, monkeypatch):
    cut_short(monkeypatch, "WARM")
    table = pd.DataFrame({"load.2.p_mw": np.linspace(20, 125, 64)})
    result = dss_tf.solve_opf(grids.save(tmp_path, TWO_BUSES), table, start="nearest")
    assert result.stats.started_from["nearest"] == 32 and result.stats.finished_by["cold"] > 32
    expected = 5 + 10 * table + 20 * (table - 60).clip(0)
    np.testing.assert_allclose(result.cost, expected.squeeze(), rtol=1e-5)
