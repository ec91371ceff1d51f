"""Optimising from values alone, by quadratics fitted across a stencil.

A stencil as wide as a peak sees its bulk, where derivatives would see only a kink, a step or a flat top. It also
serves for a user's function, which has none.
"""

from collections.abc import Callable
from functools import cache

import numpy as np

from estimo.inputs import Array

_STRIDES = np.array([1 / 256, 1 / 32, 1 / 4, 1 / 2, 1, 2, 4, 16, 128])
_MOST_ROUNDS = 120
_pairs = cache(np.triu_indices)


@cache
def stencil(size: int) -> Array:
    """As rows: the origin, then the axes and their pairwise sums, then the opposites of those."""
    axes, (i, j) = np.eye(size), _pairs(size, 1)
    half = np.vstack([axes, axes[i] + axes[j]])
    return np.vstack([np.zeros(size), half, -half])


def quadratic(values: Array, size: int) -> tuple[Array, Array]:
    """The gradients and the Hessians that fit values at the stencil, which lie on the last axis."""
    rise, half = values[..., 1:] - values[..., :1], values.shape[-1] // 2
    forward, backward = rise[..., :half], rise[..., half:]
    bend, (i, j), diagonal = forward + backward, _pairs(size, 1), np.arange(size)
    hessian = np.empty((*values.shape[:-1], size, size))
    hessian[..., diagonal, diagonal] = bend[..., :size]
    hessian[..., i, j] = hessian[..., j, i] = (bend[..., size:] - bend[..., i] - bend[..., j]) / 2
    return (forward - backward)[..., :size] / 2, hessian


def climb(log: Callable[[Array, Array], Array], centre: Array, frame: Array) -> tuple[Array, Array, Array]:
    """From each row of `centre` to the bulk of a peak: its centre, a frame in which it is round, and its height.

    `log` takes points of shape (unknown, trial, start), and which starts those are.
    """
    (count, size), centre, frame = centre.shape, centre.copy(), frame.copy()
    height, stalls, live, shape = np.empty(count), np.zeros(count), np.arange(count), stencil(size)

    def at(offsets: Array) -> Array:
        return log(np.ascontiguousarray((centre[live, :, None] + offsets).transpose(1, 2, 0)), live).T

    for _ in range(_MOST_ROUNDS):
        offsets = frame[live] @ shape.T
        values = at(offsets)
        # Far from the peak, rounding hides any change that is not large.
        level = np.maximum(1e-7 * np.abs(values[:, :1]), 1)
        rise = (values - values[:, :1]) / level
        wall = -np.maximum(np.abs(np.where(rise > -np.inf, rise, 0)).max(axis=1, keepdims=True), 16)
        gradient, hessian = quadratic(np.clip(np.where(rise > -np.inf, rise, wall), -1e100, 1e100), size)
        bend, turn = np.linalg.eigh(hessian)
        bend = np.maximum(np.abs(bend), np.maximum(1e-14 * np.abs(bend).max(axis=1, keepdims=True), 1 / 64))
        axes = frame[live] @ turn
        strides = (axes @ ((gradient[:, None] @ turn)[:, 0] / bend)[..., None]) * _STRIDES
        offsets, values = np.concatenate([offsets, strides], axis=2), np.hstack([values, at(strides)])
        best, row = values.argmax(axis=1), np.arange(len(live))
        centre[live] += offsets[row, :, best]
        height[live] = values[row, best]
        stalls[live] = np.where(height[live] - values[:, 0] > 0.02, 0, stalls[live] + 1)
        # A cliff makes the frame overshoot each way in turn, so its changes are damped as the climb stalls.
        stretch = np.maximum(bend ** (-0.5 / np.maximum(np.sqrt(stalls[live, None] / 2), 1)), 1e-3)
        frame[live] = axes * stretch[:, None]
        is_round = (np.abs(np.log(bend)) < 0.7).all(axis=1)
        live = live[(stalls[live] < np.where(is_round, 1, 12))]
        if not live.size:
            break
    return centre, frame, height


def descend(objective: Callable[[Array], Array], start: Array, frame: Array, finest: float, rounds: int = 360) -> Array:
    """A nearby minimum of a function of rows of points. Unless that is smooth, it is found to `finest` of the frame."""
    size, centre, reach, before = len(start), start, 0.25, np.nan
    for _ in range(rounds):
        offsets = reach * stencil(size)
        values = objective(centre + offsets @ frame.T)
        gradient, hessian = quadratic(values, size)
        if (free := np.isfinite(gradient)).any():
            bend, turn = np.linalg.eigh(np.nan_to_num(hessian[np.ix_(free, free)], posinf=0.0, neginf=0.0))
            step, least = np.zeros(size), 1e-3 * np.abs(gradient[free]).max() + 1e-300
            step[free] = -reach * turn @ (gradient[free] @ turn / np.maximum(np.abs(bend), least))
            is_smooth, before = abs(bend.sum() / reach**2 / before - 1) < 1e-3, bend.sum() / reach**2
            if is_smooth and reach < 1e-4 and np.abs(step).max() < reach:
                return centre + frame @ step  # so near, the values are level to rounding but the slopes are not
            strides = np.outer(_STRIDES[2:-1], step)
            offsets, values = np.vstack([offsets, strides]), np.r_[values, objective(centre + strides @ frame.T)]
        move = offsets[values.argmin()]
        centre, moved = centre + frame @ move, np.abs(move).max()
        if reach <= finest and moved < reach:
            break
        reach = max(reach / 8, moved / 2, finest) if moved < reach else 2 * reach if moved > reach else reach
    return centre
