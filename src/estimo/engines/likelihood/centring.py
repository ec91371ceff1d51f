"""A line whose abscissae lie far from 0, as time stamps do, is fitted about their mean.

An intercept or a phase makes up for the move, or else the two amplitudes of a sinusoid do.
"""

from collections.abc import Collection, Iterator, Sequence
from itertools import permutations, product
from typing import NamedTuple

import numpy as np

from estimo.engines.likelihood.forms import angle_of, is_multiple
from estimo.engines.likelihood.region import Region
from estimo.engines.likelihood.tape import Tape
from estimo.models.calculus import derivative
from estimo.models.expression import INDEX, ZERO, Expr, apply, nodes, rewrite, substitute, symbol, terms_of, total
from estimo.models.programs import evaluate
from estimo.models.records import separate

_FAR = 100
"""Standard deviations."""
_LEAST_LENGTH = 100
"""Taken for an abscissa that reads no list."""

Move = tuple[Expr, dict[str, Expr], dict[str, Expr]]
"""A log density in new unknowns, those that differ in terms of the old ones, and the reverse."""


class Centred(NamedTuple):
    log: Expr
    inward: Tape
    """Its unknowns, from the original ones."""
    outward: Tape
    slopes: Tape
    """Of each original unknown by each new one."""


def centred(log: Expr, region: Region, discrete: Collection[str]) -> Centred | None:
    """The same problem with one such line centred. Others may be left."""
    unknowns = region.unknowns
    for moved, *changes in _moves(log, region, [name for name in unknowns if name not in discrete]):
        inward, outward = ([change.get(name, symbol(name)) for name in unknowns] for change in changes)
        slopes = [slope for value in outward for name in unknowns if (slope := derivative(value, name))]
        if len(slopes) == len(unknowns) ** 2:
            return Centred(moved, *(Tape(outputs, unknowns) for outputs in (inward, outward, slopes)))
    return None


def _moves(log: Expr, region: Region, free: Sequence[str]) -> Iterator[Move]:
    for node in nodes([log]):
        if node.op == "add" and (parts := _about_the_mean(node, region.unknowns)):
            for name in free:
                loose = region.without_turn(log, name)
                unit = derivative(node, name) if name in _confined(loose, node, [name]) - parts[1].symbols else None
                if unit and unit.is_number and unit is not ZERO and (shift := _real(parts[1] / unit)):
                    own = symbol(name)
                    yield rewrite(loose, {node: parts[0]}.get), {name: own + shift}, {name: own - shift}
        elif node.op in ("cos", "exp") and angle_of(node) and (parts := _about_the_mean(node.args[0], region.unknowns)):
            yield from _rotations(log, node, *parts, free)


def _about_the_mean(line: Expr, unknowns: Sequence[str]) -> tuple[Expr, Expr] | None:
    """The line with its far abscissae centred, and what that takes from it."""
    kept, taken = list[Expr](), list[Expr]()
    for term in terms_of(line):
        rate, abscissa = separate(term)
        if abscissa.symbols == {INDEX} and rate.symbols and rate.symbols <= {*unknowns} and (mean := _far(abscissa)):
            if any(part.indexed and separate(part)[1].op not in ("take", "symbol") for part in terms_of(abscissa)):
                return None  # a square has lost its digits already, which centring would hide
            term = rate * (abscissa - mean)
            taken.append(rate * mean)
        kept.append(term)
    # As in w*t[k] - w*t0, an origin may be a term of its own.
    origins = [term for term in kept if term.symbols <= total(taken).symbols]
    return (total(term for term in kept if term not in origins), total(taken + origins)) if taken else None


def _far(abscissa: Expr) -> float:
    """Its mean if that is far from 0, and else 0."""
    lengths = (len(node.value.entries) for node in nodes([abscissa]) if node.op == "take")
    values = evaluate(substitute(abscissa, {INDEX: symbol("k")}), k=np.arange(min(lengths, default=_LEAST_LENGTH)))
    if np.iscomplexobj(values) or not (values := values[np.isfinite(values)]).any():
        return 0.0
    mean = float(values.mean())
    return mean if 0 < (values / mean).std() < 1 / _FAR else 0.0


def _confined(log: Expr, part: Expr, names: Sequence[str]) -> set[str]:
    """Those of the names that occur nowhere but in this part."""
    return {*names} - rewrite(log, {part: symbol("#part")}.get).symbols


def _real(shift: Expr) -> Expr | None:
    """Under a complex exponential, a shift is real only once its factors of 1j cancel."""
    value = evaluate(shift, **{name: np.sqrt(place + 2.0) for place, name in enumerate(sorted(shift.symbols))})
    return None if np.imag(value) else apply("re", shift) if np.iscomplexobj(value) else shift


def _rotations(log: Expr, wave: Expr, line: Expr, shift: Expr, free: Sequence[str]) -> Iterator[Move]:
    """For the a and b of a*cos(u) + b*sin(u), or of (a + 1j*b)*exp(u)."""
    (old,), is_cosine = wave.args, wave.op == "cos"
    twin = apply("sin", old) if is_cosine else 1j * wave
    if not (turn := _real(shift if is_cosine else 1j * shift)):
        return
    for part in (node for node in nodes([log]) if node.op in ("add", "mul") and wave in nodes([node])):
        for (a, b), sign in product(permutations(sorted(_confined(log, part, free) - old.symbols), 2), (1, -1)):
            first, second = derivative(part, a), derivative(part, b)
            is_pair = first and rewrite(first, {wave: sign * twin}.get) is second and is_multiple(first, [wave], {a, b})
            if is_pair and old not in nodes([substitute(part, {a: ZERO, b: ZERO})]):
                x, y, cos, sin = symbol(a), symbol(b), apply("cos", turn), sign * apply("sin", turn)
                inward, outward = ({a: x * cos + y * by, b: y * cos - x * by} for by in (sin, -sin))
                yield rewrite(log, {part: rewrite(part, {old: line}.get)}.get), inward, outward
