"""The picture of an optimal power flow study: cost, dispatch, prices and congestion."""

import textwrap
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import pandas as pd

from dss_tf.power.model.economics import Economics
from dss_tf.power.read.pandapower_nets import quietly

SHOWN = 12
MAIN, WARM, QUIET = "#4477aa", "#cc6633", "0.85"


class Range:
    """The lowest, highest and mean of each of some quantities, leaving out NaN."""

    def __init__(self, size: int) -> None:
        self.low, self.high = np.full((2, size), np.nan)
        self.total, self.count = np.zeros((2, size))

    def add(self, rows: np.ndarray) -> None:
        self.low = np.fmin(self.low, np.fmin.reduce(rows))
        self.high = np.fmax(self.high, np.fmax.reduce(rows))
        self.total += np.nansum(rows, axis=0)
        self.count += np.isfinite(rows).sum(axis=0)

    def add_at(self, places: np.ndarray, values: np.ndarray) -> None:
        places, values = places[np.isfinite(values)], values[np.isfinite(values)]
        np.fmin.at(self.low, places, values)
        np.fmax.at(self.high, places, values)
        np.add.at(self.total, places, values)
        np.add.at(self.count, places, 1)

    @property
    def mean(self) -> np.ndarray:
        return self.total / np.where(self.count > 0, self.count, np.nan)


class Ranges(NamedTuple):
    cost: Range
    dispatch: Range
    prices: Range


def draw_study(
    path: Path, economics: Economics, ranges: Ranges, limits: pd.DataFrame, details: dict[str, Any]
) -> None:
    import matplotlib
    from matplotlib.figure import Figure

    # Users' names are text, even with dollar signs or with letters that the font lacks.
    plain_text: Any = {"text.parse_math": False, "text.usetex": False}
    with quietly(), matplotlib.rc_context(plain_text):
        figure, ends = Figure((12, 8), layout="constrained"), details["finished_by"]
        cost, dispatch, prices, congestion = figure.subplots(2, 2).flat
        count, buses = details["cases"], economics.grid.buses.index
        _draw_range(
            cost, np.arange(len(ranges.cost.low)) * count / len(ranges.cost.low), ranges.cost
        )
        cost.set(title="Cost of each case", xlabel="Case, in order", ylabel="Currency an hour")
        _draw_range(prices, np.arange(len(buses)), ranges.prices)
        ticks = np.arange(len(buses))[:: -(-len(buses) // SHOWN)]
        prices.set_xticks(ticks, buses[ticks], fontsize=8)
        prices.set(title="Price at each bus: mean and range", xlabel="Bus", ylabel="Currency a MWh")
        _draw_dispatch(dispatch, economics, ranges.dispatch)
        _draw_congestion(congestion, limits[limits.unit == "MVA"][:SHOWN][::-1], count)
        figure.suptitle(
            f"{_short(details['grid'])}. Cases: {count:,}; infeasible: {ends['infeasible']:,}; "
            f"not converged: {ends['failed']:,}"
        )
        figure.savefig(path, dpi=100)


def _short(text: str) -> str:
    text = textwrap.fill(text, 10**6)
    return text if len(text) <= 36 else text[:35] + "…"


def _named(label: str, name: str) -> str:
    return _short(f"{label} ({name})" if name else label)


def _draw_range(axes: Any, places: np.ndarray, values: Range) -> None:
    width = np.clip(250 / len(places), 0.5, 4)
    axes.vlines(places, values.low, values.high, color=MAIN, alpha=0.35, linewidth=width)
    axes.plot(places, values.mean, ".", color=MAIN, markersize=2 * width + 1)


def _draw_dispatch(axes: Any, economics: Economics, powers: Range) -> None:
    shown = np.argsort(-np.nan_to_num(abs(powers.mean)), kind="stable")[:SHOWN][::-1]
    units, rows, mean = economics.units.iloc[shown], np.arange(len(shown)), powers.mean[shown]
    # Files write 9999 or 1e9 for no limit, which would dwarf the rest.
    is_near = units.max_p_mw <= 5 * np.nan_to_num(powers.high).max()
    axes.barh(rows, units.max_p_mw.where(is_near), color=QUIET, label="Upper limit")
    spans = abs(np.stack([mean - powers.low[shown], powers.high[shown] - mean]))
    axes.errorbar(mean, rows, xerr=spans, fmt="o", color=MAIN, label="Mean and range")
    names = economics.grid.devices["name"].iloc[units.device]
    axes.set_yticks(rows, [_named(str(x), name) for x, name in names.items()], fontsize=8)
    axes.set(title="The largest units' dispatch", xlabel="MW")
    axes.legend(loc="lower right", fontsize="small")


def _draw_congestion(axes: Any, limits: pd.DataFrame, count: int) -> None:
    axes.set(title="Branches at their rating, the costliest first", xlabel="Share of the cases (%)")
    if limits.empty:
        axes.text(0.5, 0.5, "No branch reached its rating", ha="center")
        return
    bars = axes.barh(np.arange(len(limits)), 100 * limits.cases / count, color=WARM, alpha=0.8)
    axes.bar_label(
        bars, [f"{x:,.3g} a MVAh" for x in limits.mean_shadow_price], padding=3, fontsize=8
    )
    ends = limits.element + ", " + limits.limit.str.removeprefix("loading_") + " end"
    axes.set_yticks(np.arange(len(limits)), list(map(_named, ends, limits["name"])), fontsize=8)
    axes.set_xlim(0, 120)
    axes.set_xticks(range(0, 101, 20))
