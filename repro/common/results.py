"""A script's figures: rows of (dataset, method, metric), with the paper's values beside them.

`published.csv` holds the values of Donon et al. 2020: Tables 1 and 2 as printed, and the data
behind Figures 5 and 8.
"""

import csv
import io
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from functools import cache
from pathlib import Path
from typing import Annotated

import typer

from dss_tf._support.files.atomic import write_text

Key = tuple[str, str, str]
Out = Annotated[Path, typer.Option(help="Where to write. The script replaces its own files.")]
DEFAULT_OUT = Path("results")
COLUMNS = ("dataset", "method", "metric", "value", "published")
INTERVAL_ENDS = (" low", " high")


@cache
def published(source: str) -> dict[Key, str]:
    """As text, since the paper gives some values as bounds: ">0.9999"."""
    with Path(__file__).with_name("published.csv").open(encoding="utf-8") as file:
        return {(row[1], row[2], row[3]): row[4] for row in csv.reader(file) if row[0] == source}


@dataclass
class Results:
    name: str
    values: dict[Key, float] = field(default_factory=dict)

    @classmethod
    def read(cls, out: Path, name: str) -> "Results":
        with (out / f"{name}.csv").open(encoding="utf-8") as file:
            rows = list(csv.reader(file))[1:]
        return cls(name, {(row[0], row[1], row[2]): float(row[3]) for row in rows})

    def add(self, dataset: str, method: str, figures: Mapping[str, float]) -> None:
        self.values |= {(dataset, method, metric): float(x) for metric, x in figures.items()}

    def published(self, dataset: str, method: str, metric: str) -> str:
        # The paper's P and Q stand beside both of our readings of them.
        metric = metric.removesuffix(" flows").removesuffix(" terms")
        return published(self.name).get((dataset, method, metric), "")

    def methods(self, dataset: str) -> list[str]:
        return list(dict.fromkeys(key[1] for key in self.values if key[0] == dataset))

    def write(self, out: Path, markdown: str | None = None) -> None:
        text = io.StringIO()
        writer = csv.writer(text, lineterminator="\n")
        writer.writerow(COLUMNS)
        for key, value in self.values.items():
            paper = self.published(*key).removeprefix(">")  # The column stays numeric.
            writer.writerow([*key, f"{value:.10g}", paper])
        write_text(out / f"{self.name}.csv", text.getvalue())
        if markdown is not None:
            write_text(out / f"{self.name}.md", markdown)
            print(markdown)

    def table(self, dataset: str, labels: Mapping[str, str], methods: Sequence[str]) -> str:
        """One row a metric, and for each method our column, then the paper's if it has one."""
        columns = [["", *labels.values()]]
        for method in methods:
            columns.append([method, *(self._cell(dataset, method, metric) for metric in labels)])
            paper = [self.published(dataset, method, metric) for metric in labels]
            if any(paper):
                columns.append([f"{method}, published", *map(published_cell, labels, paper)])
        return markdown_table(zip(*columns, strict=True))

    def _cell(self, dataset: str, method: str, metric: str) -> str:
        if (dataset, method, metric) not in self.values:
            return "–"
        show = formatter(metric)
        ends = [self.values.get((dataset, method, metric + end)) for end in INTERVAL_ENDS]
        interval = ", ".join(show(end).removesuffix("%") for end in ends if end is not None)
        return show(self.values[dataset, method, metric]) + (f" [{interval}]" if interval else "")


def scientific(value: float) -> str:
    mantissa, _, exponent = f"{value:.1e}".partition("e")
    return f"{mantissa}e{int(exponent)}" if exponent and value else f"{value:g}"


def plain(value: float) -> str:
    return f"{value:,.0f}" if value >= 100 else f"{value:.3g}"


def percent(value: float) -> str:
    """As many decimals as show the distance from 100%, up to six."""
    decimals = next((count for count in range(2, 6) if 1 - value >= 10 ** -(count + 1)), 6)
    return f"{100 * value:.{decimals}f}%"


def formatter(metric: str) -> Callable[[float], str]:
    if metric.startswith("correlation"):
        return percent
    return scientific if metric.startswith(("nrmse", "loss", "relative", "1 - ")) else plain


def published_cell(metric: str, text: str) -> str:
    if not text:
        return "–"
    bound, value = "> " * text.startswith(">"), float(text.removeprefix(">"))
    return bound + (
        f"{value:.2%}" if metric.startswith("correlation") else formatter(metric)(value)
    )


def markdown_table(rows: Iterable[Sequence[str]]) -> str:
    """Padded, so that it also reads well in a terminal."""
    cells = [[cell.replace("|", "\\|") for cell in row] for row in rows]
    widths = [max(3, *map(len, column)) for column in zip(*cells, strict=True)]
    cells.insert(1, ["-" * width for width in widths])
    return "".join("| " + " | ".join(map(str.ljust, row, widths)) + " |\n" for row in cells)
