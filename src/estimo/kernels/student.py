"""The maximum likelihood of samples of Student's t, along its profile in the degrees of freedom.

From 1 degree of freedom on, the location and the scale have a single stationary point (Kent and Tyler).
"""

from math import exp, inf, lgamma, log, nan, pi, sqrt

from estimo.inputs import Array
from estimo.kernels.compiling import helper, lean_kernel
from estimo.kernels.dense import add_in_any_order, multiply_in_any_order
from estimo.kernels.machine import from_bits, magnitude_bits

_MOST_STEPS, _RUNGS, _RUN = 40, 8, 512
_TAIL = (-691 / 4, 31 / 2, -17 / 8, 1 / 2, -1 / 4, 1 / 2)
"""The series in 1/df^2 of digamma((df + 1)/2) - digamma(df/2) - 1/df."""


@helper
def _settle(x: Array, df: float, loc: float, scale: float, last: float) -> tuple[float, float]:
    """The best location and scale for these degrees of freedom, to the square of the `last` step, or NaN."""
    for _ in range(_MOST_STEPS):
        mass, pull, push, lean, bend, rate = 0.0, 0.0, 0.0, 0.0, 0.0, 1 / scale
        for k in range(len(x)):
            z = (x[k] - loc) * rate
            weight = 1 / (df + z * z)
            mass, pull = add_in_any_order(mass, weight), add_in_any_order(pull, weight * z)
            push, lean = add_in_any_order(push, weight * z * z), add_in_any_order(lean, weight * weight * z)
            bend = add_in_any_order(bend, weight * weight * z * z)
        excess, own, both, other = push - len(x) / (df + 1), mass - 2 * bend, 2 * df * lean, 2 * df * bend
        determinant = own * other - both * both
        shift, growth = (other * pull - both * excess) / determinant, (own * excess - both * pull) / determinant
        if not (determinant > 1e-3 * mass * other and abs(shift) + abs(growth) < 0.5):  # a step of EM always gains
            shift, growth = pull / mass, 0.5 * log(push / mass)
        elif abs(shift) + abs(growth) < last:
            return loc + scale * shift, scale * exp(growth)
        loc, scale = loc + scale * shift, scale * exp(growth)
    return nan, nan


@helper
def _mean_log(x: Array, df: float, loc: float, scale: float) -> float:
    """Of 1 + z^2/df. Exponents are added and mantissas multiplied, which spares most of the logarithms."""
    total, rate = 0.0 * (loc + scale), 1 / (scale * sqrt(df))
    for start in range(0, len(x), _RUN):
        run, twos, product = x[start : start + _RUN], 0, 1.0
        for k in range(len(run)):
            z = (run[k] - loc) * rate
            bits = magnitude_bits(1 + z * z)
            own = (bits >> 52) - 1023
            twos, product = twos + own, multiply_in_any_order(product, from_bits(bits - (own << 52)))
        total += twos * log(2) + log(product)
    return total / len(x)


@helper
def _slope(x: Array, df: float, loc: float, scale: float) -> float:
    """Of the profile by 1/df, for each element, but for a factor."""
    far, gap, tail = df, 0.0, 0.0
    while far < 30:
        gap, far = gap + 2 / (far * (far + 1)), far + 2
    for j in range(len(_TAIL)):
        tail = (tail + _TAIL[j]) / (far * far)
    return df * df * (_mean_log(x, df, loc, scale) - gap - 1 / far - tail)


@helper
def _has_cluster(x: Array, scale: float) -> bool:
    """Whether some of the sorted values lie so close that a narrow peak with heavier tails might be higher."""
    count = len(x) // 2
    while count >= 3:
        share, least = count / len(x), inf
        for k in range(len(x) - count):
            least = min(least, x[k + count] - x[k])
        if least < scale * share * min(1.0, 20 * share * share):
            return True
        count = count * 2 // 3
    return False


@helper
def _best_df(x: Array, loc: float, scale: float) -> tuple[float, float, float]:
    """With its location and scale. NaN unless the profile has one peak on a ladder from 1 to 128."""
    near, far, near_slope, far_slope, near_loc, near_scale = nan, nan, nan, nan, nan, nan
    for rung in range(_RUNGS):
        df = float(1 << rung)
        loc, scale = _settle(x, df, loc, scale, 1e-3)
        slope = _slope(x, df, loc, scale)
        if slope < 0 and far != far:
            near, near_slope, near_loc, near_scale = 1 / df, slope, loc, scale
        elif not slope >= 0:
            return nan, nan, nan
        elif far != far:
            far, far_slope = 1 / df, slope
    low, high, loc, scale = far, near, near_loc, near_scale
    for count in range(_MOST_STEPS):  # the secant method, whose first two slopes are rough
        step = near_slope * (far - near) / (near_slope - far_slope)
        far, far_slope, near = near, near_slope, near + step
        if not low <= near <= high:
            break
        loc, scale = _settle(x, 1 / near, loc, scale, 1e-7)
        if abs(step) < 1e-9 * near and count > 1:
            return 1 / near, loc, scale
        near_slope = _slope(x, 1 / near, loc, scale)
    return nan, nan, nan


@lean_kernel
def fit(ordered: Array, known: float, found: Array) -> None:
    """For each sorted row: df, which is `known` unless that is 0, the location, the scale and the mean log density.

    That is NaN in case of doubt. The rows are left centred.
    """
    length = ordered.shape[1]
    for row in range(len(ordered)):
        x, median = ordered[row], ordered[row, length // 2]
        for k in range(length):
            x[k] -= median
        df, scale = known, (x[length - 1 - length // 4] - x[length // 4]) / 2
        if known:
            loc, scale = _settle(x, df, 0.0, scale, 1e-7)
        else:
            df, loc, scale = _best_df(x, 0.0, scale)
        level = lgamma((df + 1) / 2) - lgamma(df / 2) - log(scale * sqrt(df * pi))
        level -= (df + 1) / 2 * _mean_log(x, df, loc, scale)
        is_sure = 1e-10 * abs(median) + 1e-60 < scale and (known > 0 or (length >= 20 and not _has_cluster(x, scale)))
        found[0, row], found[1, row], found[2, row], found[3, row] = df, median + loc, scale, level if is_sure else nan
