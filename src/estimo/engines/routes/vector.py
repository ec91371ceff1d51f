"""Choosing among the routes for several unknowns at once."""

from estimo.engines.problems.base import Problem
from estimo.engines.problems.text import TextProblem
from estimo.engines.routes.base import Route
from estimo.errors import ModelError, listing

MOST_FOR_CUBATURE = 3


def vector_route(problem: Problem, method: str | None) -> Route | None:
    """None if quadrature in one variable serves."""
    is_scalar = not (problem.is_vector or problem.has_complex_target or method == "montecarlo")
    if is_scalar and not (isinstance(problem, TextProblem) and _may_hide_two(problem)):
        return None
    # These are many modules, which a scalar posterior never needs.
    from estimo.engines.routes.cubature import CubatureRoute
    from estimo.engines.routes.montecarlo import MonteCarloRoute
    from estimo.engines.vector.unknowns import unknowns_of

    unknowns = unknowns_of(problem)
    if is_scalar and len(unknowns.nuisance) + unknowns.has_hidden_records < 2:
        return None
    fits = len(unknowns.names) <= MOST_FOR_CUBATURE or unknowns.is_short_list
    if method == "quadrature" and not fits:
        raise ModelError(
            f"Quadrature takes at most {MOST_FOR_CUBATURE} real unknowns, and this has {len(unknowns.names)}: "
            f'{listing(unknowns.names)}. Use method="montecarlo", or leave it out.'
        )
    if method == "quadrature" or (method is None and fits and not unknowns.is_creased):
        return CubatureRoute(problem)
    return MonteCarloRoute(problem)


def _may_hide_two(problem: TextProblem) -> bool:
    spec = problem.spec
    hidden = spec.kinds.keys() - {*problem.variables, *problem.targets}
    return len(hidden) + len(hidden & spec.complex_symbols) > 1
