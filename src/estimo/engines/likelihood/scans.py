"""Starting points for a search: the peaks of scans along each unknown, under several settings of the others."""

from collections.abc import Sequence

import numpy as np

from estimo.engines.likelihood.angles import frequency_of
from estimo.engines.likelihood.forms import Piece
from estimo.engines.likelihood.proposals import Proposals
from estimo.engines.likelihood.surface import Surface
from estimo.inputs import Array

_PHASES = 7
_POOL_AT_ONCE = 2**21


class Scanner:
    def __init__(
        self, pieces: Sequence[Piece], unknowns: Sequence[str], proposals: Proposals, ignored: Sequence[str]
    ) -> None:
        self._proposals, self._size = proposals, len(unknowns)
        self.frequencies = [frequency_of(pieces, name, unknowns, ignored) for name in unknowns]
        self.is_even = [bool(f or is_delay) for f, is_delay in zip(self.frequencies, proposals.is_delay, strict=True)]
        """Whether the scan along an unknown is so even that it sees every peak."""

    def scan(
        self, surface: Surface, rows: Array, base: Array, place: int, redrawn: int, most: int, rng: np.random.Generator
    ) -> tuple[Array, Array]:
        """The `most` highest peaks along one unknown, and their prominence as a share of the greatest.

        The other unknowns take `redrawn` settings. With none, each data set keeps to its own `base`.
        """
        is_shared = redrawn and surface.shares_scans
        leaders, base = (rows[:1], base[:1]) if is_shared else (rows, base)
        variants = self._variants(surface, leaders, base, place, max(redrawn, 1), rng)
        frequency = self.frequencies[place]
        # Where the variants differ only in a phase, solving for it is both quicker and exact.
        spread = np.flatnonzero((variants != variants[:, :1]).any(axis=(0, 1)))
        if frequency and len(spread) == 1 and (solved := surface.at_best_phase(spread[0])):
            surface, variants = solved, variants[:, :1]
        if frequency and (values := frequency.values(surface, rows, variants[0, 0])) is not None:
            values = values[:, :, None]
        else:
            count, flat = self._count(surface, place, most), variants.reshape(-1, self._size)
            drawn = self._proposals.draw(surface, leaders.repeat(variants.shape[1]), flat, place, count, rng)
            values = np.sort(drawn.reshape(len(leaders), -1, count), axis=-1).swapaxes(1, 2)
        points, prominences = [], []
        run = max(1, _POOL_AT_ONCE // (values.shape[1] * variants.shape[1] * (1 if is_shared else self._size)))
        for part in (slice(first, first + run) for first in range(0, len(rows), run)):
            along, others = (array[part] if len(array) > 1 else array for array in (values, variants))
            pool = np.where(np.arange(self._size) == place, along[..., None], others[:, None])
            table = surface.scan(rows[part], pool.reshape(len(pool), -1, self._size)).reshape(-1, *pool.shape[1:3])
            table[table == np.inf] = -np.inf
            step, variant, prominence = _peaks(table, most)
            points.append(pool[np.arange(len(table))[:, None] % len(pool), step, variant])
            prominences.append(prominence)
        peaks = np.concatenate(points)
        phased = surface.phased(rows.repeat(peaks.shape[1]), peaks.reshape(-1, self._size))
        return phased.reshape(peaks.shape), np.concatenate(prominences)

    def _count(self, surface: Surface, place: int, most: int) -> int:
        length = surface.data.longest
        if self._proposals.is_delay[place]:
            return 24 + max(min(length, 2**24 // length // min(self._size, 4)), 24)
        return 64 if most > 8 or surface.shares_scans else 32

    def _variants(
        self, surface: Surface, rows: Array, base: Array, place: int, count: int, rng: np.random.Generator
    ) -> Array:
        """Each point with the other unknowns redrawn in all but the first copy, and with its phases spread."""
        phases = [j for j in range(self._size) if surface.periods[j] and not self.frequencies[j] and j != place]
        others = [j for j in self._proposals.order if j not in (place, *phases) and not self._proposals.is_hinted(j)]
        count = count if others else 1
        copies = max(count, _PHASES if phases and self.frequencies[place] else 1)
        variants = base[:, None].repeat(copies, axis=1)
        for j in others if count > 1 else ():
            drawn = self._proposals.draw(surface, rows.repeat(copies), variants.reshape(-1, self._size), j, 8, rng)
            drawn = drawn.reshape(len(rows), copies, 8)[:, np.arange(copies), rng.integers(8, size=copies)]
            if (own := self.frequencies[j]) and (values := own.values(surface, rows[:1], base[0])) is not None:
                drawn = rng.choice(values[0], (1, copies))
            variants[:, 1:, j] = drawn[:, 1:]
        # With several sinusoids, only the phase that goes with this frequency is unknown after the first round.
        frequency = self.frequencies[place]
        for j in phases if count > 1 or not frequency else [j for j in phases if j in frequency.partners]:
            shares = (rng.permutation(copies) if len(phases) > 1 else np.arange(copies)) / copies
            low, span = surface.low[rows, j, None], (surface.high - surface.low)[rows, j, None]
            turned = variants[:, :, j] + surface.periods[j] * shares
            variants[:, :, j] = np.where(np.isfinite(span), low + span * (shares + 0.5 / copies), turned)
        return variants


def _peaks(table: Array, count: int) -> tuple[Array, Array, Array]:
    """The step, the variant and the prominence of the highest peaks in each table of heights by step and variant."""
    ridge = table.max(axis=2)
    some = np.sort(ridge[:, :: ridge.shape[1] // 16 + 1], axis=1)
    floor = (some[:, (some.shape[1] - 1) // 2, None] + some[:, some.shape[1] // 2, None]) / 2
    is_peak = ridge > -np.inf
    is_peak[:, 1:] &= ridge[:, 1:] > ridge[:, :-1]
    is_peak[:, :-1] &= ridge[:, :-1] >= ridge[:, 1:]
    ridge = np.where(is_peak, ridge, -np.inf)
    step, each = np.argpartition(-ridge, count, axis=1)[:, :count], np.arange(len(table))[:, None]
    step = step[each, np.argsort(-ridge[each, step], axis=1)]
    height = ridge[each, step]
    share = np.fmin((height - floor) / (height[:, :1] - floor), 1)
    return step, table[each, step].argmax(axis=2), np.where(height > -np.inf, share, -np.inf)
