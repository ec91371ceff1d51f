"""The covariance of a maximum, from the curvature there."""

import numpy as np

from estimo.engines.likelihood.surface import Surface
from estimo.inputs import Array


def inverted(curvature: Array, free: Array) -> Array:
    """The inverse over the free coordinates. It is NaN for the others, and for all if it is not positive definite."""
    from estimo.kernels.dense import SINGULAR

    unit = np.sqrt(np.where(free, np.einsum("cii->ci", curvature), 1))
    is_inside = free[:, :, None] & free[:, None]
    scaled = np.where(is_inside, curvature / unit[:, :, None] / unit[:, None], np.eye(free.shape[1]))
    values, vectors = np.linalg.eigh(np.where(np.isfinite(scaled), scaled, 0))
    vectors = vectors / unit[:, :, None]
    inverse = (vectors / values[:, None]) @ vectors.swapaxes(1, 2)
    return np.where(is_inside & (values[:, :1, None] > SINGULAR), inverse, np.nan)


def covariance(surface: Surface, rows: Array, point: Array) -> Array:
    """NaN for each unknown in which the point is not a smooth summit. The others are taken with those held."""
    local = surface.expand(rows, point)
    bend = np.einsum("cii->ci", local.curvature)
    is_level = np.abs(local.slope) <= (1e-4 + 10 * local.noise[:, None]) * np.sqrt(bend)
    is_inside = (point > surface.low[rows]) & (point < surface.high[rows])
    return inverted(local.curvature, is_level & (bend > 0) & (bend < np.inf) & is_inside)
