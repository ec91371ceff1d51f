"""Drawing the hypotheses."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from estimo.engines.decision.rivals import Rivals
from estimo.errors import ModelError
from estimo.inputs import Array
from estimo.results import axes

_DRAWS = 4000
_FARTHEST = 20
"""An edge that is so many widths of the densities away would leave nothing of them to see."""


def densities(rivals: Rivals, ax: Any, edges: Sequence[float] = ()) -> Any:
    """Of one real observation, out to the nearest of a rule's `edges`, or else histograms of the likelihood ratio."""
    if not rivals.is_line and rivals.count > 2:
        raise ModelError("Only one real observation, or the likelihood ratio of two hypotheses, can be plotted.")
    rng = np.random.default_rng(0)
    with np.errstate(all="ignore"):
        drawn = [source.draw(min(_DRAWS, 64 * rivals.rows_at_once), rng) for source in rivals.sources]
        ax = _on_line(rivals, drawn, ax, edges) if rivals.is_line else _of_ratio(rivals, drawn, ax)
    ax.legend()
    return ax


def _in_reach(spans: Array, edges: Sequence[float]) -> Array:
    """The edge nearest to the draws, and any others that are about as near."""
    finite, width = np.array([edge for edge in edges if np.isfinite(edge)]), np.ptp(spans) or 1
    gaps = np.maximum(spans.min() - finite, finite - spans.max()).clip(0) / width
    return finite[gaps <= min(2 * gaps.min(initial=np.inf) + 0.5, _FARTHEST)]


def _on_line(rivals: Rivals, drawn: list[Array], ax: Any, edges: Sequence[float]) -> Any:
    ax = axes(ax, rivals.space.observed[0], "probability or density")
    spans = np.array([np.quantile(rows.real, np.linspace(0.01, 0.99, 200), method="nearest") for rows in drawn])
    spans = np.append(spans, _in_reach(spans, edges))
    margin = 0.1 * (np.ptp(spans) or 1)
    low, high = spans.min() - margin, spans.max() + margin
    grid = np.union1d(np.linspace(low, high, 400), spans)
    for place, (source, rows) in enumerate(zip(rivals.sources, drawn, strict=True)):
        x = np.union1d(grid, rows.real[: 0 if source.is_continuous else None])
        x = x[(x >= low) & (x <= high), None]
        height, is_atom = np.exp(source.log(x)), source.exact_parts(x) + np.zeros(len(x)) > 0
        style = {"color": f"C{place}", "label": f"hypothesis {place}"}
        if not is_atom.all():
            ax.plot(x[~is_atom], height[~is_atom], **style)
            style["label"] = "_"
        if (held := is_atom & (height > 0)).any():
            ax.plot(x[held], height[held], "o", markersize=4, **style)
    ax.set_xlim(low, high)
    return ax


def _of_ratio(rivals: Rivals, drawn: list[Array], ax: Any) -> Any:
    ax = axes(ax, "log p(x | 1) - log p(x | 0)", "share of draws")
    ratios = [np.diff(rivals.logs(rows), axis=0)[0] for rows in drawn]
    finite = [ratio[np.isfinite(ratio)] for ratio in ratios]
    bins = np.histogram_bin_edges(np.concatenate(finite).round(9), 60)
    for place, (ratio, kept) in enumerate(zip(ratios, finite, strict=True)):
        ax.stairs(np.histogram(kept.round(9), bins)[0] / len(ratio), bins, label=f"hypothesis {place}")
    return ax
