"""Batches of independent least-squares problems."""

from collections.abc import Callable, Iterator
from functools import partial
from operator import index
from typing import Any

import numpy as np

from estimo.errors import DataError
from estimo.inputs import Array, as_numbers, read_only
from estimo.kernels.abreast import fit_abreast
from estimo.kernels.batches import fit_each
from estimo.kernels.gram import DOUBLE_ROUNDING
from estimo.kernels.machine import LANES
from estimo.kernels.sweep import ESTIMATES, NOISE_VARIANCE
from estimo.lstsq.design import Design
from estimo.lstsq.fit import Fit
from estimo.lstsq.intervals import limits
from estimo.lstsq.summing import check_width, least_rows
from estimo.parallel import share
from estimo.results import Result, Table, axes, literal_legend, plain, trace

_MOST_ABREAST = 4096
"""The values in a problem of which several fit in the cache."""
_MOST_DOUBT = 4e6
"""Its square times the rounding of double-double sums is that of float64."""


class Fits(Result):
    """The fits of independent problems. Each attribute is that of a Fit with a leading axis, and `fits[k]` is a Fit."""

    __slots__ = ("_design", "_fits", "_rows", "_summaries")

    def __init__(self, design: Design, rows: int, summaries: Array, fits: dict[int, Fit]) -> None:
        # The problems that were fitted alone are in `fits`, and their summaries are copies.
        self._design, self._rows, self._summaries, self._fits = design, rows, read_only(summaries), fits

    def __len__(self) -> int:
        return len(self._summaries)

    def __getitem__(self, place: int) -> Fit:
        place = range(len(self))[index(place)]
        summary, design, rows = self._summaries[place], self._design, self._rows
        return self._fits.get(place) or Fit(summary, summary, design, rows, rows - design.unknowns, 0)

    def __iter__(self) -> Iterator[Fit]:
        return (self[place] for place in range(len(self)))

    def _each(self, name: str, usual: Any) -> Array:
        """An attribute that only the problems fitted alone can differ in."""
        values = np.full(len(self), usual)
        values[list(self._fits)] = [getattr(fit, name) for fit in self._fits.values()]
        return values

    def _figure(self, name: str) -> Array | None:
        values = [getattr(fit, name) for fit in self._fits.values()]
        return None if all(value is None for value in values) else np.array(values, float)

    @property
    def _unknowns(self) -> slice:
        return slice(int(not self._design.intercept), self._design.stop)

    @property
    def names(self) -> list[str]:
        """Those of the first problem."""
        return self._design.names

    @property
    def params(self) -> Array:
        """A row of coefficients for each problem, with the intercept first."""
        return self._summaries[:, ESTIMATES, self._unknowns]

    @property
    def stderr(self) -> Array:
        """The classical standard errors, in the shape of `params`."""
        return self._summaries[:, ESTIMATES + 1, self._unknowns].real

    @property
    def correlation(self) -> Array:
        """That of each problem's `params`, of shape (batch, terms, terms)."""
        return self._summaries[:, -1 - self._design.unknowns : -1, self._unknowns]

    @property
    def cov(self) -> Array:
        """That of each problem's `params`, of shape (batch, terms, terms)."""
        return self.correlation * self.stderr[:, :, None] * self.stderr[:, None]

    @property
    def noise_variance(self) -> Array:
        """For each problem, RSS / (N - p) at weight 1, or the variance that was stated."""
        return self._summaries[:, NOISE_VARIANCE, -1].real

    @property
    def n(self) -> Array:
        """The number of rows that each problem used."""
        return self._each("n", self._rows)

    @property
    def dof(self) -> Array:
        """The degrees of freedom of each problem's residuals."""
        return self._each("dof", float(self._rows - self._design.unknowns))

    @property
    def dropped(self) -> Array:
        """The number of rows that each problem left out for a missing value."""
        return self._each("dropped", 0)

    @property
    def chi_square(self) -> Array | None:
        """Each problem's sum of squared residuals in units of the stated noise, or None if none was stated."""
        return self._figure("chi_square")

    @property
    def p_value(self) -> Array | None:
        """The chance of each `chi_square` being so large, or None if no noise was stated."""
        return self._figure("p_value")

    @property
    def log_evidence(self) -> Array | None:
        """Each problem's log p(y | X), or None without a prior."""
        return self._figure("log_evidence")

    def conf_int(self, level: float = 0.95) -> Array:
        """The limits of `params`, of shape (batch, terms, 2)."""
        freedom = self._each("_error_freedom", float(self._rows - self._design.unknowns))
        return limits(
            self.params, self.stderr, freedom[:1] if (freedom == freedom[0]).all() else freedom[:, None], level
        )

    def _rows_of(self, X: Any) -> Array:
        x = as_numbers(X, "X")
        x = np.broadcast_to(x, (len(self), *x.shape)) if x.ndim == 2 else x
        if x.ndim != 3 or x.shape[::2] != (len(self), self._design.inputs):
            raise DataError(
                f"X must have shape ({len(self)}, N, {self._design.inputs}), or lack the first axis, not {np.shape(X)}."
            )
        return x

    def _one_by_one(self, method: Callable[..., Any], X: Any, *settings: Any, **data: Any) -> list[Any]:
        """A method of each Fit. The `data` may be shared or have a leading axis."""
        x = self._rows_of(X)
        data = {name: _for_each(value, name, x.shape[:2]) for name, value in data.items() if value is not None}
        return [
            _naming(place, method, fit, x[place], *settings, **{name: each[place] for name, each in data.items()})
            for place, fit in enumerate(self)
        ]

    def predict(self, X: Any) -> Array:
        """Each fitted function at its own rows, of shape (batch, N, p), or all at the same, of shape (N, p)."""
        x, stop = self._rows_of(X), self._design.stop
        if not self._design.expansion:
            origins, slopes = self._summaries[:, -1, None, 1:stop], self._summaries[:, ESTIMATES, 1:stop, None]
            with np.errstate(all="ignore"):
                out = ((x - origins) @ slopes)[..., 0] + self._summaries[:, -1, -1:]
            if np.isfinite(out).all():
                return out
        return np.array(self._one_by_one(Fit.predict, x))

    def predict_stderr(self, X: Any) -> Array:
        """The standard errors of `predict`, of shape (batch, N)."""
        return np.array(self._one_by_one(Fit.predict_stderr, X))

    def predict_interval(
        self, X: Any, level: float = 0.95, of: str = "observation", *, weights: Any = None, noise_sd: Any = None
    ) -> Array:
        """Limits for a new observation or for the mean, as a Fit gives them, of shape (batch, N, 2)."""
        return np.array(self._one_by_one(Fit.predict_interval, X, level, of, weights=weights, noise_sd=noise_sd))

    def diagnose(self, X: Any, y: Any, lags: int | None = None, *, instruments: Any = None) -> tuple[Any, ...]:
        """The Diagnosis of each problem."""
        return tuple(self._one_by_one(partial(Fit.diagnose, lags=lags), X, y=y, instruments=instruments))

    def to_dict(self) -> dict[str, Any]:
        keys = ("names", "params", "stderr", "cov", "noise_variance", "n", "dof", "dropped")
        figures = {
            key: value for key in ("chi_square", "p_value", "log_evidence") if (value := self._figure(key)) is not None
        }
        return plain({key: getattr(self, key) for key in keys} | {"conf_int": self.conf_int()} | figures)

    def _table(self) -> Table:
        spread = np.quantile(self.params.real, [0, 0.5, 1], axis=0)
        rows = list(zip(self.names, *spread, np.median(self.stderr, axis=0), strict=True))
        title = f"Least squares for {len(self)} problems of {self._rows} rows"
        return Table(
            title + ", real parts" * np.iscomplexobj(self.params),
            ["term", "least", "median", "greatest", "median stderr"],
            rows,
        )

    def plot(self, ax: Any = None) -> Any:
        """Draw each coefficient (its real part, if complex) by problem. Returns the axes."""
        ax = axes(ax, "problem", "estimate")
        literal_legend(ax, trace(ax, None, self.params.real, "."), self.names)
        return ax


