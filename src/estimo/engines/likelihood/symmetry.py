"""Of optima that differ only by signs and turns of a phase, the one that a person would write."""

from collections.abc import Callable, Sequence
from itertools import combinations
from typing import Any

import numpy as np

from estimo.inputs import Array


def is_round(low: Array, high: Array, periods: Array) -> Array:
    """Which unknowns are phases that may take a whole turn."""
    return (periods > 0) & (high - low >= periods * (1 - 1e-12))


def unwrapped(low: Array, high: Array, periods: Array) -> tuple[Array, Array]:
    """The bounds, without those of a phase that may take a whole turn. A climb must be free to cross them."""
    if not periods.any():
        return low, high
    is_free = is_round(low, high, periods)
    return np.where(is_free, -np.inf, low), np.where(is_free, np.inf, high)


def choose_copy(
    heights: Callable[[Array, Array], Array],
    point: Array,
    noise: Array,
    start: Array,
    low: Array,
    high: Array,
    periods: Array,
    order: Sequence[int],
) -> Array:
    """Signs are settled in `order`: by the bounds, else by the start, else positive. Phases go near the start or 0."""
    point, phases = point.copy(), periods.nonzero()[0].tolist()
    wanted = np.where(low >= 0, 1, np.where((high <= 0) | (start < 0), -1, 1))
    if not (point * wanted < 0)[:, periods == 0].any():
        return wrapped(point, start, low, high, periods)
    is_free: Any = ((low < 0) & (high > 0)).all(axis=0)  # only those may change sign for the sake of another
    order = sorted((place for place in order if place not in phases), key=lambda place: bool(is_free[place]))
    for rank, place in enumerate(order):
        if not (rows := np.flatnonzero(point[:, place] * wanted[:, place] < 0)).size:
            continue
        here = point[rows]
        level = heights(rows, here) - 30 * noise[rows] - 1e-13
        # An unknown that is as good as 0 has no sign to speak of.
        is_open = heights(rows, np.where(np.arange(point.shape[1]) == place, 0, here)) < level
        for flips, turns in _moves(place, order[rank + 1 :], phases):
            if not (left := np.flatnonzero(is_open)).size:
                break
            trial = here[left]
            trial[:, flips] *= -1
            trial[:, turns] += periods[turns] / 2
            trial = wrapped(trial, start[rows[left]], low[rows[left]], high[rows[left]], periods)
            is_inside = (trial >= low[rows[left]]) & (trial <= high[rows[left]])
            same = (heights(rows[left], trial) >= level[left]) & is_inside[:, [place, *turns]].all(axis=1)
            point[rows[left[same]]], is_open[left[same]] = trial[same], False
    return wrapped(point, start, low, high, periods)


def _moves(place: int, later: Sequence[int], phases: list[int]) -> list[tuple[list[int], list[int]]]:
    """The unknowns that change sign, and the phases that take half a turn."""
    moves: list[tuple[list[int], list[int]]] = [([place], [])]
    for phase in phases:
        moves += [([place], [phase]), ([place, phase], []), ([place, phase], [phase])]
    return moves + [([place, *others], []) for count in (1, 2) for others in combinations(later[:6], count)]


def wrapped(point: Array, start: Array, low: Array, high: Array, periods: Array) -> Array:
    if not periods.any():
        return point
    centre = np.minimum(np.maximum(np.where(np.isnan(start), 0, start), low + periods / 2), high - periods / 2)
    turned = point - periods * np.rint((point - centre) / periods)
    return np.where(is_round(low, high, periods) | ((turned >= low) & (turned <= high)), turned.clip(low, high), point)
