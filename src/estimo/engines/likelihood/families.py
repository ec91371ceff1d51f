"""What the named distributions of a model tell about its likelihood: whether it has one peak, and about where."""

from collections.abc import Callable, Collection, Iterator

from estimo.engines.jumps import can_jump
from estimo.engines.likelihood.forms import Piece
from estimo.engines.likelihood.rearranging import log_odds
from estimo.models.calculus import derivative
from estimo.models.distributions import Categorical, Mixture, Named
from estimo.models.expression import ONE, Expr, apply, nodes, symbol
from estimo.models.specification import Specification

_MANY_PEAKS = {"Cauchy", "StudentT", "VonMises"}
_MONOTONE = {"add", "mul", "div", "exp", "expm1", "log", "log1p", "sqrt", "erf", "erfc", "tanh"}


def has_one_peak(spec: Specification, log: Expr, unknowns: Collection[str], observed: Collection[str]) -> bool:
    """Whether each unknown enters one argument of a well-behaved family, through a monotone function of a line."""
    if any(node.op in ("integral", "logsum") and not node.symbols.isdisjoint(unknowns) for node in nodes([log])):
        return False
    arguments = [spec.definitions[name] for name in observed if name in spec.definitions]
    if not all(_is_line(argument, [*unknowns, *spec.kinds]) for argument in arguments):
        return False
    for factor in (factor for factor in spec.factors if set(factor.variables).isdisjoint(unknowns)):
        law = factor.source
        if isinstance(law, Categorical) and all(_is_line(p, unknowns) for p in law.probabilities):
            continue
        if not isinstance(law, Named) or law.name in _MANY_PEAKS:
            return False
        arguments += law.values
    is_apart = all(sum(name in argument.symbols for argument in arguments) < 2 for name in unknowns)
    return is_apart and all(_is_monotone(argument, unknowns) for argument in arguments)


def _is_line(expr: Expr, names: Collection[str]) -> bool:
    if can_jump(expr, names):
        return False
    slopes = (derivative(expr, name) for name in expr.symbols.intersection(names))
    return all(slope is not None and slope.symbols.isdisjoint(names) for slope in slopes)


def _is_monotone(expr: Expr, unknowns: Collection[str]) -> bool:
    moving = [arg for arg in expr.args if not arg.symbols.isdisjoint(unknowns)]
    if odds := log_odds(expr):
        return _is_line(odds, unknowns)
    # A curve through a record, such as 1/(t[k] - a), may pass near the data in several ways.
    is_link = (
        expr.op in _MONOTONE
        and len(moving) == 1
        and not (expr.op == "div" and expr.indexed and moving[0] is expr.args[1])
    )
    return _is_line(expr, unknowns) or (is_link and _is_monotone(moving[0], unknowns))


def moment_hints(spec: Specification, observed: Collection[str]) -> Iterator[Expr]:
    """Expressions that are 0 at a good start, for the shapes and weights that no peak gives away."""
    for factor in spec.factors:
        law, (name, *_) = factor.source, factor.variables
        if isinstance(choice := law.choice if isinstance(law, Mixture) else law, Categorical):
            yield from (p - 1 / len(choice.probabilities) for p in choice.probabilities if p.op == "symbol")
        if not (isinstance(law, Named) and name in observed and name in spec.groups):
            continue
        if not any(value.indexed for value in law.values) and law.name in _MOMENTS and ONE not in law.values[:1]:

            def mean(term: Expr, group: str = spec.groups[name]) -> Expr:
                return Piece(term, group).mean()

            guesses = _MOMENTS[law.name](symbol(name), mean)
            yield from (value - guess for value, guess in zip(law.values, guesses, strict=True))


def _gamma(x: Expr, mean: Callable[[Expr], Expr]) -> tuple[Expr, Expr]:
    gap = apply("log", mean(x)) - mean(apply("log", x))
    shape = (3 - gap + apply("sqrt", (gap - 3) ** 2 + 24 * gap)) / (12 * gap)
    return shape, shape / mean(x)


def _beta(x: Expr, mean: Callable[[Expr], Expr]) -> tuple[Expr, Expr]:
    weight = mean(x * (1 - x)) / mean((x - mean(x)) ** 2)
    return mean(x) * weight, (1 - mean(x)) * weight


def _weibull(x: Expr, mean: Callable[[Expr], Expr]) -> tuple[Expr, Expr]:
    log = apply("log", x)
    shape = 1.28 / apply("sqrt", mean((log - mean(log)) ** 2))
    return shape, apply("exp", mean(log) + 0.577 / shape)


_MOMENTS = {"Gamma": _gamma, "Beta": _beta, "Weibull": _weibull}
