"""The least-squares core: accumulate, merge, solve."""

from estimo.lstsq.accumulator import Accumulator
from estimo.lstsq.fit import Fit

__all__ = ["Accumulator", "Fit"]
