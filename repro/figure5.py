"""python -m repro.figure5: accuracy on smaller and larger meshes than those of the training."""

from typing import Annotated

import typer

from dss_tf.console import run_script
from dss_tf.startup import start_keras
from repro.common import plotting
from repro.common.models import REFINER
from repro.common.results import DEFAULT_OUT, Out
from repro.paper.correlation import METRIC, NETWORKS, correlations
from repro.paper.poisson_sets import as_batch, unseen_meshes

PAPER_SIZES = (100, 250, 500, 750, 1000)
LARGER_SIZES = (2000, 5000, 10_000, 100_000)


def main(
    out: Out = DEFAULT_OUT,
    count: Annotated[
        int, typer.Option(min=1, help="Meshes of each size; fewer past 1,000 nodes.")
    ] = 100,
) -> None:
    """Draw Figure 5, continued to 100,000 nodes."""
    counts = dict.fromkeys(PAPER_SIZES, count) | {n: max(1, count * 500 // n) for n in LARGER_SIZES}
    datasets = {f"n={n}": as_batch(unseen_meshes(n, meshes)) for n, meshes in counts.items()}
    start_keras()
    results = correlations("figure5", datasets, NETWORKS | {REFINER: "linear"})
    results.write(out)
    figure = plotting.new_figure()
    axes = figure.subplots()
    plotting.draw_against_published(axes, results, METRIC)
    axes.axvline(500, color="0.5", linestyle=":", label="Training size")
    plotting.log_axes(
        axes, "Mesh size n (nodes)", "1 − correlation with LU", "Figure 5: other mesh sizes"
    )
    axes.set_xticks(list(counts), [f"{n:,}" for n in counts], rotation=45)
    axes.set_xticks([], minor=True)
    plotting.save(figure, out / "figure5.png")


if __name__ == "__main__":
    run_script(main)
