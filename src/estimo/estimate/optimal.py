"""Estimators that minimise the posterior's expected cost."""

from typing import Any, overload

from estimo.costs import Cost, CostLike, absolute, as_cost, couples_parts, squared
from estimo.engines import rules
from estimo.engines.batches import observe
from estimo.engines.problems.base import Observations
from estimo.engines.routes.base import check_method
from estimo.engines.routes.choice import choose_route
from estimo.engines.routes.vector import vector_route
from estimo.errors import ModelError
from estimo.estimate.estimator import Estimator
from estimo.model import Model, problem_of


class BayesEstimator(Estimator):
    """The optimum of the posterior under a cost, or without one its mode."""

    def __init__(self, model: Model, rule: str, cost: Cost | None, method: str | None) -> None:
        problem, numeric = problem_of(model), None if method == "exact" else method
        self._route, self._asked = choose_route(problem, numeric), numeric
        if cost and self._route.method == "gaussian" and couples_parts(cost, problem.has_complex_target):
            check_method(numeric, ("quadrature", "montecarlo"), "a cost of the whole vector or complex number")
            self._route = vector_route(problem, None) or self._route
        self._optimum = rules.optimum_of(cost) if cost else rules.MODE
        super().__init__(model, rule, cost, method or self._route.method)

    def _estimate(self, data: Observations) -> Any:
        return self._route.apply(data, self._optimum)

    def error(self, x: Any) -> Any:
        """A bound on the error of each estimate by Monte Carlo. None for the other methods, which reach 1e-8."""
        return self._route.error(observe(self._problem, x), self._optimum)


def _optimum(source: Any, rule: str, cost: CostLike, method: str | None, weights: Any) -> Any:
    if not (isinstance(source, Model | str) or hasattr(source, "gaussian")):
        from estimo.estimate.draws import from_draws

        check_method(method, ("montecarlo",), "posterior draws")
        return from_draws(source, cost, weights)
    if weights is not None:
        raise ModelError("weights are for posterior draws. A model gives its own.")
    problem = problem_of(source)
    labels = problem.labels if problem.is_vector and rule == "bayes" else ()
    return BayesEstimator(source, rule, as_cost(cost, problem.target, labels), method)


@overload
def mmse(model: Model, method: str | None = None) -> BayesEstimator: ...
@overload
def mmse(model: Any, method: str | None = None, *, weights: Any = None) -> Any: ...
def mmse(model: Any, method: str | None = None, *, weights: Any = None) -> Any:
    """The posterior mean, which has the least mean squared error. Like `bayes`, it also takes draws."""
    return _optimum(model, "mmse", squared, method, weights)


@overload
def mad(model: Model, method: str | None = None) -> BayesEstimator: ...
@overload
def mad(model: Any, method: str | None = None, *, weights: Any = None) -> Any: ...
def mad(model: Any, method: str | None = None, *, weights: Any = None) -> Any:
    """The posterior median of each component, which has the least mean absolute error. It also takes draws."""
    return _optimum(model, "mad", absolute, method, weights)


def map(model: Model, method: str | None = None) -> BayesEstimator:
    """The posterior mode. Where it is not unique, the centre of the first highest stretch comes with a warning."""
    return BayesEstimator(model, "map", None, method)


@overload
def bayes(model: Model, cost: CostLike, method: str | None = None) -> BayesEstimator: ...
@overload
def bayes(model: Any, cost: CostLike, method: str | None = None, *, weights: Any = None) -> Any: ...
def bayes(model: Any, cost: CostLike, method: str | None = None, *, weights: Any = None) -> Any:
    """The estimator of least expected cost: one of `es.costs`, a formula in s and est, or a function (s, est).

    In place of a model it takes draws of the posterior, as an array with a row for each, a mapping or a data frame,
    with optional `weights`. It then returns the estimate itself, which also has `.stderr` and `.error`.
    """
    return _optimum(model, "bayes", cost, method, weights)
