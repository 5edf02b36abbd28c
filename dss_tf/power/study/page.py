"""`report.html`: one file with no script, which loads nothing. Users' names are escaped."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import NamedTuple

import pandas as pd
from jinja2 import Environment

from dss_tf.power.study.charts import Chart, draw
from dss_tf.power.study.wording import as_words, short

TEMPLATE = """<!DOCTYPE html>
<html lang="en">
<head>
<meta charset="utf-8">
<meta name="viewport" content="width=device-width, initial-scale=1">
<meta http-equiv="Content-Security-Policy" content="default-src 'none'; style-src 'unsafe-inline'">
<title>{{ page.kind }} of {{ page.grid }}</title>
<style>
body { font: 15px/1.45 system-ui, sans-serif; color: #222; max-width: 1320px; margin: auto;
  padding: 1em 1.5em; overflow-wrap: anywhere }
h2 { margin: 1.4em 0 0.3em; border-bottom: 1px solid #ccc }
table { border-collapse: collapse; font-variant-numeric: tabular-nums; font-size: 14px }
th, td { padding: 2px 10px; text-align: right; border: 0; border-bottom: 1px solid #eee }
.notes { background: #fff6e0; padding: 0.6em 2em }
.wide { overflow-x: auto; overflow-wrap: normal }
svg { width: 100%; min-width: 900px; height: auto }
</style>
</head>
<body>
<h1>{{ page.kind }} of {{ page.grid }}</h1>
<ul>{% for line in page.headlines %}<li>{{ line }}</li>{% endfor %}</ul>
{% if page.notes %}<ul class="notes">{% for x in page.notes %}<li>{{ x }}</li>{% endfor %}</ul>
{% endif %}{% for svg in drawn %}<div class="wide">{{ svg|safe }}</div>{% endfor %}
{% for title, about, table in page.sections if table|length %}
<h2>{{ title }}</h2>
<p>{{ about }}</p>
<div class="wide">{{ as_words(table[:25]).to_html(index=False, border=0, escape=True)|safe }}</div>
{% endfor %}
<h2>Settings</h2>
<p>{% for name, x in page.settings.items() if x is not none %}{{ name }}: {{ x }}. {% endfor %}</p>
</body>
</html>
"""


class Section(NamedTuple):
    title: str
    about: str
    table: pd.DataFrame  # Its first rows are shown. With none, the section is left out.


@dataclass(frozen=True)
class Page:
    kind: str
    grid: str
    headlines: Sequence[str]
    notes: Sequence[str]
    overview: Sequence[Chart]  # These are also `overview.png`, under the first headline.
    charts: Sequence[Chart]
    sections: Sequence[Section]
    settings: Mapping[str, object]

    def write(self, folder: Path) -> None:
        heading = f"{short(self.grid, 40)}: {self.headlines[0]}"
        drawn = [draw(self.overview, folder / "overview.png", heading)]
        drawn += [draw(self.charts)] if self.charts else []
        template = Environment(autoescape=True).from_string(TEMPLATE)
        text = template.render(page=self, drawn=drawn, as_words=as_words)
        (folder / "report.html").write_text(text, encoding="utf-8", errors="replace")
