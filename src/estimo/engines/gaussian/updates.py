"""Conditioning a target A z on y = B z + noise, where z and the noise are white. Each form suits one shape of B."""

from abc import ABC, abstractmethod
from functools import cached_property

import numpy as np

from estimo.engines.gaussian.algebra import Basis, adjoint, after, dense, difference, lengths, squares, times
from estimo.inputs import Array


class Update(ABC):
    log_det: float
    """Half the logarithm of the determinant of the covariance of y."""

    @abstractmethod
    def shift(self, y: Array) -> Array:
        """The posterior mean for each column."""

    @abstractmethod
    def gain(self) -> Array:
        """The matrix that `shift` applies."""

    @abstractmethod
    def energy(self, y: Array) -> Array:
        """The squared Mahalanobis length of each column."""

    @abstractmethod
    def root(self) -> Array:
        """A factor of the posterior covariance."""

    def sd(self) -> Array:
        return lengths(self.root())

    def cov(self) -> Array:
        root = self.root()
        return root @ adjoint(root)


class Tall(Update):
    """Solves in the dimension of z, which here has the standard deviations 1 / penalty."""

    def __init__(self, target: Array, design: Array, penalty: Array) -> None:
        self._target, self._basis = target, Basis(design, penalty)
        self.log_det = self._basis.log_det - np.log(penalty[penalty > 0]).sum()

    def shift(self, y: Array) -> Array:
        return times(self._target, self._basis.solve(self._basis.coordinates(y)))

    def gain(self) -> Array:
        return adjoint(self._basis.combine(adjoint(self.root())))

    def energy(self, y: Array) -> Array:
        return squares(self._basis.remainder(y))

    def root(self) -> Array:
        return times(self._target, self._basis.inverse)


class Wide(Update):
    """Solves in the dimension of y, whose entries after the first `noisy` are exact. `scales` multiply the columns."""

    def __init__(self, target: Array, design: Array, noisy: int, scales: Array | None = None) -> None:
        self._target, self._basis = target, Basis(adjoint(design), (np.arange(len(design)) < noisy) * 1.0, scales)
        self.log_det = self._basis.log_det

    def shift(self, y: Array) -> Array:
        return times(self._target, self._basis.combine(self._basis.solve(y, True)))

    @cached_property
    def _explained(self) -> Array:
        return times(self._target, self._basis.top)

    def gain(self) -> Array:
        return self._explained @ adjoint(self._basis.inverse)

    def energy(self, y: Array) -> Array:
        return squares(self._basis.solve(y, True))

    def root(self) -> Array:
        return adjoint(self._basis.remainder(adjoint(dense(self._target))))

    @cached_property
    def _share_left(self) -> Array:
        """Of each variance. Where it is small, this subtraction has lost its digits."""
        return np.nan_to_num(1 - (lengths(self._explained) / lengths(self._target)) ** 2, nan=1.0)

    def sd(self) -> Array:
        sd, close = lengths(self._target) * np.sqrt(np.abs(self._share_left)), np.flatnonzero(self._share_left < 1e-2)
        if len(close):
            chosen = after((close[:, None] == np.arange(len(sd))) * 1.0, self._target)
            sd[close] = lengths(self._basis.remainder(adjoint(chosen)).T)
        return sd

    def cov(self) -> Array:
        if (self._share_left < 1e-2).any():
            return super().cov()
        prior = np.diag(self._target**2) if self._target.ndim == 1 else self._target @ adjoint(self._target)
        return prior - self._explained @ adjoint(self._explained)


class Staged(Update):
    """A few exact entries of y first, and then its many noisy ones."""

    def __init__(self, target: Array, design: Array, noisy: int) -> None:
        size = design.shape[1]
        self._noisy, self._exact = noisy, Wide(np.ones(size), design[noisy:], 0)
        free, fixed = self._exact.root()[:, :size], self._exact.gain()
        self._direct, self._predicted = times(target, fixed), design[:noisy] @ fixed
        self._rest = Tall(_confined(dense(target), free), _confined(design[:noisy], free), np.ones(size))
        self.log_det = self._exact.log_det + self._rest.log_det

    def _surprise(self, y: Array) -> Array:
        return y[: self._noisy] - self._predicted @ y[self._noisy :]

    def shift(self, y: Array) -> Array:
        return self._direct @ y[self._noisy :] + self._rest.shift(self._surprise(y))

    def gain(self) -> Array:
        gain = self._rest.gain()
        return np.hstack([gain, self._direct - gain @ self._predicted])

    def energy(self, y: Array) -> Array:
        return self._exact.energy(y[self._noisy :]) + self._rest.energy(self._surprise(y))

    def root(self) -> Array:
        return self._rest.root()


def _confined(rows: Array, projector: Array) -> Array:
    product = rows @ projector
    return difference(product, 0 * product, np.abs(rows) @ np.abs(projector))


class Direct(Update):
    """For a y that is itself white, from its covariance with the target and what that leaves unexplained."""

    log_det = 0.0

    def __init__(self, cross: Array, root: Array) -> None:
        self._cross, self._root = cross, root

    def shift(self, y: Array) -> Array:
        return self._cross @ y

    def gain(self) -> Array:
        return self._cross

    def energy(self, y: Array) -> Array:
        return squares(y)

    def root(self) -> Array:
        return self._root


def update_for(target: Array, design: Array, noisy: int) -> Update:
    """The form that solves in the smaller dimension. The exact rows, after the first `noisy`, are independent."""
    if noisy < design.shape[1] or not noisy:
        return Wide(target, design, noisy)
    return Tall(target, design, np.ones(design.shape[1])) if noisy == len(design) else Staged(target, design, noisy)
