"""Reading a formula. Python's `ast` finds its structure, and only the forms listed here are accepted."""

import ast
import cmath
from collections.abc import Callable, Sequence
from functools import lru_cache, reduce
from math import inf, pi
from typing import Any, TypeAlias

import numpy as np

from estimo.errors import ModelError, suggest
from estimo.models.distributions import COMPOUNDS, select
from estimo.models.expression import Expr, Table, apply, every, is_complex, nodes, number, symbol
from estimo.models.families import FAMILIES
from estimo.models.tokens import MOST_DEPTH, Place, Token, place_of, too_deep

MOST_NODES = 20_000
MOST_ENTRIES = 1024
KEYWORDS = ("and", "or", "not", "if", "else")
BUILT_IN = {"pi": pi, "inf": inf}
Value: TypeAlias = Expr | Table | list["Value"]


def _named(op: str) -> Callable[[Expr], Expr]:
    return lambda u: apply(op, u)


def _binomial(n: Expr, k: Expr) -> Expr:
    return apply("where", (k >= 0) & (k <= n), apply("binom", n, k), 0)


_PLAIN = "exp expm1 log log1p log2 log10 sqrt abs sign floor sin cos tan sinc sinh cosh tanh erf erfc gamma re im conj"
_INVERSE = ("sin", "cos", "tan", "sinh", "tanh")
# Each function with its number of arguments; 0 stands for two or more.
FUNCTIONS: dict[str, tuple[int, Callable[..., Expr]]] = {
    **{name: (1, _named(name)) for name in _PLAIN.split()},
    **{prefix + name: (1, _named("a" + name)) for name in _INVERSE for prefix in ("a", "arc")},
    "ln": (1, _named("log")),
    "Abs": (1, _named("abs")),
    "loggamma": (1, _named("gammaln")),
    "ceil": (1, lambda u: -apply("floor", -u)),
    "round": (1, lambda u: apply("floor", u + 0.5)),
    "factorial": (1, lambda u: apply("gamma", u + 1)),
    "binomial": (2, _binomial),
    "min": (0, lambda *us: reduce(lambda a, b: apply("min", a, b), us)),
    "max": (0, lambda *us: reduce(lambda a, b: apply("max", a, b), us)),
}
_OPERATORS: dict[type, Callable[..., Expr]] = {
    ast.Add: lambda a, b: a + b,
    ast.Sub: lambda a, b: a - b,
    ast.Mult: lambda a, b: a * b,
    ast.Div: lambda a, b: a / b,
    ast.Pow: lambda a, b: a**b,
    ast.Mod: lambda a, b: a - b * apply("floor", a / b),
    ast.USub: lambda a: -a,
    ast.UAdd: lambda a: a,
    ast.Not: lambda a: apply("not", a),
    ast.And: lambda *parts: every(parts),
    ast.Or: lambda *parts: reduce(lambda a, b: apply("or", a, b), parts),
    ast.Lt: lambda a, b: a < b,
    ast.LtE: lambda a, b: a <= b,
    ast.Gt: lambda a, b: a > b,
    ast.GtE: lambda a, b: a >= b,
    ast.Eq: lambda a, b: apply("eq", a, b),
    ast.NotEq: lambda a, b: apply("not", apply("eq", a, b)),
}
_RANGES = "Write a range with inequalities, as in for 0 < s < 1 or for k < 64."
_REAL_ONLY = {"lt", "le", "min", "max", "floor", "sign", "gammaln"}
Lookup: TypeAlias = Callable[[Token, Expr | None], Value]
"""Gives the value of a name, or of a name with this index."""


@lru_cache(maxsize=256)
def _needs_reals(function: Callable[..., Expr], count: int) -> bool:
    """A trial on symbols shows whether a function orders or rounds its operands."""
    return any(part.op in _REAL_ONLY for part in nodes([function(*(symbol(str(place)) for place in range(count)))]))


