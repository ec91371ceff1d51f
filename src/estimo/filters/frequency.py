"""NLMS in the frequency domain, for thousands of taps."""

from math import sqrt
from typing import TYPE_CHECKING, Any

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view

from estimo.errors import DataError
from estimo.filters.online import AdaptiveFilter
from estimo.filters.signals import Layout, as_setting, transforms
from estimo.inputs import Array, whole_number
from estimo.kernels.adaptive import (
    ANCHOR,
    COMMON_ROWS,
    DESIRED_ENERGY,
    ERROR_ENERGY,
    LINE,
    PAUSE,
    PEAK,
    PERIOD,
    PHASE,
    POWER,
    ROW,
    SAMPLE,
    SAMPLES,
    TINY,
    WEIGHTS,
    WILD,
)
from estimo.kernels.levels import WATCHED, follow_level, watch_block
from estimo.kernels.lms import REFERENCE, REGULARISER, STEP

if TYPE_CHECKING:
    from estimo.filters.theory import Modes, Theory

_BLOCK, _TONAL = REFERENCE + 1, REFERENCE + 2
"""_TONAL counts the periods for which the input has been a few pure tones."""
_DESIRED, _OUTPUT = ROW, SAMPLE
"""The rows that hold the present block so far."""
_SPECTRUM = COMMON_ROWS
_MARGIN = 1.6
"""About how far the divisor lies above the power of a steady input."""
_SLACK = 3.0
"""How far the power at a frequency may fall before the divisor follows it."""
_LEAST_FLOOR, _MOST_FLOOR = 0.01, 4.0
"""What is added to the power at each frequency, relative to the mean power."""
_LONG_TONE, _LAGS, _EMPTY = 3, 16, 1e-6


