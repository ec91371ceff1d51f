"""Tests of whether the residuals of a regression are white, of constant variance and free of drift.

A complex problem is tested as two real experiments: its real parts, and its imaginary parts.
"""

from collections.abc import Callable
from functools import partial
from typing import Any, NamedTuple

import numpy as np

from estimo.inputs import Array
from estimo.kernels.gram import SCALE, SHIFT
from estimo.lstsq.background import LEVEL
from estimo.lstsq.gram import Gram
from estimo.lstsq.products import combined, crossed
from estimo.lstsq.residuals import joint_p_values, lag_count, part_count
from estimo.lstsq.scores import Outcome, Summed
from estimo.lstsq.serial import Noise, Picker, Scoring, fit_noise, gram_of
from estimo.lstsq.signals import Signals, Stretch
from estimo.lstsq.subsets import orthonormaliser, regress
from estimo.parts.merging import total

_LEAST_INDEPENDENT = 40
"""Below so many effectively independent rows, coloured noise can pass for a step or a trend."""
_LONGEST_SHORT = 200
"""Up to so many rows, a test of whiteness gains much power by allowing exactly for the fit."""
_STEP_ALLOWANCE = 2.5
"""Taking out the best step takes some true colour with it. This factor restores the level of the test."""


class Verdict(NamedTuple):
    p_values: dict[str, float]
    order: int
    """That of the autoregression of the residuals."""
    spread: Callable[[bool], Array]
    """The covariance of the sums of the conjugated columns with the noise: robust to changing variance, or not."""


class Tests:
    """For signals that hold `terms` columns, then as many regressors if they are instruments, and at `row` residuals.

    The columns are orthonormal, and orthogonal to the residuals, unless the fit was `shrunk`.
    """

    def __init__(self, signals: Signals, halves: int, terms: int, row: int, instrumented: bool, shrunk: bool) -> None:
        self._count, self._halves, self._to_columns = signals.count, halves, None
        own, width = halves * terms, terms * (1 + instrumented)
        self._prepare: Picker = partial(_prepared, width, terms, row)
        if shrunk:  # the tests are of the model, not of the shrinkage
            basis, products = orthonormal(signals.then(self._prepare), lambda s: s.values[:, :own], lambda s: s.values)
            self._to_columns, own = products[:own], len(basis)
            self._prepare = partial(_unshrunk, self._prepare, basis, products[-1])
        self._signals, self._own = signals.then(self._prepare), own
        self._columns = partial(_picked, slice(own))
        regressors = partial(_picked, slice(own, 2 * own)) if instrumented else None
        # Breusch and Godfrey's test in its robust form: on the last residual alone, where it is sharpest, and on more.
        row = row if halves == 1 and not shrunk else -1
        lags, parts = partial(_lags, row, lag_count(self._count - own), self._count**-0.5), part_count(self._count, own)
        self._white = Scoring(self._count, row, self._columns, own, Noise(row), regressors, parts, lags)
        is_short = self._count - own <= _LONGEST_SHORT and not instrumented and halves == 1
        self.look = partial(_look, self._prepare, self._white, is_short)
        """Finds in a stretch of the signals what `verdict` needs the total of."""

    def verdict(self, seen: Any) -> Verdict:
        (sums, squares, variances), totals, short = seen
        scoring, own = self._white, self._own
        scores = scoring.scores(sums, squares)
        last, several = (scores.other_columns(most) for most in (self._halves, None))
        if short:
            whole = np.concatenate(short, axis=1)
            last = max(last, _serial_correlation(whole[scoring.residual], whole[:own]))
        p_values = joint_p_values({"whiteness": [last, several]})
        if is_coloured := p_values.get("whiteness", 1.0) < LEVEL:
            noise = fit_noise(self._signals, self._halves, scoring.residual, own, self._columns)
            scoring = scoring._replace(others=None, noise=noise)
            sums, squares, variances = self._signals.total(partial(scoring.sums, also=_variance_sums))
            scores = scoring.scores(sums, squares)
        drift = scores.drift()
        if is_coloured and self._halves == 1:
            drift = max(drift, self._hidden_drift(scoring, totals))
        p_values |= joint_p_values({"variance": _variance_outcomes(*variances), "drift": [drift]})
        return Verdict(p_values, len(scoring.noise.polynomial) - 1, partial(self._spread, scores))

    def _hidden_drift(self, scoring: Scoring, totals: list[tuple[int, float]]) -> Outcome:
        """A step or a trend colours the residuals, and would hide in that colour, so it is measured without them."""
        row, own, (starts, sums) = scoring.residual, self._own, np.transpose(totals)
        before, mean = dict(zip(starts, np.cumsum(sums) - sums, strict=True)), sums.sum() / self._count

        def farthest(stretch: Stretch) -> list[tuple[float, int]]:
            path = np.abs(np.cumsum(stretch.values[0, row] - mean) + (before[stretch.start] - mean * stretch.start))
            return [(-path.max(), stretch.start + int(path.argmax()))]

        def shapes(stretch: Stretch) -> list[Array]:
            times = stretch.times
            return [stretch.padded[0, :own], np.array([np.ones(len(times)), times, times > step])]

        def with_rest(stretch: Stretch) -> Array:
            return np.vstack([stretch.padded[0], stretch.padded[0, row] - combined(weights, shapes(stretch))])[None]

        step = min(self._signals.total(farthest))[1]
        basis, products = orthonormal(
            self._signals, lambda s: np.vstack(shapes(s))[None, :, s.depth :], partial(_picked, [row])
        )
        weights = products @ basis
        signals = self._signals.then(with_rest)
        rest = fit_noise(signals, 1, -1, own + 3, self._columns)
        scatter, memory = rest.mean_squares[0], rest.mean_squares[1] / rest.polynomial.sum() ** 2
        if not 0 < _LEAST_INDEPENDENT * max(memory, 2 * scatter) <= self._count * scatter:
            return Outcome()
        scoring = scoring._replace(residual=row - (row < 0), noise=rest)
        found = scoring.scores(*signals.total(scoring.sums)[:2]).drift()
        return found._replace(statistic=found.statistic / _STEP_ALLOWANCE)

    def _spread(self, scores: Summed, robust: bool) -> Array:
        real = scores.spread(robust)
        real = real if self._to_columns is None else self._to_columns @ real @ self._to_columns.T
        if self._halves == 1:
            return real
        size = len(real) // 2
        return real[:size, :size] + real[size:, size:] + 1j * (real[size:, :size] - real[:size, size:])


