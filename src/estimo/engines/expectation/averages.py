"""Expectations under one experiment, by the route that suits it."""

from collections.abc import Callable, Iterator, Sequence
from contextlib import suppress
from functools import cached_property, partial
from itertools import pairwise
from time import monotonic
from typing import Any, NamedTuple

import numpy as np

from estimo.engines.expectation.charts import Chart
from estimo.engines.expectation.experiment import Experiment, LogpdfExperiment
from estimo.engines.expectation.generator import Generator
from estimo.engines.expectation.integrand import TOLERANCE, Function, Integrand, Statistic, TooHard, Undefined
from estimo.engines.expectation.montecarlo import mean_and_bound
from estimo.engines.expectation.nested import Nested
from estimo.engines.problems.base import Observations
from estimo.engines.routes.base import check_method
from estimo.errors import DataError, ModelError, NoEstimate, PrecisionError
from estimo.inputs import Array, whole_number
from estimo.parallel import share

TRIALS, FEWEST_TRIALS, MOST_TRIALS = 200_000, 100, 10**7
_VALUES_AT_ONCE, _ROWS_AT_ONCE, _MOST_KEPT = 2**18, 2**15, 2**23
_FIRST_RUN = 3
_WORST_QUADRATURE = 1e-4
"""With a greater relative error than this, draws do as well."""


class Estimate(NamedTuple):
    value: Array
    """One for each component. Where that diverges it is infinite, or NaN if it has no sign."""
    error: Array
    """A bound on the error of each, which is infinite where it diverges."""
    method: str
    trials: int | None = None
    draws: Array | None = None
    """The value of each component in each trial."""


class Nodes(NamedTuple):
    """A weighted sum over these rows is an expectation."""

    s: Array
    x: Array
    weights: Array


