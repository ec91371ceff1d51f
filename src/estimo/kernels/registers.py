"""Running a tape: a list of steps on registers of WIDTH values. It is data, so one compilation serves every formula."""

import math
from collections.abc import Callable
from typing import Any

from llvmlite import ir
from numba import types

from estimo.kernels.compiling import helper
from estimo.kernels.machine import (
    DOUBLE,
    INT32,
    POINTER,
    call,
    doubles,
    emit_fused,
    integers,
    intrinsic,
    load,
    pointer_to,
    splat,
    store,
)
from estimo.kernels.tapes import call_loop

WIDTH = 32
_WIDE, _BITS = ir.VectorType(DOUBLE, WIDTH), ir.VectorType(ir.IntType(64), WIDTH)
_LN2_HIGH, _LN2_LOW, _ROUNDER = 0.6931471803691238, 1.9082149292705877e-10, 1.5 * 2.0**52


def _all(value: float) -> Any:
    return ir.Constant(_BITS if isinstance(value, int) else _WIDE, [value] * WIDTH)


def _library(name: str) -> Callable[..., Any]:
    return lambda b, x, *_: call(b, f"llvm.{name}.v{WIDTH}f64", _WIDE, x)


def _truth(test: str) -> Callable[..., Any]:
    return lambda b, x, y, _: b.select(b.fcmp_ordered(test, x, y), _all(1.0), _all(0.0))


def _unless(b: Any, x: Any, test: str, limit: float, instead: float, value: Any) -> Any:
    return b.select(b.fcmp_ordered(test, x, _all(limit)), _all(instead), value)


def _series(b: Any, x: Any, coefficients: list[float]) -> Any:
    total = _all(coefficients[-1])
    for coefficient in coefficients[-2::-1]:
        total = emit_fused(b, total, x, _all(coefficient))
    return total


def _exp(b: Any, x: Any, *_: Any) -> Any:
    """Results that would be subnormal are 0."""
    safe = _unless(b, x, "<", -708.0, 0.0, x)
    shifted = emit_fused(b, safe, _all(1 / math.log(2)), _all(_ROUNDER))
    twos = b.fsub(shifted, _all(_ROUNDER))
    rest = emit_fused(b, twos, _all(-_LN2_LOW), emit_fused(b, twos, _all(-_LN2_HIGH), safe))
    half_power = b.bitcast(b.shl(b.add(b.bitcast(shifted, _BITS), _all(1022)), _all(52)), _WIDE)
    value = b.fmul(_series(b, rest, [2 / math.factorial(n) for n in range(14)]), half_power)
    return _unless(b, x, "<", -708.0, 0.0, _unless(b, x, ">", 710.0, math.inf, value))


def _parts(b: Any, x: Any) -> tuple[Any, Any]:
    """A factor near 1 and a power of 2. The power is NaN unless x is a normal, positive number."""
    bits = b.bitcast(x, _BITS)
    biased = b.lshr(b.add(bits, _all(0x3FF0000000000000 - 0x3FE6A09E667F3BCD)), _all(52))
    factor = b.bitcast(b.sub(bits, b.shl(b.sub(biased, _all(1023)), _all(52))), _WIDE)
    power = b.fsub(b.bitcast(b.or_(biased, _all(0x4330000000000000)), _WIDE), _all(2.0**52 + 1023))
    return factor, _unless(b, x, "<", 2.0**-1022, math.nan, emit_fused(b, x, _all(0.0), power))


def _log(b: Any, x: Any, *_: Any) -> Any:
    factor, power = _parts(b, x)
    ratio = b.fdiv(b.fsub(factor, _all(1.0)), b.fadd(factor, _all(1.0)))
    near = b.fmul(ratio, _series(b, b.fmul(ratio, ratio), [2 / (2 * n + 1) for n in range(11)]))
    value = emit_fused(b, power, _all(math.log(2)), near)
    return _unless(b, x, "==", 0.0, -math.inf, _unless(b, x, "==", math.inf, math.inf, value))


_AT_ONCE: dict[str, Callable[..., Any]] = {
    "add": lambda b, x, y, _: b.fadd(x, y),
    "mul": lambda b, x, y, _: b.fmul(x, y),
    "div": lambda b, x, y, _: b.fdiv(x, y),
    "fused": emit_fused,
    "where": lambda b, x, y, z: b.select(b.fcmp_unordered("!=", x, _all(0.0)), y, z),
    "mantissa": lambda b, x, *_: _parts(b, x)[0],
    "add_exponent": lambda b, x, y, _: b.fadd(x, _parts(b, y)[1]),
    **{"lt": _truth("<"), "le": _truth("<="), "eq": _truth("==")},
    **{"abs": _library("fabs"), "sqrt": _library("sqrt"), "floor": _library("floor")},
    **{"exp": _exp, "log": _log},
}
CODES = {name: code for code, name in enumerate([*_AT_ONCE, "read", "index", "take", "next", "note"])}
"""Any other code is the address of one of NumPy's or SciPy's inner loops."""
_READ, _INDEX, _TAKE, _NEXT, _NOTE = range(len(_AT_ONCE), len(CODES))


