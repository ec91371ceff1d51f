"""Plots as inline SVG. They are drawn on figures of their own, so pyplot and its backend are left alone."""

import re
import warnings
from collections.abc import Callable, Sequence
from io import StringIO
from threading import Lock
from typing import Any, NamedTuple

from markupsafe import Markup
from matplotlib import style
from matplotlib.backends.backend_svg import FigureCanvasSVG
from matplotlib.figure import Figure
from matplotlib.layout_engine import ConstrainedLayoutEngine, TightLayoutEngine
from matplotlib.ticker import AutoLocator, LogFormatter

from estimo.errors import EstimoError, ties
from estimo.results import show

_COLOURS = [
    "#1f66ad",
    "#e0762b",
    "#2e9468",
    "#c43d4b",
    "#7d5fb2",
    "#8a6642",
    "#cf6aa8",
    "#66707c",
    "#a3a12c",
    "#2aa5b8",
]
_INK, _MOST_MARKS, _MOST_NAMED, _LONGEST_NAME = "#39424e", 300, 12, 48
_STYLE: dict[str, Any] = {
    "svg.fonttype": "none",  # the browser sets the text, in any script
    "svg.hashsalt": "estimo",
    "text.parse_math": False,
    "font.sans-serif": ["DejaVu Sans"],
    "font.size": 9,
    "axes.prop_cycle": f"cycler(color={_COLOURS})",
    "axes.spines.top": False,
    "axes.spines.right": False,
    "axes.grid": True,
    "axes.axisbelow": True,
    "axes.formatter.limits": (-4, 6),
    "axes.edgecolor": "#9aa3ae",
    "grid.color": "#e9ecf0",
    "lines.linewidth": 1.4,
    "lines.markersize": 4.5,
    "legend.fontsize": 8,
    "legend.edgecolor": "#e9ecf0",
} | dict.fromkeys(["text.color", "axes.labelcolor", "xtick.color", "ytick.color"], _INK)
_ONE_AT_A_TIME = Lock()
"""Matplotlib has one set of settings for all threads."""


class Chart(NamedTuple):
    """`draw` is given the axes, or a column of them if there are several `panels`."""

    title: str
    draw: Callable[[Any], Any]
    caption: str = ""
    panels: int = 1
    is_wide: bool = False


class Drawn(NamedTuple):
    chart: Chart
    svg: Markup | None
    refusal: str = ""


class _PlainLog(LogFormatter):
    """Labels without mathtext, which is off so that names stay text."""

    def __call__(self, x: float, pos: int | None = None) -> str:
        return super().__call__(x, pos) and f"{x:g}".replace("e-0", "e-").replace("e+0", "e").replace("e+", "e")


def drawn(charts: Sequence[Chart]) -> list[Drawn]:
    """A plot that the result refuses gives way to the reason. Any other error is raised."""
    found = []
    with _ONE_AT_A_TIME, style.context(["default", _STYLE]), warnings.catch_warnings(), ties():
        warnings.filterwarnings("ignore", "Glyph .* missing from|Matplotlib currently does not support")
        for chart in charts:
            try:
                found.append(Drawn(chart, _svg(chart)))
            except EstimoError as error:
                found.append(Drawn(chart, None, str(error)))
    return found


def _svg(chart: Chart) -> Markup:
    height = 1.0 + 1.3 * chart.panels if chart.is_wide else 2.0 + 1.1 * chart.panels
    figure = Figure((9.6 if chart.is_wide else 4.7, height + 0.3 * chart.is_wide), dpi=72)
    FigureCanvasSVG(figure)
    chart.draw(figure.subplots(chart.panels, sharex=True))
    for ax in figure.axes:
        _finish(ax, chart.is_wide)
    # A figure that owns a layout is drawn twice. The tight one takes half as long, but cannot keep a circle round.
    is_free = all(ax.get_aspect() == "auto" for ax in figure.axes)
    (TightLayoutEngine(pad=0.6) if is_free else ConstrainedLayoutEngine()).execute(figure)
    figure.savefig(
        text := StringIO(), format="svg", dpi=144, metadata=dict.fromkeys(["Date", "Creator", "Format", "Type"])
    )
    # Within HTML the prologue has no place, and the names of groups would clash between figures.
    box, body = re.split(r'<svg [^>]*viewBox="([^"]*)"[^>]*>', text.getvalue(), maxsplit=1)[1:]
    body = re.sub(r'(?<=<g) id="[^"]*"|(?<=\n) +', "", body)
    return Markup('<svg viewBox="{}" role="img" aria-label="{}">').format(box, show(chart.title)) + Markup(body)


def _finish(ax: Any, is_wide: bool) -> None:
    for line in ax.lines:
        if line.get_marker() not in ("None", None, "") and len(line.get_xdata()) > _MOST_MARKS:
            line.set_rasterized(True)
    legend = ax.get_legend()
    for text in (ax.xaxis.label, ax.yaxis.label, *(legend.get_texts() if legend else ())):
        text.set_text(shortened(text.get_text(), _LONGEST_NAME if text is ax.xaxis.label else 32))
    if legend and len(legend.get_texts()) > _MOST_NAMED:
        legend.remove()  # the colours have begun to repeat
    elif legend and (is_wide or ax.get_aspect() != "auto"):
        legend.set(loc="upper left", bbox_to_anchor=(1, 1), frame_on=False)
    for axis in (ax.xaxis, ax.yaxis):
        if isinstance(locator := axis.get_major_locator(), AutoLocator):
            locator.set_params(nbins=8 if is_wide and axis is ax.xaxis else 5)  # so that long numbers stay apart
        if axis.get_scale() in ("log", "symlog"):
            axis.get_major_locator().set_params(numticks=7)
            axis.set_major_formatter(_PlainLog())
            axis.set_minor_formatter(_PlainLog(minor_thresholds=(1, 0.3)))


def shortened(name: Any, most: int = _LONGEST_NAME) -> str:
    """A name that leaves room for its plot."""
    text = show(name)
    return text if len(text) <= most else f"{text[: most * 2 // 3]}…{text[-(most // 3 - 1) :]}"
