"""The result of a least-squares fit."""

from typing import Any

import numpy as np

from estimo.inputs import Array, as_probability
from estimo.kernels.sweep import ESTIMATES, NOISE_VARIANCE, UNIT_ERROR
from estimo.lazy import special
from estimo.lstsq.columns import Columns, spans
from estimo.lstsq.design import Design
from estimo.parallel import share
from estimo.results import Result, Table, axes, plain, show


class Fit(Result):
    """Least-squares coefficients and how far to trust them. The intercept, if there is one, comes first.

    With several targets, `params` and `stderr` have a column for each, and `cov` a leading axis.
    """

    __slots__ = ("_design", "_dropped", "_freedom", "_rows", "_summary", "_working")

    def __init__(self, summary: Array, working: Array, design: Design, rows: int, freedom: float, dropped: int) -> None:
        # Summaries are laid out in `estimo.kernels.sweep`. Predictions use the one in a basis's working terms.
        summary.setflags(write=False)
        self._summary = summary
        self._working = working
        self._design = design
        self._rows = rows
        self._freedom = freedom
        self._dropped = dropped

    def _by_target(self, row: int) -> Array:
        design = self._design
        first, stop = 0 if design.intercept else 1, self._summary.shape[1] - design.targets
        if design.flat_y:
            return self._summary[row, first:stop]
        return self._summary[row : ESTIMATES + 2 * design.targets : 2, first:stop].T

    @property
    def params(self) -> Array:
        """The coefficients, in the order of `names`."""
        return self._by_target(ESTIMATES)

    @property
    def stderr(self) -> Array:
        """The classical standard errors, which assume independent noise of constant variance."""
        return self._by_target(ESTIMATES + 1).real

    @property
    def noise_variance(self) -> Any:
        """The unbiased estimate RSS / (N - p)."""
        variances = self._summary[NOISE_VARIANCE, self._design.stop :].real
        return float(variances[0]) if self._design.flat_y else variances

    @property
    def _unit_errors(self) -> Array:
        """What the standard errors would be under noise of variance 1."""
        return self._summary[UNIT_ERROR, self._design.stop - self._design.unknowns : self._design.stop].real

    @property
    def correlation(self) -> Array:
        """The correlation of `params`, which is the same for every target."""
        top, design = len(self._summary) - 1, self._design
        return self._summary[top - design.unknowns : top, design.stop - design.unknowns : design.stop]

    @property
    def cov(self) -> Array:
        """The covariance of `params`."""
        errors = self.stderr.T
        return self.correlation * (errors[..., :, None] * errors[..., None, :])

    @property
    def names(self) -> list[str]:
        return self._design.names

    @property
    def n(self) -> int:
        """The number of rows used."""
        return self._rows

    @property
    def dof(self) -> float:
        """The degrees of freedom of the residuals."""
        return self._freedom

    @property
    def dropped(self) -> int:
        """The number of rows left out for a missing value."""
        return self._dropped

    def conf_int(self, level: float = 0.95) -> Array:
        """Student's t intervals, with the lower and upper limits on a last axis.

        For a complex fit, the real and the imaginary parts of the limits bound those of the coefficient.
        """
        tail = (1 - as_probability(level, "level")) / 2
        if self._summary.dtype.kind == "c":
            reach = -special.stdtrit(2 * self._freedom, tail) * self.stderr * (1 + 1j) / np.sqrt(2)
        else:
            reach = -special.stdtrit(self._freedom, tail) * self.stderr
        return np.stack([self.params - reach, self.params + reach], axis=-1)

    def predict(self, X: Any) -> Array:
        """The fitted function at each row of X. The columns of a data frame are matched by name."""
        design, stop = self._design, self._design.stop
        inputs = Columns([X] if np.isscalar(X) else X, "X")
        inputs.match(design.labels, design.inputs, others_allowed=True)
        # Measured from a point among the data, the terms do not cancel against the intercept.
        origin, level = self._working[-1, 1:stop], self._working[-1, stop:]
        slopes = self._working[ESTIMATES : ESTIMATES + 2 * design.targets : 2, 1:stop].T
        shifted = origin.any()
        out = np.empty((inputs.rows, design.targets), complex if inputs.is_complex else slopes.dtype)

        def fill(first: int, last: int) -> None:
            for start, end in spans(first, last, stop):
                block = inputs.block(start, end)
                with np.errstate(all="ignore"):
                    terms = design.expansion.terms(block)[0] if design.expansion else block
                    out[start:end] = (terms - origin if shifted else terms) @ slopes + level
                if not np.isfinite(out[start:end]).all():
                    inputs.check(block, start)
                    Columns(out, "the prediction").check(np.nan_to_num(out[start:end], nan=np.inf), start)

        share(fill, inputs.rows, 2**20 // stop)
        return out[:, 0] if design.flat_y else out

    def to_dict(self) -> dict[str, Any]:
        keys = ("names", "params", "stderr", "cov", "noise_variance", "n", "dof", "dropped")
        return plain({key: getattr(self, key) for key in keys} | {"conf_int": self.conf_int()})

    def _labels(self) -> list[str]:
        if self._design.flat_y:
            return self.names
        return [f"{target}: {name}" for target in self._design.target_names for name in self.names]

    def _table(self) -> Table:
        columns = [part.T.ravel() for part in (self.params, self.stderr, *np.moveaxis(self.conf_int(), -1, 0))]
        deviations = ", ".join(show(sd) for sd in np.sqrt(np.atleast_1d(self.noise_variance)))
        notes = [f"noise sd {deviations} on {self._freedom:.10g} degrees of freedom"]
        if self._dropped:
            notes.append(f"rows dropped for a missing value: {self._dropped}")
        return Table(
            f"Least squares for {show(', '.join(self._design.target_names))}, {self._rows} rows",
            ["term", "estimate", "stderr", "95% low", "95% high"],
            [
                [label, *(show(cell, row[1]) for cell in row)]
                for label, *row in zip(self._labels(), *columns, strict=True)
            ],
            notes,
        )

    def plot(self, ax: Any = None) -> Any:
        """Draw each coefficient with its 95% interval (real parts, if complex). Returns the axes."""
        ax = axes(ax, "estimate and 95% interval", "")
        centres, highs = self.params.T.real.ravel(), self.conf_int()[..., 1].T.real.ravel()
        ax.errorbar(centres, range(len(centres)), xerr=highs - centres, fmt="o", capsize=3)
        ax.set_yticks(range(len(centres)), self._labels(), parse_math=False)
        ax.axvline(0, color="grey", linewidth=0.5)
        ax.invert_yaxis()
        return ax
