"""Learning from data."""

from estimo.learn.polynomial import Polynomial
from estimo.learn.regression import least_squares

__all__ = ["Polynomial", "least_squares"]
