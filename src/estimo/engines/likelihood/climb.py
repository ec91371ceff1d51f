"""Newton's method in a trust region, within bounds, for many starting points at once."""

from types import SimpleNamespace

import numpy as np

from estimo.engines.likelihood.surface import EPSILON, Outcome, Summits, Surface
from estimo.inputs import Array

MOST_STEPS = 400
SINGULAR = 1e-13
"""An eigenvalue of a curvature with a unit diagonal that rounding can account for."""
_NEAR = 1e-6
"""Standard errors. From so near, one more step leaves about the square of it."""
_LONGEST_STRIDE = 8.0
"""In the logarithm of a scale."""
_FARTHEST = 120.0
"""A scale whose logarithm has moved so far is on its way to 0 or infinity."""


def climb(
    surface: Surface,
    rows: Array,
    starts: Array,
    steps: int | Array = MOST_STEPS,
    held: Array | None = None,
    near: float = _NEAR,
    strides: Array | None = None,
) -> Summits:
    """Only an undoubted local maximum comes back as FOUND.

    `held` marks the coordinates that stay as they start, and `strides` limits the length of a step in each.
    """
    low, high = surface.low[rows], surface.high[rows]
    starts = np.minimum(np.maximum(starts, low), high)
    if held is not None:
        low, high = np.where(held, starts, low), np.where(held, starts, high)
    result, none = Summits.at(starts), np.zeros(len(rows))
    now = SimpleNamespace(index=np.arange(len(rows)), low=low, high=high, point=starts, radius=none + np.nan)
    now.height, now.slope, now.curvature, now.noise, now.free = _local(surface, rows, now, starts)
    now.unit, now.last, now.was, now.idle, now.spikes = 0 * starts, 0 * starts, 0 * starts, none, none
    # A phase that leaps by many turns lands where rounding is all that is left of it.
    turns = np.where(surface.periods > 0, surface.periods, np.inf)
    now.strides, now.steps = np.where(surface.is_scale, _LONGEST_STRIDE, turns) + none[:, None], none + steps
    if strides is not None:
        now.strides = np.fmin(now.strides, np.where(surface.is_scale, strides / starts, strides))
    for count in range(MOST_STEPS + 1):
        step, verdict = _propose(now, surface, near)
        trial = np.where(surface.is_scale, now.point + now.point * np.expm1(step), now.point + step)
        trial = np.minimum(np.maximum(trial, now.low), now.high)
        gone = (surface.is_scale & (np.abs(np.log(now.point / starts[now.index])) > _FARTHEST)).any(axis=1)
        stuck = (trial == now.point).all(axis=1) | (now.idle > 4) | (now.spikes > 5) | ~np.isfinite(now.height)
        if (done := verdict | stuck | gone | (count == now.steps)).any():
            index, found = now.index[done], (verdict & np.isfinite(now.height))[done]
            result.point[index] = np.where(found[:, None], trial[done], now.point[done])
            last_gain = np.where(verdict & (now.distance < near), now.distance**2 / 2, 0)
            result.height[index], result.noise[index] = (now.height + last_gain)[done], now.noise[done]
            result.outcome[index[found]], result.has_spike[index] = Outcome.FOUND, now.spikes[done] > 0
            if done.all():
                break
            now, trial = SimpleNamespace(**{name: value[~done] for name, value in vars(now).items()}), trial[~done]
        _try(surface, rows[now.index], now, trial)
    return result


def _local(surface: Surface, rows: Array, now: SimpleNamespace, point: Array) -> tuple[Array, ...]:
    """The expansion in the logarithms of scales, without the coordinates that press against a bound."""
    height, slope, curvature, noise = surface.expand(rows, point)
    if surface.is_scale.any():
        stretch = np.where(surface.is_scale, point, 1.0)
        slope, curvature = slope * stretch, curvature * stretch[:, :, None] * stretch[:, None]
        np.einsum("cii->ci", curvature)[:] -= np.where(surface.is_scale, slope, 0)
    free = ~(((point <= now.low) & (slope <= 0)) | ((point >= now.high) & (slope >= 0)) | (now.low == now.high))
    if not free.all():
        slope, curvature = np.where(free, slope, 0), np.where(free[:, :, None] & free[:, None], curvature, 0)
    if not (usable := np.isfinite(height + slope.sum(axis=1) + curvature.sum(axis=(1, 2)))).all():
        height = np.where(usable | (height == np.inf), height, -np.inf)
        slope[~usable], curvature[~usable], noise = 0, 0, np.where(usable, noise, 0)
    return height, slope, curvature, noise, free


def spectrum(curvature: Array, unit: Array, free: Array) -> tuple[Array, Array]:
    """The eigenvalues and vectors of a curvature in these units. Each coordinate that is not free adds a 1."""
    scaled = curvature / unit[:, :, None] / unit[:, None]
    if not free.all():
        scaled = np.where(free[:, :, None] & free[:, None], scaled, np.eye(free.shape[1]))
    if free.shape[1] == 1:
        return scaled[:, 0], np.ones_like(scaled)
    return np.linalg.eigh(np.where(np.isfinite(scaled), scaled, 0))


