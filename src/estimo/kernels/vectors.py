"""A vector of LANES doubles as a value in kernels, with arithmetic lane by lane."""

import operator
from typing import Any

from llvmlite import ir
from numba import types
from numba.core.datamodel import models, register_default
from numba.core.imputils import lower_builtin
from numba.core.typing.templates import ConcreteTemplate, infer_global

from estimo.kernels.machine import DOUBLE, INT32, LANES, VECTOR, call, emit_fma, intrinsic, load, splat, store

BYTES = 8 * LANES


class _Vector(types.Type):  # type: ignore[misc]
    pass


_VECTOR = _Vector("vector")


@register_default(_Vector)
class _Model(models.PrimitiveModel):  # type: ignore[misc]
    def __init__(self, manager: Any, kind: Any) -> None:
        super().__init__(manager, kind, VECTOR)


def _define(name: str, instruction: str) -> None:
    for function in (getattr(operator, name), getattr(operator, f"i{name}")):
        infer_global(function)(type(name, (ConcreteTemplate,), {"cases": [_VECTOR(_VECTOR, _VECTOR)]}))
        lower_builtin(function, _Vector, _Vector)(
            lambda _context, builder, _sig, args: getattr(builder, instruction)(*args)
        )


for _names in (("add", "fadd"), ("sub", "fsub"), ("mul", "fmul"), ("truediv", "fdiv")):
    _define(*_names)


def _place(builder: Any, location: Any) -> tuple[Any, Any]:
    return builder.inttoptr(location, DOUBLE.as_pointer()), INT32(0)


@intrinsic
def get(_: Any, location: Any) -> Any:
    return _VECTOR(types.intp), lambda _context, builder, _sig, args: load(builder, *_place(builder, args[0]))


@intrinsic
def put(_: Any, location: Any, value: Any) -> Any:
    return types.void(types.intp, _VECTOR), lambda _context, builder, _sig, args: store(
        builder, args[1], *_place(builder, args[0])
    )


@intrinsic
def every(_: Any, value: Any) -> Any:
    """The same number in every lane."""
    return _VECTOR(types.float64), lambda _context, builder, _sig, args: splat(builder, args[0])


@intrinsic
def fma(_: Any, a: Any, b: Any, c: Any) -> Any:
    return _VECTOR(a, b, c), lambda _context, builder, _sig, args: emit_fma(builder, *args)


@intrinsic
def root(_: Any, value: Any) -> Any:
    return _VECTOR(value), lambda _context, builder, _sig, args: call(
        builder, f"llvm.sqrt.v{LANES}f64", VECTOR, args[0]
    )


@intrinsic
def fetch(_: Any, location: Any) -> Any:
    """Start bringing an address, which need not be valid, into the second-level cache."""

    def emit(_context: Any, builder: Any, _sig: Any, args: Any) -> None:
        call(builder, "llvm.prefetch.p0", ir.VoidType(), _place(builder, args[0])[0], INT32(0), INT32(2), INT32(1))

    return types.void(types.intp), emit
