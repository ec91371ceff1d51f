"""Testing the residuals of a regression, and the errors that allow for what the tests find."""

from functools import partial
from typing import Any

import numpy as np

from estimo.errors import DataError
from estimo.inputs import Array, whole_number
from estimo.kernels.gram import DOUBLE_ROUNDING
from estimo.lstsq.background import LEVEL
from estimo.lstsq.diagnosis import CLASSICAL, COLOURED, RESCALED, ROBUST, Diagnosis, Finding
from estimo.lstsq.fit import Fit
from estimo.lstsq.gram import Gram
from estimo.lstsq.noise import from_weights
from estimo.lstsq.polynomials import ONE
from estimo.lstsq.residuals import delayed, fit_colour, joint_p_values, lag_count, part_count, stacked
from estimo.lstsq.rows import Rows
from estimo.lstsq.scatter import norms
from estimo.lstsq.scores import Colour, Outcome, Scores
from estimo.lstsq.subsets import orthonormaliser, regress
from estimo.lstsq.summing import describe

_LEAST_FREEDOM = 10
_OTHER_DATA = "diagnose needs the X and y that were fitted, with the same weights and in the same order"


def examine(fit: Fit, X: Any, y: Any, lags: int | None, instruments: Any, weights: Any) -> Diagnosis:
    design, about, rows = fit._design, fit._about, _read_again(fit, X, y, instruments, weights)
    lags = (
        min(int(4 * (fit.n / 100) ** (2 / 9)), fit.n - 1) if lags is None else whole_number(lags, "lags", 0, fit.n - 1)
    )
    scatter, (level, slopes), parts = about.scatter, fit._line, rows.parts(0, rows.inputs.rows)
    origin = np.concatenate([*(part[0] * design.intercept for part in parts[:-2]), scatter.origin, level])
    table = rows.weighted(parts, origin, 0, rows.inputs.rows)
    first = table.shape[1] - design.targets - len(slopes)
    terms, targets = table[:, first : -design.targets], table[:, -design.targets :]
    residuals = (targets - terms @ slopes).T
    # Residuals below this are the rounding of the data, or of the sum that gave them.
    constant, sizes = norms(table[:, :1].T), norms(targets.T) + norms(terms.T) @ np.abs(slopes)
    floors = 2e-15 * sizes + rows.targets.rounding * (norms(targets.T) + constant * np.abs(level))
    _require_same(fit, norms(residuals), floors)
    regressors = instrumented = terms @ scatter.inverse[1:] + table[:, :1] * scatter.inverse[0]
    if rows.instruments:
        instrumented = _projection(table[:, not design.intercept : first], regressors)
    examiner = _Examiner(fit, instrumented, regressors, design.published(scatter.inverse, scatter.origin), lags)
    findings = [examiner.finding(target, residuals[target], floors[target]) for target in range(design.targets)]
    return Diagnosis(fit, findings, examiner.leverage, np.flatnonzero(rows.used), lags)


def _read_again(fit: Fit, X: Any, y: Any, instruments: Any, weights: Any) -> Rows:
    design, noise = fit._design, fit._about.noise
    inputs, targets, _ = describe(X, y, design.intercept, text_allowed=True)
    inputs.match(design.labels, design.inputs, others_allowed=True)
    targets.match(design.target_labels, design.targets, others_allowed=True)
    if (instruments is None) == (fit.method == "instruments"):
        raise DataError("Give diagnose the instruments= of the fit, and none if it had none.")
    if noise is None and weights is not None:
        noise = from_weights(weights, inputs, "drop")
    if noise and noise.roots is not None and len(noise.roots) != inputs.rows:
        raise DataError(f"{_OTHER_DATA}: these have {inputs.rows} rows, not {len(noise.roots)}.")
    rows = Rows(inputs, targets, design, "drop" if fit.dropped else "raise", noise)
    if instruments is not None:
        rows.add_instruments(instruments)
    inputs.encode(design.levels or {}, rows.used)
    if (count := np.count_nonzero(rows.used)) != fit.n:
        raise DataError(f"{_OTHER_DATA}: these have {count} rows, not {fit.n}.")
    return rows


