"""Reading the formula of an estimator: a formula of the model language, with sums and extremes over records."""

import ast
from collections.abc import Mapping, Sequence
from itertools import pairwise
from math import e, inf
from typing import Any

import numpy as np

from estimo.errors import DataError, ModelError, listing, suggest
from estimo.lazy import imported
from estimo.models.expression import INDEX, ONE, REDUCTIONS, Expr, apply, every, is_complex, nodes, number, symbol
from estimo.models.formulas import BUILT_IN, Formula, Value, pick
from estimo.models.programs import Program, Scope
from estimo.models.specification import Specification, shown
from estimo.models.tokens import Token, statements

_OVER_RECORDS = ("sum", "mean", "min", "max", "median", "prod", "len")
# What SymPy prints. The model's own names come first.
_SYMPY_NUMBERS = {"E": e, "I": 1j, "oo": inf, "True": 1, "False": 0}
_SYMPY_FUNCTIONS = {"Max": "max", "Min": "min", "conjugate": "conj", "ceiling": "ceil"}


def formula_text(est: Any) -> str | None:
    """The text of a formula, a SymPy expression, a number, or a list of those."""
    sympy = imported("sympy")
    if sympy and isinstance(est, sympy.MatrixBase | sympy.Tuple):
        est = list(est)
    if isinstance(est, list | tuple):
        parts = [formula_text(part) for part in est]
        return None if None in parts or not parts else f"[{', '.join(map(str, parts))}]"
    is_formula = isinstance(est, str | int | float | complex | np.number) or (sympy and isinstance(est, sympy.Basic))
    return str(est) if is_formula else None


def read_estimators(text: str, spec: Specification, observed: Sequence[str], free: bool = False) -> list[Expr]:
    """A formula for each component of a target, in the observed names, the constants and the parameters.

    With `free`, any other name is a symbol.
    """
    lines = list(statements(text.replace("&", " and ").replace(") | (", ") or (")))
    if len(lines) != 1:
        raise ModelError(f"An estimator is one formula, such as mean(x), not {len(lines)}.")
    return _Estimator(lines[0], spec, observed, free).components()


def length_of(group: str) -> Expr:
    return Expr("sum", (ONE,), group)


def require_elements(formula: Expr, lengths: Mapping[str, int]) -> None:
    """Refuse a formula that names an element past the end of its record."""
    for node in nodes([formula]):
        term = node.args[0] if node.op == "sum" else node
        if node.op == "sum" and term.op == "where" and term.args[1].op == "symbol" and term.args[0].op == "eq":
            index, place = term.args[0].args
            if index is symbol(INDEX) and not place.symbols:
                value = Program([place])(Scope({}, np.zeros(1, np.intp), {}, lengths))[0]
                if value not in range(length := lengths[node.value]):
                    name = shown(term.args[1].value)
                    raise DataError(f"The estimator uses {name}[{value:g}], but {name} has {length} elements.")


def _angle(y: Expr, x: Expr) -> Expr:
    return apply("im", apply("log", x + 1j * y))


