"""Coordinates for the parameters in which a step of 1, in any direction, moves the estimate by its typical error."""

from typing import NamedTuple

import numpy as np

from estimo.engines.constrained.families import Family
from estimo.engines.gaussian.algebra import lengths, or_one
from estimo.inputs import Array


class Sample(NamedTuple):
    """Rows of equal weight."""

    s: Array
    x: Array

    def head(self, count: int) -> "Sample":
        return Sample(self.s[:count], self.x[:count])


def typical(values: Array) -> float:
    """A size that neither heavy tails nor many zeros upset."""
    sizes = np.abs(values[np.isfinite(values) & (values != 0)])
    return float(np.partition(sizes, rank := int(0.68 * sizes.size))[rank]) if sizes.size else 0.0


class Frame:
    """The parameters are w + axes @ u. `idle` marks those in a combination that does not move the estimate."""

    def __init__(self, family: Family, w: Array, sample: Sample) -> None:
        self._family, self._w, self._x = family, w, sample.x
        self._centre, self._is_smooth = family.values(w, sample.x), True
        spread = typical(sample.s - np.median(sample.s, axis=0)) or typical(sample.s) or 1.0
        self.unit = max(typical(sample.s - self._centre), 1e-6 * spread)
        slopes = (
            family.slopes(w, sample.x) if family.has_slopes else np.stack(list(map(self._secant, np.eye(len(w)))), -1)
        )
        slopes = np.nan_to_num(slopes.reshape(-1, len(w)), posinf=0, neginf=0)
        sizes = or_one(np.array([typical(column) for column in slopes.T]))
        self._weights = 1 / np.maximum(lengths(slopes / sizes) / (4 * len(w)), 1) / np.sqrt(len(slopes))
        upper = np.asarray(np.linalg.qr(slopes / sizes * self._weights[:, None], mode="r"))
        norms = or_one(lengths(upper.T))
        _, singular, directions = np.linalg.svd(np.vstack([upper / norms, np.zeros((len(w), len(w)))]))
        is_idle = singular < (1e-13 if family.has_slopes else 1e-8)
        self.idle = np.abs(directions[is_idle]).max(axis=0, initial=0) > 1e-3
        self.axes = (directions / np.where(is_idle, np.inf, singular)[:, None]).T * (self.unit / sizes / norms)[:, None]

    def _change(self, step: Array) -> Array:
        return (self._family.values(self._w + step, self._x) - self._family.values(self._w - step, self._x)) / 2

    def _secant(self, direction: Array) -> Array:
        """A narrow difference where the form is smooth, and a wide one where it jumps."""
        step, low, high = float(abs(self._w @ direction)) / 4 or 1.0, 0.0, np.inf
        for _ in range(40):
            wide = self._change(step * direction)
            share = np.abs(wide).clip(max=4 * self.unit).mean() / self.unit
            if 0.02 < share < 0.2 or high < 1.5 * low:
                break
            low, high = (step, high) if share <= 0.02 else (low, step)
            step = (low * high) ** 0.5 if 0 < low < high < np.inf else step * (16 if share <= 0.02 else 1 / 16)
        narrow = self._change(1e-4 * step * direction) * 1e4
        is_smooth = np.count_nonzero(narrow) > np.count_nonzero(wide) / 4 and typical(narrow) < 100 * typical(wide)
        self._is_smooth &= bool(is_smooth)
        return (narrow if is_smooth else wide) / step

    def is_regular(self, step: float) -> bool:
        """Whether such steps move the estimate as the axes promise. They do not once a parameter has run away."""
        changes = (self._family.values(self._w + step * axis, self._x) - self._centre for axis in self.axes.T)
        moves = (np.linalg.norm(change.ravel() * self._weights) for change in changes)
        return not self._is_smooth or all(0.5 < move / (step * self.unit) < 2 for move in moves)
