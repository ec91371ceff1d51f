"""What the residuals of a fit say of its assumptions."""

from collections.abc import Callable, Iterator
from types import MappingProxyType
from typing import Any, Literal, NamedTuple

import numpy as np

from estimo.errors import DataError, listing
from estimo.inputs import Array, read_only
from estimo.lstsq.background import LEVEL, quoted
from estimo.lstsq.fit import Fit
from estimo.lstsq.intervals import limits
from estimo.results import Result, Table, axes, plain, show, trace

CLASSICAL, RESCALED, ROBUST, COLOURED = "classical", "rescaled", "robust", "prewhitened HAC"
HIGH_LEVERAGE, FAR = 0.2, 1.0
_MEANINGS = {
    CLASSICAL: "classical",
    RESCALED: "rescaled to the scatter of the residuals",
    ROBUST: "robust (HC3), which allows for changing variance",
    COLOURED: "prewhitened HAC, which allows for correlated noise",
}
_FAILURES = {
    "whiteness": "The residuals are correlated, not white {}: the noise is coloured, or a term is missing.",
    "variance": "The variance of the residuals is not constant {}.",
    "drift": "Parts of the rows give different coefficients {}: they drift, or a term is missing. "
    "No kind of error allows for that.",
}
_PASSES = {"whiteness": "white", "variance": "of constant variance", "drift": "free of drift"}


class Finding(NamedTuple):
    """For one target. `stderr`, `correlation` and `freedom` are of the `kind` that the data support."""

    residuals: Array
    cooks_distance: Array
    errors: dict[str, Array]
    p_values: dict[str, float]
    kind: str
    stderr: Array
    correlation: Array
    freedom: Any
    untested: str = ""
    sums_root: Array | None = None
    """A factor of the covariance of the fit's orthonormal coordinates, unless the kind is classical."""
    least_freedom: float | None = None
    """That of any combination of the parameters, if it is not `freedom`."""
    length: float = 0.0
    """That of all the residuals."""

    def under(self, kind: str, spread: Array, units: Array, freedom: Any, sums_root: Array) -> "Finding":
        """With another covariance, in which each parameter has its own unit."""
        sizes = np.sqrt(np.maximum(spread.diagonal().real, np.finfo(float).tiny))
        return self._replace(
            kind=kind,
            stderr=sizes * units,
            correlation=spread / np.outer(sizes, sizes),
            freedom=freedom,
            sums_root=sums_root,
        )

    def reasons(self) -> Iterator[str]:
        if self.untested:
            yield self.untested
        tested = {name: p for name, p in self.p_values.items() if name in _PASSES}
        yield from (_FAILURES[name].format(quoted(p)) for name, p in tested.items() if p < LEVEL)
        if held := [_PASSES[name] for name, p in tested.items() if p >= LEVEL]:
            yield f"As far as the tests can tell, the residuals are {' and '.join(listing(held).rsplit(', ', 1))}."


