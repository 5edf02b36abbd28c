"""The cases of a study: every scenario with every outage, batch by batch."""

from collections.abc import Iterable, Iterator
from functools import cached_property
from typing import NamedTuple

import numpy as np
import pandas as pd

from dss_tf.errors import InputError
from dss_tf.power.model.cases import distinct
from dss_tf.power.model.grid import NO_OUTAGE, Grid
from dss_tf.power.read.outage_lists import INTACT, NOTHING, OutageReader, OutageSource, as_arrays
from dss_tf.power.read.scenario_tables import ScenarioSource, read_scenarios

MAX_CASES = 100_000_000


class CaseBatch(NamedTuple):
    index: pd.Index  # Scenarios, or (scenario, outage) pairs if outages were given.
    outage_labels: np.ndarray  # [S]: all that is out in each case.
    values: np.ndarray  # [S, columns]: one column for each of the table's targets.
    outages: np.ndarray  # [S, any]: distinct codes, and then NO_OUTAGE.
    scenarios: np.ndarray  # [S]: each case's row of the table, from 0.


class CaseTable:
    """Reads and checks all the scenarios and outages when it is made."""

    def __init__(
        self,
        grid: Grid,
        scenarios: ScenarioSource = None,
        outages: OutageSource = None,
        also: Iterable[str] = (),
    ) -> None:
        self.table = read_scenarios(scenarios, grid)
        self.reader, self.listed = OutageReader(grid), None
        if outages is not None or also:
            self.listed = self.reader.read([] if outages is None else outages, also)
        self.count = self.table.count * len(self.listed or [NOTHING])
        if self.count > MAX_CASES:
            raise InputError(f"The study has {self.count:,} cases; the limit is {MAX_CASES:,}.")
        self.grid = grid
        self.notes = (*grid.notes, *self.table.columns.notes, *self.reader.notes)

    def batches(self, size: int) -> Iterator[CaseBatch]:
        return (self.batch(first, size) for first in range(0, self.count, size))

    @cached_property
    def _outages(self) -> tuple[np.ndarray, np.ndarray]:
        return as_arrays(self.listed or [NOTHING])

    def batch(self, first: int, size: int) -> CaseBatch:
        """Up to `size` cases from the `first`: each scenario, followed by its outages."""
        table, (labels, branches) = self.table, self._outages
        rows, which = np.divmod(np.arange(first, min(first + size, self.count)), len(labels))
        index = table.labels[rows].rename("scenario")
        if self.listed is not None:
            index = pd.MultiIndex.from_arrays([index, labels[which]], names=["scenario", "outage"])
        values = table.values(slice(rows[0], rows[-1] + 1))
        return CaseBatch(
            index,
            joined_labels(table.outage_labels[rows], labels[which]),
            values[rows - rows[0]] if self.listed else values,
            merged(table.outages[rows], branches[which]),
            rows,
        )


def merged(first: np.ndarray, second: np.ndarray) -> np.ndarray:
    """Each row's distinct branches, and then NO_OUTAGE."""
    if (second == NO_OUTAGE).all():
        return first
    both = distinct(np.hstack([first, second]))
    return both[:, : max(1, (both != NO_OUTAGE).any(axis=0).sum())]


def joined_labels(first: np.ndarray, second: np.ndarray) -> np.ndarray:
    labels = np.where(second == INTACT, first, second)
    both = (first != INTACT) & (labels != first)
    labels[both] = first[both] + " + " + second[both]
    return labels
