"""Checked closed forms of the posterior, of its summaries and of the maximum-likelihood estimate."""

from collections.abc import Callable, Sequence
from contextlib import suppress
from typing import Any

import numpy as np

from estimo.engines import rules
from estimo.engines.batches import without_loading
from estimo.engines.exact.algebra import is_zero
from estimo.engines.exact.basics import ZERO
from estimo.engines.exact.closed import ClosedForm, observation
from estimo.engines.exact.marginals import marginal
from estimo.engines.exact.optima import joint_peaks
from estimo.engines.exact.patience import within_limit
from estimo.engines.exact.pieces import Piece
from estimo.engines.exact.posterior import ExactPosterior, listed, ratio
from estimo.engines.exact.records import K
from estimo.engines.exact.regions import joined
from estimo.engines.exact.translation import Translation
from estimo.engines.exact.witnesses import Point
from estimo.engines.problems.base import Problem
from estimo.engines.problems.text import TextProblem
from estimo.engines.routes.base import Route
from estimo.engines.symbolic import program
from estimo.errors import ModelError, NoClosedForm
from estimo.models.expression import INDEX
from estimo.models.joint import joint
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
        try:
            found = posterior.summary(rule)
        except NoClosedForm:
            if not posterior.list_observations():
                raise
            found = posterior.summary(rule)
        return ClosedForm(problem, posterior.translation, found, posterior.domain)

    @without_loading()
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

    @without_loading()
    def numeric(known: TextProblem, point: Point) -> tuple[Any, Any]:
        route, s = route_of(known), np.hstack([point.values[name] for name in known.targets])[0]
        value = route.query(observation(known, point), "pdf", s if known.is_vector else s[0, ...])
        return value, 0.02 * value * (route.method == "montecarlo")

    return within_limit(derive).checked(numeric)


def named_density(given: Problem, names: str) -> ClosedForm:
    """For names such as "s | x"."""
    spec, inside = as_text(given).spec, names.strip().removeprefix("p(").removeprefix("P(").removesuffix(")")
    sides = (side.replace(INDEX, "").replace(",", " ").split() for side in inside.partition("|")[::2])
    left, right = sides
    require_names(spec, left + right if left else ["''"], "name")
    for name in (name for name in left if not spec.is_random(spec.members[name][0])):
        raise ModelError(f"{name} has no distribution, and so no density.")
    right = [name for name in right if spec.is_random(spec.members[name][0])]
    problem = TextProblem(spec, (), left + right)
    conditions = [variable for name in right for variable in spec.members[name]]

    def derive() -> ClosedForm:
        both = [
            joint(spec, (), variables, integrate=False, plain=True) for variables in (problem.variables, conditions)
        ]
        translation = Translation(spec, {name for part in both for name in part.latent})
        above, below = (
            marginal(translation.density(part.log_density), [*map(translation.symbol, reversed(part.latent))])
            for part in both
        )
        own = [translation.symbol(name) for name in problem.variables if name not in conditions]
        found, records = ratio(above, below), translation.records
        for group in {spec.groups[symbol.name] for symbol in own if symbol.name in spec.groups}:
            known = {K, *records.tables, *translation.symbols} - translation.active
            found = [Piece(joined(part, records.support(records.length(group), known)), value) for part, value in found]
        found = [piece for piece in found if not is_zero(piece.value, piece.region)]
        return ClosedForm(problem, translation, [found], [], arguments=own, elsewhere=ZERO)

    def numeric(known: TextProblem, point: Point) -> tuple[Any, Any]:
        scope = known.scope(observation(known, point).rows)
        with np.errstate(all="ignore"):
            logs = [
                program(joint(known.spec, (), names).log_density)(scope)[0] for names in (known.variables, conditions)
            ]
            return np.exp(logs[0] - logs[1]), 0.0

    return within_limit(derive).checked(numeric)


def most_likely(problem: TextProblem) -> ClosedForm:
    """Unchecked. Other parameters are maximised over where the data and the algebra allow, and else stay symbols."""
    function = likelihood(problem.spec, problem.targets, problem.variables, plain=True)
    if function.unknowns != problem.targets and (
        problem.has_record or len(problem.variables) >= len(function.unknowns)
    ):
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
