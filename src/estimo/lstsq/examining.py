"""From a fit and its data to a diagnosis: the sandwich errors, and the choice among them."""

from typing import Any

import numpy as np

from estimo.errors import DataError
from estimo.inputs import Array, whole_number
from estimo.lstsq.assumptions import Tests, projection
from estimo.lstsq.background import LEVEL
from estimo.lstsq.diagnosis import CLASSICAL, COLOURED, RESCALED, ROBUST, Diagnosis, Finding
from estimo.lstsq.fit import Fit
from estimo.lstsq.noise import from_weights
from estimo.lstsq.rows import Rows
from estimo.lstsq.scatter import norms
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
    constant, term_sizes, target_sizes = norms(table[:, :1].T), norms(terms.T), norms(targets.T)
    floors = 2e-15 * (target_sizes + term_sizes @ np.abs(slopes))
    floors += rows.targets.rounding * (target_sizes + constant * np.abs(level))
    if not design.expansion:
        floors += rows.inputs.rounding * (term_sizes + constant * np.abs(scatter.origin)) @ np.abs(slopes)
    _require_same(fit, norms(residuals), floors)
    regressors = instrumented = (scatter.inverse[1:].T @ terms.T + scatter.inverse[:1].T * table[:, 0]).T
    if rows.instruments:
        instrumented = projection(table[:, not design.intercept : first], regressors)
        # What the fit's own instruments explain of these regressors is orthonormal.
        if np.abs(norms(instrumented.T) - 1).max() > 1e-3:
            raise DataError("diagnose needs the instruments that were fitted, in the same order: these are others.")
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
    # A posterior keeps no sum of squares, and a penalised basis is not centred, so its residuals may have few digits.
    is_uncentred = fit.method == "ridge" and fit._design.expansion
    if fit.method != "bayes" and fit.dof and not is_uncentred:
        expected = fit._noise_sd * np.sqrt(fit.dof if fit.chi_square is None else fit.chi_square)
        if (np.abs(lengths - expected) > 1e-4 * expected + 100 * floors).any():
            raise DataError(f"{_OTHER_DATA}: these leave other residuals.")


class _Examiner:
    """The estimate's error is `to_params` times the sum of the `columns`, conjugated, with the noise."""

    def __init__(self, fit: Fit, columns: Array, regressors: Array, to_params: Array, lags: int) -> None:
        self._fit, self._columns, self._lags, self._units = fit, columns, lags, norms(to_params)
        self._directions = to_params / np.where(self._units > 0, self._units, 1.0)[:, None]
        self._influence = (self._directions @ columns.conj().T).T
        self._regressors = regressors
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
        errors["HAC"] = scale * _newey_west(self._influence * scaled[:, None], self._lags)
        cooks = np.where(alone, 0.0, self.leverage * variances[3] / (len(scale) * usual or 1.0))
        found = Finding(residuals, cooks, errors, {}, CLASSICAL, classical, fit.correlation, fit._error_freedom)
        if fit.p_value is not None:
            found.p_values["chi_square"] = float(np.atleast_1d(fit.p_value)[target])
        if length <= floor:
            return found._replace(untested="The model fits exactly, to the rounding of the data.")
        if min(fit.dof, fit.n - self._columns.shape[1]) < _LEAST_FREEDOM:
            found = found._replace(
                untested=f"The rows are too few to test the residuals: {fit.n} for {len(scale)} terms."
            )
        else:
            # The tests are of the model, not of the shrinkage.
            shrunk = projection(self._columns, scaled[:, None])[:, 0] if fit.method in ("ridge", "bayes") else 0.0
            tests = Tests(scaled - shrunk, self._columns, self._regressors)
            found.p_values.update(tests.p_values)
        failed = {name for name, p in found.p_values.items() if p < LEVEL and fit.method != "bayes"}
        if "whiteness" in failed:
            sums = tests.spread("variance" in failed)
            widening, freedom = self._allowances(sums, tests, scaled, "variance" in failed)
            spread = self._of_params(sums) * np.outer(widening, widening)
            found = found.under(COLOURED, spread, scale, freedom[:-1], unit * widening.max() * _root(sums))
            return found._replace(least_freedom=freedom[-1])
        if "variance" in failed:
            sums = self._columns.conj().T * variances[3] @ self._columns
            return found.under(ROBUST, self._of_params(sums), scale, fit.dof, unit * _root(sums))
        if "chi_square" in failed:
            sums = self._columns.conj().T @ self._columns * usual
            return found.under(RESCALED, self._of_params(sums), scale, fit.dof, unit * _root(sums))
        return found

    def _of_params(self, sums: Array) -> Array:
        """The covariance of the parameters, each in its unit, from that of the sums."""
        return self._directions @ sums @ self._directions.conj().T

    def _allowances(self, sums: Array, tests: Tests, residuals: Array, varies: bool) -> tuple[Array, Array]:
        """By how much to widen each error that comes from an autoregression, and its degrees of freedom.

        A last entry has those of the worst combination of the parameters.
        """
        tiny, dof = np.finfo(float).tiny, self._fit.dof
        variances, widening = np.maximum(self._of_params(sums).diagonal().real, tiny), np.ones(len(self._units))
        # Each coefficient of the noise's model adds to the doubt about these errors, the more so near a unit root.
        inflation = variances / np.maximum(np.sum(np.abs(self._influence) ** 2, axis=0), tiny)
        if varies:
            # The level may scale the noise and not its innovations. Then only the scores themselves show their memory.
            scores = self._influence * (residuals / np.sqrt(np.maximum(1 - self.leverage, 1e-9)))[:, None]
            energies = np.maximum(np.sum(np.abs(scores) ** 2, axis=0), tiny)
            poles = np.clip(np.sum(scores[1:] * scores[:-1].conj(), axis=0).real / energies, 0, 0.97)
            recoloured = _newey_west(scores[1:] - poles * scores[:-1], self._lags) / (1 - poles)
            widening = np.maximum(recoloured / np.sqrt(variances), 1.0)
            inflation = (1 + poles) / (1 - poles)
        worst = inflation.max() if varies else np.linalg.eigvalsh(sums)[-1]
        inflation = np.append(inflation, worst)
        freedom = dof / (2 * np.maximum(inflation, 1.0) + 2 * max(len(tests.colour.polynomial) - 2, 0))
        return widening, np.maximum(freedom, 2.0)


def _root(cov: Array) -> Array:
    variances, directions = np.linalg.eigh(cov)
    return directions * np.sqrt(np.maximum(variances, 0))


def _newey_west(scores: Array, lags: int) -> Array:
    """Bartlett's weights amount to summing the scores over every window of lags + 1 rows."""
    totals = np.zeros((len(scores) + 2 * lags + 1, scores.shape[1]), scores.dtype, order="F")
    totals[lags + 1 : lags + 1 + len(scores)] = scores
    np.cumsum(totals, axis=0, out=totals)
    return norms((totals[lags + 1 :] - totals[: -lags - 1]).T) / (lags + 1) ** 0.5
