"""Double-double arithmetic: a number is the unevaluated sum of a high and a low float64, good to about 31 digits."""

from typing import Any

from numba import types

from estimo.kernels.compiling import helper
from estimo.kernels.machine import doubles, emit_fma, intrinsic


def _emit_sum(builder: Any, a: Any, b: Any, low: Any) -> list[Any]:
    """a + b + low, where low is small beside the others."""
    total = builder.fadd(a, b)
    from_b = builder.fsub(total, a)
    lost = builder.fadd(builder.fsub(a, builder.fsub(total, from_b)), builder.fsub(b, from_b))
    low = builder.fadd(low, lost)
    high = builder.fadd(total, low)
    return [high, builder.fsub(low, builder.fsub(high, total))]


@intrinsic
def multiply_add(_: Any, a: Any, a_low: Any, b: Any, b_low: Any, c: Any, c_low: Any) -> Any:
    """a * b + c, of numbers or of vectors."""
    kind = types.float64 if isinstance(a, types.Number) else a
    pair = types.UniTuple(kind, 2)

    def emit(context: Any, builder: Any, _sig: Any, args: Any) -> Any:
        a, a_low, b, b_low, c, c_low = args
        product = builder.fmul(a, b)
        low = emit_fma(builder, a, b, builder.fneg(product))
        low = emit_fma(builder, a, b_low, emit_fma(builder, a_low, b, low))
        return context.make_tuple(builder, pair, _emit_sum(builder, product, c, builder.fadd(low, c_low)))

    return pair(*[kind] * 6), emit


@helper
def add_multiple(target: int, target_gap: int, source: int, source_gap: int, high: float, low: float, n: int) -> None:
    """target += (high, low) * source over n values. Each is an address, with the low parts `gap` bytes further on."""
    to, to_low = doubles(target), doubles(target + target_gap)
    of, of_low = doubles(source), doubles(source + source_gap)
    for i in range(n):
        to[i], to_low[i] = multiply_add(high, low, of[i], of_low[i], to[i], to_low[i])
