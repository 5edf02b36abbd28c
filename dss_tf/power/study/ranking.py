"""Sort more records than fit in memory: sorted runs in a second file, merged range by range."""

from collections.abc import Callable, Iterator
from pathlib import Path

import numpy as np

from dss_tf.power.study.driver import Answer, in_order

RUN, RANGE, SAMPLE = 2**18, 2**16, 2**8  # Records in a run, in a range, and between two samples.


def largest_first(
    path: Path, kind: np.dtype, field: str, finish: Callable[[np.ndarray], Answer], threads: int
) -> Iterator[Answer]:
    """`finish` of each range, of which there is at least one. Equal records keep their order."""
    runs, raw = path.with_suffix(".runs"), np.dtype((np.void, kind.itemsize))  # Raw ones copy fast.
    starts = range(0, max(1, path.stat().st_size // kind.itemsize), RUN)

    def read(source: Path, first: int, count: int) -> np.ndarray:
        return np.fromfile(source, raw, count, offset=first * kind.itemsize)

    def keys(first: int) -> np.ndarray:
        """NumPy orders complex numbers by their real parts first, so no two of these tie."""
        values = read(path, first, RUN).view(kind)[field]
        return 1j * np.arange(first, first + len(values)) - values

    def order(records: np.ndarray) -> np.ndarray:
        return np.argsort(-records.view(kind)[field], kind="stable")

    def sort_run(first: int) -> tuple[np.ndarray, np.ndarray]:
        rows = order(records := read(path, first, RUN))
        return records[rows], first + np.r_[0, np.searchsorted(keys(first)[rows], cuts), len(rows)]

    def merge(edges: np.ndarray) -> Answer:
        records = np.concatenate([read(runs, first, end - first) for first, end in edges])
        return finish(records[order(records)].view(kind))

    samples = np.sort(np.concatenate([keys(first)[::SAMPLE].copy() for first in starts]))
    cuts, borders = samples[RANGE // SAMPLE :: RANGE // SAMPLE], []
    with runs.open("wb") as file:
        for records, own in in_order(sort_run, starts, threads):
            file.write(records)
            borders.append(own)
    table = np.array(borders)
    return in_order(merge, (table[:, x : x + 2] for x in range(len(cuts) + 1)), threads)
