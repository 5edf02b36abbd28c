"""The picture of a power-flow study: the most loaded branches, and each bus's range of voltage."""

import textwrap
from pathlib import Path
from typing import Any

import numpy as np

from dss_tf.power.formats.outage_lists import INTACT
from dss_tf.power.formats.pandapower_network import quietly
from dss_tf.power.network import Network

BRANCHES_SHOWN = 15
SAFE, UNSAFE, QUIET = "#4477aa", "#cc3311", "0.2"


class Extremes:
    """Over all the cases so far."""

    def __init__(self, network: Network) -> None:
        self.network = network
        self.lowest, self.highest = np.full((2, len(network.buses)), np.nan)
        self.loading, self.intact_loading = np.full((2, len(network.branches)), -np.inf)
        self.causes = np.full(len(network.branches), "", object)

    def add(self, result: Any) -> None:
        voltages, table = result.vm_pu.to_numpy(), result.loading_percent
        self.lowest = np.fmin(self.lowest, np.fmin.reduce(voltages))
        self.highest = np.fmax(self.highest, np.fmax.reduce(voltages))
        places = self.network.branches.index.get_indexer(table.columns)
        loading = np.nan_to_num(table.to_numpy(), nan=-np.inf)
        intact = loading[result.outage_labels == INTACT].max(axis=0, initial=-np.inf)
        self.intact_loading[places] = np.maximum(self.intact_loading[places], intact)
        worse = np.flatnonzero(loading.max(axis=0) > self.loading[places])
        cases = loading[:, worse].argmax(axis=0)
        self.loading[places[worse]] = loading[cases, worse]
        scenarios, outages = result.index.get_level_values(0)[cases], result.outage_labels[cases]
        self.causes[places[worse]] = [
            f"{scenario}" + f", {outage} out" * (outage != INTACT)
            for scenario, outage in zip(scenarios, outages, strict=True)
        ]


def draw_study(path: Path, extremes: Extremes, details: dict[str, Any]) -> None:
    import matplotlib
    from matplotlib.figure import Figure

    # Users' names are text, even with dollar signs or with letters that the font lacks.
    plain_text: Any = {"text.parse_math": False, "text.usetex": False}
    with quietly(), matplotlib.rc_context(plain_text):
        figure = Figure((12, 5.2), layout="constrained")
        loading_axes, voltage_axes = figure.subplots(1, 2)
        _draw_loading(loading_axes, extremes)
        _draw_voltages(voltage_axes, extremes)
        figure.suptitle(
            f"{_short(details['grid'], 50)}. Cases: {details['cases']:,}; "
            f"with violations: {details['cases_with_violations']:,}; "
            f"with lost load: {details['cases_with_lost_load']:,}; "
            f"not converged: {details['finished_by']['failed']:,}"
        )
        figure.savefig(path, dpi=110)


def _short(text: str, width: int) -> str:
    text = textwrap.fill(text, 10**6)
    return text if len(text) <= width else text[: width - 1] + "…"


def _draw_loading(axes: Any, extremes: Extremes) -> None:
    axes.set(title="Most loaded branches, each in its worst case", xlabel="Loading (%)")
    shown = np.argsort(-extremes.loading, kind="stable")[:BRANCHES_SHOWN]
    shown = shown[extremes.loading[shown] >= 0][::-1]
    if not len(shown):
        axes.text(0.5, 0.5, "No branch has a rating, or no case converged", ha="center")
        return
    branches, worst, rows = (
        extremes.network.branches.iloc[shown],
        extremes.loading[shown],
        np.arange(len(shown)),
    )
    bars = axes.barh(rows, worst, color=np.where(worst > 100, UNSAFE, SAFE), alpha=0.8)
    axes.bar_label(bars, [_short(x, 34) for x in extremes.causes[shown]], padding=3, fontsize=8)
    intact = extremes.intact_loading[shown]
    if (intact >= 0).any() and (intact != worst).any():
        axes.plot(intact, rows, "D", color=QUIET, markersize=4, label="Intact grid")
        axes.legend(loc="lower right", fontsize="small")
    names = [f"{label} ({name})" if name else label for label, name in branches["name"].items()]
    axes.set_yticks(rows, [_short(name, 34) for name in names], fontsize=8)
    axes.axvline(100, color=QUIET, linewidth=1, linestyle="--")
    axes.set_xlim(0, max(105, 1.5 * worst.max()))


def _draw_voltages(axes: Any, extremes: Extremes) -> None:
    buses, low, high = extremes.network.buses, extremes.lowest, extremes.highest
    places = np.arange(len(buses))
    outside = (low < buses.min_vm_pu - 1e-9) | (high > buses.max_vm_pu + 1e-9)
    colours = np.where(outside, UNSAFE, SAFE)
    axes.vlines(places, low, high, colors=colours, linewidth=np.clip(250 / len(buses), 0.4, 4))
    for ends in (low, high):
        axes.scatter(places, ends, np.clip(1000 / len(buses), 2, 20), colours, linewidths=0)
    for limits in (
        buses.min_vm_pu.where(buses.min_vm_pu > 0),
        buses.max_vm_pu.where(buses.max_vm_pu < 2),
    ):
        axes.step(places, limits, where="mid", color=QUIET, linewidth=1, linestyle="--")
    ticks = places[:: -(-len(buses) // 12)]
    axes.set_xticks(ticks, buses.index[ticks], fontsize=8)
    axes.set(
        title="Range of each bus's voltage, and its limits", xlabel="Bus", ylabel="|V| (per unit)"
    )
