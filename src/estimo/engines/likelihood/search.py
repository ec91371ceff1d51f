"""The highest of many summits: scans along each unknown give starting points, from which climbs set out."""

from collections.abc import Callable, Sequence
from functools import partial
from itertools import product
from typing import NamedTuple

import numpy as np

from estimo.engines.likelihood.angles import Frequency
from estimo.engines.likelihood.climb import climb
from estimo.engines.likelihood.diagnosis import mark_pinpoints
from estimo.engines.likelihood.forms import Piece
from estimo.engines.likelihood.proposals import Proposals
from estimo.engines.likelihood.scans import Scanner
from estimo.engines.likelihood.squares import Residuals
from estimo.engines.likelihood.surface import Outcome, Summits, Surface
from estimo.inputs import Array

Finish = Callable[[Array, Summits], Summits]
"""Settles or diagnoses unsettled climbs, given their rows and their ends."""


class Effort(NamedTuple):
    rounds: int
    variants: int
    """Settings of the other unknowns under which one is scanned."""
    climbs: int
    attempts: int = 1
    """All rounds are repeated, with fresh settings, for a data set whose summits vie."""


_EFFORTS = Effort(0, 0, 0), Effort(1, 1, 3), Effort(2, 2, 6), Effort(4, 8, 16, 3)
_PILOTS, _LARGE, _ROWS_AT_ONCE = 48, 256, 2**14
_EXPLORING_STEPS = 30
_CLOSE = 0.6
"""The prominence, as a share of the greatest, below which a peak of an even scan cannot be the highest."""
_MOST_DISCARDED = 4
_FARTHEST = 1e6, 1e4
"""In record lengths, without and with a phase. From a farther origin that centring has left, rounding hides the top."""
_FRINGED, _MOST_SWEEPS = 2, 20
"""In record lengths, the origin beyond which the scan of a frequency may step over its highest summit."""
_DECISIVE = 10
"""The lead in log likelihood by which a degenerate limit shows that the data have no proper maximum to speak of."""


