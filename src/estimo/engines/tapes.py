"""A density's plan as a tape, on which a kernel answers the plain rows. The general quadrature takes the rest."""

from collections.abc import Callable, Mapping, Sequence
from functools import cache, lru_cache, reduce
from itertools import compress
from math import log

import numpy as np

from estimo.engines.loops import in_plain_terms, inner_loop
from estimo.engines.quadrature.chebyshev import Rule, basis
from estimo.engines.symbolic import Plan
from estimo.inputs import Array
from estimo.kernels import plain_panels as panels
from estimo.kernels.plain_posteriors import KINDS, summarise
from estimo.kernels.registers import CODES, WIDTH
from estimo.models.expression import INDEX, NEVER, ONE, ZERO, Expr, apply, frontier, number, symbol
from estimo.models.features import EXACT, Trait
from estimo.models.programs import Scope

_LONGEST_RECORD, _MOST_STEPS, _VALUES_AT_ONCE = 2**15, 1000, 2**18
_SHORT_RECORD, _QUANTILES = 128, 32
"""Of the peaks of a longer record only so many are noted, and the kernel allows for those between them."""


def _lowered(node: Expr) -> Expr:
    """The same value from operations that the kernel has."""
    match node.op, node.args:
        case "re", (u,):
            return u
        case "sin" | "cos", args:
            return Expr(f"numpy_{node.op}", args)
        case "square", (u,):
            return Expr("mul", (u, u))
        case "whole", (u,):
            return apply("eq", apply("floor", u), u)
    return in_plain_terms(node.op, node.args)


def _is_moving(node: Expr) -> bool:
    """Whether it differs from lane to lane."""
    return any(part.value in node.symbols for part in Plan.trial)


def _is_square(node: Expr) -> bool:
    return node.op == "pow" and node.args[1].value == 2


class _Unsuitable(Exception):
    """The kernel cannot run the plan."""