def fit_batch(
    X: Any, y: Any, intercept: bool, alone: Callable[..., Fit], settings: dict[str, Any], data: dict[str, Any]
) -> Fits:
    """`alone` fits one problem. All share the `settings`, and each of `data` may have a leading axis or be shared."""
    x, y = as_numbers(X, "X"), as_numbers(y, "y")
    if y.shape != x.shape[:2] or not len(x):
        raise DataError(
            f"X of shape {x.shape} is a batch of problems. It needs at least one, "
            f"and y of shape {x.shape[:2]}, not {y.shape}."
        )
    (count, rows, inputs), solved = x.shape, np.zeros(len(x), bool)
    check_width(inputs + 2)
    settings = {name: value for name, value in settings.items() if value is not None}
    data = {name: _for_each(value, name, y.shape) for name, value in data.items() if value is not None}
    design, summaries = Design(inputs, intercept), np.zeros((0, 0, 0))
    if not (settings or data or "c" in (x.dtype.kind, y.dtype.kind)) and inputs and rows > design.unknowns:
        summaries = _fit_plain(x, y, int(not intercept), solved)
    fits = {
        place: _naming(
            place, alone, x[place], y[place], **settings, **{name: each[place] for name, each in data.items()}
        )
        for place in np.flatnonzero(~solved).tolist()
    }
    if len(fits) == count:
        return Fits(fits[0]._design, rows, np.array([fit._summary for fit in fits.values()]), fits)
    for place, fit in fits.items():
        summaries[place] = fit._summary
    return Fits(design, rows, summaries, fits)


