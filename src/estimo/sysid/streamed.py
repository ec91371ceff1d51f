"""Least squares on a record in parts. Each figure is summed over windows, and equals that of the whole in memory."""

from collections.abc import Callable, Iterator, Sequence
from functools import partial
from typing import Any, NamedTuple

import numpy as np

from estimo.inputs import Array
from estimo.lazy import cached
from estimo.lstsq.lagged import column_means, lagged_gram
from estimo.lstsq.polynomials import ONE, moving_sum
from estimo.lstsq.residuals import MOST_STATES, autoregression, longest_colour, noise_states
from estimo.lstsq.runs import nonempty, usable_runs
from estimo.lstsq.scores import Colour, Scores
from estimo.parts.base import R
from estimo.parts.merging import total
from estimo.sysid.estimates import Estimate, units
from estimo.sysid.orders import Orders
from estimo.sysid.records import Record
from estimo.sysid.regression import LeastSquares, LinearEstimate
from estimo.sysid.scoring import LagScores, Trial
from estimo.sysid.windows import RecordInParts

_REMEMBERED = 48
"""Residuals enough for the longest colour, and for the lags at which a test reads its innovations."""
_NONE = np.empty(0)


class _Shared(NamedTuple):
    """What every window is told of the fit."""

    orders: Orders
    params: Array
    means: Array
    """Those of the residuals, which stand for the offset."""
    is_exact: Array
    polynomials: Sequence[Array] = ()


class _Past(NamedTuple):
    """The last residuals before a part, however long the gap since."""

    residuals: Array
    experiments: Array
    experiment: int
    """The part's own."""


class _InWindow(LeastSquares):
    """The fit as one window sees it: solved already, on the whole."""

    def __init__(self, window: Record, shared: _Shared, past: _Past | None) -> None:
        LinearEstimate.__init__(self, window, shared.orders)
        self.params, self.is_exact, self._shared, self._past = shared.params, shared.is_exact, shared, past

    def _mean(self, residuals: Array, output: int) -> Any:
        return self._shared.means[output]

    def known(self, output: int) -> tuple[Array, Array, int]:
        """The past residuals and then the part's own, without gaps; their experiments' bounds; how many are past."""
        assert self._past
        own, (earlier, experiments, latest) = self.equations[output].residuals[self.record.core], self._past
        known = np.concatenate([earlier[output], own[~gaps] if (gaps := np.isnan(own)).any() else own])
        edges = np.r_[0, np.flatnonzero(np.diff(np.r_[experiments, latest])) + 1, len(known)]
        return known, np.column_stack([edges[:-1], edges[1:]]), len(experiments)

    @cached
    def colours(self) -> list[Colour]:
        return [self._colour(*each) for each in enumerate(self._shared.polynomials)]

    def _colour(self, output: int, polynomial: Array) -> Colour:
        residuals = self.equations[output].residuals
        if len(polynomial) == 1:
            return Colour(polynomial, residuals, np.nan)
        known, bounds, _ = self.known(output)
        news, innovations = moving_sum(polynomial, known), np.full(len(residuals), np.nan)
        for start, stop in bounds.tolist():
            news[start : min(start + len(polynomial) - 1, stop)] = np.nan
        times = np.flatnonzero(~np.isnan(residuals[: self.record.core.stop]))
        count = min(len(times), len(news))
        innovations[times[len(times) - count :]] = news[len(news) - count :]
        return Colour(polynomial, innovations, np.nan)


def _on_fit(work: Callable[..., R], shared: _Shared, window: Record, note: tuple[Any, ...]) -> R:
    return work(_InWindow(window, shared, note[0]), *note[1:])


class _Census(NamedTuple):
    rows: int
    last: Array
    first_used: int
    neighbours: int
    products: Array


def _census(fit: Estimate) -> _Census:
    used, core = fit.used, fit.record.core
    rows = slice(None) if used[core].all() else used[core]
    residuals = np.array([equation.residuals[core][rows] for equation in fit.equations])
    first = fit.record.start + core.start + int(used[core].argmax())
    pairs = used[max(core.start - 1, 0) : core.stop]
    last = residuals[:, -_REMEMBERED:].copy()
    products = np.einsum("it,jt->ij", residuals, residuals)  # BLAS would wake threads that spin on our cores
    return _Census(len(residuals[0]), last, first, int(np.count_nonzero(pairs[1:] & pairs[:-1])), products)


def _colour_sums(output: int, order: int, fit: _InWindow) -> Any:
    known, bounds, past = fit.known(output)
    runs = nonempty(usable_runs(bounds, order).clip(past))
    return lagged_gram([known], [(0, lag) for lag in (*range(1, order + 1), 0)], runs) if len(runs) else None