def _require_same(fit: Fit, lengths: Array, floors: Array) -> None:
    if fit.method != "bayes" and fit.dof:
        expected = fit._noise_sd * np.sqrt(fit.dof if fit.chi_square is None else fit.chi_square)
        if (np.abs(lengths - expected) > 1e-4 * expected + 100 * floors).any():
            raise DataError(f"{_OTHER_DATA}: these leave other residuals.")


def _real(columns: Array) -> Array:
    """The real columns of twice the rows that complex ones amount to, as rows."""
    if columns.dtype.kind == "c":
        return np.block([[columns.real.T, columns.imag.T], [-columns.imag.T, columns.real.T]])
    return np.ascontiguousarray(columns.T)


def _gram(*rows: Array) -> Gram:
    gram = Gram.empty(np.full(sum(map(len, rows)), DOUBLE_ROUNDING))
    gram.add_rows([part.T for part in rows])
    return gram


def _projection(columns: Array, values: Array) -> Array:
    """What some columns explain of others."""
    rows = _real(columns)
    basis = orthonormaliser(_gram(rows))[0] @ rows
    explained = (_real(values)[: values.shape[1]] @ basis.T @ basis).T
    return explained[: len(values)] + 1j * explained[len(values) :] if values.dtype.kind == "c" else explained


def _copied(rows: Array, start: int, stop: int) -> Array:
    return rows[:, start:stop].copy()


def _explained_variance(squares: Array, columns: Array) -> Outcome:
    """Breusch and Pagan's test, in Koenker's form, of whether the variance moves with some columns."""
    varying = columns[np.ptp(columns, axis=1) > 1e-6 * np.abs(columns).max(axis=1)]
    if not len(varying) or len(squares) < 2 * len(varying) or not np.ptp(squares) > 1e-6 * squares.max():
        return Outcome()
    found = regress(_gram(varying, squares[None]), True)
    return Outcome(len(squares) * found.explained / found.total, int(np.count_nonzero(found.inverse.diagonal())))