class Formula:
    """The syntax tree of some tokens, and the means to turn any part of it into an expression."""

    def __init__(self, tokens: Sequence[Token], lookup: Lookup, complex_symbols: frozenset[str] = frozenset()) -> None:
        self._tokens, self._lookup, self._complex = tokens, lookup, complex_symbols
        self._effort = 0
        # Python sees one placeholder of fixed width for each token, so that any word can be a name,
        # and a column in its tree leads straight back to a token.
        words = []
        for position, token in enumerate(tokens):
            is_word = token.kind != "sign" and token.text not in KEYWORDS
            equates = token.text == "=" and token.depth == tokens[0].depth
            words.append((f"_{position}" if is_word else "==" if equates else token.text).ljust(8))
        self._check_neighbours()
        try:
            self.tree = ast.parse("".join(words), mode="eval").body
        except SyntaxError as error:
            token = tokens[min((error.offset - 1) // 8, len(tokens) - 1) if error.offset else -1]
            has_bars = any(other.text == "|" for other in tokens)
            hint = "Write abs(x) for |x|." if has_bars else "Look for a missing or a stray part."
            raise token.place.error("this cannot be read as a formula", hint) from None
        except (RecursionError, MemoryError):
            raise too_deep(place_of(tokens)) from None

    def _check_neighbours(self) -> None:
        for before, after in zip(self._tokens, self._tokens[1:], strict=False):
            ends = (before.kind != "sign" and before.text not in KEYWORDS) or before.text in ")]"
            starts = after.kind != "sign" and after.text not in KEYWORDS
            if ends and (starts or (after.text == "(" and before.kind != "name")):
                hint = "Write a product with *, as in 2*x, and end a statement with ; or a new line."
                hint = _RANGES if after.text == "in" else hint
                raise after.place.error(f"an operator is missing before {after.text}", hint)

    def token(self, node: ast.expr | ast.keyword) -> Token:
        return self._tokens[node.col_offset // 8]

    def place(self, node: ast.expr | ast.keyword) -> Place:
        return self.token(node).place.through(self._tokens[((node.end_col_offset or 1) - 1) // 8].place)

    def condition(self) -> Expr:
        """The whole as a condition, in which commas mean `and`."""
        parts = self.tree.elts if isinstance(self.tree, ast.Tuple) else [self.tree]
        for part in parts:
            if not isinstance(part, ast.Compare | ast.BoolOp) and not isinstance(getattr(part, "op", None), ast.Not):
                raise self.place(part).error("this is not a condition", "Write a comparison, such as 0 < s < 1.")
        return self._checked(every(self.scalar(part) for part in parts), self.tree)

    def scalar(self, node: ast.expr, depth: int = 0) -> Expr:
        value = self.value(node, depth)
        if not isinstance(value, Expr):
            raise self.place(node).error("a single value is needed here, not a list", "Pick one entry, as in t[k].")
        return value

    def require_real(self, expr: Expr, node: ast.expr) -> Expr:
        if is_complex(expr, self._complex):
            hint = "Take re(...), im(...) or abs(...) first, or use ComplexNormal."
            raise self.place(node).error("a real value is needed here", hint)
        return expr

    def entries(self, value: Value, node: ast.expr) -> list[Value]:
        """A list or a table as a list."""
        if isinstance(value, Expr) or not len(value.entries if isinstance(value, Table) else value):
            raise self.place(node).error("a list is needed here", "Write it in square brackets: [a, b].")
        if isinstance(value, list):
            return value
        if value.entries.size > MOST_ENTRIES:
            raise self.place(node).error(f"this has more than {MOST_ENTRIES} entries", "Index it, as in t[k].")
        return [Table(entry) if np.ndim(entry) else number(entry) for entry in value.entries]

    def value(self, node: ast.expr, depth: int = 0) -> Value:
        if depth > MOST_DEPTH:
            raise too_deep(self.place(node))
        depth += 1
        match node:
            case ast.Name():
                token = self.token(node)
                if token.kind == "name":
                    return self._lookup(token, None)
                return self._checked(number(complex(token.text)), node)
            case ast.List():
                entries = [self.value(entry, depth) for entry in node.elts]
                if any(isinstance(part, list) for row in entries if isinstance(row, list) for part in row):
                    raise self.place(node).error(
                        "lists are nested too deep here", "A matrix is the most: [[a, b], [c, d]]."
                    )
                return entries
            case ast.UnaryOp():
                return self._operate(node.op, node, [node.operand], depth)
            case ast.BinOp():
                # A long sum is a deep tree to Python, but not to its reader.
                chain = [node]
                while isinstance(left := chain[-1].left, ast.BinOp) and isinstance(left.op, ast.Add | ast.Sub):
                    chain.append(left)
                result = self.value(chain[-1].left, depth)
                for link in reversed(chain):
                    result = self._operate(link.op, link, [link.right], depth, result)
                return result
            case ast.BoolOp():
                return self._operate(node.op, node, node.values, depth)
            case ast.Compare():
                sides = [self.scalar(side, depth) for side in (node.left, *node.comparators)]
                steps = zip(node.ops, sides, sides[1:], strict=False)
                return every(self._apply(_OPERATORS[type(op)], [a, b], node) for op, a, b in steps)  # type: ignore[misc]
            case ast.IfExp():
                parts = [self.scalar(part, depth) for part in (node.test, node.body, node.orelse)]
                return self._checked(apply("where", *parts), node)
            case ast.Subscript():
                return self._subscript(node, depth)
            case ast.Call(func=ast.Name()):
                return self._call(node, depth)
        raise self.place(node).error("this has no meaning in a formula", "Use numbers, names, + - * / ^ and functions.")

    def _operate(self, op: ast.AST, node: ast.expr, operands: list[ast.expr], depth: int, *first: Value) -> Value:
        if type(op) not in _OPERATORS:
            raise self.place(node).error("this operator has no meaning here", "Write abs(x) for |x|, and `or` for |.")
        return self._apply(_OPERATORS[type(op)], [*first, *(self.value(part, depth) for part in operands)], node)

    def _call(self, node: ast.Call, depth: int) -> Value:
        token = self.token(node.func)
        if token.text in FAMILIES or token.text in COMPOUNDS:
            hint = f"Give it a name on a line of its own, as in r ~ {token.text}(...), and use that."
            raise token.place.error("a distribution cannot be part of a formula", hint)
        if token.text not in FUNCTIONS:
            hint = f"{suggest(token.text, FUNCTIONS)} For a product, write {token.text}*(...)."
            raise token.place.error(f"unknown function {token.text}", hint)
        count, function = FUNCTIONS[token.text]
        if node.keywords or (len(node.args) != count if count else len(node.args) < 2):
            hint = f"Give it {count or 'two or more'}, without names."
            raise self.place(node).error(f"{token.text} has the wrong number of arguments", hint)
        return self._apply(function, [self.value(arg, depth) for arg in node.args], node)

    def _subscript(self, node: ast.Subscript, depth: int) -> Value:
        indices = node.slice.elts if isinstance(node.slice, ast.Tuple) else [node.slice]
        if not indices:
            raise self.place(node).error("the index is empty", "Write one, as in t[k].")
        first, *others = (self.scalar(index, depth) for index in indices)
        if isinstance(node.value, ast.Name) and self.token(node).kind == "name":
            value = self._lookup(self.token(node.value), first)
        else:
            value = pick(self.value(node.value, depth), first, self.place(node))
        for index in others:
            value = pick(value, index, self.place(node))
        return self._checked(value, node) if isinstance(value, Expr) else value

    def _apply(self, function: Callable[..., Expr], operands: list[Value], node: ast.expr) -> Value:
        """Apply a function, entry by entry where the operands are lists."""
        self._effort += 1
        if self._effort > MOST_NODES:
            raise self._too_large(node)
        scalars = [operand for operand in operands if isinstance(operand, Expr)]
        if len(scalars) == len(operands):
            if _needs_reals(function, len(scalars)):
                for scalar in scalars:
                    self.require_real(scalar, node)
            result = function(*scalars)
            return self._checked(result, node, infinite=any(abs(x.value) == inf for x in scalars if x.is_number))
        lists = [None if isinstance(operand, Expr) else self.entries(operand, node) for operand in operands]
        if len(lengths := {len(entries) for entries in lists if entries}) > 1:
            raise self.place(node).error("these lists differ in length", "Lists combine entry by entry.")
        pairs = list(zip(lists, operands, strict=True))
        rows = ([entries[i] if entries else scalar for entries, scalar in pairs] for i in range(lengths.pop()))
        return [self._apply(function, row, node) for row in rows]

    def _checked(self, expr: Expr, node: ast.expr, infinite: bool = False) -> Expr:
        if expr.is_number and not (cmath.isfinite(expr.value) or (infinite and not cmath.isnan(expr.value))):
            problem = "is undefined" if np.isnan(expr.value) else "is infinite, or too large for a number"
            raise self.place(node).error(f"this {problem}", "Numbers must be real or complex and below 1.8e308.")
        if expr.depth > MOST_DEPTH:
            raise too_deep(self.place(node))
        if expr.size > MOST_NODES:
            raise self._too_large(node)
        return expr

    def _too_large(self, node: ast.expr) -> ModelError:
        problem = f"written out in full, this has more than {MOST_NODES:,} parts"
        return self.place(node).error(problem, "Write it in a simpler form.")


def pick(value: Value, index: Expr, place: Place) -> Value:
    """An entry of a list or a table."""
    if isinstance(value, Expr):
        raise place.error("a single value cannot be indexed", "Index only records and lists.")
    entries = value.entries if isinstance(value, Table) else value
    if index.is_number:
        if index.value not in range(len(entries)):
            raise place.error(f"there is no entry {index.value:g}", f"Entries count from 0 to {len(entries) - 1}.")
        entry: Any = entries[int(index.value)]
        return entry if isinstance(value, list) else Table(entry) if np.ndim(entry) else number(entry)
    if isinstance(value, Table) and value.entries.ndim == 1:
        return apply("take", index, value=value)
    if isinstance(value, Table) and value.entries.ndim == 2 and value.entries.shape[1] <= MOST_ENTRIES:
        return [apply("take", index, value=Table(column)) for column in value.entries.T]
    if isinstance(value, list) and value and all(isinstance(entry, Expr) for entry in value):
        return select(index, value)  # type: ignore[arg-type]
    raise place.error("only a flat list can take a variable index", "Use a separate list for each column.")
