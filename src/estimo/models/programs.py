"""Evaluating expressions on arrays."""

from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import lru_cache, partial, reduce
from typing import Any

import numpy as np

from estimo.inputs import Array
from estimo.lazy import cached
from estimo.models.expression import INDEX, REDUCTIONS, Expr, Integrand, frontier, nodes
from estimo.models.operations import OPERATIONS, take

_PER_STEP = 32_768
"""Values in each array while a record is summed."""
_PER_PRODUCT = 10
_CLOSED = REDUCTIONS | {"peak"}
"""Operations whose arguments are not steps of the same program."""


def _median(terms: Array, axis: int) -> Array:
    """Sorting is up to ten times quicker than np.median, whose selection is not vectorised."""
    ordered = np.moveaxis(np.sort(terms, axis), axis, 0)
    middle = ordered[(len(ordered) - 1) // 2 : len(ordered) // 2 + 1].mean(axis=0)
    return np.where(np.isnan(ordered[-1]), np.nan, middle)


_ORDER_STATISTICS: dict[str, Callable[..., Any]] = {"least": np.min, "greatest": np.max, "median": _median}
"""Operations over the elements of a record, whose group is the node's value."""


@dataclass(frozen=True)
class Scope:
    """The values of the symbols. The last axis of each is the column, and each column has a row of the data."""

    values: Mapping[str, Any]
    origin: Array
    """The row of `records` that each column reads."""
    records: Mapping[str, Array] = field(default_factory=dict)
    lengths: Mapping[str, int] = field(default_factory=dict)
    elements: Array | slice | None = None
    """The element that each column reads, or a run of elements to put on a new first axis."""
    in_order: bool = False
    """Whether column i is known to read row i, which spares a copy."""

    def columns(self, which: Any, elements: Array | slice | None = None) -> "Scope":
        values = {name: value[which] for name, value in self.values.items()}
        return Scope(
            values, self.origin[which], self.records, self.lengths, self.elements if elements is None else elements
        )

    def with_values(self, values: Mapping[str, Any]) -> "Scope":
        return Scope({**self.values, **values}, self.origin, self.records, self.lengths, self.elements, self.in_order)

    def read(self, name: str) -> Any:
        if name in self.values:
            return self.values[name]
        elements = self.elements
        if not isinstance(elements, slice):
            return elements * 1.0 if name == INDEX else self.records[name][self.origin, elements]  # type: ignore[operator]
        if name == INDEX:
            return np.arange(elements.start, elements.stop, dtype=float)[:, None, None]
        block = self.records[name][slice(None) if self.in_order else self.origin, elements].T
        # NumPy loops over the axis that is contiguous, which should be the longer one.
        return (np.ascontiguousarray(block) if block.shape[1] > block.shape[0] else block)[:, None]


Integrator = Callable[[Integrand, Sequence[Any], Scope], Array]


class Program:
    """The steps that compute some expressions, each shared part once. The values of `given` are passed in."""

    def __init__(
        self, outputs: Sequence[Expr], integrator: Integrator | None = None, given: Sequence[Expr] = ()
    ) -> None:
        self.outputs, self._recipe = outputs, (outputs, integrator, given)

    @cached
    def _written(self) -> tuple[list[Any], list[Any], list[int]]:
        """The first memory, the steps and the slots of the outputs. Many programs are read and never run."""
        outputs, integrator, given = self._recipe
        slots = {node: slot for slot, node in enumerate(given)}
        start: list[Any] = [None] * len(given)
        steps: list[tuple[int, Callable[..., Any], bool, list[int]]] = []

        def visit(root: Expr) -> None:
            for node in nodes([root], lambda node: node not in slots and node.op not in _CLOSED):
                if node not in slots:
                    function, needs_scope, args = _step(node, integrator)
                    for arg in args if node.op in REDUCTIONS else ():
                        visit(arg)
                    slots[node] = len(start)
                    start.append(node.value if node.is_number else 0.0)
                    if function:
                        steps.append((slots[node], function, needs_scope, [slots[arg] for arg in args]))

        for output in outputs:
            visit(output)
        results = [slots[output] for output in outputs]
        # Freeing each array after its last use lets the next one reuse memory that is still in the cache.
        last_use = {slot: number for number, step in enumerate(steps) for slot in step[3] if slot not in results}
        freeing = [(*step, [slot for slot in step[3] if last_use.get(slot) == n]) for n, step in enumerate(steps)]
        return start, freeing, results

    def __reduce__(self) -> Any:
        return Program, self._recipe

    def __call__(self, scope: Scope, given: Sequence[Any] = ()) -> list[Any]:
        start, steps, results = self._written
        memory = start.copy()
        memory[: len(given)] = given
        for slot, function, needs_scope, args, spent in steps:
            values = [memory[arg] for arg in args]
            memory[slot] = function(scope, *values) if needs_scope else function(*values)
            for arg in spent:
                memory[arg] = None
        return [memory[slot] for slot in results]


def evaluate(expr: Expr, /, **values: Array) -> Any:
    """The value of an expression that holds no sum or integral."""
    return plain_program(expr)(Scope(values, np.empty(0, np.intp)))[0]


@lru_cache(maxsize=256)
def plain_program(*outputs: Expr) -> Program:
    return Program(outputs)


def _step(node: Expr, integrator: Integrator | None) -> tuple[Callable[..., Any] | None, bool, Sequence[Expr]]:
    """The function that computes a node, whether it takes the scope first, and its operands."""
    match node.op:
        case "number" | "peak":
            return None, False, ()
        case "symbol":
            return lambda scope: scope.read(node.value), True, ()
        case "add" if len(node.args) == 2:
            return np.add, False, node.args
        case "pow" if node.args[1].value == 2:
            return np.square, False, node.args[:1]
        case "take":
            return partial(take, node.value.entries), False, node.args
        case "integral":
            assert integrator
            return lambda scope, *args: integrator(node.value, args, scope), True, node.args
        case op if op in REDUCTIONS:
            shared = frontier(node.args[0], lambda part: part.indexed)
            body = node.args[0].args if node.args[0].op == "log_factor" else node.args
            return partial(_sum if op == "sum" else _rank, Program(body, integrator, shared), node), True, shared
    return OPERATIONS[node.op], False, node.args


def _sum(body: Program, node: Expr, scope: Scope, *shared: Any) -> Any:
    length, (term,) = scope.lengths[node.value], node.args
    if not term.indexed:
        return length * body(scope, shared)[0]
    run = max(1, _PER_STEP // max([len(scope.origin), 1, *map(np.size, shared)]))

    def block(start: int) -> Any:
        return body(replace(scope, elements=slice(start, min(start + run, length))), shared)[0]

    starts = range(0, length, run)
    total: Any = 0.0
    for terms in _logs_of_products(block, starts) if term.op == "log_factor" else map(block, starts):
        total = total + (terms if np.ndim(terms) < 3 else terms[0] if len(terms) == 1 else terms.sum(axis=0))
    return total[0] if np.shape(total)[:-1] == (1,) else total


def _rank(body: Program, node: Expr, scope: Scope, *shared: Any) -> Any:
    terms = body(replace(scope, elements=slice(0, scope.lengths[node.value])), shared)[0]
    found = _ORDER_STATISTICS[node.op](terms, axis=0)
    return found[0] if len(found) == 1 else found


def _logs_of_products(block: Callable[[int], Array], starts: range) -> Iterator[Array]:
    """Terms with the same sum as the logarithms of the blocks, from fewer logarithms."""
    whole = starts[: starts.stop // starts.step]
    yield from (np.log(block(start)) for start in starts[len(whole) :])
    for first in range(0, len(whole), _PER_PRODUCT):
        group = whole[first : first + _PER_PRODUCT]
        product = reduce(np.multiply, map(block, group))
        if product.max(initial=0) < np.inf:
            yield np.log(product)
        else:
            yield from (np.log(block(start)) for start in group)
