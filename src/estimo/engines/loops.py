"""What kernels need to run an expression: real values, plain operations, and the compiled loop of each."""

import ctypes
from functools import cache, reduce
from math import inf

import numpy as np

from estimo.kernels import tapes
from estimo.lazy import special
from estimo.models.expression import ZERO, Expr, apply, number, total
from estimo.models.operations import OPERATIONS

_OWN = {"where": tapes.WHERE, "lt": tapes.LESS, "le": tapes.AT_MOST, "eq": tapes.EQUAL, "zeta": tapes.ZETA}
_OWN |= {"sin": tapes.SINE, "cos": tapes.COSINE}
_UFUNCS = {"add": np.add, "pow": np.power, "square": np.square, "fmax": np.fmax}
_UFUNCS |= {"numpy_sin": np.sin, "numpy_cos": np.cos}


class _Ufunc(ctypes.Structure):
    """What follows the header of NumPy's public PyUFuncObject."""

    _fields_ = (
        *((name, ctypes.c_int) for name in ("nin", "nout", "nargs", "identity")),
        *((name, ctypes.POINTER(ctypes.c_ssize_t)) for name in ("functions", "data")),
        ("ntypes", ctypes.c_int),
    )


@cache
def inner_loop(op: str) -> tuple[int, int] | None:
    """The addresses of an operation's inner loop for doubles and of that loop's data, if it has one."""
    if op in _OWN:
        return _OWN[op], 0
    ufunc = _UFUNCS.get(op) or OPERATIONS.get(op)
    if ufunc and not isinstance(ufunc, np.ufunc):
        ufunc = getattr(special, op, None)
    if not isinstance(ufunc, np.ufunc) or (kind := "d" * ufunc.nin + "->d") not in ufunc.types:
        return None
    fields, place = _Ufunc.from_address(id(ufunc) + object.__basicsize__), ufunc.types.index(kind)
    if (fields.nin, fields.nout, fields.ntypes) != (ufunc.nin, 1, ufunc.ntypes):
        return None  # the structure has changed, so its pointers are not to be followed
    if not fields.functions or not fields.functions[place]:
        return None
    return fields.functions[place], fields.data[place] if fields.data else 0


def in_plain_terms(op: str, args: tuple[Expr, ...]) -> Expr:
    """The same real value, from operations that have a loop."""
    match op, args:
        case "add", _:
            return reduce(lambda a, b: Expr("add", (a, b)), args)
        case "pow", (u, Expr(value=2)):
            return Expr("square", (u,))
        case "pow", (u, Expr(value=3 | 4 as power)):
            return u * Expr("square", (u,)) if power == 3 else Expr("square", (Expr("square", (u,)),))
        case "xlogy" | "xlog1py", (a, u):
            return apply("where", a, a * apply(op[1:-1], u), 0)
        case "xdiv", (a, b):
            return apply("where", a, a / b, 0)
        case "expit", (u,):
            return 1 / (1 + apply("exp", -u))
        case "softplus", (u,):
            size = apply("abs", u.args[1] if u.op == "mul" and u.args[0].value == -1 else u)  # shared with that of -u
            return Expr("add", (apply("max", u, 0), apply("log1p", apply("exp", -size))))
        case "logsum" | "sumsign", _:
            logs = [Expr("fmax", (log, number(-inf))) for log in args[::2]]
            unit = apply("min", reduce(lambda a, b: apply("max", a, b), logs, number(-1e308)), 1e308)
            terms = (sign * apply("exp", Expr("add", (log, -unit))) for log, sign in zip(logs, args[1::2], strict=True))
            whole = in_plain_terms("add", tuple(terms))
            return Expr("add", (apply("log", apply("abs", whole)), unit)) if op == "logsum" else apply("sign", whole)
        case "guard" | "not", (a,):
            return apply("where", a, 0, -inf if op == "guard" else 1)
        case "and" | "or", (a, b):
            truth = apply("where", b, 1, 0)
            return apply("where", a, truth, 0) if op == "and" else apply("where", a, 1, truth)
        case "peak", _:
            return ZERO
    return Expr(op, args)


def real_parts(node: Expr, parts: list[tuple[Expr, Expr]]) -> tuple[Expr, Expr]:
    """The real and the imaginary part of a node, from those of its arguments."""
    reals, imaginaries = [real for real, _ in parts], [imaginary for _, imaginary in parts]
    match node.op, parts:
        case "number", _:
            return number(node.value.real), number(node.value.imag)
        case "re" | "im" | "conj", [(a, b)]:
            return {"re": (a, ZERO), "im": (b, ZERO), "conj": (a, -b)}[node.op]
        case _ if set(imaginaries) <= {ZERO}:
            return Expr(node.op, tuple(reals), node.value), ZERO
        case "add", _:
            return total(reals), total(imaginaries)
        case "mul", [(a, b), (c, d)]:
            return a * c - b * d, a * d + b * c
        case "div", [(a, b), (c, d)] if d is ZERO:
            return a / c, b / c
        case "exp", [(a, b)]:
            return apply("exp", a) * apply("cos", b), apply("exp", a) * apply("sin", b)
    return Expr("complex"), ZERO  # there is no such loop
