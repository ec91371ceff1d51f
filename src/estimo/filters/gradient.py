"""LMS and NLMS."""

from typing import TYPE_CHECKING, Any

import numpy as np

from estimo.errors import DataError
from estimo.filters.online import CompiledFilter
from estimo.filters.signals import Layout, as_setting, checked_peak
from estimo.inputs import Array, as_double
from estimo.kernels import lms
from estimo.kernels.adaptive import COMMON_ROWS, LINE, WEIGHTS

if TYPE_CHECKING:
    from estimo.filters.theory import Modes, Theory


class _GradientFilter(CompiledFilter):
    _kernels = lms

    def __init__(self, layout: Layout, step: float, leakage: float, normalised: bool) -> None:
        # A period is long enough that a click passes through the delay line in two. LMS has nothing to do at its end.
        super().__init__(layout, (WEIGHTS + 1, COMMON_ROWS), max(128, 4 * layout.taps) if normalised else 2**40)
        self._reals[0, [lms.STEP, lms.LEAKAGE, lms.NORMALISED]] = step, leakage, normalised

    @property
    def step_size(self) -> float:
        """The argument `step`, whose name the method has taken."""
        return float(self._reals[0, lms.STEP])


class LMS(_GradientFilter):
    """Least mean squares: `weights = (1 - step * leakage) * weights + step * error * conj(x)`.

    A step that is too large for the input raises DataError, which names the sample and a stable step.
    """

    def __init__(self, taps: int, step: float, leakage: float = 0.0, *, channels: int | None = None) -> None:
        step = as_setting(step, "step")
        leakage = as_setting(leakage, "leakage", "at least 0 and less than 1 / step", 1 / step, zero=True)
        super().__init__(Layout.of(taps, channels), step, leakage, normalised=False)

    @property
    def leakage(self) -> float:
        """How strongly each update pulls the weights towards zero; 0 for not at all."""
        return float(self._reals[0, lms.LEAKAGE])

    def _settings(self) -> dict[str, Any]:
        return {"step": self.step_size, "leakage": self.leakage or None}

    def _predict(self, modes: "Modes") -> "Theory":
        return modes.lms(self.step_size, self.leakage)

    def _failure(self, x: Array, sample: str) -> DataError:
        x = np.array(as_double(x), order="C")
        unit = max(checked_peak(x, "x"), np.abs(self._vectors[LINE]).max()) or 1.0
        energies = np.sum(np.abs(x.reshape(len(x), -1) / unit) ** 2, axis=1)
        if not self._layout.holds_rows(x):
            sums = np.cumsum(np.r_[np.zeros(self.taps), energies])
            energies = np.r_[sums[self.taps :] - sums[: -self.taps], np.sum(np.abs(self._vectors[LINE] / unit) ** 2)]
        # No update overshoots while the step is under one over the energy of every regressor.
        stable = min(1 / float(energies.max() or 1) / float(unit) / float(unit), self.step_size / 2)
        return DataError(
            f"LMS diverges at {sample}: the step {self.step_size:g} is too large for this input. "
            f"A step of {0.95 * stable:.2g} would be stable on this block. NLMS needs no such tuning."
        )


class NLMS(_GradientFilter):
    """Normalised LMS: `weights += step * error * conj(x) / (|x|^2 + regulariser)`.

    The regulariser is a thousandth of the input's level, which is tracked so that a pause does not upset the weights.
    """

    def __init__(self, taps: int, step: float = 0.5, *, channels: int | None = None) -> None:
        step = as_setting(step, "step", "between 0 and 2, where NLMS is stable", 2)
        super().__init__(Layout.of(taps, channels), step, 0.0, normalised=True)

    def _settings(self) -> dict[str, Any]:
        return {"step": self.step_size}

    def _predict(self, modes: "Modes") -> "Theory":
        return modes.nlms(self.step_size)
