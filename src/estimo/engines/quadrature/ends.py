"""Reading how a density behaves towards infinity and towards a singular point, from probes at geometric distances."""

from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from estimo.engines.quadrature.density import Density, Fault, Points
from estimo.engines.quadrature.panels import ROUNDING, Panels, limit_memory, ranks, row_maximum
from estimo.inputs import Array

_OCTAVES = np.array([0, 2, 3.2, 4.2, 6, 8, 12, 16, 24, 32, 48, 64, 96, 128, 192, 256])[:, None]
_NEAR = 6
"""A costly density that has died away by this probe is not followed further."""
_FAR = 11
"""A density that stops beyond this probe has underflowed, not ended."""
_LEVEL = 1e-9
"""A mass that falls more slowly than this power of the distance does not fall."""


@dataclass
class Caps(Panels):
    """Level panels that stand for what lies beyond the last probe, found by continuing a power law."""

    log_height: Array
    doubt: Array
    """The relative error of that."""
    peak: Array
    """The point at which the density is infinite, or NaN."""


class Ends(NamedTuple):
    rows: Array
    edges: Array
    caps: Caps


class _Reading(NamedTuple):
    last: Array
    """The last probe at which the density is not zero."""
    decay: Array
    """The power of the distance at which the mass falls there."""
    drift: Array
    """The change in that power from the probes before."""


def _log_mass(density: Density, rows: Array, anchor: Array, offset: Array, grain: int = 1) -> Array:
    """The log of density times distance, which is about the mass near each probe."""
    if grain > 1:
        limit_memory(len(rows) * grain, density.count)
        runs = offset + np.sign(offset) * np.arange(grain)[:, None, None]
        return _log_mass(density, rows, anchor, runs.reshape(-1, len(rows))).reshape(runs.shape).max(axis=0)
    if density.discrete:
        offset = np.ceil(np.abs(offset)) * np.sign(offset)
        points = Points.at(rows, np.round(anchor) + offset)
    else:
        points = Points(rows, anchor, offset, anchor + offset)
    log = density.log(points) + np.log(np.abs(offset))
    return np.where(log < np.inf, log, -np.inf)


def _last(flags: Array) -> Array:
    """The index of the last true entry down each column, or -1."""
    return (flags * np.arange(1, len(flags) + 1, dtype=np.int8)[:, None]).max(axis=0).astype(np.intp) - 1


def _read(mass: Array, log_distance: Array) -> _Reading:
    last, column = _last(mass > -np.inf), np.arange(mass.shape[1])
    at = np.maximum(last - np.arange(3)[:, None], 0)
    decays = np.diff(mass[at, column], axis=0) / np.abs(np.diff(log_distance[at, column], axis=0))
    return _Reading(last, decays[0], np.abs(decays[0] - decays[1]))


def _last_needed(mass: Array, floor: Array) -> Array:
    """The last probe that matters: one with mass, or one after a rise that hints at more between the probes."""
    rise = np.zeros_like(mass)
    np.fmax(mass[1:] - mass[:-1], 0, out=rise[1:])
    return _last(mass + 10 * rise > floor)


def _ladder(start: Array, stop: Array) -> tuple[Array, Array]:
    """Distances from `start` to `stop` in steps of at most 4, with the end that each belongs to."""
    octaves = np.log2(stop / start)
    steps = np.ceil(np.abs(octaves) / 2 - 0.11).astype(np.intp)
    which, step = ranks(steps + 1)
    distance = start[which] * np.exp2((octaves / np.maximum(steps, 1))[which] * step)
    return which, np.where(step == steps[which], stop[which], distance)


