"""The regions and the error probabilities of a decision, in closed form."""

from collections.abc import Sequence
from operator import mul
from typing import Any, TypeAlias

import numpy as np
import sympy as sp

from estimo.engines.chisquare import QuadraticForm
from estimo.engines.decision.rivals import Rivals
from estimo.engines.decision.text import TextSource
from estimo.engines.exact.algebra import logarithm, normal
from estimo.engines.exact.basics import ONE, ZERO, Sym, is_finite
from estimo.engines.exact.literals import is_short, rational
from estimo.engines.exact.marginals import marginal
from estimo.engines.exact.pieces import Piece, alongside, combined
from estimo.engines.exact.presenting import assemble
from estimo.engines.exact.publishing import public
from estimo.engines.exact.regions import Region, condition
from estimo.engines.exact.signs import where
from estimo.engines.exact.solving import cells, crossing
from estimo.engines.exact.tidying import tidy
from estimo.engines.exact.translation import Translation
from estimo.errors import NoClosedForm
from estimo.models.expression import Expr
from estimo.models.joint import joint

Shares: TypeAlias = list[list[Piece]]
"""For each decision, its chance as a function of the observation."""
_MOST_VARIABLES = 3


class ExactDecisions:
    def __init__(self, rivals: Rivals) -> None:
        space = rivals.space
        if (
            space.has_record
            or rivals.width > _MOST_VARIABLES
            or not all(isinstance(s, TextSource) for s in rivals.stated)
        ):
            raise NoClosedForm("the hypotheses are not text about a few numbers")
        self._densities, variables = [], set()
        for source in rivals.stated:
            found = joint(source.space.spec, (), space.variables, integrate=False, plain=True)
            self._translation = translation = Translation(source.space.spec, found.latent)
            hidden = [*map(translation.symbol, reversed(found.latent))]
            self._densities.append(marginal(translation.density(found.log_density), hidden))
            variables.add(tuple(map(translation.symbol, space.variables)))
        if len(variables) > 1:
            raise NoClosedForm("the observation is discrete under some hypotheses only")
        self._variables, self._together = list(variables.pop()), alongside(*self._densities)

    def _public(self, formula: Sym) -> Sym:
        return public(formula, self._translation.records, set())

    def log_ratio(self) -> Sym:
        def ratio(region: Region, first: Sym, second: Sym) -> Sym:
            if 0 in (first, second):
                return sp.oo if first == 0 else -sp.oo
            return normal(logarithm(normal(second / first, region), region), region)

        pieces = [Piece(region, ratio(region, *values)) for region, values in self._together]
        return self._public(assemble(pieces, self._translation.records, self._variables))

    def _values(self, formula: Expr | None) -> list[Piece]:
        if formula is None:
            raise NoClosedForm("a cost or a rule is a Python function")
        return self._translation.values(formula)

    def of_least_cost(self, costs: Sequence[Sequence[Expr | None]], priors: Sequence[Sym]) -> Shares:
        shares: Shares = [[] for _ in costs]
        densities = [Piece(region, sp.Tuple(*values)) for region, values in self._together]
        entries = (self._values(entry) for row in costs for entry in row)
        for region, (values, *flat) in combined(sp.Tuple, densities, *entries):
            risks = sp.Matrix(len(costs), len(priors), flat) * sp.Matrix([*map(mul, priors, values)])
            for d, share in enumerate(shares):
                parts = [region]
                for other in (other for other in range(len(costs)) if other != d):
                    parts = [held for part in parts for held in where(risks[other] - risks[d], part, other < d)]
                share += [Piece(part, ONE) for part in parts]
        return shares

    def of_rule(self, formula: Expr | None, decisions: int) -> Shares:
        pieces = combined(lambda _, value: value, [Piece(r, ONE) for r, _ in self._together], self._values(formula))
        return [[Piece(region, ONE) for region, value in pieces if value == d] for d in range(decisions)]

    def of_zones(self, zones: Any, goal: Sequence[Sym] | None) -> tuple[Shares, dict[str, Sym]]:
        """From numeric zones, in which one edge or the chance at a tie is left to meet a goal, and that unknown."""
        if not zones:
            raise NoClosedForm("the observation is not one number")
        x, free = self._variables[0], sp.Symbol("~free", real=True)
        ends = {end for region, _ in self._together for cell in cells(region, x) for end in (cell.low, cell.high)}

        def exact(edge: float) -> Sym:
            known = (end for end in ends if np.isclose(float(end), edge, 1e-12, 0))
            return next(known, rational(edge) if zones[0].is_counted else free)

        edges = {edge: exact(edge) for zone in zones for edge in zone[:2]}
        loose, is_drawn = (
            [edge for edge, value in edges.items() if value == free],
            any(z.decision is None for z in zones),
        )
        if len(loose) + is_drawn > bool(goal):
            raise NoClosedForm("several edges move together")
        shares: Shares = [[] for _ in zones[0].odds]
        for zone in zones:
            margins = x - edges[zone.low], edges[zone.high] - x
            region = tuple(condition(margin) for margin in margins if not margin.has(sp.oo, -sp.oo))
            for share, odds in zip(shares, [1 - free, free] if zone.decision is None else zone.odds, strict=True):
                share += [Piece(region, sp.sympify(odds) if zone.decision is None else ONE)] if odds != 0 else []
        if not (goal and (loose or is_drawn)):
            return shares, {}
        guess = loose[0] if loose else next(zone.odds[1] for zone in zones if zone.decision is None)
        value = self._meeting(goal, shares, free, guess)
        shares = [
            [Piece(tuple(condition(c.margin.subs(free, value)) for c in r), v.subs(free, value)) for r, v in share]
            for share in shares
        ]
        if is_drawn:
            return shares, {"randomization": value}
        pair = next(values for region, values in self._together if _holds(region, x, guess))
        return shares, {"threshold": tidy(sp.log(normal((pair[1] / pair[0]).subs(x, value), ())), ())}

    def _meeting(self, goal: Sequence[Sym], shares: Shares, free: Sym, guess: float) -> Sym:
        near: Region = ()
        gap = -goal[2]
        for weight, d, h in ((goal[0], 1, 0), (-goal[1], 0, 1)):
            for region, value in self._integral(shares[d], h) if weight else ():
                if _holds(region, free, guess):
                    gap, near = gap + weight * value, (*near, *region)
        side = 1 if sp.diff(gap, free).subs(free, guess).evalf() > 0 else -1
        return tidy(normal(crossing(gap, free, tuple(dict.fromkeys(near)), side), ()), ())

    def _integral(self, function: Sequence[Piece], hypothesis: int) -> list[Piece]:
        return marginal(combined(mul, function, self._densities[hypothesis]), self._variables[::-1])

    def _mean(self, function: Sequence[Piece], hypothesis: int) -> Sym:
        found = sp.Add(*(value for _, value in self._integral(function, hypothesis)))
        if not is_finite(found) or found.free_symbols:
            raise NoClosedForm("an integral is not known")
        return tidy(normal(found, ()), ())

    def confusion(self, shares: Shares) -> Sym:
        return sp.ImmutableMatrix([[self._mean(share, h) for h in range(len(self._densities))] for share in shares])

    def risk(self, shares: Shares, costs: Sequence[Sequence[Expr | None]], priors: Sequence[Sym]) -> Sym:
        terms = (
            prior * self._mean(combined(mul, share, self._values(cost)), h)
            for share, row in zip(shares, costs, strict=True)
            for h, (prior, cost) in enumerate(zip(priors, row, strict=True))
        )
        return tidy(normal(sp.Add(*terms), ()), ())

    def sets(self, shares: Shares) -> Sym:
        """Where each decision is certain: intervals of one variable, and else conditions."""
        regions = [[region for region, value in share if value == 1] for share in shares]
        if len(self._variables) == 1:
            spans = ([cell for region in own for cell in cells(region, self._variables[0])] for own in regions)
            return sp.Tuple(
                *(sp.Union(*(sp.Interval(tidy(c.low, ()), tidy(c.high, ())) for c in own)) for own in spans)
            )
        tests = (
            sp.Or(*(sp.And(*(self._public(given.margin) > ZERO for given in region)) for region in own))
            for own in regions
        )
        return sp.Tuple(*tests)


