"""Expressions as instructions for the interpreter of `kernels/tapes.py`, which spares a call of NumPy for each step."""

import ctypes
from collections.abc import Sequence
from functools import cache, reduce
from math import inf
from typing import Any

import numpy as np

from estimo.inputs import Array
from estimo.kernels import tapes
from estimo.lazy import special
from estimo.models.expression import ZERO, Expr, apply, nodes, number, total
from estimo.models.operations import OPERATIONS

_OWN = {"where": tapes.WHERE, "lt": tapes.LESS, "le": tapes.AT_MOST, "eq": tapes.EQUAL, "zeta": tapes.ZETA}
_OWN |= {"sin": tapes.SINE, "cos": tapes.COSINE}
Kinds = tuple[tuple[bool, bool], ...]
_UFUNCS = {"add": np.add, "pow": np.power, "square": np.square, "fmax": np.fmax}
_UFUNCS |= {"numpy_sin": np.sin, "numpy_cos": np.cos}


class _Ufunc(ctypes.Structure):
    """What follows the header of NumPy's public PyUFuncObject."""

    _fields_ = (
        *((name, ctypes.c_int) for name in ("nin", "nout", "nargs", "identity")),
        *((name, ctypes.POINTER(ctypes.c_ssize_t)) for name in ("functions", "data")),
        ("ntypes", ctypes.c_int),
    )


@cache
def inner_loop(op: str) -> tuple[int, int] | None:
    """The addresses of an operation's inner loop for doubles and of that loop's data, if it has one."""
    if op in _OWN:
        return _OWN[op], 0
    ufunc = _UFUNCS.get(op) or OPERATIONS.get(op)
    if ufunc and not isinstance(ufunc, np.ufunc):
        ufunc = getattr(special, op, None)
    if not isinstance(ufunc, np.ufunc) or (kind := "d" * ufunc.nin + "->d") not in ufunc.types:
        return None
    fields, place = _Ufunc.from_address(id(ufunc) + object.__basicsize__), ufunc.types.index(kind)
    if (fields.nin, fields.nout, fields.ntypes) != (ufunc.nin, 1, ufunc.ntypes) or not fields.functions[place]:
        return None
    return fields.functions[place], fields.data[place] if fields.data else 0


def in_plain_terms(op: str, args: tuple[Expr, ...]) -> Expr:
    """The same real value, from operations that have a loop."""
    match op, args:
        case "add", _:
            return reduce(lambda a, b: Expr("add", (a, b)), args)
        case "pow", (u, Expr(value=2)):
            return Expr("square", (u,))
        case "pow", (u, Expr(value=3 | 4 as power)):
            return u * Expr("square", (u,)) if power == 3 else Expr("square", (Expr("square", (u,)),))
        case "xlogy" | "xlog1py", (a, u):
            return apply("where", a, a * apply(op[1:-1], u), 0)
        case "xdiv", (a, b):
            return apply("where", a, a / b, 0)
        case "softplus", (u,):
            return Expr("add", (apply("max", u, 0), apply("log1p", apply("exp", -apply("abs", u)))))
        case "logsum" | "sumsign", _:
            logs = [Expr("fmax", (log, number(-inf))) for log in args[::2]]
            unit = apply("min", reduce(lambda a, b: apply("max", a, b), logs, number(-1e308)), 1e308)
            terms = (sign * apply("exp", Expr("add", (log, -unit))) for log, sign in zip(logs, args[1::2], strict=True))
            whole = in_plain_terms("add", tuple(terms))
            return Expr("add", (apply("log", apply("abs", whole)), unit)) if op == "logsum" else apply("sign", whole)
        case "guard" | "not" | "and" | "or", (a, *rest):
            b = apply("where", rest[0], 1, 0) if rest else ZERO
            return apply("where", a, *{"guard": (0, -inf), "not": (0, 1), "and": (b, 0), "or": (1, b)}[op])
        case "peak", _:
            return ZERO
    return Expr(op, args)


def _in_parts(node: Expr, parts: list[tuple[Expr, Expr]]) -> tuple[Expr, Expr]:
    """The real and the imaginary part of a node, from those of its arguments."""
    reals, imaginaries = [real for real, _ in parts], [imaginary for _, imaginary in parts]
    match node.op, parts:
        case "number", _:
            return number(node.value.real), number(node.value.imag)
        case "re" | "im" | "conj", [(a, b)]:
            return {"re": (a, ZERO), "im": (b, ZERO), "conj": (a, -b)}[node.op]
        case _ if set(imaginaries) <= {ZERO}:
            return Expr(node.op, tuple(reals), node.value), ZERO
        case "add", _:
            return total(reals), total(imaginaries)
        case "mul", [(a, b), (c, d)]:
            return a * c - b * d, a * d + b * c
        case "div", [(a, b), (c, d)] if d is ZERO:
            return a / c, b / c
        case "exp", [(a, b)]:
            return apply("exp", a) * apply("cos", b), apply("exp", a) * apply("sin", b)
    return Expr("complex"), ZERO  # there is no such loop


