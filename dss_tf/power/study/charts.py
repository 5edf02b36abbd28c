"""A study's charts, as plain shapes that become SVG in its page and pixels in its picture.

Importing matplotlib and drawing with it would take longer than solving a year of hours.
"""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from typing import Any

import numpy as np
import pandas as pd

from dss_tf.power.read.outage_lists import INTACT
from dss_tf.power.study.findings import Findings

ROWS_SHOWN, CURVE_POINTS = 15, 400
SAFE, UNSAFE, DARK, FAINT = "#4477aa", "#cc3311", "#333333", "#dddddd"
WIDTH, TOP, ROW, LABELS = 640, 34, 22, 200
Scale = Callable[[Any], Any]


@dataclass
class Chart:
    title: str
    height: int
    lines: list[tuple[list[tuple[float, float]], str, float]] = field(default_factory=list)
    texts: list[tuple[float, float, str, str, str]] = field(default_factory=list)

    def line(self, x: Sequence, y: Sequence, colour: str = DARK, width: float = 1) -> None:
        points = np.round(np.transpose(np.broadcast_arrays(x, y)), 1)
        if np.isfinite(points).all():
            self.lines.append((list(map(tuple, points.tolist())), colour, width))

    def text(
        self, x: float, y: float, text: str, anchor: str = "start", colour: str = DARK
    ) -> None:
        self.texts.append((round(x, 1), round(y, 1), text, anchor, colour))


def short(text: object, width: int) -> str:
    text = "".join(letter for letter in " ".join(str(text).split()) if letter.isprintable())
    return text if len(text) <= width else text[: width - 1] + "…"


def _axis(low: float, high: float, start: float, end: float) -> tuple[Scale, np.ndarray]:
    """A scale, and round ticks, which span the values."""
    rough = max(high - low, 1e-3) / 6
    power = 10 ** np.floor(np.log10(rough))
    step = power * next(x for x in (1, 2, 5, 10) if x * power >= rough)
    first = np.floor(low / step + 1e-9)
    ticks = step * np.arange(first, max(np.ceil(high / step - 1e-9), first + 1) + 1)
    return lambda x: start + (end - start) * (x - ticks[0]) / (ticks[-1] - ticks[0]), ticks


def _rows(
    title: str, table: pd.DataFrame, span: tuple[float, float], right: int, caption: str
) -> tuple[Chart, Scale, np.ndarray]:
    chart, bottom = Chart(title, TOP + ROW * len(table) + 46), TOP + ROW * len(table)
    x, ticks = _axis(*span, LABELS, WIDTH - right)
    for tick in ticks:
        chart.line([x(tick)] * 2, [TOP, bottom], FAINT)
        chart.text(x(tick), bottom + 11, f"{tick:g}", "middle")
    chart.text(WIDTH / 2, bottom + 32, caption, "middle")
    heights = TOP + ROW * (np.arange(len(table)) + 0.5)
    for y, label, name in zip(heights, table.element, table["name"], strict=True):
        own = f"{short(label, 14)} ({name})" if name and name not in label else label
        chart.text(LABELS - 8, y, short(own, 28), "end")
    return chart, x, heights


def _empty(title: str, cause: str) -> Chart:
    chart = Chart(title, 80)
    chart.text(WIDTH / 2, 50, cause, "middle")
    return chart


def is_bus(worst: pd.DataFrame) -> np.ndarray:
    return np.array([label.startswith("bus ") for label in worst.element], bool)


def loading_bars(worst: pd.DataFrame) -> Chart:
    title, shown = (
        "Most loaded branches, each in its worst case",
        worst[~is_bus(worst)][:ROWS_SHOWN],
    )
    if shown.empty:
        return _empty(title, "No branch has a rating, or no case converged")
    caption = "Loading (%). White mark: the intact grid. Black mark: the limit."
    span = 0, max(shown.value.max(), shown.limit.max())
    chart, x, heights = _rows(title, shown, span, 150, caption)
    for y, row in zip(heights, shown.itertuples(), strict=True):
        chart.line([x(0), x(row.value)], [y, y], UNSAFE if row.violation else SAFE, 14)
        chart.line([x(row.limit)] * 2, [y - 9, y + 9], DARK, 2)
        if row.outage != INTACT:
            chart.line([x(row.intact_value)] * 2, [y - 5, y + 5], "#ffffff", 3)
        cause = row.scenario if row.outage == INTACT else f"{row.outage} out"
        chart.text(x(max(row.value, row.limit)) + 6, y, short(f"{row.value:.0f}%, {cause}", 26))
    return chart


