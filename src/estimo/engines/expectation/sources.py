"""A Gaussian experiment as a linear function of independent standard normal sources."""

from collections.abc import Iterator
from typing import Any

import numpy as np

from estimo.engines.expectation.experiment import Experiment, TextExperiment
from estimo.engines.gaussian.affine import CONSTANT, affine_form
from estimo.engines.gaussian.problem import GaussianProblem
from estimo.inputs import Array
from estimo.models.distributions import Named
from estimo.models.expression import Expr

_VALUES_AT_ONCE = 2**18


def is_gaussian(experiment: Experiment) -> bool:
    if not isinstance(experiment, TextExperiment):
        return isinstance(experiment.problem, GaussianProblem)
    spec = experiment.spec
    forms = {name: {CONSTANT: 1.0, name: 1.0} for name in spec.kinds}
    linear: list[Expr] = [*experiment.truths, *map(spec.expression, experiment.problem.variables)]
    for law in (factor.source for factor in spec.factors):
        if (
            not isinstance(law, Named)
            or law.name not in ("Normal", "ComplexNormal")
            or law.values[1].symbols & {*forms}
        ):
            return False
        linear.append(law.values[0])
    return all(affine_form(part, forms, lambda _: 1.0) is not None for part in linear)


class _Dealer:
    """Stands for a generator. In draw i the source numbered first + i is `size`, and all the others are 0."""

    def __init__(self, first: int, size: float) -> None:
        self._first, self._size, self.dealt = first, size, 0

    def standard_normal(self, shape: tuple[int, int]) -> Array:
        offset, self.dealt = self._first - self.dealt, self.dealt + shape[1]
        return self._size * np.eye(*shape, k=offset)

    def normal(self, mean: Array, sd: Array) -> Array:
        return mean + sd * self.standard_normal(mean.shape)


class Sources:
    """The mean of the targets and of the observations, and their values as each source in turn is raised."""

    def __init__(self, experiment: Experiment) -> None:
        self._experiment = experiment
        dealer: Any = _Dealer(0, 0.0)
        self.s, self.x = experiment.draw(1, dealer)
        self.count: int = dealer.dealt

    def raised(self, size: float) -> Iterator[tuple[Array, Array]]:
        """Rows for all the sources, in runs of bounded size."""
        run = max(1, _VALUES_AT_ONCE // max(self.count, self.x.size))
        for first in range(0, self.count, run):
            dealer: Any = _Dealer(first, size)
            yield self._experiment.draw(min(run, self.count - first), dealer)

    def lever(self) -> float:
        """How far to raise a source for its effect to keep its digits beside the means."""
        s, x = self._experiment.pilot
        centre = np.hstack([self.s, self.x])
        spread = np.abs(np.hstack([s, x]) - centre).max(axis=0)
        return float(np.exp2(np.ceil(np.log2(np.max(np.abs(centre[0, spread > 0]) / spread[spread > 0], initial=1)))))
