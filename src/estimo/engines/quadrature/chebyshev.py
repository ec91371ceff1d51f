"""Interpolation on the unit interval, and finding roots."""

from collections.abc import Callable
from functools import cached_property

import numpy as np
from numpy.polynomial import chebyshev

from estimo.inputs import Array


class Rule:
    """Chebyshev nodes that include the ends, so that nothing can hide between two panels.

    The end nodes lie just inside, so that a jump at a shared end belongs to neither panel.
    Values and coefficients run down axis 0, with a column for each panel.
    """

    def __init__(self, size: int) -> None:
        self.size = size
        self.nodes = np.clip(np.sin(np.linspace(0, np.pi / 2, size)) ** 2, 2.0**-46, 1 - 2.0**-46)
        self.to_coefficients = np.linalg.inv(chebyshev.chebvander(2 * self.nodes - 1, size - 1))

    @cached_property
    def to_integral(self) -> Array:
        """From values to the coefficients of their integral from 0."""
        return chebyshev.chebint(self.to_coefficients, lbnd=-1, scl=0.5)

    @cached_property
    def to_slope(self) -> Array:
        return chebyshev.chebder(self.to_coefficients, scl=2)

    @cached_property
    def to_curvature(self) -> Array:
        return chebyshev.chebder(self.to_slope, scl=2)

    @cached_property
    def weights(self) -> Array:
        return self.to_integral.sum(axis=0)

    def tail(self, values: Array) -> Array:
        """The size of the last coefficients, which estimates the error of the interpolant."""
        return np.abs(self.to_coefficients[-3:] @ values).sum(axis=0)


def basis(t: Array, size: int) -> Array:
    """The first Chebyshev polynomials at points of the unit interval."""
    polynomials, known = np.empty((size, len(t))), 1
    polynomials[0], polynomials[1] = 1, 2 * t - 1
    while known < size - 1:  # T(n + k) = 2 T(n) T(k) - T(n - k)
        more = min(known, size - 1 - known)
        block = polynomials[known + 1 : known + 1 + more]
        np.multiply(polynomials[1 : more + 1], 2 * polynomials[known], out=block)
        block -= polynomials[known - more : known][::-1]
        known += more
    return polynomials


def evaluate(coefficients: Array, polynomials: Array) -> Array:
    return np.einsum("ij,ij->j", coefficients, polynomials[: len(coefficients)])


def rising_root(function: Array, slope: Array, low: Array, high: Array, start: Array) -> Array:
    """Where each polynomial rises through zero within its bracket, by Newton's method kept safe by bisection."""
    t, low, high, live = start.copy(), low.copy(), high.copy(), np.arange(len(start))
    for _ in range(60):
        here = t[live]
        polynomials = basis(here, len(function))
        value = evaluate(function[:, live], polynomials)
        low[live], high[live] = np.where(value < 0, here, low[live]), np.where(value < 0, high[live], here)
        step = np.where(value == 0, 0, value / evaluate(slope[:, live], polynomials))
        trusted = (here - step >= low[live]) & (here - step <= high[live])
        t[live] = np.where(trusted, here - step, (low[live] + high[live]) / 2)
        live = live[np.abs(t[live] - here) > np.where(trusted, 1e-9, 1e-15)]
        if not live.size:
            break
    return t


def bisect(is_past: Callable[[Array], Array], low: Array, high: Array, steps: int = 56) -> Array:
    """The point in each bracket at which a test turns true."""
    for _ in range(steps):
        middle = low + (high - low) / 2
        past = is_past(middle)
        low, high = np.where(past, low, middle), np.where(past, middle, high)
    return high
