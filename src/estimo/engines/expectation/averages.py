"""Expectations under one experiment, by the route that suits it."""

from collections.abc import Callable, Iterator, Sequence
from contextlib import suppress
from functools import cached_property, partial
from itertools import chain
from typing import Any, NamedTuple

import numpy as np

from estimo.clock import monotonic
from estimo.engines.expectation.charts import Chart
from estimo.engines.expectation.experiment import Experiment, LogpdfExperiment
from estimo.engines.expectation.integrand import TOLERANCE, Function, Integrand, Statistic, TooHard, Undefined
from estimo.engines.expectation.nested import Nested
from estimo.engines.expectation.trials import FIRST_RUN, Dealer, Draws, batches_of, run_batch, undefined_at
from estimo.engines.quadrature.budget import Overspent, budget
from estimo.engines.routes.base import check_method
from estimo.errors import DataError, ModelError, NoEstimate, PrecisionError
from estimo.inputs import Array, whole_number

TRIALS, FEWEST_TRIALS, MOST_TRIALS = 200_000, 100, 10**7
_MOST_KEPT = 2**23
_WORST_QUADRATURE = 1e-4
"""With a greater relative error than this, draws do as well."""
_PANELS_PER_SECOND = 2e5
"""Of the time limit, for finding where a chart's first variable lies. The tail of a count can take minutes."""


class Estimate(NamedTuple):
    value: Array
    """One for each component. Where that diverges it is infinite, or NaN if it has no sign."""
    error: Array
    """A bound on the error of each, which is infinite where it diverges."""
    method: str
    trials: int | None = None
    draws: Draws | None = None


class Nodes(NamedTuple):
    """A weighted sum over these rows is an expectation."""

    s: Array
    x: Array
    weights: Array


class Expectations:
    """Averages many functions under one experiment. All of them see the same draws.

    `seconds` limits the time of each average by cutting its trials, unless `all_trials` are wanted. With a Dask
    `client`, the trials run on its workers.
    """

    def __init__(
        self,
        experiment: Experiment,
        method: str | None = None,
        trials: float = TRIALS,
        seed: Any = 0,
        seconds: float = np.inf,
        tolerance: float = TOLERANCE,
        client: Any = None,
        all_trials: bool = False,
    ) -> None:
        check_method(method, ("quadrature", "montecarlo"), "an average over this model")
        self._trials = whole_number(trials, "trials", FEWEST_TRIALS, MOST_TRIALS)
        try:
            self._dealer = Dealer(experiment, np.random.default_rng(seed).integers(2**63, size=2).tolist())
        except (TypeError, ValueError):
            raise DataError(f"seed must be a whole number, 0 or more, or a NumPy generator, not {seed!r}.") from None
        self.experiment, self._method, self._seconds, self._tolerance = experiment, method, seconds, tolerance
        self._untried = iter(()) if method == "montecarlo" else experiment.charts()
        self._charts: list[Chart] = []
        self.client, self._all_trials = client, all_trials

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
                raise integrand.failure or undefined_at(*error.args) from None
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
            s, x = map(np.concatenate, zip(*map(self._dealer.draw, chain(*self._batches)), strict=True))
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
                with budget(self._seconds * _PANELS_PER_SECOND):
                    _ = chart.outermost
                value, size, error = Nested(chart, integrand).total()
            except Overspent:
                self._charts.remove(chart)
                continue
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
    def _batches(self) -> list[list[range]]:
        return batches_of(self._trials, self.experiment.width)

    def _by_draws(self, integrand: Integrand, deadline: float, threads: bool) -> Estimate:
        integrand.failure = None
        draws, done, started = Draws(self.client), 0, monotonic()
        while waiting := [runs for runs in self._batches if runs[-1].stop > done]:
            # Each wave is timed before the next, which is many times longer, is begun.
            reach = np.inf if self._all_trials else max(FIRST_RUN, 16 * done if done < 1000 else 128 * done)
            wave = [runs for runs in waiting if runs[0].start < reach]
            spent = max(monotonic() - started, 1e-9)  # the clock may not have ticked
            affordable = done + (deadline - monotonic()) / spent * done if done else np.inf
            if affordable < FEWEST_TRIALS and done < FEWEST_TRIALS:
                raise PrecisionError(
                    f"A trial takes {spent / done:.2g} s, so the time limit does not allow "
                    f"{FEWEST_TRIALS}. Raise time_limit=, or use a quicker estimator or a shorter record."
                )
            # A cut wave is not the last while there is time, since the pace may have been that of compiling.
            whole = [runs for runs in wave if runs[-1].stop <= affordable]
            if not whole and done >= FEWEST_TRIALS and affordable < 1.1 * done:
                break
            trials = range(done, done := whole[-1][-1].stop if whole else int(affordable))
            jobs = [partial(run_batch, self._dealer, integrand, runs, trials) for runs in wave if runs[0].start < done]
            draws.add(jobs, threads)
        if self._dealer.kept is None and self._trials * self.experiment.width <= _MOST_KEPT:
            self._dealer.kept = {}
        return Estimate(*draws.means(), "montecarlo", done, draws)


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
