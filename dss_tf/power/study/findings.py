"""What a planner asks of a study: each element's worst case, and what each outage does.

Batches are added in their order, and no figure depends on where they were cut.
"""

from typing import Any, NamedTuple

import numpy as np
import pandas as pd

from dss_tf.power.model.grid import Grid

VIOLATIONS = ("overload", "undervoltage", "overvoltage")
OVERLOAD, UNDERVOLTAGE, OVERVOLTAGE = range(3)
ROUNDING = 1e-9  # A bus that is held exactly at its limit does not violate it.
VOLTAGE_SCALE = 0.1  # Per unit past a limit that ranks with an overload of 100%.
BREACH = np.dtype(
    [
        ("case", "i8"),
        ("element", "i4"),
        ("kind", "i1"),
        ("is_new", "?"),
        ("value", "f8"),
        ("limit", "f8"),
    ]
)
SUMS = ("cases", "failures", "hunting", "no_slack", "violations", "new_violations")


class Measures(NamedTuple):
    """Elements are the branches that are shown, and then the buses."""

    loading: np.ndarray  # [S, branches]
    voltages: np.ndarray  # [S, buses]

    def pick(self, cases: np.ndarray, elements: np.ndarray) -> np.ndarray:
        values, is_bus = np.empty(len(cases)), elements >= self.loading.shape[1]
        values[~is_bus] = self.loading[cases[~is_bus], elements[~is_bus]]
        values[is_bus] = self.voltages[cases[is_bus], elements[is_bus] - self.loading.shape[1]]
        return values


class Limits:
    def __init__(self, grid: Grid) -> None:
        branches, buses = grid.branches[grid.branches.kind != "xward"], grid.buses
        self.labels = np.array([*branches.index, *(f"bus {x}" for x in buses.index)], object)
        self.names = np.array([*branches["name"], *buses["name"]], object)
        normal = branches.limit_percent
        # Of the intact grid, and after an outage.
        self.loading = np.array([normal, branches.get("outage_limit_percent", normal)], float)
        self.low = buses.min_vm_pu.where(buses.min_vm_pu > 0).to_numpy(float)
        self.high = buses.max_vm_pu.where(buses.max_vm_pu != 2).to_numpy(float)  # 2 means none.
        self.branches = len(branches)


def find_breaches(
    limits: Limits, own: Measures, has_outage: np.ndarray, intact: Measures, twins: np.ndarray
) -> np.ndarray:
    """By case and then element. `twins` is each case's row of `intact`."""
    is_over = own.loading > limits.loading[0] + ROUNDING
    if (limits.loading[0] != limits.loading[1]).any():
        is_over[has_outage] = own.loading[has_outage] > limits.loading[1] + ROUNDING
    is_off = (own.voltages < limits.low - ROUNDING) | (own.voltages > limits.high + ROUNDING)
    case, element = np.divmod(np.flatnonzero(np.hstack([is_over, is_off])), len(limits.labels))
    value, before = own.pick(case, element), intact.pick(twins[case], element)
    low = np.r_[np.full(limits.branches, np.nan), limits.low][element]
    highs = np.c_[limits.loading, np.tile(limits.high, (2, 1))]
    is_low, found = value < low, np.empty(len(case), BREACH)
    found["case"], found["element"], found["value"] = case, element, value
    found["kind"] = np.where(is_low, UNDERVOLTAGE, OVERVOLTAGE * (element >= limits.branches))
    found["limit"] = np.where(is_low, low, highs[1 * has_outage[case], element])
    found["is_new"] = ~np.where(
        is_low, before < low - ROUNDING, before > highs[0, element] + ROUNDING
    )
    return found


def excess_percent(breaches: np.ndarray) -> np.ndarray:
    return 100 * abs(breaches["value"] / breaches["limit"] - 1)


def violation_table(
    limits: Limits, breaches: np.ndarray, scenarios: Any, outages: np.ndarray
) -> pd.DataFrame:
    """`scenarios` and `outages` are the labels of each breach."""
    columns = {
        "scenario": scenarios,
        "outage": outages,
        "violation": np.array(VIOLATIONS, object)[breaches["kind"]],
        "element": limits.labels[breaches["element"]],
        "name": limits.names[breaches["element"]],
        "value": breaches["value"],
        "limit": breaches["limit"],
        "excess_percent": excess_percent(breaches),
        "is_new": breaches["is_new"],
    }
    return pd.DataFrame(columns, copy=False)


