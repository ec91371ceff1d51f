"""The route by importance sampling, which states its error."""

from functools import lru_cache

import numpy as np

from estimo.costs import absolute, couples_parts, pinball
from estimo.engines import rules
from estimo.engines.batches import settle
from estimo.engines.problems.base import Observations, Problem
from estimo.engines.quadrature.density import Fault
from estimo.engines.quadrature.distribution import ACCURACY
from estimo.engines.routes.base import Query
from estimo.engines.routes.scalar import ScalarRoute
from estimo.engines.routes.several import Frozen, SeveralUnknowns, one_row
from estimo.engines.rules import Rule
from estimo.engines.vector.decisions import Decision, decide, spread_of, summarised
from estimo.engines.vector.importance import MOST_PARETO, Importance, pareto_k, tail_power
from estimo.engines.vector.modes import joint_modes
from estimo.engines.vector.nested import integrals_needed
from estimo.engines.vector.sampled_modes import sampled_mode
from estimo.engines.vector.tails import growth_of, log_size
from estimo.engines.vector.unknowns import unknowns_of
from estimo.errors import NoEstimate, PrecisionError
from estimo.inputs import Array
from estimo.models.joint import MOST_INTEGRALS

_FEWEST_BEYOND = 32
"""Draws beyond a quantile."""
_ADVICE = "Rescale or reparametrise the model, or use a Markov chain sampler and give its draws to es.estimate.bayes."


@lru_cache(maxsize=6)
def _importance(problem: Problem, row: Frozen) -> Importance:
    return Importance(unknowns_of(problem), row.thawed())


def importance_for(problem: Problem, data: Observations, row: int, checked: bool = True) -> Importance:
    if hidden := unknowns_of(problem).hidden(one_row(data, row)):
        settle(rules.LOG_MASS.compute(hidden).fault, data, "posterior", row)
    importance = _importance(problem, Frozen.of(data, slice(row, row + 1)))
    if importance.log_mass == -np.inf:
        settle(np.array([Fault.IMPOSSIBLE]), data, "posterior", row)
    return _checked(importance, data, row) if checked else importance


def _at(data: Observations, row: int) -> str:
    return f" for the {data.describe(row)}" if data.rows.shape[1] else ""


def _checked(importance: Importance, data: Observations, row: int) -> Importance:
    if complaint := importance.complaint:
        raise PrecisionError(
            f"Monte Carlo cannot be trusted with the posterior{_at(data, row)}: {complaint}. {_ADVICE}"
        )
    return importance


def require_cost(importance: Importance, data: Observations, row: int, rule: Rule) -> None:
    """Refuse a rule whose expectation is infinite, or too nearly so for draws to tell."""
    space, sample, cost = importance.space, importance.sample, rule.cost
    if not (growth := growth_of(rule)):
        return
    components, names = space.chart.unknowns.components, space.chart.unknowns.parts
    typical = np.median(sample.thinned(255).values, axis=0)
    if cost and couples_parts(cost, components.is_complex):
        whole = components.on_parts(cost)
        sizes = {"the cost": log_size(whole(sample.values, typical))}
        far = importance.probes.diverge(lambda s: log_size(whole(np.stack(np.broadcast_arrays(*s), -1), typical)))
        is_infinite = bool(far.any())
    else:
        bounded = {*space.chart.listed, *(step.name for step in space.chart.steps if step.is_bounded)}
        parts = [part for part, name in enumerate(names) if cost or name not in bounded]
        sizes = {names[part]: growth(sample.values[:, part], typical[part]) for part in parts}
        is_infinite = any(importance.probes.rule_out(rule, part).any() for part in parts)
    settle(np.array([Fault.NO_MOMENT * is_infinite]), data, rule.quantity, row)
    for name, log in sizes.items() if space.size else ():
        log = np.where(sample.weights > 0, np.fmax(log, -1e300), -1e300)
        if tail_power(sample, log) < 1.15:
            raise NoEstimate(
                f"The {rule.quantity} does not exist{_at(data, row)}, or rests on a tail of {name} that is too heavy "
                "for Monte Carlo to tell. The median (mad) always exists."
            )
        if (k := pareto_k(np.exp(log - log.max()) * sample.weights, 0.03)) > MOST_PARETO:
            raise PrecisionError(
                f"Monte Carlo cannot be trusted with the {rule.quantity}{_at(data, row)}: it rests on a few draws of "
                f"{name} (Pareto k = {k:.2f}, above {MOST_PARETO}). The median (mad) does not."
            )