class _Writer:
    def __init__(self, columns: Mapping[str, int], lengths: Mapping[str, int]) -> None:
        self._columns, self._lengths = columns, lengths
        self.steps: list[Sequence[int]] = []
        self.constants, self.tables, self.noted = [0.0] * (panels.FIRST_FREE // WIDTH), list[Array](), 0
        self.known: dict[Expr, int] = {}
        self.longest = 0
        """Of the loops in the steps that are not yet taken."""

    def fresh(self, value: float = 0.0) -> int:
        self.constants.append(value)
        return (len(self.constants) - 1) * WIDTH

    def step(self, code: str | int, *operands: int, out: int | None = None, location: int = 0) -> int:
        if len(self.constants) > _MOST_STEPS:
            raise _Unsuitable
        out = self.fresh() if out is None else out
        self.steps.append([CODES[code] if isinstance(code, str) else code, out, *(*operands, 0, 0)[:3], location])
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
            case "take" if node.value.entries.dtype.kind != "c" and not _is_moving(node):
                self.tables.append(table := np.ascontiguousarray(node.value.entries, float))
                return self.step("take", self(node.args[0]), len(table), location=table.ctypes.data)
            case "sum":
                return self._sum(node.args[0], node.value)
            case "add":
                return reduce(self._add, node.args[1:], self(node.args[0]))
            case _ if node.value is None and (other := _lowered(node)) is not node:
                return self(other)
            case op if op in CODES and op != "take":
                return self.step(op, *map(self, node.args))
            case op if (loop := inner_loop(op)) and loop[0] > len(CODES):
                operands, _, out = [*map(self, node.args)], self.fresh(), self.fresh()  # NumPy wants a gap
                lanes = WIDTH if _is_moving(node) else 1
                return self.step(loop[0], *(*operands, out)[:2], lanes, out=out, location=loop[1])
        raise _Unsuitable

    def _add(self, first: int, term: Expr, out: int | None = None) -> int:
        factors = term.args if term.op == "mul" else term.args[:1] * 2 if _is_square(term) else ()
        if factors and _is_moving(term) and term not in self.known:  # the data's own steps round as written
            return self.step("fused", *map(self, factors), first, out=out)
        return self.step("add", first, self(term), out=out)

    def each(self, group: str | None, parts: Sequence[Expr], write: Callable[[], object]) -> int:
        """Repeat some steps, which need the `parts`, for each element of a record. Returns how often."""
        if not 0 < (length := self._lengths[group] if group else 1) <= _LONGEST_RECORD:
            raise _Unsuitable
        for part in parts:
            for shared in frontier(part, lambda node: node.indexed):
                self(shared)
        start, self.longest = len(self.steps), max(self.longest, length)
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
        steps, self.steps, self.longest = self.steps, [], 0
        return np.array(steps, np.intp)


@cache
def _rule() -> Array:
    rule = Rule(WIDTH)
    nodes, polynomials = rule.nodes, basis(rule.nodes, WIDTH + 1).T
    moments = [rule.weights * (nodes - 0.5) ** power for power in range(3)]
    barycentric = 1 / (4 * (nodes[:, None] - nodes) + np.eye(WIDTH)).prod(axis=1)
    cumulative, falling = polynomials @ rule.to_integral, -polynomials[:, :-2] @ rule.to_slope
    return np.vstack([nodes, moments, rule.to_coefficients[-3:], barycentric, np.ones(WIDTH), cumulative, falling])


def _kind(traits: Trait) -> int:
    return panels.SINGULAR if Trait.BRANCH in traits else panels.EDGE if Trait.EDGE in traits else panels.CENTRE


class Tape:
    """`columns` says where in a row of the data each symbol lies."""

    def __init__(self, plan: Plan, columns: Mapping[str, int], lengths: Mapping[str, int]) -> None:
        is_crowded = [lengths.get(mark.group or "", 1) > _SHORT_RECORD for mark in plan.marks]
        self._crowds = [(mark.program, lengths[mark.group or ""]) for mark in compress(plan.marks, is_crowded)]
        self._columns, self._lengths = columns, lengths
        # The kernel reads the places and the widths of the crowds from the start of a row.
        thinned = [symbol(f"#{place}{INDEX}") for place in range(2 * len(self._crowds))]
        shifted = {name: column + _QUANTILES * len(thinned) for name, column in columns.items()}
        shifted |= {name.value: _QUANTILES * place for place, name in enumerate(thinned)}
        writer, (guards, constant, *per_row) = _Writer(shifted, {**lengths, "#": _QUANTILES}), plan.rows.outputs
        for bound in plan.bounds:
            writer.note(panels.BOUND, bound.group, bound.program.outputs)
        for mark, is_crowd in sorted(zip(plan.marks, is_crowded, strict=True), key=lambda pair: _kind(pair[0].traits)):
            if not is_crowd:
                writer.note(_kind(mark.traits), mark.group, mark.program.outputs)
            elif mark.traits & (EXACT | Trait.HIDDEN):
                raise _Unsuitable
        for place, width, (_, length) in zip(thinned[::2], thinned[1::2], self._crowds, strict=True):
            writer.note(panels.CROWD, "#", (place, width, number(plan.tail_power * length / (_QUANTILES - 1))))
        for part in per_row:
            writer(part)
        writer.copy(guards + constant, panels.LOG)
        is_long, once, (body, confines) = writer.longest > _SHORT_RECORD, writer.taken(), plan.nodes.outputs
        writer.known |= zip(plan.trial, (panels.ANCHOR, panels.OFFSET, panels.INSIDE), strict=True)
        writer.copy(apply("where", confines, NEVER, body), panels.LOG)
        if is_long and writer.longest <= _SHORT_RECORD:  # the work is all in sums of the data, which NumPy does faster
            raise _Unsuitable
        self._parts = once, writer.taken(), np.array(writer.constants, float), _rule()
        self._tables = writer.tables  # the steps hold their addresses

    def __call__(self, rows: Array, kind: str, level: float, tolerance: float) -> tuple[Array, int]:
        """A row of values and one of spreads, and the number of values that are NaN because they are not plain."""
        out, data = np.empty((2, len(rows))), np.array(rows, float, order="C")  # a copy is of one type for Numba
        if self._crowds and len(rows):
            runs = np.array_split(data, min(len(data), data.size // _VALUES_AT_ONCE + 1))
            data = np.hstack([np.vstack([*map(self._thinned, runs)]), data])
        return out, summarise(*self._parts, data, (KINDS[kind], level, tolerance), out)

    def _thinned(self, rows: Array) -> Array:
        """For each row and crowd, evenly ranked places, and then as many widths: the least of all."""
        values = {name: rows[:, column] for name, column in self._columns.items() if not name.endswith(INDEX)}
        records, found = {name: rows[:, column:] for name, column in self._columns.items()}, []
        for program, length in self._crowds:
            scope = Scope(values, np.arange(len(rows)), records, self._lengths, slice(0, length), in_order=True)
            with np.errstate(all="ignore"):
                place, width = (np.broadcast_to(part, (length, 1, len(rows)))[:, 0].T for part in program(scope))
            is_there = np.isfinite(place)
            ranks = (is_there.sum(axis=1)[:, None] - 1) * np.arange(_QUANTILES) // (_QUANTILES - 1)
            found.append(np.take_along_axis(np.sort(np.where(is_there, place, np.inf)), ranks, axis=1))
            found.append(np.where(is_there & (width > 0), width, np.inf).min(axis=1)[:, None].repeat(_QUANTILES, 1))
        return np.hstack(found)


@lru_cache(maxsize=128)
def tape_for(plan: Plan, columns: tuple[tuple[str, int], ...], lengths: tuple[tuple[str, int], ...]) -> Tape | None:
    try:
        return Tape(plan, dict(columns), dict(lengths))
    except (_Unsuitable, RecursionError):
        return None
