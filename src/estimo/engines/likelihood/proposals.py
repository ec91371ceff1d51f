"""Plausible values of each unknown, in its own units: those that bring some part of the formula to a moderate size."""

from collections.abc import Iterator, Mapping, Sequence
from functools import cached_property
from typing import NamedTuple

import numpy as np

from estimo.engines.likelihood.forms import Piece, angle_of, parts_of
from estimo.engines.likelihood.surface import Surface
from estimo.engines.likelihood.tape import Data, Tape, in_group
from estimo.inputs import Array
from estimo.models.calculus import solve
from estimo.models.expression import INDEX, ZERO, Expr, apply, nodes, number, substitute, symbol, terms_of, total

_LEVEL = symbol("#level")
_UNITLESS = {"peak", "exp", "expm1", "tanh", "erf", "erfc", "atan", "sinh", "cosh", "softplus", "sinc", "log1p"}
_MOST_ROOTS = 12
_SAMPLED = 255


class _Root(NamedTuple):
    value: Expr
    is_peak: bool
    is_place: bool
    """Whether it is a position among those of a record's elements."""


class Proposals:
    """`hints` are expressions that are 0 near the optimum. Parts that hold an `ignored` symbol are not used."""

    def __init__(
        self,
        pieces: Sequence[Piece],
        unknowns: Sequence[str],
        hints: Sequence[Expr] = (),
        ignored: Sequence[str] = (),
        edges: Mapping[int, Expr] | None = None,
    ) -> None:
        self._unknowns, self._pieces, self._ignored, self._edges = tuple(unknowns), pieces, ignored, edges or {}
        self._tapes: dict[tuple[Expr, ...], Tape] = {}
        self._exact = [[r.value for hint in hints for r in solve(hint, name).roots][:2] for name in unknowns]

    @cached_property
    def _roots(self) -> list[list[_Root]]:
        parts = [
            part
            for part in dict.fromkeys(parts_of(self._pieces, self._unknowns))
            if part.expr.symbols.isdisjoint(self._ignored)
        ]
        return [list(dict.fromkeys(_roots(parts, name)))[:_MOST_ROOTS] for name in self._unknowns]

    @cached_property
    def _peaks(self) -> list[list[Tape]]:
        """For each unknown, the values that put each element at a peak, and those that put it one width off."""

        def tapes(root: _Root) -> Iterator[Tape]:
            for levels in (0,), (1, -1):
                values = [substitute(root.value, {_LEVEL.value: number(level)}) for level in levels]
                yield self._tape(values)

        return [[tape for root in roots if root.is_peak for tape in tapes(root)] for roots in self._roots]

    @cached_property
    def is_place(self) -> list[bool]:
        return [any(root.is_place for root in roots) for roots in self._roots]

    @cached_property
    def is_delay(self) -> list[bool]:
        """Whether an unknown is a position along known abscissae, where each element may make a peak of its own."""
        return [any(root.is_place and _is_design(root.value) for root in roots) for roots in self._roots]

    @cached_property
    def order(self) -> list[int]:
        """Hinted unknowns come first, and then positions, since widths are measured from those."""
        places = range(len(self._unknowns))
        return sorted(
            places, key=lambda place: 0 if self._exact[place] or place in self._edges else 2 - self.is_place[place]
        )

    def is_hinted(self, place: int) -> bool:
        return bool(self._exact[place])

    def _tape(self, outputs: Sequence[Expr]) -> Tape:
        if (key := tuple(outputs)) not in self._tapes:
            self._tapes[key] = Tape(key, (*self._unknowns, _LEVEL.value))
        return self._tapes[key]

    def guess(self, surface: Surface, rows: Array, start: Array) -> Array:
        """One likely point for each data set. Entries of `start` that are not NaN are kept."""
        is_open = np.isnan(start) | (surface.is_scale & (start <= 0))
        if not any(has_gaps := np.logical_or.reduce(is_open).tolist()):
            return start.copy()
        low, high = surface.low[rows], surface.high[rows]
        point = _with_level(np.where(is_open, _default(low, high), start), 0)
        for place in self.order:
            if has_gaps[place] and (self._exact[place] or place in self._edges or self._peaks[place]):
                value = self._typical(surface.data, rows, point, place, low[:, place, None], high[:, place, None])
                usable = is_open[:, place] & (value > low[:, place]) & (value < high[:, place])
                np.copyto(point[:, place], value, where=usable)
        return point[:, :-1]

    def _typical(self, data: Data, rows: Array, point: Array, place: int, low: Array, high: Array) -> Array:
        """The hinted value, or else the median of those that put an element at its peak, or one width from it."""
        if self._exact[place]:
            return self._tape(self._exact[place]).table(data, rows, point).max(axis=1)
        value = np.full(len(rows), np.nan)
        if place in self._edges:  # a little inside the bound that the most extreme element sets
            mean = self._tape([self._edges[place]]).table(data, rows, point)
            inside = np.where(mean >= high, high + 0.2 * (high - mean), low + 0.2 * (low - mean))
            value = np.where((inside > low) & (inside < high), inside, np.nan)[:, 0]
        for tape in self._peaks[place]:
            if not (is_open := np.isnan(value)).any():
                break
            found = np.concatenate([_thinned(each, len(rows)) for each in tape(data, rows, point)], axis=1)
            is_valid = (found > low) & (found < high)
            found[~is_valid], valid = np.inf, is_valid.sum(axis=1)
            found.sort()
            np.copyto(value, found[np.arange(len(rows)), valid // 2], where=is_open & (3 * valid >= found.shape[1]))
        return value

    def draw(
        self, surface: Surface, rows: Array, points: Array, place: int, count: int, rng: np.random.Generator
    ) -> Array:
        """`count` values of one unknown for each point. All data sets share the random numbers."""
        per_row = np.count_nonzero(rows == rows[0])
        uniform = rng.random((5, 1, per_row * count)).repeat(len(rows) // per_row, axis=1).reshape(5, -1)
        rows, points = rows.repeat(count), points.repeat(count, axis=0)
        low, high, now = surface.low[rows, place], surface.high[rows, place], points[:, place]
        sign = np.where(uniform[0] < 0.5, -1, 1)
        value = np.full(len(rows), np.nan)
        if roots := self._roots[place]:
            # The elements are taken evenly, and most draws of a place put it right at one.
            slot = np.arange(len(rows)) % count
            centred = max(count - 24, count / 2) * self.is_place[place]
            elements = (
                np.where(slot < centred, (slot + uniform[1]) / max(centred, 1), uniform[1]) * surface.data.longest
            )
            level = np.where((slot < centred) | (uniform[2] < 0.1), 0, sign * 10 ** (3.3 * uniform[3] - 1.3))
            tape = self._tape([root.value for root in roots])
            found = tape.table(surface.data, rows, _with_level(points, level), elements.astype(np.intp))
            found = np.abs(found) if surface.is_scale[place] else found
            valid = (found > low[:, None]) & (found < high[:, None]) & (found != 0)
            rank = (np.arange(len(roots)) + (uniform[4] * len(roots)).astype(int)[:, None]) % len(roots) + 1
            rank += len(roots) * np.array([root.is_place for root in roots]) * (slot < centred)[:, None]
            value = np.where(valid, found, np.nan)[np.arange(len(rows)), (valid * rank).argmax(axis=1)]
        if not (period := surface.periods[place]) and not np.isnan(value).any():
            return value
        factor = 10 ** (5 * uniform[3] - 2.5)
        nearby = np.where(
            np.isfinite(low),
            low + np.abs(now - low + (now == low)) * factor,
            high - np.abs(high - now + (now == high)) * factor,
        )
        nearby = np.where(np.isfinite(nearby), nearby, sign * factor * np.abs(now + (now == 0)))
        within = (
            low + (high - low) * uniform[1]
            if not period
            else np.where(np.isfinite(high - low), low + (high - low) * uniform[1], now + period * uniform[1])
        )
        return np.where(np.isnan(value) | (period > 0), np.where(np.isfinite(within), within, nearby), value)


def _with_level(points: Array, level: Array | float) -> Array:
    longer = np.empty((len(points), points.shape[1] + 1))
    longer[:, :-1], longer[:, -1] = points, level
    return longer


def _thinned(values: Array, count: int) -> Array:
    some = np.array(values, ndmin=2, copy=None)
    some = some[:, :: some.shape[1] // _SAMPLED + 1]
    return some if len(some) == count else some.repeat(count, axis=0)


def _default(low: Array, high: Array) -> Array:
    """The middle of a finite range; else 0 if that is inside, or a point as far beyond the bound as that is from 0."""
    middle, near = (low + high) / 2, np.minimum(np.maximum(low, 0), high)
    beyond = np.where(near == 0, 1.0 * (low == 0) - (high == 0), 2 * near)
    return np.where(np.isfinite(middle), middle, beyond)


def _is_design(root: Expr) -> bool:
    return all(name.startswith("#") for name in root.symbols if name.endswith(INDEX))


def _roots(parts: list[Piece], name: str) -> Iterator[_Root]:
    for node, group in sorted(parts, key=lambda part: part.expr.op != "peak"):
        equation, is_place = None, False
        if name not in node.symbols or angle_of(node):
            continue
        if node.op in _UNITLESS or (node.op == "pow" and name in node.args[1].symbols):
            equation = node.args[-1] - _LEVEL
        elif node.op in ("add", "lt", "le", "min", "max"):
            # A term of a sum matters most where it is about as large as the rest, or cancels it.
            terms = terms_of(node if node.op == "add" else node.args[0] - node.args[1])
            own, rest = (total(term for term in terms if (name in term.symbols) == wanted) for wanted in (True, False))
            if rest is not ZERO and not any(part.op in ("peak", "guard") for part in nodes(terms)):
                equation = own - rest * apply("where", apply("eq", _LEVEL, 0), -1, _LEVEL)
                is_place = rest.indexed and not own.indexed
        for root in solve(equation, name).roots if equation else ():
            yield _Root(apply("re", in_group(root.value, group)), node.op == "peak", is_place)