def tails(
    density: Density, rows: Array, anchor: Array, unit: Array, order: int, depth: float, grain: int, fault: Array
) -> Ends:
    """Edges that reach out from `anchor`, in the direction of `unit`, until the moment of `order` is complete."""
    offset = unit * np.exp2(_OCTAVES)
    first = _NEAR if density.is_costly else len(offset)
    mass = np.full(offset.shape, -np.inf)
    mass[:first] = _log_mass(density, rows, anchor, offset[:first], grain)
    if density.is_costly and (on := ~(mass[first - 1] < mass.max(axis=0) - 1e3)).any():
        mass[first:, on] = _log_mass(density, rows[on], anchor[on], offset[first:, on], grain)
    moment = mass + order * np.log(2) * _OCTAVES
    last, decay, drift = _read(mass, np.broadcast_to(np.log(2) * _OCTAVES, mass.shape))
    far = last >= _FAR
    np.maximum.at(fault, rows[far & (decay < order + _LEVEL)], Fault.NO_MOMENT)
    np.maximum.at(fault, rows[far & (decay < _LEVEL)], Fault.IMPROPER)
    needed = _last_needed(moment, row_maximum(rows, moment.max(axis=0), density.count)[rows] - depth)
    needed[fault[rows] > 0] = -1
    is_open = far & (needed == last)
    reach = np.exp2(_OCTAVES[needed + 1 - is_open, 0])
    # Two panels of 4 and 5 units hold a Gaussian. A slower tail takes a ladder after them.
    which, steps = _ladder(np.minimum(reach, 2**3.2), reach)
    which, steps = np.r_[which, np.arange(len(rows))], np.r_[steps, np.minimum(reach, 4)]
    # The cap over [D, 2 D] is as high as gives it the moment of everything past D.
    end, spare = np.flatnonzero(is_open), (decay - order)[is_open]
    near, beyond = anchor[end] + unit[end] * reach[end], anchor[end] + 2 * unit[end] * reach[end]
    height = mass[last[end], end] - np.log(np.abs(beyond - near) * spare * (2 ** (order + 1) - 1) / (order + 1))
    doubt = drift[end] / spare if order else np.ones(len(end))
    caps = Caps(rows[end], np.minimum(near, beyond), np.maximum(near, beyond), height, doubt, near * np.nan)
    return Ends(rows[which], anchor[which] + unit[which] * steps, caps)


def approaches(density: Density, rows: Array, point: Array, room: Array, depth: float, fault: Array) -> Ends:
    """Edges that close in on a possibly singular `point` from the side, and within the distance, given by `room`."""
    # Powers of two keep point + offset exact. Beside a point other than 0, the spacing of floats limits the depth.
    start = np.floor(np.log2(np.abs(room))) - 1
    deepest = np.clip(np.ceil(start - np.log2(np.abs(point)) + 40), 4, np.minimum(_OCTAVES[-1], start + 1000))
    closing = np.arange(len(_OCTAVES) - 1, -1, -1)[:, None]
    octaves = np.minimum(
        np.round(_OCTAVES), deepest - np.where(closing < 3, closing * np.minimum(deepest // 4, 4), deepest // 2)
    )
    distance = np.exp2(start - octaves)
    mass = _log_mass(density, rows, point, np.sign(room) * distance)
    last, decay, drift = _read(mass, np.log(distance))
    # A power law keeps its exponent as the probes close in; the slope of a smooth function fades away.
    blur = ROUNDING * np.abs(mass[last, np.arange(len(rows))])
    infinite = (decay < 1 - 1e-7 - blur) & (drift < 0.5 * (1 - decay)) & (blur < 0.1)
    np.maximum.at(fault, rows[infinite & (decay < _LEVEL + drift)], Fault.IMPROPER)
    smooth = (np.abs(decay - np.round(decay)) < np.where(decay > 1.5, 1e-2, 1e-6) + blur) | ~(decay < 7)
    graded = (infinite | ~smooth | (mass.argmax(axis=0) > 0)) & (last >= 0) & (fault[rows] == 0)
    column = np.arange(len(rows))
    stop = np.minimum(_last_needed(mass, mass.max(axis=0) - depth) + 1, last)
    which, steps = _ladder(distance[0, graded], distance[stop, column][graded])
    which = column[graded][which]
    end = np.flatnonzero(infinite & graded)
    reach = distance[stop[end], end]
    near = point[end] + np.sign(room[end]) * reach
    height = mass[stop[end], end] - np.log(reach * decay[end])
    doubt = np.where(stop == last, drift / decay, 1)[end]
    caps = Caps(rows[end], np.minimum(near, point[end]), np.maximum(near, point[end]), height, doubt, point[end])
    return Ends(rows[which], point[which] + np.sign(room[which]) * steps, caps)
