"""The summaries of a posterior, in pieces over the observations."""

from collections.abc import Mapping, Sequence
from functools import cached_property
from operator import mul

import sympy as sp

from estimo.costs import Cost
from estimo.engines.exact.algebra import is_zero, normal
from estimo.engines.exact.basics import ONE, Sym, coefficients, degree, is_finite
from estimo.engines.exact.literals import rational
from estimo.engines.exact.marginals import marginal
from estimo.engines.exact.optima import joint_peaks, outcomes, peaks, slope
from estimo.engines.exact.pieces import Piece, alongside, combined, slices, substituted
from estimo.engines.exact.quantiles import centre, quantile
from estimo.engines.exact.records import is_indexed
from estimo.engines.exact.regions import condition
from estimo.engines.exact.translation import Translation
from estimo.engines.problems.text import TextProblem
from estimo.engines.rules import Rule
from estimo.errors import NoClosedForm
from estimo.inputs import Array
from estimo.models.expression import Expr, Table, apply, substitute, symbol, terms_of, total
from estimo.models.joint import joint

ESTIMATE = "~estimate"


def ratio(above: Sequence[Piece], below: Sequence[Piece]) -> list[Piece]:
    """Wherever both exist, and the second is not zero."""
    both = alongside(above, below)
    return [Piece(part, a / b) for part, (a, b) in both if is_finite(a + b) and not is_zero(b, part)]


def value_of(target: str, values: Mapping[str, Array]) -> Expr:
    """A density knows a target with listed values by their places."""
    return apply("take", symbol(target), value=Table(values[target])) if target in values else symbol(target)


def listed(places: list[Piece], values: Array | None) -> list[Piece]:
    return places if values is None else [Piece(region, rational(values[int(place)])) for region, place in places]


def _is_normaliser(term: Expr) -> bool:
    """It cancels in a posterior, and may have no closed form."""
    return not term.symbols and term.op == "mul" and term.args[1].op == "integral"


