"""Running a list of operations at many points. Most are the inner loops of NumPy's and SciPy's own functions.

An instruction is an operation, that loop's data, and the registers of three operands and of the result. A register is
an address, and the bytes from one value to the next. There are three stages: what each point gives, then the elements
of the records block by block, with their sums, and then what follows from those.
"""

from typing import Any

import numpy as np
from llvmlite import ir
from numba import types

from estimo.inputs import Array
from estimo.kernels.compiling import helper, kernel
from estimo.kernels.dense import dot
from estimo.kernels.functions import exponentials, sines, zeta
from estimo.kernels.machine import address, doubles, intrinsic

SINE, COSINE, EXP, WHERE, LESS, AT_MOST, EQUAL, ZETA, DOT, SPREAD, KEEP = range(11)
"""Any other operation is the address of a loop. SPREAD hands a point's value to its elements, and KEEP is an output."""
BLOCK = 256
_PITCH = 8 * (BLOCK + 8)
"""NumPy takes arrays that touch to overlap, and then does without vectors."""


@intrinsic
def call_loop(_: Any, loop: Any, places: Any, count: Any, steps: Any, data: Any) -> Any:
    def emit(_context: Any, builder: Any, _sig: Any, args: Any) -> None:
        pointer = ir.IntType(8).as_pointer()
        function = builder.inttoptr(args[0], ir.FunctionType(ir.VoidType(), [pointer] * 4).as_pointer())
        builder.call(function, [builder.inttoptr(arg, pointer) for arg in args[1:]])

    return types.void(*[types.intp] * 5), emit


@helper
def _execute(code: Array, places: Array, steps: Array, count: int, point: int, out: int, gap: int, call: Array) -> None:
    """Output j goes to the address out + j * gap. In the middle stage, `point` is the place of the present one."""
    for line in range(len(code)):
        op, data, a, b, c, to = code[line, 0], code[line, 1], code[line, 2], code[line, 3], code[line, 4], code[line, 5]
        x, y, z, result = doubles(places[a]), doubles(places[b]), doubles(places[c]), doubles(places[to])
        by_x, by_y, by_z = steps[a] >> 3, steps[b] >> 3, steps[c] >> 3
        if op > KEEP:  # the result of a loop comes right after its operands, so c names it if there are two
            call[0], call[1], call[2], call[3] = places[a], places[b], places[c], count
            call[4], call[5], call[6] = steps[a], steps[b], steps[c]
            call_loop(op, address(call), address(call) + 24, address(call) + 32, data)
        elif op <= EXP:
            if op == EXP:
                exponentials(places[a], places[to], count if by_x else 1)
            else:
                sines(places[a], places[to], count if by_x else 1, op - SINE)
            for k in range(0 if by_x else count):
                result[k] = result[0]
        elif op == SPREAD:
            places[to], steps[to] = places[a] + steps[a] * point, 0
        elif op == DOT:  # c holds what rounding took from the sum
            part, before = dot(places[a], places[b], count), result[point]
            result[point] = total = before + part
            z[point] += (before - (total - (total - before))) + (part - (total - before)) if total - total == 0 else 0.0
        elif op == KEEP:
            target, by_target = doubles(out + data * gap), call[7]
            if by_target > 1:
                for k in range(count):
                    target[k * by_target] = x[k * by_x]
            else:  # the same, in a form that runs in vectors
                single = x[0]
                for k in range(count):
                    target[k] = x[k] if by_x else single
        elif op == WHERE:
            for k in range(count):
                result[k] = y[k * by_y] if x[k * by_x] else z[k * by_z]
        else:
            for k in range(count):
                u, v = x[k * by_x], y[k * by_y]
                result[k] = zeta(u, v) if op == ZETA else u < v if op == LESS else u == v if op == EQUAL else u <= v


@kernel
def run(code: Array, stops: Array, given: Array, length: int, rows: Array, points: Array, out: Array) -> None:
    """`out` has a point, an output and an element on its axes. `stops` ends each stage, and counts the registers.

    The first registers are the inputs, of which `given` has the address, the bytes from one data set to the next, and
    those from one element to the next. Then come the unknowns, and a register of ones.
    """
    first, size, count = len(given), points.shape[1], stops[3]
    memory, tables = np.empty(_PITCH // 8 * (count + 1)), np.empty((3, max(count, 8)), np.intp)
    places, steps, call, base = tables[0], tables[1], tables[2], (address(memory) + 63) & -64
    for i in range(count):
        places[i], steps[i] = base + i * _PITCH, 8
    for k in range(min(length, BLOCK)):
        doubles(places[first + size])[k] = 1.0
    for begin in range(0, len(rows), BLOCK):
        some, here = min(BLOCK, len(rows) - begin), address(out) + begin * out.strides[0]
        for i in range(first + size):
            if i < first and not given[i, 1]:
                places[i], steps[i] = given[i, 0], 0
            for k in range(some if i >= first or (given[i, 1] and not given[i, 2]) else 0):
                value = (
                    points[begin + k, i - first]
                    if i >= first
                    else doubles(given[i, 0] + given[i, 1] * rows[begin + k])[0]
                )
                doubles(places[i])[k] = value
        _execute(code[: stops[0]], places, steps, some, np.intp(0), here, out.strides[1], call)
        call[7] = 1
        for k in range(some if stops[1] > stops[0] else 0):
            for start in range(0, length, BLOCK):
                for i in range(first):
                    if given[i, 2]:
                        places[i], steps[i] = given[i, 0] + given[i, 1] * rows[begin + k] + 8 * start, 8
                to, width = here + k * out.strides[0] + 8 * start, min(BLOCK, length - start)
                _execute(code[stops[0] : stops[1]], places, steps, width, k, to, out.strides[1], call)
        call[7] = out.strides[0] // 8
        _execute(code[stops[1] :], places, steps, some, np.intp(0), here, out.strides[1], call)
    memory[0] = tables[0, 0]  # both must outlive their addresses
