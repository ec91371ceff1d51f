"""Newton's method in a trust region, within bounds, for many starting points at once."""

import numpy as np

from estimo.engines.likelihood.surface import Outcome, Summits, Surface
from estimo.inputs import Array

MOST_STEPS = 400
_LONGEST_STRIDE = 8.0
"""In the logarithm of a scale."""


def climb(
    surface: Surface,
    rows: Array,
    starts: Array,
    steps: int | Array = MOST_STEPS,
    held: Array | None = None,
    near: float | None = None,
    strides: Array | None = None,
) -> Summits:
    """Only an undoubted local maximum comes back as FOUND, from within `near` standard errors if that is given.

    `held` marks the coordinates that stay as they start, and `strides` limits the length of a step in each.
    """
    from estimo.kernels import ascent

    (count, size), low, high = starts.shape, surface.low[rows], surface.high[rows]
    trials = np.minimum(np.maximum(starts, low), high, order="C")
    if held is not None:
        low, high = np.where(held, trials, low), np.where(held, trials, high)
    if strides is None:  # a phase that leaps by many turns lands where rounding is all that is left of it
        longest = np.where(surface.is_scale, _LONGEST_STRIDE, np.where(surface.periods, surface.periods, np.inf))
    else:
        longest = np.where(surface.is_scale, np.fmin(_LONGEST_STRIDE, strides / trials), strides)
    state, own = np.zeros((count, ascent.ROWS + size, size)), np.zeros((count, ascent.FIGURES))
    state[:, ascent.START], state[:, ascent.LOW], state[:, ascent.HIGH] = trials, low, high
    state[:, ascent.STRIDE], own[:, ascent.STEPS] = longest, steps
    rows, live, spare, taken = rows.astype(np.intp), np.arange(count), np.empty((ascent.SPARE + 2 * size, size)), 0
    memory = trials, rows, live, state, own, surface.is_scale, near or ascent.NEAR, surface.has_one_peak, spare
    while count:
        count, taken = ascent.advance(surface.expansions(rows[:count], trials[:count]), taken, *memory), taken + 1
    outcome = (own[:, ascent.FOUND] == 0) * np.int8(Outcome.UNSETTLED)
    height, noise, blame = own[:, ascent.HEIGHT], own[:, ascent.NOISE], np.zeros(starts.shape, np.int8)
    return Summits(state[:, ascent.POINT].copy(), height, noise, outcome, blame, own[:, ascent.SPIKES] > 0)
