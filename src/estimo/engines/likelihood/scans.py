"""Starting points for a search: the peaks of scans along each unknown, under several settings of the others."""

from collections.abc import Sequence

import numpy as np

from estimo.engines.likelihood.angles import frequency_of
from estimo.engines.likelihood.forms import Piece
from estimo.engines.likelihood.proposals import Proposals
from estimo.engines.likelihood.spectra import highest_peaks
from estimo.engines.likelihood.squares import Residuals
from estimo.engines.likelihood.surface import Surface
from estimo.engines.likelihood.tones import Tone
from estimo.inputs import Array

_PHASES = 7
_POOL_AT_ONCE = 2**21


class Scanner:
    def __init__(
        self, pieces: Sequence[Piece], unknowns: Sequence[str], proposals: Proposals, residuals: Residuals | None
    ) -> None:
        self._proposals, self._size = proposals, len(unknowns)
        ignored = residuals.linear if residuals else ()
        self.frequencies = [frequency_of(pieces, name, unknowns, ignored) for name in unknowns]
        self.tones = [Tone.of(residuals, frequency) if residuals else None for frequency in self.frequencies]
        self.is_even = [bool(f or is_delay) for f, is_delay in zip(self.frequencies, proposals.is_delay, strict=True)]
        """Whether the scan along an unknown is so even that it sees every peak."""

    def scan(
        self, surface: Surface, rows: Array, base: Array, place: int, redrawn: int, most: int, rng: np.random.Generator
    ) -> tuple[Array, Array, bool]:
        """The `most` highest peaks along one unknown, their prominence as a share of the greatest, and whether that
        is a tone's exact share of the fit.

        The other unknowns take `redrawn` settings. With none, each data set keeps to its own `base`.
        """
        is_shared = redrawn and surface.shares_scans
        leaders, base = (rows[:1], base[:1]) if is_shared else (rows, base)
        variants = self._variants(surface, leaders, base, place, max(redrawn, 1), rng)
        if (tone := self.tones[place]) and (found := tone.scan(surface, rows, variants, most)):
            return *found, True
        frequency = self.frequencies[place]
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
        return np.concatenate(points), np.concatenate(prominences), False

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
    (step, height), each = highest_peaks(ridge, count), np.arange(len(table))[:, None]
    share = np.fmin((height - floor) / (height[:, :1] - floor), 1)
    return step, table[each, step].argmax(axis=2), np.where(height > -np.inf, share, -np.inf)