class Peaks(NamedTuple):
    """Each is `[branches + 2 × buses]`: the highest loadings, then the lowest and highest |V|."""

    severity: np.ndarray  # 1 at the limit. −∞ if no case gave a value.
    value: np.ndarray
    limit: np.ndarray
    intact_value: np.ndarray  # In the same scenario.
    scenario: np.ndarray
    outage: np.ndarray


def find_peaks(
    limits: Limits,
    own: Measures,
    has_outage: np.ndarray,
    intact: Measures,
    twins: np.ndarray,
    labels: tuple[pd.Index, np.ndarray],
) -> Peaks:
    """A bus with no limit is ranked as if it had 0.9 and 1.1."""
    loading, ratings = own.loading, limits.loading[0]
    if (ratings != limits.loading[1]).any():
        loading, ratings = loading / limits.loading[1 * has_outage], np.ones(len(ratings))
    low, high = np.nan_to_num(limits.low, nan=0.9), np.nan_to_num(limits.high, nan=1.1)
    found = (
        _first_peak(loading, 0.0, ratings),
        _first_peak(-own.voltages, -low - VOLTAGE_SCALE, VOLTAGE_SCALE),
        _first_peak(own.voltages, high - VOLTAGE_SCALE, VOLTAGE_SCALE),
    )
    severity, cases = map(np.concatenate, zip(*found, strict=True))
    elements = np.r_[: len(limits.labels), limits.branches : len(limits.labels)]
    each = np.arange(limits.branches)
    return Peaks(
        severity,
        own.pick(cases, elements),
        np.r_[limits.loading[1 * has_outage[cases[each]], each], limits.low, limits.high],
        intact.pick(twins[cases], elements),
        labels[0].to_numpy(object)[cases],
        labels[1][cases],
    )


def _first_peak(values: np.ndarray, zero: Any, unit: Any) -> tuple[np.ndarray, np.ndarray]:
    """Each column's highest severity, and its case.

    It is rounded, so that of cases that differ only by the solver's error, the first is the cause.
    """
    highest = np.fmax.reduce(values, axis=0)
    severity = ((highest - zero) / unit).round(6)
    is_near = values >= np.minimum(highest, zero + unit * (severity - 5e-7))
    return np.fmax(severity, -np.inf), is_near.argmax(axis=0)


class Tally(NamedTuple):
    """Of one batch."""

    scenarios: np.ndarray  # [S]: the number of each case's scenario.
    scenario_labels: pd.Index  # [S]
    outage_labels: np.ndarray
    figures: dict[str, np.ndarray]  # [S] each: the SUMS, extremes, and those when intact.
    breaches: np.ndarray
    peaks: Peaks


