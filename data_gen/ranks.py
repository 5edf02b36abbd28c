"""Under `mpirun`, rank 0 runs the command and every rank takes a part of its tasks."""

import os
from collections.abc import Callable, Iterator, Sequence
from typing import Any

from dss_tf.errors import require_extra

SIZE_VARIABLES = ("OMPI_COMM_WORLD_SIZE", "PMI_SIZE")  # Open MPI's; MPICH's, Intel's and Slurm's.
TASKS_A_ROUND = 16  # A rank.


def world() -> Any:
    """MPI's communicator, or None outside `mpirun`."""
    if all(os.environ.get(name, "1") == "1" for name in SIZE_VARIABLES):
        return None
    require_extra("mpi4py", "mpi")
    from mpi4py import MPI

    return MPI.COMM_WORLD


def serve(ranks: Any) -> None:
    """What the other ranks do, until `dismiss`."""
    while (order := ranks.bcast(None)) is not None:
        _work(ranks, *order)


def dismiss(ranks: Any) -> None:
    ranks.bcast(None)


def map_over(ranks: Any, make: Callable[[Any], Any], tasks: Sequence[Any]) -> Iterator[Any]:
    """On rank 0: `make(task)` for each task, in order."""
    step = TASKS_A_ROUND * ranks.size
    for first in range(0, len(tasks), step):
        some = tasks[first : first + step]
        parts = _work(ranks, *ranks.bcast((make, some)))
        for part in parts:
            if isinstance(part, Exception):
                raise part
        yield from (parts[n % ranks.size][n // ranks.size] for n in range(len(some)))


def _work(ranks: Any, make: Callable[[Any], Any], tasks: Sequence[Any]) -> Any:
    part: Any
    try:
        part = [make(task) for task in tasks[ranks.rank :: ranks.size]]
    except Exception as error:  # Rank 0 reports it. A rank that left would hang the others.
        part = error
    return ranks.gather(part)
