"""Estimators whose coefficients are averages over the model, and so depend on the length of a record."""

from abc import abstractmethod
from typing import Generic, TypeVar

import numpy as np

from estimo.costs import Cost
from estimo.engines.expectation.experiment import MOST_ELEMENTS
from estimo.engines.gaussian.problem import GaussianProblem
from estimo.engines.gaussian.text import linear_text, needed_factors
from estimo.engines.problems.base import Observations, Problem
from estimo.engines.problems.frozen import FrozenProblem
from estimo.engines.problems.text import TextProblem
from estimo.engines.routes.base import check_method
from estimo.errors import DataError
from estimo.estimate.estimator import Estimator
from estimo.inputs import whole_number
from estimo.model import Model, problem_of
from estimo.models.expression import INDEX
from estimo.results import Table

T = TypeVar("T")
_TRIAL_LENGTH = 3


class FittedEstimator(Estimator, Generic[T]):
    """It is solved when it is made, unless a parameter has no value. Another length of record is solved on demand.

    `solved` is a solution that was saved, with the method that found it.
    """

    def __init__(
        self, model: Model, rule: str, cost: Cost, method: str | None, n: int | None, solved: tuple[T, str] | None
    ) -> None:
        check_method(method)
        problem = problem_of(model)
        problem.require_posterior()
        self._asked = None if method == "exact" else method
        self._n = _default_length(problem, n)
        self._is_free = _has_free_length(problem)
        self._is_settled = not _has_symbols(problem) and (self._n is not None or not self._is_free)
        self._solutions: dict[int | None, T] = {self._n: solved[0]} if solved else {}
        method = solved[1] if solved else method
        is_gaussian = isinstance(problem, TextProblem) and linear_text(problem)
        super().__init__(model, rule, cost, method or ("gaussian" if is_gaussian and rule == "lmmse" else "quadrature"))
        if self._is_settled:
            self._solution()
        elif rule == "lmmse" and not _has_symbols(problem):
            self._at_length(_TRIAL_LENGTH)  # a refusal, and the method, seldom depend on the length

    @abstractmethod
    def _solve(self, n: int | None, method: str | None) -> tuple[T, str]:
        """The solution, and the method that found it."""

    def _solution(self, data: Observations | None = None) -> T:
        """For the length of these observations, or else for the length that was given."""
        problem = self._problem
        if data is None or not self._is_free:
            if self._is_free and self._n is None:
                raise DataError(
                    f"This depends on the length of the record, which is not stated. Pass n= to {self._rule}, or "
                    "write for k < 10 in the model."
                )
            return self._at_length(self._n)
        if not isinstance(problem, TextProblem):
            return self._at_length(data.rows.shape[1])
        return self._at_length(problem.free_length(problem.scope(data.rows[:0])))

    def _at_length(self, n: int | None) -> T:
        if (solution := self._solutions.get(n)) is None:
            with np.errstate(all="ignore"):
                solution, method = self._solve(n, self._asked)
            if self._method not in ("exact", "montecarlo"):
                self._method = method
            self._solutions = {key: kept for key, kept in self._solutions.items() if key == self._n} | {n: solution}
        return solution

    def _table(self) -> Table:
        lacking = "the length of the record" if self._is_free else "values for the model's parameters"
        return Table(self._title(), (), (), self._equations() or [f"Its coefficients depend on {lacking}."])


def _free_groups(problem: TextProblem) -> set[str]:
    spec = problem.spec
    return {spec.groups[name] for name in problem.variables if name in spec.groups} - spec.lengths.keys()


def _has_free_length(problem: Problem) -> bool:
    if isinstance(problem, TextProblem):
        return bool(_free_groups(problem))
    return isinstance(problem, FrozenProblem) and problem._width == 1


def _default_length(problem: Problem, n: int | None) -> int | None:
    """Without n, that of the constant lists which the record indexes."""
    n = None if n is None else whole_number(n, "n", 1, MOST_ELEMENTS)
    if isinstance(problem, GaussianProblem) and n not in (None, width := len(problem.model.mean_x)):
        raise DataError(f"n is {n}, but an observation of this model has {width} values. Leave n out.")
    if n is None and isinstance(problem, TextProblem):
        return next(filter(None, map(problem.spec.longest.get, _free_groups(problem))), None)
    return n


def _has_symbols(problem: Problem) -> bool:
    if not isinstance(problem, TextProblem):
        return False
    return bool(needed_factors(problem)[1] - {*problem.spec.kinds, *problem.variables, INDEX})