class LeastSquaresInParts(LeastSquares):
    record: RecordInParts

    @cached
    def _shared(self) -> _Shared:
        record, layout, means = self.record, self.layout, np.zeros(self.record.outputs)
        if record.offset:
            centred = column_means(self.gram, *(part[[signal for signal, _ in self._terms]] for part in record.frame))
            for output, params in enumerate(self.params):
                slopes = (params / units(record, layout, output) * layout.signs)[1:]
                means[output] = centred[len(slopes) + output] - slopes @ centred[: len(slopes)]
        return _Shared(self.orders, self.params, means, self.is_exact)

    def _each(
        self,
        work: Callable[..., R],
        shared: _Shared,
        notes: Any,
        before: int = 0,
        after: int = 0,
        stop: int | None = None,
    ) -> Iterator[R]:
        return self.record.each(partial(_on_fit, work, shared), before + self.orders.first_row, after, stop, notes)

    def each(self, work: Callable[..., R], before: int = 0, notes: Any = None, coloured: bool = False) -> Iterator[R]:
        """Without `notes`, the call is `work(fit)`."""
        shared = self._shared._replace(polynomials=self._polynomials) if coloured else self._shared
        pasts = [(past,) for past in self._pasts] if notes is None else list(zip(self._pasts, notes, strict=True))
        return self._each(work, shared, pasts, before)

    def total(self, work: Callable[[Estimate], R], before: int = 0, after: int = 0, stop: int | None = None) -> R:
        return total(self._each(work, self._shared, [(past,) for past in self._pasts], before, after, stop))

    @cached
    def _censuses(self) -> list[_Census]:
        return list(self._each(_census, self._shared, [(None,)] * len(self.record.experiments), 1))

    @property
    def counts(self) -> list[int]:
        return [census.rows for census in self._censuses]

    @cached
    def _pasts(self) -> list[_Past]:
        pasts, residuals, experiments = [], np.empty((self.record.outputs, 0)), np.empty(0, int)
        for census, experiment in zip(self._censuses, self.record.experiments.tolist(), strict=True):
            pasts.append(_Past(residuals, experiments, experiment))
            residuals = np.hstack([residuals, census.last])[:, -_REMEMBERED:]
            experiments = np.r_[experiments, np.full(census.last.shape[1], experiment)][-_REMEMBERED:]
        return pasts

    @property
    def first_used(self) -> int:
        return next(census.first_used for census in self._censuses if census.rows)

    @property
    def neighbours(self) -> int:
        return sum(census.neighbours for census in self._censuses)

    @cached
    def products(self) -> Array:
        return np.sum([census.products for census in self._censuses], axis=0)

    @cached
    def _known_bounds(self) -> Array:
        """Those of the experiments among the rows in use."""
        counts = np.bincount(self.record.experiments, self.counts).astype(np.intp)
        return np.column_stack([counts.cumsum() - counts, counts.cumsum()])

    @cached
    def _polynomials(self) -> list[Array]:
        def sums(output: int, order: int) -> Any:
            return total(self.each(partial(_colour_sums, output, order)))

        longest = longest_colour(self._known_bounds)
        return [
            ONE if exact else autoregression(partial(sums, output), longest)
            for output, exact in enumerate(self.is_exact)
        ]

    @cached
    def colours(self) -> list[Colour]:
        """Without their innovations."""

        def squares(fit: Estimate) -> Array:
            news = [colour.innovations[fit.record.core] for colour in fit.colours]
            return np.array([[np.nansum(each**2), np.count_nonzero(~np.isnan(each))] for each in news])

        found = zip(self._polynomials, total(self.each(squares, coloured=True)), strict=True)
        return [Colour(p, _NONE, sum_ / max(count - self.layout.size - len(p) + 1, 1)) for p, (sum_, count) in found]

    def white(self, output: int) -> Colour:
        return Colour(ONE, _NONE, self.products[output, output] / (self.rows - self.layout.size))

    def _states(self, output: int, colour: Colour) -> Array | None:
        wanted = np.maximum(MOST_STATES + len(colour.polynomial) - np.cumsum([0, *self.counts[:-1]]), 0)

        def first(fit: _InWindow, count: int) -> Array:
            return fit.known(output)[0][fit.known(output)[2] :][:count].copy() if count else _NONE

        found = self.each(first, notes=wanted)
        return noise_states(np.concatenate([next(found) for _ in range(np.count_nonzero(wanted))]), colour)

    def _lag_scores(self, output: int, trial: Trial, colour: Colour, parts: int) -> Scores:
        states = self._states(output, colour) if len(colour.polynomial) > 1 else None
        return LagScores(self, trial, colour, self.layout.signs, parts, states)

    def scores_of(self, trial: Trial) -> Scores:
        return LagScores(self, trial, Colour(ONE, _NONE, 0.0))
