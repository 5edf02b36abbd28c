"""Compare two studies' folders, and run a command on two ranks."""

import os
import re
import shutil
import subprocess
import sys
from pathlib import Path

import pytest

from tests.helpers import ROOT

PROGRAM = [sys.executable, "-c", "from dss_tf.cli.main import main; main()"]


def study_files(out):
    """Only the times in study.json may differ between runs."""
    files = {path.name: path.read_bytes() for path in out.iterdir() if path.is_file()}
    return files | {"study.json": re.sub(rb'seconds(_saved)?": [^,]*', b"", files["study.json"])}


def under_mpirun(*arguments):
    pytest.importorskip("mpi4py")
    if not (mpirun := shutil.which("mpirun", path=Path(sys.executable).parent)):
        pytest.skip("needs mpirun")
    allowed = {"OMPI_ALLOW_RUN_AS_ROOT": "1", "OMPI_ALLOW_RUN_AS_ROOT_CONFIRM": "1"}
    allowed["PRTE_MCA_rmaps_default_mapping_policy"] = ":oversubscribe"
    command = [mpirun, "-n", "2", *PROGRAM, *arguments]
    return subprocess.run(
        command, cwd=ROOT, env=os.environ | allowed, timeout=300, capture_output=True
    )
