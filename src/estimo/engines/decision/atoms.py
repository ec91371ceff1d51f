"""A log-likelihood ratio that takes listed values."""

from dataclasses import dataclass

import numpy as np

from estimo.engines.decision.judges import Judge, Tally
from estimo.engines.decision.rivals import Rivals
from estimo.inputs import Array

_MOST_PAIRS, _MOST_PRODUCTS = 2**22, 2**31
_ACCURACY = 1e-11


class TooMany(Exception):
    """The values cannot all be listed."""


@dataclass
class Atoms:
    """Levels in order, which may be infinite, and a row of their probabilities for each hypothesis."""

    levels: Array
    mass: Array
    slack: float
    """How far rounding may have moved a level."""
    floor: float = 0.0
    """Levels that are less likely than this under both hypotheses are left out, of sums too."""
    lost: float = 0.0
    """The probability that was left out."""

    @classmethod
    def of(cls, levels: Array, mass: Array, slack: float, floor: float = 0.0, lost: float = 0.0) -> "Atoms":
        """Levels that differ by rounding alone are merged."""
        is_held = (mass.max(axis=0) > floor) & ~np.isnan(levels)
        held, lost = np.flatnonzero(is_held), lost + float(mass[:, ~is_held].sum())
        order = held[np.argsort(levels[held])]
        starts = np.flatnonzero(np.r_[True, np.diff(levels[order]) > 2 * slack])
        return cls(levels[order[starts]], np.add.reduceat(mass[:, order], starts, axis=1), slack, floor, lost)

    def __add__(self, other: "Atoms") -> "Atoms":
        """The law of an independent sum. Only positive terms are added, so small masses keep their digits."""
        slack, (mine, theirs) = self.slack + other.slack, (np.isfinite(one.levels) for one in (self, other))
        found = self._on_lattice(other, mine, theirs, slack) if min(mine.sum(), theirs.sum()) > 8 else None
        if found is None:
            if mine.sum() * theirs.sum() > _MOST_PAIRS:
                raise TooMany
            products = self.mass[:, mine, None] * other.mass[:, None, theirs]
            found = np.add.outer(self.levels[mine], other.levels[theirs]).ravel(), products.reshape(2, -1)
        # Under each hypothesis, only one of the two infinities is possible.
        certain = self.mass[:, ~mine].sum(axis=1) + self.mass[:, mine].sum(axis=1) * other.mass[:, ~theirs].sum(axis=1)
        return Atoms.of(
            np.r_[found[0], -np.inf, np.inf],
            np.hstack([found[1], np.diag(certain)]),
            slack,
            self.floor,
            self.lost + other.lost,
        )

    def _on_lattice(self, other: "Atoms", mine: Array, theirs: Array, slack: float) -> tuple[Array, Array] | None:
        levels = self.levels[mine], other.levels[theirs]
        span = np.ptp(levels[0])
        step = span / np.round(span / np.diff(levels[0]).min())
        places = [np.round((own - own[0]) / step) for own in levels]
        if places[0][-1] * places[1][-1] > _MOST_PRODUCTS or any(
            np.abs(own - own[0] - step * place).max() > 2 * slack for own, place in zip(levels, places, strict=True)
        ):
            return None
        first, second = (place.astype(np.intp) for place in places)
        pairs = zip(self.mass[:, mine], other.mass[:, theirs], strict=True)
        # The factor keeps products clear of the subnormal numbers, which are slow.
        mass = np.array([np.convolve(np.bincount(first, 1e150 * a), np.bincount(second, 1e150 * b)) for a, b in pairs])
        return levels[0][0] + levels[1][0] + step * np.arange(mass.shape[1]), mass * 1e-300

    def repeated(self, count: int) -> "Atoms":
        if count == 1:
            return self
        half = self.repeated(count // 2)
        return half + half + self if count % 2 else half + half


def sums_around(levels: Array, amounts: Array, low: Array, high: Array) -> Array:
    """The sums of the amounts at sorted levels below, within and above some ranges, as [side, range, row]."""
    first, last = np.searchsorted(levels, low), np.searchsorted(levels, high, "right")
    padded = np.pad(amounts, ((0, 0), (1, 1)))
    below, above = np.cumsum(padded, axis=1)[:, first], np.cumsum(padded[:, ::-1], axis=1)[:, ::-1][:, last + 1]
    within = np.add.reduceat(padded, np.column_stack([first, last]).ravel() + 1, axis=1)[:, ::2] * (first < last)
    return np.array([below.T, within.T, above.T])


class AtomJudge(Judge):
    method = "exact"

    def __init__(self, rivals: Rivals, atoms: Atoms) -> None:
        super().__init__(rivals)
        self.atoms, self.slack = atoms, atoms.slack

    def split(self, levels: Array) -> Tally:
        mass = sums_around(self.atoms.levels, self.atoms.mass, levels - self.slack, levels + self.slack)
        return Tally(
            mass, self.atoms.lost + mass * max(_ACCURACY, float(np.abs(self.atoms.mass.sum(axis=1) - 1).max()))
        )

    def listed(self) -> Judge:
        return self

    def landmarks(self) -> Array:
        finite = self.atoms.levels[np.isfinite(self.atoms.levels)]
        return finite if len(finite) else np.zeros(1)
