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
    from estimo.learn.validation import (
        Grouped,
        HoldOut,
        KFold,
        LeaveOneOut,
        TimeOrdered,
        cross_validate,
        learning_curve,
        select,
        validation_curve,
    )

__all__ = [
    "Formulas",
    "Fourier",
    "Grouped",
    "HoldOut",
    "KFold",
    "LeaveOneOut",
    "Polynomial",
    "Radial",
    "Spline",
    "TimeOrdered",
    "cross_validate",
    "density_classifier",
    "gaussian_classifier",
    "joint_density",
    "learning_curve",
    "least_squares",
    "nearest_neighbors",
    "select",
    "validation_curve",
]

__getattr__ = exports(
    __name__,
    dict.fromkeys(["Fourier", "Radial", "Spline"], "bases")
    | dict.fromkeys(["Grouped", "HoldOut", "KFold", "LeaveOneOut", "TimeOrdered"], "validation")
    | dict.fromkeys(["cross_validate", "learning_curve", "select", "validation_curve"], "validation")
    | {"density_classifier": "families", "gaussian_classifier": "discriminant"}
    | {"joint_density": "joint", "nearest_neighbors": "neighbors"}
    | {"Formulas": "formulas", "Polynomial": "polynomial", "least_squares": "regression"},
)


def __dir__() -> list[str]:
    return __all__
