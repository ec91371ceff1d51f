"""Profile-likelihood intervals: the values of one unknown at which the best likelihood has fallen by a set amount."""

import numpy as np

from estimo.engines.likelihood.surface import Outcome, Summits
from estimo.engines.likelihood.tasks import Task
from estimo.inputs import Array
from estimo.lazy import elementwise, special

_GROWTH = np.r_[1.2, 2, 4, 8 * 8.0 ** np.arange(6), 1e9, 1e12, 1e15]
_FARTHER = 10.0 ** np.arange(18, 61, 3)
"""For an estimate that is 0 but for rounding, whose size says nothing of its spread."""


def fall_at(task: Task, rows: Array, best: Summits, which: Array, place: int, starts: Array) -> tuple[Array, Array]:
    """How far the profile lies below the maximum at these points, and the points with the others at their best."""
    if task.is_whole[place]:
        starts = np.where(np.arange(starts.shape[1]) == place, np.round(starts), starts)
    found = task.profile(rows, which, place, starts)
    fall = np.where(found.outcome == Outcome.IMPOSSIBLE, np.inf, best.height[which] - found.height)
    return np.where(np.isnan(fall), np.inf, fall), np.where(found.is_found[:, None], found.point, starts)


def interval(task: Task, rows: Array, best: Summits, stderr: Array, place: int, level: float) -> Array:
    """The ends of the stretch around each estimate of one coordinate. An end that is never reached is its bound."""
    low, high, is_edge = (part[:, place] for part in task.limits(rows, best.point))
    which, side = np.arange(len(rows)).repeat(2), np.tile([-1, 1], len(rows))
    centre, bound = best.point[which, place], np.column_stack([low, high]).ravel()
    # At an end of the support, the fall is exponentially distributed, where elsewhere it is half a squared normal.
    depth = np.where(is_edge, np.sqrt(-2 * np.log1p(-level)), special.ndtri(0.5 + level / 2))[which]
    unit = np.where(stderr[which] > 0, depth * stderr[which], 1e-2 * np.abs(centre + (centre == 0)))
    unit = np.maximum(unit, task.is_whole[place])
    starts, inner, outer = best.point[which], np.zeros(len(which)), np.full(len(which), np.nan)
    room = np.abs(bound - centre) / unit

    def excess(distance: Array, index: Array) -> tuple[Array, Array]:
        trial = starts[index]
        trial[:, place] = np.where(
            distance >= room[index], bound[index], centre[index] + side[index] * unit[index] * distance
        )
        fall, points = fall_at(task, rows, best, which[index], place, trial)
        return np.sqrt(2 * np.clip(fall, 0, 1e4)) - depth[index], points

    # A step across 0 may leap a pole, and land where the likelihood is high again.
    halt = np.where(side * centre < 0, 0.97 * np.abs(centre) / unit, 0)
    reached, is_plateau = np.zeros(len(which)), np.zeros(len(which), bool)
    for growth in [_GROWTH[0], *_GROWTH, *_FARTHER]:
        is_open = np.isnan(outer) & (inner < np.minimum(room, growth)) & (~is_plateau | (growth <= _GROWTH[-1]))
        if not (index := np.flatnonzero(is_open)).size:
            continue
        distance = np.minimum(growth, np.where((inner < halt) & (halt < room), halt, room)[index])
        value, points = excess(distance, index)
        before, reached[index] = reached[index], value + depth[index]
        is_plateau[index] = (before > 1e-3) & (reached[index] < 2 * before)
        beyond = value > 0
        outer[index[beyond]], inner[index[~beyond]] = distance[beyond], distance[~beyond]
        starts[index[~beyond]] = points[~beyond]
    ends = bound.copy()
    if (index := np.flatnonzero(~np.isnan(outer))).size:
        found = elementwise.find_root(
            lambda distance, index: np.where(distance > 0, excess(distance, index.astype(np.intp))[0], -1),
            (inner[index], outer[index]),
            args=(index,),
            tolerances={"xrtol": 1e-10, "xatol": 1e-14, "fatol": 1e-10},
        )
        # A bound that the range leaves out is as near as makes no difference.
        is_short = found.x < room[index] * (1 - 1e-9)
        ends[index[is_short]] = (centre[index] + side[index] * unit[index] * found.x)[is_short]
        # At a summit without curvature, the standard error is so vast that it hides the interval.
        if (is_vast := np.diff(ends)[::2] < 1e-4 * depth[::2] * stderr).any():
            return interval(task, rows, best, np.where(is_vast, np.nan, stderr), place, level)
    if task.is_whole[place]:
        ends = side * np.floor(side * ends + 1e-9)
    return ends.reshape(-1, 2)
