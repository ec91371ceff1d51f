"""What is known, given as means and covariances."""

from typing import TYPE_CHECKING

from estimo.lazy import exports

if TYPE_CHECKING:
    from estimo.gaussian.model import Gaussian
    from estimo.gaussian.moments import Moments

__all__ = ["Gaussian", "Moments"]

__getattr__ = exports(__name__, {"Gaussian": "model", "Moments": "moments"})
