"""`report.html`: one file with no script, which loads nothing. Users' names are escaped."""

from pathlib import Path
from typing import Any

import pandas as pd
from jinja2 import Environment

from dss_tf.power.study import charts, wording
from dss_tf.power.study.findings import Findings

ROWS = 25
PAGE = """<!DOCTYPE html>
<html lang="en">
<head>
<meta charset="utf-8">
<meta name="viewport" content="width=device-width, initial-scale=1">
<meta http-equiv="Content-Security-Policy" content="default-src 'none'; style-src 'unsafe-inline'">
<title>Power-flow study of {{ grid }}</title>
<style>
body { font: 15px/1.45 system-ui, sans-serif; color: #222; max-width: 1320px; margin: auto; padding: 1em 1.5em }
h2 { margin: 1.4em 0 0.3em; border-bottom: 1px solid #ccc }
h1, li, td { overflow-wrap: anywhere }
table { border-collapse: collapse; font-variant-numeric: tabular-nums; font-size: 14px }
th, td { padding: 2px 10px; text-align: left; border-bottom: 1px solid #eee }
.number { text-align: right } td.number { white-space: nowrap }
.past td:first-child { border-left: 4px solid #cc3311 }
.notes { background: #fff6e0; padding: 0.6em 2em }
.charts { display: grid; grid-template-columns: repeat(auto-fit, minmax(min(520px, 100%), 1fr)); gap: 1em; align-items: start }
.wide { overflow-x: auto } svg { width: 100%; max-width: 720px; font-size: 11.5px; break-inside: avoid }
</style>
</head>
<body>
<h1>Power-flow study of {{ grid }}</h1>
<ul>{% for line in headlines %}<li>{{ line }}</li>{% endfor %}</ul>
{% if notes %}<ul class="notes">{% for note in notes %}<li>{{ note }}</li>{% endfor %}</ul>{% endif %}
<div class="charts">
{% for chart in drawn %}
<svg viewBox="0 0 {{ width }} {{ chart.height }}" role="img" aria-label="{{ chart.title }}">
<text x="{{ width / 2 }}" y="18" text-anchor="middle" font-size="15" font-weight="600">{{ chart.title }}</text>
{% for points, colour, stroke in chart.lines -%}
<polyline fill="none" stroke="{{ colour }}" stroke-width="{{ stroke }}" points="{{ listed(points) }}"/>
{% endfor -%}
{% for x, y, text, anchor, colour in chart.texts -%}
<text x="{{ x }}" y="{{ y }}" dy="4" text-anchor="{{ anchor }}" fill="{{ colour }}">{{ text }}</text>
{% endfor -%}
</svg>
{% endfor %}
</div>
{% for title, about, table, marked in tables if table|length %}
<h2>{{ title }}</h2>
<p>{{ about }}</p>
<div class="wide"><table>
<tr>{% for name in table.columns %}<th{% if name not in texts %} class="number"{% endif %}>{{ name }}</th>{% endfor %}</tr>
{% for row in table.to_dict("records") -%}
<tr{% if marked[loop.index0] %} class="past"{% endif %}>{% for name, cell in row.items() %}<td{% if name not in texts %} class="number"{% endif %}>{{ cell }}</td>{% endfor %}</tr>
{% endfor -%}
</table></div>
{% endfor %}
<h2>Settings</h2>
<p>{{ settings }}</p>
</body>
</html>
"""  # noqa: E501
SETTINGS = ("tolerance_pu", "base_mva", "q_limits", "slack", "max_loading", "emergency_rating")


def write_page(
    path: Path,
    findings: Findings,
    worst: pd.DataFrame,
    outages: pd.DataFrame,
    details: dict[str, Any],
) -> None:
    is_bus, ending = charts.is_bus(worst), details.get("table_format", "csv")
    about = (
        "Each element once, in its worst case. Intact is its value in that scenario with nothing "
        f"out, and Scenarios counts those in which it is past its limit. All are in worst.{ending}."
    )
    tables = [
        (title, about, wording.element_rows(own, unit), (own.violation != "").tolist())
        for title, unit, own in (
            ("Branches", "Loading %", worst[~is_bus][:ROWS]),
            ("Voltages", "|V| pu", worst[is_bus][:ROWS]),
        )
    ]
    for title, column, meaning in (
        ("Outages that could not be solved", "failures", "These cases are not checked at all."),
        ("Outages that cause new violations", "new_violations", "New: not in the intact grid."),
        ("Outages that lose load", "lost_load_mw", "In the scenario that loses most."),
        ("Outages that lose generation", "lost_generation_mw", "In the scenario that loses most."),
    ):
        own = outages[outages[column] > 0].sort_values(column, ascending=False, kind="stable")
        about = f"{meaning} There are {len(own):,}, and all are in by_outage.{ending}."
        tables.append((title, about, wording.outage_rows(own[:ROWS]), [False] * ROWS))
    drawn = [charts.loading_bars(worst), charts.voltage_ranges(findings, worst)]
    page = Environment(autoescape=True).from_string(PAGE)
    text = page.render(
        grid=details["grid"],
        headlines=[
            wording.counts(details),
            *wording.outage_lines(outages),
            *wording.losses(details),
        ],
        notes=details.get("notes", ()),
        drawn=[*drawn, *charts.duration_curves(findings)],
        width=charts.WIDTH,
        listed=lambda points: " ".join(f"{x:g},{y:g}" for x, y in points),
        tables=tables,
        texts=wording.TEXTS,
        settings="; ".join(f"{x}: {details[x]}" for x in SETTINGS if details.get(x) is not None),
    )
    path.write_text(text, encoding="utf-8", errors="replace")
