"""Places where a density seems to end only because a part of its formula overflows or underflows."""

import numpy as np

from estimo.engines.quadrature.chebyshev import bisect
from estimo.engines.quadrature.density import Density, Points
from estimo.engines.quadrature.panels import NODES, Panels
from estimo.inputs import Array


class Brinks:
    """What lies past one is unknown, so a row that is still high there has no answer."""

    def __init__(self, density: Density) -> None:
        self._density, self._seen = density, list[tuple[Array, ...]]()

    def note(self, panels: Panels, log: Array) -> None:
        """Keep the neighbouring nodes of which just one has a density."""
        if self._density.may_overflow and (is_void := log == -np.inf).any():
            node, which = np.nonzero(is_void[1:] != is_void[:-1])
            low, high = (panels.low[which] + NODES[at, 0] * panels.width[which] for at in (node, node + 1))
            height = np.maximum(log[node, which], log[node + 1, which])
            self._seen.append((panels.row[which], low, high, is_void[node + 1, which], height))

    def rows_above(self, floor: Array) -> Array:
        """The rows whose log density at a brink exceeds their floor."""
        if not self._seen:
            return np.empty(0, np.intp)
        *parts, height = map(np.concatenate, zip(*self._seen, strict=True))
        rows, low, high, is_falling = (part[height > floor[parts[0]]] for part in parts)
        if not rows.size:
            return rows

        def log_at(values: Array) -> Array:
            return (self._density.log(Points.at(rows, values[None])) + np.zeros((1, len(rows))))[0]

        brink = bisect(lambda s: np.isfinite(log_at(s)) != is_falling, low, high)
        outward = np.where(is_falling, 4, -4) * np.abs(np.spacing(brink))
        is_high = log_at(brink - outward) > floor[rows]
        rows, first = np.unique(rows[is_high], return_index=True)
        past = (brink + outward)[is_high][first]
        return rows[[self._overflows(Points.at(rows[[i]], past[None, [i]])) for i in range(len(rows))]]

    def _overflows(self, point: Points) -> bool:
        try:
            with np.errstate(over="raise", under="raise"):
                self._density.log(point)
        except FloatingPointError:
            return True
        return False
