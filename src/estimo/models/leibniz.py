"""Derivatives of integrals: the mean slope of the integrand, and a term for each jump that moves."""

from functools import lru_cache, partial

from estimo.models.calculus import derivative, solve
from estimo.models.expression import (
    ONE,
    ZERO,
    Expr,
    Integrand,
    apply,
    guard,
    log_integral,
    nodes,
    rewrite,
    substitute,
    symbol,
    terms_of,
    total,
)


def full_derivative(root: Expr, variable: str, complex_symbols: frozenset[str] = frozenset()) -> Expr | None:
    """The derivative between jumps, through integrals too. None if one has jumps that cannot be solved for."""
    return derivative(root, variable, complex_symbols, partial(_of_integral, variable, complex_symbols))


@lru_cache(maxsize=256)
def opened(node: Expr) -> tuple[Expr, str]:
    """The body of an integral with its arguments put in, and the name of its variable there."""
    integrand: Integrand = node.value
    inner = f"#over{node.size}:{integrand.body.size}"
    values = dict(zip(integrand.parameters, node.args, strict=True))
    return substitute(integrand.body, values | {integrand.variable: symbol(inner)}), inner


def _of_integral(variable: str, complex_symbols: frozenset[str], node: Expr, _: list[Expr]) -> Expr | None:
    body, inner = opened(node)
    discrete = node.value.discrete
    # An integral that came from an earlier derivative has a weight, which is differentiated outside its logarithm.
    weighted = next((term for term in terms_of(body) if _weight(term) is not ONE), ZERO)
    weight, rest = _weight(weighted), total(term for term in terms_of(body) if term is not weighted)
    slope, weight_slope = (full_derivative(part, variable, complex_symbols) for part in (rest, weight))
    jumps = [] if discrete else _jumps(body, inner, variable)
    if slope is None or weight_slope is None or jumps is None:
        return None
    terms = [speed * (_share(before, node) - _share(after, node)) for before, after, speed in jumps]
    steady = total(term for term in terms_of(slope) if inner not in term.symbols)
    moving = weight_slope + weight * total(term for term in terms_of(slope) if inner in term.symbols)
    for sign in (1, -1) if moving is not ZERO else ():
        part = rest + guard(weight > 0) + apply("log", apply("max", sign * moving, 0))
        terms.append(sign * _share(log_integral(part, inner, discrete), node))
    return total([steady, *terms])


def _weight(term: Expr) -> Expr:
    match term:
        case Expr(op="log", args=(Expr(op="max", args=(weight, Expr(value=0))),)):
            return weight
    return ONE


def _share(log: Expr, whole: Expr) -> Expr:
    """exp(log - whole). Outside the support, where the formula may be undefined, it is 0."""
    share = apply("exp", log - whole)
    return apply("where", share > 0, share, 0)


def _jumps(body: Expr, inner: str, variable: str) -> list[tuple[Expr, Expr, Expr]] | None:
    """For each jump that moves with the variable: the log density just before and just after it, and its speed."""
    sides: dict[Expr, dict[Expr, Expr]] = {}
    conditions: dict[Expr, Expr] = {}
    for node in nodes([body], lambda node: node.op != "peak"):
        if node.op not in ("lt", "le", "sign", "floor") or not {inner, variable} <= node.symbols:
            continue
        gap = node.args[0] if node.op in ("sign", "floor") else node.args[0] - node.args[1]
        (roots, unsolved), slope = solve(gap, inner), derivative(gap, inner)
        if unsolved or slope is None or node.op == "floor" or (gap.indexed and not body.indexed):
            return None
        for root in roots:
            sides.setdefault(root.value, {})[node] = apply("sign", slope)
            conditions[root.value] = root.condition
    found = []
    for place, rising in sides.items():
        if (speed := derivative(place, variable)) is None:
            return None
        before, after = (
            rewrite(
                body, {node: sign * side if node.op == "sign" else sign * side < 0 for node, sign in rising.items()}.get
            )
            for side in (-1, 1)
        )
        before, after = (guard(conditions[place]) + substitute(log, {inner: place}) for log in (before, after))
        found.append((before, after, apply("where", conditions[place], speed, 0)))
    return found
