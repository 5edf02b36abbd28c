import os
import signal
import subprocess
import sys
import time
from contextlib import suppress

import pytest

from tests.helpers import ROOT

GENERATOR = """
import pathlib, time
from data_gen import generation
from dss_tf._support.files.atomic import atomic_folder

def endless(task):
    pathlib.Path("started").touch()
    time.sleep(3600)

def main():
    with generation.parallel_map(endless, range(9), 1, "Waiting") as results:
        with atomic_folder(pathlib.Path("data/set"), False, "manifest.json"):
            list(results)

if __name__ == "__main__":
    generation.run(main)
"""


@pytest.mark.parametrize(
    ("send", "number"),
    [(os.kill, signal.SIGTERM), (os.killpg, signal.SIGTERM), (os.kill, signal.SIGKILL)],
)
def test_a_stopped_generator_leaves_no_worker(tmp_path, send, number):
    (tmp_path / "generator.py").write_text(GENERATOR)
    process = subprocess.Popen(
        [sys.executable, "generator.py"],
        cwd=tmp_path,
        env=os.environ | {"PYTHONPATH": str(ROOT)},
        stderr=subprocess.PIPE,
        start_new_session=True,
    )
    try:
        deadline = time.monotonic() + 120
        while not (tmp_path / "started").exists():
            assert process.poll() is None and time.monotonic() < deadline
            time.sleep(0.05)
        send(process.pid, number)
        printed = process.communicate(timeout=120)[1]  # Until every worker has closed the pipe.
    finally:
        with suppress(ProcessLookupError):
            os.killpg(process.pid, signal.SIGKILL)
    if number != signal.SIGKILL:
        assert process.returncode == 130 and b"Traceback" not in printed
        assert not list((tmp_path / "data").iterdir())
