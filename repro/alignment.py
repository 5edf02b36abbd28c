"""python -m repro.alignment: the alignment results of Lelarge's talk, and ours beside them."""

from collections.abc import Sequence
from typing import Annotated, Any

import typer

from dss_tf.console import notes, run_script
from dss_tf.errors import InputError
from dss_tf.matching.random_pairs import PairKind
from dss_tf.startup import start_keras
from repro.common import plotting
from repro.common.results import DEFAULT_OUT, Out, Results, markdown_table, published
from repro.peers import alignment as contenders
from repro.peers.alignment import OURS, best_of, measure, network, unseen_pairs

NOISES = (0.0, 0.05, 0.1, 0.15, 0.2, 0.25, 0.3)
SIGMAS = (0.0, 0.1, 0.2, 0.3, 0.4, 0.5, 0.6, 0.7)
SPARSE_NOISES = (0.2, 0.25, 0.3)
TRAINED_AT = (0.05, 0.1, 0.15, 0.2)
SHIPPED = {
    "regular": {"MGNN": "aligner-mgnn-regular", "LGNN": "aligner-lgnn-regular", "FGNN": "aligner"},
    "erdos-renyi": {name: f"aligner-{name.lower()}-er" for name in ("MGNN", "LGNN", "FGNN")},
}
TITLES = {
    "regular": "Regular, n = 50, degree 10",
    "erdos-renyi": "Erdős–Rényi, n = 50, degree 10",
    "transfer": "FGNN on regular graphs, by the noise it trained at",
    "dense": "Erdős–Rényi, n = 100, degree 50",
    "sparse": "Erdős–Rényi, n = 500, degree 4",
}
CONVEX = "FAQ from the convex relaxation"
ABLATED = (0.25,)
SAME_TIME = {"FAQ": contenders.faq_start, "annealing": contenders.annealing_start}


def compare(
    results: Results,
    dataset: str,
    kind: PairKind,
    count: int,
    methods: dict[str, Any],
    rivals: int | None = None,
) -> None:
    """The given methods, then ours, and then the classical searches for as long as ours took.

    The searches get the first `rivals` pairs, or all.
    """
    notes.print(dataset)
    pairs = unseen_pairs(kind, count)
    for name, method in (methods | {OURS: contenders.ours()}).items():
        results.add(dataset, name, measure(method, pairs))
    if not (pairs := pairs[:rivals]):
        return
    if kind.n <= 50:
        restarts = best_of(contenders.faq_start, contenders.FAQ_STARTS)
        results.add(dataset, "FAQ, 20 starts", measure(restarts, pairs))
    if kind.n > 100:
        results.add(dataset, CONVEX, measure(best_of(contenders.convex_start, 1), pairs))
    for name, start in SAME_TIME.items():
        rival = best_of(start, 1, results.values[dataset, OURS, "seconds"])
        results.add(dataset, f"{name}, same time", measure(rival, pairs))


def family_part(results: Results, family: str, count: int, rivals: int | None = None) -> None:
    methods = {name: network(model) for name, model in SHIPPED[family].items()}
    methods |= {
        "GRAMPA": contenders.spectral,
        f"{OURS}, no annealing": contenders.ours(effort=0),
    }
    contenders.warm_up(methods)
    for noise in NOISES:
        alone = (
            {f"{OURS}, no networks": contenders.ours(networks=False)} if noise in ABLATED else {}
        )
        kind = PairKind(family, noise=noise)
        compare(results, f"{family} noise={noise:g}", kind, count, methods | alone, rivals)


def transfer_part(results: Results, count: int) -> None:
    methods = {f"trained at {x:g}": network(f"aligner-noise{100 * x:02.0f}") for x in TRAINED_AT}
    contenders.warm_up(methods)
    for noise in NOISES:
        pairs = unseen_pairs(PairKind(noise=noise), count)
        for name, method in methods.items():
            results.add(f"transfer noise={noise:g}", name, measure(method, pairs))


def dense_part(results: Results, count: int, rivals: int | None = None) -> None:
    methods = {"GRAMPA": contenders.spectral, "FGNN": network("aligner-fgnn-dense")}
    contenders.warm_up(methods)
    for sigma in SIGMAS:  # σ² = noise / (1 − density)
        kind = PairKind("erdos-renyi", 100, 50, sigma**2 / 2)
        compare(results, f"dense σ={sigma:g}", kind, count, methods, rivals)


def sparse_part(results: Results, count: int, rivals: int | None = None) -> None:
    for noise in SPARSE_NOISES:
        kind = PairKind("erdos-renyi", 500, 4, noise)
        compare(
            results, f"sparse noise={noise:g}", kind, count, {"GRAMPA": contenders.spectral}, rivals
        )


def curves(values: dict, part: str, metric: str) -> dict[str, dict[float, float]]:
    """For each method, the metric at each level of noise."""
    found: dict[str, dict[float, float]] = {}
    for (dataset, method, name), value in values.items():
        if dataset.split()[0] == part and name == metric:
            found.setdefault(method, {})[float(dataset.partition("=")[2])] = float(value)
    return found


def table(results: Results, part: str) -> str:
    ours, times = (curves(results.values, part, metric) for metric in ("accuracy", "seconds"))
    theirs = curves(published(results.name), part, "accuracy")
    levels = list(next(iter(ours.values())))
    rows = [["σ" if part == "dense" else "Noise", *(f"{x:g}" for x in levels), "ms a pair"]]
    for method, curve in (ours | {f"{name}, published": x for name, x in theirs.items()}).items():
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


def draw(results: Results, parts: Sequence[str]) -> Any:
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
                look: dict[str, Any] = {
                    "color": colour,
                    "lw": 2.5 if method == OURS else 1.2,
                    "ms": 4,
                }
                axes.plot(list(curve), list(curve.values()), style, label=method + suffix, **look)
        noise = "σ = √(noise / (1 − density))" if part == "dense" else "Noise"
        axes.set(xlabel=noise, ylabel="Share of nodes matched correctly", ylim=(0, 1.03))
        axes.set_title(TITLES[part], fontsize="medium")
        axes.grid(alpha=0.3)
        axes.legend(fontsize="x-small", loc="upper left", bbox_to_anchor=(1, 1), frameon=False)
    return figure


def main(
    out: Out = DEFAULT_OUT,
    count: Annotated[int, typer.Option(min=1, help="Pairs a point.")] = 20,
    part: Annotated[
        list[str] | None, typer.Option(help=f"Only some of: {', '.join(TITLES)}.")
    ] = None,
    rivals: Annotated[
        int | None, typer.Option(min=0, help="How many the slow rivals get. [default: all]")
    ] = None,
) -> None:
    """Accuracy against noise for the networks, GRAMPA, FAQ, annealing and `align`."""
    parts = part or list(TITLES)
    if unknown := set(parts) - set(TITLES):
        raise InputError(f"Unknown part {unknown.pop()!r}: the parts are {', '.join(TITLES)}.")
    start_keras(1)
    contenders.warm_up({OURS: contenders.ours()})
    results = Results("alignment")
    for name in parts:
        if name in SHIPPED:
            family_part(results, name, count, rivals)
        elif name == "transfer":
            transfer_part(results, count)
        elif name == "dense":
            dense_part(results, count, rivals)
        else:
            sparse_part(results, count, rivals)
        results.write(out)
    results.write(out, "\n".join(table(results, name) for name in parts))
    plotting.save(draw(results, parts), out / "alignment.png")


if __name__ == "__main__":
    run_script(main)
