"""The best estimator of a given form."""

from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from estimo.costs import CostLike, as_cost, squared
from estimo.engines.constrained.families import family_of
from estimo.engines.constrained.search import Optimum, best_member
from estimo.engines.gaussian.problem import GaussianProblem
from estimo.engines.problems.base import Observations, Problem
from estimo.engines.problems.frozen import FrozenProblem
from estimo.engines.problems.text import TextProblem
from estimo.errors import DataError, ModelError
from estimo.estimate.fitted import FittedEstimator
from estimo.model import Model, problem_of
from estimo.results import Table, plain

Form = str | Sequence[str] | Callable[..., Any]


class ConstrainedEstimator(FittedEstimator[Optimum]):
    """The member of a family of estimators that has the least expected cost."""

    def __init__(
        self,
        model: Model,
        form: Form,
        cost: CostLike,
        method: str | None,
        n: int | None,
        solved: tuple[Optimum, str] | None = None,
    ) -> None:
        problem = problem_of(model)
        self._family = family_of(form, problem, _is_scalar(problem))
        self._given = form
        if (chosen := as_cost(cost, problem.target)).is_joint:
            raise ModelError("A form is fitted under a cost of one component, which is summed. Write it in s and est.")
        super().__init__(model, "constrained", chosen, method, n, solved)

    def _rebuilt(self, model: Model) -> "ConstrainedEstimator":
        return ConstrainedEstimator(model, self._given, self._cost or squared, None, self._n)

    def _solve(self, n: int | None, method: str | None) -> tuple[Optimum, str]:
        assert self._cost is not None  # it was given one
        found = best_member(self._problem, self._family, self._cost, n, method)
        return found, found.method

    def _estimate(self, data: Observations) -> Any:
        with np.errstate(all="ignore"):
            values = self._family.values(self._solution(data).params, data.rows)
        for row in np.flatnonzero(~np.isfinite(values).all(axis=1))[:1]:
            raise DataError(f"The form {self._family.label} is undefined or infinite for the {data.describe(row)}.")
        return data.shaped(values, self._problem.is_vector)

    @property
    def params(self) -> dict[str, float]:
        """The best value of each free parameter, in the order in which the form names them."""
        return dict(zip(self._family.names, self._solution().params.tolist(), strict=True))

    @property
    def risk(self) -> float:
        """The expected cost, summed over the components of a vector."""
        return float(self._solution().risk)

    @property
    def params_error(self) -> dict[str, float] | None:
        """By Monte Carlo, four standard errors of each parameter. None for the other methods."""
        error = self._solution().error
        return None if error is None else dict(zip(self._family.names, error.tolist(), strict=True))

    def to_dict(self) -> dict[str, Any]:
        found = {name: getattr(self, name) if self._is_settled else None for name in ("params", "params_error", "risk")}
        return super().to_dict() | plain({"form": self._family.label, **found})

    def _table(self) -> Table:
        if not self._is_settled:
            return super()._table()
        errors = self.params_error or {}
        rows = [[name, value, *[errors.get(name)] * bool(errors)] for name, value in self.params.items()]
        header = [self._family.label, "value", *["±"] * bool(errors)]
        return Table(self._title(), header, rows, [f"expected cost {self.risk:.8g}"])


def _is_scalar(problem: Problem) -> bool:
    if isinstance(problem, TextProblem):
        return problem.is_scalar
    if isinstance(problem, GaussianProblem):
        return not problem.shapes.x
    return not (isinstance(problem, FrozenProblem) and problem._width)


def constrained(
    model: Model, form: Form, cost: CostLike = squared, method: str | None = None, *, n: int | None = None
) -> ConstrainedEstimator:
    """The estimator of least expected cost among those of a form, such as "a + b*x**2" or lambda x, a, b: a + b * x.

    Names that the model does not have are the free parameters. `n` is the length of a record that states none.
    Raises NoEstimate if they are not identifiable, or if the expected cost is infinite or has no minimum.
    """
    return ConstrainedEstimator(model, form, cost, method, n)
