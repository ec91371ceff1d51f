"""Regression under a Gaussian prior, and the variances of greatest evidence.

Each function takes the triangular factor of the regressors and the target. The weights are independent around 0.
"""

from math import log, pi, sqrt
from typing import NamedTuple

import numpy as np

from estimo.errors import DataError
from estimo.inputs import Array
from estimo.kernels.gram import DOUBLE_ROUNDING
from estimo.lstsq.scatter import norms

_REACH, _ZOOMS = 160, 6
"""The evidence is scanned this far either way in the log of the variances' ratio, and then this often more finely."""


class Weights(NamedTuple):
    mean: Array
    root: Array
    """Times its adjoint, the posterior covariance."""
    log_evidence: float
    misfit: float
    """The squared distance of the target from 0 under its covariance: chi-square, with a freedom for each row."""


def most_evident(
    triangle: Array, rows: int, prior: float | None, noise: float | None, names: str = "xd"
) -> tuple[float, float]:
    """The prior and noise variances of greatest evidence. One that is given stays. `names` are for messages."""
    left, singular, _ = np.linalg.svd(triangle[:-1, :-1])
    unit_x, unit_d = singular[0], norms(triangle[None, :, -1])[0]
    if not (unit_x and unit_d):
        raise DataError(f"{names[bool(unit_x)]} is all zeros, so the evidence cannot choose. Give both variances.")
    powers, parts = (singular / unit_x) ** 2, np.abs(left.conj().T @ triangle[:-1, -1] / unit_d) ** 2
    residual = max(abs(triangle[-1, -1] / unit_d), DOUBLE_ROUNDING) ** 2
    log_x, log_d = 2 * log(unit_x), 2 * log(unit_d)
    if abs(log_d - log_x) > 700:
        raise DataError(f"The variance of the weights lies outside the range of float64. Rescale {' or '.join(names)}.")
    centre, reach = 0.0, float(_REACH)
    for zoom in range(_ZOOMS + 1):  # in units of x and d, over the log of noise / prior
        grid = centre + np.linspace(-reach, reach, 33 if zoom else 4 * _REACH + 1)
        gains = powers / np.exp(grid)[:, None]
        log_cost = np.log(residual + np.sum(parts / (1 + gains), axis=1))
        if prior:
            log_noise = grid + log(prior) + log_x - log_d
        else:
            log_noise = np.full(len(grid), log(noise) - log_d) if noise else log_cost - log(rows)
        surprise = rows * log_noise + np.sum(np.log1p(gains), axis=1) + np.exp(np.minimum(log_cost - log_noise, 700))
        best = np.argmin(surprise)
        centre, reach = grid[best], grid[1] - grid[0]
    log_variance = log_noise[best] + log_d
    chosen = np.exp(np.clip([log_variance - centre - log_x, log_variance], -740, 709)).tolist()
    return prior or chosen[0], noise or chosen[1]


def posterior(triangle: Array, rows: int, prior: float, noise: float) -> Weights:
    """`prior` and `noise` are variances."""
    width = triangle.shape[1] - 1
    # The prior is a further row for each weight. Householder's method wants the heavier of each two rows first.
    stacked = np.vstack([triangle, sqrt(noise) / sqrt(prior) * np.eye(width, width + 1)])
    joint = np.asarray(np.linalg.qr(stacked[np.argsort(-np.abs(stacked[:, :-1]).max(axis=1))], "r"))
    root, parts = np.linalg.inv(joint[:-1, :-1]), 2 if np.iscomplexobj(triangle) else 1
    with np.errstate(over="ignore", invalid="ignore"):
        log_volume = 2 * np.sum(np.log(np.abs(joint.diagonal()[:-1]))) + width * (log(prior) - log(noise))
        misfit = abs(joint[-1, -1] / sqrt(noise)) ** 2
        surprise = rows * (log(2 * pi / parts) + log(noise)) + log_volume + misfit
    return Weights(root @ joint[:-1, -1], root * sqrt(noise), float(-surprise * parts / 2), float(misfit))
