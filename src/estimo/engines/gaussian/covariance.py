"""Covariances, held as factors. A singular one splits a vector into noisy parts and exact ones."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from estimo.engines.gaussian.algebra import (
    EPSILON,
    cholesky,
    difference,
    lengths,
    or_one,
    solve_triangle,
    squares,
    times,
)
from estimo.errors import ModelError
from estimo.inputs import Array
from estimo.lazy import cached, linalg

Signal = Callable[[], Array] | None
SLACK = 1e-9
"""How far a correlation may be out, by the rounding of the user's own arithmetic, before it is called a mistake."""


class Whitener(ABC):
    """A linear map that takes a random vector to `rank` uncorrelated parts of unit variance, and then zeros."""

    rank: int
    _pivots: Array

    @cached
    def log_det(self) -> float:
        """Minus the logarithm of its determinant."""
        return float(np.log(self._pivots).sum())

    @abstractmethod
    def split(self, columns: Array) -> Array:
        """The map applied to columns, as a new array."""

    @abstractmethod
    def before(self, rows: Array) -> Array:
        """Rows of weights on the parts, as weights on the vector."""

    @abstractmethod
    def exact_sizes(self, sizes: Array) -> Array:
        """For entries of these magnitudes, the magnitude of the terms in each exact part."""


class Covariance(Whitener):
    root: Array
    """Times its adjoint, the covariance. A diagonal one is held as a vector."""
    sd: Array

    @abstractmethod
    def join(self, parts: Array) -> Array:
        """The inverse of `split`."""

    def before_noisy(self, rows: Array) -> Array:
        """As `before`, for weights on the noisy parts alone."""
        exact = len(self.sd) - self.rank
        return self.before(np.hstack([rows, np.zeros((len(rows), exact))]) if exact else rows)


class Diagonal(Covariance):
    def __init__(self, sd: Array) -> None:
        self.sd = self.root = sd
        self.rank = int(np.count_nonzero(sd))
        is_regular = self.rank == len(sd)
        order: Any = slice(None) if is_regular else np.argsort(sd == 0, kind="stable")
        self._order, self._back = order, order if is_regular else np.argsort(order)
        self._pivots = sd if is_regular else or_one(sd[self._order])

    def split(self, columns: Array) -> Array:
        return times(1 / self._pivots, columns[self._order])

    def join(self, parts: Array) -> Array:
        return times(self._pivots, parts)[self._back]

    def before(self, rows: Array) -> Array:
        return (rows / self._pivots)[:, self._back]

    def exact_sizes(self, sizes: Array) -> Array:
        return sizes[self._order][self.rank :]


class Dense(Covariance):
    """Raises ModelError with `complaint` unless the matrix is positive semidefinite.

    `scale` is the size, as a standard deviation, of the numbers from which each row was computed. For a noise,
    `signal` is the size of what each row is added to.
    """

    _order: Any = slice(None)
    _back: Any = slice(None)

    def __init__(self, matrix: Array, complaint: str, scale: Array | None = None, signal: Signal = None) -> None:
        self.sd = np.sqrt(np.maximum(matrix.diagonal().real, 0))
        scale, root = self.sd if scale is None else scale, cholesky(matrix)
        if root is None or (root.diagonal().real < 1e-3 * scale).any():
            root, self._order = _pivoted_root(matrix, scale, complaint)
        if signal and 0 < root.shape[1] < len(root):
            root, self._order = _noisiest_first(root, self._order, self.sd[self._order], signal()[self._order])
        self._settle(root, scale)

    @classmethod
    def of_root(cls, root: Array) -> "Dense":
        """The covariance root @ root.T of a real matrix, without that product, in which a weak part would be lost."""
        found = cls.__new__(cls)
        found.sd = lengths(root)
        upper, found._order = linalg.qr((root / or_one(found.sd)[:, None]).T, mode="r", pivoting=True)
        upper = upper[: np.count_nonzero(np.abs(upper.diagonal()) > 8 * len(root) * EPSILON)]
        found._settle(upper.T * np.sign(upper.diagonal()) * found.sd[found._order, None], found.sd)
        return found

    @classmethod
    def of_triangle(cls, lower: Array) -> "Dense":
        """The same for a lower triangle with a positive diagonal, which needs no factoring unless it is singular."""
        found = cls.__new__(cls)
        found.sd = lengths(lower)
        if not (lower.diagonal() > 1e-6 * found.sd).all():
            return cls.of_root(lower)
        found._settle(lower, found.sd)
        return found

    def _settle(self, root: Array, scale: Array) -> None:
        if not isinstance(self._order, slice):
            self._back = np.argsort(self._order)
        self.rank, self._lower, self.root = root.shape[1], root[: root.shape[1]], root[self._back]
        self._relation, self._exact_scale = root[self.rank :], scale[self._order][self.rank :, None]
        if len(self._relation):
            self._relation = solve_triangle(self._lower.T, self._relation.T, lower=False).T
            self._relation[np.abs(self._relation) * scale[self._order][: self.rank] < 1e-13 * self._exact_scale] = 0
        self._pivots = self._lower.diagonal().real

    def split(self, columns: Array) -> Array:
        if not len(self._relation):
            return solve_triangle(self._lower, columns[self._order], lower=True)
        kept, rest = np.split(columns[self._order], [self.rank])
        exact = difference(rest, self._relation @ kept, np.abs(self._relation) @ np.abs(kept), roundings=1e5)
        return np.vstack([solve_triangle(self._lower, kept, lower=True), exact])

    def join(self, parts: Array) -> Array:
        kept = self._lower @ parts[: self.rank]
        return np.vstack([kept, parts[self.rank :] + self._relation @ kept])[self._back]

    def before(self, rows: Array) -> Array:
        if not len(self._relation):
            return solve_triangle(self._lower.T, rows.T, lower=False).T[:, self._back]
        noisy, exact = np.split(rows, [self.rank], axis=1)
        kept = solve_triangle(self._lower.T, noisy.T, lower=False).T - exact @ self._relation
        return np.hstack([kept, exact])[:, self._back]

    def exact_sizes(self, sizes: Array) -> Array:
        kept, rest = np.split(sizes[self._order], [self.rank])
        # A variance that was lost in rounding still allows a deviation of its square root.
        return rest + np.abs(self._relation) @ kept + 1e6 * self._exact_scale


