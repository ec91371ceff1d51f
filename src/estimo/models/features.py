"""Where a log density can jump, bend, blow up, peak or oscillate, read from its expression."""

from collections.abc import Iterator
from dataclasses import dataclass, replace
from enum import Flag, auto
from functools import lru_cache
from itertools import permutations
from math import pi

from estimo.models.calculus import derivative, solve
from estimo.models.expression import Expr, Integrand, apply, is_complex, nodes, substitute, symbol
from estimo.models.operations import COMPARISONS

_MOST_PAIRED = 24


class Trait(Flag):
    EDGE = auto()
    """A jump or a kink, which must be hit exactly."""
    BRANCH = auto()
    """A possible infinity or fractional power."""
    CENTRE = auto()
    """A possible peak."""
    SCALED = auto()
    """The expression changes by about 1 across the peak."""
    HIDDEN = auto()
    """Part of a mixture, so that it may leave no trace a short way off."""
    CYCLE = auto()
    """The expression is an angle. Its zeros do not matter, but its rate of change does."""
    STAIRS = auto()
    """The angle only counts steps. Where there are too many to list, the function is a ramp."""


EXACT = Trait.EDGE | Trait.BRANCH
PEAK = Trait.CENTRE | Trait.SCALED


@dataclass(frozen=True)
class Feature:
    """Something happens where `expr` is zero."""

    expr: Expr
    traits: Trait
    group: str | None
    """The records whose index it holds, if any."""


@lru_cache(maxsize=256)
def features(log_density: Expr, variable: str) -> tuple[Feature, ...]:
    found: dict[tuple[Expr, str | None], Trait] = {}
    pending: list[tuple[Expr, str | None, Trait]] = [(log_density, None, Trait(0))]
    seen = set(pending)
    for node, group, hidden in pending:
        own = _through_integral(node, variable) if node.op == "integral" else _of_node(node, variable)
        for feature in own:
            if variable in feature.expr.symbols:
                key = feature.expr, (feature.group or group) if feature.expr.indexed else None
                found[key] = found.get(key, Trait(0)) | feature.traits | hidden
        context = node.value if node.op == "sum" else group, Trait.HIDDEN if node.op == "logsum" else hidden
        for arg in node.args:
            if variable in arg.symbols and (entry := (arg, *context)) not in seen:
                seen.add(entry)
                pending.append(entry)
    return tuple(Feature(expr, traits, group) for (expr, group), traits in found.items())


def _of_node(node: Expr, variable: str) -> Iterator[Feature]:
    found: list[tuple[Expr, Trait]] = []
    match node.op, node.args:
        case op, (a, b) if op in COMPARISONS or op in ("min", "max", "close"):
            found = [(a - b, Trait.EDGE)]
        case "abs" | "sign", (u,):
            found = [(u, Trait.EDGE)]
        case "pow", (u, power) if isinstance(power.value, float) and power.value > 0 and power.value % 1 == 0:
            found = [(u, Trait.CENTRE)]
        case ("log" | "log2" | "log10" | "sqrt" | "gammaln" | "gamma" | "pow", (u, *_)) | ("xlogy" | "div", (_, u)):
            found = [(u, Trait.BRANCH)]
        case "log1p" | "xlog1py", (*_, u):
            found = [(u + 1, Trait.BRANCH)]
        case "peak" | "tanh" | "erf" | "erfc" | "atan", (u,):
            found = [(u, PEAK)]
        case "sin" | "cos" | "tan" | "sinc", (u,):
            found = [(pi * u if node.op == "sinc" else u, Trait.CYCLE)]
        case "floor", (u,):
            found = [(apply("sin", pi * u), Trait.EDGE), (pi * u, Trait.CYCLE | Trait.STAIRS)]
        case "exp", (u,) if is_complex(u):
            found = [(apply("im", u), Trait.CYCLE)]
        case "logsum", pairs:
            unmarked = (log for log in pairs[::2] if not any(part.op == "peak" for part in nodes([log])))
            slopes = (
                derivative(log, variable) for log in unmarked if not any(part.op == "sum" for part in nodes([log]))
            )
            found = [(slope, Trait.CENTRE | Trait.HIDDEN) for slope in slopes if slope is not None]
    return (Feature(expr, traits, None) for expr, traits in found)


def _through_integral(node: Expr, variable: str) -> Iterator[Feature]:
    """The features of the integrand that stay put, and the places where two that move with the variable meet."""
    integrand: Integrand = node.value
    inner = f"#inner{node.size}:{integrand.body.size}"
    values = dict(zip(integrand.parameters, node.args, strict=True))
    body = substitute(integrand.body, values | {integrand.variable: symbol(inner)})
    yield from (feature for feature in features(body, variable) if inner not in feature.expr.symbols)
    moving = features(body, inner)[:_MOST_PAIRED]
    roots = {
        feature: solve(feature.expr, inner).roots if Trait.CYCLE not in feature.traits else [] for feature in moving
    }
    for feature in (feature for feature in moving if feature.traits & EXACT):
        for root in roots[feature]:  # such as the place where two edges of a curved support are born
            yield from (replace(own, group=own.group or feature.group) for own in features(root.value, variable))
    for (i, first), (j, second) in permutations(enumerate(moving), 2):
        # Each meeting is listed once, as the more telling feature evaluated at the other's root.
        rank = [(not roots[f], bool(f.traits & Trait.SCALED), place) for f, place in ((first, i), (second, j))]
        if rank[0] < rank[1] or (first.group and second.group):
            continue
        sharp = first.traits & EXACT and second.traits & EXACT
        traits = (first.traits | second.traits) & EXACT if sharp else first.traits & ~EXACT or Trait.CENTRE
        for root in roots[second]:
            met = substitute(first.expr, {inner: root.value})
            yield replace(first, expr=met, traits=traits, group=first.group or second.group)
