"""A study's folder: written batch by batch, saved often, and moved into place when whole."""

import hashlib
import json
import os
import shutil
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from concurrent.futures import Executor
from contextlib import contextmanager
from dataclasses import asdict, dataclass, fields, is_dataclass
from functools import cached_property, partial
from pathlib import Path
from zipfile import BadZipFile

import numpy as np
import pandas as pd

import dss_tf
from dss_tf._support.files.atomic import CHECKPOINT, atomic_file, require_free, resumable_folder
from dss_tf._support.files.documents import write_json
from dss_tf._support.files.ownership import STUDY
from dss_tf._support.simd.threads import run_tasks
from dss_tf.errors import InputError
from dss_tf.power.study.stats import StudyStats
from dss_tf.power.study.tables import Rows, encode, stream_to_parquet
from dss_tf.power.study.totals import Totals

FORMAT_VERSION = 1
BYTES_A_NUMBER = {"csv": 12, "parquet": 16}  # Parquet's are there twice, until the study ends.


@dataclass(frozen=True)
class Output:
    """Where and how a study is written. `write_power_flow` explains each field."""

    out: Path
    brief: bool = False
    overwrite: bool = False
    resume: bool = False
    table_format: str = "csv"
    progress: Callable[[int, int], None] | None = None
    helpers: Sequence[Executor] = ()

    def check(self, inputs: Iterable[object]) -> None:
        """Refuse before any work. Those of the `inputs` that are paths are never replaced."""
        if self.table_format not in BYTES_A_NUMBER:
            raise InputError(f"The format must be csv or parquet: {self.table_format!r}.")
        require_free(self.out, self.overwrite, STUDY, inputs)


@contextmanager
def open_folder(
    output: Output, inputs: object, batch_size: int, totals: Totals
) -> Iterator["Folder"]:
    """A study that resumes gets back its `totals`, and its size of batch."""
    with resumable_folder(output.out, output.overwrite, STUDY, output.resume) as (draft, work):
        folder = Folder(output, draft, work, inputs, batch_size)
        if (work / CHECKPOINT).exists():
            folder.restore(totals)
        yield folder


@dataclass
class Folder:
    output: Output
    path: Path
    work: Path  # For files that the finished study does not keep.
    inputs: object
    batch_size: int

    def require_room(self, numbers: int) -> None:
        size = numbers * BYTES_A_NUMBER[self.output.table_format]
        if size > (free := shutil.disk_usage(self.path).free):
            raise InputError(
                f"{self.output.out} needs about {size / 1e6:,.0f} MB, and {free / 1e6:,.0f} MB are "
                "free." + " --brief leaves out the largest tables." * (not self.output.brief)
            )

    def append(self, name: str, rows: Rows) -> None:
        is_csv = self.output.table_format == "csv"
        with open(self.path / f"{name}.csv" if is_csv else self.work / f"{name}.arrows", "ab") as f:
            f.writelines(rows[bool(f.tell()) :])

    def finish(
        self, tables: Mapping[str, pd.DataFrame], details: Mapping[str, object], threads: int
    ) -> None:
        """With the last `tables`, and the `details` for study.json."""
        for name, table in tables.items():
            self.append(name, encode(table, self.output.table_format))
        streams = [(x, self.path / f"{x.stem}.parquet") for x in self.work.glob("*.arrows")]
        run_tasks(lambda paths: stream_to_parquet(*paths), streams, threads)
        write_json(self.path / STUDY, dict(details))

    def details(self, totals: Totals, **own: object) -> dict:
        common = {"format_version": FORMAT_VERSION, "table_format": self.output.table_format}
        return common | own | asdict(totals.stats)

    def _files(self) -> dict[str, Path]:
        paths = (*self.path.iterdir(), *self.work.iterdir())
        return {x.name: x for x in paths if x.is_file() and x.name != CHECKPOINT}

    @cached_property
    def _fingerprint(self) -> str:
        own = dss_tf.__version__, self.output.brief, self.output.table_format
        return _checksum((own, self.inputs))

    def save(self, totals: Totals) -> None:
        """Files only grow, so their lengths say how they were."""
        state = {
            "fingerprint": self._fingerprint,
            "batch_size": self.batch_size,
            "lengths": {name: path.stat().st_size for name, path in self._files().items()},
            "stats": asdict(totals.stats),
            "outages": totals.outages,
        }
        with atomic_file(self.work / CHECKPOINT) as draft:
            np.savez(
                draft, np.array(json.dumps(state).encode()), allow_pickle=False, **totals.arrays
            )

    def restore(self, totals: Totals) -> None:
        subject, files = f"The unfinished study for {self.output.out}", self._files()
        advice = "To start again, pass --overwrite and not --resume."
        try:
            with np.load(self.work / CHECKPOINT) as archive:
                arrays = dict(archive)
            state = json.loads(arrays.pop("arr_0").item())
            if any(files[x].stat().st_size < length for x, length in state["lengths"].items()):
                raise EOFError
        except (BadZipFile, EOFError, KeyError, ValueError) as error:
            raise InputError(f"{subject} is damaged. {advice}") from error
        if state["fingerprint"] != self._fingerprint:
            raise InputError(f"{subject} had other inputs or settings. {advice}")
        for name, path in files.items():
            os.truncate(path, state["lengths"][name]) if name in state["lengths"] else path.unlink()
        self.batch_size, totals.stats = state["batch_size"], StudyStats(**state["stats"])
        totals.outages, totals.arrays = state["outages"], arrays


def _checksum(value: object) -> str:
    """Of what was read, wherever it came from. Code, such as a network, counts by its type."""
    if isinstance(value, pd.DataFrame):
        value = [value.index, *((name, column.to_numpy()) for name, column in value.items())]
    elif isinstance(value, partial):
        value = value.args, value.keywords
    elif is_dataclass(value):  # A grid's source has a pandapower net's own results too.
        value = [getattr(value, x.name) for x in fields(value) if x.name != "source"]
    if isinstance(value, list | tuple | dict):
        text = " ".join(map(_checksum, value.items() if isinstance(value, dict) else value))
    elif isinstance(value, np.ndarray) and value.dtype != object:
        text = hashlib.sha256(np.ascontiguousarray(value).ravel().view(np.uint8)).hexdigest()
    elif isinstance(value, np.ndarray | pd.Index):
        text = repr(value.tolist())
    else:
        text = str(value if np.isscalar(value) or isinstance(value, Path) else type(value))
    return hashlib.sha256(text.encode(errors="replace")).hexdigest()
