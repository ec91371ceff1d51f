"""Rules: each turns a batch of posterior densities into one number for each."""

from collections.abc import Callable
from functools import partial
from typing import NamedTuple

from estimo.costs import Cost
from estimo.engines.quadrature.density import Answer, Density
from estimo.engines.rules import risk, summaries, window
from estimo.engines.symbolic import ROWS_AT_ONCE


class Rule(NamedTuple):
    quantity: str
    """What messages call the answer, or the moment that it rests on."""
    compute: Callable[[Density], Answer]
    rows_at_once: int = ROWS_AT_ONCE


MEAN = Rule("posterior mean", summaries.mean)
MODE = Rule("posterior mode", summaries.mode)
SD = Rule("posterior variance", summaries.sd)
LOG_EVIDENCE = Rule("evidence", summaries.log_evidence)
LOG_MASS = Rule("posterior", summaries.log_mass)


def quantile(q: float) -> Rule:
    return Rule("posterior median" if q == 0.5 else f"posterior {q:g}-quantile", partial(summaries.quantile, q))


def optimum_of(cost: Cost) -> Rule:
    """The rule that minimises the posterior's expected cost."""
    expected = f"expected cost {cost}"
    match cost.kind:
        case "squared":
            return MEAN
        case "absolute":
            return quantile(0.5)
        case "pinball":
            return quantile(cost.parameter)
        case "relative":
            return Rule("posterior mean of 1/s², on which the relative cost rests,", summaries.relative)
        case "cross_entropy":
            return Rule(expected, summaries.probability)
        case "linex":
            return Rule(expected, partial(summaries.linex, cost.parameter))
        case "huber":
            return Rule(expected, partial(summaries.huber, cost.parameter))
        case "hit_or_miss":
            return Rule(expected, partial(window.best_window, cost.parameter), 256)
    return Rule(expected, partial(risk.least_risk, cost), 32)
