"""Charts for models that were given as SciPy distributions or as a function, with one real observation."""

from dataclasses import dataclass

import numpy as np

from estimo.engines.expectation.charts import Chart
from estimo.engines.problems.base import Problem
from estimo.engines.quadrature.density import Density, Fault, Landmarks, Points
from estimo.engines.quadrature.integrate import integrate
from estimo.engines.quadrature.panels import in_runs
from estimo.engines.symbolic import ROWS_AT_ONCE
from estimo.inputs import Array


@dataclass
class _Evidence(Density):
    """The density of the observation, or the joint density at one value of the target."""

    problem: Problem
    typical: Array
    fixed: float | None
    discrete: bool
    count = 1

    def __post_init__(self) -> None:
        self.is_costly = self.fixed is None

    def log(self, points: Points) -> Array:
        x = points.values.reshape(-1, 1)

        def compute(run: slice) -> Array:
            density = self.problem.density(x[run], True)
            if self.fixed is None:
                integrals = integrate(density, tolerance=1e-4)
                return np.where(
                    integrals.fault > Fault.IMPRECISE, -np.inf, integrals.log_total + density.log_constant()
                )
            place = self.fixed if density.values is None else np.abs(density.values - self.fixed).argmin()
            trial = Points.at(np.arange(density.count), np.full((1, density.count), place * 1.0))
            return density.log(trial).ravel() + density.log_constant()

        return np.concatenate([log for _, log in in_runs(compute, 0, len(x), ROWS_AT_ONCE)]).reshape(
            points.offset.shape
        )

    def landmarks(self) -> Landmarks:
        marks = Landmarks(np.array([-np.inf]), np.array([np.inf]), np.array([np.inf]), singular=[np.zeros(1)])
        if len(self.typical):
            low, middle, high = np.quantile(self.typical, [0.25, 0.5, 0.75], method="nearest")
            marks.scale, marks.centres = np.array([(high - low) or np.inf]), [np.array([middle])]
            if self.fixed is None and (breaks := self.problem.breaks()) is not None:
                marks.edges = [breaks[0][:, None]]
        return marks


class OpaqueChart(Chart):
    """The observation outermost. `typical` holds some draws of it, if there are any."""

    observed_depth, effort, slack = 1, 5, 3e-6

    def __init__(self, problem: Problem, discrete: bool, typical: Array, target: float | None) -> None:
        self._problem, self._target = problem, target
        self._evidence = _Evidence(problem, typical, target, discrete)
        self.depth, self.target_level = (2, 1) if target is None else (1, None)
        self.slack = self.slack if target is None else np.inf
        self._values = problem.density(np.ones((1, 1)), True).target

    def density(self, outer: list[Array]) -> Density:
        return self._problem.density(outer[0][:, None], True) if outer else self._evidence

    def targets(self, coordinates: list[Array], count: int) -> Array:
        return self._values(coordinates[1])[:, None] if self._target is None else np.full((count, 1), self._target)

    def observations(self, coordinates: list[Array], count: int) -> Array:
        return coordinates[0][:, None]
