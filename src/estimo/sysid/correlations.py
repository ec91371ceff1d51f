"""The correlations of the residuals with their own past and with the inputs."""

from dataclasses import dataclass

import numpy as np

from estimo.inputs import Array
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
    past, both = range(reach + 1), range(-reach, reach + 1)
    residuals = np.nan_to_num([equation.residuals for equation in estimate.equations])
    inputs = [signal - signal.mean() for signal in record.centred[record.outputs :]]
    own = np.array([_correlation(known, known, past) for known in residuals])
    cross = np.array([[_correlation(known, signal, both) for signal in inputs] for known in residuals])
    colours = np.reshape([_correlation(signal, signal, past) for signal in inputs], (-1, reach + 1))
    # Bartlett's variance of a correlation between two coloured signals.
    spread = np.sqrt(np.maximum(2 * own @ colours.T - 1, 0.0) / estimate.rows)
    return Correlations(own, cross.reshape(*spread.shape, len(both)), spread)


def _correlation(values: Array, earlier: Array, lags: range) -> Array:
    size, length = np.linalg.norm(values) * np.linalg.norm(earlier) or 1.0, len(values)
    return (
        np.array([values[max(k, 0) : length + min(k, 0)] @ earlier[max(-k, 0) : length - max(k, 0)] for k in lags])
        / size
    )
