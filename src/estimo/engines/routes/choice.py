"""Picking the route."""

from estimo.engines.problems.base import Problem
from estimo.engines.routes.base import Route, check_method
from estimo.engines.routes.gaussian import gaussian_route
from estimo.engines.routes.scalar import ScalarRoute
from estimo.engines.routes.vector import vector_route
from estimo.errors import ModelError


def choose_route(problem: Problem, method: str | None = None) -> Route:
    check_method(method)
    problem.require_posterior()
    if method == "exact":
        from estimo.engines.routes.exact import ExactRoute  # it loads SymPy

        return ExactRoute(problem, choose_route)
    if method in (None, "gaussian") and (route := gaussian_route(problem)):
        return route
    if method == "gaussian":
        raise ModelError('The method "gaussian" needs a linear Gaussian model, which this is not. Leave it out.')
    return vector_route(problem, method) or ScalarRoute(problem)
