"""python -m repro.speed: our engines and solvers against the Keras layers and classical peers."""

import multiprocessing
import os
import sys
from collections.abc import Callable, Iterator
from concurrent.futures import ProcessPoolExecutor
from importlib import import_module
from typing import Annotated, Any

import typer
from threadpoolctl import threadpool_limits

from dss_tf.console import notes, run_script, usable_cores
from dss_tf.errors import InputError, require_extra
from dss_tf.startup import start_keras
from repro.benchmark import families as matrices
from repro.benchmark import report as speed_report
from repro.common.results import DEFAULT_OUT, Out, Results
from repro.paper.poisson_sets import unseen_meshes
from repro.peers.linear import System

SIZES = {100: 90, 555: 500, 10_000: 9_000, 100_000: 90_000}  # Nodes, and the --n that gives them.
SOLVED_SIZES = (1000, 10_000, 100_000, 250_000, 1_000_000)
PARTS = {
    **dict.fromkeys(("sizes", "batch", "recurrent", "training", "grids"), "repro.benchmark.parts"),
    "energies": "repro.benchmark.energies",
    "tolerance": "repro.benchmark.linear",
    "contingencies": "repro.benchmark.contingencies",
    **dict.fromkeys(("families", "transient", "smoothers"), "repro.benchmark.families"),
}
BATCH = 32


def _measure(threads: int, part: str, *arguments: Any) -> Results:
    if sys.platform == "linux":
        os.sched_setaffinity(0, sorted(os.sched_getaffinity(0))[-threads:])
    if PARTS[part] == matrices.__name__:  # PETSc cannot be imported after TensorFlow.
        threadpool_limits(threads)
    else:
        start_keras(threads)
    measure: Callable[..., None] = getattr(import_module(PARTS[part]), part)
    measure(results := Results("speed"), threads, *arguments)
    return results


def _runs(part: str, largest: int) -> Iterator[tuple[Any, ...]]:
    """The arguments of `_measure`."""
    if part == "sizes":
        counts = {size: 10 if size < 1000 else 1 for size in SIZES if size <= largest}
        yield 1, part, {size: unseen_meshes(SIZES[size], n) for size, n in counts.items()}
    elif part == "tolerance":
        for size in (size for size in SOLVED_SIZES if size <= largest):
            system = System.of(unseen_meshes(size, 1)[0].graph)
            yield 1, part, size, system.block, system.block_right
    elif part == "recurrent":
        yield 1, part, [unseen_meshes(n, 1)[0] for n in (500, 10_000, 100_000) if n <= largest]
    elif part == "energies":
        yield from ((1, part, side) for side in (32, 141) if side * side <= max(largest, 1024))
    elif part == "families":
        yield from ((1, part, *case) for case in matrices.cases(largest))
    elif part in ("transient", "smoothers"):
        yield 1, part, min(matrices.MEDIUM, largest)
    elif part == "batch":
        for threads in sorted({1, usable_cores()}):
            yield threads, part, unseen_meshes(500, BATCH)
    else:
        yield (1, part, unseen_meshes(500, BATCH)) if part == "training" else (1, part)


def main(
    out: Out = DEFAULT_OUT,
    only: Annotated[list[str] | None, typer.Option(help=f"Some of: {', '.join(PARTS)}.")] = None,
    largest: Annotated[int, typer.Option(min=555, help="Skip meshes of more nodes.")] = 1_000_000,
) -> None:
    """Benchmark every contender on the same cores. Run it on an idle machine."""
    if unknown := set(only or []) - set(PARTS):
        raise InputError(f"Unknown part {unknown.pop()!r}. The parts are {', '.join(PARTS)}.")
    if {"grids", "contingencies"} & set(only or PARTS):
        require_extra("lightsim2grid", "benchmark")

    # Timing only some parts keeps the earlier figures of the others.
    results = (
        Results.read(out, "speed") if only and (out / "speed.csv").exists() else Results("speed")
    )
    for run in (run for part in only or PARTS for run in _runs(part, largest)):
        notes.print(f"Timing {run[1]} on {run[0]} of {usable_cores()} cores")
        # TensorFlow and Numba fix their thread counts when they start: each run gets a process.
        os.environ["NUMBA_NUM_THREADS"] = str(run[0])
        with ProcessPoolExecutor(1, multiprocessing.get_context("spawn")) as process:
            results.values |= process.submit(_measure, *run).result().values
        results.write(out)
    energies = import_module(PARTS["energies"]).markdown(results)
    results.write(out, speed_report.markdown(results) + matrices.markdown(results) + energies)
    speed_report.plot(results, out / "speed.png")
    speed_report.plot_accuracy(results, out / "accuracy.png")


if __name__ == "__main__":
    run_script(main)
