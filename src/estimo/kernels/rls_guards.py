"""What keeps RLS from winding up and from bursting.

`information[j]` is the weighted energy of what the earlier regressors leave of regressor j. Forgetting only scales
it, so wind-up shows as one of these numbers fading, and is stopped by holding that one alone.

The weights stay exact wherever there are data, however poor. So a copy of the last well-determined weights is kept,
which gives the output for a few samples where the exact ones would burst.
"""

from math import sqrt
from typing import Any

from estimo.inputs import Array
from estimo.kernels.adaptive import (
    LEVEL,
    PHASE,
    POWER,
    SAMPLES,
    TINY,
    WEIGHTS,
    WIDTH,
    WILD,
    copy,
    row_address,
    square,
)
from estimo.kernels.compiling import helper
from estimo.kernels.levels import (
    misfit,
    output_of,
)
from estimo.kernels.rls_factors import (
    COST,
    INFORMATION,
    MEASURED,
    P0,
    SPARE,
    START,
    TRUSTED,
    WARY,
    WEIGHT,
    ZEROS,
    measure_weight,
    variance_times,
)

_FAINT, _FAINTEST, _DRIFT = 1e-11, 1e-20, 1e-2
"""A direction is unexcited when its power is under _FAINT of the input's level, unless there is so little noise that
the weights' relative variance is still under _DRIFT. Under _FAINTEST it always is."""
_DOUBTFUL = 0.03
"""Weights are trusted while their variance is under this share of their square."""
_PULL = 1e-3
"""What the trusted weights count for, in samples, when a direction is first held."""
NOVEL, _BURST = 10.0, 0.01
"""An output bursts if the variance of its error is NOVEL times the usual, and its square _BURST of d's largest."""


@helper
def _level(reals: Array, j: int) -> float:
    return reals[LEVEL, j] if reals[LEVEL, j] or reals[POWER, j] else reals[START, j]


@helper
def trust(vectors: Array, reals: Array) -> None:
    """Keep a copy of the weights, if they are well determined."""
    size, doubt = 0.0, 0.0
    for j in range(int(reals[0, WIDTH])):
        level = max(reals[LEVEL, j], reals[POWER, j])
        size, doubt = size + square(vectors[WEIGHTS, j] * sqrt(level)), doubt + variance_times(vectors, reals, j, level)
    if doubt * (reals[0, COST] / reals[0, WEIGHT]) < _DOUBTFUL * size:
        copy(row_address(vectors, WEIGHTS), row_address(vectors, len(vectors) + TRUSTED), vectors.strides[0])
        reals[0, WARY] = max(reals[0, WARY], 0.0)


@helper
def hold(vectors: Array, reals: Array) -> bool:
    """Stop the information fading in unexcited directions. True if there are any."""
    width, memory, is_held, has_drifted = int(reals[0, WIDTH]), reals[0, WEIGHT], False, False
    faint = min(_FAINT * memory, max(_FAINTEST * memory, misfit(reals) / _DRIFT))
    for j in range(width):
        reals[SPARE, j], level = reals[MEASURED, j], _level(reals, j)
        is_new = reals[MEASURED, j] < faint * level and reals[INFORMATION, j] < _PULL * level
        has_drifted |= is_new and reals[POWER, j] > 0
    for j in range(width if has_drifted else 0):  # on the way down, the weights were fitted to noise
        if reals[START, j]:
            measure_weight(vectors, reals, j, vectors[TRUSTED, j], max(_PULL * _level(reals, j), TINY))
    for j in range(width):
        reals[MEASURED, j] = reals[SPARE, j]
        if reals[MEASURED, j] < faint * _level(reals, j):
            reals[INFORMATION, j], is_held = max(reals[INFORMATION, j], _level(reals, j)), True
    return is_held


@helper
def release(reals: Array) -> None:
    """Let go of all that `hold` added."""
    for j in range(int(reals[0, WIDTH])):
        reals[INFORMATION, j] = max(reals[MEASURED, j], _PULL * _level(reals, j))


@helper
def safe_output(vectors: Array, reals: Array, row: int, y: Any, d: Any, peak: float) -> Any:
    """The output for a row unlike all that the filter remembers, where the exact weights give y."""
    width, wary, missed = int(reals[0, WIDTH]), reals[0, WARY], square(d - y)
    if wary < 0:  # a prior that the user chose is kept to, and a start is always rough
        is_wild = not reals[0, P0] and missed > peak * (
            2.0 if reals[0, SAMPLES] - reals[0, PHASE] >= 2 * width else WILD
        )
        return vectors[ZEROS, 0] if is_wild else y
    other = output_of(vectors, len(vectors) + TRUSTED, row, width)
    if square(d - other) > 2 * peak:
        other = vectors[ZEROS, 0]
    if missed > max(_BURST * peak, 4 * square(d - other)) or missed > 2 * peak:
        reals[0, WARY] = 2 * width
        return other
    reals[0, WARY] = 0.0 if square(d - other) > max(_BURST * peak, missed) else max(wary - 1, 0.0)
    return other if reals[0, WARY] else y
