"""An assessment in closed form. Importing this loads SymPy."""

from collections.abc import Callable, Mapping
from typing import Any

import numpy as np
import sympy as sp

from estimo.assessment.candidates import formula_text, read_formulas
from estimo.assessment.figures import Assessment, Figures
from estimo.costs import Cost
from estimo.engines.exact import figures
from estimo.engines.exact.closed import ClosedForm
from estimo.engines.exact.estimators import as_text
from estimo.engines.exact.patience import within_limit
from estimo.engines.exact.witnesses import Point
from estimo.engines.expectation.experiment import with_constants
from estimo.engines.problems.text import TextProblem
from estimo.errors import NoClosedForm
from estimo.estimate.estimator import Estimator
from estimo.inputs import Array
from estimo.model import Model, problem_of
from estimo.models.specification import shown

InNumbers = Callable[[Any, Mapping[str, Any], int | None], Assessment]
"""From an estimator, true values and a length."""


def closed_figures(
    est: Any, model: Model, cost: Cost, at: Mapping[str, Array], n: int | None, in_numbers: InNumbers
) -> tuple[Figures, Assessment]:
    """The figures as SymPy expressions, and one of the assessments in numbers against which they were checked."""
    problem = as_text(problem_of(model))
    if any(value.dtype.kind == "c" for value in at.values()):
        raise NoClosedForm("the model is complex")
    # Only parameters stay symbols until the end, since the bound is their derivative.
    single = {name: value.item() for name, value in at.items() if problem.spec.members.get(name) == (name,)}
    if others := {name: value for name, value in at.items() if name not in single}:
        problem = TextProblem(with_constants(problem.spec, others), problem.target_names, problem.observed)
    estimator = _symbolic(est, problem)
    names, closed = within_limit(lambda: figures.figures(problem, estimator, cost, single, n))
    seen: dict[str, Assessment] = {}

    def numeric(_: TextProblem, point: Point) -> tuple[Any, Any]:
        truth = _parameters(problem, point) | dict(at)
        length = n or (point.length if any(name in problem.spec.groups for name in problem.variables) else None)
        if (key := repr(truth)) not in seen:
            seen[key] = in_numbers(_with_values(est, truth), truth, length)
        count = len(problem.targets)
        values, errors = (
            np.ravel([np.full(count, np.nan if part[name] is None else part[name]) for name in names])
            for part in (seen[key].figures, seen[key].error)
        )
        return np.where(np.isfinite(errors), values, np.nan), 2 * errors

    closed.checked(numeric, draws=False)
    rows = np.array(closed.formulas, object).reshape(len(names), -1)
    found = {
        name: sp.ImmutableMatrix(row) if problem.is_vector else row[0] for name, row in zip(names, rows, strict=True)
    }
    return Figures(**found), next(iter(seen.values()))


def _symbolic(est: Any, problem: TextProblem) -> Any:
    closed: ClosedForm | None = None
    if isinstance(est, Estimator):
        est, closed = est._derived()
    if (text := formula_text(est)) is None:
        raise NoClosedForm("the estimator is a Python function")
    return closed or read_formulas(text, problem, problem.labels)


def _parameters(problem: TextProblem, point: Point) -> dict[str, Any]:
    spec = problem.spec
    free = (name for name in point.values if shown(name) in spec.members and name not in spec.definitions)
    return {
        shown(name): point.values[name][0 if name in spec.groups else (0, 0)] for name in free if name not in spec.kinds
    }


def _with_values(est: Any, values: Mapping[str, Any]) -> Any:
    """One of our estimators, with values for the parameters that its formula keeps as symbols."""
    if not isinstance(est, Estimator):
        return est
    own, symbols = as_text(problem_of(est.model)), {str(symbol) for symbol in est.formula.free_symbols}
    free = (name for name in values if name in own.spec.members and not own.spec.is_random(own.spec.members[name][0]))
    known = {
        name: values[name] for name in free if name not in own.target_names and (est.rule != "ml" or name in symbols)
    }
    if not known:
        return est
    return est._rebuilt(Model._of(TextProblem(with_constants(own.spec, known), own.target_names, own.observed), ""))
