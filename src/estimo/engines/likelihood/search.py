"""The highest of many summits: scans along each unknown give starting points, from which climbs set out."""

from collections.abc import Callable, Sequence
from functools import partial
from typing import NamedTuple

import numpy as np

from estimo.engines.likelihood.angles import frequency_of
from estimo.engines.likelihood.climb import climb
from estimo.engines.likelihood.forms import Piece
from estimo.engines.likelihood.proposals import Proposals
from estimo.engines.likelihood.surface import Outcome, Summits, Surface
from estimo.inputs import Array

Finish = Callable[[Array, Summits, Array], Summits]
"""Settles or diagnoses unsettled climbs, given their rows, their ends and their starts."""


class Effort(NamedTuple):
    rounds: int
    variants: int
    """Settings of the other unknowns under which one is scanned."""
    climbs: int


_EFFORTS = Effort(0, 0, 0), Effort(1, 1, 3), Effort(2, 2, 6), Effort(4, 8, 16)
_PILOTS, _LARGE = 48, 256
_EXPLORING_STEPS = 30
_CLOSE = 0.6
"""The prominence, as a share of the greatest, below which a peak of an even scan cannot be the highest."""
_PHASES = 7
_POOL_AT_ONCE = 2**21
_MOST_DISCARDED = 4


