"""The grid that a power-flow dataset keeps beside its scenarios."""

import zipfile
from pathlib import Path

import numpy as np

from dss_tf.errors import InputError
from dss_tf.power.encoding.grid import PaperGrid

GRID_FILE = "grid.npz"


def write_grid(folder: Path, grid: PaperGrid) -> None:
    np.savez(folder / GRID_FILE, **vars(grid))


def read_grid(folder: Path) -> PaperGrid:
    path = folder / GRID_FILE
    try:
        with np.load(path) as stored:
            return PaperGrid(**{name: array[()] for name, array in stored.items()})
    except (OSError, zipfile.BadZipFile, EOFError, KeyError, TypeError, ValueError) as error:
        raise InputError(f"{path} is missing, truncated or not a grid: {error}") from error
