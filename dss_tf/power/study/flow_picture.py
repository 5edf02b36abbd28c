"""The picture of a power-flow study: the most loaded branches, and the worst voltages."""

from importlib.util import find_spec
from pathlib import Path
from typing import Any

from PIL import Image, ImageDraw, ImageFont

from dss_tf.power.study import charts
from dss_tf.power.study.findings import Findings
from dss_tf.power.study.wording import counts

SCALE, HEADER = 1.2, 30
ANCHORS = {"start": "lm", "middle": "mm", "end": "rm"}
FONT = "mpl-data/fonts/ttf/DejaVuSans.ttf"  # matplotlib's, which has the letters of most names.


def draw_study(path: Path, extremes: Findings, details: dict[str, Any]) -> None:
    worst = extremes.worst
    drawn = charts.loading_bars(worst), charts.voltage_ranges(extremes, worst)
    size = 2 * charts.WIDTH, HEADER + max(chart.height for chart in drawn)
    image = Image.new("RGB", (round(size[0] * SCALE), round(size[1] * SCALE)), "white")
    pen, file = ImageDraw.Draw(image), Path(str(getattr(find_spec("matplotlib"), "origin", "")))
    small, large = (ImageFont.truetype(str(file.parent / FONT), x * SCALE) for x in (10.5, 14))
    title = f"{charts.short(details['grid'], 40)}: {counts(details)}"
    pen.text((charts.WIDTH * SCALE, 16 * SCALE), title, charts.DARK, large, "mm")
    for number, chart in enumerate(drawn):

        def at(x: float, y: float, left: int = number * charts.WIDTH) -> tuple[float, float]:
            return (left + x) * SCALE, (HEADER + y) * SCALE

        pen.text(at(charts.WIDTH / 2, 16), chart.title, charts.DARK, large, "mm")
        for points, colour, width in chart.lines:
            pen.line([at(*point) for point in points], colour, round(width * SCALE))
        for x, y, text, anchor, colour in chart.texts:
            pen.text(at(x, y), text, colour, small, ANCHORS[anchor])
    image.save(path, compress_level=3)
