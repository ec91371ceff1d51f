"""Whether the mean squared error heads for 0 as the record grows, as far as a sweep shows."""

from collections.abc import Sequence
from typing import Literal, NamedTuple

import numpy as np

from estimo.inputs import Array

_FALLING, _LEVEL = -0.25, -0.1
"""Powers of n: steeper than the first is a fall, and flatter than the second is none."""


class Consistency(NamedTuple):
    verdict: Literal["consistent", "inconsistent", "undetermined"]
    reason: str


def judge(n: Array, labels: Sequence[str], *figures: Array) -> Consistency:
    """From the mean squared error, its bound, the bias and its bound. The worst component decides."""
    n, first = np.unique(n, return_index=True)
    if len(n) < 3 or n[-1] < 8 * n[0]:
        return Consistency("undetermined", "It takes three lengths or more, the longest 8 times the shortest.")
    # The trend is read over the last two stretches in which n grows enough to show it.
    step = min(4.0, float(np.sqrt(n[-1] / n[0])))
    middle = int(np.clip(np.searchsorted(n, n[-1] / step * 1.001) - 1, 1, len(n) - 2))
    chosen = [int(np.clip(np.searchsorted(n, n[middle] / step * 1.001) - 1, 0, middle - 1)), middle, len(n) - 1]
    columns = (np.abs(figure[first][chosen]).reshape(3, -1).T for figure in figures)
    found = [_judge_one(n[chosen], *parts) for parts in zip(*columns, strict=True)]
    worst = min(range(len(found)), key=lambda i: ["inconsistent", "undetermined", "consistent"].index(found[i].verdict))
    verdict, reason = found[worst]
    return Consistency(verdict, f"For {labels[worst]}, t{reason[1:]}" if labels[1:] and reason[0] == "T" else reason)


def _powers(n: Array, size: Array, error: Array) -> tuple[Array, Array]:
    """The least and the greatest power of n at which a size may go, over each stretch."""
    with np.errstate(all="ignore"):
        low, high, span = np.log(np.maximum(size - error, 0)), np.log(size + error), np.diff(np.log(n))
        return np.fmax((low[1:] - high[:-1]) / span, -np.inf), np.fmin((high[1:] - low[:-1]) / span, np.inf)


def _judge_one(n: Array, mse: Array, mse_error: Array, bias: Array, bias_error: Array) -> Consistency:
    stretch = f"from n = {n[1]:g} to {n[2]:g}"
    if not np.isfinite(mse_error[2]):
        if np.isfinite(mse_error).any():
            return Consistency("undetermined", f"No finite mean squared error was found at n = {n[2]:g}.")
        return Consistency("inconsistent", f"The mean squared error is still infinite at n = {n[2]:g}.")
    if mse[2] == 0:
        return Consistency("consistent", f"No error is left at n = {n[2]:g}.")
    (least, most), (least_bias, most_bias) = _powers(n, mse, mse_error), _powers(n, bias, bias_error)
    # A prior that outweighs the data also holds the error level, but lets go ever faster as n grows.
    if most[1] < least[0] - 0.1 * abs(least[0]) and _FALLING < most[1] < 0:
        return Consistency("undetermined", f"The mean squared error has only begun to fall {stretch}. Go further.")
    if least_bias[1] > _LEVEL and not most_bias[1] < least_bias[0] - 0.1 * abs(least_bias[0]):
        return Consistency("inconsistent", f"The bias does not shrink {stretch}: its size stays near {bias[2]:.3g}.")
    if least[1] > _LEVEL or (_powers(n[::2], mse[::2], mse_error[::2])[0][0] > _LEVEL and most[1] > 0):
        return Consistency("inconsistent", f"The mean squared error does not fall {stretch}: it is {mse[2]:.3g}.")
    power = np.log(mse[2] / mse[1]) / np.log(n[2] / n[1]) if 0 < mse[1] < np.inf else np.nan
    slows = least[1] > max(0.9 * most[0], -0.9) and most[0] < 0
    bias_lingers = least_bias[1] > _FALLING
    if most[1] < _FALLING and not slows and not bias_lingers and np.isfinite(power):
        return Consistency(
            "consistent", f"The mean squared error falls as n^{power:.2f} {stretch}, with no floor in sight."
        )
    doubt = (
        "the bias is slow to shrink" if bias_lingers else "it may be levelling off" if slows else "the trend is unclear"
    )
    return Consistency(
        "undetermined", f"The mean squared error goes as n^{power:.2f} {stretch}, but {doubt}. Go further."
    )
