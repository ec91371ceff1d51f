"""Tests of whether the residuals of a regression are white, of constant variance and free of drift.

A complex problem is tested as two real experiments: its real parts, and then its imaginary parts.
"""

from functools import partial

import numpy as np

from estimo.inputs import Array
from estimo.kernels.gram import DOUBLE_ROUNDING
from estimo.lstsq.background import LEVEL
from estimo.lstsq.gram import Gram
from estimo.lstsq.polynomials import ONE
from estimo.lstsq.residuals import delayed, fit_colour, joint_p_values, lag_count, noise_states, part_count, stacked
from estimo.lstsq.scores import Block, Colour, Outcome, Scores
from estimo.lstsq.subsets import orthonormaliser, regress

_LEAST_INDEPENDENT = 40
"""Below so many effectively independent rows, coloured noise can pass for a step or a trend."""
_LONGEST_SHORT = 200
"""Up to so many rows, a test of whiteness gains much power by allowing exactly for the fit."""
_LONGEST_WRITTEN_OUT = 20_000
_STEP_ALLOWANCE = 2.5
"""Taking out the best step takes some true colour with it. This factor restores the level of the test."""


class Tests:
    """For residuals that are orthogonal to `columns`, which are the `regressors` unless there are instruments."""

    def __init__(self, residuals: Array, columns: Array, regressors: Array) -> None:
        self._rows, self._past, self._halves = _real(columns), _real(residuals[:, None]), columns.itemsize // 8
        self._regressors = None if regressors is columns else partial(_copied, _real(regressors))
        self._bounds = len(residuals) * np.array([[0, 1], [1, 2]][: self._halves])
        self._time = np.tile(np.arange(len(residuals), dtype=float), self._halves)
        values, (size, count) = self._past[0], self._rows.shape
        self.colour = Colour(ONE, values, float(values @ values) / (count - size))
        # Breusch and Godfrey's test in its robust form: on the last residual alone, where it is sharpest, and on more.
        terms = [(half, lag + 1) for lag in range(lag_count(len(residuals) - size)) for half in range(self._halves)]
        self._scores = self._in_parts(self.colour, partial(delayed, self._past, terms))
        last, several = (self._scores.other_columns(most) for most in (self._halves, None))
        if count - size <= _LONGEST_SHORT and regressors is columns and self._halves == 1:
            last = max(last, _serial_correlation(values, orthonormaliser(_gram(self._rows))[0] @ self._rows))
        self.p_values = joint_p_values({"whiteness": [last, several]})
        self.is_coloured = self.p_values.get("whiteness", 1.0) < LEVEL
        if self.is_coloured:
            self.colour = self._colour_of(values, size)
            self._scores = self._in_parts(self.colour, noise=values)
        self.p_values |= joint_p_values({"variance": self._variance(), "drift": [self._drift()]})

    def _colour_of(self, values: Array, spent: int) -> Colour:
        colour = fit_colour(values, self._bounds, spent, len(values) <= _LONGEST_WRITTEN_OUT)
        least = DOUBLE_ROUNDING**2 * float(np.mean(values**2))  # noise that is wholly predictable has no innovations
        return colour._replace(variance=max(colour.variance, least))

    def _in_parts(self, colour: Colour, others: Block | None = None, noise: Array | None = None) -> Scores:
        (size, count), own = self._rows.shape, partial(_copied, self._rows)
        columns, parts = partial(stacked, own, others) if others else own, part_count(count // self._halves, size)
        states = None if noise is None else noise_states(noise[: self._bounds[0, 1]], colour)
        parts *= self._halves
        return Scores(self._past[0], self._bounds, columns, size, colour, self._regressors, parts, states)

    def _variance(self) -> list[Outcome]:
        """Against the leverage, against the terms and time, and against the squares of the terms."""
        known = ~np.isnan(self.colour.innovations)
        squares, seen = self.colour.innovations[known] ** 2, self._rows if known.all() else self._rows[:, known]
        others = (_explained_variance(squares, columns) for columns in (np.vstack([seen, self._time[known]]), seen**2))
        return [self._scores.changing_variance(), *others]

    def _drift(self) -> Outcome:
        """A step or a trend colours the residuals, and would hide in that colour, so it is measured without them."""
        values, plain = self._past[0], self._scores.drift()
        if self.is_coloured and self._halves == 1:
            step = self._time > np.abs(np.cumsum(values - values.mean())).argmax()
            shapes = np.vstack([self._rows, np.ones(len(values)), self._time, step]).T
            left = values - projection(shapes, values[:, None])[:, 0]
            rest = self._colour_of(left, shapes.shape[1])
            memory = np.nanmean(rest.innovations**2) / rest.polynomial.sum() ** 2
            if 0 < _LEAST_INDEPENDENT * max(memory, 2 * np.var(left)) <= len(values) * np.var(left):
                found = self._in_parts(rest, noise=left).drift()
                return max(plain, found._replace(statistic=found.statistic / _STEP_ALLOWANCE))
        return plain

    def spread(self, robust: bool) -> Array:
        """The covariance of the sums of the conjugated columns with the noise, under its `colour`."""
        products, size = self._rows @ self._rows.T, len(self._rows) // self._halves
        real = products @ self._scores.covariance(robust) @ products
        if self._halves == 1:
            return real
        return real[:size, :size] + real[size:, size:] + 1j * (real[size:, :size] - real[:size, size:])


def _real(columns: Array) -> Array:
    """The real columns of twice the rows that complex ones amount to, as rows."""
    if columns.dtype.kind == "c":
        return np.block([[columns.real.T, columns.imag.T], [-columns.imag.T, columns.real.T]])
    return np.ascontiguousarray(columns.T)


def _gram(*rows: Array) -> Gram:
    gram = Gram.empty(np.full(sum(map(len, rows)), DOUBLE_ROUNDING))
    gram.add_rows([part.T for part in rows])
    return gram


def projection(columns: Array, values: Array) -> Array:
    """What some columns explain of others."""
    rows = _real(columns)
    basis = orthonormaliser(_gram(rows))[0] @ rows
    explained = (_real(values)[: values.shape[1]] @ basis.T @ basis).T
    return explained[: len(values)] + 1j * explained[len(values) :] if values.dtype.kind == "c" else explained


def _copied(rows: Array, start: int, stop: int) -> Array:
    return rows[:, start:stop].copy()


def _explained_variance(squares: Array, columns: Array) -> Outcome:
    """Breusch and Pagan's test, in Koenker's form, of whether the variance moves with some columns."""
    lows, highs = columns.min(axis=1), columns.max(axis=1)
    varies = highs - lows > 1e-6 * np.maximum(highs, -lows)
    varying = columns if varies.all() else columns[varies]
    if not len(varying) or len(squares) < 2 * len(varying) or not np.ptp(squares) > 1e-6 * squares.max():
        return Outcome()
    found = regress(_gram(varying, squares[None]), True)
    return Outcome(len(squares) * found.explained / found.total, int(np.count_nonzero(found.inverse.diagonal())))


def _serial_correlation(residuals: Array, unit: Array) -> Outcome:
    """Durbin and Watson's test, from the exact moments for these orthonormal rows, widened for bursts of noise."""
    rows, freedom, padded = len(residuals), len(residuals) - len(unit), np.zeros((len(unit), len(residuals) + 2))
    padded[:, 1:-1] = unit
    neighbours = (padded[:, 2:] + padded[:, :-2]) / 2
    within = neighbours @ unit.T
    mean = -within.trace() / freedom
    square = ((rows - 1) / 2 - 2 * np.vdot(neighbours, neighbours) + np.vdot(within, within)) / freedom
    past, correlation = residuals[:-1], residuals[1:] @ residuals[:-1] / (residuals @ residuals)
    news = (residuals[1:] - correlation * past) ** 2
    if not (energy := news.mean() * (past @ past)) > 0:
        return Outcome()
    variance = 2 * (square - mean**2) / (freedom + 2) * max(news @ past**2 / energy, 1.0)
    return Outcome(float((correlation - mean) ** 2 / variance), 1)
