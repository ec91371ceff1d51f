"""Reading expressions and densities as linear functions of independent normal sources."""

from collections.abc import Callable, Mapping
from typing import Any, NamedTuple, TypeAlias

from estimo.models.calculus import coefficients
from estimo.models.distributions import Named
from estimo.models.expression import INDEX, ONE, Expr, apply, nodes, terms_of, total
from estimo.models.operations import OPERATIONS
from estimo.models.specification import Factor, Written

Form: TypeAlias = dict[str, Any]
"""The coefficient of each source, and under CONSTANT the rest. For a record, each may be an array."""
CONSTANT = ""


class Link(NamedTuple):
    """A variable as its mean given the earlier ones, plus a source of its own."""

    variable: str
    mean: Expr
    spread: Expr


class NotAffine(Exception):
    """An expression would be linear in the others only if these variables were held fixed."""

    def __init__(self, variables: set[str]) -> None:
        self.variables = variables


def require_affine(root: Expr, forms: Mapping[str, Form], value: Callable[[Expr], Any]) -> Form:
    """The expression in the sources of `forms`, or NotAffine. `value` computes the parts that are free of them."""
    found: dict[Expr, Form] = {}

    def moving(node: Expr) -> set[str]:
        return {name for name in node.symbols if name in forms}

    for node in nodes([root], lambda node: bool(moving(node))):
        if not moving(node):
            found[node] = {CONSTANT: value(node)}
        elif (form := forms[node.value] if node.op == "symbol" else _combine(node, found)) is not None:
            found[node] = form
        else:
            parts = {"mul": node.args, "div": node.args[1:], "where": node.args[:1], "choose": node.args[:1]}
            choices = map(moving, parts.get(node.op, [node]))
            raise NotAffine(min(choices, key=lambda names: (any(name.endswith(INDEX) for name in names), len(names))))
    return found[root]


def affine_form(root: Expr, forms: Mapping[str, Form], value: Callable[[Expr], Any]) -> Form | None:
    """The same, or None."""
    try:
        return require_affine(root, forms, value)
    except NotAffine:
        return None


def _combine(node: Expr, found: Mapping[Expr, Form]) -> Form | None:
    parts = [found[arg] for arg in node.args]
    is_fixed = [len(part) == 1 for part in parts]
    if node.op == "add":
        summed: Form = {}
        for part in parts:
            summed |= {source: summed.get(source, 0) + coefficient for source, coefficient in part.items()}
        return summed
    match node.op, is_fixed:
        case ("mul" | "where" | "choose", [True, *_]) | ("mul" | "div", [False, True]) | ("re" | "im" | "conj", _):
            # Each is linear in its other arguments once this one is fixed.
            held = is_fixed.index(True) if any(is_fixed) else None
            return {
                source: OPERATIONS[node.op](
                    *(part[CONSTANT] if place == held else part.get(source, 0.0) for place, part in enumerate(parts))
                )
                for source in dict.fromkeys(source for part in parts for source in part)
            }
    return None


def normal_links(factor: Factor) -> list[Link] | None:
    """A factor as a chain of normal laws, whose spreads are standard deviations, or None."""
    source = factor.source
    if isinstance(source, Named) and source.name in ("Normal", "ComplexNormal"):
        mean, spread = source.values
        return [Link(factor.variables[0], mean, spread if source.name == "Normal" else apply("sqrt", spread))]
    return (
        _complete_squares(factor.variables, source) if isinstance(source, Written) and factor.kind == "real" else None
    )


def _complete_squares(variables: tuple[str, ...], written: Written) -> list[Link] | None:
    if not (written.domain is ONE and written.sign.symbols.isdisjoint(variables)):
        return None
    terms = (term for term in terms_of(written.log_size) if term.op != "peak")
    whole = log = total(term for term in terms if not term.symbols.isdisjoint(variables))
    links: list[Link] = []
    for variable in reversed(variables):
        match coefficients(log, variable, 2), coefficients(whole, variable, 2):
            case [rest, slope, curvature], [_, _, before] if not links or _keeps_digits(curvature, before):
                links.append(Link(variable, slope / (-2 * curvature), apply("sqrt", -0.5 / curvature)))
                log = rest - slope**2 / (4 * curvature)
            case _:
                return None
    return links[::-1]


def _keeps_digits(curvature: Expr, before: Expr) -> bool:
    """Whether integrating out the later variables left a curvature that is not mostly rounding."""
    return curvature.is_number and before.is_number and curvature.value < 1e-4 * before.value < 0
