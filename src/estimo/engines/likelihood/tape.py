"""Evaluating expressions at many trial points. Each array has a row for a point and a column for a record's element.

Whatever does not depend on the unknowns, such as a sufficient statistic, is computed once for each data set.
"""

from collections.abc import Callable, Iterable, Sequence
from dataclasses import replace
from functools import cached_property, lru_cache, partial
from typing import Any

import numpy as np

from estimo.engines.symbolic import program
from estimo.inputs import Array, as_double
from estimo.lazy import LazyModule
from estimo.models.expression import INDEX, REDUCTIONS, Expr, frontier, nodes, rewrite, substitute, symbol
from estimo.models.programs import Program, Scope
from estimo.parallel import share

VALUES_AT_ONCE, _PARTS_FOR_A_THREAD = 2**15, 16
_assembly = LazyModule("estimo.engines.likelihood.assembly")


def in_group(expr: Expr, group: str | None) -> Expr:
    """The expression with its index tied to one group of records."""
    return substitute(expr, {INDEX: symbol("#" + group)}) if group else expr


def _with_axes(expr: Expr) -> Expr:
    def change(node: Expr) -> Expr | None:
        if node.op != "sum":
            return None
        body = in_group(_with_axes(node.args[0]), node.value)
        if not node.args[0].indexed:
            return symbol(f"#length {node.value}.") * body
        if body.op == "mul" and all(factor.indexed for factor in node.args[0].args):
            return Expr("dot", body.args)
        return Expr("total", (body,))

    return rewrite(expr, change)


@lru_cache(maxsize=1024)
def _program(parts: tuple[Expr, ...]) -> tuple[Program, list[Expr], frozenset[str]]:
    """With the lists that it reads straight through, which it is to be given, and the other symbols that it reads."""
    takes = (node for node in nodes(parts) if node.op == "take" and node.args[0].op == "symbol")
    lists = [node for node in takes if node.args[0].value.startswith("#") and node.args[0].indexed]
    read = frozenset(node.value for node in nodes(parts, lambda node: node not in lists) if node.op == "symbol")
    return program(*parts, given=lists), lists, read


class Data:
    """A batch of data sets."""

    def __init__(self, scope: Scope) -> None:
        self.scope, self.count, self.longest = scope, len(scope.origin), max(scope.lengths.values(), default=1)
        values: dict[str, Any] = {name: np.asarray(value).reshape(-1, 1) for name, value in scope.values.items()}
        first, last = scope.origin[0], scope.origin[-1]
        in_order = self.count == 1 or (np.diff(scope.origin) == 1).all()
        which = slice(first, last + 1) if in_order or (scope.origin == first).all() else scope.origin
        values |= {name: record[which] for name, record in scope.records.items()}
        values |= {f"#length {group}.": float(length) for group, length in scope.lengths.items()}
        self._values, self.whole = values, Scope(values, scope.origin[:, None], scope.records, scope.lengths)
        self._known: dict[Expr, Any] = {}
        self.bound: dict[Any, Any] = {}
        """What each tape needs to run on these data sets."""

    def record(self, name: str) -> Array:
        return self._values[name]

    def known(self, parts: Sequence[Expr]) -> list[Any]:
        """The values of expressions that hold no unknown."""
        if missing := tuple([part for part in parts if part not in self._known]):
            (run, lists, read), lengths = _program(missing), self.scope.lengths
            for group in lengths:
                if "#" + group in read:
                    self._values["#" + group] = np.arange(float(lengths[group]))[None]
            given = [as_double(node.value.entries[None, : lengths[node.args[0].value[1:]]]) for node in lists]
            self._known.update(zip(missing, run(self.whole, given), strict=True))
        return [self._known[part] for part in parts]

    def given(self, rows: Array | slice, names: Iterable[str], points: Array) -> Scope:
        """Some of the data sets, with values for more symbols."""
        scope = self.scope.columns(rows)
        return scope.with_values(dict(zip(names, points.T, strict=True)))


