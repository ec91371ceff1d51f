"""The Fisher information in one independent part of the observations, by quadrature."""

from collections.abc import Iterator, Mapping, Sequence
from math import pi

import numpy as np

from estimo.assessment.regularity import beyond_reach, infinite, irregular, require_continuity, root_of
from estimo.engines.expectation.charts import Axis, TextChart, marginals
from estimo.engines.expectation.integrand import Integrand, TooHard, Undefined
from estimo.engines.expectation.nested import Nested
from estimo.engines.symbolic import program
from estimo.errors import listing
from estimo.inputs import Array
from estimo.models.expression import (
    INDEX,
    ZERO,
    Expr,
    apply,
    every,
    guard,
    nodes,
    rewrite,
    substitute,
    symbol,
    terms_of,
    total,
)
from estimo.models.families import Kind
from estimo.models.leibniz import full_derivative
from estimo.models.programs import Program, Scope
from estimo.models.specification import shown

_ROWS_AT_ONCE, _NODES_AT_ONCE = 2**15, 10**7
_K = "#k"


class Block:
    """Some observed variables, or one element each of some records, that are independent of the rest.

    A variable that enters only as x + shift is replaced by that sum, so that one integral serves every element.
    The score is then a mixture of the slopes by those sums and by the unknowns that remain.
    """

    def __init__(
        self, log: Expr, kinds: Mapping[str, Kind], periodic: set[str], unknowns: Sequence[str], length: int
    ) -> None:
        self._unknowns, self._length, self._names = unknowns, length, listing(map(shown, kinds))
        plain = {name: symbol(f"#{shown(name)}'") for name in kinds}
        self._log = substitute(log, plain | {INDEX: symbol(_K)})
        self._distinct = length if _K in self._log.symbols else 1
        self._axes: list[Axis] = []
        shifts = [pair for name, kind in kinds.items() for pair in self._enter(plain[name], kind)]
        if len(self._axes) > 3:
            raise beyond_reach(f"{self._names} hang together in more than three dimensions")
        moving = {by: how for by, how in shifts if not how.symbols.isdisjoint(unknowns)}
        moving |= {name: symbol(name) for name in unknowns if name in self._log.symbols}
        self._causes = {by: [name for name in unknowns if name in how.symbols] for by, how in moving.items()}
        self._slopes = program(*(_without_noise(self._slope(self._log, by)) for by in moving))
        mixing = [self._slope(how, name) for how in moving.values() for name in unknowns]
        self._mixing, self.inputs = program(*mixing), self._log.symbols.union(*(entry.symbols for entry in mixing))
        self._held = sorted(self._log.symbols - {axis.name for axis in self._axes}) or [_K]
        one_turn = guard(every((plain[name] >= -pi) & (plain[name] <= pi) for name in periodic & kinds.keys()))
        axes = [*(Axis(name, False) for name in self._held), *self._axes]
        guides = [*[ZERO] * len(self._held), *marginals(self._log + one_turn, self._axes)]
        self._chart = TextChart(axes, guides, [], [symbol(axis.name) for axis in axes])

    def _enter(self, x: Expr, kind: Kind) -> list[tuple[str, Expr]]:
        """Give a variable its axes. Returns the shift that each has taken in."""
        parts = [f"{part} {x.value}" for part in ("re", "im")] if kind == "complex" else [x.value]
        value = symbol(parts[0]) + 1j * symbol(parts[1]) if kind == "complex" else x
        self._axes += [Axis(part, kind == "integer") for part in parts]
        user, *others = (node for node in nodes([self._log]) if x in node.args)
        shift = total(arg for arg in user.args if arg is not x)
        is_alone = user.args.count(x) == 1 and not any(name.startswith(("#", "re #")) for name in shift.symbols - {_K})
        if others or user.op != "add" or kind == "integer" or not is_alone:
            self._log = substitute(self._log, {x.value: value})
            return []
        self._log = rewrite(self._log, {user: value}.get)
        return list(zip(parts, [apply("re", shift), apply("im", shift)] if kind == "complex" else [shift], strict=True))

    def _slope(self, expr: Expr, name: str) -> Expr:
        if (slope := full_derivative(expr, name)) is None:
            raise beyond_reach(f"the density of {self._names} has no slope that can be found")
        return slope

    def roots(self, point: Mapping[str, Array], count: int) -> Iterator[tuple[slice, Array]]:
        """Rows whose squares add up to the information, for runs of the points."""
        step, known = max(1, _ROWS_AT_ONCE // self._distinct), dict[bytes, Array]()
        for run in (slice(first, min(first + step, count)) for first in range(0, count, step)):
            for start in range(0, self._distinct, _ROWS_AT_ONCE):
                k = np.arange(start, min(start + _ROWS_AT_ONCE, self._distinct), dtype=float)
                values = {name: np.repeat(value[run], len(k)) for name, value in point.items()}
                values[_K] = np.tile(k, run.stop - run.start)
                held, which = _distinct_rows([values[name] * (name in self._log.symbols) for name in self._held])
                if (key := held.tobytes()) not in known:
                    known = {key: root_of(self._mean_squares(held))}
                mixing = _columns(self._mixing, values).T.reshape(len(values[_K]), len(self._causes), -1)
                for name in np.compress(~np.isfinite(mixing).all(axis=(0, 1)), self._unknowns):
                    raise infinite(name)
                rows = (known[key][which] @ mixing).reshape(run.stop - run.start, -1, len(self._unknowns))
                yield run, rows * np.sqrt(self._length / self._distinct)

    def _products(self, values: Mapping[str, Array]) -> list[Array]:
        slopes = _columns(self._slopes, values)
        return [*slopes, *(slopes[a] * slopes[b] for a, b in zip(*np.triu_indices(len(slopes)), strict=True))]

    def _integrals(self, held: Array) -> tuple[Array, Array]:
        """The mass and the integrals of the products, with their errors, for rows of the values held."""
        names, size = [*self._held, *(axis.name for axis in self._axes)], len(self._causes)
        integrand = Integrand(lambda _, x: self._products(dict(zip(names, x.T, strict=True))), None, None)
        integrand.width, step = size * (size + 3) // 2, max(1, _NODES_AT_ONCE // 150 ** len(self._axes))
        try:
            runs = [Nested(self._chart, integrand).each(list(held[i : i + step].T)) for i in range(0, len(held), step)]
        except (TooHard, Undefined):
            raise beyond_reach(f"the density of {self._names} is too rough, or undefined beside these values") from None
        value, _, error = map(np.hstack, zip(*runs, strict=True))
        # A level at which a variable is clipped has a probability of its own.
        (axis, *others), values = self._axes, dict(zip(self._held, held.T, strict=True))
        for node in () if others or axis.discrete else nodes([self._log]):
            if node.op == "close" and node.args[0] is symbol(axis.name) and axis.name not in node.args[1].symbols:
                at = values | {axis.name: _columns(program(node.args[1]), values)[0]}
                mass = np.exp(_columns(program(self._log), at)[0])
                value += np.where(mass > 0, mass * np.array([np.ones(len(held)), *self._products(at)]), 0)
        return value, error

    def _mean_squares(self, held: Array) -> Array:
        """The matrix of the mean products of the slopes, for each row."""
        require_continuity(self._log, self._axes, self._causes, dict(zip(self._held, held.T, strict=True)))
        (value, error), size = self._integrals(held), len(self._causes)
        if not (np.abs(value[0] - 1) < 3e-6).all():
            raise beyond_reach(f"the density of {self._names} could not be integrated to 1 at these values")
        (first, second), value = np.triu_indices(size), value / value[0]
        diagonal = size + 1 + np.flatnonzero(first == second)
        for (name, *_), mean, square, doubt in zip(
            self._causes.values(), value[1 : size + 1], value[diagonal], error[diagonal], strict=True
        ):
            if not np.isfinite(square).all():
                raise infinite(name)
            if (mean**2 > 1e-10 * square).any():  # a regular score has mean 0
                raise irregular(name, f"it is at the end of its range, or the support of {self._names} moves with it")
            if (doubt > 1e-6 * square).any():
                raise beyond_reach(f"the density of {self._names} loses its digits to rounding at these values")
        squares = np.empty((len(held), size, size))
        squares[:, first, second] = squares[:, second, first] = value[size + 1 :].T
        return squares


def _without_noise(slope: Expr) -> Expr:
    """Terms that cancel leave 0, and not a rounding error that no quadrature could resolve."""
    size = total(apply("abs", term) for term in terms_of(slope))
    return apply("where", apply("abs", slope) < 1e-10 * size, 0, slope) if slope.op == "add" else slope


def _columns(compute: Program, values: Mapping[str, Array]) -> Array:
    """The real outputs, each with an entry for each of the values."""
    origin = np.zeros(len(next(iter(values.values()))), np.intp)
    return np.real(np.array(np.broadcast_arrays(origin, *compute(Scope(values, origin)))[1:]))


def _distinct_rows(columns: list[Array]) -> tuple[Array, Array]:
    rows = np.column_stack(columns)
    return (rows[:1], np.zeros(1, np.intp)) if (rows == rows[0]).all() else np.unique(rows, axis=0, return_inverse=True)
