"""Matrix Market files, read strictly.

SciPy's reader stops a number at the first character that it does not expect, so that 0.4D+03 is
0.4 and 2,5 is 2. It also adds up the two triangles of a "symmetric" file that holds both.
"""

import gzip
import io
import re
from collections.abc import Iterator
from itertools import islice
from pathlib import Path
from typing import Any

import numpy as np

HEADER = re.compile(
    rb"(?:\xef\xbb\xbf)?\s*%%?MatrixMarket +matrix +(coordinate|array) +([\w-]+) +([\w-]+)[^\n]*\n"
    rb"(?:\s*%[^\n]*\n)*+\s*(\d+)[ \t]+(\d+)(?:[ \t]+(\d+))?[ \t\r]*(?:\n|$)".replace(
        b" +", rb"[ \t]+"
    ),
    re.IGNORECASE,
)
PIECE, LONGEST_LINE = 10_000_000, 1025  # Bytes. The format allows no longer line.
FORTRAN_EXPONENTS = bytes.maketrans(b"dD", b"eE")
NUMBER = rb"[-+]?(?:(?:\d+\.?\d*|\.\d+)(?:[eEdD][-+]?\d+)?|(?i:nan|inf))"
VALUES = {"real": 1, "double": 1, "integer": 1, "unsigned-integer": 1, "complex": 2}
MIRRORS: dict[str, Any] = {"general": None, "symmetric": np.positive, "hermitian": np.conj}
MIRRORS["skew-symmetric"] = np.negative


def read(path: Path, most_rows: int, most_entries: int) -> dict[str, Any]:
    """`shape`, and `values` at `rows` and `columns`, counted from 0; or the `dense` array."""
    pieces = _pieces(path)
    data = bytearray(next(pieces, b""))
    if not (header := HEADER.match(bytes(data))):
        raise ValueError("it does not begin with a Matrix Market banner and a line of sizes")
    layout, field, symmetry = (word.decode().lower() for word in header.groups()[:3])
    is_sparse, shape = layout == "coordinate", (int(header[4]), int(header[5]))
    if field == "pattern":
        raise ValueError("it holds only a pattern, with no values")
    if field not in VALUES or symmetry not in MIRRORS or is_sparse != bool(header[6]):
        raise ValueError(f"its sizes or its banner ({layout} {field} {symmetry}) are not valid")
    mirror, is_skew = MIRRORS[symmetry], symmetry == "skew-symmetric"
    if mirror and shape[0] != shape[1]:
        raise ValueError(f"it is {symmetry}, but not square")
    stored = shape[0] * (shape[0] + 1 - 2 * is_skew) // 2 if mirror else shape[0] * shape[1]
    count = int(header[6]) if is_sparse else stored
    if max(shape) > most_rows or count > most_entries:
        raise ValueError(
            f"it declares {shape[0]:,} × {shape[1]:,} with {count:,} entries. "
            f"The limits are {most_rows:,} rows and {most_entries:,} entries."
        )
    start = header.end()
    for piece in pieces:
        data += piece
        if len(data) > PIECE + LONGEST_LINE * count:
            raise ValueError(f"it holds far more than the {count:,} entries that it declares")
    body = _Body(data, start)
    places, values = body.entries(2 * is_sparse, VALUES[field], count)
    if "integer" in field:
        body.refuse(values % 1 != 0, "the banner says integer")
    if is_sparse:
        is_outside = ((places < 1) | (places > shape)).any(axis=1)
        body.refuse(np.asarray(is_outside), f"indices run from 1 to {shape}")
        rows, columns = (places - 1).astype(np.int32).T
    elif mirror:
        columns, rows = np.triu_indices(shape[0], int(is_skew))
    else:
        return {"dense": values.reshape(shape, order="F")}
    if mirror:
        body.refuse(
            (rows == columns) & (mirror(values) != values) & np.isfinite(values),
            f"no {symmetry} diagonal can",
        )
        body.refuse(
            _has_mirror_image(rows, columns),
            f"a {symmetry} file holds one triangle, and this one holds both. "
            "If it is the whole matrix, write general in its first line",
        )
        off = rows != columns
        rows, columns = np.r_[rows, columns[off]], np.r_[columns, rows[off]]
        values = np.r_[values, mirror(values[off])]
    if is_sparse:
        return dict(shape=shape, rows=rows, columns=columns, values=values)
    dense = np.zeros(shape, values.dtype)
    dense[rows, columns] = values
    return {"dense": dense}


def _pieces(path: Path) -> Iterator[bytes]:
    with gzip.open(path) if path.suffix.lower() == ".gz" else path.open("rb") as file:
        while piece := file.read(PIECE):
            yield piece


def _has_mirror_image(rows: np.ndarray, columns: np.ndarray) -> np.ndarray:
    if (rows >= columns).all():
        return np.zeros(len(rows), bool)
    keys = np.maximum(rows, columns).astype(np.int64) << 32 | np.minimum(rows, columns)
    return (rows < columns) & np.isin(keys, keys[rows > columns])


class _Body:
    """The lines after the sizes. They are counted only to name one in a refusal."""

    def __init__(self, data: bytearray, start: int) -> None:
        self._text, self._first = data[start:], data.count(b"\n", 0, start) + 1

    def entries(self, indices: int, numbers: int, count: int) -> tuple[np.ndarray, np.ndarray]:
        record = np.dtype([("places", np.int64, (indices,)), ("values", float, (numbers,))])
        text = io.BytesIO(self._text.translate(FORTRAN_EXPONENTS))
        try:
            table = np.loadtxt(text, record, comments="%", ndmin=1, encoding="latin-1")
        except ValueError:
            valid = re.compile(rb"\s+".join([rb"[-+]?\d+"] * indices + [NUMBER] * numbers))
            number, line = next(x for x in self._lines() if not valid.fullmatch(x[1]))
            wanted = "two indices and " * bool(indices) + ("one number", "two numbers")[numbers - 1]
            raise _refusal(number, line, f"an entry is {wanted}, with a decimal point") from None
        if len(table) != count:
            raise ValueError(f"it declares {count:,} entries, and holds {len(table):,}")
        values = np.ascontiguousarray(table["values"])
        return table["places"], (values.view(complex) if numbers == 2 else values)[:, 0]

    def refuse(self, is_bad: np.ndarray, rule: str) -> None:
        if is_bad.any():
            raise _refusal(*next(islice(self._lines(), int(is_bad.argmax()), None)), rule)

    def _lines(self) -> Iterator[tuple[int, bytes]]:
        lines = (line.partition(b"%")[0].strip() for line in io.BytesIO(self._text))
        return ((number, line) for number, line in enumerate(lines, self._first) if line)


def _refusal(number: int, line: bytes, rule: str) -> ValueError:
    return ValueError(f"line {number} holds {line[:60].decode('latin-1')!r}, but {rule}.")
