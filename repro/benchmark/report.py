"""The table and the plot of `repro.speed`."""

from collections.abc import Callable
from pathlib import Path
from typing import Any

from repro.common import plotting
from repro.common.results import INTERVAL_ENDS, Results, markdown_table, plain, scientific
from repro.common.timing import processor_name

Columns = dict[str, tuple[str, Callable[[float], str]]]
MEMORY: Columns = {"memory mb": ("Memory (MB)", lambda value: f"{value:.1f}")}
#: By the end of a task's name: a title, and the columns beside the time.
TABLES: dict[str, tuple[str, Columns]] = {
    " to 1e-8": (
        "One Poisson system of this many nodes, to a relative residual of 1e-8",
        {
            "iterations": ("Iterations", plain),
            "residual": ("Residual", scientific),
            **MEMORY,
            "degree": ("Degree", plain),
        },
    ),
    " to 1e-3": (
        "One Poisson system, to an error of 1e-3",
        {"iterations": ("Iterations", plain), "relative error": ("Error", scientific)},
    ),
    ", no outages": (
        "An hour of a year on a radial grid, to 1e-8 per unit",
        {
            "scenarios a second": ("Hours a second", plain),
            "largest difference": ("From ours (per unit)", scientific),
        },
    ),
    ", outages": (
        "A scenario with outages, to 1e-8 per unit",
        {
            "scenarios a second": ("Scenarios a second", plain),
            "scenarios": ("Scenarios", plain),
            "converged": ("Converged", plain),
            "largest difference": ("From ours (per unit)", scientific),
        },
    ),
    "": (
        "The paper's networks: an instance, a scenario or a training sample",
        {
            "relative error": ("Error", scientific),
            "first call ms": ("First call (ms)", plain),
            **MEMORY,
            "share of peak": ("Of peak FLOP/s", lambda value: f"{value:.1%}"),
        },
    ),
}
#: By the horizontal axis: each panel's metric, label, title and the contenders that it leaves out.
PANELS = {
    "nodes": [
        ("time ms", "Time (ms)", "One Poisson system on one core", ()),
        ("relative error", "Error against spsolve", "What that time buys", ("spsolve", "Keras")),
    ],
    "unknowns": [
        ("time ms", "Time (ms)", "To a residual of 1e-8, set-up included", ()),
        ("iterations", "Iterations", "Iterations to 1e-8", ("spsolve",)),
    ],
}


def _table(results: Results, ending: str) -> str:
    (title, columns), values, shown = TABLES[ending], results.values, None
    rows = [["Task", "Contender", "Median (ms)", "Quartiles", *(x for x, _ in columns.values())]]
    for task, contender in [key[:2] for key in values if key[2] == "time ms"]:
        if next(filter(task.endswith, TABLES)) != ending:
            continue
        low, median, high = (
            plain(values[task, contender, f"time ms{end}"]) for end in (" low", "", " high")
        )
        others = [
            show(values[task, contender, metric]) if (task, contender, metric) in values else ""
            for metric, (_, show) in columns.items()
        ]
        label = "" if task == shown else task.removesuffix(ending)
        rows.append([label, contender, median, f"{low} to {high}", *others])
        shown = task
    return f"### {title}\n\n{markdown_table(rows)}\n" if shown else ""


def markdown(results: Results) -> str:
    values = results.values
    facts = [f"Processor: {processor_name()}."]
    if peak := values.get(("machine", "one core", "peak gflops")):
        facts.append(f"One core's measured peak is {peak:.0f} GFLOP/s in float32.")
    if rates := [f"{key[1]}: {x:.1f}" for key, x in values.items() if key[2] == "samples a second"]:
        facts.append(f"Training samples a second on one core: {'; '.join(rates)}.")
    tables = "".join(_table(results, ending) for ending in sorted(TABLES))
    return f"## Speed\n\n{tables}{' '.join(facts)}\n"


def _draw(
    axes: Any, results: Results, size: str, metric: str, skipped: tuple[str, ...] = ()
) -> None:
    """A curve for each contender, over the tasks that have the metric `size`. Ours come first."""
    values = results.values
    for place, name in enumerate(dict.fromkeys(key[1] for key in values if key[2] == size)):
        tasks = [key[0] for key in values if key[1:] == (name, size)]
        if not name.startswith(skipped):
            x, y = ([values[task, name, own] for task in tasks] for own in (size, metric))
            axes.plot(x, y, "o-", color=f"C{place}", label=name, linewidth=1.2 if place else 3)
            if metric == "time ms":
                ends = ([values[t, name, metric + end] for t in tasks] for end in INTERVAL_ENDS)
                axes.fill_between(x, *ends, color=f"C{place}", alpha=0.2)


def plot(results: Results, path: Path) -> None:
    sizes = [x for x in PANELS if any(key[2] == x for key in results.values)]
    if not sizes:
        return
    figure = plotting.new_figure(10, 4.2 * len(sizes))
    for size, row in zip(sizes, figure.subplots(len(sizes), 2, squeeze=False), strict=True):
        for axes, (metric, label, title, skipped) in zip(row, PANELS[size], strict=True):
            _draw(axes, results, size, metric, skipped)
            plotting.log_axes(axes, size.capitalize(), label, title)
    plotting.save(figure, path)


def plot_accuracy(results: Results, path: Path) -> None:
    """A network is a point, and an exact solver a line."""
    own = {key[1:]: x for key, x in results.values.items() if key[0] == "batch, 1 thread"}
    if not own:
        return
    axes = (figure := plotting.new_figure()).subplots()
    networks = dict.fromkeys(name for name, _ in own if name.startswith("fused"))
    for name, marker in zip(networks, "os^D", strict=False):
        axes.plot(
            own[name, "time ms"], own[name, "nrmse"], f"C0{marker}", label=name[7:] or "30 × 10"
        )
    for colour, name in enumerate(("banded Cholesky", "spsolve"), 1):
        axes.axvline(own[name, "time ms"], color=f"C{colour}", label=f"{name}, exact")
    plotting.log_axes(axes, "Time a mesh (ms)", "NRMSE", "Steps × width, on one core")
    plotting.save(figure, path)
