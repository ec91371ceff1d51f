"""The route by closed forms."""

from functools import partial

from estimo.engines.exact import estimators
from estimo.engines.exact.closed import ClosedForm
from estimo.engines.problems.base import Observations, Problem
from estimo.engines.routes.base import Query, Route
from estimo.engines.rules import Rule
from estimo.errors import NoClosedForm
from estimo.inputs import Array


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
            try:
                self._forms[key] = estimators.summary(self.problem, rule, self._route_of)
            except NoClosedForm:
                self._forms[key] = None
        numeric = partial(self._numeric.apply, rule=rule)
        return closed.apply(data, numeric) if (closed := self._forms[key]) else numeric(data)

    def query(self, data: Observations, what: Query, argument: Array) -> Array:
        return self._numeric.query(data, what, argument)

    def covariance(self, data: Observations) -> Array:
        return self._numeric.covariance(data)
