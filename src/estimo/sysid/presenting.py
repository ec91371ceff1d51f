"""A model as difference equations, and its plots."""

from collections.abc import Iterable, Sequence
from typing import Any

import numpy as np

from estimo.inputs import Array
from estimo.lazy import pyplot
from estimo.results import axes, show
from estimo.sysid.estimates import Estimate
from estimo.sysid.responses import legend
from estimo.sysid.system import System

_LAGS = 25
_MOST_POINTS = 2000


def equations(system: System, names: Sequence[str]) -> list[str]:
    """One line for each output, then one for each input that has its own poles, and one for coloured noise."""
    names, outputs = [show(name) for name in names], system.outputs

    def unused(name: str) -> str:
        return unused(name + "'") if name in names else name

    lines, later = [], []
    for output, name in enumerate(names[:outputs]):
        right = [term for j in range(outputs) for term in _terms(-system.A[output, j], names[j], 1)]
        for i, denominator in enumerate(system.denominators):
            driven = _terms(system.B[output, i], names[outputs + i])
            if len(denominator) > 1:
                part = unused("w" + str(i + 1) * (system.inputs > 1))
                later.append(_line(part, _terms(-denominator, part, 1) + driven))
                driven = [(1.0, f"{part}(t)")]
            right += driven
        right += [(system.offset[output], "")] * bool(system.offset[output])
        noise = _terms(system.C, unused("e" + str(output + 1) * (outputs > 1)))
        if len(system.D) > 1:
            later.append(_line(unused("v"), _terms(-system.D, unused("v"), 1) + noise))
            noise = [(1.0, f"{unused('v')}(t)")]
        lines.append(_line(name, right + noise))
    return lines + later


def _terms(coefficients: Array, name: str, first: int = 0) -> list[tuple[float, str]]:
    return [(c, f"{name}(t-{k})" if k else f"{name}(t)") for k, c in enumerate(coefficients) if c and k >= first]


def _line(name: str, terms: Iterable[tuple[float, str]]) -> str:
    words = [
        f"{'-' if c < 0 else '+'} {signal if abs(c) == 1 and signal else f'{abs(c):.6g} {signal}'}"
        for c, signal in terms
    ]
    right = " ".join(word.rstrip() for word in words)
    return f"{name}(t) = {right[2:] if right[0] == '+' else '-' + right[2:]}"


def plot_signals(ax: Any, dt: float, curves: Sequence[Array], names: Sequence[str], label: str) -> Any:
    """Long signals are drawn as the least and the greatest value of each of many short stretches."""
    ax, lines = axes(ax, "time", label), []
    for values in curves:
        times = np.arange(0, len(values), -(-len(values) // _MOST_POINTS))
        if len(times) < len(values):
            ends = np.fmin.reduceat(values, times), np.fmax.reduceat(values, times)
            times, values = times.repeat(2), np.column_stack(ends).ravel()
        lines += ax.plot(times * dt, values, linewidth=0.8)
    return legend(ax, lines, names)


def plot_residuals(estimate: Estimate, output: int, ax: Any) -> Any:
    record, residuals = estimate.record, estimate.equations[output].residuals
    row = pyplot.subplots(2 + bool(record.inputs), layout="constrained", figsize=(6.4, 6.4))[1] if ax is None else ax
    plot_signals(row[0], record.dt, [residuals * record.frame[1][output]], [record.names[output]], "residual")
    known, reach = np.nan_to_num(residuals), min(_LAGS, estimate.rows // 3)
    own = _correlation(known, known, range(reach + 1))
    axes(row[1], "lag", "autocorrelation").stem(range(1, reach + 1), own[1:], basefmt=" ")
    row[1].axhspan(*np.array([-1.96, 1.96]) / estimate.rows**0.5, color="grey", alpha=0.2)
    lines, lags = [], range(-reach, reach + 1)
    for signal in record.centred[record.outputs :]:
        signal = signal - signal.mean()
        lines += axes(row[2], "lag of the input (feedback shows left of 0)", "correlation").plot(
            lags, _correlation(known, signal, lags), ".-"
        )
        # Bartlett's variance of a correlation between two coloured signals.
        spread = max(2 * own @ _correlation(signal, signal, range(reach + 1)) - 1, 0.0) / estimate.rows
        row[2].axhspan(*np.array([-1.96, 1.96]) * spread**0.5, color=lines[-1].get_color(), alpha=0.15)
        legend(row[2], lines, record.names[record.outputs :][: len(lines)])
    return row


def _correlation(values: Array, earlier: Array, lags: range) -> Array:
    size, length = np.linalg.norm(values) * np.linalg.norm(earlier) or 1.0, len(values)
    return (
        np.array([values[max(k, 0) : length + min(k, 0)] @ earlier[max(-k, 0) : length - max(k, 0)] for k in lags])
        / size
    )


def plot_roots(poles: Array, zeros: Array, ax: Any) -> Any:
    ax, circle = axes(ax, "real part", "imaginary part"), np.exp(2j * np.pi * np.linspace(0, 1, 200))
    ax.plot(circle.real, circle.imag, color="grey", linewidth=0.5)
    lines = ax.plot(poles.real, poles.imag, "x") + ax.plot(zeros.real, zeros.imag, "o", fillstyle="none")
    ax.set_aspect("equal")
    return legend(ax, lines, ["poles", "zeros"])
