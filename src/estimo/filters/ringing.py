"""What the end of a record does to a Wiener filter.

Correlations count the filter's ringing after the end as error, which it is not. That biases the weights by about
taps / length for a white input, but can ruin them where the abrupt end is the widest-band event in the record.
"""

from collections.abc import Callable
from functools import reduce

import numpy as np

from estimo.inputs import Array

_HARMLESS = 0.02
"""A bias is left in if it is under this share of the weights, or adds under this share to the error."""
_USUAL, _MOST_STEPS, _ROUNDING = 3, 100, 1e-12


def without_ringing(
    inputs: list[Array], weights: Array, error: float, solve: Callable[[Array], Array], powers: Array
) -> tuple[Array, float]:
    """The weights, freed of a harmful bias, and their mean square error on the record alone.

    `error` includes the ringing. `solve` divides by the correlation matrix, to precondition conjugate gradients.
    """
    length, taps = len(inputs[0]), len(weights) // len(inputs)
    ends = [signal[-taps:] if length >= taps else np.pad(signal, (taps - length, 0)) for signal in inputs]
    scales = np.sqrt(powers)

    def ringing_part(vector: Array) -> Array:
        """What the ringing adds to the correlation matrix, times a vector."""
        ringing = reduce(np.add, map(np.convolve, ends, vector.reshape(taps, -1).T))[taps - 1 :] / length
        ringing[0] = 0  # the record's last sample
        return np.array([np.correlate(ringing, end, "full")[:taps] for end in ends]).ravel("F")

    def size(vector: Array) -> float:
        return float(np.vdot(scaled := vector.reshape(taps, -1) * scales, scaled).real)

    residual = ringing_part(weights)
    error = max(error - float(np.vdot(weights, residual).real), 0.0)
    allowed = max(_HARMLESS, _USUAL * len(weights) / length) ** 2 * size(weights)
    change = direction = image = 0 * weights
    gain, last = 0.0, 1.0
    for step in range(_MOST_STEPS if length > _USUAL * len(weights) else 0):
        product = float(np.vdot(residual, solved := solve(residual)).real)
        direction, image = solved + product / last * direction, residual + product / last * image
        curved = image - ringing_part(direction)
        curvature = float(np.vdot(direction, curved).real)
        if not curvature > _ROUNDING * np.vdot(direction, image).real or product < _ROUNDING**2 * gain:
            break
        rate, last = product / curvature, product
        change, residual, gain = change + rate * direction, residual - rate * curved, gain + rate * product
        # A harmful bias shows at once: as a large step, or as a direction that the end alone excites.
        if not step and size(change) < allowed / 4 and rate < 1 + 10 * _HARMLESS:
            return weights, error
    if size(change) > allowed and gain > _HARMLESS * error:
        return weights + change, max(error - gain, 0.0)
    return weights, error
