"""The closed forms of a detector. Importing this loads SymPy."""

from collections.abc import Iterator
from contextlib import suppress
from typing import TYPE_CHECKING, Any

import numpy as np
import sympy as sp

from estimo.engines.decision.policies import Written
from estimo.engines.decision.quadratic import FormJudge
from estimo.engines.exact.decisions import ExactDecisions, form_tails
from estimo.engines.exact.literals import exact_number, rational
from estimo.engines.exact.patience import within_limit
from estimo.errors import EstimoError, NoClosedForm, PrecisionError
from estimo.models.expression import number

if TYPE_CHECKING:
    from estimo.detect.detector import Detector


def derive(detector: "Detector") -> dict[str, Any]:
    """Those that are found within the time limit, and agree with the numbers."""
    found: dict[str, Any] = {}
    numbers = detector._table_of_errors, detector._zones  # on this thread, and outside the limit

    def work() -> None:
        for route in (_from_densities, _from_form):
            with suppress(EstimoError):
                for name, formula in route(detector) if "confusion" not in found else ():
                    found[name] = formula

    with suppress(NoClosedForm):
        within_limit(work)
    found, (mass, error, _) = dict(found), numbers[0]
    if not ("confusion" in found and _agrees(found["confusion"], mass, error)):
        return {name: found[name] for name in ("statistic",) if name in found}
    if detector._is_binary:
        found |= {"pfa": found["confusion"][1, 0], "pd": found["confusion"][1, 1], "pm": found["confusion"][0, 1]}
    with suppress(PrecisionError):
        if "risk" in found and not _agrees([found["risk"]], *detector._risk[:2]):
            del found["risk"]
    return found


def _agrees(formulas: Any, values: Any, errors: Any) -> bool:
    exact = np.array([complex(formula.evalf(30, maxn=1500)) for formula in formulas])
    return bool((np.abs(exact - np.ravel(values)) <= 2 * np.ravel(errors) + 1e-7 * np.abs(exact) + 1e-300).all())


def _risk(detector: "Detector", confusion: Any) -> Iterator[tuple[str, Any]]:
    if (matrix := detector._costs.matrix) is not None:
        priors = _priors(detector.hypotheses.priors)
        if detector.rule == "minimax":  # it is the same under every hypothesis that has weight
            priors = [int(h == detector.priors.argmax()) for h in range(len(priors))]
        terms = (rational(cost) * priors[h] * confusion[d, h] for (d, h), cost in np.ndenumerate(matrix))
        yield "risk", sp.expand_mul(sp.Add(*terms))


def _priors(values: Any) -> list[Any]:
    """Simple fractions, where the numbers are those but for their last digit."""
    simple = [sp.Rational(value).limit_denominator(1000) for value in values]
    return simple if np.allclose(np.array(simple, float), values, 1e-14, 0) else [rational(value) for value in values]


def _from_densities(detector: "Detector") -> Iterator[tuple[str, Any]]:
    exact, costs, first = ExactDecisions(detector._rivals), detector._costs, detector._first
    if detector._rivals.count == 2:
        yield "statistic", exact.log_ratio()
    entries = [[entry.formula for entry in row] for row in costs.entries]
    entries = entries if costs.matrix is None else [[number(cost) for cost in row] for row in costs.matrix]
    priors = [sp.S.One] * len(detector.priors) if detector.rule == "ml" else _priors(detector.priors)
    if len(detector._deciders) > 1 or (detector.rule == "minimax" and not detector._goal):
        raise NoClosedForm("the least favourable prior is known only in numbers")
    if detector._goal or (detector._zones and detector._zones[0].is_counted):
        goal = [exact_number(number(part)) for part in detector._goal or ()]
        shares, more = exact.of_zones(detector._zones, goal)
        yield from more.items()
    elif isinstance(first.policy, Written):
        shares = exact.of_rule(first.written, costs.decisions)
    else:
        shares = exact.of_least_cost(entries, priors)
    if detector.threshold is not None and not detector._goal and np.isfinite(detector.threshold):
        d, e = (int(odds.argmax()) for odds in first.policy.table[[0, 2]])
        gaps = [exact_number(entries[e][h]) - exact_number(entries[d][h]) for h in (0, 1)]  # type: ignore[arg-type]
        yield "threshold", sp.log(-priors[0] * gaps[0] / (priors[1] * gaps[1]))
    yield "regions", exact.sets(shares)
    yield "confusion", (confusion := exact.confusion(shares))
    yield from _risk(detector, confusion)
    if costs.matrix is None:
        yield "risk", exact.risk(shares, entries, _priors(detector.priors))


def _from_form(detector: "Detector") -> Iterator[tuple[str, Any]]:
    judge, steps = detector._first.judge, detector._steps
    if isinstance(judge, FormJudge) and steps and detector.threshold is not None:
        tails = sp.Matrix([form_tails(form, detector.threshold - judge.origin) for form in judge.forms]).T
        yield "confusion", (confusion := sp.ImmutableMatrix(sp.Matrix(steps.table[::2].T.astype(int)) * tails))
        yield from _risk(detector, confusion)
