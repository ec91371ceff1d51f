"""The generalised likelihood-ratio test for a signal that is linear in unknown amplitudes."""

from typing import Any, Literal

import numpy as np

from estimo.engines.chisquare import QuadraticForm
from estimo.engines.decision.spaces import plain_space
from estimo.engines.gaussian.algebra import lengths, or_one, squares
from estimo.engines.gaussian.covariance import factor
from estimo.engines.gaussian.inputs import numbers, read_covariance
from estimo.errors import DataError, ModelError
from estimo.inputs import Array, as_double, as_numbers, as_probability, is_finite
from estimo.lazy import special
from estimo.model import copies
from estimo.parallel import share
from estimo.results import Result, Table, axes, plain

_DEPENDENT, _BLOCK, _BLOCKS_IN_RUN = 1e-11, 2**16, 32


class Glrt(Result):
    """Call it on records to get decisions: 1 where the signal is present."""

    def __init__(self, H: Any, pfa: float, noise_var: Any, noise_shape: Any, interference: Any, signal: Any) -> None:
        self._pfa, design = as_probability(pfa, "pfa", "1e-6"), _columns(H, "H")
        size, self._count = design.shape
        others = np.empty((size, 0)) if interference is None else _columns(interference, "interference")
        if len(others) != size:
            raise ModelError(f"interference has {len(others)} rows, but must have the {size} of H.")
        if noise_var is not None and noise_shape is not None:
            raise ModelError("Give noise_var if the noise is known, or noise_shape if its level is not, but not both.")
        self._is_known = noise_var is not None
        name, given = ("noise_var", noise_var) if self._is_known else ("noise_shape", noise_shape)
        cov = numbers(1.0 if given is None else given, name, 2, True)
        self._noise = factor(read_covariance(cov, name, size, f"H has {size} rows"), name)
        if self._noise.rank < size:
            raise ModelError(f"{name} must be positive definite: every sample needs some noise of its own.")
        self._white_var = None if cov.ndim else float(cov.real)
        is_complex = any(part.dtype.kind == "c" for part in (design, others, cov))
        if signal not in (None, "complex", *["real"] * (not is_complex)):
            raise ModelError(f'signal must be "complex", or "real" if all that is given is real, not {signal!r}.')
        self._parts = 2 if is_complex or signal == "complex" else 1
        self._space, stacked = (
            plain_space(size, self._parts == 2),
            self._noise.split(np.concatenate([others, design], axis=1)),
        )
        self._spare = size - stacked.shape[1]
        if self._spare < (not self._is_known):
            unknowns = f"{stacked.shape[1]} amplitudes" + " and the noise level" * (not self._is_known)
            raise ModelError(f"{size} samples are too few for {unknowns}.")
        unit = or_one(lengths(stacked.T))
        self._basis, upper = np.linalg.qr(stacked / unit)
        for column in (np.abs(upper.diagonal()) < _DEPENDENT).nonzero()[0][:1] - others.shape[1]:
            which = f"{column} of H" if column >= 0 else f"{column + others.shape[1]} of interference"
            raise ModelError(
                f"Column {which} is zero, or a combination of the interference and earlier columns. Drop it."
            )
        # BLAS multiplies by four columns at a time faster than by three.
        self._probes = np.concatenate([np.zeros((size, -len(unit) % 4)), self._basis.conj()], axis=1)
        self._visible = (upper * unit)[-self._count :, -self._count :]
        half, rest = self._parts * self._count / 2, self._parts * self._spare / 2
        if self._is_known:
            self._level = self._threshold = float(special.gammainccinv(half, self._pfa))
        else:  # the ratio of the energy in the signal's space to that outside all the columns
            self._level = float(special.betainccinv(half, rest, self._pfa) / special.betaincinv(rest, half, self._pfa))
            self._threshold = self._parts * size / 2 * float(np.log1p(self._level))
        stated = {"H": H, "noise_var": noise_var, "noise_shape": noise_shape, "interference": interference}
        self._stated = copies(stated) | {"signal": signal}

    def statistic(self, x: Any) -> Any:
        """The logarithm of the ratio of the two greatest likelihoods, for records that lie along the last axis."""
        data = self._space.arrange(x)
        rows, out = data.rows if self._parts == 2 else data.rows.real, np.empty(len(data.rows))
        height = max(_BLOCK // rows.shape[1], 64)

        def fill(first: int, last: int) -> None:
            for start in range(first, last, _BLOCKS_IN_RUN * height):
                run = rows[start : min(start + _BLOCKS_IN_RUN * height, last)]
                inside, outside, left = self._energies(run, height)
                for at in range(0, len(left), height):
                    if not is_finite(records := run[chosen := left[at : at + height]]):
                        data.require_finite()
                    inside[chosen], outside[chosen] = self._careful_energies(self._noise.split(records.T).T)
                values = inside if self._is_known else rows.shape[1] * np.log1p(inside / outside)
                out[start : start + len(run)] = self._parts / 2 * values

        with np.errstate(all="ignore"):
            share(fill, len(rows), 4 * height)
        return data.shaped(out, False)

    def _energies(self, rows: Array, height: int) -> tuple[Array, Array, Array]:
        """Those in the signal's space and outside all the columns, and the rows for which that loses digits."""
        along, total = np.empty((len(rows), self._probes.shape[1]), complex if self._parts == 2 else float), []
        for block in (slice(start, start + height) for start in range(0, len(rows), height)):
            white = rows[block] if self._white_var else self._noise.split(rows[block].T).T
            total.append(np.vecdot(white, white).real if white.flags.c_contiguous else squares(white.T))
            np.matmul(white, self._probes, out=along[block])
        whole, powers = np.concatenate(total), np.square(np.abs(along.T, order="C"))
        inside, outside = powers[-self._count :].sum(axis=0), whole - powers.sum(axis=0)
        is_plain = (whole > 1e-250) & (whole < 1e250) & (inside > 1e-24 * whole)
        if self._is_known:
            return inside / (self._white_var or 1), outside, (~is_plain).nonzero()[0]
        return inside, outside, (~(is_plain & (outside > whole / 128))).nonzero()[0]

    def _careful_energies(self, white: Array) -> tuple[Array, float]:
        """The same in any units, from the residuals themselves. An unknown level leaves only their ratio."""
        along = white @ self._basis.conj()
        inside = lengths(along[:, -self._count :])
        if not self._is_known:  # what is mere rounding of the interference is no signal
            inside = np.where(inside > 2.0**-48 * lengths(along), inside / lengths(white - along @ self._basis.T), 0)
        return inside**2, 1.0

    def __call__(self, x: Any) -> Any:
        return (self.statistic(x) > self._threshold) * 1

    @property
    def threshold(self) -> float:
        """The value of `statistic` above which the signal is declared present."""
        return self._threshold

    @property
    def pfa(self) -> float:
        """It is exact, whatever the interference and, if that is unknown, the noise level."""
        return self._pfa

    def pd(self, amplitudes: Any, noise_var: float | None = None) -> Any:
        """The probability of detecting the signal H @ amplitudes. An unknown level needs its true `noise_var`."""
        theta = as_double(as_numbers(amplitudes, "amplitudes"))
        theta = theta[..., None] if self._count == 1 and (theta.ndim < 2 or theta.shape[-1] > 1) else theta
        if theta.shape[-1:] != (self._count,) or not np.isfinite(theta).all():
            raise DataError(f"amplitudes must be finite, with the {self._count} columns of H on the last axis.")
        if self._is_known != (noise_var is None) or not (
            self._is_known or 0 < numbers(noise_var, "noise_var", 0) < np.inf
        ):
            raise DataError(
                "Give noise_var, the true level, as a positive number just if the test takes it as unknown."
            )
        sizes = lengths(theta.reshape(-1, self._count) @ self._visible.T) / np.sqrt(noise_var or 1)
        return np.reshape([self._power(min(size, 1e50) ** 2) for size in sizes], theta.shape[:-1])[()]

    def _power(self, ratio: float) -> float:
        """At a ratio of the signal's whole energy, clear of the interference, to the noise's power."""
        dof, energy = self._parts * self._count, self._parts * ratio
        if self._is_known:
            return QuadraticForm(1.0, dof, energy).tails(2 * self._level)[1]
        return QuadraticForm([1.0, -self._level], [dof, self._parts * self._spare], [energy, 0]).tails(0.0)[1]

    def plot(self, ax: Any = None) -> Any:
        """pd against the ratio of the signal's whole energy to the noise's power."""
        ax, decibels = axes(ax, "signal energy over noise power, dB", "detection probability"), np.linspace(-5, 35, 121)
        ax.plot(decibels, [self._power(10 ** (level / 10)) for level in decibels])
        return ax

    def to_dict(self) -> dict[str, Any]:
        shape = {"samples": len(self._basis), "amplitudes": self._count, "signal": ("real", "complex")[self._parts - 1]}
        return plain(
            shape | {"noise": "known" if self._is_known else "unknown", "pfa": self._pfa, "threshold": self._threshold}
        )

    def _table(self) -> Table:
        return Table("Generalised likelihood-ratio test", ["", "value"], list(self.to_dict().items()))


def glrt(
    H: Any,
    pfa: float,
    *,
    noise_var: Any = None,
    noise_shape: Any = None,
    interference: Any = None,
    signal: Literal["real", "complex"] | None = None,
) -> Glrt:
    """Test for a signal H @ amplitudes in Gaussian noise, where the amplitudes are unknown.

    `noise_var` is the noise's variance, diagonal or covariance. Without it the level is unknown, and the covariance is
    a multiple of `noise_shape`, by default white. The columns of `interference` are present under both hypotheses, with
    unknown amplitudes. The records are complex if anything given is, or if `signal` says so.
    """
    return Glrt(H, pfa, noise_var, noise_shape, interference, signal)


def _columns(matrix: Any, name: str) -> Array:
    array = numbers(matrix, name, 2)
    return array.reshape(len(np.atleast_1d(array)), -1)
