"""Checked, read-only copies of a user's arrays."""

import numpy as np
from numpy.typing import ArrayLike

from dss_tf.errors import InputError

MAX_COUNT = 2**31 - 1  # Indices are 32-bit in every engine.
MAX_VALUE = float(np.finfo(np.float32).max)  # The networks compute in float32.


def real_numbers(name: str, values: ArrayLike, dimensions: int) -> np.ndarray:
    try:
        array = np.asarray(values)
    except ValueError as error:
        raise InputError(f"`{name}` has rows of different lengths.") from error
    if array.dtype.kind not in "biuf":
        raise InputError(f"`{name}` must hold real numbers, not {array.dtype}.")
    if array.ndim != dimensions:
        expected = "[count]" if dimensions == 1 else "[count, features]"
        raise InputError(f"`{name}` must have the shape {expected}, not {list(array.shape)}.")
    return array


def _frozen(array: np.ndarray, dtype: type) -> np.ndarray:
    copy: np.ndarray = np.array(array, dtype=dtype, order="C")
    copy.flags.writeable = False
    return copy


def frozen_features(name: str, values: ArrayLike) -> np.ndarray:
    array = _frozen(real_numbers(name, values, 2), np.float64)
    if array.size and not np.abs(array).max() <= MAX_VALUE:
        row, column = np.argwhere(~(np.abs(array) <= MAX_VALUE))[0]
        raise InputError(
            f"`{name}[{row}, {column}]` is {array[row, column]}: "
            "features must be finite and within float32's range."
        )
    return array


def frozen_integers(name: str, values: ArrayLike, low: int, high: int) -> np.ndarray:
    array = real_numbers(name, values, 1)
    if array.dtype.kind == "f" and (broken := array != np.floor(array)).any():
        place = broken.argmax()
        raise InputError(f"`{name}[{place}]` is {array[place]}, not a whole number.")
    if array.size and (array.min() < low or array.max() > high):
        place = np.flatnonzero((array < low) | (array > high))[0]
        raise InputError(f"`{name}[{place}]` is {array[place]}, outside the range {low} to {high}.")
    return _frozen(array, np.int32)
