"""Derivatives, polynomial coefficients, roots and logarithms of expressions."""

import math
from collections.abc import Callable, Collection
from itertools import zip_longest
from math import pi, sqrt
from typing import NamedTuple

from estimo.models.expression import ONE, ZERO, Expr, Operand, apply, is_complex, nodes, number, total
from estimo.models.operations import STEPS, TRUTHS

_LINEAR = ("re", "im", "conj")
_STILL = STEPS | TRUTHS | {"take", "guard", "peak", "sumsign"}
# The derivative of each function of one argument, from that argument u and the function's value f.
_SLOPES: dict[str, Callable[[Expr, Expr], Expr]] = {
    "exp": lambda u, f: f,
    "expm1": lambda u, f: f + 1,
    "log": lambda u, f: 1 / u,
    "log1p": lambda u, f: 1 / (1 + u),
    "log2": lambda u, f: 1 / (math.log(2) * u),
    "log10": lambda u, f: 1 / (math.log(10) * u),
    "sqrt": lambda u, f: 0.5 / f,
    "abs": lambda u, f: apply("sign", u),
    "sin": lambda u, f: apply("cos", u),
    "cos": lambda u, f: -apply("sin", u),
    "tan": lambda u, f: 1 + f**2,
    "sinc": lambda u, f: apply(
        "where",
        apply("abs", u) < 3e-3,
        pi**2 * u * ((pi * u) ** 2 / 30 - (pi * u) ** 4 / 840 - 1 / 3),
        (apply("cos", pi * u) - f) / u,
    ),
    "sinh": lambda u, f: apply("cosh", u),
    "cosh": lambda u, f: apply("sinh", u),
    "tanh": lambda u, f: 1 - f**2,
    "asin": lambda u, f: (1 - u**2) ** -0.5,
    "acos": lambda u, f: -((1 - u**2) ** -0.5),
    "atan": lambda u, f: 1 / (1 + u**2),
    "asinh": lambda u, f: (1 + u**2) ** -0.5,
    "atanh": lambda u, f: 1 / (1 - u**2),
    "erf": lambda u, f: 2 / sqrt(pi) * apply("exp", -(u**2)),
    "erfc": lambda u, f: -2 / sqrt(pi) * apply("exp", -(u**2)),
    "gamma": lambda u, f: f * apply("digamma", u),
    "gammaln": lambda u, f: apply("digamma", u),
    "digamma": lambda u, f: apply("zeta", 2, u),
    "i0e": lambda u, f: apply("i0e_slope", 1, u),
    "softplus": lambda u, f: apply("expit", u),
    "expit": lambda u, f: f * apply("expit", -u),
}
# For each one-to-one function: its inverse, and the range of values for which that holds.
_INVERSES: dict[str, tuple[Callable[[Expr], Expr], Callable[[Expr], Expr]]] = {
    "exp": (lambda y: apply("log", y), lambda y: y > 0),
    "expm1": (lambda y: apply("log1p", y), lambda y: y > -1),
    "log": (lambda y: apply("exp", y), lambda y: ONE),
    "log1p": (lambda y: apply("expm1", y), lambda y: ONE),
    "log2": (lambda y: number(2) ** y, lambda y: ONE),
    "log10": (lambda y: number(10) ** y, lambda y: ONE),
    "sqrt": (lambda y: y**2, lambda y: y >= 0),
    "sinh": (lambda y: apply("asinh", y), lambda y: ONE),
    "asinh": (lambda y: apply("sinh", y), lambda y: ONE),
    "tanh": (lambda y: apply("atanh", y), lambda y: (y > -1) & (y < 1)),
    "atanh": (lambda y: apply("tanh", y), lambda y: ONE),
    "atan": (lambda y: apply("tan", y), lambda y: (y > -pi / 2) & (y < pi / 2)),
    "asin": (lambda y: apply("sin", y), lambda y: (y >= -pi / 2) & (y <= pi / 2)),
    "acos": (lambda y: apply("cos", y), lambda y: (y >= 0) & (y <= pi)),
}


