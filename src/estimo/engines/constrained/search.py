"""From a family and a cost to the best parameters."""

from collections.abc import Callable
from contextlib import suppress
from dataclasses import replace
from typing import NamedTuple

import numpy as np

from estimo.costs import Cost
from estimo.engines.constrained.families import Family
from estimo.engines.constrained.frames import Frame, Sample
from estimo.engines.constrained.risk import Averager, Local, Risk, SigmaPoints
from estimo.engines.constrained.starts import promising
from estimo.engines.expectation.averages import TRIALS, Expectations
from estimo.engines.expectation.experiment import LogpdfExperiment, experiment_of
from estimo.engines.expectation.integrand import TOLERANCE
from estimo.engines.gaussian.moments import PATIENCE, second_moments
from estimo.engines.gaussian.problem import GaussianProblem
from estimo.engines.problems.base import Problem
from estimo.errors import ModelError, NoEstimate, PrecisionError, listing
from estimo.inputs import Array
from estimo.lazy import optimize
from estimo.models.expression import Expr, terms_of, total

_DRAWS, _MOST_STEPS, _MOST_SIGMA = 2048, 30, 2048
_WIDE, _NARROW = 2.0**-8, 2.0**-12


class Optimum(NamedTuple):
    params: Array
    risk: float
    method: str
    error: Array | None = None
    """By Monte Carlo, four standard errors of each parameter."""


