"""Sensors without noise. What they fix must get a variance of exactly 0, or rounding would pass for information."""

from math import sqrt
from typing import Any

from estimo.kernels.compiling import helper

_FIXED = 1e-11
"""A standard deviation below this share of the terms that made it is their rounding."""
_AGREEMENT = 1e-6
"""How closely a measurement must match what is known exactly. It admits data that were once in single precision."""


@helper
def mark_exact(exact: Any, noise: Any, m: int) -> bool:
    """Mark the sensors that may be exact: those with no noise of their own, where the noise is singular."""
    is_singular = False
    for i in range(m):
        is_singular |= noise[i * (m + 1) + m] == 0
    for i in range(m):
        exact[i] = is_singular and noise[i * (m + 1) + m] == 0
        for k in range(m * is_singular):
            if k != i and noise[i * (m + 1) + k] != 0:
                exact[i] = 1.0
    return is_singular


@helper
def measure_terms(sizes: Any, sd: Any, moved: Any, basis: Any, stride: int, n: int, m: int) -> None:
    """Turn the variances of the variables into the sizes of their terms. `sd` comes as the last state's variances."""
    for i in range(m + n):
        sizes[i] = sqrt(sizes[i])
    for k in range(n):
        sd[k] = sqrt(sd[k])
        for i in range(m, m + n):
            sizes[i] += abs(moved[k * stride + i]) * sd[k]
    for k in range(n):
        for i in range(m):
            sizes[i] += abs(basis[k * stride + i]) * sizes[m + k]


@helper
def clear_if_fixed(sources: Any, weights: Any, stride: int, count: int, size: float, most: float) -> None:
    """Zero the loadings of one variable if they are rounding, and give it a variance no more than `most`."""
    variance = 0.0
    for j in range(count):
        variance += max(weights[j], 0.0) * sources[j * stride] ** 2
    if variance <= most and sqrt(variance) <= _FIXED * size:
        for j in range(count):
            if weights[j] >= 0:
                sources[j * stride] = 0.0


@helper
def contradicts(surprise: float, size: float, mean: Any, moved: Any, stride: int, n: int) -> bool:
    """Whether the surprise in a measurement that was known beforehand is more than rounding."""
    for k in range(n):
        size += abs(mean[k] * moved[k * stride])
    return abs(surprise) > _AGREEMENT * size
