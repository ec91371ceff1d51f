"""The distribution of a Gaussian target given its observations. Here a batch is rows, as it is for users."""

from abc import ABC, abstractmethod
from functools import cached_property

import numpy as np

from estimo.engines.gaussian.algebra import adjoint, lengths, or_one, solve_triangle, squares
from estimo.engines.gaussian.covariance import Whitener
from estimo.engines.gaussian.updates import Update, update_for
from estimo.errors import ModelError
from estimo.inputs import Array, read_only
from estimo.lazy import linalg
from estimo.parallel import share

DEPENDENT = 1e-13
"""An exact observation that adds less than this share of itself to the others is redundant."""
_BLOCK = 2**15
"""Values that stay in the cache while they are centred and weighted."""


class Normal(ABC):
    """A normal posterior, whose mean alone depends on the observation."""

    mean_s: Array

    @cached_property
    def has_prior_mean(self) -> bool:
        return bool(self.mean_s.any())

    @abstractmethod
    def mean(self, rows: Array) -> Array: ...

    @property
    @abstractmethod
    def sd(self) -> Array:
        """For a complex component, those of its two parts as a complex number."""

    @property
    @abstractmethod
    def cov(self) -> Array: ...

    @abstractmethod
    def log_pdf(self, deviations: Array) -> Array:
        """The joint log density at rows of deviations from the mean."""

    @abstractmethod
    def log_evidence(self, rows: Array) -> Array: ...

    @abstractmethod
    def impossible(self, rows: Array) -> Array:
        """The indices of the rows that break a relation which holds among the observations."""


class Conditional(Normal):
    """`update` takes the noisy parts of x - mean_x, and then its exact parts less any that are redundant.

    `span` gives all the exact parts from those that are kept. Complex variables are circular.
    """

    def __init__(self, mean_s: Array, mean_x: Array, noise: Whitener, update: Update, span: Array) -> None:
        self.mean_s, self.mean_x, self._noise, self._update, self._span = mean_s, mean_x, noise, update, span
        self.leeway: Array | float = 0.0
        """By how much, besides rounding, each exact part may differ from what the others give."""
        self.is_redundant = span.shape[0] > span.shape[1]
        self._halves = 2 if mean_x.dtype.kind == "c" else 1

    @cached_property
    def _merge(self) -> Array:
        """Redundant observations share their weight, so that their order does not matter."""
        unit = or_one(lengths(self._span))
        return np.linalg.pinv(self._span / unit[:, None]) / unit

    def _parts(self, rows: Array) -> Array:
        parts, rank = self._noise.split((rows - self.mean_x).T), self._noise.rank
        return np.vstack([parts[:rank], self._merge @ parts[rank:]]) if len(self._span) else parts

    @cached_property
    def weights(self) -> Array:
        gain, rank = self._update.gain(), self._noise.rank
        gain = np.hstack([gain[:, :rank], gain[:, rank:] @ self._merge]) if len(self._span) else gain
        return read_only(self._noise.before(gain))

    def mean(self, rows: Array) -> Array:
        size = len(self.mean_s)
        if len(rows) < size and size * rows.shape[1] > 1024:  # the weights would cost more than they save
            return self._update.shift(self._parts(rows)).T + self.mean_s
        return affine(rows, self.mean_x, self.weights, self.mean_s)

    @cached_property
    def sd(self) -> Array:
        return self._update.sd() * (1 if self._halves == 1 else (1 + 1j) * 0.5**0.5)

    @cached_property
    def cov(self) -> Array:
        return read_only(self._update.cov())

    @cached_property
    def _triangle(self) -> Array:
        upper = np.asarray(np.linalg.qr(adjoint(self._update.root()), mode="r"))
        if len(upper) < len(self.sd) or not (np.abs(upper.diagonal()) > DEPENDENT * np.abs(self.sd)).all():
            raise ModelError(
                "The posterior has no density: the target, or a combination of its components, is known exactly."
            )
        return adjoint(upper)

    def log_pdf(self, deviations: Array) -> Array:
        energy = squares(solve_triangle(self._triangle, deviations.T, lower=True))
        return self.log_density(energy, np.log(np.abs(self._triangle.diagonal())).sum(), len(self.sd))

    def log_evidence(self, rows: Array) -> Array:
        if self.is_redundant:
            raise ModelError(
                "The observations have no density, since some are fixed by the others. Leave those out, or add noise."
            )
        energy = self._update.energy(self._parts(rows))
        return self.log_density(energy, self._noise.log_det + self._update.log_det, rows.shape[1])

    def log_density(self, energy: Array, log_det: float, size: int) -> Array:
        return -self._halves * (energy / 2 + log_det + size / 2 * np.log(2 * np.pi / self._halves))

    def impossible(self, rows: Array) -> Array:
        if not self.is_redundant:
            return np.empty(0, np.intp)
        exact = self._noise.split((rows - self.mean_x).T)[self._noise.rank :]
        sizes = self._noise.exact_sizes((np.abs(rows) + np.abs(self.mean_x)).T)
        misfit = np.abs(exact - self._span @ (self._merge @ exact)) - self.leeway
        return np.flatnonzero((misfit > 1e-12 * (sizes + np.abs(self._span) @ (np.abs(self._merge) @ sizes))).any(0))


