"""The densities p^(1 - s) q^s between and beyond two hypotheses. Their draws fall where the rare errors happen."""

from abc import ABC, abstractmethod
from collections.abc import Callable
from math import exp, sinh, sqrt

import numpy as np

from estimo.engines.decision.modes import Modes, share_support
from estimo.engines.decision.normals import GaussianSource
from estimo.engines.decision.rivals import Rivals
from estimo.engines.decision.sums import Pairs, paired_parts
from estimo.engines.quadrature.distribution import Distribution
from estimo.engines.quadrature.integrate import integrate
from estimo.engines.quadrature.panels import Crowded
from estimo.engines.symbolic import SymbolicDensity, plan_for
from estimo.inputs import Array
from estimo.lazy import special
from estimo.models.expression import Expr, symbol, terms_of, total
from estimo.models.programs import Scope

Sampler = Callable[[int, np.random.Generator], Array]
Aim = Callable[[float, float, float], float]
"""Of a log-likelihood ratio and rough values of pfa and pm there. It falls through 0 at the point of interest."""
_MOST_KINDS, _MOST_PANELS = 1024, 500


class Tilts(ABC):
    @abstractmethod
    def log_mass(self, s: Array) -> Array:
        """The logarithm of each one's integral, which is not finite if it has none."""

    @abstractmethod
    def sampler(self, s: float) -> Sampler: ...

    def aimed(self, aim: Aim) -> float | None:
        """The s whose draws centre on a point of interest, or come as near to it as any do."""
        low, high, found = -9.0, 9.0, None
        for _ in range(24):
            s = 0.5 + sinh(middle := (low + high) / 2)
            step = 1e-3 * max(abs(s), 1)
            before, here, after = self.log_mass(s + step * np.arange(-1, 2))
            if not np.isfinite(before + here + after):
                low, high = (low, middle) if middle > 0 else (middle, high)
                continue
            level, sd = (after - before) / (2 * step), sqrt(max(before + after - 2 * here, 0)) / step
            # Bahadur and Rao's approximation to each tail.
            pfa, pm = (
                exp(min(here - power * level, 0)) * special.erfcx(abs(power) * sd / sqrt(2)) / 2 for power in (s, s - 1)
            )
            is_short = aim(level, pfa if s > 0 else 1 - pfa, pm if s < 1 else 1 - pm) > 0
            found, (low, high) = s, (middle, high) if is_short else (low, middle)
            if (high - low) * max(abs(s), 1) * sd < 0.2 and high - low < 0.5:
                break
        return found


class _OfGaussians(Tilts):
    def __init__(self, first: GaussianSource, second: GaussianSource) -> None:
        self._modes = Modes(first, second)

    def _law(self, s: Array | float) -> tuple[Array, Array]:
        precision = 1 - s + s / self._modes.sd**2
        return s * self._modes.shift / self._modes.sd**2 / precision, precision

    def log_mass(self, s: Array) -> Array:
        mean, precision = self._law(s := s[:, None])
        return (
            -((1 - s) * self._modes.shift * mean + np.log(precision) + 2 * s * np.log(self._modes.sd)).sum(axis=1) / 2
        )

    def sampler(self, s: float) -> Sampler:
        mean, precision = (part[:, None] for part in self._law(s))
        return lambda count, rng: self._modes.observations(
            mean + rng.standard_normal((len(mean), count)) / precision**0.5
        )


class _OfParts(Tilts):
    def __init__(self, pairs: Pairs) -> None:
        self._parts = [(_between(a.log, b.log), a.size, a.discrete) for a, b in pairs]

    def _densities(self, s: Array) -> list[tuple[SymbolicDensity, int]]:
        """For each part, a row for each s and each kind of element, and the number of elements of a kind."""
        found = []
        for log, size, discrete in self._parts:
            kinds = size if "k" in log.symbols else 1
            values = {"s": np.repeat(s, kinds), "k": np.tile(np.arange(kinds, dtype=float), len(s))}
            scope = Scope(values, np.zeros(len(s) * kinds, np.intp))
            found.append((SymbolicDensity(plan_for(log, "x", discrete), scope), size // kinds))
        return found

    def log_mass(self, s: Array) -> Array:
        result = np.zeros(len(s))
        for density, repeats in self._densities(s):
            density.most_panels = _MOST_PANELS
            try:
                found = integrate(density)
            except Crowded:
                return result + np.inf
            logs = np.where(found.fault == 0, found.log_total + density.log_constant(), np.inf)
            result += repeats * logs.reshape(len(s), -1).sum(axis=1)
        return result

    def sampler(self, s: float) -> Sampler:
        laws = [(Distribution(density), repeats) for density, repeats in self._densities(np.array([s]))]
        kinds = [(law.sampler(row), repeats) for law, repeats in laws for row in range(law.count)]
        return lambda count, rng: np.hstack([quantile(rng.random((count, repeats))) for quantile, repeats in kinds])


def _between(first: Expr, second: Expr) -> Expr:
    """Confined to where both are possible."""
    s = symbol("s")
    pairs = [(power, term) for power, log in ((1 - s, first), (s, second)) for term in terms_of(log)]
    return total(term if term.op in ("guard", "peak") else power * term for power, term in pairs)


def tilts_between(rivals: Rivals, first: int, second: int) -> Tilts | None:
    mine, theirs = rivals.sources[first], rivals.sources[second]
    if isinstance(mine, GaussianSource) and isinstance(theirs, GaussianSource):
        return _OfGaussians(mine, theirs) if share_support(mine, theirs) else None
    pairs = None if rivals.depth else paired_parts(rivals, first, second)
    if not pairs or any(a.size > _MOST_KINDS and "k" in a.log.symbols | b.log.symbols for a, b in pairs):
        return None
    return _OfParts(pairs)
