"""Starting values for the prediction-error method.

A long ARX model is consistent for any of these structures, in closed loop too. Its numerator and denominator applied
to an input give a noise-free pair of signals from which B and F follow. Its residuals stand in for the innovations.
"""

from collections.abc import Iterator
from functools import cached_property
from math import log, sqrt

import numpy as np

from estimo.inputs import Array
from estimo.lstsq.lagged import lagged_gram
from estimo.lstsq.polynomials import ONE, filtered, monic, moving_sum, stabilised
from estimo.lstsq.runs import count_rows, usable_runs
from estimo.lstsq.subsets import regress
from estimo.sysid.orders import Layout, Orders, layout_of
from estimo.sysid.records import Record

_LONG_ORDER = 17
_POLE_GUESSES = (0.9, 0.0, 0.99, -0.7)


class Starts:
    """Works in the record's frame, for structures within these orders and delays."""

    def __init__(self, record: Record, orders: Orders, longest: int = 200) -> None:
        self._record = record
        room = max(record.samples // len(record.bounds) - orders.first_row, 0)
        needed = max(orders.na, orders.nc, orders.nd, *orders.nf, *orders.nb)
        order = min(max(_LONG_ORDER, 3 * needed), room // 3, room * len(record.bounds) // (4 * len(record.signals)))
        order = max(min(order, longest), 1)
        self._long = Orders(order, tuple(max(order, nb) for nb in orders.nb), orders.nk, (0,) * record.inputs)
        layout = layout_of(self._long, 1, False)
        terms = [*layout.terms, (0, 0)]
        runs = record.runs(terms)
        self._freedom = count_rows(runs) - len(terms)
        slopes, self._variance = np.zeros(layout.size), 0.0
        if self._freedom > 0:
            fit = regress(lagged_gram(record.centred, terms, runs), True)
            slopes, self._variance = fit.slopes, max(fit.total - fit.explained, 0.0) / self._freedom
        self._left, self._rights = monic(-slopes[:order]), [slopes[part] for part in layout.b]

    def suffices(self, cost: float, rows: int, unknowns: int) -> bool:
        """Whether a fit is as good as the long model but for chance, so that no other minimum is much lower."""
        spread = sqrt(2 * (self._long.count + self._long.first_row))
        is_judged = self._freedom > 20 * self._long.count and self._variance > 0
        return is_judged and rows * log(cost / (rows - unknowns) / self._variance) < 3 * spread

    @cached_property
    def _responses(self) -> list[Array]:
        """Each input through the long numerator."""
        inputs = zip(self._rights, self._long.nk, self._record.centred[1:], strict=True)
        return [_shifted(moving_sum(right, signal), nk) for right, nk, signal in inputs]

    @cached_property
    def _innovations(self) -> Array:
        errors = moving_sum(self._left, self._record.centred[0]) - sum(self._responses)
        for start in self._record.bounds[:, 0].tolist():
            errors[start : start + self._long.first_row] = 0.0
        return errors

    def _slopes(self, signals: list[Array], terms: list[tuple[int, int]], first: int) -> Array:
        """The last term's regression on the others, from row `first` after the lags if the record has room."""
        for start in (first, 0):
            runs = usable_runs(self._record.bounds, start + max(lag for _, lag in terms))
            if count_rows(runs) > 2 * len(terms) * bool(start):
                return regress(lagged_gram(signals, terms, runs), True).slopes
        return np.zeros(len(terms) - 1)

    def _fraction(self, output: Array, source: Array, nf: int, nb: int, nk: int, rounds: int, first: int) -> Array:
        """F and B of output = B/F source, by the iteration of Steiglitz and McBride."""
        terms = [*((0, lag) for lag in range(1, nf + 1)), *((1, lag) for lag in range(nk, nk + nb)), (0, 0)]
        slopes = self._slopes([output, source], terms, first)
        for _ in range(rounds if nf else 0):
            poles = stabilised(monic(-slopes[:nf]))
            slopes = self._slopes([filtered(ONE, poles, signal) for signal in (output, source)], terms, first)
        slopes[:nf] = stabilised(monic(-slopes[:nf]))[1:]
        return slopes

    def _completed(self, layout: Layout, params: Array, refit: bool = False) -> Array:
        """Add the noise model to a start that has F. With `refit`, or without F, find A and B too."""
        orders, (output, *inputs) = layout.orders, self._record.centred
        sources = (
            [
                filtered(ONE, monic(params[f]), u) if f.stop > f.start else u
                for f, u in zip(layout.f, inputs, strict=True)
            ]
            if refit or orders.nc or orders.nd
            else inputs
        )
        moving = [(len(sources) + 1, lag) for lag in range(1, orders.nc + 1)]
        linear = slice(layout.offset, layout.offset + len(layout.terms))
        if refit or not any(orders.nf):
            # Hannan and Rissanen's regression, with innovations enough to stand for 1/D as well.
            spare = [(len(sources) + 1, lag) for lag in range(1, orders.nc + 4 * orders.nd + 1)] * (not any(orders.nf))
            signals = [output, *sources, self._innovations] if spare else [output, *sources]
            slopes = self._slopes(signals, [*layout.terms, *spare, (0, 0)], self._long.first_row * bool(spare))
            params[linear] = slopes[: len(layout.terms)] * layout.signs[linear]
            if spare and not orders.nd:
                params[layout.c] = slopes[len(layout.terms) :]
                return params
        if orders.nc or orders.nd:
            noise = moving_sum(monic(params[layout.a[0]]), output)
            for b, nk, source in zip(layout.b, orders.nk, sources, strict=True):
                noise -= _shifted(moving_sum(params[b], source), nk)
            terms = [*moving, *((0, lag) for lag in (*range(1, orders.nd + 1), 0))]
            slopes = self._slopes([noise, *sources, self._innovations], terms, self._long.first_row)
            params[layout.c], params[layout.d] = slopes[: orders.nc], -slopes[orders.nc :]
        return params

    def _from_fractions(self, layout: Layout, rounds: int, long: bool = True) -> Array:
        params, orders = np.zeros(layout.size), layout.orders
        for i, (nf, nb, nk) in enumerate(zip(orders.nf, orders.nb, orders.nk, strict=True)):
            output, source = self._record.centred[0], self._record.centred[1 + i]
            if long:
                output, source = self._responses[i], moving_sum(self._left, source)
            slopes = self._fraction(output, source, nf, nb, nk, rounds, self._long.first_row * long)
            params[layout.f[i]], params[layout.b[i]] = slopes[:nf], slopes[nf:]
        return params

    def __call__(self, layout: Layout) -> Iterator[Array]:
        """Starts, the most promising first."""
        orders = layout.orders
        if any(orders.nf):
            yield self._completed(layout, self._from_fractions(layout, 0))
            yield self._completed(layout, self._from_fractions(layout, 4, long=False), refit=True)
            yield self._completed(layout, self._from_fractions(layout, 6))
            for pole in _POLE_GUESSES:
                params = np.zeros(layout.size)
                for f, nf in zip(layout.f, orders.nf, strict=True):
                    params[f] = np.poly(pole * 0.8 ** np.arange(nf))[1:] if nf else ()
                yield self._completed(layout, params, refit=True)
            return
        yield self._completed(layout, np.zeros(layout.size))
        plain = layout_of(orders.but(nc=0, nd=0), 1, layout.offset)
        start = np.zeros(layout.size)
        start[: plain.size] = self._completed(plain, np.zeros(plain.size))
        yield start
        if orders.na and orders.nb:
            # Noise on the output makes C like A.
            separate = layout_of(Orders(0, orders.nb, orders.nk, (orders.na,) * len(orders.nb)), 1, layout.offset)
            fractions, start = self._from_fractions(separate, 6), np.zeros(layout.size)
            start[layout.a[0]] = poles = fractions[separate.f[0]]
            for ours, theirs in zip(layout.b, separate.b, strict=True):
                start[ours] = fractions[theirs]
            start[layout.c][: orders.na] = poles[: orders.nc]
            yield start


def _shifted(values: Array, lag: int) -> Array:
    return np.concatenate([np.zeros(min(lag, len(values))), values[: max(len(values) - lag, 0)]]) if lag else values
