"""Simulating and predicting one stretch of samples. Its inputs are all known; NaN marks an output that is not."""

from collections.abc import Iterable, Sequence
from math import hypot

import numpy as np

from estimo.inputs import Array, is_finite
from estimo.kernels.recursions import innovate, innovate_unbroken, memory
from estimo.kernels.signals import misfit
from estimo.lstsq.polynomials import ONE, as_signal, filtered, moving_sum, on_signals
from estimo.sysid.system import System

_LONGEST_HEAD = 2**17


def from_equilibrium(system: System, u: Array, before: Array | None = None) -> Array:
    """The output after a long time at the input `before`, or at rest. An unstable system starts from zero instead."""
    change = u if before is None else u - before
    if not system.is_stable:
        return system.respond(system.drive(change) + (system.offset if before is None else system.steady_drive(before)))
    output, level = system.output(change), system.resting_output if before is None else system.steady_output(before)
    if np.count_nonzero(level):
        output += level
    return output


def simulate_fitted(system: System, y: Array, u: Array, whitened: bool = False) -> Array:
    """The simulation from the initial state that brings it nearest to y, or that leaves the least innovations."""
    # Measured from the start, the levels do not cancel in the recursion.
    level = y[0] if is_finite(y[0]) else np.nan_to_num(y[np.isnan(y).argmin(axis=0), range(system.outputs)])
    drive = system.drive(u - u[0])
    drive += system.steady_drive(u[0]) - system.A.sum(axis=2) @ level
    head = system.settling(1e-18, min(len(y), _LONGEST_HEAD))
    # An initial state acts as a few early pulses on the right side, each through some F.
    paths = [
        (output, denominator, min(max(system.A.shape[2] + len(denominator) - 1, system.B.shape[2]) - 1, head))
        for output in range(system.outputs)
        for denominator in system.distinct_denominators or [ONE]
    ]
    columns, row = np.zeros((sum(count for *_, count in paths) + 1, head, system.outputs)), 0
    for output, denominator, count in paths:
        pulse = np.zeros((head, system.outputs))
        pulse[0, output] = 1.0
        pulse[:, output] = filtered(ONE, denominator, pulse[:, output])
        response = system.respond(pulse)
        for lag in range(count):
            columns[row + lag, lag:] = response[: head - lag]
        row += count
    if row:
        columns[-1] = y[:head] - level - system.respond(drive[:head])
        weights = _state(system, columns.reshape(row + 1, -1), np.isnan(y[:head]).ravel(), whitened, y)
        for output, denominator, count in paths:
            pulses = np.zeros(len(y) if len(denominator) > 1 else count)
            pulses[:count], weights = weights[:count], weights[count:]
            drive[: len(pulses), output] += filtered(ONE, denominator, pulses)
    response = system.respond(drive)
    response += level
    return response


