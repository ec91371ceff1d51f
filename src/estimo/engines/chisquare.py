"""Tails of quadratic forms in normal variables, with small relative error however small they are.

A tail is the integral of exp(K(s) - s t) / s, where K is the cumulant function, along any path that crosses the real
axis between 0 and the first pole of K. Through the saddlepoint, and bent so that the integrand dies away, nothing
cancels, and the trapezoid rule converges exponentially.
"""

from collections.abc import Callable
from functools import cached_property
from math import erfc, exp, inf, log, pi, sqrt
from typing import Any

import numpy as np

from estimo.errors import PrecisionError
from estimo.inputs import Array
from estimo.lazy import special

ACCURACY = 1e-11
"""Relative, of a tail."""
_SHARES = np.linspace(0, 1, 33)
_NODES, _FARTHEST, _NEAREST = 96, 300.0, 1e-100
_PATHS = ((0.4, 0.06), (-0.4, 0.06), (0.1, 0.015), (-0.1, 0.015))
"""The slope of a path's bend, towards the side on which it should die away, and its step."""


class QuadraticForm:
    """constant + the sum of weight * (chi-square of `dof` and `noncentrality`) + linear * z.

    The z of a term is a standard normal, one of those squared in it. A term has a noncentrality or a linear part, not
    both: the first keeps digits near the vertex, and the second as the weight vanishes.
    """

    def __init__(
        self, weights: Any, dof: Any = 1.0, noncentrality: Any = 0.0, linear: Any = 0.0, constant: float = 0.0
    ) -> None:
        self.terms = weights, dof, noncentrality, linear = np.broadcast_arrays(
            np.atleast_1d(weights), dof, noncentrality, linear
        )
        self.constant = float(constant)
        self._unit = float(max(np.abs(weights).max(initial=0), np.abs(linear).max(initial=0)))
        distinct, which = np.unique(weights, return_inverse=True)
        self._a = distinct / (self._unit or 1)
        self._half_dof = np.bincount(which, dof) / 2
        self._p = np.bincount(which, noncentrality) * self._a
        self._q = np.bincount(which, (linear / (self._unit or 1)) ** 2) / 2
        self._mean = float(2 * self._half_dof @ self._a + self._p.sum())
        self._sd = sqrt(4 * self._half_dof @ self._a**2 + 4 * self._p @ self._a + 2 * self._q.sum())
        self.mean, self.sd = self.constant + self._unit * self._mean, self._unit * self._sd
        curved, self._is_normal = self._a != 0, not self._a.any()
        self._vertex = -float((self._q[curved] / (2 * self._a[curved])).sum())
        self._steepest = 2 * float(self._a.max(initial=0))
        self._top = inf if self._steepest or self._q[~curved].any() else self._vertex

    @cached_property
    def negated(self) -> "QuadraticForm":
        weights, dof, noncentrality, linear = self.terms
        return QuadraticForm(-weights, dof, noncentrality, linear, -self.constant)

    def tails(self, level: float) -> tuple[float, float]:
        """The probabilities below and above a level."""
        if not self._unit:
            return float(level > self.constant), float(level < self.constant)
        if level < self.mean:
            return (below := self.negated._above((self.constant - level) / self._unit)[0]), 1 - below
        return 1 - (above := self._above((level - self.constant) / self._unit)[0]), above

    def level_exceeded(self, probability: float) -> float:
        """The level above which the form lies with this probability."""
        if self._is_normal:
            from statistics import NormalDist  # it loads ten times as fast as SciPy's functions

            return self.mean - self.sd * NormalDist().inv_cdf(probability)
        if probability > 0.5:
            return -self.negated.level_exceeded(1 - probability)

        def approximate(s: Array) -> Array:
            value, slope, curvature = self._cumulants(s)
            return value - s * slope + 1 - np.log(2 * pi * (curvature * s * s + 1)) / 2

        s = self._search(lambda s: approximate(s) < log(probability))
        t, low, high = self._cumulants(np.array([s]))[1][0] - 1 / s, self._mean - 2 * self._sd, self._top
        for _ in range(200):
            tail, density = self._above(t)
            miss = log(tail / probability) if tail else -inf
            low, high = (t, high) if miss > 0 else (low, t)
            step = miss * tail / density if tail and density > 0 else inf
            if abs(miss) < 1e-7 or t + step == t or high <= np.nextafter(low, inf):
                return self.constant + self._unit * float(t + step if low <= t + step <= high else t)
            t = t + step if low < t + step < high else (low + high) / 2 if high < inf else t + self._sd
        raise PrecisionError(f"The threshold for a probability of {probability:g} could not be found.")

    def _cumulants(self, s: Array) -> tuple[Array, Array, Array]:
        """K and its first two derivatives, at real points."""
        a, p, q, column = self._a, self._p, self._q, s[:, None]
        r = 1 / (1 - 2 * a * column)
        slope = r * (2 * a * self._half_dof + p * r + q * column * (1 + r))
        curvature = r * r * (4 * a * a * self._half_dof + (4 * a * p + 2 * q) * r)
        return self._cumulant(s), slope.sum(axis=1), curvature.sum(axis=1)

    def _cumulant(self, s: Array) -> Array:
        fall = s[:, None] * (-2 * self._a)
        r = s[:, None] / (1 + fall)
        return r @ self._p + s * (r @ self._q) - special.log1p(fall) @ self._half_dof

    def _search(self, is_past: Callable[[Array], Array]) -> float:
        """About the least s, between 0 and the first pole, at which a test turns true."""
        low, high = -8 - log(self._sd), 30 - log(self._steepest) if self._steepest > 1e-130 else 330.0
        with np.errstate(all="ignore"):
            while high - low > 0.02:
                grid = low + (high - low) * _SHARES
                past = is_past(1 / (self._steepest + np.exp(-grid)))
                place = max(int(past.argmax()), 1) if past.any() else len(grid) - 1
                low, high = grid[place - 1], grid[place]
        return 1 / (self._steepest + exp(-(low + high) / 2))

    def _above(self, t: float) -> tuple[float, float]:
        """The tail and the density of the form without its constant, in its own unit."""
        if t >= self._top:
            return 0.0, 0.0
        if self._is_normal:
            return erfc(t / self._sd / sqrt(2)) / 2, 0.0
        if self._top == 0 and t > -_NEAREST:  # so near the vertex, the tail is a power of the distance
            tail = self._above(-_NEAREST)[0] * (-t / _NEAREST) ** (power := float(self._half_dof @ (self._a != 0)))
            return tail, -power * tail / t
        s = self._search(lambda s: self._cumulants(s)[1] - 1 / s > t)
        with np.errstate(all="ignore"):
            value, _, curvature = (float(part[0]) for part in self._cumulants(np.array([s])))
            if (height := value - s * t) < -750:
                return 0.0, 0.0
            width = min(s / sqrt(curvature * s * s + 1), 1 / self._steepest - s if self._steepest else inf)
            for bend, step in _PATHS:
                if sums := self._along(t, s, width, bend if t >= self._vertex else -bend, step, height):
                    return exp(height + log(sums[0])), exp(height) * sums[1]
        raise PrecisionError("A tail of the quadratic form could not be computed to 8 digits.")

    def _along(
        self, t: float, start: float, width: float, bend: float, step: float, height: float
    ) -> tuple[float, float] | None:
        """The integrals along a hyperbola, in units of exp(height). None if they cancel or are not resolved."""
        tail = density = size = coarse = 0.0
        for first in range(0, int(_FARTHEST / step), _NODES):
            u = step * np.arange(first, first + _NODES)
            cosh, sinh = width * np.cosh(u), width * np.sinh(u)
            s = start + bend * (cosh - width) + 1j * sinh
            terms = np.exp(self._cumulant(s) - s * t - height) * (cosh - 1j * bend * sinh) / s
            terms[0] /= 1 if first else 2
            sizes = np.abs(terms)
            is_spent = sizes < 1e-17 * width / start
            count = int(is_spent.argmax()) if is_spent.any() else _NODES
            tail, coarse = tail + terms.real[:count].sum(), coarse + 2 * terms.real[:count:2].sum()
            density, size = density + (terms[:count] @ s[:count]).real, size + sizes[:count].sum()
            if not size < 1e6 * width / start:
                return None
            if count < _NODES:
                is_sound = size < 1e3 * tail and abs(coarse - tail) < 1e-6 * tail
                return (tail * step / pi, density * step / pi) if is_sound else None
        return None