def as_real(rows: Array, turned: bool = True) -> Array:
    """The real experiments that some signals amount to. If `turned`, i times each follows them."""
    if rows.dtype.kind != "c":
        return rows[None]
    rows = np.vstack([rows, 1j * rows]) if turned else rows
    return np.array([rows.real, rows.imag])


def orthonormal(signals: Signals, columns: Picker, values: Picker) -> tuple[Array, Array]:
    """The matrix that makes some columns orthonormal, and the coordinates of some `values` along those."""

    def work(stretch: Stretch) -> tuple[Gram, Array]:
        rows = columns(stretch)
        return gram_of(rows), total(map(crossed, values(stretch), rows))

    gram, products = signals.total(work)
    basis, kept = orthonormaliser(gram)
    if len(kept) < gram.size - 1:  # dependent columns may have spoilt the later ones
        basis = orthonormaliser(gram, pivoted=True)[0]
    return basis, products @ basis.T


def _picked(rows: Any, stretch: Stretch) -> Array:
    return stretch.values[:, rows]


def _prepared(width: int, terms: int, row: int, stretch: Stretch) -> Array:
    """Real signals stay as they are. Complex ones lose the residuals of other targets."""
    if (padded := stretch.padded).dtype.kind != "c":
        return padded[None, : row + 1]
    columns = [as_real(padded[first : first + terms]) for first in range(0, width, terms)]
    return np.concatenate([*columns, as_real(padded[[row]], False)], axis=1)


def _unshrunk(prepare: Picker, basis: Array, coordinates: Array, stretch: Stretch) -> Array:
    def change(padded: Array) -> Array:
        columns = combined(basis, padded[: basis.shape[1]])
        return np.concatenate([columns, padded[-1:] - combined(coordinates[None], columns)])

    return np.array(list(map(change, prepare(stretch))))


def _lags(row: int, lags: int, scale: float, stretch: Stretch) -> Array:
    residuals, depth = stretch.padded[:, row, None] * scale, stretch.depth
    if len(residuals) == 1:
        return np.ndarray((1, lags, len(stretch.rows)), float, residuals, 8 * (depth - 1), (0, -8, 8))
    past = as_real(residuals[0] + 1j * residuals[1])
    return np.concatenate([past[..., depth - k : -k] for k in range(1, lags + 1)], axis=1)


def _look(prepare: Picker, white: Scoring, is_short: bool, stretch: Stretch) -> tuple[Any, ...]:
    values = (stretch := stretch.changed(prepare)).values
    totals = [(stretch.start, values[0, white.residual].sum())]
    return white.sums(stretch, _variance_sums), totals, [values[0]] if is_short else []


def _variance_sums(stretch: Stretch, filtered: Array, innovations: Array) -> tuple[Gram, Gram]:
    """The squared innovations after the terms, time and the leverage, and after the squares of the terms."""
    unknown = int(np.isnan(innovations[0, :64]).sum())
    terms, filtered = stretch.values[:, : filtered.shape[1], unknown:], filtered[..., unknown:]
    others = np.empty((len(terms), 3, terms.shape[2]))
    others[:, 0] = np.arange(stretch.start + unknown, stretch.stop)
    np.einsum("hij,hij->hj", filtered, filtered, out=others[:, 1])
    np.square(innovations[:, unknown:], out=others[:, 2])
    return gram_of(terms, others), gram_of(terms**2, others[:, 2:])


def _variance_outcomes(plain: Gram, squared: Gram) -> list[Outcome]:
    varying, leverage = _varying(plain), plain.size - 2
    if plain.size - 1 not in varying:
        return [Outcome()]
    return [
        _explained_variance(plain, [j for j in varying if j == leverage]),
        _explained_variance(plain, [j for j in varying if j < leverage]),
        _explained_variance(squared, [j for j in _varying(squared) if j < squared.size - 1]),
    ]


def _varying(gram: Gram) -> list[int]:
    means, squares = gram.sums[0, 0, 1:] / gram.rows, gram.sums[0].diagonal()[1:] / gram.rows
    varies = squares - means**2 > 1e-13 * (means + gram.frame[SHIFT, 1:] * gram.frame[SCALE, 1:]) ** 2
    return [j for j, marked in enumerate(varies.tolist(), 1) if marked]


def _explained_variance(gram: Gram, columns: list[int]) -> Outcome:
    """Breusch and Pagan's test, in Koenker's form, of whether the variance moves with these columns."""
    if not 0 < 2 * len(columns) <= gram.rows:
        return Outcome()
    found = regress(gram.select([*columns, gram.size - 1]), True)
    return Outcome(gram.rows * found.explained / found.total, int(np.count_nonzero(found.inverse.diagonal())))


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
