"""A model as difference equations, and its plots."""

from collections.abc import Iterable, Sequence
from typing import Any

import numpy as np

from estimo.inputs import Array
from estimo.lazy import pyplot
from estimo.results import axes, show
from estimo.sysid.figures import Figures, Findings
from estimo.sysid.responses import legend
from estimo.sysid.system import System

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


def plot_residuals(figures: Figures | Findings, output: int, ax: Any) -> Any:
    found, estimate = figures.correlations, figures.estimate if isinstance(figures, Findings) else None
    count, reach = 1 + bool(estimate) + bool(figures.u), found.own.shape[1] - 1
    row = np.ravel(pyplot.subplots(count, layout="constrained", figsize=(6.4, 6.4))[1]) if ax is None else ax
    if estimate:
        residuals = estimate.equations[output].residuals * estimate.record.frame[1][output]
        plot_signals(row[0], figures.dt, [residuals], [figures.y.names[output]], "residual")
    own = axes(row[int(bool(estimate))], "lag", "autocorrelation")
    own.stem(range(1, reach + 1), found.own[output, 1:], basefmt=" ")
    own.axhspan(*np.array([-1.96, 1.96]) / figures.rows**0.5, color="grey", alpha=0.2)
    if figures.u:
        cross, lines = axes(row[count - 1], "lag of the input (feedback shows left of 0)", "correlation"), []
        for values, spread in zip(found.cross[output], found.spread[output], strict=True):
            lines += cross.plot(range(-reach, reach + 1), values, ".-")
            cross.axhspan(-1.96 * spread, 1.96 * spread, color=lines[-1].get_color(), alpha=0.15)
        legend(cross, lines, figures.u.names)
    return row


def plot_roots(poles: Array, zeros: Array, ax: Any) -> Any:
    ax, circle = axes(ax, "real part", "imaginary part"), np.exp(2j * np.pi * np.linspace(0, 1, 200))
    ax.plot(circle.real, circle.imag, color="grey", linewidth=0.5)
    lines = ax.plot(poles.real, poles.imag, "x") + ax.plot(zeros.real, zeros.imag, "o", fillstyle="none")
    ax.set_aspect("equal")
    return legend(ax, lines, ["poles", "zeros"])
