"""Trial values of an unknown that turns an angle at a different rate in each element, as a frequency does."""

from collections.abc import Sequence
from math import pi

import numpy as np

from estimo.engines.likelihood.forms import Piece, angle_of, parts_of
from estimo.engines.likelihood.surface import Summits, Surface
from estimo.engines.likelihood.tape import Tape, in_group, in_parts
from estimo.inputs import Array
from estimo.lazy import LazyModule
from estimo.models.calculus import derivative, solve
from estimo.models.expression import INDEX, Expr, apply, symbol
from estimo.models.records import linear_terms, separate

_fft = LazyModule("scipy.fft")

_STEP = pi / 4
"""The most that any angle turns between neighbouring trial values."""
_MOST_VALUES = 2**17
_MOST_WORK = 2**21
"""Trial values times elements, above which a periodogram says where to look."""
_PEAKS, _AROUND = 12, 6
_RATE = symbol("#rate")


class Frequency:
    """An angle that is rate(unknown) * abscissa[k] + what does not hold that unknown, where it can be put so."""

    def __init__(self, angle: Expr, group: str | None, name: str, unknowns: Sequence[str], records: list[str]) -> None:
        self._place, self._records = list(unknowns).index(name), records
        self.partners = [place for place, other in enumerate(unknowns) if other in angle.symbols]
        self._speed = Tape([in_group(apply("abs", derivative(angle, name) or angle), group)], unknowns)
        turning = -1j * angle.args[0] if angle.op == "im" else angle
        terms = [separate(term) for term in linear_terms(turning) if name in term.symbols]
        self._abscissa, self._inverse = None, None
        for rate, abscissa in [term for term in terms if term[1].indexed and name not in term[1].symbols][:1]:
            if roots := solve(rate, name, _RATE).roots:
                self._abscissa = Tape([apply("re", in_group(abscissa, group)), apply("re", rate)], unknowns)
                self._inverse = Tape([apply("re", roots[0].value)], (*unknowns, _RATE.value))
        self._is_signed = angle.op == "im"

    def values(self, surface: Surface, rows: Array, point: Array, is_sketch: bool = False) -> Array | None:
        """Increasing or decreasing values for each data set, or one row for all. None if their range is unknown.

        A sketch has a few that span the range, whatever the data.
        """
        data, first, place = surface.data, rows[:1], self._place
        low, high = surface.low[first[0], place], surface.high[first[0], place]
        if self._abscissa is None or self._inverse is None:
            period = surface.periods[place]
            low, high = (-period / 2, period / 2) if period and not high - low < period else (low, high)
            if not np.isfinite(high - low):
                return None
            trials = self._with(point, np.linspace(low, high, 35)[1:-1])
            speed = np.nanmax(self._speed(data, first.repeat(len(trials)), trials)[0])
            return np.linspace(low, high, int(np.clip(np.nan_to_num((high - low) * speed / _STEP), 32, _MOST_VALUES)))[
                None
            ]
        abscissa = np.ravel(self._abscissa(data, first, point[None])[0]).real
        if len(distinct := np.unique(abscissa)) < 2:
            return None
        # Without bounds the search ends where evenly spaced elements would start to alias.
        limit = pi / np.median(np.diff(distinct))
        start, stop = np.sort(
            np.nan_to_num(self._rates(surface, first, point, [low, high]), posinf=np.inf, neginf=-np.inf)
        )
        if low < 0 < high and not start < 0 < stop:  # as for a period, whose rate is 1/T
            start, stop = (-np.inf, np.inf) if np.isinf(high - low) else (start, stop)
        if np.isinf(stop - start):
            start, stop = (
                start if np.isfinite(start) else min(-limit, stop - limit),
                stop if np.isfinite(stop) else max(limit, start + limit),
            )
            start = 0 if start < 0 < stop and not self._is_signed and np.isinf(low) else start
        step = max(_STEP / np.ptp(distinct), (stop - start) / _MOST_VALUES / 16)
        count = max(int((stop - start) / step), 32)
        is_long = count * len(abscissa) > _MOST_WORK and bool(self._records)
        count = 32 if is_long and is_sketch else count
        rates = (start + (stop - start) * (np.arange(count) + 0.5) / count)[None]
        if is_long and not is_sketch:
            rates = rates[0, _near_peaks(data.record(self._records[0]), rows, abscissa, rates[0])]
        trials = np.column_stack([np.broadcast_to(point, (rates.size, len(point))), rates.ravel()])
        return np.clip(self._inverse.table(data, first.repeat(rates.size), trials).reshape(rates.shape), low, high)

    def fold(self, surface: Surface, rows: Array, found: Summits, start: Array) -> None:
        """Of the aliases that evenly spaced elements allow, take the one nearest to the start, or else to 0."""
        if self._abscissa is None or self._inverse is None:
            return
        abscissa, rate = self._abscissa(surface.data, rows, found.point)
        wanted = np.nan_to_num(self._abscissa(surface.data, rows, start)[1])
        cycle = 2 * pi / np.diff(np.unique(np.atleast_2d(abscissa)[0])).min(initial=np.inf)
        turns = np.round((rate - wanted) / cycle)
        if (moved := np.flatnonzero(np.abs(turns) > 0)).size:
            trial, rows = found.point[moved], rows[moved]
            trial[:, self._place] = self._inverse.table(
                surface.data, rows, np.hstack([trial, (rate - turns * cycle)[moved]])
            )[:, 0]
            is_same = surface.heights(rows, trial) >= found.height[moved] - 30 * found.noise[moved] - 1e-9
            is_same &= ((trial >= surface.low[rows]) & (trial <= surface.high[rows])).all(axis=1)
            found.point[moved[is_same]] = trial[is_same]

    def stride(self, surface: Surface, rows: Array, points: Array) -> Array:
        """A step from each point that is too short to pass over a peak."""

        def fastest(rows: Array, points: Array) -> list[Array]:
            return [np.atleast_2d(self._speed(surface.data, rows, points)[0]).max(axis=1) + np.zeros(len(rows))]

        return 2 * _STEP / in_parts(fastest, surface.data.longest, rows, points)[0]

    def _with(self, point: Array, values: Array) -> Array:
        return np.where(np.arange(len(point)) == self._place, values[:, None], point)

    def _rates(self, surface: Surface, first: Array, point: Array, values: Sequence[float]) -> Array:
        assert self._abscissa
        trials = self._with(point, np.array(values, float))
        return np.real(np.ravel(self._abscissa(surface.data, first.repeat(len(trials)), trials)[1]))