class Findings:
    def __init__(self, grid: Grid) -> None:
        self.grid, self.limits = grid, Limits(grid)
        size = len(self.limits.labels)
        blank = np.full(size + len(grid.buses), np.nan)
        text = np.full(len(blank), "", object)
        self.peaks = Peaks(np.full(len(blank), -np.inf), blank, blank, blank, text, text)
        self.counts = {x: np.zeros(size, np.int64) for x in ("scenarios", "cases", "new_cases")}
        self.outages: dict[str, int] = {}
        self.cases_with = dict.fromkeys(("violations", "new_violations", "lost_load_mw"), 0)
        self._by_outage, self._by_scenario = _Reduced(), _Reduced()
        self._last_scenario = np.full(size, -1)

    def add(self, result: Any) -> np.ndarray:
        """Takes a `PowerFlowResult` or its tally. Returns the number of each case's outage."""
        tally: Tally = getattr(result, "tally", result)
        is_worse = tally.peaks.severity > self.peaks.severity
        self.peaks = Peaks(
            *(np.where(is_worse, *x) for x in zip(tally.peaks, self.peaks, strict=True))
        )
        self._count(tally.breaches, tally.scenarios[tally.breaches["case"]])
        which, labels = pd.factorize(tally.outage_labels)
        numbers = np.array([self.outages.setdefault(x, len(self.outages)) for x in labels])[which]
        own = {name: x for name, x in tally.figures.items() if not name.startswith("intact")}
        self._by_outage.add(numbers, own)
        extremes = {
            x: y for x, y in tally.figures.items() if x.endswith(("_pu", "_percent", "_mw"))
        }
        self._by_scenario.add(tally.scenarios, extremes)
        for name in self.cases_with:
            self.cases_with[name] += int((tally.figures[name] > 0).sum())
        return numbers

    def _count(self, breaches: np.ndarray, scenarios: np.ndarray) -> None:
        element, size = breaches["element"], len(self.limits.labels)
        self.counts["cases"] += np.bincount(element, minlength=size)
        self.counts["new_cases"] += np.bincount(element[breaches["is_new"]], minlength=size)
        scenario, element = np.divmod(pd.unique(scenarios * size + element), size)
        is_next = scenario > self._last_scenario[element]  # A scenario may span batches.
        self.counts["scenarios"] += np.bincount(element[is_next], minlength=size)
        np.maximum.at(self._last_scenario, element, scenario)

    @property
    def worst(self) -> pd.DataFrame:
        """A row an element that had a value in some case. Violations come first."""
        limits, peaks = self.limits, self.peaks
        size, buses = len(limits.labels), len(limits.low)
        kinds = np.repeat([OVERLOAD, UNDERVOLTAGE, OVERVOLTAGE], [limits.branches, buses, buses])
        past = np.where(kinds == UNDERVOLTAGE, -1, 1) * (peaks.value - peaks.limit)
        rank = peaks.severity + 1e6 * (past > ROUNDING)
        chosen = np.arange(size)
        chosen[limits.branches :] += buses * (rank[size:] > rank[limits.branches : size])
        columns = {
            "element": limits.labels,
            "name": limits.names,
            "violation": np.where(past > ROUNDING, np.array(VIOLATIONS, object)[kinds], "")[chosen],
            **{x: getattr(peaks, x)[chosen] for x in ("value", "limit", "scenario", "outage")},
            "intact_value": peaks.intact_value[chosen],
            **self.counts,
            "excess_percent": (100 * past / peaks.limit)[chosen],
            "severity": peaks.severity[chosen],
        }
        order = np.argsort(-rank[chosen], kind="stable")[: np.isfinite(rank[chosen]).sum()]
        return pd.DataFrame(columns).iloc[order].reset_index(drop=True).infer_objects()

    @property
    def by_outage(self) -> pd.DataFrame:
        """The gravest first: by failures, then lost load, and then new violations."""
        table = self._by_outage.table().set_axis(pd.Index(list(self.outages), name="outage"))
        table = table.astype(dict.fromkeys(SUMS, int))
        table.insert(2, "diverged", table.failures - table.hunting - table.no_slack)
        keys = ["failures", "lost_load_mw", "new_violations", "lost_generation_mw"]
        return table.sort_values(keys, ascending=False, kind="stable")

    @property
    def by_scenario(self) -> pd.DataFrame:
        """The extremes over each scenario's cases, and of its intact grid."""
        return self._by_scenario.table()


class _Reduced:
    """Sums, minima or maxima by a number that grows."""

    def __init__(self) -> None:
        self.columns, self.size = dict[str, np.ndarray](), 0

    def add(self, numbers: np.ndarray, figures: dict[str, np.ndarray]) -> None:
        self.size = max(self.size, numbers.max() + 1)
        for name, values in figures.items():
            own, start = self.columns.get(name, np.zeros(0)), 0 if name in SUMS else np.nan
            if len(own) < self.size:
                own = self.columns[name] = np.r_[own, np.full(self.size, start, float)]
            reduce = np.add if name in SUMS else np.fmin if "min_" in name else np.fmax
            reduce.at(own, numbers, values.astype(float))

    def table(self) -> pd.DataFrame:
        return pd.DataFrame({name: own[: self.size] for name, own in self.columns.items()})
