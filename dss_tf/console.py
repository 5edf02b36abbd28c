"""What every command shares: progress bars, one-line errors and the core count."""

import os
import sys
from collections.abc import Callable

import typer
from rich.console import Console
from rich.progress import BarColumn, Progress, TaskProgressColumn, TimeRemainingColumn

from dss_tf.errors import DssError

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
        app()
    except (DssError, OSError) as error:
        notes.print(f"Error: {error}")
        sys.exit(1)


def run_script(main: Callable[..., None]) -> None:
    app = new_app()
    app.command()(main)
    run_app(app)
