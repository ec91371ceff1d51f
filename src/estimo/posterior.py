"""The distribution of the target once the observations are known."""

from contextlib import suppress
from functools import cached_property
from typing import Any

import numpy as np

from estimo.engines import rules
from estimo.engines.batches import LARGE
from estimo.engines.problems.base import Observations, Problem
from estimo.engines.routes.base import Route
from estimo.engines.routes.choice import choose_route
from estimo.engines.routes.scalar import ScalarRoute
from estimo.errors import DataError, EstimoError, ModelError, NoClosedForm, NoEstimate, PrecisionError, listing, suggest
from estimo.inputs import Array, as_numbers, as_probability, read_only
from estimo.results import Result, Table, axes, plain, show

SPREAD_COLUMNS = ("posterior sd", "95% low", "95% high")
_LONG = 128
"""A pass over a longer record is costly, so the one that checks it finds the mean too."""
_RULES = {
    "mean": rules.MEAN,
    "median": rules.quantile(0.5),
    "mode": rules.MODE,
    "std": rules.SD,
    "log_evidence": rules.LOG_EVIDENCE,
}


class Posterior(Result):
    """Made by `Model.posterior`. Each summary is a number for one observation, and an array for a batch.

    A vector target adds a last axis. Its mode, density and evidence are joint, and the rest go component by component.
    """

    def __init__(self, route: Route, data: Observations, stated: tuple[Any, ...] = ()) -> None:
        self._stated = stated
        """The model, whether this is its prior, and the method that was asked for."""
        self._route, self._problem, self._data = route, route.problem, data._replace(rows=read_only(data.rows.copy()))
        self._mean = None
        if isinstance(route, ScalarRoute) and len(data.rows) < LARGE and data.rows.shape[1] > _LONG:
            with suppress(EstimoError):
                self._mean = route.apply(data, rules.MEAN)
        if self._mean is None and len(data.rows) < LARGE:  # a large batch meets the same refusals in its first summary
            route.apply(data, rules.LOG_MASS)

    @property
    def method(self) -> str:
        """The route: "exact", "gaussian", "quadrature" or "montecarlo"."""
        return self._route.method

    @cached_property
    def formula(self) -> Any:
        """The density as a SymPy expression, or None. For a batch, the observations stay in it as symbols."""
        from estimo.engines.exact.estimators import density  # it loads SymPy

        with suppress(NoClosedForm):
            closed = density(self._problem, choose_route)
            return closed.formula if self._data.shape else closed.at(self._data)
        return None

    def mean(self) -> Any:
        """Raises NoEstimate if the tails are too heavy for a mean."""
        return self._route.apply(self._data, rules.MEAN) if self._mean is None else self._mean.copy()

    def median(self) -> Any:
        """It always exists. Where a gap in a continuous density has half of the mass on each side, it is the middle."""
        return self._route.apply(self._data, rules.quantile(0.5))

    def mode(self) -> Any:
        """The highest point, over the closure of the support. Warns if there are several."""
        return self._route.apply(self._data, rules.MODE)

    def var(self) -> Any:
        """Raises NoEstimate if the tails are too heavy for a variance. For a complex target it is E|s - mean|²."""
        with np.errstate(over="ignore"):
            return self.std() ** 2

    def cov(self) -> Array:
        """The covariance of a vector target, E[(s - mean)(s - mean)ᴴ], on two last axes."""
        return self._route.covariance(self._data)

    def error(self, summary: str | float = "mean") -> Any:
        """A bound on the Monte Carlo error of a summary, given by name, or of the quantile at a level.

        None for the other methods, which reach 1e-8.
        """
        if not isinstance(summary, str):
            return self._route.error(self._data, rules.quantile(as_probability(summary, "A quantile's level")))
        if summary == "var":
            error = self.error("std")
            return None if error is None else error * (2 * self._std + error)
        if summary not in _RULES:
            raise DataError(f"Unknown summary {summary}. {suggest(summary, [*_RULES, 'var'])}")
        return self._route.error(self._data, _RULES[summary])

    def std(self) -> Any:
        """The root of `var()`, in the units of the target. Raises NoEstimate if the tails are too heavy for it."""
        return self._std.copy()

    @cached_property
    def _std(self) -> Any:
        return self._route.apply(self._data, rules.SD)

    def quantile(self, q: Any) -> Any:
        """The value with probability q at or below it. An array q broadcasts against the batch."""
        if np.ndim(q) == 0:
            return self._route.apply(self._data, rules.quantile(as_probability(q, "q")))
        levels = as_numbers(q, "q")
        for level in levels[~((levels.real > 0) & (levels.real < 1) & (levels.dtype.kind != "c"))][:1]:
            as_probability(level, "q")
        return self._route.query(self._data, "quantile", levels)

    def interval(self, level: float = 0.95) -> Array:
        """The central interval that holds the target with this probability, as (low, high) on a last axis."""
        tail = (1 - as_probability(level, "level")) / 2
        return np.stack([self.quantile(tail), self.quantile(1 - tail)], axis=-1)

    def pdf(self, s: Any) -> Any:
        """The density at s, or the probability if the target is discrete. An array s broadcasts against the batch."""
        return self._route.query(self._data, "pdf", self._points(s))

    def cdf(self, s: Any) -> Any:
        """The probability that the target is at most s. For a vector, that of each component on its own."""
        if self._problem.has_complex_target:
            raise ModelError("A complex target has no cdf. Make re(s) or abs(s) the target, as in a = abs(s).")
        return np.clip(self._route.query(self._data, "cdf", self._points(s)), 0, 1)

    def _points(self, s: Any) -> Array:
        array, labels = as_numbers(s, "s"), self._problem.labels
        if (array.dtype.kind == "c" and not self._problem.has_complex_target) or np.isnan(array).any():
            raise DataError("s must hold real numbers, and no NaN.")
        if self._problem.is_vector and array.shape[-1:] != (len(labels),):
            raise DataError(f"s has shape {array.shape}, but its last axis must hold {listing(labels)}.")
        return array

    @cached_property
    def _log_evidence(self) -> Any:
        self._problem.require_evidence()
        return self._route.apply(self._data, rules.LOG_EVIDENCE)

    @property
    def log_evidence(self) -> Any:
        """The log density, or log probability, of the observation under the model."""
        return self._log_evidence.copy()

    def _summaries(self, in_full: bool = True) -> dict[str, Any]:
        """None stands for what does not exist, or what Monte Carlo cannot be trusted with."""
        found: dict[str, Any] = dict.fromkeys(["mean", "var", "std", "median", "interval"])
        found |= dict.fromkeys(["log_evidence", *["cov"] * self._problem.is_vector] if in_full else [])
        for name in found:
            with suppress(NoEstimate, ModelError, *[PrecisionError] * (self.method == "montecarlo")):
                found[name] = self.log_evidence if name == "log_evidence" else getattr(self, name)()
        if self.method == "montecarlo":
            stated = [name for name in _RULES if found.get(name) is not None]
            found["error"] = {name: self.error(name) for name in stated}
        return found

    def _about(self) -> dict[str, Any]:
        labels = {"components": self._problem.labels} if self._problem.is_vector else {}
        return {"target": self._problem.target, **labels, "method": self._route.method}

    def to_dict(self) -> dict[str, Any]:
        return plain(self._about() | self._summaries())

    def _table(self) -> Table:
        data = self._data
        count = min(len(data.rows), max(1, 10 // len(self._problem.labels)))
        head = Posterior(self._route, data._replace(rows=data.rows[:count], shape=(count,)))
        found = head._summaries(in_full=False)
        columns = {"mean": found["mean"], "median": found["median"]}
        columns |= {f"{name} ±": error for name, error in found.get("error", {}).items() if name in columns}
        names = sorted(columns)
        rows = summary_rows(self._problem, head._data, found, *map(columns.get, names))
        header = [", ".join(self._problem.observed), *names, *SPREAD_COLUMNS]
        notes = [f"and {len(data.rows) - count:,} more observations"] * (len(data.rows) > count)
        return Table(f"Posterior of {self._problem.target}, by {self._route.method}", header, rows, notes)

    def plot(self, ax: Any = None) -> Any:
        """Draw the density for each of up to ten observations, or that of each component. Returns the axes."""
        data, ax = self._data, axes(ax, self._problem.target, "posterior")
        for row in range(min(len(data.rows), 10)):
            one = Posterior(self._route, data._replace(rows=data.rows[row : row + 1], shape=()))
            if isinstance(self._route, ScalarRoute):
                with suppress(PrecisionError):  # quantiles outlast the density
                    one._plot_density(ax)
                    continue
            one._plot_marginals(ax, f"{data.value(row)}: " * (len(data.rows) > 1))
        if len(ax.lines) > 1:
            ax.legend()
        return ax

    def _plot_density(self, ax: Any) -> None:
        data, s = self._data, np.unique(self.quantile(np.linspace(0.002, 0.998, 400)))
        with np.errstate(all="ignore"):
            discrete = self._problem.density(data.rows, data.is_scalar).discrete
        s = s if discrete else np.union1d(s, np.linspace(1.1 * s[0] - 0.1 * s[-1], 1.1 * s[-1] - 0.1 * s[0], 400))
        ax.plot(s, self.pdf(s), "o" if discrete else "-", label=data.value(0))

    def _plot_marginals(self, ax: Any, prefix: str) -> None:
        """Each density is read from the spacing of quantiles, which every route gives."""
        levels = np.sin(np.linspace(0.04, np.pi / 2 - 0.04, 60 if self.method == "montecarlo" else 200)) ** 2
        quantiles = self.quantile(levels).reshape(len(levels), -1)
        for label, column in zip(self._problem.labels, quantiles.T, strict=True):
            parts = {f"re {label}": column.real, f"im {label}": column.imag} if column.imag.any() else {label: column}
            for name, s in parts.items():
                values, which = np.unique(s.real, return_inverse=True)
                if len(values) < len(s):  # only a discrete component repeats a quantile
                    ax.plot(values, np.bincount(which, np.gradient(levels)), "o", label=prefix + name)
                else:
                    ax.plot(values, 1 / np.gradient(values, levels), label=prefix + name)


def summary_rows(problem: Problem, data: Observations, summaries: dict[str, Any], *estimates: Any) -> list[list[str]]:
    """For each observation of a flat batch and each component: their names, some estimates, and the SPREAD_COLUMNS."""
    shape = len(data.rows), len(problem.labels)
    interval = summaries["interval"]
    low, high = (None, None) if interval is None else np.moveaxis(np.reshape(interval, (*shape, 2)), -1, 0)
    columns = [None if part is None else np.reshape(part, shape) for part in (*estimates, summaries["std"], low, high)]
    rows = []
    for place in np.ndindex(shape):
        name = data.value(place[0]) + f": {problem.labels[place[1]]}" * problem.is_vector
        spread = 0.0 if low is None or high is None else abs(high[place] - low[place])
        rows.append([name, *("none" if column is None else show(column[place], spread) for column in columns)])
    return rows