def affine(rows: Array, centre: Array, weights: Array, level: Array) -> Array:
    """level + weights @ (row - centre) for each row. Centring first keeps the digits of data with a large offset."""
    if len(rows) <= 256 or len(rows) <= (run := max(_BLOCK // max(*weights.shape), 256)):
        return (rows - centre).dot(weights.T) + level
    out = np.empty((len(rows), len(weights)), np.result_type(rows, centre, weights, level))
    if weights.size < 256 and out.dtype == float and rows.size >= 16 * _BLOCK and rows.flags.c_contiguous:
        return _by_kernel(rows, centre, weights, level, out)
    product = np.multiply if rows.shape[1] == 1 else np.matmul
    # Arrays of one shape are added in a single loop, where broadcasting would start one for each short row.
    centres, levels = (np.tile(vector, (run, 1)) if vector.any() else None for vector in (centre, level))
    transposed = np.ascontiguousarray(weights.T)

    def work(first: int, last: int) -> None:
        for start in range(first, last, run):
            block, result = (array[start : min(start + run, last)] for array in (rows, out))
            product(block if centres is None else block - centres[: len(block)], transposed, out=result)
            if levels is not None:
                result += levels[: len(block)]

    share(work, len(rows), 16 * run if weights.size < 256 else len(rows) + 1)  # BLAS shares larger products itself
    return out


def _by_kernel(rows: Array, centre: Array, weights: Array, level: Array, out: Array) -> Array:
    from estimo.kernels.machine import LANES
    from estimo.kernels.weighting import weigh

    table = np.pad(np.vstack([weights.T, level]), ((0, 0), (0, -len(weights) % LANES))).copy()

    def work(first: int, last: int) -> None:
        weigh(read_only(rows[first : last - LANES]), centre.copy(), table, out[first:last])
        out[last - LANES : last] = (rows[last - LANES : last] - centre) @ weights.T + level

    share(work, len(rows), 2**18 // rows.shape[1])
    return out


def condition(
    mean_s: Array, target: Array, mean_x: Array, design: Array, noise: Whitener, precision: float = DEPENDENT
) -> Conditional:
    """For s = mean_s + target @ z with a white z, and a design that gives the split of x - mean_x from z."""
    span = np.empty((0, 0))
    if noise.rank < len(design):
        kept, span = independent_rows(design[noise.rank :], precision)
        design = np.vstack([design[: noise.rank], design[noise.rank :][kept]])
    return Conditional(mean_s, mean_x, noise, update_for(target, design, noise.rank), span)


def independent_rows(matrix: Array, precision: float = DEPENDENT) -> tuple[Array, Array]:
    """The indices of rows that span the others, and the coefficients that give every row from them."""
    scaled = matrix / or_one(lengths(matrix))[:, None]
    scaled /= or_one(lengths(scaled.T))
    size = lengths(scaled)
    if len(matrix) == 1 or not size.any():
        return np.flatnonzero(size), np.ones((len(matrix), np.count_nonzero(size)))
    upper, order = linalg.qr(scaled.T / or_one(size), mode="r", pivoting=True, check_finite=False)
    rank = np.count_nonzero(np.abs(upper.diagonal()) > precision)
    span = solve_triangle(upper[:rank, :rank], upper[:rank], lower=False).T[np.argsort(order)]
    span[np.abs(span) < precision] = 0
    unit = or_one(size * lengths(matrix))
    return order[:rank], span * unit[:, None] / unit[order[:rank]]


class Composite(Normal):
    """Complex variables that need not be circular, as real ones. Imaginary parts follow all the real parts."""

    def __init__(self, real: Conditional, complex_targets: Array, complex_columns: Array) -> None:
        self._real, self._targets, self._columns = real, complex_targets, complex_columns
        self.mean_s = self._joined(real.mean_s)

    def _joined(self, parts: Array) -> Array:
        if not self._targets.any():
            return parts
        values = parts[..., : len(self._targets)].astype(complex)
        values[..., self._targets] += 1j * parts[..., len(self._targets) :]
        return values

    def mean(self, rows: Array) -> Array:
        return self._joined(self._real.mean(_halved(rows, self._columns)))

    @property
    def sd(self) -> Array:
        return self._joined(self._real.sd)

    @property
    def cov(self) -> Array:
        return self._joined(adjoint(self._joined(self._real.cov))).conj()

    def log_pdf(self, deviations: Array) -> Array:
        return self._real.log_pdf(_halved(deviations, self._targets))

    def log_evidence(self, rows: Array) -> Array:
        return self._real.log_evidence(_halved(rows, self._columns))

    def impossible(self, rows: Array) -> Array:
        return self._real.impossible(_halved(rows, self._columns))


def _halved(rows: Array, is_complex: Array) -> Array:
    return np.hstack([rows.real, rows.imag[:, is_complex]])
