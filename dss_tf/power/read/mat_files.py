"""The variables of a MAT-file, which SciPy unpacks in a process of its own."""

from pathlib import Path
from typing import Any

import numpy as np
import scipy.io

from dss_tf._support.files.foreign import read_isolated
from dss_tf.errors import InputError

MAX_BYTES = 200_000_000  # Of any grid file, unpacked.
TOO_LARGE = f"It unpacks to more than the limit of {MAX_BYTES // 10**6} MB."


def read_variables(path: Path) -> dict[str, Any]:
    """Structs are dicts. What is neither numbers, text nor a struct is None."""
    return read_isolated(_load, path, "a MAT-file", memory=MAX_BYTES * 3 // 2)


def _load(path: Path) -> dict[str, Any]:
    try:
        variables, size = _plain(scipy.io.loadmat(path, simplify_cells=True))
    except NotImplementedError as error:
        raise InputError("It is a version 7.3 MAT-file. Save it again with -v7.") from error
    except MemoryError as error:
        raise InputError(TOO_LARGE) from error
    if size > MAX_BYTES:
        raise InputError(TOO_LARGE)
    return variables


def _plain(value: Any) -> tuple[Any, int]:
    """With its size in bytes."""
    if isinstance(value, dict):
        fields = {key: _plain(item) for key, item in value.items()}
        return {key: x for key, (x, _) in fields.items()}, sum(n for _, n in fields.values())
    if isinstance(value, np.ndarray) and value.dtype.kind in "biufcU":
        return np.asarray(value), value.nbytes
    if isinstance(value, list) or (isinstance(value, np.ndarray) and value.dtype == object):
        items = [_plain(x) for x in (value if isinstance(value, list) else value.flat)]
        is_empty_text = [isinstance(x, np.ndarray) and not x.size for x, _ in items]
        cells = ["" if empty else x for (x, _), empty in zip(items, is_empty_text, strict=True)]
        return cells, sum(size for _, size in items)
    return value if isinstance(value, str | int | float) else None, 0
