"""Expressions: small immutable trees, of which equal ones are the same object.

Besides the operations of `estimo.models.operations` there are:

- `number` and `symbol`, the leaves. A symbol whose name ends in "[k]" stands for an element of a record.
- `take`, an entry of a constant table.
- `sum`, `least`, `greatest` and `median` of the argument over the elements of a record.
- `log_factor`, a logarithm directly under a sum, of a value too near 1 or above it for a product to underflow.
- `integral`, the logarithm of the integral of exp(body) over one variable, with its arguments put into the body.
"""

import operator
import os
from collections.abc import Callable, Iterable, Iterator, Mapping
from dataclasses import dataclass
from math import inf, pi
from threading import RLock
from typing import Any, TypeAlias
from weakref import WeakValueDictionary

import numpy as np

from estimo.inputs import Array
from estimo.models.operations import OPERATIONS, take

Operand: TypeAlias = "Expr | complex"
INDEX = "[k]"
REDUCTIONS = frozenset({"sum", "least", "greatest", "median"})
_ON_FLOATS = {"add": operator.add, "mul": operator.mul, "lt": operator.lt, "le": operator.le}
"""The commonest operations on two real numbers, which need no NumPy."""
_IS_NUMBER = operator.attrgetter("is_number")
_ENTERING = RLock()
"""Without it, two threads could each enter their own copy of one node."""
if hasattr(os, "register_at_fork"):
    os.register_at_fork(before=_ENTERING.acquire, after_in_parent=_ENTERING.release, after_in_child=_ENTERING.release)


class Expr:
    """One node. Build it with `apply`, the helpers below or Python's operators, which also fold constants."""

    __slots__ = ("__weakref__", "args", "depth", "indexed", "is_number", "op", "origin", "size", "symbols", "value")
    _known: "WeakValueDictionary[Any, Expr]" = WeakValueDictionary()  # noqa: RUF012
    op: str
    args: tuple["Expr", ...]
    value: Any
    is_number: bool
    symbols: frozenset[str]
    indexed: bool
    """Whether it differs from one element of a record to the next."""
    depth: int
    size: int
    """The number of nodes if none were shared."""
    origin: tuple[str, tuple["Expr", ...]] | None
    """For a number, the operation that was folded into it, from which closed forms recover its exact value."""

    def __new__(cls, op: str, args: tuple["Expr", ...] = (), value: Any = None, origin: Any = None) -> "Expr":
        key = (op, args, value)
        if (node := cls._known.get(key)) is not None:
            if origin and not node.origin and not _is_plain(node) and not _may_stem_from(origin[1], node):
                node.origin = origin  # the same number was met before, as a plain one
            return node
        node = object.__new__(cls)
        node.op, node.args, node.value, node.origin, node.is_number = op, args, value, origin, op == "number"
        symbols, indexed = (frozenset([value]), value.endswith(INDEX)) if op == "symbol" else (frozenset(), False)
        depth = size = 1
        for arg in args:
            if not arg.symbols <= symbols:
                symbols = symbols | arg.symbols if symbols else arg.symbols
            indexed, depth, size = (
                indexed or arg.indexed,
                depth if depth > arg.depth else arg.depth + 1,
                size + arg.size,
            )
        node.symbols, node.indexed, node.depth, node.size = symbols, indexed and op not in REDUCTIONS, depth, size
        with _ENTERING:
            return cls._known.setdefault(key, node)

    def __reduce__(self) -> Any:
        return Expr, (self.op, self.args, self.value, self.origin if self.origin and not _is_plain(self) else None)

    def __repr__(self) -> str:
        return f"{self.op}({', '.join(map(repr, self.args))})" if self.args else str(self.value)

    def __add__(self, other: Operand) -> "Expr":
        return apply("add", self, other)

    def __radd__(self, other: Operand) -> "Expr":
        return apply("add", other, self)

    def __sub__(self, other: Operand) -> "Expr":
        return self + -other

    def __rsub__(self, other: Operand) -> "Expr":
        return other + -self

    def __neg__(self) -> "Expr":
        return apply("mul", self, _MINUS_ONE)

    def __mul__(self, other: Operand) -> "Expr":
        return apply("mul", self, other)

    __rmul__ = __mul__

    def __truediv__(self, other: Operand) -> "Expr":
        return apply("div", self, other)

    def __rtruediv__(self, other: Operand) -> "Expr":
        return apply("div", other, self)

    def __pow__(self, other: Operand) -> "Expr":
        return apply("pow", self, other)

    def __lt__(self, other: Operand) -> "Expr":
        return apply("lt", self, other)

    def __le__(self, other: Operand) -> "Expr":
        return apply("le", self, other)

    def __gt__(self, other: Operand) -> "Expr":
        return apply("lt", other, self)

    def __ge__(self, other: Operand) -> "Expr":
        return apply("le", other, self)

    def __and__(self, other: Operand) -> "Expr":
        return apply("and", self, other)


