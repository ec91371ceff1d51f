"""The least-squares core: accumulate, merge, solve."""

from typing import TYPE_CHECKING

from estimo.lazy import exports

if TYPE_CHECKING:
    from estimo.lstsq.accumulator import Accumulator
    from estimo.lstsq.fit import Fit

__all__ = ["Accumulator", "Fit"]

__getattr__ = exports(__name__, {"Accumulator": "accumulator", "Fit": "fit"})


def __dir__() -> list[str]:
    return __all__
