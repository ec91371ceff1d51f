"""Parts of a model that can trade places, such as a mixture's components, and a fixed order for them."""

from collections.abc import Iterator, Sequence
from itertools import combinations
from typing import NamedTuple

import numpy as np

from estimo.engines.likelihood.jobs import Job
from estimo.engines.likelihood.surface import Summits, Surface
from estimo.engines.likelihood.tape import Tape
from estimo.models.calculus import coefficients
from estimo.models.expression import ONE, Expr, nodes, substitute, symbol, terms_of


class Swap(NamedTuple):
    image: Tape
    """The unknowns once the two parts have traded places."""
    keys: list[tuple[int, int]]
    """The places of the pairs of unknowns by which the parts are told apart."""


def swaps_of(body: Expr, unknowns: Sequence[str]) -> list[Swap]:
    found = []
    for parts in _alternatives(body, unknowns):
        for (a, weight_a), (b, weight_b) in combinations(parts, 2):
            own_a, own_b = _own(a, b, unknowns), _own(b, a, unknowns)
            pairs = list(zip(own_a, own_b, strict=False))
            if len(own_a) != len(own_b) or substitute(a, {old: symbol(new) for old, new in pairs}) is not b:
                continue
            image = {old: symbol(new) for pair in pairs for old, new in (pair, pair[::-1])}
            image |= {w.value: other for w, other in ((weight_a, weight_b), (weight_b, weight_a)) if w.op == "symbol"}
            keys = [(unknowns.index(x), unknowns.index(y)) for x, y in pairs if not coefficients(a, x, 1)]
            if keys:
                found.append(Swap(Tape([image.get(name, symbol(name)) for name in unknowns], unknowns), keys))
    return found


def _alternatives(body: Expr, unknowns: Sequence[str]) -> Iterator[list[tuple[Expr, Expr]]]:
    """The terms of each sum, with their weights."""
    for node in nodes([body], lambda node: len(node.symbols.intersection(unknowns)) > 1):
        if node.op == "logsum":
            yield list(zip(node.args[::2], node.args[1::2], strict=True))
        elif node.op == "add":
            yield [(term, ONE) for term in terms_of(node) if not term.symbols.isdisjoint(unknowns)]


def _own(part: Expr, other: Expr, unknowns: Sequence[str]) -> list[str]:
    names = (node.value for node in nodes([part]) if node.op == "symbol")
    return [name for name in names if name in unknowns and name not in other.symbols]


def put_in_order(swaps: list[Swap], surface: Surface, found: Summits, job: Job) -> None:
    """Parts are ordered as the start has them, or else by their first unknown that is not an amplitude."""
    for image, keys in swaps * len(swaps[:3]):
        first, second = np.array(keys).T
        now, wanted = (np.sign(point[:, second] - point[:, first]) for point in (found.point, job.start))
        is_told = np.abs(wanted) > 0
        is_wrong = np.where(is_told.any(axis=1), (~is_told | (now != wanted)).all(axis=1), now[:, 0] < 0)
        if (rows := np.flatnonzero(is_wrong & found.is_found)).size:
            trial = image.table(surface.data, rows, found.point[rows])
            level = surface.heights(rows, found.point[rows]) - 30 * found.noise[rows] - 1e-9
            is_same = (surface.heights(rows, trial) >= level) & (
                (trial >= job.low[rows]) & (trial <= job.high[rows])
            ).all(axis=1)
            found.point[rows[is_same]] = trial[is_same]
