"""What a fit keeps beside its summary."""

from collections.abc import Callable
from dataclasses import dataclass, field
from functools import cached_property
from typing import Any

import numpy as np

from estimo.inputs import Array, read_only
from estimo.kernels.sweep import ESTIMATES, NOISE_VARIANCE, UNIT_ERROR
from estimo.lazy import special
from estimo.lstsq.design import Design
from estimo.lstsq.noise import Noise
from estimo.lstsq.scatter import Scatter

PLAIN = "least squares"
LEVEL = 0.01
"""That of each test. Up to four bear on a verdict, so a sound model is faulted in under 5% of records."""


@dataclass
class Background:
    find_scatter: Callable[[], Scatter]
    noise: Noise | None = None
    method: str = PLAIN
    is_weighted: bool = False
    figures: dict[str, Any] = field(default_factory=dict)
    notes: list[str] = field(default_factory=list)

    @cached_property
    def scatter(self) -> Scatter:
        return self.find_scatter()

    @cached_property
    def observed(self) -> Scatter:
        """The scatter with the noise of a new observation of weight 1, which adds to the constant."""
        root = self.scatter.root
        return self.scatter._replace(root=np.column_stack([root, np.arange(len(root)) == 0]))

    @property
    def level(self) -> float | None:
        """The standard deviation of the noise at weight 1, if it was stated."""
        return self.noise.sd if self.noise else None

    def record(self, name: str, values: Array, design: Design) -> None:
        """Keep a figure that has a value for each target."""
        self.figures[name] = float(values[0]) if design.flat_y else read_only(values)

    def settle_noise(self, summary: Array, design: Design, freedom: float, found: Array, halves: int) -> None:
        """Scale a summary's errors to the stated noise and test it, or else to the sd `found` in the residuals."""
        deviations = np.full(design.targets, self.level) if self.level else found
        with np.errstate(over="ignore"):
            summary[NOISE_VARIANCE, design.stop :] = deviations**2
            summary[ESTIMATES + 1 : ESTIMATES + 2 * design.targets : 2] = deviations[:, None] * summary[UNIT_ERROR]
            if self.level and freedom:
                self.test_fit((found / self.level) ** 2 * freedom, freedom, halves, design)
            elif self.level:
                self.notes.append("the errors are from the stated noise, which no residual is left to test")

    def test_fit(self, chi_square: Array, freedom: float, halves: int, design: Design) -> None:
        chances = special.chdtrc(halves * freedom, halves * chi_square)
        self.record("chi_square", chi_square, design)
        self.record("p_value", chances, design)
        for value, chance in zip(chi_square.tolist(), chances.tolist(), strict=True):
            verdict = "the fit agrees with the stated noise"
            if chance < LEVEL:
                verdict = "the fit fails, since the model is wrong or the noise larger than stated"
            elif chance > 1 - LEVEL:
                verdict = "the noise is smaller than stated"
            self.notes.append(
                f"chi-square {value:.6g} on {freedom:.10g} degrees of freedom {quoted(chance)}: {verdict}"
            )


def noise_deviations(summary: Array, design: Design) -> Array:
    """The noise sd of each target. Unlike the variance, it does not overflow."""
    units = summary[UNIT_ERROR, : design.stop].real
    if not units[largest := units.argmax()]:
        return np.sqrt(summary[NOISE_VARIANCE, design.stop :].real)
    return summary[ESTIMATES + 1 : ESTIMATES + 2 * design.targets : 2, largest].real / units[largest]


def quoted(p_value: float) -> str:
    return f"(p = {p_value:.2g})" if p_value > 1e-99 else "(p < 1e-99)"