def _state(system: System, columns: Array, unknown: Array, whitened: bool, y: Array) -> Array:
    columns[:, unknown] = np.nan if whitened else 0.0
    if whitened:
        columns = np.array([filtered(ONE, system.C, np.nan_to_num(moving_sum(system.D, row))) for row in columns])
    elif system.outputs > 1:
        spreads = np.fmax.reduce(y) - np.fmin.reduce(y)
        columns /= np.tile(np.where(spreads > 0, spreads, 1.0), columns.shape[1] // system.outputs)
    if not is_finite(columns):
        return np.full(len(columns) - 1, np.nan)
    sizes = np.abs(columns[:-1]).max(axis=1) + np.finfo(float).tiny
    return np.linalg.lstsq(columns[:-1].T / sizes, columns[-1], rcond=1e-14)[0] / sizes


def predict(system: System, y: Array, u: Array, steps: int, history: int) -> Array:
    """Each output from the inputs and the outputs `steps` earlier. The first `history` outputs are taken as given."""
    if system.F.shape[1] > 1:
        drive = simulate_fitted(system, y, u, whitened=True)
    else:
        drive = system.drive(u)
        drive += system.offset
    if len(system.D) > 1:
        drive = np.column_stack([moving_sum(system.D, column) for column in drive.T])
    filled, errors = _innovations(system, y, drive, history)
    if steps == 1:
        return np.subtract(filled, errors, out=errors)
    noise, filled = system.noise_path(), filled.copy()
    response = noise.impulse_response(noise.settling(1e-18, min(steps, len(y))))
    for output, source in np.ndindex(response.shape[1:]):
        filled[:, output] -= filtered(response[:, output, source], ONE, errors[:, source])
    return filled


def _innovations(system: System, y: Array, drive: Array, history: int) -> tuple[Array, Array]:
    """The outputs with predictions in their gaps, and the errors of prediction. `drive` is used up."""
    left = system.left_side
    if system.outputs == 1 and is_finite(outputs := as_signal(y[:, 0])):
        errors = as_signal(drive[:, 0])
        on_signals(innovate_unbroken, 4, 0)(outputs, errors, left.ravel(), as_signal(system.C), history)
        return y, errors[:, None]
    filled, errors = np.array(y, order="C"), np.zeros(y.shape)
    gaps = np.flatnonzero(np.isnan(y).any(axis=1)) if len(left) > 1 else np.zeros(0, int)
    # The recursion starts after the first stretch of outputs that is long enough to be its history.
    starts = np.r_[0, gaps + 1]
    first = starts[np.r_[gaps, np.inf] - starts >= history][0] + history
    innovate(filled, errors, np.ascontiguousarray(drive), left, np.array(system.C), int(first))
    return filled, errors


def noise_variance(system: System, noise_cov: Array, colour: Array, y: Array, steps: int | None) -> Array:
    """The variance that the errors since the last output in use add to each prediction. `colour` whitens them."""
    times = np.arange(len(y))
    latest = np.maximum.accumulate(np.where(np.isnan(y).any(axis=1), -1, times))
    steps = len(y) if steps is None else min(steps, len(y))
    horizons = np.r_[np.full(steps, steps), times[steps:] - latest[: len(y) - steps]]
    noise = system.noise_path()
    response = noise.impulse_response(noise.settling(1e-18, int(horizons.max())))
    growth = np.einsum("tij,jk,tik->ti", response, noise_cov, response).cumsum(axis=0)
    if len(colour) > 1:
        kernel = filtered(ONE, colour, np.eye(1, memory(colour, _LONGEST_HEAD))[0])
        covariances = filtered(ONE, colour, np.r_[kernel[::-1], np.zeros(len(response))])[len(kernel) - 1 : -1]
        weights = response[:, 0, 0]
        growth = (
            noise_cov
            * np.cumsum(weights * (2 * filtered(covariances, ONE, weights) - covariances[0] * weights))[:, None]
        )
    return growth[np.minimum(horizons, len(growth)) - 1]


def misfits(y: Array, modelled: Array) -> list[tuple[float, ...]]:
    """The kernel's `misfit` of each output."""
    return [on_signals(misfit, 2)(as_signal(y[:, j]), as_signal(modelled[:, j])) for j in range(y.shape[1])]


def fit_percent(experiments: Iterable[Sequence[list[tuple[float, ...]]]]) -> Array:
    """100 (1 - |y - yhat| / |y - mean y|) for each output, from the `misfits` of the parts of each experiment."""
    sizes = [[_lengths(found) for found in zip(*parts, strict=True)] for parts in experiments]
    totals = [[hypot(*each) for each in zip(*output, strict=True)] for output in zip(*sizes, strict=True)]
    return np.array([100 * (1 - error / spread) if spread else np.nan for spread, error in totals])


def _lengths(parts: Sequence[tuple[float, ...]]) -> tuple[float, float]:
    """Those of one output's spread and error, from the parts of one experiment."""
    rows, origin = sum(part[0] for part in parts) or 1, max(parts)[1]
    means = [(count, own - origin + mean) for count, own, mean, *_ in parts]
    centre = sum(count / rows * mean for count, mean in means)
    between = (count**0.5 * (mean - centre) for count, mean in means)
    return hypot(*between, *(part[3] for part in parts)), hypot(*(part[4] for part in parts))
