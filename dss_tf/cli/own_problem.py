"""`--problem module:Class`: the one place where a command imports a user's code."""

import sys
from importlib import import_module
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

from typer import Option

from dss_tf.errors import InputError

if TYPE_CHECKING:
    from dss_tf.problems import Problem

ProblemFlag = Annotated[
    str | None,
    Option(metavar="MODULE:CLASS", help="Import your own Problem, from a module or a .py file."),
]


def import_problem(flag: str | None) -> "Problem | None":
    """A module is looked for in the current folder first, as `python -m` does."""
    if flag is None:
        return None
    from dss_tf.problems import Problem, problem_named

    place, colon, name = flag.rpartition(":")
    if not colon:
        return problem_named(flag)
    path = Path(place)
    folder, module = (path.parent, path.stem) if path.suffix == ".py" else (Path(), place)
    if not all(map(str.isidentifier, module.split("."))):
        raise InputError(f"--problem takes module:Class or file.py:Class, not {flag!r}.")
    sys.path.insert(0, str(folder.resolve()))
    try:
        found = getattr(import_module(module), name, None)
    except ModuleNotFoundError as error:
        raise InputError(f"--problem cannot import {place}: {error}.") from error
    if not (isinstance(found, type) and issubclass(found, Problem)):
        raise InputError(f"{place} has no subclass of dss_tf.Problem called {name!r}.")
    return problem_named(found)