class Diagnosis(Result):
    """Tests of a fit's residuals, and the errors that the data support. Several targets add an axis, as for a Fit."""

    __slots__ = ("_findings", "_fit", "_lags", "_leverage", "_mean_leverage", "_rows")

    def __init__(
        self, fit: Fit, findings: list[Finding], leverage: Array, rows: Array, lags: int, mean_leverage: float
    ) -> None:
        self._fit, self._findings, self._lags, self._mean_leverage = fit, findings, lags, mean_leverage
        self._leverage, self._rows = read_only(leverage), read_only(rows)

    def _gathered(self, part: Callable[[Finding], Any], axis: int = -1) -> Any:
        if not self._fit._design.flat_y:
            return read_only(np.stack([part(finding) for finding in self._findings], axis))
        values = np.array(part(self._findings[0]))
        return read_only(values) if values.ndim else values.item()

    @property
    def kind(self) -> Any:
        """The errors that the data support: "classical", "rescaled", "robust" or "prewhitened HAC"."""
        return self._gathered(lambda finding: finding.kind)

    @property
    def stderr(self) -> Array:
        """The standard errors of that kind."""
        return self._gathered(lambda finding: finding.stderr)

    @property
    def cov(self) -> Array:
        """The covariance of that kind."""
        with np.errstate(over="ignore", invalid="ignore"):
            return self._gathered(lambda finding: finding.correlation * np.outer(finding.stderr, finding.stderr), 0)

    def conf_int(self, level: float = 0.95) -> Array:
        """Intervals from those errors, with the lower and upper limits on a last axis."""
        freedom = self._gathered(lambda finding: finding.freedom + np.zeros(len(finding.stderr)))
        return limits(self._fit.params, self.stderr, freedom, level)

    def predict_interval(
        self, X: Any, level: float = 0.95, of: Literal["observation", "mean"] = "observation"
    ) -> Array:
        """As that of the fit, from errors of that kind. A new observation needs `has_even_noise`."""
        fit = self._fit
        if of == "observation" and not self.has_even_noise:
            raise DataError('The noise differs from row to row, so that of a new one is not known. Ask for of="mean".')
        bounds = fit.predict_interval(X, level, of)
        centres = fit.predict(X).reshape(len(bounds), len(self._findings))
        for target, finding in enumerate(self._findings):
            if finding.sums_root is not None:
                scatter = fit._about.scatter._replace(root=fit._about.scatter.inverse @ finding.sums_root)
                errors = fit._errors_at(X, scatter)
                noise = finding.length / fit.dof**0.5 * (of == "observation")
                # The doubt about these errors counts as far as they outweigh the noise.
                shares = (errors / np.maximum(total := np.hypot(errors, noise), np.finfo(float).tiny)) ** 2
                freedom = 1 / np.maximum(shares**2 / (finding.least_freedom or finding.freedom), 1 / fit.dof)
                bounds.reshape(*centres.shape, 2)[:, target] = limits(centres[:, target], total, freedom, level)
        return bounds

    @property
    def has_even_noise(self) -> bool:
        """Whether the rows had no weights and the test finds no change in their variance."""
        return not self._fit._about.is_weighted and bool(np.all(self.p_values.get("variance", 1.0) >= LEVEL))

    @property
    def errors(self) -> MappingProxyType[str, Array]:
        """The standard errors by their usual names: classical, HC0 to HC3, and HAC."""
        return MappingProxyType({name: self._errors(name) for name in self._findings[0].errors})

    def _errors(self, name: str) -> Array:
        return self._gathered(lambda finding: finding.errors[name])

    @property
    def robust_stderr(self) -> Array:
        """HC3 errors, which allow for changing variance."""
        return self._errors("HC3")

    @property
    def hac_stderr(self) -> Array:
        """Newey and West's errors, with Bartlett's weights over `lags` lags."""
        return self._errors("HAC")

    @property
    def lags(self) -> int:
        """How many rows apart the Newey-West errors allow the noise to be correlated."""
        return self._lags

    @property
    def p_values(self) -> MappingProxyType[str, Any]:
        """By test: whiteness, variance, drift, and chi_square for stated noise. One that does not apply is absent."""
        names = dict.fromkeys(name for finding in self._findings for name in finding.p_values)
        return MappingProxyType({name: self._p_value(name) for name in names})

    def _p_value(self, name: str) -> Any:
        return self._gathered(lambda finding: finding.p_values.get(name, 1.0))

    @property
    def rows(self) -> Array:
        """The number, from 0, of each row that was used.

        Of data in parts, an even sample of up to 20,000, with every row of high leverage or Cook's distance.
        """
        return self._rows

    @property
    def residuals(self) -> Array:
        """For each of `rows`. Weighted or correlated ones are whitened."""
        return self._gathered(lambda finding: finding.residuals)

    @property
    def leverage(self) -> Array:
        """For each of `rows`, the share of its fitted value that comes from its own y."""
        return self._leverage

    @property
    def cooks_distance(self) -> Array:
        """For each of `rows`, how far the fit would move without it. Above 1 is far."""
        return self._gathered(lambda finding: finding.cooks_distance)

    @property
    def high_leverage(self) -> Array:
        """The rows whose leverage is above 0.2 and three times the mean."""
        return self._rows[self._leverage > max(HIGH_LEVERAGE, 3 * self._mean_leverage)]

    @property
    def reasons(self) -> tuple[str, ...]:
        """The findings in words."""
        design, lines = self._fit._design, []
        for name, finding in zip(design.target_names, self._findings, strict=True):
            kind = "those of the posterior" if self._fit.method == "bayes" else _MEANINGS[finding.kind]
            found = [f"Errors and intervals: {kind}.", *finding.reasons()]
            if not finding.untested and len(strong := self._rows[finding.cooks_distance > FAR]):
                found.append(
                    f"Rows that sway the fit, with Cook's distance above 1 (counting from 0): {listing(strong)}."
                )
            lines += found if design.flat_y else [f"{show(name)}: {line}" for line in found]
        if len(rows := self.high_leverage):
            lines.append(f"Rows of high leverage, up to {self._leverage.max():.2g} (counting from 0): {listing(rows)}.")
        return tuple(lines)

    def to_dict(self) -> dict[str, Any]:
        keys = ("kind", "stderr", "cov", "robust_stderr", "hac_stderr", "lags", "high_leverage", "reasons")
        tables = {"conf_int": self.conf_int(), "errors": dict(self.errors), "p_values": dict(self.p_values)}
        return plain({key: getattr(self, key) for key in keys} | tables)

    def _table(self) -> Table:
        table = self._fit._table_with(self.stderr, self.conf_int())
        return table._replace(notes=[*table.notes, *self.reasons])

    def plot(self, ax: Any = None) -> Any:
        """Draw the residuals (real parts, if complex) by row, and ring those of high leverage. Returns the axes."""
        ax, high = axes(ax, "row", "residual"), np.isin(self._rows, self.high_leverage)
        trace(ax, self._rows, self.residuals.real, ".")
        ax.plot(self._rows[high], self.residuals.real[high], "o", color="black", fillstyle="none", markersize=10)
        ax.axhline(0, color="grey", linewidth=0.5)
        return ax
