"""The figures of an assessment in closed form, and the best estimators of a given form."""

from collections.abc import Collection, Mapping, Sequence
from contextlib import suppress
from operator import truediv

import numpy as np
import sympy as sp

from estimo.costs import Cost, squared
from estimo.engines.exact.algebra import normal
from estimo.engines.exact.basics import MOST_EXPONENT, ONE, UNDEFINED, Sym, is_finite
from estimo.engines.exact.closed import ClosedForm
from estimo.engines.exact.evaluating import Evaluation
from estimo.engines.exact.expectations import ExactExperiment
from estimo.engines.exact.literals import rational
from estimo.engines.exact.pieces import Piece, combined, substituted, symbols_in
from estimo.engines.exact.presenting import grouped
from estimo.engines.exact.records import LENGTH, Statistic, is_indexed
from estimo.engines.exact.regions import Region, shared, symbols_of
from estimo.engines.exact.translation import Translation
from estimo.engines.problems.text import TextProblem
from estimo.errors import NoClosedForm
from estimo.models.expression import Expr

_MOST_FEATURES = 8
_BOUNDS = ("crb", "efficiency")


def _definition(cost: Cost) -> Expr:
    if not isinstance(cost.definition, Expr):
        raise NoClosedForm("the cost is a Python function")
    return cost.definition


def _typed(formulas: Sequence[Expr], problem: TextProblem, experiment: ExactExperiment) -> list[list[Piece]]:
    translation = Translation(problem.spec, ())
    found = [translation.values(formula) for formula in formulas]
    experiment.translation.records.absorb(translation.records)
    experiment.translation.symbols |= translation.symbols
    return found


def _derived(closed: ClosedForm, experiment: ExactExperiment) -> list[list[Piece]]:
    """Without the conditions that only say where the estimator's own model has observations."""
    experiment.translation.records.absorb(closed.records)
    found = []
    for pieces in closed.components:
        if len(groups := grouped(pieces)) == 1:
            pieces = [Piece(shared(groups[0][1]), groups[0][0])]
        drawn = {
            *closed.records.statistics,
            *(s for region, _ in pieces for s in symbols_of(region) if s.name in closed.problem.variables),
        }
        domain = [given for given in shared(region for region, _ in pieces) if given.margin.has(*drawn)]
        own = [Piece(tuple(given for given in region if given not in domain), value) for region, value in pieces]
        present = {s for s in symbols_in(own) if s.name[0] != "~"}
        names = {symbol: experiment.translation.symbol(symbol.name) for symbol in present}
        found.append(substituted(own, {old: new for old, new in names.items() if old != new}))
    return found


class ExactFigures:
    """The figures of one estimator under one cost, in all the parameters and the length."""

    def __init__(
        self, problem: TextProblem, estimator: ClosedForm | Sequence[Expr], cost: Cost, known: Collection[str]
    ) -> None:
        held = [name in known for name in problem.targets if problem.spec.is_random(name)]
        if len(set(held)) > 1 or any(problem.spec.is_random(name) for name in {*known} - {*problem.targets}):
            raise NoClosedForm("only all the targets together can be held fixed")
        self._problem, self._experiment = problem, ExactExperiment(problem, any(held))
        experiment, bounds = self._experiment, None
        if isinstance(estimator, ClosedForm):
            estimates = _derived(estimator, experiment)
        else:
            estimates = _typed(estimator, problem, experiment)
        own = [_moments(experiment, *pair, cost) for pair in zip(experiment.truths, estimates, strict=True)]
        with suppress(NoClosedForm):
            bounds = experiment.bounds()
        for figures, bound in zip(own, bounds or (), strict=False):
            figures |= {"crb": bound, "efficiency": combined(truediv, bound, figures["variance"])}
        self._figures = {name: [figures[name] for figures in own] for name in own[0]}

    def at(self, values: Mapping[str, float], n: int | None) -> tuple[list[str], ClosedForm]:
        """The names of the figures that apply, and an unchecked form with each of them for each target in turn."""
        experiment = self._experiment
        found = {name: [_at(part, experiment, values, n) for part in parts] for name, parts in self._figures.items()}
        found = {name: parts for name, parts in found.items() if name not in _BOUNDS or all(map(_exists, parts))}
        components = [pieces for parts in found.values() for pieces in parts]
        if not all(map(_exists, components)):
            raise NoClosedForm("an average diverges")
        free = [symbol.name for symbol in experiment.translation.symbols]
        return list(found), ClosedForm(self._problem, experiment.translation, components, [], unknown=free)


