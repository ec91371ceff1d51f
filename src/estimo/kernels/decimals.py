"""Lines of plain decimal numbers to doubles, correctly rounded. At anything else it declines the whole text."""

from fractions import Fraction
from functools import cache
from typing import Any

import numpy as np
from llvmlite import ir
from numba import types

from estimo.inputs import Array
from estimo.kernels.compiling import inlined, lean_kernel
from estimo.kernels.doubledouble import multiply_add
from estimo.kernels.machine import address, intrinsic, lowest_bit

SKIPPED, EMPTY = -1, -2
"""What stands for a column in place of its row of the output."""
_REACH, _MOST_DIGITS = 200, 19
_LF, _CR, _QUOTE, _PLUS, _MINUS, _ZERO, _E, _SLASH = b'\n\r"+-0e/'
U = np.uint64
_ZEROS, _SIXES, _HIGH_HALVES = (U(byte * 0x0101010101010101) for byte in (_ZERO, 6, 0xF0))
_TENS = 10 ** np.arange(9, dtype=U)


@cache
def powers_of_ten() -> Array:
    """Each as the sum of two doubles."""
    exact = (Fraction(10) ** power for power in range(-_REACH, _REACH + 1))
    return np.array([(float(value), float(value - Fraction(float(value)))) for value in exact])


@intrinsic
def _eight_bytes(_: Any, location: Any) -> Any:
    def emit(_context: Any, builder: Any, _sig: Any, args: Any) -> Any:
        return builder.load(builder.inttoptr(args[0], ir.IntType(64).as_pointer()), align=1)

    return types.uint64(types.intp), emit


@inlined
def _byte(text: Array, at: int) -> Any:
    return np.int64(text[np.uintp(at)]) if at < len(text) else _LF


@inlined
def _value_of(digits: U) -> U:
    """Of eight digits, the first in the lowest byte. Neighbours join into pairs, then fours, then one."""
    digits = (digits * U(10) + (digits >> U(8))) & U(0x00FF00FF00FF00FF)
    digits = (digits * U(100) + (digits >> U(16))) & U(0x0000FFFF0000FFFF)
    return (digits * U(10_000) + (digits >> U(32))) & U(0xFFFFFFFF)


@inlined
def _append_few(text: Array, at: int, value: U) -> tuple[int, U]:
    """The place after a run of digits, and `value` with them appended. That wraps if there are too many."""
    while U(_byte(text, at) - _ZERO) < U(10):
        at, value = at + 1, value * U(10) + U(_byte(text, at) - _ZERO)
    return at, value


@inlined
def _append_many(text: Array, at: int, value: U) -> tuple[int, U]:
    """The same, eight at a time."""
    while at + 8 <= len(text):
        digits = _eight_bytes(address(text) + at) ^ _ZEROS
        others = (digits | (digits + _SIXES)) & _HIGH_HALVES
        if others:
            count = lowest_bit(np.int64(others)) >> 3
            return at + count, value * _TENS[U(count)] + _value_of(digits << U(56 - 8 * count) << U(8))
        at, value = at + 8, value * U(10**8) + _value_of(digits)
    return _append_few(text, at, value)


@inlined
def _number(text: Array, at: int, point: int, powers: Array) -> tuple[int, float]:
    """The place after a number, or -1, and its value."""
    is_negative = _byte(text, at) == _MINUS
    first = at + (is_negative | (_byte(text, at) == _PLUS))
    at, value = _append_few(text, first, U(0))
    power, count = 0, at - first
    if _byte(text, at) == point:
        end, value = _append_many(text, at + 1, value)
        power, count, at = at + 1 - end, count + end - at - 1, end
    while count > _MOST_DIGITS and (_byte(text, first) == _ZERO or _byte(text, first) == point):
        first, count = first + 1, count - (_byte(text, first) == _ZERO)
    if _byte(text, at) | 32 == _E:
        sign = _byte(text, at + 1)
        first = at + 1 + ((sign == _PLUS) | (sign == _MINUS))
        at, exponent = _append_few(text, first, U(0))
        if not 0 < at - first < 4:
            return -1, 0.0
        power += np.int64(exponent) * (1 - 2 * (sign == _MINUS))
    if not (0 < count <= _MOST_DIGITS and -_REACH <= power <= _REACH):
        return -1, 0.0
    top, bottom, row = np.int64(value >> U(11)) * 2048.0, float(np.int64(value & U(2047))), U(power + _REACH)
    high = top + bottom
    result, error = multiply_add(high, top - high + bottom, powers[row, 0], powers[row, 1], 0.0, 0.0)
    # The product is known to 2^-100 of its size, which settles the rounding unless it is about that near a tie.
    if result + error * (1 + 2.0**-40) != result:
        return -1, 0.0
    return at, result * (1 - 2 * is_negative)


@inlined
def _end_of_cell(text: Array, at: int, separator: int) -> int:
    while True:
        byte = _byte(text, at)
        if byte == separator or byte == _LF or byte == _CR or byte == _QUOTE:  # noqa: SIM109
            return at
        at += 1


@lean_kernel
def count_lines(text: Array) -> int:
    count = 0
    for at in range(len(text) - 1):
        count += text[at] == _LF
    return count + 1


@lean_kernel
def parse(text: Array, separator: int, point: int, places: Array, powers: Array, out: Array) -> bool:
    """Fill a column of `out` from each line. Cell j goes to the row `places[j]`, unless that is SKIPPED or EMPTY."""
    at = 0
    for line in range(out.shape[1]):
        if places[0] < 0 and _byte(text, at) <= _SLASH:  # perhaps a comment
            return False
        for j in range(len(places)):
            if places[j] >= 0:
                at, out[np.uintp(places[j]), line] = _number(text, at, point, powers)
                if at < 0:
                    return False
            elif places[j] == SKIPPED:
                at = _end_of_cell(text, at, separator)
            is_last = j == len(places) - 1
            at += is_last and _byte(text, at) == _CR
            if _byte(text, at) != (_LF if is_last else separator):
                return False
            at += 1
    return True