def _holds(region: Region, variable: Sym, value: float) -> bool:
    return all(given.margin.subs(variable, value).evalf() >= 0 for given in region)


def form_tails(form: QuadraticForm, level: float) -> tuple[Sym, Sym]:
    """Below and above a level, for a form that is a normal or a central chi-square variable."""

    def short(value: float) -> Sym:
        simple = sp.Rational(value).limit_denominator(1000)
        return simple if is_short(simple) and abs(simple - value) <= 1e-14 * abs(value) else sp.Float(value, 15)

    weights, dof, noncentrality, linear = form.terms
    if form.sd and not weights.any():
        z = short(level - form.mean) / sp.sqrt(2 * short(form.sd**2))
        return sp.erfc(-z) / 2, sp.erfc(z) / 2
    weight = weights[np.abs(weights).argmax()]
    if not weight or linear.any() or noncentrality.any() or not np.allclose(weights[weights != 0], weight, 1e-14, 0):
        raise NoClosedForm("the statistic is a generalised chi-square")
    shape, edge = short(dof[weights != 0].sum() / 2), short(max((level - form.constant) / (2 * weight), 0))
    inner, outer = (part(shape, edge, evaluate=False) / sp.gamma(shape) for part in (sp.lowergamma, sp.uppergamma))
    return (inner, outer) if weight > 0 else (outer, inner)