class MonteCarloRoute(SeveralUnknowns):
    method = "montecarlo"

    def _decide(self, data: Observations, row: int, rule: Rule) -> Decision:
        unknowns, importance = unknowns_of(self.problem), importance_for(self.problem, data, row)
        sample, parts = importance.sample, range(len(unknowns.parts))
        require_cost(importance, data, row, rule)
        match rule.kind:
            case "log_mass" | "log_evidence":
                return Decision(np.array([importance.log_mass]), lambda: np.array([importance.log_mass_stderr]))
            case "mode":
                return sampled_mode(importance)
            case "mean" | "sd":
                return summarised(sample, [getattr(sample, rule.kind)(part) for part in parts])
        cost = rule.cost or (absolute if rule.level == 0.5 else pinball(rule.level))
        decision = decide(sample, cost, unknowns.components, 1e-3)
        for part in parts if rule.kind == "quantile" else ():
            self._require_draws_beyond(importance, part, decision.value[[part]], data, row)
        return decision

    def _require_draws_beyond(
        self, importance: Importance, part: int, values: Array, data: Observations, row: int
    ) -> None:
        sample = importance.sample
        drawn = sample.values[sample.weights > 0, part]
        fewest = min((drawn <= values.min()).sum(), (drawn >= values.max()).sum())
        if fewest < _FEWEST_BEYOND and unknowns_of(self.problem).parts[part] not in importance.space.chart.listed:
            raise PrecisionError(f"The quantile is too far out{_at(data, row)}: only {fewest} draws lie beyond it.")

    def _exact_modes(self, data: Observations, rule: Rule) -> Array | None:
        """A mode needs no draws unless something must be integrated out numerically."""
        unknowns = unknowns_of(self.problem)
        if rule.kind != "mode" or integrals_needed(unknowns):
            return None
        if len(unknowns.names) > 1:
            return joint_modes(unknowns, data)
        return np.reshape(ScalarRoute(self.problem).apply(data, rule), (-1, 1))

    def _width(self, rule: Rule) -> int:
        return 1 if rule.kind in ("log_mass", "log_evidence") else len(unknowns_of(self.problem).parts)

    def _answers(self, data: Observations, rule: Rule) -> Array:
        if (modes := self._exact_modes(data, rule)) is not None:
            return modes
        return np.reshape(
            [self._decide(data, row, rule).value for row in range(len(data.rows))], (-1, self._width(rule))
        )

    def error(self, data: Observations, rule: Rule) -> Array:
        errors = np.empty((len(data.rows), self._width(rule)))
        with np.errstate(all="ignore"):
            modes = self._exact_modes(data, rule)
            for row in range(len(data.rows)):
                sample = importance_for(self.problem, data, row, modes is None).sample
                if modes is None:
                    value, stderr = self._decide(data, row, rule)
                    errors[row] = sample.coverage * stderr() + 1e-12 * np.abs(value)
                else:
                    errors[row] = ACCURACY * np.maximum(np.abs(modes[row]), spread_of(sample.thinned(512)))
            return self._shaped(errors, data, rule, are_sizes=True)

    def _covariances(self, data: Observations) -> Array:
        found = np.empty((len(data.rows), *[self._width(rules.SD)] * 2))
        for row in range(len(data.rows)):
            require_cost(importance := importance_for(self.problem, data, row), data, row, rules.SD)
            found[row] = np.cov(importance.sample.values.T, aweights=importance.sample.weights, ddof=0)
        return found

    def _marginal(self, data: Observations, part: int, what: Query, rows: Array, arguments: Array) -> Array:
        values = np.empty(len(rows))
        for row in np.unique(rows):
            importance, asked = importance_for(self.problem, data, row), rows == row
            if what == "quantile":
                values[asked] = importance.sample.quantile(part, arguments[asked])
                self._require_draws_beyond(importance, part, values[asked], data, row)
            else:
                values[asked] = importance.sample.cdf(part, arguments[asked])
        return values

    def _log_joint(self, data: Observations, rows: Array, places: list[Array]) -> Array:
        unknowns = unknowns_of(self.problem)
        if integrals_needed(unknowns) <= MOST_INTEGRALS and not unknowns.hidden(data):
            return super()._log_joint(data, rows, places)
        logs = np.empty(len(rows))
        for at, row in enumerate(rows):
            given = {name: place[[at]] for name, place in zip(unknowns.parts, places, strict=True)}
            logs[at] = _checked(Importance(unknowns, one_row(data, row), given), data, row).log_mass
        return logs
