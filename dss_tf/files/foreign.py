"""What the readers of users' matrices and meshes share."""

import io
import warnings
from collections.abc import Iterator
from contextlib import contextmanager, redirect_stderr, redirect_stdout
from pathlib import Path

from dss_tf.errors import InputError

MAX_BYTES = 4_000_000_000


@contextmanager
def reading(path: Path, kind: str) -> Iterator[None]:
    """Turn whatever a library raises or prints about a bad file into one message."""
    if not path.is_file():
        raise InputError(f"{path} is missing, or not a file.")
    check_size(path, path.stat().st_size)
    printed = io.StringIO()
    try:
        with redirect_stdout(printed), redirect_stderr(printed), warnings.catch_warnings():
            warnings.simplefilter("ignore")
            yield
    except InputError:
        raise
    except (Exception, SystemExit) as error:  # meshio exits, and the parsers raise any kind.
        cause = printed.getvalue() if isinstance(error, SystemExit) else str(error)
        cause = " ".join(cause.split())[:300] or type(error).__name__
        raise InputError(f"{path} cannot be read as {kind}: {cause}") from error


def check_size(path: Path, size: int) -> None:
    if size > MAX_BYTES:
        raise InputError(f"{path} holds {size:,} bytes, and the limit is {MAX_BYTES:,}.")
