"""The two ways to give a Gaussian model in numbers: by its moments, and as x = H s + noise."""

from dataclasses import dataclass
from functools import cached_property

import numpy as np

from estimo.engines.gaussian.algebra import adjoint, after, dense, lengths, or_one, times
from estimo.engines.gaussian.conditional import Conditional, condition
from estimo.engines.gaussian.covariance import Covariance, Dense, Diagonal, factor
from estimo.engines.gaussian.updates import Direct, Tall, Wide
from estimo.errors import ModelError
from estimo.inputs import Array

_INCONSISTENT = (
    "cov_sx is too large for cov_s and cov_x: together they are not positive semidefinite, as when a correlation "
    "exceeds 1. Check the three, and that they are variances rather than standard deviations."
)


@dataclass
class Linear:
    """x = offset + H s + noise. Only `design`, which is H as the noise splits it, is kept."""

    mean_s: Array
    prior: Covariance
    offset: Array
    design: Array
    noise: Covariance
    mean_x: Array

    @property
    def linear(self) -> "Linear":
        return self

    @cached_property
    def conditional(self) -> Conditional:
        root, (count, size) = self.prior.root, self.design.shape
        if root.ndim == 1 and self.noise.rank == count and self.prior.rank == size:  # this spares a copy of the design
            update = (
                Tall(np.ones(size), self.design, 1 / root) if count >= size else Wide(root, self.design, count, root)
            )
            return Conditional(self.mean_s, self.mean_x, self.noise, update, np.empty((0, 0)))
        design, exact = after(self.design, root), slice(self.noise.rank, None)
        if root.ndim == 1 or self.prior.rank == size:
            return condition(self.mean_s, root, self.mean_x, design, self.noise)
        # A singular prior is known only to rounding, which must neither inform nor contradict an exact observation.
        reach = np.abs(self.design[exact]) @ self.prior.sd
        design[exact][lengths(design[exact]) < 1e-12 * reach] = 0
        found = condition(self.mean_s, root, self.mean_x, design, self.noise)
        found.leeway = 1e-6 * reach[:, None]
        return found

    @property
    def implies_matrix(self) -> bool:
        """Whether `matrix` gives this same model to the bit, so that H need not be kept for saving."""
        is_scaled = isinstance(self.noise, Diagonal) and self.noise.rank == len(self.design)
        return is_scaled and self.design.dtype.kind == "f" and not self.mean_s.any()

    def matrix(self) -> Array:
        """H under independent noise. Dividing by the very factor that whitened it undoes the rounding too."""
        return self.design / (1 / self.noise.sd)[:, None]

    def factor(self) -> Array:
        """A row for each target and each observed value: its mean, and then its coefficient on every source."""
        root, own = dense(self.prior.root), np.eye(len(self.design), self.noise.rank)
        x = self.noise.join(np.hstack([self.design @ root, own]))
        return np.block([[self.mean_s[:, None], root, np.zeros((len(root), own.shape[1]))], [self.mean_x[:, None], x]])

    def draw(self, count: int, rng: np.random.Generator) -> tuple[Array, Array]:
        def white(size: int) -> Array:
            if self.mean_x.dtype.kind == "c":
                return (rng.standard_normal((count, 2 * size)).view(complex) * 0.5**0.5).T
            return rng.standard_normal((count, size)).T

        deviation = times(self.prior.root, white(self.prior.root.shape[-1]))
        parts = self.design @ deviation
        parts[: self.noise.rank] += white(self.noise.rank)
        x = self.noise.join(parts).T + self.mean_x
        return np.ascontiguousarray(deviation.T + self.mean_s), np.ascontiguousarray(x)


class Joint:
    """Means and covariances, of which a diagonal one is a vector. Raises ModelError unless they are consistent.

    The scales are the sizes of the numbers from which the covariances were computed, if those were larger.
    """

    def __init__(
        self,
        means: tuple[Array, Array],
        cov_s: Array,
        cov_x: Array,
        cov_sx: Array,
        scales: tuple[Array, Array] | None = None,
    ) -> None:
        (self.mean_s, self.mean_x), self.cov_s, self.cov_x, self.cov_sx = means, cov_s, cov_x, cov_sx
        self.prior = factor(cov_s, "cov_s", scales and scales[0])
        self.spread = factor(cov_x, "cov_x", scales and scales[1])
        self._scale_s, self._scale_x = scales or (self.prior.sd, self.spread.sd)
        cross, left = _regress(cov_s, cov_sx, self.spread, self._scale_s, self._scale_x)
        span = np.empty((len(self.mean_x) - self.spread.rank, 0))
        self.conditional: Conditional = _Shared(self.mean_s, self.mean_x, self.spread, Direct(cross, left.root), span)

    @cached_property
    def linear(self) -> Linear:
        if len(self.mean_x) > 10_000:
            raise ModelError("This needs the covariance of x given s, which is too large here. Use Gaussian.linear.")
        cross, noise = _regress(self.cov_x, adjoint(self.cov_sx), self.prior, self._scale_x, self._scale_s)
        slopes = self.prior.before_noisy(cross)
        return Linear(
            self.mean_s, self.prior, self.mean_x - slopes @ self.mean_s, noise.split(slopes), noise, self.mean_x
        )

    def draw(self, count: int, rng: np.random.Generator) -> tuple[Array, Array]:
        return self.linear.draw(count, rng)


class Rooted(Joint):
    """The same from factors on shared sources, which hold twice the digits: cov_sx = root_s root_x*."""

    def __init__(self, mean_s: Array, root_s: Array, mean_x: Array, root_x: Array) -> None:
        self.mean_s, self.mean_x, self.cov_sx = mean_s, mean_x, root_s @ adjoint(root_x)
        self.cov_s, self.cov_x = root_s @ adjoint(root_s), root_x @ adjoint(root_x)
        self.prior, self.spread = factor(self.cov_s, "cov_s"), factor(self.cov_x, "cov_x")
        self._scale_s, self._scale_x = self.prior.sd, self.spread.sd
        self.conditional = condition(mean_s, root_s, mean_x, root_x, Diagonal(np.zeros(len(mean_x))))


def _regress(cov: Array, cross: Array, given: Covariance, scale: Array, given_scale: Array) -> tuple[Array, Dense]:
    """The covariance of one vector with the white parts of another, and the covariance that this leaves."""
    explained, unexplained = np.split(adjoint(given.split(adjoint(cross))), [given.rank], axis=1)
    if (np.abs(unexplained) > 1e-13 * np.outer(scale, given.exact_sizes(given_scale[:, None]))).any():
        raise ModelError(_INCONSISTENT)
    scale = np.maximum(scale, lengths(given.before_noisy(explained) * given_scale))
    return explained, Dense(dense(cov) - explained @ adjoint(explained), _INCONSISTENT, scale)


class _Shared(Conditional):
    """Of all the weights that serve redundant observations, it has the least in units of their spreads."""

    @cached_property
    def weights(self) -> Array:
        spread = self._noise
        if not (self.is_redundant and isinstance(spread, Dense)):
            return super().weights
        unit = or_one(spread.sd)
        return self._update.gain() @ np.linalg.pinv(spread.root / unit[:, None], rtol=0) / unit
