"""A local search over orders and delays, with every candidate judged on the same rows."""

from collections.abc import Callable, Iterator
from functools import partial
from math import exp, log
from typing import Any

import numpy as np

from estimo.inputs import Array
from estimo.sysid.candidates import Candidate
from estimo.sysid.criterion import Criterion
from estimo.sysid.delays import Survey
from estimo.sysid.descent import ROUGH, descend
from estimo.sysid.orders import Layout, Orders, layout_of
from estimo.sysid.records import Record
from estimo.sysid.starts import Starts

_HIGHEST_ORDER, _SLIDING_ORDER = 12, 3
# A neighbour whose BIC cannot come this near is not fitted to the end.
_SLACK = 3.0
# Steps in (nc, nd); in the plant's (poles, nb, nk), where the poles are na or nf; and in both.
_NOISE_MOVES = [(0, 1), (1, 0), (0, -1), (-1, 0), (1, 1), (-1, -1), (1, -1), (-1, 1)]
_PLANT_STEPS = [(0, 1, 0), (0, 1, -1), (0, 0, 1), (1, 0, 0), (1, 1, 0)]
_PLANT_MOVES = [(sign * poles, sign * nb, sign * nk) for poles, nb, nk in _PLANT_STEPS for sign in (1, -1)]
_JOINT_MOVES = [((1, 1, 0), (1, 0)), ((-1, -1, 0), (-1, 0)), ((-1, -1, 0), (0, 1)), ((1, 1, 0), (0, -1))]


class Explorer:
    """Two families are searched: a plant that shares its poles with the noise (A), and one that has its own (F)."""

    def __init__(self, record: Record, found: Survey, given: dict[str, Any]) -> None:
        self._record, self._survey, self._given = record, found, given
        self._highest, arx = min(found.order, _HIGHEST_ORDER), found.arx
        beyond = max(arx.nk, default=0) + min(self._highest + 2, found.lead)
        self._first = max(self._as_given(arx).first_row, arx.first_row, beyond)
        earliest = tuple(min(nk, max(nk - 2, least)) for nk, least in zip(arx.nk, found.least_delays, strict=True))
        self._starts = Starts(record, arx.but(na=0, nb=(1,) * record.inputs, nk=earliest), max(found.lead, 2))
        # C starts from rest in each experiment, and the small bias of that adds up.
        self._has_short_experiments = len(record.bounds) > max(record.samples**0.5 / 8, 2)
        self.fitted: dict[Orders, Candidate | None] = {}

    def _as_given(self, orders: Orders) -> Orders:
        return orders.but(**self._given)

    def _is_allowed(self, orders: Orders) -> bool:
        free = {name: value for name, value in vars(orders).items() if name not in self._given}
        return (
            orders == self._as_given(orders)
            and min([orders.na, orders.nc, orders.nd, *orders.nf, *(nb - 1 for nb in orders.nb)]) >= 0
            and ("nk" not in free or all(map(int.__ge__, orders.nk, self._survey.least_delays)))
            and max([free.get("nc", 0), free.get("nd", 0), *free.get("nf", ())]) <= self._highest
            and orders.first_row <= self._first
            and not (free.get("nc") and self._has_short_experiments)
            and not (orders.na and any(orders.nf))
            and not (orders.nd and not orders.nb and "nd" in free)
            and orders.count + self._record.offset > 0
        )

    def fit(self, orders: Orders, near: Candidate | None = None) -> Candidate | None:
        """The best of the descents from a neighbour's parameters and from a fresh start."""
        if orders in self.fitted or not self._is_allowed(orders):
            return self.fitted.get(orders)
        layout = layout_of(orders, 1, self._record.offset)
        criterion, best = Criterion(self._record, layout, self._first), None
        states = criterion.unknowns - layout.size
        if criterion.rows > 2 * layout.size + 8 * states:
            # Initial states do not grow more certain with the record. They cost 2, and each experiment's first about 1.
            by_chance = 2 * states - max(len(criterion.bounds) - states**0.5, 0) * bool(states)
            effort, penalty = ROUGH, log(criterion.rows) * layout.size + by_chance
            if near:
                # The correction for the start, which comes later, can take some more from the cost.
                ceiling = criterion.rows * exp((near.bic - penalty + _SLACK * (1 + orders.nc)) / criterion.rows)
                effort = ROUGH._replace(ceiling=ceiling)
                best = descend(criterion, self._carried(near, layout), effort)
            if not (best and near and (orders.is_linear or _adds_one(near.orders, orders))):
                fresh = descend(criterion, next(self._starts(layout)), effort, best)
                best = fresh if fresh and (not best or fresh.cost < best.cost) else best
        self.fitted[orders] = None
        if best and best.local.inverse.diagonal().all() and not (best.on_boundary and any(orders.nf)):
            saved, added = criterion.start_correction(best.params)
            bic = criterion.rows * log(max((best.cost - saved) / criterion.rows, self._floor)) + added + penalty
            self.fitted[orders] = Candidate(orders, best.params, bic)
        return self.fitted[orders]

    @property
    def _floor(self) -> float:
        return float(10 * self._record.resolution[0] / self._record.frame[1][0]) ** 2

    def _carried(self, near: Candidate, layout: Layout) -> Array:
        """A neighbour's parameters, with zeros for those that it lacks."""
        assert near.params is not None
        known = dict(zip(layout_of(near.orders, 1, layout.offset).keys, near.params.tolist(), strict=True))
        return np.array([known.get(key, 0.0) for key in layout.keys])

    @property
    def _leader(self) -> Candidate | None:
        return min(filter(None, self.fitted.values()), key=_bic, default=None)

    def _ladder(self, separate: bool, slides: bool) -> Candidate | None:
        """The best of a family's models with all orders alike."""
        best, misses = None, 0
        delays = (self._leader.orders if self._leader else self._survey.arx).nk
        for n in range(1, self._highest + 1):
            each, none = (n,) * len(delays), (0,) * len(delays)
            orders = (
                Orders(0, each, delays, each, min(n, 2), min(n, 2)) if separate else Orders(n, each, delays, none, n)
            )
            if self._has_short_experiments:
                orders = orders.but(nc=0, nd=min(n, 2))
            found = self.fit(self._as_given(orders), best)
            # An input of few frequencies lets a long model fit at any delay. A short one fits only near its own.
            if found and slides and n <= _SLIDING_ORDER:
                found = self._climb(found, self._other_delays)
            if found and (not best or found.bic < best.bic):
                best, misses = found, 0
                delays = found.orders.nk if found is self._leader else delays
            elif (misses := misses + 1) == 2:
                break
        return best

    def _other_delays(self, orders: Orders) -> Iterator[Orders]:
        for i, (nk, least) in enumerate(zip(orders.nk, self._survey.least_delays, strict=True)):
            yield from (
                orders.but(nk=(*orders.nk[:i], other, *orders.nk[i + 1 :])) for other in (nk - 1, nk + 1, max(least, 1))
            )

    def _climb(self, here: Candidate, moves: Callable[[Orders], Iterator[Orders]]) -> Candidate:
        while True:
            around = filter(None, (self.fit(orders, here) for orders in moves(here.orders)))
            if (there := min(around, key=_bic, default=here)).bic >= here.bic:
                return here
            here = there

    def explore(self) -> list[Candidate]:
        """Every candidate that was fitted, the lowest BIC first."""
        arx = self.fit(self._as_given(self._survey.arx))
        families = [True] * (bool(self._record.inputs) and not self._given.get("na"))
        families += [False] * (not any(self._given.get("nf", ())))
        for separate in families:
            seeds = [
                self._ladder(separate, separate == families[0]),
                arx if arx and not (separate and arx.orders.na) else None,
            ]
            if seed := min(filter(None, seeds), key=_bic, default=None):
                self._climb(seed, partial(_neighbours, separate=separate))
        if best := self._leader:
            for orders in _in_other_family(best.orders):
                if (found := self.fit(orders)) and found.bic < best.bic + 2 * log(self._record.samples):
                    self._climb(found, partial(_neighbours, separate=not orders.na))
        return sorted(filter(None, self.fitted.values()), key=_bic)


