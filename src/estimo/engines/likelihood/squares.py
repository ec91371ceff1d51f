"""A sum of squares as a surface over its nonlinear unknowns. The linear ones are solved for at every point."""

from collections.abc import Collection, Sequence
from functools import cached_property
from itertools import cycle
from typing import NamedTuple

import numpy as np

from estimo.engines.jumps import stepping
from estimo.engines.likelihood.forms import Piece
from estimo.engines.likelihood.landscape import slope_of
from estimo.engines.likelihood.surface import Expansion, Surface
from estimo.engines.likelihood.tape import Data, Tape, in_group, in_parts
from estimo.inputs import Array
from estimo.lazy import LazyModule
from estimo.models.expression import INDEX, ZERO, Expr, substitute

_kernels = LazyModule("estimo.kernels.projection")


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
        self.columns = [offsets, *(self._slopes[name] for name in self.linear)]
        """The offset and the slope by each linear unknown, with a part for each piece."""
        self.design = Tape([part for parts in self.columns for part in parts], self.nonlinear, bool(self.nonlinear))
        self.plain = Tape(self._exprs, self.names, is_hot=True)
        self.bends_with = [any(s.symbols & {*self.nonlinear} for s in self._slopes[name]) for name in self.linear]
        moving = frozenset().union(*(slope.symbols for slopes in self._slopes.values() for slope in slopes))
        self.is_additive = all(name.startswith("#") and name.endswith(INDEX) for name in moving - {*names})
        """Whether data sets differ only by something added to the residuals."""

    def _by(self, exprs: Sequence[Expr], name: str) -> list[Expr]:
        return [slope_of(expr, name, self._complex) for expr in exprs]

    @cached_property
    def derivatives(self) -> tuple[Tape, Array]:
        """The slopes by the nonlinear unknowns and then the second derivatives, with the two places of each."""
        first, outputs, pairs = len(self.linear), [s for name in self.nonlinear for s in self._slopes[name]], []
        for i, name in enumerate(self.names):
            for j in range(max(i, first), len(self.names)):
                if set(bends := self._by(self._slopes[name], self.names[j])) != {ZERO}:
                    outputs += bends
                    pairs.append((i, j))
        return Tape(outputs, self.names, is_hot=True), np.array(pairs, np.intp).reshape(-1, 2)


class Projection(NamedTuple):
    """The arrays of `kernels.projection.project`."""

    stack: Array
    inverse: Array
    table: Array

    def _part(self, place: int) -> Array:
        size = self.inverse.shape[1]
        return self.table[:, 2 + place * size : 2 + (place + 1) * size]

    @property
    def loss(self) -> Array:
        return self.table[:, 0]

    @property
    def size(self) -> Array:
        """The length of the offset, and of each column times its unknown."""
        return self.table[:, 1 : 2 + self.inverse.shape[1]]

    @property
    def linear(self) -> Array:
        return self._part(1)

    @property
    def dependent(self) -> Array:
        """The columns that add nothing, and those that make them up."""
        return self._part(2) > 0


def projected(stack: Array, is_shared: bool = False) -> Projection:
    count, size = len(stack), stack.shape[1] - 1
    found = Projection(stack, np.zeros((1 if is_shared else count, size, size)), np.zeros((count, 2 + 5 * size)))
    _kernels.project(stack, is_shared, found.inverse, found.table)
    return found


class Squares(Surface):
    """Its height is -n/2 log(loss): the log likelihood under the best noise level, whatever the true one."""

    def __init__(
        self, residuals: Residuals, data: Data, low: Array, high: Array, is_scale: Array, periods: Array
    ) -> None:
        self._residuals, self.data, self.low, self.high = residuals, data, low, high
        self.is_scale, self.periods = is_scale, periods
        self._lengths = [data.scope.lengths[group] for group in residuals.groups]
        self._bounds, self.length = np.array([low, high]), sum(self._lengths)

    def _stacked(self, tape: Tape, rows: Array, points: Array) -> Array:
        """A row for each point and output, with the parts of all the groups end to end."""
        if self.length == len(lengths := self._lengths) * max(lengths):
            return tape.stack(self.data, rows, points, lengths[0]).reshape(len(rows), -1, self.length)
        parts = zip(tape(self.data, rows, points), cycle(lengths))
        return np.hstack([np.broadcast_to(v, (len(rows), n)) for v, n in parts]).reshape(len(rows), -1, self.length)

    def project(self, rows: Array, points: Array) -> Projection:
        is_shared = self._residuals.is_additive and not self._residuals.nonlinear
        return projected(self._stacked(self._residuals.design, rows, points), is_shared)

    def height_of(self, loss: Array) -> Array:
        return np.where(loss < np.inf, -0.5 * self.length * np.log(np.maximum(loss, 1e-300)), -np.inf)

    def heights(self, rows: Array, points: Array) -> Array:
        def losses(rows: Array, points: Array) -> list[Array]:
            return [self.project(rows, points).loss]

        return self.height_of(in_parts(losses, self.length, rows, points)[0])

    def losses(self, rows: Array, whole: Array) -> Array:
        """At values of all the unknowns."""

        def losses(rows: Array, whole: Array) -> list[Array]:
            residuals = self._stacked(self._residuals.plain, rows, whole)[:, 0]
            return [np.vecdot(residuals, residuals)]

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
        (offsets,) = in_parts(
            lambda *part: [self._stacked(self._residuals.design, *part)[:, 0]], self.length, rows, calm
        )
        differences = offsets - offsets[0]
        own = np.vecdot(differences, differences)

        def losses(first: Array, points: Array) -> list[Array]:
            found = self.project(first, points)
            table = (2 * found.stack[:, 0]) @ differences.T + own + found.loss[:, None]
            for direction in found.stack.swapaxes(0, 1)[1:]:
                table -= (direction @ differences.T) ** 2
            return [table]

        table = in_parts(losses, self.length, rows[:1].repeat(pool.shape[1]), pool[0])[0]
        table = -np.where(table < np.inf, table, np.inf).T
        # A data set that is minute beside the first has lost its digits.
        if (is_lost := -table.max(axis=1) < 1e-11 * own).any():
            table[is_lost] = super().scan(rows[is_lost], pool)
        return table

    def _differentiated(self, rows: Array, points: Array, of_height: bool = True) -> tuple[Array, Array, Projection]:
        found, (tape, pairs) = self.project(rows, points), self._residuals.derivatives
        slopes = self._stacked(tape, rows, np.concatenate([found.linear, points], axis=1))
        table, follow = _kernels.differentiate(
            *found, slopes, pairs, points.copy(), rows.copy(), self._bounds, of_height
        )
        return table, follow, found

    def local(self, rows: Array, points: Array) -> tuple[Expansion, Array, Projection]:
        """The loss as a height, the rounding of the residuals as noise, and minus the slope and the Hessian of half
        the loss. Then minus the slope of the linear unknowns by the nonlinear ones. The rows are taken all at once."""
        table, follow, found = self._differentiated(rows, points, of_height=False)
        return Expansion.of(table, points.shape[1]), follow, found

    def expansions(self, rows: Array, points: Array) -> Array:
        return in_parts(lambda *part: self._differentiated(*part)[:1], self.length, rows, points)[0]
