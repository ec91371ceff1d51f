"""The Fisher information, and the bounds on the error of any estimator that follow from it."""

from collections.abc import Mapping, Sequence
from functools import cache, lru_cache, partial
from typing import Any, NamedTuple

import numpy as np

from estimo.assessment.differences import gaussian_root, joint_log, mean_square_slope, single
from estimo.assessment.regularity import (
    BeyondReach,
    beyond_reach,
    infinite,
    irregular,
    least_covariance,
    root_of,
    variable_of,
)
from estimo.assessment.scores import Scores, linked_groups
from estimo.engines.expectation.averages import Expectations, middle
from estimo.engines.expectation.experiment import Experiment, TextExperiment, experiment_of
from estimo.engines.expectation.sources import is_gaussian
from estimo.engines.gaussian.problem import GaussianProblem
from estimo.engines.gaussian.text import linear_text
from estimo.engines.problems.frozen import FrozenProblem
from estimo.engines.problems.text import TextProblem
from estimo.engines.symbolic import program
from estimo.errors import ModelError, NoEstimate, PrecisionError, listing
from estimo.inputs import Array
from estimo.model import Model, problem_of
from estimo.models.expression import Expr, substitute, terms_of
from estimo.models.joint import joint
from estimo.models.leibniz import full_derivative
from estimo.models.programs import Program, Scope

_SECONDS = 60.0


class Information(NamedTuple):
    root: Array
    """R, such that R'R is the information."""
    slopes: Array
    """Of each target by each unknown."""
    unknowns: Sequence[str]


def fisher_information(model: Model, at: Mapping[str, Any] | None = None, n: int | None = None) -> Array:
    """The expected Fisher matrix at the values `at`: of the targets, and then of the other unknown parameters.

    Raises NoEstimate, naming the parameter, where the likelihood is not regular.
    """
    with np.errstate(all="ignore"):
        root = _information(experiment_of(problem_of(model), at, n)).root
        return _in_range(root.conj().T @ root)


def crb(model: Model, at: Mapping[str, Any] | None = None, n: int | None = None) -> Array:
    """The Cramér-Rao bound on the covariance of unbiased estimators, as a matrix in the order of the targets.

    The other parameters count as unknown. Raises NoEstimate, naming the parameter, where no bound applies.
    """
    with np.errstate(all="ignore"):
        return cramer_rao(experiment_of(problem_of(model), at, n))


def bayesian_bound(model: Model, at: Mapping[str, Any] | None = None, n: int | None = None) -> Array:
    """The van Trees bound on the mean squared error of any estimator of a random target, as a matrix.

    `at` gives values to other parameters. Raises NoEstimate unless the prior falls smoothly to 0 at its ends.
    """
    with np.errstate(all="ignore"):
        return van_trees(experiment_of(problem_of(model), at, n))


def cramer_rao(experiment: Experiment) -> Array:
    return _in_range(least_covariance(*_information(experiment)))


def _in_range(matrix: Array) -> Array:
    if not np.isfinite(matrix).all():
        raise PrecisionError("The bound or the information is too large for a number. Rescale the variables.")
    return matrix if matrix.imag.any() else matrix.real


def _information(experiment: Experiment) -> Information:
    problem = experiment.problem
    if isinstance(problem, GaussianProblem):
        model = problem.model.linear
        if model.design[model.noise.rank :].any():
            raise infinite("s")
        return Information(model.design, np.eye(len(model.mean_s)), problem.labels)
    if not experiment.has_fixed_target:
        example = ", ".join(f'"{name}": ...' for name in problem.target.split(", "))
        raise ModelError(
            f"The Cramér-Rao bound holds at one value of the target. Pass at={{{example}}}, or use es.bayesian_bound."
        )
    if not isinstance(experiment, TextExperiment):
        one, count = single(experiment)
        _require_continuous(experiment)
        if (found := mean_square_slope(Expectations(one, "quadrature"), joint_log(problem), centred=True)) is None:
            raise irregular("s", "it moves an edge or a jump of the density, or its information is 0 or infinite")
        return Information(np.sqrt([[count * found]]), np.ones((1, 1)), ["s"])
    scores = Scores(experiment, list(experiment.fixed))
    point = scores.point({name: value.value for name, value in experiment.values.items()})
    try:
        root = scores.roots(point)[0]
    except BeyondReach:
        if not is_gaussian(experiment) or not {*map(variable_of, point)} <= experiment.at.keys():
            raise
        root = gaussian_root(experiment, scores.unknowns, [value[0] for value in point.values()])
    return Information(root, _slopes(scores.truths, point)[..., 0], scores.unknowns)


@lru_cache(maxsize=256)
def _slope(function: Expr, name: str) -> Program:
    if (slope := full_derivative(function, name)) is None:
        raise beyond_reach(f"no slope by {name} can be found")
    return program(slope)


def _slopes(functions: Sequence[Expr], point: Mapping[str, Array]) -> Array:
    """By function, unknown and point."""
    count = max(map(len, point.values()))
    scope = Scope(point, np.zeros(count, np.intp))
    found = [_slope(function, name)(scope)[0] + np.zeros(count) for function in functions for name in point]
    return np.reshape(found, (len(functions), len(point), count))


def _require_continuous(experiment: Experiment) -> None:
    if experiment.problem.density(np.ones((1, 1)), True).discrete:
        raise irregular("s", "it takes only separate values, so the likelihood has no slope in it")


