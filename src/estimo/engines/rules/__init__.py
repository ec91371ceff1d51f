"""Rules: each turns a batch of posterior densities into one number for each."""

from collections.abc import Callable
from functools import partial
from typing import Literal, NamedTuple

from estimo.costs import Cost
from estimo.engines.quadrature.density import Answer, Density
from estimo.engines.rules import risk, summaries, window
from estimo.engines.symbolic import ROWS_AT_ONCE


class Rule(NamedTuple):
    kind: Literal["mean", "mode", "sd", "quantile", "log_evidence", "log_mass", "cost"]
    """What is asked, for routes that do not go through `compute`."""
    quantity: str
    """What messages call the answer, or the moment that it rests on."""
    compute: Callable[[Density], Answer]
    rows_at_once: int = ROWS_AT_ONCE
    level: float = 0.5
    """Of a quantile."""
    cost: Cost | None = None
    is_plain: bool = False
    """Whether its kind says all, so that the kernel can answer."""


MEAN = Rule("mean", "posterior mean", summaries.mean, is_plain=True)
MODE = Rule("mode", "posterior mode", summaries.mode, is_plain=True)
SD = Rule("sd", "posterior variance", summaries.sd, is_plain=True)
LOG_EVIDENCE = Rule("log_evidence", "evidence", summaries.log_evidence, is_plain=True)
LOG_MASS = Rule("log_mass", "posterior", summaries.log_mass, is_plain=True)


def quantile(q: float) -> Rule:
    quantity = "posterior median" if q == 0.5 else f"posterior {q:g}-quantile"
    return Rule("quantile", quantity, partial(summaries.quantile, q), level=q, is_plain=1e-4 <= q <= 1 - 1e-4)


def optimum_of(cost: Cost) -> Rule:
    """The rule that minimises the posterior's expected cost."""
    rule = Rule("cost", f"expected cost {cost}", partial(risk.least_risk, cost), cost=cost)
    match cost.kind:
        case "squared":
            return MEAN
        case "absolute":
            return quantile(0.5)
        case "pinball":
            return quantile(cost.parameter)
        case "relative":
            quantity = "posterior mean of 1/s², on which the relative cost rests,"
            return rule._replace(quantity=quantity, compute=summaries.relative)
        case "cross_entropy":
            return rule._replace(compute=summaries.probability)
        case "linex":
            return rule._replace(compute=partial(summaries.linex, cost.parameter))
        case "huber":
            return rule._replace(compute=partial(summaries.huber, cost.parameter))
        case "hit_or_miss":
            return rule._replace(compute=partial(window.best_window, cost.parameter), rows_at_once=256)
    return rule._replace(rows_at_once=32)
