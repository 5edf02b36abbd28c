"""Check a user's matrix and vectors, and bring them to one form."""

from collections.abc import Callable
from typing import TypeAlias

import numpy as np
import scipy.sparse as sp
from numpy.typing import ArrayLike

from dss_tf.errors import InputError

MAX_UNKNOWNS = 20_000_000
MAX_ENTRIES = 500_000_000
MAX_MODES = 12

Matrix: TypeAlias = sp.sparray | sp.spmatrix | ArrayLike


def check_shape(shape: tuple[int, ...], entries: int, name: str = "The matrix") -> None:
    """Call it on declared sizes, before anything of that size is made."""
    if len(shape) != 2 or shape[0] != shape[1] or shape[0] < 1:
        raise InputError(f"{name} must be square and not empty, but its shape is {tuple(shape)}.")
    if shape[0] > MAX_UNKNOWNS or entries > MAX_ENTRIES:
        raise InputError(
            f"{name} has {shape[0]:,} rows and {entries:,} entries. "
            f"The limits are {MAX_UNKNOWNS:,} and {MAX_ENTRIES:,}."
        )


def as_matrix(given: Matrix) -> sp.csr_array:
    """A copy in float64 or complex128, with 32-bit indices and no repeated or zero entries."""
    matrix = _numbers(given, "The matrix")
    check_shape(matrix.shape, matrix.size)
    try:
        if hasattr(matrix, "check_format"):  # SciPy's products do not check an index.
            matrix = matrix.copy()
            matrix.check_format()
        rows = sp.csr_array(matrix.astype(_precision(matrix.dtype), copy=False))
    except ValueError as error:
        raise InputError(f"The sparse matrix is malformed: {error}") from error
    rows.sum_duplicates()
    rows.eliminate_zeros()
    if not np.isfinite(rows.data).all():
        place = np.isfinite(rows.data).argmin()
        row = np.searchsorted(rows.indptr, place, "right") - 1
        raise InputError(f"The matrix holds {rows.data[place]} at [{row}, {rows.indices[place]}].")
    indices, starts = (x.astype(np.int32, copy=False) for x in (rows.indices, rows.indptr))
    return sp.csr_array((rows.data, indices, starts), rows.shape)


def as_vectors(given: Matrix, rows: int, name: str) -> np.ndarray:
    """`[rows]` or `[rows, count]`."""
    shape = (vectors := _numbers(given, name)).shape
    if len(shape) not in (1, 2) or shape[0] != rows or 0 in shape:
        raise InputError(f"{name} has the shape {shape}, but the matrix has {rows} rows.")
    if rows * shape[-1] ** (len(shape) - 1) > MAX_ENTRIES:
        raise InputError(f"{name} has more than {MAX_ENTRIES:,} entries.")
    array = vectors if isinstance(vectors, np.ndarray) else vectors.toarray()
    if not np.isfinite(array).all():
        place = np.argwhere(~np.isfinite(array))[0]
        raise InputError(f"{name} holds {array[tuple(place)]} at {place.tolist()}.")
    return array.astype(_precision(array.dtype))


def as_near_null(vectors: ArrayLike | None, rows: int) -> np.ndarray | None:
    """`[rows, count]`, or None for a constant, which is what multigrid assumes."""
    if vectors is None:
        return None
    modes = as_vectors(vectors, rows, "near_null").reshape(rows, -1)
    if modes.dtype.kind == "c" or modes.shape[1] > MAX_MODES or not modes.any(axis=0).all():
        raise InputError(f"near_null must be real, with up to {MAX_MODES} columns, none all zero.")
    return None if (modes == modes[0, 0]).all() else modes / np.abs(modes).max(axis=0)


def obstacle(matrix: sp.csr_array) -> str | None:
    """Why multigrid does not apply, if it does not."""
    if matrix.dtype.kind == "c":
        return "the matrix is complex"
    diagonal = matrix.diagonal()
    return None if diagonal.all() else f"the diagonal is zero in row {np.argmin(diagonal != 0)}"


def by_parts(solve: Callable[[np.ndarray], np.ndarray], vector: np.ndarray) -> np.ndarray:
    """A real solver on a vector that may be complex."""
    real = solve(np.ascontiguousarray(vector.real, float))
    return real + 1j * by_parts(solve, vector.imag) if vector.dtype.kind == "c" else real


def _precision(dtype: np.dtype) -> type:
    return complex if dtype.kind == "c" else float


def _numbers(values: Matrix, name: str) -> np.ndarray | sp.sparray:
    if sp.issparse(values):
        return values
    try:
        array = np.asarray(values)
    except ValueError as error:
        raise InputError(f"{name} has rows of different lengths.") from error
    if array.dtype.kind not in "biufc":
        found = type(values).__name__ if array.ndim == 0 else array.dtype
        raise InputError(f"{name} must be an array of numbers, not {found}.")
    return array
