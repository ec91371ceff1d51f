"""Trial values of an unknown that turns an angle at a different rate in each element, as a frequency does."""

from collections.abc import Sequence
from math import inf, isinf, isnan, pi

import numpy as np

from estimo.engines.likelihood.forms import Piece, angle_of, parts_of, turning
from estimo.engines.likelihood.spectra import Band, highest_peaks
from estimo.engines.likelihood.surface import Summits, Surface
from estimo.engines.likelihood.tape import Data, Tape, in_group, in_parts
from estimo.inputs import Array
from estimo.models.calculus import derivative, solve
from estimo.models.expression import INDEX, Expr, apply, is_complex, symbol, terms_of
from estimo.models.records import linear_terms, separate

_STEP = pi / 4
"""The most that any angle turns between neighbouring trial values."""
_MOST_VALUES = 2**17
_MOST_WORK = 2**21
"""Trial values times elements, above which a periodogram says where to look."""
_PEAKS, _AROUND = 12, 6
_RATE = symbol("#rate")
_Extent = tuple[Array, float, float, float, int]
"""The arguments of a `Band`."""


class Frequency:
    """An angle that is rate(unknown) * abscissa[k] + what does not hold that unknown, where it can be put so."""

    def __init__(self, wave: Expr, group: str | None, name: str, unknowns: Sequence[str], records: list[str]) -> None:
        self.place, self.group, self._records = list(unknowns).index(name), group, records
        angle, self._is_signed = angle_of(wave) or wave, wave.op == "exp"
        self.partners = [place for place, other in enumerate(unknowns) if other in angle.symbols]
        self._speed = Tape([in_group(apply("abs", derivative(angle, name) or angle), group)], unknowns)
        for split in terms_of, linear_terms:  # the first keeps the origin of w*(t[k] - 5) in the abscissa
            terms = [separate(term) for term in split(turning(wave)) if name in term.symbols]
            if lines := [term for term in terms if term[1].indexed and name not in term[1].symbols]:
                break
        self._abscissa, self._inverse, self.is_plain = None, None, False
        """Whether that is all there is of the unknown in the angle, and the abscissa is the same for all data sets."""
        for rate, abscissa in lines[:1]:
            if roots := solve(rate, name, _RATE).roots:
                self._abscissa = Tape([apply("re", in_group(abscissa, group)), apply("re", rate)], unknowns)
                self._inverse = Tape([apply("re", roots[0].value)], (*unknowns, _RATE.value))
                is_real = not any(map(is_complex, (abscissa, derivative(rate, name) or wave)))
                self.is_plain = len(terms) == 1 and is_real and abscissa.symbols == {INDEX}

    def values(self, surface: Surface, rows: Array, point: Array, is_sketch: bool = False) -> Array | None:
        """Increasing or decreasing values for each data set, or one row for all. None if their range is unknown.

        A sketch has a few that span the range, whatever the data.
        """
        data, first, place = surface.data, rows[:1], self.place
        low, high = surface.low[first[0], place], surface.high[first[0], place]
        if self._abscissa is None:
            period = surface.periods[place]
            low, high = (-period / 2, period / 2) if period and not high - low < period else (low, high)
            if not np.isfinite(high - low):
                return None
            trials = self._with(point, np.linspace(low, high, 35)[1:-1])
            speed = np.nanmax(self._speed(data, first.repeat(len(trials)), trials)[0])
            return np.linspace(low, high, int(np.clip(np.nan_to_num((high - low) * speed / _STEP), 32, _MOST_VALUES)))[
                None
            ]
        if not (extent := self._extent(surface, first, point)):
            return None
        abscissa, _, start, stop, count = extent
        is_long = count * len(abscissa) > _MOST_WORK and bool(self._records)
        if is_long and not is_sketch:
            rates = _near_peaks(data.record(self._records[0]), rows, Band(*extent))
        else:
            count = 32 if is_long else count
            rates = (start + (stop - start) * (np.arange(count) + 0.5) / count)[None]
        trials = self.at(
            data, first.repeat(rates.size), np.broadcast_to(point, (rates.size, len(point))), rates.ravel()
        )
        return np.clip(trials[:, place].reshape(rates.shape), low, high)

    def band(self, surface: Surface, rows: Array, point: Array, is_coarse: bool) -> Band | None:
        extent = self._extent(surface, rows[:1], point, 2 * _STEP if is_coarse else _STEP)
        return Band(*extent) if extent and extent[2] < extent[3] else None

    def at(self, data: Data, rows: Array, points: Array, rates: Array | float) -> Array:
        """The points, moved to these rates."""
        assert self._inverse
        trials = np.empty((len(points), points.shape[1] + 1))
        trials[:, :-1], trials[:, -1] = points, rates
        trials[:, self.place] = self._inverse.table(data, rows, trials)[:, 0]
        return trials[:, :-1]

    def _extent(self, surface: Surface, first: Array, point: Array, turn: float = _STEP) -> _Extent | None:
        """What covers the unknown's range, in steps of this `turn`."""
        assert self._abscissa
        low, high = surface.low[first[0], self.place], surface.high[first[0], self.place]
        abscissa, rates = self._abscissa(surface.data, first.repeat(2), self._with(point, np.array([low, high])))
        abscissa = np.atleast_2d(abscissa)[0]
        if not (gaps := _gaps(abscissa)).size:
            return None
        # Without bounds the search ends where evenly spaced elements would start to alias.
        gap = (gaps[len(gaps) // 2] + gaps[(len(gaps) - 1) // 2]) / 2
        limit, (start, stop) = pi / gap, sorted(0.0 if isnan(rate) else rate for rate in np.ravel(rates).tolist())
        if low < 0 < high and not start < 0 < stop:  # as for a period, whose rate is 1/T
            start, stop = (-inf, inf) if isinf(high - low) else (start, stop)
        if isinf(stop - start):
            start, stop = (
                min(-limit, stop - limit) if isinf(start) else start,
                max(limit, start + limit) if isinf(stop) else stop,
            )
            start = 0 if start < 0 < stop and not self._is_signed and isinf(low) else start
        step = max(turn / (abscissa.max() - abscissa.min()), (stop - start) / _MOST_VALUES / 16)
        return abscissa, gap, start, stop, max(int((stop - start) / step), 32)

    def fold(self, surface: Surface, rows: Array, found: Summits, start: Array) -> None:
        """Of the aliases that evenly spaced elements allow, take the one nearest to the start, or else to 0."""
        if self._abscissa is None:
            return
        abscissa, rate = self._abscissa(surface.data, rows, found.point)
        wanted = 0 if np.isnan(start).all() else np.nan_to_num(self._abscissa(surface.data, rows, start)[1])
        cycle = 2 * pi / _gaps(np.atleast_2d(abscissa)[0]).min(initial=np.inf)
        turns = np.round((rate - wanted) / cycle)
        if (moved := np.flatnonzero(np.abs(turns) > 0)).size:
            rows = rows[moved]
            trial = self.at(surface.data, rows, found.point[moved], (rate - turns * cycle)[moved, 0])
            is_same = surface.heights(rows, trial) >= found.height[moved] - 30 * found.noise[moved] - 1e-9
            is_same &= ((trial >= surface.low[rows]) & (trial <= surface.high[rows])).all(axis=1)
            found.point[moved[is_same]] = trial[is_same]

    def stride(self, surface: Surface, rows: Array, points: Array) -> tuple[Array, Array]:
        """A step from each point that is too short to pass over a peak, and how many times longer it may be if a phase
        makes up for the turn that all elements share."""

        def extremes(rows: Array, points: Array) -> list[Array]:
            speeds, zeros = np.atleast_2d(self._speed(surface.data, rows, points)[0]), np.zeros(len(rows))
            return [speeds.max(axis=1) + zeros, speeds.min(axis=1) + zeros]

        fastest, slowest = in_parts(extremes, surface.data.longest, rows, points)
        return 2 * _STEP / fastest, fastest / (fastest - slowest)

    def _with(self, point: Array, values: Array) -> Array:
        return np.where(np.arange(len(point)) == self.place, values[:, None], point)


def _gaps(abscissa: Array) -> Array:
    """Between neighbouring distinct values, from the least."""
    ordered = np.sort(abscissa, kind="stable")
    gaps = ordered[1:] - ordered[:-1]
    return np.sort(gaps[gaps > 0])


def _near_peaks(record: Array, rows: Array, band: Band) -> Array:
    """The rates around the highest peaks of each data set's periodogram."""
    spectra = (np.abs(band.sums(record[[row]] - record[row].mean())) for row in rows % len(record))
    found = [np.sort(highest_peaks(spectrum, _PEAKS)[0][0]) for spectrum in spectra]
    around = np.array(found)[:, :, None] + np.arange(-_AROUND, _AROUND + 1)
    return band.rates(np.clip(around, 0, band.count - 1).reshape(len(rows), -1))


def frequency_of(
    pieces: Sequence[Piece], name: str, unknowns: Sequence[str], ignored: Sequence[str]
) -> Frequency | None:
    for node, group in parts_of(pieces, [name]):
        if (angle := angle_of(node)) and (slope := derivative(angle, name)) and slope.symbols:
            owners = (piece.expr.symbols for piece in pieces if piece.group == group)
            records = sorted(s for s in frozenset().union(*owners) if s.endswith(INDEX) and s != INDEX)
            if (slope.indexed or name in slope.symbols) and angle.symbols.isdisjoint(ignored):
                return Frequency(node, group, name, unknowns, records if group else [])
    return None
