"""Polynomials in the delay operator, as filters."""

import numpy as np

from estimo.inputs import Array, read_only
from estimo.kernels.recursions import convolve_past, filter_from_rest, is_stable

ONE = np.ones(1)
_NEAREST_TO_CIRCLE = 1e-6


def moving_sum(taps: Array, values: Array) -> Array:
    """taps(q) values, with zeros for the first samples, whose history is not on record."""
    out, lead = np.empty(len(values)), len(taps) - 1
    out[:lead] = 0.0
    convolve_past(np.ascontiguousarray(values), np.ascontiguousarray(taps), out[lead:])
    return out


def filtered(numerator: Array, denominator: Array, values: Array) -> Array:
    """numerator(q) / denominator(q) values, from rest."""
    out, values = np.empty(len(denominator) - 1 + len(values)), np.ascontiguousarray(values, float)
    filter_from_rest(np.array(numerator, float), np.array(denominator, float), read_only(values.view()), out)
    return out[len(denominator) - 1 :]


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
