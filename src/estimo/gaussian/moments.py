"""Means and covariances, with nothing said of the distribution."""

from typing import TYPE_CHECKING, Any, Self

import numpy as np

from estimo.engines.gaussian.algebra import dense
from estimo.engines.gaussian.inputs import Shapes, read_joint
from estimo.engines.gaussian.models import Joint, Rooted
from estimo.engines.gaussian.problem import GaussianProblem
from estimo.gaussian.model import Gaussian, describe
from estimo.inputs import Array
from estimo.model import copies
from estimo.results import Result, Table, axes, plain

if TYPE_CHECKING:
    from estimo.lstsq.summing import Missing

_NAMES = ("mean_s", "mean_x", "cov_s", "cov_x", "cov_sx")
_FACTORS = ("mean_s", "root_s", "mean_x", "root_x")


def stated_factors(factors: tuple[Array, ...], shapes: Shapes) -> dict[str, Any]:
    return dict(zip(_FACTORS, factors, strict=True)) | {"scalar_s": not shapes.s, "scalar_x": not shapes.x}


class Moments(Result):
    """The means and covariances of a target s and an observation x, which are all that `lmmse` needs.

    They are given, and checked, as for `Gaussian`.
    """

    def __init__(
        self, mean_s: Any = 0, mean_x: Any = 0, cov_s: Any = None, cov_x: Any = None, cov_sx: Any = None
    ) -> None:
        with np.errstate(all="ignore"):
            self._joint, self._shapes = read_joint(mean_s, mean_x, cov_s, cov_x, cov_sx)
        self._stated = copies(dict(zip(_NAMES, (mean_s, mean_x, cov_s, cov_x, cov_sx), strict=True)))

    @classmethod
    def _of(cls, joint: Joint, shapes: Shapes, stated: dict[str, Any]) -> Self:
        moments = cls.__new__(cls)
        moments._joint, moments._shapes, moments._stated = joint, shapes, stated
        return moments

    @classmethod
    def _of_factors(cls, stated: dict[str, Any]) -> Self:
        shapes = Shapes(*(() if stated[f"scalar_{name}"] else stated[f"mean_{name}"].shape for name in "sx"))
        return cls._of(Rooted(*(np.ascontiguousarray(stated[name]) for name in _FACTORS)), shapes, stated)

    @classmethod
    def from_raw(
        cls, mean_s: Any = 0, mean_x: Any = 0, raw_s: Any = None, raw_x: Any = None, raw_sx: Any = None
    ) -> Self:
        """From the second moments about zero: E[s s*], E[x x*] and E[s x*]."""
        with np.errstate(all="ignore"):
            found = read_joint(mean_s, mean_x, raw_s, raw_x, raw_sx, raw=True)
        stated = {"mean_s": mean_s, "mean_x": mean_x, "raw_s": raw_s, "raw_x": raw_x, "raw_sx": raw_sx}
        return cls._of(*found, copies(stated))

    @classmethod
    def from_samples(cls, s: Any, x: Any, *, ddof: int = 0, missing: "Missing" = "raise") -> Self:
        """From arrays or data frames with a row for each of N samples. Covariances are divided by N - ddof."""
        from estimo.engines.gaussian.samples import read_roots  # it loads Numba

        with np.errstate(all="ignore"):
            return cls._of_factors(stated_factors(*read_roots(s, x, ddof, missing)))

    @property
    def mean_s(self) -> Any:
        """E[s]: a number for a scalar target, and else a vector."""
        return _shaped(self._joint.mean_s, self._shapes.s)

    @property
    def mean_x(self) -> Any:
        """E[x]: a number for a scalar observation, and else a vector."""
        return _shaped(self._joint.mean_x, self._shapes.x)

    @property
    def cov_s(self) -> Any:
        """E[(s - mean_s) (s - mean_s)*]: a variance, or a full matrix however it was given."""
        return _shaped(dense(self._joint.cov_s), self._shapes.s * 2)

    @property
    def cov_x(self) -> Any:
        """E[(x - mean_x) (x - mean_x)*]: a variance, or a full matrix however it was given."""
        return _shaped(dense(self._joint.cov_x), self._shapes.x * 2)

    @property
    def cov_sx(self) -> Any:
        """E[(s - mean_s) (x - mean_x)*], with the axis of s and then that of x. A scalar has no axis."""
        return _shaped(self._joint.cov_sx, self._shapes.s + self._shapes.x)

    def gaussian(self) -> Gaussian:
        """The Gaussian model that has these moments."""
        return Gaussian._of(GaussianProblem(self._joint, self._shapes), describe(self._shapes), self._stated)

    def to_dict(self) -> dict[str, Any]:
        return plain({name: getattr(self, name) for name in _NAMES})

    def _table(self) -> Table:
        joint, rows = self._joint, []
        for name, shape, means, sds in zip(
            "sx", self._shapes, (joint.mean_s, joint.mean_x), (joint.prior.sd, joint.spread.sd), strict=True
        ):
            rows += [[name + f"[{i}]" * bool(shape), means[i], sds[i]] for i in range(min(len(means), 10))]
        return Table(f"Moments of {describe(self._shapes)}", ["", "mean", "sd"], rows)

    def plot(self, ax: Any = None) -> Any:
        """Draw the correlation of each component of s with each of x. Returns the axes."""
        joint, ax = self._joint, axes(ax, "component of x", "correlation with s")
        with np.errstate(all="ignore"):
            correlation = joint.cov_sx / np.outer(joint.prior.sd, joint.spread.sd)
        ax.plot(np.abs(correlation.T) if correlation.dtype.kind == "c" else correlation.T, "o")
        return ax


def _shaped(array: Array, shape: tuple[int, ...]) -> Any:
    return array.reshape(shape).copy()[()]
