"""The mode of a target whose nuisance variables are integrated out by Monte Carlo."""

from functools import lru_cache

import numpy as np

from estimo.engines.stencils import descend
from estimo.engines.vector.decisions import Decision, spread_of, stderr_of_minimum
from estimo.engines.vector.importance import SCRAMBLES, Importance, weigh
from estimo.engines.vector.samples import Sample
from estimo.inputs import Array

_MOST_CANDIDATES, _NEIGHBOURS = 8, 32


@lru_cache(maxsize=4)
def sampled_mode(whole: Importance) -> Decision:
    unknowns, sample = whole.space.chart.unknowns, whole.sample
    moving = np.array([name not in unknowns.discrete for name in unknowns.parts])
    if not moving.any():
        return _most_probable(sample)
    spread = spread_of(few := sample.thinned(1024))
    near = sorted((_Slice(whole, point, moving) for point in _candidates(whole, few, spread)), key=_Slice.depth)
    found = []
    for here in [one for one in near[:3] if one.depth() < near[0].depth() + 2]:
        for _ in range(8):
            point = here.at(descend(here.depths, here.point[moving], np.diag(here.widths(spread[moving])), 1e-3))
            if (np.abs(point - here.point) < 0.1 * spread).all():
                break
            here = _Slice(whole, point, moving)
        found.append((here.depths(point[None, moving])[0], point, here))
    _, value, best = min(found, key=lambda entry: entry[0])

    def stderr() -> Array:
        errors, widths = np.zeros(len(value)), best.widths(spread[moving])
        errors[moving] = stderr_of_minimum(best.depths, best.halves, value[moving], widths, best.local.sample.size)
        errors[moving] += 1e-3 * widths / sample.coverage  # to which the descent finds a kink
        return errors

    return Decision(value, stderr)


def _most_probable(sample: Sample) -> Decision:
    rows, which = np.unique(sample.values, axis=0, return_inverse=True)

    def part(column: int) -> float:
        return sample.stderr(sample.summary(lambda weights: rows[np.bincount(which, weights).argmax(), column]))

    return Decision(
        rows[np.bincount(which, sample.weights).argmax()], lambda: np.array(list(map(part, range(rows.shape[1]))))
    )


def _candidates(whole: Importance, few: Sample, spread: Array) -> list[Array]:
    """Where draws crowd most, and the centres of the proposal's bumps, which may be too narrow to hold many."""
    z = (few.values - few.values[0]) / spread
    distances = np.abs(z[:, None] - z).max(axis=2)
    crowding = np.sort(distances, axis=1)[:, min(_NEIGHBOURS, len(z) - 1)]
    found: list[Array] = []
    while len(found) < 3 and crowding.min() < np.inf:
        found.append(few.values[best := crowding.argmin()])
        crowding[distances[best] < 1] = np.inf
    for proposal in sorted(whole.proposals, key=lambda one: -one.log_mass):
        for bump in proposal.bumps:
            values = whole.space.at(bump.middle[:, None], np.array([proposal.piece]))[0]
            found.append(np.hstack(whole.space.chart.unknowns.target(values)))
    return found[:_MOST_CANDIDATES]


class _Slice:
    """The target's density near one point, always from the same draws of the nuisance, so that it is smooth."""

    def __init__(self, whole: Importance, point: Array, moving: Array) -> None:
        self.point, self._moving, self._unknowns, self._data = (
            point,
            moving,
            whole.space.chart.unknowns,
            whole.space.data,
        )
        self.local = Importance(self._unknowns, self._data, self._given(point))

    def _given(self, point: Array) -> dict[str, Array]:
        lists = self._unknowns.values
        places = (
            np.searchsorted(lists[name], s) if name in lists else s
            for name, s in zip(self._unknowns.parts, point, strict=True)
        )
        return {name: np.array([place], float) for name, place in zip(self._unknowns.parts, places, strict=True)}

    def at(self, moved: Array) -> Array:
        point = self.point.copy()
        point[self._moving] = moved
        return point

    def depth(self) -> float:
        return -self.local.log_mass

    def widths(self, spread: Array) -> Array:
        """No wider than the peak at this point, which may be a narrow one."""
        for _ in range(12):
            drops = (
                self.depths(self.point[self._moving] + np.vstack([np.diag(spread), -np.diag(spread)]) / 8)
                - self.depth()
            )
            if not (is_wide := drops.reshape(2, -1).min(axis=0) > 0.25).any():
                break
            spread = np.where(is_wide, spread / 4, spread)
        return spread

    def _log_weights(self, moved: Array) -> Array:
        """By scramble and draw. The draws follow the nuisance as its peak moves with the target."""
        local, logs = self.local, []
        space = local.space.moved(self._given(self.at(moved)))
        if not local.proposals:
            return np.full((SCRAMBLES, 1), -np.inf)
        for proposal, drawn in zip(local.proposals, local.drawn, strict=True):
            bump, piece = proposal.bumps[0], np.array([proposal.piece])
            ends = bump.middle[:, None] + np.hstack([bump.frame, -bump.frame])
            forward, backward = np.split(
                space.at(ends, piece)[1] - local.space.at(ends, piece)[1] + np.zeros(ends.shape[1]), 2
            )
            shift = bump.frame @ np.nan_to_num((forward - backward) / 2, posinf=0.0, neginf=0.0)
            logs.append(
                weigh(space, proposal.piece, drawn._replace(u=drawn.u + shift[:, None]))[1].reshape(SCRAMBLES, -1)
            )
        return np.hstack(logs)

    def _masses(self, rows: Array) -> Array:
        """By scramble and row, relative to the mass at the point. 0 where the draws no longer fit."""
        masses = np.zeros((SCRAMBLES, len(rows)))
        for place, moved in enumerate(rows):
            weights = np.exp(self._log_weights(moved) - self.local.log_mass)
            if weights.any() and weights.sum() ** 2 > 0.1 * self.local.sample.size * np.square(weights).sum():
                masses[:, place] = weights.sum(axis=1)
        return masses

    def depths(self, rows: Array) -> Array:
        """Minus the log density at rows of the continuous parts."""
        return self.depth() - np.log(self._masses(rows).mean(axis=0))

    def halves(self, rows: Array) -> Array:
        return self.depth() - np.log(self.local.sample.halves @ self._masses(rows) * (2 / SCRAMBLES))
