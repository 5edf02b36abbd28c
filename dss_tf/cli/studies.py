"""What `dss powerflow` and `dss opf` share: flags, ranks, the progress bar and printing."""

import atexit
import gc
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import Executor
from contextlib import ExitStack, contextmanager
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, NamedTuple

from typer import Option

from dss_tf.console import announcing_compilation, mpi_world, notes, progress_bar
from dss_tf.errors import InputError

if TYPE_CHECKING:
    import pandas as pd

Scenarios = Annotated[
    Path | None, Option(help="CSV, Excel or Parquet, with columns such as load.3.p_mw.")
]
EachBranch = Annotated[bool, Option("--n-1", help="Take each branch out in turn.")]
Outages = Annotated[Path | None, Option(help='A file with an outage a row: "line 3 + trafo 0".')]
Also = Annotated[list[str] | None, Option(help="Also take out each gen, bus, load, ... in turn.")]
EmergencyRating = Annotated[
    str | None, Option(help="The limit after an outage: B, C, or a percentage.")
]
VoltageLimits = Annotated[
    tuple[float, float] | None, Option(metavar="LOW HIGH", help="Per unit, for every bus.")
]
Out = Annotated[Path | None, Option(help="The results' folder. [default: under results/]")]
Brief = Annotated[bool, Option("--brief", help="Leave out the tables by bus, branch and unit.")]
Overwrite = Annotated[bool, Option("--overwrite", help="Replace a study there.")]
Resume = Annotated[bool, Option("--resume", help="Go on with a study that was cut short there.")]
Format = Annotated[str, Option("--format", help="csv or parquet.")]
Threads = Annotated[
    int | None, Option(min=1, help="[default: all cores, or 1 a rank under mpirun]")
]


class Run(NamedTuple):
    progress: Callable[[int, int], None]
    helpers: Sequence[Executor]
    threads: int | None  # By default.


@contextmanager
def running() -> Iterator[Run | None]:
    """Under `mpirun`, rank 0 runs the command. The others serve it, and then get None."""
    with ExitStack() as stack:
        # Searching the libraries' objects for garbage would take a fifth of a short study's time.
        stack.callback(gc.set_threshold, *gc.get_threshold())
        gc.set_threshold(200_000)
        atexit.register(gc.freeze)
        helpers = []
        if (world := mpi_world()) is not None:
            from mpi4py.futures import MPICommExecutor

            if (ranks := stack.enter_context(MPICommExecutor(world))) is None:
                yield None
                return
            helpers = [ranks] * (world.size - 1)
        bar = progress_bar()
        bar.live.transient, bar.disable = True, not notes.is_terminal
        task = stack.enter_context(bar).add_task("Solving", total=None)
        stack.enter_context(announcing_compilation())
        threads = 1 if helpers else None
        yield Run(
            lambda done, total: bar.update(task, completed=done, total=total), helpers, threads
        )


def chosen_outages(n_1: bool, outages: Path | None) -> str | Path | None:
    if n_1 and outages is not None:
        raise InputError("Pass --n-1 or --outages, not both.")
    return "n-1" if n_1 else outages


def print_headlines(headlines: Sequence[str], remarks: Sequence[str]) -> None:
    for note in remarks:
        notes.print(f"Note: {note}")
    print(*headlines, sep="\n")


def print_table(title: str, table: "pd.DataFrame") -> None:
    from dss_tf.power.study.wording import as_words, short

    if len(table):
        print(f"\n{title}" + as_words(table).map(short, width=24).to_string(index=False))
