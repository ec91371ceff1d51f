"""The plots of a fit to data."""

from collections.abc import Iterator
from functools import cached_property, partial
from typing import Any

import numpy as np

from estimo.errors import DataError
from estimo.inputs import Array
from estimo.lazy import special
from estimo.learn.validation.results import Selection, Validation
from estimo.lstsq.fit import Fit
from estimo.report.charts import Chart
from estimo.report.decisions import draw_classes, draw_confusion
from estimo.report.rows import TAIL, Rows
from estimo.results import axes, band, trace
from estimo.sysid.presenting import plot_autocorrelation

_MOST_DOTTED = 2000
_GUIDE: dict[str, Any] = {"color": "#66707c", "linewidth": 0.8}


def _dots(ax: Any, x: Any, y: Array, **look: Any) -> list[Any]:
    is_many = len(y) > 300
    return trace(ax, x, y, "o", markersize=3 if is_many else 4.5, alpha=0.5 if is_many else 0.8, mew=0, **look)


def _thinning(rows: Rows) -> str:
    return f" Shown are {len(rows.y):,} of {rows.count:,} rows: a random sample and the extremes." * (
        len(rows.y) < rows.count
    )


class Target:
    """The plots of one target of a regression."""

    def __init__(self, model: Any, rows: Rows, diagnosis: Any, place: int) -> None:
        self._model, self._rows, self._diagnosis, self._place = model, rows, diagnosis, place
        self._name, self._y, self._is_fit = rows.targets[place], rows.y[:, place].real, isinstance(model, Fit)
        is_weighted = self._is_fit and model._about.is_weighted
        self._residual = "weighted residual" if is_weighted else "residual" if self._is_fit else "held-out error"

    def charts(self) -> Iterator[Chart]:
        rows, inputs = self._rows, list(self._rows.numbers.values())
        suffix = f": {self._name}" * (len(rows.targets) > 1) + ", real parts" * (rows.y.dtype.kind == "c")
        has_levels = self._is_fit and self._model._design.levels
        if rows.X.shape[1] == len(inputs) == 1 and inputs[0].dtype.kind != "c" and not has_levels:
            caption = "The bands are 95% intervals." * self._is_fit
            yield Chart(f"Data and fitted curve{suffix}", self._curve, caption + _thinning(rows))
        else:
            yield Chart(
                f"Measured against fitted{suffix}", self._parity, "A perfect fit lies on the line." + _thinning(rows)
            )
        if rows.in_order:
            name = self._residual.capitalize() + "s"
            yield Chart(
                f"{name} against fitted{suffix}",
                self._spread,
                "A bend means a missing term, and a fan uneven noise." + _thinning(rows),
            )
            yield Chart(
                f"{name} in order{suffix}",
                self._in_order,
                "Every spike is kept." * (rows.count > _MOST_DOTTED),
                1,
                True,
            )
            yield Chart(f"Autocorrelation{suffix}", self._lags, "White noise stays within the band at 95% of the lags.")
            yield Chart(f"Normal quantiles{suffix}", self._quantiles, "Gaussian noise follows the line.")

    def _own(self, values: Array, *tail: int) -> Array:
        return values.reshape(len(values), -1, *tail)[:, self._place].real

    @cached_property
    def _fitted(self) -> Array:
        if self._rows.in_order and not self._is_fit:
            return self._y - self._rows.residuals[:, self._place]
        return self._own(self._model.predict(self._rows.X))

    def _curve(self, ax: Any) -> None:
        ((name, x),), model, source = self._rows.numbers.items(), self._model, self._diagnosis or self._model
        grid = np.linspace(x.min(), x.max(), 400)
        grid = grid[(grid != 0) | (0 in x)]  # where a term such as 1/x has no value
        _dots(axes(ax, name, self._name), x, self._y, label="data")
        ax.plot(grid, self._own(model.predict(grid[:, None])), color="C1", label="fit")
        if self._is_fit:
            is_even = self._diagnosis.has_even_noise if self._diagnosis else not model._about.is_weighted
            for of, label, alpha in [("mean", "mean", 0.35), ("observation", "new row", 0.13)][: 1 + is_even]:
                limits = self._own(source.predict_interval(grid[:, None], of=of), 2)
                band(ax, grid, *limits.T, color="C1", alpha=alpha, label=label)
        ax.legend()

    def _parity(self, ax: Any) -> None:
        _dots(axes(ax, "fitted", self._name), self._fitted, self._y)
        ends = [self._fitted.min(), self._fitted.max()]
        ax.plot(ends, ends, color="C1")

    def _spread(self, ax: Any) -> None:
        _dots(axes(ax, "fitted", self._residual), self._fitted, self._rows.residuals[:, self._place])
        ax.axhline(0, **_GUIDE)

    def _in_order(self, ax: Any) -> None:
        assert self._rows.in_order
        x, y = self._rows.in_order.outline(self._place)
        axes(ax, "place among the rows used", self._residual).axhline(0, **_GUIDE)
        _dots(ax, x, y) if self._rows.count <= _MOST_DOTTED else ax.plot(x, y, linewidth=0.7)

    def _lags(self, ax: Any) -> None:
        assert self._rows.in_order
        plot_autocorrelation(ax, self._rows.in_order.autocorrelation()[self._place], self._rows.count)

    def _quantiles(self, ax: Any) -> None:
        """The tails are exact, since the extremes were kept, and the rest is from the fair sample."""
        residuals, count = self._rows.residuals[:, self._place], self._rows.count
        ordered, sample = np.sort(residuals), np.sort(residuals[self._rows.sampled])
        levels, values = (np.arange(len(sample)) + 0.5) / len(sample), sample
        if len(sample) < count:
            tail = (np.arange(TAIL) + 0.5) / count
            inner = np.abs(levels - 0.5) < 0.5 - max(TAIL / count, 5 / len(sample))
            levels, values = (
                np.r_[tail, levels[inner], 1 - tail[::-1]],
                np.r_[ordered[:TAIL], sample[inner], ordered[-TAIL:]],
            )
        normal, (low, high) = special.ndtri(levels), np.quantile(sample, [0.25, 0.75])
        _dots(axes(ax, "quantile of the standard normal", self._residual), normal, values)
        ends = normal[[0, -1]]
        ax.plot(ends, (low + high) / 2 + ends * (high - low) / (2 * special.ndtri(0.75)), color="C1")


