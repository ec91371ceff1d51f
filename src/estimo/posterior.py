"""The distribution of the target once the observations are known."""

from contextlib import suppress
from functools import cached_property
from typing import Any

import numpy as np

from estimo.engines import rules
from estimo.engines.batches import LARGE
from estimo.engines.problems.base import Observations
from estimo.engines.routes.base import Route
from estimo.errors import DataError, ModelError, NoEstimate
from estimo.inputs import Array, as_numbers, as_probability, read_only
from estimo.results import Result, Table, axes, plain, show

SPREAD_COLUMNS = ("posterior sd", "95% low", "95% high")


class Posterior(Result):
    """Made by `Model.posterior`. Each summary is a number for one observation, and an array for a batch."""

    def __init__(self, route: Route, data: Observations) -> None:
        self._route, self._problem, self._data = route, route.problem, data._replace(rows=read_only(data.rows.copy()))
        if len(data.rows) < LARGE:  # a large batch meets the same refusals in its first summary
            route.apply(data, rules.LOG_MASS)

    @property
    def method(self) -> str:
        return self._route.method

    def mean(self) -> Any:
        """Raises NoEstimate if the tails are too heavy for a mean."""
        return self._route.apply(self._data, rules.MEAN)

    def median(self) -> Any:
        return self._route.apply(self._data, rules.quantile(0.5))

    def mode(self) -> Any:
        """The highest point, over the closure of the support. Warns if there are several."""
        return self._route.apply(self._data, rules.MODE)

    def var(self) -> Any:
        """Raises NoEstimate if the tails are too heavy for a variance."""
        with np.errstate(over="ignore"):
            return self.std() ** 2

    def std(self) -> Any:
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
        return self._route.query(self._data, "pdf", _real(s))

    def cdf(self, s: Any) -> Any:
        """The probability that the target is at most s."""
        return np.clip(self._route.query(self._data, "cdf", _real(s)), 0, 1)

    @cached_property
    def _log_evidence(self) -> Any:
        self._problem.require_evidence()
        return self._route.apply(self._data, rules.LOG_EVIDENCE)

    @property
    def log_evidence(self) -> Any:
        """The log density, or log probability, of the observation under the model."""
        return self._log_evidence.copy()

    def _summaries(self) -> dict[str, Any]:
        """None stands for what does not exist."""
        found: dict[str, Any] = dict.fromkeys(["mean", "var", "std", "median", "interval", "log_evidence"])
        for name in found:
            with suppress(NoEstimate, ModelError):
                found[name] = self.log_evidence if name == "log_evidence" else getattr(self, name)()
        return found

    def to_dict(self) -> dict[str, Any]:
        return plain({"target": self._problem.target, "method": self._route.method} | self._summaries())

    def _table(self) -> Table:
        data = self._data
        head = Posterior(self._route, data._replace(rows=data.rows[:10], shape=(len(data.rows[:10]),)))
        found = head._summaries()
        rows = summary_rows(head, found, found["mean"], found["median"])
        header = [", ".join(self._problem.observed), "mean", "median", *SPREAD_COLUMNS]
        notes = [f"and {len(data.rows) - len(rows):,} more observations"] * (len(data.rows) > len(rows))
        return Table(f"Posterior of {self._problem.target}, by {self._route.method}", header, rows, notes)

    def plot(self, ax: Any = None) -> Any:
        """Draw the density for each of up to ten observations. Returns the axes."""
        data, ax = self._data, axes(ax, self._problem.target, "posterior")
        for row in range(min(len(data.rows), 10)):
            one = Posterior(self._route, data._replace(rows=data.rows[row : row + 1], shape=()))
            s = np.unique(one.quantile(np.linspace(0.002, 0.998, 400)))
            with np.errstate(all="ignore"):
                discrete = self._problem.density(data.rows[:1], data.is_scalar).discrete
            s = s if discrete else np.union1d(s, np.linspace(1.1 * s[0] - 0.1 * s[-1], 1.1 * s[-1] - 0.1 * s[0], 400))
            ax.plot(s, one.pdf(s), "o" if discrete else "-", label=data.value(row))
        if len(data.rows) > 1:
            ax.legend()
        return ax


def summary_rows(posterior: Posterior, summaries: dict[str, Any], *estimates: Any) -> list[list[str]]:
    """For each observation of a flat batch: itself, some estimates, and then the SPREAD_COLUMNS."""
    rows = []
    for i, (low, high) in enumerate(summaries["interval"]):
        cells = ["none" if column is None else column[i] for column in (*estimates, summaries["std"])]
        rows.append([posterior._data.value(i), *(show(cell, high - low) for cell in (*cells, low, high))])
    return rows


def _real(s: Any) -> Array:
    array = as_numbers(s, "s")
    if array.dtype.kind == "c" or np.isnan(array).any():
        raise DataError("s must hold real numbers, and no NaN.")
    return array
