"""The least favourable prior, and the rule that holds out against it."""

from collections.abc import Callable
from typing import TypeVar

import numpy as np

from estimo.errors import PrecisionError
from estimo.inputs import Array
from estimo.lazy import optimize, special

T = TypeVar("T")
_MOST_ROUNDS, _ACCURACY = 400, 1e-9
_FAINT = 1e-13
"""A hypothesis with no weight keeps this much, so that it is still decided where no other is likely."""


def least_favourable(
    respond: Callable[[Array], tuple[T, Array, float]], count: int, is_smooth: bool
) -> tuple[Array, list[tuple[float, T]]]:
    """The prior, and rules with their chances. `respond` gives a prior's Bayes rule, its risks and their error.

    No rule's worst risk is below any prior's Bayes risk, so the search ends when the two meet.
    """
    tried: list[tuple[Array, T, Array]] = []
    errors: list[float] = []

    def risks_at(priors: Array) -> Array:
        rule, risks, error = respond(np.maximum(priors, _FAINT))
        tried.append((priors, rule, risks))
        errors.append(error)
        return risks

    def equalise(start: Array) -> None:
        """Where risks move smoothly with the prior, those of all the hypotheses that count are equal."""
        if len(active := np.flatnonzero(start > 1e-6)) > 1:

            def gaps(log_odds: Array) -> Array:
                risks = risks_at(np.bincount(active, special.softmax(np.r_[0, log_odds - 1]), count))[active]
                return (risks[1:] - risks[0]) / (np.abs(risks).max() or 1)

            options = {
                "xtol": 1e-12 if is_smooth else 1e-3,
                "maxfev": 10 * len(active),
                "eps": 1e-12 if is_smooth else 1e-2,
            }
            optimize.root(gaps, 1 + np.log(start[active[1:]] / start[active[0]]), options=options)

    risks_at(priors := np.full(count, 1 / count))
    if np.ptp(tried[0][2]) > errors[0]:
        equalise(priors)
    is_polished = False
    for _ in range(_MOST_ROUNDS):
        risks = np.array([entry[2] for entry in tried])
        floors, ceilings = np.array([entry[0] @ entry[2] for entry in tried]), risks.max(axis=1)
        best, single = int(floors.argmax()), int((ceilings - floors).argmin())
        slack = _ACCURACY * np.abs(risks[best]).max() + errors[best] / 4
        if ceilings[single] - floors[single] <= slack:
            return tried[single][0], [(1.0, tried[single][1])]
        chances, priors, value = _matrix_game(risks, floors[best], np.abs(risks[best]).max() or 1)
        if value - floors[best] > slack:
            risks_at(priors)
        elif is_polished:
            return tried[best][0], [(chance, entry[1]) for chance, entry in zip(chances, tried, strict=True) if chance]
        else:
            equalise(tried[best][0])
            is_polished = True
    raise PrecisionError("The least favourable prior could not be found.")


def _matrix_game(risks: Array, level: float, unit: float) -> tuple[Array, Array, float]:
    """The best mixture of some rules, the worst prior for it, and its greatest risk."""
    rules, count = risks.shape
    found = optimize.linprog(
        np.r_[np.zeros(rules), 1],
        np.column_stack([np.minimum((risks.T - level) / unit * 1e3, 1e12), -np.ones(count)]),
        np.zeros(count),
        np.r_[np.ones(rules), 0][None],
        [1],
        [(0, None)] * rules + [(None, None)],
    )
    if not found.success:
        raise PrecisionError("The least favourable prior could not be found: the risks differ too much in size.")
    chances, priors = (np.maximum(part, 0) for part in (found.x[:-1], -found.ineqlin.marginals))
    return chances / chances.sum(), priors / priors.sum(), float((chances @ risks).max() / chances.sum())
