"""Errors that the command line prints as one line, with no traceback."""

from collections.abc import Sequence
from importlib.util import find_spec


class DssError(Exception):
    """A failure that the user can act on."""


class InputError(DssError, ValueError):
    """An argument, array or file that cannot be used."""


class MissingDependency(DssError, ImportError):
    """A package or system library that is not installed."""


class TrainingDiverged(DssError, FloatingPointError):
    """The loss stopped being finite."""


class SlowPathWarning(UserWarning):
    """The fused engine does not compute this model, so the Keras layers do."""


def some_of(names: Sequence[object], shown: int = 5) -> str:
    more = f" and {len(names) - shown:,} more" * (len(names) > shown)
    return ", ".join(map(str, names[:shown])) + more


def require_extra(module: str, extra: str) -> None:
    if find_spec(module) is None:
        raise MissingDependency(f"{module} is missing: pip install 'dss-tf[{extra}]'")