class Assembly:
    """The outputs are single numbers or, if they are `wide`, have a value for each element.

    `kinds` says of each of the `fixed` parts whether it has, and whether it is complex. `code` is None if the
    interpreter lacks something.
    """

    def __init__(
        self, outputs: Sequence[Expr], fixed: Sequence[Expr], kinds: Kinds, unknowns: Sequence[Expr], wide: bool
    ) -> None:
        parts, inputs = {node: (node, ZERO) for node in unknowns}, {}
        for node, (is_wide, is_complex) in zip(fixed, kinds, strict=True):
            parts[node] = Expr("re", (node,)), Expr("im", (node,)) if is_complex else ZERO
            inputs |= dict.fromkeys(parts[node][: 1 + is_complex], int(is_wide))
        for node in nodes(outputs, lambda node: node not in parts):
            if node not in parts:
                parts[node] = _in_parts(node, [parts[arg] for arg in node.args])
        outputs, given = [parts[output][0] for output in outputs], {*inputs, *unknowns}
        plain = {node: node for node in given}
        for node in nodes(outputs, lambda node: node not in given):
            if node not in given:
                plain[node] = in_plain_terms(node.op, tuple(plain[arg] for arg in node.args)) if node.args else node
        outputs = [plain[output] for output in outputs]
        order = [node for node in nodes(outputs, lambda node: node not in given) if node not in given]
        numbers = list(dict.fromkeys([ZERO, *(node for node in order if node.is_number)]))
        self.numbers = np.array([node.value for node in numbers])
        self._registers: dict[Any, int] = {node: i for i, node in enumerate([*inputs, *numbers, *unknowns, "ones"])}
        self._stage = dict.fromkeys([*numbers, *unknowns], 0) | inputs
        self._lines: list[list[tuple[Any, ...]]] = [[], [], []]
        self.code: Array | None = None
        if all(self._add(node) for node in order if not node.is_number):
            for place, node in enumerate(outputs):
                if self._stage[node] == 1 + wide:
                    return
                operand = self._seen(node, 2 - wide)
                self._lines[2 - wide].append((tapes.KEEP, place, operand, operand, operand, operand))
            self._finish()

    def _seen(self, node: Expr, stage: int) -> Any:
        """A node as an operand in some stage."""
        if stage != 1 or self._stage[node] == 1 or node.is_number:
            return node
        if (key := ("spread", node)) not in self._registers:
            self._registers[key] = len(self._registers)
            self._lines[1].append((tapes.SPREAD, 0, node, node, node, key))
        return key

    def _add(self, node: Expr) -> bool:
        stages = {self._stage[arg] for arg in node.args}
        if node.op in ("total", "dot"):
            (add, data), self._stage[node] = inner_loop("add") or (0, 0), 2
            for part in ("sum", node), ("lost", node):
                self._lines[0].append((tapes.WHERE, 0, ZERO, ZERO, ZERO, part))
            self._lines[1].append((tapes.DOT, 0, *(*node.args, "ones")[:2], ("lost", node), ("sum", node)))
            self._lines[2].append((add, data, ("sum", node), ("lost", node), node, node))
            return stages == {1} and bool(add)
        if (
            not (loop := inner_loop(node.op))
            or {1, 2} <= stages
            or (node.op == "zeta" and node.args[0].value not in range(2, 9))
        ):
            return False
        self._stage[node] = stage = max(stages)
        operands = [self._seen(arg, stage) for arg in node.args]
        self._lines[stage].append((*loop, *[*operands, node, node][:3], node))
        return True

    def _finish(self) -> None:
        """Give each value a register. Those of the middle stage are used again, so that they stay in the cache."""
        lines, registers = [line for stage in self._lines for line in stage], self._registers
        last = {key: place for place, line in enumerate(lines) for key in line[2:]}
        count, kept, spent = len(registers), set(registers), list[int]()
        for place, line in enumerate(lines):
            if (key := line[5]) not in registers:
                is_reused = bool(spent) and self._stage.get(key) == 1
                registers[key], count = spent.pop() if is_reused else count, count + (not is_reused)
            done = (key for key in dict.fromkeys(line[2:]) if last[key] == place and key not in kept)
            spent += [registers[key] for key in done if self._stage.get(key) == 1]
        self.code = np.array([[*line[:2], *map(registers.get, line[2:])] for line in lines], np.intp).reshape(-1, 6)
        self.stops = np.array([*np.cumsum(list(map(len, self._lines))), count], np.intp)
        self._constants = [(self.numbers.ctypes.data + 8 * place, 0, 0) for place in range(len(self.numbers))]

    def inputs(self, values: Sequence[Array]) -> Array:
        """Where the real and any imaginary values of the fixed parts lie. Each is a matrix of doubles whose rows are contiguous."""
        own = [(v.ctypes.data, v.strides[0] * (len(v) > 1), 8 * (v.shape[1] > 1)) for v in values]
        return np.array(own + self._constants, np.intp)
