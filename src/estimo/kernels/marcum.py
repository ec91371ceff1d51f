"""The chance that a sum of squares passes its threshold when a signal is added: Marcum's Q function.

Half the sum is a gamma variable whose shape grows by a Poisson count of mean `energy`. Both tails are then series of
positive terms, which start from the false-alarm probability and keep their digits however small they are.
"""

from math import exp, inf, log, sqrt

from estimo.inputs import Array
from estimo.kernels.compiling import helper, kernel

_NEGLIGIBLE, _LARGE = 1e-16, 2.0**300


@helper
def _first_step(shape: float, level: float, pfa: float) -> float:
    """What one more unit of shape adds to pfa. All such steps sum to 1 - pfa, which spares any gamma function."""
    step = total = 1 / _LARGE
    while step > _NEGLIGIBLE * total:
        shape += 1
        step *= level / shape
        total += step
    return (1 - pfa) / _LARGE / total


@helper
def _tails(energy: float, shape: float, level: float, pfa: float, step: float) -> tuple[float, float, float]:
    """pd, 1 - pd, and the slope of pd against the energy."""
    if not shape + energy - level < sqrt(50 * (2 * shape + 4 * energy)):  # by Birgé's bound, a miss is under exp(-50)
        return 1.0, 0.0, 0.0
    above, weight, weights, count, shrunk = pfa, 1.0, 1.0, 0.0, 0
    found = missed = slope = 0.0
    while True:
        found, missed, slope = found + weight * above, missed + step * weights, slope + weight * step
        count, above = count + 1, above + step
        share = 1 / (count * (shape + count))
        step, weight = step * (level * count * share), weight * (energy * (shape + count) * share)
        weights += weight
        if step * weights <= _NEGLIGIBLE * missed and (missed < found or weight * above <= _NEGLIGIBLE * found):
            break
        if weights > _LARGE:
            weight, weights, shrunk = weight / _LARGE, weights / _LARGE, shrunk + 1
            found, missed, slope = found / _LARGE, missed / _LARGE, slope / _LARGE
    unit = exp(shrunk * log(_LARGE) - energy)
    if missed * unit < 0.5:
        return 1 - missed * unit, missed * unit, slope * unit
    return found * unit, 1 - found * unit, slope * unit


@helper
def _energy(pd: float, least: float, shape: float, level: float, pfa: float, step: float) -> float:
    """Newton's method on the logarithm of the smaller tail, within a bracket that starts from `least`."""
    low, high, energy = least / 2, inf, least + sqrt(2 * least * shape)
    for _ in range(200):
        found, missed, slope = _tails(energy, shape, level, pfa, step)
        excess = log((1 - pd) / missed) if pd > 0.5 else log(found / pd)
        low, high = (low, energy) if excess > 0 else (energy, high)
        following = energy - excess * (missed if pd > 0.5 else found) / slope
        if abs(following - energy) < 1e-10 * energy:
            return following
        energy = following if low < following < min(high, 4 * energy) else min(sqrt(low * high), 4 * energy)
    return energy


@kernel
def square_law(rows: Array, inverse: bool, first: int, last: int) -> None:
    """Rows of energy, shape, level and pfa give pd in a fifth. With `inverse`, its pd gives way to the energy."""
    step = 0.0
    for i in range(first, last):
        energy, shape, level, pfa, pd = rows[0, i], rows[1, i], rows[2, i], rows[3, i], rows[4, i]
        if i == first or shape != rows[1, i - 1] or pfa != rows[3, i - 1]:
            step = _first_step(shape, level, pfa)
        rows[4, i] = (
            _energy(pd, energy, shape, level, pfa, step) if inverse else _tails(energy, shape, level, pfa, step)[0]
        )
