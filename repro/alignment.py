"""python -m repro.alignment: the alignment results of Lelarge's talk, and ours beside them."""

from collections.abc import Iterator, Mapping, Sequence
from typing import Annotated

from matplotlib.figure import Figure
from typer import Option

from dss_tf.console import notes, run_script
from dss_tf.matching.random_pairs import PairKind
from dss_tf.startup import start_keras
from repro.common import plotting
from repro.common.results import DEFAULT_OUT, Key, Out, Results, markdown_table, published
from repro.peers import alignment as peers
from repro.peers.alignment import OURS, Method, best_of, measure, network, ours, unseen_pairs

Curve = dict[float, float]
NOISES = (0.0, 0.05, 0.1, 0.15, 0.2, 0.25, 0.3)
SIGMAS = (0.0, 0.1, 0.2, 0.3, 0.4, 0.5, 0.6, 0.7)
SPARSE_NOISES = (0.2, 0.25, 0.3)
TRAINED_AT = (0.05, 0.1, 0.15, 0.2)
NETWORKS = {
    "regular": {"MGNN": "aligner-mgnn-regular", "LGNN": "aligner-lgnn-regular", "FGNN": "aligner"},
    "erdos-renyi": {name: f"aligner-{name.lower()}-er" for name in ("MGNN", "LGNN", "FGNN")},
    "dense": {"FGNN": "aligner-fgnn-dense"},
}
TITLES = {
    "regular": "Regular, n = 50, degree 10",
    "erdos-renyi": "Erdős–Rényi, n = 50, degree 10",
    "transfer": "FGNN on regular graphs, by the noise it trained at",
    "dense": "Erdős–Rényi, n = 100, degree 50",
    "sparse": "Erdős–Rényi, n = 500, degree 4",
}
SAME_TIME = {"FAQ": peers.faq_start, "annealing": peers.annealing_start}


def points(part: str) -> dict[str, PairKind]:
    if part == "dense":  # σ² = noise / (1 − density)
        return {f"σ={x:g}": PairKind("erdos-renyi", 100, 50, x**2 / 2) for x in SIGMAS}
    if part == "sparse":
        return {f"noise={x:g}": PairKind("erdos-renyi", 500, 4, x) for x in SPARSE_NOISES}
    family = part if part in NETWORKS else "regular"
    return {f"noise={x:g}": PairKind(family, noise=x) for x in NOISES}


def contenders(part: str) -> dict[str, Method]:
    if part == "transfer":
        return {f"trained at {x:g}": network(f"aligner-noise{100 * x:02.0f}") for x in TRAINED_AT}
    methods = {name: network(model) for name, model in NETWORKS.get(part, {}).items()}
    methods["GRAMPA"] = peers.spectral
    if part in ("regular", "erdos-renyi"):
        methods[f"{OURS}, no annealing"] = ours(effort=0)
    return methods | {OURS: ours()}


def searches(n: int, seconds: float) -> Iterator[tuple[str, Method]]:
    """The slow rivals. Two of them go on for as long as `align` took."""
    if n <= 50:
        yield "FAQ, 20 starts", best_of(peers.faq_start, peers.FAQ_STARTS)
    if n > 100:
        yield "FAQ from the convex relaxation", best_of(peers.convex_start, 1)
    for name, start in SAME_TIME.items():
        yield f"{name}, same time", best_of(start, 1, seconds)


def compare(results: Results, part: str, count: int, rivals: int | None) -> None:
    methods = contenders(part)
    for level, kind in points(part).items():
        dataset, pairs = f"{part} {level}", unseen_pairs(kind, count)
        notes.print(dataset)
        for name, method in methods.items():
            results.add(dataset, name, measure(method, pairs))
        if OURS in methods and pairs[:rivals]:
            for name, method in searches(kind.n, results.values[dataset, OURS, "seconds"]):
                results.add(dataset, name, measure(method, pairs[:rivals]))


def curves(values: Mapping[Key, float | str], part: str, metric: str) -> dict[str, Curve]:
    """For each method, the metric at each level of noise."""
    found: dict[str, Curve] = {}
    for (dataset, method, name), value in values.items():
        if dataset.split()[0] == part and name == metric:
            found.setdefault(method, {})[float(dataset.partition("=")[2])] = float(value)
    return found


def table(results: Results, part: str) -> str:
    found, times = (curves(results.values, part, metric) for metric in ("accuracy", "seconds"))
    theirs = curves(published(results.name), part, "accuracy")
    levels = list(next(iter(found.values())))
    rows = [["σ" if part == "dense" else "Noise", *(f"{x:g}" for x in levels), "ms a pair"]]
    for method, curve in (found | {f"{name}, published": x for name, x in theirs.items()}).items():
        cells = [f"{curve[level]:.2f}" if level in curve else "–" for level in levels]
        slowest = f"{1e3 * max(times[method].values()):,.0f}" if method in times else "–"
        rows.append([method, *cells, slowest])
        if method == OURS:
            low, high, common = (
                curves(results.values, part, metric)[OURS]
                for metric in ("accuracy low", "accuracy high", "common edges")
            )
            rows.append(["its interval", *(f"{low[x]:.2f}–{high[x]:.2f}" for x in levels), ""])
            rows.append(["its common edges", *(f"{common[x]:,.0f}" for x in levels), ""])
    return f"{TITLES[part]}\n\n{markdown_table(rows)}"


def draw(results: Results, parts: Sequence[str]) -> Figure:
    columns = min(len(parts), 2)
    rows = -(-len(parts) // columns)
    figure = plotting.new_figure(6.4 * columns, 4.2 * rows)
    colours: dict[str, str] = {}
    for place, part in enumerate(parts, 1):
        axes = figure.add_subplot(rows, columns, place)
        for values, style, suffix in (
            (results.values, "o-", ""),
            (published(results.name), "s--", ", published"),
        ):
            for method, curve in curves(values, part, "accuracy").items():
                colour = colours.setdefault(method, f"C{len(colours)}")
                width, label = 2.5 if method == OURS else 1.2, method + suffix
                axes.plot([*curve], [*curve.values()], style, c=colour, lw=width, ms=4, label=label)
        noise = "σ = √(noise / (1 − density))" if part == "dense" else "Noise"
        axes.set(xlabel=noise, ylabel="Share of nodes matched correctly", ylim=(0, 1.03))
        axes.set_title(TITLES[part], fontsize="medium")
        axes.grid(alpha=0.3)
        axes.legend(fontsize="x-small", loc="upper left", bbox_to_anchor=(1, 1), frameon=False)
    return figure


def main(
    out: Out = DEFAULT_OUT,
    count: Annotated[int, Option(min=1, help="Pairs a point.")] = 20,
    part: Annotated[list[str] | None, Option(help=f"Only some of: {', '.join(TITLES)}.")] = None,
    rivals: Annotated[int | None, Option(min=0, help="Fewer pairs for the slow rivals.")] = None,
) -> None:
    """Accuracy against noise for the networks, GRAMPA, FAQ, annealing and `align`."""
    parts, results = peers.chosen(part, TITLES), Results("alignment")
    start_keras(1)
    for name in parts:
        compare(results, name, count, rivals)
        results.write(out)
    results.write(out, "\n".join(table(results, name) for name in parts))
    plotting.save(draw(results, parts), out / "alignment.png")


if __name__ == "__main__":
    run_script(main)
