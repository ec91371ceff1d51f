"""Estimators that minimise the posterior's expected cost."""

from typing import Any

from estimo.costs import Cost, CostLike, absolute, as_cost, squared
from estimo.engines import rules
from estimo.engines.batches import observe
from estimo.engines.problems.base import Observations
from estimo.engines.routes.choice import choose_route
from estimo.estimate.estimator import Estimator
from estimo.model import Model, problem_of


class BayesEstimator(Estimator):
    """The optimum of the posterior under a cost, or without one its mode."""

    def __init__(self, model: Model, rule: str, cost: Cost | None, method: str | None) -> None:
        self._route = choose_route(problem_of(model), method)
        self._optimum = rules.optimum_of(cost) if cost else rules.MODE
        super().__init__(model, rule, cost, self._route.method)

    def _estimate(self, data: Observations) -> Any:
        return self._route.apply(data, self._optimum)

    def error(self, x: Any) -> Any:
        """A bound on the error of each estimate by Monte Carlo. None for the other methods, which reach 1e-8."""
        return self._route.error(observe(self._problem, x), self._optimum)


def mmse(model: Model, method: str | None = None) -> BayesEstimator:
    """The posterior mean, which has the least mean squared error."""
    return BayesEstimator(model, "mmse", squared, method)


def mad(model: Model, method: str | None = None) -> BayesEstimator:
    """The posterior median, which has the least mean absolute error."""
    return BayesEstimator(model, "mad", absolute, method)


def map(model: Model, method: str | None = None) -> BayesEstimator:
    """The posterior mode. Where it is not unique, the centre of the first highest stretch comes with a warning."""
    return BayesEstimator(model, "map", None, method)


def bayes(model: Model, cost: CostLike, method: str | None = None) -> BayesEstimator:
    """The estimator of least expected cost: one of `es.costs`, a formula in s and est, or a function (s, est)."""
    return BayesEstimator(model, "bayes", as_cost(cost, problem_of(model).target), method)
