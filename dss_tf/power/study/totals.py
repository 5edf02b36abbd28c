"""What a study remembers from batch to batch. It is only arrays, so it can be saved as it is."""

from dataclasses import dataclass, field

import numpy as np
import pandas as pd

from dss_tf.power.study.stats import StudyStats

KEPT = 10


@dataclass
class Totals:
    stats: StudyStats = field(default_factory=StudyStats)
    outages: dict[str, int] = field(default_factory=dict)  # Numbered as they come.
    arrays: dict[str, np.ndarray] = field(default_factory=dict)

    def numbers_of(self, outage_labels: np.ndarray) -> np.ndarray:
        return np.array([self.outages.setdefault(x, len(self.outages)) for x in outage_labels])

    def reduce(self, table: str, rows: np.ndarray, columns: dict[str, np.ndarray]) -> None:
        """Into `rows` of a table that grows. A column of floats keeps its minimum if its name has
        "min_" in it, and else its maximum. Any other is summed."""
        size = rows.max(initial=-1) + 1
        for name, values in columns.items():
            is_float = values.dtype.kind == "f"
            blank = np.full(size, np.nan) if is_float else np.zeros(size, np.int64)
            own = self.arrays.setdefault(key := f"{table}.{name}", blank)
            if len(own) < size:
                own = self.arrays[key] = np.concatenate([own, blank])
            extreme = np.fmin if "min_" in name else np.fmax
            (extreme if is_float else np.add).at(own, rows, values.astype(own.dtype))

    def sum(self, **values: np.ndarray) -> None:
        self.arrays |= {name: self.arrays.get(name, 0) + own for name, own in values.items()}

    def table(self, name: str, index: pd.Index) -> pd.DataFrame:
        own = {x: y[: len(index)] for x, y in self.arrays.items() if x.startswith(f"{name}.")}
        return pd.DataFrame(own, index).rename(columns=lambda key: key.partition(".")[2])

    def by_outage(self, gravest: list[str]) -> pd.DataFrame:
        table = self.table("outage", pd.Index(list(self.outages), name="outage"))
        return table.sort_values(gravest, ascending=False, kind="stable")

    def note_failures(self, scenarios: pd.Index, outages: np.ndarray) -> None:
        pairs = zip(scenarios[:KEPT], outages[:KEPT], strict=True)
        self.arrays["failed"] = np.array(
            [*self.failed, *(f"{x} ({y})" for x, y in pairs)][:KEPT], str
        )

    @property
    def failed(self) -> list[str]:
        """The first few cases."""
        return list(map(str, self.arrays.get("failed", ())))
