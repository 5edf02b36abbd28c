"""Under `mpirun`, rank 0 runs the command and every rank takes a part of its tasks."""

from collections.abc import Callable, Iterator, Sequence
from typing import TYPE_CHECKING, TypeVar

from dss_tf.console import mpi_world as world  # noqa: F401

if TYPE_CHECKING:
    from mpi4py.MPI import Intracomm

TASKS_A_ROUND = 16  # A rank.
Task = TypeVar("Task")
Made = TypeVar("Made")


def serve(ranks: "Intracomm") -> None:
    """What the other ranks do, until `dismiss`."""
    while (order := ranks.bcast(None)) is not None:
        ranks.gather(_share(ranks, *order))


def dismiss(ranks: "Intracomm") -> None:
    ranks.bcast(None)


def map_over(
    ranks: "Intracomm", make: Callable[[Task], Made], tasks: Sequence[Task]
) -> Iterator[Made]:
    """On rank 0: `make(task)` for each task, in order."""
    step = TASKS_A_ROUND * ranks.size
    for first in range(0, len(tasks), step):
        some = tasks[first : first + step]
        parts = ranks.gather(_share(ranks, *ranks.bcast((make, some))))
        for part in parts:
            if isinstance(part, Exception):
                raise part
        yield from (parts[n % ranks.size][n // ranks.size] for n in range(len(some)))


def _share(
    ranks: "Intracomm", make: Callable[[Task], Made], tasks: Sequence[Task]
) -> list[Made] | Exception:
    try:
        return [make(task) for task in tasks[ranks.rank :: ranks.size]]
    except Exception as error:  # Rank 0 reports it. A rank that left would hang the others.
        return error
