"""Estimators that minimise the posterior's expected cost."""

from typing import Any

import numpy as np

from estimo.costs import CostLike, absolute, as_cost, squared
from estimo.engines import rules
from estimo.engines.batches import apply_rule, choose_method, observe
from estimo.errors import DataError
from estimo.model import Model, problem_of
from estimo.results import Result, Table, axes


class Estimator(Result):
    """A function from observations to estimates: call it as `est(x)`.

    A scalar observation maps an array of any shape to the same shape. A vector observation lies on the last axis,
    and leading axes are a batch. A mapping from the observed names to arrays, such as a sample, also serves.
    """

    def __init__(self, model: Model, name: str, cost: str | None, rule: rules.Rule, method: str | None) -> None:
        self._model, self._problem, self._method = model, problem_of(model), choose_method(method)
        self._name, self._cost, self._rule = name, cost, rule
        self._problem.require_posterior()

    def __call__(self, x: Any) -> Any:
        """Raises DataError for an observation that the model rules out, and NoEstimate if there is no optimum."""
        return apply_rule(self._problem, observe(self._problem, x), self._rule)

    @property
    def model(self) -> Model:
        return self._model

    @property
    def method(self) -> str:
        """The route by which estimates are computed."""
        return self._method

    @property
    def formula(self) -> None:
        """The closed form, of which the numeric route has none."""
        return None

    def to_dict(self) -> dict[str, Any]:
        roles = {"target": self._problem.target, "observed": list(self._problem.observed)}
        return {"rule": self._name, "cost": self._cost, **roles, "method": self._method, "formula": self.formula}

    def _table(self) -> Table:
        kind = (
            f"Bayes estimator under the cost {self._cost}"
            if self._name == "bayes"
            else f"{self._name.upper()} estimator"
        )
        given = ", ".join(self._problem.observed) or "no observation"
        return Table(f"{kind} of {self._problem.target} from {given}, by {self._method}", (), ())

    def plot(self, ax: Any = None, x: Any = None) -> Any:
        """Draw the estimate against a scalar observation, over x or else over what the model makes likely."""
        data = observe(self._problem, self._model.sample(400) if x is None else x)
        if not data.is_scalar or data.rows.dtype.kind == "c":
            raise DataError("Only an estimator from one real observation can be drawn as a curve.")
        points = np.sort(data.rows[:, 0])
        points = points[4:-4] if x is None else points
        ax = axes(ax, self._problem.observed[0], f"estimate of {self._problem.target}")
        ax.plot(points, self(points), "o" if self._problem.breaks() is None else "-", label=self._name)
        return ax


def mmse(model: Model, method: str | None = None) -> Estimator:
    """The posterior mean, which has the least mean squared error."""
    return Estimator(model, "mmse", squared.label, rules.optimum_of(squared), method)


def mad(model: Model, method: str | None = None) -> Estimator:
    """The posterior median, which has the least mean absolute error."""
    return Estimator(model, "mad", absolute.label, rules.optimum_of(absolute), method)


def map(model: Model, method: str | None = None) -> Estimator:
    """The posterior mode. Where it is not unique, the centre of the first highest stretch comes with a warning."""
    return Estimator(model, "map", None, rules.MODE, method)


def bayes(model: Model, cost: CostLike, method: str | None = None) -> Estimator:
    """The estimator of least expected cost: one of `es.costs`, a formula in s and est, or a function (s, est)."""
    chosen = as_cost(cost, problem_of(model).target)
    return Estimator(model, "bayes", chosen.label, rules.optimum_of(chosen), method)
