import json
import os
import shutil
import socket
import subprocess
import sys
import time
from contextlib import contextmanager
from pathlib import Path

import numpy as np
import pytest

import dss_tf
from dss_tf.cli.main import app
from tests.helpers import ROOT, run_command, run_python

DSS = ("-c", "from dss_tf.cli.main import main; main()")
MPIRUN = shutil.which("mpirun", path=Path(sys.executable).parent)
# An odd batch, so that the shards differ; and power flow, whose objective is not a plain mean.
SETTINGS = dict(steps=2, batch_size=5, threads=1)
FLAGS = [text for name, x in SETTINGS.items() for text in (f"--{name.replace('_', '-')}", x)]


@contextmanager
def two_workers(*arguments):
    with socket.socket() as first, socket.socket() as second:
        for own in (first, second):
            own.bind(("127.0.0.1", 0))
        addresses = [f"127.0.0.1:{own.getsockname()[1]}" for own in (first, second)]
    workers = []
    for index in range(2):
        config = {"cluster": {"worker": addresses}, "task": {"type": "worker", "index": index}}
        command = [sys.executable, *DSS, "train", *map(str, (*arguments, *FLAGS))]
        environment = os.environ | {"TF_CONFIG": json.dumps(config), "no_proxy": "127.0.0.1"}
        workers.append(
            subprocess.Popen(command, env=environment, cwd=ROOT, stderr=subprocess.PIPE, text=True)
        )
    try:
        yield workers
    finally:
        for worker in workers:
            worker.kill()
            worker.communicate()


def finish(workers):
    logs = [worker.communicate(timeout=400)[1] for worker in workers]
    assert [worker.returncode for worker in workers] == [0, 0], logs
    return logs


def checkpoint(folder):
    with np.load(folder / "checkpoint.npz") as stored:
        count = len(dss_tf.load(folder).weights)
        weights = [stored[f"arr_{n}"] for n in range(count)]
        # The decoder's bias of the angles changes no state, so its gradient is only rounding.
        weights[-1][:, -1, 1:] = 0
        return np.concatenate([x.ravel() for x in weights]), json.loads(stored["progress"].item())


def assert_same_run(folder):
    (ours, progress), (alone, expected) = (checkpoint(folder / x) for x in ("two", "alone"))
    assert progress["updates"] == expected["updates"]
    np.testing.assert_allclose(ours, alone, rtol=0, atol=1e-5)
    for name in ("objective", "validation_loss"):
        assert progress["history"][-1][name] == pytest.approx(expected["history"][-1][name], 1e-4)
    assert expected["history"][-1]["validation_loss"] != expected["history"][0]["validation_loss"]


@pytest.mark.slow
def test_two_workers_make_the_same_updates_as_one(grid_folder, tmp_path):
    dss_tf.train(grid_folder, tmp_path / "alone", updates=3, **SETTINGS)
    with two_workers(grid_folder, "--out", tmp_path / "two", "--updates", 3) as workers:
        assert "over 2 replicas" in finish(workers)[0]
    assert_same_run(tmp_path)


@pytest.mark.slow
def test_a_mirrored_strategy_makes_the_same_updates(poisson_folder, tmp_path):
    script = f"""import sys, tensorflow as tf, dss_tf
halves = [tf.config.LogicalDeviceConfiguration()] * 2
tf.config.set_logical_device_configuration(tf.config.list_physical_devices("CPU")[0], halves)
strategy = tf.distribute.MirroredStrategy(["CPU:0", "CPU:1"])
dss_tf.train(*sys.argv[1:], "paper", strategy=strategy, updates=3, engine="keras", **{SETTINGS})"""
    done = run_python("-c", script, poisson_folder, tmp_path / "two", TF_NUM_INTEROP_THREADS="2")
    assert done.returncode == 0, done.stderr
    dss_tf.train(poisson_folder, tmp_path / "alone", "paper", updates=3, **SETTINGS)
    assert_same_run(tmp_path)


@pytest.mark.slow
def test_the_job_resumes_after_a_worker_is_killed(grid_folder, tmp_path):
    run = tmp_path / "run"
    arguments = (grid_folder, "--out", run, "--updates", 200, "--validate-every", 20)
    history, deadline = run / "history.csv", time.monotonic() + 400
    with two_workers(*arguments) as (chief, other):
        while not history.exists() or history.read_text().count("\n") < 3:
            assert chief.poll() is None and other.poll() is None
            assert time.monotonic() < deadline, "The workers wrote no second checkpoint."
            time.sleep(0.02)
        other.kill()
        assert "Another worker stopped" in chief.communicate(timeout=200)[1]
    stopped = checkpoint(run)[1]
    assert 0 < stopped["updates"] < 200
    with two_workers(*arguments, "--resume") as workers:
        assert all(f"from update {stopped['updates']}," in log for log in finish(workers))
    assert [row["updates"] for row in checkpoint(run)[1]["history"]] == list(range(0, 201, 20))


def test_a_bad_cluster_is_one_line(grid_folder, monkeypatch, capsys):
    monkeypatch.setenv("TF_CONFIG", '{"cluster": {}}')
    assert run_command(app, "train", grid_folder) == 1
    assert "TF_CONFIG must list the workers" in capsys.readouterr().err


@pytest.mark.skipif(MPIRUN is None, reason="needs mpirun")
@pytest.mark.slow
def test_mpirun_writes_the_same_dataset(poisson_folder, tmp_path):
    allowed = {f"OMPI_ALLOW_RUN_AS_ROOT{end}": "1" for end in ("", "_CONFIRM")}
    allowed["PRTE_MCA_rmaps_default_mapping_policy"] = ":oversubscribe"
    command = [MPIRUN, "-n", "2", sys.executable, "-m", "data_gen.poisson", "--n", "60"]
    command += ["--count", "20", "--seed", "1", "--out", tmp_path / "data"]
    options = dict(env=os.environ | allowed, cwd=ROOT, capture_output=True, text=True, timeout=300)
    assert subprocess.run(command, **options).stdout.count("Wrote") == 1
    for path in poisson_folder.iterdir():
        assert (tmp_path / "data" / path.name).read_bytes() == path.read_bytes()
    assert "is not empty" in subprocess.run(command, **options).stderr
