"""A split as `<name>_<split>.npy` files, read and written without holding it in memory."""

import tempfile
from collections.abc import Iterable, Sequence
from pathlib import Path

import numpy as np

from dss_tf.errors import InputError
from dss_tf.io.padding import Arrays


class NpySplit:
    def __init__(self, folder: Path, split: str, extras: Sequence[str]) -> None:
        paths = {name: folder / f"{name}_{split}.npy" for name in ("A", "B", "U", *extras)}
        self.paths = {name: path for name, path in paths.items() if name != "U" or path.exists()}
        shapes = {name: _mapped(path).shape for name, path in self.paths.items()}
        self.count = shapes["B"][0]
        self.columns = {name: shape[2] for name, shape in shapes.items()}
        self.description = str(folder / f"*_{split}.npy")
        for name, shape in shapes.items():
            axes = 2 if name in ("U", "coord") else 1
            if shape[:axes] != shapes["B"][:axes]:
                raise InputError(
                    f"{paths[name]} has the shape {list(shape)}, which does not match "
                    f"{paths['B'].name}'s {list(shapes['B'])}."
                )
        if self.columns["A"] < 2:
            raise InputError(f"{paths['A']} needs the columns i, j and the edge's features.")

    def read(self, indices: np.ndarray, names: Sequence[str]) -> Arrays:
        # A mapping's pages count as memory in use until it is closed, so map anew each time.
        return {name: np.asarray(_mapped(self.paths[name])[indices]) for name in names}


def _mapped(path: Path) -> np.ndarray:
    try:
        array = np.lib.format.open_memmap(path, mode="r")
    except FileNotFoundError as error:
        raise InputError(f"{path} is missing.") from error
    except (ValueError, EOFError) as error:
        raise InputError(f"{path} is truncated or not an array of numbers: {error}") from error
    if array.ndim != 3 or array.dtype.kind not in "biuf":
        raise InputError(
            f"{path} must hold real numbers as [samples, rows, columns], "
            f"not {array.dtype} as {list(array.shape)}."
        )
    return array


def write_split(folder: Path, split: str, chunks: Iterable[Arrays]) -> int:
    """Write chunks of samples, padded to the longest, and return the number of samples."""
    # The longest sample is known only at the end, so the chunks wait in a temporary file.
    with tempfile.TemporaryFile(dir=folder) as spool:
        rows: dict[str, int] = {}
        counts, layouts = list[int](), list[dict[str, int]]()
        for chunk in chunks:
            layouts = [*layouts[:1], {name: array.shape[2] for name, array in chunk.items()}]
            if layouts[0] != layouts[-1]:
                raise InputError(
                    f"The {split} split's samples differ in their columns: sample {sum(counts)} "
                    f"has {layouts[-1]}, and the first {layouts[0]}."
                )
            counts.append(len(chunk["B"]))
            for name in sorted(chunk):
                rows[name] = max(rows.get(name, 0), chunk[name].shape[1])
                np.save(spool, chunk[name])
        spool.seek(0)
        for number in range(len(counts)):
            for name in sorted(rows):
                array = np.load(spool)
                array = np.pad(array, [(0, 0), (0, rows[name] - array.shape[1]), (0, 0)])
                with open(folder / f"{name}_{split}.npy", "ab") as file:
                    if number == 0:
                        header = {"descr": array.dtype.str, "fortran_order": False}
                        shape = {"shape": (sum(counts), *array.shape[1:])}
                        np.lib.format.write_array_header_1_0(file, header | shape)
                    file.write(array.tobytes())
    return sum(counts)
