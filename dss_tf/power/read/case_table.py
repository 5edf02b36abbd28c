"""The cases of a study: every scenario with every outage, batch by batch."""

import os
from collections.abc import Iterable, Iterator
from typing import NamedTuple, TypeAlias

import numpy as np
import pandas as pd

from dss_tf.errors import InputError
from dss_tf.power.model.grid import NO_OUTAGE, Grid
from dss_tf.power.read.outage_lists import INTACT, NOTHING, OutageReader, as_arrays
from dss_tf.power.read.scenario_tables import read_scenarios

MAX_CASES = 100_000_000
ScenarioSource: TypeAlias = pd.DataFrame | str | os.PathLike[str] | None
OutageSource = str | os.PathLike[str] | int | Iterable[object] | None


class CaseBatch(NamedTuple):
    index: pd.Index  # Scenarios, or (scenario, outage) pairs if outages were given.
    outage_labels: np.ndarray  # [S]: all that is out in each case.
    values: np.ndarray  # [S, columns]: one column for each of the table's targets.
    outages: np.ndarray  # [S, any]: distinct branches, or codes if `switching`; then NO_OUTAGE.
    scenarios: np.ndarray = np.zeros(0, int)  # [S]: each case's row of the table, from 0.


class CaseTable:
    """Checks the headings and the outages when it is made. Its batches can be read once.

    Only a caller that asks for `switching` gets outages of other elements than branches, and
    columns for taps, shunts, DC lines and in_service. For any other, they are refused by name.
    """

    def __init__(
        self,
        grid: Grid,
        scenarios: ScenarioSource = None,
        outages: OutageSource = None,
        *,
        switching: bool = False,
        also: Iterable[str] = (),
    ) -> None:
        self.table = read_scenarios(scenarios, grid, switching)
        self.reader, self.listed = OutageReader(grid, switching), None
        if outages is not None or also:
            self.listed = self.reader.read([] if outages is None else outages, also)
        self.count = self.table.count * len(self.listed or [NOTHING])
        if self.count > MAX_CASES:
            raise InputError(f"The study has {self.count:,} cases; the limit is {MAX_CASES:,}.")
        self.grid = grid

    @property
    def notes(self) -> tuple[str, ...]:
        """Reading the batches may add some."""
        return (*self.grid.notes, *self.table.notes, *self.reader.notes)

    def batches(self, size: int) -> Iterator[CaseBatch]:
        """Up to `size` cases at a time, each scenario followed by its outages."""
        labels, branches = as_arrays(self.listed or [NOTHING])
        done = 0
        for block in self.table.blocks:
            total = len(block.labels) * len(labels)
            for first in range(0, total, size):
                rows, which = np.divmod(np.arange(first, min(first + size, total)), len(labels))
                index = block.labels[rows].rename("scenario")
                if self.listed is not None:
                    index = pd.MultiIndex.from_arrays(
                        [index, labels[which]], names=["scenario", "outage"]
                    )
                own = rows if self.listed else slice(first, first + size)
                yield CaseBatch(
                    index,
                    _joined(block.outage_labels[rows], labels[which]),
                    block.values[own],
                    _merged(block.outages[rows], branches[which]),
                    done + rows,
                )
            done += len(block.labels)


def _merged(first: np.ndarray, second: np.ndarray) -> np.ndarray:
    """Each row's distinct branches, and then NO_OUTAGE."""
    if (second == NO_OUTAGE).all():
        return first
    both = -np.sort(-np.hstack([first, second]))
    both[:, 1:][both[:, 1:] == both[:, :-1]] = NO_OUTAGE
    both = -np.sort(-both)
    return both[:, : max(1, (both != NO_OUTAGE).any(axis=0).sum())]


def _joined(first: np.ndarray, second: np.ndarray) -> np.ndarray:
    labels = np.where(second == INTACT, first, second)
    both = (first != INTACT) & (labels != first)
    labels[both] = first[both] + " + " + second[both]
    return labels
