"""A sum of squares as a surface over its nonlinear unknowns. The linear ones are solved for at every point."""

from collections.abc import Collection, Sequence
from functools import cached_property
from typing import Any, NamedTuple

import numpy as np

from estimo.engines.likelihood.climb import SINGULAR, spectrum
from estimo.engines.likelihood.forms import Piece, stepping
from estimo.engines.likelihood.landscape import slope_of
from estimo.engines.likelihood.surface import EPSILON, Expansion, Surface
from estimo.engines.likelihood.tape import Data, Tape, in_group, in_parts
from estimo.inputs import Array
from estimo.models.expression import INDEX, ZERO, Expr, substitute

_DEPENDENT = 1e-13
"""The share of a column that must be left once the earlier ones are taken out of it."""


class Residuals:
    """Compiled residuals. The unknowns are put in the order linear, nonlinear, and `held` ones count as nonlinear."""

    def __init__(
        self, pieces: Sequence[Piece], names: Sequence[str], held: Collection[str], complex_symbols: frozenset[str]
    ) -> None:
        self.groups = [group or "" for _, group in pieces]
        self._exprs, self._complex = [in_group(*piece) for piece in pieces], complex_symbols
        self._slopes = {name: self._by(self._exprs, name) for name in names}
        jumping = frozenset().union(held, *map(stepping, self._exprs))
        self.linear: list[str] = []
        for name in (name for name in names if name not in jumping):
            if all(slope.symbols.isdisjoint([name, *self.linear]) for slope in self._slopes[name]):
                self.linear.append(name)
        self.nonlinear = [name for name in names if name not in self.linear]
        self.names = [*self.linear, *self.nonlinear]
        offsets = [substitute(expr, dict.fromkeys(self.linear, ZERO)) for expr in self._exprs]
        self.design = Tape([*offsets, *(slope for name in self.linear for slope in self._slopes[name])], self.nonlinear)
        self.plain = Tape(self._exprs, self.names)
        self.bends_with = [any(s.symbols & {*self.nonlinear} for s in self._slopes[name]) for name in self.linear]
        moving = frozenset().union(*(slope.symbols for slopes in self._slopes.values() for slope in slopes))
        self.is_additive = all(name.startswith("#") and name.endswith(INDEX) for name in moving - {*names})
        """Whether data sets differ only by something added to the residuals."""

    def _by(self, exprs: Sequence[Expr], name: str) -> list[Expr]:
        return [slope_of(expr, name, self._complex) for expr in exprs]

    @cached_property
    def derivatives(self) -> tuple[Tape, Array, Array]:
        """The slopes by the nonlinear unknowns and then the second derivatives, with the two places of each."""
        first, outputs, pairs = len(self.linear), [s for name in self.nonlinear for s in self._slopes[name]], []
        for i, name in enumerate(self.names):
            for j in range(max(i, first), len(self.names)):
                if set(bends := self._by(self._slopes[name], self.names[j])) != {ZERO}:
                    outputs += bends
                    pairs.append((i, j))
        left, right = np.array(pairs, np.intp).reshape(-1, 2).T
        return Tape(outputs, self.names), left, right


class Projection(NamedTuple):
    basis: Array
    """Orthonormal rows that span the columns of the linear unknowns, with zeros for those that add nothing."""
    inverse: Array
    """It takes coordinates in the basis to linear unknowns."""
    linear: Array
    residual: Array
    size: Array
    """The length of the offset, and of each column times its unknown."""
    dependent: Array
    """For each column that adds nothing, the shares of the columns that make it up."""


class _Local(NamedTuple):
    loss: Array
    rounding: Array
    """The length of the residuals' rounding errors."""
    pull: Array
    gauss: Array
    newton: Array
    follow: Array
    """Minus the slope of the linear unknowns by the nonlinear ones."""


def _along(basis: Array, vectors: Array) -> tuple[Array, Array]:
    """The coordinates of some rows in a basis, and what is left of those rows."""
    if basis.shape[1] == 0:
        return vectors[..., :0], vectors
    if len(basis) == 1:
        flat = vectors.reshape(-1, vectors.shape[-1])
        weights = flat @ basis[0].T
        return weights.reshape(*vectors.shape[:2], -1), (flat - np.dot(weights, basis[0])).reshape(vectors.shape)
    weights = np.vecdot(vectors[:, :, None], basis[:, None])
    return weights, vectors - (weights * basis if basis.shape[1] == 1 else weights @ basis)


