"""The covariance of a maximum, from the curvature there."""

import numpy as np

from estimo.engines.likelihood.surface import Surface
from estimo.inputs import Array


def inverted(curvature: Array, free: Array) -> Array:
    from estimo.kernels import ascent

    inverse = curvature.copy()
    ascent.invert(inverse, free.astype(float, order="C"), np.empty((2 * free.shape[1] + 1, free.shape[1])))
    return inverse


def covariance(surface: Surface, rows: Array, point: Array) -> Array:
    """NaN for each unknown in which the point is not a smooth summit. The others are taken with those held."""
    local = surface.expand(rows, point)
    bend = local.curvature.diagonal(0, 1, 2)
    is_level = np.abs(local.slope) <= (1e-4 + 10 * local.noise[:, None]) * np.sqrt(bend)
    is_inside = (point > surface.low[rows]) & (point < surface.high[rows])
    return inverted(local.curvature, is_level & (bend > 0) & (bend < np.inf) & is_inside)
