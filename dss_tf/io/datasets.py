"""Dataset folders: the original's layout, with a manifest beside it when we wrote it."""

from collections.abc import Callable, Iterable, Iterator, Mapping
from functools import cached_property
from os import PathLike
from pathlib import Path
from typing import TYPE_CHECKING, Any

import numpy as np
from numpy.typing import ArrayLike

from dss_tf._support.files.atomic import atomic_folder
from dss_tf._support.files.documents import check_version, read_json, write_json
from dss_tf._support.files.ownership import MANIFEST
from dss_tf.errors import InputError
from dss_tf.graph import InteractionGraph
from dss_tf.instances import Instances
from dss_tf.io.npy import NpySplit, write_split
from dss_tf.io.padding import Arrays, is_extra, pad, unpad

if TYPE_CHECKING:
    from dss_tf.io.tfrecords import TfRecordSplit

FORMAT_VERSION = 1
SPLITS = ("train", "val", "test")
CHUNK = 256  # Samples read at a time.
# The original's folders have no manifest, and their problem.py is never run: the column counts
# tell the problem.
ORIGINAL_LAYOUTS = {
    "poisson": {"A": 3, "B": 3, "U": 1},
    "power_flow": {"A": 4, "B": 5, "U": 2},
}


class Dataset:
    """One split of a folder. Nothing is read until it is asked for.

    Attributes:
        problem: the name of the problem that the instances belong to.
        manifest: the folder's manifest; empty for a folder of the original implementation.
    """

    def __init__(
        self, folder: Path, split: str, keep_padding: bool = False, problem: Any = None
    ) -> None:
        if not folder.is_dir():
            raise InputError(f"There is no dataset folder {folder}.")
        if split not in SPLITS:
            raise InputError(f"Unknown split {split!r}: the splits are {', '.join(SPLITS)}.")
        self.folder, self.split, self.keep_padding = folder, split, keep_padding
        self.manifest = _read_manifest(folder / MANIFEST)
        self._source = self._open()
        named = getattr(problem, "name", problem)
        self.problem: str = self.manifest.get("problem") or named or self._problem_by_columns()
        if named not in (None, self.problem):
            raise InputError(f"{folder} holds the {self.problem} problem, not {named}.")

    def _open(self) -> "NpySplit | TfRecordSplit":
        records = self.folder / f"{self.split}.tfrecords"
        if records.exists() and not (self.folder / f"A_{self.split}.npy").exists():
            from dss_tf.io.tfrecords import TfRecordSplit

            named = ORIGINAL_LAYOUTS.get(self.manifest.get("problem", ""))
            return TfRecordSplit(records, [named] if named else list(ORIGINAL_LAYOUTS.values()))
        if self.manifest.get("counts", {}).get(self.split) == 0:
            raise InputError(f"The {self.split} split of {self.folder} is empty.")
        source = NpySplit(self.folder, self.split, self.manifest.get("extras", []))
        if source.count == 0:
            raise InputError(f"{source.description} hold no samples.")
        return source

    def _problem_by_columns(self) -> str:
        columns = self._source.columns
        for name, layout in ORIGINAL_LAYOUTS.items():
            if all(layout[array] == count for array, count in columns.items()):
                return name
        raise InputError(
            f"{self._source.description}: the column counts {columns} match no known problem "
            f"({ORIGINAL_LAYOUTS}), and neither a {MANIFEST} nor --problem names one."
        )

    def __len__(self) -> int:
        return self._source.count

    @property
    def has_references(self) -> bool:
        return "U" in self._source.columns

    @property
    def extras(self) -> list[str]:
        """The names of the arrays beside A, B and U."""
        return [name for name in self._source.columns if is_extra(name)]

    def require_references(self, purpose: str) -> None:
        if not self.has_references:
            raise InputError(
                f"{purpose} needs reference solutions, and the {self.split} split of "
                f"{self.folder} has none. A DSS trains without them."
            )

    def take(self, indices: ArrayLike, references: bool = True) -> Instances:
        """Read the samples at `indices`. With `references=False`, U stays on the disk."""
        names = [name for name in self._source.columns if references or name != "U"]
        arrays = self._source.read(np.atleast_1d(indices), names)
        try:
            return unpad(arrays, self.keep_padding)
        except InputError as error:
            raise InputError(f"{self._source.description}: {error}") from error

    def chunks(self) -> Iterator[Instances]:
        """The whole split in order, a few hundred samples at a time."""
        return map(self.take, _index_chunks(len(self)))

    @cached_property
    def _whole(self) -> Instances:
        return self.take(np.arange(len(self)))

    @property
    def graph(self) -> InteractionGraph:
        """The whole split as one batch."""
        return self._whole.graph

    @property
    def states(self) -> np.ndarray | None:
        """The references, `[N, d_U]`, or None if the split has none."""
        return self._whole.states


