"""The result of a least-squares fit."""

from collections.abc import Callable
from dataclasses import replace
from functools import partial
from typing import TYPE_CHECKING, Any, Literal

import numpy as np

from estimo.errors import DataError
from estimo.inputs import Array, is_finite
from estimo.kernels.sweep import ESTIMATES, NOISE_VARIANCE, UNIT_ERROR
from estimo.lstsq.background import PLAIN, Background, noise_deviations
from estimo.lstsq.columns import Columns, spans
from estimo.lstsq.design import Design
from estimo.lstsq.intervals import around, coefficient_table, draw_intervals, limits, multiplier
from estimo.lstsq.noise import Noise, per_row
from estimo.lstsq.scatter import Scatter, scatter_in
from estimo.lstsq.summing import refuse_terms
from estimo.parallel import share
from estimo.parts import partitions
from estimo.parts.cluster import is_collection
from estimo.results import Result, Table, plain, show

if TYPE_CHECKING:
    from estimo.lstsq.diagnosis import Diagnosis


class Fit(Result):
    """Least-squares coefficients and how far to trust them. The intercept, if there is one, comes first.

    With several targets, `params` and `stderr` have a column for each, and `cov` a leading axis.
    """

    __slots__ = ("_background", "_design", "_dropped", "_freedom", "_rows", "_summary", "_working")

    def __init__(
        self,
        summary: Array,
        working: Array,
        design: Design,
        rows: int,
        freedom: float,
        dropped: int,
        background: Background | None = None,
    ) -> None:
        # Summaries are laid out in `estimo.kernels.sweep`. Predictions use the one in a basis's working terms.
        summary.setflags(write=False)
        self._summary = summary
        self._working = working
        self._design = design
        self._rows = rows
        self._freedom = freedom
        self._dropped = dropped
        self._background = background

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
        """The unbiased estimate RSS / (N - p), for a row of weight 1. Noise that was stated is not estimated."""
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
        with np.errstate(over="ignore", invalid="ignore"):
            return self.correlation * (errors[..., :, None] * errors[..., None, :])

    @property
    def names(self) -> list[str]:
        """Those of the terms, with "intercept" first if there is one."""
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

    @property
    def _about(self) -> Background:
        if self._background is None:
            self._background = Background(partial(scatter_in, self._summary, self._design, self._rows))
        return self._background

    @property
    def method(self) -> str:
        """ "least squares", "ridge", "bayes" or "instruments"."""
        return self._about.method

    @property
    def chi_square(self) -> Any:
        """The sum of squared residuals in units of the stated noise, or None if none was stated."""
        return self._about.figures.get("chi_square")

    @property
    def p_value(self) -> Any:
        """The chance of a `chi_square` so large. A small one means that the model or the stated noise is wrong."""
        return self._about.figures.get("p_value")

    @property
    def log_evidence(self) -> float | None:
        """log p(y | X) under a prior."""
        return self._about.figures.get("log_evidence")

    @property
    def prior_variance(self) -> float | None:
        """The one that the evidence chose."""
        return self._about.figures.get("prior_variance")

    @property
    def first_stage_f(self) -> float | None:
        """Cragg and Donald's measure of the strength of instruments. Below about 10 they are weak."""
        return self._about.figures.get("first_stage_f")

    @property
    def sargan_p_value(self) -> Any:
        """That of the test that instruments agree with each other, where there are more than needed."""
        return self._about.figures.get("sargan_p_value")

    @property
    def _error_freedom(self) -> float:
        return np.inf if self._about.level else self._freedom

    @property
    def _noise_sd(self) -> Array:
        return noise_deviations(self._summary, self._design)

    def conf_int(self, level: float = 0.95) -> Array:
        """Student's t intervals (normal ones under stated noise), with the lower and upper limits on a last axis.

        For a complex fit, the real and the imaginary parts of the limits bound those of the coefficient.
        """
        return limits(self.params, self.stderr, self._error_freedom, level)

    @property
    def _line(self) -> tuple[Array, Array]:
        """The fitted targets at a point among the data, and their slopes in the working terms."""
        stop, top = self._design.stop, ESTIMATES + 2 * self._design.targets
        return self._working[-1, stop:], self._working[ESTIMATES:top:2, 1:stop].T

    def _fitted(self, terms: Array) -> Array:
        """Measured from that point, the terms do not cancel against the intercept."""
        (level, slopes), origin = self._line, self._working[-1, 1 : self._design.stop]
        return (terms - origin if np.count_nonzero(origin) else terms) @ slopes + level

    @np.errstate(all="ignore")
    def _each_row(
        self, inputs: Columns, function: Callable[[Array, slice], Array], width: int, is_real: bool = False
    ) -> Array:
        """A function, with `width` columns, of the working terms of some rows and of their place."""
        design = self._design
        dtype = float if is_real else complex if inputs.is_complex else self._working.dtype
        out = np.empty((inputs.rows, width), dtype)

        def fill(first: int, last: int) -> None:
            for start, end in spans(first, last, design.stop):
                block = inputs.block(start, end)
                out[start:end] = found = function(terms := design.terms(block), slice(start, end))
                if not is_finite(found) or (design.expansion and not is_finite(block)):
                    inputs.check(block, start)
                    if not is_finite(terms):
                        refuse_terms(design, terms, np.arange(start, end))
                    Columns(out, "the prediction").check(np.nan_to_num(found, nan=np.inf), start)

        share(fill, inputs.rows, 2**20 // design.stop)
        return out

    def predict(self, X: Any) -> Array:
        """The fitted function at each row of X. The columns of a data frame are matched by name.

        A Dask array or frame gives a Dask array, which is not yet computed.
        """
        if is_collection(X):
            return self._lazily("predict", X)
        out = self._each_row(self._design.read(X), lambda terms, _: self._fitted(terms), self._design.targets)
        return out[:, 0] if self._design.flat_y else out

    def predict_stderr(self, X: Any) -> Array:
        """The standard error of the fitted function at each row of X."""
        if is_collection(X):
            return self._lazily("predict_stderr", X)
        errors = self._errors_at(X, self._about.scatter)[:, None] * self._noise_sd
        return errors[:, 0] if self._design.flat_y else errors

    def _lazily(self, method: str, X: Any) -> Any:
        """Workers are sent no noise of single rows."""
        about = replace(self._about, noise=self._about.noise and Noise(sd=self._about.level))
        light = Fit(self._summary, self._working, self._design, self._rows, self._freedom, self._dropped, about)
        return partitions.lazily(getattr(light, method), X)

    def _errors_at(self, X: Any, scatter: Scatter) -> Array:
        inputs = self._design.read(X)
        return self._each_row(inputs, lambda terms, _: scatter.errors(terms)[:, None], 1, is_real=True)[:, 0]

    def predict_interval(
        self,
        X: Any,
        level: float = 0.95,
        of: Literal["observation", "mean"] = "observation",
        *,
        weights: Any = None,
        noise_sd: Any = None,
    ) -> Array:
        """Limits, on a last axis, for a new observation at each row of X, or for the mean there.

        If the rows of the fit differed in their noise, give the `weights` or the `noise_sd` of the new ones.
        """
        if of not in ("observation", "mean"):
            raise DataError(f'of must be "observation" or "mean", not {of!r}.')
        design, about, sd, noise = self._design, self._about, self._noise_sd, None
        is_uneven = of == "observation" and (weights is not None or noise_sd is not None or about.is_weighted)
        if is_collection(X):
            centres, errors = (self._lazily(name, X) for name in ("predict", "predict_stderr"))
            if of == "observation":
                noise = self._own_noise(len(centres), weights, noise_sd) if is_uneven else sd[None]
                errors = np.hypot(errors, noise[:, 0] if design.flat_y else noise)
            return limits(centres, errors, self._error_freedom, level)
        inputs, scatter = design.read(X), about.scatter if is_uneven or of == "mean" else about.observed
        noise = self._own_noise(inputs.rows, weights, noise_sd) if is_uneven else None
        factor = multiplier(self._error_freedom, level, inputs.is_complex or self._working.dtype.kind == "c")

        def bounds(terms: Array, rows: slice) -> Array:
            errors = scatter.errors(terms)[:, None] * sd
            errors = errors if noise is None else np.hypot(errors, noise[rows])
            return around(self._fitted(terms), errors * factor).reshape(len(terms), -1)

        out = self._each_row(inputs, bounds, 2 * design.targets)
        return out if design.flat_y else out.reshape(-1, design.targets, 2)

    def _own_noise(self, rows: int, weights: Any, noise_sd: Any) -> Array:
        """The noise sd of each of some new rows."""
        if weights is not None and noise_sd is not None:
            raise DataError("Give weights or noise_sd, not both.")
        if noise_sd is not None:
            return per_row(noise_sd, "noise_sd", rows)[:, None]
        if weights is not None:
            return self._noise_sd / np.sqrt(per_row(weights, "weights", rows))[:, None]
        option = "noise_sd" if self._about.level else "weights"
        raise DataError(f'Each row has its own noise level. Give {option}= for the new ones, or ask for of="mean".')

    def diagnose(
        self,
        X: Any,
        y: Any,
        lags: int | None = None,
        *,
        instruments: Any = None,
        weights: Any = None,
        noise_sd: Any = None,
        client: Any = None,
    ) -> "Diagnosis":
        """Test the residuals of the data that were fitted, and give the errors that they support.

        The rows are taken to be in order of time. `lags` is that of the Newey-West errors. Give `instruments` again,
        and with Dask or for the fit of an Accumulator also the `weights` or the `noise_sd` of each row.
        """
        from estimo.lstsq.examining import examine

        data = {"X": X, "y": y, "instruments": instruments, "weights": weights, "noise_sd": noise_sd}
        return examine(self, data, lags, client)

    def to_dict(self) -> dict[str, Any]:
        keys = ("names", "params", "stderr", "cov", "noise_variance", "n", "dof", "dropped", "method")
        return plain({key: getattr(self, key) for key in keys} | {"conf_int": self.conf_int()} | self._about.figures)

    def _table(self) -> Table:
        return self._table_with(self.stderr, self.conf_int())

    def _table_with(self, errors: Array, bounds: Array) -> Table:
        about, notes = self._about, []
        if not about.level:
            deviations = ", ".join(map(show, self._noise_sd)) + " at weight 1" * about.is_weighted
            notes.append(f"noise sd {deviations} on {self._freedom:.10g} degrees of freedom")
        notes += about.notes
        if self._dropped:
            notes.append(f"rows dropped for a missing value: {self._dropped}")
        kind = {"bayes": "Posterior", "instruments": "Two-stage least squares"}.get(about.method, PLAIN.capitalize())
        title = f"{kind} for {show(', '.join(self._design.target_names))}, {self._rows} rows"
        return coefficient_table(title, self._design.coefficient_labels, self.params, errors, bounds, notes)

    def plot(self, ax: Any = None) -> Any:
        """Draw each coefficient with its 95% interval (real parts, if complex). Returns the axes."""
        return draw_intervals(ax, self._design.coefficient_labels, self.params, self.conf_int())
