"""Checks on the numbers that users pass in."""

from typing import Any, TypeAlias

import numpy as np
from numpy.typing import NDArray

from estimo.errors import DataError

Array: TypeAlias = NDArray[Any]


def as_numbers(values: Any, name: str) -> Array:
    """`values` as a numeric array, without a copy if it is one. Masked entries become NaN."""
    try:
        array = np.asarray(values)
        if array.dtype.kind == "O":
            array = array.astype(
                complex if any(isinstance(item, complex | np.complexfloating) for item in array.flat) else float
            )
    except (TypeError, ValueError, OverflowError) as error:
        raise DataError(f"{name} must be a rectangular array of numbers: {error}") from None
    if array.dtype.kind not in "biufc":
        kind = "text" if array.dtype.kind in "SUT" else f"values of type {array.dtype}"
        raise DataError(f"{name} holds {kind}. Convert it to numbers first.")
    return np.where(values.mask, np.nan, array) if np.any(getattr(values, "recordmask", False)) else array


def as_double(array: Array) -> Array:
    """The array as float64 or complex128, without a copy if it is."""
    return array.astype(np.complex128 if array.dtype.kind == "c" else np.float64, copy=False)


def as_probability(value: Any, name: str) -> float:
    """A number strictly between 0 and 1."""
    array = as_numbers(value, name)
    if array.ndim or array.dtype.kind == "c" or not 0 < array < 1:
        raise DataError(f"{name} must be a number between 0 and 1, such as 0.95, not {value}.")
    return float(array)


def whole_number(value: Any, name: str, least: int, most: int) -> int:
    """A float such as 1e4 also serves."""
    is_number = isinstance(value, int | float | np.integer | np.floating) and not isinstance(value, bool)
    if not (is_number and least <= value <= most and value % 1 == 0):
        raise DataError(f"{name} must be a whole number from {least} to {most:,}, not {value!r}.")
    return int(value)


def read_only(array: Array) -> Array:
    array.setflags(write=False)
    return array
