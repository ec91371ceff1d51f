"""Intervals from standard errors, and how they are shown."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from estimo.inputs import Array, as_probability
from estimo.lazy import special
from estimo.results import Table, axes, show


def limits(centres: Array, errors: Array, freedom: Any, level: float) -> Array:
    """Student's t limits on a last axis. Complex ones bound the real and the imaginary parts."""
    return around(centres, errors * multiplier(freedom, level, centres.dtype.kind == "c"))


def multiplier(freedom: Any, level: float, is_complex: bool) -> Any:
    """How many standard errors an interval reaches."""
    tail = (1 - as_probability(level, "level")) / 2
    return -special.stdtrit(2 * freedom, tail) * (1 + 1j) / 2**0.5 if is_complex else -special.stdtrit(freedom, tail)


def around(centres: Array, reach: Array) -> Array:
    return np.concatenate([(centres - reach)[..., None], (centres + reach)[..., None]], axis=-1)


def coefficient_table(
    title: str, labels: Sequence[str], params: Array, errors: Array, bounds: Array, notes: Sequence[str]
) -> Table:
    columns = [part.T.ravel() for part in (params, errors, *np.moveaxis(bounds, -1, 0))]
    rows = [[label, *(show(cell, row[1]) for cell in row)] for label, *row in zip(labels, *columns, strict=True)]
    return Table(title, ["term", "estimate", "stderr", "95% low", "95% high"], rows, notes)


def draw_intervals(ax: Any, labels: Sequence[str], params: Array, bounds: Array) -> Any:
    ax = axes(ax, "estimate and 95% interval", "")
    centres, highs = params.T.real.ravel(), bounds[..., 1].T.real.ravel()
    ax.errorbar(centres, range(len(centres)), xerr=highs - centres, fmt="o", capsize=3)
    ax.set_yticks(range(len(centres)), labels, parse_math=False)
    ax.axvline(0, color="grey", linewidth=0.5)
    ax.invert_yaxis()
    return ax
