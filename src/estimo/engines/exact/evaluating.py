"""Closed forms on arrays, each value with a bound on what rounding, overflow and underflow did to it."""

from collections.abc import Callable, Mapping, Sequence
from functools import reduce
from typing import Any, NamedTuple

import numpy as np
import sympy as sp

from estimo.engines.exact.basics import Sym, is_finite, is_whole, remembered
from estimo.engines.exact.pieces import Piece
from estimo.engines.exact.records import LENGTH, K, Records
from estimo.engines.exact.regions import Region
from estimo.inputs import Array
from estimo.lazy import special

_EPSILON, _TINY = 2.0**-52, 1e-305
_PROBE = 16
"""An argument is moved by this many times its error, so that the move is not itself rounded away."""
_FUNCTIONS: dict[str, Callable[..., Any]] = {
    "Pow": np.power,
    "Abs": np.abs,
    **{name: getattr(np, name) for name in ("exp", "log", "floor", "sin", "cos", "tan", "sinh", "cosh", "tanh")},
    **{"a" + name: getattr(np, "arc" + name) for name in ("sin", "cos", "tan", "sinh", "tanh")},
    "ceiling": np.ceil,
    "erf": lambda u: special.erf(u),
    **dict.fromkeys(["erfc", "Reflected"], lambda u: special.erfc(u)),
    "erfinv": lambda u: special.erfinv(u),
    "gamma": lambda u: special.gamma(u),
    "polygamma": lambda order, u: special.polygamma(np.rint(order).astype(int), u),
}


class Rounded(NamedTuple):
    value: Any
    error: Any


_UNKNOWN = Rounded(np.nan, np.inf)


class Evaluation:
    """Values have a row for each observation, and a column for each element of a record."""

    def __init__(self, values: Mapping[str, Any], records: Records, length: int) -> None:
        self._values, self._records, self._length = values, records, length
        self._known: dict[Sym, Rounded] = {}

    def __call__(self, expr: Sym) -> Rounded:
        if expr not in self._known:
            with np.errstate(all="ignore"):
                self._known[expr] = self._compute(expr)
        return self._known[expr]

    def number(self, expr: Sym) -> float:
        """Its value, where there is one row."""
        return float(np.asarray(self(expr).value).item())

    def _compute(self, expr: Sym) -> Rounded:
        if expr.is_number:
            return _constant(expr)
        if expr.is_Symbol:
            return self._symbol(expr)
        args = [self(arg) for arg in expr.args]
        values = [arg.value for arg in args]
        if expr.is_Add:
            return Rounded(sum(values), sum(arg.error + _EPSILON * np.abs(arg.value) for arg in args))
        if expr.is_Mul:
            return reduce(_product, args)
        if (function := _FUNCTIONS.get(expr.func.__name__)) is None:
            return _UNKNOWN
        value = function(*values)
        error = 4 * _ulp(value)
        for place, arg in enumerate(args):
            if np.any(arg.error):
                moved = (function(*values[:place], arg.value + d * arg.error, *values[place + 1 :]) for d in _MOVES)
                error = error + reduce(np.maximum, (np.abs(other - value) for other in moved)) / _PROBE
        return Rounded(value, error)

    def _symbol(self, symbol: Sym) -> Rounded:
        records = self._records
        if symbol in records.folds:
            return self.pieces(records.folds[symbol])
        if symbol not in records.statistics:
            own: dict[Sym, Any] = {LENGTH: self._length, K: np.arange(self._length)} | records.tables
            return Rounded(own[symbol] * 1.0 if symbol in own else self._values.get(symbol.name, np.nan), 0.0)
        kind, body, length, place = records.statistics[symbol]
        count = int(self(length).value)
        inner = self if count == self._length else Evaluation(self._values, records, count)
        value, error = (np.atleast_2d(part)[:, :count] for part in np.broadcast_arrays(*inner(body)))
        if kind == "element":
            return Rounded(*(part[:, [int(self(place).value)]] for part in (value, error)))
        if kind == "mean":
            spread = error + np.log2(2 * count) * _EPSILON * np.abs(value)
            return Rounded(value.mean(axis=1, keepdims=True), spread.mean(axis=1, keepdims=True))
        extreme = np.min if kind == "least" else np.max
        return Rounded(extreme(value, axis=1, keepdims=True), error.max(axis=1, keepdims=True))

    def holds(self, region: Region, surely: bool = False) -> Any:
        """`surely` asks that rounding could not have changed it."""
        found: Any = np.True_
        for margin, strict in region:
            value, error = self(margin)
            slack = error if surely and not (is_whole(margin) or margin.is_Symbol) else 0
            found = found & (value > slack if strict else value >= slack)
        return found

    def pieces(self, pieces: Sequence[Piece], surely: bool = False) -> Rounded:
        """NaN where no piece applies."""
        found = _UNKNOWN
        for region, value in pieces:
            inside = self.holds(region, surely)
            found = Rounded(*(np.where(inside, new, old) for new, old in zip(self(value), found, strict=True)))
        return found


_MOVES = (_PROBE, -_PROBE)


@remembered
def _constant(number: Sym) -> Rounded:
    value = complex(number.evalf(20)).real if is_finite(number) else np.nan
    return Rounded(np.float64(value), 0.0 if number.is_Rational and number == sp.Rational(value) else _ulp(value))


def _ulp(value: Any) -> Array:
    return _EPSILON * np.abs(value) + _TINY


def _product(a: Rounded, b: Rounded) -> Rounded:
    value, is_exact = a.value * b.value, ((a.value == 0) & (a.error == 0)) | ((b.value == 0) & (b.error == 0))
    error = np.abs(a.value) * b.error + np.abs(b.value) * a.error + a.error * b.error + _ulp(value)
    return Rounded(value, np.where(is_exact, 0.0, error))