class Expectations:
    """Averages many functions under one experiment. All of them see the same draws.

    `seconds` limits the time of each average by cutting its trials.
    """

    def __init__(
        self,
        experiment: Experiment,
        method: str | None = None,
        trials: float = TRIALS,
        seed: Any = 0,
        seconds: float = np.inf,
        tolerance: float = TOLERANCE,
    ) -> None:
        check_method(method, ("quadrature", "montecarlo"), "an average over this model")
        self._trials = whole_number(trials, "trials", FEWEST_TRIALS, MOST_TRIALS)
        try:
            self._seed = np.random.default_rng(seed).integers(2**63, size=2).tolist()
        except (TypeError, ValueError):
            raise DataError(f"seed must be a whole number, 0 or more, or a NumPy generator, not {seed!r}.") from None
        self.experiment, self._method, self._seconds, self._tolerance = experiment, method, seconds, tolerance
        self._untried = iter(()) if method == "montecarlo" else experiment.charts()
        self._charts: list[Chart] = []
        self._kept: dict[range, tuple[Array, Array]] = {}
        self._is_reused = False

    def of(
        self,
        function: Function,
        statistic: Statistic | None = None,
        kinks: Callable[[Array], Sequence[Array]] | None = None,
        *,
        infinite: bool = False,
        threads: bool = False,
    ) -> Estimate:
        """The mean of each array that `function(s, y)` lists, for rows s of targets and y of observations.

        With a `statistic`, y is that of the rows of observations, and it is taken as seldom as can be. `kinks(y)`
        lists values of a single target at which the function jumps or bends, which saves finding them.
        Raises NoEstimate for a mean that diverges, unless `infinite`. `threads` says that both may run on several.
        """
        with np.errstate(all="ignore"):
            integrand, deadline = self._integrand(function, statistic, kinks), monotonic() + self._seconds
            integrand.deadline = monotonic() + self._seconds / 2
            try:
                found = self._by_quadrature(integrand)
                estimate = found[0] if found else self._by_draws(integrand, deadline, threads)
            except Undefined as error:
                raise integrand.failure or _undefined(*error.args) from None
        if integrand.is_complex:
            (real, imaginary), errors = np.split(estimate.value, 2), np.split(estimate.error, 2)
            value = np.array(list(map(complex, real, imaginary)))
            estimate = estimate._replace(value=value, error=np.hypot(*errors), draws=None)
        if not (infinite or np.isfinite(estimate.error).all()):
            doubt = ", or its tails are too heavy for draws to find it" * (estimate.method == "montecarlo")
            raise NoEstimate(f"An expectation that this needs is infinite under the model{doubt}.")
        return estimate

    def nodes(
        self,
        function: Function,
        statistic: Statistic | None = None,
        kinks: Callable[[Array], Sequence[Array]] | None = None,
    ) -> Nodes:
        """Rows and weights that serve this function as `of` does, and others as well as they are like it."""
        with np.errstate(all="ignore"), suppress(Undefined):
            integrand = self._integrand(function, statistic, kinks)
            if found := self._by_quadrature(integrand):
                return _nodes(found[1], integrand)
        with np.errstate(all="ignore"):
            s, x = map(np.concatenate, zip(*map(self._draw, self._runs), strict=True))
        return Nodes(s, x, np.full(len(s), 1 / len(s)))

    @cached_property
    def pilot(self) -> tuple[Array, Array]:
        """A few typical rows of targets and observations."""
        with np.errstate(all="ignore"):
            if not isinstance(self.experiment, LogpdfExperiment):
                return self.experiment.pilot
            nothing = Integrand(lambda s, x: [], None, None)
            if not (found := self._by_quadrature(nothing, refuse=False)):
                raise ModelError(
                    "Averaging over a log density needs it to be a joint density of s and one real or whole x, which "
                    "integrates to 1, and it takes quadrature. Keep all its constants, or write the model as text."
                )
            s, x, weights = _nodes(found[1], nothing)
            chosen = np.random.default_rng(0).choice(len(s), 33, p=weights / weights.sum())
            return s[chosen], x[chosen]

    def forgo_quadrature(self) -> None:
        self._untried, self._charts = iter(()), []

    def _integrand(self, function: Function, statistic: Statistic | None, kinks: Any) -> Integrand:
        integrand = Integrand(function, statistic, kinks, self._tolerance)
        integrand.try_on(self.pilot[0][:2], self.pilot[1][:2])
        return integrand

    def _by_quadrature(self, integrand: Integrand, refuse: bool = True) -> tuple[Estimate, Chart] | None:
        for chart in self._each_chart():
            try:
                value, size, error = Nested(chart, integrand).total()
            except TooHard:
                break
            except Undefined:
                if not isinstance(integrand.failure, PrecisionError):
                    raise
                break
            # The mass is known, so a chart that has missed some of it gives itself away.
            if not (abs(value[0] - 1) <= chart.slack + min(error[0], 1e-5) and 0 < value[0] < np.inf):
                self._charts.remove(chart)
                continue
            error = (error + size * (1e-10 + error[0] / value[0]))[1:] / value[0]
            if self._method or not (error > _WORST_QUADRATURE * size[1:] / value[0]).any():
                return Estimate(value[1:] / value[0], error, "quadrature"), chart
            break
        if refuse and (self._method == "quadrature" or isinstance(self.experiment, LogpdfExperiment)):
            raise PrecisionError(
                "This average is beyond quadrature, which serves up to three continuous variables and functions "
                'that are not too rough or slow. Use method="montecarlo", on a model that can be drawn from.'
            )
        return None

    def _each_chart(self) -> Iterator[Chart]:
        yield from list(self._charts)
        for chart in self._untried:
            self._charts.append(chart)
            yield chart

    @cached_property
    def _runs(self) -> list[range]:
        """The trials in runs of bounded size, which start short so that a slow function shows itself soon."""
        most, edges = int(np.clip(_VALUES_AT_ONCE // max(self.experiment.width, 1), 1, _ROWS_AT_ONCE)), [0]
        while edges[-1] < self._trials:
            edges.append(min(edges[-1] + min(most, max(_FIRST_RUN, 31 * edges[-1])), self._trials))
        return [range(start, stop) for start, stop in pairwise(edges)]

    def _draw(self, run: range) -> tuple[Array, Array]:
        if not (rows := self._kept.get(run)):
            rows = self.experiment.draw(len(run), Generator(np.random.SFC64([*self._seed, run.start])))
            if self._is_reused and self._trials * self.experiment.width <= _MOST_KEPT:
                self._kept[run] = rows
        return rows

    def _by_draws(self, integrand: Integrand, deadline: float, threads: bool) -> Estimate:
        integrand.failure = None
        values, done, started = np.empty((integrand.width, self._trials)), 0, monotonic()

        def work(runs: list[range], stop: int, first: int, last: int) -> None:
            for run in runs[first:last]:
                s, x = (part[: stop - run.start] for part in self._draw(run))
                part = integrand.values(s, integrand.statistic_of(x), values[:, run.start : run.start + len(s)])
                if np.isnan(part.sum()) and (undefined := np.isnan(part).any(axis=0)).any():
                    raise Undefined(x[undefined.argmax()])

        while waiting := [run for run in self._runs if run.start >= done]:
            # Each wave is timed before the next, which is many times longer, is begun.
            wave = [run for run in waiting if run.start < max(_FIRST_RUN, 16 * done if done < 1000 else 128 * done)]
            affordable = done + (deadline - monotonic()) / (monotonic() - started) * done if done else np.inf
            if affordable < FEWEST_TRIALS and done < FEWEST_TRIALS:
                raise PrecisionError(
                    f"A trial takes {(monotonic() - started) / done:.2g} s, so the time limit does not allow "
                    f"{FEWEST_TRIALS}. Raise time_limit=, or use a quicker estimator or a shorter record."
                )
            stop = int(min(wave[-1].stop, max(affordable, done)))
            runs = [run for run in wave if run.start < stop]
            share(partial(work, runs, stop), len(runs), 2 if threads else len(runs) + 1)
            if (done := stop) < wave[-1].stop:
                break
        self._is_reused = True
        value, error = np.array([mean_and_bound(row[:done]) for row in values]).reshape(-1, 2).T
        return Estimate(value, error, "montecarlo", done, values[:, :done])


def _undefined(row: Array) -> NoEstimate:
    data = Observations.of(row[0], True) if len(row) == 1 else Observations.of(row, False) if len(row) else None
    return NoEstimate(
        f"The estimate or its cost is undefined (NaN) for {f'the {data.describe(0)}' if data else 'some values'}, "
        "which the model can give, so there is no average. Make it defined everywhere."
    )


def middle(values: Array) -> Any:
    """A typical value, about which moments keep their digits."""
    values = values[np.isfinite(values)]
    if values.dtype.kind == "c":
        return complex(middle(values.real), middle(values.imag))
    return np.sort(values)[len(values) // 2] if len(values) else 0.0


def _nodes(chart: Chart, integrand: Integrand) -> Nodes:
    runs = [
        (chart.targets(place, len(weights)), chart.observations(place, len(weights)), weights)
        for place, weights in Nested(chart, integrand).nodes()
    ]
    s, x, weights = map(np.concatenate, zip(*runs, strict=True))
    return Nodes(s, x, weights / weights.sum())
