"""Expressions as instructions for the interpreter of `kernels/tapes.py`, which spares a call of NumPy for each step."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from estimo.engines.loops import in_plain_terms, inner_loop, real_parts
from estimo.inputs import Array
from estimo.kernels import tapes
from estimo.models.expression import ZERO, Expr, nodes

Kinds = tuple[tuple[bool, bool], ...]


class Assembly:
    """The outputs are single numbers or, if they are `wide`, have a value for each element.

    `kinds` says of each of the `fixed` parts whether it has, and whether it is complex. `code` is None if the
    interpreter lacks something.
    """

    def __init__(
        self, outputs: Sequence[Expr], fixed: Sequence[Expr], kinds: Kinds, unknowns: Sequence[Expr], wide: bool
    ) -> None:
        parts, inputs = {node: (node, ZERO) for node in unknowns}, dict[Expr, int]()
        for node, (is_wide, is_complex) in zip(fixed, kinds, strict=True):
            parts[node] = Expr("re", (node,)), Expr("im", (node,)) if is_complex else ZERO
            inputs |= dict.fromkeys(parts[node][: 1 + is_complex], int(is_wide))
        for node in nodes(outputs, lambda node: node not in parts):
            if node not in parts:
                parts[node] = real_parts(node, [parts[arg] for arg in node.args])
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
        is_odd_zeta = node.op == "zeta" and node.args[0].value not in range(2, 9)
        loop = (tapes.EXP, 0) if node.op == "exp" else inner_loop(node.op)
        if not loop or {1, 2} <= stages or is_odd_zeta:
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
        self._constants = [n for place in range(len(self.numbers)) for n in (self.numbers[place:].ctypes.data, 0, 0)]

    def inputs(self, values: Sequence[Array]) -> Array:
        """Where the real and any imaginary values of the fixed parts lie. Each is a matrix with contiguous rows."""
        own = [n for v in values for n in (v.ctypes.data, v.strides[0] * (len(v) > 1), 8 * (v.shape[1] > 1))]
        return np.array(own + self._constants, np.intp).reshape(-1, 3)