@dataclass(frozen=True, eq=False)
class Table:
    """The constant values behind a `take`."""

    entries: Array


@dataclass(frozen=True)
class Integrand:
    """The function behind an `integral`. The node's arguments are the values of `parameters`."""

    body: Expr
    variable: str
    discrete: bool
    parameters: tuple[str, ...]


def _is_plain(node: Expr) -> bool:
    """Whether a number is a small whole one, which needs no origin."""
    return bool(abs(node.value) < 1e6 and node.value == round(node.value.real))


def _may_stem_from(numbers: tuple[Expr, ...], node: Expr, steps: int = 4) -> bool:
    """Whether any was folded from `node`, or in more steps than are followed."""
    folded = [one.origin[1] for one in numbers if one.origin and not _is_plain(one)]
    return node in numbers or any(not steps or _may_stem_from(args, node, steps - 1) for args in folded)


def number(value: Any, origin: tuple[str, tuple[Expr, ...]] | None = None) -> Expr:
    value = value if type(value) is float else complex(value)
    return Expr("number", (), value if value.imag else value.real + 0.0, origin)


def symbol(name: str) -> Expr:
    return Expr("symbol", value=name)


ZERO, ONE, _MINUS_ONE, NEVER, PI = map(number, (0, 1, -1, -inf, pi))


def apply(op: str, *operands: Operand, value: Any = None) -> Expr:
    """The node for an operation, simplified where that changes no rounding."""
    args: tuple[Any, ...] = operands
    for operand in operands:
        if type(operand) is not Expr:
            args = tuple([operand if isinstance(operand, Expr) else number(operand) for operand in operands])
            break
    if args[0].is_number and args[-1].is_number and (op in OPERATIONS or op == "take") and all(map(_IS_NUMBER, args)):
        values = [arg.value for arg in args]
        if op in _ON_FLOATS and len(args) == 2 and type(values[0]) is type(values[1]) is float:
            return number(_ON_FLOATS[op](*values), (op, args))
        with np.errstate(all="ignore"):
            if op == "take":
                return number(take(value.entries, *values))
            return number(OPERATIONS[op](*values), (op, args))
    match op, args:
        case "add", _:
            terms = args[0].args + args[1:] if args[0].op == "add" else args
            terms = tuple([term for term in terms if term is not ZERO]) if ZERO in terms else terms
            return NEVER if NEVER in terms else terms[0] if len(terms) == 1 else Expr(op, terms)
        case "mul", (a, b):
            a, b = (b, a) if b.is_number else (a, b)
            if a is ZERO or a is ONE:
                return b if a is ONE else ZERO
            if a.is_number and b.op == "mul" and b.args[0].is_number and -1 in (a.value, b.args[0].value):
                return (a * b.args[0]) * b.args[1]
            args = (a, b)
        case "div", (a, b) if a is ZERO or b is ONE:
            return a
        case "pow", (a, b) if b is ZERO or b is ONE:
            return a if b is ONE else ONE
        case "xlogy" | "xlog1py", (a, _) if a is ZERO:
            return ZERO
        case "and", (a, b) if a.is_number or b.is_number:
            known, other = (a, b) if a.is_number else (b, a)
            return other if known.value else ZERO
        case "le", (a, b) if a is ZERO and b.op == "sign":
            return b.args[0] >= 0
        case "where", (condition, a, b) if condition.is_number or a is b:
            return b if condition is ZERO else a
        case "guard", (condition,) if condition.op == "and":
            return total(guard(part) for part in condition.args)
    return Expr(op, args, value)