def voltage_ranges(findings: Findings, worst: pd.DataFrame) -> Chart:
    title, shown = "Voltages furthest from their band", worst[is_bus(worst)][:ROWS_SHOWN]
    if shown.empty:
        return _empty(title, "No case converged")
    limits = findings.limits
    rows = pd.Index(limits.labels[limits.branches :]).get_indexer(shown.element)
    ranges = findings.peaks.value[limits.branches :].reshape(2, -1)[:, rows]
    bands = np.array([limits.low[rows], limits.high[rows]])
    span = np.nanmin([ranges, bands]), np.nanmax([ranges, bands])
    caption = "|V| per unit, lowest to highest over all cases. Black marks: the limits."
    chart, x, heights = _rows(title, shown, span, 110, caption)
    for y, (low, high), band, is_past in zip(
        heights, ranges.T, bands.T, shown.violation, strict=True
    ):
        chart.line([x(low) - 1.5, x(high) + 1.5], [y, y], UNSAFE if is_past else SAFE, 10)
        for limit in band:
            chart.line([x(limit)] * 2, [y - 9, y + 9], DARK, 2)
        chart.text(WIDTH - 100, y, f"{low:.3f} to {high:.3f}")
    return chart


def sorted_curves(
    title: str, caption: str, curves: Sequence[tuple[str, str, np.ndarray]], limits: np.ndarray
) -> Chart:
    """Each curve has a name, a colour and sorted values. A limit that all share is drawn."""
    curves = [(*own, values[np.isfinite(values)]) for *own, values in curves]  # type: ignore[misc]
    if not (curves := [curve for curve in curves if len(curve[2])]):
        return _empty(title, "There are no values")
    chart, left, bottom = Chart(title, 330), 56, 280
    every = np.concatenate([limits, *(values for *_, values in curves)])
    y, heights = _axis(every.min(), every.max(), bottom, TOP + 26)
    count = max(len(values) for *_, values in curves)
    for tick in heights:
        chart.line([left, WIDTH - 20], [y(tick)] * 2, FAINT)
        chart.text(left - 6, y(tick), f"{tick:g}", "end")
    places = left + (WIDTH - 20 - left) / count * np.arange(count + 1)
    for tick in _axis(0, max(count, 6), 0, 1)[1].round().astype(int):
        if tick <= count:
            chart.text(float(places[tick]), bottom + 12, f"{tick:,}", "middle")
    chart.text(WIDTH / 2, bottom + 34, caption, "middle")
    for limit in limits:
        chart.line([left, WIDTH - 20], [y(limit)] * 2)
        chart.text(WIDTH - 22, y(limit) - 8, "limit", "end")
    for number, (name, colour, values) in enumerate(curves):
        # The ends of a duration curve matter most, so the points crowd there.
        share = (1 - np.cos(np.linspace(0, np.pi, CURVE_POINTS))) / 2
        at = np.unique((share * (len(values) - 1)).round().astype(int))
        steps = np.stack([places[at], places[at + 1]], axis=1).ravel()
        chart.line(steps.tolist(), y(values[at].repeat(2)).tolist(), colour, 2)
        chart.text(left + 145 * number, TOP + 6, f"— {name}", colour=colour)
    return chart


def duration_curves(findings: Findings) -> list[Chart]:
    """How many scenarios lie beyond each value, and how many buses."""
    table, limits = findings.by_scenario, findings.limits
    has_outages = set(findings.outages) != {INTACT}

    def curves(
        name: str, column: str, colours: tuple[str, str]
    ) -> list[tuple[str, str, np.ndarray]]:
        sign = 1 if "min" in column else -1
        after, intact = (sign * np.sort(sign * table[x + column]) for x in ("", "intact_"))
        both = [(f"{name}, any outage", colours[0], after), (f"{name}, intact", colours[1], intact)]
        return both if has_outages else [(name, colours[1], intact)]

    def shared(*rows: np.ndarray) -> np.ndarray:
        return np.array([row[0] for row in rows if len(row) and (row == row[0]).all()])

    band, along = shared(limits.low, limits.high), "Scenarios (hours), the worst first"
    low, high = findings.peaks.value[limits.branches :].reshape(2, -1)
    profile = [("Lowest", UNSAFE, np.sort(low)), ("Highest", SAFE, np.sort(high))]
    charts = [
        sorted_curves(
            "Every bus's extreme voltages (per unit)", "Buses, in rising order", profile, band
        )
    ]
    if len(table) > 1:
        loading = curves("Highest", "max_loading_percent", (UNSAFE, SAFE))
        voltage = curves("Lowest", "min_vm_pu", (UNSAFE, SAFE))
        voltage += curves("Highest", "max_vm_pu", ("#ee7733", "#009988"))
        losses, limit = curves("Losses", "losses_mw", (UNSAFE, SAFE)), shared(*limits.loading)
        charts[:0] = [
            sorted_curves("Duration curve of the loading (%)", along, loading, np.unique(limit)),
            sorted_curves("Duration curve of the voltage (per unit)", along, voltage, band),
            sorted_curves("Duration curve of the losses (MW)", along, losses, np.zeros(0)),
        ]
    return charts
