"""What a page keeps of signals of any length."""

from collections.abc import Sequence
from typing import Any, Self

import numpy as np

from estimo.inputs import Array

_BINS, _HEAD, _SEGMENT, _LAGS, _CHUNK = 1024, 4096, 1024, 40, 2**16


class Signals:
    """Gathers blocks of named signals in bounded space: their envelope, power, spectrum and autocorrelation.

    A block has a column for each name. Values that are not finite are gaps. The envelope is of the real parts.
    """

    def __init__(self, names: Sequence[str], spectra: bool = False, lags: bool = False) -> None:
        self.names, self.length, self.is_complex = list(names), 0, False
        self._wants, width = (spectra, lags), len(self.names)
        self.head = self._tail = np.empty((width, 0))
        self.starts = np.empty(0, np.int64)
        """The first sample of each stretch."""
        self.low = self.high = self._counts = self._sums = self._squares = np.empty((width, 0))
        self._unit = np.full((width, 1), np.finfo(float).tiny)  # sums are in this unit, lest squares overflow
        self._products, self._segments = np.zeros((width, _LAGS + 1)), 0
        self._spectra = np.zeros((width, _SEGMENT))

    def add(self, block: Any) -> None:
        """Take the next samples."""
        block = np.asarray(block).reshape(len(block), len(self.names))
        for start in range(0, len(block), _CHUNK):
            part = Signals(self.names, *self._wants)
            part._measure(block[start : start + _CHUNK].T, _stretch(self.length + len(block) - start))
            self.merge(part)

    def _measure(self, values: Array, stretch: int) -> None:
        self.length, self.is_complex = values.shape[1], values.dtype.kind == "c"
        values = np.array(values, complex if self.is_complex else float, order="C")
        values[gaps := ~np.isfinite(values)] = np.nan
        self.head, self._tail = values[:, :_HEAD].copy(), values[:, -_LAGS:].copy()
        self.starts = np.arange(0, self.length, stretch)
        self.low, self.high = (end.reduceat(values.real, self.starts, axis=1) for end in (np.fmin, np.fmax))
        values[gaps] = 0
        self._unit = np.maximum(np.abs(values).max(axis=1, keepdims=True), self._unit)
        values /= self._unit
        self._counts, self._sums, self._squares = (
            np.add.reduceat(part, self.starts, axis=1, dtype=float)
            for part in (~gaps, values.real, np.abs(values) ** 2)
        )
        if self._wants[0]:
            self._spectra, self._segments = _periodograms(values, _SEGMENT)
        if self._wants[1]:
            self._products = _lag_products(values)

    def merge(self, later: "Signals") -> Self:
        """Take the samples that another has gathered, which follow these."""
        unit = np.maximum(self._unit, later._unit)
        old, new = self._unit / unit, later._unit / unit
        self._spectra = self._spectra * old**2 + later._spectra * new**2
        self._products = self._products * old**2 + later._products * new**2
        if self._wants[1]:
            before, after = np.nan_to_num(self._tail) / unit, np.nan_to_num(later.head[:, :_LAGS]) / unit
            self._products += _lag_products(np.hstack([before, after])) - _lag_products(before) - _lag_products(after)
        starts = np.concatenate([self.starts, later.starts + self.length])
        self.length, self._segments = self.length + later.length, self._segments + later._segments
        self.is_complex, self._unit = self.is_complex or later.is_complex, unit
        self.head = np.hstack([self.head, later.head[:, : _HEAD - self.head.shape[1]]])
        self._tail = np.hstack([self._tail, later._tail])[:, -_LAGS:]
        firsts = np.unique(starts // _stretch(self.length), return_index=True)[1]

        def joined(how: np.ufunc, *parts: Array) -> Array:
            return how.reduceat(np.hstack(parts), firsts, axis=1)

        self.starts, self._counts = starts[firsts], joined(np.add, self._counts, later._counts)
        self.low, self.high = joined(np.fmin, self.low, later.low), joined(np.fmax, self.high, later.high)
        self._sums = joined(np.add, self._sums * old, later._sums * new)
        self._squares = joined(np.add, self._squares * old**2, later._squares * new**2)
        return self

    def outline(self, column: int) -> tuple[Array, Array]:
        """Sample numbers and values that look like the whole signal, with every spike."""
        if self.length <= _HEAD:
            return np.arange(self.length), self.head[column].real
        return self.starts.repeat(2), np.column_stack([self.low[column], self.high[column]]).ravel()

    def summary(self) -> Array:
        """For each signal: the number of values, the least, the mean, the greatest and the root mean square."""
        counts, unit = self._counts.sum(axis=1), self._unit[:, 0]
        with np.errstate(invalid="ignore"):
            mean, rms = self._sums.sum(axis=1) / counts * unit, np.sqrt(self._squares.sum(axis=1) / counts) * unit
        low, high = np.fmin.reduce(self.low, 1, initial=np.nan), np.fmax.reduce(self.high, 1, initial=np.nan)
        return np.column_stack([counts, low, mean, high, rms])

    def decibels(self, parts: int) -> tuple[Array, Array]:
        """The edges of at most so many stretches, and the power of each signal in each."""
        firsts = np.unique(self.starts * parts // self.length, return_index=True)[1]
        squares, counts = (np.add.reduceat(part, firsts, axis=1) for part in (self._squares, self._counts))
        with np.errstate(all="ignore"):
            return np.append(self.starts[firsts], self.length), self._in_decibels(squares / counts)

    def spectra(self) -> tuple[Array, Array]:
        """Frequencies in cycles per sample, and Welch's two-sided power density of each signal there, in dB."""
        sums, count = self._spectra, self._segments
        if self.length <= _HEAD or not count:
            size = max(self.head.shape[1] // 8, min(self.head.shape[1], 16))
            sums, count = _periodograms(np.nan_to_num(self.head) / self._unit, size)
        frequencies = np.fft.fftfreq(sums.shape[1])
        shown = np.argsort(frequencies) if self.is_complex else np.flatnonzero(frequencies >= 0)
        return frequencies[shown], self._in_decibels(sums[:, shown] / count)

    def autocorrelation(self) -> Array:
        """About zero, by signal and by lag from 1."""
        reach = min(_LAGS, max(self.length // 4, 1))
        return self._products[:, 1 : reach + 1] / np.maximum(self._products[:, :1], np.finfo(float).tiny)

    def _in_decibels(self, powers: Array) -> Array:
        with np.errstate(divide="ignore"):
            return 10 * np.log10(powers) + 20 * np.log10(self._unit)


def _stretch(length: int) -> int:
    """A power of two, so that stretches nest as the signal grows."""
    return 1 << (max(length - 1, 0) // _BINS).bit_length()


def _periodograms(values: Array, size: int) -> tuple[Array, int]:
    """Their sum over whole segments, and the number of those."""
    count, window = values.shape[1] // size, np.hanning(size + 2)[1:-1]
    segments = values[:, : count * size].reshape(len(values), count, size) * (window / np.linalg.norm(window))
    if values.dtype.kind == "c":
        return np.sum(np.abs(np.fft.fft(segments)) ** 2, axis=1), count
    half = np.sum(np.abs(np.fft.rfft(segments)) ** 2, axis=1)
    return np.hstack([half, half[:, (size - 1) // 2 : 0 : -1]]), count


def _lag_products(values: Array) -> Array:
    lags, length = range(_LAGS + 1), values.shape[1]
    return np.array([np.vecdot(values[:, : max(length - lag, 0)], values[:, lag:]).real for lag in lags]).T
