"""Products of variables in double-double, so that forming powers costs a fit no digits."""

from estimo.inputs import Array
from estimo.kernels.compiling import kernel
from estimo.kernels.doubledouble import multiply_add
from estimo.kernels.machine import address, doubles


@kernel
def monomials(out: Array, variables: int, centre: Array, scale: Array, program: Array) -> None:
    """Fill `out`, of shape (high or low, column, row), whose first columns hold the variables and the rest zeros.

    Each variable becomes (x - centre) * scale. Then each step (to, a, b, sign) adds sign * a * b to a column.
    """
    rows = out.shape[2]
    highs, lows = address(out), address(out) + out.strides[0]
    for j in range(variables):
        high, low = doubles(highs + 8 * rows * j), doubles(lows + 8 * rows * j)
        factor, offset = scale[j], -centre[j] * scale[j]
        for i in range(rows):
            high[i], low[i] = multiply_add(high[i], 0.0, factor, 0.0, offset, 0.0)
    for step in range(len(program)):
        high, low = doubles(highs + 8 * rows * program[step, 0]), doubles(lows + 8 * rows * program[step, 0])
        a, a_low = doubles(highs + 8 * rows * program[step, 1]), doubles(lows + 8 * rows * program[step, 1])
        b, b_low = doubles(highs + 8 * rows * program[step, 2]), doubles(lows + 8 * rows * program[step, 2])
        sign = program[step, 3]
        for i in range(rows):
            high[i], low[i] = multiply_add(sign * a[i], sign * a_low[i], b[i], b_low[i], high[i], low[i])
