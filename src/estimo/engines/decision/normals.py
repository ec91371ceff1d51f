"""Gaussian hypotheses, in real coordinates. A complex component is two: its real part, then its imaginary part."""

from collections.abc import Sequence
from functools import cached_property
from typing import Any

import numpy as np

from estimo.engines.decision.sources import Source
from estimo.engines.decision.spaces import NO_VALUES, complex_columns, plain_space
from estimo.engines.gaussian.affine import CONSTANT
from estimo.engines.gaussian.algebra import dense, lengths, squares, times
from estimo.engines.gaussian.covariance import Covariance, Dense, Diagonal, factor
from estimo.engines.gaussian.inputs import read_covariance, read_mean
from estimo.engines.gaussian.system import Output
from estimo.engines.gaussian.text import linear_text
from estimo.engines.problems.text import TextProblem
from estimo.engines.quadrature.density import Density
from estimo.engines.symbolic import SymbolicDensity, plan_for
from estimo.errors import ModelError
from estimo.inputs import Array
from estimo.models.distributions import Named
from estimo.models.expression import INDEX, number, symbol

MOST_CORRELATED = 4096
_ON_SUPPORT = 1e-12


def _real_columns(is_complex: Array) -> Array:
    """Which of the real and imaginary parts, in turn, are there."""
    return np.column_stack([np.ones_like(is_complex), is_complex]).ravel()


class GaussianSource(Source):
    def __init__(self, space: TextProblem, mean: Array, cov: Covariance) -> None:
        self.space, self.mean, self.cov = space, mean, cov
        self.is_complex = complex_columns(space)
        self.is_continuous = cov.rank == len(mean)

    @cached_property
    def _kept(self) -> Array:
        return _real_columns(self.is_complex)

    def real(self, rows: Array) -> Array:
        """Observations in the real coordinates."""
        if len(self.mean) == rows.shape[1]:
            return rows.real
        pairs = np.ascontiguousarray(rows, complex).view(float)
        return pairs if self._kept.all() else pairs[:, self._kept]

    def observed(self, real: Array) -> Array:
        """The inverse of `real`."""
        if not self.is_complex.any():
            return real
        pairs = np.zeros((len(real), len(self._kept)))
        pairs[:, self._kept] = real
        return pairs.view(complex)

    @cached_property
    def root(self) -> Array:
        """A column for each independent source."""
        root = self.cov.root
        return root if root.ndim == 2 or self.is_continuous else dense(root)[:, root > 0]

    @cached_property
    def _log_volume(self) -> float:
        """Within the support, so that two singular laws on the same one can be compared."""
        if self.is_continuous or not self.cov.rank:
            return self.cov.log_det * bool(self.cov.rank)
        heavy_first = self.root[np.argsort(-lengths(self.root))]
        return float(np.log(np.abs(np.linalg.qr(heavy_first).R.diagonal())).sum())

    def holds(self, offsets: Array, sizes: Array) -> Array:
        """Whether each column of offsets from the mean, made from numbers of these sizes, stays in the support."""
        exact = self.cov.split(offsets)[self.cov.rank :]
        return np.asarray((np.abs(exact) <= _ON_SUPPORT * self.cov.exact_sizes(sizes)).all(axis=0))

    def log(self, rows: Array) -> Array:
        columns, rank = self.real(rows).T, self.cov.rank
        offsets = np.subtract(columns, self.mean[:, None], order="C" if len(columns) < 8 else "K")
        log = -0.5 * (squares(self.cov.split(offsets)[:rank]) + rank * np.log(2 * np.pi)) - self._log_volume
        if self.is_continuous:
            return log
        return np.where(self.holds(offsets, np.abs(columns) + np.abs(self.mean[:, None])), log, -np.inf)

    def exact_parts(self, rows: Array) -> Any:
        return len(self.mean) - self.cov.rank

    def draw(self, count: int, rng: np.random.Generator) -> Array:
        return self.observed(times(self.root, rng.standard_normal((self.cov.rank, count))).T + self.mean)

    def density(self) -> Density | None:
        if not self.cov.rank:
            return None
        log = Named("Normal", (number(self.mean[0]), number(self.cov.sd[0]))).log_density(symbol("x"), observed=True)
        return SymbolicDensity(plan_for(log, "x", False), NO_VALUES)

    def atoms(self) -> Array:
        return self.mean[: 1 - self.cov.rank]