def _bic(candidate: Candidate) -> float:
    return candidate.bic


def _adds_one(smaller: Orders, larger: Orders) -> bool:
    return larger.count == smaller.count + 1 and larger.nd >= smaller.nd


def _neighbours(orders: Orders, separate: bool) -> Iterator[Orders]:
    def moved(plant: tuple[int, int, int], noise: tuple[int, int], inputs: range) -> Orders:
        def each(values: tuple[int, ...], step: int) -> tuple[int, ...]:
            return tuple(value + step * (i in inputs) for i, value in enumerate(values))

        poles, nb, nk = plant
        na, nf = (0, each(orders.nf, poles)) if separate else (orders.na + poles, orders.nf)
        return Orders(na, each(orders.nb, nb), each(orders.nk, nk), nf, orders.nc + noise[0], orders.nd + noise[1])

    every = range(len(orders.nb))
    yield from (moved((0, 0, 0), noise, every) for noise in _NOISE_MOVES)
    yield from (orders.but(nc=nc, nd=nd) for nc, nd in ((0, 0), (0, 1), (1, 0)) if orders.nc and orders.nd)
    for inputs in [range(i, i + 1) for i in every] + [every]:
        yield from (moved(plant, (0, 0), inputs) for plant in _PLANT_MOVES)
    yield from (moved(*move, every) for move in _JOINT_MOVES)


def _in_other_family(orders: Orders) -> Iterator[Orders]:
    """The same plant, with the noise models that its own would become if the plant's poles cancelled or not."""
    if not orders.nb:
        return
    if orders.na:
        separate = orders.but(na=0, nf=(orders.na,) * len(orders.nb))
        yield separate.but(nc=max(orders.nc - orders.na, 0))
        yield separate.but(nd=orders.nd + orders.na)
    else:
        shared = orders.but(na=max(orders.nf), nf=(0,) * len(orders.nb))
        yield shared.but(nd=max(orders.nd - shared.na, 0))
        yield shared.but(nc=orders.nc + shared.na)