def _exists(pieces: list[Piece]) -> bool:
    return any(is_finite(value) for _, value in pieces)


def _moments(
    experiment: ExactExperiment, truth: list[Piece], estimate: list[Piece], cost: Cost
) -> dict[str, list[Piece]]:
    error = combined(lambda a, b: a - b, estimate, truth)

    def first_and_spread(function: list[Piece]) -> tuple[list[Piece], list[Piece], list[Piece]]:
        first, second = (experiment.mean([Piece(r, value**order) for r, value in function]) for order in (1, 2))
        return first, second, combined(lambda a, b: b - a**2, first, second)

    bias, mse, spread = first_and_spread(error)
    variance = spread if experiment.has_fixed_target else first_and_spread(estimate)[2]
    risk = mse if cost.kind == "squared" else experiment.mean(experiment.cost(_definition(cost), truth, estimate))
    return {"bias": bias, "variance": variance, "error_variance": spread, "mse": mse, "risk": risk}


def _at(pieces: list[Piece], experiment: ExactExperiment, at: Mapping[str, float], n: int | None) -> list[Piece]:
    records = experiment.translation.records
    values = {experiment.translation.symbol(name): rational(value) for name, value in at.items()}
    if experiment.sample and (n or records.stated or experiment.length.is_Integer):
        length = n or records.stated or int(experiment.length)
        here = Evaluation({name: np.array([[value]]) for name, value in at.items()}, records, length)
        sums = {s: here.number(s) for _, value in pieces for s in value.free_symbols & records.statistics.keys()}
        values |= {LENGTH: sp.Integer(length)} | {s: rational(total) for s, total in sums.items() if np.isfinite(total)}
    rows = substituted([Piece(region, sp.Integer(place)) for place, (region, _) in enumerate(pieces)], values)
    return [Piece(region, _filled(pieces[place].value, values, region)) for region, place in rows]


def _filled(value: Sym, values: dict[Sym, Sym], region: Region) -> Sym:
    """Huge factorials and powers are taken in decimals."""
    sizes = [node.args[-1].xreplace(values) for node in value.atoms(sp.gamma, sp.Pow)]
    if any(size.is_number and abs(size) > MOST_EXPONENT / 10 for size in sizes):
        found = value.xreplace({symbol: sp.Float(number, 80) for symbol, number in values.items()}).evalf(80)
        if not found.is_Number:
            raise NoClosedForm("it would hold a huge power or factorial")
        return rational(float(found)) if found.is_finite else UNDEFINED
    found = value.xreplace(values)
    return normal(found, region) if is_finite(found) else UNDEFINED


def written(problem: TextProblem, formula: Expr) -> ClosedForm:
    translation = Translation(problem.spec, ())
    return ClosedForm(problem, translation, [translation.values(formula)], [])


def best_of_form(problem: TextProblem, form: Expr, parameters: Sequence[str], cost: Cost) -> ClosedForm:
    experiment = ExactExperiment(problem)
    (estimate,) = _typed([form], problem, experiment)
    free = [experiment.translation.symbol(name) for name in parameters]
    experiment.translation.symbols -= set(free)
    return _best(problem, experiment, estimate, free, cost)


def best_linear(problem: TextProblem) -> ClosedForm:
    """For a record of elements that are alike, it weighs their mean."""
    experiment = ExactExperiment(problem)
    features = [ONE, *map(experiment.translation.symbol, problem.variables)]
    if sample := experiment.sample:
        if not sample.is_alike():
            raise NoClosedForm("the elements of the record differ")
        statistic = experiment.translation.records.statistic
        features = [statistic(Statistic("mean", x, experiment.length)) if is_indexed(x) else x for x in features]
    if len(features) > _MOST_FEATURES:
        raise NoClosedForm("there are too many observations")
    weights = [sp.Symbol(f"~weight {place}", real=True) for place in range(len(features))]
    return _best(problem, experiment, [Piece((), sp.Add(*map(sp.Mul, weights, features)))], weights, squared)


def _best(
    problem: TextProblem, experiment: ExactExperiment, form: list[Piece], free: list[Sym], cost: Cost
) -> ClosedForm:
    components = []
    for truth in experiment.truths:
        best = experiment.best(experiment.cost(_definition(cost), truth, form), free)
        filled = ((region, substituted(form, dict(zip(free, values, strict=True)))) for region, values in best)
        components.append([p for region, pieces in filled for p in combined(sp.Mul, [Piece(region, ONE)], pieces)])
    return ClosedForm(problem, experiment.translation, components, [])
