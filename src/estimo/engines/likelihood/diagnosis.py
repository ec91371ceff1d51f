"""Why a climb did not settle: each unknown is moved in turn while the others follow, and the heights are compared."""

from typing import Any

import numpy as np

from estimo.engines.likelihood.climb import climb
from estimo.engines.likelihood.surface import Outcome, Summits, Surface
from estimo.inputs import Array

_MOVES = np.array([0, -0.03, -0.5, -0.95, 0.03, 0.5, 3])
"""Shares of an unknown's reach, positive away from 0. The first leaves it where it is, which may be at a kink."""
_INWARD, _OUTWARD = slice(1, 4), slice(4, 7)
_LADDERS = 256.0 ** np.arange(22), 2.0 ** np.arange(-7, 1)
_MOST_RESTARTS = 3
_ROWS_AT_ONCE = 512


def diagnose(surface: Surface, rows: Array, ends: Summits) -> Summits:
    """The outcome for climbs that ended unsettled. One that merely stalled goes on from a higher point."""
    if len(rows) > _ROWS_AT_ONCE:
        parts = (slice(first, first + _ROWS_AT_ONCE) for first in range(0, len(rows), _ROWS_AT_ONCE))
        return Summits.join([diagnose(surface, rows[part], ends[part]) for part in parts])
    pending = np.arange(len(rows))
    for attempt in range(_MOST_RESTARTS + 1):
        ends.outcome[ends.height == -np.inf] = Outcome.IMPOSSIBLE
        if not (pending := pending[ends.outcome[pending] == Outcome.UNSETTLED]).size:
            break
        here = ends[pending]
        probes, drops = _probe(surface, rows[pending], here)
        _judge(surface, rows[pending], here, probes.reshape(*drops.shape, -1)[:, :, 0], drops)
        ends[pending] = here
        drops = np.nan_to_num(drops).reshape(len(pending), -1)
        again = (drops.min(axis=1) < -1) & (here.outcome != Outcome.UNBOUNDED) & (attempt < _MOST_RESTARTS)
        higher, pending = probes[np.arange(len(pending)), drops.argmin(axis=1)], pending[again]
        if pending.size:
            ends[pending] = climb(surface, rows[pending], higher[again], 100)
    return ends


def mark_pinpoints(surface: Surface, rows: Array, ends: Summits) -> Summits:
    """Only rounding keeps these peaks finite."""
    if (is_pinpoint := surface.is_pinpoint(rows, ends.point)).any():
        ends.outcome[is_pinpoint], ends.blame[is_pinpoint] = Outcome.UNBOUNDED, 0
    return ends


def _blur(ends: Summits) -> Array:
    return 30 * (ends.noise[:, None, None] + 1e-15)


def _moved(ends: Summits, values: Array) -> tuple[Array, Array]:
    """The points with each unknown in turn put to each of its values, and which coordinate that is."""
    count, size = ends.point.shape
    held = np.broadcast_to(np.eye(size, dtype=bool)[:, None], (*values.shape, size))
    return np.where(held, values[..., None], ends.point[:, None, None]).reshape(count, -1, size), held


def _drops_alone(surface: Surface, rows: Array, ends: Summits, values: Array) -> Array:
    values = np.clip(values, surface.low[rows, :, None], surface.high[rows, :, None])
    return ends.height[:, None, None] - surface.scan(rows, _moved(ends, values)[0]).reshape(values.shape)


def _reach(surface: Surface, rows: Array, ends: Summits) -> Array:
    """The size of each unknown or, if that is next to nothing, the least move that shows in the height."""
    point = ends.point[:, :, None]
    reach = np.where(point == 0, 1e-25, np.abs(point))
    for ladder in _LADDERS:
        distances = np.maximum(reach * ladder, np.abs(point))
        inward = np.where(surface.is_scale[:, None], point, point - distances)
        drops = np.maximum(*(_drops_alone(surface, rows, ends, values) for values in (point + distances, inward)))
        shows = np.abs(drops) > 0.03 + 10 * _blur(ends)
        reach = np.take_along_axis(distances, shows.argmax(axis=-1)[..., None], axis=-1)
    return np.where(point < 0, -reach, reach)


