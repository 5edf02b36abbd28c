"""Both kinds of study go through one driver: they resume, and take helpers."""

import copy
import shutil
from concurrent.futures import ThreadPoolExecutor
from functools import partial

import numpy as np
import pandas as pd
import pytest

import dss_tf
from dss_tf.errors import InputError
from dss_tf.power.read.matpower import grid_from_tables
from tests import grids
from tests.economies import CASE30, economics
from tests.studies import study_files

HOURS = pd.DataFrame(
    {"load.*.scaling": np.linspace(0.5, 3.4, 30)}, pd.date_range("2030", periods=30)
)
FEEDER = grid_from_tables("feeder", grids.matpower_tables(grids.FEEDER))
flow = partial(dss_tf.write_power_flow, grid=FEEDER, scenarios=HOURS, outages="n-1", threads=1)


def opf(out, **options):
    table = HOURS[:5] * 1.5
    return dss_tf.write_opf(out, economics(CASE30), table, "n-1", start="cold", **options)


class Killed(BaseException):
    pass


@pytest.fixture(autouse=True)
def small_batches(monkeypatch):
    monkeypatch.setattr("dss_tf.power.flow.solve.BATCH_VOLTAGES", 1)
    monkeypatch.setattr("dss_tf.power.opf.batches.BATCH_NODES", 1)


@pytest.fixture
def kill(monkeypatch):
    """Stops a study a batch after its last checkpoint, which is after its second batch."""

    def run(write, out, **options):
        def progress(done, _):
            if done == 128:
                monkeypatch.setattr("dss_tf.power.study.driver.CHECKPOINT_SECONDS", np.inf)
            if done > 128:
                raise Killed

        monkeypatch.setattr("dss_tf.power.study.driver.CHECKPOINT_SECONDS", 0)
        with pytest.raises(Killed):
            write(out, progress=progress, **options)

    return run


@pytest.mark.parametrize(("write", "ending"), [(flow, "csv"), (opf, "parquet")])
def test_a_study_that_resumes_gives_the_same_files_and_harms_no_earlier_ones(
    tmp_path, kill, write, ending
):
    write, done = partial(write, table_format=ending, overwrite=True), []
    write(tmp_path)
    whole = study_files(tmp_path)
    kill(write, tmp_path)
    assert study_files(tmp_path) == whole
    write(tmp_path, resume=True, threads=2, progress=lambda cases, _: done.append(cases))
    assert done[0] == 192 and study_files(tmp_path) == whole
    assert not list(tmp_path.glob(".*"))


def test_only_the_same_study_resumes_and_a_refusal_loses_nothing(tmp_path, kill):
    kill(flow, out := tmp_path / "study")
    before = {x: x.read_bytes() for x in tmp_path.rglob("*") if x.is_file() and x.name != "lock"}
    edited = HOURS.copy()
    edited.iloc[-1] += 1e-9
    other = grid_from_tables(
        "feeder", grids.matpower_tables(grids.FEEDER.replace("90 30", "91 30"))
    )
    for change in (
        *({"scenarios": edited}, {"scenarios": HOURS.shift(1, "D")}, {"grid": other}),
        *({"outages": ["branch 1"]}, {"tol": 1e-7}, {"q_limits": True}, {"max_loading": 90}),
        *({"brief": True}, {"table_format": "parquet"}),
    ):
        with pytest.raises(InputError, match="other inputs or settings"):
            flow(out, resume=True, **change)
    with pytest.raises(InputError, match="Pass --resume"):
        flow(out)
    assert not out.exists() and all(x.read_bytes() == y for x, y in before.items())
    next(tmp_path.rglob("vm_pu.csv")).write_text("")
    with pytest.raises(InputError, match="damaged"):
        flow(out, resume=True)
    flow(out, overwrite=True, scenarios=HOURS[:1])
    assert list(tmp_path.iterdir()) == [out]


def test_a_study_that_cannot_fit_is_refused_before_any_case_is_solved(tmp_path, monkeypatch):
    full = shutil.disk_usage(tmp_path)._replace(free=1000)
    monkeypatch.setattr(shutil, "disk_usage", lambda _: full)
    for write in (flow, opf):
        with pytest.raises(InputError, match="somewhere needs about"):
            write(tmp_path / "somewhere", progress=pytest.fail)
    assert not list(tmp_path.iterdir())


class Elsewhere(ThreadPoolExecutor):
    """Works on copies, as another process would."""

    def submit(self, *arguments):
        return super().submit(*copy.deepcopy(arguments))


def test_helpers_take_their_turns(tmp_path):
    with Elsewhere(1) as helper:
        shared = opf(tmp_path, helpers=[helper], brief=True)
    alone = dss_tf.solve_opf(economics(CASE30), HOURS[:5] * 1.5, "n-1", start="cold")
    np.testing.assert_allclose(pd.read_csv(tmp_path / "summary.csv").cost, alone.cost, rtol=1e-9)
    assert shared.details["iterations"] == alone.stats.iterations
