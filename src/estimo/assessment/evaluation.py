"""Assessing one estimator at one setting."""

from collections.abc import Mapping
from contextlib import suppress
from dataclasses import replace
from typing import Any, Literal, TypeAlias

import numpy as np

from estimo.assessment.bounds import cramer_rao
from estimo.assessment.candidates import Candidate, candidate_of, label_of
from estimo.assessment.figures import Assessment, Figures
from estimo.assessment.moments import Found, by_algebra, by_averaging
from estimo.costs import Cost, CostLike, as_cost, squared
from estimo.engines.expectation.averages import TRIALS, Expectations
from estimo.engines.expectation.experiment import Experiment, TextExperiment, checked_setting, experiment_of
from estimo.engines.expectation.sources import Sources, is_gaussian
from estimo.engines.routes.base import check_method
from estimo.errors import DataError, EstimoError, ModelError, NoClosedForm, NoEstimate, listing, ties
from estimo.estimate.estimator import Estimator
from estimo.model import Model, problem_of
from estimo.models.estimators import formula_text
from estimo.parts.cluster import chosen_client

TimeLimit: TypeAlias = float | Literal["auto"] | None
_SECONDS = 30.0
_MOST_ALGEBRA = 2e9
"""Sources times observed values."""
_BOUND_ACCURACY, _ROUNDING = 1e-8, 1e-14
_MOST_INTEGRATED, _LONG_RECORD = 3, 2000
_CHECK_TRIALS, _CHECK_SECONDS = 10_000, 2.0
_TIES = "For some observations several estimates are equally good, and the estimator picks one."
RANDOM_TARGET = "No Cramér-Rao bound: the target is random. Fix it with at=, or see es.bayesian_bound."
BIASED = "The estimator is biased, and the bound is for unbiased ones."


def assess(
    est: Any,
    model: Model,
    cost: CostLike | None = None,
    at: Mapping[str, Any] | None = None,
    n: int | None = None,
    trials: int = TRIALS,
    seed: Any = 0,
    exact: bool = False,
    method: str | None = None,
    *,
    time_limit: TimeLimit = "auto",
    client: Any = None,
) -> Assessment:
    """The bias, variance, mean squared error and risk of an estimator, beside the Cramér-Rao bound.

    `est` is an estimator from `es.estimate`, a formula such as "mean(x)", or a function of a batch of observations.
    `at` gives the true values of the parameters, and may hold a random target fixed. `n` is the length of a record.
    A simulation that would pass `time_limit` seconds runs fewer trials, and says so. "auto" is 30 seconds in this
    process, and no limit on the workers of a Dask `client`. The same seed gives the same result on any workers.

    Raises an EstimoError if the estimator fails on data that the model can give.
    """
    problem = problem_of(model)
    check_method(method)
    chosen = squared if cost is None else as_cost(cost, problem.target, problem.labels * problem.is_vector)
    if exact or method == "exact":
        return _closed_form(est, model, chosen, at, n)
    client = None if client is None else chosen_client(client)
    all_trials = time_limit is None or (time_limit == "auto" and client is not None)
    seconds = _SECONDS if time_limit == "auto" else np.inf if time_limit is None else time_limit
    if not (isinstance(seconds, int | float) and seconds > 0):
        raise DataError(f"time_limit must be a positive number of seconds, or None, not {time_limit!r}.")
    with np.errstate(all="ignore"):
        experiment = experiment_of(problem, at, n)
        route = None if method == "gaussian" else method
        averages = Expectations(experiment, route, trials, seed, seconds, client=client, all_trials=all_trials)
    is_written = isinstance(est, Estimator) or formula_text(est)
    if method or not (is_written and isinstance(experiment, TextExperiment)):
        return _in_numbers(est, averages, chosen, method, trials)
    # A closed form is sought only in place of a simulation, since the other routes are quicker and as good.
    found = None if _would_be_simulated(est, experiment) else _in_numbers(est, averages, chosen, method, trials)
    if found is None or found.trials:
        with suppress(NoClosedForm):
            return _rounded(_closed_form(est, model, chosen, at, n))
    return found or _in_numbers(est, averages, chosen, method, trials)


def _in_numbers(est: Any, averages: Expectations, cost: Cost, method: str | None, trials: int) -> Assessment:
    experiment, problem = averages.experiment, averages.experiment.problem
    with np.errstate(all="ignore"), ties() as tied:
        candidate = candidate_of(est, experiment, averages.pilot[1])
        found = _by_best_route(candidate, averages, cost, method)
        notes = _remarks(found, trials) + _add_bound(found, experiment) + [_TIES] * bool(tied)
    figures, errors = (Figures.of_arrays(part, problem.is_vector) for part in found[:2])
    if cost.is_joint:
        figures, errors = (replace(part, risk=part.risk[0].item()) for part in (figures, errors))
    about = candidate.label, problem.labels, cost.label, describe(experiment.at, experiment.n)
    return Assessment(figures, errors, found.method, *about, found.trials, tuple(notes))


