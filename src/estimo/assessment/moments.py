"""The bias, the variances and the risk of an estimator, in numbers."""

from typing import Any, NamedTuple

import numpy as np

from estimo.assessment.candidates import Candidate
from estimo.costs import Cost
from estimo.engines.expectation.averages import Expectations, middle
from estimo.engines.expectation.breaks import Breaks, tally
from estimo.engines.expectation.experiment import experiment_of
from estimo.engines.expectation.sources import Sources
from estimo.engines.expectation.trials import Draws
from estimo.engines.problems.text import TextProblem
from estimo.errors import ModelError
from estimo.inputs import Array
from estimo.models.expression import Expr
from estimo.models.language import read_model
from estimo.models.operations import TRUTHS

_RADIAL = ("absolute", "hit_or_miss", "huber")
"""Costs of the size of the error, which a complex error has too."""


class Found(NamedTuple):
    """Each figure by name, with an entry for each target."""

    values: dict[str, Array]
    errors: dict[str, Array]
    method: str
    trials: int | None = None


def _square(values: Array) -> Array:
    return values.real**2 + values.imag**2 if values.dtype.kind == "c" else values * values


def _cost_of(cost: Cost, s: Array, est: Array) -> Array:
    if "c" not in (s.dtype.kind, est.dtype.kind):
        return cost(s, est)
    values = cost(np.abs(s - est), 0.0) if cost.kind in _RADIAL else None if cost.kind else cost(s, est)
    if values is None or values.dtype.kind == "c":
        raise ModelError(f"The cost {cost} is not real for a complex error. Write one such as abs(s - est)**2.")
    return values


def by_averaging(candidate: Candidate, averages: Expectations, cost: Cost) -> Found:
    # Moments about a typical value keep their digits, and are nearly uncorrelated with the means.
    s, x = (part[:3] for part in averages.pilot)
    est, is_fixed = candidate.apply(x), averages.experiment.has_fixed_target
    usual_error, usual = (np.array([middle(column) for column in part.T]) for part in (est - s, est))
    has_cost, size, breaks = cost.kind != "squared", s.shape[1], Breaks(cost)

    def statistic(x: Array) -> Array:
        return np.hstack([candidate.apply(x), candidate.conditions(x)]) if candidate.conditions else candidate.apply(x)

    def parts(s: Array, est: Array) -> list[Array]:
        found, whole = [], cost(s, est[:, :size]) if cost.is_joint else None
        for target in range(size):
            truth, guess = s[:, target], est[:, target]
            error = guess - truth
            found += [shifted := error - usual_error[target], _square(shifted), _square(error)]
            found += [] if is_fixed else [centred := guess - usual[target], _square(centred)]
            found += [_cost_of(cost, truth, guess) if whole is None else whole] if has_cost else []
        truths = [*est[:, size:].real.T, *breaks.sides(s, est[:, :size])]
        return found + [tally(truths)] * bool(truths)

    def kinks(est: Array) -> list[Array]:
        return breaks.at(est[:, :1])

    if candidate.is_random and averages.client:
        raise ModelError(
            f"The estimator {candidate.label} draws random numbers of its own, which its copies on the workers could "
            "repeat. Put that randomness in the model, as another observation, or leave out client."
        )
    # Functions that users wrote may not be safe on several threads.
    threads = candidate.is_formula and isinstance(cost.definition, Expr) and averages.experiment.problem.is_transparent
    found = averages.of(parts, statistic, kinks if has_cost else None, infinite=True, threads=threads)
    count = size * ((3 if is_fixed else 5) + has_cost)
    value, error = (part[:count].reshape(size, -1).T for part in found[:2])

    def variance(place: int) -> tuple[Array, Array]:
        return _variance(
            value[place : place + 2], error[place : place + 2], found.draws, slice(place, count, len(value))
        )

    error_variance = variance(0)
    pairs = {
        "bias": (value[0] + usual_error, error[0]),
        "variance": error_variance if is_fixed else variance(3),
        "error_variance": error_variance,
        "mse": (value[2].real, error[2]),
        "risk": (value[-1 if has_cost else 2].real, error[-1 if has_cost else 2]),
    }
    pairs["risk"] = pairs["risk"][0], np.maximum(pairs["risk"][1], _unseen(cost, found.trials))
    return _finished(pairs, candidate, np.abs(usual), found.method, found.trials)


