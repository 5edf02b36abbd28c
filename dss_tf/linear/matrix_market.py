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
from typing import NamedTuple

import numpy as np

HEADER = re.compile(
    rb"(?:\xef\xbb\xbf)?\s*%%?MatrixMarket +matrix +(coordinate|array) +([\w-]+) +([\w-]+)[^\n]*\n"
    rb"(?:\s*%[^\n]*\n)*+\s*(\d+)[ \t]+(\d+)(?:[ \t]+(\d+))?[ \t\r]*(?:\n|$)".replace(
        b" +", rb"[ \t]+"
    ),
    re.IGNORECASE,
)
FORTRAN_EXPONENTS = bytes.maketrans(b"dD", b"eE")
NUMBER = rb"[-+]?(?:(?:\d+\.?\d*|\.\d+)(?:[eEdD][-+]?\d+)?|(?i:nan|inf))"
VALUES = {"real": 1, "double": 1, "integer": 1, "unsigned-integer": 1, "complex": 2}
MIRRORS = {"symmetric": np.positive, "hermitian": np.conj, "skew-symmetric": np.negative}


class Entries(NamedTuple):
    """A sparse matrix, in a form that can leave a child process. Indices count from 0."""

    values: np.ndarray
    places: tuple[np.ndarray, np.ndarray]
    shape: tuple[int, int]


def read(path: Path, most_rows: int, most_entries: int) -> Entries | np.ndarray:
    with gzip.open(path) if path.suffix.lower() == ".gz" else path.open("rb") as file:
        data = file.read()
    if not (header := HEADER.match(data)):
        raise ValueError("it does not begin with a Matrix Market banner and a line of sizes")
    layout, field, symmetry = (word.decode().lower() for word in header.groups()[:3])
    is_sparse, shape = layout == "coordinate", (int(header[4]), int(header[5]))
    if field == "pattern":
        raise ValueError("it holds only a pattern, with no values")
    if field not in VALUES or symmetry not in (*MIRRORS, "general") or is_sparse != bool(header[6]):
        raise ValueError(f"its sizes or its banner ({layout} {field} {symmetry}) are not valid")
    mirror, is_skew = MIRRORS.get(symmetry), symmetry == "skew-symmetric"
    if mirror and shape[0] != shape[1]:
        raise ValueError(f"it is {symmetry}, but not square")
    stored = shape[0] * (shape[0] + 1 - 2 * is_skew) // 2 if mirror else shape[0] * shape[1]
    count = int(header[6]) if is_sparse else stored
    check_declared(shape, count, most_rows, most_entries)
    body = _Body(data[header.end() :], first_line=header[0].count(b"\n") + 1)
    places, values = body.entries(2 * is_sparse, VALUES[field], count)
    if "integer" in field:
        body.refuse(values % 1 != 0, "the banner says integer")
    if is_sparse:
        is_outside = (places < 1) | (places > shape)
        body.refuse(is_outside[:, 0] | is_outside[:, 1], f"indices run from 1 to {shape}")
        rows, columns = (places - 1).astype(np.int32).T
    elif mirror:
        columns, rows = np.triu_indices(shape[0], int(is_skew))
    else:
        return values.reshape(shape, order="F")
    if mirror:
        off = rows != columns
        is_unlike = (mirror(values) != values) & np.isfinite(values)
        body.refuse(is_unlike & ~off, f"no {symmetry} diagonal can")
        body.refuse(
            _has_mirror_image(rows, columns),
            f"a {symmetry} file holds one triangle, and this one holds both. "
            "If it is the whole matrix, write general in its first line",
        )
        rows, columns = np.r_[rows, columns[off]], np.r_[columns, rows[off]]
        values = np.r_[values, mirror(values[off])]
    return Entries(values, (rows, columns), shape)


def check_declared(shape: tuple[int, ...], entries: int, most_rows: int, most_entries: int) -> None:
    if max(shape) > most_rows or entries > most_entries:
        raise ValueError(
            f"it declares {shape[0]:,} × {shape[-1]:,}"
            + f" with {entries:,} entries" * bool(entries)
            + f". The limits are {most_rows:,} rows and {most_entries:,} entries."
        )


def _has_mirror_image(rows: np.ndarray, columns: np.ndarray) -> np.ndarray:
    is_upper, keys = rows < columns, rows.astype(np.int64) << 32 | columns
    is_upper[is_upper] = np.isin(columns[is_upper].astype(np.int64) << 32 | rows[is_upper], keys)
    return is_upper


class _Body(NamedTuple):
    """The lines after the sizes. They are counted only to name one in a refusal."""

    text: bytes
    first_line: int

    def entries(self, indices: int, numbers: int, count: int) -> tuple[np.ndarray, np.ndarray]:
        record = np.dtype([("places", np.int64, (indices,)), ("values", float, (numbers,))])
        text = io.BytesIO(self.text.translate(FORTRAN_EXPONENTS))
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
        lines = (line.partition(b"%")[0].strip() for line in io.BytesIO(self.text))
        return ((number, line) for number, line in enumerate(lines, self.first_line) if line)


def _refusal(number: int, line: bytes, rule: str) -> ValueError:
    return ValueError(f"line {number} holds {line[:60].decode('latin-1')!r}, but {rule}.")