@intrinsic
def _at_once(_: Any, code: Any, registers: Any, out: Any, x: Any, y: Any, z: Any) -> Any:
    def emit(_context: Any, builder: Any, _sig: Any, args: Any) -> None:
        code, registers, out, *operands = args
        switch = builder.switch(code, done := builder.append_basic_block())
        for number, compute in enumerate(_AT_ONCE.values()):
            switch.add_case(code.type(number), block := builder.append_basic_block())
            builder.position_at_end(block)
            store(builder, compute(builder, *(load(builder, registers, at, _WIDE) for at in operands)), registers, out)
            builder.branch(done)
        builder.position_at_end(done)

    return types.void(types.intp, POINTER, *[types.intp] * 4), emit


def _register(builder: Any, location: Any) -> Any:
    return load(builder, pointer_to(builder, location), INT32(0), _WIDE)


def _writing(compute: Callable[..., Any]) -> Callable[..., None]:
    return lambda _context, b, _sig, args: store(b, compute(b, *args[1:]), pointer_to(b, args[0]), INT32(0))


@intrinsic
def fill(_: Any, out: Any, value: Any) -> Any:
    """Numba would unroll a loop of this fixed length, and not vectorise it."""
    return types.void(types.intp, types.float64), _writing(lambda b, value: splat(b, value, _WIDE))


@intrinsic
def rescale(_: Any, out: Any, source: Any, factor: Any, shift: Any) -> Any:
    def compute(b: Any, source: Any, *numbers: Any) -> Any:
        return emit_fused(b, _register(b, source), *(splat(b, number, _WIDE) for number in numbers))

    return types.void(types.intp, types.intp, types.float64, types.float64), _writing(compute)


@intrinsic
def exponentiate(_: Any, out: Any, source: Any) -> Any:
    return types.void(types.intp, types.intp), _writing(lambda b, source: _exp(b, _register(b, source)))


@intrinsic
def dot(_: Any, first: Any, second: Any) -> Any:
    """Of the WIDTH values at two addresses."""

    def emit(_context: Any, builder: Any, _sig: Any, args: Any) -> Any:
        products = builder.fmul(*(_register(builder, location) for location in args))
        return call(builder, f"llvm.vector.reduce.fadd.v{WIDTH}f64", DOUBLE, DOUBLE(0), products, fastmath=("reassoc",))

    return types.float64(types.intp, types.intp), emit


@intrinsic
def greatest(_: Any, location: Any) -> Any:
    """Of the WIDTH values at an address, NaN apart."""
    name = f"llvm.vector.reduce.fmax.v{WIDTH}f64"
    return types.float64(types.intp), lambda _context, b, _sig, args: call(b, name, DOUBLE, _register(b, args[0]))


@helper
def run(tape: Any, notes_at: int) -> int:
    """Run some steps, and return how many notes they took. The first register is scratch.

    `tape` is the number of steps and the addresses of those, of the registers and of a row of data. A step is a code,
    the place of its result, three operands and an address. A loop over a record ends in "next". A "note" appends its
    kind and the first value of each operand to the notes.
    """
    count, steps_at, registers_at, data_at = tape
    registers, notes, place, element, noted = doubles(registers_at), doubles(notes_at), 0, 0, 0
    while place < count:
        step = integers(steps_at + 48 * place)
        code, out, x, y, z = step[0], step[1], step[2], step[3], step[4]
        place += 1
        if code < _READ:
            _at_once(code, registers, out, x, y, z)
        elif code <= _INDEX:
            fill(registers_at + 8 * out, doubles(data_at)[x + y * element] if code == _READ else float(element))
        elif code == _TAKE:  # from a table of y entries
            index = registers[x]
            is_there = 0 <= index < y and index == int(index)
            fill(registers_at + 8 * out, doubles(step[5])[int(index)] if is_there else math.nan)
        elif code == _NEXT:
            element, place = (element + 1, y) if element + 1 < x else (0, place)
        elif code == _NOTE:
            notes[4 * noted], notes[4 * noted + 1] = out, registers[x]
            notes[4 * noted + 2], notes[4 * noted + 3] = registers[y], registers[z]
            noted += 1
        else:  # z lanes differ. The result follows the operands, so y names it if there is only one.
            call = integers(registers_at)
            call[0], call[1], call[2] = registers_at + 8 * x, registers_at + 8 * y, registers_at + 8 * out
            call[3], call[4], call[5], call[6] = z, 8, 8, 8
            call_loop(code, registers_at, registers_at + 24, registers_at + 32, step[5])
            if z == 1:
                fill(call[2], registers[out])
    return noted
