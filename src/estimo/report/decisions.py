"""Plots of decisions, which detectors and classifiers share."""

from collections.abc import Callable, Mapping, Sequence
from typing import Any

import numpy as np
from matplotlib.colors import to_rgba_array

from estimo.inputs import Array
from estimo.report.charts import shortened
from estimo.report.page import brief
from estimo.results import axes, literal_legend, show

_GRID, _COLOURS, _MOST_NUMBERED = 160, 10, 10


def draw_classes(
    ax: Any, columns: Mapping[str, Array], codes: Array, labels: Sequence[Any], decide: Callable[[Array], Array] | None
) -> None:
    """Points in one or two columns, by class, over the codes that `decide` gives rows of those. -1 is left blank."""
    axes(ax, *(*columns, "rows")[:2]).grid(False)
    (x, *y), marks = columns.values(), []
    for code in (present := np.unique(codes)):
        own, colour = codes == code, f"C{code}"
        if y:
            marker = "os^Dv"[code // _COLOURS % 5]
            marks += ax.plot(x[own], y[0][own], marker, color=colour, markersize=3, mew=0, rasterized=len(x) > 300)
        else:
            counts = np.histogram(x[own], np.histogram_bin_edges(x, 40))
            marks.append(ax.stairs(*counts, color=colour, linewidth=1.4))
    if decide:
        limits = [ax.get_xlim(), ax.get_ylim()]
        grid = np.meshgrid(*(np.linspace(low, high, _GRID * (1 if y else 4)) for low, high in limits[: len(columns)]))
        decided = decide(np.column_stack([part.ravel() for part in grid])).reshape(-1, grid[0].shape[-1])
        shades = to_rgba_array([f"C{code}" for code in range(_COLOURS)], 0.14)[decided % _COLOURS]
        shades[decided < 0] = 0
        ax.imshow(shades, extent=np.ravel(limits), origin="lower", aspect="auto", interpolation="none", zorder=0)
    literal_legend(ax, marks, [f" {show(labels[code])}" for code in present])


def draw_confusion(ax: Any, entries: Any, shares: Any, labels: Sequence[Any], word: str) -> None:
    """entries[decision][truth], shaded by their shares of each truth. Few enough are written out."""
    axes(ax, f"true {word}", "decision").grid(False)
    ax.imshow(shares, cmap="Blues", vmin=0, vmax=1, aspect="auto", interpolation="none")
    for axis, count in zip((ax.yaxis, ax.xaxis), np.shape(entries), strict=True):
        places = range(0, count, -(-count // 16))
        axis.set_ticks(places, names := [shortened(labels[place], 15) for place in places])
    ax.tick_params("x", labelrotation=90 * (max(map(len, names)) * len(names) > 40))
    if max(np.shape(entries)) <= _MOST_NUMBERED:
        for (row, column), entry in np.ndenumerate(entries):
            is_cramped = len(names) >= 6 and isinstance(entry, float)
            text = "?" if np.isnan(entry) else f"{entry:.{2 if entry > 0.1 else 1}g}" if is_cramped else brief(entry)
            colour = "white" if shares[row, column] > 0.55 else None
            ax.text(column, row, text, ha="center", va="center", color=colour, size=min(9, 60 / len(names)))
