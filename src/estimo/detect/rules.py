"""The rules of decision.

Each takes `method`, to force "gaussian", "exact", "quadrature" or "montecarlo" for the error probabilities, and the
`trials` and the `seed` of the last.
"""

from functools import partial
from typing import Any

import numpy as np

from estimo.detect.decider import Decider
from estimo.detect.detector import Detector
from estimo.detect.functions import Costs, Function
from estimo.engines.decision.choice import Means, choose_judge
from estimo.engines.decision.games import least_favourable
from estimo.engines.decision.judges import Goal
from estimo.engines.decision.policies import Likeliest, Policy, Steps, Weighing, Written, lower_envelope
from estimo.engines.decision.rivals import Rivals
from estimo.engines.problems.base import Observations
from estimo.errors import ModelError, PrecisionError
from estimo.hypotheses import Hypotheses, rivals_of
from estimo.inputs import Array, as_probability
from estimo.lazy import special
from estimo.models.expression import number, symbol


def bayes(
    hypotheses: Hypotheses, costs: Any, *, method: str | None = None, trials: int | None = None, seed: Any = 0
) -> Detector:
    """The rule of least mean cost. costs[decision][hypothesis] is a number, a formula in the observation or a function.

    There may be more or fewer decisions than hypotheses. Of equally good decisions, the first is taken.
    """
    return _least_cost(hypotheses, "bayes", costs, Means(method, trials, seed))


def map(hypotheses: Hypotheses, *, method: str | None = None, trials: int | None = None, seed: Any = 0) -> Detector:
    """The most probable hypothesis, which gives the least probability of an error."""
    return _least_cost(hypotheses, "map", None, Means(method, trials, seed))


def ml(hypotheses: Hypotheses, *, method: str | None = None, trials: int | None = None, seed: Any = 0) -> Detector:
    """The hypothesis of greatest likelihood. The priors count only in its risk."""
    return _least_cost(hypotheses, "ml", None, Means(method, trials, seed))


def neyman_pearson(
    hypotheses: Hypotheses, pfa: float, *, method: str | None = None, trials: int | None = None, seed: Any = 0
) -> Detector:
    """The rule that detects most at a false-alarm probability. It draws lots where nothing else meets that exactly."""
    rivals, means = rivals_of(hypotheses), Means(method, trials, seed).checked()
    if rivals.count != 2:
        raise ModelError(f"A Neyman-Pearson rule needs two hypotheses, not {rivals.count}. Use bayes or minimax.")
    goal = Goal(1, 0, pfa := as_probability(pfa, "pfa", "1e-6"))
    found = Detector(hypotheses, "neyman_pearson", [(1, _meeting(goal, rivals, means))], Costs(None, rivals), goal=goal)
    mass, error, is_resolved = (part[1, 0] for part in found._table_of_errors)
    if not (is_resolved and abs(mass - pfa) <= error + 1e-3 * pfa):
        hint = "More trials= may do it." if found.method == "montecarlo" else "It is finer than the numbers near it."
        raise PrecisionError(f"The threshold for pfa = {pfa:g} cannot be resolved. {hint}")
    return found


def minimax(
    hypotheses: Hypotheses, costs: Any = None, *, method: str | None = None, trials: int | None = None, seed: Any = 0
) -> Detector:
    """The rule whose mean cost is least under the worst hypothesis. Its `priors` are the least favourable."""
    rivals, means = rivals_of(hypotheses), Means(method, trials, seed).checked()
    stated = Costs(costs, rivals)
    if (c := stated.matrix) is not None and c.shape == (2, 2) and c[1, 0] > c[0, 0] and c[0, 1] > c[1, 1]:
        goal = Goal(c[1, 0] - c[0, 0], c[0, 1] - c[1, 1], c[1, 1] - c[0, 0])
        decider = _meeting(goal, rivals, means)
        assert isinstance(decider.policy, Steps)
        log_odds = np.log(goal.false_alarm / goal.miss) - decider.policy.levels[0] - decider.origin
        if not -goal.miss < goal.offset < goal.false_alarm:  # one hypothesis is the worse whatever is decided
            log_odds = np.inf * goal.offset
        return Detector(hypotheses, "minimax", [(1, decider)], stated, special.expit([-log_odds, log_odds]), goal)
    with np.errstate(all="ignore"):
        is_exact = (
            Decider(rivals, least_cost_policy(stated, np.arange(rivals.count) + 1.0), means).known_law is not None
        )
        judge = None if is_exact else choose_judge(rivals, means, c is not None and rivals.count == 2, is_repeated=True)

        def respond(priors: Array) -> tuple[Decider, Array, float]:
            decider = Decider(rivals, least_cost_policy(stated, priors, judge.origin if judge else 0.0), means, judge)
            return decider, *_risks(decider, stated)

        priors, deciders = least_favourable(respond, rivals.count, is_smooth=not judge or judge.method != "montecarlo")
    return Detector(hypotheses, "minimax", deciders, stated, priors)


