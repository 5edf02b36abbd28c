"""What every command shares: progress bars, one-line errors, signals and the core count."""

import os
import signal
import sys
import threading
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager

import typer
from rich.console import Console
from rich.progress import BarColumn, Progress, TaskProgressColumn, TimeRemainingColumn

from dss_tf.errors import DssError

STOP_SIGNALS = ("SIGTERM", "SIGHUP")
notes = Console(stderr=True, highlight=False, markup=False, soft_wrap=True)


def progress_bar() -> Progress:
    columns = ("{task.description}", BarColumn(), TaskProgressColumn(), TimeRemainingColumn())
    return Progress(*columns, console=notes, refresh_per_second=2)


def usable_cores() -> int:
    return len(os.sched_getaffinity(0)) if sys.platform == "linux" else os.cpu_count() or 1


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
