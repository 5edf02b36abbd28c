"""Users' matrices and right-hand sides: Matrix Market, NumPy, MATLAB and text."""

import re
import zipfile
from pathlib import Path
from typing import Any

import numpy as np
import scipy.io
import scipy.sparse as sp

from dss_tf.errors import InputError
from dss_tf.files.foreign import check_size, reading
from dss_tf.files.text_tables import NumberReader
from dss_tf.linear.arguments import MAX_ENTRIES, MAX_UNKNOWNS, check_shape

MATRIX_SUFFIXES = (".mtx", ".mtx.gz", ".npz", ".npy", ".mat")
RIGHT_NAMES = ("b", "rhs")
NUMERIC_START = re.compile(r"""["'\s]*[-+−]?([.,]?\d|nan\b|inf\b)""", re.IGNORECASE)


def is_matrix_file(path: Path) -> bool:
    return path.name.lower().endswith(MATRIX_SUFFIXES)


def read_system(path: Path, variable: str | None = None) -> tuple[Any, Any]:
    """The matrix, and the right-hand side stored beside it as `b` or `rhs`, or None."""
    arrays = _arrays(path)
    square = [name for name, x in arrays.items() if x.ndim == 2 and x.shape[0] == x.shape[1] > 1]
    candidates = [variable] if variable else ["A"] if "A" in arrays else square or list(arrays)
    if len(candidates) != 1 or candidates[0] not in arrays:
        known = ", ".join(arrays) or "no numbers"
        raise InputError(f"{path} holds {known}. Name the matrix with --variable.")
    matrix = arrays.pop(candidates[0])
    check_shape(matrix.shape, matrix.size, f"The matrix in {path}")
    stored = [_upright(arrays[name], matrix.shape[0]) for name in RIGHT_NAMES if name in arrays]
    return matrix, stored[0] if stored else None


def read_right_side(path: Path, rows: int) -> Any:
    """`[rows]`, or `[rows, count]` for several."""
    arrays = _arrays(path) if is_matrix_file(path) else {"b": _text_columns(path)}
    named = [name for name in arrays if name.lower() in RIGHT_NAMES]
    if len(named or arrays) != 1:
        raise InputError(f"{path} holds {', '.join(arrays)}. Name one right-hand side b.")
    return _upright(arrays[(named or list(arrays))[0]], rows)


def _upright(vectors: Any, rows: int) -> Any:
    if vectors.shape in ((1, rows), (rows, 1)):
        return np.ravel(vectors.toarray() if sp.issparse(vectors) else vectors)
    return vectors


def _arrays(path: Path) -> dict[str, Any]:
    suffix = path.suffix.lower()
    with reading(path, "a matrix"):
        if suffix == ".mat":
            return _matlab(path)
        if suffix == ".npy":
            return {"A": np.load(path, mmap_mode="r")}
        if suffix == ".npz":
            with zipfile.ZipFile(path) as archive:
                check_size(path, sum(part.file_size for part in archive.infolist()))
            with np.load(path) as stored:
                if "format" not in stored or "shape" not in stored:
                    return dict(stored)
                _check_declared(path, *stored["shape"][[0, -1]].tolist())
            return {"A": sp.load_npz(path)}
        rows, columns, entries, _, field, _ = scipy.io.mminfo(path)
        _check_declared(path, rows, columns, entries)
        if field == "pattern":
            raise InputError(f"{path} holds only a pattern, with no values.")
        return {"A": scipy.io.mmread(path, spmatrix=False)}


def _check_declared(path: Path, rows: int, columns: int, entries: int = 0) -> None:
    if max(rows, columns) > MAX_UNKNOWNS or entries > MAX_ENTRIES:
        raise InputError(
            f"{path} declares {rows:,} × {columns:,}"
            + f" with {entries:,} entries" * bool(entries)
            + f". The limits are {MAX_UNKNOWNS:,} rows and {MAX_ENTRIES:,} entries."
        )


def _matlab(path: Path) -> dict[str, Any]:
    """A structure's fields count as variables, since SuiteSparse keeps A and b in one."""
    if scipy.io.matlab.matfile_version(path)[0] == 2:
        raise InputError(f"{path} is in MATLAB's HDF5 format. Save it with -v7.")
    for _, shape, kind in scipy.io.whosmat(path):
        _check_declared(path, shape[0], shape[-1], 0 if kind == "sparse" else int(np.prod(shape)))
    found: dict[str, Any] = {}
    for name, value in scipy.io.loadmat(path, spmatrix=False).items():
        fields = getattr(getattr(value, "dtype", None), "names", None)
        found |= {x: value[x].flat[0] for x in fields} if fields and value.size else {name: value}
    return {name: x for name, x in found.items() if hasattr(x, "dtype") and x.dtype.kind in "biufc"}


def _text_columns(path: Path) -> np.ndarray:
    """Titles and headings are the lines before the first number; the row count checks that."""
    with reading(path, "UTF-8 text"):
        text = path.read_text(encoding="utf-8-sig")
    lines = [(n, x) for n, x in enumerate(text.splitlines(), 1) if x.strip(' \t,;|"')]
    lines = [(number, line) for number, line in lines if not line.startswith(("#", "%"))]
    first = next((at for at, x in enumerate(lines) if NUMERIC_START.match(x[1])), len(lines))
    heading, lines = lines[first - 1][1] if first else "", lines[first:]
    if not lines:
        raise InputError(f"{path} holds no numbers.")
    body = "\n".join(line for _, line in lines)
    separator = next((mark for mark in ";\t|" if mark in body), None)
    if separator is None and "," in re.sub(r'"[^"\n]*"', "", body):
        separator = ","
        could_be_decimals = not re.search(r"\.|,.*,|,[-+ ]", body)
        if could_be_decimals and "," not in heading:
            number, line = next(x for x in lines if "," in x[1])
            raise InputError(
                f"{path}, line {number}: {line!r} may be one number or two. "
                "Use a decimal point, or give each column a heading."
            )
    rows = [line.strip().rstrip(separator).split(separator) for _, line in lines]
    for (number, _), row in zip(lines, rows, strict=True):
        if len(row) != len(rows[0]):
            raise InputError(f"{path}, line {number} has {len(row)} columns, not {len(rows[0])}.")
    cells, width = [cell.strip(" \"'") for row in rows for cell in row], len(rows[0])
    values = NumberReader(separator or ",").read(
        cells, lambda at: f"{path}, line {lines[at // width][0]}"
    )
    has_index = width > 1 and heading.startswith(separator or "\0")  # As pandas writes one.
    return values.reshape(len(rows), width)[:, int(has_index) :]
