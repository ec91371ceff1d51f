"""The outputs and inputs of a fit, and the rows that it can use."""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, replace
from itertools import accumulate, pairwise
from typing import Any, TypeAlias

import numpy as np

from estimo.errors import DataError
from estimo.inputs import Array, as_numbers
from estimo.lazy import cached
from estimo.lstsq.gram import Gram
from estimo.lstsq.lagged import Term, lagged_gram
from estimo.lstsq.runs import covered, nonempty, usable_runs
from estimo.parts.base import R
from estimo.sysid.channels import Channels, Signature, read_channels, require_aligned, require_unbroken

Like: TypeAlias = tuple[Signature, Signature | None]
"""The signatures of a model's y and u."""


def checked_step(offset: Any, dt: Any) -> float:
    if not isinstance(offset, bool | np.bool_):
        raise DataError(f"offset must be True, to estimate one, or False, not {offset!r}.")
    if type(dt) is float and 0 < dt < np.inf:
        return dt
    step = as_numbers(dt, "dt")
    if step.ndim or step.dtype.kind not in "iuf" or not 0 < step < np.inf:
        raise DataError(f"dt, the time between samples, must be a positive number, not {dt!r}.")
    return float(step)


@dataclass
class Record:
    """The data of a fit. `signals` are the outputs, then the inputs. `bounds` are each experiment's start and stop."""

    y: Channels
    u: Channels | None
    offset: bool
    dt: float
    signals: list[Array]
    bounds: Array
    is_in_parts = False
    start = 0
    """Where the record is a window on a longer one, the place of its first sample in that."""

    @classmethod
    def read(cls, y: Any, u: Any, offset: Any, dt: Any, like: Like | None = None) -> "Record":
        step = checked_step(offset, dt)
        if like and (u is None) != (like[1] is None):
            raise DataError("The model has an input: give u." if like[1] else "The model has no input: leave u out.")
        outputs = read_channels(y, "y", like[0] if like else None)
        inputs = None if u is None else read_channels(u, "u", like[1] if like else None)
        if inputs:
            require_aligned(outputs, inputs, "u")
        bounds = np.array(list(pairwise(accumulate(outputs.lengths, initial=0))), np.intp)
        # To iterate over an array ends in an exception, which takes longer than all the rest.
        signals = [side.values[j] for side in (outputs, inputs) if side for j in range(len(side.names))]
        record = cls(outputs, inputs, bool(offset), step, signals, bounds)
        if not like:
            record.require_movement()
        return record

    def require_movement(self) -> None:
        for channels in self.sides():
            for name, low, high in zip(channels.names, channels.lows, channels.highs, strict=True):
                if low != low:
                    raise DataError(f"Every sample of {name} is missing (NaN).")
                if high - low <= 8 * channels.rounding * abs(high) and self.samples > 1:
                    if channels is self.y:
                        raise DataError(f"The output {name} is constant, so there is nothing to identify.")
                    raise DataError(
                        f"The input {name} is constant, so it does not excite the system. Record a varying input; "
                        "for a step, include samples from before it."
                    )

    def sides(self) -> Iterator[Channels]:
        return filter(None, (self.y, self.u))

    @cached
    def signatures(self) -> Like:
        return self.y.signature, self.u.signature if self.u else None

    @property
    def outputs(self) -> int:
        return len(self.y.names)

    @property
    def inputs(self) -> int:
        return len(self.signals) - self.outputs

    @property
    def names(self) -> tuple[str, ...]:
        return self.y.names + (self.u.names if self.u else ())

    @property
    def length(self) -> int:
        return len(self.signals[0])

    @property
    def samples(self) -> int:
        return sum(stop - start for start, stop in self.bounds.tolist())

    def rounding(self, signal: int) -> float:
        """The relative precision of a signal as it was given."""
        return (self.u if self.u and signal >= self.outputs else self.y).rounding

    @cached
    def resolution(self) -> Array:
        """For each output, the size of an error that is only the rounding of the data, in its units."""
        levels, scales = self.frame
        shares = np.array([self.rounding(j) for j in range(len(levels))]) * (1 + np.abs(levels) / scales)
        return scales[: self.outputs] * (1e-12 + 8 * (shares[: self.outputs] + min(shares[self.outputs :].sum(), 1e-7)))

    @property
    def gapped(self) -> bool:
        return self.y.gapped or bool(self.u and self.u.gapped)

    @cached
    def missing(self) -> list[Array]:
        """For each signal the times of its gaps, or nothing if none has any."""
        if not self.gapped:
            return []
        inside = covered(self.bounds, self.length)
        times = [np.flatnonzero(np.isnan(signal) & inside) for signal in self.signals]
        return times if any(map(len, times)) else []

    def require_unbroken(self, structure: str) -> None:
        for channels in self.sides() if self.missing else ():
            require_unbroken(channels, f"{structure} takes no gaps: give the stretches between them as experiments.")

    def within(self, bounds: Array) -> "Record":
        """The same signals, with these stretches as the experiments."""
        return replace(self, bounds=nonempty(bounds))

    def runs(self, terms: Sequence[Term], first: int = 0) -> Array:
        """The runs of rows at which every term is on record."""
        return usable_runs(self.bounds, max(first, *[lag for _, lag in terms]), self.missing, terms)

    @cached
    def core(self) -> slice:
        """The samples that count in a sum. Those around them in a window are only its neighbours'."""
        return slice(0, self.length)

    def owned(self, runs: Array) -> Array:
        """What the core holds of some runs."""
        return runs

    def total(self, work: Callable[["Record"], R], before: int = 0, after: int = 0, stop: int | None = None) -> R:
        """The merged sums of `work` over windows that overlap by so many samples, at least up to the sample `stop`."""
        return work(self)

    def gram(self, terms: Sequence[Term], runs: Array | None = None) -> Gram:
        runs = self.owned(self.runs(terms) if runs is None else runs)
        if not len(runs):
            return Gram.empty(np.zeros(len(terms)))
        if self.rounding(0) == self.rounding(self.outputs):
            return lagged_gram(self.signals, terms, runs, self.rounding(0))
        return lagged_gram(self.signals, terms, runs, np.array([self.rounding(signal) for signal, _ in terms]))

    def means(self) -> Array:
        mean = np.nanmean if self.gapped else np.ndarray.mean
        return np.array([mean(signal) for signal in self.signals])

    def centred_means(self) -> Array:
        """Those of `centred`."""
        return self.centred.mean(axis=1)

    @cached
    def frame(self) -> tuple[Array, Array]:
        """Each signal's level, which is 0 without an offset, and a power of two near its largest distance from that."""
        lows, highs = (np.concatenate([getattr(side, end) for side in self.sides()]) for end in ("lows", "highs"))
        levels = self.means() if self.offset else np.zeros(len(lows))
        return levels, np.ldexp(1.0, np.frexp(np.maximum(highs - levels, levels - lows))[1])

    @cached
    def centred(self) -> Array:
        """The signals as rows, in that frame, with zeros in their gaps."""
        rows = np.empty((len(self.signals), self.length))
        for row, signal, level, scale in zip(rows, self.signals, *self.frame, strict=True):
            np.subtract(signal, level, out=row)
            row *= 1 / scale
        return np.nan_to_num(rows, copy=False) if self.gapped else rows
