"""The table and the plot of `repro.speed`."""

from collections.abc import Callable
from pathlib import Path

from repro import plotting
from repro.results import Results, markdown_table, plain, scientific
from repro.timing import processor_name

COLUMNS: dict[str, tuple[str, Callable[[float], str]]] = {
    "relative error": ("Error", scientific),
    "first call ms": ("First call (ms)", plain),
    "memory mb": ("Memory (MB)", lambda value: f"{value:.1f}"),
    "share of peak": ("Of peak FLOP/s", lambda value: f"{value:.1%}"),
}


def markdown(results: Results) -> str:
    values, shown = results.values, None
    rows = [
        ["Task", "Contender", "Median (ms)", "Quartiles", *(name for name, _ in COLUMNS.values())]
    ]
    for task, contender in [key[:2] for key in values if key[2] == "time ms"]:
        low, median, high = (
            plain(values[task, contender, f"time ms{end}"]) for end in (" low", "", " high")
        )
        others = [
            show(values[task, contender, metric]) if (task, contender, metric) in values else ""
            for metric, (_, show) in COLUMNS.items()
        ]
        rows.append(["" if task == shown else task, contender, median, f"{low} to {high}", *others])
        shown = task
    facts = [f"Processor: {processor_name()}."]
    if peak := values.get(("machine", "one core", "peak gflops")):
        facts.append(f"One core's measured peak is {peak:.0f} GFLOP/s in float32.")
    if rates := [f"{key[1]}: {x:.1f}" for key, x in values.items() if key[2] == "samples a second"]:
        facts.append(f"Training samples a second on one core: {'; '.join(rates)}.")
    title = "## Speed\n\nTimes are for an instance, a scenario or a training sample.\n\n"
    return title + markdown_table(rows) + "\n" + " ".join(facts) + "\n"


def plot(results: Results, path: Path) -> None:
    values = results.values
    tasks = list(dict.fromkeys(key[0] for key in values if key[2] == "nodes"))
    if not tasks:
        return
    figure = plotting.new_figure(10, 4.2)
    time_axes, error_axes = figure.subplots(1, 2)
    for name in results.methods(tasks[0]):
        nodes, low, median, high, error = (
            [values[task, name, metric] for task in tasks]
            for metric in ("nodes", "time ms low", "time ms", "time ms high", "relative error")
        )
        (line,) = time_axes.plot(
            nodes, median, "o-", label=name, linewidth=3 if name == "fused" else 1.2
        )
        time_axes.fill_between(nodes, low, high, color=line.get_color(), alpha=0.2)
        if name != "spsolve" and not name.startswith("Keras"):  # The reference; the same as fused.
            error_axes.plot(nodes, error, "o-", color=line.get_color(), label=name)
    plotting.log_axes(time_axes, "Nodes", "Time (ms)", "One Poisson system on one core")
    plotting.log_axes(error_axes, "Nodes", "Relative error against spsolve", "What that time buys")
    plotting.save(figure, path)
