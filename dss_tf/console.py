"""What every command shares: progress, one-line errors, signals, cores and MPI ranks."""

import os
import signal
import sys
import threading
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager
from typing import TYPE_CHECKING

import typer
from rich.console import Console
from rich.progress import BarColumn, Progress, TaskProgressColumn, TimeRemainingColumn

from dss_tf.errors import DssError, require_extra

if TYPE_CHECKING:
    from mpi4py.MPI import Intracomm

STOP_SIGNALS = ("SIGTERM", "SIGHUP")
RANK_COUNTS = ("OMPI_COMM_WORLD_SIZE", "PMI_SIZE")  # Open MPI's; MPICH's, Intel's and Slurm's.
notes = Console(stderr=True, highlight=False, markup=False, soft_wrap=True)


def progress_bar() -> Progress:
    columns = ("{task.description}", BarColumn(), TaskProgressColumn(), TimeRemainingColumn())
    return Progress(*columns, console=notes, refresh_per_second=2)


def usable_cores() -> int:
    return len(os.sched_getaffinity(0)) if sys.platform == "linux" else os.cpu_count() or 1


def mpi_world() -> "Intracomm | None":
    """MPI's communicator, or None outside `mpirun`."""
    if all(os.environ.get(name, "1") == "1" for name in RANK_COUNTS):
        return None
    require_extra("mpi4py", "mpi")
    from mpi4py import MPI

    return MPI.COMM_WORLD


@contextmanager
def announcing_compilation() -> Iterator[None]:
    """Say once why a first run is slow. Numba tells only of code that its cache lacks."""
    from numba.core import event

    class Announcer(event.RecordingListener):
        def on_start(self, started: event.Event) -> None:
            if not self.buffer:
                notes.print("Compiling for this processor. It takes up to a minute, and is kept.")
            super().on_start(started)

    with event.install_listener("numba:compile", Announcer()):
        yield


def new_app(description: str | None = None) -> typer.Typer:
    return typer.Typer(
        help=description,
        add_completion=False,
        pretty_exceptions_enable=False,
        rich_markup_mode=None,
    )


def run_app(app: typer.Typer) -> None:
    """Run a command line, turning the errors that a user can fix into a line and status 1."""
    try:
        with _stopping_as_ctrl_c():
            app()
    except (DssError, OSError) as error:
        notes.print(f"Error: {error}")
        sys.exit(1)


@contextmanager
def _stopping_as_ctrl_c() -> Iterator[None]:
    """Let `kill` and a closed terminal unwind a command, which removes its drafts and workers."""
    with ExitStack() as stack:
        if threading.current_thread() is threading.main_thread():
            for number in signal.Signals:
                # Under nohup, SIGHUP stays ignored.
                if number.name in STOP_SIGNALS and signal.getsignal(number) is signal.SIG_DFL:
                    stack.callback(signal.signal, number, signal.signal(number, _interrupt))
        yield


def _interrupt(*_: object) -> None:
    if not isinstance(sys.exception(), KeyboardInterrupt):  # A repeat must not cut the clean-up.
        raise KeyboardInterrupt


def run_script(main: Callable[..., None]) -> None:
    app = new_app()
    app.command()(main)
    run_app(app)