def derivative(
    root: Expr,
    variable: str,
    complex_symbols: frozenset[str] = frozenset(),
    of_integral: Callable[[Expr, list[Expr]], Expr | None] = lambda *_: None,
) -> Expr | None:
    """The derivative between jumps, or None where there is no rule for it.

    `estimo.models.leibniz.full_derivative` also goes through integrals, which makes it costly to evaluate.
    """
    slopes: dict[Expr, Expr] = {}

    def moves(node: Expr) -> bool:
        return variable in node.symbols and node.op not in _STILL

    for node in nodes([root], moves):
        slope: Expr | None = ZERO
        if moves(node):
            inner = [slopes[arg] for arg in node.args]
            slope = of_integral(node, inner) if node.op == "integral" else _chain(node, inner, complex_symbols)
        if slope is None:
            return None
        slopes[node] = slope
    return slopes[root]


def _chain(node: Expr, slopes: list[Expr], complex_symbols: frozenset[str]) -> Expr | None:
    match node.op, node.args, slopes:
        case "symbol", _, _:
            return ONE
        case _ if all(slope is ZERO for slope in slopes):
            return ZERO
        case "add", _, _:
            return total(slopes)
        case "mul", (a, b), (da, db):
            return da * b + a * db
        case "div" | "xdiv", (_, b), (da, db):
            return _over(da - node * db, b) if node.op == "xdiv" else (da - node * db) / b
        case "pow", (Expr(op="abs", args=(u,)), Expr(value=2)), _ if is_complex(u, complex_symbols):
            return slopes[0].args[0] * 2 if slopes[0].op == "xdiv" else 2 * node.args[0] * slopes[0]
        case "pow", (a, b), (da, db):
            # An element whose base stays at 0, as t[k]^b does at t = 0, adds nothing.
            can_stay = da.indexed and not (isinstance(b.value, float) and (b.value >= 1 or b.value % 1 == 0))
            by_base = b * _over(da * node, a) if can_stay else da * b * a ** (b - 1)
            if db is ZERO:
                return by_base
            return by_base + (db * node * apply("log", a) if a.is_number else db * apply("xlogy", node, a))
        case "sqrt", _, (du,) if du.indexed:
            return 0.5 * _over(du, node)
        case "abs", (u,), (du,) if is_complex(u, complex_symbols):
            return _over(apply("re", apply("conj", u) * du), node)
        case "min" | "max", (a, b), (da, db):
            return apply("where", a < b if node.op == "min" else a > b, da, db)
        case "where" | "choose", (selector, *_), (_, *branches):
            return ZERO if set(branches) == {ZERO} else apply(node.op, selector, *branches)
        case "xlogy" | "xlog1py", (a, b), (da, db):
            return apply(node.op, da, b) + _over(a * db, b if node.op == "xlogy" else 1 + b)
        case "logsum", pairs, _:
            terms = []
            for log, sign, dlog, dsign in zip(pairs[::2], pairs[1::2], slopes[::2], slopes[1::2], strict=True):
                share = apply("exp", log - node)
                terms.append(apply("where", share > 0, share * (sign * dlog + dsign), 0))
            return total(terms) * (ONE if set(pairs[1::2]) == {ONE} else apply("sumsign", *pairs))
        case "betaln", (a, b), (da, db):
            return da * _digamma(a) + db * _digamma(b) - (da + db) * _digamma(a + b)
        case "binom", (n, k), (dn, dk):
            return node * (dn * _digamma(n + 1) - dk * _digamma(k + 1) - (dn - dk) * _digamma(n - k + 1))
        case "zeta", (n, u), (_, du):
            return -n * apply("zeta", n + 1, u) * du
        case "i0e_slope", (n, u), (_, du):
            return apply("i0e_slope", n + 1, u) * du
        case op, _, (du,) if op in (*_LINEAR, "sum"):
            return apply(op, du, value=node.value)
        case op, (u,), (du,) if op in _SLOPES:
            return _SLOPES[op](u, node) * du
    return None