class ExactPosterior:
    def __init__(self, problem: TextProblem) -> None:
        found = joint(problem.spec, problem.targets, problem.variables, integrate=False, plain=True)
        self.translation = Translation(problem.spec, [*found.targets, *found.latent], found.discrete)
        self.targets = [self.translation.symbol(name) for name in found.targets]
        self._latent = [self.translation.symbol(name) for name in reversed(found.latent)]
        self._listed, self._observed = found.values, [*map(self.translation.symbol, problem.variables)]
        self.pieces = self.translation.density(
            total(term for term in terms_of(found.log_density) if not _is_normaliser(term))
        )
        """The density of all the variables, but for a constant."""
        self.domain = [region for region, _ in self.pieces]

    @cached_property
    def evidence(self) -> list[Piece]:
        return marginal(self.pieces, [*self._latent, *self.targets])

    def list_observations(self) -> bool:
        """Put each value of a discrete observation into a piece of its own, if there is one with few values."""
        for x in (name for name in self._observed if name.is_integer and not is_indexed(name)):
            if rows := outcomes(self.pieces, x):
                self.pieces = [
                    Piece((*region, condition(x - place), condition(place - x)), value)
                    for region, values in rows
                    for place, value in values.items()
                    if value != 0
                ]
                vars(self).pop("evidence", None)
                return True
        return False

    def joint(self, targets: Sequence[Sym]) -> list[Piece]:
        """The density of some targets and the observations."""
        found = marginal(self.pieces, [*self._latent, *(other for other in self.targets if other not in targets)])
        return [piece for piece in found if is_finite(piece.value)]

    def density(self) -> list[Piece]:
        if self._listed:
            raise NoClosedForm("the target takes listed values")
        return [piece for piece in ratio(self.joint(self.targets), self.evidence) if piece.value != 0]

    def _weighed(self, function: Sequence[Piece]) -> list[Piece]:
        return marginal(combined(mul, self.pieces, function), [*self._latent, *self.targets])

    def _of(self, function: Expr, target: Sym) -> list[Piece]:
        """A function of s, the value of one target."""
        value = value_of(target.name, self._listed)
        return self.translation.values(substitute(function, {"s": value, "est": symbol(ESTIMATE)}))

    def _mean(self, function: Expr, target: Sym) -> list[Piece]:
        return ratio(self._weighed(self._of(function, target)), self.evidence)

    def summary(self, rule: Rule) -> list[list[Piece]]:
        """For each target."""
        if rule.kind in ("log_evidence", "log_mass"):
            raise NoClosedForm("the evidence is left to the numeric route")
        if rule.kind != "mode":
            return [self._component(rule, target) for target in self.targets]
        found = joint_peaks(self.joint(self.targets), self.targets, bounded=False)
        return [
            listed([Piece(region, places[i]) for region, places in found], self._listed.get(target.name))
            for i, target in enumerate(self.targets)
        ]

    def _component(self, rule: Rule, target: Sym) -> list[Piece]:
        s = symbol("s")
        match rule.kind, rule.cost:
            case "mean", _:
                return self._mean(s, target)
            case "sd", _:
                return combined(lambda a, b: sp.sqrt(b - a**2), self._mean(s, target), self._mean(s**2, target))
            case "quantile", _:
                return listed(
                    quantile(self.joint([target]), target, rational(rule.level)), self._listed.get(target.name)
                )
            case "cost", Cost(kind="cross_entropy"):
                return self._mean(s, target)
            case "cost", Cost(kind="linex", parameter=a):
                found = self._mean(apply("exp", -a * s), target)
                return [Piece(region, -sp.log(normal(value, region)) / rational(a)) for region, value in found]
            case "cost", Cost(definition=Expr() as definition):
                return self._least_cost(self._of(definition, target), target)
        raise NoClosedForm("the cost is a Python function")

    def _least_cost(self, cost: list[Piece], target: Sym) -> list[Piece]:
        estimate = self.translation.symbol(ESTIMATE)
        shapes = [coefficients(value, estimate) or () for _, value in cost]
        if all(len(shape) == 3 for shape in shapes) and not any(c.margin.has(estimate) for r, _ in cost for c in r):
            linear, square = (
                [Piece(p.region, shape[i]) for p, shape in zip(cost, shapes, strict=True)] for i in (1, 2)
            )
            return [Piece(region, -value / 2) for region, value in ratio(self._weighed(linear), self._weighed(square))]
        if not target.is_integer and (middles := self._by_symmetry(cost, target, estimate)):
            return middles
        curved = (node for _, value in cost for node in value.atoms(sp.log, sp.Pow) if node.has(estimate))
        if any(degree(node, estimate) is None for node in curved):  # a cost of ratios is for positive values
            cost = combined(mul, cost, [Piece((condition(estimate),), ONE)])
        gain = [Piece(region, -value) for region, value in self._weighed(cost)]
        if not all(is_finite(value) for _, value in gain):
            raise NoClosedForm("the expected cost is not finite everywhere")
        return [Piece(region, place) for region, place, _ in peaks(gain, estimate, slope)]

    def _by_symmetry(self, cost: list[Piece], target: Sym, estimate: Sym) -> list[Piece] | None:
        """A cost of the error's size alone is least at the centre of a symmetric posterior that peaks there."""
        error = sp.Symbol("~error", real=True)
        shape = [Piece(region, normal(v, region)) for region, v in substituted(cost, {estimate: target - error})]
        if any(value.has(target) or any(c.margin.has(target) for c in region) for region, value in shape):
            return None
        density = self.joint([target])
        try:
            if any(centre(row, error, region) != 0 for region, row in slices(shape, error)):
                return None
            middles = [Piece(region, centre(row, target, region)) for region, row in slices(density, target)]
            modes = [Piece(region, place) for region, place, _ in peaks(density, target)]
        except NoClosedForm:
            return None
        if any(value is None for _, value in middles):
            return None
        return middles if all(is_zero(a - b, part) for part, (a, b) in alongside(middles, modes)) else None
