"""The one interface of the adaptive filters."""

from abc import ABC, abstractmethod
from functools import partial
from math import inf
from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np

from estimo.errors import DataError
from estimo.filters.outputs import Filtered
from estimo.filters.signals import Layout, checked_peak, output_type, refuse_faint, working_type
from estimo.inputs import Array, as_numbers
from estimo.kernels.adaptive import (
    CHANNELS,
    LINE,
    PADDING,
    PERIOD,
    ROW,
    SAMPLES,
    WEIGHTS,
    WIDTH,
    largest_part,
    location_of,
)
from estimo.kernels.compiling import direct

if TYPE_CHECKING:
    from estimo.filters.theory import Modes, Theory

_CHUNK = 2**15
"""The values of x that are converted and checked at a time."""
_FEW, _LEAST_GAIN = 4, 1e-305
_new_tuple, _ndarray = tuple.__new__, np.ndarray


class Sample(NamedTuple):
    """What one step gives."""

    output: Any
    error: Any


def pitch_for(width: int) -> int:
    """The length of the rows of a state: whole vectors, one to spare, and so room for its 16 single numbers."""
    return (-(-width // PADDING) + 1) * PADDING


def _aligned(matrix: Array, kind: np.dtype[Any] | None = None) -> Array:
    """A copy whose rows start on cache lines."""
    kind = kind or matrix.dtype
    size = matrix.size * kind.itemsize
    room = np.empty(size + 64, np.uint8)
    copy = room[-room.ctypes.data % 64 :][:size].view(kind).reshape(matrix.shape)
    copy[:] = matrix
    return copy


class AdaptiveFilter(ABC):
    """A filter that learns as it runs. Its whole state is two matrices, laid out in `estimo.kernels.adaptive`."""

    _signals: tuple[str, ...] | None = None
    """The columns of its inputs and of d, if it was run over a file."""

    def __init__(self, layout: Layout, rows: tuple[int, int], period: int, least_pitch: int = 0) -> None:
        pitch = pitch_for(max(layout.width, least_pitch))
        self._layout = layout
        self._adopt(*(_aligned(np.zeros((count, pitch))) for count in rows))
        self._reals[0, [WIDTH, PERIOD]] = layout.width, period

    def _adopt(self, vectors: Array, reals: Array) -> None:
        self._vectors, self._reals = vectors, reals

    def _hold_as(self, kind: np.dtype[Any]) -> None:
        if kind != self._vectors.dtype:
            self._adopt(_aligned(self._vectors, kind), self._reals)

    def __getstate__(self) -> dict[str, Any]:
        return {"layout": tuple(self._layout), "vectors": self._vectors, "reals": self._reals, "of": self._signals}

    def __setstate__(self, state: dict[str, Any]) -> None:
        self._layout, self._signals = Layout(*state["layout"]), state.get("of")
        self._adopt(_aligned(state["vectors"]), _aligned(state["reals"]))

    @property
    def taps(self) -> int:
        """The number of weights for each channel."""
        return self._layout.taps

    @property
    def channels(self) -> int | None:
        """The number of input signals, or None if x is one signal or regressor rows."""
        return self._layout.channels

    @property
    def samples(self) -> int:
        """How many samples the filter has taken."""
        return int(self._reals[0, SAMPLES])

    @property
    def weights(self) -> Array:
        """A copy of the present weights, newest sample first, with a column for each channel if there are channels."""
        return self._vectors[WEIGHTS, : self._layout.width].reshape(self._layout.shape).copy()

    def _recent(self) -> Array:
        """The inputs that the next output still depends on, oldest first, with a column for each channel."""
        return self._vectors[LINE, : self._layout.width].reshape(self.taps, -1)[-2::-1].copy()

    @abstractmethod
    def _settings(self) -> dict[str, Any]:
        """The arguments of the constructor, besides the shape."""

    @abstractmethod
    def _adapt(self, x: Array, output: Array, error: Array, history: Array) -> int:
        """Take a checked chunk, whose desired signal is in `error`. Returns the number of samples that went well."""

    @abstractmethod
    def _predict(self, modes: "Modes") -> "Theory": ...

    def _failure(self, x: Array, sample: str) -> DataError:
        return DataError(f"The weights leave the range of float64 by {sample}. Rescale x or d.")

    def __repr__(self) -> str:
        settings = {"taps": self.taps, **self._settings(), "channels": self.channels}
        listed = ", ".join(f"{name}={value!r}" for name, value in settings.items() if value is not None)
        return f"{type(self).__name__}({listed}) after {self.samples} samples"

    def run(self, x: Any, d: Any, history: bool = False) -> Filtered:
        """Filter a block, adapting towards d. The state carries on to the next call, unless this one is refused.

        With `history`, the result also holds the weights after each sample.
        """
        x, d = self._layout.pair(x, d)
        saved, kind = (self._vectors.copy(), self._reals.copy()), working_type(x, d, self._vectors)
        try:
            if len(x):
                self._hold_as(kind)
            return self._run(x, d, kind, history)
        except BaseException:
            self._adopt(*map(_aligned, saved))
            raise

    def _run(self, x: Array, d: Array, kind: np.dtype[Any], recording: bool) -> Filtered:
        both = np.empty((2, len(d)), output_type(kind, x, d))
        history = np.empty((len(d) if recording else 0, self._layout.width), kind)
        length, peak, peak_d = max(_CHUNK // (x.shape[1] if x.ndim == 2 else 1), 64), 0.0, 0.0
        earlier = self.samples
        scratch = None if both.dtype == kind else np.empty((2, min(length, len(d))), kind)
        for start in range(0, len(d), length):
            span = slice(start, start + length)
            chunk = np.ascontiguousarray(x[span], kind)
            results = both[:, span] if scratch is None else scratch[:, : len(chunk)]
            results[1] = d[span]
            peak = max(peak, checked_peak(chunk, "x", start))
            peak_d = max(peak_d, checked_peak(results[1], "d", start))
            done = self._adapt(chunk, results[0], results[1], history[span])
            if done < len(chunk) or not largest_part(self._vectors[WEIGHTS]) < inf:
                index = start + min(done, len(chunk) - 1)
                raise self._failure(x, f"sample {earlier + index}" + f" (index {index} of this block)" * bool(earlier))
            if scratch is not None:
                both[:, span] = results
        if len(d) > _FEW and not earlier:  # later, a faint block is only a pause
            refuse_faint(peak, "x")
            if 0 < peak_d < peak * peak * _LEAST_GAIN:
                raise DataError("d is so small beside x that the updates underflow. Rescale x or d.")
        return Filtered(
            type(self).__name__, both[0], both[1], history.reshape(-1, *self._layout.shape) if recording else None
        )

    def step(self, x: Any, d: Any) -> Sample:
        """Take one sample: a number for the delay line, a value for each channel, or a regressor row."""
        return self._step_by_run(x, d)

    def _step_by_run(self, x: Any, d: Any) -> Sample:
        x, d = as_numbers(x, "x"), as_numbers(d, "d")
        if d.ndim:
            raise DataError(f"step takes one sample, but d has shape {d.shape}. Use run for a block.")
        result = self.run(x[None], d[None])
        return Sample(result.output[0].item(), result.error[0].item())

    def theory(self, x: Any, d: Any = None) -> "Theory":
        """The largest stable step, misadjustment and learning curve that theory predicts for these settings.

        Give signals like those to come, or a Wiener filter alone. Without d, errors are relative to the least one.
        """
        from estimo.filters.theory import Modes

        return self._predict(Modes(x, d, self._layout))


class CompiledFilter(AdaptiveFilter):
    """A filter whose kernels take a regressor for each sample."""

    _kernels: Any

    def _adopt(self, vectors: Array, reals: Array) -> None:
        super()._adopt(vectors, reals)
        self._stepping: tuple[Any, ...] | None = None

    def _prepare_steps(self) -> tuple[Any, ...]:
        """All that `step` needs, since looking it up would be most of a step's time."""
        vectors, channels = self._vectors, self.channels
        number, inbox = type(vectors.item(0)), vectors[ROW, : channels or self.taps]
        scalars = {float, int, np.float64, np.float32, np.int16, np.int32, np.int64}
        scalars |= {complex, np.complex128, np.complex64} if number is complex else set()
        kernel = partial(direct(self._kernels.step, vectors, self._reals, 0, number()), vectors, self._reals)
        single = scalars if channels in (None, 1) else set()
        self._stepping = kernel, number, scalars, single, inbox, inbox.shape, channels or 0
        return self._stepping

    def _adapt(self, x: Array, output: Array, error: Array, history: Array) -> int:
        width, size = self._layout.width, x.size
        values = np.empty(size + width + PADDING, x.dtype)
        values[size:] = self._vectors[LINE, : width + PADDING]
        if rows := self._layout.holds_rows(x):
            values[:size], first, stride = x.ravel(), 0, width
        else:  # newest first, so that each regressor lies in the order of the weights
            channels = size // len(x)
            values[:size].reshape(x.shape)[:], first, stride = x[::-1], size - channels, -channels
            self._vectors[LINE, :width] = values[:width]
        self._reals[0, CHANNELS] = width if rows else -stride
        row, stride = location_of(values) + first * x.itemsize, stride * x.itemsize
        return self._kernels.run(self._vectors, self._reals, row, stride, output, error, history)

    def step(self, x: Any, d: Any) -> Sample:
        """Take one sample: a number for the delay line, a value for each channel, or a regressor row."""
        kernel, number, scalars, single, inbox, shape, fresh = self._stepping or self._prepare_steps()
        try:
            if type(x) in single:
                inbox[0], fresh = x, 1
            elif type(x) is _ndarray and x.shape == shape and x.dtype.type in scalars:
                inbox[...] = x
            else:
                scalars = ()
            if type(d) in scalars and (y := kernel(fresh, value := number(d))) == y:
                return _new_tuple(Sample, (y, value - y))
        except OverflowError:  # of a Python integer
            pass
        return self._step_by_run(x, d)
