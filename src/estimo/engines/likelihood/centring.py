"""A line a + b*t[k] whose abscissae lie far from 0, as time stamps do, is fitted about their mean."""

from collections.abc import Sequence

import numpy as np

from estimo.inputs import Array
from estimo.models.calculus import derivative
from estimo.models.expression import ZERO, Expr, nodes, rewrite, symbol

_FAR = 100
"""Standard deviations."""


def centred(log: Expr, unknowns: Sequence[str]) -> tuple[Expr, Array] | None:
    """The log density with such lists centred, and the matrix that takes its unknowns back to the original ones."""
    back, changes = np.eye(len(unknowns)), {}
    for node in nodes([log]):
        is_list = node.op == "take" and node.symbols.isdisjoint(unknowns) and node.value.entries.dtype.kind == "f"
        is_far = is_list and abs(mean := node.value.entries.mean()) > _FAR * node.value.entries.std()
        if is_far and (shift := _absorbed(log, node, unknowns)):
            intercept, slope, ratio = shift
            back[intercept, slope] -= ratio * mean
            changes[node] = node - mean
    return (rewrite(log, changes.get), back) if changes else None


def _absorbed(log: Expr, abscissa: Expr, unknowns: Sequence[str]) -> tuple[int, int, float] | None:
    """The places of an intercept that can make up for a shift of the list and of the slope, and their ratio."""
    named = rewrite(log, {abscissa: symbol("#t")}.get)
    lines = [node for node in nodes([named]) if node.op == "add" and any("#t" in term.symbols for term in node.args)]
    line = min(lines, key=lambda node: node.size, default=ZERO)
    rest, rate = rewrite(named, {line: symbol("#line")}.get), derivative(line, "#t") or ZERO
    if "#t" in rest.symbols or len(rate.symbols) != 1 or (slope := min(rate.symbols)) not in unknowns:
        return None
    factor = derivative(rate, slope)
    for place, name in enumerate(unknowns):
        unit = derivative(line, name)
        if name not in rest.symbols and unit and unit.is_number and unit is not ZERO and factor and factor.is_number:
            return place, unknowns.index(slope), factor.value / unit.value
    return None
