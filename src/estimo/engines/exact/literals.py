"""The exact values behind the floating-point numbers of a model."""

from collections.abc import Callable
from fractions import Fraction
from math import isinf, pi

import sympy as sp

from estimo.engines.exact.basics import ONE, Sym, beta, gamma, power
from estimo.errors import NoClosedForm
from estimo.models.expression import Expr

_MOST_DENOMINATOR = 10**4
_TYPED_DIGITS = 12

# The operations that need no cases.
SMOOTH: dict[str, Callable[..., Sym]] = {
    "add": sp.Add,
    "mul": sp.Mul,
    "div": lambda a, b: a / b,
    "pow": power,
    "expm1": lambda u: sp.exp(u) - 1,
    "log1p": lambda u: sp.log(1 + u),
    "log2": lambda u: sp.log(u) / sp.log(2),
    "log10": lambda u: sp.log(u) / sp.log(10),
    "gamma": gamma,
    "gammaln": lambda u: sp.log(gamma(u)),
    "betaln": lambda a, b: sp.log(beta(a, b)),
    "binom": lambda n, k: gamma(n + 1) / (gamma(k + 1) * gamma(n - k + 1)),
    "i0e": lambda u: sp.besseli(0, u) * sp.exp(-u),
    "xlogy": lambda a, b: a * sp.log(b),
    "xlog1py": lambda a, b: a * sp.log(1 + b),
    **{name: getattr(sp, name) for name in ("exp", "log", "sqrt", "erf", "erfc", "digamma", "floor")},
    **{
        prefix + name: getattr(sp, prefix + name)
        for name in ("sin", "cos", "tan", "sinh", "tanh")
        for prefix in ("", "a")
    },
    "cosh": sp.cosh,
}


def rational(value: float) -> Sym:
    """The simple fraction that rounds to a number, if there is one, and else the decimal that prints it."""
    if isinf(value):
        return sp.oo if value > 0 else -sp.oo
    simple = Fraction(value).limit_denominator(_MOST_DENOMINATOR)
    return sp.Rational(simple if float(simple) == value and abs(value) < 1e6 else Fraction(repr(float(value))))


def is_short(number: Sym) -> bool:
    """Whether a fraction is one that a person would write."""
    if max(abs(number.p), number.q).bit_length() > 1100:
        return False
    digits = str(abs(number.p)).rstrip("0") + str(number.q).rstrip("0")
    return len(digits) <= _TYPED_DIGITS


def exact_number(node: Expr) -> Sym:
    """A number as it was typed, or as it was computed from those that were."""
    if isinstance(node.value, complex) or node.value != node.value:
        raise NoClosedForm("the model holds complex numbers")
    found = rational(node.value)
    if found.is_infinite or is_short(found):
        return found
    if (turns := rational(node.value / pi)).q <= _MOST_DENOMINATOR and float(turns) * pi == node.value:
        return turns * sp.pi if abs(turns) < _MOST_DENOMINATOR else found
    if node.origin:
        op, args = node.origin
        values = [exact_number(arg) for arg in args]
        if op in SMOOTH and (op != "pow" or abs(values[1]) <= 200 * ONE):
            return SMOOTH[op](*values)
    return found
