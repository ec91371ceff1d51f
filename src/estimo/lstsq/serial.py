"""The colour of residuals, and their `Scores`, in passes over `Signals`.

Their arrays are real, with a first axis for experiments that run side by side, as the halves of a complex problem do.
"""

from collections.abc import Callable
from itertools import pairwise
from typing import Any, NamedTuple, TypeAlias

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view

from estimo.inputs import Array
from estimo.kernels.gram import DOUBLE_ROUNDING
from estimo.kernels.recursions import memory
from estimo.lstsq.gram import Gram
from estimo.lstsq.lagged import lagged_gram
from estimo.lstsq.polynomials import ONE, moving_sum
from estimo.lstsq.products import LONG
from estimo.lstsq.residuals import LONGEST_COLOUR, MOST_STATES, autoregression, noise_states
from estimo.lstsq.scores import Colour, ScoreSums, Summed, backwards
from estimo.lstsq.signals import Signals, Stretch
from estimo.parts.merging import total

Picker: TypeAlias = Callable[[Stretch], Array]
"""Gives some columns at the times of a stretch."""
DEPTH = LONGEST_COLOUR + 1
"""The least past that the signals must have."""


class Noise(NamedTuple):
    """The signal `row` as an autoregression, and what its filter carries into some columns from later times."""

    row: int
    polynomial: Array = ONE
    variance: float = 0.0
    mean_squares: tuple[float, float] = (0.0, 0.0)
    """Those of the signal and of its innovations."""
    histories: dict[int, Array] | None = None
    """By the time at which the filter, running backwards, has them."""
    states: Array | None = None

    def innovations(self, stretch: Stretch) -> Array:
        """NaN where too little of the past is on record."""
        if not (order := len(self.polynomial) - 1):
            return stretch.values[:, self.row]
        news = np.array([moving_sum(self.polynomial, own)[stretch.depth :] for own in stretch.padded[:, self.row]])
        news[:, : max(order - stretch.start, 0)] = np.nan
        return news


def gram_of(*rows: Array) -> Gram:
    """That of some arrays with axes for the experiments, the columns and time."""
    gram = Gram.empty(np.full(sum(part.shape[1] for part in rows), DOUBLE_ROUNDING))
    for parts in zip(*rows, strict=True) if rows[0].shape[2] else ():
        gram.add_rows([part.T for part in parts])
    return gram


def _lagged(values: Array, order: int) -> Gram:
    """That of the lags from 1 to `order` and then 0, at each time that has them."""
    if values.shape[1] <= order:
        return Gram.empty(np.full(order + 1, DOUBLE_ROUNDING))
    if values.shape[1] >= LONG:
        terms, runs = [(0, lag) for lag in (*range(1, order + 1), 0)], np.array([[order, values.shape[1]]])
        return total(lagged_gram([own], terms, runs) for own in values)
    lags = sliding_window_view(values, order + 1, axis=1)[..., ::-1].swapaxes(1, 2)
    return gram_of(lags[:, 1:], lags[:, :1])


