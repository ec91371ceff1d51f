"""From a fit and its data to a diagnosis: the sandwich errors, and the choice among them."""

from typing import Any, NamedTuple

import numpy as np

from estimo.errors import DataError
from estimo.inputs import Array, whole_number
from estimo.kernels.sandwich import score_energies
from estimo.lstsq.assumptions import Tests, Verdict
from estimo.lstsq.background import LEVEL
from estimo.lstsq.blocks import Block, Blocks, is_in_parts
from estimo.lstsq.diagnosis import CLASSICAL, COLOURED, FAR, HIGH_LEVERAGE, RESCALED, ROBUST, Diagnosis, Finding
from estimo.lstsq.fit import Fit
from estimo.lstsq.products import combined, crossed
from estimo.lstsq.rereading import Reread, reread
from estimo.lstsq.scatter import norms
from estimo.lstsq.serial import DEPTH
from estimo.lstsq.signals import Stretch

_LEAST_FREEDOM = 10
_ROWS_SHOWN = 20_000
_TINY = np.finfo(float).tiny


def examine(fit: Fit, data: Block, lags: int | None, client: Any) -> Diagnosis:
    """`data` has the arguments X, y, instruments, weights and noise_sd."""
    design, scatter, n, in_parts = fit._design, fit._about.scatter, fit.n, is_in_parts(client, *data.values())
    lags = min(int(4 * (n / 100) ** (2 / 9)), n - 1) if lags is None else whole_number(lags, "lags", 0, n - 1)
    noise, is_instrumented = fit._about.noise, data["instruments"] is not None
    is_held = not in_parts and noise and noise.roots is not None
    if fit._about.is_weighted and not is_held and data["weights"] is data["noise_sd"] is None:
        option = "noise_sd" if fit._about.level else "weights"
        raise DataError(f"diagnose needs the X and y that were fitted, with the same weights: give {option}= again.")
    read = reread(fit, Blocks.of(data, client) if in_parts else data, is_instrumented, max(lags + 2, DEPTH))
    to_params = design.published(scatter.inverse, scatter.origin)
    units, terms = norms(to_params), to_params.shape[1]
    directions = to_params / np.where(units > 0, units, 1.0)[:, None]
    usual = n / max(fit.dof, 1.0) * (read.lengths > 0)
    bread = _Bread(directions, usual, lags, n, n // _ROWS_SHOWN + 1 if in_parts else 1)
    tests, is_shrunk = dict[int, Tests](), fit.method in ("ridge", "bayes")
    for target in np.flatnonzero(read.lengths > read.floors).tolist():
        if min(fit.dof, n - terms) >= _LEAST_FREEDOM:
            row = terms * (1 + is_instrumented) + target
            tests[target] = Tests(read.signals, 1 + read.is_complex, terms, row, is_instrumented, is_shrunk)
    looks = [each.look for each in tests.values()]
    found, seen = read.signals.total(lambda stretch: (bread.sums(stretch), tuple(look(stretch) for look in looks)))
    verdicts = {target: each.verdict(own) for (target, each), own in zip(tests.items(), seen, strict=True)}
    shown = [np.concatenate(part, axis=-1) if part[1:] else part[0] for part in zip(*found.shown, strict=True)]
    examiner = _Examiner(fit, read, bread, units)
    findings = [
        examiner.finding(target, found.energies[target], shown[2][target], shown[3][target], verdicts.get(target))
        for target in range(design.targets)
    ]
    return Diagnosis(fit, findings, shown[1], shown[0], lags, found.leverage / n)


class _Sums(NamedTuple):
    energies: Array
    """For each target, the variances HC0, HC2, HC3 and HAC."""
    leverage: float
    shown: list[tuple[Array, ...]]
    """The number, leverage, residuals and Cook's distances of some rows."""


class _Bread(NamedTuple):
    """The estimate's error, in its units, is `directions` times the sum of the conjugated columns with the noise."""

    directions: Array
    usual: Array
    """For each target, the variance of the noise."""
    lags: int
    rows: int
    stride: int
    """Besides the notable rows, one in so many is shown."""

    def parts(self, stretch: Stretch) -> tuple[Array, Array, Array]:
        """The columns, the leverage and the residuals, with their past."""
        columns = stretch.padded[: self.directions.shape[1]]
        leverage = np.minimum(np.einsum("ij,ij->j", columns, columns.conj()).real, 1.0)
        return columns, leverage, stretch.padded[-len(self.usual) :]

    def inflated(self, leverage: Array, residuals: Array) -> tuple[Array, Array]:
        """1 / (1 - leverage), and the variances of HC3.

        A row that has a term to itself leaves no residual: it gets 0, and the variance of the others.
        """
        is_shared = leverage <= 1 - 1e-9
        growth = is_shared / np.maximum(1 - leverage, 1e-9)
        variances = np.abs(residuals * growth) ** 2
        return growth, variances if is_shared.all() else np.where(is_shared, variances, self.usual[:, None])

    def sums(self, stretch: Stretch) -> _Sums:
        (columns, leverage, residuals), depth = self.parts(stretch), stretch.depth
        influence, leverage = combined(self.directions, columns.conj()), leverage[depth:]
        growth, variances = self.inflated(leverage, residuals[:, depth:])
        energies = np.array([self.energies(stretch, influence, own, growth) for own in residuals])
        if not growth.all():
            alone = np.sum(np.abs(influence[:, depth:][:, growth == 0]) ** 2, axis=1)
            energies[:, 1:3] += self.usual[:, None, None] * alone
        cooks = variances * (leverage * (growth > 0)) / np.maximum(len(influence) * self.usual, 1.0)[:, None]
        shown = stretch.rows, leverage, residuals[:, depth:].copy(), cooks
        if self.stride > 1:
            kept = (leverage > HIGH_LEVERAGE) | (cooks > FAR).any(axis=0)
            kept[-stretch.start % self.stride :: self.stride] = True
            shown = stretch.rows[kept], leverage[kept], shown[2][:, kept], cooks[:, kept]
        return _Sums(energies, leverage.sum(), [shown])

    def energies(self, stretch: Stretch, scores: Array, factors: Array, weights: Array) -> Array:
        """Those of `score_energies`. Bartlett's weights amount to summing over every window of lags + 1 rows."""
        if factors.dtype.kind == "c":
            scores, factors = scores * factors, np.ones(len(factors))
        if stretch.stop == self.rows:
            scores = np.concatenate([scores, np.zeros((len(scores), self.lags))], axis=1)
            factors, weights = (np.concatenate([each, np.zeros(self.lags)]) for each in (factors, weights))
        real = scores if scores.dtype.kind != "c" else np.vstack([scores.real, scores.imag])
        score_energies(np.ascontiguousarray(real), factors, weights, self.lags, out := np.empty((4, len(real))))
        out[3] /= self.lags + 1
        return out if real is scores else out[:, : len(scores)] + out[:, len(scores) :]

    def products(self, target: int | None, stretch: Stretch) -> Array:
        """Those of the columns, weighted by the variances of HC3 if there is a target."""
        columns, leverage, residuals = (part[..., stretch.depth :] for part in self.parts(stretch))
        variances = None if target is None else self.inflated(leverage, residuals)[1][target]
        return crossed(columns.conj(), columns, variances)

    def scores(self, target: int, stretch: Stretch) -> Array:
        columns, leverage, residuals = self.parts(stretch)
        return combined(self.directions, columns.conj()) * (residuals[target] / np.sqrt(np.maximum(1 - leverage, 1e-9)))


class _Examiner:
    def __init__(self, fit: Fit, read: Reread, bread: _Bread, units: Array) -> None:
        self._fit, self._read, self._bread, self._units = fit, read, bread, units

    def finding(self, target: int, energies: Array, residuals: Array, cooks: Array, verdict: Verdict | None) -> Finding:
        fit, read, bread = self._fit, self._read, self._bread
        classical, unit = fit.stderr.reshape(len(self._units), -1)[:, target], read.units[target]
        plain, *others = (scale := unit * self._units) * np.sqrt(energies)
        errors = {CLASSICAL: classical, "HC0": plain, "HC1": plain * (fit.n / max(fit.dof, 1.0)) ** 0.5}
        errors |= zip(("HC2", "HC3", "HAC"), others, strict=True)
        usual = classical, fit.correlation, fit._error_freedom
        found = Finding(residuals * unit, cooks, errors, {}, CLASSICAL, *usual, length=read.lengths[target])
        if fit.p_value is not None:
            found.p_values["chi_square"] = float(np.atleast_1d(fit.p_value)[target])
        if read.lengths[target] <= read.floors[target]:
            return found._replace(untested="The model fits exactly, to the rounding of the data.")
        if verdict:
            found.p_values.update(verdict.p_values)
        else:
            found = found._replace(
                untested=f"The rows are too few to test the residuals: {fit.n} for {len(scale)} terms."
            )
        failed = {name for name, p in found.p_values.items() if p < LEVEL and fit.method != "bayes"}
        if verdict and "whiteness" in failed:
            sums = verdict.spread("variance" in failed)
            widening, freedom = self._allowances(target, sums, verdict.order, "variance" in failed)
            spread = self._of_params(sums) * np.outer(widening, widening)
            found = found.under(COLOURED, spread, scale, freedom[:-1], unit * widening.max() * _root(sums))
            return found._replace(least_freedom=freedom[-1])
        if "variance" in failed:
            sums = read.signals.total(lambda stretch: bread.products(target, stretch))
            return found.under(ROBUST, self._of_params(sums), scale, fit.dof, unit * _root(sums))
        if "chi_square" in failed:
            sums = self._products() * bread.usual[target]
            return found.under(RESCALED, self._of_params(sums), scale, fit.dof, unit * _root(sums))
        return found

    def _products(self) -> Array:
        bread = self._bread
        if self._fit.method != "ridge":
            return np.eye(bread.directions.shape[1])
        return self._read.signals.total(lambda stretch: bread.products(None, stretch))

    def _of_params(self, sums: Array) -> Array:
        """The covariance of the parameters, each in its unit, from that of the sums."""
        return self._bread.directions @ sums @ self._bread.directions.conj().T

    def _allowances(self, target: int, sums: Array, order: int, varies: bool) -> tuple[Array, Array]:
        """By how much to widen each error that comes from an autoregression, and its degrees of freedom.

        A last entry has those of the worst combination of the parameters.
        """
        variances, widening = np.maximum(self._of_params(sums).diagonal().real, _TINY), np.ones(len(self._units))
        # Each coefficient of the noise's model adds to the doubt about these errors, the more so near a unit root.
        if varies:
            poles, recoloured = self._recoloured(target)
            widening, inflation = np.maximum(recoloured / np.sqrt(variances), 1.0), (1 + poles) / (1 - poles)
        else:
            inflation = variances / np.maximum(self._of_params(self._products()).diagonal().real, _TINY)
        inflation = np.append(inflation, inflation.max() if varies else np.linalg.eigvalsh(sums)[-1])
        freedom = self._fit.dof / (2 * np.maximum(inflation, 1.0) + 2 * max(order - 1, 0))
        return widening, np.maximum(freedom, 2.0)

    def _recoloured(self, target: int) -> tuple[Array, Array]:
        """The pole of each parameter's scores, and its prewhitened Newey-West error.

        The level may scale the noise and not its innovations. Then only the scores themselves show their memory.
        """
        bread, signals = self._bread, self._read.signals

        def correlate(stretch: Stretch) -> Array:
            scores = bread.scores(target, stretch)[:, stretch.depth - 1 :]
            return np.real(
                [np.einsum("ij,ij->i", each.conj(), scores[:, 1:]) for each in (scores[:, 1:], scores[:, :-1])]
            )

        def prewhiten(stretch: Stretch) -> Array:
            scores = bread.scores(target, stretch)
            news = scores[:, 1:] - poles[:, None] * scores[:, :-1]
            news[:, : max(stretch.depth - stretch.start, 0)] = 0.0
            return bread.energies(stretch, news, np.ones(news.shape[1]), np.zeros(len(stretch.rows)))[3]

        energies, products = signals.total(correlate)
        poles = np.clip(products / np.maximum(energies, _TINY), 0, 0.97)
        return poles, np.sqrt(signals.total(prewhiten)) / (1 - poles)


def _root(cov: Array) -> Array:
    variances, directions = np.linalg.eigh(cov)
    return directions * np.sqrt(np.maximum(variances, 0))
