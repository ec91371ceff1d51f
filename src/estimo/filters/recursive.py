"""Recursive least squares."""

from math import log
from typing import TYPE_CHECKING, Any

import numpy as np

from estimo.errors import DataError, NoEstimate
from estimo.filters.online import CompiledFilter, pitch_for
from estimo.filters.signals import MOST_DENSE, Layout, as_setting
from estimo.inputs import Array
from estimo.kernels import rls
from estimo.kernels import rls_factors as state
from estimo.kernels.adaptive import PADDING, TINY
from estimo.kernels.bierman import entry

if TYPE_CHECKING:
    from estimo.filters.theory import Modes, Theory

_MOST_FADING = 0.1
"""How far forgetting may go between two checks for wind-up."""


class RLS(CompiledFilter):
    """After each sample, the weights that minimise `sum(forgetting**age * |error|^2) + forgetting**n * |w|^2 / p0`.

    Without `p0`, a prior on the scale of the signal steadies the start and is taken back once the data replace it.
    With no forgetting this is the Bayesian filter for `prior_var = p0 * noise_var`. Where the input stops exciting
    some direction, as in silence or a pure tone, the filter stops forgetting in that direction. Where a faint input
    has left weights that would burst, the last well-determined ones give the output for a few samples.
    """

    _kernels = rls

    def __init__(
        self,
        taps: int,
        forgetting: float = 1.0,
        p0: float | None = None,
        *,
        noise_var: float | None = None,
        channels: int | None = None,
    ) -> None:
        layout = Layout.of(taps, channels, MOST_DENSE)
        forgetting = as_setting(forgetting, "forgetting", "above 0 and at most 1, such as 0.999", np.nextafter(1, 2))
        start = 0.0 if p0 is None else 1 / max(as_setting(p0, "p0"), TINY)
        noise = 0.0 if noise_var is None else as_setting(noise_var, "noise_var")
        width, period = layout.width, max(256, 2 * layout.width)
        if forgetting < 1:
            period = max(1, min(period, int(log(_MOST_FADING) / log(forgetting))))
        last = (width - 1) | (PADDING - 1)
        factor_rows = entry(last, last) // pitch_for(width) + 1
        super().__init__(layout, (state.FACTOR + factor_rows + state.LAST_ROWS, state.ROWS), min(period, 2 * width))
        self._vectors[state.FACTOR :].ravel()[entry(np.arange(width), np.arange(width))] = 1
        reals = self._reals
        reals[0, [state.FORGETTING, state.NOISE, state.UNSEEN]] = forgetting, noise, 0 if start else width
        reals[0, [state.P0, state.LONGEST_PERIOD, state.WARY]] = p0 or 0.0, period, -1
        reals[[state.INFORMATION, state.MEASURED]] = 1.0
        reals[[state.START, state.INFORMATION, state.MEASURED], :width] = [[start], [start or 1], [start or 1]]

    @property
    def forgetting(self) -> float:
        """The factor by which the weight of each earlier sample falls at every sample."""
        return float(self._reals[0, state.FORGETTING])

    def _root(self) -> Array:
        """A matrix S with P = S S^H."""
        width = self._layout.width
        if self._reals[0, state.UNSEEN]:
            unseen = np.argmin(self._reals[state.START, :width])
            raise NoEstimate(f"Nothing is known yet of weight {unseen}: its input has been 0. Run further, or give p0.")
        factor = np.triu(self._vectors[state.FACTOR :].take(entry(*np.ogrid[:width, :width]), mode="clip"))
        return factor / np.sqrt(self._reals[state.INFORMATION, :width])

    @property
    def inverse_correlation(self) -> Array:
        """P: the inverse of the weighted sum of conj(x) x^T, prior included."""
        root = self._root()
        return root @ root.conj().T

    @property
    def noise_variance(self) -> float:
        """`noise_var` if it was given, or else its estimate from the weighted residuals."""
        noise, cost, weight = self._reals[0, [state.NOISE, state.COST, state.WEIGHT]].tolist()
        if noise:
            return noise
        forgetting = self.forgetting
        freedom = weight - self._layout.width * (2 - weight * (1 - forgetting)) / (1 + forgetting)
        if freedom <= 0:
            raise DataError("The filter remembers too few samples to estimate the noise. Give noise_var.")
        return max(cost, 0.0) / freedom

    @property
    def cov(self) -> Array:
        """The posterior covariance of `weights.ravel()`: the noise variance times P."""
        root = self._root() * np.sqrt(self.noise_variance)
        return root @ root.conj().T

    def _settings(self) -> dict[str, Any]:
        p0, noise = self._reals[0, [state.P0, state.NOISE]].tolist()
        return {"forgetting": self.forgetting, "p0": p0 or None, "noise_var": noise or None}

    def _predict(self, modes: "Modes") -> "Theory":
        return modes.rls(self.forgetting)
