"""One self-contained HTML page from the scripts' files."""

import base64
from collections.abc import Sequence
from html import escape
from pathlib import Path

from markdown_it import MarkdownIt

from repro.paper.claims import Claim

STYLE = """
body { font: 15px/1.5 system-ui, sans-serif; max-width: 72rem; margin: 2rem auto; padding: 0 1rem; }
table { border-collapse: collapse; margin: 1rem 0; font-size: 13px; }
th, td { border: 1px solid #ccc; padding: 0.25rem 0.6rem; text-align: left; vertical-align: top; }
img { max-width: 100%; }
.yes { color: #06661a; } .no { color: #b00020; }
"""


def page(claims: Sequence[Claim], tables: Sequence[Path], pictures: dict[str, Path]) -> str:
    render = MarkdownIt("js-default").render  # With tables, and with no raw HTML.
    rows = "".join(
        "<tr>"
        + "".join(
            f"<td>{escape(text)}</td>" for text in (c.source, c.statement, c.rule, c.evidence)
        )
        + (
            '<th class="yes">Reproduced</th>'
            if c.reproduced
            else '<th class="no">Not reproduced</th>'
        )
        + "</tr>\n"
        for c in claims
    )
    figures = "".join(
        f'<h2>{escape(title)}</h2><img alt="{escape(title)}" '
        f'src="data:image/png;base64,{base64.b64encode(path.read_bytes()).decode()}">\n'
        for title, path in pictures.items()
    )
    return (
        '<!doctype html><html lang="en"><meta charset="utf-8">'
        f"<title>Deep Statistical Solvers, reproduced</title><style>{STYLE}</style>\n"
        "<h1>Deep Statistical Solvers (Donon et al., NeurIPS 2020), reproduced</h1>\n"
        f"<p>{sum(c.reproduced for c in claims)} of {len(claims)} claims are reproduced. "
        "Ours stands before “against”, and the published figure or the peer's time after it. "
        "P and Q have two readings: branch flows, and the terms of equation 11.</p>\n"
        "<table><tr><th>Source<th>Claim<th>Rule<th>Our figures<th>Verdict</tr>\n"
        f"{rows}</table>\n"
        + "".join(render(path.read_text(encoding="utf-8")) for path in tables)
        + figures
        + "</html>\n"
    )