class Search:
    def __init__(
        self, pieces: Sequence[Piece], unknowns: Sequence[str], proposals: Proposals, ignored: Sequence[str] = ()
    ) -> None:
        self._proposals, self._size = proposals, len(unknowns)
        self._frequencies = [frequency_of(pieces, name, unknowns, ignored) for name in unknowns]

    def run(self, surface: Surface, rows: Array, given: Array, starts: Array, finish: Finish, search: bool) -> Summits:
        """The best summit for each data set. That of the first of its starts, shape (rows, n, p), wins a tie.

        `given` is that start as it was before its NaNs were guessed.
        """
        for place, frequency in enumerate(self._frequencies):
            if frequency and (values := frequency.values(surface, rows[:1], starts[0, 0])) is not None:
                starts[np.isnan(given[:, place]), 0, place] = values[0, 2 * values.shape[1] // 3]
        run = partial(self._run, surface, finish=finish, is_given=not np.isnan(given).all())
        result = self._calibrated(surface, rows, starts, run, search)
        for frequency in filter(None, self._frequencies):
            frequency.fold(surface, rows, result, given)
        return result

    def _calibrated(
        self, surface: Surface, rows: Array, starts: Array, run: Callable[..., Summits], search: bool
    ) -> Summits:
        if surface.is_costly and search and len(rows) <= _PILOTS:
            return run(rows, starts, effort=_EFFORTS[1])
        if len(rows) <= _LARGE or not search:
            return run(rows, starts, effort=_EFFORTS[-1 if search else 0])
        # A large batch takes the least effort that matches the full one on some of its data sets.
        some = np.linspace(0, len(rows) - 1, _PILOTS).astype(np.intp)
        pilots = run(rows[some], starts[some], effort=_EFFORTS[-1])
        ranks = np.argsort(np.argsort(pilots.point, axis=0), axis=0)
        typical = pilots.point[np.argmin(np.abs(ranks - _PILOTS / 2).sum(axis=1) + _PILOTS**2 * ~pilots.is_found)]
        starts = np.concatenate([starts, np.broadcast_to(typical, starts[:, :1].shape)], axis=1)
        must_scan = surface.shares_scans or any(self._frequencies) or any(self._proposals.is_delay)
        for effort in _EFFORTS[must_scan:]:
            trial = pilots if effort is _EFFORTS[-1] else run(rows[some], starts[some], effort=effort)
            if (~pilots.is_found | (trial.is_found & ~_exceeds(pilots, trial))).all():
                break
        result = run(rows, starts, effort=effort)
        if (failed := np.flatnonzero(~result.is_found)[:_LARGE]).size and effort is not _EFFORTS[-1]:
            result[failed] = run(rows[failed], starts[failed], effort=_EFFORTS[-1])
        return result

    def _run(
        self, surface: Surface, rows: Array, starts: Array, finish: Finish, is_given: bool, effort: Effort
    ) -> Summits:
        rng, each = np.random.default_rng(0), np.arange(len(rows))
        owner, origins = each.repeat(starts.shape[1]), starts.reshape(-1, self._size)
        scanned = [j for j in range(self._size) if self._frequencies[j] or not surface.periods[j]] or [0]
        # One even scan sees every peak, so that a guessed start has nothing to add.
        is_even = len(scanned) == 1 and bool(self._frequencies[scanned[0]] or self._proposals.is_delay[scanned[0]])
        ends = climb(surface, rows[owner], origins, 0 if is_even and effort.rounds and not is_given else 200)
        searching = each
        for round_number in range(effort.rounds if self._size > 1 else min(effort.rounds, 1)):
            best = ends[_best(ends, owner, ends.is_found)]
            # The first round owes nothing to the start that the user gave, which may be far off.
            is_base = best.is_found & (round_number > 0 or starts.shape[1] == 1)
            base = np.where(is_base[:, None], best.point, starts[:, -1])[searching]
            found = [self._scan(surface, rows[searching], base, j, effort, not round_number, rng) for j in scanned]
            points, heights = (np.concatenate(part, axis=1) for part in zip(*found, strict=True))
            # Each scan's best point comes before any scan's second best.
            place = np.argsort(np.argsort(-heights, axis=1), axis=1) + heights.shape[1] * np.tile(
                np.arange(effort.climbs), len(scanned)
            )
            chosen = np.argsort(np.where(heights > -np.inf, place, np.inf), axis=1)[:, : effort.climbs]
            row, column = np.nonzero(np.take_along_axis(heights, chosen, axis=1) > -np.inf)
            if is_even and effort is not _EFFORTS[-1]:
                row, column = (part[heights[row, chosen[row, column]] > _CLOSE] for part in (row, column))
            if not row.size:
                break
            fresh = points[row, chosen[row, column]]
            ends = Summits.join([ends, climb(surface, rows[searching[row]], fresh, _EXPLORING_STEPS)])
            owner, origins = np.r_[owner, searching[row]], np.r_[origins, fresh]
            if round_number or len(scanned) == 1:
                now = ends[_best(ends, owner, ends.is_found)]
                searching = np.flatnonzero(_exceeds(now, best) & (len(scanned) > 1))
            if not searching.size:
                break
        return _settle(surface, rows, ends, owner, origins, finish)

    def _scan(
        self,
        surface: Surface,
        rows: Array,
        base: Array,
        place: int,
        effort: Effort,
        is_fresh: bool,
        rng: np.random.Generator,
    ) -> tuple[Array, Array]:
        """The highest local peaks along one unknown, and their prominence as a share of the greatest."""
        is_shared = is_fresh and surface.shares_scans
        leaders, base = (rows[:1], base[:1]) if is_shared else (rows, base)
        variants = self._variants(surface, leaders, base, place, effort.variants if is_fresh else 1, rng)
        frequency = self._frequencies[place]
        values = frequency.values(surface, rows, variants[0, 0]) if frequency else None
        if values is None:
            count, flat = self._count(surface, place, effort), variants.reshape(-1, self._size)
            drawn = self._proposals.draw(surface, leaders.repeat(variants.shape[1]), flat, place, count, rng)
            values = np.sort(drawn.reshape(len(leaders), -1, count), axis=-1).swapaxes(1, 2)
        else:
            values = values[:, :, None]
        points, heights = [], []
        run = max(1, _POOL_AT_ONCE // (values.shape[1] * variants.shape[1] * (1 if is_shared else self._size)))
        for first in range(0, len(rows), run):
            part = slice(first, first + run)
            along, others = (array[part] if len(array) > 1 else array for array in (values, variants))
            pool = np.where(np.arange(self._size) == place, along[..., None], others[:, None])
            table = surface.scan(rows[part], pool.reshape(len(pool), -1, self._size)).reshape(-1, *pool.shape[1:3])
            table[table == np.inf] = -np.inf
            step, variant, height, floor = _peaks(table, effort.climbs)
            points.append(pool[np.arange(len(table))[:, None] % len(pool), step, variant])
            is_scaled = np.isfinite(floor) & (height[:, :1] > floor)
            heights.append(
                np.where(is_scaled, (height - floor) / (height[:, :1] - floor), np.where(height > -np.inf, 1, height))
            )
        return np.concatenate(points), np.concatenate(heights)

    def _count(self, surface: Surface, place: int, effort: Effort) -> int:
        length = surface.data.longest
        if self._proposals.is_delay[place]:
            return 24 + max(min(length, 2**24 // length // min(self._size, 4)), 24)
        return 64 if effort.variants > 2 or surface.shares_scans else 32

    def _variants(
        self, surface: Surface, rows: Array, base: Array, place: int, count: int, rng: np.random.Generator
    ) -> Array:
        """Each point with the other unknowns redrawn in all but the first copy, and with its phases spread."""
        phases = [j for j in range(self._size) if surface.periods[j] and not self._frequencies[j] and j != place]
        others = [j for j in self._proposals.order if j not in (place, *phases) and not self._proposals.is_hinted(j)]
        count = count if others else 1
        copies = max(count, _PHASES if phases and self._frequencies[place] else 1)
        variants = base[:, None].repeat(copies, axis=1)
        for j in others if count > 1 else ():
            drawn = self._proposals.draw(surface, rows.repeat(copies), variants.reshape(-1, self._size), j, 8, rng)
            drawn = drawn.reshape(len(rows), copies, 8)[:, np.arange(copies), rng.integers(8, size=copies)]
            if (own := self._frequencies[j]) and (values := own.values(surface, rows[:1], base[0])) is not None:
                drawn = rng.choice(values[0], (1, copies))
            variants[:, 1:, j] = drawn[:, 1:]
        # With several sinusoids, only the phase that goes with this frequency is unknown after the first round.
        frequency = self._frequencies[place]
        for j in phases if count > 1 or not frequency else [j for j in phases if j in frequency.partners]:
            shares = (rng.permutation(copies) if len(phases) > 1 else np.arange(copies)) / copies
            low, span = surface.low[rows, j, None], (surface.high - surface.low)[rows, j, None]
            turned = variants[:, :, j] + surface.periods[j] * shares
            variants[:, :, j] = np.where(np.isfinite(span), low + span * (shares + 0.5 / copies), turned)
        return variants


def _peaks(table: Array, count: int) -> tuple[Array, Array, Array, Array]:
    """The step, variant and height of the highest peaks in each table by step and variant, and its usual height."""
    ridge = table.max(axis=2)
    floor = np.median(ridge[:, :: ridge.shape[1] // 16 + 1], axis=1, keepdims=True)
    padded = np.pad(ridge, ((0, 0), (1, 1)), constant_values=-np.inf)
    ridge = np.where((ridge > padded[:, :-2]) & (ridge >= padded[:, 2:]), ridge, -np.inf)
    step, each = np.argpartition(-ridge, count, axis=1)[:, :count], np.arange(len(table))[:, None]
    step = step[each, np.argsort(-ridge[each, step], axis=1)]
    return step, table[each, step].argmax(axis=2), ridge[each, step], floor


def _exceeds(first: Summits, second: Summits) -> Array:
    return first.height > second.height + 30 * np.minimum(first.noise, second.noise) + 1e-10


def _best(ends: Summits, owner: Array, preferred: Array) -> Array:
    """Each data set's highest end, among the preferred if it has any. Of equals, its first or a settled one."""
    count = owner.max() + 1
    has_preferred = np.bincount(owner, preferred, count) > 0
    height = np.where(preferred | ~has_preferred[owner], ends.height, -np.inf)
    order = np.lexsort((-height, owner))
    firsts = np.searchsorted(owner[order], np.arange(count))
    is_beaten = _exceeds(ends[order[firsts][owner]], ends) | (~preferred & has_preferred[owner])
    is_later = np.ones(len(owner), bool)
    is_later[np.unique(owner, return_index=True)[1]] = False
    return np.lexsort((~ends.is_found & is_later, is_beaten, owner))[firsts]


def _settle(surface: Surface, rows: Array, ends: Summits, owner: Array, origins: Array, finish: Finish) -> Summits:
    """The best end for each data set, once it is known what it is. Infinite peaks give way to proper summits."""
    is_open = ~ends.is_found
    for _ in range(_MOST_DISCARDED):
        best = _best(ends, owner, ends.outcome != Outcome.UNBOUNDED)
        if not (pending := best[is_open[best]]).size:
            break
        further = climb(surface, rows[owner[pending]], ends.point[pending])
        further.has_spike |= ends.has_spike[pending]
        if (stuck := ~further.is_found).any():
            further[stuck] = finish(rows[owner[pending[stuck]]], further[stuck], origins[pending[stuck]])
        ends[pending], is_open[pending] = further, False
    is_spike = ends.outcome == Outcome.UNBOUNDED
    has_spike = np.bincount(owner, is_spike, len(rows)) > 0
    has_summit = np.bincount(owner, ends.is_found, len(rows)) > 0
    result = ends[
        _best(
            ends,
            owner,
            ~is_open & np.where(has_spike[owner], np.where(has_summit[owner], ends.is_found, is_spike), True),
        )
    ]
    result.has_spike[:] = has_spike
    return result
