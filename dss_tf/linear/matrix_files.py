"""Users' matrices and right-hand sides: Matrix Market, NumPy, MATLAB and text."""

from pathlib import Path
from typing import TypeAlias

import numpy as np
import scipy.sparse as sp

from dss_tf._support.files.foreign import read_isolated, reading
from dss_tf.errors import InputError
from dss_tf.linear import matrix_market
from dss_tf.linear.arguments import MAX_ENTRIES, MAX_UNKNOWNS, check_shape
from dss_tf.linear.matrix_market import Entries, check_declared

MATRIX_SUFFIXES = (".mtx", ".mtx.gz", ".npz", ".npy", ".mat")
RIGHT_NAMES = ("b", "rhs")
GZIP_RATIO = 10  # About the most that a matrix's text shrinks by.
LIMITS = MAX_UNKNOWNS, MAX_ENTRIES

Array: TypeAlias = np.ndarray | sp.coo_array


def is_matrix_file(path: Path) -> bool:
    return path.name.lower().endswith(MATRIX_SUFFIXES)


def read_system(path: Path, variable: str | None = None) -> tuple[Array, Array | None]:
    """The matrix, and the right-hand side stored beside it as `b` or `rhs`, or None."""
    arrays = _arrays(path)
    square = [name for name, x in arrays.items() if x.ndim == 2 and x.shape[0] == x.shape[1] > 1]
    candidates = [variable] if variable else ["A"] if "A" in arrays else square or list(arrays)
    if len(candidates) != 1 or candidates[0] not in arrays:
        known = ", ".join(arrays) or "no numbers"
        raise InputError(f"{path} holds {known}. Name the matrix with --variable.")
    matrix = arrays.pop(candidates[0])
    check_shape(matrix.shape, matrix.size, f"The matrix in {path}")
    owner = candidates[0][: candidates[0].rfind(".") + 1]
    stored = [arrays[owner + name] for name in (*RIGHT_NAMES, "RHS") if owner + name in arrays]
    return matrix, _upright(stored[0], matrix.shape[0]) if stored else None


def read_right_side(path: Path, rows: int) -> Array:
    """`[rows]`, or `[rows, count]` for several."""
    from dss_tf.linear.text_vectors import read_columns  # A child process needs no pyarrow.

    arrays = _arrays(path) if is_matrix_file(path) else {"b": read_columns(path)}
    named = [name for name in arrays if name.lower() in RIGHT_NAMES]
    if len(named or arrays) != 1:
        raise InputError(f"{path} holds {', '.join(arrays)}. Name one right-hand side b.")
    vectors = _upright(arrays[(named or list(arrays))[0]], rows)
    if vectors.shape[:1] == (rows + 1,) and not is_matrix_file(path):
        raise InputError(
            f"{path} has {rows + 1:,} rows of numbers, but the matrix has {rows:,} rows. "
            "If the first is a heading or a count, remove it."
        )
    return vectors


def _upright(vectors: Array, rows: int) -> Array:
    if vectors.shape in ((1, rows), (rows, 1)):
        return np.ravel(vectors.toarray() if isinstance(vectors, sp.coo_array) else vectors)
    return vectors


def _arrays(path: Path) -> dict[str, Array]:
    suffix = path.suffix.lower()
    with reading(path, "a matrix"):
        if suffix == ".npy":
            return {"A": np.load(path, mmap_mode="r")}
        if suffix in (".mat", ".npz"):
            found = read_isolated(_matlab if suffix == ".mat" else _archive, path, "a matrix")
        else:
            size = path.stat().st_size * (GZIP_RATIO if suffix == ".gz" else 1)
            found = {"A": read_isolated(matrix_market.read, path, "a matrix", *LIMITS, size=size)}
        return {
            name: x if isinstance(x, np.ndarray) else sp.coo_array((x[0], x[1]), tuple(x[2]))
            for name, x in found.items()
        }


def _plain(array: np.ndarray | sp.sparray) -> Entries | np.ndarray:
    if isinstance(array, np.ndarray):
        return array
    if hasattr(array, "check_format"):  # SciPy's conversions do not check an index.
        array.check_format()
    entries = sp.coo_array(array).reshape(array.shape[0], -1)
    return Entries(entries.data, (entries.row, entries.col), entries.shape)


def _archive(path: Path) -> dict[str, Entries | np.ndarray]:
    with np.load(path) as stored:
        if "format" not in stored or "shape" not in stored:
            return dict(stored)
        check_declared(stored["shape"].tolist(), 0, *LIMITS)
    return {"A": _plain(sp.load_npz(path))}


def _matlab(path: Path) -> dict[str, Entries | np.ndarray]:
    """A structure's fields count as variables, since SuiteSparse keeps A and b in one.

    If that would give two of them one name, they are all called `structure.field`.
    """
    import scipy.io

    if scipy.io.matlab.matfile_version(path)[0] == 2:
        raise InputError(f"{path} is in MATLAB's HDF5 format. Save it with -v7.")
    for _, shape, kind in scipy.io.whosmat(path):
        check_declared(shape, 0 if kind == "sparse" else int(np.prod(shape)), *LIMITS)
    found = dict[str, np.ndarray | sp.sparray]()
    for name, value in scipy.io.loadmat(path, spmatrix=False).items():
        fields = getattr(getattr(value, "dtype", None), "names", None)
        for at, record in enumerate(value.flat if fields else (), 1):
            owner = name + f"({at})" * (value.size > 1)
            found |= {f"{owner}.{field}": record[field] for field in fields or ()}
        found[name] = value
    numeric = {k: x for k, x in found.items() if hasattr(x, "dtype") and x.dtype.kind in "biufc"}
    bare = {name.rpartition(".")[2]: array for name, array in numeric.items()}
    return {k: _plain(x) for k, x in (bare if len(bare) == len(numeric) else numeric).items()}