def _pivoted_root(matrix: Array, scale: Array, complaint: str) -> tuple[Array, Array]:
    """A lower trapezoidal factor of the matrix with its rows in the order returned."""
    unit = or_one(scale)
    scaled = matrix / unit / unit[:, None]
    (factorise,) = linalg.get_lapack_funcs(["pstrf"], [scaled])
    tolerance = 4 * (len(matrix) + 4) * EPSILON
    packed, order, rank, _ = factorise(scaled, tol=tolerance, lower=True)
    rank *= scaled.diagonal().real.max() > tolerance  # LAPACK does not test its first pivot
    root, order = np.tril(packed)[:, :rank], order - 1
    rest = order[rank:]
    left = scaled[np.ix_(rest, rest)] - root[rank:] @ root[rank:].conj().T
    if not np.abs(left).max(initial=0) <= SLACK or matrix[scale == 0].any():
        raise ModelError(complaint)
    return root * unit[order, None], order


def _noisiest_first(root: Array, order: Array, sd: Array, signal: Array) -> tuple[Array, Array]:
    """The factor reordered. Were a quiet row to cancel the noise of loud ones, its signal would bury theirs."""
    rank, rows = root.shape[1], root / or_one(sd)[:, None]
    loudness, left = np.nan_to_num(sd / signal, posinf=1e300), squares(rows.T)
    basis, chosen = np.zeros((rank, rank), root.dtype), np.empty(rank, np.intp)
    for step in range(rank):
        chosen[step] = np.where(left > 1e-6 * left.max(), loudness * np.sqrt(np.abs(left)), -1).argmax()
        fresh = rows[chosen[step]]
        for _ in range(2):  # once is not orthogonal to rounding
            fresh = fresh - (basis[:step] @ fresh.conj()).conj() @ basis[:step]
        basis[step] = fresh / np.linalg.norm(fresh)
        left -= np.abs(rows @ basis[step].conj()) ** 2
        left[chosen[step]] = 0
    places = np.r_[chosen, np.setdiff1d(np.arange(len(root)), chosen)]
    return np.tril(root[places] @ basis.conj().T), order[places]


def factor(cov: Array, name: str, scale: Array | None = None, signal: Signal = None) -> Covariance:
    """The factor of a covariance that is a matrix, or a diagonal held as a vector."""
    if cov.ndim == 1:
        return Diagonal(np.sqrt(cov))
    complaint = (
        f"{name} is not positive semidefinite: it gives some combination a negative variance. Check its entries, "
        "and give them in full precision if it is singular."
    )
    return Dense(cov, complaint, scale, signal)


class Blocks(Whitener):
    """Noise that is correlated only within each element of some records.

    Each step takes from one run of entries a multiple of another. What is left has the standard deviations `sd`.
    """

    def __init__(self, steps: Sequence[tuple[slice, slice, Array]], sd: Array) -> None:
        self._steps, self._diagonal = steps, Diagonal(sd)
        self.rank, self._pivots = self._diagonal.rank, self._diagonal._pivots

    def split(self, columns: Array) -> Array:
        columns = columns.astype(np.result_type(columns, *(gain for *_, gain in self._steps)))
        sizes = np.abs(columns)
        for run, source, gain in self._steps:
            sizes[run] += times(np.abs(gain), sizes[source])
            columns[run] = difference(columns[run], times(gain, columns[source]), sizes[run], roundings=8)
        return self._diagonal.split(columns)

    def before(self, rows: Array) -> Array:
        rows = self._diagonal.before(rows)
        for run, source, gain in reversed(self._steps):
            rows[:, source] -= rows[:, run] * gain
        return rows

    def exact_sizes(self, sizes: Array) -> Array:
        sizes = sizes.copy()
        for run, source, gain in self._steps:
            sizes[run] += times(np.abs(gain), sizes[source])
        return self._diagonal.exact_sizes(sizes)
