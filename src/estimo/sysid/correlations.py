"""The correlations of the residuals with their own past and with the inputs."""

from dataclasses import dataclass

import numpy as np

from estimo.inputs import Array
from estimo.lstsq.polynomials import lag_products
from estimo.sysid.estimates import Estimate

_LAGS = 25


@dataclass(frozen=True)
class Correlations:
    """The first axis is that of the outputs."""

    own: Array
    """By lag from 0."""
    cross: Array
    """By input, and by its lag, which runs as far below 0 as above."""
    spread: Array
    """By input, the standard deviation that chance gives `cross`."""


def residual_correlations(estimate: Estimate) -> Correlations:
    record, reach = estimate.record, min(_LAGS, estimate.rows // 3)
    outputs, inputs, means = record.outputs, record.inputs, record.centred_means()[record.outputs :]

    def products(fit: Estimate) -> tuple[Array, Array]:
        """Of each signal with its past, and of each residual with each input."""
        window, core = fit.record, fit.record.core
        padded = np.zeros((outputs + inputs, window.length + 2 * reach))
        signals = padded[:, reach : reach + window.length]
        for signal, equation in zip(signals, fit.equations, strict=False):
            np.copyto(signal, equation.residuals, where=fit.used)
        np.subtract(window.centred[outputs:], means[:, None], out=signals[outputs:])
        around = padded[:, core.start : core.stop + 2 * reach]
        own = [_lagged(past[: len(past) - reach], now) for past, now in zip(around, signals[:, core], strict=True)]
        cross = [_lagged(other, errors) for errors in signals[:outputs, core] for other in around[outputs:]]
        return np.array(own), np.reshape(cross, (outputs, inputs, 2 * reach + 1))

    sums, cross = estimate.total(products, reach, reach)
    lengths = np.sqrt(np.where(sums[:, :1] > 0, sums[:, :1], 1.0))
    own, colours = np.split(sums / lengths**2, [outputs])
    # Bartlett's variance of a correlation between two coloured signals.
    spread = np.sqrt(np.maximum(2 * own @ colours.T - 1, 0.0) / estimate.rows)
    return Correlations(own, cross / lengths[:outputs, None] / lengths[outputs:], spread)


def _lagged(longer: Array, values: Array) -> Array:
    """The products of the values with each stretch of a longer signal, from its last to its first."""
    return lag_products(values, longer, len(longer) - len(values) + 1)[::-1]
