"""Fourier sums at evenly spaced rates, over elements that lie anywhere, and the peaks of a scan."""

from math import ceil, floor, pi
from typing import Any

import numpy as np

from estimo.inputs import Array
from estimo.lazy import LazyModule

_kernels = LazyModule("estimo.kernels.tones")
_QUICK = 72, 75, 80, 81, 90, 96, 100, 108, 120, 125, 135, 144
_SLACK = 1e-3
"""The angle by which an element may be off its place on a lattice."""


def quick_size(least: float) -> int:
    """The next even size whose FFT is quick."""
    twos = 2 ** max(int(least / _QUICK[0]).bit_length() - 1, 1)
    return twos * next(size for size in _QUICK if size * twos >= least)


class Band:
    """At least about `count` rates between `start` and `stop`. Most elements lie some `gap` from the next."""

    def __init__(self, abscissa: Array, gap: float, start: float, stop: float, count: int) -> None:
        self.origin, self.step, self.count = abscissa.min(), (stop - start) / count, count
        self._offsets, self._first, self._cells = abscissa - self.origin, start / self.step + 0.5, None
        self.span = self._offsets.max()
        gap = self.span / np.rint(self.span / gap)
        cells, size = np.rint(self._offsets / gap), 2 * pi / (self.step * gap)
        if 32 < size < 16 * count and np.abs(cells * gap - self._offsets).max() * max(-start, stop) < _SLACK:
            self._size, self._cells = quick_size(size), cells.astype(np.intp)
            self._is_in_order = not np.count_nonzero(cells != np.arange(len(cells)))
            self.step = 2 * pi / (self._size * gap)
            self._first = floor(start / self.step + 1e-3) + 1
            self.count = ceil(stop / self.step - 1e-3) - self._first

    def rates(self, places: Any) -> Array:
        return (self._first + places) * self.step

    def sums(self, signals: Array, harmonic: int = 1) -> Array:
        """Of each row times exp(-i harmonic rate (abscissa - origin)), for each rate. The harmonic is 1 or 2."""
        if self._cells is None:
            return self._uneven(signals, harmonic * self._offsets)
        if signals.dtype == complex and not signals.imag.any():
            signals = signals.real
        if signals.dtype == complex and not signals.real.any():  # as for a sine, whose real FFT takes half the time
            return 1j * self.sums(signals.imag, harmonic)
        size, first = self._size // harmonic, int(self._first)
        if not self._is_in_order or len(self._cells) > size:
            binned = np.zeros((len(signals), size), signals.dtype)
            np.add.at(binned.reshape(-1), (self._cells % size + size * np.arange(len(signals))[:, None]), signals)
            signals = binned
        lines = np.fft.fft(signals, size) if signals.dtype == complex else np.fft.rfft(signals, size)
        if first < 0 or first + self.count > lines.shape[1]:
            lines = np.hstack([lines, lines[:, size - lines.shape[1] : 0 : -1].conj()])
        if first < 0 or first + self.count > size:
            return lines.take(np.arange(first, first + self.count) % size, axis=1)
        return np.ascontiguousarray(lines[:, first : first + self.count])

    def _uneven(self, signals: Array, offsets: Array) -> Array:
        """Each element is smeared over even cells as a bell, whose own transform is then divided out."""
        size, half, bend = quick_size(2 * self.count), self.count // 2, _kernels.BEND
        turned = np.ascontiguousarray(signals * np.exp(-1j * self.rates(half) * offsets))
        grid = np.zeros((len(signals), size), complex)
        _kernels.spread(turned, offsets * (self.step * size / (2 * pi)) % size, grid)
        np.fft.fft(grid, out=grid)
        lines = np.hstack([grid[:, -half:], grid[:, : self.count - half]])
        lines *= np.exp(np.square(np.arange(-half, self.count - half) * (pi / size)) / bend) * (bend / pi) ** 0.5
        return lines


def highest_peaks(heights: Array, count: int) -> tuple[Array, Array]:
    """The places and the heights of each row's highest peaks, in order. Minus infinity makes up the `count`."""
    is_peak = heights > -np.inf
    is_peak[:, 1:] &= heights[:, 1:] > heights[:, :-1]
    is_peak[:, :-1] &= heights[:, :-1] >= heights[:, 1:]
    if len(heights) == 1 and len(places := is_peak[0].nonzero()[0]) > count:  # few of a long scan's points are peaks
        depths = -heights[:, places]
    else:
        places, depths = np.arange(heights.shape[1]), np.where(is_peak, -heights, np.inf)
    best, each = depths.argpartition(count)[:, :count], np.arange(len(heights))[:, None]
    best = best[each, depths[each, best].argsort()]
    return places[best], -depths[each, best]
