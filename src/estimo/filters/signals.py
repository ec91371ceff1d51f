"""What a filter's input means, and checks on signals and settings."""

from collections.abc import Sequence
from math import inf
from typing import Any, NamedTuple

import numpy as np

from estimo.errors import DataError
from estimo.inputs import Array, as_numbers, whole_number
from estimo.kernels.adaptive import LARGEST, largest_part
from estimo.results import show

MOST_WEIGHTS = 2**22
MOST_DENSE = 4096
"""The most weights of a filter that needs a matrix of their number squared."""
REAL, COMPLEX = np.dtype(float), np.dtype(complex)


class Layout(NamedTuple):
    """The shape of a filter. Its weights are flat inside: lag by lag, and channel by channel within a lag."""

    taps: int
    channels: int | None

    @classmethod
    def of(cls, taps: Any, channels: Any, most: int = MOST_WEIGHTS) -> "Layout":
        channels = None if channels is None else whole_number(channels, "channels", 1, most)
        return cls(whole_number(taps, "taps", 1, most // (channels or 1)), channels)

    @property
    def width(self) -> int:
        return self.taps * (self.channels or 1)

    @property
    def shape(self) -> tuple[int, ...]:
        return (self.taps,) if self.channels is None else (self.taps, self.channels)

    def holds_rows(self, x: Array) -> bool:
        return self.channels is None and x.ndim == 2

    def input(self, x: Any) -> Array:
        """x as a signal, as a column for each channel, or as regressor rows."""
        x = as_numbers(x, "x")
        if self.channels is None:
            if x.ndim == 1 or x.shape[1:] == self.shape:
                return x
            if x.shape[1:] == (1,):  # as a table of one column is
                return x[:, 0]
            advice = f" If its columns are input channels, pass channels={x.shape[1]}." if x.ndim == 2 else ""
            raise DataError(
                f"x has shape {x.shape}, but must be a signal or have one row of {self.taps} regressors for each "
                f"sample.{advice}"
            )
        if x.shape[1:] == (self.channels,) or (x.ndim == 1 and (self.channels == 1 or not len(x))):
            return x.reshape(len(x), self.channels)
        raise DataError(f"x has shape {x.shape}, but must have a row for each sample and {self.channels} channels.")

    def pair(self, x: Any, d: Any) -> tuple[Array, Array]:
        """The input and the desired signal."""
        x, d = self.input(x), as_numbers(d, "d")
        if d.shape[1:] == (1,):
            d = d[:, 0]
        if d.ndim != 1:
            raise DataError(f"d has shape {d.shape}, but must be one signal. Use a filter for each desired signal.")
        if len(x) != len(d):
            raise DataError(f"x has {len(x)} samples and d has {len(d)}. They must be equally long.")
        return x, d


def working_type(*arrays: Array) -> np.dtype[Any]:
    for array in arrays:
        if array.dtype.kind == "c":
            return COMPLEX
    return REAL


def output_type(kind: np.dtype[Any], *signals: Array) -> np.dtype[Any]:
    """`kind`, in single precision if all the signals are."""
    for signal in signals:
        if signal.dtype.char not in "efF":
            return kind
    return np.dtype(np.complex64 if kind == COMPLEX else np.float32)


def checked_peak(values: Array, name: str, start: int = 0) -> float:
    """The largest part of contiguous float64 or complex128 values. An unusable one is refused by its index."""
    if (peak := largest_part(values)) <= LARGEST:
        return peak
    place = np.argwhere(~(np.maximum(np.abs(values.real), np.abs(values.imag)) <= LARGEST))[0]
    value = values[tuple(place)]
    place[0] += start
    where = f"{name}[{', '.join(map(str, place))}]"
    if np.isfinite(value):
        raise DataError(f"{where} is {show(value)}, beyond the limit of {LARGEST:g}. Rescale the signal.")
    raise DataError(f"{where} is {'NaN' if np.isnan(value) else 'infinite'}. Fill in or remove that sample.")


def refuse_faint(peak: float, name: str) -> None:
    if 0 < peak < 1 / LARGEST:
        raise DataError(f"All of {name} is under {1 / LARGEST:g}, too small to be squared. Rescale the signal.")


def as_setting(
    value: Any, name: str, meaning: str = "a positive number", below: float = inf, zero: bool = False
) -> float:
    """A real number between 0 and `below`."""
    array = as_numbers(value, name)
    if array.ndim or array.dtype.kind == "c" or not (0 < array < below or (zero and array == 0)):
        raise DataError(f"{name} must be {meaning}, not {value!r}.")
    return float(array)


def whole_signal(values: Array, name: str, kind: np.dtype[Any]) -> tuple[Array, float]:
    """A record as checked, contiguous values of this type, and its largest part."""
    values = np.ascontiguousarray(values, kind)
    refuse_faint(peak := checked_peak(values, name), name)
    return values, peak


def stretches(signals: Sequence[Array], start: int, length: int, kind: np.dtype[Any]) -> Array:
    """A row for each signal, from `start` on, with zeros where that lies outside the record."""
    rows, lead = np.zeros((len(signals), length), kind), max(-start, 0)
    for row, signal in zip(rows, signals, strict=True):
        values = signal[start + lead : start + length]
        row[lead : lead + len(values)] = values
    return rows


def transforms(kind: np.dtype[Any]) -> tuple[Any, Any]:
    """The FFT for signals of this type, and its inverse."""
    return (np.fft.fft, np.fft.ifft) if kind == COMPLEX else (np.fft.rfft, np.fft.irfft)
