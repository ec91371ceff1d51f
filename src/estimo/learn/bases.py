"""The Fourier, radial and spline bases."""

from dataclasses import dataclass
from functools import partial
from typing import Any

import numpy as np

from estimo.errors import DataError
from estimo.inputs import Array, as_double, as_numbers, whole_number
from estimo.kernels.gram import DOUBLE_ROUNDING
from estimo.kernels.splines import b_splines
from estimo.learn.basis import Basis, Sample, require_few
from estimo.learn.placing import cell_means, distinct_quantiles
from estimo.lstsq.expansions import MOST_TERMS, Terms
from estimo.lstsq.scatter import norms


def _frozen(given: Any, name: str, most_axes: int, positive: bool = False) -> Any:
    """Finite real numbers as nested tuples, which compare and cannot change."""
    array, least = as_double(as_numbers(given, name)), 0.0 if positive else -np.inf
    if array.ndim > most_axes or array.dtype.kind == "c" or not all(least < value < np.inf for value in array.flat):
        raise DataError(f"{name} must hold finite{', positive' * positive} real numbers, not {given!r}.")
    return array.item() if not array.ndim else tuple(map(tuple, array.tolist()) if array.ndim > 1 else array.tolist())


def _count_or_places(given: Any, name: str, least: int, most_axes: int) -> Any:
    return whole_number(given, name, least, MOST_TERMS) if np.isscalar(given) else _frozen(given, name, most_axes)


def _by_column(values: Any, name: str, count: int) -> Array:
    if isinstance(values, tuple) and len(values) != count:
        raise DataError(
            f"{name} has {len(values)} values, but X has {count} numeric columns. Give one, or one for each."
        )
    return np.zeros(count) + values


def _real(block: Array) -> Array:
    if block.dtype.kind == "c":
        raise DataError("The basis of this fit needs X to be real.")
    return block


