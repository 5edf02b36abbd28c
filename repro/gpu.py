"""python -m repro.gpu DATA: the Keras layers on a GPU, beside CuPy's CG on the same batch.

It runs on either backend, and takes stored data because GPU machines often lack gmsh.
"""

from collections.abc import Callable
from functools import partial
from pathlib import Path
from typing import Annotated, Any

import numpy as np
import scipy.sparse as sp
import typer

import dss_tf
from dss_tf.console import notes, run_script
from dss_tf.errors import MissingDependency
from dss_tf.graph import InteractionGraph
from dss_tf.startup import start_keras
from repro.common.results import DEFAULT_OUT, Out, Results, markdown_table, plain, scientific
from repro.common.timing import interleaved
from repro.peers.linear import System

BATCHES = (1, 100, 1000)
TRAINING_BATCHES = (2, 100)
UPDATES = 40


def conjugate_gradient(cupy: Any, graph: InteractionGraph, rtol: float) -> Callable[[], np.ndarray]:
    """On the batch's block-diagonal matrix, with the copies to and from the GPU, as ours has."""
    from cupyx.scipy import sparse
    from cupyx.scipy.sparse.linalg import cg

    system = System.of(graph)
    block = sp.csr_matrix(system.block)

    def solve() -> np.ndarray:
        interior, _ = cg(sparse.csr_matrix(block), cupy.asarray(system.block_right), rtol=rtol)
        return system.completed(interior.get())

    return solve


def main(
    data: Annotated[Path, typer.Argument(help="A Poisson dataset.")], out: Out = DEFAULT_OUT
) -> None:
    """Time inference and training on a GPU. Batches repeat the test split if it is short."""
    try:
        import cupy
    except ModuleNotFoundError as missing:
        raise MissingDependency("This benchmark needs a GPU and CuPy: see cupy.dev.") from missing
    start_keras()
    from dss_tf.layers.buckets import pad_to_bucket
    from dss_tf.training.run import stepper

    results, dataset, model = Results("gpu"), dss_tf.read_dataset(data), dss_tf.load("poisson")
    rows = [["Task", "Contender", "Median (ms an instance)", "Quartiles", "Error"]]

    def report(task: str, name: str, times: np.ndarray, error: float | None = None) -> None:
        low, median, high = np.percentile(times, [25, 50, 75])
        results.add(
            task, name, {"time ms": median} | ({} if error is None else {"relative error": error})
        )
        shown = "" if error is None else scientific(error)
        rows.append([task, name, plain(median), f"{plain(low)} to {plain(high)}", shown])
        notes.print(", ".join(rows[-1]))  # Each new shape compiles for a minute or so.

    for count in BATCHES:
        batch = dataset.take(np.arange(count) % len(dataset))
        solvers = {"Keras, XLA": partial(model.infer, batch.graph, "keras")} | {
            f"CuPy CG, {scientific(rtol)}": conjugate_gradient(cupy, batch.graph, rtol)
            for rtol in (1e-3, 1e-8)
        }
        turns = {name: lambda _, solve=solve: solve() for name, solve in solvers.items()}
        for name, times in interleaved(turns, rounds=15).items():
            reference = np.ravel(np.asarray(batch.states))
            error = np.linalg.norm(solvers[name]().ravel() - reference) / np.linalg.norm(reference)
            report(f"inference, batch of {count}", name, times / count, float(error))
    model.compile(dss_tf.Soap(1e-5, global_clipnorm=1.0), engine="keras")
    for count in TRAINING_BATCHES:
        inputs = pad_to_bucket(
            model.inputs_for(dataset.take(np.arange(count) % len(dataset)).graph)
        )
        update = partial(stepper(model, inputs), [inputs] * UPDATES)
        times = interleaved({"": lambda _, update=update: update()}, rounds=5)[""]  # type: ignore[misc]
        report(f"training, batch of {count}", "Keras, XLA", times / (UPDATES * count))
    name = cupy.cuda.runtime.getDeviceProperties(0)["name"].decode()
    results.write(out, f"## On one {name}\n\n" + markdown_table(rows))


if __name__ == "__main__":
    run_script(main)
