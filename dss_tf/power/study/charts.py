"""The two kinds of chart that a report has. Ticks and automatic layout are few, being slow."""

import io
import warnings
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING

import numpy as np
from numpy.typing import ArrayLike

from dss_tf.power.study.wording import short

if TYPE_CHECKING:
    from matplotlib.axes import Axes

ROWS = 15
SAFE, UNSAFE, DARK = "#4477aa", "#cc3311", "#333333"
WIDTH, HEIGHT, HEADER = 6.4, 4.2, 0.4  # Inches: of a chart, and of the line above them all.
STYLE: dict = {
    "text.parse_math": False,  # Users' names are text, even with dollar signs.
    "svg.fonttype": "none",
    "svg.hashsalt": "dss_tf",  # The same study gives the same file.
    "font.size": 8.5,
    "axes.titley": 1.06,
    "axes.axisbelow": True,
    "axes.formatter.useoffset": False,
    "axes.prop_cycle": f"cycler(color={[UNSAFE, SAFE, '#ee7733', '#009988']})",
    "grid.color": "#dddddd",
}


@dataclass(frozen=True)
class Bars:
    """A row an element, with a bar from `low` to `high` and a remark beside it."""

    title: str
    caption: str
    labels: Sequence[str]
    remarks: Sequence[str]
    high: ArrayLike
    low: ArrayLike = 0.0
    is_past: ArrayLike = False
    limits: Iterable[ArrayLike] = ()  # Black marks.
    dots: ArrayLike = np.nan
    span = 0.3, 0.45  # The left edge of its axes and their width, as shares of the chart's.

    def draw(self, axes: "Axes") -> None:
        if not len(rows := np.arange(len(self.labels))):
            axes.text(0.5, 0.5, "None", ha="center")
            axes.set(xticks=[], yticks=[])
            return
        colours = np.where(self.is_past, UNSAFE, SAFE).ravel().tolist()
        # Importing pandapower makes round caps the default, which would lengthen each bar.
        axes.hlines(rows, self.low, self.high, colours, linewidth=10, capstyle="butt")
        for ends in (self.low, self.high):  # A bar with no length still shows.
            axes.scatter(
                np.broadcast_to(ends, len(rows)), rows, 100, colours, marker="|", capstyle="butt"
            )
        for limits in self.limits:
            axes.plot(limits, rows, "|", color=DARK, markersize=14, markeredgewidth=1.5)
        axes.plot(np.broadcast_to(self.dots, len(rows)), rows, "o", color=DARK, mfc="white", ms=4.5)
        beside = axes.get_yaxis_transform()
        for row, (label, remark) in enumerate(zip(self.labels, self.remarks, strict=True)):
            axes.text(-0.02, row, short(label, 28), ha="right", va="center", transform=beside)
            axes.text(1.02, row, short(remark, 24), va="center", transform=beside)
        axes.set(yticks=[], ylim=(max(len(rows), 5) - 0.4, -0.6))
        axes.grid(axis="x")


@dataclass(frozen=True)
class Curves:
    """A step for each value, in their order."""

    title: str
    caption: str
    curves: Mapping[str, ArrayLike]
    limits: Iterable[float] = ()
    labels: Sequence[object] = ()  # Of the steps, which are otherwise counted.
    span = 0.13, 0.82

    def draw(self, axes: "Axes") -> None:
        for name, values in self.curves.items():
            steps = np.append(values, np.asarray(values)[-1:])
            axes.plot(steps, drawstyle="steps-post", label=name, linewidth=1.2)
        for limit in self.limits:
            axes.axhline(limit, color=DARK, linewidth=1, linestyle="--")
        axes.locator_params("x", integer=True)
        if places := range(0, len(self.labels), len(self.labels) // 5 + 1):
            texts = [short(str(self.labels[x])[:19].removesuffix(":00"), 16) for x in places]
            axes.set_xticks(np.add(places, 0.5), [x.replace(" ", "\n", 1) for x in texts])
        above = {"bbox_to_anchor": (0.5, 0.99), "columnspacing": 1}
        axes.legend(loc="lower center", ncols=4, frameon=False, handlelength=1, **above)
        axes.grid(axis="y")


Chart = Bars | Curves


def draw(charts: Sequence[Chart], picture: Path | None = None, heading: str = "") -> str:
    """Two abreast, as SVG. The `picture` is the same as a PNG, under a `heading`."""
    from matplotlib import rc_context, rcParamsDefault
    from matplotlib.figure import Figure

    # A user's own style must not reach the report, nor a warning of letters that the font lacks.
    plain = {name: rcParamsDefault[name] for name in rcParamsDefault if name != "backend"}
    with rc_context(plain | STYLE), warnings.catch_warnings(action="ignore"):
        height = HEADER + HEIGHT * -(-len(charts) // 2)
        figure, svg = Figure((2 * WIDTH, height)), io.StringIO()
        for number, chart in enumerate(charts):
            (row, column), (left, width) = divmod(number, 2), chart.span
            bottom = height - HEADER - HEIGHT * (row + 1) + 0.6
            axes = figure.add_axes(((column + left) / 2, bottom / height, width / 2, 3.15 / height))
            axes.locator_params(nbins=5)
            axes.set_title(chart.title)
            axes.text(0.5, -0.13, chart.caption, ha="center", transform=axes.transAxes)
            chart.draw(axes)
        figure.savefig(svg, format="svg", metadata={"Date": None})
        if picture:
            figure.text(0.5, 1 - 0.3 / height, heading, ha="center", size=12)
            figure.savefig(picture, dpi=110, pil_kwargs={"compress_level": 3})
    return svg.getvalue()[svg.getvalue().index("<svg") :]