def _over(a: Expr, b: Expr) -> Expr:
    """a / b, taken as 0 where a is 0."""
    return a / b if a.is_number or b.is_number else apply("xdiv", a, b)


def _digamma(u: Expr) -> Expr:
    return apply("digamma", u)


def coefficients(root: Expr, variable: str, degree: int) -> list[Expr] | None:
    """The coefficients, lowest first, if the expression is a polynomial of at most this degree in a real variable."""
    found: dict[Expr, list[Expr]] = {}
    for node in nodes([root], lambda node: variable in node.symbols):
        result = _combine(node, [found[arg] for arg in node.args]) if variable in node.symbols else [node]
        if result is None or len(result) > degree + 1:
            return None
        found[node] = result
    return found[root]


def _combine(node: Expr, parts: list[list[Expr]]) -> list[Expr] | None:
    if node.op == "pow" and node.args[1].value == 2:
        parts = [parts[0], parts[0]]
    elif node.op == "pow":
        return None
    match node.op, parts:
        case "symbol", _:
            return [ZERO, ONE]
        case "add", _:
            return [total(column) for column in zip_longest(*parts, fillvalue=ZERO)]
        case "mul" | "pow", (a, b):
            powers = range(len(a) + len(b) - 1)
            return [total(a[i] * b[n - i] for i in range(len(a)) if 0 <= n - i < len(b)) for n in powers]
        case "div", (a, (divisor,)):
            return [part / divisor for part in a]
        case op, (a,) if op in _LINEAR:
            return [apply(op, part) for part in a]
    return None


def is_linear(root: Expr, names: Collection[str]) -> bool:
    """Whether it is a constant plus multiples of these symbols."""

    def moves(node: Expr) -> bool:
        return not node.symbols.isdisjoint(names)

    for node in filter(moves, nodes([root], moves)):
        match node.op, [moves(arg) for arg in node.args]:
            case ("mul" | "div", [True, False]) | ("mul" | "where" | "choose", [False, *_]):
                pass
            case op, _ if op not in ("symbol", "add", "sum", *_LINEAR):
                return False
    return True


class Root(NamedTuple):
    value: Expr
    condition: Expr
    """Where the value is a solution."""


class Solutions(NamedTuple):
    roots: list[Root]
    unsolved: list[Expr]
    """Expressions whose zeros are the remaining solutions."""


def solve(expr: Expr, variable: str, value: Operand = ZERO) -> Solutions:
    """The real values of a variable at which the expression equals `value`, as far as undoing it step by step goes."""
    found = Solutions([], [])
    pending = [(expr, value if isinstance(value, Expr) else number(value), ONE)]
    for left, right, condition in pending:
        if condition is ZERO or variable not in left.symbols:
            continue
        if left.op == "symbol":
            found.roots.append(Root(right, condition))
        elif len(pending) < 500 and (steps := _undo(left, right, variable)) is not None:
            pending += [(inner, target, condition & holds) for inner, target, holds in steps]
        else:
            found.unsolved.append(left - right)
    return found