class _Examiner:
    """The estimate's error is `to_params` times the sum of the `columns`, conjugated, with the noise."""

    def __init__(self, fit: Fit, columns: Array, regressors: Array, to_params: Array, lags: int) -> None:
        self._fit, self._columns, self._lags, self._units = fit, columns, lags, norms(to_params)
        self._directions = to_params / np.where(self._units > 0, self._units, 1.0)[:, None]
        self._influence = columns.conj() @ self._directions.T
        self._rows, self._halves = _real(columns), columns.itemsize // 8
        self._regressors = None if regressors is columns else partial(_copied, _real(regressors))
        self._bounds = fit.n * np.array([[0, 1], [1, 2]][: self._halves])
        self.leverage = np.minimum(np.einsum("ij,ij->i", columns, columns.conj()).real, 1.0)

    def finding(self, target: int, residuals: Array, floor: float) -> Finding:
        fit, length = self._fit, norms(residuals[None])[0]
        classical = fit.stderr.reshape(len(self._units), -1)[:, target]
        unit = length / fit.n**0.5 or 1.0
        scaled, scale = residuals / unit, unit * self._units
        # A row that has a term to itself leaves no residual, so it is given the variance of the others.
        left, alone = np.maximum(1 - self.leverage, 1e-300), self.leverage > 1 - 1e-9
        squares, usual = np.abs(scaled) ** 2, fit.n / max(fit.dof, 1.0) * bool(length)
        with np.errstate(all="ignore"):
            inflated = [np.where(alone, usual, squares / left**power) for power in (1, 2)]
        variances = np.array([squares, squares * fit.n / max(fit.dof, 1.0), *inflated])
        sandwiches = scale * np.sqrt(variances @ np.abs(self._influence) ** 2)
        errors = {CLASSICAL: classical, **dict(zip(("HC0", "HC1", "HC2", "HC3"), sandwiches, strict=True))}
        errors["HAC"] = scale * self._newey_west(scaled)
        cooks = np.where(alone, 0.0, self.leverage * variances[3] / (len(scale) * usual or 1.0))
        found = Finding(residuals, cooks, errors, {}, CLASSICAL, classical, fit.correlation, fit._error_freedom)
        if fit.p_value is not None:
            found.p_values["chi_square"] = float(np.atleast_1d(fit.p_value)[target])
        if length <= floor:
            return found._replace(untested="The model fits exactly, to the rounding of the data.")
        coloured = None
        if min(fit.dof, fit.n - self._columns.shape[1]) < _LEAST_FREEDOM:
            found = found._replace(
                untested=f"The rows are too few to test the residuals: {fit.n} for {len(scale)} terms."
            )
        else:
            coloured = self._test(scaled, found.p_values)
        failed = {name for name, p in found.p_values.items() if p < LEVEL}
        if fit.method == "bayes":
            return found
        if coloured:
            spread, order = self._coloured_spread(coloured[0], "variance" in failed), coloured[1]
            # Each coefficient of the noise's model adds to the doubt about these errors, the more so near a unit root.
            inflation = spread.diagonal().real / np.maximum(np.sum(np.abs(self._influence) ** 2, axis=0), 1e-300)
            freedom = fit.dof / (2 * np.maximum(inflation, 1.0) + 2 * max(order - 1, 0))
            return found.under(COLOURED, spread, scale, np.maximum(freedom, min(2.0, fit.dof)))
        if "variance" in failed:
            return found.under(ROBUST, self._influence.T * variances[3] @ self._influence.conj(), scale, fit.dof)
        if "chi_square" in failed:
            factor = (np.atleast_1d(fit.chi_square)[target] / fit.dof) ** 0.5
            return found._replace(kind=RESCALED, stderr=classical * factor, freedom=fit.dof)
        return found

    def _newey_west(self, residuals: Array) -> Array:
        """Bartlett's weights amount to summing the scores over every window of lags + 1 rows."""
        width = self._lags + 1
        totals = np.cumsum(np.pad(self._influence * residuals[:, None], ((width, width - 1), (0, 0))), axis=0)
        return np.linalg.norm(totals[width:] - totals[:-width], axis=0) / width**0.5

    def _test(self, residuals: Array, p_values: dict[str, float]) -> tuple[Scores, int] | None:
        """Add the p-values. If the noise is coloured, returns the scores that allow for it and its order."""
        if self._fit.method in ("ridge", "bayes"):  # the tests are of the model, not of the shrinkage
            residuals = residuals - _projection(self._columns, residuals[:, None])[:, 0]
        rows, bounds, past = self._rows, self._bounds, _real(residuals[:, None])
        values, (size, count) = past[0], rows.shape
        colour, own = Colour(ONE, values, float(values @ values) / (count - size)), partial(_copied, rows)

        def whiteness(lags: int) -> Outcome:
            terms = [(half, lag + 1) for half in range(self._halves) for lag in range(lags)]
            columns = partial(stacked, own, partial(delayed, past, terms))
            return Scores(values, bounds, columns, size, colour, self._regressors).other_columns()

        p_values |= joint_p_values({"whiteness": [whiteness(1), whiteness(lag_count(self._fit.n - size))]})
        if is_coloured := p_values.get("whiteness", 1.0) < LEVEL:
            colour = fit_colour(values, bounds, size)
        scores = Scores(
            values, bounds, own, size, colour, self._regressors, self._halves * part_count(self._fit.n, size)
        )
        known, time = ~np.isnan(colour.innovations), np.tile(np.arange(self._fit.n, dtype=float), self._halves)
        squares, seen = colour.innovations[known] ** 2, rows if known.all() else rows[:, known]
        variance = [_explained_variance(squares, columns) for columns in (np.vstack([seen, time[known]]), seen**2)]
        p_values |= joint_p_values({"variance": [scores.changing_variance(), *variance], "drift": [scores.drift()]})
        return (scores, len(colour.polynomial) - 1) if is_coloured else None

    def _coloured_spread(self, scores: Scores, robust: bool) -> Array:
        """The covariance of the parameters, each in its unit, from an autoregression of the residuals."""
        products, size = self._rows @ self._rows.T, self._columns.shape[1]
        spread = products @ scores.covariance(robust) @ products
        if self._halves == 2:
            spread = spread[:size, :size] + spread[size:, size:] + 1j * (spread[size:, :size] - spread[:size, size:])
        return self._directions @ spread @ self._directions.conj().T
