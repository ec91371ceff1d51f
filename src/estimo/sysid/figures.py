"""All that an identified model says, apart from the data: finished, or worked out when it is first read."""

from dataclasses import dataclass, fields
from typing import Any

import numpy as np

from estimo.inputs import Array
from estimo.lazy import cached
from estimo.lstsq.background import LEVEL
from estimo.lstsq.polynomials import ONE
from estimo.sysid.bias import finite_sample_bias
from estimo.sysid.channels import Signature
from estimo.sysid.consistency import Consistency, examine
from estimo.sysid.correlations import Correlations, residual_correlations
from estimo.sysid.estimates import Estimate
from estimo.sysid.instruments import InstrumentalVariables
from estimo.sysid.orders import Orders
from estimo.sysid.predicting import fits_on
from estimo.sysid.regression import LeastSquares
from estimo.sysid.system import System


@dataclass(frozen=True)
class Figures:
    """Plain values, whose size does not grow with the record."""

    orders: Orders
    has_offset: bool
    dt: float
    y: Signature
    u: Signature | None
    structure: str
    method: str
    rows: int
    dropped: int
    params: Array
    """A row for each output, like `stderr` and `bias`."""
    stderr: Array
    bias: Array | None
    cov: Array
    noise_variance: Array
    noise_cov: Array
    colour: Array
    """The polynomial that whitens noise which the structure leaves unmodelled."""
    innovation_cov: Array
    """The covariance of the noise after that."""
    consistency: Consistency
    correlations: Correlations
    fits: dict[str, Any]
    """The fit in percent of the "simulation" and the "one_step" prediction: a float, or an array by output."""


class Findings:
    """The `Figures` of an estimate, each worked out when it is first read."""

    def __init__(self, estimate: Estimate, consistency: Consistency | None = None) -> None:
        self.estimate, self.params = estimate, estimate.params
        if consistency:
            self.consistency = consistency

    orders = property(lambda self: self.estimate.orders)
    has_offset = property(lambda self: self.estimate.record.offset)
    dt = property(lambda self: self.estimate.record.dt)
    y = property(lambda self: self.estimate.record.signatures[0])
    u = property(lambda self: self.estimate.record.signatures[1])
    method = property(lambda self: self.estimate.method)
    rows = property(lambda self: self.estimate.rows)
    stderr = property(lambda self: self.estimate.stderr)
    cov = property(lambda self: self.estimate.cov)
    noise_variance = property(lambda self: self.estimate.noise_variance)

    def finished(self) -> Figures:
        return Figures(*(getattr(self, field.name) for field in fields(Figures)))

    @cached
    def _system(self) -> System:
        return System.of(self.estimate.layout, self.params)

    @property
    def structure(self) -> str:
        return "iv" if isinstance(self.estimate, InstrumentalVariables) else self.estimate.orders.structure

    @property
    def dropped(self) -> int:
        return sum(max(length - self.orders.first_row, 0) for length in self.estimate.record.y.lengths) - self.rows

    @property
    def noise_cov(self) -> Array:
        deviations = np.sqrt(self.noise_variance)
        return self.estimate.noise_correlation * np.outer(deviations, deviations)

    @property
    def _leaves_colour(self) -> bool:
        return bool(self.orders.na) and not (self.estimate.assumes_white_noise or self.estimate.is_exact[0])

    @property
    def colour(self) -> Array:
        return self.estimate.colours[0].polynomial if self._leaves_colour else ONE

    @property
    def innovation_cov(self) -> Array:
        if not self._leaves_colour:
            return self.noise_cov
        return self.estimate.colours[0].variance * self.estimate.record.frame[1][:1, None] ** 2

    @cached
    def consistency(self) -> Consistency:
        system = self._system
        return examine(self.estimate, 0.0 if system.is_stable else max(system.radius, 1.0))

    @cached
    def bias(self) -> Array | None:
        if not (isinstance(self.estimate, LeastSquares) and self.orders.na):
            return None
        in_loop = self.consistency.p_values.get("feedback", 1.0) < LEVEL
        if not (in_loop or self._system.is_stable):
            return None
        with np.errstate(all="ignore"):
            bias = finite_sample_bias(self.estimate, self._system, self.noise_cov, in_loop)
        return bias if np.isfinite(bias).all() else None

    @cached
    def correlations(self) -> Correlations:
        return residual_correlations(self.estimate)

    @cached
    def fits(self) -> dict[str, Any]:
        return fits_on(self._system, self.orders, self.estimate.record)
