"""A sinusoid of free amplitude and phase in a sum of squares. A few FFTs give its best fit at every frequency."""

from dataclasses import dataclass
from functools import partial

import numpy as np

from estimo.engines.likelihood.angles import Frequency
from estimo.engines.likelihood.forms import angle_of, is_multiple, turning
from estimo.engines.likelihood.spectra import Band, highest_peaks
from estimo.engines.likelihood.squares import Residuals, projected
from estimo.engines.likelihood.surface import Surface
from estimo.engines.likelihood.tape import Data, Tape, in_parts
from estimo.inputs import Array
from estimo.lazy import LazyModule
from estimo.models.calculus import derivative
from estimo.models.expression import ZERO, Expr, apply, nodes, rewrite

_kernels = LazyModule("estimo.kernels.tones")
_FINE = 1.6
"""The most that an angle may turn between rates, for a clear peak to show nine tenths of its height."""


@dataclass
class Tone:
    frequency: Frequency
    others: Tape
    """The offset of the residuals and the columns of the other terms."""
    waves: Tape
    """The column of each of its amplitudes, as it is and a quarter turn on."""
    parts: int
    """Of the residuals: 2 if they are complex."""
    phase: tuple[int, float] | None
    """Its place, and the angle's slope by it. Without one there are two amplitudes."""

    @classmethod
    def of(cls, residuals: Residuals, frequency: Frequency | None) -> "Tone | None":
        if not (frequency and frequency.is_plain and len(set(residuals.groups)) == 1):
            return None
        names, columns = residuals.nonlinear, residuals.columns
        name, every = names[frequency.place], [part for column in columns for part in column]
        waves = [node for node in nodes(every) if name in node.symbols and angle_of(node) and node.op != "tan"]
        own = [column for column in columns[1:] if any(name in part.symbols for part in column)]
        if len({wave.args[0] for wave in waves}) != 1 or len(own) not in (1, 2):
            return None
        slopes = ((place, derivative(turning(waves[0]), other)) for place, other in enumerate(names))
        phases = [(place, s.value) for place, s in slopes if s and isinstance(s.value, float) and s is not ZERO]
        hidden = {name, *(names[place] for place, _ in phases)}
        others = [part for column in columns if column not in own for part in column]
        if len(own) + len(phases) != 2 or any(part.symbols & hidden for part in others):
            return None
        if not all(is_multiple(part, waves, hidden) for column in own for part in column):
            return None
        turns = {wave: _quarter_on(wave) for wave in waves}
        turned = [part for column in own for part in (*column, *(rewrite(part, turns.get) for part in column))]
        return cls(
            frequency, Tape(others, names, True), Tape(turned, names, True), len(own[0]), phases[0] if phases else None
        )

    def is_free(self, surface: Surface, rows: Array) -> bool:
        """Whether the phase may take any value."""
        return not self.phase or bool(
            np.isinf([ends[rows, self.phase[0]] for ends in (surface.low, surface.high)]).all()
        )

    def scan(self, surface: Surface, rows: Array, variants: Array, most: int) -> tuple[Array, Array] | None:
        """As `Scanner.scan`, at the best phases. A prominence is NaN where it does not tell how high a climb gets."""
        if not self.is_free(surface, rows):
            return None
        if self.phase:
            variants = variants.copy()
            variants[:, :, self.phase[0]] = 0
        variants = variants[:, :1] if (variants == variants[:, :1]).all() else variants
        if not (band := self.frequency.band(surface, rows, variants[0, 0])):
            return None
        flat = variants.reshape(-1, variants.shape[-1])
        still = self.frequency.at(surface.data, rows[:1].repeat(len(flat)), flat, 0).reshape(variants.shape)
        if not self.phase and not self._is_pair(surface.data, rows[:1].repeat(len(still[0])), still[0]):
            return None
        still = np.broadcast_to(still, (len(rows), *still.shape[1:]))
        points, shares = in_parts(partial(self._peaks, surface.data, band, most), band.count, rows, still)
        place = self.frequency.place
        points[..., place] = points[..., place].clip(surface.low[rows, place, None], surface.high[rows, place, None])
        return points, shares

    def _stack(self, tape: Tape, data: Data, rows: Array, points: Array) -> Array:
        length = data.scope.lengths[self.frequency.group or ""]
        return tape.stack(data, rows, points, length).reshape(len(rows), -1, self.parts * length)

    def _is_pair(self, data: Data, rows: Array, points: Array) -> bool:
        """Whether the second column is the first, a quarter turn on or back."""
        waves = np.nan_to_num(self._stack(self.waves, data, rows, points))
        first, second = waves[:, 0] + 1j * waves[:, 1], waves[:, 2] + 1j * waves[:, 3]
        return any((abs(second - turn * first) <= 1e-12 * abs(first)).all() for turn in (1j, -1j))

    def _peaks(self, data: Data, band: Band, most: int, rows: Array, still: Array) -> list[Array]:
        """`still` has the variants of each data set, at the rate 0."""
        count, each = len(rows), np.arange(len(rows))[:, None]
        table, pulls = np.zeros((3, count, band.count)), np.zeros((count, band.count), complex)
        table[0] = -np.inf

        def sums(signals: Array, harmonic: int = 1) -> Array:
            whole = signals.reshape(-1, self.parts, signals.shape[-1] // self.parts).sum(axis=1)
            return band.sums(whole, harmonic).reshape(*signals.shape[:-1], band.count)

        for variant, points in enumerate(still.swapaxes(0, 1)):
            rest = projected(self._stack(self.others, data, rows, points))
            waves, basis = self._stack(self.waves, data, rows, points), rest.stack[:, 1:]
            waves /= np.abs(waves).max(axis=(1, 2), keepdims=True)
            wave = waves[:, 0] + 1j * waves[:, 1] if waves[:, 1].any() else waves[:, 0]
            along, sizes = sums(-rest.stack[:, 0] * wave), np.column_stack([rest.loss, np.vecdot(wave, wave).real])
            if count > 1 and (wave == wave[0]).all() and (basis == basis[0]).all():
                wave, basis = wave[:1], basis[:1]
            _kernels.fit(along, sums(basis * wave[:, None]), sums(wave * wave, 2), sizes, variant, table, pulls)
        step, height = highest_peaks(table[0], most)
        gain, rates = height + rest.loss[:, None], band.rates(step)
        # Beside a bound or a degenerate rate, the scan's points may be well below the top.
        is_clear = (table[2, each, step] > 0) & (step > 0) & (step < band.count - 1) & (band.step * band.span < _FINE)
        shares = np.where((is_clear | (height == -np.inf)).all(axis=1, keepdims=True), gain / gain[:, :1], np.nan)
        points = still[each, table[1, each, step].astype(np.intp)]
        if self.phase:
            turn = np.angle(pulls[each, step] * np.exp(-1j * rates * band.origin))
            points[..., self.phase[0]] = turn / self.phase[1]
        found = self.frequency.at(data, rows.repeat(most), points.reshape(count * most, -1), rates.ravel())
        return [found.reshape(points.shape), np.where(height > -np.inf, shares, -np.inf)]


def _quarter_on(wave: Expr) -> Expr:
    if wave.op == "exp":
        return 1j * wave
    return apply("cos", *wave.args) if wave.op == "sin" else -apply("sin", *wave.args)
