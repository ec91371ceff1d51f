"""The distribution of the target once the observations are known."""

from collections.abc import Callable
from contextlib import suppress
from functools import cached_property, partial
from typing import Any

import numpy as np

from estimo.engines import rules
from estimo.engines.batches import LARGE, apply_rule, each_run, settle
from estimo.engines.problems.base import Observations, Problem
from estimo.engines.quadrature.distribution import Distribution
from estimo.engines.quadrature.integrate import TOLERANCE
from estimo.engines.rules.summaries import tolerance_for
from estimo.errors import DataError, ModelError, NoEstimate
from estimo.inputs import Array, as_numbers, as_probability, read_only
from estimo.results import Result, Table, axes, plain, show

SPREAD_COLUMNS = ("posterior sd", "95% low", "95% high")


class Posterior(Result):
    """Made by `Model.posterior`. Each summary is a number for one observation, and an array for a batch."""

    def __init__(self, problem: Problem, data: Observations, method: str) -> None:
        self._problem, self._data, self._method = problem, data._replace(rows=read_only(data.rows.copy())), method
        if len(data.rows) < LARGE:  # a large batch meets the same refusals in its first summary
            apply_rule(problem, data, rules.LOG_MASS)

    @property
    def method(self) -> str:
        return self._method

    def mean(self) -> Any:
        """Raises NoEstimate if the tails are too heavy for a mean."""
        return apply_rule(self._problem, self._data, rules.MEAN)

    def median(self) -> Any:
        return apply_rule(self._problem, self._data, rules.quantile(0.5))

    def mode(self) -> Any:
        """The highest point, over the closure of the support. Warns if there are several."""
        return apply_rule(self._problem, self._data, rules.MODE)

    def var(self) -> Any:
        """Raises NoEstimate if the tails are too heavy for a variance."""
        with np.errstate(over="ignore"):
            return self.std() ** 2

    def std(self) -> Any:
        return self._std.copy()

    @cached_property
    def _std(self) -> Any:
        return apply_rule(self._problem, self._data, rules.SD)

    def quantile(self, q: Any) -> Any:
        """The value with probability q at or below it. An array q broadcasts against the batch."""
        if np.ndim(q) == 0:
            return apply_rule(self._problem, self._data, rules.quantile(as_probability(q, "q")))
        levels = as_numbers(q, "q")
        for level in levels[~((levels.real > 0) & (levels.real < 1) & (levels.dtype.kind != "c"))][:1]:
            as_probability(level, "q")
        return self._query(Distribution.quantile, levels, "q", tolerance_for(levels))

    def interval(self, level: float = 0.95) -> Array:
        """The central interval that holds the target with this probability, as (low, high) on a last axis."""
        tail = (1 - as_probability(level, "level")) / 2
        return np.stack([self.quantile(tail), self.quantile(1 - tail)], axis=-1)

    def pdf(self, s: Any) -> Any:
        """The density at s, or the probability if the target is discrete. An array s broadcasts against the batch."""
        return self._query(Distribution.pdf, _real(s), "s")

    def cdf(self, s: Any) -> Any:
        """The probability that the target is at most s."""
        return np.clip(self._query(Distribution.cdf, _real(s), "s"), 0, 1)

    @cached_property
    def _log_evidence(self) -> Any:
        self._problem.require_evidence()
        return apply_rule(self._problem, self._data, rules.LOG_EVIDENCE)

    @property
    def log_evidence(self) -> Any:
        """The log density, or log probability, of the observation under the model."""
        return self._log_evidence.copy()

    def _query(self, ask: Callable[..., Array], argument: Array, name: str, tolerance: float = TOLERANCE) -> Any:
        data = self._data
        try:
            rows, argument = np.broadcast_arrays(np.arange(len(data.rows)).reshape(data.shape), argument * 1.0)
        except ValueError:
            raise DataError(
                f"{name} has shape {argument.shape}, which does not broadcast against the batch's {data.shape}."
            ) from None
        order = np.argsort(rows, axis=None, kind="stable")
        ordered, out = rows.ravel()[order], np.empty(rows.size)
        with np.errstate(all="ignore"):
            resolve = partial(Distribution, tolerance=tolerance)
            for run, posterior in each_run(self._problem, data, resolve, range(len(data.rows))):
                settle(posterior.fault, data, "posterior", run.start)
                first, last = np.searchsorted(ordered, [run.start, run.stop])
                for start in range(first, last, 2**15):
                    part = order[start : min(start + 2**15, last)]
                    out[part] = ask(posterior, rows.flat[part] - run.start, argument.flat[part])
        return out.reshape(rows.shape)[()]

    def _summaries(self) -> dict[str, Any]:
        """None stands for what does not exist."""
        found: dict[str, Any] = dict.fromkeys(["mean", "var", "std", "median", "interval", "log_evidence"])
        for name in found:
            with suppress(NoEstimate, ModelError):
                found[name] = self.log_evidence if name == "log_evidence" else getattr(self, name)()
        return found

    def to_dict(self) -> dict[str, Any]:
        return plain({"target": self._problem.target, "method": self._method} | self._summaries())

    def _table(self) -> Table:
        data = self._data
        head = Posterior(self._problem, data._replace(rows=data.rows[:10], shape=(len(data.rows[:10]),)), self._method)
        found = head._summaries()
        rows = summary_rows(head, found, found["mean"], found["median"])
        header = [", ".join(self._problem.observed), "mean", "median", *SPREAD_COLUMNS]
        notes = [f"and {len(data.rows) - len(rows):,} more observations"] * (len(data.rows) > len(rows))
        return Table(f"Posterior of {self._problem.target}, by {self._method}", header, rows, notes)

    def plot(self, ax: Any = None) -> Any:
        """Draw the density for each of up to ten observations. Returns the axes."""
        data, ax = self._data, axes(ax, self._problem.target, "posterior")
        for row in range(min(len(data.rows), 10)):
            one = Posterior(self._problem, data._replace(rows=data.rows[row : row + 1], shape=()), self._method)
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
