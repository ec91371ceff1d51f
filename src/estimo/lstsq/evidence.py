"""Regression under a Gaussian prior, and the variances of greatest evidence.

Each function takes the triangular factor of the regressors and the target. The weights are independent around 0.
"""

from math import exp, log, pi, sqrt
from typing import NamedTuple

import numpy as np

from estimo.errors import DataError
from estimo.inputs import Array
from estimo.kernels.gram import DOUBLE_ROUNDING
from estimo.lstsq.scatter import norms

_FINER = np.linspace(-1, 1, 129)
_SCANS = np.linspace(-160, 160, 641), _FINER / 2, _FINER / 128
"""Steps in the log of the variances' ratio. Each scan is around the best point of the last."""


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
    # The first scan is around the ratio at which the unknown variance is 1 in units of x and d.
    start = log_d - log_x - log(prior) if prior else log(noise) - log_d if noise else 0.0
    centre, powers = min(max(round(start), -545), 545), powers[:, None]
    for steps in _SCANS:  # over the log of noise / prior
        gains = powers * np.exp(-(grid := centre + steps))
        log_cost = np.log(residual + parts @ (1 / (1 + gains)))
        if prior:
            log_noise = grid + (log(prior) + log_x - log_d)
        else:
            log_noise = np.full(len(grid), log(noise) - log_d) if noise else log_cost - log(rows)
        surprise = rows * log_noise + np.log1p(gains).sum(axis=0) + np.exp(np.minimum(log_cost - log_noise, 700))
        centre = grid[best := surprise.argmin()]
    if 0 < best < len(grid) - 1:  # to the vertex of a parabola
        before, after = surprise[best - 1] - surprise[best], surprise[best + 1] - surprise[best]
        centre += (grid[1] - grid[0]) * (before - after) / (before + after) / 2
    log_variance = np.interp(centre, grid, log_noise) + log_d
    chosen = [exp(min(max(value, -740), 709)) for value in (log_variance - centre - log_x, log_variance)]
    return prior or chosen[0], noise or chosen[1]


def posterior(triangle: Array, rows: int, prior: float, noise: float) -> Weights:
    """`prior` and `noise` are variances."""
    width = triangle.shape[1] - 1
    # The prior is a further row for each weight. Householder's method wants the heavier of each two rows first.
    stacked = np.concatenate([triangle, sqrt(noise) / sqrt(prior) * np.eye(width, width + 1)])
    joint = np.asarray(np.linalg.qr(stacked[(-np.abs(stacked[:, :-1]).max(axis=1)).argsort()], "r"))
    root, parts = np.linalg.inv(joint[:-1, :-1]), 2 if np.iscomplexobj(triangle) else 1
    with np.errstate(over="ignore", invalid="ignore"):
        log_volume = 2 * np.log(np.abs(joint.diagonal()[:-1])).sum() + width * (log(prior) - log(noise))
        misfit = abs(joint[-1, -1] / sqrt(noise)) ** 2
        surprise = rows * (log(2 * pi / parts) + log(noise)) + log_volume + misfit
    return Weights(root @ joint[:-1, -1], root * sqrt(noise), float(-surprise * parts / 2), float(misfit))
