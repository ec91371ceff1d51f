"""The route by cubature, for up to three unknowns. What the quick grids decline goes to boxes or nested quadrature."""

from collections.abc import Callable, Iterator
from functools import lru_cache
from itertools import combinations, combinations_with_replacement, product

import numpy as np

from estimo.costs import Cost, couples_parts
from estimo.engines import rules
from estimo.engines.batches import settle, warn_of_ties
from estimo.engines.problems.base import Observations, Problem
from estimo.engines.quadrature.density import Answer, Density, Fault
from estimo.engines.quadrature.distribution import Distribution
from estimo.engines.quadrature.integrate import TOLERANCE as SCALAR_TOLERANCE
from estimo.engines.routes.base import Query
from estimo.engines.routes.montecarlo import importance_for, require_cost
from estimo.engines.routes.several import Frozen, SeveralUnknowns, one_row
from estimo.engines.rules import Rule
from estimo.engines.rules.summaries import tolerance_for
from estimo.engines.vector.boxes import Boxes, boxes_of
from estimo.engines.vector.chart import Centring, chart_for
from estimo.engines.vector.costing import rough_hessian, settle_estimate
from estimo.engines.vector.cubature import TOLERANCE, Cubature
from estimo.engines.vector.decisions import search, spread_of
from estimo.engines.vector.marginals import Tabulated, marginal
from estimo.engines.vector.modes import joint_modes
from estimo.engines.vector.nested import TOO_ROUGH, nested_marginal, nested_sum
from estimo.engines.vector.space import Space
from estimo.engines.vector.tails import Probes, growth_of, order_of
from estimo.engines.vector.unknowns import MOST_PIECES, unknowns_of
from estimo.errors import PrecisionError
from estimo.inputs import Array

_PIECES_AT_ONCE = 256
_CENTRINGS: tuple[Centring, ...] = ("normal", "prior")


@lru_cache(maxsize=16)
def _cubature(problem: Problem, rows: Frozen, centring: Centring, first: str | None) -> Cubature:
    return Cubature(Space(chart_for(unknowns_of(problem), centring, first), rows.thawed(), cuts={}))


@lru_cache(maxsize=16)
def _boxes(problem: Problem, row: Frozen) -> Boxes | None:
    chart = chart_for(unknowns_of(problem), "normal")
    return boxes_of(_cubature(problem, row, "normal", None)) if chart.has_cycles else None


