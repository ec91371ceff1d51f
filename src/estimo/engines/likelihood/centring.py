"""A line a + b*t[k] whose abscissae lie far from 0, as time stamps do, is fitted about their mean.

The slope may be any function of the other unknowns, as the 2*pi/T of a period is.
"""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from estimo.engines.likelihood.tape import Data, Tape
from estimo.inputs import Array
from estimo.models.calculus import derivative
from estimo.models.expression import ZERO, Expr, Table, nodes, rewrite, symbol

_FAR = 100
"""Standard deviations."""


class Centred(NamedTuple):
    log: Expr
    """With such lists centred."""
    tape: Tape
    """What that adds to each unknown, and then the slopes of those by each. They hold no intercept."""

    def shifts(self, data: Data, point: Array) -> tuple[Array, Array]:
        table, size = self.tape.table(data, np.arange(len(point)), point), point.shape[1]
        return table[:, :size], table[:, size:].reshape(-1, size, size)


def centred(log: Expr, unknowns: Sequence[str]) -> Centred | None:
    shifts, changes = dict.fromkeys(unknowns, ZERO), {}
    for node in nodes([log]):
        is_list = node.op == "take" and node.symbols.isdisjoint(unknowns) and node.value.entries.dtype.kind == "f"
        is_far = is_list and abs(mean := node.value.entries.mean()) > _FAR * node.value.entries.std()
        if is_far and (found := _absorbed(log, node, unknowns)):
            shifts[found[0]] += float(mean) * found[1]
            changes[node] = Expr("take", node.args, Table(node.value.entries - mean))
    if not changes:
        return None
    slopes = [slope for shift in shifts.values() for name in unknowns if (slope := derivative(shift, name))]
    if len(slopes) < len(unknowns) ** 2 or any(shifts[name] is not ZERO for s in shifts.values() for name in s.symbols):
        return None
    return Centred(rewrite(log, changes.get), Tape([*shifts.values(), *slopes], unknowns))


def _absorbed(log: Expr, abscissa: Expr, unknowns: Sequence[str]) -> tuple[str, Expr] | None:
    """An intercept that can make up for a shift of the list, and by how much for each unit of it."""
    named = rewrite(log, {abscissa: symbol("#t")}.get)
    for line in (node for node in nodes([named]) if node.op == "add" and "#t" in node.symbols):
        rest, rate = rewrite(named, {line: symbol("#line")}.get), derivative(line, "#t")
        if "#t" in rest.symbols or not (rate and rate.symbols and rate.symbols <= {*unknowns}):
            continue
        for name in unknowns:
            if name not in rest.symbols and (unit := derivative(line, name)) and unit.is_number and unit is not ZERO:
                return name, rate / unit
    return None
