"""SymPy expressions as trees of known operations. Nothing is parsed, and nothing is evaluated."""

import re
from functools import cache
from typing import Any

from estimo.lazy import sympy
from estimo.saving.fields import FLAG, TEXT, Field, mapping, require, whole

_CONSTANTS = "Pi Exp1 ImaginaryUnit Infinity NegativeInfinity ComplexInfinity NaN EulerGamma Catalan GoldenRatio"
_OPERATIONS = (
    "Add Mul Pow Mod Tuple Sum Product Integral Indexed IndexedBase Piecewise And Or Not Equality Unequality LessThan "
    "GreaterThan StrictLessThan StrictGreaterThan Min Max Abs sign floor ceiling re im arg conjugate exp log LambertW "
    "sin cos tan cot sec csc sinc asin acos atan acot atan2 sinh cosh tanh coth asinh acosh atanh erf erfc erfi erfinv "
    "erfcinv gamma loggamma polygamma lowergamma uppergamma beta betainc betainc_regularized factorial factorial2 "
    "binomial RisingFactorial FallingFactorial harmonic zeta polylog Ei expint Si Ci Shi Chi besseli besselj besselk "
    "bessely Heaviside DiracDelta KroneckerDelta exp_polar"
)
_DECIMAL = re.compile(r"-?\d{1,999}\.\d{0,999}(e[-+]?\d{1,6})?")
_INTEGER, _ASSUMED = whole(-(10**999), 10**999), mapping(FLAG)


@cache
def _operations() -> dict[str, Any]:
    from estimo.engines.exact.publishing import Greatest, Least

    pair = sympy.functions.elementary.piecewise.ExprCondPair
    own = {"Least": Least, "Greatest": Greatest, "ExprCondPair": pair}
    return {name: getattr(sympy, name) for name in _OPERATIONS.split()} | own


def _tree(formula: Any) -> Any:
    name = type(formula).__name__
    if formula.is_Rational:
        return formula.p if formula.q == 1 else ["Rational", formula.p, formula.q]
    if formula.is_Float:
        return ["Float", sympy.srepr(formula).split("'")[1], formula._prec]
    if isinstance(formula, sympy.Symbol):
        return ["Symbol", formula.name, _ASSUMED.dump(formula._assumptions_orig)]
    if formula in (sympy.true, sympy.false):
        return bool(formula)
    require(name in _operations() or name in _CONSTANTS.split(), f"a file cannot hold the function {name}")
    return [name, *map(_tree, formula.args)]


def _formula(tree: Any) -> Any:
    match tree:
        case bool():
            return sympy.true if tree else sympy.false
        case int():
            return sympy.Integer(tree)
        case ["Rational", top, bottom]:
            return sympy.Rational(_INTEGER.load(top, {}), _INTEGER.load(bottom, {}))
        case ["Float", str(digits), bits] if _DECIMAL.fullmatch(digits):
            return sympy.Float(digits, precision=whole(1, 4096).load(bits, {}))
        case ["Symbol", name, assumptions]:
            return sympy.Symbol(TEXT.load(name, {}), **_ASSUMED.load(assumptions, {}))
        case [str(name)] if name in _CONSTANTS.split():
            return getattr(sympy.S, name)
    require(type(tree) is list and tree and tree[0] in _operations(), "a formula holds an unknown operation")
    operands = list(map(_formula, tree[1:]))
    return _applied(tree[0], operands)


def _applied(name: str, operands: list[Any]) -> Any:
    if name in ("Sum", "Product", "Integral"):  # whose constructors multiply the term by 1
        term, *limits = operands
        require(limits and all(isinstance(limit, sympy.Tuple) for limit in limits), f"a {name} needs limits")
        found = sympy.Expr.__new__(_operations()[name], *operands)
        found.is_commutative = term.is_commutative
        return found
    is_arithmetic = name in ("Add", "Mul", "Pow")
    require(not is_arithmetic or all(isinstance(own, sympy.Expr) for own in operands), f"{name} takes numbers")
    with sympy.evaluate(False):
        return _operations()[name](*operands)


FORMULA = Field("a formula", lambda formula: {"formula": _tree(formula)}, lambda data, _: _formula(data["formula"]))
