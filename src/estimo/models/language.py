"""Reading model text. The text is data: nothing in it is ever run."""

from collections.abc import Iterator, Mapping, Sequence
from functools import partial
from graphlib import CycleError, TopologicalSorter
from typing import Any

import numpy as np

from estimo.errors import ModelError, listing, suggest
from estimo.inputs import as_double, as_numbers
from estimo.models.calculus import signed_log
from estimo.models.expression import (
    INDEX,
    NEVER,
    ONE,
    ZERO,
    Expr,
    Table,
    apply,
    every,
    frontier,
    guard,
    log_sum,
    nodes,
    number,
    substitute,
    symbol,
    total,
)
from estimo.models.formulas import BUILT_IN, KEYWORDS, Formula, Value, pick
from estimo.models.laws import read_laws
from estimo.models.programs import evaluate
from estimo.models.specification import Factor, Specification, Written
from estimo.models.statements import Statement, split
from estimo.models.tokens import Token, place_of, statements

MOST_STATEMENTS = 200
MOST_ELEMENTS = 10**8


def read_model(text: str, constants: Mapping[str, Any]) -> Specification:
    parsed = [split(tokens) for tokens in statements(text)]
    if len(parsed) > MOST_STATEMENTS:
        problem = f"the model has more than {MOST_STATEMENTS} statements"
        raise parsed[MOST_STATEMENTS].place.error(problem, "Write repeated observations as a record, x[k].")
    specification = _Reader(text, parsed, constants).specification
    if not specification.factors:
        raise ModelError('The model gives no distribution. Write, for example, "s ~ Normal(0, 1); x ~ Normal(s, 1)".')
    return specification


def mentioned(text: str) -> set[str]:
    """The names that a model's statements use."""
    return {name for tokens in statements(text) for name in split(tokens).mentions}


def read_function(text: str, variables: Sequence[str]) -> Expr:
    """One formula in the given variables, such as a cost."""

    def lookup(token: Token, index: Expr | None) -> Value:
        if token.text not in (*variables, *BUILT_IN):
            raise token.place.error(f"unknown name {token.text}", f"Write it in {' and '.join(variables)} alone.")
        value = symbol(token.text) if token.text in variables else number(BUILT_IN[token.text])
        return value if index is None else pick(value, index, token.place)

    lines = list(statements(text))
    if len(lines) != 1:
        raise ModelError(f"One formula in {' and '.join(variables)} is needed, not {len(lines)}.")
    formula = Formula(lines[0], lookup)
    return formula.require_real(formula.scalar(formula.tree), formula.tree)


