"""Expectations over all that a model draws, as functions of its parameters."""

from collections.abc import Callable, Sequence
from operator import mul

import sympy as sp

from estimo.engines.exact.algebra import is_zero, normal
from estimo.engines.exact.basics import Sym, is_finite
from estimo.engines.exact.marginals import marginal
from estimo.engines.exact.optima import joint_peaks, log_slope, slope
from estimo.engines.exact.pieces import Piece, combined, partition
from estimo.engines.exact.posterior import ESTIMATE, value_of
from estimo.engines.exact.records import LENGTH
from estimo.engines.exact.regions import Region, condition, shared
from estimo.engines.exact.sampling import Sample
from estimo.engines.exact.signs import where
from estimo.engines.exact.translation import Translation
from estimo.engines.problems.text import TextProblem
from estimo.errors import NoClosedForm
from estimo.models.expression import INDEX, Expr, nodes, substitute, symbol, terms_of, total
from estimo.models.joint import joint
from estimo.models.likelihood import likelihood

_TRUTH = "~truth"


class ExactExperiment:
    """With `fixed`, random targets are held at values of their own, like parameters."""

    def __init__(self, problem: TextProblem, fixed: bool = False) -> None:
        problem.require_evidence()
        spec = problem.spec
        random = [name for name in problem.targets if spec.is_random(name)]
        if fixed and random:
            function = likelihood(spec, problem.targets, problem.variables, plain=True)
            log, self._hidden, discrete, listed = function.log, list[str](), function.discrete, {}
        else:
            found = joint(spec, random, problem.variables, integrate=False, plain=True)
            log, self._hidden, discrete, listed = (
                found.log_density,
                [*reversed(found.latent), *random],
                found.discrete,
                dict(found.values),
            )
        self.has_fixed_target = fixed or not random
        self.parameters = sorted(log.symbols - {*self._hidden, *problem.variables, INDEX}, key=spec.places.__getitem__)
        self.translation = Translation(spec, [*self._hidden, *problem.variables, *self.parameters], discrete)
        names = self.translation.symbol
        truths = (value_of(name, listed) if name in random else spec.expression(name) for name in problem.targets)
        self.truths = [self.translation.values(truth) for truth in truths]
        records = [term for term in terms_of(log) if term.op == "sum"]
        rest = total(term for term in terms_of(log) if term not in records)
        if len(records) > 1 or any(node.op == "sum" for node in nodes([rest])):
            raise NoClosedForm("the observations are not one record of independent elements")
        self._observed = [names(name) for name in problem.variables if name not in spec.groups]
        self._density, self.sample = self.translation.density(rest), None
        for record in records:
            self.length = self.translation.records.length(record.value)
            elements = [names(name) for name in problem.variables if name in spec.groups]
            known = shared(region for region, _ in self._density) + (condition(LENGTH - 1),) * (self.length == LENGTH)
            each = self.translation.density(record.args[0], known)
            self.sample = Sample(each, elements, self.length, self.translation.records)

    def mean(self, function: Sequence[Piece]) -> list[Piece]:
        """In pieces that do not overlap. It is UNDEFINED where it does not exist."""
        function, statistics = self.sample.expectation(function) if self.sample else (function, [])
        variables = [*statistics, *self._observed, *map(self.translation.symbol, self._hidden)]
        found = partition(marginal(combined(mul, self._density, function), variables))
        return [Piece(region, normal(value, region)) for region, value in found]

    def cost(self, definition: Expr, truth: Sequence[Piece], estimate: Sequence[Piece]) -> list[Piece]:
        """The cost of an estimate, as a function of what is drawn."""
        names = [self.translation.symbol(name) for name in (_TRUTH, ESTIMATE)]
        shape = self.translation.values(substitute(definition, {"s": symbol(_TRUTH), "est": symbol(ESTIMATE)}))
        found = []
        for region, pair in combined(sp.Tuple, truth, estimate):
            values = dict(zip(names, pair, strict=True))
            for conditions, value in shape:
                parts = [region]
                for margin, strict in conditions:
                    parts = [held for part in parts for held in where(margin.xreplace(values), part, strict)]
                found += [Piece(part, value.xreplace(values)) for part in parts]
        return found

    def bounds(self) -> list[list[Piece]]:
        """The Cramér-Rao bound for each target."""
        unknowns = [self.translation.symbol(name) for name in self.parameters]
        if not self.has_fixed_target or any(u.is_integer for u in unknowns) or (self.sample and self._hidden):
            raise NoClosedForm("no bound is known")
        density = partition(marginal(self._density, [self.translation.symbol(name) for name in self._hidden]))

        def over_the_rest(function: list[Piece]) -> list[Piece]:
            return partition(marginal(combined(mul, density, function), self._observed))

        parts: list[tuple[list[Piece], Callable[[list[Piece]], list[Piece]]]] = [(density, over_the_rest)]
        if sample := self.sample:
            parts.append((partition(sample.density), self._summed))
        pairs, entries = [(a, b) for a in unknowns for b in unknowns], []
        for pieces, mean in parts:
            scores = {u: [Piece(region, log_slope(value, u, region)) for region, value in pieces] for u in unknowns}
            if not all(is_zero(value, region) for u in unknowns for region, value in mean(scores[u])):
                raise NoClosedForm("the likelihood is not regular")
            entries.append([mean(combined(mul, scores[a], scores[b])) for a, b in pairs])
        information = combined(sp.Tuple, *(combined(sp.Add, *terms) for terms in zip(*entries, strict=True)))

        def bound(matrix: Sym, truth: Sym, region: Region) -> Sym:
            gradient = sp.Matrix([sp.diff(truth, u) for u in unknowns])
            return gradient.dot(_solved(sp.Matrix(len(unknowns), len(unknowns), matrix), gradient, region))

        return [
            [Piece(region, bound(pair[0], pair[1], region)) for region, pair in combined(sp.Tuple, information, truth)]
            for truth in self.truths
        ]

    def _summed(self, function: list[Piece]) -> list[Piece]:
        assert self.sample
        return [Piece(r, value * self.length) for r, value in self.sample.averaged(self.sample.weighed(function))]

    def best(self, cost: Sequence[Piece], parameters: Sequence[Sym]) -> list[Piece]:
        """The values of some parameters of a cost, as tuples, at which its mean is least."""
        risk = [piece for piece in self.mean(cost) if is_finite(piece.value)]
        is_plain = not any(given.margin.has(*parameters) for region, _ in risk for given in region)
        if not (
            is_plain and all(v.is_polynomial(*parameters) and sp.total_degree(v, *parameters) == 2 for _, v in risk)
        ):
            return joint_peaks([Piece(region, -value) for region, value in risk], parameters, False, slope)
        found = []
        for region, value in risk:
            gradient = sp.Matrix([sp.diff(value, parameter) for parameter in parameters])
            start = gradient.xreplace(dict.fromkeys(parameters, sp.S.Zero))
            found.append(Piece(region, sp.Tuple(*_solved(gradient.jacobian(parameters), -start, region))))
        return found


def _solved(matrix: Sym, right: Sym, region: Region) -> Sym:
    """By elimination, for a matrix that should be positive definite."""
    rows = [[normal(entry, region) for entry in row] for row in matrix.row_join(right).tolist()]
    for place in range(len(rows)):
        pivot = rows[place]
        if not is_finite(sp.Tuple(*pivot)) or is_zero(pivot[place], region):
            raise NoClosedForm("a matrix is singular")
        for other, row in enumerate(rows):
            weight = row[place] / pivot[place]
            if other != place:
                rows[other] = [normal(a - weight * b, region) for a, b in zip(row, pivot, strict=True)]
    return sp.Matrix([row[-1] / row[place] for place, row in enumerate(rows)])
