"""What each operation of an expression computes, on NumPy arrays."""

from collections.abc import Callable
from functools import reduce
from math import comb, pi, prod, sqrt
from typing import Any

import numpy as np

from estimo.lazy import special

COMPARISONS = frozenset({"lt", "le", "eq"})
TRUTHS = COMPARISONS | {"and", "or", "not", "whole", "close"}
STEPS = frozenset({"sign", "floor"})
# Discrete values that went through arithmetic, such as 0.1 * 3, still count as what they were meant to be.
_CLOSE = 1e-12
_BESSEL_SERIES = np.array([prod((2 * i + 1) ** 2 / (8 * i + 8) for i in range(k)) for k in range(14)])


def _power(base: Any, exponent: Any) -> Any:
    """NumPy's own is many times slower than a product, above all for a negative base."""
    if np.ndim(exponent) or exponent not in (2, 3, 4):
        return np.power(base, exponent)
    square = np.square(base)
    return square if exponent == 2 else square * (base if exponent == 3 else square)


def _times_logarithm(logarithm: Callable[[Any], Any]) -> Callable[[Any, Any], Any]:
    """x * logarithm(y), taken as 0 where x is 0."""
    return lambda x, y: x * logarithm(y) if np.all(x) else np.where(x == 0, 0.0, x * logarithm(y))


def _ratio(x: Any, y: Any) -> Any:
    """x / y, taken as 0 where x is 0."""
    return np.divide(x, y) if np.all(y) else np.where(x == 0, 0.0, np.divide(x, y))


def _bessel_slope(order: float, u: Any) -> Any:
    """A derivative of i0e. Far out the Bessel functions cancel, and the asymptotic series does not."""
    n, size = int(order), np.abs(u)
    bessels = [special.i0e(size), special.i1e(size), *(special.ive(j, size) for j in range(2, n + 1))]
    near = sum((-1) ** j * comb(2 * n, n + j) * bessels[abs(j)] for j in range(-n, n + 1)) / 2**n
    if np.any(size > 50):
        series = _BESSEL_SERIES * np.prod(np.arange(14)[:, None] + 0.5 + np.arange(n), axis=1)
        near = np.where(size > 50, np.polyval(series[::-1], 1 / size) * size ** (-0.5 - n) / sqrt(2 * pi), near)
    return np.where(u < 0, near, (-1) ** n * near)


def _scaled_sum(logs: Any, signs: Any) -> tuple[Any, Any]:
    """The sum of sign * exp(log) as a factor and the logarithm of its unit. A term that is NaN is absent."""
    logs = [np.fmax(log, -np.inf) for log in logs]
    unit = np.clip(reduce(np.maximum, logs), -1e308, 1e308)
    return sum(sign * np.exp(log - unit) for log, sign in zip(logs, signs, strict=True)), unit


def _log_sum(*logs_and_signs: Any) -> Any:
    total, unit = _scaled_sum(logs_and_signs[::2], logs_and_signs[1::2])
    return np.log(np.abs(total)) + unit


def _choose(index: Any, *choices: Any) -> Any:
    return np.select([index == place for place in range(len(choices))], choices, np.nan)


def take(table: Any, index: Any) -> Any:
    """table[index], and NaN where there is no such entry."""
    valid = (index >= 0) & (index < len(table)) & (index == np.floor(index))
    return np.where(valid, table[np.where(valid, index, 0).astype(np.intp)], np.nan)


def _truth(test: Callable[..., Any]) -> Callable[..., Any]:
    """Truth values are the numbers 0 and 1, so that they can enter arithmetic."""
    return lambda *values: test(*values) * 1.0


def _special(name: str) -> Callable[..., Any]:
    return lambda *values: getattr(special, name)(*values)


OPERATIONS: dict[str, Callable[..., Any]] = {
    "add": lambda *terms: reduce(np.add, terms),
    "mul": np.multiply,
    "div": np.divide,
    "pow": _power,
    "abs": np.abs,
    "min": np.minimum,
    "max": np.maximum,
    "re": np.real,
    "im": np.imag,
    "conj": np.conj,
    **{
        name: getattr(np, name)
        for name in ("exp", "expm1", "log", "log1p", "log2", "log10", "sqrt", "sign", "floor", "sinc")
    },
    **{name: getattr(np, name) for name in ("sin", "cos", "tan", "sinh", "cosh", "tanh")},
    **{"a" + name: getattr(np, "arc" + name) for name in ("sin", "cos", "tan", "sinh", "tanh")},
    **{name: _special(name) for name in ("erf", "erfc", "gamma", "gammaln", "digamma", "betaln", "binom", "i0e")},
    # These arise from derivatives. Hurwitz's zeta(n, u) gives those of digamma.
    "zeta": _special("zeta"),
    "i0e_slope": _bessel_slope,
    "xdiv": _ratio,
    "softplus": lambda u: np.maximum(u, 0) + np.log1p(np.exp(-np.abs(u))),
    "expit": _special("expit"),
    # Sums over a record that lies along the last axis.
    "total": lambda terms: np.add.reduce(terms, axis=-1, keepdims=True),
    "dot": lambda a, b: np.vecdot(a, b)[..., None] if a.dtype.kind != "c" else (a * b).sum(axis=-1, keepdims=True),
    "xlogy": _times_logarithm(np.log),
    "xlog1py": _times_logarithm(np.log1p),
    # Both take pairs (log |term|, sign of the term).
    "logsum": _log_sum,
    "sumsign": lambda *pairs: np.sign(_scaled_sum(pairs[::2], pairs[1::2])[0]),
    "lt": _truth(np.less),
    "le": _truth(np.less_equal),
    "eq": _truth(np.equal),
    "close": _truth(lambda a, b: np.abs(a - b) <= _CLOSE * np.maximum(np.abs(a), np.abs(b))),
    "whole": _truth(lambda a: np.floor(a) == a),
    "and": _truth(np.logical_and),
    "or": _truth(np.logical_or),
    "not": _truth(np.logical_not),
    "where": np.where,
    "choose": _choose,
    # Terms of a log density. A guard confines it to where a condition holds.
    # A peak adds nothing: it says that the mass lies within a few units of where its argument is 0.
    "guard": lambda condition: np.where(condition, 0.0, -np.inf),
    "peak": lambda _: 0.0,
}