class Tape:
    """Some expressions, ready to be evaluated at values of the unknowns.

    One that `is_hot` is run by a kernel where it can be. The others spare small jobs the loading of Numba.
    """

    def __init__(self, outputs: Sequence[Expr], unknowns: Sequence[str], is_hot: bool = False) -> None:
        whole = _with_axes(Expr("list", tuple(outputs))) if outputs else Expr("list")
        parts = frontier(whole, lambda node: node.op == "list" or not node.symbols.isdisjoint(unknowns))
        self._fixed = [part for part in parts if part.symbols.isdisjoint(unknowns)]
        self._outputs, self._unknowns, self._is_hot = whole.args, [*map(symbol, unknowns)], is_hot
        self._reads_scope = any(node.op in ("integral", *REDUCTIONS) for node in nodes([whole]))
        self._assemblies: dict[Any, Any] = {}

    @cached_property
    def _program(self) -> Program:
        return program(*self._outputs, given=[*self._fixed, *self._unknowns])

    def __call__(self, data: Data, rows: Array, points: Array, elements: Array | None = None) -> list[Any]:
        """With `elements`, each point reads only that element of each record."""
        given = data.known(self._fixed)
        if elements is not None:
            given = [v[rows % len(v), elements % v.shape[1], None] if np.ndim(v) else v for v in given]
        elif data.count > 1:
            given = [value.take(rows, axis=0) if np.ndim(value) and len(value) > 1 else value for value in given]
        scope = replace(data.whole, values={}, origin=data.whole.origin[rows]) if self._reads_scope else data.whole
        return self._program(scope, [*given, *points.T[:, :, None]])

    def constants(self, data: Data) -> list[Any]:
        """The outputs, if they hold no unknown."""
        return data.known(self._outputs)

    def _bind(self, data: Data, width: int) -> tuple[Any, ...] | None:
        """The kernel with its first arguments, and the owners of the addresses that those hold."""
        values = [np.array(value, ndmin=2, copy=None) for value in data.known(self._fixed)]
        forms = [(value.shape[1], value.dtype.char) for value in values]
        length = width if width > 1 else max(forms, default=(1,))[0]
        kinds = tuple([(size > 1, kind == "D") for size, kind in forms if size in (1, length) and kind in "dD"])
        if len(kinds) < len(forms):
            return None
        if (key := (kinds, width > 1)) not in self._assemblies:
            self._assemblies[key] = _assembly.Assembly(self._outputs, self._fixed, kinds, self._unknowns, width > 1)
        if (found := self._assemblies[key]).code is None:
            return None
        values = [part for value in values for part in ((value.real, value.imag) if value.itemsize > 8 else [value])]
        values = [value if value.strides[1] == 8 and value.flags.aligned else value.copy() for value in values]
        return partial(_assembly.tapes.run, found.code, found.stops, found.inputs(values), length), values, found

    def stack(self, data: Data, rows: Array, points: Array, width: int = 1, elements: Array | None = None) -> Array:
        """By point, output and element, of which each output has so many."""
        stack = np.empty((len(rows), len(self._outputs), width))
        if elements is None and (bound := self._bound(data, width)):
            bound[0](rows.copy(), points.copy(), stack)
        else:
            for place, value in enumerate(self(data, rows, points, elements)):
                stack[:, place] = value
        return stack

    def table(self, data: Data, rows: Array, points: Array, elements: Array | None = None) -> Array:
        """Outputs that are single numbers, with a row for each point."""
        return self.stack(data, rows, points, 1, elements)[:, :, 0]

    def is_compiled(self, data: Data) -> bool:
        """Whether `table` does without an array of all the elements for each point."""
        return self._bound(data, 1) is not None

    def _bound(self, data: Data, width: int) -> Any:
        if self._is_hot and (self, width) not in data.bound:
            data.bound[self, width] = self._bind(data, width)
        return data.bound.get((self, width))


def in_parts(compute: Callable[[Array, Array], Sequence[Array]], width: int, rows: Array, points: Array) -> list[Array]:
    """`compute(rows, points)`, for so few points at a time that arrays of this width stay in the cache."""
    size = max(1, VALUES_AT_ONCE // max(width, 4))
    if len(rows) <= size:
        return list(compute(rows, points))

    def work(first: int, last: int) -> list[Sequence[Array]]:
        return [compute(rows[at : at + size], points[at : at + size]) for at in range(first * size, last * size, size)]

    parts = [part for some in share(work, -(-len(rows) // size), _PARTS_FOR_A_THREAD) for part in some]
    return [np.concatenate(column) for column in zip(*parts, strict=True)]