def best_member(problem: Problem, family: Family, cost: Cost, n: int | None, method: str | None) -> Optimum:
    terms = terms_of(cost.definition) if isinstance(cost.definition, Expr) else []
    if (constant := sum(term.value for term in terms if term.is_number)) > 1:  # it would only cost digits
        rest = replace(cost, definition=total(term for term in terms if not term.is_number))
        optimum = best_member(problem, family, rest, n, method)
        return optimum._replace(risk=optimum.risk + constant)
    experiment = experiment_of(problem, None, n)
    family.require_usable(experiment.width)
    trials = int(np.clip(2**23 // (experiment.width + 1), 1000, TRIALS))
    tolerance = TOLERANCE if family.has_slopes else TOLERANCE / 50  # differences magnify the error at a jump
    expectations = Expectations(experiment, None if method == "gaussian" else method, trials, 0, PATIENCE, tolerance)
    averager: Averager | None = None
    if cost.kind == "squared" and family.is_linear_in_x and method != "montecarlo":
        averager = _sigma_points(problem, experiment.width, n, method)
    if method == "gaussian" and not averager:
        raise ModelError(
            'The method "gaussian" is for the squared cost, a form that is linear in the observations, and moments '
            "that need no integration. Leave it out."
        )
    sample, risk = _sample(expectations, _DRAWS), Risk(family, cost, averager or expectations)
    starts = promising(family, cost, sample)
    if not starts:
        raise NoEstimate(
            f"No values of {listing(family.names)} were found for which the form {family.label} and the cost {cost} "
            "are defined at every observation. Check their domains, as for a logarithm or a root."
        )

    def frame_at(w: Array) -> Frame:
        frame = Frame(family, w, sample)
        if frame.idle.any() and (frame := Frame(family, w, _sample(expectations, trials))).idle.any():
            raise _unidentified(family, frame.idle)
        return frame

    found = [_polish(risk, family, w, frame_at) for w in _finite_only(risk, starts, family, cost)]
    least, w = min(found, key=lambda pair: pair[0])
    if risk.method != "montecarlo":
        return Optimum(w, least, risk.method)
    axes = frame_at(w).axes
    curvature = np.nan_to_num(np.asarray(risk.near(w, axes, True).curvature))
    moves = axes @ np.linalg.pinv(curvature) @ risk.pulls(w, axes, sample)
    return Optimum(w, least, risk.method, 4 * moves.std(axis=1) / trials**0.5)


def _sigma_points(problem: Problem, width: int, n: int | None, method: str | None) -> SigmaPoints | None:
    size = len(problem.labels)
    if size + width > _MOST_SIGMA:
        return None
    if isinstance(problem, GaussianProblem):
        return None if method == "quadrature" else SigmaPoints(problem.model.linear.factor(), size, "gaussian")
    with suppress(NoEstimate, PrecisionError, ModelError):  # the form may not use what has no variance
        system, used = second_moments(problem, n, method)
        if used != "montecarlo" and system.dtype is float:
            return SigmaPoints(system.factor(), size, used)
    return None


def _sample(expectations: Expectations, count: int) -> Sample:
    if isinstance(expectations.experiment, LogpdfExperiment):
        s, x, weights = expectations.nodes(lambda s, x: [])
        chosen = np.random.default_rng(0).choice(len(s), count, p=weights)
        return Sample(s[chosen], x[chosen])
    width = expectations.experiment.width
    s, x = expectations.experiment.draw(min(count, max(256, 2**23 // max(width, 1))), np.random.default_rng(0))
    return Sample(s.real, x)


def _finite_only(risk: Risk, starts: list[Array], family: Family, cost: Cost) -> list[Array]:
    if not (kept := [w for w in starts if np.isfinite(risk.at(w)).all()]):
        raise NoEstimate(
            f"The expected cost {cost} of the form {family.label} is infinite under the model, or has tails too "
            "heavy to find it. Use a cost that grows more slowly, or a bounded form."
        )
    return kept


def _unidentified(family: Family, idle: Array) -> NoEstimate:
    names = [name for name, is_idle in zip(family.names, idle, strict=True) if is_idle]
    change = "can be changed together" if len(names) > 1 else "can be changed"
    return NoEstimate(
        f"The form {family.label} is not identifiable: at its best, {listing(names)} {change} without changing the "
        "estimate, or the best lies at infinity. Remove a parameter, or fix it."
    )


def _unbounded(family: Family) -> NoEstimate:
    return NoEstimate(
        f"The expected cost has no single minimum over {listing(family.names)}: it is all but level, or keeps falling "
        f"as they run off. Check the sign of the cost, or use a simpler form than {family.label}."
    )


def _near(risk: Risk, w: Array, axes: Array, is_curved: bool) -> Local | None:
    with suppress(NoEstimate):  # the form or the cost is undefined there
        local = risk.near(w, axes, is_curved)
        if np.isfinite(
            [local.risk, *local.gradient, *np.ravel(0 if local.curvature is None else local.curvature)]
        ).all():
            return local
    return None


def _newton(risk: Risk, family: Family, w: Array, frame_at: Callable[[Array], Frame]) -> tuple[Array, Local | None]:
    """The last point, and the risk near it if that is the minimum. Short steps keep their frame and their curvature."""
    axes, previous, reach = frame_at(w).axes, np.inf, 1.0
    local = _near(risk, w, axes, True)
    enough = 3e-4 if risk.method == "montecarlo" else 1e-9 if risk.is_exact else 1e-8
    for number in range(_MOST_STEPS):
        if local is None:
            break
        if local.curvature is not None:
            bends, directions = np.linalg.eigh(local.curvature)
            noise = 1e-9 * abs(local.risk) if risk.method == "montecarlo" else 10 * local.error
            if not np.abs(bends).min() > max(1e-7 * np.abs(bends).max(), noise):
                break
        step = -directions @ (directions.T @ local.gradient / np.abs(bends))
        length = float(np.linalg.norm(step))
        # Rounding, as from a large offset, or a risk that is not smooth, sets a floor at which steps stop shrinking.
        rounding = 1e-14 * float(np.linalg.norm(np.abs(np.linalg.inv(axes)) @ np.abs(w)))
        floor = max(30 * enough, rounding, 1e-6 * (number > 12))
        # This step shrank by some factor, and with an old curvature the next may shrink by several times less.
        left = length * (min(10 * length / previous, 1) if risk.is_exact and length < 3e-5 and previous < 0.1 else 1)
        if bends[0] > 0 and (left < enough or previous / 2 < length < floor):
            return w + axes @ step, local._replace(risk=local.risk + local.gradient @ step / 2)
        trial = w + axes @ step * min(1, reach / length)
        is_curved = bool(length > min(1e-3, previous / 10) or bends[0] < 0)
        frame = frame_at(trial).axes if is_curved and len(family.linear) < len(w) else axes
        after = _near(risk, trial, frame, is_curved)
        if after is not None and (length < 1e-5 + rounding or after.risk <= local.risk + local.error * (length < 1e-2)):
            w, axes, local, previous, reach = trial, frame, after, length, 2 * reach
        elif (reach := min(reach, length) / 4) < 1e-5:
            break
    return w, None


def _polish(risk: Risk, family: Family, start: Array, frame_at: Callable[[Array], Frame]) -> tuple[float, Array]:
    """The least risk near a start, and its parameters."""

    def require_regular(w: Array, step: float) -> None:
        if len(family.linear) < len(w) and not frame_at(w).is_regular(step):
            raise _unbounded(family)

    risk.spacing = _WIDE
    w, local = _newton(risk, family, start, frame_at)
    if local and local.roughness > 1e-4:  # differences across a bend put the minimum in the wrong place
        risk.spacing = _NARROW
        closer, again = _newton(risk, family, w, frame_at)
        if again and again.roughness < 0.05:
            w, local = closer, again
        elif local.roughness > 0.01:
            local = None
    require_regular(w, 1e-5 if local and risk.method != "montecarlo" else 1e-3)
    if local:
        return local.risk, w
    least, w = _by_simplex(risk, family, w, frame_at(w).axes)
    require_regular(w, 1e-3)
    return least, w


def _by_simplex(risk: Risk, family: Family, w: Array, axes: Array) -> tuple[float, Array]:
    """For a minimum at a corner, as with a discrete target, or on the edge of where the cost is defined."""

    def value(u: Array) -> float:
        if np.abs(u).max() > 100:
            raise _unbounded(family)
        with suppress(NoEstimate):
            return float(np.fmin(risk.at(w + axes @ u)[0], np.inf))
        return np.inf

    size, is_drawn = len(w), risk.method == "montecarlo"
    options = {"xatol": 1e-3 if is_drawn else 2e-10, "fatol": np.inf, "maxfev": 200 * size}
    simplex = np.eye(size + 1, size, -1) / 8
    found = optimize.minimize(value, simplex[0], method="Nelder-Mead", options=options | {"initial_simplex": simplex})
    if not found.success:
        raise PrecisionError(
            f"The best values of {listing(family.names)} could not be found: the expected cost is not smooth in "
            "them. Use fewer parameters, or a smooth cost."
        )
    level = found.fun + (0 if is_drawn else risk.at(w + axes @ found.x)[1])
    if not all(value(found.x + 1e-2 * step) > level for step in (*np.eye(size), *-np.eye(size))):
        raise _unbounded(family)
    return found.fun, w + axes @ found.x
