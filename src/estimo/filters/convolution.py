"""The output of a fixed FIR filter."""

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view

from estimo.filters.signals import COMPLEX, stretches, transforms, working_type
from estimo.inputs import Array
from estimo.kernels.recursions import convolve_past
from estimo.lstsq.polynomials import ONE, as_signal, filtered, on_signals
from estimo.parallel import share

_MOST_DIRECT, _MOST_DIRECT_COMPLEX = 256, 24
_LEAST_PRODUCTS, _BATCH = 2**21, 2**15


def convolve(x: Array, weights: Array) -> Array:
    """As many outputs as there are samples, from rest. Both are in double precision."""
    weights, is_complex = weights[: len(x)], working_type(x, weights) == COMPLEX
    is_short = len(x) * len(weights) < _LEAST_PRODUCTS
    if is_complex and (is_short or len(weights) <= _MOST_DIRECT_COMPLEX):
        return np.convolve(x, weights)[: len(x)]
    if is_short:
        return filtered(weights, ONE, x)
    return _by_transforms(x, weights) if is_complex or len(weights) > _MOST_DIRECT else _directly(x, weights)


def _directly(x: Array, weights: Array) -> Array:
    out, lead, x, weights = np.empty(len(x)), len(weights) - 1, as_signal(x), as_signal(weights)
    out[:lead] = filtered(weights, ONE, x[:lead])

    def fill(start: int, stop: int) -> None:
        on_signals(convolve_past, 3)(x[start : stop + lead], weights, out[start + lead : stop + lead])

    share(fill, len(x) - lead, _LEAST_PRODUCTS // len(weights))
    return out


def _by_transforms(x: Array, weights: Array) -> Array:
    """Overlap and save, on a few blocks at a time so that they stay in the cache."""
    kind, lead = working_type(x, weights), len(weights) - 1
    size = 1 << (min(max(1024, 6 * lead), len(x) + lead) - 1).bit_length()
    hop, batch, (forward, inverse) = size - lead, max(1, _BATCH // size), transforms(kind)
    spectrum, out = forward(weights, size), np.empty((-(-len(x) // hop), hop), kind)

    def fill(first: int, last: int) -> None:
        for start in range(first, last, batch):
            blocks = out[start : min(start + batch, last)]
            (piece,) = stretches([x], start * hop - lead, blocks.size + lead, kind)
            blocks[:] = inverse(forward(sliding_window_view(piece, size)[::hop]) * spectrum, size)[:, lead:]

    share(fill, len(out), 4 * batch)
    return out.ravel()[: len(x)]