class _Estimator(Formula):
    def __init__(self, tokens: Sequence[Token], spec: Specification, observed: Sequence[str], free: bool) -> None:
        self._spec, self._observed, self._free = spec, observed, free
        self._constants = spec.constants
        variables = [variable for name in observed for variable in spec.members[name]]
        self._groups = list(dict.fromkeys(spec.groups[name] for name in variables if name in spec.groups))
        names = {*spec.members, *self._constants, "n"}
        bracketed = (b.text for a, b in pairwise(tokens) if a.text == "[" and b.kind == "name")
        self._letters = ({"k"} | (set(bracketed) & {"i", "j", "l", "m", "t"})) - names
        tokens = [t if t.text in names else t._replace(text=_SYMPY_FUNCTIONS.get(t.text, t.text)) for t in tokens]
        complex_names = (name for name in variables if is_complex(spec.expression(name), spec.complex_symbols))
        super().__init__(tokens, self._name, frozenset(complex_names))

    def components(self) -> list[Expr]:
        tree = self.tree
        parts = [self.value(part) for part in tree.elts] if isinstance(tree, ast.Tuple) else self.value(tree)
        found = [parts] if isinstance(parts, Expr) else self.entries(parts, tree)
        components = [part for part in found if isinstance(part, Expr)]
        if len(components) < len(found):
            raise self.place(tree).error("this is a list of lists", "Give one formula for each target.")
        if any(part.indexed for part in components):
            hint = "Combine the elements with sum, mean, median, min or max, or pick one, as in x[0]."
            raise self.place(tree).error("this has a value for each element of a record", hint)
        return components

    def _name(self, token: Token, index: Expr | None) -> Value:
        name, spec = token.text, self._spec
        members = spec.members.get(name, ())
        if members and members[0] in spec.groups:
            return self._element(token, self._known(token, members[0]), spec.groups[members[0]], index)
        value: Value
        if members:
            value = self._known(token, name) if members == (name,) else [self._known(token, part) for part in members]
        elif name in self._constants:
            value = self._constants[name]
        elif name in self._letters and self._groups:
            value = symbol(INDEX)
        elif name == "n" and self._groups:
            value = length_of(self._group(token, ONE))
        elif name in BUILT_IN or (name in _SYMPY_NUMBERS and not self._free):
            value = number({**BUILT_IN, **_SYMPY_NUMBERS}[name])
        elif self._free:
            value = symbol(name)
        else:
            known = [*self._observed, *self._constants, *["n"] * bool(self._groups)]
            raise token.place.error(f"unknown name {name}", suggest(name, known))
        return value if index is None else pick(value, index, token.place)

    def _known(self, token: Token, variable: str) -> Expr:
        """A variable that an estimator may use."""
        if token.text in self._observed:
            return symbol(variable)
        if self._spec.is_random(variable):
            hint = f"An estimator sees only {listing(self._observed) or 'constants'}."
            raise token.place.error(f"{token.text} is not observed", hint)
        return self._spec.expression(variable)

    def _element(self, token: Token, element: Expr, group: str, index: Expr | None) -> Expr:
        if index is None or index is symbol(INDEX):
            return element
        if index.indexed or (index.is_number and (isinstance(index.value, complex) or index.value % 1)):
            hint = f"Write {token.text}[k] or one fixed element. For anything else, pass a Python function."
            raise token.place.error("this index is neither k nor a fixed whole number", hint)
        place = length_of(group) + index if index.is_number and index.value < 0 else index
        return Expr("sum", (apply("where", apply("eq", symbol(INDEX), place), element, 0),), group)

    def _group(self, token: Token, term: Expr) -> str:
        """The records over which a term runs."""
        own = nodes([term], lambda node: node.op not in REDUCTIONS)
        groups = {self._spec.groups.get(node.value) for node in own if node.op == "symbol"} - {None}
        candidates = [group for group in self._groups if group in groups] or self._groups
        # Unrelated records whose lengths are equal, or are both left to the data, run in step.
        if len({self._spec.lengths.get(group) for group in candidates}) != 1:
            problem = "the observed records differ in length" if candidates else "no record is observed"
            raise token.place.error(f"{token.text} is unclear: {problem}", "Name one record, as in len(x).")
        return candidates[0]

    def _call(self, node: ast.Call, depth: int) -> Value:
        token, args = self.token(node.func), node.args
        match token.text, args:
            case name, [argument] if name in _OVER_RECORDS and not node.keywords:
                return self._reduce(token, node, self.value(argument, depth))
            case "Sum" | "Product" as name, [argument, ast.Tuple(elts=[letter, first, last])]:
                self._letters.add(self.token(letter).text)
                term, (low, high) = self.scalar(argument, depth), (self.scalar(end, depth) for end in (first, last))
                whole = low.value == 0 and high is length_of(self._group(token, term)) - 1
                inside = ONE if whole else every([low <= symbol(INDEX), symbol(INDEX) <= high])
                term = apply("where", inside, term, name == "Product")
                return self._reduce(token._replace(text="sum" if name == "Sum" else "prod"), node, term)
            case "Piecewise", _:
                result = number(np.nan)
                for piece in reversed(args):
                    if not isinstance(piece, ast.Tuple) or len(piece.elts) != 2:
                        raise self.place(piece).error("this is not a piece", "Write it as (value, condition).")
                    value, condition = (self.scalar(part, depth) for part in piece.elts)
                    result = apply("where", condition, value, result)
                return self._checked(result, node)
            case "arg" | "angle", [argument]:
                z = self.scalar(argument, depth)
                return _angle(apply("im", z), apply("re", z))
            case "atan2" | "arctan2", [y, x]:
                return _angle(*(self.require_real(self.scalar(part, depth), part) for part in (y, x)))
            case "Eq" | "Ne" as name, [a, b]:
                equal = apply("eq", self.scalar(a, depth), self.scalar(b, depth))
                return equal if name == "Eq" else apply("not", equal)
            case "var" | "std" as name, _:
                hint = "Write the variance as mean((x - mean(x))^2), or as sum((x - mean(x))^2)/(n - 1)."
                raise token.place.error(f"{name} could divide by n or by n - 1", hint)
            case name, _ if name in _OVER_RECORDS and name not in ("min", "max"):
                raise self.place(node).error(f"{name} takes one argument", f"Write it as in {name}(x[k]).")
        return super()._call(node, depth)

    def _reduce(self, token: Token, node: ast.Call, term: Value) -> Expr:
        if not isinstance(term, Expr):
            return self._reduce_list(token, node, term)
        name, group = token.text, self._group(token, term)
        if name == "len":
            return length_of(group)
        if not term.indexed:
            return {"sum": term * length_of(group), "prod": term ** length_of(group)}.get(name, term)
        if name in ("sum", "mean"):
            return Expr("sum", (term,), group) / (ONE if name == "sum" else length_of(group))
        self.require_real(term, node)
        if name == "prod":
            size, negative = (Expr("sum", (part,), group) for part in (apply("log", apply("abs", term)), term < 0))
            return number(-1) ** negative * apply("exp", size)
        return Expr({"min": "least", "max": "greatest"}.get(name, name), (term,), group)

    def _reduce_list(self, token: Token, node: ast.Call, values: Value) -> Expr:
        """The same over the components of a vector, or over a list."""
        result, *rest = entries = self.entries(values, node)
        if token.text == "median" or not all(isinstance(entry, Expr) for entry in entries):
            raise self.place(node).error(f"{token.text} cannot be taken of this list", "Pass a Python function.")
        op = {"sum": "add", "mean": "add", "len": "add", "prod": "mul"}.get(token.text, token.text)
        for entry in rest:
            result = self._apply(lambda a, b: apply(op, a, b), [result, entry], node)
        assert isinstance(result, Expr)
        return {"mean": result / len(entries), "len": number(len(entries))}.get(token.text, result)
