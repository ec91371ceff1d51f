"""Special functions for which NumPy and SciPy have no inner loop, or a slow one."""

from math import cos, factorial, nan, pi, sin

import numpy as np

from estimo.kernels.compiling import helper
from estimo.kernels.machine import doubles, from_bits, fused, magnitude_bits

_BERNOULLI = (1 / 12, -1 / 720, 1 / 30240, -1 / 1209600, 1 / 47900160, -691 / 1307674368000, 1 / 74724249600)
"""Each over the factorial of its index."""
_QUARTER_TURN = (1.5707963267341256, 6.077100506303966e-11, 2.0222662487959506e-21)
"""In parts, of which the first two have 33 bits, so that their multiples are exact up to `_LARGEST`."""
_LARGEST = 1.6e6
_SINE = tuple((-1) ** j / factorial(2 * j + 1) for j in range(8, 0, -1))
_COSINE = tuple((-1) ** j / factorial(2 * j) for j in range(8, 0, -1))
_LOG_TWO = (0.6931471803691238, 1.9082149292705877e-10)
_EXPONENTIAL = tuple(1 / factorial(j) for j in range(13, 1, -1))
_ROUNDER = 1.5 * 2.0**52
"""Adding it leaves the nearest whole number in the last bits."""


@helper
def exponentials(source: int, target: int, count: int) -> None:
    """Of the values at an address. NumPy's loop is seven times slower where they underflow, as a bump's tails do."""
    x, result = doubles(source), doubles(target)
    for k in range(count):
        u = 710.0 if x[k] > 710 else 0.0 if x[k] < -746 else x[k]
        rounded = fused(u, 1 / _LOG_TWO[0], _ROUNDER)
        rest, series = fused(_ROUNDER - rounded, _LOG_TWO[1], fused(_ROUNDER - rounded, _LOG_TWO[0], u)), 0.0
        for j in range(len(_EXPONENTIAL)):
            series = fused(series, rest, _EXPONENTIAL[j])
        twos = magnitude_bits(rounded) + 2046  # in two factors, either of which is in range
        value = (1 + fused(rest * rest, series, rest)) * from_bits(twos >> 1 << 52) * from_bits(twos + 1 >> 1 << 52)
        result[k] = 0.0 if x[k] < -746 else value


@helper
def zeta(order: float, u: float) -> float:
    """Hurwitz's, for a small whole order."""
    if u < -1e6:
        return nan
    total = 0.0
    while u < 12 + 2 * order:
        total, u = total + (1 / u) ** int(order), u + 1
    tail, term = u / (order - 1) + 0.5, order / u
    for j in range(len(_BERNOULLI)):
        tail, term = tail + _BERNOULLI[j] * term, term * (order + 2 * j + 1) * (order + 2 * j + 2) / (u * u)
    return total + (0.0 if u > 1e300 else tail / u * (1 / u) ** int(order - 1))


@helper
def sines(source: int, target: int, count: int, quarters: int) -> None:
    """Of the values at an address, plus so many quarter turns. The first loop has no branch, so it runs in vectors."""
    x, result, is_large = doubles(source), doubles(target), False
    for k in range(count):
        turns = np.rint(x[k] * (2 / pi))
        rest = x[k] - turns * _QUARTER_TURN[0] - turns * _QUARTER_TURN[1] - turns * _QUARTER_TURN[2]
        square, odd, even = rest * rest, 0.0, 0.0
        for j in range(len(_SINE)):
            odd, even = fused(odd, square, _SINE[j]), fused(even, square, _COSINE[j])
        odd, even, turns = fused(rest * square, odd, rest), fused(square, even, 1.0), turns + quarters
        turns -= 4 * np.floor(turns / 4)
        value = even if (turns == 1) | (turns == 3) else odd
        result[k] = -value if turns > 1 else value
        is_large |= abs(x[k]) > _LARGEST
    for k in range(count if is_large else 0):
        result[k] = cos(x[k]) if quarters else sin(x[k])
