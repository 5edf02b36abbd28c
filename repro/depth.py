"""python -m repro.depth: error against the number of steps, beside the diameter (Corollary 1)."""

import tempfile
from pathlib import Path
from typing import Annotated

import numpy as np
import scipy.sparse as sp
import typer
from scipy.sparse.csgraph import shortest_path

import dss_tf
from data_gen import poisson
from dss_tf.console import run_script
from dss_tf.instances import Instances
from dss_tf.metrics import Agreement
from dss_tf.startup import start_keras
from repro.common import plotting
from repro.common.results import DEFAULT_OUT, Out, Results
from repro.paper.poisson_sets import as_batch, unseen_meshes

STEPS = (2, 5, 10, 20, 35)
TRAINED, SHIPPED = "Trained with k steps", "Step k of the shipped model"


def hops(instance: Instances) -> tuple[float, float]:
    """The mesh's diameter, and the distance from its deepest node to the boundary."""
    corners, count = instance.extras["triangles"][0], len(instance.graph.nodes)
    sides = (corners.ravel(), np.roll(corners, 1, axis=1).ravel())
    links = sp.csr_array((np.ones(corners.size), sides), shape=(count, count))
    distances = shortest_path(links, directed=False, unweighted=True)
    return distances.max(), distances[instance.graph.nodes[:, 1] == 1].min(axis=0).max()


def main(
    out: Out = DEFAULT_OUT,
    updates: Annotated[int, typer.Option(min=1, help="Of each depth's training.")] = 1200,
    count: Annotated[int, typer.Option(min=1, help="Test meshes, and as many to train on.")] = 100,
) -> None:
    """Train one short run at each depth, and plot its error."""
    instances, results = unseen_meshes(500, count), Results("depth")
    batch, (diameter, deepest) = as_batch(instances), np.median(list(map(hops, instances)), axis=0)
    results.add("meshes", "median", {"diameter": diameter, "hops to the boundary": deepest})

    def record(method: str, steps: int, state: np.ndarray) -> None:
        reference = np.ravel(np.asarray(batch.states))
        nrmse = Agreement.between(state[:, 0], reference, batch.graph.graph_of_node).nrmse()
        results.add(f"steps={steps}", method, {"nrmse": nrmse})

    with tempfile.TemporaryDirectory() as scratch:
        poisson.write(data := Path(scratch) / "data", 500, {"train": count, "val": 10}, seed=0)
        start_keras()
        for steps in STEPS:
            run = Path(scratch) / f"run{steps}"
            model = dss_tf.train(data, run, steps=steps, updates=updates, validate_every=updates)
            record(TRAINED, steps, model.infer(batch.graph, check=False))
    states = dss_tf.load("poisson").infer(batch.graph, all_steps=True)
    for step in range(states.shape[1]):
        record(SHIPPED, step + 1, states[:, step])
    results.write(out)

    figure = plotting.new_figure()
    axes = figure.subplots()
    for method, style in ((TRAINED, "o-"), (SHIPPED, ".-")):
        points = [
            (int(key[0].partition("=")[2]), x)
            for key, x in results.values.items()
            if key[1] == method
        ]
        label = f"{method}, {updates:,} updates" if method == TRAINED else method
        axes.plot(*zip(*points, strict=True), style, label=label)
    axes.axvline(deepest, color="0.5", linestyle=":", label="Deepest node to boundary (median)")
    axes.axvline(diameter, color="0.3", linestyle="--", label="Diameter (median)")
    plotting.log_axes(
        axes, "Steps k, or hops", "NRMSE", "Corollary 1: error against depth", "linear"
    )
    plotting.save(figure, out / "depth.png")


if __name__ == "__main__":
    run_script(main)