class _Reader:
    def __init__(self, text: str, parsed: list[Statement], constants: Mapping[str, Any]) -> None:
        self.specification = Specification(text=text)
        self._declarations = _declarations(parsed)
        self._values: dict[str, Value] = {name: number(value) for name, value in BUILT_IN.items()}
        self._records = {name for statement in parsed if statement.index for name in statement.names}
        self._letters = {statement.index for statement in parsed}
        for statement in parsed:
            if statement.index in self._declarations or statement.index in constants:
                raise statement.place.error(f"the index {statement.index} is also a variable", "Use another letter.")
        mentioned = [name for statement in parsed for name in statement.mentions]
        for name, value in constants.items():
            if name in self._declarations:
                hint = "Remove it from the constants. To condition on it, list it as observed."
                raise self._declarations[name][0].place.error(f"{name} is also given as a constant", hint)
            if name not in mentioned:
                raise ModelError(f"The constant {name} does not occur in the model. {suggest(str(name), mentioned)}")
            self._values[name] = self.specification.constants[name] = _constant(name, value)
        self.specification.members = dict.fromkeys(self._declarations, ())
        for pieces in self._in_dependency_order():
            {"law": self._law, "definition": self._definition, "density": self._density}[pieces[0].form](pieces)
        for statement in parsed:
            if statement.form == "assumption":
                self._assume(statement)

    def _in_dependency_order(self) -> list[list[Statement]]:
        graph = {}
        for name, pieces in self._declarations.items():
            own = pieces[0].names if pieces[0].form == "density" else ()
            needs = [other for piece in pieces for other in piece.mentions if other not in own]
            self.specification.used.update(needs)
            graph[name] = [self._declarations[other][0].names[0] for other in needs if other in self._declarations]
        try:
            order = list(TopologicalSorter(graph).static_order())
        except CycleError as error:
            cycle = error.args[1]
            problem = f"{cycle[0]} depends on itself" + (f", through {listing(cycle[1:-1])}" if cycle[2:] else "")
            hint = "Each variable can depend only on others that do not depend on it; record elements are independent."
            raise self._declarations[cycle[0]][0].place.error(problem, hint) from None
        return [self._declarations[name] for name in order if self._declarations[name][0].names[0] == name]

    def _formula(self, statement: Statement, tokens: Sequence[Token]) -> Formula:
        return Formula(tokens, partial(self._lookup, statement), self.specification.complex_symbols)

    def _lookup(self, statement: Statement, token: Token, index: Expr | None) -> Value:
        name, spec = token.text, self.specification
        is_known = name in self._values or name in self._declarations
        if name == statement.index or (statement.form == "assumption" and name in self._letters and not is_known):
            value: Value = symbol(INDEX)
            return value if index is None else pick(value, index, token.place)
        if not is_known:
            if name in self._letters and not statement.index:
                raise token.place.error(f"{name} is an index only where a record is declared", f"Declare y[{name}].")
            self._records.update([name] if index is not None else [])
            self._declare(token, indexed=index is not None)
        value = self._values[name]
        if name not in self._records:
            return value if index is None else pick(value, index, token.place)
        if index is not symbol(INDEX):
            if index is not None and isinstance(value, Expr) and value.symbols.isdisjoint(spec.groups):
                return substitute(value, {INDEX: index})
            hint = f"Write {name}[k] in a statement that declares a record. A list of numbers goes in the constants."
            raise token.place.error(f"{name} is a record, whose elements are used one at a time", hint)
        return value

    def _declare(self, token: Token, indexed: bool, value: Value | None = None) -> str:
        """Enter a name, as a symbol unless it has a value. Returns its variable."""
        variable, spec = token.text + INDEX * indexed, self.specification
        self._values[token.text] = symbol(variable) if value is None else value
        spec.members[token.text], spec.places[variable] = (variable,), token.place
        if indexed:
            spec.groups[variable] = variable
        return variable

    def _definition(self, pieces: list[Statement]) -> None:
        (statement,) = pieces
        formula = self._formula(statement, statement.body)
        value = formula.scalar(formula.tree) if statement.index else formula.value(formula.tree)
        variable = self._declare(statement.declared[0], bool(statement.index), value)
        if isinstance(value, Expr):
            self.specification.definitions[variable] = value
        else:
            del self.specification.members[variable]
        self._link(statement, [variable], [value] if isinstance(value, Expr) else [], self._conditions(statement))

    def _law(self, pieces: list[Statement]) -> None:
        (statement,), spec = pieces, self.specification
        formula = self._formula(statement, statement.body)
        variables = [self._declare(token, bool(statement.index)) for token in statement.declared]
        laws = read_laws(formula, variables)
        if list(laws) != variables:
            if statement.index:
                hint = "Name the components, as in x[k], y[k] ~ MultivariateNormal(...)."
                raise statement.declared[0].place.error("a record holds scalars, not vectors", hint)
            self._values[variables[0]], spec.members[variables[0]] = [symbol(name) for name in laws], tuple(laws)
            spec.places |= dict.fromkeys(laws, statement.declared[0].place)
        for variable, law in laws.items():
            for requirement, words in law.requirements():
                if requirement is ZERO:
                    raise place_of(statement.body).error(words, "Check the arguments and their order.")
            spec.factors.append(Factor((variable,), law.kind, law, statement.place))
        arguments = [argument for law in laws.values() for argument in law.arguments()]
        self._link(statement, variables, arguments, self._conditions(statement))

    def _density(self, pieces: list[Statement]) -> None:
        first = pieces[0]
        variables = tuple(self._declare(token, bool(first.index)) for token in first.declared)
        log, plain, sign, domain, hints, overlaps = NEVER, NEVER, ONE, ZERO, [], []
        for piece in reversed(pieces):
            formula = self._formula(piece, piece.body)
            density = formula.require_real(formula.scalar(formula.tree), formula.tree)
            parts = self._link(piece, variables, [density], self._conditions(piece))
            piece_log, piece_sign = signed_log(density)
            condition = every(parts)
            # Two pieces of a mass function may share an end at which they agree.
            differs = apply("abs", piece_log - log) > 1e-9 if first.discrete else ONE
            overlaps.append(guard(condition & differs) + log)
            log, plain = _piece(condition, piece_log, log), _piece(condition, apply("log", density), plain)
            sign = piece_sign if len(pieces) == 1 else apply("where", condition, piece_sign, sign)
            domain = apply("or", domain, every(part for part in parts if part.symbols.isdisjoint(variables)))
            # An exponential changes on the scale on which its exponent passes -1.
            hints += [apply("peak", node.args[0] + 1) for node in nodes([density]) if node.op == "exp"]
        whole = [guard(apply("whole", symbol(variable))) for variable in variables if first.discrete]
        given = dict.fromkeys(token.text for piece in pieces for token in piece.given)
        for token in (token for piece in pieces for token in piece.given if token.text not in self._values):
            self._declare(token, indexed=False)
        if total([log, guard(sign >= 0)]) is NEVER:
            raise first.place.error("this density is nowhere positive", "Check its formula and its conditions.")
        overlap = total([log_sum(overlaps), *whole])
        log, plain = total([log, *whole, *hints]), total([plain, *whole])
        written = Written(log, sign, domain, overlap, tuple(given), first.proportional, plain)
        self.specification.factors.append(
            Factor(variables, "integer" if first.discrete else "real", written, first.place)
        )

    def _assume(self, statement: Statement) -> None:
        known = [*self._values, *self._letters]
        if strangers := [
            token
            for token in statement.body
            if token.text in statement.mentions and token.text not in known and token.text not in KEYWORDS
        ]:
            hint = "An assumption is about names that the model uses. To define a variable, use =."
            raise strangers[0].place.error(f"{strangers[0].text} occurs nowhere else", hint)
        condition = self._formula(statement, statement.body).condition()
        if condition.symbols == {INDEX}:
            raise statement.place.error("this is not a statement", "Put it after `for` where the record is declared.")
        if condition is ZERO:
            raise statement.place.error("this assumption is false", "Check the values of the constants.")
        self.specification.assumptions.append((condition, statement.place))

    def _conditions(self, statement: Statement) -> list[Expr]:
        if not statement.conditions:
            return []
        whole = self._formula(statement, statement.conditions).condition()
        return [node for node in nodes([whole], lambda node: node.op == "and") if node.op != "and"]

    def _link(
        self, statement: Statement, variables: Sequence[str], uses: list[Expr], conditions: list[Expr]
    ) -> list[Expr]:
        """Settle the length of a record from its conditions and from what it uses. Returns the other conditions."""
        spec, index = self.specification, symbol(INDEX)
        counts = [part for part in conditions if part.op in ("lt", "le") and part.args[0] is index]
        others = [part for part in conditions if part not in counts and part is not (index >= 0)]
        if unknown := sorted(name for part in counts for name in part.args[1].symbols):
            hint = f"Give {unknown[0]} as a constant, or leave the length out to take it from the data."
            raise place_of(statement.conditions).error(f"the length depends on {unknown[0]}, which has no value", hint)
        if others and statement.form != "density":
            hint = (
                "Here `for` gives the length of a record, as in for k < 64. To truncate, write p(s) propto ... for ..."
            )
            raise place_of(statement.conditions).error("this is not a known length", hint)
        if not statement.index:
            return others
        group = spec.groups[variables[0]]
        linked = {spec.groups[name] for use in uses + others for name in use.symbols if name in spec.groups}
        linked |= {
            spec.groups[name] for name in (*variables, *(m + INDEX for m in statement.mentions)) if name in spec.groups
        }
        spec.groups |= {name: group for name, old in spec.groups.items() if old in linked}
        lengths = {spec.lengths.pop(old) for old in linked if old in spec.lengths}
        lengths |= {part.args[1].value + (part.op == "le") for part in counts}
        if len(lengths) > 1 or not all(1 <= length <= MOST_ELEMENTS and length % 1 == 0 for length in lengths):
            problem = f"the record is given the length {' and '.join(format(n, 'g') for n in sorted(lengths))}"
            raise statement.place.error(problem, f"Linked records share one length, from 1 to {MOST_ELEMENTS:,}.")
        limits = [limit for use in uses + others for limit in _list_limits(use)]
        if limits := limits + [spec.longest.pop(old) for old in linked if old in spec.longest]:
            spec.longest[group] = min(limits)
        if lengths:
            spec.lengths[group] = int(lengths.pop())
            if spec.lengths[group] > spec.longest.get(group, MOST_ELEMENTS):
                problem = f"the record has {spec.lengths[group]} elements, but a list serves only {spec.longest[group]}"
                raise statement.place.error(problem, "Give the list an entry for each element.")
        return others


