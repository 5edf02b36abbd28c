"""python -m repro.speed: the fused engine against the Keras layers and classical solvers."""

import multiprocessing
import os
import sys
from collections.abc import Callable
from concurrent.futures import ProcessPoolExecutor
from typing import Annotated, Any

import typer

from dss_tf.console import notes, run_script, usable_cores
from dss_tf.errors import InputError, MissingDependency
from dss_tf.startup import start_keras
from repro import speed_report
from repro.poisson_sets import unseen_meshes
from repro.results import DEFAULT_OUT, Out, Results

SIZES = {100: 90, 555: 500, 10_000: 9_000, 100_000: 90_000}  # Nodes, and the --n that gives them.
PARTS = ("sizes", "batch", "training", "grids")
BATCH = 32


def _measure(threads: int, part: str, *arguments: Any) -> Results:
    if sys.platform == "linux":
        os.sched_setaffinity(0, sorted(os.sched_getaffinity(0))[-threads:])
    start_keras(threads)
    from repro import speed_parts

    measure: Callable[..., None] = getattr(speed_parts, part)
    measure(results := Results("speed"), threads, *arguments)
    return results


def main(
    out: Out = DEFAULT_OUT,
    only: Annotated[list[str] | None, typer.Option(help=f"Some of: {', '.join(PARTS)}.")] = None,
    largest: Annotated[int, typer.Option(min=555, help="Skip meshes of more nodes.")] = 100_000,
) -> None:
    """Benchmark every contender on the same cores. Run it on an idle machine."""
    if unknown := set(only or []) - set(PARTS):
        raise InputError(f"Unknown part {unknown.pop()!r}. The parts are {', '.join(PARTS)}.")
    try:
        import lightsim2grid  # noqa: F401
        import pyamg  # noqa: F401
    except ModuleNotFoundError as error:
        raise MissingDependency(f"{error.name} is missing: pip install '.[benchmark]'") from error

    batch, runs = unseen_meshes(500, BATCH), list[tuple[Any, ...]]()
    for part in only or PARTS:
        if part == "sizes":
            counts = {size: 10 if size < 1000 else 1 for size in SIZES if size <= largest}
            runs.append(
                (1, part, {size: unseen_meshes(SIZES[size], n) for size, n in counts.items()})
            )
        elif part == "batch":
            runs += [(threads, part, batch) for threads in sorted({1, usable_cores()})]
        else:
            runs.append((1, part, batch) if part == "training" else (1, part))

    # Timing only some parts keeps the earlier figures of the others.
    results = (
        Results.read(out, "speed") if only and (out / "speed.csv").exists() else Results("speed")
    )
    for run in runs:
        notes.print(f"Timing {run[1]} on {run[0]} of {usable_cores()} cores")
        # TensorFlow fixes its thread count when it starts, so each run gets a new process.
        with ProcessPoolExecutor(1, multiprocessing.get_context("spawn")) as process:
            results.values |= process.submit(_measure, *run).result().values
        results.write(out)
    results.write(out, speed_report.markdown(results))
    speed_report.plot(results, out / "speed.png")


if __name__ == "__main__":
    run_script(main)
