"""Checked closed forms of the posterior, of its summaries and of the maximum-likelihood estimate."""

from collections.abc import Callable, Sequence
from contextlib import suppress
from typing import Any

import numpy as np

from estimo.engines import rules
from estimo.engines.exact.algebra import is_zero
from estimo.engines.exact.basics import ZERO
from estimo.engines.exact.closed import ClosedForm, observation
from estimo.engines.exact.optima import joint_peaks
from estimo.engines.exact.patience import within_limit
from estimo.engines.exact.pieces import Piece, partition
from estimo.engines.exact.posterior import ExactPosterior, listed
from estimo.engines.exact.translation import Translation
from estimo.engines.exact.witnesses import Point
from estimo.engines.problems.base import Problem
from estimo.engines.problems.text import TextProblem
from estimo.engines.routes.base import Route
from estimo.errors import NoClosedForm
from estimo.models.expression import INDEX
from estimo.models.likelihood import Likelihood, likelihood
from estimo.models.roles import require_names

Router = Callable[[Problem], Route]


def as_text(problem: Problem) -> TextProblem:
    if not isinstance(problem, TextProblem):
        raise NoClosedForm("the model was not given as text")
    return problem


def summary(given: Problem, rule: rules.Rule, route_of: Router) -> ClosedForm:
    problem = as_text(given)

    def derive() -> ClosedForm:
        posterior = ExactPosterior(problem)
        return ClosedForm(problem, posterior.translation, posterior.summary(rule), posterior.domain)

    def numeric(known: TextProblem, point: Point) -> tuple[Any, Any]:
        route, data = route_of(known), observation(known, point)
        values, errors = route.apply(data, rule), route.error(data, rule)
        return values, 0.0 if errors is None else 2 * errors

    return within_limit(derive).checked(numeric)


def density(given: Problem, route_of: Router) -> ClosedForm:
    """That of the targets given the observations."""
    problem = as_text(given)
    problem.require_posterior()

    def derive() -> ClosedForm:
        posterior = ExactPosterior(problem)
        found = [posterior.density()]
        return ClosedForm(problem, posterior.translation, found, [], arguments=posterior.targets, elsewhere=ZERO)

    def numeric(known: TextProblem, point: Point) -> tuple[Any, Any]:
        route, s = route_of(known), np.hstack([point.values[name] for name in known.targets])[0]
        value = route.query(observation(known, point), "pdf", s if known.is_vector else s[0, ...])
        return value, 0.02 * value * (route.method == "montecarlo")

    return within_limit(derive).checked(numeric)


def evidence(given: Problem, route_of: Router) -> ClosedForm:
    """The density of the observations."""
    problem = as_text(given)
    problem.require_evidence()

    def derive() -> ClosedForm:
        posterior = ExactPosterior(problem)
        found = [piece for piece in partition(posterior.evidence) if not is_zero(piece.value, piece.region)]
        return ClosedForm(problem, posterior.translation, [found], [], elsewhere=ZERO)

    def numeric(known: TextProblem, point: Point) -> tuple[Any, Any]:
        route = route_of(known)
        value = np.exp(route.apply(observation(known, point), rules.LOG_EVIDENCE))
        return value, 0.02 * value * (route.method == "montecarlo")

    return within_limit(derive).checked(numeric)


def named_density(given: Problem, names: str, route_of: Router) -> ClosedForm:
    """For names such as "s | x". Parameters to the right of the bar are given in any case."""
    problem = as_text(given)
    inside = names.strip().removeprefix("p(").removeprefix("P(").removesuffix(")")
    left, right = (
        [name.strip().removesuffix(INDEX) for name in side.split(",") if name.strip()]
        for side in inside.partition("|")[::2]
    )
    spec = problem.spec
    require_names(spec, left + right if left else ["''"], "name")
    right = [name for name in right if spec.is_random(spec.members[name][0]) or name in problem.observed]
    if right or not any(spec.members[name][0] in spec.groups for name in left):
        return density(TextProblem(spec, left, right), route_of)
    return evidence(TextProblem(spec, problem.target_names, left), route_of)


def most_likely(problem: TextProblem) -> ClosedForm:
    """Unchecked. Other parameters are maximised over where the data and the algebra allow, and else stay symbols."""
    function = likelihood(problem.spec, problem.targets, problem.variables, plain=True)
    has_record = any(name in problem.spec.groups for name in problem.variables)
    if function.unknowns != problem.targets and (has_record or len(problem.variables) >= len(function.unknowns)):
        with suppress(NoClosedForm):
            return _peak(problem, function, function.unknowns)
    return _peak(problem, function, problem.targets)


def _peak(problem: TextProblem, function: Likelihood, unknowns: Sequence[str]) -> ClosedForm:
    translation = Translation(problem.spec, unknowns, function.discrete)
    pieces = translation.density(function.log)
    found = joint_peaks(pieces, [translation.symbol(name) for name in unknowns], bounded=True)
    components = [
        listed([Piece(region, places[i]) for region, places in found], function.values.get(name))
        for i, name in enumerate(problem.targets)
    ]
    return ClosedForm(problem, translation, components, [region for region, _ in pieces], unknown=unknowns)
