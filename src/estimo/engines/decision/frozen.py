"""A hypothesis that was given as a SciPy distribution."""

from dataclasses import dataclass
from typing import Any

import numpy as np

from estimo.engines.decision.sources import Source
from estimo.engines.decision.spaces import plain_space
from estimo.engines.problems.frozen import Outline
from estimo.engines.quadrature.density import Density, Landmarks, Points
from estimo.errors import ModelError
from estimo.inputs import Array, as_double
from estimo.models.scipy_laws import ScipyLaw


class ScipySource(Source):
    """A distribution of one variable, one with an array of parameters for independent elements, or a multivariate."""

    def __init__(self, frozen: Any) -> None:
        self._frozen, self._outline, self._law = frozen, None, None
        try:
            if hasattr(frozen, "support"):
                self._law = ScipyLaw(frozen)
                middle, self.is_continuous = self._law.quantile(0.5), not self._law.discrete
            else:
                middle, self.is_continuous = np.ravel(frozen.rvs(random_state=0)), hasattr(frozen, "logpdf")
        except (AttributeError, TypeError, ValueError) as error:
            raise ModelError(
                "A hypothesis is model text or a SciPy distribution with its parameters, such as "
                f'"x ~ Normal(0, 1)" or scipy.stats.norm(0, 1), not {type(frozen).__name__}.'
            ) from error
        if np.ndim(middle) > 1 or np.isnan(middle).any():
            raise ModelError("The parameters of a SciPy distribution must be valid, and numbers or vectors.")
        self._shape = np.shape(middle)
        self._outline = None if self._shape else Outline(frozen, "hypothesis")
        self.space = plain_space(self._shape[0] if self._shape else None)
        self.angles = np.full((*self._shape, 1)[0], getattr(getattr(frozen, "dist", None), "name", None) == "vonmises")
        if (
            self._law
            and self._law.discrete
            and np.any(middle % 1)
            and not (self._outline and self._outline.values is not None)
        ):
            raise ModelError("SciPy draws only whole numbers from a law of counts, so its loc must be a whole number.")

    def log(self, rows: Array) -> Array:
        if self._law is None:
            return np.reshape((self._frozen.logpdf if self.is_continuous else self._frozen.logpmf)(rows), len(rows))
        return self.confined(rows, np.fmax(self._law.log(rows, not self.is_continuous), -np.inf).sum(axis=1))

    def exact_parts(self, rows: Array) -> Any:
        return 0 if self.is_continuous else rows.shape[1]

    def draw(self, count: int, rng: np.random.Generator) -> Array:
        if self._law is None:
            return as_double(self._frozen.rvs(size=count, random_state=rng)).reshape(count, -1)
        return self.wrapped(as_double(self._law.draw(rng, (count, *self._shape))).reshape(count, -1))

    def density(self) -> Density | None:
        if self._outline is None:
            raise ModelError("A SciPy distribution of one variable must have numbers, not arrays, for parameters.")
        if self.angles.any():
            self._outline.low, self._outline.high = self.turn, self.turn + 2 * np.pi
            self._outline.centres = self.wrapped(self._outline.centres[:, None])[:, 0]
        return _ScipyDensity(self._outline) if self._outline.values is None else None

    def atoms(self) -> Array:
        return np.empty(0) if self._outline is None or self._outline.values is None else self._outline.values


@dataclass
class _ScipyDensity(Density):
    outline: Outline

    def __post_init__(self) -> None:
        self.count, self.discrete = 1, self.outline.law.discrete

    def log(self, points: Points) -> Array:
        return self.outline.law.log(points.values, self.discrete)

    def landmarks(self) -> Landmarks:
        return self.outline.landmarks(1)