class CubatureRoute(SeveralUnknowns):
    method = "quadrature"

    def _runs(self, data: Observations, rule: Rule, part: int | None, done: Array) -> Iterator[tuple[slice, Cubature]]:
        """Runs of observations. One that is not then `done` comes again in other coordinates, if there are any.

        With a `part`, that leads and only it is asked about.
        """
        unknowns = unknowns_of(self.problem)
        chart = chart_for(unknowns, "normal", first := None if part is None else unknowns.parts[part])
        size = max(1, _PIECES_AT_ONCE // (chart.combinations * 2 ** len([*chart.cuts, *chart.creased][:6])))
        for start, centring in product(
            range(0, len(data.rows) * (chart.combinations <= MOST_PIECES), size), _CENTRINGS
        ):
            run = slice(start, start + size)
            if done[run].all() or (centring == "prior" and not chart_for(unknowns, centring, first).centred_on_priors):
                continue
            cubature = _cubature(self.problem, Frozen.of(data, run), centring, first)
            if growth_of(rule) and len(peaks := cubature.peaks):
                probes, fault = Probes(cubature.space, peaks.centre.T, peaks.piece), np.zeros(cubature.count, np.int8)
                for asked in range(len(unknowns.parts)) if part is None else [part]:
                    fault[cubature.owner[probes.rule_out(rule, asked)]] = Fault.NO_MOMENT
                settle(fault, data, rule.quantity, start)
            yield run, cubature

    def _density(self, data: Observations, row: int, part: int) -> Density:
        """The joint density of one part and of an observation that the grids declined."""
        unknowns, boxes = unknowns_of(self.problem), _boxes(self.problem, Frozen.of(data, slice(row, row + 1)))
        name = unknowns.parts[part]
        return boxes.marginal(name) if boxes else nested_marginal(unknowns, one_row(data, row), name)

    def _nested(self, data: Observations, row: int, rule: Rule, part: int = 0) -> float:
        return _settled(rule.compute(self._density(data, row, part)), data, rule, row)

    def _answers(self, data: Observations, rule: Rule) -> Array:
        unknowns = unknowns_of(self.problem)
        if rule.kind == "log_mass":  # it is asked only to learn whether there is a posterior
            done = np.zeros(len(data.rows), bool)
            for run, cubature in self._runs(data, rule, None, done):
                done[run] = np.isfinite(cubature.log_unit)
            for row in np.flatnonzero(~done).tolist():
                self._nested(data, row, rule)
            return np.zeros((len(data.rows), 1))
        if rule.kind == "mode":
            if len(unknowns.parts) > 1:
                return joint_modes(unknowns, data, lambda level: self._moments(level, rules.MEAN))
            return np.array([self._nested(data, row, rule) for row in range(len(data.rows))]).reshape(-1, 1)
        if rule.kind in ("log_evidence", "mean", "sd"):
            found = self._moments(data, rule)
            found = np.sqrt(np.maximum(np.diagonal(found, axis1=1, axis2=2), 0)) if rule.kind == "sd" else found
            for row, part in np.argwhere(np.isnan(found)):
                found[row, part] = self._nested(data, row, rule, part)
            return found
        if rule.cost and couples_parts(rule.cost, unknowns.components.is_complex):
            optima = [self._least_joint(data, row, rule, rule.cost) for row in range(len(data.rows))]
            return np.reshape(optima, (-1, len(unknowns.parts)))
        return np.stack([self._of_part(data, rule, part) for part in range(len(unknowns.parts))], axis=1)

    def _moments(self, data: Observations, rule: Rule) -> Array:
        """The log evidence, the means or the covariances, with NaN where the grids declined."""
        size, order = len(unknowns_of(self.problem).parts), order_of(rule)
        found = np.full((len(data.rows), *((size,) * order or (1,))), np.nan)
        pairs = list(combinations_with_replacement(range(size), 2)) * (order == 2)
        done = np.zeros(len(data.rows), bool)
        for run, cubature in self._runs(data, rule, None, done):

            def functions(parts: list[Array], rows: Array, centre: Array = cubature.centre) -> list[Array]:
                gaps = [part - centre[place, rows] for place, part in enumerate(parts[: size * order])]
                return gaps + [gaps[i] * gaps[j] for i, j in pairs]

            result = cubature.integrate(functions, wanted=~done[run])
            if (own := np.flatnonzero(result.resolved)).size:
                rows, means, done[run.start + own] = run.start + own, result.means[:, own], True
                if order < 2:
                    found[rows] = (cubature.centre[:, own] + means).T if order else result.log_mass[own, None]
                for (i, j), moment in zip(pairs, means[size:], strict=False):
                    found[rows, i, j] = found[rows, j, i] = moment - means[i] * means[j]
        return found

    def _covariances(self, data: Observations) -> Array:
        unknowns, found = unknowns_of(self.problem), self._moments(data, rules.SD)
        for row in np.flatnonzero(np.isnan(found[:, 0, 0])).tolist():
            if boxes := _boxes(self.problem, Frozen.of(data, slice(row, row + 1))):
                axes = [boxes.names.index(name) for name in unknowns.parts]
                found[row] = boxes.cov[np.ix_(axes, axes)]
                continue
            sd = np.array([self._nested(data, row, rules.SD, part) for part in range(len(unknowns.parts))])
            found[row] = np.diag(sd**2)
            for i, j in combinations(np.flatnonzero(sd), 2):
                pair = [unknowns.parts[i], unknowns.parts[j]]
                density, factors = nested_sum(unknowns, one_row(data, row), pair, sd[[i, j]])
                variance = _settled(rules.SD.compute(density), data, rules.SD, row) ** 2
                found[row, i, j] = found[row, j, i] = (variance - np.sum((factors * sd[[i, j]]) ** 2)) / (
                    2 * factors.prod()
                )
        return found

    def _through_marginals(
        self, data: Observations, rule: Rule, part: int, strictness: float, use: Callable[[Array, Density], Array]
    ) -> None:
        """Give every row's density of one part to `use`, which takes the rows too and returns their faults."""
        unknowns, growth = unknowns_of(self.problem), growth_of(rule)
        name, fault = unknowns.parts[part], np.full(len(data.rows), Fault.IMPRECISE, np.int8)
        done = np.zeros(len(data.rows), bool)
        for run, cubature in self._runs(data, rule, part, done) if strictness > 1e-5 else ():
            chart = cubature.space.chart

            def guides(parts: list[Array], rows: Array, centre: Array = cubature.centre[part]) -> list[Array]:
                return [np.exp(growth(parts[part], centre[rows]))] if growth else []

            found = cubature.integrate(
                guides, bool(growth), TOLERANCE * strictness, name in chart.free, wanted=~done[run]
            )
            for grid, accepted in (pair for pair in found.grids if pair[1].any()):
                rows, density = marginal(cubature, grid, accepted, name)
                fault[run.start + rows] = use(run.start + rows, density)
            done[run] = fault[run] != Fault.IMPRECISE
        for row in np.flatnonzero(~done).tolist():
            fault[row] = use(np.array([row]), self._density(data, row, part))[0]
            if fault[row] > Fault.NOT_UNIQUE:
                settle(_proper(fault[[row]]), data, rule.quantity, row)
        if settle(fault, data, rule.quantity):
            warn_of_ties(rule.quantity)

    def _of_part(self, data: Observations, rule: Rule, part: int) -> Array:
        values = np.empty(len(data.rows))
        if rule.kind == "quantile":
            return self._marginal(
                data, part, "quantile", np.arange(len(values)), np.full(len(values), rule.level), rule
            )

        def use(rows: Array, density: Density) -> Array:
            answer = rule.compute(density)
            values[rows] = answer.value
            return answer.faults()

        self._through_marginals(data, rule, part, 1, use)
        return values

    def _marginal(
        self, data: Observations, part: int, what: Query, rows: Array, arguments: Array, rule: Rule = rules.LOG_MASS
    ) -> Array:
        values, tolerance = np.empty(len(rows)), tolerance_for(arguments) if what == "quantile" else SCALAR_TOLERANCE

        def use(own: Array, density: Density) -> Array:
            posterior, asked = Distribution(density, tolerance=tolerance), np.isin(rows, own)
            fault, row, argument = posterior.fault, np.searchsorted(own, rows[asked]), arguments[asked]
            if fault.all() or what == "cdf":
                values[asked] = np.nan if fault.all() else posterior.cdf(row, argument)
                return fault
            found, in_gap = posterior.quantile_and_gap(row, argument)
            values[asked] = found
            np.maximum.at(fault, row[in_gap & (rule.kind == "quantile")], Fault.NOT_UNIQUE)
            if isinstance(density, Tabulated):  # in a valley, a table's slight error moves a quantile far
                steepness = posterior.pdf(row, found) * np.maximum(np.abs(found), posterior.spread[row])
                np.maximum.at(
                    fault, row[(steepness < np.minimum(argument, 1 - argument) / 50) & ~in_gap], Fault.IMPRECISE
                )
            return fault

        self._through_marginals(data, rule, part, tolerance / SCALAR_TOLERANCE, use)
        return values

    def _least_joint(self, data: Observations, row: int, rule: Rule, cost: Cost) -> Array:
        """Draws show whether the cost splits over the parts, and if not, roughly where its optimum lies."""
        components, importance = unknowns_of(self.problem).components, importance_for(self.problem, data, row, False)
        few, alone = importance.sample.thinned(4096), one_row(data, row)
        if costs := components.separate(cost, lambda: few.values):
            return np.hstack([self._of_part(alone, rules.optimum_of(own), part) for part, own in enumerate(costs)])
        whole, spread = components.on_parts(cost), spread_of(few)
        require_cost(importance, data, row, rule)
        start = search(few, whole, cost.label, 0.01).value
        hessian = rough_hessian(few.values, few.weights, whole, start, spread)
        found = settle_estimate(
            _cubature(self.problem, Frozen.of(data, slice(row, row + 1)), "normal", None), whole, start, spread, hessian
        )
        if found is None:
            raise PrecisionError(
                f"The {rule.quantity} could not be minimised to 1e-8 for the {data.describe(row)}: the cost or the "
                f"posterior has a jump or a slanted kink. {TOO_ROUGH}"
            )
        return found


def _proper(fault: Array) -> Array:
    """Every prior integrates to 1, so an infinite nested integral only shows that an inner one lost its digits."""
    return np.where(fault == Fault.IMPROPER, Fault.IMPRECISE, fault)


def _settled(answer: Answer, data: Observations, rule: Rule, row: int) -> float:
    if settle(_proper(answer.faults()), data, rule.quantity, row):
        warn_of_ties(rule.quantity)
    return answer.value[0]