def of_classes(model: Any, rows: Rows) -> Chart:
    columns, is_complex = dict[str, Array](), any(values.dtype.kind == "c" for values in rows.numbers.values())
    for name, values in rows.numbers.items():
        columns |= {f"Re {name}": values.real, f"Im {name}": values.imag} if is_complex else {name: values}
    labels = rows.y[:, 0].astype(str if model.classes.dtype.kind in "UO" else rows.y.dtype)
    if (unknown := np.setdiff1d(labels, model.classes)).size:
        raise DataError(f"The label {unknown[0]} is not one of the classes. Give the data that were fitted.")
    codes = np.searchsorted(model.classes, labels)
    draw = partial(draw_classes, codes=codes, labels=model.classes.tolist())
    if len(columns) > 2:
        best = sorted(columns, key=lambda name: -_separation(columns[name], codes))[:2]
        draw = partial(draw, columns={name: columns[name] for name in best}, decide=None)
        return Chart("The classes", draw, "In the two inputs that best tell them apart." + _thinning(rows))

    def decide(points: Array) -> Array:
        return np.searchsorted(model.classes, model.predict(points.view(complex) if is_complex else points))

    caption = "The shading is the class that is decided." + _thinning(rows)
    return Chart("The classes and the decisions", partial(draw, columns=columns, decide=decide), caption)


def _separation(values: Array, codes: Array) -> float:
    """The share of the variance that lies between the classes."""
    if not (size := np.abs(centred := values - values.mean()).max()):
        return 0.0
    sums, counts = np.bincount(codes, centred / size), np.maximum(np.bincount(codes), 1)
    return float((sums**2 / counts).sum() / ((centred / size) ** 2).sum())


def of_judged(part: Any) -> Iterator[Chart]:
    if isinstance(part, Selection):
        yield Chart("Validation curve", part.plot, "The held-out risk with its standard error. The star is the choice.")
    elif isinstance(part, Validation):
        if (counts := part.confusion) is not None and part.classes is not None:
            shares = counts / np.maximum(counts.sum(axis=0), 1)
            draw = partial(draw_confusion, entries=counts, shares=shares, labels=part.classes.tolist(), word="class")
            yield Chart("Confusion", draw, "Counts of held-out rows, shaded by their share of the true class.")
        if len(part.fold_risks) > 1:
            yield Chart("Risk by fold", part.plot, "The band is the mean, within its standard error.")
