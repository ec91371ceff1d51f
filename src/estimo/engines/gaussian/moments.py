"""The means and covariances of any model, by the most exact route that it allows."""

from collections.abc import Mapping
from dataclasses import replace

import numpy as np

from estimo.engines.expectation.averages import TRIALS, Expectations
from estimo.engines.expectation.experiment import Experiment, experiment_of
from estimo.engines.gaussian.affine import CONSTANT, Form
from estimo.engines.gaussian.averaging import average, no_variance
from estimo.engines.gaussian.innovations import Innovations, innovations
from estimo.engines.gaussian.system import Output, System
from estimo.engines.gaussian.text import linear_text, needed_factors
from estimo.engines.problems.base import Problem
from estimo.engines.problems.frozen import FrozenProblem
from estimo.engines.problems.text import TextProblem
from estimo.errors import ModelError, PrecisionError
from estimo.inputs import Array
from estimo.lazy import LazyModule
from estimo.models.expression import INDEX
from estimo.models.joint import require_values

stats = LazyModule("scipy.stats")
MOST_DRAWN = 256
PATIENCE = 20.0
"""Seconds for one average, of which quadrature has half before it gives way to draws."""
_INTEGRATED = 1e-10


def second_moments(problem: Problem, n: int | None, method: str | None) -> tuple[System, str]:
    """For records of length n, where they state none. Also the method that gave them."""
    if isinstance(problem, TextProblem):
        require_values(problem.spec, needed_factors(problem)[1] - set(problem.variables))
    experiment = experiment_of(problem, None, n)
    if method == "montecarlo":
        return _from_joint(experiment, method)
    if isinstance(problem, TextProblem):
        sizes = experiment.lengths  # type: ignore[attr-defined]
        if method != "quadrature" and (text := linear_text(problem)):
            return text.system(sizes), "gaussian"
        found = innovations(problem, method != "quadrature") if method != "quadrature" or problem.has_record else None
        if found and (method != "gaussian" or not (found.core or found.integrals)):
            return _from_innovations(problem, found, sizes, method)
    if method == "gaussian":
        raise ModelError('The method "gaussian" is for moments that need no integration, which these do. Leave it out.')
    return (
        _from_scipy(problem, experiment, method)
        if isinstance(problem, FrozenProblem)
        else _from_joint(experiment, method)
    )


def _from_innovations(
    problem: TextProblem, found: Innovations, sizes: Mapping[str, int], method: str | None
) -> tuple[System, str]:
    if found.core:
        spec = replace(problem.spec, members=problem.spec.members | {name: (name,) for name in found.core})
        core = Expectations(experiment_of(TextProblem(spec, found.core, ())), method, seconds=PATIENCE)
        forms, used = average(lambda s, x: found.given(sizes, s), core)
    else:
        forms, used = found.given(sizes, np.empty((1, 0))), "quadrature" if found.integrals else "gaussian"
    if not all(np.isfinite(part).all() for form in forms for part in form.values()):
        raise no_variance()
    system = found.arranged(forms, sizes)
    return replace(system, precision=_INTEGRATED) if found.core else system, used


def _columns(s: Array, x: Array) -> list[Form]:
    return [{CONSTANT: column[:, None]} for column in s.T] + [{CONSTANT: x}]


def _whole(forms: list[Form], width: int) -> System:
    return System([Output(form) for form in forms[:-1]], [Output(forms[-1], width, True)], _INTEGRATED)


def _from_joint(experiment: Experiment, method: str | None) -> tuple[System, str]:
    if experiment.width > MOST_DRAWN:
        raise PrecisionError(
            f"The moments of this model take Monte Carlo, which serves at most {MOST_DRAWN} observed values. "
            "Use a shorter record, or mmse."
        )
    trials = min(TRIALS, 2**24 // max(experiment.width, 1))
    forms, used = average(_columns, Expectations(experiment, method, trials, seconds=PATIENCE))
    return _whole(forms, experiment.width), used


def _from_scipy(problem: FrozenProblem, experiment: Experiment, method: str | None) -> tuple[System, str]:
    """Given s, the elements of x are independent, and SciPy knows their moments."""

    def given(s: Array, x: Array) -> list[Form]:
        law = problem.given(s[:, 0])._law
        mean, variance = law.mean(), law.var() if hasattr(law, "var") else law.variance()
        mean, variance = (np.reshape(part, (len(np.atleast_1d(part)), -1)) + 0 * s for part in (mean, variance))
        return [{CONSTANT: s}, {CONSTANT: mean, "own" + INDEX: np.sqrt(np.where(np.isnan(mean), np.inf, variance))}]

    prior = FrozenProblem(problem.law._law, lambda s: stats.bernoulli(np.full(np.shape(s), 0.5)))
    forms, used = average(given, Expectations(experiment_of(prior), method, seconds=PATIENCE))
    return _whole(forms, experiment.width), used
