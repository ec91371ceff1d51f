"""The stretches of the line in which a rule does one thing."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from estimo.detect.decider import Decider, blended
from estimo.engines.decision.cutting import IMPOSSIBLE
from estimo.inputs import Array

Interval = tuple[float, float]


class Zone(NamedTuple):
    low: float
    high: float
    odds: Array
    """Of each decision."""
    is_counted: bool
    """Whether it holds integers, of which its ends are two."""

    @property
    def decision(self) -> int | None:
        return int(self.odds.argmax()) if self.odds.max() > 1 - 1e-14 else None


def zones(deciders: Sequence[tuple[float, Decider]]) -> list[Zone]:
    """In order. Values that no hypothesis gives are in none, and one with a probability may be a zone by itself."""
    first = deciders[0][1]
    edges = np.unique(np.concatenate([end for _, decider in deciders for end in decider.cells[:2]]))

    def labels(decider: Decider) -> Array:
        return decider.cells.label[np.searchsorted(decider.cells.low, edges[:-1], "right") - 1]

    odds = blended(deciders, lambda one: one.policy.table[labels(one)])
    is_counted = not first.rivals.sources[0].is_continuous and first.line.discrete
    found: list[Zone] = []
    for low, high, label, chances in zip(edges[:-1].tolist(), edges[1:].tolist(), labels(first), odds, strict=True):
        if label != IMPOSSIBLE:
            joins = bool(found) and found[-1].high == low and np.array_equal(found[-1].odds, chances)
            found.append(Zone(found.pop().low if joins else low, high, chances, is_counted))
    if is_counted:
        return [zone._replace(low=zone.low + 0.5, high=zone.high - 0.5) for zone in found]
    at_points = blended(deciders, lambda one: one.policy.table[one.point_labels[1]])
    alone: list[Zone] = []
    for point, chances in zip(first.point_labels[0].tolist(), at_points, strict=True):
        if not any(zone.low <= point <= zone.high and np.array_equal(zone.odds, chances) for zone in found):
            joins = bool(alone) and not found and np.array_equal(alone[-1].odds, chances)
            alone.append(Zone(alone.pop().low if joins else point, point, chances, False))
    return sorted(found + alone, key=lambda zone: zone[:2])
