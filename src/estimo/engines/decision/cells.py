"""Joining and parting the cells of the line."""

from collections.abc import Sequence

import numpy as np

from estimo.engines.decision.cutting import IMPOSSIBLE
from estimo.engines.decision.judges import Cells, Goal
from estimo.engines.decision.roots import root_between
from estimo.engines.quadrature.masses import Masses
from estimo.inputs import Array


def merged(cells: Cells) -> Cells:
    """Without empty cells, and with neighbours of one label joined."""
    low, high, label = (part[cells.high > cells.low] for part in cells)
    starts = np.r_[True, (label[1:] != label[:-1]) | (low[1:] != high[:-1])][: len(low)]
    return Cells(low[starts], high[np.roll(starts, -1)], label[starts])


def shared_out(cells: Cells, chance: float, goal: Goal, each: Sequence[Masses | None], ends: Array) -> Cells:
    """With each tie of a threshold test parted, so that `chance` of it decides 1. `ends` bound the likely values."""
    weights = [(w, masses) for w, masses in zip((goal.false_alarm, goal.miss), each, strict=True) if masses]
    labels, found = np.r_[IMPOSSIBLE, cells.label, IMPOSSIBLE], []

    def place(low: float, high: float, share: float, from_top: bool = False) -> float:
        def weight(a: float, b: float) -> float:
            return sum(w * masses.between(np.array([a]), np.array([b]))[0][0] for w, masses in weights if w)

        low, high = np.clip([low, high], *ends)
        if high - low < 1e-11 * max(abs(low), abs(high)) or not (wanted := share * weight(low, high)):
            return high - share * (high - low) if from_top else low + share * (high - low)
        return root_between(lambda x: (weight(x, high) if from_top else weight(low, x)) - wanted, low, high)

    for low, high, label, before, after in zip(*cells, labels[:-2], labels[2:], strict=True):
        if label != 1:
            found.append((low, high, label))
        elif before == after != IMPOSSIBLE:  # a peak or a valley of the ratio
            outer = (chance if before == 2 else 1 - chance) / 2
            first, last = place(low, high, outer), place(low, high, outer, from_top=True)
            found += [(low, first, before), (first, last, 2 - before), (last, high, after)]
        else:
            rises = before == 0 or after == 2
            cut = place(low, high, chance, from_top=rises)
            found += [(low, cut, 2 - 2 * rises), (cut, high, 2 * rises)]
    return merged(Cells(*map(np.array, zip(*found, strict=True))))
