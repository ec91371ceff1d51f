"""Operations that Numba lacks, written as portable LLVM: raw pointers, fused multiply-add and explicit vectors."""

import operator
from collections.abc import Callable
from typing import Any

from llvmlite import binding, ir
from numba import config, types
from numba.core import cgutils
from numba.extending import intrinsic as _intrinsic

intrinsic: Callable[[Callable[..., Any]], Any] = _intrinsic

_FEATURES = config.CPU_FEATURES if config.CPU_FEATURES is not None else binding.get_host_cpu_features().flatten()
_ARM = binding.get_process_triple().startswith(("aarch64", "arm64"))
LANES = 8 if "+avx512f" in _FEATURES else 2 if _ARM else 4
REGISTERS = 32 if LANES == 8 or _ARM else 16

DOUBLE = ir.DoubleType()
VECTOR = ir.VectorType(DOUBLE, LANES)
INT32 = ir.IntType(32)
POINTER = types.CPointer(types.float64)


def call(builder: Any, name: str, result: Any, *arguments: Any, fastmath: tuple[str, ...] = ()) -> Any:
    """Emit a call to an LLVM intrinsic."""
    signature = ir.FunctionType(result, [argument.type for argument in arguments])
    return builder.call(cgutils.get_or_insert_function(builder.module, signature, name), arguments, fastmath=fastmath)


def emit_fma(builder: Any, a: Any, b: Any, c: Any) -> Any:
    """a * b + c, rounded once."""
    return call(builder, f"llvm.fma.v{LANES}f64" if a.type == VECTOR else "llvm.fma.f64", a.type, a, b, c)


def emit_fused(builder: Any, a: Any, b: Any, c: Any) -> Any:
    """a * b + c, in one operation where the processor has it."""
    lanes = f"v{a.type.count}" if isinstance(a.type, ir.VectorType) else ""
    return call(builder, f"llvm.fmuladd.{lanes}f64", a.type, a, b, c)


def shuffle(builder: Any, first: Any, second: Any, lanes: list[int]) -> Any:
    return builder.shuffle_vector(first, second, ir.Constant(ir.VectorType(INT32, len(lanes)), lanes))


def splat(builder: Any, value: Any, kind: Any = VECTOR) -> Any:
    seed = builder.insert_element(ir.Constant(kind, None), value, INT32(0))
    return shuffle(builder, seed, seed, [0] * kind.count)


def lanes_where(builder: Any, condition: Any) -> Any:
    """An integer with a bit for each lane of a comparison."""
    return builder.zext(builder.bitcast(condition, ir.IntType(condition.type.count)), ir.IntType(64))


def lane_numbers(kind: Any = VECTOR) -> Any:
    return ir.Constant(kind, list(map(float, range(kind.count))))


def keep_rolled(builder: Any) -> None:
    """Keep LLVM from unrolling or vectorising the present loop. For short loops that costs time, to run and compile."""
    builder.asm(ir.FunctionType(ir.VoidType(), []), "", "", [], side_effect=True).attributes.add("convergent")


def pointer_to(builder: Any, location: Any) -> Any:
    return builder.inttoptr(location, DOUBLE.as_pointer())


def vector_at(builder: Any, pointer: Any, offset: Any, kind: Any = VECTOR) -> Any:
    return builder.bitcast(builder.gep(pointer, [offset]), kind.as_pointer())


def load(builder: Any, pointer: Any, offset: Any, kind: Any = VECTOR) -> Any:
    return builder.load(vector_at(builder, pointer, offset, kind), align=1)


def store(builder: Any, value: Any, pointer: Any, offset: Any) -> None:
    builder.store(value, vector_at(builder, pointer, offset, value.type), align=1)


def times(builder: Any, count: int, value: Any) -> Any:
    return builder.mul(value, value.type(count))


@intrinsic
def fused(_: Any, a: Any, b: Any, c: Any) -> Any:
    """As `emit_fused`, on real or complex numbers."""
    kind = types.complex128 if types.complex128 in (a, b, c) else types.float64

    def emit(context: Any, builder: Any, _sig: Any, args: Any) -> Any:
        if kind == types.float64:
            return emit_fused(builder, *args)
        product = context.get_function(operator.mul, kind(kind, kind))(builder, args[:2])
        return context.get_function(operator.add, kind(kind, kind))(builder, (product, args[2]))

    return kind(kind, kind, kind), emit


@intrinsic
def address(_: Any, array: Any) -> Any:
    """Where an array's data starts. The caller keeps the array alive."""

    def emit(context: Any, builder: Any, _sig: Any, args: Any) -> Any:
        return builder.ptrtoint(context.make_array(array)(context, builder, args[0]).data, cgutils.intp_t)

    return types.intp(array), emit


@intrinsic
def doubles(_: Any, location: Any) -> Any:
    """The float64 values that start at an address. Unlike an array, it indexes with no check for negatives."""
    return POINTER(types.intp), lambda _context, builder, _sig, args: pointer_to(builder, args[0])


@intrinsic
def integers(_: Any, location: Any) -> Any:
    """The same for int64 values."""
    pointer = ir.IntType(64).as_pointer()
    return types.CPointer(types.int64)(types.intp), lambda _context, builder, _sig, args: builder.inttoptr(
        args[0], pointer
    )


@intrinsic
def copy_vector(_: Any, source: Any, target: Any) -> Any:
    """Copy LANES values from one address to another."""

    def emit(_context: Any, builder: Any, _sig: Any, args: Any) -> None:
        source, target = (pointer_to(builder, location) for location in args)
        store(builder, load(builder, source, INT32(0)), target, INT32(0))

    return types.void(types.intp, types.intp), emit


@intrinsic
def prefetch(_: Any, location: Any) -> Any:
    """Ask for the cache line at an address, which need not be valid."""

    def emit(_context: Any, builder: Any, _sig: Any, args: Any) -> None:
        line = pointer_to(builder, args[0])
        call(builder, "llvm.prefetch.p0", ir.VoidType(), line, INT32(0), INT32(2), INT32(1))

    return types.void(types.intp), emit


@intrinsic
def lowest_bit(_: Any, bits: Any) -> Any:
    """The place of the lowest bit that is set."""
    return types.int64(types.int64), lambda _context, builder, _sig, args: builder.cttz(args[0], cgutils.true_bit)


@intrinsic
def magnitude_bits(_: Any, value: Any) -> Any:
    """The bits of |value|. As integers they order like the magnitudes, with NaN last, and their maximum vectorises."""

    def emit(_context: Any, builder: Any, _sig: Any, args: Any) -> Any:
        return builder.and_(builder.bitcast(args[0], ir.IntType(64)), ir.IntType(64)(2**63 - 1))

    return types.int64(types.float64), emit


@intrinsic
def from_bits(_: Any, bits: Any) -> Any:
    return types.float64(types.int64), lambda _context, builder, _sig, args: builder.bitcast(args[0], DOUBLE)


@intrinsic
def like(_: Any, array: Any, location: Any) -> Any:
    """The values that start at an address, of the same type as those of an array."""
    pointer = types.CPointer(array.dtype)

    def emit(context: Any, builder: Any, _sig: Any, args: Any) -> Any:
        return builder.inttoptr(args[1], context.get_value_type(pointer))

    return pointer(array, types.intp), emit
