"""Learning from data."""

from typing import TYPE_CHECKING

from estimo.lazy import exports

if TYPE_CHECKING:
    from estimo.learn.bases import Fourier, Radial, Spline
    from estimo.learn.discriminant import gaussian_classifier
    from estimo.learn.families import density_classifier
    from estimo.learn.formulas import Formulas
    from estimo.learn.joint import joint_density
    from estimo.learn.neighbors import nearest_neighbors
    from estimo.learn.polynomial import Polynomial
    from estimo.learn.regression import least_squares

__all__ = [
    "Formulas",
    "Fourier",
    "Polynomial",
    "Radial",
    "Spline",
    "density_classifier",
    "gaussian_classifier",
    "joint_density",
    "least_squares",
    "nearest_neighbors",
]

__getattr__ = exports(
    __name__,
    dict.fromkeys(["Fourier", "Radial", "Spline"], "bases")
    | {"density_classifier": "families", "gaussian_classifier": "discriminant"}
    | {"joint_density": "joint", "nearest_neighbors": "neighbors"}
    | {"Formulas": "formulas", "Polynomial": "polynomial", "least_squares": "regression"},
)


def __dir__() -> list[str]:
    return __all__