@dataclass(frozen=True)
class Fourier(Basis):
    """The cosines and sines of 2 pi k x / `period`, for k up to `harmonics`, in each column."""

    harmonics: int
    period: Any
    """One number, or one for each column."""

    def __post_init__(self) -> None:
        object.__setattr__(self, "harmonics", whole_number(self.harmonics, "harmonics", 0, MOST_TERMS // 2))
        object.__setattr__(self, "period", _frozen(self.period, "period", 1, positive=True))

    def expand(self, sample: Sample) -> Terms:
        inputs = sample.inputs
        sample.require_real(self)
        require_few(self, 2 * self.harmonics * inputs.count)
        periods, orders = _by_column(self.period, "period", inputs.count), range(1, self.harmonics + 1)
        tails = [f"*pi*{name}/{period:.10g})" for name, period in zip(inputs.names, periods.tolist(), strict=True)]
        names = [f"{wave}({2 * k}{tail}" for tail in tails for k in orders for wave in ("cos", "sin")]
        # The rounding of x is one of phase, which leaves a trace of a wave that the samples in truth miss.
        turns = np.abs(sample.glimpse()[0]).max(axis=0, initial=0) / periods
        blur = 2 * np.pi * (inputs.rounding * turns + DOUBLE_ROUNDING)[:, None] * np.arange(1, self.harmonics + 1)
        return Terms(names, partial(_waves, periods, 4 * blur), blur.repeat(2))


def _waves(periods: Array, blur: Array, block: Array) -> Array:
    out = np.empty((*blur.shape, 2, len(block)))
    for column, period, waves, traces in zip(_real(block).T, periods, out, blur, strict=True):
        power = first = np.exp(2j * np.pi / period * np.fmod(column, period))
        for pair in waves:
            pair[0], pair[1] = power.real, power.imag
            power = power * first
        waves[np.abs(waves) < (traces * (traces < 1e-6))[:, None, None]] = 0.0
    return out.reshape(2 * blur.size, len(block))


@dataclass(frozen=True)
class Radial(Basis):
    """Gaussian bumps exp(-|(x - centre) / width|^2 / 2).

    `centres` has a row for each, or is a number of them to spread over the data. `width` is one number, or one for
    each column. By default it is the distance between neighbouring centres, with each column in units of its spread.
    """

    centres: Any
    width: Any = None

    def __post_init__(self) -> None:
        object.__setattr__(self, "centres", _count_or_places(self.centres, "centres", 1, 2))
        if self.width is not None:
            object.__setattr__(self, "width", _frozen(self.width, "width", 1, positive=True))

    @property
    def adapts(self) -> bool:
        return isinstance(self.centres, int) or self.width is None

    def expand(self, sample: Sample) -> Terms:
        count = sample.inputs.count
        sample.require_real(self)
        if self.adapts:
            rows, low, high = sample.extent(self)
            mean = sample.total(lambda x: ((x - low) / rows).sum(axis=0))
            spread = norms(np.transpose(sample.total(lambda x: [norms((x - low - mean).T)]))) / rows**0.5
            spread[spread == 0] = 1.0
        if not isinstance(self.centres, int):
            centres = np.array(self.centres)[:, None] if np.ndim(self.centres) == 1 else np.array(self.centres)
            require_few(self, len(centres))
            if centres.shape[1] != count or not len(centres):
                raise DataError(
                    f"centres must have a row for each centre and {count} columns, not shape {centres.shape}."
                )
        elif count == 1 < self.centres:
            centres = np.linspace(low, high, self.centres)
        else:
            centres = low + spread * cell_means(sample, low, spread, mean / spread, self.centres)
        if self.width is None:
            gaps = [np.linalg.norm((centres - centre) / spread, axis=1) for centre in centres]
            widths = spread * np.mean([gap[gap > 0].min() if gap.any() else 1.0 for gap in gaps])
        else:
            widths = _by_column(self.width, "width", count)
        names = [f"bump({', '.join(f'{value:.10g}' for value in centre)})" for centre in centres.tolist()]
        return Terms(names, partial(_bumps, centres, widths), DOUBLE_ROUNDING)


def _bumps(centres: Array, widths: Array, block: Array) -> Array:
    out = np.zeros((len(centres), len(block)))
    for column, places, width in zip(_real(block).T, centres.T, widths, strict=True):
        distances = np.ascontiguousarray(column) - places[:, None]
        distances *= 0.5**0.5 / width
        out -= np.square(distances, out=distances)
    return np.exp(out, out=out)


@dataclass(frozen=True)
class Spline(Basis):
    """B-splines in each column: polynomials of some `degree` that join smoothly at the knots.

    `knots` are the inner ones, or a number of them to set at equally spaced quantiles of the distinct values.
    Beyond the data, the outermost polynomials carry on.
    """

    knots: Any
    degree: int = 3

    def __post_init__(self) -> None:
        object.__setattr__(self, "knots", _count_or_places(self.knots, "knots", 0, 1))
        object.__setattr__(self, "degree", whole_number(self.degree, "The degree", 0, 20))

    @property
    def adapts(self) -> bool:
        return True

    def expand(self, sample: Sample) -> Terms:
        (rows, lows, highs), degree, names, pieces = sample.extent(self), self.degree, list[str](), []
        size = (self.knots if isinstance(self.knots, int) else len(self.knots)) + degree + 1
        require_few(self, size * sample.inputs.count)
        for j, (name, low, high) in enumerate(zip(sample.inputs.names, lows, highs, strict=True)):
            if isinstance(self.knots, int):
                (distinct, places), needed = distinct_quantiles(sample, j, rows, self.knots + 2), max(size, 2)
            else:
                distinct, places, needed = 1 + (low < high), np.r_[low, np.sort(self.knots), high], 2
            if distinct < needed:
                raise DataError(
                    f"Column {name} has {distinct} distinct values: too few for {size} B-splines. "
                    "Use fewer knots or a lower degree."
                )
            if len(outside := (inner := places[1:-1])[(inner <= low) | (inner >= high)]):
                raise DataError(
                    f"The knot {outside[0]:g} is not inside column {name}, which runs from {low:g} to {high:g}."
                )
            # The B-splines of a column sum to 1, so the first is left out where something else is the constant.
            first = int(sample.has_constant or j > 0)
            pieces.append((np.r_[[low] * (degree + 1), inner, [high] * (degree + 1)], first))
            names += [f"B{k}({name})" for k in range(first, size)]
        return Terms(names, partial(_b_splines, pieces, degree), sample.inputs.rounding.max())


def _b_splines(pieces: list[tuple[Array, int]], degree: int, block: Array) -> Array:
    parts = []
    for column, (knots, first) in zip(_real(block).T, pieces, strict=True):
        out = np.zeros((len(knots) - degree - 1, len(block)))
        b_splines(np.array(column), np.array(knots), np.empty(degree + 1), out)
        parts.append(out[first:])
    return parts[0] if len(parts) == 1 else np.vstack(parts)
