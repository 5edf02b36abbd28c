"""The numbers of plain CSV lines, ten times faster than NumPy reads those of 17 digits."""

from fractions import Fraction
from typing import Any

import numpy as np

from dss_tf._support.simd import inline, kernel

REACH, MOST_DIGITS = 60, 18
ZERO, NINE, POINT, MINUS, PLUS, EXPONENT, COMMA, NEWLINE = b"09.-+e,\n"
# Each power of ten as the sum of two floats, so that a product is rounded only once.
POWERS = np.array(
    [
        (float(power), float(power - Fraction(float(power))))
        for power in (Fraction(10) ** exponent for exponent in range(-REACH, REACH + 1))
    ]
)


def plain_numbers(lines: list[str], columns: list[int], width: int) -> np.ndarray | None:
    """`[lines, columns]`, or None if a line has not `width` cells, or a number is unusual."""
    text = np.frombuffer(("".join(lines).removesuffix("\n") + "\n").encode(), np.uint8)
    values = np.empty((len(lines), len(columns)))
    return values if _read(text, np.isin(np.arange(width), columns), values) else None


@kernel
def _read(text: np.ndarray, is_number: np.ndarray, values: np.ndarray) -> bool:
    at = 0
    for row in range(len(values)):
        found = 0
        for column in range(len(is_number)):
            if is_number[column]:
                values[row, found], at = _number(text, at)
                if np.isnan(values[row, found]):
                    return False
                found += 1
            else:
                while text[at] != COMMA and text[at] != NEWLINE:
                    at += 1
            if text[at] != (NEWLINE if column == len(is_number) - 1 else COMMA):
                return False
            at += 1
    return True


@inline
def _number(text: np.ndarray, at: int) -> tuple[float, int]:
    """The value, or NaN, and where it ends."""
    sign, whole, digits, exponent, point = -1.0 if text[at] == MINUS else 1.0, 0, 0, 0, -1
    at = first = at + int(sign < 0)
    while True:
        letter: Any = np.int64(text[np.uint64(at)])
        if letter == POINT and point < 0:
            point = at
        elif letter < ZERO or letter > NINE:
            break
        elif digits < MOST_DIGITS:
            whole, exponent = 10 * whole + (letter - ZERO), exponent - (point >= 0)
            digits += whole > 0
        else:
            exponent += point < 0
        at += 1
    is_read = at - first > (point >= 0)
    if text[at] | 32 == EXPONENT:  # In either case.
        way, stated = -1 if text[at + 1] == MINUS else 1, 0
        at = first = at + 1 + int(text[at + 1] == MINUS or text[at + 1] == PLUS)
        while text[at] >= ZERO and text[at] <= NINE and at - first < 3:
            stated, at = 10 * stated + (int(text[at]) - ZERO), at + 1
        exponent, is_read = exponent + way * stated, is_read and at > first
    if not is_read or abs(exponent) > REACH:
        return np.nan, at
    high, power = float(whole), POWERS[REACH + exponent, 0]
    (a, b), (c, d), product = _halves(high), _halves(power), high * power
    error = ((a * c - product) + a * d + b * c) + b * d  # Dekker's exact product.
    rest = high * POWERS[REACH + exponent, 1] + float(whole - int(high)) * power
    return sign * (product + (error + rest)), at


@inline
def _halves(value: float) -> tuple[float, float]:
    scaled = value * (2.0**27 + 1)
    high = scaled - (scaled - value)
    return high, value - high
