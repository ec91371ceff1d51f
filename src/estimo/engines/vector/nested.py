"""One-dimensional quadrature inside itself. It is slow, but it finds every kink, spike and tail."""

from collections.abc import Iterable
from functools import lru_cache
from time import thread_time

import numpy as np

from estimo.engines.problems.base import Observations
from estimo.engines.quadrature.density import Density, Landmarks, Points
from estimo.engines.symbolic import SymbolicDensity, plan_for, program
from estimo.engines.vector.rewriting import gaussian_integral, with_statistics
from estimo.engines.vector.unknowns import Unknowns
from estimo.errors import PrecisionError
from estimo.inputs import Array
from estimo.models.expression import Expr, Table, apply, log_integral, nodes, substitute, symbol
from estimo.models.joint import MOST_INTEGRALS

_MOST_NODES = 600
"""Each closed form enlarges the next, and their derivatives grow faster still."""
PATIENCE = 60.0
"""Seconds of work on one observation and one part of the target."""
TOO_ROUGH = 'Use method="montecarlo", which states its error.'


def _closed(unknowns: Unknowns, log: Expr, names: Iterable[str]) -> tuple[Expr, list[str]]:
    """Integrated over those of some unknowns that are normal, and the others."""
    left = []
    for name in reversed(list(names)):
        is_small = name not in unknowns.discrete and len(list(nodes([log]))) < _MOST_NODES
        closed = gaussian_integral(with_statistics(log, unknowns.names), name) if is_small else None
        log = closed or log
        left += [] if closed else [name]
    return log, left


def integrated(unknowns: Unknowns, log: Expr, names: Iterable[str]) -> Expr:
    log, left = _closed(unknowns, log, names)
    for name in left:
        log = log_integral(log, name, name in unknowns.discrete)
    return log


@lru_cache(maxsize=16)
def integrals_needed(unknowns: Unknowns) -> int:
    """How many nuisance variables have no closed form."""
    return len(_closed(unknowns, unknowns.log, unknowns.nuisance)[1])


def _density(unknowns: Unknowns, log: Expr, name: str, data: Observations, **known: float) -> Density:
    others = [other for other in unknowns.names if other != name]
    if len(others) > MOST_INTEGRALS:
        raise PrecisionError(f"The posterior of {len(others) + 1} unknowns is too rough for quadrature. {TOO_ROUGH}")
    scope = unknowns.scope(data)
    scope = scope.with_values({key: np.array([value]) for key, value in known.items()})
    plan = plan_for(integrated(unknowns, log, others), name, name in unknowns.discrete)
    return _Limited(SymbolicDensity(plan, scope, unknowns.values.get(name)), 5 if len(others) > 1 else 250)


def nested_marginal(unknowns: Unknowns, data: Observations, name: str) -> Density:
    """The joint density of one observation and one unknown."""
    return _density(unknowns, unknowns.log, name, data)


def nested_sum(unknowns: Unknowns, data: Observations, pair: list[str], sd: Array) -> tuple[Density, Array]:
    """The density of a weighted sum of two unknowns, whose variance gives their covariance, and the weights."""
    lead = int(pair[0] in unknowns.discrete)
    a, b, weights = pair[lead], pair[1 - lead], np.ones(2)
    if a not in unknowns.discrete:
        weights[1 - lead] = sd[lead] / sd[1 - lead]
    elif a in unknowns.values or b in unknowns.values:
        raise PrecisionError(f"The covariance of {a} and {b} could not be computed to 1e-8. {TOO_ROUGH}")
    other = apply("take", symbol(b), value=Table(unknowns.values[b])) if b in unknowns.values else symbol(b)
    log = substitute(unknowns.log, {a: symbol(a) - symbol("#weight") * other})
    return _density(unknowns, log, a, data, **{"#weight": weights[1 - lead]}), weights


def log_joint(unknowns: Unknowns, data: Observations, rows: Array, places: list[Array]) -> Array:
    """The joint density of these rows and these values of the target's parts, with the nuisance integrated out."""
    scope = unknowns.scope(data).columns(rows)
    scope = scope.with_values(dict(zip(unknowns.parts, places, strict=True)))
    log = program(integrated(unknowns, unknowns.log, unknowns.nuisance))(scope)[0]
    return np.fmax(log + np.zeros(len(rows)), -np.inf)


class _Limited(Density):
    """A density of one row whose every value is an integral, and that gives up rather than seem to hang."""

    is_costly, count = True, 1

    def __init__(self, base: Density, run: int) -> None:
        self._base, self._run, self._deadline = base, run, thread_time() + PATIENCE
        self.discrete, self.values, self.most_panels = base.discrete, base.values, base.most_panels

    def log(self, points: Points) -> Array:
        flat = np.array([part.ravel() for part in np.broadcast_arrays(points.anchor, points.offset, points.inside)])
        logs = [np.empty(0)]
        for start in range(0, flat.shape[1], self._run):
            if thread_time() > self._deadline:
                raise PrecisionError(f"The posterior is too rough for quadrature to finish. {TOO_ROUGH}")
            anchor, offset, inside = flat[:, None, start : start + self._run]
            logs.append(
                (self._base.log(Points(np.zeros(anchor.size, np.intp), anchor, offset, inside)) + 0 * anchor)[0]
            )
        return np.concatenate(logs).reshape(np.broadcast_shapes(*(part.shape for part in points[1:])))

    def landmarks(self) -> Landmarks:
        return self._base.landmarks()

    def log_constant(self) -> Array:
        return self._base.log_constant()