def evaluate(
    hypotheses: Hypotheses,
    rule: Any,
    costs: Any = None,
    *,
    method: str | None = None,
    trials: int | None = None,
    seed: Any = 0,
) -> Detector:
    """A rule of your own, with the same figures as the optimal ones.

    It is a formula such as "mean(x) > 0.5", a vectorised function from observations to decisions, or a detector that
    was designed for other hypotheses.
    """
    rivals, means = rivals_of(hypotheses), Means(method, trials, seed).checked()
    stated = Costs(costs, rivals)
    if isinstance(rule, Detector):
        return Detector(hypotheses, "written", _borrowed(rule, rivals, stated, means), stated, written=rule)
    function = Function(rule, rivals, "The rule")
    policy = Written(
        partial(_checked, function, stated.decisions), np.eye(stated.decisions), function.in_x, function.comparisons
    )
    return Detector(
        hypotheses, "written", [(1, Decider(rivals, policy, means, formula=function.formula))], stated, written=rule
    )


def _least_cost(hypotheses: Hypotheses, rule: str, costs: Any, means: Means) -> Detector:
    rivals = rivals_of(hypotheses)
    stated = Costs(costs, rivals)
    policy = least_cost_policy(stated, np.ones(rivals.count) if rule == "ml" else hypotheses.priors)
    return Detector(hypotheses, rule, [(1, Decider(rivals, policy, means.checked()))], stated)


def least_cost_policy(costs: Costs, priors: Array, origin: float = 0.0) -> Policy:
    if costs.matrix is None or len(priors) > 2:
        return (Likeliest if costs.counts_errors else Weighing)(costs, priors, np.eye(costs.decisions), costs.formulas)
    levels, table = lower_envelope((costs.matrix - costs.matrix.min(axis=0)) * priors)
    return Steps(levels - origin, table)


def _meeting(goal: Goal, rivals: Rivals, means: Means) -> Decider:
    with np.errstate(all="ignore"):
        judge = choose_judge(rivals, means, by_ratio=True)
        return Decider.of(judge.solve(goal), judge, means)


def _risks(decider: Decider, costs: Costs) -> tuple[Array, float]:
    """The mean cost under each hypothesis, and the greatest error in one."""
    if costs.matrix is None:
        judge, each = decider.judge, np.eye(decider.rivals.count)
        risks, errors = np.transpose([judge.mean_cost(decider.policy, costs, own, costs.formulas) for own in each])
        return risks, errors.max()
    per_label, (mass, error, _) = decider.policy.table @ costs.matrix, decider.tally
    return (per_label * mass).sum(axis=0), (np.abs(per_label) * error).sum(axis=0).max()


def _checked(function: Function, count: int, rows: Array) -> Array:
    values = function(rows)
    for row in np.flatnonzero(~((values >= 0) & (values < count) & (values % 1 == 0)))[:1]:
        raise ModelError(
            f"The rule gives {values[row]:g} at the observation {rows[row].squeeze()}, but a decision is a whole "
            f"number from 0 to {count - 1}. For more decisions than hypotheses, give costs a row for each."
        )
    return values.astype(np.intp)


def _labels(decider: Decider, rows: Array) -> Array:
    return decider.labels(Observations(rows, (len(rows),), False))


def _borrowed(other: Detector, rivals: Rivals, costs: Costs, means: Means) -> list[tuple[float, Decider]]:
    if not np.array_equal(other._rivals.is_complex, rivals.is_complex) or other._costs.decisions != costs.decisions:
        raise ModelError("The detector must take the same observation, and have as many decisions as costs has rows.")
    ends = {end for zone in other._zones or () for end in zone[:2] if np.isfinite(end)}
    edges = [symbol("x") < number(end) for end in sorted(ends)]
    return [
        (chance, Decider(rivals, Written(partial(_labels, decider), decider.policy.table, edges), means))
        for chance, decider in other._deciders
    ]
