"""The routes for several unknowns at once."""

from estimo.engines.problems.base import Problem
from estimo.engines.routes.base import Route
from estimo.errors import ModelError


def vector_route(problem: Problem, method: str | None) -> Route | None:
    """None if quadrature in one variable serves."""
    if problem.is_vector or problem.has_complex_target or method == "montecarlo":
        raise ModelError(f"The target {problem.target} is not one real number.")
    return None