def total(terms: Iterable[Operand]) -> Expr:
    return apply("add", ZERO, *terms)


def guard(condition: Expr) -> Expr:
    return apply("guard", condition)


def every(conditions: Iterable[Expr]) -> Expr:
    result = ONE
    for condition in conditions:
        result &= condition
    return result


def log_sum(logs: Iterable[Expr]) -> Expr:
    """log(exp(a) + exp(b) + ...)."""
    present = [log for log in logs if log is not NEVER]
    if len(present) < 2:
        return present[0] if present else NEVER
    return apply("logsum", *(part for log in present for part in (log, ONE)))


def terms_of(expr: Expr) -> list[Expr]:
    return [term for arg in expr.args for term in terms_of(arg)] if expr.op == "add" else [expr]


def log_integral(body: Expr, variable: str, discrete: bool) -> Expr:
    """The logarithm of the integral, or the sum, of exp(body) over a variable."""
    outside = [term for term in terms_of(body) if variable not in term.symbols]
    body = total(term for term in terms_of(body) if variable in term.symbols)
    # Whole records reach the body from the data. Single elements, under a sum outside, are passed like scalars.
    passed = sorted(name for name in body.symbols - {variable} if body.indexed or not name.endswith(INDEX))
    parameters = tuple(f"#{place}" for place in range(len(passed)))
    renamed = substitute(
        body, {old: symbol(new) for old, new in zip([variable, *passed], ["#", *parameters], strict=True)}
    )
    return total(
        [*outside, Expr("integral", tuple(map(symbol, passed)), Integrand(renamed, "#", discrete, parameters))]
    )


def nodes(roots: Iterable[Expr], enter: Callable[[Expr], bool] | None = None) -> Iterator[Expr]:
    """Each node once, after its arguments. The arguments of a node that `enter` rejects are not visited."""
    seen: set[Expr] = set()
    parents: list[tuple[Expr, Iterator[Expr]]] = []
    siblings = iter(list(roots))
    while True:
        for node in siblings:
            if node not in seen:
                seen.add(node)
                if (enter is None or enter(node)) and node.args:
                    parents.append((node, siblings))
                    siblings = iter(node.args)
                    break
                yield node
        else:
            if not parents:
                return
            node, siblings = parents.pop()
            yield node


def frontier(root: Expr, enter: Callable[[Expr], bool]) -> list[Expr]:
    """The largest parts of an expression that `enter` rejects, numbers apart."""
    return [node for node in nodes([root], enter) if not enter(node) and not node.is_number]


def rewrite(root: Expr, change: Callable[[Expr], Expr | None], enter: Callable[[Expr], bool] = lambda _: True) -> Expr:
    """Rebuild an expression, with each largest part for which `change` gives an expression replaced by that."""
    result: dict[Expr, Expr] = {}

    def descend(node: Expr) -> bool:
        if (changed := change(node)) is not None or not (enter(node) and node.args):
            result[node] = node if changed is None else changed
        return node not in result

    for node in nodes([root], descend):
        if node not in result:
            result[node] = apply(node.op, *map(result.__getitem__, node.args), value=node.value)
    return result[root]


def substitute(root: Expr, values: Mapping[str, Expr]) -> Expr:
    return rewrite(
        root,
        lambda node: values.get(node.value) if node.op == "symbol" else None,
        lambda node: not node.symbols.isdisjoint(values),
    )


def is_complex(root: Expr, complex_symbols: frozenset[str] = frozenset()) -> bool:
    """Whether the value can have an imaginary part."""
    return any(
        isinstance(node.value, complex)
        or (node.op == "symbol" and node.value in complex_symbols)
        or (node.op == "take" and node.value.entries.dtype.kind == "c")
        for node in nodes([root], lambda node: node.op not in ("abs", "re", "im"))
    )
