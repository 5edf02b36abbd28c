"""python -m repro.expressivity: what each layer of Lelarge's talk can and cannot do."""

from math import comb
from typing import Annotated

import typer

from dss_tf.console import run_script
from dss_tf.startup import start_keras
from repro.common.results import DEFAULT_OUT, Out, Results, markdown_table, plain, scientific


def layer_table(results: Results, epochs: int) -> str:
    from repro.invariants.symmetries import findings

    cells: dict[str, list[str]] = {}
    for system, quantity, value in findings(epochs):
        results.add("layers", system, {quantity: value})
        shown = scientific(value) if value < 0.01 else plain(value)
        cells.setdefault(system, []).append(f"{quantity}: {shown}")
    rows = [[system, "; ".join(parts)] for system, parts in cells.items()]
    return markdown_table([["System", "Measured"], *rows])


def separation_table(results: Results) -> str:
    from repro.invariants import separation

    methods = ("1-WL", "MGNN", "LGNN", "3-WL", "FGNN")
    rows = [["Pairs told apart", "of", *methods]]
    for name, graphs in separation.families().items():
        for test in separation.TESTS:
            results.add(name, test, {"pairs": separation.separated_by_test(test, graphs)})
        for network in separation.NETWORKS:
            between, rounding = separation.distances(network, graphs)
            figures = {"pairs": (between > separation.THRESHOLD).sum(), "rounding": rounding}
            extremes = {"least distance": between.min(), "greatest distance": between.max()}
            results.add(name, network, figures | extremes)
        counts = [f"{results.values[name, method, 'pairs']:.0f}" for method in methods]
        rows.append([name, str(comb(len(graphs), 2)), *counts])
    return markdown_table(rows)


def main(
    out: Out = DEFAULT_OUT,
    epochs: Annotated[int, typer.Option(min=1, help="For each small model.")] = 100,
) -> None:
    """Measure each layer's property, and which networks separate which graphs."""
    start_keras(1)
    results = Results("expressivity")
    results.write(out, layer_table(results, epochs) + "\n" + separation_table(results))


if __name__ == "__main__":
    run_script(main)
