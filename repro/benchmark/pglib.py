"""PGLib-OPF's cases, against the costs that its authors published from Ipopt."""

import re
import warnings
from collections.abc import Iterator
from pathlib import Path

import dss_tf
from dss_tf.power.read.grids import pglib_file

ROW = re.compile(r"^\| (pglib_opf_\w+) \| (\d+) \| \d+ \| [^|]+ \| ([\d.e+]+) \|", re.MULTILINE)


def published_costs(most_buses: int) -> dict[str, float]:
    baseline = Path(pglib_file("pglib_opf_case14_ieee")).with_name("BASELINE.md")
    rows = ROW.findall(baseline.read_text(encoding="utf-8").replace("\\_", "_"))
    return {name: float(cost) for name, buses, cost in rows if int(buses) <= most_buses}


def sweep(most_buses: int) -> Iterator[tuple[str, dict[str, float]]]:
    for name, published in published_costs(most_buses).items():
        with warnings.catch_warnings(action="ignore"):
            result = dss_tf.solve_opf(name, threads=1)
        figures = {"cost": result.cost.iloc[0], "iterations": result.iterations.iloc[0]}
        yield name, figures | {"relative excess": figures["cost"] / published - 1}
