"""The densities p^(1 - s) q^s between and beyond two hypotheses. Their draws fall where the rare errors happen."""

from abc import ABC, abstractmethod
from collections.abc import Callable
from functools import cached_property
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
    def __init__(self, ahead: int) -> None:
        """`ahead` is how many steps of a bisection one call of `log_mass` should serve."""
        self._ahead, self._known = ahead, dict[float, tuple[float, float, Array]]()
        self._samplers: dict[float, Sampler] = {}

    @abstractmethod
    def log_mass(self, s: Array) -> Array:
        """The logarithm of each one's integral, which is not finite if it has none."""

    @abstractmethod
    def _sampler(self, s: float) -> Sampler: ...

    def sampler(self, s: float) -> Sampler:
        if s not in self._samplers:
            self._samplers[s] = self._sampler(s)
        return self._samplers[s]

    @cached_property
    def is_whole(self) -> bool:
        """Whether they reach all that either hypothesis does."""
        return bool(self.log_mass(np.array([0.0, 1.0])).min() > -1e-9)

    def _halfway(self, low: float, high: float) -> tuple[float, float, Array]:
        """The s in the middle of a bracket, a small step, and the log masses a step before it, at it and after it."""
        if (middle := (low + high) / 2) not in self._known:
            places = np.linspace(low, high, 2**self._ahead + 1)[1:-1].tolist()
            s = np.array([0.5 + sinh(place) for place in places])
            steps = 1e-3 * np.maximum(np.abs(s), 1)
            logs = self.log_mass((s[:, None] + np.outer(steps, [-1, 0, 1])).ravel()).reshape(-1, 3)
            self._known.update(zip(places, zip(s.tolist(), steps.tolist(), logs, strict=True), strict=True))
        return self._known[middle]

    def aimed(self, aim: Aim) -> tuple[float, float] | None:
        """The s whose draws centre on a point of interest, or come as near to it as any do, with its log mass."""
        low, high, found = -9.0, 9.0, None
        for _ in range(24):
            middle, (s, step, (before, here, after)) = (low + high) / 2, self._halfway(low, high)
            if not np.isfinite(before + here + after):
                low, high = (low, middle) if middle > 0 else (middle, high)
                continue
            level, sd = (after - before) / (2 * step), sqrt(max(before + after - 2 * here, 0)) / step
            # Bahadur and Rao's approximation to each tail.
            pfa, pm = (
                exp(min(here - power * level, 0)) * special.erfcx(abs(power) * sd / sqrt(2)) / 2 for power in (s, s - 1)
            )
            is_short = aim(level, pfa if s > 0 else 1 - pfa, pm if s < 1 else 1 - pm) > 0
            found, (low, high) = (s, here), (middle, high) if is_short else (low, middle)
            if (high - low) * max(abs(s), 1) * sd < 0.2 and high - low < 0.5:
                break
        return found


class _OfGaussians(Tilts):
    def __init__(self, first: GaussianSource, second: GaussianSource) -> None:
        super().__init__(1)
        self._modes = Modes(first, second)

    def _law(self, s: Array | float) -> tuple[Array, Array]:
        precision = 1 - s + s / self._modes.sd**2
        return s * self._modes.shift / self._modes.sd**2 / precision, precision

    def log_mass(self, s: Array) -> Array:
        mean, precision = self._law(s := s[:, None])
        return (
            -((1 - s) * self._modes.shift * mean + np.log(precision) + 2 * s * np.log(self._modes.sd)).sum(axis=1) / 2
        )

    def _sampler(self, s: float) -> Sampler:
        mean, precision = (part[:, None] for part in self._law(s))
        return lambda count, rng: self._modes.observations(
            mean + rng.standard_normal((len(mean), count)) / precision**0.5
        )


class _OfParts(Tilts):
    def __init__(self, pairs: Pairs) -> None:
        self._parts = [(_between(a.log, b.log), a.size, a.discrete) for a, b in pairs]
        # A few integrals take hardly longer than one.
        super().__init__(1 if any("k" in log.symbols for log, _, _ in self._parts) else 4)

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

    def _sampler(self, s: float) -> Sampler:
        laws = [(Distribution(density), repeats) for density, repeats in self._densities(np.array([s]))]
        kinds = [(law.sampler(row), repeats) for law, repeats in laws for row in range(law.count)]

        def draw(count: int, rng: np.random.Generator) -> Array:
            """Levels in order are looked up so much faster that it pays to shuffle the values afterwards."""
            drawn = (rng.permutation(quantile(np.sort(rng.random(count * repeats)))) for quantile, repeats in kinds)
            return np.hstack([values.reshape(count, -1) for values in drawn])

        return draw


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
