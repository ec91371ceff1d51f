"""The expected cost of a member of a family, with its gradient and its curvature."""

from collections.abc import Callable, Sequence
from typing import NamedTuple, Protocol

import numpy as np

from estimo.clock import monotonic
from estimo.costs import Cost
from estimo.engines.constrained.families import Family
from estimo.engines.constrained.frames import Sample
from estimo.engines.expectation.averages import Estimate
from estimo.engines.expectation.breaks import Breaks, tally
from estimo.engines.expectation.integrand import Bent, Function, Statistic
from estimo.engines.gaussian.algebra import lengths
from estimo.engines.jumps import can_jump
from estimo.engines.stencils import quadratic, stencil
from estimo.errors import PrecisionError
from estimo.inputs import Array
from estimo.models.calculus import derivative
from estimo.models.expression import Expr
from estimo.models.programs import evaluate

_MOST_SECONDS = 120


class Averager(Protocol):
    def of(
        self,
        function: Function,
        statistic: Statistic | None = None,
        kinks: Callable[[Array], Sequence[Array]] | None = None,
        *,
        infinite: bool = False,
    ) -> Estimate: ...


class Local(NamedTuple):
    """Along the axes of a frame."""

    risk: float
    error: float
    gradient: Array
    curvature: Array | None
    roughness: float = 0.0
    """The fifth and sixth differences of the risk over its second. Near a corner that is about 1."""


