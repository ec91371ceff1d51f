"""The state of RLS: the factors of P = U diag(1 / information) U^H, their updates, and the default prior."""

from math import sqrt
from typing import Any

from estimo.inputs import Array
from estimo.kernels import bierman
from estimo.kernels.adaptive import (
    CHANNELS,
    COMMON_NUMBERS,
    COMMON_ROWS,
    TINY,
    WEIGHTS,
    WIDTH,
    row_address,
    square,
)
from estimo.kernels.bierman import update_factors
from estimo.kernels.compiling import helper
from estimo.kernels.machine import like

SQUARES, _GAIN, FACTOR = range(WEIGHTS + 1, WEIGHTS + 4)
TRUSTED, ZEROS, LAST_ROWS = -2, -1, 2
# START is a regressor's first information, or 0 until the default prior has seen it. PRIOR is what is left of that
# prior, as of the start of the period. The rows from INFORMATION on are those that `update_factors` expects.
START, PRIOR, SPARE, INFORMATION, MEASURED, _PROJECTED, _PROJECTED_IMAGINARY = range(COMMON_ROWS, COMMON_ROWS + 7)
ROWS = INFORMATION + bierman.ROWS
# WARY counts the samples for which the trusted weights still give the output. It is -1 while there are none.
FORGETTING, P0, NOISE, UNSEEN, COST, WEIGHT, LONGEST_PERIOD, WARY = range(COMMON_NUMBERS, COMMON_NUMBERS + 8)
_FIRST_PRIOR, _LAST_PRIOR = 0.03, 1e-10
"""The default prior starts as this share of one sample, and this share of it stays where the data say nothing."""
_DWARFED = 1e-16
_entry = helper(bierman.entry)


@helper
def addresses(vectors: Array, reals: Array) -> tuple[int, int, int, int]:
    return row_address(vectors, WEIGHTS), row_address(reals, INFORMATION), reals.shape[1], int(reals[0, WIDTH])


@helper
def _update(vectors: Array, reals: Array, following: int, variance: float, error: Any) -> Any:
    """An update that is no sample."""
    rows = row_address(vectors, len(vectors) + ZEROS), following
    return update_factors(addresses(vectors, reals), rows, variance, 1.0, error)


@helper
def look_ahead(vectors: Array, reals: Array, row: int) -> Any:
    """The output for a row. An update by a row of zeros changes nothing, and leaves U^T row for the next."""
    for j in range(reals.shape[1]):
        reals[_PROJECTED, j] = reals[_PROJECTED_IMAGINARY, j] = 0.0
    return _update(vectors, reals, row, 1.0, vectors[ZEROS, 0])[0]


@helper
def measure_weight(vectors: Array, reals: Array, j: int, value: Any, information: float) -> float:
    """Take in that weight j has this value, or take it back if the information is negative. Returns the added cost."""
    factor, root = like(vectors, row_address(vectors, FACTOR)), sqrt(abs(information))
    for k in range(int(reals[0, WIDTH])):
        projected = factor[_entry(j, k)] * root if k >= j else 0.0
        reals[_PROJECTED, k], reals[_PROJECTED_IMAGINARY, k] = projected.real, projected.imag
    error, zeros = root * (value - vectors[WEIGHTS, j]), row_address(vectors, len(vectors) + ZEROS)
    return square(error) / _update(vectors, reals, zeros, 1.0 if information > 0 else -1.0, error)[1]


@helper
def variance_times(vectors: Array, reals: Array, j: int, information: float) -> float:
    """P[j, j] times some information."""
    factor, share = like(vectors, row_address(vectors, FACTOR)), 0.0
    for k in range(j, int(reals[0, WIDTH])):
        share += square(factor[_entry(j, k)]) * (information / reals[INFORMATION, k])
    return share


@helper
def set_priors(vectors: Array, reals: Array, row: int, elapsed: float) -> None:
    """Give each regressor that appears for the first time a prior on the scale of its channel."""
    x, width, channels = like(vectors, row), int(reals[0, WIDTH]), int(reals[0, CHANNELS])
    for channel in range(channels):
        peak = 0.0
        for j in range(channel, width, channels):
            peak = max(peak, square(x[j]))
        for j in range(channel, width, channels):
            if not reals[START, j] and square(x[j]) > TINY:
                reals[START, j] = reals[INFORMATION, j] = reals[MEASURED, j] = _FIRST_PRIOR * peak
                reals[PRIOR, j] = reals[START, j] / reals[0, FORGETTING] ** elapsed
                reals[0, UNSEEN] -= 1


@helper
def withdraw_priors(vectors: Array, reals: Array) -> None:
    """Take back the default prior: at once where the data outweigh it, and elsewhere by steps until it is faint."""
    width, is_changed = int(reals[0, WIDTH]), True
    while is_changed:
        is_changed = False
        for j in range(width):
            prior = reals[PRIOR, j]
            if prior:
                is_needed = not variance_times(vectors, reals, j, prior) <= 0.5
                if not is_needed or prior > _LAST_PRIOR * reals[START, j]:
                    taken, is_changed = 0.9 * prior if is_needed else prior, True
                    reals[0, COST] += measure_weight(vectors, reals, j, vectors[ZEROS, 0], -taken)
                    reals[PRIOR, j] -= taken


@helper
def restart_if_dwarfed(vectors: Array, reals: Array, row: int) -> bool:
    """Start afresh if the whole past is lost in the rounding of this row. Its vast weights would leave theirs."""
    x, width, now, past = like(vectors, row), int(reals[0, WIDTH]), 0.0, 0.0
    for j in range(width):
        now, past = now + square(x[j]), past + reals[INFORMATION, j] * (reals[START, j] > 0)
    if not past < _DWARFED * now:
        return False
    factor = like(vectors, row_address(vectors, FACTOR))
    for j in range(width):
        reals[START, j] = reals[PRIOR, j] = vectors[WEIGHTS, j] = 0.0
        reals[INFORMATION, j] = reals[MEASURED, j] = 1.0
        for i in range(j):
            factor[_entry(i, j)] = 0
    reals[0, UNSEEN] = width
    return True
