"""Checks on the numbers that users pass in."""

from cmath import isfinite
from typing import Any, TypeAlias

import numpy as np
from numpy.typing import NDArray

from estimo.errors import DataError, ModelError
from estimo.forks import require_polars_threads

Array: TypeAlias = NDArray[Any]


def as_numbers(values: Any, name: str) -> Array:
    """`values` as a numeric array, without a copy if it is one. Masked entries become NaN."""
    if type(values) is float or (type(values) is np.ndarray and values.dtype.kind in "fc"):
        return np.asarray(values)
    if type(values).__module__.startswith("polars.dataframe"):
        require_polars_threads()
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
    return np.where(values.mask, np.nan, array) if hasattr(values, "recordmask") and values.mask.any() else array


def as_double(array: Array) -> Array:
    """The array as float64 or complex128, without a copy if it is."""
    return array.astype(np.complex128 if array.dtype.kind == "c" else np.float64, copy=False)


def is_finite(array: Array) -> bool:
    """A sum, or one of squares, settles it in one quick pass, unless that overflows."""
    flat = array.ravel("K")
    # On a long array BLAS would start threads, which then spin on the cores that ours need.
    total = (
        sum(flat.tolist()) if len(flat) < 32 else np.vdot(flat, flat) if len(flat) < 10**4 else np.einsum("i->", flat)
    )
    return isfinite(total) or bool(np.isfinite(flat).all())


def as_probability(value: Any, name: str, example: str = "0.95") -> float:
    """A number strictly between 0 and 1."""
    array = as_numbers(value, name)
    if array.ndim or array.dtype.kind == "c" or not 0 < float(array) < 1:
        raise DataError(f"{name} must be a number between 0 and 1, such as {example}, not {value}.")
    return float(array)


def as_priors(priors: Any, count: int) -> Array:
    """The probabilities of `count` hypotheses, which by default are equal."""
    array = np.full(count, 1 / count) if priors is None else as_numbers(priors, "priors")
    if array.shape != (count,) or array.dtype.kind == "c":
        raise ModelError(f"priors must be {count} real numbers, one for each hypothesis, not {array.tolist()}.")
    if not (array >= 0).all():
        raise ModelError(f"priors must not be negative or missing, but priors[{(array >= 0).argmin()}] is.")
    # Single precision leaves a sum that far from 1.
    if not abs((whole := array.sum(dtype=float)) - 1) <= (1e-6 if array.dtype == np.float32 else 1e-9):
        raise ModelError(f"The priors sum to {whole:.10g}, but must sum to 1. Divide them by their sum.")
    return read_only(array.astype(float))


def whole_number(value: Any, name: str, least: int, most: int) -> int:
    """A float such as 1e4 also serves."""
    is_number = isinstance(value, int | float | np.integer | np.floating) and not isinstance(value, bool)
    if not (is_number and least <= value <= most and value % 1 == 0):
        raise DataError(f"{name} must be a whole number from {least} to {most:,}, not {value!r}.")
    return int(value)


def read_only(array: Array) -> Array:
    array.setflags(write=False)
    return array
