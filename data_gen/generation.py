"""What the generators share: their flags, the split sizes and the worker processes."""

from collections.abc import Callable, Iterable, Iterator, Sequence
from concurrent.futures import ProcessPoolExecutor
from contextlib import ExitStack, contextmanager
from itertools import islice
from pathlib import Path
from typing import Annotated, Any

import typer

from data_gen import ranks
from data_gen.workers import run_task, use_one_thread, worker_pool
from dss_tf.console import progress_bar, run_script, usable_cores
from dss_tf.errors import InputError
from dss_tf.io.datasets import SPLITS

Seed = Annotated[int, typer.Option(min=0, help="The same seed gives the same data.")]
Jobs = Annotated[int | None, typer.Option(min=1, help="Worker processes. [default: all cores]")]
Out = Annotated[Path | None, typer.Option(help="The dataset's folder. [default: under data/]")]
Overwrite = Annotated[bool, typer.Option("--overwrite", help="Replace a dataset in that folder.")]
TfRecords = Annotated[bool, typer.Option("--tfrecords", help="Also write TFRecord files.")]

TASKS_IN_FLIGHT = 64  # A worker. Bounds the results that wait in memory.


def split_counts(count: int, held_out: float) -> dict[str, int]:
    """Give `held_out` of the samples to validation and as many to the test, at least one each."""
    if count < len(SPLITS):
        raise InputError(f"--count is the total of three splits and must be at least 3: {count}.")
    each = max(1, round(count * held_out))
    return dict(zip(SPLITS, (count - 2 * each, each, each), strict=True))


def run(main: Callable[..., None]) -> None:
    """A generator's command line, alone or under `mpirun`."""
    world = ranks.world()
    if world is None:
        return run_script(main)
    use_one_thread()
    if world.rank:
        return ranks.serve(world)
    try:
        run_script(main)
    finally:
        ranks.dismiss(world)


@contextmanager
def parallel_map(
    make: Callable[[Any], Any], tasks: Sequence[Any], jobs: int | None, description: str
) -> Iterator[Iterator[Any]]:
    """`make(task)` for each task, in order, with a progress bar.

    Workers are new processes even for one job, since FEniCSx cannot load after TensorFlow.
    """
    with ExitStack() as stack:
        if (world := ranks.world()) is not None:
            results = ranks.map_over(world, make, tasks)
        else:
            workers = min(jobs or usable_cores(), len(tasks))
            pool = stack.enter_context(worker_pool(workers))
            results = _in_order(pool, make, tasks, workers * TASKS_IN_FLIGHT)
        bar = stack.enter_context(progress_bar())
        counter = bar.add_task(description, total=len(tasks))

        def counted(result: Any) -> Any:
            bar.advance(counter)
            return result

        yield map(counted, results)


def _in_order(
    pool: ProcessPoolExecutor, make: Callable[[Any], Any], tasks: Iterable[Any], ahead: int
) -> Iterator[Any]:
    submitted = (pool.submit(run_task, make, task) for task in tasks)
    waiting = list(islice(submitted, ahead))
    while waiting:
        waiting.extend(islice(submitted, 1))
        yield waiting.pop(0).result()
