"""Errors that the command line prints as one line, with no traceback."""

from importlib.util import find_spec


class DssError(Exception):
    """A failure that the user can act on."""


class InputError(DssError, ValueError):
    """An argument, array or file that cannot be used."""


class MissingDependency(DssError, ImportError):
    """A package or system library that is not installed."""


class TrainingDiverged(DssError, FloatingPointError):
    """The loss stopped being finite."""


def require_extra(module: str, extra: str) -> None:
    if find_spec(module) is None:
        raise MissingDependency(f"{module} is missing: pip install 'dss-tf[{extra}]'")