class Search:
    def __init__(
        self, pieces: Sequence[Piece], unknowns: Sequence[str], proposals: Proposals, residuals: Residuals | None = None
    ) -> None:
        self._scanner = Scanner(pieces, unknowns, proposals, residuals)
        self._frequencies = self._scanner.frequencies

    def run(self, surface: Surface, rows: Array, given: Array, starts: Array, finish: Finish, search: bool) -> Summits:
        """The best summit for each data set. That of the first of its starts, shape (rows, n, p), wins a tie.

        `given` is that start as it was before its NaNs were guessed.
        """
        is_idle = search and len(self._scanned(surface)) == 1  # the one scan will find its own starts
        is_given = not np.isnan(given).all()
        for place, frequency in enumerate(self._frequencies if is_given or not is_idle or starts.shape[1] > 1 else ()):
            if frequency and (values := frequency.values(surface, rows[:1], starts[0, 0], is_idle)) is not None:
                starts[np.isnan(given[:, place]), 0, place] = values[0, 2 * values.shape[1] // 3]
        run = partial(self._search, surface, finish=finish, is_given=is_given)
        result = self._calibrated(surface, rows, starts, run, search)
        for frequency, tone in zip(self._frequencies, self._scanner.tones, strict=True):
            if frequency:
                lever = frequency.stride(surface, rows, result.point)[1]
                is_far = (lever > _FARTHEST[bool(surface.periods[frequency.partners].any())]) & (lever < np.inf)
                result.outcome[is_far], result.blame[is_far] = Outcome.UNSETTLED, 0
                is_fringed = result.is_found & (lever > _FRINGED) & (lever < np.inf)
                if search and is_fringed.any() and not (tone and tone.is_free(surface, rows)):
                    result[is_fringed] = self._hop(surface, rows[is_fringed], result[is_fringed], frequency)
                frequency.fold(surface, rows, result, given)
        return result

    def _hop(self, surface: Surface, rows: Array, best: Summits, frequency: Frequency) -> Summits:
        """Unless a phase makes up for a far origin, a peak splits into fringes finer than the scan. Find the best."""
        active = np.arange(len(rows))
        for _ in range(_MOST_SWEEPS):
            stride, lever = frequency.stride(surface, rows[active], best.point[active])
            half_turn, own, has_risen = 2 * stride / (1 - 0.5 / lever), rows[active], np.zeros(len(active), bool)
            for power, sign in product(range(int(np.log2(lever.max())), -1, -1), (1, -1)):
                starts = best.point[active]
                starts[:, frequency.place] += sign * 2**power * half_turn
                starts = starts.clip(surface.low[own], surface.high[own])
                ends = self._mark(surface, own, self._climb(surface, own, starts, np.full(len(own), _EXPLORING_STEPS)))
                is_higher = ends.is_found & _exceeds(ends, best[active])
                ends.has_spike[:] = best.has_spike[active]
                best[active[is_higher]] = ends[is_higher]
                has_risen |= is_higher
            if not (active := active[has_risen]).size:
                break
        return best

    def _calibrated(
        self, surface: Surface, rows: Array, starts: Array, run: Callable[..., Summits], search: bool
    ) -> Summits:
        if surface.is_costly and search and len(rows) <= _PILOTS:
            return run(rows, starts, effort=_EFFORTS[1])
        if len(rows) <= _LARGE or not search:
            return run(rows, starts, effort=_EFFORTS[-1 if search else 0])
        # A large batch takes the least effort that matches the full one on a sample, if that holds only clear cases.
        some = np.linspace(0, len(rows) - 1, _PILOTS).astype(np.intp)
        pilots = run(rows[some], starts[some], effort=_EFFORTS[-1], is_wary=True)
        ranks = np.argsort(np.argsort(pilots.point, axis=0), axis=0)
        typical = pilots.point[np.argmin(np.abs(ranks - _PILOTS / 2).sum(axis=1))]
        more = np.concatenate([starts, np.broadcast_to(typical, starts[:, :1].shape)], axis=1)
        must_scan = surface.shares_scans or any(self._scanner.is_even)
        result = Summits.at(starts[:, 0])
        for effort in _EFFORTS[must_scan:-1] if pilots.is_found.all() else ():
            trial = run(rows[some], more[some], effort=effort)
            if (trial.is_found & ~_exceeds(pilots, trial)).all():
                size = _ROWS_AT_ONCE // max(effort.variants, 1) ** 2
                for part in (slice(first, first + size) for first in range(0, len(rows), size)):
                    result[part] = run(rows[part], more[part], effort=effort, is_wary=True)
                break
        failed = np.flatnonzero(~result.is_found)
        for some in (failed[first : first + _LARGE] for first in range(0, len(failed), _LARGE)):
            result[some] = run(rows[some], starts[some], effort=_EFFORTS[-1])
            if not result.is_found[some].all():
                break
        return result

    def _search(
        self,
        surface: Surface,
        rows: Array,
        starts: Array,
        finish: Finish,
        is_given: bool,
        effort: Effort,
        is_wary: bool = False,
    ) -> Summits:
        """If `is_wary`, a data set whose best summit has a close rival comes back unsettled."""
        searching, size = np.arange(len(rows)), starts.shape[2]
        scanned = self._scanned(surface)
        # One even scan sees every peak, so that a guessed start has nothing to add.
        is_even = len(scanned) == 1 and self._scanner.is_even[scanned[0]] and effort.rounds > 0
        is_idle = is_even and not is_given
        kept = 0 if is_idle and starts.shape[1] == 1 and any(self._frequencies) else starts.shape[1]
        owner, waiting = searching.repeat(kept), starts[:, :kept].reshape(-1, size)
        steps = np.full(len(owner), 0 if is_idle else 200)
        # Where the first scans do not build on the starts, all climb together.
        is_deferred = kept != 1 and effort.rounds > 0
        ends = Summits.at(waiting[:0]) if is_deferred else self._climb(surface, rows[owner], waiting, steps)
        rounds = [True, False, False, False][: effort.rounds]
        for turn, is_first in enumerate(rounds * effort.attempts if len(scanned) > 1 else rounds[:1]):
            if not turn:
                rng = np.random.default_rng(0)
            elif is_first:
                searching = np.unique(owner[_are_rivals(ends, ends[_best(ends, owner, ends.is_found)[owner]])])
            if not searching.size and is_first:
                break
            if not searching.size:
                continue
            base = starts[:, -1]  # the first round owes nothing to the start that the user gave, which may be far off
            if len(ends.point):
                best = ends[_best(ends, owner, ends.is_found)]
                base = np.where(best.is_found[:, None], best.point, base)[searching]
            scan = partial(self._scanner.scan, surface, rows[searching], base)
            found = [scan(j, effort.variants * is_first, effort.climbs, rng) for j in scanned]
            least = _CLOSE if is_even and (found[0][2] or effort is not _EFFORTS[-1]) else -np.inf
            # Each scan's best peak comes before any scan's second best.
            points = np.stack([each[0] for each in found], axis=2).reshape(len(searching), -1, size)
            is_worthy = ~(np.stack([each[1] for each in found], axis=2).reshape(len(searching), -1) <= least)
            is_worthy[:, 0] |= not kept
            row, column = np.nonzero(is_worthy & (is_worthy.cumsum(axis=1) <= effort.climbs))
            owner, waiting = np.append(owner, searching[row]), np.vstack([waiting, points[row, column]])
            steps, new = np.append(steps, np.full(len(row), _EXPLORING_STEPS)), slice(len(ends.point), None)
            if not owner[new].size:
                break
            ends = Summits.join([ends, self._climb(surface, rows[owner[new]], waiting[new], steps[new])])
            if not is_first:
                searching = np.flatnonzero(_exceeds(ends[_best(ends, owner, ends.is_found)], best))
        result = _settle(surface, rows, ends, owner, finish, partial(self._mark, surface))
        result.has_spike[:] = False
        if (is_spike := ends.outcome == Outcome.UNBOUNDED).any():
            is_limit, lead = self._is_limit(surface, rows[owner], ends, is_spike), ends.height - result.height[owner]
            result.has_spike[owner[is_spike & ~(is_limit & (lead < 0))]] = True  # a lower limit is no news
            lost = owner[is_limit & ((lead > _DECISIVE) | ~result.is_found[owner])]
            result.outcome[lost], result.blame[lost] = Outcome.RUNAWAY, 0
        if is_wary and not is_even:  # where two summits vie, a third may be hidden
            result.outcome[owner[_are_rivals(ends, result[owner])]] = Outcome.UNSETTLED
        return result

    def _scanned(self, surface: Surface) -> list[int]:
        """All unknowns but the phases."""
        return [j for j, frequency in enumerate(self._frequencies) if frequency or not surface.periods[j]] or [0]

    def _is_limit(self, surface: Surface, rows: Array, ends: Summits, among: Array) -> Array:
        """Whether a tone has become a ramp, as it does at frequency 0 or the Nyquist limit with infinite amplitude."""
        is_limit = np.zeros(len(rows), bool)
        if any(self._frequencies) and among.any():
            rows, points = rows[among], ends.point[among]
            nudge, size = np.zeros(points.shape), points.shape[1]
            for frequency in filter(None, self._frequencies):
                nudge[:, frequency.place] = frequency.stride(surface, rows, points)[0]
            nudge = np.where(nudge < np.inf, nudge, 0) * (0.01 + 0.01 * np.arange(size) / max(size - 1, 1))
            is_limit[among] = surface.is_limit(rows, points, points + nudge)
        return is_limit

    def _mark(self, surface: Surface, rows: Array, ends: Summits) -> Summits:
        """Degenerate ends are set aside as unbounded."""
        ends.outcome[self._is_limit(surface, rows, ends, ends.height > -np.inf)] = Outcome.UNBOUNDED
        return mark_pinpoints(surface, rows, ends)

    def _climb(self, surface: Surface, rows: Array, starts: Array, steps: Array) -> Summits:
        if not any(self._frequencies):
            return climb(surface, rows, starts, steps)
        strides = np.where(surface.periods, surface.periods, np.full(starts.shape, np.inf))
        for frequency, tone in zip(self._frequencies, self._scanner.tones, strict=True):
            if frequency:
                stride, lever = frequency.stride(surface, rows, starts)
                # Far from the origin of the abscissa, the way to a summit turns the phase many times.
                if tone and tone.is_free(surface, rows):
                    stride = stride * lever
                    if tone.phase:
                        strides[:, tone.phase[0]] *= lever
                strides[:, frequency.place] = np.fmin(strides[:, frequency.place], stride)
        return climb(surface, rows, starts, steps, strides=strides)


def _exceeds(first: Summits, second: Summits) -> Array:
    noise = np.minimum(first.noise, second.noise)  # above 1, both fit the data to rounding
    return (first.height > second.height + 30 * noise + 1e-10) & (noise < 1)


def _are_rivals(ends: Summits, best: Summits) -> Array:
    return ends.is_found & _exceeds(best, ends) & (ends.height > best.height - _DECISIVE)


def _best(ends: Summits, owner: Array, preferred: Array) -> Array:
    """Each data set's highest end, among the preferred if it has any. Of equals, its first or a settled one."""
    if (count := owner.max() + 1) == len(owner):
        return owner.argsort()
    has_preferred = np.bincount(owner, preferred, count) > 0
    height = np.where(preferred | ~has_preferred[owner], ends.height, -np.inf)
    order = np.lexsort((-height, owner))
    firsts = np.searchsorted(owner[order], np.arange(count))
    is_beaten = _exceeds(ends[order[firsts][owner]], ends) | (~preferred & has_preferred[owner])
    is_later = np.ones(len(owner), bool)
    is_later[np.unique(owner, return_index=True)[1]] = False
    return np.lexsort((~ends.is_found & is_later, is_beaten, owner))[firsts]


def _settle(surface: Surface, rows: Array, ends: Summits, owner: Array, finish: Finish, mark: Finish) -> Summits:
    """The best end for each data set, once it is known what it is. Infinite peaks give way to proper summits."""
    is_open = mark(rows[owner], ends).outcome == Outcome.UNSETTLED
    if not ends.outcome.any():
        return ends[_best(ends, owner, ends.is_found)]
    for _ in range(_MOST_DISCARDED):
        best = _best(ends, owner, ends.outcome != Outcome.UNBOUNDED)
        if not (pending := best[is_open[best]]).size:
            break
        further = climb(surface, rows[owner[pending]], ends.point[pending])
        further.has_spike |= ends.has_spike[pending]
        if (stuck := ~further.is_found).any():
            further[stuck] = finish(rows[owner[pending[stuck]]], further[stuck])
        ends[pending], is_open[pending] = mark(rows[owner[pending]], further), False
    is_spike = ends.outcome == Outcome.UNBOUNDED
    has_spike = np.bincount(owner, is_spike, len(rows)) > 0
    has_summit = np.bincount(owner, ends.is_found, len(rows)) > 0
    counts = np.where(has_summit[owner], ends.is_found, is_spike) | ~has_spike[owner]
    return ends[_best(ends, owner, counts & ~is_open)]
