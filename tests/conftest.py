from pathlib import Path

import pytest

from data_gen import acpf, poisson
from dss_tf.startup import start_keras

start_keras(threads=1)
SHARED = Path(__file__).parents[2] / "shared"


@pytest.fixture(scope="session")
def poisson_folder(tmp_path_factory):
    folder = tmp_path_factory.mktemp("data") / "poisson"
    poisson.write(folder, 60, {"train": 12, "val": 4, "test": 4}, seed=1, jobs=1)
    return folder


@pytest.fixture(scope="session")
def grid_folder(tmp_path_factory):
    folder = tmp_path_factory.mktemp("data") / "case14"
    acpf.write(folder, "case14", {"train": 64, "val": 16, "test": 40}, seed=1, jobs=1)
    return folder


@pytest.fixture
def original():
    """The original implementation's files and outputs, which are not part of the project."""
    if not (SHARED / "original").is_dir():
        pytest.skip("needs ../shared/original")
    return SHARED / "original"