def _piece(condition: Expr, log: Expr, elsewhere: Expr) -> Expr:
    return guard(condition) + log if elsewhere is NEVER else apply("where", condition, log, elsewhere)


def _list_limits(expr: Expr) -> Iterator[int]:
    """For each list that a formula indexes by k, the length of record at which the list runs out."""
    for part in frontier(expr, lambda node: node.symbols != {INDEX}):
        if sizes := [len(node.value.entries) for node in nodes([part]) if node.op == "take"]:
            with np.errstate(all="ignore"):
                absent = np.isnan(evaluate(part, **{INDEX: np.arange(2.0 * max(sizes) + 1)}))
            yield from (np.flatnonzero(absent[1:] & ~absent[:-1])[:1] + 1).tolist()


def _declarations(parsed: list[Statement]) -> dict[str, list[Statement]]:
    """The statement that declares each name, or the pieces of its density."""
    found: dict[str, list[Statement]] = {}
    for statement in parsed:
        for token in statement.declared:
            pieces = found.setdefault(token.text, [])
            if pieces and (statement.form != "density" or _density_key(statement) != _density_key(pieces[0])):
                hint = "Declare each variable once. The pieces of a density repeat the same left-hand side."
                raise token.place.error(f"{token.text} is already declared on line {pieces[0].place.number}", hint)
            pieces.append(statement)
    return found


def _density_key(statement: Statement) -> tuple[Any, ...]:
    return statement.form, set(statement.names), statement.index, statement.discrete, statement.proportional


def _constant(name: str, value: Any) -> Expr | Table:
    array = as_double(as_numbers(value, f"The constant {name}")).copy()
    if not np.isfinite(array).all() or not array.size:
        raise ModelError(f"The constant {name} must hold finite numbers.")
    return Table(array) if array.ndim else number(array)
