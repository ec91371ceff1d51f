"""Single passes over a contiguous signal, where NumPy would take several."""

from math import sqrt

from estimo.inputs import Array
from estimo.kernels.compiling import helper, lean_kernel
from estimo.kernels.dense import add_in_any_order
from estimo.kernels.machine import address, doubles, from_bits, integers, magnitude_bits

_RUN = 2048
"""So many terms are summed apart, so that long records keep their digits."""


@helper
def _in_order(bits: int) -> int:
    """From the bits of a double to an integer that orders like it, with NaN beyond either infinity; and back."""
    return bits ^ ((bits >> 63) & (2**63 - 1))


@lean_kernel
def extent(values: Array) -> tuple[float, float]:
    """The least and the greatest value. If any is NaN, so is one of those."""
    bits, low, high = integers(address(values)), 2**63 - 1, -(2**63 - 1)
    for t in range(len(values)):
        key = _in_order(bits[t])
        low, high = key if key < low else low, key if key > high else high
    return from_bits(_in_order(low)), from_bits(_in_order(high))


@lean_kernel
def misfit(measured: Array, modelled: Array) -> tuple[int, float, float, float, float]:
    """Where neither is NaN: the count, a measured value, the mean from there, and the lengths of spread and error."""
    y, model, first = doubles(address(measured)), doubles(address(modelled)), 0
    while first < len(measured) and not abs(y[first] - model[first]) >= 0:
        first += 1
    if first == len(measured):
        return 0, 0.0, 0.0, 0.0, 0.0
    origin, count, total, reach, worst = y[first], 0, 0.0, 1 << 52, 1 << 52
    for t in range(len(measured)):
        error = y[t] - model[t]
        change, size = (y[t] - origin, magnitude_bits(error)) if error == error else (0.0, 0)
        count, total, distance = count + (error == error), add_in_any_order(total, change), magnitude_bits(change)
        reach, worst = distance if distance > reach else reach, size if size > worst else worst
    mean, per_reach, per_worst, spread, errors = total / count, 1 / from_bits(reach), 1 / from_bits(worst), 0.0, 0.0
    for t in range(len(measured)):
        change, error = (y[t] - origin - mean) * per_reach, (y[t] - model[t]) * per_worst
        spread = add_in_any_order(spread, change * change if error == error else 0.0)
        errors = add_in_any_order(errors, error * error if error == error else 0.0)
    return count, origin, mean, sqrt(spread) / per_reach, sqrt(errors) / per_worst


@helper
def _add_eight(out: int, values: int, later: int, count: int) -> None:
    """Eight lags share each load of the values, and their sums do not wait for each other."""
    x, y, to = doubles(values), doubles(later), doubles(out)
    a = b = c = d = e = f = g = h = 0.0
    for t in range(count):
        a, b = add_in_any_order(a, x[t] * y[t]), add_in_any_order(b, x[t] * y[t + 1])
        c, d = add_in_any_order(c, x[t] * y[t + 2]), add_in_any_order(d, x[t] * y[t + 3])
        e, f = add_in_any_order(e, x[t] * y[t + 4]), add_in_any_order(f, x[t] * y[t + 5])
        g, h = add_in_any_order(g, x[t] * y[t + 6]), add_in_any_order(h, x[t] * y[t + 7])
    to[0], to[1], to[2], to[3] = to[0] + a, to[1] + b, to[2] + c, to[3] + d
    to[4], to[5], to[6], to[7] = to[4] + e, to[5] + f, to[6] + g, to[7] + h


@lean_kernel
def add_lag_products(values: Array, later: Array, out: Array) -> None:
    """out[k] += the sum of values[t] * later[t + k], as far as `later` reaches. The length of `out` divides by 8."""
    x, y = doubles(address(values)), doubles(address(later))
    room = len(later) - len(out) if len(later) > len(out) else 0
    inside = room if room < len(values) else len(values)
    for t in range(inside, len(values)):
        for k in range(len(out) if t + len(out) < len(later) else len(later) - t):
            doubles(address(out))[k] += x[t] * y[t + k]
    for start in range(0, inside, _RUN):
        count = _RUN if start + _RUN < inside else inside - start
        for lag in range(0, len(out), 8):
            _add_eight(address(out) + 8 * lag, address(values) + 8 * start, address(later) + 8 * (start + lag), count)