def fit_noise(signals: Signals, experiments: int, row: int, spent: int, columns: Picker) -> Noise:
    """The autoregression that AIC picks for a signal, on which the fit `spent` freedoms. It takes two passes."""
    count = signals.count * experiments
    longest = min(LONGEST_COLOUR, count // 10)

    def correlate(stretch: Stretch) -> tuple[Gram, list[Array]]:
        values, wanted = stretch.padded[:, row], MOST_STATES + longest - stretch.start
        head = [stretch.values[:, row, :wanted].copy()] if wanted > 0 else []
        return _lagged(values[:, stretch.depth - min(longest, stretch.start) :], longest), head

    gram, heads = signals.total(correlate)
    head = np.concatenate(heads, axis=1)

    def sums(order: int) -> Gram:
        return gram.select([*range(1, order + 1), longest + 1]).merged(_lagged(head[:, :longest], order))

    noise = Noise(row, polynomial := autoregression(sums, longest))
    order, reach = len(polynomial) - 1, memory(polynomial, signals.count)

    def innovate(stretch: Stretch) -> tuple[Array, list[tuple[int, int, Array]]]:
        values, near = stretch.values[:, row], columns(stretch)[..., :reach]
        own = _carried(polynomial, near, np.zeros((*near.shape[:2], order)))
        squares = np.square(values).sum(), np.nansum(noise.innovations(stretch) ** 2)
        return np.array(squares), [(stretch.start, stretch.stop, own)]

    (squares, news), stretches = signals.total(innovate)
    histories = {signals.count: np.zeros_like(stretches[0][2])}
    for start, stop, own in reversed(stretches):
        if stop - start < reach and stop < signals.count:
            own = own + _carried(polynomial, np.zeros((*own.shape[:2], stop - start)), histories[stop])
        histories[start] = own
    known = count - order * experiments
    # Noise that is wholly predictable has no innovations.
    variance = max(news / max(known - spent - order, 1), DOUBLE_ROUNDING**2 * squares / count)
    states = noise_states(head[0], Colour(polynomial, head[0], variance))
    return Noise(row, polynomial, variance, (squares / count, news / known), histories, states)


def _carried(polynomial: Array, columns: Array, histories: Array) -> Array:
    if len(polynomial) == 1:
        return histories
    return np.array([backwards(polynomial, *pair)[1] for pair in zip(columns, histories, strict=True)])


class Scoring(NamedTuple):
    """How to sum `columns` with the signal `residual`, in `parts` parts of `length` times. See `Scores`.

    The `own` columns are about orthonormal. White noise may have `others` after them, of about unit length.
    """

    length: int
    residual: int
    columns: Picker
    own: int
    noise: Noise
    regressors: Picker | None = None
    parts: int = 1
    others: Picker | None = None

    def sums(self, stretch: Stretch, also: Callable[[Stretch, Array, Array], Any] | None = None) -> tuple[Any, ...]:
        """Those of a stretch, with what `also` finds from the filtered own columns and the innovations."""
        noise, own, parts, residuals = self.noise, self.own, self.parts, stretch.values[:, self.residual]
        passed = columns = self.columns(stretch)
        moved, news = self.regressors(stretch) if self.regressors else columns, noise.innovations(stretch)
        if noise.histories and len(noise.polynomial) > 1:
            pairs = zip(columns, noise.histories[stretch.stop], strict=True)
            passed = np.array([backwards(noise.polynomial, *pair)[0] for pair in pairs])
        others = [self.others(stretch)] if self.others else []
        found = ScoreSums.empty(len(columns) * parts, own + sum(each.shape[1] for each in others), own, moved.shape[1])
        edges = [min(max(self.length * k // parts - stretch.start, 0), len(stretch.rows)) for k in range(parts + 1)]
        for k, (start, stop) in enumerate(pairwise(edges)):
            for half in range(len(columns) if start < stop else 0):
                at, part = (half, ..., slice(start, stop)), half * parts + k
                rest = [each[at] for each in others]
                found.add(part, [columns[at], *rest], moved[at], residuals[at])
                found.add_spread(part, passed[at], news[at], noise.variance, *rest)
        return found, np.square(residuals).sum(), also and also(stretch, passed, news)

    def scores(self, sums: ScoreSums, squares: float) -> Summed:
        """From the totals of the first two results of `sums`."""
        noise, at_edges, count = self.noise, 0.0, self.length * len(sums.sums) // self.parts
        colour = Colour(noise.polynomial, ONE, noise.variance)
        for half, history in enumerate(noise.histories[0] if noise.histories and len(noise.polynomial) > 1 else ()):
            at_edges = sums.add_start(half * self.parts, colour, history, self.length, noise.states)
        sums.make_up(count, self.own, squares / count if len(noise.polynomial) > 1 else None)
        return Summed(sums, np.eye(sums.slopes.shape[2]), self.regressors is not None, at_edges)
