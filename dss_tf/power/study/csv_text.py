"""A table as CSV bytes, ten times faster than formatting in Python, and beside other threads."""

import numpy as np
import pandas as pd

from dss_tf._support.files.spreadsheet import as_text
from dss_tf._support.simd import inline, kernel

DIGITS, LONGEST_NUMBER = 10, 18
POWERS = 10.0 ** np.arange(-170, 171)
QUOTED = frozenset(',;"\t\r\n')  # Semicolons are the separator of many people's spreadsheets.
ZERO, POINT, MINUS, PLUS, EXPONENT, COMMA, NEWLINE = b"0.-+e,\n"


def cell(value: object) -> str:
    text = as_text(value) if isinstance(value, str) else "" if value is pd.NA else str(value)
    return text if QUOTED.isdisjoint(text) else '"' + text.replace('"', '""') + '"'


def csv_rows(keys: list[pd.Index], table: pd.DataFrame) -> bytes:
    """Each row is led by its `keys`. NaN is a blank, and text stays text."""
    is_number = np.array([kind == np.float64 for kind in table.dtypes], bool)
    numbers = table if is_number.all() else table.loc[:, is_number]
    texts = [*keys, *(table.iloc[:, at] for at in np.flatnonzero(~is_number))]
    codes, words = np.empty((len(texts), len(table)), np.int64), list[bytes]()
    for at, column in enumerate(texts):
        own, distinct = pd.factorize(column, use_na_sentinel=False)
        codes[at] = own + len(words)
        words += [cell(value).encode(errors="replace") for value in distinct.tolist()]
    starts = np.cumsum([0, *map(len, words)])
    size = np.diff(starts)[codes].sum() + codes.size + numbers.size * LONGEST_NUMBER + len(table)
    out, letters = np.empty(size, np.uint8), np.frombuffer(b"".join(words) + b" ", np.uint8)
    values, kinds = np.array(numbers, float, order="C"), np.r_[[False] * len(keys), is_number] > 0
    return out[: _write(kinds, values, codes, letters, starts, out)].tobytes()


@kernel
def _write(
    is_number: np.ndarray,
    numbers: np.ndarray,
    codes: np.ndarray,
    letters: np.ndarray,
    starts: np.ndarray,
    out: np.ndarray,
) -> int:
    at = 0
    for row in range(len(numbers)):
        number = 0
        for column in range(len(is_number)):
            if is_number[column]:
                at, number = _write_number(numbers[row, number], out, at), number + 1
            else:
                word = codes[column - number, row]
                for place in range(starts[word], starts[word + 1]):
                    out[np.uint64(at)], at = letters[np.uint64(place)], at + 1
            out[at], at = NEWLINE if column == len(is_number) - 1 else COMMA, at + 1
    return at


@inline
def _write_number(value: float, out: np.ndarray, at: int) -> int:
    """As "%.10g" does."""
    if value < 0:
        out[at], at, value = MINUS, at + 1, -value
    if not 0 < value < np.inf:
        out[at], out[at + 1], out[at + 2] = (ZERO, 0, 0) if value == 0 else (105, 110, 102)  # inf
        return at + (1 if value == 0 else 3 if value > 0 else 0)
    power = int(np.floor(np.log10(value)))
    shift = DIGITS - 1 - power
    whole = int(np.rint(value * POWERS[170 + shift // 2] * POWERS[170 + shift - shift // 2]))
    if whole >= 10**DIGITS:
        whole, power = whole // 10, power + 1
    is_plain, count = -4 <= power < DIGITS, DIGITS
    before = power + 1 if is_plain else 1  # The digits before the point.
    rest, ten = np.uint64(whole), np.uint64(10)  # Unsigned division is a multiplication.
    while count > max(before, 1) and rest % ten == 0:
        rest, count = rest // ten, count - 1
    if before < 1:
        count, before = count + 1 - before, 1
    end = at + count + (count > before)
    for place in range(end - 1, at - 1, -1):
        if place == at + before:
            out[place] = POINT
        else:
            out[np.uint64(place)], rest = np.uint8(ZERO) + np.uint8(rest % ten), rest // ten
    if is_plain:
        return end
    out[end], out[end + 1], power = EXPONENT, MINUS if power < 0 else PLUS, abs(power)
    last = end + 3 + (power >= 100)
    for place in range(last, end + 1, -1):
        out[place], power = ZERO + power % 10, power // 10
    return last + 1
