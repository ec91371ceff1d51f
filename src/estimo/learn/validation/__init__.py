"""How well a method does on rows that it has not seen."""

from estimo.learn.validation.calls import cross_validate, learning_curve, select, validation_curve
from estimo.learn.validation.splits import Grouped, HoldOut, KFold, LeaveOneOut, TimeOrdered

__all__ = [
    "Grouped",
    "HoldOut",
    "KFold",
    "LeaveOneOut",
    "TimeOrdered",
    "cross_validate",
    "learning_curve",
    "select",
    "validation_curve",
]