def _undo(left: Expr, right: Expr, variable: str) -> list[tuple[Expr, Expr, Expr]] | None:
    """Simpler equations, each with the condition under which it follows from left = right."""
    moving = [arg for arg in left.args if variable in arg.symbols]
    inner, fixed = moving[0], [arg for arg in left.args if variable not in arg.symbols]
    alone, leads = len(moving) == 1, left.args[0] is inner
    match left.op:
        case "add" if alone:
            return [(inner, right - total(fixed), ONE)]
        case "mul" if alone:
            return [(inner, right / fixed[0], ONE)]
        case "mul" if right is ZERO:
            return [(factor, ZERO, ONE) for factor in dict.fromkeys(moving)]
        case "div" if right is ZERO:
            return [(left.args[0], ZERO, ONE)]
        case "div" if alone:
            return [(inner, right * fixed[0] if leads else fixed[0] / right, ONE)]
        case "div":
            return [(left.args[0] - right * left.args[1], ZERO, ONE)]
        case "pow" if alone and not leads:
            return [(inner, apply("log", right) / apply("log", fixed[0]), right > 0)]
        case "pow" | "abs" if alone:
            power = fixed[0] if fixed else ONE
            parity = power.value % 2 if isinstance(power.value, float) else None
            size = apply("abs", right) ** (1 / power) if parity == 1 and fixed else right ** (1 / power)
            if parity == 0 or not fixed:
                return [(inner, root, right >= 0) for root in dict.fromkeys([size, -size])]
            return [(inner, apply("sign", right) * size, ONE) if parity == 1 else (inner, size, right >= 0)]
        case "i0e" if right is ZERO:
            return []
        case "conj":
            return [(inner, apply("conj", right), ONE)]
        case op if op in _INVERSES:
            inverse, holds = _INVERSES[op]
            return [(inner, inverse(right), holds(right))]
    unknown = Expr("symbol", value=variable)
    match coefficients(left - right, variable, 2):
        case [c, b] | [c, b, Expr(value=0)]:
            return [(unknown, -c / b, ONE)]
        case [c, b, a]:
            discriminant = b**2 - 4 * a * c
            # This form of the two roots has no cancellation.
            q = -0.5 * (b + apply("where", b < 0, -1, 1) * apply("sqrt", discriminant))
            return [(unknown, q / a, discriminant >= 0), (unknown, c / q, discriminant >= 0)]
    return None


def signed_log(expr: Expr) -> tuple[Expr, Expr]:
    """log |expr| and its sign, arranged so that no power or exponential is formed that could overflow or vanish."""
    match expr.op, expr.args:
        case "exp", (u,):
            return u, ONE
        case "mul" | "div", (a, b):
            (log_a, sign_a), (log_b, sign_b) = signed_log(a), signed_log(b)
            return log_a + log_b if expr.op == "mul" else log_a - log_b, sign_a * sign_b
        case "sqrt" | "abs", (u,) if u.op not in ("add", "symbol"):
            log, sign = signed_log(u)
            return (log, ONE) if expr.op == "abs" else (0.5 * log, apply("sqrt", sign))
        case "pow", (base, power):
            log, sign = signed_log(base)
            is_even = isinstance(power.value, float) and power.value % 2 == 0
            scaled = apply("xlogy", power, log.args[0]) if log.op == "log" else power * log
            return scaled, ONE if is_even or sign is ONE else sign**power
        case "gamma", (u,):
            return apply("gammaln", u), apply("where", u > 0, 1, apply("sign", expr))
        case "binom", (n, k):
            return apply("gammaln", n + 1) - apply("gammaln", k + 1) - apply("gammaln", n - k + 1), ONE
        case "cosh", (u,):
            return apply("logsum", u, 0.5, -u, 0.5), ONE
        case "where", (condition, a, b):
            log, sign = (apply("where", condition, *pair) for pair in zip(signed_log(a), signed_log(b), strict=True))
            return log, sign
        case "add", terms if can_overflow(expr):
            pairs = [part for term in terms for part in signed_log(term)]
            return apply("logsum", *pairs), ONE if set(pairs[1::2]) == {ONE} else apply("sumsign", *pairs)
    return apply("log", apply("abs", expr)), apply("sign", expr)


def can_overflow(expr: Expr) -> bool:
    return any(map(_grows_fast, nodes([expr])))


def _grows_fast(node: Expr) -> bool:
    if node.op == "pow":
        return not (isinstance(node.args[1].value, float) and abs(node.args[1].value) <= 4)
    return node.op in ("exp", "gamma", "binom", "cosh")
