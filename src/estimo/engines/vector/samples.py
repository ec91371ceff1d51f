"""Summaries of weighted draws, each with its standard error."""

from collections.abc import Callable, Iterator
from functools import cached_property

import numpy as np

from estimo.costs import Cost
from estimo.errors import ModelError, NoEstimate
from estimo.inputs import Array
from estimo.lazy import special

CONFIDENCE = 0.999
"""Of an error bound."""
Summary = Callable[[Array], float]
"""A number from weights that sum to 1."""


class Sample:
    """Rows of real values, in consecutive batches that are independent and whose number is a power of two."""

    def __init__(self, values: Array, weights: Array, batches: int) -> None:
        self.values, self.weights, self.batches = values, weights / weights.sum(), batches
        self.batch = np.arange(len(values)) * batches // len(values)
        self._orders: dict[int, Array] = {}

    @cached_property
    def size(self) -> float:
        """The number of equally weighted draws that these are worth, if they are independent."""
        return 1 / (self.weights @ self.weights)

    @cached_property
    def halves(self) -> Array:
        """Rows of flags that each keep half of the batches. Every two batches meet equally often."""
        numbers = np.arange(self.batches)
        return np.bitwise_count(numbers[1:, None] & numbers) % 2 * 1.0

    @property
    def coverage(self) -> float:
        """From a standard error to a bound."""
        return special.stdtrit(self.batches - 1, (1 + CONFIDENCE) / 2)

    def by_batch(self, values: Array) -> Array:
        """The weighted sum over each batch."""
        return np.add.reduceat(values * self.weights, np.searchsorted(self.batch, np.arange(self.batches)))

    def _reweighted(self) -> Iterator[Array]:
        for half in self.halves:
            weights = self.weights * half[self.batch]
            yield weights / weights.sum()

    def stderr(self, summary: Summary) -> float:
        """A summary of half the draws strays from that of all by as much as that strays from the truth."""
        if self.batches < 2 or not (self.halves @ self.by_batch(np.ones(1)) > 0).all():
            return np.inf
        strays = np.array([summary(weights) for weights in self._reweighted()]) - summary(self.weights)
        return np.hypot.reduce(strays, initial=0) / np.sqrt(len(strays))

    def order(self, column: int) -> Array:
        if column not in self._orders:
            self._orders[column] = np.argsort(self.values[:, column])
        return self._orders[column]

    def summary(self, column: int, of_sorted: Callable[[Array, Array], float]) -> Summary:
        order = self.order(column)
        values = self.values[order, column]
        return lambda weights: of_sorted(values, weights[order])

    def quantile(self, column: int, q: Array | float) -> Array:
        order = self.order(column)
        return quantile(self.values[order, column], self.weights[order], q)

    def cdf(self, column: int, s: Array) -> Array:
        order = self.order(column)
        return np.r_[0, np.cumsum(self.weights[order])][np.searchsorted(self.values[order, column], s, side="right")]

    def mean(self, column: int) -> Summary:
        origin = self.values[self.weights.argmax(), column]
        values = self.values[:, column] - origin
        return lambda weights: origin + weights @ values

    def sd(self, column: int) -> Summary:
        values = self.values[:, column] - self.mean(column)(self.weights)
        squares = values**2
        return lambda weights: max(float(weights @ squares - (weights @ values) ** 2), 0) ** 0.5

    def optimum(self, column: int, cost: Cost) -> Summary:
        """The exact optimum of a listed cost."""
        values, parameter = self.values[:, column], cost.parameter
        held = values[self.weights > 0]
        match cost.kind:
            case "cross_entropy" if held.min() < 0 or held.max() > 1:
                raise ModelError(f"The cost {cost} is defined only for a target between 0 and 1, which this is not.")
            case "squared" | "cross_entropy":
                return self.mean(column)
            case "absolute" | "pinball":
                return self.summary(column, lambda s, weights: float(quantile(s, weights, parameter or 0.5)))
            case "relative" if not held.all():
                raise NoEstimate("The relative cost is infinite, since the target can be 0. Use another cost.")
            case "relative":
                inverse = np.where(self.weights > 0, (unit := np.abs(held).min()) / values, 0)
                return lambda weights: unit * (weights @ inverse) / (weights @ inverse**2)
        listed = {"linex": _linex, "huber": _huber, "hit_or_miss": _best_window}[str(cost.kind)]
        return self.summary(column, lambda s, weights: listed(s[weights > 0], weights[weights > 0], parameter))

    def thinned(self, count: int) -> "Sample":
        """At most this many draws, evenly spaced in probability."""
        if len(self.values) <= count:
            return Sample(self.values[self.weights > 0], self.weights[self.weights > 0], 1)
        levels = (np.arange(count) + np.random.default_rng(0).random(count)) / count
        chosen = np.minimum(np.searchsorted(np.cumsum(self.weights), levels), len(self.values) - 1)
        return Sample(self.values[chosen], np.ones(count), 1)


def quantile(values: Array, weights: Array, q: Array | float) -> Array:
    """Of increasing values. Where a whole stretch has probability q below it, the middle of that."""
    below = np.cumsum(weights)
    slack = np.minimum(np.minimum(q, 1 - np.asarray(q)) / 2, 2.0**-53 * len(values))
    low, high = (values.take(np.searchsorted(below, (q + side) * below[-1]), mode="clip") for side in (-slack, slack))
    return low + (high - low) / 2


def _linex(values: Array, weights: Array, a: float) -> float:
    worst = values[0 if a > 0 else -1]
    exponent = -a * (values - worst)
    excess = weights @ np.expm1(exponent)
    return worst - (np.log1p(excess) if excess > -0.5 else np.log(weights @ np.exp(exponent))) / a


def _huber(values: Array, weights: Array, delta: float) -> float:
    """The mean clipped error is linear between the places where a draw enters or leaves the window."""
    median = float(quantile(values, weights, 0.5))
    delta = min(delta, values[-1] - values[0])
    values = np.clip(values - median, -2 * delta, 2 * delta)  # the optimum is within delta of the median
    knots = np.sort(np.clip(np.r_[values - delta, values + delta, -delta, delta], -delta, delta), kind="stable")
    mass, moment = (np.r_[0, np.cumsum(part)] for part in (weights, weights * values))
    first, last = np.searchsorted(values, knots - delta), np.searchsorted(values, knots + delta)
    inside = moment[last] - moment[first] - knots * (mass[last] - mass[first])
    push = np.maximum.accumulate(delta * (mass[first] + mass[last] - mass[-1]) - inside)
    level = knots[np.abs(push) <= 1e-13 * delta]
    return median + ((level[0] + level[-1]) / 2 if level.size else float(np.interp(0, push, knots)))


def _best_window(values: Array, weights: Array, delta: float) -> float:
    last = np.searchsorted(values, values + 2 * delta, side="right")
    below = np.r_[0, np.cumsum(weights)]
    mass = below[last] - below[:-1]
    first = np.argmax(mass >= mass.max() - 1e-12)
    return values[first] + (values[last[first] - 1] - values[first]) / 2
