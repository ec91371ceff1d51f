"""One step of Newton's method in a trust region, within bounds, for each of many climbers.

Scales move in their logarithms. A climber has rows with a value for each coordinate, and a row of single figures.
"""

from math import expm1, inf, isfinite, isnan, log, nan, sqrt

from estimo.inputs import Array
from estimo.kernels.compiling import helper, lean_kernel
from estimo.kernels.dense import EPSILON, SINGULAR, spectrum

POINT, START, LOW, HIGH, STRIDE, _SLOPE, _FREE, _UNIT, _LAST, _SHARP, _WAS, ROWS = range(12)
"""The curvature follows, from row ROWS. Sharpness is the root of its diagonal, now and as it was a step ago."""
HEIGHT, NOISE, STEPS, SPIKES, FOUND, _RADIUS, _IDLE, _DISTANCE, FIGURES = range(9)
_STEP, _PULL, _SIZES, _SCALE, _OPEN, SPARE = range(6)
"""Rows of scratch space. Two matrices follow."""
NEAR = 1e-6
"""Standard errors. From so near, one more step leaves about the square of it."""
_FARTHEST = 120.0
"""A scale whose logarithm has moved so far is on its way to 0 or infinity."""


@helper
def _localise(now: Array, trial: Array, found: Array, is_scale: Array, free: Array) -> None:
    """Put an expansion in the logarithms of scales, without the coordinates that press against a bound."""
    size, total = len(trial), found[0]
    for i in range(size):
        slope = found[2 + i] * (trial[i] if is_scale[i] else 1.0)
        is_pressed = (trial[i] <= now[LOW, i] and slope <= 0) or (trial[i] >= now[HIGH, i] and slope >= 0)
        free[i] = not is_pressed and now[LOW, i] != now[HIGH, i]
        found[2 + i] = slope if free[i] else 0.0
    for i in range(size):
        for j in range(size):
            place = 2 + size + i * size + j
            bend = found[place] * (trial[i] if is_scale[i] else 1.0) * (trial[j] if is_scale[j] else 1.0)
            found[place] = bend - (found[2 + i] if i == j and is_scale[i] else 0.0) if free[i] and free[j] else 0.0
            total += found[place] + found[2 + i]
    if not isfinite(total):
        found[0] = inf if found[0] == inf else -inf
        for place in range(1, len(found)):
            found[place] = 0.0


@helper
def _weigh(now: Array, own: Array, trial: Array, height: float, is_scale: Array, step: Array) -> bool:
    """Whether to move to a trial point of this height. The radius adapts."""
    size, expected, length, before = len(trial), 0.0, 0.0, 0.0
    for i in range(size):
        step[i] = log(trial[i] / now[POINT, i]) if is_scale[i] else trial[i] - now[POINT, i]
    for i in range(size):
        slope = now[_SLOPE, i]
        for j in range(size):
            slope -= 0.5 * now[ROWS + i, j] * step[j]
        part, last = step[i] * (now[_UNIT, i] if now[_UNIT, i] > 0 else 1.0), now[_LAST, i] * now[_UNIT, i]
        expected, length, before = expected + step[i] * slope, length + part * part, before + last * last
    gain, blur, length = height - own[HEIGHT], own[NOISE] + 4 * EPSILON, sqrt(length)
    is_tiny = abs(expected) < 10 * blur
    taken = isfinite(height) and (gain > 0 or (is_tiny and gain > -100 * blur))
    if not taken or (not is_tiny and gain < 0.2 * expected):
        own[_RADIUS] = 0.25 * (length if length < own[_RADIUS] else own[_RADIUS])
    elif is_tiny or gain > 0.6 * expected:
        own[_RADIUS] = max(own[_RADIUS], 4 * length)
    own[SPIKES] += height == inf
    if is_tiny:  # a maximum without curvature is neared by ever shorter steps, long after the heights stop showing it
        own[_IDLE] += 0.1 if taken and length < 0.9 * sqrt(before) else 1.0
    elif taken:
        own[_IDLE] = 0.0
    return taken


