"""The route by Gaussian algebra."""

from estimo.engines.problems.base import Problem
from estimo.engines.routes.base import Route


def gaussian_route(problem: Problem) -> Route | None:
    """None if the problem is not a linear Gaussian one."""
    return None
