"""An assessment in closed form. Importing this loads SymPy."""

from collections.abc import Callable, Mapping
from contextlib import suppress
from typing import Any

import numpy as np
import sympy as sp

from estimo.assessment.candidates import read_formulas
from estimo.assessment.figures import Assessment, Figures
from estimo.costs import Cost
from estimo.engines.exact.closed import ClosedForm
from estimo.engines.exact.estimators import as_text
from estimo.engines.exact.figures import ExactFigures
from estimo.engines.exact.patience import within_limit
from estimo.engines.exact.witnesses import Point
from estimo.engines.expectation.experiment import with_constants
from estimo.engines.problems.text import TextProblem
from estimo.errors import EstimoError, NoClosedForm
from estimo.estimate.estimator import Estimator
from estimo.inputs import Array
from estimo.model import Model, problem_of
from estimo.models.estimators import formula_text
from estimo.models.specification import shown

_CHECKED_LENGTH = 32
InNumbers = Callable[[Any, Mapping[str, Any], int | None], Assessment]
"""From an estimator, true values and a length."""


def closed_figures(
    est: Any, model: Model, cost: Cost, at: Mapping[str, Array], n: int | None, in_numbers: InNumbers
) -> tuple[Figures, Assessment]:
    """The figures as SymPy expressions, and one of the assessments in numbers against which they were checked."""
    problem = as_text(problem_of(model))
    problem.require_evidence()
    if any(value.dtype.kind == "c" for value in at.values()):
        raise NoClosedForm("the model is complex")
    estimator = _symbolic(est, problem)
    # Only parameters stay symbols until the end, since the bound takes derivatives in them.
    single = {
        name: value.item()
        for name, value in at.items()
        if problem.spec.members.get(name) == (name,) and value.size == 1
    }
    if others := {name: value for name, value in at.items() if name not in single}:
        problem = TextProblem(with_constants(problem.spec, others), problem.target_names, problem.observed)
    # A formula holds for every length, and a short record checks it sooner.
    short = n if n is None or n <= _CHECKED_LENGTH or problem.spec.lengths else _CHECKED_LENGTH

    def derive() -> list[tuple[list[str], ClosedForm]]:
        found = ExactFigures(problem, estimator, cost, single)
        return [found.at(single, length) for length in dict.fromkeys([short, n])]

    forms, seen = within_limit(derive), dict[Any, Assessment]()

    def numeric(_: TextProblem, point: Point) -> tuple[Any, Any]:
        truth = _parameters(problem, point) | dict(at)
        if (key := tuple((name, np.asarray(value).tobytes()) for name, value in truth.items())) not in seen:
            length = short or (point.length if problem.has_record else None)
            if isinstance(est, Estimator):
                with suppress(EstimoError):  # its formula has had its own check, and is quicker
                    seen[key] = in_numbers(est.formula, truth, length)
            if key not in seen:
                seen[key] = in_numbers(est, truth, length)
        values, errors = (
            np.ravel(
                [np.full(len(problem.targets), np.nan if part[name] is None else part[name]) for name in forms[0][0]]
            )
            for part in (seen[key].figures, seen[key].error)
        )
        return np.where(np.isfinite(errors), values, np.nan), 2 * errors

    forms[0][1].checked(numeric, draws=False)
    names, closed = forms[-1]
    rows = zip(names, np.array(closed.formulas, object).reshape(len(names), -1), strict=True)
    found = {name: sp.ImmutableMatrix(row) if problem.is_vector else row[0] for name, row in rows}
    checked = next(iter(seen.values()))
    return Figures(
        **{
            name: value
            for name, value in found.items()
            if checked.figures[name] is not None or name not in ("crb", "efficiency")
        }
    ), checked


def _symbolic(est: Any, problem: TextProblem) -> Any:
    closed: ClosedForm | None = None
    if isinstance(est, Estimator):
        own = problem_of(est.model)
        formula, closed = est._derived()
        if (own.observed, len(own.labels)) != (problem.observed, len(problem.labels)):
            raise NoClosedForm("the estimator is for other variables")
        unknown = (name for name in problem.spec.members if name not in problem.observed)
        if est.rule == "ml" and formula.has(*map(sp.Symbol, unknown)):
            raise NoClosedForm(
                "ml also estimates other parameters. If they are known, use constants or assess est.formula"
            )
        est = formula
    if (text := formula_text(est)) is None:
        raise NoClosedForm("the estimator is a Python function")
    return closed or read_formulas(text, problem, problem.labels)


def _parameters(problem: TextProblem, point: Point) -> dict[str, Any]:
    spec = problem.spec
    free = (name for name in point.values if shown(name) in spec.members and name not in spec.definitions)
    return {
        shown(name): point.values[name][0 if name in spec.groups else (0, 0)] for name in free if name not in spec.kinds
    }
