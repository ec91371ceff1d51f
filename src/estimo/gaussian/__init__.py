"""What is known, given as means and covariances."""

from estimo.gaussian.model import Gaussian

__all__ = ["Gaussian"]
