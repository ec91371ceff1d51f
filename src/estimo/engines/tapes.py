"""A density's plan as a tape, on which a kernel answers the plain rows. The general quadrature takes the rest."""

from collections.abc import Callable, Mapping, Sequence
from functools import cache, lru_cache, reduce
from math import inf, log, nan
from typing import TYPE_CHECKING, Any

import numpy as np

from estimo.engines.quadrature.chebyshev import Rule, basis
from estimo.inputs import Array
from estimo.kernels import plain_panels as panels
from estimo.kernels.plain_posteriors import KINDS, summarise
from estimo.kernels.registers import CODES, WIDTH
from estimo.models.expression import INDEX, NEVER, ONE, ZERO, Expr, apply, frontier, number, total
from estimo.models.features import Trait

if TYPE_CHECKING:
    from estimo.engines.symbolic import Plan

_LONGEST_RECORD, _MOST_STEPS = 128, 1000


def _where(*args: Any) -> Expr:
    return apply("where", *args)


def _power(base: Expr, exponent: Expr) -> Expr | None:
    if exponent.value in range(2, 9):
        return reduce(Expr.__mul__, [base] * int(exponent.value))
    return 1 / base**-exponent if exponent.value in range(-8, 0) else None


def _log1p(u: Expr) -> Expr:
    rounded = Expr("add", (Expr("copy", (u,)), ONE))
    return apply("log", rounded) + _where(apply("abs", u) < 0.5, (u - (Expr("copy", (rounded,)) - 1)) / rounded, 0)


def _log_sum(*pairs: Expr) -> Expr:
    logs = [_where(log > -inf, log, -inf) for log in pairs[::2]]
    unit = reduce(lambda a, b: _where(a < b, b, a), logs, number(-1e308))
    terms = (sign * apply("exp", log - unit) for log, sign in zip(logs, pairs[1::2], strict=True))
    return apply("log", apply("abs", total(terms))) + unit


def _log_beta(a: Expr, b: Expr) -> Expr:
    """Where this would cancel, NaN hands the row on."""
    return _where(a + b < 1e4, apply("gammaln", a) + apply("gammaln", b) - apply("gammaln", a + b), nan)


_IN_OTHER_TERMS: dict[str, Callable[..., Expr | None]] = {
    "pow": _power,
    "log1p": _log1p,
    "logsum": _log_sum,
    "betaln": _log_beta,
    **dict.fromkeys(["re", "copy"], lambda u: u),
    "peak": lambda _: ZERO,
    "guard": lambda condition: _where(condition, 0, NEVER),
    "and": lambda a, b: _where(a, _where(b, 1, 0), 0),
    "or": lambda a, b: _where(a, 1, _where(b, 1, 0)),
    "not": lambda a: _where(a, 0, 1),
    "whole": lambda a: apply("eq", apply("floor", a), a),
    "min": lambda a, b: _where(a < b, a, _where(b <= a, b, nan)),
    "max": lambda a, b: _where(a < b, b, _where(b <= a, a, nan)),
    "sign": lambda a: _where(a > 0, 1, _where(a < 0, -1, a)),
    "xlogy": lambda a, b: _where(a, a * apply("log", b), 0),
    "xlog1py": lambda a, b: _where(a, a * apply("log1p", b), 0),
    "softplus": lambda u: apply("max", u, 0) + apply("log1p", apply("exp", -apply("abs", u))),
    "expit": lambda u: 1 / (1 + apply("exp", -u)),
}


class _Unsuitable(Exception):
    """The kernel cannot run the plan."""


