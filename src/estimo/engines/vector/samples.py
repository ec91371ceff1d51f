"""Summaries of weighted draws, each with its standard error."""

from collections.abc import Callable
from functools import cached_property

import numpy as np

from estimo.costs import Cost
from estimo.errors import ModelError, NoEstimate
from estimo.inputs import Array
from estimo.lazy import special

CONFIDENCE = 0.999
"""Of an error bound."""
Summary = Callable[[Array], Array]
"""From rows of flags, each of which keeps some of the batches, to a number for each row."""
_SURVEYED, _WEIGHTS_AT_ONCE = 2**16, 2**17


class Sample:
    """Rows of real values, in consecutive batches that are independent and whose number is a power of two."""

    def __init__(self, values: Array, weights: Array, batches: int) -> None:
        self.values, self.weights, self.batches = values, weights / weights.sum(), batches
        self._starts = -(-np.arange(batches) * len(values) // batches)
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
        return np.add.reduceat(values * self.weights, self._starts)

    @cached_property
    def masses(self) -> Array:
        return np.add.reduceat(self.weights, self._starts)

    def _batch_of(self, draws: Array) -> Array:
        return draws * self.batches // len(self.values)

    def value(self, summary: Summary) -> float:
        return summary(np.ones((1, self.batches)))[0]

    def stderr(self, summary: Summary) -> float:
        """A summary of half the draws strays from that of all by as much as that strays from the truth."""
        if self.batches < 2 or not (self.halves @ self.masses > 0).all():
            return np.inf
        found = summary(np.vstack([np.ones(self.batches), self.halves]))
        return np.hypot.reduce(found[1:] - found[0], initial=0) / np.sqrt(len(found) - 1)

    def summary(self, of_weights: Callable[[Array], float], order: Array | None = None) -> Summary:
        """From a function of weights that sum to 1, which takes them in this order."""
        order = np.arange(len(self.values)) if order is None else order
        weights, batch = self.weights[order], self._batch_of(order)
        return lambda kept: np.array([of_weights(weights * (flags / (flags @ self.masses))[batch]) for flags in kept])

    def _average(self, values: Array) -> Summary:
        sums = self.by_batch(values)
        return lambda kept: kept @ sums / (kept @ self.masses)

    def order(self, column: int) -> Array:
        if column not in self._orders:
            self._orders[column] = np.argsort(self.values[:, column])
        return self._orders[column]

    def quantile(self, column: int, q: Array | float) -> Array:
        order = self.order(column)
        return quantile(self.values[order, column], self.weights[order], q)

    def cdf(self, column: int, s: Array) -> Array:
        order = self.order(column)
        return np.r_[0, np.cumsum(self.weights[order])][np.searchsorted(self.values[order, column], s, side="right")]

    def mean(self, column: int) -> Summary:
        origin = self.values[self.weights.argmax(), column]
        shift = self._average(self.values[:, column] - origin)
        return lambda kept: origin + shift(kept)

    def sd(self, column: int) -> Summary:
        values = self.values[:, column] - self.value(self.mean(column))
        shift, square = self._average(values), self._average(values**2)
        return lambda kept: np.sqrt(np.maximum(square(kept) - shift(kept) ** 2, 0))

    def _quantile_summary(self, column: int, q: float, reach: float = 0.02) -> Summary:
        """Only the draws within `reach` of the level are sorted. Those on either side count by their sums."""
        values, low, high = self.values[:, column], -np.inf, np.inf
        if (step := len(values) // _SURVEYED) and reach < 1:
            few = np.argsort(values[::step]) * step
            ends = quantile(values[few], self.weights[few], np.clip([q - reach, q + reach], 0, 1))
            low, high = ends[0] if q > reach else low, ends[1] if q + reach < 1 else high
        is_low, is_high = values < low, values > high
        near, every = np.flatnonzero(~(is_low | is_high)), np.arange(self.batches)
        near = near[np.argsort(values[near])]
        ordered = np.concatenate([every * np.nan, values[near], every * np.nan])
        weights = np.concatenate([self.by_batch(is_low), self.weights[near], self.by_batch(is_high)])
        batch = np.concatenate([every, self._batch_of(near), every])

        def summary(kept: Array) -> Array:
            run = max(1, _WEIGHTS_AT_ONCE // len(batch))
            parts = (kept[start : start + run].take(batch, axis=1) * weights for start in range(0, len(kept), run))
            found = np.concatenate([quantile(ordered, part, q) for part in parts])
            is_beyond = reach < 1 and np.isnan(found).any()
            return self._quantile_summary(column, q, 10 * reach)(kept) if is_beyond else found

        return summary

    def optimum(self, column: int, cost: Cost) -> Summary:
        """The exact optimum of a listed cost."""
        values, parameter = self.values[:, column], cost.parameter
        held = values[self.weights > 0] if cost.kind in ("cross_entropy", "relative") else values
        match cost.kind:
            case "cross_entropy" if held.min() < 0 or held.max() > 1:
                raise ModelError(f"The cost {cost} is defined only for a target between 0 and 1, which this is not.")
            case "squared" | "cross_entropy":
                return self.mean(column)
            case "absolute" | "pinball":
                return self._quantile_summary(column, parameter or 0.5)
            case "relative" if not held.all():
                raise NoEstimate("The relative cost is infinite, since the target can be 0. Use another cost.")
            case "relative":
                inverse = np.where(self.weights > 0, (unit := np.abs(held).min()) / values, 0)
                first, second = self._average(inverse), self._average(inverse**2)
                return lambda kept: unit * first(kept) / second(kept)
        listed = {"linex": _linex, "huber": _huber, "hit_or_miss": _best_window}[str(cost.kind)]
        ordered = values[order := self.order(column)]
        return self.summary(lambda weights: listed(ordered[weights > 0], weights[weights > 0], parameter), order)

    def thinned(self, count: int) -> "Sample":
        """At most this many draws, evenly spaced in probability."""
        if len(self.values) <= count:
            return Sample(self.values[self.weights > 0], self.weights[self.weights > 0], 1)
        levels = (np.arange(count) + np.random.default_rng(0).random(count)) / count
        chosen = np.minimum(np.searchsorted(np.cumsum(self.weights), levels), len(self.values) - 1)
        return Sample(self.values[chosen], np.ones(count), 1)


def quantile(values: Array, weights: Array, q: Array | float) -> Array:
    """Of increasing values, for several levels or several rows of weights.

    Where a whole stretch has probability q below it, it is the middle of that.
    """
    below = np.cumsum(weights, axis=-1)
    slack = np.minimum(np.minimum(q, 1 - np.asarray(q)) / 2, 2.0**-53 * len(values))
    goals = [(q + side) * below[..., -1] for side in (-slack, slack)]
    if below.ndim == 1:
        places = below.searchsorted(goals)
    else:
        places = np.transpose([row.searchsorted(pair) for row, pair in zip(below, np.transpose(goals), strict=True)])
    low, high = values.take(places, mode="clip")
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