def _unseen(cost: Cost, trials: int | None) -> float:
    """The chance of a miss that no draw, or no node, need have shown."""
    is_chance = isinstance(cost.definition, Expr) and cost.definition.op in TRUTHS
    return is_chance * (8 / trials if trials else 1e-15)


def _variance(value: Array, error: Array, draws: Draws | None, rows: slice) -> tuple[Array, Array]:
    """From a mean and a mean square, and those `rows` of the draws, if there are any, which gave that mean."""
    exists = np.isfinite(value).all(axis=0)
    variance = np.where(exists, np.maximum(value[1].real - _square(value[0]), 0), np.inf)
    bound = error[1] + 2 * np.abs(value[0]) * error[0]
    if draws and (bound < np.inf).any():  # about the mean itself, the bound is closer
        closer = draws.means(lambda values: _square(values[rows] - value[0, :, None]))[1]
        bound = np.where(bound < np.inf, np.minimum(bound, closer), bound)
    return variance, np.where(exists, bound + error[0] ** 2, np.inf)


def _finished(pairs: dict[str, Any], candidate: Candidate, size: Array, method: str, trials: int | None) -> Found:
    """The bounds allow for the rounding of estimates of this size, and for the estimator's own accuracy."""
    values, errors = ({name: pair[part] for name, pair in pairs.items()} for part in (0, 1))
    for part in (values, errors):  # without a mean there is no mean square
        part["mse"] = np.where(np.isfinite(part["bias"]), part["mse"], np.inf)
    spread = np.sqrt(np.where(np.isfinite(values["mse"]), values["mse"], 0))
    slip = candidate.accuracy * spread + np.minimum(candidate.accuracy, 1e-14) * size
    errors["bias"] = errors["bias"] + slip
    for name in ("variance", "error_variance", "mse"):
        errors[name] = errors[name] + (2 * np.sqrt(np.nan_to_num(values[name], posinf=0)) + slip) * slip
    errors["risk"] = errors["risk"] + np.abs(np.nan_to_num(values["risk"])) * 2 * slip / np.where(
        spread, spread, np.inf
    )
    return Found(values, errors, method, trials)


def by_algebra(candidate: Candidate, sources: Sources, cost: Cost) -> Found:
    """For a linear estimator in a Gaussian experiment, whose variance is the sum of what each source adds."""
    centre, lever = candidate.apply(sources.x), sources.lever()
    squares = np.zeros((4, sources.s.size))
    for s, x in sources.raised(lever):
        truth, guess = (s - sources.s) / lever, (candidate.apply(x) - centre) / lever
        error = guess - truth
        squares += np.sum([_square(guess), _square(error), _square(truth), (truth * error.conj()).real], axis=1)
    bias, (variance, error_variance, *_) = (centre - sources.s)[0], squares
    figures = {"bias": bias, "variance": variance, "error_variance": error_variance}
    figures |= dict.fromkeys(["mse", "risk"], error_variance + _square(bias))
    if not all(np.isfinite(value).all() for value in figures.values()):
        raise ModelError(f"The estimator {candidate.label} is undefined, or too large for a number. Check its formula.")
    rounding = 1e-13 + sources.count * np.spacing(1.0)
    pairs = {name: (value, rounding * np.abs(value)) for name, value in figures.items()}
    if cost.kind != "squared":
        risks = [_normal_risk(cost, *column) for column in zip(sources.s[0], bias, *squares[1:], strict=True)]
        pairs["risk"] = tuple(np.transpose(risks))
    size = np.abs(centre[0]) + np.abs(sources.s[0]) + np.sqrt(variance)
    return _finished(pairs, candidate, size, "gaussian", None)


def _normal_risk(
    cost: Cost, mean: float, bias: float, error_variance: float, variance: float, covariance: float
) -> tuple[float, float]:
    """The mean cost, and a bound on its error, where the target and the error are jointly normal."""
    slope = covariance / np.sqrt(error_variance) if error_variance else 0.0
    rest = np.sqrt(max(variance - slope**2, 0))
    breaks = Breaks(cost)

    def costs(other: Array, z: Array) -> list[Array]:
        s = mean + slope * z + rest * other
        est = s + bias + np.sqrt(error_variance) * z
        return [cost(s[:, 0], est[:, 0]), tally(breaks.sides(s, est))]

    standard = TextProblem(read_model("s ~ Normal(0, 1); z ~ Normal(0, 1)", {}), ["s"], None)
    found = Expectations(experiment_of(standard)).of(costs, infinite=True)
    return found.value[0], found.error[0] + _unseen(cost, found.trials)
