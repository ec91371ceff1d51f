"""A user's rule that compares a linear or quadratic function of Gaussian observations with a number."""

from collections.abc import Callable

import numpy as np

from estimo.engines.chisquare import ACCURACY, QuadraticForm
from estimo.engines.decision.judges import Tally
from estimo.engines.decision.normals import GaussianSource
from estimo.engines.decision.rivals import Rivals
from estimo.engines.gaussian.algebra import dense
from estimo.engines.symbolic import program
from estimo.inputs import Array
from estimo.models.expression import INDEX, Expr, nodes

_MOST_SOURCES = {1: 4096, 2: 256}
"""For each degree."""


def quadratic_tally(rivals: Rivals, rule: Expr) -> Tally | None:
    """None unless the rule is of that kind."""
    if not rivals.is_gaussian or rule.op not in ("lt", "le"):
        return None
    sides = rule.args
    if any(side.op == "abs" for side in sides) and all(s.op == "abs" or (s.is_number and s.value > 0) for s in sides):
        sides = tuple(side**2 for side in sides)
    degree = _degree(margin := sides[1] - sides[0])
    if max(source.cov.rank for source in rivals.gaussians) > _MOST_SOURCES.get(degree, -1):
        return None
    compute = program(margin)
    forms = [
        _form(source, lambda rows: np.real(compute(rivals.space.scope(rows))[0]) + np.zeros(len(rows)), degree)
        for source in rivals.gaussians
    ]
    mass = np.array([form.tails(0.0) for form in forms]).T
    mass[int(rule.op == "le")] += ~mass.any(axis=0)
    return Tally(mass, 100 * ACCURACY * mass)


def _degree(root: Expr) -> int:
    """As a polynomial in the observations, or else more than 2."""
    found: dict[Expr, int] = {}
    for node in nodes([root]):
        parts = [found[arg] for arg in node.args]
        match node.op, node.args, parts:
            case "symbol", _, _:
                degree = int(node.value != INDEX)
            case "pow", (Expr(op="abs", args=(inner,)), Expr(value=2)), _:
                degree = 2 * found[inner]
            case "pow", (_, Expr(value=2)), (base, _):
                degree = 2 * base
            case "mul", _, _:
                degree = sum(parts)
            case ("add" | "sum" | "re" | "im" | "conj", _, _) | ("div", _, (_, 0)) | ("where" | "choose", _, (0, *_)):
                degree = max(parts)
            case _:
                degree = 3 * any(parts)
        found[node] = degree
    return found[root]


def _form(source: GaussianSource, function: Callable[[Array], Array], degree: int) -> QuadraticForm:
    """The law of a polynomial, whose coefficients are read from its values a standard deviation from the mean."""
    steps = dense(source.root).T

    def at(offsets: Array) -> Array:
        return function(source.observed(source.mean + offsets))

    centre, ahead, behind = at(np.zeros((1, len(source.mean))))[0], at(steps), at(-steps)
    if degree == 1 or not len(steps):
        return QuadraticForm(0.0, linear=np.linalg.norm(ahead - behind) / 2, constant=centre)
    matrix = (np.array([at(step + steps) for step in steps]) - ahead - ahead[:, None] + centre) / 2
    weights, turn = np.linalg.eigh(matrix)
    return QuadraticForm(weights, linear=(ahead - behind) / 2 @ turn, constant=centre)
