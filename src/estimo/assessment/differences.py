"""The Fisher information of models that have no formula to differentiate, from differences."""

from collections.abc import Callable, Sequence

import numpy as np

from estimo.assessment.regularity import beyond_reach, variable_of
from estimo.engines.expectation.averages import Expectations
from estimo.engines.expectation.experiment import Experiment, TextExperiment
from estimo.engines.expectation.sources import Sources
from estimo.engines.gaussian.algebra import solve_triangle
from estimo.engines.problems.base import Problem
from estimo.engines.problems.frozen import FrozenProblem
from estimo.engines.quadrature.density import Points
from estimo.errors import EstimoError
from estimo.inputs import Array

_MOST_CORRELATED = 2000
LogDensity = Callable[[Array, Array], Array]


def joint_log(problem: Problem) -> LogDensity:
    """The log density of a SciPy model or a function, for a value of s beside each row of x."""
    if isinstance(problem, FrozenProblem):
        return problem.log_joint

    def log(s: Array, x: Array) -> Array:
        return problem.density(x, True).log(Points.at(np.arange(len(s)), s[None]))[0]

    return log


def mean_square_slope(averages: Expectations, log: LogDensity, centred: bool) -> float | None:
    """The mean square, or the variance, of the slope of a log density by s. None if it jumps or is too steep."""
    s, x = averages.pilot
    size = max(np.abs(s).max(), np.ptp(s)) or np.abs(x).max() or 1.0
    trials = size * np.exp2(np.arange(-44, 44, 2.0))
    here = log(s[:, 0], x)
    changes = [np.nan_to_num(np.abs(log(s[:, 0] + step, x) - here), nan=np.inf) for step in trials]
    # The step is a small share of that over which the density of a typical draw changes.
    step = 2.0 ** np.floor(np.log2(1e-5 * trials[np.argmax(np.median(changes, axis=1) > 0.25)]))
    step = max(step, 2.0 ** np.ceil(np.log2(np.abs(s).max() * 2.0**-50 or step)))

    def slopes(s: Array, x: Array) -> list[Array]:
        # Those of the root of the density stay bounded where it ends.
        here, found = log(s[:, 0], x), []
        for h in (step, 2 * step):
            after, before = (np.exp((np.fmax(log(s[:, 0] + d, x), -np.inf) - here) / 2) for d in (h, -h))
            found += [slope := np.where(here > -np.inf, after - before, 0) / h, slope**2]
        return found

    value, error, *_ = averages.of(slopes, infinite=True)
    near, far = value[1::2] - centred * value[::2] ** 2
    if not (abs(near - far) < 1e-3 * near and error[1] < 1e-4 * near):
        return None
    return float(2 * near - far)  # a kink leaves an error in proportion to the step


def gaussian_root(experiment: TextExperiment, unknowns: Sequence[str], point: Sequence[float]) -> Array:
    """A root of the information in correlated normal observations, from the slopes of their mean and covariance."""
    if experiment.width > _MOST_CORRELATED:
        raise beyond_reach(f"more than {_MOST_CORRELATED:,} observations are correlated")

    def moments(place: int, step: float) -> tuple[Array, Array]:
        *part, name = unknowns[place].split()
        at = {**experiment.at, name: experiment.at[name] + step * (1j if part == ["im"] else 1)}
        sources = Sources(TextExperiment(experiment.problem, at, experiment.n))
        lever, parts = sources.lever(), [np.real, np.imag] if sources.x.dtype.kind == "c" else [np.real]
        effects = np.vstack([(x - sources.x) / lever for _, x in sources.raised(lever)])
        mean, effects = (np.hstack([part(values) for part in parts]) for values in (sources.x, effects))
        return mean.T, effects.T @ effects

    cov = moments(0, 0.0)[1]
    kept = cov.diagonal() > 0
    try:
        lower = np.linalg.cholesky(cov[kept][:, kept])
    except np.linalg.LinAlgError:
        raise beyond_reach("some observations are fixed by the others") from None

    def change(place: int, step: float) -> Array:
        try:
            (mean_after, after), (mean_before, before) = moments(place, step), moments(place, -step)
        except EstimoError:  # the step leaves the parameter's range
            return np.full(len(lower) * (len(lower) + 1), np.nan)
        half = solve_triangle(lower, (after - before)[kept][:, kept], lower=True)
        parts = (mean_after - mean_before)[kept], half.T * 0.5**0.5
        return solve_triangle(lower, np.hstack(parts), lower=True).ravel() / (2 * step)

    def slope(place: int) -> Array:
        for start in dict.fromkeys([abs(point[place]) / 16 or 1.0, 1.0, 1e9]):
            steps = 2.0 ** np.floor(np.log2(start)) / 4.0 ** np.arange(24)
            changes = [change(place, step) for step in steps[:2]]
            for step in steps[2:]:
                changes.append(change(place, step))
                rough, fine = ((16 * changes[i + 1] - changes[i]) / 15 for i in (-3, -2))
                if np.linalg.norm(fine - rough) <= 1e-8 * np.linalg.norm(fine) and (fine.any() or start == 1e9):
                    return fine
        raise beyond_reach(f"the model is not smooth in {variable_of(unknowns[place])} at these values")

    return np.column_stack([slope(place) for place in range(len(unknowns))])


def single(experiment: Experiment) -> tuple[Experiment, int]:
    """The experiment of one element of a SciPy model, and the number of those."""
    one = type(experiment)(experiment.problem, experiment.at, None)
    if one.width > 1:
        raise beyond_reach("the elements of this SciPy model differ. Write it as text")
    return one, experiment.width