def _twice_along(basis: Array, vectors: Array) -> tuple[Array, Array]:
    """The second pass takes out what rounding left of the first."""
    first, vectors = _along(basis, vectors)
    second, vectors = _along(basis, vectors)
    return first + second, vectors


def _length(vectors: Array) -> Array:
    return np.sqrt(np.vecdot(vectors, vectors))


class Squares(Surface):
    """Its height is -n/2 log(loss): the log likelihood under the best noise level, whatever the true one."""

    def __init__(
        self, residuals: Residuals, data: Data, low: Array, high: Array, is_scale: Array, periods: Array
    ) -> None:
        self._residuals, self.data, self.low, self.high = residuals, data, low, high
        self.is_scale, self.periods = is_scale, periods
        self._edges = np.cumsum([0, *(data.scope.lengths[group] for group in residuals.groups)]).tolist()
        self.length: int = self._edges[-1]

    def _stacked(self, values: Sequence[Any]) -> Array:
        """A row for each output, with the parts of all the groups end to end."""
        parts = len(self._edges) - 1
        count = max((len(value) for value in values if np.ndim(value)), default=1)
        stack = np.empty((count, len(values) // parts, self.length))
        for place, value in enumerate(values):
            stack[:, place // parts, self._edges[place % parts] : self._edges[place % parts + 1]] = value
        return stack

    def project(self, rows: Array, points: Array) -> Projection:
        values, parts = self._residuals.design(self.data, rows, points), len(self._edges) - 1
        offset, basis = self._stacked(values[:parts]), self._stacked(values[parts:])
        count, size = basis.shape[:2]
        norms, inverse, dependent = _length(basis), np.zeros((count, size, size)), np.zeros((count, size), bool)
        for i in range(size):
            weights, rest = _twice_along(basis[:, :i], basis[:, i : i + 1])
            inverse[:, :i, i], inverse[:, i, i] = -np.vecdot(inverse[:, :i, :i], weights), 1
            length = _length(rest)
            if (lost := length <= _DEPENDENT * norms[:, i : i + 1]).any():
                dependent |= (
                    lost & (np.abs(inverse[:, :, i]) * norms >= 1e-6 * norms[:, i : i + 1]) & (inverse[:, :, i] != 0)
                )
            scale = np.where(lost, 0, 1 / length)
            basis[:, i], inverse[:, :, i] = rest[:, 0] * scale, inverse[:, :, i] * scale
        weights, residual = _twice_along(basis, np.broadcast_to(offset, (len(rows), 1, self.length)))
        linear = -np.vecdot(inverse, weights)
        sizes = np.column_stack([np.broadcast_to(_length(offset), (len(rows), 1)), np.abs(linear) * norms])
        return Projection(basis, inverse, linear, residual[:, 0], sizes, np.broadcast_to(dependent, linear.shape))

    def height_of(self, loss: Array) -> Array:
        return np.where(loss < np.inf, -0.5 * self.length * np.log(np.maximum(loss, 1e-300)), -np.inf)

    def heights(self, rows: Array, points: Array) -> Array:
        def losses(rows: Array, points: Array) -> list[Array]:
            return [_length(self.project(rows, points).residual) ** 2]

        return self.height_of(in_parts(losses, self.length, rows, points)[0])

    def losses(self, rows: Array, whole: Array) -> Array:
        """At values of all the unknowns."""

        def losses(rows: Array, whole: Array) -> list[Array]:
            return [_length(self._stacked(self._residuals.plain(self.data, rows, whole)))[:, 0] ** 2]

        return in_parts(losses, self.length, rows, whole)[0]

    def is_limit(self, rows: Array, points: Array, nudged: Array) -> Array:
        def solved(rows: Array, points: Array) -> list[Array]:
            found = self.project(rows, points)
            return [found.linear, found.size[:, 0]]

        linear, size = in_parts(solved, self.length, rows, points)
        return (self.losses(rows, np.column_stack([linear, nudged])) > 4 * size**2) & any(self._residuals.bends_with)

    @property
    def shares_scans(self) -> bool:
        return self._residuals.is_additive

    def scan(self, rows: Array, pool: Array) -> Array:
        if len(pool) > 1 or len(rows) < 3 or not self.shares_scans:
            return super().scan(rows, pool)
        # Every data set is the first plus a difference, which matrix products project for all points at once.
        calm = pool[:, np.argmax(self.heights(rows[:1].repeat(pool.shape[1]), pool[0]))].repeat(len(rows), axis=0)
        offsets = self._stacked(self._residuals.design(self.data, rows, calm)[: len(self._edges) - 1])[:, 0]
        differences = np.broadcast_to(offsets - offsets[0], (len(rows), self.length))
        own = np.vecdot(differences, differences)

        def losses(first: Array, points: Array) -> list[Array]:
            found = self.project(first, points)
            table = (2 * found.residual) @ differences.T + own + np.vecdot(found.residual, found.residual)[:, None]
            for direction in found.basis.swapaxes(0, 1):
                table -= (direction @ differences.T) ** 2
            return [table]

        table = in_parts(losses, self.length, rows[:1].repeat(pool.shape[1]), pool[0])[0]
        table = -np.where(table < np.inf, table, np.inf).T
        # A data set that is minute beside the first has lost its digits.
        if (is_lost := -table.max(axis=1) < 1e-11 * own).any():
            table[is_lost] = super().scan(rows[is_lost], pool)
        return table

    def local_at(self, rows: Array, points: Array, found: Projection) -> _Local:
        (count, size), first = points.shape, found.linear.shape[1]
        tape, left, right = self._residuals.derivatives
        stack = self._stacked(tape(self.data, rows, np.column_stack([found.linear, points])))
        slopes = np.broadcast_to(stack[:, :size], (count, size, self.length))
        bends = np.zeros((count, first + size, first + size))
        bends[:, left, right] = bends[:, right, left] = np.vecdot(stack[:, size:], found.residual[:, None])
        shared, across = _along(found.basis, slopes)
        # An unknown whose whole effect the linear ones can make up for has none of its own.
        matters = _length(across) > _DEPENDENT * _length(slopes)
        twist = bends[:, first:, :first] @ found.inverse
        gauss, mixed = across @ across.swapaxes(1, 2), (shared + twist / 2) @ twist.swapaxes(1, 2)
        newton = gauss + bends[:, first:, first:] - mixed - mixed.swapaxes(1, 2)
        rounding = EPSILON * (found.size.sum(axis=1) + np.vecdot(np.abs(points), _length(slopes)))
        pull, follow = -np.vecdot(across, found.residual[:, None]), found.inverse @ (shared + twist).swapaxes(1, 2)
        if not matters.all():
            pull, gauss, newton = pull * matters, *(m * matters[:, None] * matters[:, :, None] for m in (gauss, newton))
        return _Local(np.vecdot(found.residual, found.residual), rounding, pull, gauss, newton, follow)

    def local(self, rows: Array, points: Array) -> _Local:
        def part(rows: Array, points: Array) -> _Local:
            return self.local_at(rows, points, self.project(rows, points))

        return _Local(*in_parts(part, self.length, rows, points))

    def expand(self, rows: Array, points: Array) -> Expansion:
        local = self.local(rows, points)
        loss = np.maximum(local.loss + (4 * local.rounding) ** 2, 1e-300)
        height, factor = self.height_of(loss), self.length / loss
        # Far out, the part of the curvature that is sure to be positive is the better guide.
        unit = np.sqrt(np.einsum("cii->ci", local.gauss))
        values, vectors = spectrum(local.newton, np.where(unit > 0, unit, 1), np.ones(points.shape, bool))
        pull = np.einsum("cij,ci->cj", vectors, local.pull / np.where(unit > 0, unit, 1))
        free = (points > self.low[rows]) & (points < self.high[rows])
        is_near = (values[:, 0] > SINGULAR) & (np.vecdot(pull, pull / values) < 0.1 * loss) | ~free.all(axis=1)
        is_near |= np.vecdot(pull, pull) * factor < 1e-8
        curvature = np.where(is_near[:, None, None], local.newton, local.gauss) * factor[:, None, None]
        noise = 2 * np.sqrt(factor) * local.rounding + EPSILON * (np.abs(height) + self.length)
        return Expansion(height, local.pull * factor[:, None], curvature, noise)