def _rough_prior(name: str) -> NoEstimate:
    return NoEstimate(
        f"No Bayesian bound applies to {variable_of(name)}: its prior must fall to 0 at its ends, have no jump, and "
        "have finite information. Use one such as Normal, or Beta or Gamma with shapes above 2."
    )


def van_trees(experiment: Experiment) -> Array:
    problem = experiment.problem
    if experiment.has_fixed_target:
        raise ModelError(f"The Bayesian bound is for a random target, which {problem.target} is not here. Use es.crb.")
    if isinstance(problem, GaussianProblem):
        return np.array(problem.model.conditional.cov)
    if isinstance(experiment, TextExperiment):
        if is_gaussian(experiment) and experiment.at.keys().isdisjoint(experiment.problem.spec.members):
            return _in_range(_posterior_covariance(experiment))
        return _in_range(least_covariance(*_hybrid_information(experiment)))
    one, count = single(experiment)
    _require_continuous(experiment)
    averages = Expectations(one, "quadrature")
    both = prior = mean_square_slope(averages, joint_log(problem), centred=False)
    if count > 1 and isinstance(problem, FrozenProblem):
        prior = mean_square_slope(averages, lambda s, _: problem.law.log(s, False), centred=False)
    if both is None or prior is None:
        raise NoEstimate(f"{_rough_prior('s')} Nor may s move an edge of the likelihood.")
    return np.array([[1 / (prior + count * (both - prior))]])


def _posterior_covariance(experiment: TextExperiment) -> Array:
    """In a linear Gaussian model the bound is reached."""
    problem = TextProblem(experiment.spec, experiment.problem.target_names, experiment.problem.observed)
    text = linear_text(problem)
    assert text is not None
    return np.array(text.posterior(experiment.lengths).cov)


def _hybrid_information(experiment: TextExperiment) -> Information:
    """The prior's information plus the mean of the likelihood's. Parameters have only the second."""
    spec, targets = experiment.spec, experiment.problem.targets
    if functions := [name for name in targets if name in spec.definitions]:
        raise ModelError(f"The Bayesian bound needs the distribution of {functions[0]} itself. Give it with ~.")
    random = [name for name in targets if name in spec.kinds]
    scores = Scores(experiment, [*random, *experiment.fixed])
    known, size = {name: value.value for name, value in experiment.values.items()}, len(scores.unknowns)
    prior = substitute(joint(experiment.problem.spec, random, ()).log_density, experiment.values)
    whole, over_prior = np.zeros((size, size)), cache(partial(_over_prior, experiment))
    for names in linked_groups(terms_of(prior), random):
        parts = [part for part in scores.unknowns if variable_of(part) in names]
        places = [scores.unknowns.index(part) for part in parts]
        whole[np.ix_(places, places)] = _prior_information(experiment, over_prior(*names), scores, names, parts)
    usual = dict(zip(random, over_prior(*random).pilot[0][0], strict=True)) | known
    first, second = np.triu_indices(size)
    moving = [name for name in random if scores.depend_on(name)]

    def entries(s: Array, _: Array) -> list[Array]:
        point = scores.point(usual | dict(zip(moving, s.T, strict=False)))
        root = scores.roots(point)
        return list(np.einsum("pki,pkj->ijp", root, root)[first, second])

    mean = over_prior(*moving).of(entries, infinite=True) if moving else None
    if mean and not np.isfinite(mean.error).all():
        raise NoEstimate(f"No Bayesian bound applies to {listing(moving)}: the mean Fisher information is infinite.")
    upper = np.zeros((size, size))
    upper[first, second] = mean.value if mean else np.ravel(entries(np.empty((1, 0)), np.empty(0)))
    whole += upper + np.triu(upper, 1).T
    return Information(root_of(whole), _slopes(scores.truths, scores.point(usual))[..., 0], scores.unknowns)


def _over_prior(experiment: TextExperiment, *names: str) -> Expectations:
    """Averages over some variables of the target, with nothing observed."""
    problem = TextProblem(experiment.problem.spec, names, ())
    problem.targets = tuple(names)
    return Expectations(TextExperiment(problem, experiment.at, None), "quadrature", seconds=_SECONDS)


def _prior_information(
    experiment: TextExperiment, averages: Expectations, scores: Scores, names: Sequence[str], parts: Sequence[str]
) -> Array:
    log = substitute(joint(experiment.spec, names, ()).log_density, {**experiment.values, **scores.parts})
    first, second = np.triu_indices(len(parts))

    def point(s: Array) -> dict[str, Array]:
        return scores.point(dict(zip(names, s.T, strict=True)), parts)

    centre = np.array([[middle(values)] for values in point(averages.pilot[0]).values()])

    def products(s: Array, _: Array) -> list[Array]:
        here = point(s)
        slopes, values = _slopes([log], here)[0].real, np.array(list(here.values()))
        return [*slopes, *(slopes * (values - centre)), *(slopes[first] * slopes[second])]

    mean, lever, squares = np.split(averages.of(products, infinite=True).value, [len(parts), 2 * len(parts)])
    # Integration by parts gives these two means as 0 and -1, unless the prior jumps.
    for name, a, b, square in zip(parts, mean, lever, squares[first == second], strict=True):
        if not (square < np.inf and a * a <= 1e-12 * square and abs(b + 1) < 1e-6):
            raise _rough_prior(name)
    found = np.empty((len(parts), len(parts)))
    found[first, second] = found[second, first] = squares
    return found
