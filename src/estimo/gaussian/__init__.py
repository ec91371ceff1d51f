"""What is known, given as means and covariances."""

from estimo.gaussian.model import Gaussian
from estimo.gaussian.moments import Moments

__all__ = ["Gaussian", "Moments"]