def _is_tonal(signal: Array) -> bool:
    """Whether each column is a few pure tones. Unlike coloured noise, they leave even distant lags dependent."""
    lags = min(_LAGS, len(signal) // 2)
    gap = len(signal) // (2 * lags)
    rows = sliding_window_view(signal, (lags - 1) * gap + 1, axis=0)[:: max(gap // 4, 1), :, ::gap].swapaxes(0, 1)
    sizes = np.linalg.svd(rows, compute_uv=False)
    return bool(np.all(sizes[:, -1 - lags // 4] <= sqrt(_EMPTY) * sizes[:, 0] / 2))


class FrequencyNLMS(AdaptiveFilter):
    """Partitioned block NLMS, normalised at each frequency, so that a coloured input such as speech converges quickly.

    The weights change once in each `block` samples, but outputs come without delay, whatever is passed to `run`.
    """

    def __init__(self, taps: int, step: float = 0.5, block: int | None = None, *, channels: int | None = None) -> None:
        layout = Layout.of(taps, channels)
        step = as_setting(step, "step", "above 0 and at most 1", np.nextafter(1, 2))
        default = 1 << max(layout.taps.bit_length() - 4, min(layout.taps.bit_length() - 2, 5), 0)
        block = default if block is None else whole_number(block, "block", 1, layout.taps)
        parts = -(-layout.taps // block)
        period = block * max(4 * parts, -(-128 // block))
        super().__init__(layout, (WEIGHTS + 1, _SPECTRUM + 1), period, (parts + 1) * block * (layout.channels or 1))
        self._reals[0, [STEP, _BLOCK]] = step, block

    @property
    def step_size(self) -> float:
        """The argument `step`, whose name the method has taken."""
        return float(self._reals[0, STEP])

    @property
    def block(self) -> int:
        """The number of samples between updates of the weights."""
        return int(self._reals[0, _BLOCK])

    def _recent(self) -> Array:
        length = (-(-self.taps // self.block) + 1) * self.block
        return self._vectors[LINE, : length * (self.channels or 1)].reshape(length, -1)[length + 1 - self.taps :].copy()

    def _settings(self) -> dict[str, Any]:
        return {"step": self.step_size, "block": self.block}

    def _predict(self, modes: "Modes") -> "Theory":
        return modes.whitened(self.step_size / _MARGIN)

    def _adapt(self, x: Array, output: Array, error: Array, history: Array) -> int:
        if self._layout.holds_rows(x):
            raise DataError("FrequencyNLMS needs a signal, not regressor rows. Use NLMS, or pass channels=.")
        block, channels, vectors, reals = self.block, self.channels or 1, self._vectors, self._reals
        parts, filled = -(-self.taps // block), self.samples % block
        line = vectors[LINE, : (parts + 1) * block * channels].reshape(-1, channels)
        weights = vectors[WEIGHTS, : parts * block * channels].reshape(-1, channels)
        signal = np.concatenate([line[block - filled :], x.reshape(-1, channels)])
        line[:], done = np.concatenate([line, signal[parts * block + filled :][-len(line) :]])[-len(line) :], 0
        with np.errstate(all="ignore"):
            if blocks := (filled + len(x)) // block:
                forward, inverse = transforms(x.dtype)
                # Newest first, so that the spectra that a block needs lie in the order of the partitions.
                spectra = forward(sliding_window_view(signal, 2 * block, axis=0)[::block][::-1], norm="ortho")
                conjugates, powers = spectra.conj(), np.sum(spectra.real**2 + spectra.imag**2, axis=1)
                partitions, anchor = (
                    vectors[row, : weights.size].reshape(parts, block, channels).swapaxes(1, 2)
                    for row in (WEIGHTS, ANCHOR)
                )

            def respond(filters: Array, recent: slice) -> Array:
                return inverse((forward(filters, 2 * block) * spectra[recent]).sum(axis=(0, 1)), norm="ortho")[block:]

            for newest in reversed(range(blocks)):
                recent, stop = slice(newest, newest + parts), done + block - filled
                self._emit(respond(partitions, recent)[filled:], filled, done, (output, error, history))
                if reals[PAUSE, WATCHED]:
                    d, y = vectors[_DESIRED, :block], vectors[_OUTPUT, :block]
                    watch_block(reals, y - respond(anchor, recent), d - y)
                gain = self._gain(forward, np.sum(powers[recent], axis=0))
                if reals[0, PHASE] == reals[0, PERIOD]:
                    latest = signal[(blocks - 1 - newest) * block :][: len(line)]
                    reals[0, _TONAL] = (reals[0, _TONAL] + 1) * _is_tonal(latest)
                    reals[0, REFERENCE] = follow_level(vectors, reals)
                partitions += inverse(conjugates[recent] * gain)[..., :block]
                weights[self.taps :] = 0
                history[stop - 1 : stop] = weights[: self.taps].ravel()
                done, filled = stop, 0
            if done < len(x):
                last = signal[done - len(x) - len(weights) + 1 or None :]
                rest = sum(np.convolve(last[:, c], weights[:, c], "valid") for c in range(channels))
                self._emit(np.asarray(rest), filled, done, (output, error, history))
        self._reals[0, SAMPLES] += len(x)
        return len(x)

    def _emit(self, y: Array, filled: int, start: int, results: tuple[Array, Array, Array]) -> None:
        """Hand out the next outputs of the present block, and keep them for its update."""
        (output, error, history), vectors, numbers = results, self._vectors, self._reals[0]
        span, place = slice(start, start + len(y)), slice(filled, filled + len(y))
        vectors[_DESIRED, place], vectors[_OUTPUT, place] = error[span], y
        sizes = np.abs(error[span])
        if not np.abs(y).max() <= sqrt(WILD) * numbers[PEAK]:
            y = np.where(np.abs(y) <= sqrt(WILD) * np.maximum.accumulate(sizes).clip(numbers[PEAK]), y, 0)
        numbers[PEAK] = max(numbers[PEAK], sizes.max())
        output[span], history[span] = y, vectors[WEIGHTS, : self._layout.width]
        error[span] -= y

    def _gain(self, forward: Any, power: Array) -> Array:
        """The block's error at each frequency, over the input's power there."""
        block, reals, numbers = self.block, self._reals, self._reals[0]
        d, y = self._vectors[_DESIRED, :block], self._vectors[_OUTPUT, :block]
        if np.abs(y).max() > sqrt(WILD) * numbers[PEAK]:  # as NLMS does
            self._vectors[WEIGHTS] = y[:] = 0
            numbers[ERROR_ENERGY] = np.inf
        padded = np.zeros(2 * block, d.dtype)
        error = np.subtract(d, y, out=padded[block:])
        desired, missed = float(np.vdot(d, d).real), float(np.vdot(error, error).real)
        mean = float(power.sum()) / len(power)
        reference = numbers[REFERENCE] = max(numbers[REFERENCE], mean)
        numbers[ERROR_ENERGY] += missed
        numbers[DESIRED_ENERGY] += desired
        numbers[PHASE] += block
        reals[POWER, 0] += mean * (block / numbers[PERIOD])
        if mean <= TINY:
            return np.zeros(len(power))
        # The error leaks from each frequency into the others, where dividing by a faint input would make the filter
        # diverge on a tone or a sweep. So a gap between strong frequencies is filled, and the floor follows the error.
        power[1:-1] = np.maximum(power[1:-1], (power[:-2] + power[2:]) / 4)
        power += mean * (_LEAST_FLOOR + min(missed / (desired + TINY), _MOST_FLOOR)) + REGULARISER * reference + TINY
        # The divisor stands still under a steady input. If it wavered, the weights would drift where no input shows it.
        held = reals[_SPECTRUM, : len(power)]
        np.copyto(held, (held + power) / 2, where=power * _SLACK < held)
        np.maximum(held, power, out=held)
        # Under a long tone in noise they drift even so, unless one divisor keeps each update in the input's span.
        return forward(padded, norm="ortho") * (
            2 * numbers[STEP] / (held if numbers[_TONAL] < _LONG_TONE else held.max())
        )
