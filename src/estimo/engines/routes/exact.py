"""The route by closed forms."""

from collections.abc import Callable
from contextlib import suppress
from functools import partial

import numpy as np

from estimo.engines.exact import estimators
from estimo.engines.exact.closed import ClosedForm
from estimo.engines.problems.base import Observations, Problem
from estimo.engines.routes.base import Query, Route
from estimo.engines.rules import Rule
from estimo.errors import EstimoError, NoClosedForm
from estimo.inputs import Array


def by_formula(closed: ClosedForm, data: Observations, numeric: Callable[[Observations], Array]) -> Array:
    """The numeric route takes the rows where the formula overflows, cancels or does not apply, and reports ties."""
    if closed.has_ties or data.rows.dtype.kind == "c":
        return numeric(data)
    values = closed.evaluate(data)
    if (left := np.flatnonzero(np.isnan(values).any(axis=1))).size:
        try:
            values[left] = numeric(data._replace(rows=data.rows[left], shape=left.shape)).reshape(len(left), -1)
        except EstimoError:
            return numeric(data)  # which names the row by its place in the whole batch
    return values.reshape(*data.shape, *values.shape[1:] * closed.problem.is_vector)[()]


class ExactRoute(Route):
    """It needs the posterior in closed form. What has none of its own, as most quantiles, comes from numbers."""

    method = "exact"

    def __init__(self, problem: Problem, route_of: estimators.Router) -> None:
        super().__init__(problem)
        estimators.density(problem, route_of)
        self._numeric, self._route_of = route_of(problem), route_of
        self._forms: dict[tuple[object, ...], ClosedForm | None] = {}

    def apply(self, data: Observations, rule: Rule) -> Array:
        if (key := (rule.kind, rule.level, rule.cost)) not in self._forms:
            self._forms[key] = None
            with suppress(NoClosedForm):
                self._forms[key] = estimators.summary(self.problem, rule, self._route_of)
        numeric = partial(self._numeric.apply, rule=rule)
        return by_formula(closed, data, numeric) if (closed := self._forms[key]) else numeric(data)

    def query(self, data: Observations, what: Query, argument: Array) -> Array:
        return self._numeric.query(data, what, argument)

    def covariance(self, data: Observations) -> Array:
        return self._numeric.covariance(data)