def read_dataset(
    folder: str | PathLike[str],
    split: str = "test",
    keep_padding: bool = False,
    problem: Any = None,
) -> Dataset:
    """Open a split of a `.npy` or TFRecord folder.

    `keep_padding=True` leaves the padding in the graphs, as the original implementation does.
    `problem` says what a folder without a manifest holds.
    """
    return Dataset(Path(folder), split, keep_padding, problem)


def problem_of(folder: str | PathLike[str]) -> str | None:
    """The problem that a folder's manifest names, if it has one."""
    return _read_manifest(Path(folder) / MANIFEST).get("problem")


def write_dataset(
    folder: str | PathLike[str],
    problem: Any,
    splits: Mapping[str, Iterable[Instances | InteractionGraph]],
    details: Mapping[str, Any] | None = None,
    overwrite: bool = False,
    tfrecords: bool = False,
    beside: Callable[[Path], None] | None = None,
) -> None:
    """Write a folder atomically.

    `problem` is a `Problem`, its class or its name. A split holds graphs, or `Instances` where
    there are references. `details` joins the manifest once every split is written, and `beside`
    may add files.
    """
    problem = getattr(problem, "name", problem)
    if not splits or splits.keys() - set(SPLITS):
        raise InputError(f"The splits are {', '.join(SPLITS)}, not {list(splits)}.")
    if tfrecords and problem not in ORIGINAL_LAYOUTS:
        raise InputError(f"Only {' and '.join(ORIGINAL_LAYOUTS)} have TFRecords, not {problem}.")

    def padded(items: Iterable[Instances | InteractionGraph]) -> Iterator[Arrays]:
        for item in [items] if isinstance(items, Instances | InteractionGraph) else items:
            instances = Instances(item) if isinstance(item, InteractionGraph) else item
            yield pad(instances, counts=problem not in ORIGINAL_LAYOUTS)

    with atomic_folder(Path(folder), overwrite, MANIFEST) as draft:
        counts = {split: write_split(draft, split, padded(splits[split])) for split in splits}
        names = {path.stem.rpartition("_")[0] for path in draft.glob("*.npy")}
        manifest = {
            "format_version": FORMAT_VERSION,
            "problem": problem,
            "counts": counts,
            "extras": sorted(names - set("ABU")),
        }
        write_json(draft / MANIFEST, manifest | dict(details or {}))
        if beside:
            beside(draft)
        for split in splits:
            if tfrecords and counts[split]:
                _copy_to_records(NpySplit(draft, split, []), draft / f"{split}.tfrecords")


def _copy_to_records(source: NpySplit, path: Path) -> None:
    from dss_tf.io.tfrecords import write_records

    names = list(source.columns)
    write_records(path, (source.read(indices, names) for indices in _index_chunks(source.count)))


def _index_chunks(count: int) -> Iterator[np.ndarray]:
    return (np.arange(first, min(first + CHUNK, count)) for first in range(0, count, CHUNK))


def _read_manifest(path: Path) -> dict[str, Any]:
    if not path.exists():
        return {}
    manifest = read_json(path)
    check_version(path, manifest, FORMAT_VERSION)
    for key, kind in (("problem", str), ("counts", dict), ("extras", list)):
        if not isinstance(manifest.get(key, kind()), kind):
            raise InputError(f"{path}: {key!r} must be a {kind.__name__}.")
    if not all(isinstance(name, str) for name in manifest.get("extras", [])):
        raise InputError(f"{path}: 'extras' must list names.")
    return manifest
