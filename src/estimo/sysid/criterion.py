"""The sum of squared prediction errors of one structure on one record, and its linearisation."""

from functools import lru_cache
from typing import NamedTuple

import numpy as np

from estimo.inputs import Array
from estimo.kernels import prediction_error as kernels
from estimo.kernels.gram import SHIFT
from estimo.kernels.prediction_error import (
    DISTURBANCE,
    ERROR,
    INPUT,
    INPUT_OVER_F,
    LAG,
    LATER,
    ONES,
    OUTPUT,
    RESPONSE_OVER_F,
)
from estimo.kernels.recursions import memory, recur_rows
from estimo.lstsq.gram import Gram
from estimo.sysid.estimates import Equation
from estimo.sysid.orders import Layout
from estimo.sysid.records import Record

_LONGEST_ECHO = 2**16


class _Tables(NamedTuple):
    """A layout in the terms of `estimo.kernels.prediction_error`."""

    blank: Array
    places: Array
    spans: Array
    terms: Array
    rows: int


@lru_cache(1024)
def _tables(layout: Layout) -> _Tables:
    orders, inputs = layout.orders, len(layout.b)
    spans = [(1, orders.na + 1), (1, orders.nc + 1), (1, orders.nd + 1)]
    for nk, nb, nf in zip(orders.nk, orders.nb, orders.nf, strict=True):
        spans += [(nk, nk + nb), (1, nf + 1)]
    blank = np.zeros((len(spans), max(stop for _, stop in spans)))
    blank[[kernels.A, kernels.C, kernels.D, *range(kernels.B + 1, len(spans), 2)], 0] = 1.0
    # In the order of the parameters: each polynomial, the signal whose lags are its derivatives, and whether D applies.
    groups = [(kernels.A, OUTPUT, 1)]
    groups += [(kernels.B + 2 * i, (INPUT_OVER_F if nf else INPUT) + 4 * i, 1) for i, nf in enumerate(orders.nf)]
    groups += [(kernels.B + 2 * i + 1, RESPONSE_OVER_F + 4 * i, 1) for i in range(inputs)]
    groups += [(kernels.C, ERROR, 0), (kernels.D, DISTURBANCE, 0)]
    places, terms, rows = [], [(ONES, 0, 1, ONES)] * layout.offset, INPUT + 4 * inputs
    for polynomial, signal, coloured in groups:
        lags = range(*spans[polynomial])
        is_filtered = bool(lags and (orders.nc or (coloured and orders.nd)))
        places += [polynomial * blank.shape[1] + lag for lag in lags]
        terms += [(signal, lag, coloured, rows if is_filtered else signal) for lag in lags]
        rows += is_filtered
    return _Tables(blank, np.array(places, np.intp), np.array(spans, np.intp), np.array(terms, np.intp), rows)


class Criterion:
    """Works in the record's frame. The errors start at row `first` of each experiment."""

    def __init__(self, record: Record, layout: Layout, first: int) -> None:
        self.record, self.layout, self.first = record, layout, first
        orders, self._tables = layout.orders, _tables(layout)
        self._states = sum(orders.nf)
        self._margin = (2 * max(orders.nc, orders.nd, *orders.nf) + 8) & -8
        self.bounds = [(start, stop) for start, stop in record.bounds.tolist() if stop - start > first + self._states]
        self.rows = sum(stop - start - first for start, stop in self.bounds)
        self.unknowns = layout.size + self._states * len(self.bounds)
        self._longest = max((stop - start for start, stop in self.bounds), default=0)
        self._signals = [self._load(*bound) for bound in self.bounds]
        self._heads: list[Array] = []
        self._polynomials = self._tables.blank.copy()
        self._denominators = [
            self._polynomials[row, : self._tables.spans[row, 1]]
            for row in (kernels.C, *range(kernels.B + 1, len(self._polynomials), 2))
        ]

    def _load(self, start: int, stop: int) -> Array:
        signals, margin = np.empty((self._tables.rows, self._margin + stop - start)), self._margin
        signals[:, : margin + self.first] = 0.0
        signals[OUTPUT, margin:] = self.record.centred[0, start:stop]
        signals[INPUT : INPUT + 4 * self.record.inputs : 4, margin:] = self.record.centred[1:, start:stop]
        return signals

    def linearise(self, params: Array) -> Gram | None:
        """The Gram matrix of the derivatives, up to the layout's signs, and the errors. None if they overflow."""
        tables, margin, size = self._tables, self._margin, self.layout.size
        self._polynomials.put(tables.places, params[self.layout.offset :])
        noise, *plants = (memory(denominator, self._longest) for denominator in self._denominators)
        faded, offset = noise + max(plants, default=0) + margin, params[0] if self.layout.offset else 0.0
        gram = Gram(np.zeros((2, size + 2, size + 2)), np.ones((3, size + 2)))
        gram.frame[SHIFT] = 0.0
        self._heads = []
        for signals in self._signals:
            count = min(faded, signals.shape[1] - margin - self.first)
            self._heads.append(head := np.zeros((self._states + size + 1, margin + count + self._states)))
            if not kernels.linearise(
                gram.sums,
                gram.frame,
                signals,
                head,
                self._polynomials,
                tables.spans,
                tables.terms,
                offset,
                margin,
                self.first,
            ):
                return None
        return gram

    def start_correction(self, params: Array) -> tuple[float, float]:
        """What allowing for the errors before the start takes from the cost, and what it adds to -2 log likelihood."""
        order, saved, added = self.layout.orders.nc, 0.0, 0.0
        if order and self.linearise(params):
            moving = self._denominators[0]
            # Each row starts with a history of one earlier error, and goes on to what 1/C makes of it.
            echoes = np.eye(order, order + memory(moving, min(self._longest - self.first, _LONGEST_ECHO)))
            recur_rows(echoes, moving)
            for signals in self._signals:
                errors = signals[ERROR, self._margin + self.first :][: echoes.shape[1] - order]
                known = echoes[:, : order + len(errors)]
                strengths, directions = np.linalg.eigh(known @ known.T)
                strengths = np.maximum(strengths, 1.0)
                saved += float(np.sum((known[:, order:] @ errors @ directions) ** 2 / strengths))
                added += float(np.log(strengths).sum())
        return saved, added

    def equation(self, params: Array) -> Equation:
        """The errors at these parameters and their derivatives, which hold until the next linearisation."""
        self.linearise(params)
        residuals = np.full(self.record.length, np.nan)
        for (start, stop), signals in zip(self.bounds, self._signals, strict=True):
            residuals[start + self.first : stop] = signals[ERROR, self._margin + self.first :]
        return Equation(residuals, self._derivatives)

    def _derivatives(self, start: int, stop: int) -> Array:
        block, margin, states = np.zeros((self.layout.size, stop - start)), self._margin, self._states
        for (begin, end), signals, head in zip(self.bounds, self._signals, self._heads, strict=True):
            if begin <= start < end:
                values, origin = head[states:-1, margin : head.shape[1] - states], begin + self.first
                low, high = (min(max(time, start), stop) for time in (origin, origin + values.shape[1]))
                if low < high:
                    block[:, low - start : high - start] = values[:, low - origin : high - origin]
                for row, term, last in zip(block, self._tables.terms.tolist(), values[:, -1], strict=True):
                    shift = margin - begin - term[LAG]
                    if high < stop:
                        row[high - start :] = (
                            last if term[LATER] == ONES else signals[term[LATER], high + shift : stop + shift]
                        )
        return np.multiply(block, self.layout.signs[:, None], out=block)