def _fit_plain(x: Array, y: Array, first: int, solved: Array) -> Array:
    """The summaries of real problems without options. Marks those that have a fit."""
    count, rows, inputs = x.shape
    summaries = np.empty((count, ESTIMATES + inputs + 4, inputs + 2))
    rounding = max(float(np.finfo(x.dtype).eps) / 2 if x.dtype.kind == "f" else 0.0, DOUBLE_ROUNDING)
    in_place = x.dtype == y.dtype == np.float64 and x.flags.c_contiguous and y.flags.c_contiguous
    is_small = rows * (inputs + 1) <= _MOST_ABREAST

    def fit_part(begin: int, end: int) -> None:
        step = end - begin if in_place else max(2**17 // x[0].size, 4 * LANES * is_small, 1)
        for start in range(begin, end, step):
            part = slice(start, min(start + step, end))
            matrices, vectors = (read_only(np.ascontiguousarray(each[part], float)) for each in (x, y))
            if is_small and len(matrices) >= LANES:
                fit_abreast(matrices, vectors, first, summaries[part], doubts := np.empty(len(matrices)))
                solved[part] = doubts < min(_MOST_DOUBT, 0.01 / rounding / (inputs + 1))
            if not solved[part].all():
                fit_each(matrices, vectors, rounding, first, summaries[part], solved[part])

    share(fit_part, count, least_rows(inputs + 1) // (rows + 20) + 1)
    return summaries


def _for_each(given: Any, name: str, shape: tuple[int, ...]) -> Array:
    values = as_numbers(given, name)
    if values.ndim < (2 if name in ("y", "weights", "noise_sd") else 3):
        return np.broadcast_to(values, (shape[0], *values.shape))
    if len(values) != shape[0]:
        raise DataError(f"{name} has shape {values.shape}, but the batch has {shape[0]} problems of {shape[1]} rows.")
    return values[:, 0] if values.shape[1:] == (1,) else values


def _naming(place: int, call: Callable[..., Any], *arguments: Any, **options: Any) -> Any:
    try:
        return call(*arguments, **options)
    except DataError as error:
        raise DataError(f"In problem {place} of the batch (counting from 0): {error}") from None
