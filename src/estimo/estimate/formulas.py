"""The formula of each kind of estimator. Importing this loads SymPy."""

from contextlib import suppress
from fractions import Fraction
from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np

from estimo.engines import rules
from estimo.engines.constrained.families import Formula
from estimo.engines.exact import estimators, figures
from estimo.engines.exact.closed import ClosedForm, observation
from estimo.engines.exact.patience import within_limit
from estimo.engines.exact.publishing import affine
from estimo.engines.exact.witnesses import Point
from estimo.engines.gaussian.likelihood import generalised_least_squares
from estimo.engines.gaussian.problem import GaussianProblem
from estimo.engines.problems.base import Problem
from estimo.engines.problems.text import TextProblem
from estimo.engines.routes.choice import choose_route
from estimo.errors import EstimoError, NoClosedForm
from estimo.inputs import Array
from estimo.model import Model, problem_of
from estimo.models.expression import INDEX, number, substitute

if TYPE_CHECKING:
    from estimo.estimate.estimator import Estimator

_MOST_WEIGHTS = 1024
_BY_DRAWS = 0.05
"""How far a formula may lie from an optimum that was found by Monte Carlo."""


class Derived(NamedTuple):
    formula: Any
    closed: ClosedForm | None = None
    """None where only the numeric route knows the coefficients."""


def derive(est: "Estimator") -> Derived:
    """Raises NoClosedForm with the reason."""
    try:
        closed = _closed(est)
        return Derived(closed.formula, closed)
    except EstimoError as error:
        with suppress(EstimoError):
            return _from_numbers(est)
        raise NoClosedForm(error.args[0].splitlines()[0].rstrip(".")) from error


def _closed(est: Any) -> ClosedForm:
    problem = estimators.as_text(problem_of(est.model))

    def numeric(known: TextProblem, point: Point) -> tuple[Any, Any]:
        own = est if known is problem else est._rebuilt(Model._of(known, ""))
        values = own._estimate(observation(known, point))
        return values, _BY_DRAWS * np.abs(values).max() * (own.method == "montecarlo")

    match est.rule:
        case "ml":
            return within_limit(lambda: estimators.most_likely(problem)).checked(numeric)
        case "lmmse":
            return within_limit(lambda: figures.best_linear(problem)).checked(numeric)
        case "constrained":
            form = _form(est)
            return within_limit(lambda: figures.best_of_form(problem, form, est._family.names, est.cost)).checked(
                numeric
            )
    return estimators.summary(problem, rules.optimum_of(est.cost) if est.cost else rules.MODE, choose_route)


def _form(est: Any) -> Any:
    if not isinstance(est._family, Formula) or est._problem.is_vector:
        raise NoClosedForm("the form is not one formula")
    return est._family.parts[0]


def _simplest(value: float, unit: float) -> float:
    """The simple fraction, if there is one within the accuracy of the search."""
    simple = float(Fraction(value).limit_denominator(100))
    return simple if abs(simple - value) <= 1e-9 * (abs(value) if simple else unit) else value


def _from_numbers(est: Any) -> Derived:
    """The formula of an estimator whose shape is known, with the coefficients that the numeric route found."""
    problem = problem_of(est.model)
    if est.rule == "constrained":
        unit = max(map(abs, est.params.values()))
        filled = substitute(_form(est), {name: number(_simplest(value, unit)) for name, value in est.params.items()})
        return Derived(within_limit(lambda: figures.written(estimators.as_text(problem), filled)).formula)
    if est.rule == "ml" and isinstance(problem, GaussianProblem) and len(problem.model.mean_x) <= _MOST_WEIGHTS:
        corners = np.eye(len(problem.model.mean_x) + 1)[:, 1:]
        at_corners = generalised_least_squares(problem.model.linear, corners + problem.model.linear.offset).params
        weights = (at_corners[1:] - at_corners[0]).T
        return _affine(problem, at_corners[0] - weights @ problem.model.linear.offset, weights)
    is_mean = est.rule in ("mmse", "mad", "map") and choose_route(problem).method == "gaussian"
    if not (is_mean or est.rule == "lmmse"):
        raise NoClosedForm("the estimator is not linear")
    from estimo import estimate

    linear = estimate.lmmse(est.model) if is_mean else est
    return _affine(problem, np.atleast_1d(linear.offset), np.atleast_2d(linear.weights))


def _affine(problem: Problem, offsets: Array, weights: Array) -> Derived:
    if weights.size > _MOST_WEIGHTS:
        raise NoClosedForm(f"it would have more than {_MOST_WEIGHTS} terms")
    if isinstance(problem, TextProblem):
        records = problem.scope(np.empty((0, weights.shape[1]))).records
        names = [
            name.replace(INDEX, f"[{place}]")
            for name in problem.variables
            for place in range(records[name].shape[1] if name in records else 1)
        ]
    else:
        is_scalar = problem.arrange(np.zeros(weights.shape[1])).is_scalar and weights.shape[1] == 1
        names = ["x"] if is_scalar else [f"x[{place}]" for place in range(weights.shape[1])]
    return Derived(affine(offsets, weights, names, problem.is_vector))
