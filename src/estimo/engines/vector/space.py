"""A batch of posteriors in pieces, each smooth where it can be and laid out over all of real space."""

from collections.abc import Callable, Mapping, Sequence
from copy import copy
from dataclasses import replace
from typing import Any, NamedTuple, cast

import numpy as np

from estimo.engines.problems.base import Observations
from estimo.engines.vector.chart import Chart
from estimo.engines.vector.unknowns import hidden_log
from estimo.inputs import Array
from estimo.models.programs import Scope

_MOST_CELLS = 64
_PER_CALL = 2**14


class Place(NamedTuple):
    """Values of one unknown, each also as a limit and the distance from it."""

    value: Array
    log_slope: Any
    anchor: Any
    offset: Any


class Space:
    """A piece is an observation, with a value for each listed unknown and a cell between cuts for each free one.

    In all methods the last axis goes with `pieces`, which may also be one piece for all.
    """

    _rounds = True

    def __init__(
        self,
        chart: Chart,
        data: Observations,
        given: Mapping[str, Array] | None = None,
        cuts: Mapping[str, Array] | None = None,
    ) -> None:
        """Unless `cuts` is None, cells are made at the density's own edges, and at these for each observation."""
        self.chart, self.data, self.size = chart, data, len(chart.free)
        scope, self._hidden = chart.unknowns.scope(data), chart.unknowns.hidden(data)
        scope = scope.with_values(given or {})
        self.owner, *places = np.indices((len(data.rows), *map(len, chart.listed.values()))).reshape(
            len(chart.listed) + 1, -1
        )
        listed = {name: values[place] for (name, values), place in zip(chart.listed.items(), places, strict=True)}
        scope = scope.columns(self.owner)
        self._scope = scope.with_values(listed)
        none = np.zeros(len(self.owner))
        constant, *fixed = chart.fixed(self._scope)
        self.constant = np.fmax(constant + none, -np.inf)
        self._fixed = [np.broadcast_to(part, none.shape) if np.ndim(part) else part for part in fixed]
        box = np.array([limit + none for limit in chart.box(self._scope)]).reshape(self.size, 2, len(none))
        self.low, self.high = box[:, 0], box[:, 1]
        self.side = np.zeros(self.low.shape, np.int8)
        """-1 for a piece below the unknown's crease, and 1 for one above it."""
        self._keep(np.flatnonzero((self.constant > -np.inf) & (self.low <= self.high).all(axis=0)))
        for axis, name in enumerate(chart.free if cuts is not None else ()):
            self._cut(axis, [cuts[name][None, self.owner]] if cuts and name in cuts else [])
            if name in chart.creased:
                self._keep(np.arange(len(self.owner)).repeat(2))
                self.side[axis, ::2], self.side[axis, 1::2] = -1, 1

    def _keep(self, pieces: Array) -> None:
        self.owner, self.constant, self._scope = self.owner[pieces], self.constant[pieces], self._scope.columns(pieces)
        self._fixed = [part[pieces] if np.ndim(part) else part for part in self._fixed]
        self.low, self.high, self.side = self.low[:, pieces], self.high[:, pieces], self.side[:, pieces]

    def _cut(self, axis: int, more: list[Array]) -> None:
        count, places = len(self.owner), more
        for name, place, group in self.chart.cuts:
            if name == self.chart.free[axis] and (length := self._scope.lengths[group] if group else 1) < _MOST_CELLS:
                found = place(replace(self._scope, elements=slice(0, length)))[0]
                places.append(np.broadcast_to(found, (length, 1, count))[:, 0])
        low, high = self.low[axis], self.high[axis]
        edges = np.sort(np.fmin(np.fmax(np.vstack([low, *places, high]), low), high), axis=0)
        piece, cell = np.nonzero((edges[1:] > edges[:-1]).T)
        if places and len(piece) <= _MOST_CELLS * len(self.data.rows) * self.chart.combinations:
            self._keep(piece)
            self.low[axis], self.high[axis] = edges[cell, piece], edges[cell + 1, piece]

    def moved(self, given: Mapping[str, Array]) -> "Space":
        """The same pieces of one observation, with other values of the unknowns that are given."""
        space, values = copy(self), {name: value.repeat(len(self.owner)) for name, value in given.items()}
        space._scope = self._scope.with_values(values)
        return space

    def smoothed(self) -> "Space":
        """The same with no steps, so that it can be climbed: free integers take the values in between."""
        space = copy(self)
        space._rounds = False
        return space

    def known(self, name: str) -> Array:
        """For each piece, the value of an unknown that is listed or given."""
        return self._scope.values[name]

    def _walk(self, pieces: Array, coordinate: Callable[..., Array]) -> tuple[dict[str, Array], Any, Scope, list[Any]]:
        """Go through the free unknowns. `coordinate` takes the axis, then its limits, centre and scale."""
        pieces = pieces[:1] if len(self.owner) == 1 else pieces
        scope, fixed = self._scope.columns(pieces), [part[pieces] if np.ndim(part) else part for part in self._fixed]
        values, log_slope = cast(dict[str, Array], scope.values), np.zeros(1)  # those of the new scope, to be filled in
        for axis, step in enumerate(self.chart.steps):
            outputs = step.program(scope, fixed)
            (low, high, centre, scale, *creases), fixed = outputs[: step.own], fixed + outputs[step.own :]
            low, high = np.maximum(low, self.low[axis, pieces]), np.minimum(high, self.high[axis, pieces])
            if (side := self.side[axis, pieces]).any():
                crease = np.fmin(creases[0], np.inf)  # where it is undefined, one side takes everything
                low = np.where(side > 0, np.maximum(low, crease), low)
                high = np.where(side < 0, np.minimum(high, crease), high)
            if step.is_discrete:  # each integer stands for the stretch about it
                low, high = np.ceil(low) - 0.5, np.floor(high) + 0.5
            place = spread_out(u := coordinate(axis, low, high, centre, scale), low, high, centre, scale)
            if step.name in self.chart.centred_on_priors:
                values[f"#standard {step.name}"] = np.where(
                    np.isinf(low) & np.isinf(high), u, (place.value - centre) / scale
                )
            elif np.ndim(scale):  # a scale that is lost in the centre's rounding would make the density seem level
                log_slope = np.where(scale > 2.0**-48 * np.abs(centre), log_slope, -np.inf)
            values[step.name] = np.floor(place.value + 0.5) if step.is_discrete and self._rounds else place.value
            log_slope = log_slope + place.log_slope
            if step.name in self.chart.anchored:
                values[f"#anchor {step.name}"], values[f"#offset {step.name}"] = place.anchor, place.offset
        return values, log_slope, scope, fixed

    def at(self, u: Sequence[Array] | Array, pieces: Array) -> tuple[dict[str, Array], Array]:
        """The unknowns at some coordinates, and the log density of the coordinates less each piece's constant."""
        values, log_slope, scope, fixed = self._walk(pieces, lambda axis, *_: u[axis])
        log, guards = self.chart.log(scope, fixed)
        log = log + (log_slope + guards)
        if self._hidden:
            log = log + hidden_log(self._hidden, self.owner[pieces], values["s"]).reshape(np.shape(values["s"]))
        return values, np.where(log < np.inf, log, -np.inf)

    def is_beyond_floats(self, u: Array, pieces: Array) -> Array:
        """Where a value overflows or underflows, or its centre and scale are lost to rounding."""
        is_logarithm = np.array([step.is_limited for step in self.chart.steps], bool)
        log_slope = self._walk(pieces, lambda axis, *_: u[axis])[1]
        return (np.abs(u[is_logarithm]) > 300).any(axis=0) | ~np.isfinite(log_slope)

    def log(self, u: Array, pieces: Array) -> Array:
        """At coordinates of shape (axis, trial, piece), in calls whose arrays fit the cache."""
        run = max(1, _PER_CALL // u.shape[1])
        log = np.empty(u.shape[1:])
        for start in range(0, len(pieces), run):
            log[:, start : start + run] = self.at(u[:, :, start : start + run], pieces[start : start + run])[1]
        return log

    def enter(self, values: Mapping[str, Array], pieces: Array) -> Array:
        """The coordinates of values of the unknowns. A value that is out of bounds is folded back inside."""
        u: list[Array] = []

        def coordinate(axis: int, low: Array, high: Array, centre: Any, scale: Any) -> Array:
            value = values[self.chart.free[axis]]
            share = np.abs((value - low) / (high - low))
            is_inside = (share < 1) & (value > low)
            share = np.where(is_inside, share, np.abs(np.sin(1e3 * np.log(np.abs(value) + share))))
            between = np.where(is_inside, np.log((value - low) / (high - value)), np.log(share / (1 - share)))
            beyond = np.log(np.abs(value - np.where(low > -np.inf, low, high)))
            found = np.where(high - low < np.inf, between, np.where(beyond < np.inf, beyond, (value - centre) / scale))
            u.append(np.where(np.isfinite(found), found, 0))
            return u[-1]

        self._walk(pieces, coordinate)
        return np.array(np.broadcast_arrays(*u))


def spread_out(u: Array, low: Array, high: Array, centre: Any = 0.0, scale: Any = 1.0) -> Place:
    """From the whole line to the stretch between two limits: by a logistic curve, an exponential or a straight line."""
    limits = (low > -np.inf) * 1 + (high < np.inf)
    kinds = np.bincount(np.ravel(limits)).nonzero()[0].tolist()
    places: list[tuple[int, Place]] = []
    if 0 in kinds:
        is_plain = np.ndim(scale) == 0 == np.ndim(centre) and (centre, scale) == (0, 1)
        value = u if is_plain else centre + scale * u
        places.append((0, Place(value, np.log(scale), 0.0, value)))
    if 1 in kinds:
        anchor, offset = np.where(low > -np.inf, low, high), np.exp(u)
        offset = offset if (low > -np.inf).all() else offset * np.where(low > -np.inf, 1, -1)
        places.append((1, Place(anchor + offset, u, anchor, offset)))
    if 2 in kinds or not places:
        width, depth = high - low, np.abs(u)
        odds = np.exp(-depth)
        anchor, offset = np.where(u > 0, high, low), np.copysign(width * odds / (1 + odds), -u)
        # Between limits that are far off, a value near the middle keeps its digits only if it is measured from there.
        value = np.where(depth < 1, (low + high) / 2 + width / 2 * np.tanh(u / 2), anchor + offset)
        places.append((2, Place(value, np.log(width) - depth - 2 * np.log1p(odds), anchor, offset)))
    merged = places[0][1]
    for kind, place in places[1:]:
        merged = Place(*(np.where(limits == kind, new, old) for new, old in zip(place, merged, strict=True)))
    return merged