@helper
def _step_along(spare: Array, vectors: Array, damping: float) -> float:
    """Newton's step, with each eigenvalue raised by the damping. Returns its length."""
    size, square = len(vectors), 0.0
    for i in range(size):
        spare[_STEP, i] = 0.0
    for j in range(size):
        part = spare[_PULL, j] / (spare[_SIZES, j] + damping)
        square += part * part
        for i in range(size):
            if spare[_OPEN, i] and not isnan(part):
                spare[_STEP, i] += vectors[j, i] * part / spare[_SCALE, i]
    return sqrt(square)


@helper
def _damping(pull: Array, sizes: Array, radius: float) -> float:
    """What makes the step about this long."""
    damping = 0.0
    for j in range(len(pull)):
        damping = max(damping, abs(pull[j]) / radius - sizes[j])
    for _ in range(3):
        square, rate = 0.0, 0.0
        for j in range(len(pull)):
            part = pull[j] / (sizes[j] + damping)
            square, rate = square + part * part, rate + part * part / (sizes[j] + damping)
        damping += (sqrt(square) / radius - 1) * square / rate
    return 0.0 if damping < 0 else damping


@helper
def _is_summit(now: Array, own: Array, step: Array, is_scale: Array, least: float, near: float, is_lone: bool) -> bool:
    """Whether a point with next to no slope is a maximum, given the step and the least eigenvalue there."""
    moved, length, before, reach, is_steady, is_zero = 0.0, 0.0, 0.0, 0.0, True, False
    for i in range(len(step)):
        size, sharp = 1.0 if is_scale[i] else abs(now[POINT, i]), now[_SHARP, i]
        moved = max(moved, abs(step[i]) / size) if step[i] else moved
        part, last, whole = step[i] * sharp, now[_LAST, i] * sharp, size * sharp
        length, before, reach = length + part * part, before + last * last, reach + whole * whole
        is_steady &= abs(sharp - now[_WAS, i]) <= 0.1 * now[_WAS, i]
        # At 0, the curvature of an unknown that enters by its square may be mere rounding.
        is_zero |= now[_FREE, i] > 0 and (whole < 1e-6 if now[LOW, i] == 0 else whole < 1e-9 and not is_lone)
    share, is_rounding = sqrt(length / reach), own[NOISE] > 1e-4
    # On a slope that levels out for ever the steps do not shrink, and the curvature keeps fading.
    shrinks = sqrt(length) < 0.03 * sqrt(before) and is_steady
    rests = share < 1e-11 if is_rounding and own[_DISTANCE] >= near else shrinks or moved < near
    rests = (rests or (is_rounding and share < 1e-14)) and least > 10 * SINGULAR
    # Beside a curved ridge the least eigenvalue is about as large as the way to the ridge.
    is_clear = least > 100 * min(share if is_rounding else moved, own[_DISTANCE])
    return rests and (near > NEAR or (is_clear and (not is_zero or is_rounding)))


@helper
def _propose(now: Array, own: Array, is_scale: Array, near: float, is_lone: bool, spare: Array) -> bool:
    """Leave the next step in the scratch space, and say whether it is the last that is needed."""
    size, least, length, distance, force, is_blocked = len(is_scale), 0.0, 0.0, 0.0, 0.0, False
    values, vectors = spare[SPARE : SPARE + size], spare[SPARE + size :]
    for i in range(size):
        now[_SHARP, i] = sharp = sqrt(abs(now[ROWS + i, i]))
        # A unit that follows a fading curvature slowly keeps an unknown from leaping to where it no longer matters.
        now[_UNIT, i] = unit = max(sharp if sharp > 0 else abs(now[_SLOPE, i]), now[_UNIT, i])
        spare[_SCALE, i], spare[_OPEN, i] = unit if unit > 0 else 1.0, now[_FREE, i]
    for _ in range(2):
        least, distance, force = spectrum(now[ROWS:], spare[_SCALE], spare[_OPEN], values, vectors), 0.0, 0.0
        for j in range(size):
            pull = 0.0
            for i in range(size):
                pull += vectors[j, i] * now[_SLOPE, i] * spare[_OPEN, i] / spare[_SCALE, i]
            spare[_PULL, j], spare[_SIZES, j] = pull, max(abs(values[j, j]), SINGULAR / 10)
            distance, force = distance + pull * pull / spare[_SIZES, j], force + pull * pull
        length = _step_along(spare, vectors, 0.0)
        for i in range(size):
            step = spare[_STEP, i]
            if (now[POINT, i] <= now[LOW, i] and step < 0) or (now[POINT, i] >= now[HIGH, i] and step > 0):
                is_blocked, spare[_OPEN, i], spare[_STEP, i] = True, 0.0, 0.0
        if not is_blocked:
            break
    own[_DISTANCE] = sqrt(distance)
    is_near = own[_DISTANCE] < near + own[NOISE] and not is_blocked
    is_last = is_near and _is_summit(now, own, spare[_STEP], is_scale, least, near, is_lone)
    if own[_RADIUS] < 0:
        own[_RADIUS] = 10 * sqrt(1 + force)
    if length > own[_RADIUS] and not is_last:
        _step_along(spare, vectors, _damping(spare[_PULL], spare[_SIZES], own[_RADIUS]))
    return is_last