class Risk:
    """`method` is that of the latest average."""

    method: str
    spacing: float
    """Of the differences that stand for derivatives, where the averages are not drawn."""

    def __init__(self, family: Family, cost: Cost, averager: Averager) -> None:
        self._family, self._cost, self._averager, formula = family, cost, averager, cost.definition
        self._breaks, self._slope = Breaks(cost), None
        if isinstance(formula, Expr) and family.has_slopes and (cost.kind == "huber" or not can_jump(formula, ["est"])):
            self._slope = derivative(formula, "est")
        self.is_exact = self._slope is not None
        """Whether the gradient comes from derivatives rather than differences."""
        self._deadline = monotonic() + _MOST_SECONDS
        self._is_quadratic = cost.kind == "squared" and len(family.linear) == len(family.names)

    def _terms(self, points: Array, axes: Array | None) -> tuple[Function, Statistic]:
        """The cost at each point, and with `axes` its slopes along them too."""
        family, depth = self._family, 1 if axes is None else 1 + len(axes)

        def statistic(x: Array) -> Array:
            parts = [family.values(w, x)[..., None] for w in points]
            if axes is not None:
                parts = [np.dstack([part, family.slopes(w, x) @ axes]) for part, w in zip(parts, points, strict=True)]
            return np.stack(parts, axis=1).reshape(len(x), -1)

        def function(s: Array, y: Array) -> list[Array]:
            terms, truths = [], []
            for part in y.T.reshape(len(points), s.shape[1], depth, len(y)):
                terms.append(self._cost(s.T, part[:, 0]).sum(axis=0))
                truths += self._breaks.sides(s, part[:, 0].T)
                if self._slope is not None and axes is not None:
                    pull = evaluate(self._slope, s=s.T, est=part[:, 0]) + 0 * s.T
                    terms.extend((pull[:, None] * part[:, 1:]).sum(axis=0))
            if not family.has_slopes:
                # At its best place a jump of the form leaves the mean cost continuous, and so hard to find.
                terms.append(tally(y.T))
            return terms + [tally(truths)] * bool(truths)

        return function, Bent(statistic, [place for w in points for place in family.bends(w)])

    def _average(self, points: Array, axes: Array | None) -> Estimate:
        def kinks(y: Array) -> list[Array]:
            return self._breaks.at(y[:, :: y.shape[1] // len(points)])

        if monotonic() > self._deadline:
            raise PrecisionError(
                f"The best parameters were not found in {_MOST_SECONDS} s. Use fewer, a smoother form or cost, or "
                'method="montecarlo".'
            )
        found = self._averager.of(*self._terms(points, axes), kinks, infinite=True)
        self.method = found.method
        return found

    def at(self, w: Array) -> tuple[float, float]:
        """The risk, and a bound on its error."""
        found = self._average(w[None], None)
        return found.value[0], found.error[0]

    def _stencil(self, size: int, is_curved: bool) -> tuple[Array, Array, Array]:
        """Steps from the centre, and the weights on their averages that give the gradient and the curvature."""
        is_drawn, eye = self.method == "montecarlo", np.eye(size)
        if self.is_exact:
            h = 1.0 if self._is_quadratic else 0.02 if is_drawn else 1e-5
            steps = np.vstack([0 * eye[:1], h * eye[: size * is_curved]])
            picks = np.eye(len(steps) * (size + 1)).reshape(len(steps), size + 1, -1)[:, 1:]
            return steps, picks[0], (picks[1:] - picks[0]) / h
        h, inner = 0.05 if is_drawn else self.spacing, stencil(size)
        corners = inner[(np.count_nonzero(inner, axis=1) > 1) & is_curved]
        steps = np.vstack([0 * eye[:1], *(step * eye for step in (1, -1, 2, -2, 3, -3)), corners])
        up, down = np.eye(len(steps))[1 : 1 + 6 * size].reshape(3, 2, size, -1).swapaxes(0, 1)
        curvature = quadratic((steps[:, None] == inner).all(axis=2) * 1.0, size)[1].T
        return h * steps, np.tensordot([45, -9, 1], up - down, 1) / (60 * h), curvature / h**2

    def near(self, w: Array, axes: Array, is_curved: bool) -> Local:
        steps, to_gradient, to_curvature = self._stencil(len(w), is_curved)
        found = self._average(w + steps @ axes.T, axes if self.is_exact else None)
        values = found.value[: to_gradient.shape[1]]
        curvature = to_curvature @ values if is_curved else None
        symmetric = None if curvature is None else (curvature + curvature.T) / 2
        local = Local(found.value[0], found.error[0], to_gradient @ values, symmetric)
        if self.is_exact or self.method == "montecarlo":
            return local
        lines = values[1 : 1 + 6 * len(w)].reshape(6, -1) - values[0]
        second, fifth, sixth = np.array([[1, 1, 0, 0, 0, 0], [5, -5, -4, 4, 1, -1], [15, 15, -6, -6, 1, 1]]) @ lines
        return local._replace(roughness=np.max(np.hypot(fifth, sixth) / np.abs(second)))

    def pulls(self, w: Array, axes: Array, sample: Sample) -> Array:
        """The gradient of the cost of each draw."""
        steps, to_gradient, _ = self._stencil(len(w), False)
        function, statistic = self._terms(w + steps @ axes.T, axes if self.is_exact else None)
        return to_gradient @ np.array(function(sample.s, statistic(sample.x))[: to_gradient.shape[1]])


class SigmaPoints:
    """Points with the right means and covariances, which average a quadratic exactly."""

    def __init__(self, factor: Array, targets: int, method: str) -> None:
        mean, root = factor[:, 0], factor[:, 1:].T
        root = np.asarray(np.linalg.qr(root, mode="r")) if len(root) > len(mean) else root
        # Points as far out as the mean is large keep their digits beside it.
        sd = lengths(root.T)
        reach = np.max(np.abs(mean[sd > 0]) / sd[sd > 0], initial=len(root) + 1)
        points = mean + np.vstack([0 * mean, root, -root]) * reach
        self._weights = np.r_[1 - len(root) / reach**2, np.full(2 * len(root), 0.5 / reach**2)]
        self._s, self._x, self._method = points[:, :targets], points[:, targets:], method

    def of(self, function: Function, statistic: Statistic | None = None, kinks: object = None, **_: bool) -> Estimate:
        values = np.array(function(self._s, statistic(self._x) if statistic else self._x))
        return Estimate(values @ self._weights, 1e-13 * np.abs(values) @ self._weights, self._method)