def _closed_form(est: Any, model: Model, cost: Cost, at: Any, n: Any) -> Assessment:
    """The assessment as SymPy expressions."""
    from estimo.assessment.formulas import closed_figures  # it loads SymPy

    def in_numbers(trial: Any, truth: Mapping[str, Any], length: int | None) -> Assessment:
        with np.errstate(all="ignore"):
            experiment = experiment_of(problem_of(model), truth, length)
        averages = Expectations(experiment, None, _CHECK_TRIALS, 0, _CHECK_SECONDS)
        return _in_numbers(trial, averages, cost, None, _CHECK_TRIALS)

    at, n = checked_setting(problem_of(model), at, n)
    figures, check = closed_figures(est, model, cost, at, n, in_numbers)
    errors = Figures(
        **{
            name: np.zeros(len(value)) if np.ndim(value) else 0.0
            for name, value in figures.items()
            if value is not None
        }
    )
    notes = [note for note in check.notes if note == _TIES or (figures.crb is None and "Cramér" in note)]
    notes += [BIASED] * (figures.crb is not None and any(value != 0 for value in np.ravel(figures.bias)))
    return Assessment(
        figures, errors, "exact", label_of(est), check.labels, cost.label, describe(at, n), None, tuple(notes)
    )


def _would_be_simulated(est: Any, experiment: Experiment) -> bool:
    with np.errstate(all="ignore"):
        if not _MOST_INTEGRATED < experiment.width <= _LONG_RECORD:
            return experiment.width > _LONG_RECORD
        return not (is_gaussian(experiment) and candidate_of(est, experiment, experiment.pilot[1]).is_linear)


def _rounded(found: Assessment) -> Assessment:
    """An exact assessment in floats."""
    values = {name: [pair[0] for pair in found.in_numbers(name)] for name, v in found.figures.items() if v is not None}
    if not all(isinstance(value, float) for row in values.values() for value in row):
        raise NoClosedForm("it still holds symbols")
    arrays, is_vector = {name: np.array(row) for name, row in values.items()}, np.ndim(found.mse) > 0
    errors = {name: _ROUNDING * np.abs(array) for name, array in arrays.items()}
    return replace(found, figures=Figures.of_arrays(arrays, is_vector), error=Figures.of_arrays(errors, is_vector))


def describe(at: Mapping[str, Any], n: int | None) -> str:
    values = [f"{name} = {value.item():.8g}" if value.size == 1 else f"the given {name}" for name, value in at.items()]
    return f" at {listing(values)}" * bool(values) + f" with n = {n}" * (n is not None)


def _by_best_route(candidate: Candidate, averages: Expectations, cost: Cost, method: str | None) -> Found:
    experiment = averages.experiment
    if method in (None, "gaussian") and candidate.is_linear and is_gaussian(experiment) and not cost.is_joint:
        sources = Sources(experiment)
        is_real = "c" not in (sources.s.dtype.kind, candidate.apply(sources.x).dtype.kind)
        if (is_real or cost.kind == "squared") and (method or sources.count * experiment.width <= _MOST_ALGEBRA):
            with suppress(NoEstimate):  # the cost is undefined somewhere, and the general route tells where
                return by_algebra(candidate, sources, cost)
    if method == "gaussian":
        raise ModelError(
            'The method "gaussian" needs a linear Gaussian model, an estimator that is known to be linear, and for '
            "complex data the squared cost. Leave it out."
        )
    if candidate.is_random and not method:
        averages.forgo_quadrature()
    return by_averaging(candidate, averages, cost)


def _remarks(found: Found, trials: int) -> list[str]:
    notes = []
    if unbounded := [name for name, error in found.errors.items() if not np.isfinite(error).all()]:
        reason = "The average diverges" if not found.trials else "The tails are too heavy for a trustworthy average"
        notes.append(f"{reason} for: {listing(unbounded)}. A bounded cost, such as hit_or_miss, still has a risk.")
    if found.trials and found.trials < trials:
        notes.append(f"The time limit cut the trials from {int(trials):,}. Raise time_limit= for narrower bounds.")
    return notes


def _add_bound(found: Found, experiment: Experiment) -> list[str]:
    """Enter the bound and the efficiency, or else say why there are none."""
    if not experiment.has_fixed_target:
        return [RANDOM_TARGET]
    try:
        bound = cramer_rao(experiment).diagonal().real
    except EstimoError as error:
        return [str(error)]
    variance, doubt = found.values["variance"], found.errors["variance"]
    found.values["crb"], found.errors["crb"] = bound, _BOUND_ACCURACY * bound
    if not variance.all():
        return ["No efficiency: the estimate does not vary."]
    efficiency = found.values["efficiency"] = bound / variance
    found.errors["efficiency"] = np.where(doubt < variance, bound / (variance - doubt) - efficiency, np.inf)
    found.errors["efficiency"] += _BOUND_ACCURACY * efficiency
    if (np.abs(found.values["bias"]) > found.errors["bias"]).any():
        return [BIASED]
    return []
