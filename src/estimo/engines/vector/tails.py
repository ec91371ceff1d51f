"""Whether an expectation exists, judged by following the density far out along each axis."""

from collections.abc import Callable
from typing import TypeAlias

import numpy as np

from estimo.engines.rules import Rule
from estimo.engines.vector.space import Space
from estimo.inputs import Array

Growth: TypeAlias = Callable[[Array, Array], Array]
"""The log of what is averaged, from a part of the target and a typical value of it."""


def order_of(rule: Rule) -> int:
    """That of the moment on which a rule rests, or 0."""
    return {"mean": 1, "sd": 2}.get(rule.kind, 0)


def growth_of(rule: Rule) -> Growth | None:
    """None for a rule that any distribution allows."""
    cost, order = rule.cost, order_of(rule)
    if order:
        return lambda s, typical: order * np.log(np.abs(s - typical))
    if cost is None or cost.kind in ("huber", "hit_or_miss", "cross_entropy"):
        return None
    if cost.kind == "linex":
        return lambda s, typical: np.logaddexp(
            cost.parameter * (typical - s), np.log(np.abs(cost.parameter * (s - typical)))
        )
    if cost.kind == "relative":
        return lambda s, typical: 2 * np.log(np.abs(typical / s))
    return lambda s, typical: log_size(cost(s, typical))


def log_size(values: Array) -> Array:
    """An overflow tells nothing, since the density may fall faster still."""
    return np.where(np.isfinite(values), np.log(np.abs(values)), -np.inf)


class Probes:
    """Lines along every axis through some columns of coordinates. Each method has a verdict for each column."""

    def __init__(self, space: Space, u: Array, pieces: Array) -> None:
        self._space, self._pieces, size = space, pieces, space.size
        is_limited = np.array([step.is_limited for step in space.chart.steps], bool)[:, None]
        is_logarithm = (
            is_limited
            | (space.side[:, pieces] != 0)
            | np.isfinite(space.low[:, pieces])
            | np.isfinite(space.high[:, pieces])
        )
        near, far = (np.where(is_logarithm, 100 * step, 1e30**step * (1 + np.abs(u))) for step in (1, 2))
        distance = np.array([near, -near, far, -far])
        points = u[:, None, None] + distance * np.eye(size)[:, None, :, None]
        values, log = space.at(points.reshape(size, 4 * size, len(pieces)), pieces)
        self._log = log + np.where(is_logarithm, 0, np.log(np.abs(distance))).reshape(4 * size, len(pieces))
        self._far, self._values = space.chart.unknowns.target(values), space.at(u, pieces)[0]

    def diverge(self, growth: Callable[[list[Array]], Array]) -> Array:
        """Whether the integral of a function of the target's parts, given as its log, is infinite along some line."""
        near, far = np.split(self._log + growth(self._far), 2)
        return ((far > near - 1e-6) & np.isfinite(near)).any(axis=0)

    def _reach_zero(self, name: str) -> Array:
        """Whether there is still mass when one unknown is put to 0."""
        space, value = self._space, self._values[name]
        moved, log = space.at(space.enter({**self._values, name: 0 * value}, self._pieces), self._pieces)
        return (np.abs(moved[name]) <= 1e-9 * np.abs(value)) & (log > -np.inf)

    def rule_out(self, rule: Rule, part: int) -> Array:
        """Whether what a rule averages over one part of the target has no mean."""
        chart = self._space.chart
        if not (growth := growth_of(rule)) or (name := chart.unknowns.parts[part]) not in chart.free:
            return np.zeros(len(self._pieces), bool)
        typical = chart.unknowns.target(self._values)[part]
        found = self.diverge(lambda parts: growth(parts[part], typical))
        return found | self._reach_zero(name) if rule.cost and rule.cost.kind == "relative" else found