def _propose(now: SimpleNamespace, surface: Surface, near: float) -> tuple[Array, Array]:
    """The next step, and whether it is the last that is needed."""
    now.sharpness = np.sqrt(np.abs(np.einsum("cii->ci", now.curvature)))
    # A unit that follows a fading curvature slowly keeps an unknown from leaping to where it no longer matters.
    unit = np.maximum(np.where(now.sharpness > 0, now.sharpness, np.abs(now.slope)), now.unit)
    now.unit, unit, free = unit, np.where(unit > 0, unit, 1.0), now.free
    for _ in range(2):
        values, vectors = spectrum(now.curvature, unit, free)
        pull = np.einsum("cij,ci->cj", vectors, np.where(free, now.slope / unit, 0))
        sizes = np.maximum(np.abs(values), SINGULAR / 10)
        newton = np.einsum("cij,cj->ci", vectors, pull / sizes)
        blocked = ((now.point <= now.low) & (newton < 0) | (now.point >= now.high) & (newton > 0)) & free
        if not blocked.any():
            break
        free = free & ~blocked
    distance, step = np.sqrt(np.vecdot(pull, pull / sizes)), np.where(free, newton / unit, 0)
    now.distance, length = distance, np.sqrt(np.vecdot(newton, newton))
    verdict = (distance < near + now.noise) & (free == now.free).all(axis=1)
    if verdict.any():
        verdict &= _is_summit(now, surface, step, values[:, 0], near)
    now.radius = np.where(np.isnan(now.radius), 10 * np.sqrt(1 + np.vecdot(pull, pull)), now.radius)
    if (long := (length > now.radius) & ~verdict).any():
        shorter = _within(pull[long], sizes[long], now.radius[long])
        step[long] = np.where(free[long], np.einsum("cij,cj->ci", vectors[long], shorter) / unit[long], 0)
    return step / np.maximum(1, (np.abs(step) / now.strides).max(axis=1, keepdims=True)), verdict


def _is_summit(now: SimpleNamespace, surface: Surface, step: Array, least: Array, near: float) -> Array:
    """Whether a point with next to no slope is a maximum, given the step and the least eigenvalue there."""
    size = np.where(surface.is_scale, 1, np.abs(now.point))
    moved = np.where(step == 0, 0, np.abs(step) / size).max(axis=1)
    length, before, reach = (np.linalg.norm(part * now.sharpness, axis=1) for part in (step, now.last, size))
    # On a slope that levels out for ever the steps do not shrink, and the curvature keeps fading.
    shrinks = (length < 0.03 * before) & (np.abs(now.sharpness - now.was) <= 0.1 * now.was).all(axis=1)
    is_rounding = now.noise > 1e-4
    rests = np.where(is_rounding & (now.distance >= near), length < 1e-11 * reach, shrinks | (moved < near))
    rests = (rests | (is_rounding & (length < 1e-14 * reach))) & (least > 10 * SINGULAR)
    if near > _NEAR:
        return rests
    # Beside a curved ridge the least eigenvalue is about as large as the way to the ridge.
    rests &= least > 100 * np.minimum(now.distance, np.where(is_rounding, length / reach, moved))
    # At 0, the curvature of an unknown that enters by its square may be mere rounding.
    is_zero = (now.free & (size * now.sharpness < 1e-9)).any(axis=1)
    return rests & (~is_zero | is_rounding | surface.has_one_peak)


def _within(pull: Array, sizes: Array, radius: Array) -> Array:
    """The best step of about this length, along the eigenvectors."""
    damping = np.maximum(np.abs(pull) / radius[:, None] - sizes, 0).max(axis=1, keepdims=True)
    for _ in range(3):
        step = pull / (sizes + damping)
        square = np.vecdot(step, step)
        damping += ((np.sqrt(square) / radius - 1) * square / np.vecdot(step, step / (sizes + damping)))[:, None]
    return np.nan_to_num(pull / (sizes + np.maximum(damping, 0)))


def _try(surface: Surface, rows: Array, now: SimpleNamespace, trial: Array) -> None:
    """Move to the trial points that are higher, and adapt the radius."""
    step = np.where(surface.is_scale, np.log(trial / now.point), trial - now.point)
    expected = np.vecdot(step, now.slope - 0.5 * np.einsum("cij,cj->ci", now.curvature, step))
    height, slope, curvature, noise, free = _local(surface, rows, now, trial)
    gain, blur = height - now.height, now.noise + 4 * EPSILON
    is_tiny = np.abs(expected) < 10 * blur
    taken = np.isfinite(height) & ((gain > 0) | (is_tiny & (gain > -100 * blur)))
    length = np.linalg.norm(step * np.where(now.unit > 0, now.unit, 1.0), axis=1)
    good, poor = taken & (is_tiny | (gain > 0.6 * expected)), ~taken | (~is_tiny & (gain < 0.2 * expected))
    now.radius = np.where(poor, 0.25 * np.fmin(length, now.radius), np.maximum(now.radius, 4 * length * good))
    now.spikes = now.spikes + (height == np.inf)
    # A maximum without curvature is neared by ever shorter steps, long after the heights have stopped showing it.
    is_closing = taken & (length < 0.9 * np.linalg.norm(now.last * now.unit, axis=1))
    now.idle = np.where(is_tiny, now.idle + np.where(is_closing, 0.1, 1), np.where(taken, 0, now.idle))
    fresh = {"point": trial, "height": height, "slope": slope, "curvature": curvature, "noise": noise, "free": free}
    fresh |= {"last": step, "was": now.sharpness, "unit": 0.5 * now.unit}
    if not taken.all():
        for name, value in fresh.items():
            fresh[name] = np.where(taken.reshape(-1, *[1] * (value.ndim - 1)), value, getattr(now, name))
    vars(now).update(fresh)