class _Writer:
    def __init__(self, columns: Mapping[str, int], lengths: Mapping[str, int]) -> None:
        self._columns, self._lengths = columns, lengths
        self.steps: list[Sequence[int]] = []
        self.constants, self.tables, self.noted = [0.0] * (panels.FIRST_FREE // WIDTH), [0.0], 0
        self.known: dict[Expr, int] = {}

    def fresh(self, value: float = 0.0) -> int:
        self.constants.append(value)
        return (len(self.constants) - 1) * WIDTH

    def step(self, name: str, *operands: int, out: int | None = None) -> int:
        if name not in CODES or len(self.constants) > _MOST_STEPS:
            raise _Unsuitable
        out = self.fresh() if out is None else out
        self.steps.append([CODES[name], out, *operands, *operands[:1] * 2][:5])
        return out

    def copy(self, node: Expr, out: int | None = None) -> int:
        return self.step("add", self(node), self(ZERO), out=out)

    def __call__(self, node: Expr) -> int:
        """The register of an expression, once the steps that compute it are written."""
        if node not in self.known:
            self.known[node] = self._write(node)
        return self.known[node]

    def _write(self, node: Expr) -> int:
        match node.op:
            case "number" if isinstance(node.value, float):
                return self.fresh(node.value)
            case "symbol" if node.value == INDEX:
                return self.step("index", 0, 0)
            case "symbol":
                return self.step("read", self._columns[node.value], node.indexed)
            case "take" if node.value.entries.dtype.kind != "c":
                self.tables += [len(node.value.entries), *node.value.entries.tolist()]
                place = self.fresh(len(self.tables) - len(node.value.entries) - 1)
                return self.step("take", self(node.args[0]), place)
            case "sum":
                return self._sum(node.args[0], node.value)
            case "add":
                return reduce(self._add, node.args[1:], self(node.args[0]))
            case op if op in _IN_OTHER_TERMS and (other := _IN_OTHER_TERMS[op](*node.args)):
                return self(other)
            case op if op in CODES and op != "take":
                return self.step(op, *map(self, node.args))
        raise _Unsuitable

    def _add(self, first: int, term: Expr, out: int | None = None) -> int:
        if term.op == "mul" and term not in self.known:
            return self.step("fused", *map(self, term.args), first, out=out)
        return self.step("add", first, self(term), out=out)

    def each(self, group: str | None, parts: Sequence[Expr], write: Callable[[], object]) -> int:
        """Repeat some steps, which need the `parts`, for each element of a record. Returns how often."""
        if not 0 < (length := self._lengths[group] if group else 1) <= _LONGEST_RECORD:
            raise _Unsuitable
        for part in parts:
            for shared in frontier(part, lambda node: node.indexed):
                self(shared)
        start = len(self.steps)
        write()
        self.step("next", length, start, out=0)
        self.known = {node: register for node, register in self.known.items() if not node.indexed}
        return length

    def _sum(self, term: Expr, group: str) -> int:
        found = self.copy(ZERO)
        if term.op != "log_factor":
            self.each(group, [term], lambda: self._add(found, term, out=found))
            return found
        product = self.copy(ONE)

        def multiply() -> None:
            grown = self.step("mul", product, self(term.args[0]))
            self.step("add_exponent", found, grown, out=found)
            self.step("mantissa", grown, out=product)

        self.each(group, term.args, multiply)
        return self.step("fused", found, self(number(log(2))), self.step("log", product))

    def note(self, kind: int, group: str | None, parts: Sequence[Expr]) -> None:
        self.noted += self.each(group, parts, lambda: self.step("note", *map(self, parts), out=kind))
        if self.noted > panels.MOST_PANELS:
            raise _Unsuitable

    def taken(self) -> Array:
        steps, self.steps = self.steps, []
        return np.array(steps, np.intp)


@cache
def _rule() -> Array:
    rule = Rule(WIDTH)
    nodes, polynomials = rule.nodes, basis(rule.nodes, WIDTH + 1).T
    moments = [rule.weights * (nodes - 0.5) ** power for power in range(3)]
    barycentric = 1 / (4 * (nodes[:, None] - nodes) + np.eye(WIDTH)).prod(axis=1)
    cumulative, falling = polynomials @ rule.to_integral, -polynomials[:, :-2] @ rule.to_slope
    return np.vstack([nodes, moments, rule.to_coefficients[-3:], barycentric, np.ones(WIDTH), cumulative, falling])


class Tape:
    """`columns` says where in a row of the data each symbol lies."""

    def __init__(self, plan: "Plan", columns: Mapping[str, int], lengths: Mapping[str, int]) -> None:
        writer, (guards, constant, *per_row) = _Writer(columns, lengths), plan.rows.outputs
        for bound in plan.bounds:
            writer.note(panels.BOUND, bound.group, bound.program.outputs)
        kinds = [
            panels.SINGULAR if Trait.BRANCH in own else panels.EDGE if Trait.EDGE in own else panels.CENTRE
            for own in (mark.traits for mark in plan.marks)
        ]
        for kind, mark in sorted(zip(kinds, plan.marks, strict=True), key=lambda pair: pair[0]):
            writer.note(kind, mark.group, mark.program.outputs)
        for part in per_row:
            writer(part)
        writer.copy(guards + constant, panels.LOG)
        once, (body, confines) = writer.taken(), plan.nodes.outputs
        writer.known |= zip(plan.trial, (panels.ANCHOR, panels.OFFSET, panels.INSIDE), strict=True)
        writer.copy(_where(confines, NEVER, body), panels.LOG)
        self._parts = once, writer.taken(), np.array(writer.constants, float), np.array(writer.tables, float), _rule()

    def __call__(self, rows: Array, kind: str, level: float, tolerance: float) -> tuple[Array, int]:
        """A row of values and one of spreads, and the number of values that are NaN because they are not plain."""
        out, data = np.empty((2, len(rows))), np.array(rows, float, order="C")  # a copy is of one type for Numba
        return out, summarise(*self._parts, data, (KINDS[kind], level, tolerance), out)


@lru_cache(maxsize=128)
def tape_for(plan: "Plan", columns: tuple[tuple[str, int], ...], lengths: tuple[tuple[str, int], ...]) -> Tape | None:
    try:
        return Tape(plan, dict(columns), dict(lengths))
    except (_Unsuitable, RecursionError):
        return None