def _near_peaks(record: Array, rows: Array, abscissa: Array, rates: Array) -> Array:
    """The places, among evenly spaced rates, around the highest peaks of each data set's periodogram."""
    size = 1 << (4 * len(rates) - 1).bit_length()
    step, middle = rates[1] - rates[0], len(rates) // 2
    # Each element goes to the nearest of so many even cells that the FFT can stand in for the sum.
    cells = np.round((abscissa - abscissa.min()) * step * size / (2 * pi)).astype(np.intp) % size
    turn, found = np.exp(-1j * rates[middle] * (abscissa - abscissa.min())), []
    for row in rows % len(record):
        turned = (record[row] - record[row].mean()) * turn
        binned = np.zeros(size, np.complex64)  # its rounding is far below that of the cells
        np.add.at(binned, cells, (turned / (np.abs(turned).max() or 1)).astype(np.complex64))
        power = np.abs(_fft.fft(binned, overwrite_x=True)[np.arange(len(rates)) - middle])
        is_peak = (power >= np.r_[0, power[:-1]]) & (power > np.r_[power[1:], 0])
        found.append(np.sort(np.argpartition(power * is_peak, -_PEAKS)[-_PEAKS:]))
    around = np.array(found)[:, :, None] + np.arange(-_AROUND, _AROUND + 1)
    return np.clip(around, 0, len(rates) - 1).reshape(len(rows), -1)


def frequency_of(
    pieces: Sequence[Piece], name: str, unknowns: Sequence[str], ignored: Sequence[str]
) -> Frequency | None:
    for node, group in parts_of(pieces, [name]):
        if (angle := angle_of(node)) and (slope := derivative(angle, name)) and slope.symbols:
            owners = (piece.expr.symbols for piece in pieces if piece.group == group)
            records = sorted(s for s in frozenset().union(*owners) if s.endswith(INDEX) and s != INDEX)
            if (slope.indexed or name in slope.symbols) and angle.symbols.isdisjoint(ignored):
                return Frequency(angle, group, name, unknowns, records if group else [])
    return None
