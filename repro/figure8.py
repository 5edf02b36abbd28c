"""python -m repro.figure8: accuracy on systems with noise in A and B (appendix C.3)."""

from collections.abc import Collection
from typing import Annotated

import numpy as np
import typer

from dss_tf.console import run_script
from dss_tf.graph import InteractionGraph
from dss_tf.instances import Instances
from dss_tf.linear.graphs import solve_by_lu
from dss_tf.startup import start_keras
from repro.common import plotting
from repro.common.results import DEFAULT_OUT, Out, markdown_table, scientific
from repro.paper.correlation import METRIC, NETWORKS, correlations
from repro.paper.poisson_sets import as_batch, unseen_meshes

NOISE_LEVELS = (0.001, 0.01, 0.1, 1, 10)
PARTS = ("the matrix", "the source", "the boundary values")


def with_noise(
    graph: InteractionGraph, spread: float, seed: int, parts: Collection[str] = PARTS
) -> Instances:
    """A_ij exp(N(0, σ²)) and B_i N(1, σ²), sparing the Dirichlet flag, solved again by LU."""
    import tensorflow as tf
    import tensorflow_probability as tfp

    zero, draw = tf.constant(0, tf.float64), tfp.distributions
    on_edges = draw.LogNormal(zero, spread).sample(graph.edges.shape, seed=tf.constant([seed, 0]))
    on_nodes = draw.Normal(zero + 1, spread).sample(graph.nodes.shape, seed=tf.constant([seed, 1]))
    in_matrix, in_source, in_boundary = (part in parts for part in PARTS)
    nodes = graph.nodes * np.where([in_source, False, in_boundary], on_nodes, 1)
    edges = graph.edges * np.where(in_matrix, on_edges, 1)
    noisy = InteractionGraph(graph.senders, graph.receivers, edges, nodes, graph.sizes)
    return Instances(noisy, solve_by_lu(noisy))


def by_part(graph: InteractionGraph, spreads: dict[float, float]) -> str:
    """A table of the DSS's error when only one part of the system has the noise."""
    rows = [["1 − correlation, with noise in", *(f"τ = {tau:g}" for tau in spreads)]]
    for part in PARTS:
        noisy = {str(n): with_noise(graph, x, n, [part]) for n, x in enumerate(spreads.values())}
        values = correlations("figure8", noisy, {"DSS": NETWORKS["DSS"]}).values
        rows.append([part, *(scientific(values[name, "DSS", METRIC]) for name in noisy)])
    return markdown_table(rows)


def main(
    out: Out = DEFAULT_OUT,
    count: Annotated[int, typer.Option(min=1, help="Meshes.")] = 100,
    variance: Annotated[
        bool,
        typer.Option("--variance/--deviation", help="Whether τ is σ², as the paper says, or σ."),
    ] = True,
) -> None:
    """Draw Figure 8."""
    graph = as_batch(unseen_meshes(500, count)).graph
    start_keras()
    spreads = {tau: tau**0.5 if variance else tau for tau in NOISE_LEVELS}
    datasets = {
        f"tau={tau:g}": with_noise(graph, spreads[tau], seed) for seed, tau in enumerate(spreads)
    }
    results = correlations("figure8", datasets)
    results.write(out, by_part(graph, spreads))
    figure = plotting.new_figure()
    axes = figure.subplots()
    plotting.draw_against_published(axes, results, METRIC)
    label = f"Noise {'variance' if variance else 'standard deviation'} τ"
    plotting.log_axes(axes, label, "1 − correlation with LU", "Figure 8: noise in A and B")
    plotting.save(figure, out / "figure8.png")


if __name__ == "__main__":
    run_script(main)
