"""Polynomials in the delay operator, as filters."""

from functools import cache
from typing import Any

import numpy as np

from estimo.inputs import Array
from estimo.kernels.compiling import direct
from estimo.kernels.recursions import convolve_past, filter_from_rest, is_stable
from estimo.kernels.signals import add_lag_products

ONE = np.ones(1)
_NEAREST_TO_CIRCLE = 1e-6


@cache
def on_signals(kernel: Any, count: int, *others: Any) -> Any:
    """A kernel of so many signals, compiled once whether or not they are read-only. Each must be an `as_signal`."""
    return direct(kernel, *[ONE] * count, *others)


def as_signal(values: Array) -> Array:
    """1-D values as contiguous doubles, without a copy if they are."""
    return np.ascontiguousarray(values, float)


def moving_sum(taps: Array, values: Array) -> Array:
    """taps(q) values, with zeros for the first samples, whose history is not on record."""
    out, lead = np.empty(len(values)), len(taps) - 1
    out[:lead] = 0.0
    on_signals(convolve_past, 3)(as_signal(values), as_signal(taps), out[lead:])
    return out


def filtered(numerator: Array, denominator: Array, values: Array) -> Array:
    """numerator(q) / denominator(q) values, from rest."""
    out = np.empty(len(denominator) - 1 + len(values))
    on_signals(filter_from_rest, 4)(as_signal(numerator), as_signal(denominator), as_signal(values), out)
    return out[len(denominator) - 1 :]


def lag_products(values: Array, later: Array, lags: int) -> Array:
    """For each k under `lags`, the sum of conj(values[t]) * later[t + k], as far as `later` reaches."""
    if later.dtype.kind == "c":
        padded = np.zeros(len(values) + lags - 1, complex)
        padded[: len(later)] = later[: len(padded)]
        return np.correlate(padded, values)
    out = np.zeros(lags + -lags % 8)
    on_signals(add_lag_products, 3)(as_signal(values), as_signal(later), out)
    return out[:lags]


def monic(coefficients: Array) -> Array:
    return np.concatenate([ONE, coefficients])


def stabilised(denominator: Array) -> Array:
    """The polynomial with each root outside the unit circle mirrored inside, which keeps the shape of its spectrum."""
    if is_stable(denominator):
        return denominator
    roots = np.roots(denominator)
    radii = np.maximum(np.abs(roots), 1e-300)
    roots = roots / radii * np.minimum(np.minimum(radii, 1 / radii), 1 - _NEAREST_TO_CIRCLE)
    # Rounding can put a cluster of roots back outside.
    while not is_stable(mirrored := np.poly(roots).real.copy()):
        roots *= 0.999
    return mirrored