@lean_kernel
def advance(
    expansions: Array,
    taken: int,
    trials: Array,
    rows: Array,
    live: Array,
    state: Array,
    figures: Array,
    is_scale: Array,
    near: float,
    is_lone: bool,
    spare: Array,
) -> int:
    """Take in the expansions at the trial points, after so many steps, and return how many climbers go on.

    Their next trial points, their data sets and their numbers are put first in `trials`, `rows` and `live`.
    """
    size, left, step = len(is_scale), 0, spare[_STEP]
    for place in range(len(expansions)):
        now, own, trial, found = state[live[place]], figures[live[place]], trials[place], expansions[place]
        _localise(now, trial, found, is_scale, spare[_OPEN])
        if not taken:
            own[_RADIUS] = -1.0
        if not taken or _weigh(now, own, trial, found[0], is_scale, step):
            own[HEIGHT], own[NOISE] = found[0], found[1]
            for i in range(size):
                now[POINT, i], now[_SLOPE, i], now[_FREE, i] = trial[i], found[2 + i], spare[_OPEN, i]
                now[_LAST, i], now[_WAS, i], now[_UNIT, i] = (
                    step[i] if taken else 0.0,
                    now[_SHARP, i],
                    now[_UNIT, i] / 2,
                )
                for j in range(size):
                    now[ROWS + i, j] = found[2 + size + i * size + j]
        is_last = _propose(now, own, is_scale, near, is_lone, spare) and isfinite(own[HEIGHT])
        excess, moves, is_gone = 1.0, False, False
        for i in range(size):
            excess = max(excess, abs(step[i]) / now[STRIDE, i])
        for i in range(size):
            point = now[POINT, i]
            value = point + (point * expm1(step[i] / excess) if is_scale[i] else step[i] / excess)
            value = now[HIGH, i] if value > now[HIGH, i] else now[LOW, i] if value < now[LOW, i] else value
            is_gone |= is_scale[i] and abs(log(point / now[START, i])) > _FARTHEST
            trials[left, i], now[POINT, i], moves = value, value if is_last else point, moves or value != point
        is_stuck = not moves or own[_IDLE] > 4 or own[SPIKES] > 5 or not isfinite(own[HEIGHT])
        if is_last:
            own[FOUND] = 1.0
            own[HEIGHT] += 0.5 * own[_DISTANCE] * own[_DISTANCE] if own[_DISTANCE] < near else 0.0
        elif not (is_stuck or is_gone or taken >= own[STEPS]):
            rows[left], live[left], left = rows[place], live[place], left + 1
    return left


@lean_kernel
def invert(curvatures: Array, frees: Array, spare: Array) -> None:
    """In place, over the free coordinates. It is NaN for the others, and for all if it is not positive definite."""
    size = frees.shape[1]
    unit, values, vectors = spare[0], spare[1 : 1 + size], spare[1 + size :]
    for row in range(len(frees)):
        matrix, free = curvatures[row], frees[row]
        for i in range(size):
            unit[i] = sqrt(matrix[i, i]) if free[i] else 1.0
        is_definite = spectrum(matrix, unit, free, values, vectors) > SINGULAR
        for i in range(size):
            for j in range(i + 1):
                entry = 0.0 if is_definite and free[i] and free[j] else nan
                for m in range(size):
                    entry += vectors[m, i] * vectors[m, j] / values[m, m]
                matrix[i, j] = matrix[j, i] = entry / unit[i] / unit[j]