def from_numbers(
    means: Sequence[Array], covs: Sequence[Array], shape: tuple[int, ...], is_complex: bool
) -> list[GaussianSource]:
    """One covariance may serve all. Complex ones are circular."""
    size, space, factors = (*shape, 1)[0], plain_space(shape[0] if shape else None, is_complex), []
    for place, given in enumerate(covs):
        name = f"covs[{place}]" if len(covs) > 1 else "The shared covariance"
        cov = read_covariance(given, name, size, f"the observation has {size} components")
        if is_complex and cov.ndim == 1:
            cov = np.repeat(cov / 2, 2)
        elif is_complex:
            cov = np.kron(cov.real / 2, np.eye(2)) + np.kron(cov.imag / 2, [[0, -1], [1, 0]])
        factors.append(factor(cov, name))
    dtype = complex if is_complex else float
    return [
        GaussianSource(
            space, read_mean(mean, f"means[{place}]", size, dtype).view(float), factors[place % len(factors)]
        )
        for place, mean in enumerate(means)
    ]


def from_scipy(frozen: Any) -> GaussianSource | None:
    if type(frozen).__name__ == "multivariate_normal_frozen":
        shape = frozen.mean.shape * (frozen.mean.size > 1)
        return from_numbers([frozen.mean.reshape(shape) * 1.0], [frozen.cov * 1.0], shape, False)[0]
    if getattr(getattr(frozen, "dist", None), "name", None) == "norm" or type(frozen).__name__ == "Normal":
        sd = frozen.std() if hasattr(frozen, "std") else frozen.standard_deviation()
        mean, sd = np.broadcast_arrays(frozen.mean() * 1.0, sd)
        if mean.ndim < 2 and np.isfinite(mean + sd).all():
            return GaussianSource(plain_space(len(mean) if mean.ndim else None), mean.ravel(), Diagonal(sd.ravel()))
    return None


def from_text(space: TextProblem) -> GaussianSource | None:
    if (text := linear_text(space)) is None:
        return None
    system, kept = text.system(space.spec.lengths), _real_columns(complex_columns(space))

    def real(matrix: Array) -> Array:
        return np.stack([matrix.real, matrix.imag], axis=1).reshape(-1, matrix.shape[1])[kept]

    if (sd := _independent_spreads(system.observed)) is not None:
        mean = np.vstack([output.matrix([CONSTANT], complex) for output in system.observed])
        return GaussianSource(space, real(mean)[:, 0], Diagonal(real(sd[:, None])[:, 0]))
    if kept.sum() > MOST_CORRELATED:
        raise ModelError(f"A Gaussian hypothesis can have at most {MOST_CORRELATED:,} correlated real values.")
    matrix = real(system.factor())
    return GaussianSource(space, matrix[:, 0], Dense.of_root(matrix[:, 1:]))


def _independent_spreads(outputs: Sequence[Output]) -> Array | None:
    """Those of the real and imaginary parts, as one complex number, unless any two parts are correlated."""
    seen, spreads = set[str](), []
    for output in outputs:
        sources = [source for source in output.form if source != CONSTANT]
        noise = output.matrix(sources, complex)
        is_shared = seen.intersection(sources) or (output.is_record and not all(s.endswith(INDEX) for s in sources))
        if is_shared or (np.abs((noise.real * noise.imag).sum(axis=1)) > 1e-15 * lengths(noise) ** 2).any():
            return None
        seen.update(sources)
        spreads.append(lengths(noise.real) + 1j * lengths(noise.imag))
    return np.concatenate(spreads)
