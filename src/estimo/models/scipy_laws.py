"""SciPy's distributions."""

from collections.abc import Callable
from functools import cached_property
from typing import Any

import numpy as np

from estimo.inputs import Array
from estimo.models.distributions import Named
from estimo.models.expression import symbol
from estimo.models.programs import evaluate

_UNDERFLOWING: dict[str | None, Callable[..., tuple[str, Any, tuple[Any, Any]]]] = {
    "laplace": lambda loc=0.0, scale=1.0: ("Laplace", 0.0, (loc, scale)),
    "rice": lambda b, loc=0.0, scale=1.0: ("Rice", loc, (b * scale, scale)),
}
"""SciPy takes the logarithm of these densities after they have underflowed, so ours stand in."""


class ScipyLaw:
    """One face for SciPy's frozen distributions and its newer random variables."""

    def __init__(self, law: Any) -> None:
        self._law, self._is_classic = law, hasattr(law, "ppf")
        self.support, self.mean, self.quantile = law.support, law.mean, law.ppf if self._is_classic else law.icdf

    @cached_property
    def discrete(self) -> bool:
        if self._is_classic:
            return hasattr(getattr(self._law, "dist", self._law), "logpmf")
        return hasattr(self._law, "pmf") and bool(np.any(self._law.pmf(self._law.median()) > 0))

    def log(self, x: Array, discrete: bool) -> Array:
        name = getattr(getattr(self._law, "dist", self._law), "name", None)
        if name in _UNDERFLOWING:
            family, shift, arguments = _UNDERFLOWING[name](
                *getattr(self._law, "args", ()), **getattr(self._law, "kwds", {})
            )
            log_density = Named(family, (symbol("a"), symbol("b"))).log_density(symbol("x"), observed=True)
            return np.fmax(evaluate(log_density, x=x - shift, a=arguments[0], b=arguments[1]), -np.inf)
        log = self._law.logpmf(x) if discrete else self._law.logpdf(x)
        if discrete or not (log == -np.inf).any():
            return log
        # A zero inside an unbounded support is an underflow. As NaN, it is refused if the mass runs into it.
        low, high = self.support()
        return np.where((log == -np.inf) & (x > low) & (x < high) & np.isinf(high - low), np.nan, log)

    def draw(self, rng: np.random.Generator, shape: tuple[int, ...]) -> Array:
        if self._is_classic:
            return self._law.rvs(size=shape, random_state=rng)
        return self._law.sample(shape[: len(shape) - np.ndim(self.support()[0])], rng=rng)

    @property
    def components(self) -> list["ScipyLaw"]:
        return [ScipyLaw(law) for law in getattr(self._law, "components", [self._law])]
