"""Gauss-Newton within a trust region, keeping the predictor stable."""

from typing import NamedTuple

import numpy as np

from estimo.inputs import Array
from estimo.kernels.gram import SCALE
from estimo.kernels.recursions import is_stable
from estimo.lstsq.gram import Gram
from estimo.lstsq.polynomials import monic, stabilised
from estimo.lstsq.subsets import Regression, regress
from estimo.sysid.criterion import Criterion


class Effort(NamedTuple):
    steps: int
    tolerance: float
    """On the squared distance left to go, in standard errors."""
    ceiling: float = np.inf
    """The descent is given up once it is unlikely to bring the cost below this."""


FINAL, ROUGH = Effort(300, 1e-5), Effort(25, 0.03)
# A step that gains less than this share of the noise variance is taken without checking.
_LAST_STEP = 0.05
# A mean square error that is only rounding, for signals of at most 1.
_EXACT = 1e-31


class Minimum(NamedTuple):
    params: Array
    cost: float
    local: Regression
    """The last undamped linearisation."""
    converged: bool
    on_boundary: bool
    steps: int


def descend(criterion: Criterion, params: Array, effort: Effort, rival: Minimum | None = None) -> Minimum | None:
    """The minimum below a start, which is the `rival` itself if it leads there. None if the start overflows."""
    layout, rows = criterion.layout, criterion.rows
    guarded = [part for part in (*layout.f, layout.c) if part.stop > part.start]
    params, _ = _mirrored(params, guarded)
    if (gram := criterion.linearise(params)) is None:
        return None
    held, here = np.zeros(layout.size), regress(gram, False)
    radius, earlier, converged, cost = np.inf, 0.0, True, None
    for taken in range(effort.steps + 1):
        unit, gain = here.total / rows, here.explained
        if unit < _EXACT:
            break
        if taken == effort.steps or (taken > 1 and here.total - 4 * gain > effort.ceiling):
            converged = gain < 0.1 * unit
            break
        step = here if radius == np.inf else _within(gram, here, held, radius)
        trial, crossing = _mirrored(params + step.slopes * layout.signs, guarded)
        if (
            rival
            and abs(here.total - gain - rival.cost) < 4 * unit
            and _distance(trial - rival.params, gram, layout.signs) < unit
        ):
            return rival
        # Each step shrinks what is left to gain by about the same factor as the last.
        factor = min(gain / earlier, 0.9) if earlier and step is here else 1.0
        if gain * factor < effort.tolerance * unit and gain < _LAST_STEP * unit and not crossing:
            params, cost = trial, here.total - step.explained
            break
        if step.explained < min(effort.tolerance, _LAST_STEP) * unit:
            if not (blocked := _mirrored(params + here.slopes * layout.signs, guarded)[1]):
                break
            # The minimum lies beyond the stable region: hold those polynomials, and finish the others.
            for part in blocked:
                held[part] = np.inf
            here, radius = regress(gram, False, held), np.inf
            continue
        there = regress(tried, False, held) if (tried := criterion.linearise(trial)) else None
        achieved, length = here.total - there.total if there else -np.inf, _length(step)
        if achieved < 0.25 * step.explained:
            radius = length * (0.5 if achieved > 0 else 0.25)
        elif achieved > 0.6 * step.explained:
            radius = max(radius, 2.5 * length)
        if tried and there and achieved > 0:
            params, gram, here, earlier = trial, tried, there, gain if step is here else 0.0
        elif length**2 < _EXACT * rows:
            break
    on_boundary = bool(held.any())
    local = regress(gram, False) if on_boundary else here
    return Minimum(params, here.total if cost is None else cost, local, converged, on_boundary, taken)


def _mirrored(params: Array, guarded: list[slice]) -> tuple[Array, list[slice]]:
    """The parameters with stable denominators, and those that were not."""
    crossing = [part for part in guarded if not is_stable(monic(params[part]))]
    params = params.copy() if crossing else params
    for part in crossing:
        params[part] = stabilised(monic(params[part]))[1:]
    return params, crossing


def _length(step: Regression) -> float:
    scaled = step.slopes * step.lengths
    return float(scaled @ scaled) ** 0.5


def _distance(difference: Array, gram: Gram, signs: Array) -> float:
    """By how much the sum of squares of the predictions differs along `difference`."""
    scaled = difference * signs / gram.frame[SCALE, 1:-1]
    upper = gram.sums[0, 1:-1, 1:-1]
    return float(2 * scaled @ upper @ scaled - scaled**2 @ upper.diagonal())


def _within(gram: Gram, step: Regression, held: Array, radius: float) -> Regression:
    """The best step of about this length at most, by Hebden's iteration on the damping."""
    damping = 0.0
    for _ in range(20):
        if (length := _length(step)) < 1.3 * radius:
            break
        scaled = step.slopes * step.lengths
        damping += (length / radius - 1) * length**2 / max(scaled @ step.inverse @ scaled, 1e-300)
        step = regress(gram, False, held + damping)
    return step
