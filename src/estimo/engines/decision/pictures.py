"""Drawing the hypotheses."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from estimo.engines.decision.rivals import Rivals
from estimo.errors import ModelError
from estimo.inputs import Array
from estimo.results import axes

_DRAWS, _EXTREME = 4000, 1e200
_FARTHEST = 20
"""An edge that is so many widths of the densities away would leave nothing of them to see."""


def densities(rivals: Rivals, ax: Any, edges: Sequence[float] = ()) -> tuple[Any, float]:
    """Of one real observation, out to the nearest of a rule's `edges`, or else histograms of the likelihood ratio.

    Returns the axes, and the unit of the horizontal one.
    """
    if not rivals.is_line and rivals.count > 2:
        raise ModelError("Only one real observation, or the likelihood ratio of two hypotheses, can be plotted.")
    rng = np.random.default_rng(0)
    with np.errstate(all="ignore"):
        drawn = [source.draw(min(_DRAWS, 64 * rivals.rows_at_once), rng) for source in rivals.sources]
        ax, unit = _on_line(rivals, drawn, ax, edges) if rivals.is_line else _of_ratio(rivals, drawn, ax)
    if unit != 1:
        ax.set_xlabel(f"{ax.get_xlabel()}, in units of {unit:g}", parse_math=False)
    ax.legend()
    return ax, unit


def _unit_for(values: Array) -> float:
    """1, or a power of ten for values so near the ends of the floats that Matplotlib cannot lay out an axis."""
    size = np.abs(values).max(initial=0)
    return float(10 ** np.floor(np.log10(size))) if size > _EXTREME or 1e-320 < size < 1 / _EXTREME else 1.0


def _in_reach(spans: Array, edges: Sequence[float]) -> Array:
    """The edge nearest to the draws, and any others that are about as near."""
    finite, width = np.array([edge for edge in edges if np.isfinite(edge)]), np.ptp(spans) or 1
    gaps = np.maximum(spans.min() - finite, finite - spans.max()).clip(0) / width
    return finite[gaps <= min(2 * gaps.min(initial=np.inf) + 0.5, _FARTHEST)]


def _on_line(rivals: Rivals, drawn: list[Array], ax: Any, edges: Sequence[float]) -> tuple[Any, float]:
    ax = axes(ax, rivals.space.observed[0], "probability or density")
    spans = np.array([np.quantile(rows.real, np.linspace(0.01, 0.99, 200), method="nearest") for rows in drawn])
    unit = _unit_for(spans := spans[np.isfinite(spans)])
    spans = np.append(spans / unit, _in_reach(spans / unit, [edge / unit for edge in edges]))
    margin = max(0.1 * (np.ptp(spans) or 1), 1e-12 * np.abs(spans).max() * (not np.ptp(spans)))
    low, high = spans.min() - margin, spans.max() + margin
    grid = np.union1d(np.linspace(low, high, 400), spans)
    for place, (source, rows) in enumerate(zip(rivals.sources, drawn, strict=True)):
        x = np.union1d(grid * unit, rows.real[: 0 if source.is_continuous else None])
        x = x[(x / unit >= low) & (x / unit <= high), None]
        is_atom = source.exact_parts(x) + np.zeros(len(x)) > 0
        x, height = x / unit, np.exp(source.log(x) + np.log(unit) * ~is_atom)
        style = {"color": f"C{place}", "label": f"hypothesis {place}"}
        if not is_atom.all():
            ax.plot(x[~is_atom], height[~is_atom], **style)
            style["label"] = "_"
        if (held := is_atom & (height > 0)).any():
            ax.plot(x[held], height[held], "o", markersize=4, **style)
    ax.set_xlim(low, high)
    return ax, unit


def _of_ratio(rivals: Rivals, drawn: list[Array], ax: Any) -> tuple[Any, float]:
    ax = axes(ax, "log p(x | 1) - log p(x | 0)", "share of draws")
    ratios = [np.diff(rivals.logs(rows), axis=0)[0] for rows in drawn]
    finite = [ratio[np.isfinite(ratio)] for ratio in ratios]
    unit = max(_unit_for(np.concatenate(finite)), 1)
    finite = [(kept / unit).round(9) for kept in finite]
    bins = np.histogram_bin_edges(np.concatenate(finite), 60)
    for place, (ratio, kept) in enumerate(zip(ratios, finite, strict=True)):
        ax.stairs(np.histogram(kept, bins)[0] / len(ratio), bins, label=f"hypothesis {place}")
    return ax, unit
