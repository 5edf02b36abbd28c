"""Sort more violations than fit in memory: sorted runs in a temporary file, merged by ranges."""

from collections.abc import Iterator
from typing import IO

import numpy as np

from dss_tf.power.study.findings import BREACH, excess_percent

RUN, SAMPLE = 2**19, 2**9  # Records in memory at once, and between two samples of a run.
# NumPy sorts complex numbers by their real parts first, so a key is −excess + 1j × serial.
RECORD = np.dtype([("key", "c16"), ("outage", "i4"), *BREACH.descr])


class Ranking:
    def __init__(self, file: IO[bytes]) -> None:
        self.file, self.count = file, 0
        self.waiting: list[np.ndarray] = []
        self.borders = [0]  # Of the runs in the file.
        self.samples: list[np.ndarray] = []

    def add(self, breaches: np.ndarray, scenarios: np.ndarray, outages: np.ndarray) -> None:
        """A record's `case` becomes the number of its scenario."""
        records = np.empty(len(breaches), RECORD)
        records[list(BREACH.names or ())] = breaches
        records["key"] = 1j * (self.count + np.arange(len(records))) - excess_percent(breaches)
        records["case"], records["outage"] = scenarios[breaches["case"]], outages[breaches["case"]]
        self.waiting.append(records)
        self.count += len(records)
        if self.count - self.borders[-1] >= RUN:
            self._spill()

    def _spill(self) -> None:
        run = _sorted(self.waiting)
        self.file.write(run.tobytes())
        self.samples.append(run["key"][::SAMPLE].copy())
        self.waiting, self.borders = [], [*self.borders, self.count]

    def __iter__(self) -> Iterator[np.ndarray]:
        """The worst first, in at least one part."""
        if not self.samples:
            yield _sorted(self.waiting)
            return
        self._spill()
        step, starts = RUN // SAMPLE // 2, self.borders[:-1]
        for end in [*np.sort(np.concatenate(self.samples))[step::step], np.inf]:
            parts = []
            for run, samples in enumerate(self.samples):
                reach = self.borders[run] + SAMPLE * int(np.searchsorted(samples, end))
                count = max(0, min(reach, self.borders[run + 1]) - starts[run])
                self.file.seek(starts[run] * RECORD.itemsize)
                records = np.frombuffer(self.file.read(count * RECORD.itemsize), RECORD)
                parts.append(records[: np.searchsorted(records["key"], end)])
                starts[run] += len(parts[-1])
            yield _sorted(parts)


def _sorted(parts: list[np.ndarray]) -> np.ndarray:
    """Among equal excesses the parts are in the order of their serials already."""
    raw = np.dtype((np.void, RECORD.itemsize))  # Copied whole, and not field by field.
    records = np.concatenate([np.zeros(0, raw), *(part.view(raw) for part in parts)])
    return records[np.argsort(records.view(RECORD)["key"].real, kind="stable")].view(RECORD)
