"""Plots of what was learnt."""

from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from estimo.inputs import Array
from estimo.learn.labelled import Features
from estimo.results import axes, literal_legend, show, trace

MOST_DOTS = 2000


def plot_predictions(x: Array, y: Array, predict: Callable[[Array], Array], names: Sequence[str], ax: Any) -> Any:
    """The targets along the first column, and the prediction: a curve if that is the only one, else at each row."""
    ax = axes(ax, names[0], "y")
    is_curve = x.shape[1] == 1 and x.dtype.kind != "c"
    at = np.linspace(x.min(axis=0), x.max(axis=0), 500) if is_curve else x[:: len(x) // MOST_DOTS + 1]
    trace(ax, x[:, 0].real, y.real, ".", alpha=0.5)
    ax.plot(at[:, 0].real, predict(at).real, "-" if is_curve else "x")
    return ax


def plot_classes(samples: Sequence[Array], classes: Array, features: Features, ax: Any) -> Any:
    """Some rows of real coordinates for each class: their histograms if there is one, else the first two."""
    first = features.names[0]
    names = (f"Re {first}", f"Im {first}") if features.is_complex else (*features.names, "density")[:2]
    ax, marks = axes(ax, *names), []
    for rows in samples:
        if rows.shape[1] == 1:
            marks.append(ax.hist(rows[:, 0], 30, density=True, alpha=0.5)[2][0])
        else:
            marks += trace(ax, rows[:, 0], rows[:, 1], ".", alpha=0.5)
    literal_legend(ax, marks[:20], [f" {show(label)}" for label in classes[:20].tolist()])
    return ax