def _probe(surface: Surface, rows: Array, ends: Summits) -> tuple[Array, Array]:
    """Points of the profile around each end, and how far it falls by unknown and move, in units of the rounding."""
    (count, size), point, reach = ends.point.shape, ends.point[:, :, None], _reach(surface, rows, ends)
    wanted = np.where(surface.is_scale[:, None] & (_MOVES < 0), point * np.exp(5 * _MOVES), point + reach * _MOVES)
    values = np.clip(wanted, surface.low[rows, :, None], surface.high[rows, :, None])
    starts, held = _moved(ends, values)
    # A ridge often leads straight out from 0, or keeps a product fixed.
    ratio = (values / point).reshape(count, -1, 1)
    options = np.stack([np.where(held.reshape(starts.shape), starts, starts * ratio**power) for power in (0, 1, -1)], 2)
    options = np.clip(np.nan_to_num(options), surface.low[rows, None, None], surface.high[rows, None, None])
    best = surface.scan(rows, options.reshape(count, -1, size)).reshape(count, -1, 3, 1).argmax(axis=2, keepdims=True)
    starts = np.take_along_axis(options, best, axis=2)[:, :, 0]
    probes = climb(surface, rows.repeat(starts.shape[1]), starts.reshape(-1, size), 60, held.reshape(-1, size))
    drops = (ends.height[:, None, None] - probes.height.reshape(values.shape)) / _blur(ends)
    # A move that a bound has stopped shows nothing but that bound.
    is_stopped = (np.abs(values - point) < 0.1 * np.abs(wanted - point)) & (drops > -1)
    return probes.point.reshape(count, -1, size), np.where(is_stopped, np.nan, drops)


def _judge(surface: Surface, rows: Array, ends: Summits, polished: Array, drops: Array) -> None:
    """`polished` holds, for each unknown, the best point with that one held."""
    inward, outward, low, high = drops[..., _INWARD], drops[..., _OUTWARD], surface.low[rows], surface.high[rows]
    sign, is_precise = np.where(ends.point < 0, -1, 1), surface.is_precise(rows, ends.point)
    goes_out = (outward <= 1).all(axis=-1) & np.isinf(np.where(sign > 0, high, low))
    goes_in = (inward <= 1).all(axis=-1) & surface.is_scale & (low == 0)
    is_level = np.abs(drops) <= 1
    flat: Array = is_level[..., 4:6].all(axis=-1) | (is_level[..., 1:3].all(axis=-1) & ~goes_in)
    rises = np.count_nonzero(drops < -1, axis=-1) > 0
    direction = sign * (goes_out & (rises | (inward > 1).any(axis=-1))) - 1 * (goes_in & ~goes_out & (rises | ~flat))
    # A scale that no longer matters as it nears 0 has its best value there, on the closure of its range.
    alone = _drops_alone(surface, rows, ends, ends.point[..., None] / 1e3) / _blur(ends)
    vanishes = (direction < 0) & goes_in & ~rises & (np.abs(alone[..., 0]) <= 1)
    direction[vanishes] = 0
    at_low, at_high = (_drops_alone(surface, rows, ends, bound[..., None]) / _blur(ends) for bound in (low, high))
    is_beside: Array = np.isnan(drops[..., [1, 4]]).any(axis=-1) & ~flat & ~surface.is_scale
    for bound, snaps in (
        (low, vanishes | is_beside & (np.abs(at_low[..., 0]) <= 1)),
        (high, is_beside & (np.abs(at_high[..., 0]) <= 1)),
    ):
        row, place = np.nonzero(snaps)
        ends.point[row] = polished[row, place]
        ends.point[snaps] = bound[snaps]
    # A height that gains as much from each factor as from the last has no limit.
    gains = -np.where((direction < 0)[..., None], inward, outward) * _blur(ends)
    soars = (direction != 0) & surface.is_scale & (gains[..., 2] > 0.3) & (gains[..., 2] > 1.5 * gains[..., 1])
    spiked = ends.has_spike | (ends.height == np.inf) | (drops == -np.inf).any(axis=(1, 2))
    outcomes: list[tuple[Any, int]] = [
        (spiked | soars.any(axis=1), Outcome.UNBOUNDED),
        (direction.any(axis=1), Outcome.RUNAWAY),
        (np.logical_or(~is_precise, rises.any(axis=1)), Outcome.UNSETTLED),
        (flat.any(axis=1), Outcome.FLAT),
    ]
    ends.outcome[:] = np.select([where for where, _ in outcomes], [what for _, what in outcomes], Outcome.FOUND)
    ends.blame[:] = np.where(direction.any(axis=1, keepdims=True), direction, flat & ~spiked[:, None])
    at_bound = (1 * (at_high[..., 0] == -np.inf) - (at_low[..., 0] == -np.inf)) * spiked[:, None]
    ends.blame[:] = np.where(at_bound.any(axis=1, keepdims=True), at_bound, ends.blame)
