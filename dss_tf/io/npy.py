"""A split as `<name>_<split>.npy` files, read and written without holding it in memory.

A file that we write ends in a CRC-32 of each sample, after the array, where `np.load` does not
look. One that a user saves again with `np.save` has none, and is taken as it is.
"""

import tempfile
import zlib
from collections.abc import Iterable, Sequence
from pathlib import Path
from tokenize import TokenError

import numpy as np

from dss_tf.errors import InputError
from dss_tf.io.padding import Arrays

CHECKSUM = np.dtype("<u4")


class NpySplit:
    def __init__(self, folder: Path, split: str, extras: Sequence[str]) -> None:
        paths = {name: folder / f"{name}_{split}.npy" for name in ("A", "B", "U", *extras)}
        self.paths = {name: path for name, path in paths.items() if name != "U" or path.exists()}
        shapes = {name: _mapped(path).shape for name, path in self.paths.items()}
        self._unchecked = {name: np.ones(shape[0], bool) for name, shape in shapes.items()}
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
        return {name: self._samples(name, indices) for name in names}

    def _samples(self, name: str, indices: np.ndarray) -> np.ndarray:
        # A mapping's pages count as memory in use until it is closed, so map anew each time.
        array, unchecked = _mapped(self.paths[name]), self._unchecked[name]
        if unchecked[indices].any():
            _require_intact(self.paths[name], array, indices)
            unchecked[indices] = False
        return np.asarray(array[indices])


def _checksums(samples: np.ndarray) -> np.ndarray:
    return np.array([zlib.crc32(sample.tobytes()) for sample in samples], CHECKSUM)


def _require_intact(path: Path, array: np.memmap, indices: np.ndarray) -> None:
    end = array.offset + array.nbytes
    if path.stat().st_size == end:
        return
    if path.stat().st_size != end + len(array) * CHECKSUM.itemsize:
        raise InputError(f"{path} is truncated or damaged: its length disagrees with its header.")
    wrong = _checksums(array[indices]) != np.memmap(path, CHECKSUM, "r", end)[indices]
    if wrong.any():
        raise InputError(
            f"{path} is damaged: the checksum of sample {np.arange(len(array))[indices][wrong][0]} "
            "fails. If you changed it on purpose, save the array again with np.save."
        )


def _mapped(path: Path) -> np.memmap:
    try:
        array = np.lib.format.open_memmap(path, mode="r")
    except FileNotFoundError as error:
        raise InputError(f"{path} is missing.") from error
    except (ValueError, EOFError, SyntaxError, TokenError) as error:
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
        checksums: dict[str, list[np.ndarray]] = {name: [] for name in rows}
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
                    checksums[name].append(_checksums(array))
                    if number == len(counts) - 1:
                        file.write(b"".join(checksums[name]))
    return sum(counts)
