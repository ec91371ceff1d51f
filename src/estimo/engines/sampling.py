"""Drawing from a model that was given as text, each variable after those on which it depends."""

from collections.abc import Iterable, Iterator, Mapping, Sequence
from functools import lru_cache
from typing import Any

import numpy as np

from estimo.engines.quadrature.density import Fault
from estimo.engines.quadrature.distribution import Distribution
from estimo.engines.quadrature.panels import in_runs
from estimo.engines.symbolic import ROWS_AT_ONCE, Plan, SymbolicDensity, plan_for, program
from estimo.errors import DataError
from estimo.inputs import Array, as_double, is_finite
from estimo.models.distributions import Law
from estimo.models.expression import INDEX, Expr, nodes, substitute, symbol
from estimo.models.joint import require_values
from estimo.models.programs import Scope, evaluate
from estimo.models.specification import Factor, Specification, shown

MOST_VALUES = 2 * 10**8


class Draws:
    """Values of the variables, with a row for each draw and a column for each element of a record."""

    def __init__(self, spec: Specification, count: int, rng: np.random.Generator, indices: dict[str, Array]) -> None:
        self.spec, self.count, self.rng = spec, count, rng
        self.values: dict[str, Array] = {}
        self._indices = indices

    def keep(self, which: Any) -> None:
        """Go on with some of the draws. The indices of records must have a row for each."""
        self.values = {name: value[which] for name, value in self.values.items()}
        self._indices = {group: index[which] for group, index in self._indices.items()}
        self.count = len(np.arange(self.count)[which])

    def _shape(self, group: str | None) -> tuple[int, int]:
        return self.count, self._indices[group].shape[1] if group else 1

    def _flatten(self, expr: Expr, group: str | None) -> tuple[Expr, Scope]:
        """The expression with the elements of records as plain symbols, and their values, a row for each element."""
        known = self.values | ({INDEX: self._indices[group]} if group else {})
        shape = self._shape(group)
        values = {
            _plain(name): np.broadcast_to(known[name], shape).ravel() * 1.0 for name in expr.symbols & known.keys()
        }
        renamed = substitute(expr, {name: symbol(_plain(name)) for name in expr.symbols if name.endswith(INDEX)})
        return renamed, Scope(values, np.zeros(shape[0] * shape[1] if values else 1, np.intp))

    def evaluate(self, expr: Expr, group: str | None) -> Array:
        if expr.is_number:
            return _repeated(np.array(expr.value), self._shape(group))
        if not any(node.op in ("integral", "sum") for node in nodes([expr])):
            known = self.values | ({INDEX: self._indices[group]} if group else {})
            values = {name: as_double(known[name]) for name in expr.symbols}
            return _repeated(
                values[expr.value] if expr.op == "symbol" else evaluate(expr, **values), self._shape(group)
            )
        flat, scope = self._flatten(expr, group)
        value, shape = np.asarray(program(flat)(scope)[0]), self._shape(group)
        return value.reshape(shape) if value.size == shape[0] * shape[1] else np.broadcast_to(value.flat[0], shape)

    def columns(self, variables: Sequence[str]) -> Array:
        """Some variables side by side."""
        spec = self.spec
        parts = [
            self.values[name] if name in self.values else self.evaluate(spec.expression(name), spec.groups.get(name))
            for name in variables
        ]
        if len(parts) == 1:
            return parts[0] if parts[0].flags.writeable else parts[0].copy("A")
        return np.hstack([np.empty((self.count, 0), bool), *parts])

    def draw(self, factor: Factor) -> None:
        """Raises ValueError where the distribution's arguments do not allow a draw."""
        group = self.spec.groups.get(factor.variables[0])
        if isinstance(factor.source, Law):
            self.values[factor.variables[0]] = factor.source.draw(self.rng, lambda expr: self.evaluate(expr, group))
            return
        for place, variable in enumerate(factor.variables):
            marginal = factor.log_mass(factor.unnormalised, factor.variables[place + 1 :])
            drawn = np.concatenate([np.empty(0), *self._invert(marginal, variable, factor.kind == "integer", group)])
            self.values[variable] = drawn.reshape(self._shape(group)).astype(int if factor.kind == "integer" else float)

    def _invert(self, log_density: Expr, variable: str, discrete: bool, group: str | None) -> Iterator[Array]:
        """Draws from a density of one variable, as its quantiles at random levels."""
        flat, scope = self._flatten(log_density, group)
        plan, total = plan_for(flat, _plain(variable), discrete), int(np.prod(self._shape(group)))

        def resolve(run: slice) -> Distribution:
            return Distribution(SymbolicDensity(plan, scope.columns(run))) if scope.values else _unconditional(plan)

        # A density that depends on nothing else is one row, which serves every draw.
        for _, posterior in in_runs(resolve, 0, len(scope.origin), ROWS_AT_ONCE):
            if (posterior.fault > Fault.IMPRECISE).any():
                raise ValueError("it has no finite mass for some values of the other variables")
            rows = np.arange(posterior.count) if scope.values else np.zeros(total, np.intp)
            for part in np.array_split(rows, len(rows) // 2**13 + 1):
                yield posterior.quantile(part, np.maximum(self.rng.random(len(part)), 2.0**-54))


@lru_cache(maxsize=16)
def _unconditional(plan: Plan) -> Distribution:
    return Distribution(SymbolicDensity(plan, Scope({}, np.zeros(1, np.intp))))


def _repeated(value: Any, shape: tuple[int, int]) -> Array:
    """As `np.broadcast_to`, which takes longer than a hundred draws."""
    value = np.asarray(value)
    if value.shape != shape and value.size != 1:
        return np.broadcast_to(value, shape)
    view = value.view() if value.shape == shape else np.ndarray(shape, value.dtype, value, strides=(0, 0))
    view.flags.writeable = False
    return view


def _plain(name: str) -> str:
    return name + "'" if name.endswith(INDEX) else name


def draw_all(spec: Specification, count: int, rng: np.random.Generator, length: int | None) -> dict[str, Array]:
    """Draws of every random name. A record or a vector has its elements on the last axis."""
    names = {name: parts for name, parts in spec.members.items() if parts and spec.is_random(parts[0])}
    needed = [spec.expression(parts[0]).symbols for parts in names.values()] + [f.parents for f in spec.factors]
    require_values(spec, frozenset().union(*needed))
    lengths = record_lengths(spec, [variable for variable in spec.groups if spec.is_random(variable)], length, "length")
    if (size := max(lengths.values(), default=0)) * count > MOST_VALUES:
        raise DataError(
            f"{count:,} records of {size:,} values exceed the limit of {MOST_VALUES:,}. Draw them in parts."
        )
    draws = draw_factors(spec, count, rng, lengths, {})
    result = {}
    for name, parts in names.items():
        columns = draws.columns(parts)
        if columns.dtype.kind in "fc" and not is_finite(columns) and np.isnan(columns).any():
            hint = "Give the variables in it distributions that keep it defined."
            raise spec.places[parts[0]].error(f"{name} is undefined (NaN) for some draws", hint)
        result[name] = columns[:, 0] if parts == (name,) else columns
    return result


def record_lengths(spec: Specification, records: Iterable[str], length: int | None, argument: str) -> dict[str, int]:
    """The length of the group of each record. `length`, passed as `argument`, serves those that state none."""
    lengths = {}
    for variable in records:
        group = spec.groups[variable]
        size = spec.lengths.get(group) or length or spec.longest.get(group)
        if not size:
            raise DataError(
                f"The record {shown(variable)} has no length. Pass {argument}=, or write for k < 10 in the model."
            )
        if size > spec.longest.get(group, size):
            raise DataError(
                f"{argument} is {size}, but a list that {shown(variable)} uses has only {spec.longest[group]} entries."
            )
        lengths[group] = size
    return lengths


def draw_factors(
    spec: Specification, count: int, rng: np.random.Generator, lengths: Mapping[str, int], given: Mapping[str, Any]
) -> Draws:
    draws = Draws(spec, count, rng, {group: np.arange(size, dtype=float)[None] for group, size in lengths.items()})
    draws.values |= {name: np.full((count, 1), value) for name, value in given.items()}
    for factor in spec.factors:
        try:
            draws.draw(factor)
        except (ValueError, OverflowError) as error:
            raise factor.place.error(
                f"this cannot be drawn from: {error}", "Check the range of its arguments."
            ) from None
    return draws
