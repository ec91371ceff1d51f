"""Jointly Gaussian targets and observations."""

from typing import Any, Self

import numpy as np

from estimo.engines.gaussian.inputs import Shapes, read_joint, read_linear
from estimo.engines.gaussian.problem import GaussianProblem
from estimo.model import Model, copies

_MOST_COPIED = 2**14


class Gaussian(Model):
    """A target s and an observation x that are jointly Gaussian, with cov_sx = E[(s - mean_s) (x - mean_x)*].

    A covariance is a matrix, its diagonal or one variance, and may be singular. s is a scalar if its mean and its
    covariance are, and so is x. If any entry is complex, both are circular complex variables.

    Raises ModelError if the shapes do not fit, or if no distribution has these moments.
    """

    def __init__(
        self, mean_s: Any = 0, mean_x: Any = 0, cov_s: Any = None, cov_x: Any = None, cov_sx: Any = None
    ) -> None:
        with np.errstate(all="ignore"):
            joint, shapes = read_joint(mean_s, mean_x, cov_s, cov_x, cov_sx)
        self._problem, self._description = GaussianProblem(joint, shapes), describe(shapes)
        self._stated = copies({"mean_s": mean_s, "mean_x": mean_x, "cov_s": cov_s, "cov_x": cov_x, "cov_sx": cov_sx})

    @classmethod
    def linear(cls, H: Any, cov_s: Any = None, cov_noise: Any = None, mean_s: Any = 0) -> Self:
        """The model x = H s + noise, where the noise has mean zero and is independent of s.

        A vector H is a column if s is a scalar, and else a row. A number is that multiple of the identity.
        """
        with np.errstate(all="ignore"):
            linear, shapes = read_linear(H, cov_s, cov_noise, mean_s)
        is_implied = isinstance(H, np.ndarray) and H.ndim == 2 and H.size > _MOST_COPIED and linear.implies_matrix
        stated = copies({"H": None if is_implied else H, "cov_s": cov_s, "cov_noise": cov_noise, "mean_s": mean_s})
        return cls._of(GaussianProblem(linear, shapes), f"x = H s + noise, {describe(shapes)}", stated)

    def __repr__(self) -> str:
        return f"Gaussian({self._description})"


def describe(shapes: Shapes) -> str:
    return ", ".join(
        f"{name} of length {shape[0]}" if shape else f"scalar {name}" for name, shape in shapes._asdict().items()
    )
