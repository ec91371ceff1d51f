"""Learning from data."""

from typing import TYPE_CHECKING

from estimo.lazy import exports

if TYPE_CHECKING:
    from estimo.learn.bases import Fourier, Radial, Spline
    from estimo.learn.formulas import Formulas
    from estimo.learn.polynomial import Polynomial
    from estimo.learn.regression import least_squares

__all__ = [
    "Formulas",
    "Fourier",
    "Polynomial",
    "Radial",
    "Spline",
    "least_squares",
]

__getattr__ = exports(
    __name__,
    dict.fromkeys(["Fourier", "Radial", "Spline"], "bases")
    | {"Formulas": "formulas", "Polynomial": "polynomial", "least_squares": "regression"},
)


def __dir__() -> list[str]:
    return __all__
