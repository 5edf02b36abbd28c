"""What a planner asks of a study: each element's worst case, and what each outage does.

Batches are added in their order, and no figure depends on where they were cut.
"""

from functools import cached_property
from typing import NamedTuple

import numpy as np
import pandas as pd

from dss_tf.power.flow.limits import Limits
from dss_tf.power.study.totals import Totals

COUNTED = ("violations", "new_violations", "lost_load_mw")


class Tally(NamedTuple):
    """Of one batch."""

    scenarios: np.ndarray  # [S]: each case's row of the scenario table.
    outage_labels: np.ndarray
    figures: dict[str, np.ndarray]  # [S] each: the columns of `by_outage`.
    extremes: dict[str, np.ndarray]  # Some of those, and the same with nothing out.
    breaches: np.ndarray
    peaks: np.ndarray


class Findings:
    def __init__(self, limits: Limits, scenarios: pd.Index) -> None:
        self.limits, self.scenarios, self.totals = limits, scenarios, Totals()

    def add(self, tally: Tally) -> np.ndarray:
        """Returns the breaches, with the study's numbers for their scenarios and outages."""
        totals, outages = self.totals, self.totals.numbers_of(tally.outage_labels)
        breaches, peaks = tally.breaches.copy(), tally.peaks.copy()
        for own in (breaches, peaks):
            own["scenario"], own["outage"] = (
                tally.scenarios[own["scenario"]],
                outages[own["outage"]],
            )
        kept = totals.arrays.setdefault("peaks", peaks)
        is_worse = peaks["severity"] > kept["severity"]
        kept[is_worse] = peaks[is_worse]
        self._count(breaches)
        totals.reduce("outage", outages, tally.figures)
        totals.reduce("scenario", tally.scenarios, tally.extremes)
        totals.sum(**{f"with_{x}": (tally.figures[x] > 0).sum() for x in COUNTED})
        if len(failed := np.flatnonzero(tally.figures["failures"])):
            totals.note_failures(
                self.scenarios[tally.scenarios[failed]], tally.outage_labels[failed]
            )
        return breaches

    def _count(self, breaches: np.ndarray) -> None:
        size, arrays, checks = len(self.limits.elements), self.totals.arrays, breaches["check"]
        last = arrays.setdefault("last_scenario", np.full(size, -1))  # One may span batches.
        scenario, check = np.divmod(pd.unique(breaches["scenario"] * np.int64(size) + checks), size)
        counted = check[scenario > last[check]], checks, checks[breaches["is_new"]]
        self.totals.sum(counts=np.array([np.bincount(x, minlength=size) for x in counted]))
        np.maximum.at(last, check, scenario)

    @property
    def worst(self) -> pd.DataFrame:
        """Indexed by check."""
        limits, peaks = self.limits, self.totals.arrays["peaks"]
        is_past = peaks["severity"] > limits.thresholds
        rank = peaks["severity"] + 1e6 * is_past
        checks = np.flatnonzero(np.where(limits.is_unit, is_past, np.isfinite(rank)).any(axis=0))
        checks = checks[np.argsort(-rank.max(axis=0)[checks], kind="stable")]
        sides = rank.argmax(axis=0)[checks]
        own, counts = peaks[sides, checks], self.totals.arrays["counts"][:, checks]
        table = plain(self._described(own, sides, checks))
        table = table[["element", "name", "violation", "value", "limit", "scenario", "outage"]]
        return table.set_axis(checks).assign(
            violation=np.where(is_past[sides, checks], table.violation, ""),
            intact_value=own["intact_value"],
            **dict(zip(("scenarios", "cases", "new_cases"), counts, strict=True)),
            excess_percent=own["excess"],
            severity=own["severity"],
            quantity=limits.quantities[checks],
        )

    def violations(self, breaches: np.ndarray) -> pd.DataFrame:
        table = self._described(breaches, breaches["side"], breaches["check"])
        table["excess_percent"], table["is_new"] = breaches["excess"], breaches["is_new"]
        return table

    def _described(self, own: np.ndarray, sides: np.ndarray, checks: np.ndarray) -> pd.DataFrame:
        """Texts are categories, since there may be millions of rows."""
        limits = self.limits
        columns = {
            "scenario": self._scenario_labels[own["scenario"]],
            "outage": pd.Categorical.from_codes(own["outage"], pd.Index(list(self.totals.outages))),
            "violation": limits.violations[sides.astype(int) * len(limits.elements) + checks],
            "element": limits.elements[checks],
            "name": limits.names[checks],
        }
        return pd.DataFrame(columns | {x: own[x] for x in ("value", "limit")}, copy=False)

    @cached_property
    def _scenario_labels(self) -> pd.Categorical:
        return pd.Categorical.from_codes(*self.scenarios.factorize())

    @property
    def by_outage(self) -> pd.DataFrame:
        keys = ["failures", "lost_load_mw", "new_violations", "lost_generation_mw"]
        return self.totals.by_outage(keys)


def plain(table: pd.DataFrame) -> pd.DataFrame:
    """With no categories."""
    return table.astype(
        {x: y.cat.categories.dtype for x, y in table.items() if y.dtype == "category"}
    )
