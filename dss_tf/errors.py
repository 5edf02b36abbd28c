"""Errors that the command line prints as one line, with no traceback."""


class DssError(Exception):
    """A failure that the user can act on."""


class InputError(DssError, ValueError):
    """An argument, array or file that cannot be used."""


class MissingDependency(DssError, ImportError):
    """A package or system library that is not installed."""


class TrainingDiverged(DssError, FloatingPointError):
    """The loss stopped being finite."""
